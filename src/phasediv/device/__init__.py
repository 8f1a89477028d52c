"""Arrays, kernels, transforms and graphs on a CPU or an NVIDIA GPU, from one source.

Work is prepared once as *steps*, callables of no arguments, and then replayed::

    from phasediv.device import Array, formula, map_kernel, maths as m, resolve_device, team_kernel

    @formula
    def tilted(z: complex, slope: float, x: int) -> complex:
        return z * m.cis(slope * x)

    @map_kernel  # runs at every point of the grid; the leading parameters are the point
    def tilt(b: int, y: int, x: int, field: Array, slope: Array) -> None:
        field[b, y, x] = tilted(field[b, y, x], slope[b], x)

    @team_kernel  # a team of lanes at every point; on the CPU the team is one lane
    def power(b: int, field: Array, out: Array) -> None:
        total = 0.0
        for y, x in m.spread(field.shape[1], field.shape[2]):
            total += m.abs2(field[b, y, x])
        total = m.team_sum(total)
        if m.lane() == 0:
            out[b] = total

    device = resolve_device("auto")
    replay = device.record([
        tilt.bind(device, field.shape, field, slope),
        device.bind_fft(field, inverse=False),
        power.bind(device, (len(field),), field, out, lanes=256),
    ])
    replay()

Arguments
    C-contiguous arrays of the device; bools, ints, floats and complex numbers; None, formulas and
    `Static(value)`, which are compiled in; and tuples of any of these, named tuples included.
Types
    The working precision is single unless an array argument is float64 or complex128. Floats passed
    or written, `int / int` and `m.real(i)` have it; `m.double(x)` leaves it. A variable has the widest
    type ever assigned to it, so `total = 0.0` may go on to collect complex terms. Integers have 32
    bits on the GPU (64 if an argument needs them) and 64 on the CPU.
Language
    Indexing, with fewer indices for a subarray; `.shape`; `for` over `range`, `m.spread` or a tuple;
    `while`, `if`, `break`, `continue`, `return`; tuples, named ones too; calls to formulas, to `maths`,
    `min`, `max` (both ignore NaN), `abs`, `int`, `float` and `len`. `//` and `%` round down, as in Python.
    Negative indices do not wrap. Anything else is an `InputError` that gives the file and the line.
Teams
    Every lane must reach every `m.barrier()` and `m.team_sum`, `m.team_max` or `m.team_min`. What one
    lane writes, another may read only after one of these. `m.scratch(n)` is shared by the team and
    `m.local(n)` is private; both start uninitialised. `m.team_sums` and `m.warp_sums` are quicker ways to
    many sums.
Chains
    `chains.fuse` makes one kernel of kernels and FFTs in turn, on planes that stay in a team's scratch.
Rounding
    Multiply-adds may be fused, and on the CPU `total += ...` may be reordered so that it vectorises.
    `@map_kernel(exact=True)` and `@team_kernel(exact=True)` forbid both.
Debugging
    With `PHASEDIV_CHECK_BOUNDS=1`, an index out of range on the CPU raises an IndexError that gives
    the line. `kernel.ptx(grid, *arguments)` and `kernel.assembly(grid, *arguments)` show the code for
    either device, from NumPy arguments and with no GPU.
"""

from phasediv.device import maths
from phasediv.device.base import Array, Device, Layout, Step
from phasediv.device.choice import device_of, resolve_device
from phasediv.device.compiler.values import Static
from phasediv.device.cpu import to_host
from phasediv.device.foreign import is_gpu_array
from phasediv.device.kernel import Kernel, formula, map_kernel, team_kernel

__all__ = [
    "Array",
    "Device",
    "Kernel",
    "Layout",
    "Static",
    "Step",
    "device_of",
    "formula",
    "is_gpu_array",
    "map_kernel",
    "maths",
    "resolve_device",
    "team_kernel",
    "to_host",
]

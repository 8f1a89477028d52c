"""Kernels: Python functions that run over a grid on either device."""

import functools
import math
import os
import struct
import threading
from collections.abc import Callable, Sequence
from typing import Any, NamedTuple, overload

from phasediv.device.arguments import Arguments
from phasediv.device.base import Array, Device, Step
from phasediv.device.compiler import drivers
from phasediv.device.compiler.lowering import Signature, lower, lower_once
from phasediv.device.compiler.program import Program, Target
from phasediv.device.compiler.values import Complex, Kind, Scalar, Static
from phasediv.device.plans import Compiled, Plan, SharedPlan
from phasediv.device.schedule import Access, declare
from phasediv.errors import InputError

Body = Callable[..., None]

BLOCK_SIZES = (32, 64, 128, 256, 512, 1024)


def formula[F: Callable[..., Any]](function: F) -> F:
    """Mark a function of numbers and arrays as one that kernels inline. It stays callable from Python."""
    return function


class _Variant(NamedTuple):
    """What selects one compiled form of a kernel."""

    signature: Signature
    double: bool
    target: Target


class Kernel:
    """A function compiled on demand for each device and each set of argument types."""

    def __init__(self, body: Body, *, cooperative: bool, exact: bool = False, name: str = "") -> None:
        self.body, self.cooperative, self.exact = body, cooperative, exact
        self.name = name or body.__name__
        self.__doc__ = body.__doc__
        self._compiled: dict[tuple[Device, _Variant], Compiled] = {}
        self._lock = threading.Lock()

    def __repr__(self) -> str:
        return f"<kernel {self.name}>"

    def bind(
        self,
        device: Device,
        grid: Sequence[int],
        *arguments: Any,
        lanes: int = 256,
        work: int = 1,
        threads: int = 1,
    ) -> Step:
        """A step that runs the kernel over `grid` and keeps its arrays alive.

        On the GPU, `lanes` is the size of a team or of a map kernel's blocks, a multiple of 32 up to 1,024,
        and `work` is the number of points that each thread of a map kernel visits. On the CPU, `threads`
        share the grid.
        """
        variant, taken = self._describe(device.name == "gpu", grid, arguments, lanes, work)
        addresses = [self._address(device, array) for array in taken.arrays]
        compiled = self._compile(device, variant)
        aliased = _overlap(taken.arrays, addresses, compiled.written)
        if aliased:
            compiled = self._compile(device, variant._replace(target=variant.target._replace(aliased=True)))
        for array, written in zip(taken.arrays, compiled.written, strict=True):
            if written and device.name == "cpu" and not array.flags.writeable:
                raise InputError(f"kernel {self.name} writes to an array that is read-only")
        plan: Plan | SharedPlan = Plan(compiled, self._blocks(grid, lanes, work), taken.scalars)
        if threads > 1 and device.name == "cpu" and not aliased:
            plan = self.plan(device, grid, *arguments, threads=threads)
        step: Any = plan.step(addresses)
        step.arrays = taken.arrays
        uses = zip(addresses, taken.arrays, compiled.used, compiled.written, strict=True)
        return declare(step, (Access(at, at + x.nbytes, writes) for at, x, used, writes in uses if used))

    def plan(
        self,
        device: Device,
        grid: Sequence[int],
        *arguments: Any,
        lanes: int = 256,
        work: int = 1,
        threads: int = 1,
    ) -> Plan | SharedPlan:
        """As `bind`, for any distinct arrays like these. A `Layout` may stand in for each.

        On the CPU, up to `threads` threads share the grid.
        """
        axis = 0 if grid[0] >= 4 * threads else list(grid).index(max(grid))
        count = max(1, min(threads, grid[axis])) if device.name == "cpu" else 1
        parts = []
        for part in range(count):
            share = range(grid[axis] * part // count, grid[axis] * (part + 1) // count)
            own = (*grid[:axis], share, *grid[axis + 1 :]) if count > 1 else grid
            variant, taken = self._describe(device.name == "gpu", own, arguments, lanes, work)
            parts.append(Plan(self._compile(device, variant), self._blocks(grid, lanes, work), taken.scalars))
        return parts[0] if count == 1 else SharedPlan(parts)

    def ptx(
        self, grid: Sequence[int], *arguments: Any, arch: str = "sm_90", lanes: int = 256, work: int = 1
    ) -> str:
        """The PTX that `bind` would run. The arguments may be NumPy arrays, and no GPU is needed."""
        return self.build(grid, *arguments, arch=arch, lanes=lanes, work=work, ptx=True).decode()

    def build(
        self,
        grid: Sequence[int],
        *arguments: Any,
        arch: str,
        lanes: int = 256,
        work: int = 1,
        ptx: bool = False,
    ) -> bytes:
        """The cubin, or the PTX, for a GPU architecture such as "sm_90"."""
        from phasediv.device.compiler import for_gpu

        variant = self._describe(True, grid, arguments, lanes, work)[0]
        return for_gpu.build(self._lower(variant), arch, ptx=ptx)

    def assembly(self, grid: Sequence[int], *arguments: Any) -> str:
        """The machine code that `bind` would run on this CPU, as text."""
        from phasediv.device.compiler import for_cpu

        return for_cpu.assembly(self._lower(self._describe(False, grid, arguments, 256, 1)[0]))

    def _describe(
        self, gpu: bool, grid: Sequence[Any], arguments: tuple[Any, ...], lanes: int, work: int
    ) -> tuple[_Variant, Arguments]:
        if gpu and lanes not in (1, *range(32, 1025, 32)):
            raise InputError(f"kernel {self.name}: lanes must be a multiple of 32, up to 1024, not {lanes}")
        taken = Arguments()
        if gpu:
            lengths = tuple(map(int, grid))
            axes = tuple(map(drivers.magic, lengths))
            form = taken.take((self.body, axes))
            taken.wide = False  # the multipliers use all 32 bits, and are meant to wrap
            form += taken.take((math.prod(lengths), Static(work), arguments))
            target = Target(
                True, self.cooperative, lanes, taken.wide, self.exact, few=self.cooperative and len(grid) == 1
            )
        else:
            bounds = tuple((n.start, n.stop) if isinstance(n, range) else (int(n),) for n in grid)
            form = taken.take((self.body, bounds, arguments))
            checked = os.environ.get("PHASEDIV_CHECK_BOUNDS") == "1"
            target = Target(False, self.cooperative, exact=self.exact, checked=checked)
        return _Variant(form, taken.double, target), taken

    def _lower(self, variant: _Variant) -> Program:
        driver: Body = drivers.nest
        if variant.target.gpu:
            driver = drivers.block_per_point if self.cooperative else drivers.thread_per_point
        return lower_once(self.name, driver, *variant)

    def _compile(self, device: Device, variant: _Variant) -> Compiled:
        with self._lock:
            compiled = self._compiled.get((device, variant))
            if compiled is None:
                program = self._lower(variant)
                integer = "i" if variant.target.gpu and not variant.target.wide else "q"
                codes = {Kind.INT: integer, Kind.SINGLE: "f", Kind.DOUBLE: "d"}
                names = program.used
                compiled = self._compiled[device, variant] = Compiled(
                    device.load(program),
                    struct.Struct("".join(codes[scalar.kind] for scalar in program.scalars)),
                    tuple(buffer.name in names for buffer in program.arrays),
                    tuple(buffer.name in program.written for buffer in program.arrays),
                )
        return compiled

    def _blocks(self, grid: Sequence[int], lanes: int, work: int) -> int:
        points = int(math.prod(grid))
        return points if self.cooperative else -(-points // (lanes * work))

    def _address(self, device: Device, array: Array) -> int:
        address = device.address(array)
        if address is None:
            raise InputError(
                f"kernel {self.name} needs contiguous arrays on the {device.name}, "
                f"and the one of shape {array.shape} is not"
            )
        return address


def _overlap(arrays: list[Array], addresses: list[int], written: tuple[bool, ...]) -> bool:
    """Whether an array that the kernel writes shares memory with another."""
    any_end = written_end = 0
    for start, size, writes in sorted(
        zip(addresses, (array.nbytes for array in arrays), written, strict=True)
    ):
        if size and start < (any_end if writes else written_end):
            return True
        any_end = max(any_end, start + size)
        written_end = max(written_end, start + size) if writes else written_end
    return False


def result_types(function: Callable[..., Any], *examples: Any, name: str) -> Any:
    """The Python type of what a formula returns for such arguments: a type, or a tuple of them."""

    def python_type(value: Any) -> Any:
        if isinstance(value, tuple):
            return tuple(map(python_type, value))
        if isinstance(value, Scalar):
            return (bool, int, float, float)[value.kind]
        return complex if isinstance(value, Complex) else type(value)

    taken = Arguments()
    signature = taken.take(examples)
    return python_type(lower(name, function, signature, taken.double, Target(False, False)).result)


class _Decorator:
    def __init__(self, cooperative: bool) -> None:
        self._cooperative = cooperative

    @overload
    def __call__(self, body: Body) -> Kernel: ...
    @overload
    def __call__(self, *, exact: bool) -> Callable[[Body], Kernel]: ...
    def __call__(self, body: Body | None = None, *, exact: bool = False) -> Any:
        make = functools.partial(Kernel, cooperative=self._cooperative, exact=exact)
        return make if body is None else make(body)


map_kernel = _Decorator(cooperative=False)
"""Make a kernel that calls the function once at every point of a grid, the last axis fastest."""
team_kernel = _Decorator(cooperative=True)
"""Make a kernel that gives every point of a grid to a team of lanes."""

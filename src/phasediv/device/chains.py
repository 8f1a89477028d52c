"""Kernels and FFTs in turn as one kernel, in which each team keeps its planes on the chip.

The leading axes of the transformed arrays, and of every kernel's grid, count the teams. The kernels are
compiled as they stand, but where one is given such an array, it sees the team's scratch instead. So:

- a team may touch only its own part of those arrays, which must be arguments by themselves, not in tuples;
- they are read from memory only if the chain begins with their FFT, and written only if it ends so;
- they share the scratch, so a kernel that fills one from another must write only the point that it has read.
"""

import functools
import math
from collections.abc import Sequence
from typing import Any, NamedTuple

from phasediv.device import maths as m
from phasediv.device.base import Array, Device, Step
from phasediv.device.butterflies import LONGEST
from phasediv.device.compiler.values import Static
from phasediv.device.kernel import Body, Kernel
from phasediv.device.team_fft import Walk, radices_of, roots_of_unity, transform_lines

_SPARE_BYTES = 6 * 2**10  # for the roots of unity, and the kernels' own scratch
_POINTS_A_LANE = 16


class Apply(NamedTuple):
    """A kernel in a chain. `grid` follows the teams' axes: two for a map kernel, else at most one."""

    kernel: Kernel
    grid: tuple[int, ...]
    arguments: tuple[Any, ...]


class Transform(NamedTuple):
    """An unnormalised FFT of the last two axes of a complex64 array, in place. See `Device.bind_fft`."""

    planes: Array
    inverse: bool = False
    lit: range | None = None


class _Call(NamedTuple):
    """An `Apply`, compiled in. `held` gives each argument's number among the team's arrays, or −1."""

    body: Body
    cooperative: bool
    grid: tuple[int, ...]
    held: tuple[int, ...]


class _Fft(NamedTuple):
    """A `Transform`, compiled in."""

    planes: int
    walks: tuple[Walk, Walk]
    reads: bool
    writes: bool
    body: None = None


class _Held(NamedTuple):
    """A team's part of an array, as it lies in the scratch."""

    shape: tuple[int, ...]
    strides: tuple[int, ...]

    @classmethod
    def of(cls, shape: Sequence[int]) -> _Held:
        padded = (*shape[:-1], shape[-1] | 1)
        return cls(tuple(shape), tuple(math.prod(padded[axis + 1 :]) for axis in range(len(shape))))

    @property
    def size(self) -> int:
        return self.shape[0] * self.strides[0]


def fits(shape: Sequence[int], room: int) -> bool:
    """Whether a team with `room` bytes of scratch can hold and transform planes of this shape."""
    return 8 * _Held.of(shape).size + _SPARE_BYTES <= room and all(map(radices_of, shape[-2:]))


def held_by(links: Sequence[Apply | Transform]) -> list[Array]:
    """The arrays that a chain transforms."""
    return list({id(link.planes): link.planes for link in links if isinstance(link, Transform)}.values())


def _visit(call: _Call, team: tuple[int, ...], arguments: tuple[Any, ...]) -> None:
    if not call.cooperative:
        rows, columns = call.grid
        for turn in range(-(-rows * columns // m.lanes())):
            flat = m.lane() + turn * m.lanes()
            if rows * columns % m.lanes() == 0 or flat < rows * columns:
                call.body(*team, flat // columns, flat % columns, *arguments)
    elif len(call.grid):
        for index in range(call.grid[0]):
            call.body(*team, index, *arguments)
    else:
        call.body(*team, *arguments)


def _transform(fft: _Fft, scratch: Array, held: _Held, memory: Array, roots: tuple[Array, Array]) -> None:
    rows, columns = held.shape[-2:]
    work = m.strided(scratch, (fft.planes, rows, columns), (rows * held.strides[-2], *held.strides[-2:]))
    outside = work if memory is None else m.strided(memory, work.shape, (rows * columns, columns, 1))
    first, second = fft.walks
    transform_lines(outside if fft.reads else work, work, work, first, roots[not first.down])
    m.barrier()
    if fft.writes and not second.down:
        transform_lines(work, work, work, second, roots[1])
        m.barrier()
        for plane in range(fft.planes):
            for y, x in m.spread(rows, columns):
                outside[plane, y, x] = work[plane, y, x]
    else:
        transform_lines(work, work, outside if fft.writes else work, second, roots[not second.down])


def _run(*given: Any) -> None:
    team, (active, memory, arguments, (links, held, size)) = given[:-4], given[-4:]
    if active is not None and active[team[0]] < 0:
        return
    scratch, (rows, columns) = m.scratch(size, m.cplx(0.0, 0.0)), held[0].shape[-2:]
    down = roots_of_unity(rows)
    roots = (down, down if rows == columns else roots_of_unity(columns))
    # The team's own indices have no stride, so any length above them will do.
    views = tuple(
        m.strided(scratch, (*(n + 1 for n in team), *each.shape), (*(0 for _ in team), *each.strides))
        for each in held
    )
    own = None if memory is None else memory[team]
    for number in m.unrolled(len(links)):
        link = links[number]
        if number or link.body is None:
            m.barrier()
        if link.body is None:
            _transform(link, scratch, held[0], own, roots)
        else:
            pairs = zip(arguments[number], link.held, strict=True)
            _visit(link, team, tuple(value if place < 0 else views[place] for value, place in pairs))


@functools.cache
def _kernel(name: str) -> Kernel:
    return Kernel(_run, cooperative=True, name=name)


def lanes_for(links: Sequence[Apply | Transform], axes: int) -> int:
    """The size of team that gets through many chains soonest, where so many leading `axes` count them."""
    shape = max((array.shape[axes:] for array in held_by(links)), key=math.prod)
    points = math.prod(shape)
    if max(shape[-2:]) <= LONGEST:  # a lane for each line
        return min(-(-points // (32 * min(shape[-2:]))) * 32, 256)
    return min(max(1 << round(math.log2(points / _POINTS_A_LANE)), 32), 1024)


def fuse(
    device: Device,
    teams: tuple[int, ...],
    links: Sequence[Apply | Transform],
    active: Array = None,
    lanes: int | None = None,
) -> Step:
    """The chain as one step, for planes of one shape that `fits`.

    A `Layout` serves for those that never leave the chip. Teams do nothing where `active` is negative at
    their first index.
    """
    arrays = held_by(links)
    numbers = {id(array): number for number, array in enumerate(arrays)}
    held = tuple(_Held.of(array.shape[len(teams) :]) for array in arrays)
    compiled, arguments, memory = list[_Call | _Fft](), list[tuple[Any, ...]](), None
    for place, link in enumerate(links):
        if isinstance(link, Apply):
            places = tuple(numbers.get(id(value), -1) for value in link.arguments)
            compiled.append(_Call(link.kernel.body, link.kernel.cooperative, link.grid, places))
            arguments.append(tuple(None if id(value) in numbers else value for value in link.arguments))
            continue
        *stack, rows, columns = link.planes.shape[len(teams) :]
        reads, writes = place == 0, place == len(links) - 1
        down, across = (
            Walk(d, link.inverse, *radices_of(n) or ()) for d, n in ((True, rows), (False, columns))
        )
        # Memory is read and written down the columns.
        compiled.append(_Fft(math.prod(stack), (down, across) if reads else (across, down), reads, writes))
        arguments.append(())
        memory = link.planes if reads or writes else memory
    name = "_".join(link.kernel.name.strip("_") if isinstance(link, Apply) else "fft" for link in links)
    plan = Static((tuple(compiled), held, max(each.size for each in held)))
    lanes = lanes or lanes_for(links, len(teams))
    return _kernel(name).bind(device, teams, active, memory, tuple(arguments), plan, lanes=lanes)

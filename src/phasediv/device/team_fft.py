"""The FFT of planes that a team holds in its scratch.

A line is transformed in one pass or two, of butterflies that lie in a lane's registers. Neighbouring lanes
take neighbouring lines. So a walk down columns is coalesced, and one along rows of odd pitch meets no bank
of the scratch twice.
"""

from typing import Any, NamedTuple

from phasediv.device import maths as m
from phasediv.device.base import Array
from phasediv.device.butterflies import LONGEST, butterfly

_RADICES = (2, 3, 4, 5, 6, 8, 9, 10, 12, 15, 16)
_HELD_VALUES = 16  # by a lane across a barrier


class Walk(NamedTuple):
    """A transform along one axis of (plane, row, column) arrays, of `first` · `second` points."""

    down: bool
    inverse: bool
    first: int
    second: int


def radices_of(length: int) -> tuple[int, int] | None:
    """Those of the two passes; the second is 1 for a short line. None if two passes cannot do it."""
    pairs = [(a, b) for a in _RADICES for b in _RADICES if a * b == length and a <= b]
    if length in _RADICES or (pairs and length <= LONGEST):
        return length, 1
    return pairs[-1] if pairs else None


def roots_of_unity(length: int) -> Array:
    """In the team's scratch. They are ready after its next barrier."""
    roots = m.scratch(length, m.cplx(0.0, 0.0))
    for start in range(0, length, m.lanes()):
        k = start + m.lane()
        if k < length:
            roots[k] = m.cis((-2 * m.pi / length) * (k if 2 * k < length else k - length))
    return roots


def _line(work: Array, walk: Walk, line: int) -> tuple[int, int]:
    """A line's plane, and its place in that."""
    each = work.shape[2 if walk.down else 1]
    return (0, line) if len(work) == 1 else (line // each, line % each)


def _at(walk: Walk, line: tuple[int, int], point: int) -> tuple[int, int, int]:
    return (line[0], point, line[1]) if walk.down else (line[0], line[1], point)


def _swapped(z: Any, inverse: bool) -> Any:
    """The inverse is the forward transform with real and imaginary parts swapped before and after."""
    return m.cplx(z.imag, z.real) if inverse else z


def _first_pass(source: Array, target: Array, work: Array, walk: Walk, lines: int, roots: Array) -> None:
    total, points = lines * walk.second, m.unrolled(walk.first)
    # Where the tasks divide evenly, a lane has the loads of several in flight.
    wanted = max(_HELD_VALUES // walk.first, 1)
    turns = m.unrolled(1 if total % (wanted * m.lanes()) else wanted)
    for start in range(m.lane(), total, len(turns) * m.lanes()):
        tasks = tuple(start + turn * m.lanes() for turn in turns)
        own = tuple((_line(work, walk, task % lines), task // lines) for task in tasks)
        places = tuple(tuple(_at(walk, line, j + k * walk.second) for k in points) for line, j in own)
        held = tuple(tuple(_swapped(source[place], walk.inverse) for place in each) for each in places)
        for turn in turns:
            found = butterfly(held[turn])
            for k in points:
                if walk.second == 1:
                    target[places[turn][k]] = _swapped(found[k], walk.inverse)
                else:
                    work[places[turn][k]] = found[k] * roots[own[turn][1] * k] if k else found[k]


def _second_pass(work: Array, target: Array, walk: Walk, lines: int) -> None:
    """It sorts the frequencies, so whole lines are read before any of them is written."""
    wanted = max(m.lanes() * (_HELD_VALUES // walk.second) // walk.first, 1)
    together = min(wanted - wanted % 16 if wanted > 16 else wanted, lines)
    turns, points = m.unrolled(-(-together * walk.first // m.lanes())), m.unrolled(walk.second)
    for start in range(0, lines, together):
        tasks = tuple(m.lane() + turn * m.lanes() for turn in turns)
        own = tuple(_line(work, walk, min(start + task % together, lines - 1)) for task in tasks)
        blocks = tuple(min(task // together, walk.first - 1) for task in tasks)
        held = tuple(
            tuple(work[_at(walk, own[turn], blocks[turn] * walk.second + j)] for j in points)
            for turn in turns
        )
        m.barrier()
        for turn in turns:
            if tasks[turn] < together * walk.first and start + tasks[turn] % together < lines:
                found = butterfly(held[turn])
                for j in points:
                    target[_at(walk, own[turn], blocks[turn] + j * walk.first)] = _swapped(
                        found[j], walk.inverse
                    )


def transform_lines(source: Array, work: Array, target: Array, walk: Walk, roots: Array) -> None:
    """From `source` to `target`, either of which may be `work`. Its shape is known at compile time."""
    lines = len(work) * work.shape[2 if walk.down else 1]
    _first_pass(source, target, work, walk, lines, roots)
    if walk.second > 1:
        m.barrier()
        _second_pass(work, target, walk, lines)

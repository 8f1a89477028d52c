"""The loops around a kernel's body, written in the kernel language itself.

On the GPU, `grid` holds each axis as (length, multiplier, shift); see `magic`.
"""

from collections.abc import Callable
from typing import Any

from phasediv.device import maths as m
from phasediv.device.compiler.primitives import block, divide_by_magic

Body = Callable[..., None]
Axes = tuple[tuple[int, int, int], ...]


def magic(divisor: int) -> tuple[int, int, int]:
    """Constants that turn division of a number below 2³¹ into a multiplication and a shift."""
    shift = max(divisor - 1, 0).bit_length()
    multiplier = (((1 << shift) - divisor) << 32) // divisor + 1 if divisor else 0
    return divisor, multiplier - (multiplier >> 31 << 32), shift


def nest(body: Body, grid: tuple[tuple[int, ...], ...], arguments: tuple[Any, ...], *point: int) -> None:
    """CPU: one loop an axis, each given by the arguments of its range."""
    if len(point) == len(grid):
        body(*point, *arguments)
    else:
        for index in range(*grid[len(point)]):
            nest(body, grid, arguments, *point, index)


def thread_per_point(body: Body, grid: Axes, total: int, work: int, arguments: tuple[Any, ...]) -> None:
    """GPU: neighbouring threads take neighbouring points, `work` times over."""
    first = block() * (work * m.lanes()) + m.lane()
    if work > 1 and first + (work - 1) * m.lanes() < total:
        # With no test between the copies, their loads are all in flight at once.
        for turn in m.unrolled(work):
            body(*_unravel(first + turn * m.lanes(), grid), *arguments)
    elif work > 1:
        for flat in range(first, total, m.lanes()):
            body(*_unravel(flat, grid), *arguments)
    elif first < total:
        body(*_unravel(first, grid), *arguments)


def block_per_point(body: Body, grid: Axes, total: int, work: int, arguments: tuple[Any, ...]) -> None:
    """GPU: a block of threads is the team of one point."""
    body(*_unravel(block(), grid), *arguments)


def _unravel(flat: int, grid: Axes) -> tuple[int, ...]:
    if len(grid) == 1:
        return (flat,)
    outer = divide_by_magic(flat, *grid[-1])
    return (*_unravel(outer, grid[:-1]), flat - outer * grid[-1][0])

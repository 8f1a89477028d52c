"""Small dense matrices, made and inverted where they lie, so that a step needs no library call."""

from typing import NamedTuple

import numpy as np

from phasediv.device import Array, Static, Step, formula, team_kernel
from phasediv.device import maths as m
from phasediv.solver.model.fit import Columns, is_free
from phasediv.solver.model.workspace import Workspace

_SCRATCH_SIDE = 64
_SMALLEST_PIVOT = 1e-6  # of a matrix with a unit diagonal: what single precision can tell from zero


@team_kernel
def _products(
    slot: int,
    group: int,
    tile: int,
    corners: Array,
    side: int,
    rows: Array,
    used: Array,
    add: bool,
    sign: float,
    out: Array,
) -> None:
    top, left, last = corners[tile, 0], corners[tile, 1], rows.shape[2] - 1
    matrix, target = rows[slot, group], out[slot, group if sign > 0.0 else out.shape[1] - 1]
    totals = m.local(side * side)
    for entry in m.unrolled(side * side):
        totals[entry] = 0.0
    for n in range(m.lane(), used[slot], m.lanes()):
        for i in m.unrolled(side):
            for j in m.unrolled(side):
                totals[i * side + j] += matrix[min(top + i, last), n] * matrix[min(left + j, last), n]
    for entry in m.unrolled(side * side):
        total, row, column = sign * m.team_sum(totals[entry]), top + entry // side, left + entry % side
        if m.lane() == entry % m.lanes() and column <= row and row <= last:
            total += target[row, column] if add else 0.0
            target[row, column] = total
            target[column, row] = total


class Products:
    """R Rᵀ, for matrices R of `size` long rows. A team makes a whole tile, which saves reading."""

    def __init__(self, space: Workspace, size: int) -> None:
        self.space = space
        self.side = (
            8 if space.device.name == "gpu" and size > 32 else 4
        )  # as many sums as there are registers
        corners = [(i, j) for i in range(0, size, self.side) for j in range(0, i + 1, self.side)]
        self.corners = space.table(corners, np.int32)

    def step(self, count: int, rows: Array, used: Array, out: Array, add: bool = False) -> Step:
        """out[slot, group] (+)= R Rᵀ, with R = rows[slot, group, :, : used[slot]]."""
        return self._bind(count, rows, used, add, 1.0, out)

    def taken_from_last(self, count: int, rows: Array, used: Array, out: Array) -> Step:
        """out[slot, −1] −= R Rᵀ, for a single group."""
        return self._bind(count, rows, used, True, -1.0, out)

    def _bind(self, count: int, rows: Array, *arguments: object) -> Step:
        grid, lanes = (count, rows.shape[1], len(self.corners)), 32 if self.side == 8 else 64
        return self.space.bind(
            _products, grid, self.corners, Static(self.side), rows, *arguments, lanes=lanes
        )


@formula
def sweep(work: Array, start: int, side: int, k: int, least: float) -> float:
    """Sweeps pivot k of the symmetric matrix at `start`, and gives it. `work` has a row to spare after that.

    Among the swept columns there is then minus the inverse; among the others, their Schur complement; and
    between the two, the regression of one on the other.
    """
    row = start + side * side
    m.barrier()
    for i in range(m.lane(), side, m.lanes()):
        work[row + i] = work[start + k * side + i]
    m.barrier()
    pivot = max(work[row + k], least)
    reciprocal = 1.0 / pivot
    for i, j in m.spread(side, side):
        left = -1.0 if i == k else work[row + i]
        right = -1.0 if j == k else work[row + j]
        kept = 0.0 if i == k or j == k else work[start + i * side + j]
        work[start + i * side + j] = kept - left * right * reciprocal
    return float(pivot)


class Inverses(NamedTuple):
    """By slot and block.

    Attributes
    ----------
    penalty : (P,)
        What is added to the diagonal.
    inverse : (P, P)
        Among the free columns; zero elsewhere.
    swept : (P, P) or None
        What `sweep` leaves in the rows of the other columns.
    spare
        Room for matrices that a team's scratch cannot hold.
    """

    penalty: Array
    inverse: Array
    swept: Array
    spare: Array


@formula
def _invert_in(
    work: Array, start: int, slot: int, block: int, normal: Array, free: tuple[Columns, Array], out: Inverses
) -> None:
    side = normal.shape[0]
    scales = start + side * (side + 1)  # negative for a column that is not free
    for i in range(m.lane(), side, m.lanes()):
        scale = 1.0 / m.sqrt(max(normal[i, i], 0.0) + out.penalty[slot, block, i])
        work[scales + i] = scale if is_free(*free, block, i) else -scale
    m.barrier()
    for i, j in m.spread(side, side):
        work[start + i * side + j] = (
            1.0 if i == j else normal[i, j] * abs(work[scales + i] * work[scales + j])
        )
    for k in range(side):
        if work[scales + k] > 0.0:
            sweep(work, start, side, k, _SMALLEST_PIVOT)
    m.barrier()
    for i, j in m.spread(side, side):
        value, row, column = work[start + i * side + j], work[scales + i], work[scales + j]
        out.inverse[slot, block, i, j] = -value * max(row, 0.0) * max(column, 0.0)
        if out.swept is not None:
            out.swept[slot, block, i, j] = value * (column if column > 0.0 else -1.0 / column) / abs(row)


@team_kernel
def invert(
    slot: int, block: int, problems: Array, normal: Array, columns: Columns, status: Array, out: Inverses
) -> None:
    scratch = m.scratch(_SCRATCH_SIDE * (_SCRATCH_SIDE + 2))
    problem, side = problems[slot], normal.shape[2]
    if problem < 0:
        return
    given = (slot, block, normal[slot, block], (columns, status[problem]), out)
    if side <= _SCRATCH_SIDE:
        _invert_in(scratch, 0, *given)
    else:
        _invert_in(out.spare, (slot * normal.shape[1] + block) * side * (side + 2), *given)


def spare_size(side: int) -> int:
    """The floats that `invert` needs for one matrix, beyond its team's scratch."""
    return 1 if side <= _SCRATCH_SIDE else side * (side + 2)

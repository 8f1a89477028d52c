"""Small dense matrices, made and inverted where they lie, so that a step needs no library call."""

import numpy as np

from phasediv.device import Array, Static, Step, formula, team_kernel
from phasediv.device import maths as m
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
def _invert_in(
    work: Array, start: int, slot: int, block: int, normal: Array, penalty: Array, free: Array, inverse: Array
) -> None:
    """Sweeps each pivot in turn, which leaves minus the inverse. `work` has two rows to spare."""
    side = normal.shape[2]
    scales, pivots = start + side * side, start + side * side + side
    for i in range(m.lane(), side, m.lanes()):
        diagonal = max(normal[slot, block, i, i], 0.0) + penalty[slot, block, i]
        work[scales + i] = 1.0 / m.sqrt(diagonal) if free[block, i] else 0.0
    m.barrier()
    for i, j in m.spread(side, side):
        scaled = normal[slot, block, i, j] * work[scales + i] * work[scales + j]
        work[start + i * side + j] = 1.0 if i == j else scaled
    for k in range(side):
        m.barrier()
        for i in range(m.lane(), side, m.lanes()):
            work[pivots + i] = work[start + k * side + i]
        m.barrier()
        reciprocal = 1.0 / max(work[pivots + k], _SMALLEST_PIVOT)
        for i, j in m.spread(side, side):
            left = -1.0 if i == k else work[pivots + i]
            right = -1.0 if j == k else work[pivots + j]
            kept = 0.0 if i == k or j == k else work[start + i * side + j]
            work[start + i * side + j] = kept - left * right * reciprocal
    m.barrier()
    for i, j in m.spread(side, side):
        inverse[slot, block, i, j] = -work[start + i * side + j] * work[scales + i] * work[scales + j]


@team_kernel
def invert(
    slot: int,
    block: int,
    active: Array,
    normal: Array,
    penalty: Array,
    free: Array,
    spare: Array,
    inverse: Array,
) -> None:
    """The inverse of normal + diag(penalty) among the free columns, and zero elsewhere."""
    scratch = m.scratch(_SCRATCH_SIDE * (_SCRATCH_SIDE + 2))
    side = normal.shape[2]
    if active[slot] < 0:
        return
    if side <= _SCRATCH_SIDE:
        _invert_in(scratch, 0, slot, block, normal, penalty, free, inverse)
    else:
        start = (slot * normal.shape[1] + block) * side * (side + 2)
        _invert_in(spare, start, slot, block, normal, penalty, free, inverse)


def spare_size(side: int) -> int:
    """The floats that `invert` needs for one matrix, beyond its team's scratch."""
    return 1 if side <= _SCRATCH_SIDE else side * (side + 2)

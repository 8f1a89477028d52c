"""Small dense matrices, made and inverted where they lie, so that a step needs no library call."""

import math
from typing import NamedTuple

import numpy as np

from phasediv.device import Array, Static, Step, formula, team_kernel
from phasediv.device import maths as m
from phasediv.solver.model.fit import Columns, is_free
from phasediv.solver.model.formulas import frame_of
from phasediv.solver.model.workspace import Workspace

_SMALLEST_PIVOT = 1e-6  # of a matrix with a unit diagonal: what single precision can tell from zero
# For a GPU team of 16² lanes and of 32²: the sides of the part of a matrix that a lane may keep in registers.
_HELD_SIDES = ((2, 4), (3, 5, 6))
_SMALL_SIDE = 16  # up to which `sweep` keeps a matrix in registers
_PRODUCT_LANES, _RUN = 128, 4


@formula
def _add_products(totals: Array, matrix: Array, corner: tuple[int, int], side: int, n: int, run: int) -> None:
    last, within = len(matrix) - 1, m.unrolled(side)
    down, across = (
        tuple(m.load_run(matrix[min(first + i, last)], n, run) for i in within) for first in corner
    )
    for step in m.unrolled(run):
        for i in within:
            for j in within:
                totals[i * side + j] += down[i][step] * across[j][step]


@team_kernel
def _products(
    slot: int,
    group: int,
    team: int,
    corners: Array,
    walk: tuple[int, int],
    rows: Array,
    used: Array,
    add: bool,
    sign: float,
    seen: Array,
    out: Array,
) -> None:
    """A warp makes a tile. Those of a team read the same rows, which thus come from the nearest cache."""
    (side, run), warp = walk, m.warp_lanes()
    tile, lane = (team * m.lanes() + m.lane()) // warp, m.lane() % warp
    if tile >= len(corners):
        return
    top, left, whole = corners[tile, 0], corners[tile, 1], used[slot] - used[slot] % run
    matrix, target = rows[slot, group], out[slot, frame_of(seen, group) if sign > 0.0 else out.shape[1] - 1]
    totals = m.local(side * side)
    for entry in m.unrolled(side * side):
        totals[entry] = 0.0
    for n in range(lane * run, whole, warp * run):
        _add_products(totals, matrix, (top, left), side, n, run)
    if run > 1 and whole + lane < used[slot]:
        _add_products(totals, matrix, (top, left), side, whole + lane, 1)
    first, sums = m.warp_sums(tuple(totals[entry] for entry in m.unrolled(side * side)))
    for place in m.unrolled(len(sums)):
        row, column = top + (first + place) // side, left + (first + place) % side
        if first >= 0 and column <= row and row < len(matrix):
            total = sign * sums[place] + (target[row, column] if add else 0.0)
            target[row, column] = total
            target[column, row] = total


class Products:
    """R Rᵀ, for matrices R of `size` long rows. It is made in tiles, which saves reading."""

    def __init__(self, space: Workspace, size: int) -> None:
        self.space, self.gpu = space, space.device.name == "gpu"
        self.side = 8 if self.gpu else 4  # as many sums as there are registers
        corners = [(i, j) for i in range(0, size, self.side) for j in range(0, i + 1, self.side)]
        corners.sort(key=lambda corner: (corner[0] // (3 * self.side), corner[1]))  # neighbours in both ways
        self.corners = space.table(corners, np.int32)

    def step(
        self, count: int, rows: Array, used: Array, out: Array, add: bool = False, seen: Array = None
    ) -> Step:
        """out[slot, frame_of(seen, group)] (+)= R Rᵀ, with R = rows[slot, group, :, : used[slot]]."""
        return self._bind(
            count, rows.shape[1] if seen is None else len(seen), rows, used, add, 1.0, seen, out
        )

    def taken_from_last(self, count: int, rows: Array, used: Array, out: Array) -> Step:
        """out[slot, −1] −= R Rᵀ, for a single group."""
        return self._bind(count, 1, rows, used, True, -1.0, None, out)

    def _bind(self, count: int, groups: int, rows: Array, *arguments: object) -> Step:
        tiles, run = (_PRODUCT_LANES // 32, math.gcd(rows.shape[3], _RUN)) if self.gpu else (1, 1)
        grid, walk = (count, groups, -(-len(self.corners) // tiles)), Static((self.side, run))
        return self.space.bind(_products, grid, self.corners, walk, rows, *arguments, lanes=_PRODUCT_LANES)


class _Share(NamedTuple):
    """A lane's part of a matrix: every `down`-th row from `top`, and every `across`-th column from `left`."""

    cells: Array
    top: int
    down: int
    left: int
    across: int


@formula
def _share_in_memory(work: Array, start: int, side: int) -> _Share:
    down, across = m.lanes() // m.warp_lanes(), m.warp_lanes()
    top, left = m.lane() // across, m.lane() % across
    shape = ((side - top + down - 1) // down, (side - left + across - 1) // across)
    cells = m.strided(work, shape, (down * side, across), start + top * side + left)
    return _Share(cells, top, down, left, across)


@formula
def _entry(row: Array, i: int, k: int) -> float:
    value = row[i]
    return -1.0 if i == k else float(value)


@formula
def _sweep(share: _Share, row: Array, k: int, least: float) -> float:
    cells, top, down, left, across = share
    m.barrier()
    for a in range(cells.shape[0]):
        if top + a * down == k:
            for b in range(cells.shape[1]):
                row[left + b * across], cells[a, b] = cells[a, b], 0.0
    for b in range(cells.shape[1]):
        if left + b * across == k:
            for a in range(cells.shape[0]):
                cells[a, b] = 0.0
    m.barrier()
    pivot = max(row[k], least)
    scale = 1.0 / m.sqrt(pivot)  # on both sides, which keeps the matrix symmetric to the bit
    for a in range(cells.shape[0]):
        factor = _entry(row, top + a * down, k) * scale
        for b in range(cells.shape[1]):
            cells[a, b] -= factor * (_entry(row, left + b * across, k) * scale)
    return float(pivot)


@formula
def _sweep_all(share: _Share, row: Array, count: int, least: float) -> float:
    total = 0.0
    for k in range(count):
        total += m.log(_sweep(share, row, k, least))
    m.barrier()
    return total


@formula
def sweep(work: Array, side: int, longest: int, least: float) -> float:
    """Sweeps all pivots but the last of a symmetric matrix, and gives the sum of their logarithms.

    Among the swept columns there is then minus the inverse; in the last, their Schur complement; and between
    the two, the regression of one on the other. `longest` is a constant that `side` does not exceed.
    """
    across = (16 if m.lanes() >= 256 else 8) if m.on_gpu() else 1
    down, row = m.lanes() // across, m.scratch(2 * longest)
    top, left, held = m.lane() // across, m.lane() % across, _SMALL_SIDE // across
    if not m.on_gpu() or side > _SMALL_SIDE:
        return _sweep_all(_share_in_memory(work, 0, side), row, side - 1, least)
    cells = m.strided(m.local(held * held), (held, held), (held, 1))
    m.barrier()
    for a in m.unrolled(held):
        for b in m.unrolled(held):
            cells[a, b] = work[min(top + a * down, side - 1) * side + min(left + b * across, side - 1)]
    total = _sweep_all(_Share(cells, top, down, left, across), row, side - 1, least)
    for a in m.unrolled(held):
        for b in m.unrolled(held):
            if (top + a * down < side) & (left + b * across < side):
                work[(top + a * down) * side + left + b * across] = cells[a, b]
    m.barrier()
    return total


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
        Room for matrices that a team's registers cannot hold.
    """

    penalty: Array
    inverse: Array
    swept: Array
    spare: Array


@formula
def _invert_in(
    share: _Share,
    lines: Array,
    at: tuple[int, int],
    normal: Array,
    free: tuple[Columns, Array],
    out: Inverses,
) -> None:
    """`lines` is room for a row, and for the scales. These are negative for a column that is not free."""
    (cells, top, down, left, across), side, scales = share, len(normal), lines[1]
    for i in range(m.lane(), side, m.lanes()):
        scale = 1.0 / m.sqrt(max(normal[i, i], 0.0) + out.penalty[at][i])
        scales[i] = scale if is_free(*free, at[1], i) else -scale
    m.barrier()
    for a in range(cells.shape[0]):
        for b in range(cells.shape[1]):
            i, j = min(top + a * down, side - 1), min(left + b * across, side - 1)
            value = normal[i, j] * abs(scales[i] * scales[j])
            cells[a, b] = 1.0 if i == j else value
    for k in range(side):
        if scales[k] > 0.0:
            _sweep(share, lines[0], k, _SMALLEST_PIVOT)
    for a in range(cells.shape[0]):
        for b in range(cells.shape[1]):
            i, j = top + a * down, left + b * across
            if (i < side) & (j < side):
                value, row, column = cells[a, b], scales[i], scales[j]
                out.inverse[at][i, j] = -value * (max(row, 0.0) * max(column, 0.0))
                if out.swept is not None:
                    out.swept[at][i, j] = value * (column if column > 0.0 else -1.0 / column) / abs(row)


@team_kernel
def invert(
    slot: int, block: int, problems: Array, normal: Array, columns: Columns, status: Array, out: Inverses
) -> None:
    problem, side = problems[slot], normal.shape[2]
    if problem < 0:
        return
    given = ((slot, block), normal[slot, block], (columns, status[problem]), out)
    if m.on_gpu():
        across, sides = (32, _HELD_SIDES[1]) if m.lanes() == 1024 else (16, _HELD_SIDES[0])
        down, longest = m.lanes() // across, across * sides[-1]
        lines = m.strided(m.scratch(2 * longest), (2, longest), (longest, 1))
        for held in sides:
            if side <= held * min(down, across):
                cells = m.strided(m.local(held * held), (held, held), (held, 1))
                _invert_in(_Share(cells, m.lane() // across, down, m.lane() % across, across), lines, *given)
                return
    start = (slot * normal.shape[1] + block) * spare_size(side)
    spare = m.strided(out.spare, (2, side), (side, 1), start + side * side)
    _invert_in(_share_in_memory(out.spare, start, side), spare, *given)


@formula
def spare_size(side: int) -> int:
    """The floats that `invert` needs for one matrix."""
    return side * (side + 2)

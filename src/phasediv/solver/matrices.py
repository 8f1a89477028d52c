"""Small dense matrices, made and inverted where they lie, so that a step needs no library call."""

from phasediv.device import Array, formula, team_kernel
from phasediv.device import maths as m

TILE = 4
_SCRATCH_SIDE = 64
_SMALLEST_PIVOT = 1e-6  # of a matrix with a unit diagonal: what single precision can tell from zero


@team_kernel
def gram(
    slot: int,
    group: int,
    tile: int,
    tiles: Array,
    rows: Array,
    used: Array,
    first_block: int,
    keep: int,
    sign: float,
    out: Array,
) -> None:
    """out[slot, first_block + group] (+)= sign · R Rᵀ, with R = rows[slot, group, :, : used[slot]].

    A team makes a whole tile, which reads a quarter of what separate dot products would.
    """
    top, left, last = tiles[tile, 0], tiles[tile, 1], rows.shape[2] - 1
    matrix, target = rows[slot, group], out[slot, first_block + group]
    totals = m.local(TILE * TILE)
    for entry in m.unrolled(TILE * TILE):
        totals[entry] = 0.0
    for n in range(m.lane(), used[slot], m.lanes()):
        for i in m.unrolled(TILE):
            for j in m.unrolled(TILE):
                totals[i * TILE + j] += matrix[min(top + i, last), n] * matrix[min(left + j, last), n]
    for entry in m.unrolled(TILE * TILE):
        total, row, column = sign * m.team_sum(totals[entry]), top + entry // TILE, left + entry % TILE
        if m.lane() == 0 and column <= row and row <= last:
            total += target[row, column] if keep else 0.0
            target[row, column] = total
            target[column, row] = total


def lower_tiles(side: int) -> list[tuple[int, int]]:
    """The corners of the tiles that cover a matrix's lower triangle."""
    return [(i, j) for i in range(0, side, TILE) for j in range(0, i + 1, TILE)]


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

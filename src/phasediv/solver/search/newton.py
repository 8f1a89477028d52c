"""The damped Gauss–Newton step.

A single frame's matrix is inverted outright. In a burst the shared scene ties every frame to every
other, but only through one number a frequency. Conjugate gradients apply that tie without forming it,
so a step costs in proportion to the frames.
"""

import numpy as np

from phasediv.device import Array, Step, formula, map_kernel, team_kernel
from phasediv.device import maths as m
from phasediv.solver.model import search_state as at
from phasediv.solver.model.fit import Fit
from phasediv.solver.search.matrices import Products, invert, spare_size

_TAILS = 4.0  # degrees of freedom of the Student prior
_RIDGE = 2e-6  # of the diagonal: keeps rounding from making a matrix indefinite
_CONJUGATE_STEPS = 8
_CHUNK = 256

# The vectors of `Newton.vectors`.
DIRECTION, REMAINDER, SEARCH, PRODUCT, STEP, CHANGE = 0, 1, 2, 3, 4, 5


@formula
def prior_cost(value: float, spread: float) -> float:
    return float(0.5 * (_TAILS + 1.0) * m.log(1.0 + value * value / (_TAILS * spread * spread)))


@formula
def prior_precision(value: float, spread: float) -> float:
    return (_TAILS + 1.0) / (_TAILS * spread * spread + value * value)


@team_kernel
def _penalise(
    slot: int,
    frame: int,
    active: Array,
    x: Array,
    state: Array,
    spread: Array,
    normal: Array,
    modes: int,
    damped: float,
    penalty: Array,
) -> None:
    """The prior, and a damping that holds back the high orders most, as the prior does."""
    problem = active[slot]
    if problem < 0:
        return
    stiffness = 0.0
    for j in range(m.lane(), modes, m.lanes()):
        stiffness += normal[slot, frame, j, j] * spread[j] * spread[j]
    damping = damped * state[problem, at.DAMPING] * m.team_sum(stiffness) / modes
    for p in range(m.lane(), normal.shape[2], m.lanes()):
        held = damping / (spread[p] * spread[p]) + _RIDGE * normal[slot, frame, p, p]
        penalty[slot, frame, p] = prior_precision(x[problem, frame, p], spread[p]) + held


@map_kernel
def _add_frames(slot: int, i: int, j: int, normal: Array, penalty: Array) -> None:
    frames = normal.shape[1] - 1
    total, held = 0.0, 0.0
    for frame in range(frames):
        total += normal[slot, frame, i, j]
        held += penalty[slot, frame, i]
    normal[slot, frames, i, j] = total
    if i == j:
        penalty[slot, frames, i] = held


@team_kernel
def _add_ties(slot: int, p: int, ties: Array, shares: Array, used: Array, total: Array) -> None:
    for n in range(m.lane(), used[slot], m.lanes()):
        total[slot, 0, p, n] = 0.0
    for frame in range(ties.shape[1]):
        for n in range(m.lane(), used[slot], m.lanes()):
            total[slot, 0, p, n] += shares[slot, frame, n] * ties[slot, frame, p, n]


@formula
def precondition(slot: int, inverse: Array, vectors: Array, common: Array, target: int) -> float:
    """target = approximate inverse · remainder, exact for one frame. Gives remainder · target."""
    frames, side, last = vectors.shape[2], vectors.shape[3], inverse.shape[1] - 1
    m.barrier()
    for p in range(m.lane(), side, m.lanes()):
        total = 0.0
        for frame in range(frames):
            total += vectors[slot, REMAINDER, frame, p]
        common[slot, p] = total
    m.barrier()
    product = 0.0
    for frame, p in m.spread(frames, side):
        total = 0.0
        for q in range(side):
            total += inverse[slot, last, q, p] * common[slot, q]
        if last > 0:
            for q in range(side):
                total += inverse[slot, frame, q, p] * vectors[slot, REMAINDER, frame, q]
        vectors[slot, target, frame, p] = total
        product += total * vectors[slot, REMAINDER, frame, p]
    return float(m.team_sum(product))


@formula
def _searching(slot: int, active: Array, state: Array) -> bool:
    return bool(active[slot] >= 0 and state[max(active[slot], 0), at.ACCEPTED] > 0.0)


@team_kernel
def _through_ties(
    slot: int,
    frame: int,
    chunk: int,
    active: Array,
    state: Array,
    ties: Array,
    shares: Array,
    used: Array,
    vectors: Array,
    changes: Array,
) -> None:
    """How the search direction of one frame changes the scene."""
    total = m.scratch(_CHUNK)
    first = chunk * _CHUNK
    count = min(used[slot] - first, _CHUNK)
    if count <= 0 or not _searching(slot, active, state):
        return
    for n in range(m.lane(), count, m.lanes()):
        total[n] = 0.0
    for p in range(ties.shape[2]):
        weight = vectors[slot, SEARCH, frame, p]
        for n in range(m.lane(), count, m.lanes()):
            total[n] += weight * ties[slot, frame, p, first + n]
    for n in range(m.lane(), count, m.lanes()):
        changes[slot, frame, first + n] = total[n] * shares[slot, frame, first + n]


@map_kernel
def _pool_changes(slot: int, n: int, shares: Array, used: Array, changes: Array) -> None:
    if n < used[slot]:
        total = 0.0
        for frame in range(changes.shape[1]):
            total += changes[slot, frame, n]
        for frame in range(changes.shape[1]):
            changes[slot, frame, n] = total * shares[slot, frame, n]


@team_kernel
def _multiply(
    slot: int,
    frame: int,
    p: int,
    active: Array,
    state: Array,
    normal: Array,
    penalty: Array,
    ties: Array,
    used: Array,
    changes: Array,
    vectors: Array,
) -> None:
    if not _searching(slot, active, state):
        return
    total = 0.0
    for q in range(m.lane(), normal.shape[3], m.lanes()):
        total += normal[slot, frame, p, q] * vectors[slot, SEARCH, frame, q]
    for n in range(m.lane(), used[slot], m.lanes()):
        total -= ties[slot, frame, p, n] * changes[slot, frame, n]
    total = m.team_sum(total)
    if m.lane() == 0:
        vectors[slot, PRODUCT, frame, p] = total + penalty[slot, frame, p] * vectors[slot, SEARCH, frame, p]


@team_kernel
def _conjugate(
    slot: int, active: Array, state: Array, inverse: Array, first: int, common: Array, vectors: Array
) -> None:
    if not _searching(slot, active, state):
        return
    frames, side = vectors.shape[2], vectors.shape[3]
    curvature, slope = 0.0, 0.0
    for frame, p in m.spread(frames, side):
        curvature += vectors[slot, SEARCH, frame, p] * vectors[slot, PRODUCT, frame, p]
        slope += vectors[slot, SEARCH, frame, p] * vectors[slot, REMAINDER, frame, p]
    curvature, slope = m.team_sum(curvature), m.team_sum(slope)
    if not (curvature > 0.0 and slope > 0.0):
        return
    length = slope / curvature
    for frame, p in m.spread(frames, side):
        so_far = 0.0 if first else vectors[slot, DIRECTION, frame, p]
        vectors[slot, DIRECTION, frame, p] = so_far + length * vectors[slot, SEARCH, frame, p]
        vectors[slot, REMAINDER, frame, p] -= length * vectors[slot, PRODUCT, frame, p]
    carried = precondition(slot, inverse, vectors, common, PRODUCT) / slope
    for frame, p in m.spread(frames, side):
        turned = vectors[slot, PRODUCT, frame, p] + carried * vectors[slot, SEARCH, frame, p]
        vectors[slot, SEARCH, frame, p] = turned


class Ties:
    """How a burst's frames are tied through the scene, over `length` real numbers.

    The whole matrix is blockdiag(normal) − T Tᵀ, where T stacks `rows` · `shares` of every frame.
    """

    def __init__(self, fit: Fit, length: int) -> None:
        space, frames, columns = fit.space, fit.setup.frames, len(fit.parameters)
        self.rows = space.array(frames, columns, length)
        self.shares = space.array(frames, length)
        self.used = space.array(dtype=np.int32)
        self.total = space.array(1, columns, length)
        self.changes = space.array(frames, length)


class Newton:
    """Turns `Fit.normal` into `inverse`, and a gradient in `vectors` into a direction."""

    def __init__(self, fit: Fit, tie_length: int) -> None:
        space, (blocks, columns) = fit.space, fit.parameters.free.shape
        self.fit, self.ties = fit, Ties(fit, tie_length if fit.setup.frames > 1 else 2)
        self.products = Products(space, columns)
        self.penalty = space.array(blocks, columns)
        self.inverse = space.array(blocks, columns, columns)
        self.spare = space.array(blocks, spare_size(columns)).reshape(-1)
        self.vectors = space.array(6, fit.setup.frames, columns)
        self.common = space.array(columns)

    def inversion(self, active: Array, count: int, damped: bool) -> list[Step]:
        fit, ties, bind = self.fit, self.ties, self.fit.space.bind
        frames, (blocks, columns) = fit.setup.frames, fit.parameters.free.shape
        prior = (fit.x, fit.state, fit.spread, fit.normal, fit.parameters.modes, float(damped))
        steps = [bind(_penalise, (count, frames), active, *prior, self.penalty, lanes=32)]
        if frames > 1:
            steps += [
                bind(_add_frames, (count, columns, columns), fit.normal, self.penalty),
                bind(_add_ties, (count, columns), ties.rows, ties.shares, ties.used, ties.total),
                self.products.taken_from_last(count, ties.total, ties.used, fit.normal),
            ]
        matrices = (fit.normal, self.penalty, fit.free, self.spare, self.inverse)
        return [*steps, bind(invert, (count, blocks), active, *matrices, lanes=256 if columns < 64 else 1024)]

    def refinement(self, count: int) -> list[Step]:
        """Conjugate gradients from the preconditioned gradient; nothing for a single frame."""
        fit, ties, bind = self.fit, self.ties, self.fit.space.bind
        if fit.setup.frames == 1:
            return []
        frames, columns, length = ties.rows.shape[1:]
        live, chunks = (fit.active, fit.state), -(-length // _CHUNK)
        tied = (ties.rows, ties.shares, ties.used)
        matrix = (fit.normal, self.penalty, ties.rows, ties.used, ties.changes)
        product = [
            bind(
                _through_ties, (count, frames, chunks), *live, *tied, self.vectors, ties.changes, lanes=_CHUNK
            ),
            bind(_pool_changes, (count, length), ties.shares, ties.used, ties.changes),
            bind(_multiply, (count, frames, columns), *live, *matrix, self.vectors, lanes=64),
        ]
        first, later = (
            bind(_conjugate, (count,), *live, self.inverse, flag, self.common, self.vectors, lanes=512)
            for flag in (1, 0)
        )
        return [*product, first] + [*product, later] * (_CONJUGATE_STEPS - 1)

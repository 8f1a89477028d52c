"""The damped Gauss–Newton step. One frame's matrix is inverted outright; a burst also has a `Coupling`."""

from typing import NamedTuple

from phasediv.device import Array, Step, formula, team_kernel
from phasediv.device import maths as m
from phasediv.solver.model import search_state as at
from phasediv.solver.model.fit import Columns, Level, Unknowns, is_free
from phasediv.solver.search.matrices import Inverses, Products, invert, spare_size
from phasediv.solver.search.prior import prior_precision
from phasediv.solver.search.waves import held_sums
from phasediv.solver.terms.term import SEARCH

_RIDGE = 2e-6  # of the diagonal: keeps rounding from making a matrix indefinite


class Vectors(NamedTuple):
    """(slot, frame, P), apart from `summed` and `together`, which are for all frames at once.

    Attributes
    ----------
    direction
        Of the next step, reversed.
    remainder, conjugate
        The part of the gradient that `direction` does not yet account for, and the way to account for it.
    step, change
        The last step, and what it did to the gradient.
    diagonal
        None, or what stands for each frame's inverse where that has too many modes to apply at each step.
    """

    direction: Array
    remainder: Array
    conjugate: Array
    step: Array
    change: Array
    diagonal: Array
    summed: Array
    together: Array


@formula
def moves(columns: Columns, status: Array, p: int) -> bool:
    """Whether `Vectors.diagonal` moves a column of each frame.

    It moves the first frame's place and light too, since all the others would follow a fixed one only slowly.
    """
    return is_free(columns, status, 1, p)


@team_kernel
def _penalise(
    slot: int,
    block: int,
    problems: Array,
    unknowns: Unknowns,
    columns: Columns,
    normal: Array,
    modes: int,
    damped: float,
    penalty: Array,
    diagonal: Array,
) -> None:
    """The prior, and a damping that holds back the high orders most, as the prior does."""
    problem, frames = problems[slot], unknowns.x.shape[1]
    if problem < 0:
        return
    state, stiffness = unknowns.state[problem], 0.0
    for j in range(m.lane(), modes, m.lanes()):
        stiffness += normal[slot, block, j, j] * columns.spread[j] ** 2
    damping = damped * state[at.DAMPING] * m.team_sum(stiffness) / modes
    for p in range(m.lane(), normal.shape[2], m.lanes()):
        total = damping / columns.spread[p] ** 2 + _RIDGE * normal[slot, block, p, p]
        for frame in range(block if block < frames else 0, min(block + 1, frames)):
            total += prior_precision(unknowns, columns, problem, frame, p)
        penalty[slot, block, p] = total
        if diagonal is not None and block < frames:
            free = moves(columns, unknowns.status[problem], p)
            diagonal[slot, block, p] = 1.0 / (total + normal[slot, block, p, p]) if free else 0.0


@formula
def precondition(slot: int, inverse: Array, vectors: Vectors, target: Array) -> float:
    """target = approximate inverse · remainder, exact for one frame. Gives remainder · target."""
    remainder, last = vectors.remainder[slot], inverse.shape[1] - 1
    frames, side = remainder.shape
    m.barrier()
    for p in range(m.lane(), side, m.lanes()):
        total = 0.0
        for frame in range(frames):
            total += remainder[frame, p]
        vectors.summed[slot, p] = total
    m.barrier()
    for p in range(m.lane(), side, m.lanes()):
        total = 0.0
        for q in range(side):
            total += (
                inverse[slot, last, q, p] if m.on_gpu() else inverse[slot, last, p, q]
            ) * vectors.summed[slot, q]
        vectors.together[slot, p] = total
    m.barrier()
    product = 0.0
    for frame, p in m.spread(frames, side):
        total = vectors.together[slot, p]
        if vectors.diagonal is not None:
            total += vectors.diagonal[slot, frame, p] * remainder[frame, p]
        elif last > 0:
            for q in range(side):
                total += inverse[slot, frame, q, p] * remainder[frame, q]
        target[slot, frame, p] = total
        product += total * remainder[frame, p]
    return float(m.team_sum(product))


@team_kernel
def _hold_unseen(slot: int, block: int, unseen: Array, normal: Array) -> None:
    """Gives the directions that no image shows as much curvature as a typical mode has."""
    own, modes, total = normal[slot, block], len(unseen), 0.0
    for j in range(m.lane(), modes, m.lanes()):
        total += own[j, j]
    total = m.team_sum(total) / modes
    for i, j in m.spread(modes, modes):
        own[i, j] += total * unseen[i, j]


class Newton:
    """Inverts a level's curvature."""

    def __init__(self, level: Level) -> None:
        space, (blocks, columns) = level.space, level.evaluation.normal.shape[1:3]
        self.level, self.products = level, Products(space, columns)
        self.inverses = Inverses(
            space.array(blocks, columns),
            space.array(blocks, columns, columns),
            None if level.number == SEARCH else space.array(blocks, columns, columns),
            space.array(blocks, spare_size(columns)).reshape(-1),
        )
        by_frame = [space.array(level.fit.setup.frames, columns) for _ in range(5)]
        diagonal = space.array(level.fit.setup.frames, columns) if level.annealed else None
        self.vectors = Vectors._make([*by_frame, diagonal, space.array(columns), space.array(columns)])
        unseen = held_sums(level.fit.setup)
        self.unseen = space.table(unseen.T @ unseen) if len(unseen) else None

    def holding_unseen(self, count: int) -> list[Step]:
        """Completes the curvature."""
        normal = self.level.evaluation.normal
        return (
            []
            if self.unseen is None
            else [self.level.space.bind(_hold_unseen, (count, normal.shape[1]), self.unseen, normal)]
        )

    def inversion(self, problems: Array, count: int, damped: bool, blocks: int = 0) -> list[Step]:
        """Of the first `blocks`, or of all."""
        fit, bind, normal = self.level.fit, self.level.space.bind, self.level.evaluation.normal
        grid, lanes = (count, blocks or normal.shape[1]), 256 if self.level.columns < 64 else 1024
        return [
            bind(
                _penalise,
                grid,
                problems,
                fit.unknowns,
                fit.columns,
                normal,
                fit.layout.modes,
                float(damped),
                self.inverses.penalty,
                self.vectors.diagonal,
                lanes=32,
            ),
            bind(
                invert, grid, problems, normal, fit.columns, fit.unknowns.status, self.inverses, lanes=lanes
            ),
        ]

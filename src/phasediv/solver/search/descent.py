"""The steps between two reviews: L-BFGS, which starts from the review's curvature.

With many terms free the cost is a curved valley, which the Gauss–Newton matrix describes poorly and at
many times the price of a gradient. The steps themselves supply what it lacks.
"""

from typing import NamedTuple

from phasediv.device import Array, Step, formula, team_kernel
from phasediv.device import maths as m
from phasediv.solver import tuned
from phasediv.solver.model import search_state as at
from phasediv.solver.model.fit import Unknowns
from phasediv.solver.search.acceptance import ROUNDING
from phasediv.solver.search.newton import Newton, Vectors, precondition
from phasediv.solver.search.stepping import propose, take_step
from phasediv.solver.search.trail import Trail, forget_cost, trail_of

_STEPS = 24  # from one review to the next
_TEMPERED_STEPS = 16  # in a stage of annealing, whose minimum is only a station
_RETRIES = 4  # more, to end on an accepted point
_LEAST_BEND = 0.1  # of the slope along a step: the least change in it that is believed
_LEAST_SCALE = 0.2


class Memory(NamedTuple):
    """(slot, step, …): the steps so far, what each did to the gradient, their product, and room to work."""

    steps: Array
    changes: Array
    bends: Array
    shares: Array


@formula
def _dot(first: Array, second: Array) -> float:
    total = 0.0
    for frame, p in m.spread(*first.shape):
        total += first[frame, p] * second[frame, p]
    return float(m.team_sum(total))


@formula
def _assign(target: Array, keep: float, source: Array, factor: float) -> None:
    for frame, p in m.spread(*target.shape):
        target[frame, p] = (target[frame, p] * keep if keep != 0.0 else 0.0) + source[frame, p] * factor


@formula
def _remember(slot: int, known: int, gradient: Array, vectors: Vectors, memory: Memory) -> int:
    """Gives the number of steps that are then known."""
    step, change, along = vectors.step[slot], vectors.change[slot], 0.0
    bend = _dot(step, change)
    for frame, p in m.spread(*step.shape):
        along += step[frame, p] * gradient[frame, p]
    fall = bend - m.team_sum(along)
    if not (fall > 0.0 and known < _STEPS):
        return known
    # Powell's damping: where the cost hardly bends, the next step may only be so much longer.
    added = max(_LEAST_BEND - bend / fall, 0.0)
    _assign(memory.steps[slot, known], 0.0, step, 1.0)
    _assign(memory.changes[slot, known], 0.0, change, 1.0 + added)
    _assign(memory.changes[slot, known], 1.0, gradient, -added)
    bend += added * fall
    if m.lane() == 0:
        memory.bends[slot, known] = bend
    m.barrier()
    return known + 1


@formula
def _direct(slot: int, known: int, gradient: Array, inverse: Array, vectors: Vectors, memory: Memory) -> None:
    """The two loops of L-BFGS. The inverse is scaled to suit the last step."""
    remainder, direction, scale = vectors.remainder[slot], vectors.direction[slot], 1.0
    if known > 0:
        _assign(remainder, 0.0, memory.changes[slot, known - 1], 1.0)
        scale = memory.bends[slot, known - 1] / max(
            precondition(slot, inverse, vectors, vectors.direction), 1e-20
        )
    _assign(remainder, 0.0, gradient, 1.0)
    for n in range(known - 1, -1, -1):
        share = _dot(memory.steps[slot, n], remainder) / memory.bends[slot, n]
        _assign(remainder, 1.0, memory.changes[slot, n], -share)
        if m.lane() == 0:
            memory.shares[slot, n] = share
    precondition(slot, inverse, vectors, vectors.conjugate)
    _assign(direction, 0.0, vectors.conjugate[slot], min(max(scale, _LEAST_SCALE), 1.0))
    for n in range(known):
        share = memory.shares[slot, n] - _dot(memory.changes[slot, n], direction) / memory.bends[slot, n]
        _assign(direction, 1.0, memory.steps[slot, n], share)


@team_kernel
def _descend(
    slot: int,
    active: Array,
    unknowns: Unknowns,
    modes: int,
    inverse: Array,
    vectors: Vectors,
    memory: Memory,
    trails: Trail,
) -> None:
    problem = active[slot]
    if problem < 0:
        return
    x, state, trail = unknowns.x[problem], unknowns.state[problem], trail_of(trails, problem)
    steps, known, dropped = state[at.ROUND_STEPS], int(state[at.KNOWN]), state[at.DROPPED] > 0.0
    if state[at.ACCEPTED] == 0.0:
        take_step(x, vectors.direction[slot], 0.0, trail.last, steps >= _STEPS + _RETRIES)
        if m.lane() == 0:
            state[at.ROUND_STEPS] = steps + 1.0
            if steps >= _STEPS + _RETRIES:
                forget_cost(state)
        return
    enough = tuned.DESCENT_TOLERANCE * x.shape[0] + ROUNDING * abs(state[at.COST])
    known = _remember(slot, known, trail.gradient, vectors, memory)
    _direct(slot, known, trail.gradient, inverse, vectors, memory)
    step = propose(slot, state, inverse, modes, vectors, trail.gradient)
    resting = step.promised < enough and not dropped
    ending = resting or steps >= (_TEMPERED_STEPS if state[at.ALLOWANCE] > 0.0 else _STEPS)
    take_step(x, vectors.direction[slot], 0.0 if ending else step.share, trail.last, False)
    if m.lane() == 0:
        state[at.PROMISED], state[at.KNOWN], state[at.ROUND_STEPS], state[at.DROPPED] = (
            step.promised,
            known,
            steps + 1.0,
            0.0,
        )
        state[at.DESCENDING] = 0.0 if ending else 1.0
        if ending:
            state[at.GAIN], state[at.ROUNDS] = (
                state[at.REVIEWED_COST] - state[at.COST],
                state[at.ROUNDS] + 1.0,
            )
            state[at.AT_REST], active[slot] = 1.0 if resting else 0.0, -1
        if ending or dropped:
            forget_cost(state)


@team_kernel
def _count(team: int, active: Array, slots: int, state: Array, level: int, count: Array) -> None:
    """Clears the slots of problems that have left the level, and counts the rest."""
    total, corrected = 0.0, 0.0
    for slot in range(m.lane(), slots, m.lanes()):
        if active[slot] >= 0 and state[max(active[slot], 0), at.LEVEL] != level:
            active[slot] = -1
        total += 1.0 if active[slot] >= 0 else 0.0
        corrected += state[active[slot], at.CORRECTED] if active[slot] >= 0 else 0.0
    total, corrected = m.team_sum(total), m.team_sum(corrected)
    if m.lane() == 0:
        count[0], count[1] = max(count[0], int(corrected)), int(total)


class Descent:
    """A problem that has come to its next review leaves its slot empty.

    `counts` is (2,): whether any problem's images are being corrected, and how many still descend.
    """

    def __init__(self, newton: Newton, trail: Trail, counts: Array) -> None:
        space, shape = newton.level.space, newton.vectors.step.shape[1:]
        self.newton, self.trail, self.counts = newton, trail, counts
        self.memory = Memory(
            space.array(_STEPS, *shape), space.array(_STEPS, *shape), space.array(_STEPS), space.array(_STEPS)
        )

    def begin(self, count: int) -> list[Step]:
        """After a review."""
        return [
            self._tally(count),
            *self.newton.inversion(self.newton.level.evaluation.active, count, damped=True),
            *self.steps(count),
        ]

    def steps(self, count: int) -> list[Step]:
        """After `judge`."""
        newton, level, fit = self.newton, self.newton.level, self.newton.level.fit
        given = (
            level.evaluation.active,
            fit.unknowns,
            fit.layout.modes,
            newton.inverses.inverse,
            newton.vectors,
        )
        lanes = 128 if fit.setup.frames == 1 else 512
        return [
            level.space.bind(_descend, (count,), *given, self.memory, self.trail, lanes=lanes),
            self._tally(count),
        ]

    def _tally(self, count: int) -> Step:
        level = self.newton.level
        return level.space.bind(
            _count, (1,), level.evaluation.active, count, level.fit.unknowns.state, level.number, self.counts
        )

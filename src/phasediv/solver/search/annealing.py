"""The search for hundreds of modes in each frame of a burst.

A fit of few modes to real turbulence leaves many frames in a wrong minimum, where patches of the pupil are a
whole wave off. So all modes are fitted under an allowance for model error that is larger than the signal at
first, and falls in stages. The last stages measure the noise and learn the prior instead.

There are two such runs, and each frame keeps the better. One goes on from the fit of few modes, which is
near the answer where the low orders are large. The other starts afresh and holds those back, for turbulence
from which adaptive optics has removed them. Where they disagree in most frames, a slow third follows.

Each stage is a descent. It needs only the diagonal of the curvature, and takes that from the first few
frames, so its cost grows as modes × frames.
"""

from typing import NamedTuple

import numpy as np

from phasediv.device import Array, Step, formula, map_kernel, team_kernel
from phasediv.device import maths as m
from phasediv.solver import tuned
from phasediv.solver.model import search_state as at
from phasediv.solver.model.fit import Columns, Unknowns, is_free
from phasediv.solver.search.learning import Learner, Orders, learn
from phasediv.solver.search.matrices import Inverses
from phasediv.solver.search.newton import Newton, moves
from phasediv.solver.search.prior import prior_precision
from phasediv.solver.search.trail import Trail, forget_cost, trail_of
from phasediv.solver.setup import Setup
from phasediv.solver.terms.modes import LAST_FIXED_ORDER
from phasediv.solver.terms.term import Floats


class _Run(NamedTuple):
    """Its stages; the first allowance over the last; and the priors of low and high orders over the usual."""

    stages: int
    hottest: float
    low: float
    high: float


_RUNS = (
    _Run(3, tuned.COOLING**2, tuned.LOW_ORDERS_WARM, 1.0),
    _Run(4, tuned.COOLING**3, tuned.LOW_ORDERS_AFRESH, 1.0),
    _Run(12, tuned.COOLING**4.5, tuned.LOW_ORDERS_AFRESH * tuned.POOR_SEEING, tuned.POOR_SEEING),
)
_MEASURED = 2  # stages
_OPTIONAL = _RUNS[-1].stages + _MEASURED  # stages that are left when the last run would begin
_STAGES = sum(run.stages for run in _RUNS) + _MEASURED
_SCENE_LOST = 0.5  # share of frames that disagree, beyond which the rest may agree on a wrong scene
_FIRST_BANDS = (0.08, 0.16)  # of the cut-off, where no search has gone before
_ALLOWANCE, _LOW, _HIGH, _BAND = 0, 1, 2, 3


def stages_of(setup: Setup) -> int:
    """With no sign, a flat wavefront is a saddle, into which an allowance would draw every frame."""
    return _STAGES if setup.signed else _MEASURED


def _schedule(searched: bool) -> Floats:
    """By the number of stages that are left. Only a run's first has priors.

    All runs end at one allowance, so that their misfits compare.
    """
    stages = [
        (tuned.LAST_ALLOWANCE * factor, run.low * (n == 0), run.high * (n == 0))
        for run in _RUNS
        for n, factor in enumerate(np.geomspace(run.hottest, 1, run.stages))
    ]
    bands = np.full(_STAGES + 1, at.FULL_BAND)
    if not searched:
        bands[: len(_FIRST_BANDS)] = _FIRST_BANDS
    return np.column_stack([np.array([*stages, (0, 1, 1), *[(0, 0, 0)] * _MEASURED], float), bands])[::-1]


@formula
def _keep_better(x: Array, columns: Columns, trail: Trail, first: bool) -> float:
    """Of the run that has ended at `x`, and the best before it. Gives the share of frames that disagree.

    A distance never shrinks: the later runs start alike, and may agree on a wrong answer.
    """
    disagreeing = 0.0
    for frame in range(m.lane(), len(x), m.lanes()):
        squared, better = 0.0, first or trail.misfits[frame] < trail.best_misfits[frame]
        for p in range(trail.best.shape[1]):
            squared += (x[frame, p] - trail.best[frame, p]) ** 2 if columns.order[p] > 0 else 0.0
            trail.best[frame, p] = x[frame, p] if better or columns.share[p] < 1.0 else trail.best[frame, p]
        if not first and (better or trail.apart[frame] == 0.0):
            trail.apart[frame] = max(m.sqrt(squared), trail.apart[frame])
        trail.best_misfits[frame] = trail.misfits[frame] if better else trail.best_misfits[frame]
        disagreeing += 1.0 if trail.apart[frame] >= tuned.RIVAL_DISTANCE else 0.0
    share = m.team_sum(disagreeing) / len(x)
    for frame in range(m.lane(), len(x) if share > _SCENE_LOST else 0, m.lanes()):
        trail.apart[frame] = max(trail.apart[frame], tuned.RIVAL_DISTANCE)
    return float(share)


@team_kernel
def _begin_stage(
    slot: int,
    active: Array,
    unknowns: Unknowns,
    columns: Columns,
    schedule: Array,
    stages: int,
    trails: Trail,
) -> None:
    problem = active[slot]
    if problem < 0:
        return
    x, state, trail = unknowns.x[problem], unknowns.state[problem], trail_of(trails, problem)
    left = int(state[at.STAGES])
    if schedule[left, _LOW] > 0.0 and left < stages:
        disagreeing = _keep_better(x, columns, trail, left == _STAGES - _RUNS[0].stages)
        left = _MEASURED if left == _OPTIONAL and disagreeing <= _SCENE_LOST else left
        for frame, p in m.spread(*trail.best.shape):
            x[frame, p] = trail.origin[frame, p] if left > _MEASURED else trail.best[frame, p]
    for p in range(m.lane(), columns.order.shape[0] if schedule[left, _LOW] > 0.0 else 0, m.lanes()):
        if columns.order[p] > 0:
            share = schedule[left, _LOW if columns.order[p] <= LAST_FIXED_ORDER else _HIGH]
            unknowns.spread[problem, p] = share * columns.spread[p]
    m.barrier()
    if m.lane() == 0:
        state[at.STAGES], state[at.ALLOWANCE] = left, schedule[left, _ALLOWANCE]
        state[at.BAND] = schedule[left, _BAND]


@formula
def _mean_curvature(normal: Array, signal: Array, sampled: int, p: int) -> float:
    total, lit = 0.0, 0.0
    for frame in range(sampled):
        total, lit = total + normal[frame, p, p], lit + signal[frame]
    return total / max(lit, 1.0)


@team_kernel
def _precondition(
    slot: int,
    active: Array,
    unknowns: Unknowns,
    columns: Columns,
    orders: Orders,
    sampled: int,
    normal: Array,
    inverses: Inverses,
    diagonal: Array,
) -> None:
    """Writes the `diagonal` of every frame, and the last block of the inverse for what frames share."""
    problem, (frames, count) = active[slot], diagonal.shape[1:]
    if problem < 0:
        return
    state, status, signal = unknowns.state[problem], unknowns.status[problem], unknowns.signal[problem]
    if state[at.ALLOWANCE] == 0.0:
        learn(Learner(slot, problem, unknowns, columns, inverses, sampled), orders)
    for p, q in m.spread(count, count):
        inverses.inverse[slot, frames, p, q] = 0.0
    m.barrier()
    for p in range(m.lane(), count, m.lanes()):
        mean = _mean_curvature(normal[slot], signal, sampled, p)
        for frame in range(frames):
            own = mean + prior_precision(unknowns, columns, problem, frame, p)
            diagonal[slot, frame, p] = 1.0 / own if moves(columns, status, p) else 0.0
        if columns.share[p] < 1.0 and is_free(columns, status, frames, p):
            inverses.inverse[slot, frames, p, p] = 1.0 / (
                frames * (mean + prior_precision(unknowns, columns, problem, 0, p))
            )
    if m.lane() == 0:
        forget_cost(state)


@map_kernel
def _begin_descent(slot: int, active: Array, state: Array) -> None:
    if active[slot] >= 0:
        own = state[active[slot]]
        own[at.STAGES], own[at.REVIEWED_COST] = own[at.STAGES] - 1.0, own[at.COST]
        own[at.ROUNDS], own[at.KNOWN], own[at.ROUND_STEPS] = 0.0, 0.0, 0.0


class Annealing:
    """The steps of a stage, around the weights, the gradient and the curvature of a few frames."""

    def __init__(self, newton: Newton, trail: Trail) -> None:
        self.newton, self.level, self.trail = newton, newton.level, trail
        self.schedule = self.level.space.table(_schedule(not self.level.fit.layout.anneals_at_once))

    def before(self, count: int) -> Step:
        level, fit = self.level, self.level.fit
        given = (
            level.evaluation.active,
            fit.unknowns,
            fit.columns,
            self.schedule,
            stages_of(fit.setup),
            self.trail,
        )
        return level.space.bind(_begin_stage, (count,), *given, lanes=512)

    def after(self, count: int, judge: Step) -> list[Step]:
        newton, fit, found, bind = self.newton, self.level.fit, self.level.evaluation, self.level.space.bind
        learning = (fit.unknowns, fit.columns, Orders.of(self.level), self.level.sampled)
        matrices = (found.normal, newton.inverses, newton.vectors.diagonal)
        return [
            *newton.inversion(found.active, count, damped=False, blocks=self.level.sampled),
            bind(_precondition, (count,), found.active, *learning, *matrices, lanes=256),
            judge,
            bind(_begin_descent, (count,), found.active, fit.unknowns.state),
        ]

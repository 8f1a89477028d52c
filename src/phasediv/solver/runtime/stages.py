"""A plan's arrays, and the order of its steps. Making them launches nothing, so it also measures a plan."""

import itertools
from collections.abc import Callable
from enum import Enum, auto
from typing import Any

from phasediv.device import Array, Step, map_kernel, team_kernel
from phasediv.device import maths as m
from phasediv.solver.model import search_state as at
from phasediv.solver.model.fit import ANNEALING, CORRECTED, OUTGROWN, Evaluation, Fit, Level, Wanted
from phasediv.solver.model.workspace import Workspace
from phasediv.solver.runtime.outputs import Outputs
from phasediv.solver.scenes import Scene
from phasediv.solver.scenes.extended.scene import ExtendedScene
from phasediv.solver.scenes.point.scene import PointScene
from phasediv.solver.search.annealing import Annealing
from phasediv.solver.search.coupling import Coupling
from phasediv.solver.search.descent import Descent
from phasediv.solver.search.optimiser import Optimiser, Search
from phasediv.solver.setup import Setup
from phasediv.solver.terms.term import DETAIL, SEARCH
from phasediv.solver.trust.errors import ErrorBars
from phasediv.solver.trust.unfitted import unfitted_steps
from phasediv.solver.trust.verdict import Verdict

_LISTING_LANES = 256

MakeScene = Callable[[Fit, int, Any], Scene]  # from the number of a view, and the first view's scene


class Phase(Enum):
    """A level's graphs. Most problems end at the first review, the screen, so it starts no descent."""

    SEARCH = auto()
    SCREEN = auto()
    ANNEAL = auto()
    REVIEW = auto()
    DESCENT = auto()
    DEAL = auto()
    FINISH = auto()


@team_kernel
def _deal_slots(level: int, state: Array, slots: Array, report: Array) -> None:
    """Gives the first slots of a level to the problems that are at it, in order, annealing ones first."""
    counts, problems = m.scratch(_LISTING_LANES), state.shape[0]
    share = (problems + m.lanes() - 1) // m.lanes()
    first, end = min(m.lane() * share, problems), min((m.lane() + 1) * share, problems)
    mine, marked, annealing = 0.0, m.cplx(0.0, 0.0), 0.0
    for problem in range(first, end if level == DETAIL else 0):
        annealing = max(annealing, min(state[problem, at.STAGES], 1.0))
    annealing = m.team_max(annealing)
    for problem in range(first, end):
        mine += 1.0 if state[problem, at.LEVEL] == level and state[problem, at.STAGES] >= annealing else 0.0
        marked += m.cplx(state[problem, at.CORRECTED], state[problem, at.OUTGROWN])
    counts[m.lane()] = mine
    slot, total, marked = 0, int(m.team_sum(mine)), m.team_sum(marked)
    for lane in range(m.lane() if mine > 0.0 else 0):
        slot += int(counts[lane])
    for problem in range(first, end):
        if state[problem, at.LEVEL] == level and state[problem, at.STAGES] >= annealing:
            slots[level, slot] = problem
            slot += 1
    for unused in range(total + m.lane(), problems, m.lanes()):
        slots[level, unused] = -1
    if m.lane() == 0:
        report[level] = total
        if level == SEARCH:
            report[CORRECTED], report[OUTGROWN] = int(marked.real), int(marked.imag)
        if level == DETAIL:
            report[ANNEALING] = int(annealing)


@team_kernel
def _export(slot: int, found: Evaluation, state: Array, gradient: Array, normal: Array) -> None:
    problem = found.active[slot]
    if problem < 0:
        return
    count = gradient.shape[3]
    for row, p in m.spread(gradient.shape[1] * gradient.shape[2], count):
        view, frame = row // gradient.shape[2], row % gradient.shape[2]
        gradient[problem, view, frame, p] = found.gradient[slot, view, frame, p]
    for row, p in m.spread(normal.shape[1] * count, count):
        normal[problem, row // count, row % count, p] = found.normal[slot, row // count, row % count, p]
    if m.lane() == 0:
        state[problem, at.LEVEL] = at.DONE


@map_kernel
def _record(problem: int, step: int, state: Array, trail: Array, out: tuple[Array, Array, Array]) -> None:
    history, iterations, misfit = out
    last = int(state[problem, at.BEST_STEPS]) - 1
    history[problem, step] = trail[problem, min(step, last)] if last >= 0 else 0.0
    if step == 0:
        iterations[problem], misfit[problem] = int(state[problem, at.STEPS]), state[problem, at.BEST_MISFIT]


class Stages:
    """What all levels share."""

    def __init__(self, space: Workspace, setup: Setup, scene: MakeScene | None = None) -> None:
        self.fit, self.outputs = Fit(space, setup), Outputs(space, setup)
        kind: MakeScene = scene or (PointScene if setup.scene == "point" else ExtendedScene)
        self.scenes = [kind(self.fit, 0, None)]
        self.scenes += [kind(self.fit, index, self.scenes[0]) for index in range(1, len(setup.views))]
        self.search = Search(self.fit, hands_over=kind is ExtendedScene and setup.stronger is not None)

    def prepare(self, first: Solver) -> list[Step]:
        return [
            *(step for scene in self.scenes for step in scene.prepare()),
            self.search.reset(),
            *(step for model in first.models for step in model.begin()),
            self.deal_slots(),
        ]

    def deal_slots(self) -> Step:
        fit = self.fit
        return fit.space.bind(
            _deal_slots, (DETAIL + 1,), fit.unknowns.state, fit.slots, fit.report, lanes=_LISTING_LANES
        )

    def finish(self, last: Solver, corrected: bool) -> list[Step]:
        fit, out = self.fit, self.outputs.arrays
        records = tuple(out[name] for name in ("history", "iterations", "misfit"))
        return [
            fit.space.bind(
                _record, out["history"].shape, fit.unknowns.state, self.search.trail.best_history, records
            ),
            *(step for model in last.models for step in model.finish(out, corrected)),
        ]


class Solver:
    """The steps at one level of the model, for as many problems at a time as `space` holds."""

    def __init__(self, stages: Stages, number: int, space: Workspace) -> None:
        self.stages, self.level = stages, Level(stages.fit, number, space)
        self.optimiser = Optimiser(stages.search, self.level)
        self.coupling = Coupling(self.optimiser.newton)
        self.models = [scene.model(self.coupling) for scene in stages.scenes]
        self.coupling.close()
        if number != SEARCH:
            out = stages.outputs.arrays
            trail = stages.search.trail
            self.verdict = Verdict(ErrorBars(self.optimiser.evidence, trail.apart, out), trail, out)
            self.annealing = Annealing(self.optimiser.newton, trail)
            self.descent = Descent(self.optimiser.newton, stages.search.trail, stages.fit.report[CORRECTED:])

    def evaluate(self, count: int, wanted: Wanted) -> tuple[list[Step], list[Step]]:
        parts = [model.evaluate(count, wanted) for model in self.models]
        gradient, matrix = ([step for part in side for step in part] for side in zip(*parts, strict=True))
        if wanted is Wanted.CURVATURE:
            matrix += self.models[0].whole_curvature(count) + self.coupling.common_block(count)
            matrix += self.optimiser.newton.holding_unseen(count)
        return gradient, matrix

    def steps(self, phase: Phase, count: int, corrected: bool) -> list[Step]:
        """`corrected` says that some problem has a term that acts on its images."""
        level, deal = self.level, self.stages.deal_slots()
        active = level.evaluation.active
        if phase is Phase.FINISH:
            return self.stages.finish(self, corrected)
        if phase is Phase.DEAL:
            return [deal]
        steps = [step for model in self.models if corrected for step in model.correct(active, count)]
        if phase is Phase.DESCENT:
            return [
                *steps,
                *self.evaluate(count, Wanted.SLOPES if corrected else Wanted.PUPIL_SLOPES)[0],
                self.optimiser.judge(count),
                *self.descent.steps(count),
            ]
        if phase is Phase.ANNEAL:
            steps.append(self.annealing.before(count))
        if phase is not Phase.SEARCH:
            steps += [step for model in self.models for step in model.measure(count)]
        if phase is Phase.ANNEAL:
            steps += itertools.chain(*self.evaluate(count, Wanted.SAMPLE))
            return [
                *steps,
                *self.annealing.after(count, self.optimiser.judge(count)),
                *self.descent.steps(count),
            ]
        if (slopes := level.fit.setup.slopes) and phase is not Phase.SEARCH:
            out = [self.stages.outputs.arrays[name] for name in ("gradient", "normal")]
            export = level.space.bind(_export, (count,), level.evaluation, level.fit.unknowns.state, *out)
            return [
                *steps,
                *itertools.chain(
                    *self.evaluate(count, Wanted.CURVATURE if slopes.curvature else Wanted.SLOPES)
                ),
                export,
                deal,
            ]
        gradient, curvature = self.evaluate(count, Wanted.CURVATURE)
        curvature += self.optimiser.newton.inversion(active, count, phase is Phase.SEARCH)
        between = [step for model in self.models for step in model.after_inversion(count)]
        steps += [*curvature, *between, *gradient]
        steps += self.optimiser.advance(count, self.coupling.refinement(count))
        if phase is Phase.SEARCH:
            return [*steps, *self.models[0].after_move(count, self.stages.search.trail), deal]
        return [
            *steps,
            *unfitted_steps(self.optimiser.newton, count),
            *self.verdict.steps(count),
            *([deal] if phase is Phase.SCREEN else self.descent.begin(count)),
        ]

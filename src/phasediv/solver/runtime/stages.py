"""Every array of a plan, and the order of its steps. Making them launches nothing, so it also measures a plan."""

from enum import Enum, auto

import numpy as np

from phasediv.device import Array, Step, team_kernel
from phasediv.device import maths as m
from phasediv.solver.model import search_state as at
from phasediv.solver.model.fit import Evaluation, Fit, Level
from phasediv.solver.model.workspace import Workspace
from phasediv.solver.prepare.pixels import BAD
from phasediv.solver.runtime.outputs import Outputs
from phasediv.solver.scenes.extended.scene import ExtendedScene
from phasediv.solver.scenes.point.scene import PointScene
from phasediv.solver.search.coupling import Coupling
from phasediv.solver.search.descent import Descent
from phasediv.solver.search.optimiser import Optimiser, Search
from phasediv.solver.setup import Setup
from phasediv.solver.terms.term import DETAIL, SEARCH
from phasediv.solver.trust.errors import ErrorBars
from phasediv.solver.trust.verdict import Verdict

_LISTING_LANES = 256
# `Stages.report` counts the problems at each level, and then holds these.
CORRECTED, DESCENDING, REPEATED = DETAIL + 1, DETAIL + 2, DETAIL + 3


class Phase(Enum):
    """The graphs of a level. Most problems end at their first review, so that one, the screen, starts no descent."""

    SEARCH = auto()
    SCREEN = auto()
    REVIEW = auto()
    DESCENT = auto()
    DEAL = auto()
    FINISH = auto()


@team_kernel
def _deal_slots(level: int, state: Array, slots: Array, report: Array) -> None:
    """Gives the first slots of a level to the problems that are at it, in order."""
    counts, problems = m.scratch(_LISTING_LANES), state.shape[0]
    share = (problems + m.lanes() - 1) // m.lanes()
    first, end = min(m.lane() * share, problems), min((m.lane() + 1) * share, problems)
    mine, corrected = 0.0, 0.0
    for problem in range(first, end):
        mine += 1.0 if state[problem, at.LEVEL] == level else 0.0
        corrected += state[problem, at.CORRECTED]
    counts[m.lane()] = mine
    slot, total, corrected = 0, int(m.team_sum(mine)), m.team_sum(corrected)
    for lane in range(m.lane() if mine > 0.0 else 0):
        slot += int(counts[lane])
    for problem in range(first, end):
        if state[problem, at.LEVEL] == level:
            slots[level, slot] = problem
            slot += 1
    for unused in range(total + m.lane(), problems, m.lanes()):
        slots[level, unused] = -1
    if m.lane() == 0:
        report[level] = total
        if level == SEARCH:
            report[CORRECTED] = int(corrected)


@team_kernel
def _export(slot: int, found: Evaluation, state: Array, gradient: Array, normal: Array) -> None:
    problem = found.active[slot]
    if problem < 0:
        return
    count = normal.shape[2]
    for row, p in m.spread(gradient.shape[1] * gradient.shape[2], count):
        view, frame = row // gradient.shape[2], row % gradient.shape[2]
        gradient[problem, view, frame, p] = found.gradient[slot, view, frame, p]
    for row, p in m.spread(normal.shape[1] * count, count):
        normal[problem, row // count, row % count, p] = found.normal[slot, row // count, row % count, p]
    if m.lane() == 0:
        state[problem, at.LEVEL] = at.DONE


@team_kernel
def _record(
    problem: int, state: Array, trail: Array, levels: Array, out: tuple[Array, Array, Array, Array]
) -> None:
    history, iterations, misfit, masked = out
    last, bad = int(state[problem, at.BEST_STEPS]) - 1, 0.0
    for step in range(m.lane(), history.shape[1], m.lanes()):
        history[problem, step] = trail[problem, min(step, last)] if last >= 0 else 0.0
    for image in range(m.lane(), levels.shape[1], m.lanes()):
        bad += levels[problem, image, BAD]
    bad = m.team_sum(bad)
    if m.lane() == 0:
        iterations[problem], misfit[problem] = int(state[problem, at.STEPS]), state[problem, at.BEST_MISFIT]
        masked[problem] = int(bad)


class Stages:
    """What all levels share."""

    def __init__(self, space: Workspace, setup: Setup) -> None:
        self.fit, self.outputs = Fit(space, setup), Outputs(space, setup)
        kind = PointScene if setup.scene == "point" else ExtendedScene
        self.scenes = [kind(self.fit, index) for index in range(len(setup.views))]
        self.search = Search(self.fit)
        self.report = space.table(np.full(REPEATED + 1, -1), np.int32)

    def prepare(self, first: "Solver") -> list[Step]:
        return [
            *(step for scene in self.scenes for step in scene.prepare()),
            *self.scenes[0].pixels.checks(self.fit.unknowns.doubts, self.report[REPEATED:]),
            self.search.reset(),
            *(step for model in first.models for step in model.begin()),
            self.deal_slots(),
        ]

    def deal_slots(self) -> Step:
        fit = self.fit
        return fit.space.bind(
            _deal_slots, (DETAIL + 1,), fit.unknowns.state, fit.slots, self.report, lanes=_LISTING_LANES
        )

    def finish(self, last: "Solver", corrected: bool) -> list[Step]:
        fit, out = self.fit, self.outputs.arrays
        found = (fit.unknowns.state, self.search.trail.best_history, self.scenes[0].pixels.levels)
        records = tuple(out[name] for name in ("history", "iterations", "misfit", "masked"))
        return [
            fit.space.bind(_record, (fit.space.capacity,), *found, records, lanes=32),
            *(step for model in last.models for step in model.finish(out, corrected)),
        ]


class Solver:
    """The steps at one level of the model, for as many problems at a time as `space` holds."""

    def __init__(self, stages: Stages, number: int, space: Workspace) -> None:
        self.stages, self.level = stages, Level(stages.fit, number, space)
        self.optimiser = Optimiser(stages.search, self.level)
        nodes = np.cumsum([0, *(scene.nodes(self.level) for scene in stages.scenes)]).tolist()
        self.coupling = Coupling(self.optimiser.newton, 2 * nodes[-1])
        self.models = [
            scene.model(self.coupling, earlier) for scene, earlier in zip(stages.scenes, nodes, strict=False)
        ]
        if number != SEARCH:
            out = stages.outputs.arrays
            self.verdict = Verdict(ErrorBars(self.optimiser.evidence, out), stages.search.trail.misfits, out)
            self.descent = Descent(self.optimiser.newton, stages.search.trail, stages.report[CORRECTED:])

    def gradient(self, count: int) -> list[Step]:
        return [step for model in self.models for step in model.objective.steps(count)]

    def curvature(self, count: int) -> list[Step]:
        steps = [step for model in self.models for step in model.curvature.steps(count)]
        return steps + self.models[0].whole_curvature(count) + self.coupling.common_block(count)

    def steps(self, phase: Phase, count: int, corrected: bool) -> list[Step]:
        """`corrected` says that some problem has a term that acts on its images."""
        level, deal = self.level, self.stages.deal_slots()
        active, fork = level.evaluation.active, level.fit.space.device.fork
        if phase is Phase.FINISH:
            return self.stages.finish(self, corrected)
        if phase is Phase.DEAL:
            return [deal]
        steps = [step for model in self.models if corrected for step in model.correct(active, count)]
        if phase is Phase.DESCENT:
            return [*steps, *self.gradient(count), self.optimiser.judge(count), *self.descent.steps(count)]
        if phase is not Phase.SEARCH:
            steps += [step for model in self.models for step in model.measure(count)]
        if level.number == level.fit.setup.slopes_at:
            out = self.stages.outputs.arrays
            export = level.space.bind(
                _export, (count,), level.evaluation, level.fit.unknowns.state, out["gradient"], out["normal"]
            )
            return [*steps, fork(self.gradient(count), self.curvature(count)), export, deal]
        inversion = self.optimiser.newton.inversion(active, count, damped=phase is Phase.SEARCH)
        steps += [fork(self.gradient(count), self.curvature(count) + inversion)]
        steps += self.optimiser.advance(count, self.coupling.refinement(count))
        if phase is Phase.SEARCH:
            return [*steps, deal]
        return [
            *steps,
            *self.verdict.steps(count),
            *([deal] if phase is Phase.SCREEN else self.descent.begin(count)),
        ]

"""Levenberg–Marquardt on the device, where each problem decides for itself."""

from typing import NamedTuple

import numpy as np

from phasediv.device import Array, Step, formula, map_kernel, team_kernel
from phasediv.device import maths as m
from phasediv.solver import tuned
from phasediv.solver.model import search_state as at
from phasediv.solver.model.fit import ALWAYS, FREE, HELD, NEUTRAL, Fit, Level, Unknowns
from phasediv.solver.result import Doubt
from phasediv.solver.search.acceptance import judge
from phasediv.solver.search.annealing import stages_of
from phasediv.solver.search.evidence import Evidence
from phasediv.solver.search.newton import Newton
from phasediv.solver.search.restarts import Restarts, end_search
from phasediv.solver.search.review import Rules, conclude_or_go_on
from phasediv.solver.search.selection import Selection
from phasediv.solver.search.stepping import move
from phasediv.solver.search.trail import FIRST_BAND, Trail, begin_run, trail_of
from phasediv.solver.setup import Setup
from phasediv.solver.terms.fine_modes import FINE
from phasediv.solver.terms.layout import Span, layout_of
from phasediv.solver.terms.term import SEARCH

_WARM_BAND = 0.25
_WHOLE_WAVE = int(Doubt.WHOLE_WAVE)
VALUE, ERROR = 0, 1  # of `Beginning.stated`


class Beginning(NamedTuple):
    """What a search starts from.

    Attributes
    ----------
    start : (problem, frame, J)
        The modes, in radians RMS; NaN for a search from scratch.
    stated : (problem, 2, frame, P)
        Each term's values, and their errors. A term with an error is always fitted, with that as its prior.
    given : (P,)
        1 for the columns that `stated` sets. The scenes have filled in the rest.
    status, spread : (term,), (P,)
    stages
        Of annealing, where that takes the place of the search; else 0.
    """

    start: Array
    stated: Array
    given: Array
    status: Array
    spread: Array
    warm_band: float
    idle: bool
    stages: int


@formula
def _set_terms(problem: int, beginning: Beginning, term_of: Array, unknowns: Unknowns) -> None:
    stated, status = beginning.stated[problem], unknowns.status[problem]
    for term in range(m.lane(), status.shape[0], m.lanes()):
        status[term] = beginning.status[term]
    m.barrier()
    for p in range(m.lane(), term_of.shape[0], m.lanes()):
        error = stated[ERROR, 0, p]
        unknowns.centre[problem, p] = stated[VALUE, 0, p]
        unknowns.spread[problem, p] = error if error > 0.0 else beginning.spread[p]
        if error > 0.0:
            status[term_of[p]] = ALWAYS


@team_kernel
def _reset(
    problem: int, beginning: Beginning, restarts: Restarts, term_of: Array, unknowns: Unknowns, trails: Trail
) -> None:
    x, state, trail = unknowns.x[problem], unknowns.state[problem], trail_of(trails, problem)
    lit, warm = 0.0, m.isfinite(beginning.start[problem, 0, 0])
    _set_terms(problem, beginning, term_of, unknowns)
    for frame in range(m.lane(), x.shape[0], m.lanes()):
        lit += unknowns.signal[problem, frame]
        trail.misfits[frame], trail.apart[frame] = 0.0, 0.0
    idle = m.team_sum(lit) == 0.0 or beginning.idle
    for frame, p in m.spread(*trail.best.shape):
        if p < restarts.starts.shape[2]:
            x[frame, p] = beginning.start[problem, frame, p] if warm else restarts.starts[0, frame, p]
        elif beginning.given[p]:
            x[frame, p] = beginning.stated[problem, VALUE, frame, p]
        trail.origin[frame, p], trail.best[frame, p], trail.last[frame, p] = (
            x[frame, p],
            x[frame, p],
            x[frame, p],
        )
    if m.lane() == 0:
        for field in range(at.FIELDS):
            state[field] = 0.0
        begin_run(state, beginning.warm_band if warm else FIRST_BAND)
        state[at.WARM], state[at.BEST_COST], state[at.RIVAL_LEAD] = 1.0 if warm else 0.0, m.inf, m.inf
        if idle:
            end_search(state, restarts.next_level, False)
        elif beginning.stages:
            state[at.RUNS], state[at.STAGES] = 1.0, beginning.stages
            end_search(state, restarts.next_level, True)


@map_kernel
def _carry_over(problem: int, frame: int, j: int, unknowns: Unknowns, flags: Array, start: Array) -> None:
    kept = (flags[problem, 0] | _WHOLE_WAVE) == _WHOLE_WAVE or unknowns.state[problem, at.OUTGROWN] > 0.0
    start[problem, frame, j] = unknowns.x[problem, frame, j] if kept else m.nan


def _first_status(setup: Setup, span: Span) -> int:
    name = span.term.name
    if not span.owners or (name in setup.fixed and name not in setup.stated):
        return NEUTRAL
    if name in setup.always or span.always:
        return ALWAYS
    if span.level == SEARCH and not (name in setup.fixed or span.late or setup.slopes):
        return FREE
    if name == FINE and name not in setup.fixed and layout_of(setup).anneals_at_once:
        return FREE
    return HELD if name in setup.stated else NEUTRAL


class Search:
    """What all levels share of the search."""

    def __init__(self, fit: Fit, hands_over: bool) -> None:
        space, setup, layout = fit.space, fit.setup, fit.layout
        self.fit, self.trail, self.restarts = fit, Trail.of(fit), Restarts.of(fit, hands_over)
        always = np.array([span.always for span in layout.spans])[layout.term_of]
        searched = np.arange(len(layout)) < layout.columns(SEARCH)
        # Shifts are never known beforehand, and need a narrower band than the modes.
        shifted = always[layout.modes :].any()
        self.beginning = Beginning(
            space.array(setup.frames, layout.modes),
            space.array(2, setup.frames, len(layout)),
            space.table(~always, np.int32),
            space.table([_first_status(setup, span) for span in layout.spans], np.int32),
            space.table(
                layout.each("spread") * np.where(~searched & (layout.each("order") > 0), tuned.FINE_SHARE, 1)
            ),
            _WARM_BAND if shifted else at.FULL_BAND,
            not (layout.free & searched).any(),
            stages_of(setup) * layout.anneals_at_once,
        )
        self.lanes = 64 if setup.frames == 1 else 512

    def reset(self) -> Step:
        fit = self.fit
        given = (self.beginning, self.restarts, fit.columns.term)
        return fit.space.bind(
            _reset, (fit.space.capacity,), *given, fit.unknowns, self.trail, lanes=self.lanes
        )

    def carry_over(self, flags: Array) -> Step:
        """Makes each answer the next start, if it was reliable but for whole waves, or was handed over."""
        start = self.beginning.start
        return self.fit.space.bind(_carry_over, start.shape, self.fit.unknowns, flags, start)


class Optimiser:
    """The steps that move the unknowns at one level, given a cost, a gradient and an inverse curvature."""

    def __init__(self, search: Search, level: Level) -> None:
        self.search, self.level, self.newton = search, level, Newton(level)
        self.frame_sums = level.space.array(level.fit.setup.frames, 3)
        if level.number != SEARCH:
            self.evidence = Evidence(self.newton)
            self.selection = Selection(self.evidence)
            self.rules = Rules.of(
                level, search.beginning.status, self.evidence.tests, self.evidence.findings.evidence
            )

    def judge(self, count: int) -> Step:
        level, fit, newton = self.level, self.level.fit, self.newton
        given = (
            level.evaluation,
            fit.unknowns,
            fit.columns,
            newton.inverses.inverse,
            self.frame_sums,
            newton.vectors,
        )
        return level.space.bind(judge, (count,), *given, self.search.trail, lanes=self.search.lanes)

    def advance(self, count: int, refinement: list[Step]) -> list[Step]:
        """A step of the search, or a review. `refinement` improves the direction that the inverse gives."""
        level, search, newton, fit = self.level, self.search, self.newton, self.level.fit
        given: tuple[object, ...]
        if level.number == SEARCH:
            choice, kernel, given = [], move, (newton.inverses.inverse, newton.vectors, search.restarts)
        else:
            choice, kernel = self.selection.steps(count), conclude_or_go_on
            given = (fit.columns, newton.inverses, newton.vectors, self.rules)
        last = level.space.bind(
            kernel, (count,), level.evaluation.active, fit.unknowns, *given, search.trail, lanes=search.lanes
        )
        return [*choice, self.judge(count), *refinement, last]

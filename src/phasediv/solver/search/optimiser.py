"""Levenberg–Marquardt on the device, where each problem decides for itself."""

import numpy as np

from phasediv.device import Array, Step, map_kernel, team_kernel
from phasediv.device import maths as m
from phasediv.solver.model import search_state as at
from phasediv.solver.search.acceptance import Evaluation, judge
from phasediv.solver.search.newton import Newton
from phasediv.solver.search.restarts import starting_points
from phasediv.solver.search.stepping import move
from phasediv.solver.search.trail import BEST, FIRST_BAND, ORIGIN, Course, begin_run, course_of

_WARM_BAND = 0.25
_LISTING_LANES = 256


@team_kernel
def _reset(
    problem: int, start: Array, signal: Array, starts: Array, warm_band: float, fixed: bool, courses: Course
) -> None:
    """The scene models have filled in their columns of `x`."""
    x, state, points, history, misfits = course_of(courses, problem)
    lit, warm = 0.0, m.isfinite(start[problem, 0, 0])
    for frame in range(m.lane(), x.shape[0], m.lanes()):
        lit += signal[problem, frame]
        misfits[BEST, frame], courses.pulls[problem, BEST, frame] = 0.0, 0.0
    idle = m.team_sum(lit) == 0.0 or fixed
    for frame, p in m.spread(x.shape[0], x.shape[1]):
        if p < starts.shape[2]:
            x[frame, p] = start[problem, frame, p] if warm else starts[0, frame, p]
        points[ORIGIN, frame, p], points[BEST, frame, p] = x[frame, p], x[frame, p]
    for step in range(m.lane(), history.shape[1], m.lanes()):
        history[BEST, step] = 0.0
    if m.lane() == 0:
        for field in range(at.FIELDS):
            state[field] = 0.0
        begin_run(state, at.FULL_BAND if idle else warm_band if warm else FIRST_BAND)
        state[at.WARM], state[at.DONE] = 1.0 if warm else 0.0, 1.0 if idle else 0.0
        state[at.BEST_COST], state[at.RIVAL_LEAD] = m.inf, m.inf


@map_kernel
def _carry_over(problem: int, frame: int, j: int, x: Array, reliable: Array, start: Array) -> None:
    start[problem, frame, j] = x[problem, frame, j] if reliable[problem, 0] else m.nan


@team_kernel
def _deal_slots(team: int, state: Array, active: Array, remaining: Array) -> None:
    """Gives the first slots to the unfinished problems, in order."""
    counts = m.scratch(_LISTING_LANES)
    problems = state.shape[0]
    share = (problems + m.lanes() - 1) // m.lanes()
    first, end = min(m.lane() * share, problems), min((m.lane() + 1) * share, problems)
    mine = 0.0
    for problem in range(first, end):
        mine += 1.0 - state[problem, at.DONE]
    counts[m.lane()] = mine
    slot, total = 0, int(m.team_sum(mine))
    for lane in range(m.lane() if mine > 0.0 else 0):
        slot += int(counts[lane])
    for problem in range(first, end):
        if state[problem, at.DONE] == 0.0:
            active[slot] = problem
            slot += 1
    for unused in range(total + m.lane(), problems, m.lanes()):
        active[unused] = -1
    if m.lane() == 0:
        remaining[0] = total


class Optimiser:
    """The steps that move `Fit.x`, given a cost, a gradient and a curvature.

    Attributes
    ----------
    start : (problem, frame, J)
        The modes to begin with, in radians RMS; NaN for a search from scratch.
    remaining : (1,)
        The number of unfinished problems.
    """

    def __init__(self, newton: Newton, poor_misfit: float) -> None:
        fit, space, frames = newton.fit, newton.fit.space, newton.fit.setup.frames
        self.fit, self.newton, self.poor_misfit = fit, newton, poor_misfit
        self.starts = space.table(starting_points(fit))
        self.start = space.array(frames, fit.parameters.modes)
        remembered = (
            space.array(4, *fit.x.shape[1:]),
            space.array(2, at.MAX_RUN_STEPS),
            space.array(2, frames),
        )
        self.courses = Course(fit.x, fit.state, *remembered, space.array(2, frames))
        self.frame_sums = space.array(frames, 3)
        self.remaining = space.table([0], np.int32)
        self.lanes = 64 if frames == 1 else 512

    def reset(self) -> Step:
        fit, parameters = self.fit, self.fit.parameters
        # Shifts are never known beforehand, and need a narrower band than the modes.
        warm_band = at.FULL_BAND if len(parameters) == parameters.pupil_columns else _WARM_BAND
        given = (self.start, fit.signal, self.starts, warm_band, not parameters.free.any())
        return fit.space.bind(_reset, (fit.space.capacity,), *given, self.courses, lanes=self.lanes)

    def carry_over(self, reliable: Array) -> Step:
        """Makes each reliable answer the next start."""
        return self.fit.space.bind(_carry_over, self.start.shape, self.fit.x, reliable, self.start)

    def advance(self, count: int) -> list[Step]:
        fit, newton, bind = self.fit, self.newton, self.fit.space.bind
        found = Evaluation(
            fit.sums.reshape(*fit.sums.shape[:2], -1, 3), self.frame_sums, fit.gradient, fit.normal
        )
        judged = (
            found,
            fit.signal,
            fit.spread,
            fit.parameters.modes,
            newton.inverse,
            newton.common,
            newton.vectors,
        )
        moved = (newton.inverse, newton.vectors, self.starts, self.poor_misfit)
        return [
            bind(judge, (count,), fit.active, *judged, self.courses, lanes=self.lanes),
            *newton.refinement(count),
            bind(move, (count,), fit.active, *moved, self.courses, lanes=self.lanes),
        ]

    def deal_slots(self) -> Step:
        fit = self.fit
        return fit.space.bind(_deal_slots, (1,), fit.state, fit.active, self.remaining, lanes=_LISTING_LANES)

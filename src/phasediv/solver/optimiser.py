"""Levenberg–Marquardt on the device, with the low frequencies first.

At low frequencies the cost has one minimum. The band widens as soon as the steps are short, so an easy
problem passes through in three steps and a hard one takes its time. Each problem decides for itself.
"""

import numpy as np

from phasediv.device import Array, Step, formula, map_kernel, team_kernel
from phasediv.device import maths as m
from phasediv.solver.fit import (
    ACCEPTED,
    BAND,
    BAND_STEPS,
    BEST_COST,
    COST,
    DAMPING,
    DATA_COST,
    DONE,
    FREEDOM,
    FULL_BAND,
    MAX_RUN_STEPS,
    MISFIT,
    NOISE_POWER,
    PROMISED,
    RESIDUAL_POWER,
    RIVAL_LEAD,
    RUN_STEPS,
    SECANT,
    STEPS,
    WARM,
)
from phasediv.solver.newton import (
    CHANGE,
    DIRECTION,
    REMAINDER,
    SEARCH,
    STEP,
    TAILS,
    Newton,
    precondition,
    prior_precision,
)
from phasediv.solver.restarts import (
    BEST,
    FIRST_BAND,
    GRADIENT,
    LAST,
    ORIGIN,
    begin_run,
    end_run,
    in_last_band,
    starting_points,
)

_LONGEST_STEP = 0.7  # radians RMS
_SHORT_STEP = 0.3  # below it the band widens
_LEAST_WIDENING, _MOST_WIDENING = 1.4, 3.0
_LAST_BAND = 0.5
_WARM_BAND = 0.25

_MOST_BAND_STEPS = 4
_SECANT_STEP = 0.1  # below it the cost is taken for a parabola
_HOPELESS = 30.0  # steps of the present promise that would not catch up with the best run
_SLIGHT_DAMPING = 1e-3
_TOLERANCE = 0.03  # the last step, squared, in error bars a mode
_ROUNDING = 2e-6  # of a cost


@team_kernel
def _reset(
    problem: int, start: Array, signal: Array, starts: Array, warm_band: float, idle: int,
    x: Array, points: Array, history: Array, state: Array,
) -> None:  # fmt: skip
    """The scene models have filled in their columns of `x`. A `start` of NaN stands for none."""
    frames, modes = x.shape[1], starts.shape[2]
    lit = 0.0
    for frame in range(m.lane(), frames, m.lanes()):
        lit += signal[problem, frame]
    lit = m.team_sum(lit)
    warm = m.isfinite(start[problem, 0, 0])
    for frame, p in m.spread(frames, x.shape[2]):
        if p < modes:
            x[problem, frame, p] = start[problem, frame, p] if warm else starts[0, frame, p]
        points[problem, ORIGIN, frame, p] = x[problem, frame, p]
        points[problem, BEST, frame, p] = x[problem, frame, p]
    for step in range(m.lane(), history.shape[2], m.lanes()):
        history[problem, BEST, step] = 0.0
    if m.lane() == 0:
        for field in range(state.shape[1]):
            state[problem, field] = 0.0
        idle = idle or lit == 0.0
        begin_run(problem, FULL_BAND if idle else warm_band if warm else FIRST_BAND, state)
        state[problem, WARM] = 1.0 if warm else 0.0
        state[problem, BEST_COST] = m.inf
        state[problem, RIVAL_LEAD] = m.inf
        state[problem, DONE] = 1.0 if idle else 0.0


@map_kernel
def _carry_over(problem: int, frame: int, j: int, x: Array, reliable: Array, start: Array) -> None:
    start[problem, frame, j] = x[problem, frame, j] if reliable[problem, 0] else m.nan


@team_kernel
def _list_active(team: int, state: Array, active: Array, remaining: Array) -> None:
    """Moves the unfinished problems to the first slots, in order."""
    counts = m.scratch(256)
    problems = state.shape[0]
    share = (problems + m.lanes() - 1) // m.lanes()
    first, end = min(m.lane() * share, problems), min((m.lane() + 1) * share, problems)
    mine = 0.0
    for problem in range(first, end):
        mine += 1.0 - state[problem, DONE]
        counts[m.lane()] = mine
    m.barrier()
    slot, total = 0, int(m.team_sum(mine))
    for lane in range(m.lane() if mine > 0.0 else 0):
        slot += int(counts[lane])
    for problem in range(first, end):
        if state[problem, DONE] == 0.0:
            active[slot] = problem
            slot += 1
    for unused in range(total + m.lane(), problems, m.lanes()):
        active[unused] = -1
    if m.lane() == 0:
        remaining[0] = total


@formula
def _add_up(sums: Array, frame_sums: Array) -> tuple[float, float, float]:
    """(frame, part, 3) sums, frame by frame and in all."""
    for frame, which in m.spread(sums.shape[0], 3):
        total = 0.0
        for part in range(sums.shape[1]):
            total += sums[frame, part, which]
        frame_sums[frame, which] = total
    m.barrier()
    cost, residual, noise = 0.0, 0.0, 0.0
    for frame in range(m.lane(), sums.shape[0], m.lanes()):
        cost += frame_sums[frame, DATA_COST]
        residual += frame_sums[frame, RESIDUAL_POWER]
        noise += frame_sums[frame, NOISE_POWER]
    return m.team_sum(cost), m.team_sum(residual), m.team_sum(noise)


@formula
def _take_gradient(
    slot: int,
    problem: int,
    x: Array,
    spread: Array,
    gradient: Array,
    near: bool,
    vectors: Array,
    points: Array,
) -> float:
    """Sets the right-hand side of the next step.

    The curvature is only approximate, so near the end a BFGS update corrects it along the last step.
    This is the first half of that update, and `_correct` is the second.
    """
    frames, columns = vectors.shape[2], vectors.shape[3]
    secant, along, length = 0.0, 0.0, 0.0
    for frame, p in m.spread(frames, columns):
        slope = x[problem, frame, p] * prior_precision(x[problem, frame, p], spread[p])
        for view in range(gradient.shape[1]):
            slope += gradient[slot, view, frame, p]
        step = x[problem, frame, p] - points[problem, LAST, frame, p] if near else 0.0
        change = slope - points[problem, GRADIENT, frame, p] if near else 0.0
        vectors[slot, STEP, frame, p], vectors[slot, CHANGE, frame, p] = step, change
        points[problem, LAST, frame, p], points[problem, GRADIENT, frame, p] = x[problem, frame, p], slope
        secant, along, length = secant + step * change, along + step * slope, length + step * step
    secant, along, length = m.team_sum(secant), m.team_sum(along), m.team_sum(length)
    secant = secant if secant > 0.0 and length < _SECANT_STEP * _SECANT_STEP * frames else 0.0
    for frame, p in m.spread(frames, columns):
        known = vectors[slot, CHANGE, frame, p] * (along / secant) if secant > 0.0 else 0.0
        vectors[slot, REMAINDER, frame, p] = points[problem, GRADIENT, frame, p] - known
    return secant


@formula
def _correct(slot: int, problem: int, secant: float, points: Array, vectors: Array) -> None:
    missing = 0.0
    for frame, p in m.spread(vectors.shape[2], vectors.shape[3]):
        missing += vectors[slot, STEP, frame, p] * points[problem, GRADIENT, frame, p]
        missing -= vectors[slot, CHANGE, frame, p] * vectors[slot, DIRECTION, frame, p]
    missing = m.team_sum(missing) / secant
    for frame, p in m.spread(vectors.shape[2], vectors.shape[3]):
        vectors[slot, DIRECTION, frame, p] += missing * vectors[slot, STEP, frame, p]


@team_kernel
def _judge(
    slot: int, active: Array, x: Array, spread: Array, sums: Array, gradient: Array, inverse: Array, frame_sums: Array, common: Array, vectors: Array, points: Array, history: Array, misfits: Array, state: Array,
) -> None:  # fmt: skip
    """Accepts the point that was just evaluated, and finds a direction from it; or steps part-way back."""
    problem = active[slot]
    if problem < 0:
        return
    frames, columns = vectors.shape[2], vectors.shape[3]
    last_cost, promised, damping = state[problem, COST], state[problem, PROMISED], state[problem, DAMPING]
    prior = 0.0
    for frame, p in m.spread(frames, columns):
        ratio = x[problem, frame, p] / spread[p]
        prior += 0.5 * (TAILS + 1.0) * m.log(1.0 + ratio * ratio / TAILS)
    cost, residual, freedom = _add_up(sums[slot], frame_sums[slot])
    cost, misfit = cost + m.team_sum(prior), residual / max(freedom, 1e-20)
    accepted = m.isfinite(cost) and cost <= last_cost * (1.0 + _ROUNDING)
    near, secant = in_last_band(state[problem]) and m.isfinite(last_cost), 0.0
    if accepted:
        secant = _take_gradient(slot, problem, x, spread, gradient, near, vectors, points)
        precondition(slot, inverse, vectors, common, SEARCH)
        for frame, p in m.spread(frames, columns):
            vectors[slot, DIRECTION, frame, p] = vectors[slot, SEARCH, frame, p]
        for frame in range(m.lane(), frames, m.lanes()):
            noise = max(frame_sums[slot, frame, NOISE_POWER], 1e-20)
            misfits[problem, LAST, frame] = frame_sums[slot, frame, RESIDUAL_POWER] / noise
        fall = last_cost - cost
        if promised > 0.0:
            damping *= 0.25 if fall > 0.6 * promised else 2.0 if fall < 0.25 * promised else 1.0
    else:
        # The minimum of the parabola through both costs and the slope that was promised.
        share = promised / (cost - last_cost + 2.0 * promised)
        share = min(share, 0.5) if share > 0.1 else 0.1
        for frame, p in m.spread(frames, columns):
            last = points[problem, LAST, frame, p]
            x[problem, frame, p] = last + share * (x[problem, frame, p] - last)
        damping = max(3.0 * damping, _SLIGHT_DAMPING)
        promised *= share
    m.barrier()
    if m.lane() == 0:
        if accepted:
            state[problem, COST] = cost
            state[problem, MISFIT] = misfit
            state[problem, FREEDOM] = freedom
        history[problem, LAST, int(state[problem, RUN_STEPS])] = state[problem, MISFIT]
        state[problem, ACCEPTED] = 1.0 if accepted else 0.0
        state[problem, SECANT] = secant
        state[problem, DAMPING] = damping
        state[problem, PROMISED] = promised
        state[problem, BAND_STEPS] += 1.0
        state[problem, RUN_STEPS] += 1.0
        state[problem, STEPS] += 1.0


@formula
def _widen(problem: int, length: float, state: Array) -> None:
    widening = min(max(_LEAST_WIDENING * _SHORT_STEP / max(length, 1e-3), _LEAST_WIDENING), _MOST_WIDENING)
    band, damping = state[problem, BAND] * widening, state[problem, DAMPING] / widening
    state[problem, BAND] = FULL_BAND if band > _LAST_BAND else band
    state[problem, DAMPING] = min(damping, _SLIGHT_DAMPING) if band > _LAST_BAND else damping
    state[problem, COST] = m.inf
    state[problem, PROMISED] = 0.0
    state[problem, BAND_STEPS] = 0.0


@team_kernel
def _move(
    slot: int,
    active: Array,
    inverse: Array,
    vectors: Array,
    starts: Array,
    poor_misfit: float,
    x: Array,
    points: Array,
    history: Array,
    misfits: Array,
    state: Array,
) -> None:
    """Takes the step, then widens the band or ends the run where it is time to."""
    problem = active[slot]
    if problem < 0:
        return
    frames, columns, modes = vectors.shape[2], vectors.shape[3], starts.shape[2]
    accepted, full = state[problem, ACCEPTED] > 0.0, in_last_band(state[problem])
    promised, spent = state[problem, PROMISED], state[problem, RUN_STEPS] >= MAX_RUN_STEPS
    enough = 0.5 * _TOLERANCE * modes * frames * state[problem, MISFIT] + _ROUNDING * state[problem, COST]
    undamped, band_steps = state[problem, DAMPING] <= _SLIGHT_DAMPING, state[problem, BAND_STEPS]
    if state[problem, SECANT] > 0.0:
        _correct(slot, problem, state[problem, SECANT], points, vectors)
    length, slope, variance = 0.0, 0.0, 0.0
    for frame, p in m.spread(frames, columns):
        step = vectors[slot, DIRECTION, frame, p]
        slope += step * points[problem, GRADIENT, frame, p]
        if p < modes:
            length += step * step
            variance += inverse[slot, frame, p, p]
    length, slope = m.sqrt(m.team_sum(length) / frames), m.team_sum(slope)
    uncertainty = m.sqrt(max(m.team_sum(variance), 0.0) / frames)
    moving = accepted and m.isfinite(length) and slope > 0.0
    share = min(1.0, _LONGEST_STEP / max(length, 1e-3))
    if accepted:
        promised = slope * share * (1.0 - 0.5 * share) if moving else 0.0
    converged = full and promised < enough and (undamped or not moving)
    behind, searching = state[problem, COST] - state[problem, BEST_COST], state[problem, BAND] >= FULL_BAND
    spent = spent or (searching and accepted and undamped and behind > _HOPELESS * (promised + enough))
    for frame, p in m.spread(frames, columns):
        if moving and not spent:
            x[problem, frame, p] -= share * vectors[slot, DIRECTION, frame, p]
        elif converged or spent:
            x[problem, frame, p] = points[problem, LAST, frame, p]
    m.barrier()
    if converged or spent:
        end_run(problem, converged, uncertainty, starts, poor_misfit, x, points, history, misfits, state)
    elif m.lane() == 0:
        state[problem, PROMISED] = promised
        if full and promised < enough:
            state[problem, DAMPING] = 0.25 * _SLIGHT_DAMPING
        settled = accepted and (length < _SHORT_STEP or band_steps >= _MOST_BAND_STEPS)
        if not full and (settled or band_steps >= _MOST_BAND_STEPS + 2):
            _widen(problem, length if accepted else _SHORT_STEP, state)


class Optimiser:
    """The steps that move `Fit.x`, given a cost, a gradient and a curvature.

    Attributes
    ----------
    start : (problem, frame, J)
        The modes to begin with, in radians RMS; NaN for a search from scratch.
    misfits : (problem, 2, frame)
        Each frame's, at the last accepted point and at the best run's end.
    remaining : (1,)
        The number of unfinished problems.
    """

    def __init__(self, newton: Newton, poor_misfit: float) -> None:
        fit, space, frames = newton.fit, newton.fit.space, newton.fit.setup.frames
        self.fit, self.newton, self.poor_misfit = fit, newton, poor_misfit
        self.starts = space.table(starting_points(fit))
        self.start = space.array(frames, fit.parameters.modes)
        self.points = space.array(4, *fit.x.shape[1:])
        self.history = space.array(2, MAX_RUN_STEPS)
        self.misfits = space.array(2, frames)
        self.frame_sums = space.array(frames, 3)
        self.remaining = space.table([0], np.int32)
        self.lanes = 64 if frames == 1 else 512

    def reset(self) -> list[Step]:
        fit = self.fit
        # Shifts are never known beforehand, and need a narrower band than the modes.
        warm_band = FULL_BAND if len(fit.parameters) == fit.parameters.pupil_columns else _WARM_BAND
        idle = int(not fit.parameters.free.any())
        given = (self.start, fit.signal, self.starts, warm_band, idle)
        kept = (fit.x, self.points, self.history, fit.state)
        return [
            fit.space.bind(_reset, (fit.space.capacity,), *given, *kept, lanes=self.lanes),
            self._listing(),
        ]

    def carry_over(self, reliable: Array) -> Step:
        """Makes each reliable answer the next start."""
        return self.fit.space.bind(_carry_over, self.start.shape, self.fit.x, reliable, self.start)

    def advance(self, count: int) -> list[Step]:
        fit, newton, bind = self.fit, self.newton, self.fit.space.bind
        kept = (self.points, self.history, self.misfits, fit.state)
        model = (
            fit.x,
            fit.spread,
            fit.sums.reshape(*fit.sums.shape[:2], -1, 3),
            fit.gradient,
            newton.inverse,
            self.frame_sums,
        )
        return [
            bind(_judge, (count,), fit.active, *model, newton.common, newton.vectors, *kept, lanes=self.lanes),
            *newton.refinement(count),
            bind(
                _move, (count,), fit.active, newton.inverse, newton.vectors, self.starts, self.poor_misfit, fit.x, *kept,
                lanes=self.lanes,
            ),
            self._listing(),
        ]  # fmt: skip

    def _listing(self) -> Step:
        fit = self.fit
        lanes = 32 if fit.space.capacity <= 128 else 256
        return fit.space.bind(_list_active, (1,), fit.state, fit.active, self.remaining, lanes=lanes)

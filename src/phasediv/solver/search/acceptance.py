"""The first half of a step: accept the point that was just evaluated, or go part of the way back."""

from typing import NamedTuple

from phasediv.device import Array, formula, team_kernel
from phasediv.device import maths as m
from phasediv.solver.model import search_state as at
from phasediv.solver.model.fit import DATA_COST, NOISE_POWER, RESIDUAL_POWER
from phasediv.solver.search.newton import (
    CHANGE,
    DIRECTION,
    REMAINDER,
    SEARCH,
    STEP,
    precondition,
    prior_cost,
    prior_precision,
)
from phasediv.solver.search.trail import GRADIENT, LAST, Course, course_of, in_last_band

SLIGHT_DAMPING = 1e-3
ROUNDING = 2e-6  # of a cost
_SECANT_STEP = 0.1  # radians RMS, below which the cost is taken for a parabola


class Evaluation(NamedTuple):
    """By slot: `Fit`'s arrays, with the views and parts of `sums` as one axis, and room to add them up."""

    sums: Array
    frame_sums: Array
    gradient: Array
    normal: Array


@formula
def _add_up(sums: Array, signal: Array, frame_sums: Array) -> tuple[float, float, float]:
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
        noise += frame_sums[frame, NOISE_POWER] * signal[frame]
    return m.team_sum(cost), m.team_sum(residual), m.team_sum(noise)


@formula
def _over_views(gradient: Array, frame: int, p: int) -> float:
    total = 0.0
    for view in range(gradient.shape[0]):
        total += gradient[view, frame, p]
    return total


@formula
def _pull(gradient: Array, normal: Array, frame: int, modes: int) -> float:
    """The slopes along the guard modes, against the curvature along a typical fitted mode."""
    pull, stiffness = 0.0, 1e-20
    for j in range(modes):
        stiffness += normal[frame, j, j]
    for guard in range(normal.shape[1], gradient.shape[2]):
        pull += _over_views(gradient, frame, guard) ** 2
    return pull * modes / stiffness


@formula
def _take_gradient(
    x: Array, spread: Array, gradient: Array, near: bool, vectors: Array, points: Array
) -> float:
    """Sets the right-hand side of the next step.

    The curvature is only approximate, so near the end a BFGS update corrects it along the last step.
    This is the first half of that update, and `stepping` has the second.
    """
    frames, columns = vectors.shape[1], vectors.shape[2]
    secant, along, length = 0.0, 0.0, 0.0
    for frame, p in m.spread(frames, columns):
        slope = _over_views(gradient, frame, p) + x[frame, p] * prior_precision(x[frame, p], spread[p])
        step = x[frame, p] - points[LAST, frame, p] if near else 0.0
        change = slope - points[GRADIENT, frame, p] if near else 0.0
        vectors[STEP, frame, p], vectors[CHANGE, frame, p] = step, change
        points[LAST, frame, p], points[GRADIENT, frame, p] = x[frame, p], slope
        secant, along, length = secant + step * change, along + step * slope, length + step * step
    secant, along, length = m.team_sum(secant), m.team_sum(along), m.team_sum(length)
    secant = secant if secant > 0.0 and length < _SECANT_STEP**2 * frames else 0.0
    for frame, p in m.spread(frames, columns):
        known = vectors[CHANGE, frame, p] * (along / secant) if secant > 0.0 else 0.0
        vectors[REMAINDER, frame, p] = points[GRADIENT, frame, p] - known
    return secant


@formula
def _step_back(x: Array, last: Array, rise: float, promised: float) -> float:
    """To the minimum of the parabola through both costs and the promised slope. Gives the share kept."""
    share = promised / (rise + 2.0 * promised)
    share = min(share, 0.5) if share > 0.1 else 0.1
    for frame, p in m.spread(x.shape[0], x.shape[1]):
        x[frame, p] = last[frame, p] + share * (x[frame, p] - last[frame, p])
    return share


@team_kernel
def judge(
    slot: int,
    active: Array,
    found: Evaluation,
    signal: Array,
    spread: Array,
    modes: int,
    inverse: Array,
    common: Array,
    vectors: Array,
    courses: Course,
) -> None:
    if active[slot] < 0:
        return
    x, state, points, history, misfits = course_of(courses, active[slot])
    pulls = courses.pulls[active[slot]]
    frames, columns, frame_sums = vectors.shape[2], vectors.shape[3], found.frame_sums[slot]
    last_cost, promised, damping = state[at.COST], state[at.PROMISED], state[at.DAMPING]
    near, prior, secant = in_last_band(state) and m.isfinite(last_cost), 0.0, 0.0
    for frame, p in m.spread(frames, columns):
        prior += prior_cost(x[frame, p], spread[p])
    cost, residual, freedom = _add_up(found.sums[slot], signal[active[slot]], frame_sums)
    cost += m.team_sum(prior)
    accepted = m.isfinite(cost) and cost <= last_cost * (1.0 + ROUNDING)
    if accepted:
        secant = _take_gradient(x, spread, found.gradient[slot], near, vectors[slot], points)
        precondition(slot, inverse, vectors, common, SEARCH)
        for frame, p in m.spread(frames, columns):
            vectors[slot, DIRECTION, frame, p] = vectors[slot, SEARCH, frame, p]
        for frame in range(m.lane(), frames, m.lanes()):
            pulls[LAST, frame] = _pull(found.gradient[slot], found.normal[slot], frame, modes)
            misfits[LAST, frame] = frame_sums[frame, RESIDUAL_POWER] / max(
                frame_sums[frame, NOISE_POWER], 1e-20
            )
        if promised > 0.0:
            kept = (last_cost - cost) / promised
            damping *= 0.25 if kept > 0.6 else 2.0 if kept < 0.25 else 1.0
    else:
        promised *= _step_back(x, points[LAST], cost - last_cost, promised)
        damping = max(3.0 * damping, SLIGHT_DAMPING)
    m.barrier()
    if m.lane() == 0:
        if accepted:
            state[at.COST], state[at.MISFIT] = cost, residual / max(freedom, 1e-20)
        history[LAST, int(state[at.RUN_STEPS])] = state[at.MISFIT]
        state[at.ACCEPTED], state[at.SECANT] = 1.0 if accepted else 0.0, secant
        state[at.DAMPING], state[at.PROMISED] = damping, promised
        state[at.BAND_STEPS] += 1.0
        state[at.RUN_STEPS] += 1.0
        state[at.STEPS] += 1.0

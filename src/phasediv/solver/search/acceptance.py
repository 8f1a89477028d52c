"""The first half of a step: accept the point that was just evaluated, or go part of the way back."""

from phasediv.device import Array, formula, team_kernel
from phasediv.device import maths as m
from phasediv.solver.model import search_state as at
from phasediv.solver.model.fit import (
    DATA_COST,
    NOISE_POWER,
    RESIDUAL_POWER,
    Columns,
    Evaluation,
    Unknowns,
    slope_of,
)
from phasediv.solver.search.newton import Vectors, precondition
from phasediv.solver.search.prior import prior_cost, prior_slope
from phasediv.solver.search.trail import SLIGHT_DAMPING, Trail, trail_of
from phasediv.solver.terms.term import SEARCH

ROUNDING = 2e-6  # of a cost
_SECANT_STEP = 0.1  # radians RMS, below which the cost is taken for a parabola


@formula
def _add_up(sums: Array, signal: Array, frame_sums: Array) -> tuple[float, float]:
    """The data's cost, and the misfit."""
    warp, parts = m.warp_lanes(), sums.shape[1] * sums.shape[2]
    for frame in range(m.lane() // warp, sums.shape[0], m.lanes() // warp):
        own, totals = m.strided(sums[frame], (parts, 3), (3, 1)), (0.0, 0.0, 0.0)
        for part in range(m.lane() % warp, parts, warp):
            totals = tuple(totals[which] + own[part, which] for which in m.unrolled(3))
        first, added = m.warp_sums((*totals, totals[0]))
        for place in m.unrolled(len(added)):
            if 0 <= first + place < 3:
                frame_sums[frame, first + place] = added[place]
    m.barrier()
    cost, residual, noise = 0.0, 0.0, 0.0
    for frame in range(m.lane(), sums.shape[0], m.lanes()):
        cost += frame_sums[frame, DATA_COST]
        residual += frame_sums[frame, RESIDUAL_POWER]
        noise += frame_sums[frame, NOISE_POWER] * signal[frame]
    return m.team_sum(cost), m.team_sum(residual) / max(m.team_sum(noise), 1e-20)


@formula
def _take_gradient(
    slot: int,
    found: Evaluation,
    unknowns: Unknowns,
    columns: Columns,
    near: bool,
    vectors: Vectors,
    trail: Trail,
) -> float:
    """Sets the right-hand side of the next step.

    The curvature is only approximate, so near the end a BFGS update corrects it along the last step.
    This is the first half of that update, and `stepping` has the second.
    """
    problem, (frames, count) = found.active[slot], vectors.step.shape[1:]
    x, secant, along, length = unknowns.x[problem], 0.0, 0.0, 0.0
    for frame, p in m.spread(frames, count):
        slope = slope_of(found.gradient[slot], frame, p) + prior_slope(unknowns, columns, problem, frame, p)
        step = x[frame, p] - trail.last[frame, p] if near else 0.0
        change = slope - trail.gradient[frame, p] if near else 0.0
        vectors.step[slot, frame, p], vectors.change[slot, frame, p] = step, change
        trail.last[frame, p], trail.gradient[frame, p] = x[frame, p], slope
        secant, along = secant + step * change, along + step * slope
        length += step * step if columns.term[p] == 0 else 0.0
    secant, along, length = m.team_sum(secant), m.team_sum(along), m.team_sum(length)
    searching = unknowns.state[problem, at.LEVEL] == SEARCH
    secant = secant if searching and secant > 0.0 and length < _SECANT_STEP**2 * frames else 0.0
    for frame, p in m.spread(frames, count):
        known = vectors.change[slot, frame, p] * (along / secant) if secant > 0.0 else 0.0
        vectors.remainder[slot, frame, p] = trail.gradient[frame, p] - known
    return secant


@formula
def _step_back(x: Array, last: Array, count: int, rise: float, promised: float) -> float:
    """To the minimum of the parabola through both costs and the promised slope. Gives the share kept."""
    share = promised / (rise + 2.0 * promised)
    share = min(share, 0.5) if share > 0.1 else 0.1
    for frame, p in m.spread(x.shape[0], count):
        x[frame, p] = last[frame, p] + share * (x[frame, p] - last[frame, p])
    return share


@formula
def _note_step(state: Array, trail: Trail) -> None:
    """Calibration carries on from the best run, so its steps go into that run's history."""
    if state[at.LEVEL] == SEARCH:
        trail.history[int(state[at.RUN_STEPS])] = state[at.MISFIT]
    else:
        state[at.BEST_STEPS] = min(state[at.BEST_STEPS] + 1.0, m.real(at.MAX_RUN_STEPS))
        trail.best_history[int(state[at.BEST_STEPS]) - 1] = state[at.MISFIT]
        state[at.BEST_MISFIT] = state[at.MISFIT]
    state[at.BAND_STEPS] += 1.0
    state[at.RUN_STEPS] += 1.0
    state[at.STEPS] += 1.0


@team_kernel
def judge(
    slot: int,
    found: Evaluation,
    unknowns: Unknowns,
    columns: Columns,
    inverse: Array,
    frame_sums: Array,
    vectors: Vectors,
    trails: Trail,
) -> None:
    problem, (frames, count) = found.active[slot], vectors.step.shape[1:]
    if problem < 0:
        return
    state, trail, sums = unknowns.state[problem], trail_of(trails, problem), frame_sums[slot]
    last_cost, promised, damping = state[at.COST], state[at.PROMISED], state[at.DAMPING]
    near, prior, secant = state[at.BAND] >= at.FULL_BAND and m.isfinite(last_cost), 0.0, 0.0
    for frame, p in m.spread(frames, count):
        prior += prior_cost(unknowns, columns, problem, frame, p)
    cost, misfit = _add_up(found.sums[slot], unknowns.signal[problem], sums)
    cost += m.team_sum(prior)
    accepted = m.isfinite(cost) and cost <= last_cost + ROUNDING * abs(last_cost)
    if accepted:
        secant = _take_gradient(slot, found, unknowns, columns, near, vectors, trail)
        precondition(slot, inverse, vectors, vectors.conjugate)
        for frame, p in m.spread(frames, count):
            vectors.direction[slot, frame, p] = vectors.conjugate[slot, frame, p]
        for frame in range(m.lane(), frames, m.lanes()):
            trail.misfits[frame] = sums[frame, RESIDUAL_POWER] / max(sums[frame, NOISE_POWER], 1e-20)
        if promised > 0.0:
            kept = (last_cost - cost) / promised
            damping *= 0.25 if kept > 0.6 else 2.0 if kept < 0.25 else 1.0
    else:
        promised *= _step_back(unknowns.x[problem], trail.last, count, cost - last_cost, promised)
        damping = max(3.0 * damping, SLIGHT_DAMPING)
    m.barrier()
    if m.lane() == 0:
        if accepted:
            state[at.COST], state[at.MISFIT] = cost, misfit
        state[at.ACCEPTED], state[at.SECANT] = 1.0 if accepted else 0.0, secant
        state[at.DAMPING], state[at.PROMISED], state[at.RISE] = damping, promised, cost - last_cost
        _note_step(state, trail)

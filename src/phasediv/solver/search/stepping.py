"""The second half of a step: move, then widen the band or end the run where it is time to.

At low frequencies the cost has few minima. The band widens as soon as the steps are short, so an easy
problem passes through in three steps and a hard one takes its time.
"""

from phasediv.device import Array, formula, team_kernel
from phasediv.device import maths as m
from phasediv.solver.model import search_state as at
from phasediv.solver.search.acceptance import ROUNDING, SLIGHT_DAMPING
from phasediv.solver.search.newton import CHANGE, DIRECTION, STEP
from phasediv.solver.search.restarts import end_run
from phasediv.solver.search.trail import GRADIENT, LAST, Course, course_of, in_last_band

_LONGEST_STEP = 0.7  # radians RMS
_SHORT_STEP = 0.3  # below it the band widens
_LEAST_WIDENING, _MOST_WIDENING = 1.4, 3.0
_LAST_BAND = 0.5
_MOST_BAND_STEPS = 4
_TOLERANCE = 0.03  # the last step, squared, in error bars a mode
_HOPELESS = 30.0  # steps of the present promise that would not catch up with the best run


@formula
def _correct(vectors: Array, gradient: Array, secant: float) -> None:
    """The second half of the BFGS update that `judging` began."""
    missing = 0.0
    for frame, p in m.spread(vectors.shape[1], vectors.shape[2]):
        missing += vectors[STEP, frame, p] * gradient[frame, p]
        missing -= vectors[CHANGE, frame, p] * vectors[DIRECTION, frame, p]
    missing = m.team_sum(missing) / secant
    for frame, p in m.spread(vectors.shape[1], vectors.shape[2]):
        vectors[DIRECTION, frame, p] += missing * vectors[STEP, frame, p]


@formula
def _measure(direction: Array, gradient: Array, inverse: Array, modes: int) -> tuple[float, float, float]:
    """The direction's length and the error bars, in radians RMS, and the slope along it."""
    frames, length, variance, slope = direction.shape[0], 0.0, 0.0, 0.0
    for frame, p in m.spread(frames, direction.shape[1]):
        slope += direction[frame, p] * gradient[frame, p]
        if p < modes:
            length += direction[frame, p] ** 2
            variance += inverse[frame, p, p]
    return (
        m.sqrt(m.team_sum(length) / frames),
        m.sqrt(max(m.team_sum(variance), 0.0) / frames),
        m.team_sum(slope),
    )


@formula
def _widen(state: Array, length: float) -> None:
    widening = min(max(_LEAST_WIDENING * _SHORT_STEP / max(length, 1e-3), _LEAST_WIDENING), _MOST_WIDENING)
    band, damping = state[at.BAND] * widening, state[at.DAMPING] / widening
    state[at.BAND] = at.FULL_BAND if band > _LAST_BAND else band
    state[at.DAMPING] = min(damping, SLIGHT_DAMPING) if band > _LAST_BAND else damping
    state[at.COST], state[at.PROMISED], state[at.BAND_STEPS] = m.inf, 0.0, 0.0


@team_kernel
def move(
    slot: int,
    active: Array,
    inverse: Array,
    vectors: Array,
    starts: Array,
    poor_misfit: float,
    courses: Course,
) -> None:
    problem = active[slot]
    if problem < 0:
        return
    x, state, points = course_of(courses, problem)[:3]
    frames, columns, modes = vectors.shape[2], vectors.shape[3], starts.shape[2]
    accepted, last_band, promised = state[at.ACCEPTED] > 0.0, in_last_band(state), state[at.PROMISED]
    enough = 0.5 * _TOLERANCE * modes * frames * state[at.MISFIT] + ROUNDING * state[at.COST]
    undamped, band_steps = state[at.DAMPING] <= SLIGHT_DAMPING, state[at.BAND_STEPS]
    if state[at.SECANT] > 0.0:
        _correct(vectors[slot], points[GRADIENT], state[at.SECANT])
    length, uncertainty, slope = _measure(vectors[slot, DIRECTION], points[GRADIENT], inverse[slot], modes)
    moving = accepted and m.isfinite(length) and slope > 0.0
    share = min(1.0, _LONGEST_STEP / max(length, 1e-3))
    if accepted:
        promised = slope * share * (1.0 - 0.5 * share) if moving else 0.0
    converged = last_band and promised < enough and (undamped or not moving)
    behind = state[at.COST] - state[at.BEST_COST] > _HOPELESS * (promised + enough)
    spent = state[at.RUN_STEPS] >= at.MAX_RUN_STEPS or (
        behind and accepted and undamped and state[at.BAND] >= at.FULL_BAND
    )
    for frame, p in m.spread(frames, columns):
        if moving and not spent:
            x[frame, p] -= share * vectors[slot, DIRECTION, frame, p]
        elif converged or spent:
            x[frame, p] = points[LAST, frame, p]
    m.barrier()
    settled = accepted and (length < _SHORT_STEP or band_steps >= _MOST_BAND_STEPS)
    widening = not last_band and (settled or band_steps >= _MOST_BAND_STEPS + 2)
    if converged or spent:
        end_run(courses, problem, converged, uncertainty, starts, poor_misfit)
    elif m.lane() == 0:
        state[at.PROMISED] = promised
        if last_band and promised < enough:
            state[at.DAMPING] = 0.25 * SLIGHT_DAMPING
        if widening:
            _widen(state, length if accepted else _SHORT_STEP)

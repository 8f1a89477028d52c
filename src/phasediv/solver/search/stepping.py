"""The second half of a step: move, then widen the band or end the run where it is time to.

At low frequencies the cost has few minima. The band widens as soon as the steps are short, so an easy
problem passes through in three steps and a hard one takes its time.
"""

from typing import NamedTuple

from phasediv.device import Array, formula, team_kernel
from phasediv.device import maths as m
from phasediv.solver.model import search_state as at
from phasediv.solver.model.fit import Unknowns
from phasediv.solver.search.acceptance import ROUNDING
from phasediv.solver.search.newton import Vectors
from phasediv.solver.search.restarts import Restarts, end_run, end_search
from phasediv.solver.search.trail import SLIGHT_DAMPING, Trail, begin_run, forget_cost, trail_of
from phasediv.solver.search.waves import try_next

_LONGEST_STEP = 0.7  # radians RMS
_SHORT_STEP = 0.3  # below it the band widens
_LEAST_WIDENING, _MOST_WIDENING = 1.4, 3.0
_LAST_BAND = 0.5
_MOST_BAND_STEPS = 4
_HOPELESS = 30.0  # steps of the present promise that would not catch up with the best run


class Proposal(NamedTuple):
    """The next step: the share of the direction that it takes, and the fall in cost that it should bring.

    `length` is the whole direction's and `uncertainty` the error bars', both in radians RMS.
    """

    share: float
    promised: float
    length: float
    uncertainty: float


@formula
def _correct(slot: int, vectors: Vectors, gradient: Array, secant: float) -> None:
    """The second half of the BFGS update that `acceptance` began."""
    step, direction, missing = vectors.step[slot], vectors.direction[slot], 0.0
    for frame, p in m.spread(*step.shape):
        missing += step[frame, p] * gradient[frame, p] - vectors.change[slot, frame, p] * direction[frame, p]
    missing = m.team_sum(missing) / secant
    for frame, p in m.spread(*step.shape):
        direction[frame, p] += missing * step[frame, p]


@formula
def propose(
    slot: int, state: Array, inverse: Array, modes: int, vectors: Vectors, gradient: Array
) -> Proposal:
    """After a point that was not accepted the share is zero, since `judge` has already moved."""
    accepted, promised, direction = state[at.ACCEPTED] > 0.0, state[at.PROMISED], vectors.direction[slot]
    if state[at.SECANT] > 0.0:
        _correct(slot, vectors, gradient, state[at.SECANT])
    frames, length, variance, slope = direction.shape[0], 0.0, 0.0, 0.0
    for frame, p in m.spread(*direction.shape):
        slope += direction[frame, p] * gradient[frame, p]
        if p < modes:
            length += direction[frame, p] ** 2
            variance += inverse[slot, frame, p, p]
    length, slope = m.sqrt(m.team_sum(length) / frames), m.team_sum(slope)
    moving = accepted and m.isfinite(length) and slope > 0.0
    share = min(1.0, _LONGEST_STEP / max(length, 1e-3)) if moving else 0.0
    if accepted:
        promised = slope * share * (1.0 - 0.5 * share) if moving else 0.0
    return Proposal(share, promised, length, m.sqrt(max(m.team_sum(variance), 0.0) / frames))


@formula
def take_step(x: Array, direction: Array, share: float, last: Array, back: bool) -> None:
    """With no share, `back` returns to the last accepted point."""
    for frame, p in m.spread(*direction.shape):
        if share > 0.0:
            x[frame, p] -= share * direction[frame, p]
        elif back:
            x[frame, p] = last[frame, p]
    m.barrier()


@formula
def _widen(state: Array, length: float) -> None:
    widening = min(max(_LEAST_WIDENING * _SHORT_STEP / max(length, 1e-3), _LEAST_WIDENING), _MOST_WIDENING)
    band, damping = state[at.BAND] * widening, state[at.DAMPING] / widening
    state[at.BAND] = at.FULL_BAND if band > _LAST_BAND else band
    state[at.DAMPING] = min(damping, SLIGHT_DAMPING) if band > _LAST_BAND else damping
    forget_cost(state)


@team_kernel
def move(
    slot: int,
    active: Array,
    unknowns: Unknowns,
    inverse: Array,
    vectors: Vectors,
    restarts: Restarts,
    trails: Trail,
) -> None:
    problem = active[slot]
    if problem < 0:
        return
    x, state, trail = unknowns.x[problem], unknowns.state[problem], trail_of(trails, problem)
    frames, modes = restarts.starts.shape[1:]
    if state[at.MEASURING] > 0.0:
        if m.lane() == 0:
            end_search(state, restarts.next_level, True)
        return
    if restarts.waves is not None and state[at.TRIAL] > 0.0:
        m.barrier()
        if m.lane() == 0 and try_next(x, trail.last, state, restarts.waves):
            if state[at.JUMPED] > 0.0:
                begin_run(state, at.FULL_BAND)
            else:
                end_search(state, restarts.next_level, False)
        return
    accepted, last_band = state[at.ACCEPTED] > 0.0, state[at.BAND] >= at.FULL_BAND
    undamped, band_steps = state[at.DAMPING] <= SLIGHT_DAMPING, state[at.BAND_STEPS]
    enough = 0.5 * restarts.tolerance * modes * frames * state[at.MISFIT] + ROUNDING * state[at.COST]
    step = propose(slot, state, inverse, modes, vectors, trail.gradient)
    converged = last_band and step.promised < enough and (undamped or step.share == 0.0)
    behind = state[at.COST] - state[at.BEST_COST] > _HOPELESS * (step.promised + enough)
    spent = state[at.RUN_STEPS] >= at.MAX_RUN_STEPS or (behind and accepted and undamped and last_band)
    take_step(x, vectors.direction[slot], 0.0 if spent else step.share, trail.last, converged or spent)
    settled = accepted and (step.length < _SHORT_STEP or band_steps >= _MOST_BAND_STEPS)
    if converged or spent:
        end_run(x, state, unknowns.status[problem], trail, converged, step.uncertainty, restarts)
    elif m.lane() == 0:
        state[at.PROMISED] = step.promised
        if last_band and step.promised < enough:
            state[at.DAMPING] = 0.25 * SLIGHT_DAMPING
        if not last_band and (settled or band_steps >= _MOST_BAND_STEPS + 2):
            _widen(state, step.length if accepted else _SHORT_STEP)

"""Where each run starts, and whether a problem needs another.

A wrong minimum shows as a residual above the noise, but only faintly where the aberration is large.
Such problems, and only they, start again from elsewhere until runs agree on the best point. In a burst
only the frames that fit worse than the others start again.

Where even the best fit is poor, something is missing from the model: stray light, jitter, further modes.
That spoils high frequencies most, so a last run retreats to the low ones.
"""

import numpy as np
from numpy.typing import NDArray

from phasediv.device import Array, formula
from phasediv.device import maths as m
from phasediv.solver.fit import (
    AGREED,
    BAND,
    BAND_STEPS,
    BEST_CONVERGED,
    BEST_COST,
    BEST_FREEDOM,
    BEST_MISFIT,
    COST,
    DAMPING,
    DONE,
    EXCESS,
    FREEDOM,
    FULL_BAND,
    MISFIT,
    PROMISED,
    RETREATING,
    RIVAL_LEAD,
    RUN_STEPS,
    RUNS,
    WARM,
    Fit,
)
from phasediv.solver.parameters import PRIOR_RMS

FIRST_BAND = 0.06
FIRST_DAMPING = 0.1
SUSPECT_MISFIT = 1.2
SUSPECT_RMS = 0.9  # radians
SUSPECT_FRAME = 1.12  # its misfit over the burst's
_RETREAT_BAND = 0.2
_NOISE_DOUBT, _CHANCE = (
    0.03,
    3.5,
)  # how far a good fit's misfit may exceed 1: outright, and in standard deviations
_SAME_PLACE = 0.1  # radians, beyond the error bars

# The points of a problem's row of `Optimiser.points`. The first two also index `history` and `misfits`.
LAST, BEST, ORIGIN, GRADIENT = 0, 1, 2, 3


def starting_points(fit: Fit) -> NDArray[np.float64]:
    """(runs, frames, J) modes: zero, then fixed draws from the prior, in opposite pairs."""
    setup, modes = fit.setup, fit.parameters.modes
    pairs = 0 if not setup.fit_modes else 5 if setup.frames == 1 else 2
    draws = np.random.default_rng(0).normal(size=(pairs + 1, setup.frames, modes))
    draws *= fit.parameters.spread[:modes] / PRIOR_RMS
    # With no diversity, zero is a saddle.
    first = draws[:1] * (0.0 if setup.diverse else 0.3)
    return np.concatenate([first, *([draw, -draw] for draw in draws[1:] * 0.8)])


@formula
def begin_run(problem: int, band: float, state: Array) -> None:
    state[problem, BAND] = band
    state[problem, DAMPING] = FIRST_DAMPING * (FIRST_BAND / band) * (FIRST_BAND / band)
    state[problem, COST] = m.inf
    state[problem, PROMISED] = 0.0
    state[problem, BAND_STEPS] = 0.0
    state[problem, RUN_STEPS] = 0.0


@formula
def in_last_band(state: Array) -> bool:
    return state[BAND] >= FULL_BAND or state[RETREATING] > 0.0


@formula
def _against_best(x: Array, best: Array, modes: int) -> tuple[float, float]:
    """The largest distance of any frame's modes from the best run's, and their largest size."""
    distance, size = 0.0, 0.0
    for frame in range(m.lane(), x.shape[0], m.lanes()):
        apart, whole = 0.0, 0.0
        for j in range(modes):
            apart += (x[frame, j] - best[frame, j]) ** 2
            whole += x[frame, j] ** 2
        distance, size = max(distance, apart), max(size, whole)
    return m.sqrt(m.team_max(distance)), m.sqrt(m.team_max(size))


@formula
def _runs_needed(state: Array, misfits: Array, settled: bool, size: float) -> float:
    """How many runs must agree on the best point, once `state` and `misfits` describe it."""
    worst = 0.0
    for frame in range(m.lane(), misfits.shape[0], m.lanes()):
        worst = max(worst, misfits[frame])
    poor, warm = state[BEST_MISFIT] > SUSPECT_MISFIT, state[WARM] > 0.0
    if misfits.shape[0] > 1:
        uneven = m.team_max(worst) > SUSPECT_FRAME * state[BEST_MISFIT]
        return 2.0 if uneven or (poor and warm and state[RUNS] == 1.0) else 0.0
    if poor:
        return 3.0 if state[RIVAL_LEAD] < m.inf else 2.0
    return 1.0 if state[RUNS] == 1.0 and settled and (size < SUSPECT_RMS or warm) else 2.0


@formula
def _keep_course(history: Array, misfits: Array, steps: int) -> None:
    for step in range(m.lane(), history.shape[1], m.lanes()):
        history[BEST, step] = history[LAST, min(step, steps - 1)]
    for frame in range(m.lane(), misfits.shape[1], m.lanes()):
        misfits[BEST, frame] = misfits[LAST, frame]


@formula
def end_run(
    problem: int,
    converged: bool,
    uncertainty: float,
    starts: Array,
    poor_misfit: float,
    x: Array,
    points: Array,
    history: Array,
    misfits: Array,
    state: Array,
) -> None:
    """Weighs the run that ended at `x` against the best so far, then ends the fit or starts again."""
    own, frames, modes = state[problem], x.shape[1], starts.shape[2]
    runs, retreating, lead = int(own[RUNS]), own[RETREATING] > 0.0, own[COST] - own[BEST_COST]
    distance, size = _against_best(x[problem], points[problem, BEST], modes)
    same, better = runs > 0 and distance < _SAME_PLACE + uncertainty, runs == 0 or retreating or lead < 0.0
    if better:
        for frame, p in m.spread(frames, x.shape[2]):
            points[problem, BEST, frame, p] = x[problem, frame, p]
    if better and not retreating:
        _keep_course(history[problem], misfits[problem], int(own[RUN_STEPS]))
    m.barrier()
    if m.lane() == 0:
        if better:
            explained = 1.0 + _NOISE_DOUBT + _CHANCE * m.sqrt(2.0 / max(own[FREEDOM], 1.0))
            own[BEST_FREEDOM], own[EXCESS] = own[FREEDOM], max(own[MISFIT] - explained, 0.0)
        if better and not retreating:
            own[BEST_COST], own[BEST_MISFIT] = own[COST], own[MISFIT]
        if retreating or (better and not same) or (same and converged):
            own[BEST_CONVERGED] = 1.0 if converged else 0.0
        if not retreating:
            if runs > 0:
                rival = own[RIVAL_LEAD] - min(lead, 0.0)
                own[RIVAL_LEAD] = rival if same else min(rival, abs(lead))
            own[AGREED] = own[AGREED] + 1.0 if same else 1.0 if better else own[AGREED]
            own[RUNS] = runs + 1
    m.barrier()
    following = runs + 1 - int(own[WARM])
    done = own[AGREED] >= _runs_needed(own, misfits[problem, BEST], converged, size)
    done = done or retreating or following >= starts.shape[0] or starts.shape[0] == 1
    for frame, p in m.spread(frames, x.shape[2]):
        every = frames == 1 or following == 0
        again = not done and (every or misfits[problem, BEST, frame] > SUSPECT_FRAME * own[BEST_MISFIT])
        if again and p < modes:
            x[problem, frame, p] = starts[following, frame, p]
        else:
            x[problem, frame, p] = points[problem, ORIGIN if again and every else BEST, frame, p]
    m.barrier()
    if m.lane() == 0:
        retreat = done and own[BEST_MISFIT] > poor_misfit
        own[DONE] = 1.0 if retreating or (done and not retreat) else 0.0
        own[RETREATING] = 1.0 if retreat else 0.0
        begin_run(problem, _RETREAT_BAND if retreat else FULL_BAND if done else FIRST_BAND, state)

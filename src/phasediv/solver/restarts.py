"""Where each run starts, and whether a problem needs another.

A wrong minimum shows as a residual above the noise, but only faintly where the aberration is large.
Such problems, and only they, start again from elsewhere until enough runs agree on the best point.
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
    BEST_MISFIT,
    COST,
    DAMPING,
    DONE,
    MISFIT,
    PROMISED,
    RIVAL_COST,
    RUN_STEPS,
    RUNS,
    WARM,
    Fit,
)
from phasediv.solver.parameters import PRIOR_RMS

FIRST_BAND = 0.06
FIRST_DAMPING = 0.03
SUSPECT_MISFIT = 1.15
SUSPECT_RMS = 1.0  # radians
_SAME_PLACE = 0.1  # radians, beyond the error bars

# The points of a problem's row of `Optimiser.points`.
LAST, BEST, ORIGIN = 0, 1, 2


def starting_points(fit: Fit) -> NDArray[np.float64]:
    """(runs, frames, J) modes: zero, then fixed draws from the prior, in opposite pairs."""
    setup, modes = fit.setup, fit.parameters.modes
    pairs = 0 if not setup.fit_modes else 5 if setup.frames == 1 else 1
    draws = np.random.default_rng(0).normal(size=(pairs + 1, setup.frames, modes))
    draws *= fit.parameters.spread[:modes] / PRIOR_RMS
    # With no diversity, zero is a saddle.
    first = draws[:1] * (0.0 if setup.diverse else 0.3)
    return np.concatenate(
        [first, *([draw, -draw] for draw in draws[1:] * (1.0 if setup.frames == 1 else 0.4))]
    )


@formula
def begin_run(problem: int, band: float, state: Array) -> None:
    state[problem, BAND] = band
    state[problem, DAMPING] = FIRST_DAMPING * (FIRST_BAND / band) * (FIRST_BAND / band)
    state[problem, COST] = m.inf
    state[problem, PROMISED] = 0.0
    state[problem, BAND_STEPS] = 0.0
    state[problem, RUN_STEPS] = 0.0


@formula
def end_run(
    problem: int, converged: bool, uncertainty: float, starts: Array, x: Array, points: Array, history: Array,
    state: Array,
) -> None:  # fmt: skip
    """Weighs the run that ended at `x` against the best so far, then ends the fit or starts again."""
    frames, columns, modes = x.shape[1], x.shape[2], starts.shape[2]
    m.barrier()
    distance, size = 0.0, 0.0
    for frame, j in m.spread(frames, modes):
        apart = x[problem, frame, j] - points[problem, BEST, frame, j]
        distance += apart * apart
        size += x[problem, frame, j] * x[problem, frame, j]
    runs, warm = int(state[problem, RUNS]), int(state[problem, WARM])
    cost, best_cost, misfit = state[problem, COST], state[problem, BEST_COST], state[problem, MISFIT]
    agreed, steps = state[problem, AGREED], int(state[problem, RUN_STEPS])
    best_misfit = state[problem, BEST_MISFIT]
    distance, size = m.sqrt(m.team_sum(distance) / frames), m.sqrt(m.team_sum(size) / frames)
    same = runs > 0 and distance < _SAME_PLACE + uncertainty
    better = runs == 0 or cost < best_cost
    agreed = agreed + 1.0 if same else 1.0 if better else agreed
    trusted = runs == 0 and converged and (size < SUSPECT_RMS or warm > 0 or frames > 1)
    needed = 3.0 if (misfit if better else best_misfit) > SUSPECT_MISFIT else 1.0 if trusted else 2.0
    following = runs + 1 - warm
    done = agreed >= needed or following >= starts.shape[0] or starts.shape[0] == 1
    m.barrier()
    if better:
        for step in range(m.lane(), history.shape[2], m.lanes()):
            history[problem, BEST, step] = history[problem, LAST, min(step, steps - 1)]
    for frame, p in m.spread(frames, columns):
        if better:
            points[problem, BEST, frame, p] = x[problem, frame, p]
        if done:
            x[problem, frame, p] = points[problem, BEST, frame, p]
        else:
            x[problem, frame, p] = (
                starts[following, frame, p] if p < modes else points[problem, ORIGIN, frame, p]
            )
    if m.lane() == 0:
        if runs > 0 and not same:
            state[problem, RIVAL_COST] = min(state[problem, RIVAL_COST], max(cost, best_cost))
        if same and converged:
            state[problem, BEST_CONVERGED] = 1.0
        elif better and not same:
            state[problem, BEST_CONVERGED] = 1.0 if converged else 0.0
        if better:
            state[problem, BEST_COST] = cost
            state[problem, BEST_MISFIT] = misfit
        state[problem, AGREED] = agreed
        state[problem, RUNS] = runs + 1
        state[problem, DONE] = 1.0 if done else 0.0
        begin_run(problem, FIRST_BAND, state)

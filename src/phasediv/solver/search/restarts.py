"""Where each run starts, and whether a problem needs another.

A wrong minimum shows as a residual above the noise or a pull on unfitted modes, but only faintly where
the aberration is large. Such problems, and only they, start again until runs agree on the best point:
in turn from afar, and from a hop off the best. In a burst only the frames that stand out start again.

Where even the best fit is poor, something is missing from the model: stray light, jitter, further modes.
That spoils high frequencies most, so a last run retreats to the low ones.
"""

import numpy as np
from numpy.typing import NDArray

from phasediv.device import Array, formula
from phasediv.device import maths as m
from phasediv.solver.model import search_state as at
from phasediv.solver.model.fit import Fit
from phasediv.solver.search.trail import BEST, FIRST_BAND, LAST, ORIGIN, Course, begin_run, course_of

SUSPECT_MISFIT = 1.2
SUSPECT_RMS = 0.9  # radians
_TREACHEROUS_RMS = 1.25  # from here two runs can agree on a wrong minimum
SUSPECT_FRAME = 1.12  # its misfit over the burst's
SUSPECT_PULL = 6.0  # in a burst, over the typical frame's
_SAME_PLACE = 0.1  # radians, beyond the error bars
_HOP, _HOP_BAND = 0.8, 0.15  # radians RMS, alike in all modes; a narrower band would undo it
_HANDICAP = 0.25  # of a run's cost beyond the noise
_RETREAT_BAND = 0.18


def starting_points(fit: Fit) -> NDArray[np.float64]:
    """(runs, frames, J) modes: zero, then fixed random draws. Those of even runs are hops from the best."""
    setup, modes = fit.setup, fit.parameters.modes
    runs = 1 if not setup.fit_modes else 12 if setup.frames == 1 else 5
    draws = np.random.default_rng(0).normal(size=(runs, setup.frames, modes))
    starts = draws * fit.parameters.spread[:modes]
    starts[2::2] = draws[2::2] * _HOP / np.sqrt(modes)
    starts[0] *= 0.0 if setup.signed else 0.4  # with no even diversity, zero is a saddle
    return starts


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
def typical_pull(pulls: Array) -> float:
    total = 0.0
    for frame in range(m.lane(), pulls.shape[0], m.lanes()):
        total += m.log(max(pulls[frame], 1.0))
    return float(m.exp(m.team_sum(total) / pulls.shape[0]))


@formula
def stands_out(misfit: float, pull: float, typical_misfit: float, usual_pull: float) -> bool:
    """Of a frame in its burst; never of a single one."""
    return misfit > SUSPECT_FRAME * max(typical_misfit, 1.0) or pull > SUSPECT_PULL * usual_pull


@formula
def _runs_needed(state: Array, misfits: Array, pulls: Array, converged: bool, size: float) -> float:
    """How many runs must agree on the best point, once the arguments describe it."""
    poor, warm, first = state[at.BEST_MISFIT] > SUSPECT_MISFIT, state[at.WARM] > 0.0, state[at.RUNS] == 1.0
    if misfits.shape[0] > 1:
        # A pull alone is seldom cured by a restart, which costs a whole run; the verdict marks that frame.
        worst = 0.0
        for frame in range(m.lane(), misfits.shape[0], m.lanes()):
            worst = max(worst, misfits[frame])
        uneven = m.team_max(worst) > SUSPECT_FRAME * max(state[at.BEST_MISFIT], 1.0)
        return 2.0 if uneven or (poor and warm and first) else 0.0
    large = size > SUSPECT_RMS and not (warm and first)
    rivalled = state[at.RIVAL_LEAD] < m.inf
    if poor:
        return 3.0 if rivalled else 2.0
    if not (large or rivalled):
        return 1.0 if first and converged else 2.0
    return 4.0 if pulls[0] > SUSPECT_PULL else 3.0 if rivalled or size > _TREACHEROUS_RMS else 2.0


@formula
def _enter_run(state: Array, better: bool, same: bool, converged: bool) -> None:
    """Takes a run that has just ended into the account of the search."""
    retreating, lead = state[at.RETREATING] > 0.0, state[at.COST] - state[at.BEST_COST]
    if better:
        state[at.FINAL_MISFIT] = state[at.MISFIT]
    if retreating or (better and not same) or (same and converged):
        state[at.BEST_CONVERGED] = 1.0 if converged else 0.0
    if retreating:
        return
    if better:
        state[at.BEST_COST], state[at.BEST_MISFIT] = state[at.COST], state[at.MISFIT]
    if state[at.RUNS] > 0.0:
        rival = state[at.RIVAL_LEAD] - (lead if better else 0.0)
        state[at.RIVAL_LEAD] = rival if same else min(rival, abs(lead))
    state[at.AGREED] = state[at.AGREED] + 1.0 if same else 1.0 if better else state[at.AGREED]
    state[at.RUNS] += 1.0


@formula
def end_run(
    courses: Course, problem: int, converged: bool, uncertainty: float, starts: Array, poor_misfit: float
) -> None:
    """Weighs the run that ended at `x` against the best so far, then ends the fit or starts again."""
    x, state, points, history, misfits = course_of(courses, problem)
    pulls = courses.pulls[problem]
    frames, columns, modes = x.shape[0], x.shape[1], starts.shape[2]
    runs, retreating = int(state[at.RUNS]), state[at.RETREATING] > 0.0
    distance, size = _against_best(x, points[BEST], modes)
    same = runs > 0 and distance < _SAME_PLACE + uncertainty
    # Among fits that are all poor, a small lead only shows which best mimics what the model lacks.
    handicap = 0.0 if same else _HANDICAP * max(1.0 - SUSPECT_MISFIT / max(state[at.MISFIT], 1.0), 0.0)
    better = runs == 0 or retreating or state[at.COST] * (1.0 + handicap) < state[at.BEST_COST]
    if better:
        for frame, p in m.spread(frames, columns):
            points[BEST, frame, p] = x[frame, p]
        for frame in range(m.lane(), frames, m.lanes()):
            pulls[BEST, frame] = pulls[LAST, frame]
    if better and not retreating:
        for step in range(m.lane(), history.shape[1], m.lanes()):
            history[BEST, step] = history[LAST, min(step, int(state[at.RUN_STEPS]) - 1)]
        for frame in range(m.lane(), frames, m.lanes()):
            misfits[BEST, frame] = misfits[LAST, frame]
    m.barrier()
    if m.lane() == 0:
        _enter_run(state, better, same, converged)
    m.barrier()
    following = runs + 1 - int(state[at.WARM])
    done = state[at.AGREED] >= _runs_needed(state, misfits[BEST], pulls[BEST], converged, size)
    done = done or retreating or following >= starts.shape[0] or starts.shape[0] == 1
    hop = following > 0 and following % 2 == 0
    every, typical = frames == 1 or following == 0, typical_pull(pulls[BEST])
    for frame, p in m.spread(frames, columns):
        suspect = stands_out(misfits[BEST, frame], pulls[BEST, frame], state[at.BEST_MISFIT], typical)
        again = not done and (every or suspect)
        afresh = again and not hop and (every or p < modes)
        x[frame, p] = points[BEST, frame, p] if not afresh else 0.0 if p < modes else points[ORIGIN, frame, p]
        if again and p < modes:
            x[frame, p] += starts[following, frame, p]
    m.barrier()
    if m.lane() == 0:
        retreat = done and state[at.BEST_MISFIT] > poor_misfit
        state[at.DONE] = 1.0 if retreating or (done and not retreat) else 0.0
        state[at.RETREATING] = 1.0 if retreat else 0.0
        begin_run(
            state, _RETREAT_BAND if retreat else at.FULL_BAND if done else _HOP_BAND if hop else FIRST_BAND
        )

"""Where each run starts, and whether a problem needs another.

A wrong minimum shows as a residual above the noise, but only faintly where the aberration is large. Such
problems, and only they, start again until runs agree on the best point: in turn from afar, and from a hop
off the best. In a burst only the frames that stand out start again, unless all fit poorly.
"""

from typing import NamedTuple

import numpy as np

from phasediv.device import Array, formula
from phasediv.device import maths as m
from phasediv.optics import CustomBasis
from phasediv.solver import tuned
from phasediv.solver.model import search_state as at
from phasediv.solver.model.fit import FREE, Fit
from phasediv.solver.search.trail import FIRST_BAND, Trail, begin_run
from phasediv.solver.search.waves import Waves, settling, within_a_wave
from phasediv.solver.terms.modes import unit_overlap
from phasediv.solver.terms.term import SEARCH

_HOP, _HOP_BAND = 0.8, 0.15  # radians RMS, alike in all modes; a narrower band would undo it
_UNSIGNED_START = 0.15  # of the prior
_LAST_TOLERANCE = 0.03  # where no calibration follows


class Restarts(NamedTuple):
    """How the search of a setup goes.

    Attributes
    ----------
    starts : (runs, frame, J)
        Modes: zero, then fixed random draws. Those of even runs are hops from the best.
    late : (term,)
        1 for those that join the search after a poor run.
    tolerance
        The last step of a run, squared, in error bars a mode.
    next_level
        Where a problem goes when its search has ended.
    hands_over
        A problem with a large wavefront is left to `Setup.stronger`.
    fine : (J,)
        1 for the modes beyond the fifth radial order.
    overlap : (J, J), optional
        Of a user's maps, whose coefficients can be large for a small wavefront.
    """

    starts: Array
    late: Array
    tolerance: float
    next_level: int
    hands_over: bool
    fine: Array
    waves: Waves | None
    overlap: Array

    @classmethod
    def of(cls, fit: Fit, hands_over: bool) -> Restarts:
        setup, layout, modes = fit.setup, fit.layout, fit.layout.modes
        runs = 1 if not setup.fit_modes else 12 if setup.frames == 1 else 5
        draws = np.random.default_rng(0).normal(size=(runs, setup.frames, modes))
        starts = draws * layout.each("spread")[:modes]
        starts[2::2] = draws[2::2] * _HOP / np.sqrt(modes)
        starts[0] *= 0.0 if setup.signed else _UNSIGNED_START  # with no even diversity, zero is a saddle
        if setup.frames > 1 and setup.signed:
            starts[1:2] = 0.0  # the other frames have found the scene by then, so zero leads elsewhere
        starts = starts @ settling(setup).T
        following = at.DONE if layout.levels == (SEARCH,) else layout.levels[1]
        late = [s.late and bool(s.owners) and s.term.name not in setup.fixed for s in layout.spans]
        tolerance = tuned.SEARCH_TOLERANCE if setup.fit_modes else _LAST_TOLERANCE
        return cls(
            fit.space.table(starts),
            fit.space.table(late, np.int32),
            tolerance,
            following,
            hands_over,
            fit.space.table(layout.each("order")[:modes] > 0),
            Waves.of(fit),
            fit.space.table(unit_overlap(setup)) if isinstance(setup.basis, CustomBasis) else None,
        )


@formula
def _squared(x: Array, other: Array, restarts: Restarts) -> float:
    """The mean square of one frame's wavefront, less any `other`."""
    modes, waves, total = restarts.starts.shape[2], restarts.waves, 0.0
    for i in range(modes):
        own = within_a_wave(x, other, i, waves)
        if restarts.overlap is None:
            total += own * own
        else:
            for j in range(modes):
                total += own * restarts.overlap[i, j] * within_a_wave(x, other, j, waves)
    return total


@formula
def _against_best(x: Array, best: Array, restarts: Restarts) -> tuple[float, float]:
    """The largest distance of any frame's wavefront from the best run's, and their largest size."""
    distance, size = 0.0, 0.0
    for frame in range(m.lane(), x.shape[0], m.lanes()):
        distance = max(distance, _squared(x[frame], best[frame], restarts))
        size = max(size, _squared(x[frame], None, restarts))
    return m.sqrt(m.team_max(distance)), m.sqrt(m.team_max(size))


@formula
def _is_strong(x: Array, misfit: float, size: float, fine: Array) -> bool:
    """What the model lacks inflates a poor fit's wavefront, above all its fine modes. No grid cures that."""
    smooth = size * size
    for j in range(len(fine)):
        smooth -= fine[j] * x[j] * x[j]
    return bool(smooth > tuned.STRONG_POOR_RMS**2 if misfit > tuned.HIGH_MISFIT else size > tuned.STRONG_RMS)


@formula
def stands_out(misfit: float, typical: float) -> bool:
    """Of a frame in its burst; never of a single one."""
    return bool(misfit > tuned.SUSPECT_FRAME * max(typical, 1.0))


@formula
def _runs_needed(state: Array, misfits: Array, converged: bool, size: float) -> float:
    """How many runs must agree on the best point, once the arguments describe it."""
    poor, warm, first = (
        state[at.BEST_MISFIT] > tuned.SUSPECT_MISFIT,
        state[at.WARM] > 0.0,
        state[at.RUNS] == 1.0,
    )
    if misfits.shape[0] > 1:
        worst = 0.0
        for frame in range(m.lane(), misfits.shape[0], m.lanes()):
            worst = max(worst, misfits[frame])
        uneven = stands_out(m.team_max(worst), state[at.BEST_MISFIT])
        return 2.0 if (warm and first if poor else uneven) else 0.0
    large = size > tuned.SUSPECT_RMS and not (warm and first)
    rivalled = state[at.RIVAL_LEAD] < m.inf
    if not (poor or large or rivalled):
        return 1.0 if first and converged else 2.0
    return 3.0 if rivalled or size > tuned.STRONG_RMS else 2.0


@formula
def _enter_run(state: Array, better: bool, same: bool, converged: bool) -> None:
    """Takes a run that has just ended into the account of the search."""
    if state[at.RUNS] > 0.0:
        lead = (state[at.COST] - state[at.BEST_COST]) / max(min(state[at.MISFIT], state[at.BEST_MISFIT]), 1.0)
        rival = state[at.RIVAL_LEAD] - (lead if better else 0.0)
        state[at.RIVAL_LEAD] = rival if same else min(rival, abs(lead))
    if (better and not same) or (same and converged):
        state[at.CONVERGED] = 1.0 if converged else 0.0
    if better:
        state[at.BEST_COST], state[at.BEST_MISFIT] = state[at.COST], state[at.MISFIT]
        state[at.BEST_STEPS] = state[at.RUN_STEPS]
    state[at.AGREED] = state[at.AGREED] + 1.0 if same else 1.0 if better else state[at.AGREED]
    state[at.RUNS] += 1.0


@formula
def _keep_as_best(x: Array, trail: Trail) -> None:
    for frame, p in m.spread(*trail.best.shape):
        trail.best[frame, p] = x[frame, p]
    for step in range(m.lane(), trail.history.shape[0], m.lanes()):
        trail.best_history[step] = trail.history[step]
    for frame in range(m.lane(), x.shape[0], m.lanes()):
        trail.best_misfits[frame] = trail.misfits[frame]


@formula
def end_search(state: Array, next_level: int, measured: bool) -> None:
    """`measured` says that the last residual was the best point's. If not, one more step finds that."""
    begin_run(state, at.FULL_BAND)
    state[at.GAIN], state[at.AT_REST], state[at.DISPERSION] = m.inf, 1.0, 1.0
    if measured or next_level == at.DONE:
        state[at.LEVEL] = next_level
    else:
        state[at.MEASURING] = 1.0


@formula
def end_run(
    x: Array,
    state: Array,
    status: Array,
    trail: Trail,
    converged: bool,
    uncertainty: float,
    restarts: Restarts,
) -> None:
    """Weighs the run that ended at `x` against the best so far, then ends the search or starts again."""
    starts, runs = restarts.starts, int(state[at.RUNS])
    frames, modes = starts.shape[1:]
    distance, size = _against_best(x, trail.best, restarts)
    same = runs > 0 and distance < tuned.SAME_PLACE + uncertainty
    # Among fits that are all poor, a small lead only shows which best mimics what the model lacks.
    handicap = (
        0.0
        if same
        else tuned.POOR_RUN_HANDICAP * max(1.0 - tuned.SUSPECT_MISFIT / max(state[at.MISFIT], 1.0), 0.0)
    )
    better = runs == 0 or state[at.COST] * (1.0 + handicap) < state[at.BEST_COST]
    if better:
        _keep_as_best(x, trail)
    m.barrier()
    if m.lane() == 0:
        _enter_run(state, better, same, converged)
    m.barrier()
    following = runs + 1 - int(state[at.WARM])
    done = state[at.AGREED] >= _runs_needed(state, trail.best_misfits, converged, size)
    outgrown = restarts.hands_over and better and _is_strong(x[0], state[at.MISFIT], size, restarts.fine)
    done = done or outgrown or following >= starts.shape[0] or starts.shape[0] == 1
    hop, every = following > 0 and following % 2 == 0, frames == 1 or following == 0
    for frame, p in m.spread(*trail.best.shape):
        again = not done and (every or stands_out(trail.best_misfits[frame], state[at.BEST_MISFIT]))
        afresh = again and not hop and (every or p < modes)
        x[frame, p] = trail.best[frame, p] if not afresh else 0.0 if p < modes else trail.origin[frame, p]
        if again and p < modes:
            x[frame, p] += starts[following, frame, p]
    m.barrier()
    if m.lane() == 0:
        if outgrown:
            state[at.OUTGROWN] = 1.0
            end_search(state, at.DONE, True)
        elif done and restarts.waves is not None:
            begin_run(state, at.FULL_BAND)
            state[at.TRIAL] = 1.0
        elif done:
            end_search(state, restarts.next_level, better or same)
        else:
            begin_run(state, _HOP_BAND if hop else FIRST_BAND)
            for term in range(status.shape[0] if state[at.BEST_MISFIT] > tuned.SUSPECT_MISFIT else 0):
                status[term] = max(status[term], FREE) if restarts.late[term] else status[term]

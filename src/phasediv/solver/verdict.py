"""Error bars, and whether a wavefront can be trusted."""

import numpy as np

from phasediv.device import Array, Step, team_kernel
from phasediv.device import maths as m
from phasediv.solver.fit import (
    AGREED,
    BEST_CONVERGED,
    BEST_FREEDOM,
    BEST_MISFIT,
    EXCESS,
    RIVAL_LEAD,
    RUNS,
    STEPS,
)
from phasediv.solver.optimiser import Optimiser
from phasediv.solver.parameters import SCALE
from phasediv.solver.pixels import BAD, Pixels
from phasediv.solver.restarts import BEST
from phasediv.solver.result import Doubt

_NO_SIGNAL, _NOT_CONVERGED, _RESIDUAL = int(Doubt.NO_SIGNAL), int(Doubt.NOT_CONVERGED), int(Doubt.RESIDUAL)
_AMBIGUOUS, _MASKED, _UNCERTAIN = int(Doubt.AMBIGUOUS), int(Doubt.MASKED), int(Doubt.UNCERTAIN)

# Error bars are too wide above both a floor in radians RMS and a share of the wavefront.
WIDEST_ERROR = 0.3  # it would cost a tenth of the Strehl ratio
WIDEST_MODEL_ERROR = 0.1  # where it comes from a residual above the noise, and so is only roughly known
WIDEST_SHARE = 0.25
HIGHEST_MISFIT = 2.0
STRAY_FRAME = 1.3  # its misfit over the burst's
# A residual that exceeds the noise by a share s adds as much variance as if each of a frame's frequencies
# added factor · s ** power. Both come from simulations in which modes were left out of the fit.
_EXCESS_FACTOR, _EXCESS_POWER = 0.17, 1 / 3
MOST_MASKED = 0.3  # share of a frame's pixels
_CLEAR_LEAD = 10.0  # in cost, which is a log-likelihood


@team_kernel
def _conclude(
    problem: int, frame: int, x: Array, state: Array, misfits: Array, inverse: Array, signal: Array, levels: Array,
    units: Array, overlap: Array, pixels: float, least_scale: float, doubts: int,
    coefficients: Array, sigma: Array, covariance: Array, reliable: Array, flags: Array,
) -> None:  # fmt: skip
    modes, last = units.shape[0], inverse.shape[1] - 1
    misfit, searched = state[problem, BEST_MISFIT], state[problem, RUNS] > 0.0
    # What the model leaves out does not average down as noise does.
    excess, freedom = state[problem, EXCESS], state[problem, BEST_FREEDOM] / x.shape[1]
    unexplained = _EXCESS_FACTOR * freedom * excess**_EXCESS_POWER
    scale = min(max(misfit, least_scale), 1.0) + unexplained if searched else 1.0
    variance, size = 0.0, 0.0
    for i, j in m.spread(modes, modes):
        value = 0.5 * (inverse[problem, last, i, j] + inverse[problem, last, j, i])
        if last > 0:
            value += 0.5 * (inverse[problem, frame, i, j] + inverse[problem, frame, j, i])
        value *= scale
        variance += value * overlap[i, j]
        size += x[problem, frame, i] * x[problem, frame, j] * overlap[i, j]
        covariance[problem, frame, i, j] = value * (units[i] * units[j])
        if i == j:
            sigma[problem, frame, i] = m.sqrt(abs(value)) * units[i]
            coefficients[problem, frame, i] = x[problem, frame, i] * units[i]
    error, size = m.sqrt(m.team_sum(variance)), m.sqrt(abs(m.team_sum(size)))
    if m.lane() == 0:
        channels, bad = levels.shape[1] // x.shape[1], 0.0
        for k in range(channels):
            bad += levels[problem, frame * channels + k, BAD]
        found = doubts + (_MASKED if bad > MOST_MASKED * pixels * channels else 0)
        if signal[problem, frame] == 0.0:
            found += _NO_SIGNAL
        elif searched:
            alone = state[problem, RUNS] > 1.0 and state[problem, AGREED] < 2.0
            rivalled = state[problem, RIVAL_LEAD] < _CLEAR_LEAD * max(misfit, least_scale)
            found += _AMBIGUOUS if (alone or rivalled) and last == 0 else 0
            found += _NOT_CONVERGED if state[problem, BEST_CONVERGED] == 0.0 else 0
            wide = not error <= max(WIDEST_MODEL_ERROR if excess > 0.0 else WIDEST_ERROR, WIDEST_SHARE * size)
            stray = misfits[problem, BEST, frame] > STRAY_FRAME * misfit
            if misfit > HIGHEST_MISFIT or stray or (wide and excess > 0.0):
                found += _RESIDUAL
            elif wide:
                found += _UNCERTAIN
        flags[problem, frame] = found
        reliable[problem, frame] = found == 0


@team_kernel
def _record(
    problem: int, x: Array, state: Array, trail: Array, levels: Array, scale: int,
    history: Array, iterations: Array, misfit: Array, masked: Array, defocus_scale: Array,
) -> None:  # fmt: skip
    for step in range(m.lane(), history.shape[1], m.lanes()):
        history[problem, step] = trail[problem, BEST, step]
    bad = 0.0
    for image in range(m.lane(), levels.shape[1], m.lanes()):
        bad += levels[problem, image, BAD]
    bad = m.team_sum(bad)
    if m.lane() == 0:
        iterations[problem] = int(state[problem, STEPS])
        misfit[problem] = state[problem, BEST_MISFIT]
        masked[problem] = int(bad)
        defocus_scale[problem] = 1.0 + x[problem, 0, scale]


class Verdict:
    """Writes the wavefronts and what is known of their errors, from the undamped inverse curvature."""

    def __init__(self, optimiser: Optimiser, pixels: Pixels, least_scale: float) -> None:
        fit, basis = optimiser.fit, optimiser.fit.setup.basis
        self.optimiser, self.pixels, self.least_scale = optimiser, pixels, least_scale
        self.units = fit.space.table(1 / basis.rms)
        self.overlap = fit.space.table(basis.overlap / np.outer(basis.rms, basis.rms))

    def steps(self, out: dict[str, Array]) -> list[Step]:
        optimiser, fit, levels = self.optimiser, self.optimiser.fit, self.pixels.levels
        space, setup = fit.space, fit.setup
        rules = (float(np.prod(setup.views[0].shape)), self.least_scale, 0 if setup.diverse else _AMBIGUOUS)
        found = (
            fit.x,
            fit.state,
            optimiser.misfits,
            optimiser.newton.inverse,
            fit.signal,
            levels,
            self.units,
            self.overlap,
        )
        wavefronts = [out[name] for name in ("coefficients", "sigma", "covariance", "reliable", "flags")]
        course = (fit.x, fit.state, optimiser.history, levels, fit.parameters.column(SCALE))
        records = [out[name] for name in ("history", "iterations", "misfit", "masked", "defocus_scale")]
        return [
            space.bind(_conclude, (space.capacity, setup.frames), *found, *rules, *wavefronts, lanes=128),
            space.bind(_record, (space.capacity,), *course, *records, lanes=32),
        ]

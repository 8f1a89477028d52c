"""Error bars, and whether a wavefront can be trusted."""

import numpy as np

from phasediv.device import Array, Step, team_kernel
from phasediv.device import maths as m
from phasediv.solver.fit import AGREED, BEST_CONVERGED, BEST_MISFIT, RIVAL_LEAD, RUNS, STEPS
from phasediv.solver.optimiser import Optimiser
from phasediv.solver.parameters import SCALE
from phasediv.solver.pixels import BAD, Pixels
from phasediv.solver.restarts import BEST
from phasediv.solver.result import Doubt

_NO_SIGNAL, _NOT_CONVERGED, _RESIDUAL = int(Doubt.NO_SIGNAL), int(Doubt.NOT_CONVERGED), int(Doubt.RESIDUAL)
_AMBIGUOUS, _MASKED, _UNCERTAIN = int(Doubt.AMBIGUOUS), int(Doubt.MASKED), int(Doubt.UNCERTAIN)

HIGHEST_MISFIT = 2.0
WIDEST_ERROR = 0.3  # radians RMS, which would cost a tenth of the Strehl ratio
MOST_MASKED = 0.3  # share of a frame's pixels
_CLEAR_LEAD = 10.0  # in cost, which is a log-likelihood


@team_kernel
def _conclude(
    problem: int, frame: int, x: Array, state: Array, inverse: Array, signal: Array, levels: Array,
    units: Array, overlap: Array, pixels: float, least_scale: float, doubts: int,
    coefficients: Array, sigma: Array, covariance: Array, reliable: Array, flags: Array,
) -> None:  # fmt: skip
    modes, last = units.shape[0], inverse.shape[1] - 1
    misfit, searched = state[problem, BEST_MISFIT], state[problem, RUNS] > 0.0
    # A residual above the noise is error that the noise does not account for.
    scale = max(misfit, least_scale) if searched else 1.0
    variance = 0.0
    for i, j in m.spread(modes, modes):
        value = 0.5 * (inverse[problem, last, i, j] + inverse[problem, last, j, i])
        if last > 0:
            value += 0.5 * (inverse[problem, frame, i, j] + inverse[problem, frame, j, i])
        value *= scale
        variance += value * overlap[i, j]
        covariance[problem, frame, i, j] = value * (units[i] * units[j])
        if i == j:
            sigma[problem, frame, i] = m.sqrt(abs(value)) * units[i]
            coefficients[problem, frame, i] = x[problem, frame, i] * units[i]
    variance = m.team_sum(variance)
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
            found += _AMBIGUOUS if (alone or rivalled) and doubts == 0 else 0
            found += _NOT_CONVERGED if state[problem, BEST_CONVERGED] == 0.0 else 0
            found += 0 if misfit <= HIGHEST_MISFIT else _RESIDUAL
            found += 0 if variance <= WIDEST_ERROR * WIDEST_ERROR else _UNCERTAIN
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
        found = (fit.x, fit.state, optimiser.newton.inverse, fit.signal, levels, self.units, self.overlap)
        wavefronts = [out[name] for name in ("coefficients", "sigma", "covariance", "reliable", "flags")]
        course = (fit.x, fit.state, optimiser.history, levels, fit.parameters.column(SCALE))
        records = [out[name] for name in ("history", "iterations", "misfit", "masked", "defocus_scale")]
        return [
            space.bind(_conclude, (space.capacity, setup.frames), *found, *rules, *wavefronts, lanes=128),
            space.bind(_record, (space.capacity,), *course, *records, lanes=32),
        ]

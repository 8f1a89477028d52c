"""Error bars, and whether a wavefront can be trusted."""

from typing import NamedTuple

import numpy as np

from phasediv.device import Array, Step, formula, team_kernel
from phasediv.device import maths as m
from phasediv.solver.model import search_state as at
from phasediv.solver.prepare.pixels import BAD, BORROWED, Pixels
from phasediv.solver.result import Doubt
from phasediv.solver.search.optimiser import Optimiser
from phasediv.solver.search.restarts import stands_out, typical_pull
from phasediv.solver.search.trail import BEST
from phasediv.solver.terms.layout import SCALE

_NO_SIGNAL, _NOT_CONVERGED, _RESIDUAL = int(Doubt.NO_SIGNAL), int(Doubt.NOT_CONVERGED), int(Doubt.RESIDUAL)
_AMBIGUOUS, _MASKED, _UNCERTAIN = int(Doubt.AMBIGUOUS), int(Doubt.MASKED), int(Doubt.UNCERTAIN)

HIGHEST_MISFIT = 2.0
MOST_MASKED = 0.3  # share of a frame's pixels
# Error bars are too wide above both a floor in radians RMS and a share of the wavefront's first radian.
WIDEST_ERROR = 0.15
WIDEST_BIAS = 0.1  # where most of it comes from modes that are not fitted, and so is only roughly known
WIDEST_SHARE = 0.25
_CLEAR_LEAD = 10.0  # in cost, which is a log-likelihood
_CHANCE_PULL = 5.0


class ErrorModel(NamedTuple):
    """The factor that turns a scene model's inverse curvature into a covariance.

    It is (base · max(misfit, least) + per_pull · pull beyond chance) · (1 + per_size · radians RMS ³).
    The pull stands for the bias from modes that are not fitted, and the size for a cost that is less like
    a parabola. The constants come from simulations.
    """

    least: float
    base: float
    per_pull: float
    per_size: float


@formula
def _doubts(state: Array, stray: bool, single: bool, too_wide: bool, biased: bool) -> int:
    """Of a wavefront that was searched for. In a burst, a rival for one frame says nothing of the others."""
    misfit = state[at.BEST_MISFIT]
    alone = state[at.RUNS] > 1.0 and state[at.AGREED] < 2.0
    rivalled = state[at.RIVAL_LEAD] < _CLEAR_LEAD * max(misfit, 1.0)
    poor = not misfit <= HIGHEST_MISFIT or stray or (too_wide and biased)
    found = _RESIDUAL if poor else _UNCERTAIN if too_wide else 0
    found += _AMBIGUOUS if single and (alone or rivalled) else 0
    return found + (_NOT_CONVERGED if state[at.BEST_CONVERGED] == 0.0 else 0)


@team_kernel
def _conclude(
    problem: int,
    frame: int,
    x: Array,
    state: Array,
    misfits: Array,
    pulls: Array,
    inverse: Array,
    signal: Array,
    levels: Array,
    units: Array,
    overlap: Array,
    pixels: float,
    model: ErrorModel,
    doubts: int,
    coefficients: Array,
    sigma: Array,
    covariance: Array,
    reliable: Array,
    flags: Array,
) -> None:
    modes, last, own, channels = (
        units.shape[0],
        inverse.shape[1] - 1,
        state[problem],
        levels.shape[1] // x.shape[1],
    )
    searched, noise = own[at.RUNS] > 0.0, max(own[at.FINAL_MISFIT], model.least)
    bias = model.per_pull * max(pulls[problem, BEST, frame] - _CHANCE_PULL * noise, 0.0)
    variance, size = 0.0, 0.0
    for i, j in m.spread(modes, modes):
        size += x[problem, frame, i] * x[problem, frame, j] * overlap[i, j]
    size = m.sqrt(abs(m.team_sum(size)))
    scale = (model.base * noise + bias) * (1.0 + model.per_size * min(size, 2.0) ** 3) if searched else 1.0
    for i, j in m.spread(modes, modes):
        value = inverse[problem, last, i, j] + inverse[problem, last, j, i]
        if last > 0:
            value += inverse[problem, frame, i, j] + inverse[problem, frame, j, i]
        value *= 0.5 * scale
        variance += value * overlap[i, j]
        covariance[problem, frame, i, j] = value * (units[i] * units[j])
        if i == j:
            sigma[problem, frame, i] = m.sqrt(abs(value)) * units[i]
            coefficients[problem, frame, i] = x[problem, frame, i] * units[i]
    error = m.sqrt(m.team_sum(variance))
    usual_pull = typical_pull(pulls[problem, BEST])
    stray = stands_out(
        misfits[problem, BEST, frame], pulls[problem, BEST, frame], own[at.BEST_MISFIT], usual_pull
    )
    if m.lane() == 0:
        bad, biased = 0.0, bias > model.base * noise
        for k in range(channels):
            bad += levels[problem, frame * channels + k, BAD]
        found = _MASKED if bad > MOST_MASKED * pixels * channels else 0
        if signal[problem, frame] == 0.0 or levels[problem, frame * channels, BORROWED] > 0.0:
            found += _NO_SIGNAL
        elif searched:
            too_wide = not error <= max(
                WIDEST_BIAS if biased else WIDEST_ERROR, WIDEST_SHARE * min(size, 1.0)
            )
            found += doubts | _doubts(own, stray, last == 0, too_wide, biased)
        flags[problem, frame] = found
        reliable[problem, frame] = found == 0


@team_kernel
def _record(
    problem: int,
    x: Array,
    state: Array,
    trail: Array,
    levels: Array,
    scale: int,
    history: Array,
    iterations: Array,
    misfit: Array,
    masked: Array,
    defocus_scale: Array,
) -> None:
    for step in range(m.lane(), history.shape[1], m.lanes()):
        history[problem, step] = trail[problem, BEST, step]
    bad = 0.0
    for image in range(m.lane(), levels.shape[1], m.lanes()):
        bad += levels[problem, image, BAD]
    bad = m.team_sum(bad)
    if m.lane() == 0:
        iterations[problem] = int(state[problem, at.STEPS])
        misfit[problem] = state[problem, at.BEST_MISFIT]
        masked[problem] = int(bad)
        defocus_scale[problem] = 1.0 + x[problem, 0, scale]


class Verdict:
    """Writes the wavefronts and what is known of their errors, from the undamped inverse curvature."""

    def __init__(self, optimiser: Optimiser, pixels: Pixels, model: ErrorModel) -> None:
        fit, basis = optimiser.fit, optimiser.fit.setup.basis
        self.optimiser, self.pixels, self.model = optimiser, pixels, model
        self.units = fit.space.table(1 / basis.rms)
        self.overlap = fit.space.table(basis.overlap / np.outer(basis.rms, basis.rms))

    def steps(self, out: dict[str, Array]) -> list[Step]:
        optimiser, fit, levels = self.optimiser, self.optimiser.fit, self.pixels.levels
        space, setup = fit.space, fit.setup
        rules = (float(np.prod(setup.views[0].shape)), self.model, 0 if setup.signed else _AMBIGUOUS)
        found = (
            fit.x,
            fit.state,
            optimiser.courses.misfits,
            optimiser.courses.pulls,
            optimiser.newton.inverse,
            fit.signal,
            levels,
            self.units,
            self.overlap,
        )
        wavefronts = [out[name] for name in ("coefficients", "sigma", "covariance", "reliable", "flags")]
        course = (fit.x, fit.state, optimiser.courses.history, levels, fit.parameters.column(SCALE))
        records = [out[name] for name in ("history", "iterations", "misfit", "masked", "defocus_scale")]
        return [
            space.bind(_conclude, (space.capacity, setup.frames), *found, *rules, *wavefronts, lanes=128),
            space.bind(_record, (space.capacity,), *course, *records, lanes=32),
        ]

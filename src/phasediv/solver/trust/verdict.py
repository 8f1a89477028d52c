"""Whether a wavefront can be trusted: its error bars are credible and small enough, and it has no rival."""

from typing import NamedTuple

import numpy as np

from phasediv.device import Array, Step, formula, map_kernel
from phasediv.optics import Zernike
from phasediv.optics.grid import disc_quadrature, without_plane
from phasediv.solver import tuned
from phasediv.solver.model import search_state as at
from phasediv.solver.model.fit import Fit, Unknowns
from phasediv.solver.result import Doubt
from phasediv.solver.search.evidence import any_free
from phasediv.solver.search.restarts import stands_out
from phasediv.solver.search.trail import Trail
from phasediv.solver.setup import Setup
from phasediv.solver.terms.fine_modes import FINE
from phasediv.solver.trust.errors import ErrorBars, Wavefronts, has_ended

_NO_SIGNAL, _NOT_CONVERGED, _RESIDUAL = int(Doubt.NO_SIGNAL), int(Doubt.NOT_CONVERGED), int(Doubt.RESIDUAL)
_AMBIGUOUS, _UNCERTAIN, _SWAPPED = int(Doubt.AMBIGUOUS), int(Doubt.UNCERTAIN), int(Doubt.SWAPPED)
_MISALIGNED, _WHOLE_WAVE = int(Doubt.MISALIGNED), int(Doubt.WHOLE_WAVE)

# Error bars are too wide above both a floor in radians RMS and a share of the wavefront's first radian.
WIDEST_ERROR = 0.15
WIDEST_SHARE = 0.25
_CLEAR_LEAD = 10.0  # in cost, which is a log-likelihood
_SHARPER = 0.2  # a channel with less phase variance by this share is plainly the sharper one
_MOSTLY_DEFOCUS = 0.5  # share of a diversity's power


class Checks(NamedTuple):
    """What a setup says about its answers.

    Attributes
    ----------
    promised : (term,)
        1 for those that the user said were not there.
    defocused : (J + 1,)
        With the modes and then 1: how much more squared phase the defocused channel has than the focused.
    largest : (P,)
        A term beyond it has run away.
    doubts
        Those that hold whatever the images are.
    most_misfit
        Where the fine modes are held, a residual may be theirs, and they bias the modes far more than noise.
    """

    promised: Array
    defocused: Array
    largest: Array
    doubts: int
    most_misfit: float
    pistons: bool


def _excess_phase(setup: Setup) -> np.ndarray:
    x, y, weights = disc_quadrature(16)
    phases = without_plane(setup.views[0].diversity.evaluate(x, y), x, y, weights)
    powers = phases**2 @ weights
    apart = phases[powers.argmax()] - phases[powers.argmin()]
    defocus = (Zernike([4]).evaluate(x, y)[0] * apart) @ weights
    # Two channels on either side of focus are both said to be defocused.
    if defocus**2 <= _MOSTLY_DEFOCUS * (apart**2 @ weights) or powers.min() > powers.max() / 4:
        return np.append(np.zeros(len(setup.basis)), 1.0)
    modes = setup.basis.evaluate(x, y) / setup.basis.rms[:, None]
    return np.append(2 * (modes * apart) @ weights, np.ptp(powers))


def _checks(fit: Fit, promised: Array) -> Checks:
    table = fit.space.table
    return Checks(
        promised,
        table(_excess_phase(fit.setup)),
        table(np.array([span.term.largest for span in fit.layout.spans])[fit.layout.term_of]),
        0 if fit.setup.signed else _AMBIGUOUS,
        tuned.UNEXPLAINED_MISFIT if FINE in fit.setup.fixed else np.inf,
        bool(fit.setup.basis.periods.any()),
    )


@formula
def _swapped(x: Array, sizes: Array, defocused: Array) -> bool:
    """Swapped files fit as well as the right ones, with a wavefront that undoes the defocus."""
    modes, excess = defocused.shape[0] - 1, 0.0
    for frame in range(x.shape[0]):
        excess += defocused[modes] + _SHARPER * sizes[frame] ** 2
        for j in range(modes):
            excess += defocused[j] * x[frame, j]
    return excess < 0.0


@formula
def _ran_away(x: Array, largest: Array) -> bool:
    found = False
    for p in range(largest.shape[0]):
        found = found | (abs(x[0, p]) > largest[p])
    return found


@formula
def _doubts(state: Array, misfit: float, single: bool, too_wide: bool) -> int:
    """In a burst, a rival for one frame says nothing of the others."""
    alone = state[at.RUNS] > 1.0 and state[at.AGREED] < 2.0
    stray = not single and stands_out(misfit, state[at.MISFIT])
    found = _RESIDUAL if stray or (too_wide and not misfit <= tuned.HIGH_MISFIT) else 0
    found += _UNCERTAIN if too_wide else 0
    # The search compared its runs under the stated instrument. If that was far off, a lead says nothing.
    compared = state[at.FIRST_MISFIT] < tuned.SUSPECT_MISFIT * state[at.MISFIT]
    found += _AMBIGUOUS if single and (alone or (compared and state[at.RIVAL_LEAD] < _CLEAR_LEAD)) else 0
    return found + (_NOT_CONVERGED if state[at.CONVERGED] == 0.0 else 0)


@map_kernel
def _conclude(
    slot: int,
    frame: int,
    active: Array,
    unknowns: Unknowns,
    frames: tuple[Array, Array],
    wavefronts: Wavefronts,
    checks: Checks,
    out: tuple[Array, Array],
) -> None:
    if not has_ended(active, unknowns.state, slot):
        return
    problem, (misfits, apart), (flags, reliable) = active[slot], frames, out
    found, widest = (
        unknowns.doubts[problem, frame],
        max(WIDEST_ERROR, WIDEST_SHARE * min(wavefronts.size[problem, frame], 1.0)),
    )
    if unknowns.signal[problem, frame] == 0.0 or found & _NO_SIGNAL:
        found = found | _NO_SIGNAL
    else:
        too_wide = not wavefronts.error[problem, frame] <= widest
        found = found | _doubts(
            unknowns.state[problem], misfits[problem, frame], misfits.shape[1] == 1, too_wide
        )
        found = found | (_RESIDUAL if misfits[problem, frame] > checks.most_misfit else 0)
        found = found | (_AMBIGUOUS if apart[problem, frame] >= tuned.RIVAL_DISTANCE else 0)
        x, sizes = unknowns.x[problem], wavefronts.size[problem]
        found = found | checks.doubts | (_SWAPPED if _swapped(x, sizes, checks.defocused) else 0)
        found = found | (_MISALIGNED if any_free(checks.promised, unknowns.status[problem]) else 0)
        found = found | (_NOT_CONVERGED if _ran_away(x, checks.largest) else 0)
        counted = unknowns.state[problem, at.WAVE_LEAD] >= _CLEAR_LEAD
        found = found | (_WHOLE_WAVE if checks.pistons and not counted else 0)
    flags[problem, frame], reliable[problem, frame] = found, found == 0


class Verdict:
    """Writes the wavefronts of the problems that have just ended, with all that is known of their errors."""

    def __init__(self, errors: ErrorBars, trail: Trail, out: dict[str, Array]) -> None:
        self.errors, self.level = errors, errors.evidence.newton.level
        self.given = (
            (trail.misfits, trail.apart),
            errors.wavefronts,
            _checks(self.level.fit, errors.evidence.tests.promised),
            (out["flags"], out["reliable"]),
        )

    def steps(self, count: int) -> list[Step]:
        level, grid = self.level, (count, self.level.fit.setup.frames)
        conclude = level.space.bind(
            _conclude, grid, level.evaluation.active, level.fit.unknowns, *self.given, lanes=32
        )
        return [*self.errors.steps(count), conclude]

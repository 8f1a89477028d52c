"""Pistons of more than a wave.

At one wavelength a segment that is a whole wave off makes the same images. In a band it does not, but each
whole wave is a minimum of its own. So when the search has ended, each piston is tried a wave higher and a
wave lower. Where one gains, the fit goes on from there.
"""

from typing import NamedTuple

import numpy as np

from phasediv.device import Array, formula
from phasediv.device import maths as m
from phasediv.solver.model import search_state as at
from phasediv.solver.model.fit import Fit
from phasediv.solver.setup import Setup
from phasediv.solver.terms.term import Floats

_MOST_SWEEPS = 8
_MODEL_SHARE = 0.1  # of the cost beyond the noise: a lead that what the model lacks could bring about


def held_sums(setup: Setup) -> Floats:
    """(count, J) those of `Basis.unseen`, orthonormal in the unknowns."""
    return np.asarray(np.linalg.qr((setup.basis.unseen[1] / setup.basis.rms).T).Q.T)


def settling(setup: Setup) -> Floats:
    """(J, J) takes those sums out of the unknowns, by a change that no image shows."""
    unseen, held = setup.basis.unseen[0] * setup.basis.rms, held_sums(setup)
    return np.asarray(np.eye(len(setup.basis)) - unseen.T @ np.linalg.solve(held @ unseen.T, held))


class Waves(NamedTuple):
    """`periods` (J,) are in the unknowns, and `pistons` their columns. `settling` is (J, J)."""

    periods: Array
    pistons: Array
    settling: Array
    trials: int

    @classmethod
    def of(cls, fit: Fit) -> Waves | None:
        setup, table = fit.setup, fit.space.table
        if not (setup.fit_modes and (pistons := np.flatnonzero(setup.basis.periods)).size):
            return None
        ratios, weights = np.transpose(setup.views[0].optics.spectrum)
        periods = setup.basis.periods * setup.basis.rms / (weights @ (1 / ratios))
        trials = 2 * len(pistons) * (len(ratios) > 1 and setup.frames == 1)
        return cls(table(periods), table(pistons, np.int32), table(settling(setup)), trials)


@formula
def within_a_wave(x: Array, other: Array, j: int, waves: Waves | None) -> float:
    """x[j] − other[j]; for a piston, against the first and within half a wave. `other` may be None."""
    apart = x[j] if other is None else x[j] - other[j]
    if waves is not None and waves.periods[j] > 0.0:
        first = waves.pistons[0]
        turns = apart / waves.periods[j] - (
            0.0 if other is None else (x[first] - other[first]) / waves.periods[first]
        )
        apart = (turns - m.rint(turns)) * waves.periods[j]
    return float(apart)


@formula
def try_next(x: Array, last: Array, state: Array, waves: Waves) -> bool:
    """By one lane, once `judge` has seen a trial. Says whether a sweep through the pistons has ended."""
    number = int(state[at.TRIAL]) - 1
    if number == 0:
        state[at.WAVE_LEAD], state[at.JUMPED] = m.inf if waves.trials else 0.0, 0.0
    elif state[at.ACCEPTED] > 0.0:
        state[at.JUMPED] = 1.0
    else:
        misfit = max(state[at.MISFIT], 1.0)
        lead = (state[at.RISE] - _MODEL_SHARE * state[at.COST] * (1.0 - 1.0 / misfit)) / misfit
        state[at.WAVE_LEAD] = min(state[at.WAVE_LEAD], lead)
    for frame in range(len(x)):
        for j in range(len(waves.periods) if waves.trials == 0 else 0):
            last[frame, j] = within_a_wave(last[frame], None, j, waves)
        for p in range(last.shape[1]):
            x[frame, p] = last[frame, p]
        for i in range(len(waves.periods) if number == waves.trials else 0):
            x[frame, i] = 0.0
            for j in range(len(waves.periods)):
                x[frame, i] += waves.settling[i, j] * last[frame, j]
    state[at.TRIAL], state[at.RUN_STEPS] = number + 2 if number < waves.trials else 0, 1.0
    if number < waves.trials:
        j = waves.pistons[number // 2]
        x[0, j] += waves.periods[j] * (1 - 2 * (number % 2))
        return False
    state[at.SWEEPS] += 1.0
    if state[at.JUMPED] > 0.0 and state[at.SWEEPS] >= _MOST_SWEEPS:
        state[at.WAVE_LEAD], state[at.JUMPED] = 0.0, 0.0
    return True

"""Uneven light in the pupil: Zernike polynomials in the logarithm of its amplitude.

Noll 2 to 6 make any Gaussian beam. The rest come in with the finest terms.
"""

from functools import partial

import numpy as np

from phasediv.device import formula
from phasediv.device import maths as m
from phasediv.optics.zernike import zernike_values
from phasediv.solver.setup import Setup
from phasediv.solver.terms.term import (
    AMPLITUDE,
    DETAIL,
    INSTRUMENT,
    Floats,
    Light,
    Own,
    Parameter,
    Sample,
    Scales,
    SumOfMaps,
    measured,
    significant,
)

_NOLL = {INSTRUMENT: range(2, 7), DETAIL: range(7, 16)}
_SPREADS = {INSTRUMENT: 0.06, DETAIL: 0.03}


def amplitude_of(values: Floats, x: Floats, y: Floats) -> Floats:
    """(..., N) factor on the amplitude at N points of the unit disc, from (..., 14) values."""
    return np.asarray(np.exp(values @ zernike_values(range(2, 2 + values.shape[-1]), x, y)))


@formula
def _derivative(own: Own, j: int, at: Sample) -> complex:
    amplitude: complex = m.cplx(own.table[j, at.n], 0.0)
    return amplitude


class Illumination(SumOfMaps):
    name = "illumination"
    unit = "RMS of log amplitude"
    largest = 2.0
    summed, derivative = AMPLITUDE, staticmethod(_derivative)

    def parameters(self, setup: Setup) -> list[Parameter]:
        return [Parameter(f"Noll {j}", _SPREADS[self.level]) for j in _NOLL[self.level]]

    def maps(self, light: Light) -> Floats:
        return light.grid.sample(partial(zernike_values, _NOLL[self.level]))

    def sentence(self, values: Floats, sigma: Floats, scales: Scales) -> str:
        span = 4 * np.sqrt(3)  # of the log of the intensity, in one unit of Noll 4
        size, noise = float(np.linalg.norm(values)), float(np.linalg.norm(sigma))
        # Noise alone adds up to a size, and takes one of so many parameters past two error bars.
        if not (significant(size, noise) or (abs(values) > 3 * sigma).any()):
            return f"the light in the pupil is even to within {200 * (size + noise):.1f} % RMS"
        error = float(np.linalg.norm(values * sigma)) / size
        words = f"the light in the pupil varies by {measured(200 * size, 200 * error)} % RMS"
        if significant(values[2], sigma[2]):
            rim = np.exp(span * values[2])
            words += f", and its rim is {measured(rim, rim * span * sigma[2])} times as bright as its centre"
        return words

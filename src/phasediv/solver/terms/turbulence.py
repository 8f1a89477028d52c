"""The turbulence that a burst's modes do not hold: the orders beyond them, and what the highest lack.

It scatters light out of every PSF. On average that multiplies each transfer function by exp(−D / 2), where D
is its structure function: that of Kolmogorov's spectrum from some frequency on. An unknown scene takes up
such a factor, so no fit can find it. It follows from the orders that were fitted, and only the restoration
uses it.

The parameters are its variance in rad², and that first frequency in cycles across the pupil.
"""

from functools import lru_cache
from typing import Any

import numpy as np
from numpy.typing import NDArray

from phasediv.device import formula
from phasediv.device import maths as m
from phasediv.optics import Optics
from phasediv.solver.setup import Setup, View
from phasediv.solver.terms.fine_modes import FINE
from phasediv.solver.terms.term import (
    Floats,
    Frequency,
    Own,
    Owner,
    Parameter,
    Scales,
    Stage,
    Term,
    measured,
    significant,
    value,
)

TURBULENCE = "turbulence"
BEYOND_ONE_CYCLE = 0.0863  # rad² at D = r₀: 0.0229 k^(−11/3), summed from one cycle across the pupil on
_REACH, _SAMPLES = 4.0, 128  # cycles of the first frequency, beyond which the phase is uncorrelated


@lru_cache(maxsize=1)
def _structure() -> Floats:
    """D / 2 over the variance, against the distance in cycles."""
    from scipy.special import j0

    shares = (np.arange(2000) + 0.5) / 2000  # of the variance, which lies beyond each frequency
    angles = 2 * np.pi * np.outer(np.linspace(0, _REACH, _SAMPLES + 1), shares**-0.6)
    return np.append(1 - j0(angles).mean(axis=1)[:-1], 1.0)


def passed(parameters: Floats, axis: NDArray[Any]) -> Floats:
    """(..., 1, row, column) factor on transfer functions, whose axes have these frequencies in cut-offs."""
    variance, first = np.moveaxis(parameters, -1, 0)[..., None, None, None]
    cycles, places = first * np.hypot(axis[:, None], axis), np.linspace(0, _REACH, _SAMPLES + 1)
    return np.asarray(np.exp(-variance * np.interp(cycles, places, _structure())))


def fried_parameter(optics: Optics, strength: Any) -> Any:
    """r₀ in metres for a D / r₀, or None where the pixels are not known on the sky."""
    if optics.wavelength and optics.pixel_size and optics.pixel_unit == "rad":
        return optics.wavelength / (optics.sampling * optics.pixel_size * strength)
    return None


@formula
def _forward(own: Own, at: Frequency) -> float:
    cycles = value(own, 1) * at.sampling * m.sqrt(at.down * at.down + at.across * at.across)
    place = min(max(cycles * (_SAMPLES / _REACH), 0.0), _SAMPLES - 1e-3)
    below, above = own.table[int(place)], own.table[int(place) + 1]
    return float(m.exp(-value(own, 0) * (below + (place - int(place)) * (above - below))))


class Turbulence(Term):
    name = TURBULENCE
    unit = "D/r0, rad RMS"
    stage = Stage.TRANSFER
    forward = staticmethod(_forward)
    scenes = ("extended",)
    fitted, lasting = False, False

    def owners(self, setup: Setup) -> list[Owner]:
        return [Owner()] if setup.turbulent and FINE not in setup.fixed else []

    def parameters(self, setup: Setup) -> list[Parameter]:
        return [Parameter("variance", 1e3), Parameter("first frequency", 1e3)]

    def free_frames(self, setup: Setup) -> NDArray[np.bool_]:
        return np.zeros(setup.frames + 1, bool)

    def table(self, setup: Setup, view: View) -> Floats:
        return _structure() * setup.phase_ratio(view) ** 2

    def to_user(self, values: Floats, scales: Scales) -> Floats:
        variance, first = np.moveaxis(np.maximum(values, 0), -1, 0)
        return np.stack([first * (variance / BEYOND_ONE_CYCLE) ** 0.6, np.sqrt(variance)], axis=-1)

    def sentence(self, values: Floats, sigma: Floats, scales: Scales) -> str:
        if not significant(values[0], sigma[0]):
            return ""
        words = f"the turbulence has D/r0 = {measured(values[0], sigma[0])}"
        if r0 := fried_parameter(scales.optics, values[0]):
            words += f", so r0 = {measured(100 * r0, 100 * r0 * sigma[0] / values[0])} cm"
        return f"{words}; {values[1]:.2f} rad RMS of it is not fitted, but allowed for"

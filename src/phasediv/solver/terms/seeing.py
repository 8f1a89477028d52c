"""The seeing in a star's long exposure, by Fried's transfer function exp(−3.44 (f · D / r₀)^(5/3)).

f is in units of the cut-off. The parameter is (D / r₀)^(5/3), along which the image has a slope.
"""

import numpy as np

from phasediv.device import formula
from phasediv.device import maths as m
from phasediv.solver.setup import Setup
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

_FWHM = 0.976  # of the seeing disc, in λ / r₀
_MOST_SHARPENING = 2.0  # as a logarithm; below zero the parameter only has to be led back


@formula
def _derivative(own: Own, j: int, at: Frequency) -> float:
    squared = at.sampling * at.sampling * (at.down * at.down + at.across * at.across)
    return float(-3.44 * m.exp(m.log(max(squared, 1e-20)) * (5.0 / 6.0)))


@formula
def _forward(own: Own, at: Frequency) -> float:
    return float(m.exp(min(value(own, 0) * _derivative(own, 0, at), _MOST_SHARPENING)))


class Seeing(Term):
    name = "seeing"
    unit = "D/r0"
    stage = Stage.TRANSFER
    forward, derivative, response = (
        staticmethod(_forward),
        staticmethod(_derivative),
        staticmethod(_derivative),
    )
    width = 1
    scenes = ("point",)
    positive, late, lasting = True, True, False

    def owners(self, setup: Setup) -> list[Owner]:
        return [] if setup.views[0].optics.pixel_unit == "m" else [Owner()]

    def parameters(self, setup: Setup) -> list[Parameter]:
        return [Parameter("strength", 4.0)]

    def to_user(self, values: Floats, scales: Scales) -> Floats:
        return np.maximum(values, 0) ** 0.6

    def sentence(self, values: Floats, sigma: Floats, scales: Scales) -> str:
        if not significant(values[0], sigma[0]):
            return ""
        words, optics = f"the seeing has D/r0 = {measured(values[0], sigma[0])}", scales.optics
        if optics.pixel_size is None:
            return words
        width = _FWHM * optics.sampling * np.degrees(optics.pixel_size) * 3600
        return f"{words}, or {measured(width * values[0], width * sigma[0])} arcsec FWHM"

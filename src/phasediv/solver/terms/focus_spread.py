"""A spread of focus within each image: a bead's depth, a shake along the axis, or a focus for each colour.

Each image is the mean of two, to either side of its focus. The parameter is the variance of the defocus,
along which it has a slope.
"""

from phasediv.device import formula
from phasediv.device import maths as m
from phasediv.optics import Zernike
from phasediv.solver.setup import Setup
from phasediv.solver.terms.term import (
    Floats,
    Light,
    Own,
    Owner,
    Parameter,
    Sample,
    Scales,
    SquaredSize,
    Stage,
    measured,
    significant,
    value,
)

_FEWEST_PLANES = 10
_LEAST = 0.01  # radians RMS: the slope is the two sides' difference, so they never quite meet


@formula
def _defocus(own: Own) -> float:
    return float(m.sqrt(max(value(own, 0), _LEAST * _LEAST)))


@formula
def _forward(own: Own, at: Sample) -> complex:
    phase: complex = m.cplx(0.0, at.side * _defocus(own) * own.table[0, at.n])
    return phase


@formula
def _derivative(own: Own, j: int, at: Sample) -> complex:
    shape = own.table[0, at.n]
    if at.side == 0.0:
        parts: complex = m.cplx(0.0, shape) if j else m.cplx(-0.5 * shape * shape, 0.0)
        return parts
    phase: complex = m.cplx(0.0, at.side * shape * (0.5 / _defocus(own)))
    return phase


class FocusSpread(SquaredSize):
    name = "focus_spread"
    unit = "rad RMS of defocus"
    stage = Stage.PUPIL
    forward, derivative = staticmethod(_forward), staticmethod(_derivative)
    incoherent, lasting = True, False
    scenes = ("point",)

    def owners(self, setup: Setup) -> list[Owner]:
        # In a shorter stack of a real bead, it helps the pupil's rim to mimic a halo.
        return [Owner()] if setup.views[0].channels >= _FEWEST_PLANES else []

    def parameters(self, setup: Setup) -> list[Parameter]:
        return [Parameter("defocus", 0.2**2)]

    def maps(self, light: Light) -> Floats:
        return Zernike([4]).sample(light.grid) / light.ratio

    def sentence(self, values: Floats, sigma: Floats, scales: Scales) -> str:
        if not significant(values[0], sigma[0]):
            return ""
        return f"within each image the focus is spread by {measured(values[0], sigma[0])} rad RMS of defocus"

"""Gaussian blur, by its covariance in square pixels: of each channel, and of a star that shakes.

An unknown scene takes up whatever blurs all channels, so a channel's is counted from the first's.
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
    separate_cameras,
    strongest_channel,
    value,
)

_MOST_SHARPENING = 5.0  # as a logarithm; beyond the cut-off it would blow rounding up


@formula
def _derivative(own: Own, j: int, at: Frequency) -> float:
    product = at.down * at.down if j == 0 else at.across * at.across if j == 1 else 2.0 * at.down * at.across
    return -2.0 * m.pi * m.pi * product


@formula
def _forward(own: Own, at: Frequency) -> float:
    exponent = 0.0
    for j in m.unrolled(3):
        exponent += value(own, j) * _derivative(own, j, at)
    return float(m.exp(min(exponent, _MOST_SHARPENING)))


def _width(values: Floats, sigma: Floats) -> str:
    """The RMS along an axis."""
    variance = abs(values[:2].mean())
    return measured(np.sqrt(variance), np.sqrt(variance + sigma[:2].mean()) - np.sqrt(variance))


class _Gaussian(Term):
    unit = "pixels²"
    stage = Stage.TRANSFER
    largest = 100.0
    forward, derivative, response = (
        staticmethod(_forward),
        staticmethod(_derivative),
        staticmethod(_derivative),
    )
    width = 3

    def parameters(self, setup: Setup) -> list[Parameter]:
        variance = (0.2 * setup.views[0].optics.sampling) ** 2
        return [Parameter("down", variance), Parameter("across", variance), Parameter("skew", variance / 2)]


class Blur(_Gaussian):
    name = "blur"

    def owners(self, setup: Setup) -> list[Owner]:
        return separate_cameras(setup, 1)

    def sentence(self, values: Floats, sigma: Floats, scales: Scales) -> str:
        channel, own, errors = strongest_channel(values, sigma)
        how = "more blurred" if own[:2].sum() > 0 else "sharper"
        return f"{channel} is {how} than the first by {_width(own, errors)} pixels RMS"


class Jitter(_Gaussian):
    name = "jitter"
    scenes, lasting = ("point",), False

    def sentence(self, values: Floats, sigma: Floats, scales: Scales) -> str:
        if values[:2].sum() < 0:
            return (
                f"the images are sharper than the stated source allows, by {_width(values, sigma)} pixels RMS"
            )
        return f"the source jitters by {_width(values, sigma)} pixels RMS"

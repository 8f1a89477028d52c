"""Light that did not come through the optics: a level and a slope, in units of each channel's noise.

An unknown scene takes up every level, and the first channel's slope.
"""

import numpy as np

from phasediv.device import formula
from phasediv.solver.setup import Setup
from phasediv.solver.terms.term import (
    LIGHT_ACROSS,
    LIGHT_DOWN,
    Floats,
    Own,
    Owner,
    Parameter,
    Pixel,
    Scales,
    Stage,
    Term,
    channels_of,
    measured,
    separate_cameras,
    strongest_channel,
    value,
)


@formula
def _level(own: Own, at: Pixel) -> float:
    return -at.noise * value(own, 0)


@formula
def _along_level(own: Own, j: int, at: Pixel) -> float:
    return -at.noise


@formula
def _slope(own: Own, at: Pixel) -> float:
    return -at.noise * (value(own, 0) * at.down + value(own, 1) * at.across)


@formula
def _along_slope(own: Own, j: int, at: Pixel) -> float:
    return -at.noise * (at.across if j else at.down)


class Background(Term):
    name = "background"
    stage = Stage.DATA
    forward, derivative = staticmethod(_level), staticmethod(_along_level)
    scenes = ("point",)
    width, reported = 1, False

    def owners(self, setup: Setup) -> list[Owner]:
        return channels_of(setup, 0)

    def parameters(self, setup: Setup) -> list[Parameter]:
        return [Parameter("level", 30.0)]


class BackgroundSlope(Term):
    name = "background_slope"
    unit = "counts per pixel"
    stage = Stage.DATA
    forward, derivative = staticmethod(_slope), staticmethod(_along_slope)
    width, lasting = 2, False

    def owners(self, setup: Setup) -> list[Owner]:
        return (
            separate_cameras(setup, 0) or [Owner()] if setup.scene == "point" else separate_cameras(setup, 1)
        )

    def parameters(self, setup: Setup) -> list[Parameter]:
        spread = 3.0 / max(setup.views[0].shape)
        return [
            Parameter("down", spread, profile=LIGHT_DOWN),
            Parameter("across", spread, profile=LIGHT_ACROSS),
        ]

    def to_user(self, values: Floats, scales: Scales) -> Floats:
        noise = np.asarray(scales.noise, float)
        if values.ndim == noise.ndim:
            return np.asarray(values * noise.mean(axis=-1, keepdims=True))
        further = [(0, 0)] * (noise.ndim - 1) + [(0, values.shape[-2] - noise.shape[-1])]
        padded: Floats = np.pad(noise, further, constant_values=np.nan)[..., None]
        counts: Floats = values * padded
        return counts

    def sentence(self, values: Floats, sigma: Floats, scales: Scales) -> str:
        channel, own, errors = strongest_channel(np.nan_to_num(values), np.nan_to_num(sigma))
        return (
            f"the background of {channel} slopes by {measured(np.hypot(*own), errors.max())} counts per pixel"
        )

"""Planes of a stack that are not quite where the stage said: a defocus for each."""

import numpy as np

from phasediv.optics import Zernike
from phasediv.solver.setup import Setup
from phasediv.solver.terms.term import (
    MOST_TESTED,
    Floats,
    Light,
    Owner,
    Parameter,
    Scales,
    SumOfMaps,
    channels_of,
    measured,
)


class FocusSteps(SumOfMaps):
    name = "focus_steps"
    unit = "rad RMS of defocus"
    by_channel, lasting = True, False

    def owners(self, setup: Setup) -> list[Owner]:
        # With fewer planes, the wavefront's own focus and the size of the diversity take these up.
        planes = channels_of(setup, 0)
        return planes if len(setup.views) == 1 and 4 <= len(planes) <= MOST_TESTED else []

    def parameters(self, setup: Setup) -> list[Parameter]:
        return [Parameter("defocus", 0.05)]

    def maps(self, light: Light) -> Floats:
        return Zernike([4]).sample(light.grid) / light.ratio

    def sentence(self, values: Floats, sigma: Floats, scales: Scales) -> str:
        size = measured(np.sqrt(np.mean(values**2)), np.mean(sigma) / np.sqrt(len(values)))
        return f"the planes are off their stated places by {size} rad RMS of defocus"

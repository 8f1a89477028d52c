"""A central obscuration that was not stated. The parameter is its area, along which the field has a slope.

A point of shadow looks too little like a disc for a test to find one. So below the smallest usual size the
disc stays as wide and turns translucent, taking away the same part of the field. A search without it ends
in a wrong minimum that other terms then fill, so the search itself tries it.
"""

import numpy as np

from phasediv.device import formula
from phasediv.device import maths as m
from phasediv.solver.setup import Setup
from phasediv.solver.terms.term import (
    SEARCH,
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

_DARK = 1e-3
_SMALLEST = 0.15**2


@formula
def _lit_share(own: Own, at: Sample) -> tuple[float, float]:
    """Of a sample, and its slope. The table holds the areas at which the shadow reaches and covers it."""
    reached, covered, area = own.table[0, at.n], own.table[1, at.n], value(own, 0)
    shaded = min(max((max(area, _SMALLEST) - reached) / (covered - reached), 0.0), 1.0)
    share = 1.0 - shaded * min(area / _SMALLEST, 1.0)
    slope = shaded / _SMALLEST if area < _SMALLEST else 1.0 / (covered - reached) if shaded > 0.0 else 0.0
    return max(share, _DARK), -slope if share > _DARK else 0.0


@formula
def _forward(own: Own, at: Sample) -> complex:
    amplitude: complex = m.cplx(m.log(_lit_share(own, at)[0]), 0.0)
    return amplitude


@formula
def _derivative(own: Own, j: int, at: Sample) -> complex:
    share, slope = _lit_share(own, at)
    amplitude: complex = m.cplx(slope / share, 0.0)
    return amplitude


class Obscuration(SquaredSize):
    name = "obscuration"
    unit = "of the diameter"
    stage = Stage.PUPIL
    largest = 0.9
    forward, derivative = staticmethod(_forward), staticmethod(_derivative)
    late = True

    def level_in(self, setup: Setup) -> int:
        return SEARCH if setup.calibrates and self.name not in setup.fixed else self.level

    def owners(self, setup: Setup) -> list[Owner]:
        return [] if any(view.optics.obscuration for view in setup.views) else [Owner()]

    def parameters(self, setup: Setup) -> list[Parameter]:
        return [Parameter("diameter", 0.06)]

    def maps(self, light: Light) -> Floats:
        radius, half = np.hypot(light.grid.x, light.grid.y), np.mean(light.grid.step) / 2
        return np.asarray(np.array([np.maximum(radius - half, 0), radius + half]) ** 2)

    def sentence(self, values: Floats, sigma: Floats, scales: Scales) -> str:
        if not significant(values[0], sigma[0]):
            return ""
        share = measured(100 * values[0], 100 * sigma[0])
        return f"a central obscuration covers {share} % of the pupil's diameter"

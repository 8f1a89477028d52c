"""A bead, as a uniform disc. The parameter is its diameter squared, along which the image has a slope.

A bead's blur passes for a large aberration, so it is fitted from the first step, and dropped if absent.
"""

from functools import cache

import numpy as np

from phasediv.device import formula
from phasediv.device import maths as m
from phasediv.solver.setup import Setup, View
from phasediv.solver.terms.term import (
    Floats,
    Frequency,
    Own,
    Parameter,
    Scales,
    SquaredSize,
    Stage,
    measured,
    significant,
    value,
)

_STEP, _ENTRIES = 0.05, 4096  # of the table, along π · diameter · frequency
_NEAR_ZERO = 1e-4


@formula
def _disc(own: Own, at: Frequency) -> tuple[float, float]:
    """The disc's transfer function, never quite zero, and its slope."""
    squared = m.pi * m.pi * (at.down * at.down + at.across * at.across)
    place = min(m.sqrt(max(value(own, 0), 0.0) * squared) / _STEP, _ENTRIES - 2.0)
    n = int(place)
    share = (place - n) * (place + n) / (2 * n + 1)  # along u², in which it begins as a straight line
    passed = own.table[0, n] + share * (own.table[0, n + 1] - own.table[0, n])
    slope = own.table[1, n] + share * (own.table[1, n + 1] - own.table[1, n])
    passed += min(value(own, 0), 0.0) * squared * slope  # below zero it goes straight on
    return passed if abs(passed) > _NEAR_ZERO else _NEAR_ZERO, slope * squared


@formula
def _forward(own: Own, at: Frequency) -> float:
    return _disc(own, at)[0]


@formula
def _derivative(own: Own, j: int, at: Frequency) -> float:
    passed, slope = _disc(own, at)
    return slope / passed


class SourceSize(SquaredSize):
    name = "source_size"
    unit = "pixels"
    stage = Stage.TRANSFER
    forward, derivative, response = (
        staticmethod(_forward),
        staticmethod(_derivative),
        staticmethod(_derivative),
    )
    width = 1
    scenes = ("point",)

    def parameters(self, setup: Setup) -> list[Parameter]:
        return [Parameter("diameter", (1.2 * setup.views[0].optics.sampling) ** 2)]

    @cache  # noqa: B019
    def table(self, setup: Setup, view: View) -> Floats:
        """2 J₁(u) / u, and its derivative along u²."""
        from scipy.special import j1, jv

        u = np.maximum(np.arange(_ENTRIES) * _STEP, 1e-4)
        return np.array([2 * j1(u) / u, -jv(2, u) / u**2])

    def sentence(self, values: Floats, sigma: Floats, scales: Scales) -> str:
        if not significant(values[0], sigma[0]):
            given = scales.source_diameter
            return f"the source is too small to measure, where you gave {given:.3g} pixels" if given else ""
        size, optics = f"{measured(values[0], sigma[0])} pixels", scales.optics
        if optics.pixel_size is not None and optics.pixel_unit == "m":
            size += (
                f" ({measured(1e9 * optics.pixel_size * values[0], 1e9 * optics.pixel_size * sigma[0])} nm)"
            )
        return f"the source is {size} across"

"""Other point sources near the one that is fitted, which are seen through the same wavefront.

Each has a brightness, as a share of the source's, and an offset from it in pixels.
"""

import numpy as np

from phasediv.device import formula
from phasediv.device import maths as m
from phasediv.solver.setup import NEIGHBOURS, Setup
from phasediv.solver.terms.term import Floats, Frequency, Own, Parameter, Scales, Stage, Term, measured, value

MOST = 8
BRIGHTNESS, DOWN, ACROSS, EACH = 0, 1, 2, 3  # a neighbour's parameters, and their number


@formula
def phase_of(own: Own, first: int, at: Frequency) -> complex:
    """The spectrum of a unit source at the offset of the neighbour whose parameters begin at `first`."""
    turns = value(own, first + DOWN) * at.down + value(own, first + ACROSS) * at.across
    phase: complex = m.cis(-2.0 * m.pi * turns)
    return phase


@formula
def factor_along(own: Own, j: int, at: Frequency) -> complex:
    """What turns `phase_of` into the spectrum's derivative along parameter j."""
    which = j % EACH
    ramp = -2.0 * m.pi * value(own, j - which) * (at.down if which == DOWN else at.across)
    factor: complex = m.cplx(1.0, 0.0) if which == BRIGHTNESS else m.cplx(0.0, ramp)
    return factor


@formula
def _forward(own: Own, at: Frequency) -> complex:
    total = m.cplx(1.0, 0.0)
    for first in range(0, EACH * MOST, EACH):
        if value(own, first) != 0.0:
            total += value(own, first) * phase_of(own, first, at)
    return total  # type: ignore[no-any-return]


@formula
def _derivative(own: Own, j: int, at: Frequency) -> complex:
    change: complex = phase_of(own, j - j % EACH, at) * factor_along(own, j, at)
    return change


class Neighbours(Term):
    name = NEIGHBOURS
    unit = "for each: share of the source's light, pixels down, pixels across"
    stage = Stage.SCENE
    forward, derivative, response = (
        staticmethod(_forward),
        staticmethod(_derivative),
        staticmethod(_derivative),
    )
    scenes, lasting = ("point",), False

    def is_dormant(self, setup: Setup) -> bool:
        return not setup.crowded

    def parameters(self, setup: Setup) -> list[Parameter]:
        pixels = setup.views[0].optics.sampling
        return [Parameter("brightness", 0.5), Parameter("down", pixels), Parameter("across", pixels)] * MOST

    def sentence(self, values: Floats, sigma: Floats, scales: Scales) -> str:
        found, errors = values.reshape(-1, EACH), sigma.reshape(-1, EACH)
        if not (
            count := np.count_nonzero(found[:, BRIGHTNESS] > np.maximum(3 * errors[:, BRIGHTNESS], 1e-3))
        ):
            return ""
        n = found[:, BRIGHTNESS].argmax()
        which = (
            "a neighbour was fitted, with"
            if count == 1
            else f"{count} neighbours were fitted; the brightest has"
        )
        return (
            f"{which} {measured(found[n, BRIGHTNESS], errors[n, BRIGHTNESS])} times the light, at"
            f" ({found[n, DOWN]:+.1f}, {found[n, ACROSS]:+.1f}) pixels from the source"
        )

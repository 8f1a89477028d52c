"""Light that is scattered out of the PSF into a near and a far halo, as shares of the whole.

An unknown scene takes up the first channel's, so the others' are then counted from it.
"""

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
    significant,
    strongest_channel,
    value,
)

_WIDTHS = (3.0, 8.0)  # λ/D RMS along an axis
_LEAST_KEPT = 0.05


@formula
def _lost(j: int, at: Frequency) -> float:
    """One less a halo's transfer function. Its wings fall exponentially."""
    width = at.sampling * (_WIDTHS[1] if j else _WIDTHS[0])
    fall = 1.0 + (m.pi * width) ** 2 * (at.down * at.down + at.across * at.across)
    return 1.0 - 1.0 / (fall * fall)


@formula
def _forward(own: Own, at: Frequency) -> float:
    return max(1.0 - value(own, 0) * _lost(0, at) - value(own, 1) * _lost(1, at), _LEAST_KEPT)


@formula
def _derivative(own: Own, j: int, at: Frequency) -> float:
    return -_lost(j, at) / _forward(own, at)


class StrayLight(Term):
    name = "stray_light"
    unit = "of the light"
    stage = Stage.TRANSFER
    largest = 0.9
    forward, derivative, response = (
        staticmethod(_forward),
        staticmethod(_derivative),
        staticmethod(_derivative),
    )
    width = 2

    def owners(self, setup: Setup) -> list[Owner]:
        return (
            separate_cameras(setup, 0) or [Owner()] if setup.scene == "point" else separate_cameras(setup, 1)
        )

    def parameters(self, setup: Setup) -> list[Parameter]:
        return [Parameter("near", 0.03), Parameter("far", 0.03)]

    def sentence(self, values: Floats, sigma: Floats, scales: Scales) -> str:
        channel, own, errors = strongest_channel(values, sigma)
        amount, error, where = own.sum(), errors.max(), ""
        if not significant(amount, error):  # the two halos may cancel
            halo = int(abs(own[1]) * errors[0] > abs(own[0]) * errors[1])
            amount, error, where = own[halo], errors[halo], f" into a {('near', 'far')[halo]} halo"
        if not significant(amount, error):
            return ""
        share, more = measured(100 * abs(amount), 100 * error), "more" if amount > 0 else "less"
        if values.ndim > 1 and not sigma[0].any():
            return f"{channel} scatters {share} % {more} of its light{where} than the first"
        if amount < 0:
            return f"{channel} scatters {share} % less of its light{where} than the stated optics would"
        return f"{channel} scatters {share} % of its light{where}"

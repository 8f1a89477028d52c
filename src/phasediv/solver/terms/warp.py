"""Rotation, magnification and shear of a channel against the first.

What the first channel shows at p from the centre, this one shows at p + A p. The parameters are the
entries of A, and the image is resampled with a windowed sinc, which leaves its detail and noise alone.
"""

import numpy as np

from phasediv.device import Array, formula
from phasediv.device import maths as m
from phasediv.solver.setup import Setup, View
from phasediv.solver.terms.term import (
    DETAIL_ACROSS,
    DETAIL_DOWN,
    Floats,
    Frequency,
    Own,
    Owner,
    Parameter,
    Pixel,
    Scales,
    Stage,
    Term,
    measured,
    separate_cameras,
    significant,
    strongest_channel,
    value,
)

_TAPS, _PHASES, _KAISER = 8, 64, 4.5
_BEFORE = _TAPS // 2 - 1  # taps before the pixel
# From the entries (yy, yx, xy, xx) to degrees from +x toward +y, and percent.
_TO_USER = (
    np.array([[0, 1, -1, 0], [1, 0, 0, 1], [-1, 0, 0, 1], [0, 1, 1, 0]])
    / 2
    * [[180 / np.pi], [100], [100], [100]]
)


def _kernel(offsets: Floats) -> Floats:
    taper = np.i0(_KAISER * np.sqrt(np.maximum(1 - (2 * offsets / _TAPS) ** 2, 0)))
    weights: Floats = np.sinc(offsets) * taper
    return np.asarray(weights / weights.sum(axis=-1, keepdims=True))


# The kernel's slope at whole pixels, from 1 to 4 away.
_SLOPES = tuple((_kernel(np.arange(_TAPS, dtype=np.float64) - _BEFORE - 1e-5)[_BEFORE + 1 :] / 1e-5).tolist())


@formula
def _taps(table: Array, position: float) -> tuple[float, ...]:
    phase = (position - m.floor(position)) * _PHASES
    row = min(int(phase), _PHASES - 1)
    below, above = table[row], table[row + 1]
    return tuple(below[j] + (phase - row) * (above[j] - below[j]) for j in m.unrolled(_TAPS))


@formula
def _forward(own: Own, at: Pixel) -> float:
    down = value(own, 0) * at.down + value(own, 1) * at.across
    across = value(own, 2) * at.down + value(own, 3) * at.across
    top, left = at.y + int(m.floor(down)) - _BEFORE, at.x + int(m.floor(across)) - _BEFORE
    (rows, columns), sums, total = at.image.shape, m.local(_TAPS), 0.0
    for j in m.unrolled(_TAPS):
        sums[j] = 0.0
    weights = _taps(own.table, down)
    for i in m.unrolled(_TAPS):
        row, weight = at.image[min(max(top + i, 0), rows - 1)], weights[i]
        if 0 <= left <= columns - _TAPS:  # then a CPU takes the row as one vector
            for j in m.unrolled(_TAPS):
                sums[j] += weight * row[left + j]
        else:
            for j in m.unrolled(_TAPS):
                sums[j] += weight * row[min(max(left + j, 0), columns - 1)]
    along = _taps(own.table, across)
    for j in m.unrolled(_TAPS):
        total += along[j] * sums[j]
    return float(total - at.image[at.y, at.x])


@formula
def _derivative(own: Own, j: int, at: Pixel) -> float:
    image, slope = at.corrected, 0.0
    inside = (min(at.y, image.shape[0] - 1 - at.y) >= len(_SLOPES)) & (
        min(at.x, image.shape[1] - 1 - at.x) >= len(_SLOPES)
    )
    if inside:
        for n in m.unrolled(len(_SLOPES)):
            down, across = (n + 1) * (1 - j // 2), (n + 1) * (j // 2)
            slope += _SLOPES[n] * (image[at.y + down, at.x + across] - image[at.y - down, at.x - across])
    return slope * (at.across if j % 2 else at.down)


@formula
def _response(own: Own, j: int, at: Frequency) -> complex:
    """That of a shift, which each parameter's profile then spreads over the field."""
    ramp: complex = m.cplx(0.0, -2.0 * m.pi * (at.across if j >= 2 else at.down))
    return ramp


class Warp(Term):
    name = "warp"
    unit = "degrees, %, %, %"
    labels = ("rotation", "magnification", "stretch", "shear")
    stage = Stage.DATA
    largest = 0.2
    forward, derivative, response = staticmethod(_forward), staticmethod(_derivative), staticmethod(_response)
    scenes = ("extended",)
    width = 4

    def owners(self, setup: Setup) -> list[Owner]:
        return separate_cameras(setup, 1)

    def parameters(self, setup: Setup) -> list[Parameter]:
        profiles = (DETAIL_DOWN, DETAIL_ACROSS) * 2
        return [
            Parameter(name, 0.005, profile=each) for name, each in zip(self.labels, profiles, strict=True)
        ]

    def table(self, setup: Setup, view: View) -> Floats:
        return _kernel(np.arange(_TAPS) - _BEFORE - np.linspace(0, 1, _PHASES + 1)[:, None])

    def to_user(self, values: Floats, scales: Scales) -> Floats:
        return np.asarray(values @ _TO_USER.T)

    def from_user(self, values: Floats, scales: Scales) -> Floats:
        return np.asarray(values @ np.linalg.inv(_TO_USER).T)

    def sentence(self, values: Floats, sigma: Floats, scales: Scales) -> str:
        channel, own, errors = strongest_channel(values, sigma)
        size = "magnified" if own[1] > 0 else "shrunk"
        parts = [
            f"{verb} by {measured(amount, error)}{unit}"
            for verb, amount, error, unit in (
                ("turned", own[0], errors[0], "°"),
                (size, abs(own[1]), errors[1], " %"),
                ("stretched", own[2], errors[2], " %"),
                ("sheared", own[3], errors[3], " %"),
            )
            if significant(amount, error)
        ]
        if not parts:
            return ""
        listed = " and ".join(filter(None, (", ".join(parts[:-1]), parts[-1])))
        return f"{channel} is {listed} against the first"

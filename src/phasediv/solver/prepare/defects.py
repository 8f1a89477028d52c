"""Telling a fault of the detector from light.

No optics can make a feature one pixel wide, so a pixel or a line that stands far out of its neighbours
is a fault. A star is not: its neighbours differ among themselves nearly as much as it does from them.
"""

import math

from phasediv.device import Array, formula
from phasediv.device import maths as m

HUGE = 1e30  # fill values, and what would overflow a sum
_ONE_SIDED = 20.0  # on the border any steep slope looks like a peak
_SPIKE = 6.0  # standard deviations


def sharpness_of(sampling: float) -> float:
    """An Airy core stands 1.8 spans above its neighbours at two pixels per λ/D, and 9 at one."""
    return float(max(1.5, 3.0 * (2 / sampling) ** 2.2))


def peaking_of(sampling: float) -> float:
    """An Airy core, nearly exp(−π² r² / 4), over the mean of its eight neighbours."""
    return math.exp(1.5 * (math.pi / 2 / sampling) ** 2)


@formula
def _reflected(image: Array, y: int, x: int) -> float:
    return float(image[min(abs(y), 2 * image.shape[0] - 2 - y), min(abs(x), 2 * image.shape[1] - 2 - x)])


@formula
def _stands_out(image: Array, y: int, x: int, high: int, wide: int, noise: float, sharpness: float) -> bool:
    """Against the ring around it, or where `high` or `wide` is 2, against both sides of a line through it.

    The highest and lowest neighbour are not counted, so that two faults cannot hide each other.
    """
    value, highest, upper, lowest, lower = image[y, x], -HUGE, -HUGE, HUGE, HUGE
    for down in range(-high, high + 1):
        for across in range(-wide, wide + 1):
            other = _reflected(image, y + down, x + across)
            beside = down != 0 if high > wide else across != 0 if wide > high else down != 0 or across != 0
            if beside and abs(other) < HUGE:
                upper, highest = max(upper, min(highest, other)), max(highest, other)
                lower, lowest = min(lower, max(lowest, other)), min(lowest, other)
    span = abs(upper - lower)
    if min(y, image.shape[0] - 1 - y) == 0 or min(x, image.shape[1] - 1 - x) == 0:
        span *= 1.0 if value <= 0.0 else _ONE_SIDED
    hot = value - upper > sharpness * span + _SPIKE * noise
    # A defocused star can be dark in the middle, but the pixels around the dip then differ too.
    dead = (
        lower - value
        > (0.5 if value == 0.0 else 0.6 * sharpness if value < 0.1 * lower else sharpness) * span
        + _SPIKE * noise
    )
    return bool(hot or dead)


@formula
def _peaks(image: Array, y: int, x: int, down: int, across: int, noise: float) -> bool:
    """A quick test along one axis, which nearly all pixels fail."""
    before = image[y, x] - _reflected(image, y - down, x - across)
    after = image[y, x] - _reflected(image, y + down, x + across)
    return bool(min(before, after) > _SPIKE * noise or max(before, after) < -_SPIKE * noise)


@formula
def is_defect(image: Array, y: int, x: int, noise: float, sharpness: float) -> bool:
    upright, level = _peaks(image, y, x, 0, 1, noise), _peaks(image, y, x, 1, 0, noise)
    if not (upright or level):
        return False
    for shape in m.unrolled(3):
        tried = shape == 0 or (upright if shape == 1 else level)
        if tried and _stands_out(image, y, x, 1 + shape // 2, 1 + shape % 2, noise, sharpness):
            return True
    return False


@formula
def at_ceiling(image: Array, y: int, x: int, noise: float, peaking: float) -> float:
    """What stands for a saturated pixel, by the most light that its neighbours allow it.

    Far more than its value makes it infinite, and far less a fault, NaN. Otherwise noise took it to the
    ceiling. It is then the mean of what lies above that, for a Gaussian with the neighbours' scatter and
    the centre that a parabola through them has.
    """
    value, unit, total, squares, parabola = image[y, x], max(noise, 1e-30), 0.0, 0.0, 0.0
    for down in range(-1, 2):
        for across in range(-1, 2):
            other = _reflected(image, y + down, x + across)
            above = (other - value) / unit if abs(other) < HUGE else 0.0
            total, squares = total + above, squares + above * above
            parabola += above * (0.5 if down * across == 0 else -0.25)
    lost = peaking * total / 8.0 + (peaking - 1.0) * value / unit
    variance = max(squares - total * total / 8.0, 0.0) / 7.0
    excess = 0.5 * (parabola + m.sqrt(parabola * parabola + 8.0 / m.pi * variance))
    return float(m.inf if lost > _SPIKE else value + unit * excess if lost >= -_SPIKE else m.nan)


@formula
def is_clipped(image: Array, y: int, x: int) -> bool:
    """For a pixel of +∞, which calibration writes for a saturated one: whether it has such a neighbour."""
    sides = max(_reflected(image, y, x - 1), _reflected(image, y, x + 1))
    return max(sides, max(_reflected(image, y - 1, x), _reflected(image, y + 1, x))) == m.inf

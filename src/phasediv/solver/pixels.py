"""Which pixels can be believed.

A pixel is left out if it is masked, not finite, saturated, or stands out from its neighbours by more
than the optics could make it. In `Pixels.clean` a lone one is NaN, which its neighbours can stand in
for, and a saturated one is infinite, which they cannot.
"""

import numpy as np

from phasediv.device import Array, Step, formula, map_kernel, team_kernel
from phasediv.device import maths as m
from phasediv.solver.formulas import strip_rows
from phasediv.solver.setup import View
from phasediv.solver.workspace import Workspace, strips_of

_HUGE = 1e30  # fill values, and what would overflow a sum
_SPIKE = 6.0  # standard deviations
_PLATEAU = 4.0  # pixels at the very maximum that make it a saturation level
_ROOT_OF_NORMAL = 0.822  # mean of √|z| for a standard normal z
_FILL_REACH = 24

# The sums of `Pixels.survey`, and then the values of `Pixels.levels`.
_COUNT, _ROUGHNESS, _CONTRAST, _PEAK, _AT_PEAK, _GOOD, _SUM = 0, 1, 2, 3, 4, 5, 6
MEAN, UNIT, BAD = 0, 1, 2


@map_kernel
def _apply_mask(problem: int, image: int, y: int, x: int, mask: Array, raw: Array) -> None:
    if mask[problem, image, y, x]:
        raw[problem, image, y, x] = _HUGE


@team_kernel
def _survey(problem: int, image: int, strip: int, raw: Array, survey: Array) -> None:
    """Means of square roots measure noise and contrast, since a few wild pixels barely move them."""
    rows, columns = raw.shape[2], raw.shape[3]
    first, height = strip_rows(strip, survey.shape[2], rows - 1)
    count, roughness, contrast, peak, at_peak = 0.0, 0.0, 0.0, -_HUGE, 0.0
    for row, x in m.spread(height, columns - 1):
        y = first + row
        value, far = raw[problem, image, y, x], raw[problem, image, (y + rows // 2) % rows, x]
        twist = value - raw[problem, image, y, x + 1] - raw[problem, image, y + 1, x]
        twist += raw[problem, image, y + 1, x + 1]
        usable = abs(twist) < 0.5 * _HUGE and abs(value) < _HUGE and abs(far) < _HUGE
        count += 1.0 if usable else 0.0
        roughness += m.sqrt(0.5 * abs(twist)) if usable else 0.0
        contrast += m.sqrt(abs(value - far)) if usable else 0.0
        peak = value if value > peak and value < _HUGE else peak
    peak = m.team_max(peak)
    for row, x in m.spread(height, columns - 1):
        at_peak += 1.0 if raw[problem, image, first + row, x] == peak else 0.0
    count, roughness = m.team_sum(count), m.team_sum(roughness)
    contrast, at_peak = m.team_sum(contrast), m.team_sum(at_peak)
    if m.lane() == 0:
        survey[problem, image, strip, _COUNT] = count
        survey[problem, image, strip, _ROUGHNESS] = roughness
        survey[problem, image, strip, _CONTRAST] = contrast
        survey[problem, image, strip, _PEAK] = peak
        survey[problem, image, strip, _AT_PEAK] = at_peak


@formula
def _over_strips(survey: Array, problem: int, image: int, which: int) -> float:
    total = 0.0
    for strip in range(m.lane(), survey.shape[2], m.lanes()):
        total += survey[problem, image, strip, which]
    return m.team_sum(total)


@formula
def _deviation(survey: Array, problem: int, image: int, which: int) -> float:
    root = _over_strips(survey, problem, image, which) / max(
        _over_strips(survey, problem, image, _COUNT), 1.0
    )
    return root * root / (_ROOT_OF_NORMAL * _ROOT_OF_NORMAL)


@formula
def _plateau(survey: Array, problem: int, image: int) -> float:
    """The maximum, if so many pixels have it that they must have been clipped."""
    peak, count = -_HUGE, 0.0
    for strip in range(m.lane(), survey.shape[2], m.lanes()):
        peak = max(peak, survey[problem, image, strip, _PEAK])
    peak = m.team_max(peak)
    for strip in range(m.lane(), survey.shape[2], m.lanes()):
        count += (
            survey[problem, image, strip, _AT_PEAK] if survey[problem, image, strip, _PEAK] == peak else 0.0
        )
    return peak if m.team_sum(count) >= _PLATEAU else _HUGE


@formula
def _is_spike(raw: Array, problem: int, image: int, y: int, x: int, noise: float, sharpness: float) -> bool:
    """The highest and lowest neighbour are not counted, so that two bad pixels cannot hide each other."""
    value = raw[problem, image, y, x]
    highest, high, lowest, low = -_HUGE, -_HUGE, _HUGE, _HUGE
    for row in range(max(y - 1, 0), min(y + 2, raw.shape[2])):
        for column in range(max(x - 1, 0), min(x + 2, raw.shape[3])):
            other = raw[problem, image, row, column]
            if abs(other) < _HUGE and (row != y or column != x):
                high, highest = max(high, min(highest, other)), max(highest, other)
                low, lowest = min(low, max(lowest, other)), min(lowest, other)
    span = abs(high - low)
    # A star's neighbours differ among themselves, and light cannot dig a hole one pixel wide.
    hot = value - high > sharpness * span + _SPIKE * noise
    dead = low - value > (0.5 if value < 0.5 * low else 2.0) * span + _SPIKE * noise
    return hot or dead


@team_kernel
def _clean(
    problem: int, image: int, strip: int, raw: Array, saturation: float, sharpness: float, survey: Array,
    clean: Array,
) -> None:  # fmt: skip
    rows, columns = raw.shape[2], raw.shape[3]
    noise = _deviation(survey, problem, image, _ROUGHNESS)
    ceiling = min(saturation, _plateau(survey, problem, image) if noise > 0.0 else _HUGE)
    first, height = strip_rows(strip, survey.shape[2], rows)
    good, total = 0.0, 0.0
    for row, x in m.spread(height, columns):
        y = first + row
        value = raw[problem, image, y, x]
        across = value - 0.5 * (
            raw[problem, image, y, abs(x - 1)] + raw[problem, image, y, x + 1 if x + 1 < columns else x - 1]
        )
        if not abs(value) < _HUGE:
            value = m.inf if value == m.inf else m.nan
        elif not abs(across) < 0.5 * _SPIKE * noise and _is_spike(
            raw, problem, image, y, x, noise, sharpness
        ):
            value = m.nan
        elif value >= ceiling:
            value = m.inf
        else:
            good += 1.0
            total += value
        clean[problem, image, y, x] = value
    good, total = m.team_sum(good), m.team_sum(total)
    if m.lane() == 0:
        survey[problem, image, strip, _GOOD] = good
        survey[problem, image, strip, _SUM] = total


@team_kernel
def _level(problem: int, image: int, survey: Array, pixels: float, levels: Array) -> None:
    good = _over_strips(survey, problem, image, _GOOD)
    mean = _over_strips(survey, problem, image, _SUM) / max(good, 1.0)
    unit = max(_deviation(survey, problem, image, _CONTRAST), 1e-5 * abs(mean))
    if m.lane() == 0:
        levels[problem, image, MEAN] = mean
        levels[problem, image, UNIT] = unit if unit > 1e-35 else 1.0
        levels[problem, image, BAD] = pixels - good


@formula
def filled(clean: Array, levels: Array, problem: int, image: int, y: int, x: int) -> float:
    """A pixel less the mean, in the image's unit. A bad one is drawn from the nearest good ones."""
    mean, value = levels[problem, image, MEAN], clean[problem, image, y, x]
    if not m.isfinite(value):
        total, weight = 0.0, 0.01
        for side in range(4):
            down, across = (side % 2) * (side - 2), (1 - side % 2) * (side - 1)
            for distance in range(1, _FILL_REACH):
                row, column = y + down * distance, x + across * distance
                if row < 0 or column < 0 or row >= clean.shape[2] or column >= clean.shape[3]:
                    break
                if m.isfinite(clean[problem, image, row, column]):
                    total += (clean[problem, image, row, column] - mean) / distance
                    weight += 1.0 / distance
                    break
        value = mean + total / weight
    return float((value - mean) / levels[problem, image, UNIT])


class Pixels:
    """The images of one view.

    Attributes
    ----------
    raw, mask, clean : (problem, image, rows, columns)
        The engine fills the first two.
    levels : (problem, image, 3)
        The mean, a unit near the contrast that keeps squares in range, and the count of bad pixels.
    """

    def __init__(self, space: Workspace, view: View, frames: int) -> None:
        self.space, self.view = space, view
        self.images = frames * view.channels
        self.raw = space.array(self.images, *view.shape)
        self.mask = space.array(self.images, *view.shape, dtype=np.uint8) if view.masked else None
        self.clean = space.array(self.images, *view.shape)
        self.survey = space.array(self.images, strips_of(view.shape), 7)
        self.levels = space.array(self.images, 3)

    def steps(self) -> list[Step]:
        view, bind = self.view, self.space.bind
        # An Airy core stands 1.8 spans above its neighbours at two pixels per λ/D, and 9 at one.
        sharpness = max(1.5, 3.0 * (2 / view.optics.sampling) ** 2.2)
        limits = (min(view.saturation, _HUGE), sharpness)
        return [
            *([bind(_apply_mask, self.raw.shape, self.mask, self.raw)] if view.masked else []),
            bind(_survey, self.survey.shape[:3], self.raw, self.survey),
            bind(_clean, self.survey.shape[:3], self.raw, *limits, self.survey, self.clean),
            bind(
                _level, self.survey.shape[:2], self.survey, float(np.prod(view.shape)), self.levels, lanes=32
            ),
        ]

"""Which pixels can be believed.

A pixel is left out if it is masked, not finite, saturated or a fault of the detector. In `Pixels.clean`
it is then NaN, which its neighbours can stand in for, or if saturated infinite, which they cannot.
In a faint image it is the noise that reaches the ceiling. Such a pixel is kept: a hole would hide the star.
"""

import numpy as np

from phasediv.device import Array, Step, formula, map_kernel, team_kernel
from phasediv.device import maths as m
from phasediv.optics.grid import disc_quadrature
from phasediv.solver.model.formulas import deviation_of, log_size, strip_rows
from phasediv.solver.model.workspace import Workspace, strips_of
from phasediv.solver.prepare.defects import HUGE, at_ceiling, is_clipped, is_defect, peaking_of, sharpness_of
from phasediv.solver.result import Doubt
from phasediv.solver.setup import View

_PLATEAU = 4.0  # pixels at the very maximum that can make it a saturation level
_STRIDE = 5  # between the pixels that measure noise and contrast
_FILL_REACH = 24
_MOST_MASKED = 0.3  # share of a frame's pixels
_MASKED, _NO_SIGNAL = int(Doubt.MASKED), int(Doubt.NO_SIGNAL)
_BLANK = 0.1  # of the liveliest frame's contrast
_ALL_NOISE = 0.6  # roughness over contrast; noise alone makes 1 / √2

# The sums of `Pixels.survey`. The first two are sums of logarithms, each followed by its count.
_ROUGHNESS, _CONTRAST, _PEAK, _AT_PEAK, _NEAR_PEAK, _GOOD, _SUM = 0, 2, 4, 5, 6, 7, 8
# The fields of `Pixels.levels`.
MEAN, UNIT, BAD, ROUGHNESS, _LIVELINESS, BORROWED = 0, 1, 2, 3, 4, 5


@map_kernel
def _apply_mask(problem: int, image: int, y: int, x: int, mask: Array, raw: Array) -> None:
    if mask[problem, image, y, x]:
        raw[problem, image, y, x] = m.nan


@team_kernel
def _survey(problem: int, image: int, strip: int, raw: Array, survey: Array) -> None:
    pixels, sums, rows, columns = (
        raw[problem, image],
        survey[problem, image, strip],
        raw.shape[2],
        raw.shape[3],
    )
    first, height = strip_rows(strip, survey.shape[2], rows)
    rough, contrast, peak = m.cplx(0.0, 0.0), m.cplx(0.0, 0.0), -HUGE
    for row, step in m.spread(height, (columns - 1) // _STRIDE):
        y, x = min(first + row, rows - 2), step * _STRIDE + (first + row) % _STRIDE
        if abs(pixels[y, x]) < HUGE:
            rough += log_size(
                0.5 * (pixels[y, x] - pixels[y, x + 1] - pixels[y + 1, x] + pixels[y + 1, x + 1]), 0.4 * HUGE
            )
            contrast += log_size(
                pixels[y, x] - pixels[(y + rows // 2) % rows, (x + columns // 2) % columns], 0.4 * HUGE
            )
    for row, x in m.spread(height, columns):
        peak = max(peak, pixels[first + row, x] if pixels[first + row, x] < HUGE else -HUGE)
    rough, contrast, peak = m.team_sum(rough), m.team_sum(contrast), m.team_max(peak)
    near, at_peak, near_peak = peak - 2.0 * deviation_of(rough), 0.0, 0.0
    for row, x in m.spread(height, columns):
        at_peak += 1.0 if pixels[first + row, x] == peak else 0.0
        near_peak += 1.0 if (pixels[first + row, x] >= near) & (pixels[first + row, x] < peak) else 0.0
    at_peak, near_peak = m.team_sum(at_peak), m.team_sum(near_peak)
    if m.lane() == 0:
        sums[_ROUGHNESS], sums[_ROUGHNESS + 1] = rough.real, rough.imag
        sums[_CONTRAST], sums[_CONTRAST + 1] = contrast.real, contrast.imag
        sums[_PEAK], sums[_AT_PEAK], sums[_NEAR_PEAK] = peak, at_peak, near_peak


@formula
def _two_sums(survey: Array, first: int) -> complex:
    """Two neighbouring sums of one image's (strip, sum) survey."""
    total = m.cplx(0.0, 0.0)
    for strip in range(m.lane(), survey.shape[0], m.lanes()):
        total += m.cplx(survey[strip, first], survey[strip, first + 1])
    value: complex = m.team_sum(total)
    return value


@formula
def _plateau(survey: Array) -> float:
    """The maximum, if more pixels have it than lie just below: they must have been clipped."""
    peak, counts = -HUGE, m.cplx(0.0, 0.0)
    for strip in range(m.lane(), survey.shape[0], m.lanes()):
        peak = max(peak, survey[strip, _PEAK])
    peak = m.team_max(peak)
    for strip in range(m.lane(), survey.shape[0], m.lanes()):
        if survey[strip, _PEAK] == peak:
            counts += m.cplx(survey[strip, _AT_PEAK], survey[strip, _NEAR_PEAK])
    counts = m.team_sum(counts)
    return peak if counts.real >= max(_PLATEAU, counts.imag) else HUGE


@team_kernel
def _clean(
    problem: int,
    image: int,
    strip: int,
    raw: Array,
    saturation: float,
    sharpness: float,
    peaking: float,
    survey: Array,
    clean: Array,
) -> None:
    pixels, noise = raw[problem, image], deviation_of(_two_sums(survey[problem, image], _ROUGHNESS))
    plateau = _plateau(survey[problem, image])
    ceiling = min(saturation, plateau if noise > 0.0 else HUGE)
    first, height = strip_rows(strip, survey.shape[2], raw.shape[2])
    good, total = 0.0, 0.0
    for row, x in m.spread(height, raw.shape[3]):
        y = first + row
        value = pixels[y, x]
        if not abs(value) < HUGE:
            value = m.inf if value == m.inf and is_clipped(pixels, y, x) else m.nan
        elif is_defect(pixels, y, x, noise, sharpness):
            value = m.nan
        elif value >= ceiling:
            value = at_ceiling(pixels, y, x, noise, peaking)
        if abs(value) < HUGE:
            good += 1.0
            total += value
        clean[problem, image, y, x] = value
    good, total = m.team_sum(good), m.team_sum(total)
    if m.lane() == 0:
        survey[problem, image, strip, _GOOD], survey[problem, image, strip, _SUM] = good, total


@team_kernel
def _level(problem: int, image: int, survey: Array, pixels: float, levels: Array) -> None:
    good = _two_sums(survey[problem, image], _GOOD)
    mean, contrast = (
        good.imag / max(good.real, 1.0),
        deviation_of(_two_sums(survey[problem, image], _CONTRAST)),
    )
    roughness = deviation_of(_two_sums(survey[problem, image], _ROUGHNESS))
    if m.lane() == 0:
        own, unit = levels[problem, image], max(contrast, 1e-5 * abs(mean))
        own[MEAN], own[UNIT], own[BAD] = mean, unit if unit > 1e-35 else 1.0, pixels - good.real
        own[ROUGHNESS], own[_LIVELINESS], own[BORROWED] = roughness / own[UNIT], contrast, 0.0


@team_kernel
def _choose_lender(problem: int, channels: int, levels: Array, lender: Array) -> None:
    """A burst is measured against its first frame. If that is blank, the liveliest one stands in."""
    most, place = liveliest(levels[problem], channels), m.inf
    for frame in range(m.lane(), levels.shape[1] // channels, m.lanes()):
        if levels[problem, frame * channels, _LIVELINESS] == most:
            place = min(place, m.real(frame * channels))
    first = int(m.team_min(place))
    first = first if levels[problem, 0, _LIVELINESS] < _BLANK * most else 0
    m.barrier()
    if m.lane() == 0:
        lender[problem] = first
        for k in range(channels if first else 0):
            for field in range(_LIVELINESS):
                levels[problem, k, field] = levels[problem, first + k, field]
            levels[problem, k, BORROWED] = 1.0


@formula
def liveliest(levels: Array, channels: int) -> float:
    """By a team: the most contrast in the first image of any of a problem's frames."""
    most = 0.0
    for frame in range(m.lane(), len(levels) // channels, m.lanes()):
        most = max(most, levels[frame * channels, _LIVELINESS])
    return float(m.team_max(most))


@formula
def is_lost(level: Array, most: float) -> bool:
    """Whether an image is only noise, or nothing, in a burst whose `liveliest` frame is far more."""
    noisy = level[ROUGHNESS] == 0.0 or level[ROUGHNESS] > _ALL_NOISE
    return bool(noisy and level[_LIVELINESS] < _BLANK * most and level[BORROWED] == 0.0)


@map_kernel
def _borrow(problem: int, k: int, y: int, x: int, lender: Array, clean: Array) -> None:
    if lender[problem] > 0:
        clean[problem, k, y, x] = clean[problem, lender[problem] + k, y, x]


@team_kernel
def _find_repeats(team: int, levels: Array, pairs: Array, channels: int, repeated: Array) -> None:
    """Noise makes any two exposures differ, in their mean and in their roughness."""
    first = m.inf
    for problem, n in m.spread(levels.shape[0], levels.shape[1] // channels * pairs.shape[0]):
        frame, pair = n // pairs.shape[0] * channels, pairs[n % pairs.shape[0]]
        one, other = levels[problem, frame + pair[0]], levels[problem, frame + pair[1]]
        if (
            one[ROUGHNESS] > 0.0
            and one[ROUGHNESS] == other[ROUGHNESS]
            and one[MEAN] == other[MEAN]
            and one[UNIT] == other[UNIT]
        ):
            first = min(first, m.real(n % pairs.shape[0]))
    first = m.team_min(first)
    if m.lane() == 0:
        repeated[0] = int(first) if first < m.inf else -1


@map_kernel
def _note_doubts(problem: int, frame: int, levels: Array, pixels: float, doubts: Array) -> None:
    channels, bad = levels.shape[1] // doubts.shape[1], 0.0
    for k in range(channels):
        bad += levels[problem, frame * channels + k, BAD]
    blank = levels[problem, frame * channels, BORROWED] > 0.0
    doubts[problem, frame] = (_MASKED if bad > _MOST_MASKED * pixels * channels else 0) + (
        _NO_SIGNAL if blank else 0
    )


@map_kernel
def _count_bad(problem: int, levels: Array, masked: Array) -> None:
    total = 0
    for image in range(levels.shape[1]):
        total += int(levels[problem, image, BAD])
    masked[problem] = total


def unlike_pairs(view: View) -> list[tuple[int, int]]:
    """The channels that must differ. Among several, two on either side of a flawless focus need not."""
    phases = view.diversity.evaluate(*disc_quadrature(4)[:2])
    products = phases @ phases.T
    apart = np.add.outer(products.diagonal(), products.diagonal()) - 2 * (
        abs(products) if len(phases) > 2 else products
    )
    return [(int(k), int(other)) for k, other in np.argwhere(np.triu(apart > 1e-4))]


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
    levels : (problem, image, 6)
        The mean, a unit near the contrast that keeps squares in range, the count of bad pixels, the
        typical pixel-to-pixel noise in that unit, the contrast itself, and whether the image was blank and
        has been replaced.
    """

    def __init__(self, space: Workspace, view: View, frames: int, repeated: Array) -> None:
        self.space, self.view, self.repeated = space, view, repeated
        self.unlike = unlike_pairs(view)
        self.images = frames * view.channels
        self.raw = space.array(self.images, *view.shape)
        self.mask = space.array(self.images, *view.shape, dtype=np.uint8) if view.masked else None
        self.clean = space.array(self.images, *view.shape)
        self.survey = space.array(self.images, strips_of(view.shape), 9)
        self.levels = space.array(self.images, 6)
        self.lender = space.array(dtype=np.int32)

    def checks(self, doubts: Array) -> list[Step]:
        """After `steps`. `repeated` is then the place in `unlike` of two channels with one image, or −1."""
        bind, view, pairs = self.space.bind, self.view, self.space.table(self.unlike or [(0, 0)], np.int32)
        return [
            bind(_note_doubts, doubts.shape, self.levels, float(np.prod(view.shape)), doubts),
            *(
                [bind(_find_repeats, (1,), self.levels, pairs, view.channels, self.repeated)]
                if self.unlike
                else []
            ),
        ]

    def count_bad(self, masked: Array) -> Step:
        return self.space.bind(_count_bad, masked.shape, self.levels, masked)

    def steps(self) -> list[Step]:
        view, bind, count = self.view, self.space.bind, self.space.capacity
        limits = (
            min(view.saturation, HUGE),
            sharpness_of(view.optics.sampling),
            peaking_of(view.optics.sampling),
        )
        steps = [
            *([bind(_apply_mask, self.raw.shape, self.mask, self.raw)] if view.masked else []),
            bind(_survey, self.survey.shape[:3], self.raw, self.survey, lanes=128),
            bind(_clean, self.survey.shape[:3], self.raw, *limits, self.survey, self.clean),
            bind(
                _level, self.survey.shape[:2], self.survey, float(np.prod(view.shape)), self.levels, lanes=32
            ),
        ]
        if self.images > view.channels:
            steps += [
                bind(_choose_lender, (count,), view.channels, self.levels, self.lender, lanes=32),
                bind(_borrow, (count, view.channels, *view.shape), self.lender, self.clean),
            ]
        return steps

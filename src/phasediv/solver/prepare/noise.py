"""Each image's noise, its brightness against the others, and whether it holds any signal.

Beyond the cut-off there is only noise. But registering or resampling an image damps that noise, most of
all in the corners of the spectrum. Where the zones out there disagree, the noise is taken from further
in, as the power that the image does not share with its neighbour in the stack.
"""

import math
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from phasediv.device import Array, Step, formula, team_kernel
from phasediv.device import maths as m
from phasediv.solver.model.fit import Fit, Unknowns
from phasediv.solver.model.formulas import frame_of, spectrum_of, strip_rows
from phasediv.solver.model.workspace import strips_of
from phasediv.solver.prepare.pixels import BORROWED, ROUGHNESS, UNIT
from phasediv.solver.prepare.trend import trend_variance
from phasediv.solver.prepare.window import Window
from phasediv.solver.result import Doubt
from phasediv.solver.scenes.extended.geometry import Geometry
from phasediv.solver.terms.layout import GAIN

_QUIETEST = 1e-3  # of the contrast: the model is no better than this, however clean the images
_SIGNIFICANT = 8.0  # standard deviations of pure noise's power
_LIKELY = 3.0  # the same, for a frame of a burst that is known to hold signal
_NO_SIGNAL = int(Doubt.NO_SIGNAL)
_UNEVEN = 1.3  # ratio between zones, beyond chance, that shows resampling
_ROUGHEST = 6.0  # noise over the typical difference of neighbours; more is light from bright stars
_LEAST_OWN = 0.1  # share of the ring's power
_WIDEST_GAIN = 13.0  # its logarithm

# Zones of frequency. `_SHARED` is no zone, but the sum of cross-products over `_RING`.
_CORNER, _DIAGONAL, _ALONG_Y, _ALONG_X, _RING, _LOW, _LOWEST, _SHARED = 0, 1, 2, 3, 4, 5, 6, 7
_ZONES = 8
# After the zones: the power in `_LOWEST` with the trend put back, and the most that the noise can be.
_LARGEST, _CEILING = 8, 9


def _zones(geometry: Geometry, cutoff: float) -> NDArray[np.uint8]:
    """(rows // 2 + 1, columns) zone of each frequency, or `_ZONES` for none."""
    (rows, columns), sampling = geometry.padded, geometry.sampling
    down = np.arange(rows // 2 + 1, dtype=np.float32)[:, None] * np.float32(sampling / rows)
    across = abs(np.fft.fftfreq(columns).astype(np.float32) * np.float32(sampling))
    radius, lowest = np.hypot(down, across), max(0.03, 2.1 * max(geometry.frequency_steps))
    outer = radius / np.float32(cutoff)
    rim = (outer > 0.92) & (outer < 1.07) & (sampling > 1.85 * cutoff)
    wanted = {
        _ALONG_Y: rim & (across < 0.4 * down),
        _ALONG_X: rim & (down < 0.4 * across),
        _DIAGONAL: (outer > 1.07) & (outer < 1.2) & (sampling > 1.85 * cutoff),
        # Coarse pixels leave no frequency free of signal; the corners have least.
        _CORNER: (radius > min(1.07 * cutoff, 0.62 * sampling)) & (outer < 1.42),
        _LOWEST: (radius > 0) & (radius < lowest),
        _LOW: (radius > 0) & (radius < 0.25),
        _RING: (outer > 0.55) & (outer < 0.65),
    }
    return np.select(list(wanted.values()), list(map(np.uint8, wanted)), np.uint8(_ZONES))


@team_kernel
def _measure(problem: int, image: int, strip: int, tapered: Array, zones: Array, sums: Array) -> None:
    first, height = strip_rows(strip, sums.shape[2], zones.shape[0])
    other = image - 1 if image > 0 else min(1, sums.shape[1] - 1)
    totals = m.local(_ZONES)
    for zone in m.unrolled(_ZONES):
        totals[zone] = 0.0
    for row, x in m.spread(height, zones.shape[1]):
        y, here = first + row, int(zones[first + row, x])
        if here < _ZONES:
            value = spectrum_of(tapered, problem, image, y, x)
            for zone in m.unrolled(_SHARED):
                totals[zone] += m.abs2(value) if here == zone else 0.0
            if here == _RING and other != image:
                # Two steps away the noise is new, but the images' relative phase is still the same.
                beside = (x + 2) % zones.shape[1]
                near = spectrum_of(tapered, problem, image, y, beside) * m.conj(
                    spectrum_of(tapered, problem, other, y, beside)
                )
                cross = value * m.conj(spectrum_of(tapered, problem, other, y, x))
                totals[_SHARED] += (cross * m.conj(near)).real
    for zone in m.unrolled(_ZONES):
        total = m.team_sum(totals[zone])
        if m.lane() == 0:
            sums[problem, image, strip, zone] = total


@team_kernel
def _average(
    problem: int,
    image: int,
    sums: Array,
    counts: Array,
    squares: Array,
    trend: Array,
    levels: Array,
    pixels: float,
    means: Array,
    area: Array,
) -> None:
    """Powers as variances of a pixel."""
    weight = 0.0
    for strip in range(m.lane(), squares.shape[1], m.lanes()):
        weight += squares[problem, strip]
    weight = max(m.team_sum(weight), 1.0)
    for zone in range(m.lane(), _ZONES, m.lanes()):
        total = 0.0
        for strip in range(sums.shape[2]):
            total += sums[problem, image, strip, zone]
        mean = total / (max(counts[zone], 1.0) * weight)
        means[problem, image, zone] = mean / weight if zone == _SHARED else mean
        if zone == _LOWEST:
            means[problem, image, _CEILING] = (_ROUGHEST * levels[problem, image, ROUGHNESS]) ** 2
            means[problem, image, _LARGEST] = mean + trend_variance(trend[problem, image]) * pixels / (
                2.0 * counts[zone]
            )
    if m.lane() == 0 and image == 0:
        area[problem] = weight


@formula
def _variance(means: Array, image: int, counts: Array, fill: float, most_damping: float) -> float:
    """`means` is (image, zone)."""
    own, other = means[image], image - 1 if image > 0 else min(1, means.shape[0] - 1)
    beyond = counts[_CORNER] + counts[_DIAGONAL]
    variance = (own[_CORNER] * counts[_CORNER] + own[_DIAGONAL] * counts[_DIAGONAL]) / max(beyond, 1.0)
    chance = 5.0 * m.sqrt((1.0 / max(counts[_DIAGONAL], 1.0) + 1.0 / max(counts[_CORNER], 1.0)) / fill)
    if own[_DIAGONAL] > own[_CORNER] * (_UNEVEN + chance):
        highest = max(own[_DIAGONAL], max(own[_ALONG_Y], own[_ALONG_X]))
        unshared = max(
            own[_RING] - max(own[_SHARED], 0.0) / max(means[other, _RING], 1e-20), _LEAST_OWN * own[_RING]
        )
        variance = max(variance, min(max(highest, min(unshared, highest * most_damping)), own[_CEILING]))
    return max(variance, _QUIETEST * _QUIETEST)


@formula
def _largest_features(
    means: Array, levels: Array, image: int, counts: Array, fill: float, most_damping: float
) -> float:
    """The log of their amplitude in counts. Blur leaves them nearly alone, so it measures the gain."""
    noise = _variance(means, image, counts, fill, most_damping)
    return float(0.5 * m.log(max(means[image, _LARGEST] - noise, noise)) + m.log(levels[image, UNIT]))


class _Found(NamedTuple):
    """Those of `Noise`."""

    level: Array
    gain: Array
    brightness: Array
    contrast: Array
    fill: Array


@formula
def _significance(
    zones: Array, frame: int, channels: int, counts: Array, fill: float, damping: float
) -> float:
    """Standard deviations by which the low frequencies stand above the noise, in a frame's faintest image."""
    least, low = m.inf, counts[_LOW] + counts[_LOWEST]
    for image in range(frame * channels, (frame + 1) * channels):
        power = (zones[image, _LOW] * counts[_LOW] + zones[image, _LOWEST] * counts[_LOWEST]) / low
        least = min(
            least, (power / _variance(zones, image, counts, fill, damping) - 1.0) * m.sqrt(low * fill)
        )
    return float(least)


@formula
def _threshold(zones: Array, channels: int, led: bool, counts: Array, fill: float, damping: float) -> float:
    """The significance that a frame needs. It is less where the frames together leave no doubt.

    A frame whose place and light are known needs none, unless the others show that it was lost.
    """
    frames, total, likely, plain = zones.shape[0] // channels, 0.0, 0.0, 0.0
    for frame in range(m.lane(), frames, m.lanes()):
        own = _significance(zones, frame, channels, counts, fill, damping)
        total += own
        likely, plain = likely + (1.0 if own > _LIKELY else 0.0), plain + (1.0 if own > _SIGNIFICANT else 0.0)
    total, likely, plain = m.team_sum(total), m.team_sum(likely), m.team_sum(plain)
    if led:
        return _LIKELY if 2.0 * plain >= frames else -m.inf
    return (
        _LIKELY if 2.0 * likely > frames and total > _SIGNIFICANT * m.sqrt(m.real(frames)) else _SIGNIFICANT
    )


@formula
def holds_signal(unknowns: Unknowns, problem: int, frame: int) -> bool:
    """In the first view. A blank first frame has borrowed another's images, and does not."""
    return bool(unknowns.signal[problem, frame] > 0.0 and unknowns.doubts[problem, frame] & _NO_SIGNAL == 0)


@team_kernel
def _calibrate(
    problem: int,
    means: Array,
    counts: Array,
    area: Array,
    levels: Array,
    columns: Array,
    pixels: float,
    most_damping: float,
    view: int,
    seen: Array,
    out: _Found,
    unknowns: Unknowns,
) -> None:
    channels, zones, own = columns.shape[0] - 1, means[problem], levels[problem]
    rules = (counts, area[problem] / pixels, most_damping)
    first_noise = m.sqrt(_variance(zones, 0, *rules)) * own[0, UNIT]
    first, needed = (
        _largest_features(zones, own, 0, *rules),
        _threshold(zones, channels, seen is not None, *rules),
    )
    leading = 0.0  # Where the first camera shows nothing at all, another's frames are still restored.
    for frame in range(m.lane(), 0 if seen is None else unknowns.x.shape[1], m.lanes()):
        leading += unknowns.signal[problem, frame]
    leading = m.team_sum(leading)
    for frame in range(m.lane(), zones.shape[0] // channels, m.lanes()):
        x, lit = (
            unknowns.x[problem, frame_of(seen, frame)],
            _significance(zones, frame, channels, *rules) > needed,
        )
        if seen is None:
            for kind in range(GAIN):
                x[columns[channels, kind]] = 0.0
            x[columns[channels, GAIN]] = _clipped(
                _largest_features(zones, own, frame * channels, *rules) - first
            )
            # The first frame is what the others are measured against, so it stays.
            kept = lit or frame == 0
        else:
            kept = lit and (leading == 0.0 or holds_signal(unknowns, problem, seen[frame]))
            for image in range(frame * channels, (frame + 1) * channels):
                kept = kept and own[image, ROUGHNESS] > 0.0 and own[image, BORROWED] == 0.0
        for k in range(channels):
            image, own_gain = frame * channels + k, 0.0
            variance = _variance(zones, image, *rules)
            if columns[k, GAIN] != len(x) - 1:
                own_gain = _clipped(_largest_features(zones, own, k, *rules) - first)
                # A channel has one shift and one gain in all frames, those that it did not see too.
                for row in range(unknowns.x.shape[1] if frame == 0 else 0):
                    for kind in range(GAIN + 1):
                        unknowns.x[problem, row, columns[k, kind]] = own_gain if kind == GAIN else 0.0
            gain = min(max(first_noise / (own[image, UNIT] * m.sqrt(variance)), 1e-6), 1e6) if kept else 0.0
            out.level[problem, image], out.gain[problem, image] = m.sqrt(variance), gain
            out.brightness[problem, image] = gain * m.exp(x[columns[channels, GAIN]] + own_gain)
            out.contrast[problem, image] = 2.0 * zones[image, _LOW] * counts[_LOW] / (pixels * variance)
        if view == 0:
            unknowns.signal[problem, frame] = 1.0 if lit else 0.0
    if m.lane() == 0:
        out.fill[problem] = area[problem] / pixels


@formula
def _clipped(log_gain: float) -> float:
    return min(max(log_gain, -_WIDEST_GAIN), _WIDEST_GAIN)


class Noise:
    """Measures the windowed spectra, and starts the fit's gains.

    Attributes
    ----------
    level : (problem, image)
        The noise, in the unit of `Pixels.levels`.
    gain : (problem, image)
        The factor on each transfer function that makes up for dividing its image by the noise.
        It is zero for the frames of a burst that hold no signal, which takes them out of the fit.
    brightness : (problem, image)
        That factor times the first guess at the fitted gains.
    contrast : (problem, image)
        The variance of the image's middle-sized features, over that of its noise.
    fill : (problem,)
        The window's mean square.
    """

    def __init__(self, fit: Fit, index: int, window: Window) -> None:
        space, geometry, pixels = fit.space, window.geometry, window.registration.pixels
        self.fit, self.index, self.window = fit, index, window
        self.cutoff = 1 / min(ratio for ratio, _ in pixels.view.optics.spectrum)
        zones = _zones(geometry, self.cutoff)
        counts = np.bincount(zones.ravel(), minlength=_ZONES)[:_ZONES]
        counts[_SHARED] = counts[_RING]
        self.zones, self.counts = space.table(zones, np.uint8), space.table(counts)
        self.columns = fit.image_columns(index)
        self.sums = space.array(pixels.images, strips_of(zones.shape), _ZONES)
        self.means = space.array(pixels.images, _ZONES + 2)
        self.level, self.gain, self.brightness, self.contrast = (space.array(pixels.images) for _ in range(4))
        self.area, self.fill = space.array(), space.array()

    def steps(self, tapered: Array, trend: Array) -> list[Step]:
        fit, bind, geometry = self.fit, self.fit.space.bind, self.window.geometry
        # What linear interpolation by half a pixel along both axes does to noise at the cut-off.
        most_damping = math.cos(math.pi * min(self.cutoff / geometry.sampling, 0.5) / math.sqrt(2)) ** -4
        measured = (self.means, self.counts, self.area, self.window.registration.pixels.levels, self.columns)
        rules = (float(math.prod(geometry.padded)), most_damping, self.index, fit.seen[self.index])
        found = _Found(self.level, self.gain, self.brightness, self.contrast, self.fill)
        return [
            bind(_measure, self.sums.shape[:3], tapered, self.zones, self.sums),
            bind(
                _average,
                self.sums.shape[:2],
                self.sums,
                self.counts,
                self.window.squares,
                trend,
                self.window.registration.pixels.levels,
                rules[0],
                self.means,
                self.area,
                lanes=32,
            ),
            bind(_calibrate, self.fill.shape, *measured, *rules, found, fit.unknowns, lanes=32),
        ]

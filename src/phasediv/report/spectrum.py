"""The power spectrum of the residual, and the fringes or filtered noise that it shows."""

import math
from dataclasses import dataclass
from functools import cached_property
from typing import Any

import numpy as np
from numpy.typing import NDArray

from phasediv.limits import MIN_SIDE
from phasediv.solver.result import Result

Floats = NDArray[np.float64]

_MOST_PIXELS, _MOST_FRAMES, _LONGEST_SIDE = 2**21, 8, 512
_RING = (3, 7)  # bins from a peak at which its surroundings are measured
_PROMINENCE = 12  # of a fringe over the top twentieth of its surroundings, which a ridge would fill
_MOST_FRINGES = 3
# (independent frequencies, share of the noise power): pure noise falls so low once in 10⁵ spectra or less.
_NOTCHES = ((6, 0.05), (24, 0.3))
_FALL = (50, 0.5)
_HIGH = 0.45  # cycles a pixel
# Images without noise still hold this much of a scene's contrast, or of a source's flux, at high frequency.
_LEAKAGE, _POINT_LEAKAGE = 2e-4, 2e-6


@dataclass(frozen=True)
class Spectrum:
    """Power over that of the photon noise, as (channel, row, column) in the order of the FFT.

    Where an extended scene is bright it takes up one image's worth of the noise, mostly from the sharpest
    channel. There, only the images themselves can show a notch, or tell which channel has a fringe.

    Attributes
    ----------
    power, of_images
        The residual's, averaged over frames; and the images' own, or NaN.
    cutoff, scene_reach : float
        Cycles a pixel: of the optics, and up to which the scene is fitted.
    samples : (channel,)
        The number of independent values in one frame's spectrum.
    floor : (channel,)
        The power below which there may be no noise at all, as in a simulation.
    """

    power: Floats
    of_images: Floats
    cutoff: float
    scene_reach: float
    samples: Floats
    floor: Floats

    @classmethod
    def of(cls, result: Result, images: NDArray[Any] | None = None) -> Spectrum | None:
        """That of one problem on the host, with its first frame's images; None if it has no residuals."""
        if result.residuals is None or not np.all(result.noise > 0):
            return None
        frames = result.residuals.reshape(-1, *result.residuals.shape[-3:])
        frames = frames[:: math.ceil(len(frames) / _MOST_FRAMES)]
        boxes, noise = _fitted_boxes(frames), result.noise[:, None, None].astype(np.float64)
        planes = np.nan_to_num(np.stack([frames[:, k, *box] for k, box in enumerate(boxes)], 1) / noise)
        if min(planes.shape[2:]) < MIN_SIDE:
            return None
        cutoff = 1 / (result.optics.sampling * min(ratio for ratio, _ in result.optics.spectrum))
        point, of_images = result.flux is not None, np.full(planes.shape[1:], np.nan)
        # The taper is low wherever the solver's own window fades the residual.
        taper = np.outer(*(np.hanning(side + 2)[1:-1] for side in planes.shape[2:]))
        if point:  # Its photon noise changes from pixel to pixel.
            planes /= np.sqrt(np.maximum(smoothed(_twist(planes) ** 2, (7, 7)), 1e-6))
        elif images is not None and images.shape == frames.shape[1:]:
            seen = np.ma.masked_invalid(np.stack([images[k, *box] for k, box in enumerate(boxes)]) / noise)
            seen = (seen - seen.mean(axis=(1, 2), keepdims=True)).filled(0)
            of_images = abs(np.fft.fft2(seen * taper)) ** 2 / (taper**2).sum()
        contrast = 0.0 if result.image is None else result.image[boxes[0]].std()
        leakage = _LEAKAGE * contrast if result.flux is None else _POINT_LEAKAGE * result.flux
        area = np.maximum(((planes != 0) * taper**2).sum(axis=(0, 2, 3), keepdims=True), 1e-9)
        power = (abs(np.fft.fft2(planes * taper)) ** 2 / area).sum(axis=0)
        # Noise that is gathered in a few bright spots has few independent values; its kurtosis counts them.
        squares = (_twist(planes[0]) * taper) ** 2
        samples = 1.5 * squares.sum(axis=(1, 2)) ** 2 / np.maximum((squares**2).sum(axis=(1, 2)), 1e-30)
        return cls(
            power, of_images, cutoff, 0.0 if point else cutoff, samples, (leakage / noise.ravel()) ** 2
        )

    @cached_property
    def frequencies(self) -> Floats:
        """(2, row, column) cycles a pixel along y and x."""
        return np.array(np.meshgrid(*map(np.fft.fftfreq, self.power.shape[1:]), indexing="ij"))

    @cached_property
    def radius(self) -> Floats:
        return np.asarray(np.hypot(*self.frequencies))

    def shown(self) -> dict[str, Floats]:
        """The spectra worth drawing, by title."""
        if len(self.power) > 3:
            return {"Mean of the channels": self.power.mean(axis=0)}
        return {f"Channel {k + 1}": power for k, power in enumerate(self.power)}

    @cached_property
    def fringes(self) -> list[str]:
        """The strongest narrow peaks, in words."""
        pooled, sides = self.power.mean(axis=0), np.array(self.radius.shape)
        down, across = self.frequencies
        tops = np.max([np.roll(pooled, (y - 1, x - 1), (0, 1)) for y, x in np.ndindex(3, 3)], axis=0)
        # Half of the plane mirrors the other, and the lowest frequencies are no pattern.
        half = np.where(down % 0.5 == 0, across % 1 <= 0.5, down > 0)
        clear = np.hypot(down * sides[0], across * sides[1]) > _RING[0] + 1
        # Coarse pixels leave a line of aliased signal along the edges.
        clear &= (self.radius > 0.95 * self.scene_reach) | (np.maximum(abs(down), abs(across)) < _HIGH)
        peaks = np.argwhere((pooled == tops) & half & clear)
        found = _prominence(pooled, peaks)
        strongest = np.argsort(-found)[:_MOST_FRINGES]
        return [self._fringe(peaks[n]) for n in strongest if found[n] > _PROMINENCE]

    def _fringe(self, peak: NDArray[np.intp]) -> str:
        """The centroid of the peak places it between the bins."""
        sides, around = np.array(self.radius.shape), peak + np.argwhere(np.ones((3, 3))) - 1
        weights = self.power.mean(axis=0)[*(around % sides).T]
        down, across = (np.average(around, axis=0, weights=weights) / sides + 0.5) % 1 - 0.5
        angle = round(math.degrees(math.atan2(down, across))) % 180
        direction = {0: "along x", 90: "along y"}.get(angle, f"at {angle}° from x toward y")
        shown = self.power if self.radius[*peak] >= self.scene_reach else self.of_images
        channels = [k for k, own in enumerate(shown) if _prominence(own, peak[None])[0] > _PROMINENCE / 2]
        period = 1 / math.hypot(down, across)
        return f"fringes{self._in(channels)} that repeat every {period:.1f} pixels {direction}"

    @cached_property
    def filtering(self) -> list[str]:
        """Where the noise is missing, in words."""
        found: dict[str, list[int]] = {}
        for channel in range(len(self.power)):
            if signs := self._signs_of_filter(channel):
                found.setdefault(" and ".join(signs), []).append(channel)
        return [f"filtered noise{self._in(channels)}, which {signs}" for signs, channels in found.items()]

    def _signs_of_filter(self, channel: int) -> list[str]:
        samples, speeds = self.samples[channel], abs(self.frequencies)
        pure = self.radius > 1.05 * self.scene_reach
        if samples * pure.mean() < _FALL[0]:
            return []

        def cells(values: Floats, count: int) -> Floats:
            rows, columns = (int(side * math.sqrt(count / samples) / 2 + 0.5) * 2 + 1 for side in pure.shape)
            return smoothed(values, (rows, columns))

        # The noise is compared with itself: the stated level is too high in a dark part of the field, and
        # where a fringe has raised it.
        power = self.power[channel]
        cap = float(np.quantile(power[pure], 0.95))
        capped = power.clip(None, cap)
        level = min(np.quantile(cells(capped * pure, _NOTCHES[1][0])[pure], 0.9), 1.0)
        if not level > self.floor[channel]:
            return []
        outer = self.radius >= self.scene_reach
        y, x = (
            self.power[channel][edge].mean() / level if samples * edge.mean() >= _FALL[0] else 1.0
            for edge in (speeds > _HIGH) & outer
        )
        falls = min(y, x) < _FALL[1]
        direction = " along x" if x < y / 2 else " along y" if y < x / 2 else ""
        # After a fall, the level out there says nothing of the noise further in.
        searched, level = (speeds.max(axis=0) < 0.3, 1.0) if falls else (np.ones_like(outer), level)
        power = np.nan_to_num(np.where(outer, self.power[channel], self.of_images[channel]) / level, nan=1.0)
        notched = any(cells(power, count)[searched].min() < share for count, share in _NOTCHES)
        signs = {f"falls at high frequency{direction}": falls, "has notches": notched}
        return [sign for sign, seen in signs.items() if seen]

    def _in(self, channels: list[int]) -> str:
        if not channels or len(self.power) == 1:
            return ""
        if len(channels) == len(self.power):
            return " in every channel"
        if len(channels) > 4:
            return f" in {len(channels)} channels"
        return f" in channel{'s' * (len(channels) > 1)} {', '.join(str(k + 1) for k in channels)}"


def _fitted_boxes(frames: NDArray[Any]) -> list[tuple[slice, slice]]:
    """Of one size, in the middle of the part of each channel that was fitted; the rest is zero."""
    spans = [[np.flatnonzero(fitted.any(axis=axis)) for axis in (1, 0)] for fitted in abs(frames[0]) > 0]
    ends = [[(span[0], span[-1] + 1) if span.size else (0, 0) for span in both] for both in spans]
    first, last = np.moveaxis(np.array(ends), -1, 0)
    longest = min(_LONGEST_SIDE, math.isqrt(_MOST_PIXELS // math.prod(frames.shape[:2])))
    rows, columns = sides = np.minimum((last - first).max(axis=0), longest)
    corners = np.clip((first + last - sides) // 2, 0, frames.shape[2:] - sides)
    return [(slice(y, y + rows), slice(x, x + columns)) for y, x in corners]


def _prominence(power: Floats, peaks: NDArray[np.intp]) -> Floats:
    """The power at (peak, 2) bins over that of their surroundings, or of the noise if that is more."""
    offsets = np.argwhere(np.ones((2 * _RING[1] + 1,) * 2)) - _RING[1]
    distance = np.hypot(*offsets.T)
    ring = (peaks[:, None] + offsets[(distance >= _RING[0]) & (distance <= _RING[1])]) % power.shape
    own, beside = power[*peaks.T], power[*ring.T]
    level = np.quantile(beside, 0.95, axis=0).clip(1)
    return np.asarray(own / level)


def _twist(planes: Floats) -> Floats:
    """The mixed second difference, which keeps the variance of white noise and drops what is smooth."""
    along = planes - np.roll(planes, 1, -1)
    return np.asarray((along - np.roll(along, 1, -2)) / 2)


def smoothed(planes: Floats, box: tuple[int, int]) -> Floats:
    """The mean in a box of odd sides around each value, wrapping at the edges."""
    for axis, side in zip((-2, -1), box, strict=True):
        sums = planes.take(range(-side // 2, planes.shape[axis] + side // 2), axis, mode="wrap").cumsum(axis)
        planes = (np.delete(sums, np.s_[:side], axis) - np.delete(sums, np.s_[-side:], axis)) / side
    return planes

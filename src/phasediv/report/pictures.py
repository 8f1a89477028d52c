"""The pictures of a result, cut and scaled once for the figure and the report alike."""

import math
from dataclasses import dataclass
from functools import cached_property
from typing import Any

import numpy as np
from matplotlib import colormaps
from numpy.typing import NDArray

from phasediv.io.text import printable
from phasediv.optics import Diversity, PupilGrid, psf, wavefront_map
from phasediv.report.spectrum import smoothed
from phasediv.report.summary import Summary

_MAX_SIDE = 1024  # pixels kept of a larger image
_PSF_REACH = 8  # λ/D from the axis
_PSF_SIZE = 128
_PSF_DECADES = 3.5
_MAX_RESIDUALS = 6
_MAX_CAMERAS = 12
_MAX_PLANES = 5
_SPECTRUM_SIZE = 384
_SPARSE = 20  # how much further than the darkest the brightest pixels lie from the median


@dataclass(frozen=True)
class Picture:
    """An array with its colour scale and its words."""

    title: str
    caption: str
    values: NDArray[Any]
    low: float
    high: float
    colours: str = "gray"
    scale: tuple[str, str] | None = None  # the labels at the ends of a colour bar
    line: NDArray[np.bool_] | None = None  # pixels that are drawn dark
    ground: tuple[int, int, int, int] = (0, 0, 0, 0)  # the colour of NaN

    def rgba(self) -> NDArray[np.uint8]:
        """(rows, columns, 4) colours."""
        span = (self.high - self.low) or 1.0
        pixels = np.asarray(colormaps[self.colours]((self.values - self.low) / span, bytes=True))
        pixels[np.isnan(self.values)] = self.ground
        if self.line is not None:
            pixels[self.line] = (27, 36, 48, 255)
        return pixels


class Pictures:
    """Makes each picture of a summary when it is first asked for."""

    def __init__(self, summary: Summary) -> None:
        self.summary = summary
        self._result = summary.result
        self._point = self._result.position is not None
        self._first_frame = ", first frame" if summary.frames else ""
        self._which = self._first_frame
        if summary.patches:
            self._which = ", frame 0 mean" if summary.frames else ", field mean"

    @cached_property
    def inputs(self) -> list[Picture]:
        """The channel with the least diversity, and the one with the most."""
        if self.summary.images is None:
            return []
        return [
            self._input(channel) for channel in dict.fromkeys([self._by_diversity[0], self._by_diversity[-1]])
        ]

    @cached_property
    def restored(self) -> Picture | None:
        if self._result.image is None:
            return None
        image = self._cut(self._result.image, 0)
        if self._sparse:
            return _glowing("Restored", "", image)
        return Picture("Restored", _contrast(image), image, *self._grey_range)

    @property
    def cameras(self) -> list[Picture]:
        """The restored scenes of further cameras, or some of them, each in its own range."""
        images, pictures = self._result.camera_images, []
        names = self.summary.camera_names
        for n in range(0, len(images), -(-len(images) // _MAX_CAMERAS) or 1):
            step = -(-max(images[n].shape) // _MAX_SIDE)
            image = images[n][::step, ::step]
            low, high = np.nanpercentile(image, (0.2, 99.8))
            title = printable(names[n][:1].upper() + names[n][1:])
            pictures.append(Picture(title, f"mean {np.nanmean(image):,.4g} counts", image, low, high))
        return pictures

    @cached_property
    def through_focus(self) -> list[list[Picture]]:
        """Of a point source: rows of data, model and residual, in some of its planes. Else nothing."""
        result, images = self._result, self.summary.images
        if not self._point:
            return []
        count = len(result.diversity)
        channels = np.unique(np.linspace(0, count - 1, min(count, _MAX_PLANES)).round().astype(int))
        rows: dict[str, list[Picture]] = {"Data": [], "Model": [], "Residual": []}
        for k in channels:
            label = self._label(k).removeprefix("diversity ")
            left = None if result.residuals is None else self._cut(result.residuals[k], k)
            data = None if images is None else self._cut(images[k], k) - np.asarray(result.background)[k]
            if data is None or left is None:
                model = result.psf(2 * self._reach(k) + 1, diversity=result.diversity.channels[k])
                model *= np.asarray(result.flux)[k]
            else:
                model = data - left
            peak = float(_finite(model).max()) or 1.0
            for title, light in (("Data", data), ("Model", model)):
                if light is not None:
                    scaled = np.sqrt(np.maximum(light / peak, 0))
                    rows[title].append(Picture(title, label, scaled, 0, 1, "magma"))
            if left is not None:
                reach = float(np.percentile(abs(_finite(left)), 99.8)) or 1.0
                rows["Residual"].append(
                    Picture("Residual", f"±{reach / peak:.1%} of the peak", left, -reach, reach, "RdBu_r")
                )
        return [row for row in rows.values() if row]

    @cached_property
    def map_error(self) -> Picture | None:
        if self._result.map_sigma is None:
            return None
        values, unit = self._result.map_sigma / self.summary.table.radians, self.summary.table.phase_unit
        top = float(np.nanmax(values))
        return Picture(
            "Error of the map", "one standard error", values, 0, top, "viridis", ("0", f"{top:.3g} {unit}")
        )

    @cached_property
    def wavefront(self) -> Picture:
        (coefficients, basis), unit = self.summary.first_wavefront, self.summary.table.phase_unit
        values = wavefront_map(self.summary.found_optics, coefficients, modes=basis, size=256)
        values /= self.summary.table.radians
        reach = float(np.nanpercentile(abs(values), 99)) or 1.0  # Fine modes are steep at the rim.
        caption = f"{np.nanmax(values) - np.nanmin(values):.3g} {unit} peak to valley{self._which}"
        scale = (f"−{reach:.3g}", f"+{reach:.3g} {unit}")
        return Picture("Wavefront", caption, values, -reach, reach, "RdBu_r", scale)

    @cached_property
    def psf(self) -> Picture:
        return self._psf("Point spread function", self.summary.first_wavefront[0], self._which)

    @cached_property
    def flawless_psf(self) -> Picture:
        return self._psf("The same for flawless optics", 0 * self.summary.first_wavefront[0], "")

    @cached_property
    def amplitude(self) -> Picture | None:
        values, instrument = self._result.amplitude, self._result.instrument
        if values is None and "illumination" in instrument and instrument["illumination"].freed:
            values = instrument.amplitude()
        if values is None:
            return None
        top = float(np.nanmax(values))
        return Picture("Pupil amplitude", "fitted", values, 0, top, "viridis", ("0", f"{top:.3g}"))

    @cached_property
    def residuals(self) -> list[Picture]:
        """Image less model in units of the noise, for channels spread evenly over all."""
        residuals = self._result.residuals
        if residuals is None:
            return []
        planes = residuals[(0,) * (residuals.ndim - 3)]
        pictures = []
        for channel in np.unique(np.linspace(0, len(planes) - 1, _MAX_RESIDUALS).round().astype(int)):
            values = self._cut(planes[channel], channel) / (float(self._result.noise[channel]) or 1.0)
            words = (f"Channel {channel + 1}", self._label(channel))
            reach = max(4, math.ceil(np.percentile(abs(_finite(values)), 99)))
            pictures.append(
                Picture(*words, values, -reach, reach, "RdBu_r", (f"−{reach}", f"+{reach} × noise"))
            )
        return pictures

    @cached_property
    def spectra(self) -> list[Picture]:
        """The residual's power spectrum: of each channel or, where there are many, of all together."""
        spectrum = self.summary.spectrum
        if spectrum is None:
            return []
        # A coarse spectrum is drawn finer, so that the ring of the cut-off is a thin line.
        axis = (np.arange(_SPECTRUM_SIZE) - _SPECTRUM_SIZE // 2) / _SPECTRUM_SIZE
        bins = np.ix_(*(np.round(axis * side).astype(int) % side for side in spectrum.radius.shape))
        ring = abs(np.hypot(axis, axis[:, None]) - spectrum.cutoff) < 0.8 / _SPECTRUM_SIZE
        pictures = []
        for title, power in spectrum.shown().items():
            decades = np.log10(np.maximum(smoothed(power, (3, 3)), 1e-6))[bins]
            words = (title, "±0.5 cycles a pixel; the ring is the cut-off")
            pictures.append(Picture(*words, decades, -2, 2, "RdBu_r", ("0.01", "100 × noise"), ring))
        return pictures

    def _psf(self, title: str, coefficients: NDArray[Any], remark: str) -> Picture:
        optics, basis = self.summary.found_optics, self.summary.first_wavefront[1]
        oversampling = max(1, round(_PSF_SIZE / (2 * _PSF_REACH * optics.sampling)))
        values = psf(optics, coefficients, modes=basis, size=_PSF_SIZE, oversampling=oversampling)
        decades = np.log10(np.maximum(values / values.max(), 1e-12))
        caption = f"{_PSF_SIZE / (oversampling * optics.sampling):.0f} λ/D wide, log scale{remark}"
        return Picture(
            title, caption, decades, -_PSF_DECADES, 0, "magma", (f"{10**-_PSF_DECADES:.2%}", "peak")
        )

    @cached_property
    def _by_diversity(self) -> list[int]:
        strength = (self._result.diversity.sample(PupilGrid.across(16)) ** 2).sum(axis=(1, 2))
        return [int(channel) for channel in np.argsort(strength.round(6), kind="stable")]

    @cached_property
    def _grey_range(self) -> tuple[float, float]:
        """One scale for before and after, so that the gain in contrast is real."""
        image = self._result.image
        if image is None and self.summary.images is not None:
            image = self.summary.images[0]
        return _range(self._cut(np.asarray(image), 0))

    @cached_property
    def _sparse(self) -> bool:
        """Bright spots on a dark ground, such as beads or stars, which one linear scale would hide."""
        images = self.summary.images
        values = _finite(self._cut(np.asarray(self._result.image if images is None else images[0]), 0))
        low, middle, high = np.percentile(values, [1, 50, 99.9])
        return bool(high - middle > _SPARSE * (middle - low))

    def _input(self, channel: int) -> Picture:
        assert self.summary.images is not None
        image, title = self._cut(self.summary.images[channel], channel), f"Channel {channel + 1}"
        if self._sparse:
            return _glowing(title, f"{self._label(channel)}, ", image)
        low, high = self._grey_range
        if channel:  # Its own gain and offset are taken out of the display.
            gain = float(self._result.gain[channel]) or 1.0
            offset = _finite(image).mean() - gain * _finite(self._cut(self.summary.images[0], 0)).mean()
            low, high = low * gain + offset, high * gain + offset
        return Picture(title, f"{self._label(channel)}, {_contrast(image)}".rstrip(", "), image, low, high)

    def _label(self, channel: int) -> str:
        label = printable(self._result.diversity.labels[channel])
        label = label if len(label) <= 28 else f"{label[:27]}…"
        return f"diversity {label}{self._first_frame}"

    def _reach(self, channel: int) -> int:
        """Pixels from a point source that hold its light."""
        optics, alone = self._result.optics, Diversity((self._result.diversity.channels[channel],))
        return math.ceil((alone.reach(optics) + _PSF_REACH) * optics.sampling)

    def _cut(self, image: NDArray[Any], channel: int) -> NDArray[np.float64]:
        """The part worth seeing: the neighbourhood of a point source, or a large scene thinned out."""
        if self._point:
            reach = self._reach(channel)
            centre = np.nan_to_num(np.asarray(self._result.position)[channel]).round().astype(int)
            starts = np.clip(centre - reach, 0, np.maximum(np.array(image.shape) - 2 * reach - 1, 0))
            image = image[tuple(slice(start, start + 2 * reach + 1) for start in starts)]
        step = math.ceil(max(image.shape) / _MAX_SIDE)
        part = np.asarray(image[::step, ::step], np.float64)
        return np.where(np.isfinite(part), part, np.nan)


def _finite(image: NDArray[np.float64]) -> NDArray[np.float64]:
    values = image[np.isfinite(image)]
    return values if values.size else np.zeros(1)


def _range(image: NDArray[np.float64]) -> tuple[float, float]:
    low, high = np.percentile(_finite(image), [0.1, 99.9])
    return float(low), float(high)


def _glowing(title: str, remark: str, image: NDArray[np.float64]) -> Picture:
    roots = np.sqrt(np.maximum(image - np.percentile(_finite(image), 20), 0))
    caption = f"{remark}{image.shape[1]} pixels, root scale"
    return Picture(title, caption, roots, 0.0, float(np.percentile(_finite(roots), 99.99)), "magma")


def _contrast(image: NDArray[np.float64]) -> str:
    values = _finite(image)
    return f"contrast {values.std() / values.mean():.1%}" if values.mean() > 0 else ""

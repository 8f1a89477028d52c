"""The pupil's shape: disc, obscuration, spiders and a user's amplitude map, with area-weighted edges."""

import math
from dataclasses import dataclass

import numpy as np
from numpy.typing import ArrayLike

from phasediv.errors import InputError
from phasediv.optics.grid import disc_cover
from phasediv.optics.maps import as_maps, map_axes
from phasediv.optics.values import Floats, read_only

_FINE = 256  # cells across the pupil, at least, on which overlapping parts are multiplied
_STRAY_LIGHT = 0.005  # share of a map's light that may lie outside its inscribed circle


def as_pupil_map(value: ArrayLike) -> Floats:
    """A user's amplitude map, checked. NaN is dark."""
    pupil = np.nan_to_num(as_maps(value, "pupil", 2))
    side = len(pupil)
    if pupil.shape != (side, side):
        raise InputError(f"pupil takes a square map whose width spans the diameter, not shape {pupil.shape}")
    if pupil.min() < 0 or pupil.max() == 0:
        raise InputError("pupil takes amplitudes of zero or more, some of them above zero")
    light = (pupil / pupil.max()) ** 2
    stray = light[np.hypot(*map_axes(pupil.shape)) > 1 + 1.5 / side].sum() / light.sum()
    if stray > _STRAY_LIGHT:
        raise InputError(
            f"pupil has {stray:.1%} of its light outside the circle that its width spans; set those pixels"
            " to zero, or pad the map and take the wider circle as the diameter"
        )
    return read_only(pupil)


@dataclass(frozen=True)
class Aperture:
    """The parts of a pupil. Lengths are fractions of the diameter and the rotation is in radians."""

    obscuration: float
    spiders: int
    spider_width: float
    rotation: float
    pupil: Floats | None

    def average(self, y_edges: Floats, x_edges: Floats, power: int = 1) -> Floats:
        """The mean of amplitude ** power over each cell of an even grid with these edges."""
        if self.pupil is None and not self.spiders:
            return self._cover(y_edges, x_edges, power)
        parts = [math.ceil(_FINE * (edges[1] - edges[0]) / 2) for edges in (y_edges, x_edges)]
        fine = self._cover(_divide(y_edges, parts[0]), _divide(x_edges, parts[1]), power)
        mean: Floats = fine.reshape(len(y_edges) - 1, parts[0], -1, parts[1]).mean(axis=(1, 3))
        return mean

    def _cover(self, y_edges: Floats, x_edges: Floats, power: int) -> Floats:
        cover = disc_cover(y_edges, x_edges, 1.0)
        if self.pupil is not None:
            # The map brings its own rim; a second soft edge on top of it would shrink the pupil.
            turned = _rotate(self.pupil / self.pupil.max(), self.rotation) ** power
            averaged = _overlaps(y_edges, len(turned)) @ turned @ _overlaps(x_edges, len(turned)).T
            cover = np.where(cover > 0, averaged, 0.0)
        if self.obscuration:
            cover *= 1 - disc_cover(y_edges, x_edges, self.obscuration)
        if self.spiders:
            cover *= 1 - self._shadow(y_edges, x_edges)
        return cover

    def _shadow(self, y_edges: Floats, x_edges: Floats) -> Floats:
        x, y = (x_edges[1:] + x_edges[:-1]) / 2, (y_edges[1:] + y_edges[:-1])[:, None] / 2
        shadow = np.zeros((len(y), len(x)))
        half_width = self.spider_width  # in pupil radii
        for angle in self.rotation + 2 * np.pi * np.arange(self.spiders) / self.spiders:
            cos, sin = math.cos(angle), math.sin(angle)
            along, across = x * cos + y * sin, y * cos - x * sin
            # With a ramp of this width the shares across a vane add up to its area, however thin it is.
            ramp = max((x_edges[1] - x_edges[0]) * abs(sin), (y_edges[1] - y_edges[0]) * abs(cos))
            below_top, below_bottom, outward = (
                np.clip(distance / ramp + 0.5, 0, 1)
                for distance in (half_width - across, -half_width - across, along)
            )
            shadow += (below_top - below_bottom) * outward
        return np.minimum(shadow, 1)


def _divide(edges: Floats, parts: int) -> Floats:
    return np.linspace(edges[0], edges[-1], (len(edges) - 1) * parts + 1, dtype=np.float64)


def _overlaps(edges: Floats, side: int) -> Floats:
    """(cells, side) share of each cell that each pixel of a map takes up, along one axis."""
    pixels = np.linspace(-1, 1, side + 1)
    ends, starts = np.minimum(edges[1:, None], pixels[1:]), np.maximum(edges[:-1, None], pixels[:-1])
    shared = ends - starts
    shares: Floats = np.maximum(shared, 0) / (edges[1] - edges[0])
    return shares


def _rotate(pupil: Floats, angle: float) -> Floats:
    """The map turned from +x toward +y, on pixels fine enough to keep the area of its parts."""
    if not angle:
        return pupil
    side = len(pupil)
    x, y = map_axes((side * math.ceil(2 * _FINE / side),) * 2)
    cos, sin = math.cos(angle), math.sin(angle)
    rows, columns = (
        np.clip(np.floor((source + 1) * side / 2), -1, side).astype(np.intp) + 1
        for source in (y * cos - x * sin, x * cos + y * sin)
    )
    turned: Floats = np.pad(pupil, 1)[rows, columns]
    return turned

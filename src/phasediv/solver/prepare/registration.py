"""Whole-pixel offsets between images, from the correlation of their thumbnails.

Only low frequencies are used: there blur changes no phase, so a defocused image correlates with a
focused one at the true shift. The fit finds the rest.
"""

from typing import NamedTuple

import numpy as np

from phasediv.device import Array, Step, formula, map_kernel, team_kernel
from phasediv.device import maths as m
from phasediv.solver.model.formulas import low_pass, signed, smooth_step
from phasediv.solver.model.grids import fast_side
from phasediv.solver.prepare.pixels import MEAN, UNIT, Pixels

_BAND = 0.07  # of the cut-off
_FARTHEST = 0.25  # of the field


@map_kernel
def _shrink(
    problem: int, image: int, y: int, x: int, clean: Array, levels: Array, factor: int, small: Array
) -> None:
    rows, columns = clean.shape[2] // factor, clean.shape[3] // factor
    total, count = 0.0, 0.0
    if y < rows and x < columns:
        for row in range(y * factor, (y + 1) * factor):
            for column in range(x * factor, (x + 1) * factor):
                value = clean[problem, image, row, column] - levels[problem, image, MEAN]
                total += value if m.isfinite(value) else 0.0
                count += 1.0 if m.isfinite(value) else 0.0
    taper = smooth_step(5.0 * min(y + 0.5, rows - y - 0.5) / rows)
    taper *= smooth_step(5.0 * min(x + 0.5, columns - x - 0.5) / columns)
    small[problem, image, y, x] = m.cplx(
        taper * total / (max(count, 1.0) * levels[problem, image, UNIT]), 0.0
    )


@map_kernel
def _correlate(
    problem: int, link: int, y: int, x: int, small: Array, frames: int, scale: float, correlation: Array
) -> None:
    """The first links are of later frames with the first; the rest of later channels with the first."""
    rows, columns, channels = small.shape[2], small.shape[3], small.shape[1] // frames
    product = m.cplx(0.0, 0.0)
    if link < frames - 1:
        for k in range(channels):
            product += small[problem, (link + 1) * channels + k, y, x] * m.conj(small[problem, k, y, x])
    else:
        for frame in range(frames):
            first = frame * channels
            product += small[problem, first + link - frames + 2, y, x] * m.conj(small[problem, first, y, x])
    down, across = scale * signed(y, rows) / rows, scale * signed(x, columns) / columns
    # Most of the scene's power is divided out, or its largest features would pull the peak toward zero.
    root = m.sqrt(m.sqrt(m.sqrt(m.abs2(product) + 1e-20)))
    correlation[problem, link, y, x] = product * (
        low_pass(down * down + across * across, _BAND) / (root * root * root)
    )


@formula
def _vertex(before: float, peak: float, after: float) -> float:
    return min(max(0.5 * (after - before) / max(2.0 * peak - before - after, 1e-20), -0.5), 0.5)


@team_kernel
def _find_peak(problem: int, link: int, correlation: Array, factor: int, links: Array) -> None:
    rows, columns = correlation.shape[2], correlation.shape[3]
    best, place = -m.inf, 0.0
    for y, x in m.spread(rows, columns):
        near = abs(signed(y, rows)) <= _FARTHEST * rows and abs(signed(x, columns)) <= _FARTHEST * columns
        if near and correlation[problem, link, y, x].real > best:
            best, place = correlation[problem, link, y, x].real, m.real(y * columns + x)
    peak = m.team_max(best)
    place = m.team_min(place if best == peak else m.inf)
    if m.lane() == 0:
        row, column = int(place) // columns, int(place) % columns
        above = correlation[problem, link, (row + rows - 1) % rows, column].real
        left = correlation[problem, link, row, (column + columns - 1) % columns].real
        down = _vertex(above, peak, correlation[problem, link, (row + 1) % rows, column].real)
        across = _vertex(left, peak, correlation[problem, link, row, (column + 1) % columns].real)
        links[problem, link, 0] = int(m.floor(factor * (signed(row, rows) + down) + 0.5))
        links[problem, link, 1] = int(m.floor(factor * (signed(column, columns) + across) + 0.5))


@team_kernel
def _place(problem: int, axis: int, links: Array, frames: int, offsets: Array, extents: Array) -> None:
    channels = offsets.shape[1] // frames
    least, most = 0.0, 0.0
    for frame, k in m.spread(frames, channels):
        offset = 0
        if frame > 0:
            offset += int(links[problem, frame - 1, axis])
        if k > 0 and links.shape[1] >= frames:
            offset += int(links[problem, frames - 2 + k, axis])
        offsets[problem, frame * channels + k, axis] = offset
        least, most = min(least, m.real(offset)), max(most, m.real(offset))
    least, most = m.team_min(least), m.team_max(most)
    if m.lane() == 0:
        extents[problem, axis, 0] = -least
        extents[problem, axis, 1] = most


class Placing(NamedTuple):
    """`Pixels.clean` and `levels`, and `Registration.offsets`: to put an image on the first one's pixels."""

    clean: Array
    levels: Array
    offsets: Array


class Registration:
    """Where each image lies against the first.

    Attributes
    ----------
    offsets : (problem, image, 2)
        What the first image shows at a pixel, this one shows so many rows and columns further on.
    extents : (problem, axis, 2)
        The pixels at each end of the first image that some other image lacks.
    """

    def __init__(self, pixels: Pixels, frames: int, aligned: bool) -> None:
        space, view = pixels.space, pixels.view
        self.pixels, self.frames = pixels, frames
        self.factor = max(1, min(round(2 * view.optics.sampling), min(view.shape) // 16))
        self.count = frames - 1 + (0 if aligned else view.channels - 1)
        self.offsets = space.array(pixels.images, 2, dtype=np.int32)
        self.placing = Placing(pixels.clean, pixels.levels, self.offsets)
        self.extents = space.array(2, 2)
        if self.count:
            shape = [fast_side(side // self.factor) for side in view.shape]
            self.small = space.planes(pixels.images, *shape)
            self.correlation = space.planes(self.count, *shape)
            self.links = space.array(self.count, 2, dtype=np.int32)

    def steps(self) -> list[Step]:
        if not self.count:
            return []
        pixels, space = self.pixels, self.pixels.space
        scale = pixels.view.optics.sampling / self.factor
        return [
            space.bind(_shrink, self.small.shape, pixels.clean, pixels.levels, self.factor, self.small),
            space.transform(self.small, space.capacity),
            space.bind(_correlate, self.correlation.shape, self.small, self.frames, scale, self.correlation),
            space.transform(self.correlation, space.capacity, inverse=True),
            space.bind(_find_peak, self.links.shape[:2], self.correlation, self.factor, self.links),
            space.bind(
                _place, (space.capacity, 2), self.links, self.frames, self.offsets, self.extents, lanes=32
            ),
        ]

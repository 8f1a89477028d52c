"""Whole-pixel offsets between images, from the correlation of their thumbnails.

Only low frequencies are used: there blur changes no phase, so a defocused image correlates with a
focused one at the true shift. The fit finds the rest.

A burst's images are put on *common pixels* at its mean position. A single frame's are its first image's.
"""

from typing import NamedTuple

import numpy as np

from phasediv.device import Array, Step, formula, map_kernel, team_kernel
from phasediv.device import maths as m
from phasediv.solver.model.fit import Fit
from phasediv.solver.model.formulas import low_pass, signed, smooth_step
from phasediv.solver.model.grids import fast_side
from phasediv.solver.prepare.pixels import MEAN, UNIT, Pixels, is_lost, liveliest

_BAND = 0.07  # of the cut-off
_FARTHEST = 0.25  # of the field
_NEARLY_HALF = 0.4999  # a mean of whole pixels can be a half, which must round alike on every device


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
    problem: int,
    link: int,
    y: int,
    x: int,
    small: Array,
    frames: int,
    later: int,
    scale: float,
    correlation: Array,
) -> None:
    """So many links are of `later` frames with the first; the rest of later channels with the first."""
    rows, columns, channels = small.shape[2], small.shape[3], small.shape[1] // frames
    product = m.cplx(0.0, 0.0)
    if link < later:
        for k in range(channels):
            product += small[problem, (link + 1) * channels + k, y, x] * m.conj(small[problem, k, y, x])
    else:
        for frame in range(frames):
            first = frame * channels
            product += small[problem, first + link - later + 1, y, x] * m.conj(small[problem, first, y, x])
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


class _Leader(NamedTuple):
    """The first view's places and `Unknowns.signal`; this one's `Fit.seen` and `Setup.pixel_matrix`."""

    offsets: Array
    moved: Array
    signal: Array
    channels: int
    seen: Array
    matrix: Array


class _Places(NamedTuple):
    """Those of `Registration`."""

    moved: Array
    offsets: Array
    remainders: Array
    extents: Array


@formula
def moved_by(moved: Array, problem: int, frame: int, axis: int) -> float:
    return 0.0 if moved is None else float(moved[problem, frame, axis])


@formula
def _as_led(leader: _Leader, problem: int, frame: int, axis: int) -> float:
    """Where the first camera's whole pixels put a frame. Those of a blank one are chance."""
    there, total = leader.seen[frame], 0.0
    for j in range(2):
        found = leader.offsets[problem, there * leader.channels, j] * leader.signal[problem, there]
        total += leader.matrix[axis, j] * (found + moved_by(leader.moved, problem, there, j))
    return total


@team_kernel
def _place(
    problem: int,
    axis: int,
    links: Array,
    levels: Array,
    frames: int,
    later: int,
    leader: _Leader | None,
    out: _Places,
) -> None:
    """A lost frame correlates anywhere, so it is left at the mean and has no say in that."""
    channels, mean, count = out.offsets.shape[1] // frames, 0.0, 0.0
    lively = liveliest(levels[problem], channels)
    for frame in range(m.lane(), frames, m.lanes()):
        if not is_lost(levels[problem, frame * channels], lively):
            mean += moved_by(out.moved, problem, frame, axis)
            mean, count = mean + (links[problem, frame - 1, axis] if 0 < frame <= later else 0), count + 1.0
    mean, least, most = m.team_sum(mean) / m.team_sum(count), 0.0, 0.0
    for frame, k in m.spread(frames, channels):
        place = (links[problem, frame - 1, axis] if 0 < frame <= later else 0) - mean
        place = 0.0 if is_lost(levels[problem, frame * channels], lively) else place
        if leader is not None:
            place = _as_led(leader, problem, frame, axis) - moved_by(out.moved, problem, frame, axis)
        offset = int(m.floor(place + _NEARLY_HALF))
        if out.remainders is not None and k == 0:
            out.remainders[problem, frame, axis] = place - offset
        if k > 0 and links.shape[1] > later:
            offset += int(links[problem, later - 1 + k, axis])
        out.offsets[problem, frame * channels + k, axis] = offset
        least, most = min(least, m.real(offset)), max(most, m.real(offset))
    least, most = m.team_min(least), m.team_max(most)
    if m.lane() == 0:
        out.extents[problem, axis, 0] = -least
        out.extents[problem, axis, 1] = most


class Placing(NamedTuple):
    """`Pixels.clean` and `levels`, and `Registration.offsets`: to put an image on the common pixels."""

    clean: Array
    levels: Array
    offsets: Array


class Registration:
    """Where each image lies. A view with a `leader` has the places of its frames from that one.

    Attributes
    ----------
    moved : (problem, frame, 2) or None
        The pixels by which each frame was followed when it was cut. The engine fills it.
    offsets : (problem, image, 2)
        What belongs at a common pixel, this image shows so many rows and columns further on.
    remainders : (problem, frame, 2) or None
        The fraction of a pixel beyond that, where the view has no pointing of its own to take it up.
    extents : (problem, axis, 2)
        The common pixels at each end that some image lacks.
    """

    def __init__(self, fit: Fit, index: int, pixels: Pixels, leader: Registration | None) -> None:
        space, view, setup = pixels.space, pixels.view, fit.setup
        self.pixels, self.frames = pixels, setup.frames_of(view)
        self.factor = max(1, min(round(2 * view.optics.sampling), min(view.shape) // 16))
        self.later = 0 if leader else self.frames - 1
        self.count = self.later + (0 if setup.aligned else view.channels - 1)
        self.offsets = space.array(pixels.images, 2, dtype=np.int32)
        self.placing = Placing(pixels.clean, pixels.levels, self.offsets)
        self.extents, self.links = space.array(2, 2), space.array(max(self.count, 1), 2, dtype=np.int32)
        self.moved: Array = space.array(self.frames, 2) if view.moved else None
        self.remainders = space.array(self.frames, 2) if leader or (view.moved and not self.later) else None
        self.leader = leader and _Leader(
            leader.offsets,
            leader.moved,
            fit.unknowns.signal,
            setup.views[0].channels,
            fit.seen[index],
            space.table(setup.pixel_matrix(view)),
        )
        if self.count:
            shape = [fast_side(side // self.factor) for side in view.shape]
            self.small = space.planes(pixels.images, *shape)
            self.correlation = space.planes(self.count, *shape)

    def steps(self) -> list[Step]:
        pixels, space, frames = self.pixels, self.pixels.space, (self.frames, self.later)
        out = _Places(self.moved, self.offsets, self.remainders, self.extents)
        if not self.count and self.remainders is None:
            return []
        place = space.bind(
            _place, (space.capacity, 2), self.links, pixels.levels, *frames, self.leader, out, lanes=32
        )
        if not self.count:
            return [place]
        scale = pixels.view.optics.sampling / self.factor
        return [
            space.bind(_shrink, self.small.shape, pixels.clean, pixels.levels, self.factor, self.small),
            space.transform(self.small, space.capacity),
            space.bind(_correlate, self.correlation.shape, self.small, *frames, scale, self.correlation),
            space.transform(self.correlation, space.capacity, inverse=True),
            space.bind(_find_peak, self.links.shape[:2], self.correlation, self.factor, self.links),
            place,
        ]

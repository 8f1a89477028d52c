"""Finds the brightest source in each image, and the background around it."""

import math

import numpy as np

from phasediv.device import Array, Step, formula, map_kernel, team_kernel
from phasediv.device import maths as m
from phasediv.solver.model.formulas import deviation_of, log_size
from phasediv.solver.prepare.pixels import MEAN, UNIT, Pixels, filled
from phasediv.solver.scenes.point.geometry import Geometry

_SAMPLES = 128  # along each axis, for the background
_SIGNIFICANT = 6.0  # standard deviations
_QUIETEST = 1e-6  # of the source's flux


# The fields of `Finder.found`. Levels are in the unit of `Pixels.levels`, from its mean.
LEVEL, NOISE, FLUX, ROW, COLUMN = 0, 1, 2, 3, 4


@formula
def _relative(clean: Array, levels: Array, problem: int, image: int, y: int, x: int) -> float:
    return float((clean[problem, image, y, x] - levels[problem, image, MEAN]) / levels[problem, image, UNIT])


@team_kernel
def _measure_background(
    problem: int, image: int, clean: Array, levels: Array, stride: int, found: Array
) -> None:
    """Pixels far above the mean are dropped again and again, until only the background is left."""
    rows, columns = (clean.shape[2] - 1) // stride, (clean.shape[3] - 1) // stride
    level, ceiling, noise = 0.0, m.inf, 0.0
    for _ in range(8):
        count, total, rough = 0.0, 0.0, m.cplx(0.0, 0.0)
        for row, column in m.spread(rows, columns):
            y, x = row * stride, column * stride
            a, b = (
                _relative(clean, levels, problem, image, y, x),
                _relative(clean, levels, problem, image, y + 1, x),
            )
            c = _relative(clean, levels, problem, image, y, x + 1)
            d = _relative(clean, levels, problem, image, y + 1, x + 1)
            mean = 0.25 * (a + b + c + d)
            if mean < ceiling:
                count, total, rough = (
                    count + 1.0,
                    total + mean,
                    rough + log_size(0.5 * ((a - b) - (c - d)), m.inf),
                )
        count, total, rough = m.team_sum(count), m.team_sum(total), m.team_sum(rough)
        if count > 16.0:
            level, noise = total / count, deviation_of(rough)
        ceiling = level + 1.5 * noise + 1e-6
    if m.lane() == 0:
        found[problem, image, LEVEL] = level
        found[problem, image, NOISE] = max(noise, 1e-6)


@map_kernel
def _share_background(problem: int, levels: Array, found: Array) -> None:
    """Where light fills a frame, its level is no background. That of the darkest image is."""
    least = m.inf
    for k in range(found.shape[1]):
        least = min(least, levels[problem, k, MEAN] + found[problem, k, LEVEL] * levels[problem, k, UNIT])
    for k in range(found.shape[1]):
        found[problem, k, LEVEL] = (least - levels[problem, k, MEAN]) / levels[problem, k, UNIT]


@map_kernel
def _sum_cells(
    problem: int,
    image: int,
    row: int,
    column: int,
    clean: Array,
    levels: Array,
    found: Array,
    cell: int,
    cells: Array,
) -> None:
    total = 0.0
    for y in range(row * cell, min((row + 1) * cell, clean.shape[2])):
        for x in range(column * cell, min((column + 1) * cell, clean.shape[3])):
            total += filled(clean, levels, problem, image, y, x) - found[problem, image, LEVEL]
    cells[problem, image, row, column] = total / (found[problem, image, NOISE] * cell)


@formula
def _brightest(cells: Array, first: int, end: int, near: int, within: int) -> tuple[int, float]:
    """The block of 3 × 3 cells with most light in some images, and its significance."""
    rows, columns = cells.shape[1], cells.shape[2]
    best, place = -m.inf, m.real(near)
    for row, column in m.spread(rows, columns):
        if max(abs(row - near // columns), abs(column - near % columns)) <= within:
            total = 0.0
            for image in range(first, end):
                total += 0.01 * cells[image, row, column]  # of blocks that hold it all, the centred one wins
                for y in range(max(row - 1, 0), min(row + 2, rows)):
                    for x in range(max(column - 1, 0), min(column + 2, columns)):
                        total += cells[image, y, x]
            if total > best:
                best, place = total, m.real(row * columns + column)
    peak = m.team_max(best)
    return int(m.team_min(place if best == peak else m.inf)), peak / (3.0 * m.sqrt(m.real(end - first)))


@team_kernel
def _locate(
    problem: int,
    image: int,
    clean: Array,
    levels: Array,
    cells: Array,
    cell: int,
    within: int,
    radius: int,
    found: Array,
    signal: Array,
) -> None:
    """Starts near where all images together are brightest, and follows the centre of light from there."""
    rows, columns = clean.shape[2], clean.shape[3]
    anchor, significance = _brightest(cells[problem], 0, cells.shape[1], 0, rows + columns)
    own, own_significance = _brightest(cells[problem], image, image + 1, anchor, within)
    place = own if own_significance > _SIGNIFICANT else anchor
    down, across = (place // cells.shape[3] + 0.5) * cell, (place % cells.shape[3] + 0.5) * cell
    level, noise, flux = found[problem, image, LEVEL], found[problem, image, NOISE], 0.0
    for _ in range(3):
        top, left = max(int(down) - radius, 0), max(int(across) - radius, 0)
        height, width = min(int(down) + radius + 1, rows) - top, min(int(across) + radius + 1, columns) - left
        flux, weight, moment_y, moment_x = 0.0, 0.0, 0.0, 0.0
        for y, x in m.spread(height, width):
            light = filled(clean, levels, problem, image, top + y, left + x) - level
            clear = max(light - 2.0 * noise, 0.0)
            flux, weight, moment_y, moment_x = (
                flux + light,
                weight + clear,
                moment_y + clear * y,
                moment_x + clear * x,
            )
        flux, weight = m.team_sum(flux), m.team_sum(weight)
        moment_y, moment_x = m.team_sum(moment_y), m.team_sum(moment_x)
        down = top + moment_y / weight if weight > 0.0 else min(down, rows - 1.0)
        across = left + moment_x / weight if weight > 0.0 else min(across, columns - 1.0)
    if m.lane() == 0:
        found[problem, image, FLUX] = max(flux, noise)
        found[problem, image, NOISE] = max(noise, _QUIETEST * flux)
        found[problem, image, ROW] = down
        found[problem, image, COLUMN] = across
        if image == 0:
            signal[problem, 0] = 1.0 if significance > _SIGNIFICANT else 0.0


class Finder:
    """`found` is (problem, image, 5): a first guess at the background, noise, flux and position."""

    def __init__(self, pixels: Pixels, geometry: Geometry) -> None:
        space = pixels.space
        self.pixels, self.geometry = pixels, geometry
        self.cell = math.ceil(geometry.blur)
        self.cells = space.array(pixels.images, *(math.ceil(side / self.cell) for side in pixels.view.shape))
        self.found = space.array(pixels.images, 5)

    def steps(self, signal: Array) -> list[Step]:
        pixels, bind, each = self.pixels, self.pixels.space.bind, self.found.shape[:2]
        images = (pixels.clean, pixels.levels)
        stride = math.ceil(np.sqrt(np.prod(pixels.view.shape)) / _SAMPLES)
        stride = min(stride, min(pixels.view.shape) // 8)
        search = (
            self.cell,
            max(pixels.view.shape) // (6 * self.cell) + 1,
            math.ceil(1.6 * self.geometry.blur),
        )
        return [
            bind(_measure_background, each, *images, stride, self.found),
            *([bind(_share_background, each[:1], pixels.levels, self.found)] if self.geometry.spills else []),
            bind(_sum_cells, self.cells.shape, *images, self.found, self.cell, self.cells),
            bind(_locate, each, *images, self.cells, *search, self.found, signal),
        ]

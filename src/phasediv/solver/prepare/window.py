"""Where the residual counts: away from the edges of the common field, and from holes in any image."""

import math

from phasediv.device import Array, Step, formula, map_kernel, team_kernel
from phasediv.device import maths as m
from phasediv.solver.model.formulas import interpolate, smooth_step, strip_rows
from phasediv.solver.model.workspace import strips_of
from phasediv.solver.prepare.pixels import BAD, filled
from phasediv.solver.prepare.registration import Placing, Registration
from phasediv.solver.result import Doubt
from phasediv.solver.scenes.extended.geometry import Geometry

_LOST = 0.9  # share of bad pixels from which an image is blank, and no longer narrows the others' window
_CLEAR = 3  # cells from a hole at which the window is whole again
_CLIPPED, _MISSING = 1.0, 2.0  # the kinds of hole
_MASKED = int(Doubt.MASKED)


@formula
def _is_hole(clean: Array, problem: int, image: int, y: int, x: int) -> bool:
    """Lone pixels and lines can be filled in from both sides; blocks and clipped peaks cannot."""
    value = clean[problem, image, y, x]
    if m.isfinite(value):
        return False
    below, beside = min(y + 1, clean.shape[2] - 1), min(x + 1, clean.shape[3] - 1)
    block = not m.isfinite(clean[problem, image, below, x]) and not m.isfinite(
        clean[problem, image, y, beside]
    )
    return value > 0.0 or (block and not m.isfinite(clean[problem, image, below, beside]))


@map_kernel
def _find_holes(
    problem: int, row: int, column: int, clean: Array, levels: Array, offsets: Array, cell: int, holes: Array
) -> None:
    found = 0.0
    for image in range(clean.shape[1]):
        if (
            levels[problem, image, BAD] > 0.0
            and levels[problem, image, BAD] < _LOST * clean.shape[2] * clean.shape[3]
        ):
            top, left = row * cell + offsets[problem, image, 0], column * cell + offsets[problem, image, 1]
            for y in range(max(top, 0), min(top + cell, clean.shape[2])):
                for x in range(max(left, 0), min(left + cell, clean.shape[3])):
                    kind = _CLIPPED if clean[problem, image, y, x] > 0.0 else _MISSING
                    found = max(found, kind) if _is_hole(clean, problem, image, y, x) else found
    holes[problem, row, column] = found


@formula
def _cell_power(placing: Placing, problem: int, row: int, column: int, cell: int) -> float:
    """The square of the first image's light there, about its mean."""
    clean, levels, offsets = placing
    top, left, total = row * cell + offsets[problem, 0, 0], column * cell + offsets[problem, 0, 1], 0.0
    for y in range(max(top, 0), min(top + cell, clean.shape[2])):
        for x in range(max(left, 0), min(left + cell, clean.shape[3])):
            total += filled(clean, levels, problem, 0, y, x)
    return total * total


@team_kernel
def _spare_a_star(problem: int, placing: Placing, cell: int, holes: Array, doubts: Array) -> None:
    """A star that saturates in one frame would be cut out of them all. It is kept, and that frame doubted."""
    own, clean, clipped, hidden, total = holes[problem], placing.clean[problem], 0.0, 0.0, 0.0
    for row, column in m.spread(*own.shape):
        clipped += 1.0 if own[row, column] == _CLIPPED else 0.0
    if m.team_sum(clipped) == 0.0:
        return
    for row, column in m.spread(*own.shape):
        power, near = _cell_power(placing, problem, row, column, cell), False
        for y in range(max(row - 1, 0), min(row + 2, own.shape[0])):
            for x in range(max(column - 1, 0), min(column + 2, own.shape[1])):
                near = near | (own[y, x] == _CLIPPED)
        hidden, total = hidden + (power if near else 0.0), total + power
    hidden, total = m.team_sum(hidden), m.team_sum(total)
    if 2.0 * hidden <= total:
        return
    for row, column in m.spread(*own.shape):
        own[row, column] = 0.0 if own[row, column] == _CLIPPED else own[row, column]
    if doubts is not None:
        for image in range(len(clean)):
            peak, frame = 0.0, image * doubts.shape[1] // len(clean)
            for y, x in m.spread(*clean.shape[1:]):
                peak = max(peak, clean[image, y, x])
            if m.team_max(peak) == m.inf and m.lane() == 0:
                doubts[problem, frame] = doubts[problem, frame] | _MASKED


@map_kernel
def _keep_clear(problem: int, row: int, column: int, holes: Array, clearance: Array) -> None:
    nearest = 1.0 * _CLEAR * _CLEAR
    for y in range(max(row - _CLEAR + 1, 0), min(row + _CLEAR, holes.shape[1])):
        for x in range(max(column - _CLEAR + 1, 0), min(column + _CLEAR, holes.shape[2])):
            if holes[problem, y, x] > 0.0:
                nearest = min(nearest, m.real((y - row) * (y - row) + (x - column) * (x - column)))
    clearance[problem, row, column] = max(m.sqrt(nearest) - 1.0, 0.0) / (_CLEAR - 1.0)


@formula
def inset(extents: Array, problem: int, axis: int, position: int, length: int) -> float:
    """How far a pixel lies inside the field that all images share, along one axis."""
    return float(
        min(position + 0.5 - extents[problem, axis, 0], length - position - 0.5 - extents[problem, axis, 1])
    )


@team_kernel
def _draw(
    problem: int,
    strip: int,
    extents: Array,
    clearance: Array,
    rows: int,
    columns: int,
    cell: int,
    margin: float,
    ramp: float,
    window: Array,
    squares: Array,
) -> None:
    first, height = strip_rows(strip, squares.shape[1], window.shape[1])
    least = 1.0
    for row, column in m.spread(min(height // cell + 4, clearance.shape[1]), clearance.shape[2]):
        least = min(
            least, clearance[problem, min(max(first // cell - 1, 0) + row, clearance.shape[1] - 1), column]
        )
    holed = m.team_min(least) < 1.0
    total = 0.0
    for row, x in m.spread(height, window.shape[2]):
        y = first + row
        value = smooth_step((inset(extents, problem, 0, y, rows) - margin) / ramp)
        value *= smooth_step((inset(extents, problem, 1, x, columns) - margin) / ramp)
        if holed:
            value *= smooth_step(
                interpolate(clearance, problem, (y + 0.5) / cell - 0.5, (x + 0.5) / cell - 0.5)
            )
        window[problem, y, x] = value
        total += value * value
    total = m.team_sum(total)
    if m.lane() == 0:
        squares[problem, strip] = total


@map_kernel
def _resample(problem: int, y: int, x: int, window: Array, working: Array) -> None:
    down, across = window.shape[1] / working.shape[1], window.shape[2] / working.shape[2]
    working[problem, y, x] = interpolate(window, problem, y * down, x * across)


class Window:
    """Weights from 0 to 1, on the common pixels.

    Attributes
    ----------
    padded, working : (problem, rows, columns)
        The window on each grid.
    squares : (problem, strip)
        Partial sums of its square on the padded grid.
    """

    def __init__(self, registration: Registration, geometry: Geometry) -> None:
        space = registration.pixels.space
        self.registration, self.geometry = registration, geometry
        self.cell = max(3, round(2 * geometry.sampling))
        cells = [math.ceil(side / self.cell) for side in geometry.padded]
        self.holes, self.clearance = space.array(*cells), space.array(*cells)
        self.padded = space.array(*geometry.padded)
        self.working = self.padded if geometry.working == geometry.padded else space.array(*geometry.working)
        self.squares = space.array(strips_of(geometry.padded))

    def steps(self, doubts: Array) -> list[Step]:
        """`doubts` are those of `Unknowns`, for the first view."""
        registration, geometry = self.registration, self.geometry
        pixels, bind = registration.pixels, registration.pixels.space.bind
        images = (pixels.clean, pixels.levels, registration.offsets)
        sizes = (*pixels.view.shape, self.cell, geometry.margin, geometry.ramp)
        spared = (registration.placing, self.cell, self.holes, doubts)
        resampled = self.working is not self.padded
        return [
            bind(_find_holes, self.holes.shape, *images, self.cell, self.holes),
            *([bind(_spare_a_star, self.holes.shape[:1], *spared)] if registration.frames > 1 else []),
            bind(_keep_clear, self.holes.shape, self.holes, self.clearance),
            bind(
                _draw,
                self.squares.shape,
                registration.extents,
                self.clearance,
                *sizes,
                self.padded,
                self.squares,
            ),
            *([bind(_resample, self.working.shape, self.padded, self.working)] if resampled else []),
        ]

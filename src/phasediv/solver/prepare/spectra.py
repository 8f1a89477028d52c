"""The images' spectra, in units of their noise.

The jumps between opposite edges are taken out as a harmonic image (Moisan 2011), which no blur changes.
All images lose the same one: their own would differ inside the field, where the model has to hold.
Power and noise are measured through the window.
"""

import numpy as np

from phasediv.device import Array, Step, formula, map_kernel, team_kernel
from phasediv.device import maths as m
from phasediv.solver.model.corrections import Images
from phasediv.solver.model.fit import Fit
from phasediv.solver.model.formulas import mirror, repeats, spectrum_of, unpack
from phasediv.solver.prepare.noise import Noise
from phasediv.solver.prepare.pixels import filled
from phasediv.solver.prepare.profiles import Profiles
from phasediv.solver.prepare.trend import Trend, trend_at
from phasediv.solver.prepare.window import Window


@formula
def _placed(
    clean: Array, levels: Array, offsets: Array, trend: Array, problem: int, image: int, y: int, x: int
) -> tuple[float, float]:
    """An image on the common pixels, with and without its trend.

    Its edge is drawn out over what it lacks. Padding mirrors all but the trend.
    """
    rows, columns, own = clean.shape[2], clean.shape[3], trend[problem, image]
    down, across = offsets[problem, image, 0], offsets[problem, image, 1]
    top, left = min(y, 2 * rows - 1 - y), min(x, 2 * columns - 1 - x)
    row, column = min(max(top + down, 0), rows - 1), min(max(left + across, 0), columns - 1)
    value = filled(clean, levels, problem, image, row, column)
    level = value - trend_at(own, row, column, rows, columns)
    moved = row != y + down or column != x + across
    return level + trend_at(own, y + down, x + across, rows, columns) if moved else value, level


@map_kernel
def _pack(
    problem: int,
    pair: int,
    y: int,
    x: int,
    clean: Array,
    levels: Array,
    offsets: Array,
    trend: Array,
    window: Array,
    planes: Array,
    images: Images,
) -> None:
    first, level_first = _placed(clean, levels, offsets, trend, problem, 2 * pair, y, x)
    second, level_second = 0.0, 0.0
    if 2 * pair + 1 < clean.shape[1]:
        second, level_second = _placed(clean, levels, offsets, trend, problem, 2 * pair + 1, y, x)
        images.placed[problem, 2 * pair + 1, y, x], images.corrected[problem, 2 * pair + 1, y, x] = (
            second,
            second,
        )
    images.placed[problem, 2 * pair, y, x], images.corrected[problem, 2 * pair, y, x] = first, first
    planes[0, problem, pair, y, x] = m.cplx(first, second)
    planes[1, problem, pair, y, x] = m.cplx(level_first, level_second) * window[problem, y, x]


@map_kernel
def _measure_jumps(problem: int, pair: int, n: int, plain: Array, down: Array, across: Array) -> None:
    rows, columns = plain.shape[2], plain.shape[3]
    if n < columns:
        down[problem, pair, 0, n] = plain[problem, pair, rows - 1, n] - plain[problem, pair, 0, n]
    if n < rows:
        across[problem, pair, 0, n] = plain[problem, pair, n, columns - 1] - plain[problem, pair, n, 0]


@formula
def jump_of(edges: Array, noise: Array, brightness: Array, problem: int, image: int, n: int) -> complex:
    """At a frequency along the edges, in units of the noise."""
    lit = brightness[problem, image] > 0.0
    return spectrum_of(edges, problem, image, 0, n) * (1.0 / noise[problem, image] if lit else 0.0)


@team_kernel
def _pool_jumps(
    problem: int,
    axis: int,
    down: Array,
    across: Array,
    noise: Array,
    brightness: Array,
    channels: int,
    jumps: Array,
    edge_variance: Array,
) -> None:
    """The least-squares jumps, on the scale of `Spectra.plain`, and how far the images differ from them.

    The mean jump is the first channel's alone, since the others may slope against it.
    """
    rows, columns, images, apart = across.shape[3], down.shape[3], noise.shape[1], 0.0
    length, span = (rows, columns) if axis else (columns, rows)
    stretch = span / (span - 1)  # so that a slope goes whole, its step across the seam too
    for n in range(m.lane(), length, m.lanes()):
        total, weight, power = m.cplx(0.0, 0.0), 0.0, 0.0
        first, first_weight = m.cplx(0.0, 0.0), 0.0
        for image in range(images):
            given = (noise, brightness, problem, image, n)
            jump = jump_of(across, *given) if axis else jump_of(down, *given)
            total, power = total + jump * brightness[problem, image], power + m.abs2(jump)
            weight += brightness[problem, image] ** 2
            if n == 0 and image % channels == 0:
                first += jump * brightness[problem, image]
                first_weight += brightness[problem, image] ** 2
        pooled = first * (1.0 / first_weight) if first_weight > 0.0 else total * (1.0 / max(weight, 1e-30))
        jumps[problem, axis, n] = pooled * (stretch / m.sqrt(m.real(rows) * columns))
        apart += power - m.abs2(total) / max(weight, 1e-30)
    apart = m.team_sum(apart) / (m.real(length) * length * max(images - 1, 1))
    if m.lane() == 0:
        edge_variance[problem, axis] = max(apart - 2.0, 0.0)  # noise alone makes 2


@formula
def smooth_part(jumps: Array, turns: Array, problem: int, y: int, x: int) -> complex:
    """The spectrum of the harmonic image that has these jumps between opposite edges."""
    turn_y, turn_x = turns[0, y], turns[1, x]
    edges = jumps[problem, 0, x] * turn_y + jumps[problem, 1, y] * turn_x
    value: complex = edges * (-1.0 / max(m.abs2(turn_y) + m.abs2(turn_x), 1e-20))
    return value


@map_kernel
def _normalise(
    problem: int,
    y: int,
    x: int,
    tapered: Array,
    jumps: Array,
    turns: Array,
    noise: Array,
    brightness: Array,
    fill: Array,
    plain: Array,
    power: Array,
) -> None:
    rows, columns, images = plain.shape[2], plain.shape[3], noise.shape[1]
    if repeats(y, x, rows, columns):
        return
    v, u = mirror(y, rows), mirror(x, columns)
    unit, total, lit = 1.0 / m.sqrt(m.real(rows) * columns), 0.0, 0.0
    smooth = smooth_part(jumps, turns, problem, y, x)
    for pair in range(plain.shape[1]):
        other = min(2 * pair + 1, images - 1)
        shares = m.cplx(brightness[problem, 2 * pair], (other - 2 * pair) * brightness[problem, other])
        first = unit / noise[problem, 2 * pair] if shares.real > 0.0 else 0.0
        second = unit / noise[problem, other] if shares.imag > 0.0 else 0.0
        lit += (1.0 if first > 0.0 else 0.0) + (1.0 if second > 0.0 else 0.0)
        here, there = plain[problem, pair, y, x], plain[problem, pair, v, u]
        alike, unlike = 0.5 * (first + second), 0.5 * (first - second)
        plain[problem, pair, y, x] = here * alike + m.conj(there) * unlike - shares * smooth
        plain[problem, pair, v, u] = there * alike + m.conj(here) * unlike - shares * m.conj(smooth)
        here, there = tapered[problem, pair, y, x], tapered[problem, pair, v, u]
        total += m.abs2(unpack(here, there, 0) * first) + m.abs2(unpack(here, there, 1) * second)
    total = total / (fill[problem] * max(lit, 1.0)) if y + x > 0 else 0.0
    power[problem, y, x] = total
    power[problem, v, u] = total


class Spectra:
    """What the fit reads of one view's images.

    Attributes
    ----------
    plain : (problem, pair, rows, columns)
        Packed spectra less the harmonic part, with a noise power of 1.
    power : (problem, rows, columns)
        The images' mean power inside the window, on the same scale.
    edge_variance : (problem, 2)
        The variance by which the images still differ at the edges of each axis, over that of the noise.
    """

    def __init__(self, fit: Fit, index: int, window: Window, trend: Trend) -> None:
        space, geometry, images = fit.space, window.geometry, window.registration.pixels.images
        self.fit, self.index, self.window, self.trend = fit, index, window, trend
        pairs, (rows, columns) = (images + 1) // 2, geometry.padded
        self.planes = space.planes(2, pairs, rows, columns).reshape(2, space.capacity, pairs, rows, columns)
        self.plain, self.tapered = self.planes[0], self.planes[1]
        self.down, self.across = space.planes(pairs, 1, columns), space.planes(pairs, 1, rows)
        steps = np.arange(max(rows, columns)) / np.array([[rows], [columns]])
        self.turns = space.table(1 - np.exp(2j * np.pi * steps), np.complex64)
        self.noise = Noise(fit, index, window)
        self.jumps = space.array(2, max(rows, columns), dtype=np.complex64)
        self.edge_variance = space.array(2)
        self.power = space.array(rows, columns)
        height, width = window.registration.pixels.view.shape
        pixels = [space.array(images, rows, columns) for _ in range(2)]
        self.images = Images(pixels[0], pixels[1], self.noise.level, ((height - 1) / 2, (width - 1) / 2))
        self.profiles = Profiles(space)

    def steps(self) -> list[Step]:
        space, window = self.fit.space, self.window
        geometry, registration, count = window.geometry, window.registration, space.capacity
        pixels, (rows, columns) = registration.pixels, geometry.padded
        images = (pixels.clean, pixels.levels, registration.offsets, self.trend.terms, window.padded)
        scales = (self.noise.level, self.noise.brightness)
        jumps = (count, self.plain.shape[1], max(rows, columns))
        plain_branch = [
            space.bind(_measure_jumps, jumps, self.plain, self.down, self.across),
            space.transform(self.down, count),
            space.transform(self.across, count),
            space.transform(self.plain, count),
            self.profiles.step(self.images, window.padded),
        ]
        tapered_branch = [
            space.transform(self.tapered, count),
            *self.noise.steps(self.tapered, self.trend.terms),
        ]
        return [
            space.bind(_pack, self.plain.shape, *images, self.planes, self.images),
            *plain_branch,
            *tapered_branch,
            space.bind(
                _pool_jumps,
                (count, 2),
                self.down,
                self.across,
                *scales,
                pixels.view.channels,
                self.jumps,
                self.edge_variance,
            ),
            space.bind(
                _normalise,
                (count, rows // 2 + 1, columns),
                self.tapered,
                self.jumps,
                self.turns,
                *scales,
                self.noise.fill,
                self.plain,
                self.power,
            ),
        ]

"""The images' spectra, in units of their noise.

The jumps between opposite edges are taken out as a harmonic image (Moisan 2011), which no blur changes.
All images lose the same one: their own would differ inside the field, where the model has to hold.
Power and noise are measured through the window.
"""

import math

import numpy as np

from phasediv.device import Array, Step, formula, map_kernel, team_kernel
from phasediv.device import maths as m
from phasediv.solver.extended.window import Window
from phasediv.solver.fit import Fit
from phasediv.solver.formulas import mirror, repeats, signed, spectrum_of, strip_rows, unpack
from phasediv.solver.parameters import GAIN
from phasediv.solver.pixels import UNIT, filled
from phasediv.solver.workspace import strips_of

_QUIETEST = 1e-3  # of the contrast: the model is no better than this, however clean the images
_SIGNAL_BAND = 0.25  # of the cut-off
_SIGNIFICANT = 8.0  # standard deviations of pure noise's power
_WIDEST_GAIN = 13.0  # its logarithm
_CORNER = 0.62  # cycles a pixel; beyond it coarse pixels see the least signal

# Sums of power over three zones of frequency, each followed by its count.
_BEYOND, _LOW, _LOWEST = 0, 2, 4


@formula
def _placed(clean: Array, levels: Array, offsets: Array, problem: int, image: int, y: int, x: int) -> float:
    """An image on the first one's pixels. The first lends it what it lacks, which keeps the edges alike."""
    row, column = y + int(offsets[problem, image, 0]), x + int(offsets[problem, image, 1])
    inside = row >= 0 and column >= 0 and row < clean.shape[2] and column < clean.shape[3]
    return filled(
        clean, levels, problem, image if inside else 0, row if inside else y, column if inside else x
    )


@map_kernel
def _pack(
    problem: int, pair: int, y: int, x: int, clean: Array, levels: Array, offsets: Array, window: Array,
    planes: Array,
) -> None:  # fmt: skip
    rows, columns = clean.shape[2], clean.shape[3]
    row, column = min(y, 2 * rows - 1 - y), min(x, 2 * columns - 1 - x)
    first, second = _placed(clean, levels, offsets, problem, 2 * pair, row, column), 0.0
    if 2 * pair + 1 < clean.shape[1]:
        second = _placed(clean, levels, offsets, problem, 2 * pair + 1, row, column)
    planes[0, problem, pair, y, x] = m.cplx(first, second)
    planes[1, problem, pair, y, x] = m.cplx(first, second) * window[problem, y, x]


@map_kernel
def _measure_jumps(problem: int, pair: int, n: int, plain: Array, down: Array, across: Array) -> None:
    rows, columns = plain.shape[2], plain.shape[3]
    if n < columns:
        down[problem, pair, 0, n] = plain[problem, pair, rows - 1, n] - plain[problem, pair, 0, n]
    if n < rows:
        across[problem, pair, 0, n] = plain[problem, pair, n, columns - 1] - plain[problem, pair, n, 0]


@map_kernel
def _pool_jumps(
    problem: int, axis: int, n: int, down: Array, across: Array, noise: Array, brightness: Array, jumps: Array
) -> None:
    """The least-squares jumps of the scene, on the scale of `Spectra.plain`."""
    rows, columns = across.shape[3], down.shape[3]
    if n < (rows if axis else columns):
        total, weight = m.cplx(0.0, 0.0), 0.0
        for image in range(noise.shape[1]):
            jump = (
                spectrum_of(across, problem, image, 0, n) if axis else spectrum_of(down, problem, image, 0, n)
            )
            total += jump * (brightness[problem, image] / noise[problem, image])
            weight += brightness[problem, image] * brightness[problem, image]
        jumps[problem, axis, n] = total * (1.0 / (weight * m.sqrt(m.real(rows) * columns)))


@formula
def smooth_part(jumps: Array, turns: Array, problem: int, y: int, x: int) -> complex:
    """The spectrum of the harmonic image that has these jumps between opposite edges."""
    turn_y, turn_x = turns[0, y], turns[1, x]
    edges = jumps[problem, 0, x] * turn_y + jumps[problem, 1, y] * turn_x
    return edges * (-1.0 / max(m.abs2(turn_y) + m.abs2(turn_x), 1e-20))


@team_kernel
def _measure_power(
    problem: int, image: int, strip: int, tapered: Array, step_y: float, step_x: float, quiet: float,
    lowest: float, sums: Array,
) -> None:  # fmt: skip
    rows, columns = tapered.shape[2], tapered.shape[3]
    first, height = strip_rows(strip, sums.shape[2], rows // 2 + 1)
    beyond, beyond_count, low, low_count, least, least_count = 0.0, 0.0, 0.0, 0.0, 0.0, 0.0
    for row, x in m.spread(height, columns):
        down, across = (first + row) * step_y, signed(x, columns) * step_x
        squared = down * down + across * across
        is_beyond = squared > quiet * quiet and squared < 2.0 * quiet * quiet
        if is_beyond or (squared > 0.0 and squared < max(_SIGNAL_BAND * _SIGNAL_BAND, lowest * lowest)):
            power = m.abs2(spectrum_of(tapered, problem, image, first + row, x))
            if is_beyond:
                beyond, beyond_count = beyond + power, beyond_count + 1.0
            elif squared < lowest * lowest:
                least, least_count = least + power, least_count + 1.0
            else:
                low, low_count = low + power, low_count + 1.0
    _keep_zone(sums, problem, image, strip, _BEYOND, beyond, beyond_count)
    _keep_zone(sums, problem, image, strip, _LOW, low + least, low_count + least_count)
    _keep_zone(sums, problem, image, strip, _LOWEST, least, least_count)


@formula
def _keep_zone(
    sums: Array, problem: int, image: int, strip: int, zone: int, power: float, count: float
) -> None:
    total, number = m.team_sum(power), m.team_sum(count)
    if m.lane() == 0:
        sums[problem, image, strip, zone] = total
        sums[problem, image, strip, zone + 1] = number


@formula
def _zone(sums: Array, problem: int, image: int, zone: int) -> tuple[float, float]:
    """The mean power in a zone, and the count of its frequencies."""
    power, count = 0.0, 0.0
    for strip in range(m.lane(), sums.shape[2], m.lanes()):
        power += sums[problem, image, strip, zone]
        count += sums[problem, image, strip, zone + 1]
    count = max(m.team_sum(count), 1.0)
    return m.team_sum(power) / count, count


@formula
def _variance(sums: Array, problem: int, image: int, area: float) -> float:
    power, _ = _zone(sums, problem, image, _BEYOND)
    return max(power / area, _QUIETEST * _QUIETEST)


@formula
def _relative(sums: Array, levels: Array, problem: int, image: int, other: int, area: float) -> float:
    """The log of one image's gain over another's, from the largest features, which blur leaves alone."""
    ratio = _excess(sums, problem, image, area) / _excess(sums, problem, other, area)
    units = levels[problem, image, UNIT] / levels[problem, other, UNIT]
    return min(max(0.5 * m.log(ratio) + m.log(units), -_WIDEST_GAIN), _WIDEST_GAIN)


@formula
def _excess(sums: Array, problem: int, image: int, area: float) -> float:
    power, _ = _zone(sums, problem, image, _LOWEST)
    noise = _variance(sums, problem, image, area)
    return max(power / area - noise, noise)


@team_kernel
def _calibrate(
    problem: int,
    frame: int,
    sums: Array,
    squares: Array,
    levels: Array,
    columns: Array,
    pixels: float,
    view: int,
    noise: Array,
    gain: Array,
    brightness: Array,
    fill: Array,
    signal: Array,
    x: Array,
) -> None:
    """Each image's noise and the start of each gain. Frames that hold only noise are marked."""
    channels, unused, area = columns.shape[0] - 1, x.shape[2] - 1, 0.0
    for strip in range(m.lane(), squares.shape[1], m.lanes()):
        area += squares[problem, strip]
    area = max(m.team_sum(area), 1.0)
    first_noise, lit = m.sqrt(_variance(sums, problem, 0, area)) * levels[problem, 0, UNIT], 1.0
    frame_gain = _relative(sums, levels, problem, frame * channels, 0, area)
    for k in range(channels):
        image = frame * channels + k
        variance = _variance(sums, problem, image, area)
        power, count = _zone(sums, problem, image, _LOW)
        lit = lit if power > area * variance * (1.0 + _SIGNIFICANT / m.sqrt(count * area / pixels)) else 0.0
        own_gain = _relative(sums, levels, problem, k, 0, area) * (columns[k, GAIN] != unused)
        if m.lane() == 0:
            noise[problem, image] = m.sqrt(variance)
            scaling = min(max(first_noise / (levels[problem, image, UNIT] * m.sqrt(variance)), 1e-6), 1e6)
            gain[problem, image] = scaling
            brightness[problem, image] = scaling * m.exp(frame_gain + own_gain)
            for kind in range(GAIN + 1):
                x[problem, frame, columns[k, kind]] = own_gain if kind == GAIN else 0.0
                x[problem, frame, columns[channels, kind]] = frame_gain if kind == GAIN else 0.0
    if m.lane() == 0 and view == 0:
        signal[problem, frame] = lit
    if m.lane() == 0 and frame == 0:
        fill[problem] = area / pixels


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
    unit, total = 1.0 / m.sqrt(m.real(rows) * columns), 0.0
    smooth = smooth_part(jumps, turns, problem, y, x)
    for pair in range(plain.shape[1]):
        other = min(2 * pair + 1, images - 1)
        first, second = unit / noise[problem, 2 * pair], (other - 2 * pair) * unit / noise[problem, other]
        shares = m.cplx(brightness[problem, 2 * pair], (other - 2 * pair) * brightness[problem, other])
        here, there = plain[problem, pair, y, x], plain[problem, pair, v, u]
        alike, unlike = 0.5 * (first + second), 0.5 * (first - second)
        plain[problem, pair, y, x] = here * alike + m.conj(there) * unlike - shares * smooth
        plain[problem, pair, v, u] = there * alike + m.conj(here) * unlike - shares * m.conj(smooth)
        here, there = tapered[problem, pair, y, x], tapered[problem, pair, v, u]
        total += m.abs2(unpack(here, there, 0) * first) + m.abs2(unpack(here, there, 1) * second)
    total = total / (fill[problem] * images) if y + x > 0 else 0.0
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
    noise : (problem, image)
        In the unit of `Pixels.levels`.
    gain : (problem, image)
        The factor on each transfer function that makes up for its image's scaling.
    fill : (problem,)
        The window's mean square.
    """

    def __init__(self, fit: Fit, index: int, window: Window) -> None:
        space, geometry, images = fit.space, window.geometry, window.registration.pixels.images
        self.fit, self.index, self.window = fit, index, window
        pairs, (rows, columns) = (images + 1) // 2, geometry.padded
        self.planes = space.planes(2, pairs, rows, columns).reshape(2, space.capacity, pairs, rows, columns)
        self.plain, self.tapered = self.planes[0], self.planes[1]
        self.down, self.across = space.planes(pairs, 1, columns), space.planes(pairs, 1, rows)
        steps = np.arange(max(rows, columns)) / np.array([[rows], [columns]])
        self.turns = space.table(1 - np.exp(2j * np.pi * steps), np.complex64)
        self.columns = fit.image_columns(index)
        self.sums = space.array(images, strips_of((rows // 2 + 1, columns)), 6)
        self.noise, self.gain, self.fill = space.array(images), space.array(images), space.array()
        self.brightness = space.array(images)
        self.jumps = space.array(2, max(rows, columns), dtype=np.complex64)
        self.power = space.array(rows, columns)

    def steps(self) -> list[Step]:
        fit, space, window = self.fit, self.fit.space, self.window
        geometry, registration, count = window.geometry, window.registration, space.capacity
        pixels, (rows, columns) = registration.pixels, geometry.padded
        cutoff = 1 / min(ratio for ratio, _ in pixels.view.optics.spectrum)
        zones = (min(cutoff, _CORNER * geometry.sampling), max(0.03, 2.1 * max(geometry.frequency_steps)))
        images = (pixels.clean, pixels.levels, registration.offsets, window.padded)
        measured = (self.sums, window.squares, pixels.levels, self.columns, float(math.prod(geometry.padded)))
        levels = (self.noise, self.gain, self.brightness, self.fill, fit.signal, fit.x)
        scales = (self.noise, self.brightness)
        jumps = (count, self.plain.shape[1], max(rows, columns))
        plain_branch = [
            space.bind(_measure_jumps, jumps, self.plain, self.down, self.across),
            space.transform(self.down, count),
            space.transform(self.across, count),
            space.transform(self.plain, count),
        ]
        tapered_branch = [
            space.transform(self.tapered, count),
            space.bind(
                _measure_power,
                self.sums.shape[:3],
                self.tapered,
                *geometry.frequency_steps,
                *zones,
                self.sums,
            ),
            space.bind(_calibrate, (count, fit.setup.frames), *measured, self.index, *levels, lanes=32),
        ]
        return [
            space.bind(_pack, self.plain.shape, *images, self.planes),
            space.device.fork(plain_branch, tapered_branch),
            space.bind(_pool_jumps, self.jumps.shape, self.down, self.across, *scales, self.jumps),
            space.bind(
                _normalise, (count, rows // 2 + 1, columns), self.tapered, self.jumps, self.turns, *scales, self.fill,
                self.plain, self.power,
            ),
        ]  # fmt: skip

"""The restored scene and the residual images.

The filter is Wiener's, with the scene's power measured from the images. The harmonic part that made
them periodic is put back as it was, so the edges do not ring, and the mean is the first image's own.

Where some images lack the field, one of them is restored alone: the first, or in a burst its `Anchor`.
"""

from typing import NamedTuple

import numpy as np

from phasediv.device import Array, Step, formula, map_kernel, team_kernel
from phasediv.device import maths as m
from phasediv.solver.model import search_state as at
from phasediv.solver.model.formulas import (
    mirror,
    part,
    regrid,
    repeats,
    signed,
    smooth_step,
    spectrum_of,
    strip_rows,
    unpack,
)
from phasediv.solver.model.propagation import Propagation
from phasediv.solver.prepare.pixels import MEAN, UNIT
from phasediv.solver.prepare.registration import Placing
from phasediv.solver.prepare.spectra import smooth_part
from phasediv.solver.prepare.weights import Band, Cells, Weights, cell_value
from phasediv.solver.prepare.window import inset
from phasediv.solver.restore.centring import EVERYWHERE, Anchor, Centring
from phasediv.solver.scenes.extended.objective import Scratch, pair_terms

_BLEND = 4.0  # pixels over which one image alone takes over, where others lack the field
_CHANCE = 3.0  # standard deviations of a cell's power
_WEAK = 3.0  # a power over the noise that could be chance, where the optics pass next to nothing
_TRANSFER_ERROR = 0.007  # of each transfer function in a good fit; it bounds the filter's gain
_ROLL_OFF = 0.2  # of the cut-off, over which the filter falls to nothing


class _Model(NamedTuple):
    """By problem: packed spectra and transfer functions, and each image's light before its fitted gain."""

    spectra: Array
    transfer: Array
    brightness: Array
    held_light: float
    band: Band
    anchor: Anchor | None


@formula
def _passed(transfer: Array, down: float, across: float, cell_y: float, cell_x: float) -> float:
    """t2 near a frequency that is given in cells, from one problem's packed transfer functions."""
    rows, columns, total = transfer.shape[1], transfer.shape[2], 1e-9
    for pair in range(transfer.shape[0]):
        for i in range(-1, 2):
            for j in range(-1, 2):
                row = min(max(int((down + 0.7 * i) * cell_y), 1 - rows // 2), rows // 2 - 1)
                column = min(max(int((across + 0.7 * j) * cell_x), 1 - columns // 2), columns // 2 - 1)
                row, column = row + rows * (row < 0), column + columns * (column < 0)
                total += m.abs2(transfer[pair, row, column])
                total += m.abs2(transfer[pair, mirror(row, rows), mirror(column, columns)])
    return total / 18.0


@map_kernel
def _scene_power(
    problem: int, y: int, x: int, measured: Cells, model: _Model, state: Array, cells: Array
) -> None:
    """The scene's amplitude over the noise: the images' smoothed excess over a smoothed t2."""
    snr, transfer, gain, cell = measured.snr, model.transfer, model.brightness, model.band.cell
    cell_y, cell_x = cell / model.band.down, cell / model.band.across
    middle, images, squares, power = cells.shape[1] // 2, 0.0, 0.0, 0.0
    for image in range(gain.shape[1]):
        images, squares = (
            images + (1.0 if gain[problem, image] > 0.0 else 0.0),
            squares + gain[problem, image] ** 2,
        )
    if (
        model.anchor is not None
    ):  # each frame's transfer functions have errors of their own, which average out
        squares /= model.anchor.light.shape[1]
    down, across, threshold = (
        y - middle,
        x - middle,
        1.0 + _CHANCE / m.sqrt(2.0 * cell_y * cell_x * max(images, 1.0)),
    )
    excess = (
        min(
            snr[problem, y, x],
            measured.power[problem, y, x] / measured.noise[problem, y, x]
            if measured.noise[problem, y, x] > 1.0
            else m.inf,
        )
        - threshold
    )
    if excess > 0.0:
        power = images * excess / _passed(transfer[problem], down, across, cell_y, cell_x)
        if excess < _WEAK:  # a scene is no stronger here than half-way in
            inner = max(cell_value(snr, problem, 0.5 * down, 0.5 * across) - 1.0, 0.0)
            power = min(
                power, images * inner / _passed(transfer[problem], 0.5 * down, 0.5 * across, cell_y, cell_x)
            )
        misfit = max(state[problem, at.BEST_MISFIT], 1.0)
        radius = cell * m.sqrt(m.real(down * down + across * across))
        doubt = squares * (_TRANSFER_ERROR * misfit * smooth_step(radius / _ROLL_OFF)) ** 2
        power = smooth_step((1.0 - radius) / _ROLL_OFF) ** 2 * power / (1.0 + doubt * power)
    cells[problem, y, x] = m.sqrt(power)


@formula
def _transfer_pair(transfer: Array, problem: int, pair: int, y: int, x: int) -> tuple[complex, complex]:
    if y < 0 or x < 0:
        return m.cplx(0.0, 0.0), m.cplx(0.0, 0.0)
    opposite = transfer[problem, pair, mirror(y, transfer.shape[2]), mirror(x, transfer.shape[3])]
    return transfer[problem, pair, y, x], opposite


@map_kernel
def _filter(
    problem: int,
    y: int,
    x: int,
    model: _Model,
    cells: Array,
    edges: tuple[Array, Array],
    residual: Array,
    scenes: Array,
) -> None:
    """Packs the scene from all images with the scene from one alone."""
    spectra, transfer, cell = model.spectra, model.transfer, model.band.cell
    rows, columns = spectra.shape[2], spectra.shape[3]
    if repeats(y, x, rows, columns):
        return
    v, u = mirror(y, rows), mirror(x, columns)
    f_y, f_x = y * model.band.down, signed(x, columns) * model.band.across
    row, column = regrid(y, rows, transfer.shape[2]), regrid(x, columns, transfer.shape[3])
    if f_y * f_y + f_x * f_x >= 1.0:
        row = -1
    amplitude = cell_value(cells, problem, f_y / cell, f_x / cell)
    power, t1, t2 = amplitude * amplitude, m.cplx(0.0, 0.0), 0.0
    for pair in range(spectra.shape[1]):
        h, g = _transfer_pair(transfer, problem, pair, row, column)
        cross, squared = pair_terms(spectra[problem, pair, y, x], spectra[problem, pair, v, u], h, g)
        t1, t2 = t1 + cross, t2 + squared
    scene = t1 * (power / (1.0 + power * t2))
    for pair in range(spectra.shape[1]):
        h, g = _transfer_pair(transfer, problem, pair, row, column)
        varying = 1.0 if y + x > 0 else 0.0
        residual[problem, pair, y, x] = (spectra[problem, pair, y, x] - h * scene) * varying
        residual[problem, pair, v, u] = (spectra[problem, pair, v, u] - g * m.conj(scene)) * varying

    lone, light = 0, model.brightness[problem, 0]
    if model.anchor is not None:
        lone = model.anchor.image[problem]
        light = model.anchor.light[problem, lone * model.anchor.light.shape[1] // model.brightness.shape[1]]
    h, g = _transfer_pair(transfer, problem, lone // 2, row, column)
    seen, through = spectrum_of(spectra, problem, lone, y, x), unpack(h, g, lone % 2)
    alone = seen * m.conj(through) * (power / (1.0 + power * m.abs2(through)))
    smooth = smooth_part(*edges, problem, y, x)
    # A fitted pupil passes more or less light than stated, and the scene must be in the first image's counts.
    passed = part(transfer[problem, lone // 2, 0, 0], lone) / (model.held_light * max(light, 1e-30))
    scene, alone = scene * passed + smooth, alone * passed + smooth
    scenes[problem, y, x] = m.cplx(scene.real - alone.imag, scene.imag + alone.real)
    scenes[problem, v, u] = m.cplx(scene.real + alone.imag, alone.real - scene.imag)


class _Burst(NamedTuple):
    """A burst's `Anchor`, with its window and its `Spectra.images.placed` and `Registration.offsets`."""

    anchor: Anchor
    window: Array
    placed: Array
    offsets: Array


@team_kernel
def _blend(
    problem: int, strip: int, scenes: Array, extents: Array, burst: _Burst | None, sums: Array, image: Array
) -> None:
    """Also sums the image for its mean, which in a burst is taken under the window."""
    rows, columns, total = image.shape[1], image.shape[2], m.cplx(0.0, 0.0)
    first, height = strip_rows(strip, sums.shape[1], rows)
    for row, x in m.spread(height, columns):
        y = first + row
        shared = _shared(extents, problem, 0, y, rows) * _shared(extents, problem, 1, x, columns)
        value = scenes[problem, y, x].imag + shared * (
            scenes[problem, y, x].real - scenes[problem, y, x].imag
        )
        image[problem, y, x] = value
        total += m.cplx(value, 1.0) * (1.0 if burst is None else burst.window[problem, y, x] + EVERYWHERE)
    total = m.team_sum(total)
    if m.lane() == 0:
        sums[problem, strip] = total


@formula
def _lacks(offset: Array, y: int, x: int, rows: int, columns: int) -> bool:
    return not (0 <= y + offset[0] < rows and 0 <= x + offset[1] < columns)


@formula
def _unrestored(burst: _Burst, noise: Array, problem: int, y: int, x: int, rows: int, columns: int) -> float:
    """The mean of the frames that have a pixel, about its level and in the scene's unit; NaN for none."""
    lights, total, weight = burst.anchor.light[problem], 0.0, 0.0
    for frame in range(len(lights)):
        image = frame * (noise.shape[1] // len(lights))
        if not _lacks(burst.offsets[problem, image], y, x, rows, columns):
            total += (
                lights[frame]
                * (burst.placed[problem, image, y, x] - burst.anchor.middle[problem, frame])
                / noise[problem, image]
            )
            weight += lights[frame] ** 2
    return total / weight if weight > 0.0 else m.nan


@team_kernel
def _to_counts(
    problem: int,
    strip: int,
    sums: Array,
    levels: Array,
    noise: Array,
    padded: float,
    burst: _Burst | None,
    image: Array,
) -> None:
    rows, columns, total = image.shape[1], image.shape[2], m.cplx(0.0, 0.0)
    for other in range(m.lane(), sums.shape[1], m.lanes()):
        total += sums[problem, other]
    total, unit = m.team_sum(total), noise[problem, 0] * levels[problem, 0, UNIT]
    level = levels[problem, 0, MEAN] if burst is None else burst.anchor.level[problem]
    first, height = strip_rows(strip, sums.shape[1], rows)
    for row, x in m.spread(height, columns):
        y = first + row
        value = (image[problem, y, x] - total.real / total.imag) / m.sqrt(padded)
        if burst is not None and _lacks(
            burst.offsets[problem, burst.anchor.image[problem]], y, x, rows, columns
        ):
            mean = _unrestored(burst, noise, problem, y, x, rows, columns)
            value = mean if m.isfinite(mean) else value
        image[problem, y, x] = level + unit * value


@formula
def _shared(extents: Array, problem: int, axis: int, position: int, length: int) -> float:
    """1 where every image has the field, falling to 0 toward a strip that some lack."""
    lacking = extents[problem, axis, 0 if 2 * position < length else 1] > 0.0
    return smooth_step(inset(extents, problem, axis, position, length) / _BLEND) if lacking else 1.0


@map_kernel
def _write_residuals(
    problem: int,
    image: int,
    y: int,
    x: int,
    residual: Array,
    window: Array,
    placing: Placing,
    noise: Array,
    out: Array,
) -> None:
    clean, levels, offsets = placing
    down, across = y - offsets[problem, image, 0], x - offsets[problem, image, 1]
    row, column = min(max(down, 0), out.shape[2] - 1), min(max(across, 0), out.shape[3] - 1)
    known = (row == down) & (column == across) & m.isfinite(clean[problem, image, y, x])
    unit = noise[problem, image] / m.sqrt(m.real(residual.shape[2]) * residual.shape[3])
    value = part(residual[problem, image // 2, row, column], image) * window[problem, row, column] * unit
    out[problem, image, y, x] = (value if known else 0.0) * levels[problem, image, UNIT]


class Restoration:
    def __init__(self, weights: Weights, scratch: Scratch, centring: Centring | None) -> None:
        space, self.anchor = weights.spectra.fit.space, centring.anchor if centring else None
        self.weights, self.residual = weights, scratch.padded
        self.cells = space.array(*weights.cells.power.shape[1:])
        self.sums = space.array(weights.spectra.fit.strips, dtype=np.complex64)
        self.scenes = space.planes(*weights.spectra.window.geometry.padded)

    def steps(self, propagation: Propagation, image: Array, residuals: Array | None) -> list[Step]:
        weights, residual = self.weights, self.residual
        spectra, window = weights.spectra, weights.spectra.window
        fit, space, registration = spectra.fit, spectra.fit.space, window.registration
        pixels, count, (rows, columns) = registration.pixels, space.capacity, window.geometry.padded
        model = _Model(
            spectra.plain,
            propagation.transfer,
            spectra.noise.brightness,
            propagation.pupils.aperture.held_light,
            weights.band,
            self.anchor,
        )
        burst = self.anchor and _Burst(
            self.anchor, window.padded, spectra.images.placed, registration.offsets
        )
        counts = (pixels.levels, spectra.noise.level, float(rows * columns), burst)
        half = (count, rows // 2 + 1, columns)
        steps = [
            *propagation.forward(fit.everyone, count),
            space.bind(_scene_power, self.cells.shape, weights.cells, model, fit.unknowns.state, self.cells),
            space.bind(
                _filter, half, model, self.cells, (spectra.jumps, spectra.turns), residual, self.scenes
            ),
            space.transform(self.scenes, count, inverse=True),
            space.bind(_blend, self.sums.shape, self.scenes, registration.extents, burst, self.sums, image),
            space.bind(_to_counts, self.sums.shape, self.sums, *counts, image),
        ]
        if residuals is not None:
            out = residuals.reshape(pixels.clean.shape)
            steps += [
                space.transform(residual, count, inverse=True),
                space.bind(
                    _write_residuals,
                    out.shape,
                    residual,
                    window.padded,
                    registration.placing,
                    spectra.noise.level,
                    out,
                ),
            ]
        return steps

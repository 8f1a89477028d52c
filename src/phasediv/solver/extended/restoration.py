"""The restored scene and the residual images.

The filter is Wiener's, with the scene's power measured from the images. The harmonic part that made
them periodic is put back as it was, so the edges do not ring, and the mean is the first image's own.
"""

from phasediv.device import Array, Step, formula, map_kernel
from phasediv.device import maths as m
from phasediv.solver.extended.objective import Objective, pair_terms
from phasediv.solver.extended.spectra import smooth_part
from phasediv.solver.extended.weights import MODEL_ERROR, cell_value
from phasediv.solver.extended.window import inset
from phasediv.solver.formulas import mirror, part, regrid, repeats, signed, smooth_step, unpack
from phasediv.solver.pixels import MEAN, UNIT

_THRESHOLD = 1.1  # of the noise power
_BLEND = 4.0  # pixels over which the first image alone takes over, where others lack the field


@map_kernel
def _scene_power(
    problem: int,
    y: int,
    x: int,
    power: Array,
    transfer: Array,
    cell_y: float,
    cell_x: float,
    images: float,
    cells: Array,
) -> None:
    """The scene's amplitude over the noise: the images' smoothed excess over a smoothed t2."""
    rows, columns, total = transfer.shape[2], transfer.shape[3], 1e-12
    for i in range(-2, 3):
        for j in range(-2, 3):
            row = min(max(int((y - cells.shape[1] // 2 + 0.5 * i) * cell_y), 1 - rows // 2), rows // 2 - 1)
            column = min(
                max(int((x - cells.shape[2] // 2 + 0.5 * j) * cell_x), 1 - columns // 2), columns // 2 - 1
            )
            row, column = (row + rows) % rows, (column + columns) % columns
            for pair in range(transfer.shape[1]):
                total += m.abs2(transfer[problem, pair, row, column])
                total += m.abs2(transfer[problem, pair, mirror(row, rows), mirror(column, columns)])
    t2, excess = total / 50.0, images * max(power[problem, y, x] - _THRESHOLD, 0.0)
    cells[problem, y, x] = m.sqrt(excess / ((1.0 + 0.1 * MODEL_ERROR * excess) * (t2 + 1e-6)))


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
    spectra: Array,
    transfer: Array,
    cells: Array,
    step_y: float,
    step_x: float,
    cell: float,
    jumps: Array,
    turns: Array,
    residual: Array,
    scenes: Array,
) -> None:
    """Packs the scene from all images with the scene from the first alone."""
    rows, columns = spectra.shape[2], spectra.shape[3]
    if repeats(y, x, rows, columns):
        return
    v, u = mirror(y, rows), mirror(x, columns)
    f_y, f_x = y * step_y, signed(x, columns) * step_x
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

    h, g = _transfer_pair(transfer, problem, 0, row, column)
    first = unpack(spectra[problem, 0, y, x], spectra[problem, 0, v, u], 0)
    alone = first * m.conj(unpack(h, g, 0)) * (power / (1.0 + power * m.abs2(unpack(h, g, 0))))
    if y + x == 0:
        scene, alone = first, first
    smooth = smooth_part(jumps, turns, problem, y, x)
    scene, alone = scene + smooth, alone + smooth
    scenes[problem, y, x] = m.cplx(scene.real - alone.imag, scene.imag + alone.real)
    scenes[problem, v, u] = m.cplx(scene.real + alone.imag, alone.real - scene.imag)


@map_kernel
def _write_image(
    problem: int, y: int, x: int, scenes: Array, extents: Array, levels: Array, noise: Array, image: Array
) -> None:
    shared = _shared(extents, problem, 0, y, image.shape[1]) * _shared(extents, problem, 1, x, image.shape[2])
    both = scenes[problem, y, x]
    unit = noise[problem, 0] / m.sqrt(m.real(scenes.shape[1]) * scenes.shape[2])
    value = unit * (both.imag + shared * (both.real - both.imag))
    image[problem, y, x] = levels[problem, 0, MEAN] + levels[problem, 0, UNIT] * value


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
    offsets: Array,
    clean: Array,
    levels: Array,
    noise: Array,
    out: Array,
) -> None:
    row, column, value = y - offsets[problem, image, 0], x - offsets[problem, image, 1], 0.0
    inside = row >= 0 and column >= 0 and row < out.shape[2] and column < out.shape[3]
    if inside and m.isfinite(clean[problem, image, y, x]):
        unit = noise[problem, image] / m.sqrt(m.real(residual.shape[2]) * residual.shape[3])
        value = part(residual[problem, image // 2, row, column], image) * window[problem, row, column] * unit
    out[problem, image, y, x] = value * levels[problem, image, UNIT]


class Restoration:
    def __init__(self, objective: Objective) -> None:
        weights = objective.weights
        space = weights.spectra.fit.space
        self.objective = objective
        self.cells = space.array(*weights.cells.shape[1:])
        self.scenes = space.planes(*weights.spectra.window.geometry.padded)

    def steps(self, image: Array, residuals: Array | None) -> list[Step]:
        propagation, weights = self.objective.propagation, self.objective.weights
        spectra, window = weights.spectra, weights.spectra.window
        fit, space, registration = spectra.fit, spectra.fit.space, window.registration
        pixels, count, (rows, columns) = registration.pixels, space.capacity, window.geometry.padded
        frequencies = window.geometry.frequency_steps
        measured = (
            weights.smoothed.target,
            propagation.transfer,
            *(weights.cell / step for step in frequencies),
        )
        model = (spectra.plain, propagation.transfer, self.cells, *frequencies, weights.cell)
        edges = (spectra.jumps, spectra.turns)
        counts = (pixels.levels, spectra.noise.level)
        residual = spectra.tapered  # no longer needed
        steps = [
            *propagation.forward(fit.everyone, count),
            space.bind(_scene_power, self.cells.shape, *measured, float(pixels.images), self.cells),
            space.bind(_filter, (count, rows // 2 + 1, columns), *model, *edges, residual, self.scenes),
            space.transform(self.scenes, count, inverse=True),
            space.bind(_write_image, image.shape, self.scenes, registration.extents, *counts, image),
        ]
        if residuals is not None:
            out = residuals.reshape(pixels.clean.shape)
            where = (window.padded, registration.offsets, pixels.clean)
            steps += [
                space.transform(residual, count, inverse=True),
                space.bind(_write_residuals, out.shape, residual, *where, *counts, out),
            ]
        return steps

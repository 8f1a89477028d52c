"""The cost and its gradient.

The best scene is eliminated at each frequency. What is left of the images is weighted, brought back
to the pixels and windowed there, since a window on the images themselves would break the model.

A packed plane at f and its conjugate at −f are a rotation of its two images' spectra. Sums over images
do not notice a rotation, so nothing here is unpacked.
"""

from typing import Any, NamedTuple

from phasediv.device import Array, Step, formula, map_kernel, team_kernel
from phasediv.device import maths as m
from phasediv.device.chains import Apply, Transform
from phasediv.kernels.formulas import cross_terms
from phasediv.solver.model import search_state as at
from phasediv.solver.model.corrections import Corrections
from phasediv.solver.model.filters import Spectrum
from phasediv.solver.model.fit import DATA_COST, RESIDUAL_POWER, Evaluation, Level
from phasediv.solver.model.formulas import low_pass, mirror, regrid, repeats, signed, strip_rows
from phasediv.solver.model.propagation import Propagation
from phasediv.solver.model.workspace import compiled_in
from phasediv.solver.prepare.spectra import Spectra
from phasediv.solver.prepare.weights import Weights

Place = tuple[int, int, int, int]  # the row and column of a frequency, then those of its opposite

TINY = 1e-6  # keeps the scene finite where every transfer function vanishes


@formula
def pair_terms(
    here: complex, there: complex, transfer_here: complex, transfer_there: complex
) -> tuple[complex, float]:
    """The cross-spectra t1 and t2 of one packed pair, from its values at f and at −f."""
    cross_here, power_here = cross_terms(here, transfer_here)
    cross_there, power_there = cross_terms(there, transfer_there)
    return (cross_here + m.conj(cross_there)) * 0.5, 0.5 * (power_here + power_there)


@formula
def _weight(
    weights: Array, band: float, y: int, x: int, rows: int, columns: int, steps: tuple[float, float]
) -> tuple[float, int]:
    """The weight of a frequency of the working grid, and its column in the images' spectra."""
    down, across = y * steps[0], signed(x, columns) * steps[1]
    weight, column = low_pass(down * down + across * across, band), regrid(x, columns, weights.shape[1])
    if weight > 0.0 and column >= 0 and y < weights.shape[0] and 2 * y < rows:
        return weight * weights[y, column], column
    return 0.0, column


@formula
def _best_fit(values: Array, at_values: Place, transfer: Array, place: Place, pairs: int) -> complex:
    """The scene whose images come closest to some packed values, at one frequency."""
    t1, t2 = m.cplx(0.0, 0.0), TINY
    for pair in range(pairs):
        cross, power = pair_terms(*_both(values, pair, at_values), *_both(transfer, pair, place))
        t1, t2 = t1 + cross, t2 + power
    scene: complex = t1 * (1.0 / t2)
    return scene


@formula
def _both(planes: Array, pair: int, place: Place) -> tuple[complex, complex]:
    return planes[pair, place[0], place[1]], planes[pair, place[2], place[3]]


class _Weighting(NamedTuple):
    """By problem: the packed spectra and their weights; and the steps between frequencies, in cut-offs."""

    spectra: Array
    weights: Array
    state: Array
    steps: tuple[float, float]


class _Planes(NamedTuple):
    """(slot, pair, rows, columns) on the working grid. `residual` visits the pixels, then holds slopes."""

    transfer: Array
    residual: Array
    pairs: Any


@map_kernel
def _at_frequencies(
    slot: int,
    _: int,
    y: int,
    x: int,
    active: Array,
    data: _Weighting,
    pairs: int,
    transfers: Array,
    residuals: Array,
    power: tuple[Array, Array] | None,
) -> None:
    """Writes the weighted residuals.

    Given `power` it goes backward: it notes the power of the slopes along them, and turns those into slopes
    along the transfer functions. It takes all pairs at once; the second axis is for a lone pair's chain.
    """
    problem, transfer, residual = active[slot], transfers[slot], residuals[slot]
    rows, columns = residual.shape[1:]
    if problem < 0 or repeats(y, x, rows, columns):
        return
    v, u, spectra = mirror(y, rows), mirror(x, columns), data.spectra[problem]
    weight, column = _weight(
        data.weights[problem], data.state[problem, at.BAND], y, x, rows, columns, data.steps
    )
    if weight == 0.0:
        for pair in range(pairs):
            residual[pair, y, x], residual[pair, v, u] = m.cplx(0.0, 0.0), m.cplx(0.0, 0.0)
        return
    place, in_images = (
        (y, x, v, u),
        (y, column, mirror(y, spectra.shape[1]), mirror(column, spectra.shape[2])),
    )
    scene, total = _best_fit(spectra, in_images, transfer, place, pairs), 0.0
    along = m.cplx(0.0, 0.0) if power is None else _best_fit(residual, place, transfer, place, pairs)
    for pair in range(pairs):
        seen, passed = _both(spectra, pair, in_images), _both(transfer, pair, place)
        if power is None:
            here, there = seen[0] - passed[0] * scene, seen[1] - passed[1] * m.conj(scene)
        else:
            # The residual is a projection that itself turns with the transfer functions: hence two terms.
            slope, turning = _both(residual, pair, place), 2.0 * (along * m.conj(scene)).real
            here = passed[0] * turning - slope[0] * m.conj(scene) - seen[0] * m.conj(along)
            there = passed[1] * turning - slope[1] * scene - seen[1] * along
            total += 0.5 * (m.abs2(slope[0]) + m.abs2(slope[1]))
        residual[pair, y, x], residual[pair, v, u] = here * weight, there * weight
    if power is not None and data.state[problem, at.BAND] >= at.FULL_BAND:
        (here, there), (powers, slopes) = _both(residual, 0, place), (power[0][problem], power[1][problem])
        slopes[y, column], slopes[in_images[2], in_images[3]] = here, there
        powers[y, column], powers[in_images[2], in_images[3]] = (
            m.cplx(total, m.abs2(here)),
            m.cplx(total, m.abs2(there)),
        )


@map_kernel
def _along_images(
    slot: int, y: int, x: int, active: Array, data: _Weighting, planes: _Planes, slopes: Array
) -> None:
    """Turns slopes along the weighted residuals into slopes along the images' spectra."""
    problem, transfer, residual = active[slot], planes.transfer[slot], planes.residual[slot]
    rows, columns = transfer.shape[1:]
    if problem < 0 or repeats(y, x, *slopes.shape[2:]):
        return
    v, u, weight = mirror(y, slopes.shape[2]), mirror(x, slopes.shape[3]), data.weights[problem, y, x]
    column = max(regrid(x, slopes.shape[3], columns), 0) if weight > 0.0 else 0
    row = y if weight > 0.0 else 0
    place = (row, column, mirror(row, rows), mirror(column, columns))
    along = _best_fit(residual, place, transfer, place, planes.pairs)
    for pair in range(planes.pairs):
        slope, passed = _both(residual, pair, place), _both(transfer, pair, place)
        slopes[slot, pair, y, x] = (slope[0] - passed[0] * along) * weight
        slopes[slot, pair, v, u] = (slope[1] - passed[1] * m.conj(along)) * weight


@team_kernel
def _window(
    slot: int,
    pair: int,
    strip: int,
    found: Evaluation,
    window: Array,
    channels: int,
    strips: int,
    view: int,
    residual: Array,
) -> None:
    problem, rows, columns = found.active[slot], residual.shape[2], residual.shape[3]
    if problem < 0:
        return
    first, height = strip_rows(strip, strips, rows)
    unit, real, imaginary = 1.0 / (m.real(rows) * columns), 0.0, 0.0
    for row, x in m.spread(height, columns):
        weight = window[problem, first + row, x] * window[problem, first + row, x] * unit
        value = residual[slot, pair, first + row, x]
        real += weight * value.real * value.real
        imaginary += weight * value.imag * value.imag
        residual[slot, pair, first + row, x] = value * weight
    real, imaginary, images = m.team_sum(real), m.team_sum(imaginary), found.sums.shape[1] * channels
    for image in range(2 * pair + m.lane(), min(2 * pair + 2, images), m.lanes()):
        kept = found.sums[slot, image // channels, view, image % channels * strips + strip]
        power = imaginary if image % 2 else real
        kept[RESIDUAL_POWER], kept[DATA_COST] = power, 0.5 * power


class Scratch:
    """The image-sized planes that all levels share: two on the working grid, and one on the padded."""

    def __init__(self, spectra: Spectra) -> None:
        space, geometry, pairs = spectra.fit.space, spectra.window.geometry, spectra.plain.shape[1]
        transfer, residual = (space.planes(pairs, *geometry.working) for _ in range(2))
        self.working = _Planes(transfer, residual, compiled_in(pairs))
        self.padded = space.planes(pairs, *geometry.padded)


class Objective:
    def __init__(self, level: Level, weights: Weights, scratch: Scratch) -> None:
        spectra, geometry = weights.spectra, weights.spectra.window.geometry
        self.level, self.weights, self.scratch = level, weights, scratch
        steps = Spectrum(1 / geometry.padded[0], 1 / geometry.padded[1], geometry.sampling)
        grid, transfer = geometry.pupil[level.number], scratch.working.transfer
        self.propagation = Propagation(level, spectra.index, grid, spectra.noise.gain, transfer, steps)
        self.corrections = Corrections(level, spectra.index, geometry.padded, spectra.images)

    def steps(self, count: int, further: tuple[list[Step], list[Step]]) -> list[Step]:
        """`further` steps work on the unfiltered transfer functions, and on the slopes along those."""
        weights, propagation, planes = self.weights, self.propagation, self.scratch.working
        spectra, fit, found = weights.spectra, self.level.fit, self.level.evaluation
        space, geometry = fit.space, spectra.window.geometry
        (rows, columns), residual, active = geometry.working, planes.residual, found.active
        on_chip, pairs = space.on_chip(rows, columns), residual.shape[1]
        data = _Weighting(
            spectra.plain, weights.weighed.weights, fit.unknowns.state, geometry.frequency_steps
        )
        there, back = (
            Apply(
                _at_frequencies,
                (rows // 2 + 1, columns),
                (active, data, planes.pairs, planes.transfer, residual, power),
            )
            for power in (None, weights.weighed[3:])
        )
        strips = 1 if on_chip else fit.strips
        layout = (propagation.pupils.channels, strips, spectra.index)
        window = Apply(_window, (strips,), (found, spectra.window.working, *layout, residual))
        windowing = (Transform(residual, inverse=True), window, Transform(residual))
        steps, corrections = (
            propagation.forward(active, count, further[0]),
            self._along_corrections(count, data),
        )
        if on_chip and pairs == 1 and not (corrections or propagation.filters.terms or further[1]):
            return steps + propagation.backward(residual, count, making=(there, *windowing, back))
        return [
            *steps,
            *space.chain((count, 1), there),
            *space.chain((count, pairs), *windowing, active=active),
            *corrections,
            *space.chain((count, 1), back),
            *propagation.backward(residual, count, further[1]),
        ]

    def _along_corrections(self, count: int, data: _Weighting) -> list[Step]:
        space, slopes, (rows, columns) = (
            self.level.fit.space,
            self.scratch.padded,
            self.scratch.padded.shape[2:],
        )
        if not self.corrections.slopes.wanted:
            return []
        given = (self.level.evaluation.active, data, self.scratch.working)
        return [
            space.bind(_along_images, (count, rows // 2 + 1, columns), *given, slopes),
            space.transform(slopes, count, inverse=True),
            *self.corrections.gradient(count, slopes, (rows * columns) ** -0.5),
        ]

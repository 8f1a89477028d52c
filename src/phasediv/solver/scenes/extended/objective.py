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
from phasediv.solver.model.formulas import frame_of, low_pass, repeats, signed, strip_rows
from phasediv.solver.model.propagation import Propagation
from phasediv.solver.model.workspace import compiled_in
from phasediv.solver.prepare.spectra import Spectra
from phasediv.solver.prepare.weights import Weights
from phasediv.solver.scenes.extended.runs import Run, both, clear, room, run_at, runs_table, set_both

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
def _best_fits(values: Run, transfer: Run, pairs: int) -> Array:
    """The scene whose images come closest to some packed values, at each frequency of a run."""
    t1, t2 = room(0j), room(0.0)
    for i in range(values.count):
        t1[i], t2[i] = 0j, TINY
    for pair in range(pairs):
        for i in range(values.count):
            cross, power = pair_terms(*both(values, pair, i), *both(transfer, pair, i))
            t1[i], t2[i] = t1[i] + cross, t2[i] + power
    for i in range(values.count):
        t1[i] = t1[i] * (1.0 / t2[i])
    return t1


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
    number: int,
    runs: Array,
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
    problem, (rows, columns), (x, column, count) = active[slot], residuals.shape[2:], run_at(runs, number)
    if problem < 0 or repeats(y, x, rows, columns):
        return
    transfer, residual = Run(transfers[slot], y, x, count), Run(residuals[slot], y, x, count)
    band, down, weights, counted = data.state[problem, at.BAND], y * data.steps[0], room(0.0), 0.0
    for i in range(count if column >= 0 and y < data.weights.shape[1] and 2 * y < rows else 0):
        across = (signed(x, columns) + i) * data.steps[1]
        weights[i] = low_pass(down * down + across * across, band) * data.weights[problem, y, column + i]
        counted += weights[i]
    if counted == 0.0:
        clear(residual, pairs)
        return
    images = Run(data.spectra[problem], y, column, count)
    scenes, totals = _best_fits(images, transfer, pairs), room(0.0)
    alongs = None if power is None else _best_fits(residual, transfer, pairs)
    for pair in range(pairs):
        for i in range(count):
            seen, passed, scene = both(images, pair, i), both(transfer, pair, i), scenes[i]
            if alongs is None:
                here, there = seen[0] - passed[0] * scene, seen[1] - passed[1] * m.conj(scene)
            else:
                # The residual is a projection that itself turns with the transfer functions: hence two terms.
                slope, along = both(residual, pair, i), alongs[i]
                turning = 2.0 * (along * m.conj(scene)).real
                here = passed[0] * turning - slope[0] * m.conj(scene) - seen[0] * m.conj(along)
                there = passed[1] * turning - slope[1] * scene - seen[1] * along
                totals[i] = (totals[i] if pair else 0.0) + 0.5 * (m.abs2(slope[0]) + m.abs2(slope[1]))
            set_both(residual, pair, i, here * weights[i], there * weights[i])
    if power is not None and band >= at.FULL_BAND:
        for i in range(count):
            (here, there), total = both(residual, 0, i), totals[i] if weights[i] > 0.0 else 0.0
            powers = m.cplx(total, m.abs2(here)), m.cplx(total, m.abs2(there))
            set_both(Run(power[0], y, column, count), problem, i, *powers)
            set_both(Run(power[1], y, column, count), problem, i, here, there)


@map_kernel
def _along_images(
    slot: int, y: int, number: int, runs: Array, active: Array, weights: Array, planes: _Planes, slopes: Array
) -> None:
    """Turns slopes along the weighted residuals into slopes along the images' spectra."""
    problem, (x, column, count) = active[slot], run_at(runs, number)
    if problem < 0 or repeats(y, x, *slopes.shape[2:]):
        return
    out = Run(slopes[slot], y, x, count)
    if column < 0 or 2 * y >= planes.residual.shape[2]:
        clear(out, planes.pairs)
        return
    transfer, residual = (
        Run(planes.transfer[slot], y, column, count),
        Run(planes.residual[slot], y, column, count),
    )
    alongs = _best_fits(residual, transfer, planes.pairs)
    for pair in range(planes.pairs):
        for i in range(count):
            slope, passed, weight = (
                both(residual, pair, i),
                both(transfer, pair, i),
                weights[problem, y, x + i],
            )
            here, there = slope[0] - passed[0] * alongs[i], slope[1] - passed[1] * m.conj(alongs[i])
            set_both(out, pair, i, here * weight, there * weight)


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
    seen: Array,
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
    real, imaginary = m.team_sum(real), m.team_sum(imaginary)
    images = channels * (found.sums.shape[1] if seen is None else len(seen))
    for image in range(2 * pair + m.lane(), min(2 * pair + 2, images), m.lanes()):
        kept = found.sums[slot, frame_of(seen, image // channels), view, image % channels * strips + strip]
        power = imaginary if image % 2 else real
        kept[RESIDUAL_POWER], kept[DATA_COST] = power, 0.5 * power


class Scratch:
    """The image-sized planes that all levels share: two on the working grid, and one on the padded."""

    def __init__(self, spectra: Spectra) -> None:
        space, geometry, pairs = spectra.fit.space, spectra.window.geometry, spectra.plain.shape[1]
        transfer, residual = (space.planes(pairs, *geometry.working) for _ in range(2))
        self.working = _Planes(transfer, residual, compiled_in(pairs))
        self.padded = space.planes(pairs, *geometry.padded)
        self.working_runs = runs_table(space, geometry.working[1], geometry.padded[1])
        self.padded_runs = runs_table(space, geometry.padded[1], geometry.working[1])


class Objective:
    def __init__(self, level: Level, weights: Weights, scratch: Scratch) -> None:
        spectra, geometry = weights.spectra, weights.spectra.window.geometry
        self.level, self.weights, self.scratch = level, weights, scratch
        steps = Spectrum(1 / geometry.padded[0], 1 / geometry.padded[1], geometry.sampling)
        grid, transfer = geometry.pupil[level.number], scratch.working.transfer
        given = (spectra.noise.gain, transfer, steps, spectra.window.registration.remainders)
        self.propagation = Propagation(level, spectra.index, grid, *given)
        self.corrections = Corrections(level, spectra.index, geometry.padded, spectra.images)

    def steps(self, count: int, further: tuple[list[Step], list[Step]], pixels: bool) -> list[Step]:
        """`further` steps work on the unfiltered transfer functions, and on the slopes along those."""
        weights, propagation, planes = self.weights, self.propagation, self.scratch.working
        spectra, fit, found = weights.spectra, self.level.fit, self.level.evaluation
        space, geometry = fit.space, spectra.window.geometry
        (rows, columns), residual, active = geometry.working, planes.residual, found.active
        on_chip, pairs, runs = space.on_chip(rows, columns), residual.shape[1], self.scratch.working_runs
        data = _Weighting(
            spectra.plain, weights.weighed.weights, fit.unknowns.state, geometry.frequency_steps
        )
        there, back = (
            Apply(
                _at_frequencies,
                (rows // 2 + 1, runs.shape[1]),
                (runs, active, data, planes.pairs, planes.transfer, residual, power),
            )
            for power in (None, weights.weighed[3:])
        )
        strips = 1 if on_chip else fit.strips
        layout = (propagation.pupils.channels, strips, spectra.index, fit.seen[spectra.index])
        window = Apply(_window, (strips,), (found, spectra.window.working, *layout, residual))
        windowing = (Transform(residual, inverse=True), window, Transform(residual))
        steps, corrections = (
            propagation.forward(active, count, further[0]),
            self._along_corrections(count, data) if pixels else [],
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
        space, slopes, runs = self.level.fit.space, self.scratch.padded, self.scratch.padded_runs
        if not self.corrections.slopes.wanted:
            return []
        (rows, columns), active = slopes.shape[2:], self.level.evaluation.active
        given = (runs, active, data.weights, self.scratch.working)
        return [
            space.bind(_along_images, (count, rows // 2 + 1, runs.shape[1]), *given, slopes),
            space.transform(slopes, count, inverse=True),
            *self.corrections.gradient(count, slopes, (rows * columns) ** -0.5),
        ]

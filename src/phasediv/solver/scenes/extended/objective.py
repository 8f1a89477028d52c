"""The cost and its gradient.

The best scene is eliminated at each frequency. What is left of the images is weighted, brought back
to the pixels and windowed there, since a window on the images themselves would break the model.

A packed plane at f and its conjugate at −f are a rotation of its two images' spectra. Sums over images
do not notice a rotation, so nothing here is unpacked.
"""

from phasediv.device import Array, Static, Step, formula, map_kernel, team_kernel
from phasediv.device import maths as m
from phasediv.kernels.formulas import cross_terms
from phasediv.solver.model import search_state as at
from phasediv.solver.model.fit import DATA_COST, RESIDUAL_POWER
from phasediv.solver.model.formulas import low_pass, mirror, regrid, repeats, signed, strip_rows
from phasediv.solver.model.propagation import Propagation
from phasediv.solver.model.workspace import compiled_in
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


@map_kernel
def _at_frequencies(
    slot: int,
    y: int,
    x: int,
    active: Array,
    state: Array,
    weights: Array,
    steps: tuple[float, float],
    pairs: int,
    backward: bool,
    spectra: Array,
    transfer: Array,
    planes: Array,
) -> None:
    """Writes the weighted residuals, or turns slopes along them into slopes along the transfer functions."""
    problem, rows, columns = active[slot], transfer.shape[2], transfer.shape[3]
    if problem < 0 or repeats(y, x, rows, columns):
        return
    v, u = mirror(y, rows), mirror(x, columns)
    weight, column = _weight(weights[problem], state[problem, at.BAND], y, x, rows, columns, steps)
    if weight == 0.0:
        for pair in range(pairs):
            planes[slot, pair, y, x], planes[slot, pair, v, u] = m.cplx(0.0, 0.0), m.cplx(0.0, 0.0)
        return
    place, in_images = (
        (y, x, v, u),
        (y, column, mirror(y, spectra.shape[2]), mirror(column, spectra.shape[3])),
    )
    scene = _best_fit(spectra[problem], in_images, transfer[slot], place, pairs)
    along = _best_fit(planes[slot], place, transfer[slot], place, pairs) if backward else m.cplx(0.0, 0.0)
    for pair in range(pairs):
        seen, passed = _both(spectra[problem], pair, in_images), _both(transfer[slot], pair, place)
        if backward:
            # The residual is a projection that itself turns with the transfer functions: hence two terms.
            slope, turning = _both(planes[slot], pair, place), 2.0 * (along * m.conj(scene)).real
            here = passed[0] * turning - slope[0] * m.conj(scene) - seen[0] * m.conj(along)
            there = passed[1] * turning - slope[1] * scene - seen[1] * along
        else:
            here, there = seen[0] - passed[0] * scene, seen[1] - passed[1] * m.conj(scene)
        planes[slot, pair, y, x], planes[slot, pair, v, u] = here * weight, there * weight


@team_kernel
def _window(
    slot: int,
    pair: int,
    strip: int,
    active: Array,
    window: Array,
    channels: int,
    strips: int,
    view: int,
    residual: Array,
    sums: Array,
) -> None:
    problem, rows, columns = active[slot], residual.shape[2], residual.shape[3]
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
    real, imaginary, images = m.team_sum(real), m.team_sum(imaginary), sums.shape[1] * channels
    if m.lane() == 0:
        for image in range(2 * pair, min(2 * pair + 2, images)):
            kept, power = (
                sums[slot, image // channels, view, image % channels * strips + strip],
                imaginary if image % 2 else real,
            )
            kept[DATA_COST] = 0.5 * power
            kept[RESIDUAL_POWER] = power


class Objective:
    def __init__(self, weights: Weights) -> None:
        spectra, geometry = weights.spectra, weights.spectra.window.geometry
        self.weights = weights
        self.propagation = Propagation(
            spectra.fit, spectra.index, geometry.pupil, geometry.working, spectra.noise.gain
        )
        self.residual = spectra.fit.space.planes(*self.propagation.transfer.shape[1:])

    def steps(self, count: int) -> list[Step]:
        spectra, propagation = self.weights.spectra, self.propagation
        fit, space, geometry = spectra.fit, spectra.fit.space, spectra.window.geometry
        half = (count, geometry.working[0] // 2 + 1, geometry.working[1])
        band = (
            fit.active,
            fit.state,
            self.weights.weights,
            geometry.frequency_steps,
            compiled_in(self.residual.shape[1]),
        )
        planes = (spectra.plain, propagation.transfer, self.residual)
        strips = (count, self.residual.shape[1], fit.strips)
        layout = (propagation.pupils.channels, fit.strips, spectra.index)
        return [
            *propagation.forward(fit.active, count),
            space.bind(_at_frequencies, half, *band, Static(False), *planes),
            space.transform(self.residual, count, inverse=True),
            space.bind(_window, strips, fit.active, spectra.window.working, *layout, self.residual, fit.sums),
            space.transform(self.residual, count),
            space.bind(_at_frequencies, half, *band, Static(True), *planes),
            *propagation.backward(self.residual, count),
        ]

"""The cost and its gradient: least squares on values whose noise has been made uniform.

While the band is narrow, model and data are blurred alike before they are compared.
"""

from phasediv.device import Array, Step, formula, map_kernel, team_kernel
from phasediv.device import maths as m
from phasediv.solver.model import search_state as at
from phasediv.solver.model.fit import DATA_COST, NOISE_POWER, RESIDUAL_POWER
from phasediv.solver.model.formulas import low_pass, part, signed
from phasediv.solver.model.propagation import Propagation
from phasediv.solver.prepare.cutouts import Cutouts, stabilised
from phasediv.solver.terms.layout import BACKGROUND

_HALF_LIT = 3.0  # standard deviations of the background; the misfit is judged where there is light


@formula
def blur_at(state: Array, problem: int, full: int, y: int, x: int, side: int, sampling: float) -> float:
    down, across = signed(y, side) * sampling / side, signed(x, side) * sampling / side
    return 1.0 if full else low_pass(down * down + across * across, state[problem, at.BAND])


@map_kernel
def _detect(
    slot: int,
    pair: int,
    y: int,
    x: int,
    active: Array,
    state: Array,
    full: int,
    sampling: float,
    transfer: Array,
    response: Array,
    spectra: Array,
    model: Array,
    data: Array,
) -> None:
    """The model's spectrum as the pixels see it: through their response, and aliased."""
    problem, side = active[slot], model.shape[2]
    if problem < 0:
        return
    total = m.cplx(0.0, 0.0)
    for row in range(y, response.shape[0], side):
        for column in range(x, response.shape[1], side):
            total += transfer[slot, pair, row, column] * response[row, column]
    blur = blur_at(state, problem, full, y, x, side, sampling)
    model[slot, pair, y, x] = total * blur
    data[slot, pair, y, x] = spectra[problem, pair, y, x] * (blur / (side * side))


@formula
def _compare_one(light: float, seen: float, weight: float, growth: float) -> tuple[float, float, float]:
    """A pixel's squared residual, the cost's slope along its light, and how lit it is."""
    expected, slope = stabilised(light, growth)
    residual = (expected - stabilised(seen, growth)[0]) * weight
    return residual * residual, residual * slope, weight * max(light, 0.0) / (max(light, 0.0) + _HALF_LIT)


@team_kernel
def _compare(
    slot: int,
    pair: int,
    active: Array,
    x: Array,
    state: Array,
    sampling: float,
    columns: Array,
    valid: Array,
    growth: Array,
    data: Array,
    model: Array,
    sums: Array,
    gradient: Array,
) -> None:
    problem, first = active[slot], 2 * pair
    if problem < 0:
        return
    second = min(first + 1, valid.shape[1] - 1)
    sky_a, sky_b = x[problem, 0, columns[first, BACKGROUND]], x[problem, 0, columns[second, BACKGROUND]]
    cost, lit_cost, lit, sky_slopes = 0.0, 0.0, 0.0, m.cplx(0.0, 0.0)
    for row, column in m.spread(valid.shape[2], valid.shape[3]):
        light, seen = model[slot, pair, row, column], data[slot, pair, row, column]
        weight_a, weight_b = (
            valid[problem, first, row, column],
            (second - first) * valid[problem, second, row, column],
        )
        cost_a, slope_a, lit_a = _compare_one(
            part(light, 0) + sky_a, part(seen, 0), weight_a, growth[problem]
        )
        cost_b, slope_b, lit_b = _compare_one(
            part(light, 1) + sky_b, part(seen, 1), weight_b, growth[problem]
        )
        cost += cost_a + cost_b
        lit_cost += cost_a * lit_a + cost_b * lit_b
        lit += lit_a + lit_b
        sky_slopes += m.cplx(slope_a, slope_b)
        model[slot, pair, row, column] = m.cplx(slope_a, slope_b)
    cost, lit_cost, lit, sky_slopes = (
        m.team_sum(cost),
        m.team_sum(lit_cost),
        m.team_sum(lit),
        m.team_sum(sky_slopes),
    )
    if m.lane() == 0:
        sums[slot, 0, 0, pair, DATA_COST] = 0.5 * cost
        sums[slot, 0, 0, pair, RESIDUAL_POWER] = lit_cost
        passed = 8.0 / 9.0 * m.pi * (state[problem, at.BAND] / sampling) ** 2  # of white noise, by the band
        sums[slot, 0, 0, pair, NOISE_POWER] = lit * min(passed, 1.0)
        gradient[slot, 0, 0, columns[second, BACKGROUND]] = sky_slopes.imag
        gradient[slot, 0, 0, columns[first, BACKGROUND]] = sky_slopes.real


@map_kernel
def _unfold(
    slot: int,
    pair: int,
    row: int,
    column: int,
    active: Array,
    state: Array,
    sampling: float,
    slopes: Array,
    response: Array,
    transfer: Array,
) -> None:
    side = slopes.shape[2]
    y, x = row % side, column % side
    blur = blur_at(state, max(active[slot], 0), 0, y, x, side, sampling)
    transfer[slot, pair, row, column] = slopes[slot, pair, y, x] * (blur * response[row, column])


class Objective:
    """`model` and `data` are (slot, pair, side, side) packed images, after `forward`."""

    def __init__(self, cutouts: Cutouts) -> None:
        fit, geometry = cutouts.fit, cutouts.finder.geometry
        grid = geometry.pupil(geometry.side)
        self.cutouts = cutouts
        self.propagation = Propagation(fit, 0, grid, grid.shape, cutouts.gain)
        self.response = fit.space.table(geometry.response(geometry.side))
        self.model, self.data = (fit.space.planes(*cutouts.spectra.shape[1:]) for _ in range(2))

    def forward(self, active: Array, count: int, full: bool) -> list[Step]:
        cutouts, space = self.cutouts, self.cutouts.fit.space
        band = (active, cutouts.fit.state, int(full), cutouts.finder.geometry.sampling)
        spectra = (self.propagation.transfer, self.response, cutouts.spectra)
        return [
            *self.propagation.forward(active, count),
            space.bind(_detect, (count, *self.model.shape[1:]), *band, *spectra, self.model, self.data),
            space.transform(self.model, count, inverse=True),
            space.transform(self.data, count, inverse=True),
        ]

    def steps(self, count: int) -> list[Step]:
        cutouts, transfer = self.cutouts, self.propagation.transfer
        fit, space = cutouts.fit, cutouts.fit.space
        noise = (fit.state, cutouts.finder.geometry.sampling, cutouts.columns, cutouts.valid, cutouts.growth)
        images = (self.data, self.model, fit.sums, fit.gradient)
        band = (fit.active, fit.state, cutouts.finder.geometry.sampling)
        return [
            *self.forward(fit.active, count, full=False),
            space.bind(
                _compare, (count, self.model.shape[1]), fit.active, fit.x, *noise, *images, lanes=1024
            ),
            space.transform(self.model, count),
            space.bind(_unfold, (count, *transfer.shape[1:]), *band, self.model, self.response, transfer),
            *self.propagation.backward(transfer, count),
        ]

"""The cost and its gradient: least squares on values whose noise has been made uniform.

While the band is narrow, model and data are blurred alike before they are compared.
"""

from typing import NamedTuple

from phasediv.device import Array, Step, formula, map_kernel, team_kernel
from phasediv.device import maths as m
from phasediv.solver.model import search_state as at
from phasediv.solver.model.corrections import Corrections, correction_of, pixel_at
from phasediv.solver.model.filters import Spectrum, frequency_at
from phasediv.solver.model.fit import (
    DATA_COST,
    NOISE_POWER,
    RESIDUAL_POWER,
    Evaluation,
    Inlined,
    Level,
    Unknowns,
    own_of,
)
from phasediv.solver.model.formulas import low_pass, part
from phasediv.solver.model.propagation import Propagation
from phasediv.solver.prepare.cutouts import Cutouts, PixelNoise, stabilised
from phasediv.solver.scenes.point.geometry import Lattice
from phasediv.solver.terms.neighbours import EACH, MOST, factor_along, phase_of
from phasediv.solver.terms.term import Stage

_HALF_LIT = 3.0  # standard deviations of the background; the misfit is judged where there is light


class Detector(NamedTuple):
    """A lattice's `spectrum` and `response`."""

    spectrum: Spectrum
    response: Array


class Planes(NamedTuple):
    """By slot and pair, shared by all levels: as finely as the PSF, and then on the detector's."""

    transfer: Array
    transfer_slopes: Array
    model: Array
    data: Array
    slopes: Array

    @classmethod
    def of(cls, cutouts: Cutouts) -> Planes:
        pairs, side, _ = cutouts.spectra.shape[1:]
        shapes = [cutouts.finder.geometry.model.pupil.shape] * 2 + [(side, side)] * 3
        return cls(*(cutouts.fit.space.planes(pairs, *shape) for shape in shapes))


@formula
def passed_at(band: float, spectrum: Spectrum, y: int, x: int, side: int) -> float:
    down, across, sampling = frequency_at(spectrum, y, x, side, side)
    return low_pass(sampling * sampling * (down * down + across * across), band)


@formula
def folded(transfer: Array, scene: Array, detector: Detector, y: int, x: int, side: int) -> complex:
    """A spectrum as the pixels see it: through their response, and aliased. A lone source has no `scene`."""
    total = m.cplx(0.0, 0.0)
    for row in range(y, detector.response.shape[0], side):
        for column in range(x, detector.response.shape[1], side):
            passed = transfer[row, column] * detector.response[row, column]
            total += passed if scene is None else passed * scene[row, column]
    return total  # type: ignore[no-any-return]


@map_kernel
def make_scene(
    slot: int, y: int, x: int, active: Array, unknowns: Array, term: Inlined, spectrum: Spectrum, scene: Array
) -> None:
    own = own_of(term, unknowns[max(active[slot], 0), 0], 0, None)
    scene[slot, y, x] = term.forward(own, frequency_at(spectrum, y, x, scene.shape[1], scene.shape[2]))


@team_kernel
def _along_neighbour(
    slot: int,
    number: int,
    found: Evaluation,
    unknowns: Unknowns,
    term: Inlined,
    detector: Detector,
    planes: Planes,
) -> None:
    problem, first, fine, side = (
        found.active[slot],
        EACH * number,
        planes.transfer.shape[2],
        planes.slopes.shape[2],
    )
    if problem < 0:
        return
    own, totals = own_of(term, unknowns.x[problem, 0], 0, None), (0.0, 0.0, 0.0)
    for row, column in m.spread(fine if own.x[own.first + first] != 0.0 else 0, fine):
        y, x, cross = row % side, column % side, 0j
        for pair in range(planes.slopes.shape[1]):
            cross += planes.transfer[slot, pair, row, column] * m.conj(planes.slopes[slot, pair, y, x])
        frequency = frequency_at(detector.spectrum, row, column, fine, fine)
        passed = passed_at(unknowns.state[problem, at.BAND], detector.spectrum, y, x, side)
        cross *= phase_of(own, first, frequency) * (passed * detector.response[row, column])
        totals = tuple(
            totals[j] + (cross * factor_along(own, first + j, frequency)).real for j in m.unrolled(EACH)
        )
    sums = m.team_sums(totals)
    for j in range(m.lane(), EACH, m.lanes()):
        found.gradient[slot, 0, 0, term.start + first + j] = sums[j]


@map_kernel
def _detect(
    slot: int,
    pair: int,
    y: int,
    x: int,
    active: Array,
    state: Array,
    detector: Detector,
    spectra: Array,
    scene: Array,
    planes: Planes,
) -> None:
    problem, side = active[slot], planes.model.shape[2]
    if problem < 0:
        return
    total = folded(planes.transfer[slot, pair], None if scene is None else scene[slot], detector, y, x, side)
    passed = passed_at(state[problem, at.BAND], detector.spectrum, y, x, side)
    planes.model[slot, pair, y, x] = total * passed
    planes.data[slot, pair, y, x] = spectra[problem, pair, y, x] * (passed / (side * side))


@formula
def light_at(
    terms: tuple[Inlined, ...], unknowns: Unknowns, problem: int, image: int, y: int, x: int, model: Array
) -> float:
    """With the background, from one slot's packed model."""
    at = pixel_at(None, problem, image, y, x, model.shape[1])
    return part(model[image // 2, y, x], image) - correction_of(
        terms, unknowns.x[problem, 0], unknowns.status[problem], image, at
    )


@formula
def _compare_one(light: float, seen: float, weight: float, growth: float) -> tuple[float, float, float]:
    """A pixel's squared residual, the cost's slope along its light, and how lit it is."""
    expected, slope = stabilised(light, growth)
    residual = (expected - stabilised(seen, growth)[0]) * weight
    lit = max(light, 0.0) / (max(light, 0.0) + _HALF_LIT) if weight > 0.0 else 0.0
    return residual * residual, residual * slope * weight, lit


@team_kernel
def _compare(
    slot: int,
    pair: int,
    found: Evaluation,
    unknowns: Unknowns,
    terms: tuple[Inlined, ...],
    sampling: float,
    noise: PixelNoise,
    planes: Planes,
) -> None:
    problem, first = found.active[slot], 2 * pair
    if problem < 0:
        return
    weights, growth, share = noise.weights[problem], noise.growth[problem], 1.0 / noise.dispersion[problem]
    second, cost, lit_cost, lit = min(first + 1, weights.shape[0] - 1), 0.0, 0.0, 0.0
    for y, x in m.spread(*weights.shape[1:]):
        seen, slopes = planes.data[slot, pair, y, x], m.cplx(0.0, 0.0)
        if weights[first, y, x] + weights[second, y, x] > 0.0:
            light_a = light_at(terms, unknowns, problem, first, y, x, planes.model[slot])
            light_b = light_at(terms, unknowns, problem, second, y, x, planes.model[slot])
            cost_a, slope_a, lit_a = _compare_one(light_a, seen.real, weights[first, y, x], growth)
            cost_b, slope_b, lit_b = _compare_one(
                light_b, seen.imag, (second - first) * weights[second, y, x], growth
            )
            cost += cost_a + cost_b
            lit_cost += cost_a * lit_a + cost_b * lit_b
            lit += lit_a + lit_b
            slopes, noise.light[problem, pair, y, x] = (
                m.cplx(slope_a, slope_b) * share,
                m.cplx(light_a, light_b),
            )
        planes.slopes[slot, pair, y, x] = slopes
    cost, lit_cost, lit = m.team_sum(cost), m.team_sum(lit_cost), m.team_sum(lit)
    if m.lane() == 0:
        passed = (
            8.0 / 9.0 * m.pi * (unknowns.state[problem, at.BAND] / sampling) ** 2
        )  # of white noise, by the band
        sums = found.sums[slot, 0, 0, pair]
        sums[DATA_COST], sums[RESIDUAL_POWER], sums[NOISE_POWER] = (
            0.5 * cost * share,
            lit_cost,
            lit * min(passed, 1.0),
        )


@map_kernel
def _unfold(
    slot: int,
    pair: int,
    row: int,
    column: int,
    active: Array,
    state: Array,
    detector: Detector,
    scene: Array,
    planes: Planes,
) -> None:
    side = planes.slopes.shape[2]
    y, x = row % side, column % side
    passed = passed_at(state[max(active[slot], 0), at.BAND], detector.spectrum, y, x, side)
    slope = planes.slopes[slot, pair, y, x] * (passed * detector.response[row, column])
    planes.transfer_slopes[slot, pair, row, column] = (
        slope if scene is None else slope * m.conj(scene[slot, row, column])
    )


class Objective:
    def __init__(self, level: Level, cutouts: Cutouts, planes: Planes, screen: Array) -> None:
        lattice, pupil = cutouts.finder.geometry.model, cutouts.finder.geometry.pupils[level.number]
        self.level, self.cutouts, self.planes = level, cutouts, planes
        self.detector = Detector(lattice.spectrum, level.fit.space.table(lattice.response))
        self.propagation = Propagation(
            level, 0, pupil, cutouts.gain, planes.transfer, lattice.spectrum, screen=screen
        )
        self.corrections = Corrections(level, 0, (lattice.side, lattice.side), None)
        self.neighbours = level.terms(Stage.SCENE, 0) if level.fit.setup.crowded else ()
        self.scene = self.room_for_scene(lattice)

    def room_for_scene(self, lattice: Lattice) -> Array:
        """(slot, rows, columns) for the sources' spectrum; None for a lone one."""
        return (
            self.level.fit.space.array(*lattice.pupil.shape, dtype="complex64") if self.neighbours else None
        )

    def making_scene(self, active: Array, count: int, spectrum: Spectrum, scene: Array) -> list[Step]:
        fit = self.level.fit
        return [
            fit.space.bind(
                make_scene, (count, *scene.shape[1:]), active, fit.unknowns.x, term, spectrum, scene
            )
            for term in self.neighbours
        ]

    def forward(self, active: Array, count: int) -> list[Step]:
        fit, planes = self.level.fit, self.planes
        given = (active, fit.unknowns.state, self.detector, self.cutouts.spectra, self.scene)
        return [
            *self.propagation.forward(active, count),
            *self.making_scene(active, count, self.detector.spectrum, self.scene),
            fit.space.bind(_detect, (count, *planes.model.shape[1:]), *given, planes),
            fit.space.transform(planes.model, count, inverse=True),
        ]

    def steps(self, count: int) -> list[Step]:
        fit, space, found, planes = self.level.fit, self.level.fit.space, self.level.evaluation, self.planes
        compared = (
            found,
            fit.unknowns,
            self.corrections.terms,
            self.detector.spectrum.sampling,
            self.cutouts.noise,
        )
        return [
            *self.forward(found.active, count),
            space.transform(planes.data, count, inverse=True),
            space.bind(_compare, (count, planes.model.shape[1]), *compared, planes, lanes=1024),
            *self.corrections.gradient(count, planes.slopes, -1.0),
            space.transform(planes.slopes, count),
            *(
                space.bind(_along_neighbour, (count, MOST), found, fit.unknowns, term, self.detector, planes)
                for term in self.neighbours
            ),
            space.bind(
                _unfold,
                (count, *planes.transfer.shape[1:]),
                found.active,
                fit.unknowns.state,
                self.detector,
                self.scene,
                planes,
            ),
            *self.propagation.backward(planes.transfer_slopes, count),
        ]

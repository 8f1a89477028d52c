"""The Gauss–Newton matrix, image by image, on a lattice that may be coarser than the pixels.

An image depends on the pupil's columns and on a few of its own, so the cost grows linearly with the
planes of a stack.
"""

from typing import NamedTuple

import numpy as np

from phasediv.device import Array, Step, formula, map_kernel
from phasediv.device import maths as m
from phasediv.solver.model import search_state as at
from phasediv.solver.model.derivatives import Derivatives, derivative_of
from phasediv.solver.model.filters import factor_of, frequency_at
from phasediv.solver.model.fit import Inlined, Unknowns, own_of
from phasediv.solver.model.formulas import mirror, pack, part, repeats, signed
from phasediv.solver.prepare.cutouts import PixelNoise, stabilised
from phasediv.solver.scenes.point.objective import Detector, Objective, passed_at
from phasediv.solver.search.matrices import Products
from phasediv.solver.terms.term import Pixel


class _Spectra(NamedTuple):
    """`planes` are those of `Derivatives`, and `factors` all that then multiplies each image's."""

    planes: Array
    factors: Array
    detector: Detector
    terms: tuple[Inlined, ...]


@map_kernel
def _filter(
    slot: int,
    image: int,
    y: int,
    x: int,
    active: Array,
    unknowns: Unknowns,
    filters: tuple[Inlined, ...],
    spectra: _Spectra,
) -> None:
    problem, detector, fine = max(active[slot], 0), spectra.detector, spectra.factors.shape[2]
    factor = factor_of(
        filters,
        unknowns.x[problem, 0],
        unknowns.status[problem],
        image,
        frequency_at(detector.spectrum, y, x, fine, fine),
    )
    spectra.factors[slot, image, y, x] = (
        factor
        * detector.response[y, x]
        * passed_at(unknowns.state[problem, at.BAND], detector.spectrum, y, x, fine)
    )


@formula
def _change(slot: int, image: int, plane: int, y: int, x: int, unknowns: Array, spectra: _Spectra) -> complex:
    """An image's spectrum, in plane 0, or else its derivative along the row before the plane."""
    transformed, fine = plane < spectra.planes.shape[2], spectra.factors.shape[2]
    change: complex = (
        derivative_of(spectra.planes, slot, image, plane if transformed else 0, y, x)
        * spectra.factors[slot, image, y, x]
    )
    if not transformed:
        response = m.cplx(0.0, 0.0)
        for term in spectra.terms:
            if term.row < plane <= term.row + term.rows:
                frequency = frequency_at(spectra.detector.spectrum, y, x, fine, fine)
                response = term.response(  # type: ignore[misc]  # each of these terms has one
                    own_of(term, unknowns, image, term.table), plane - 1 - term.row, frequency
                )
        change = change * response
    return change


@map_kernel
def _detect(
    slot: int,
    pair: int,
    plane: int,
    y: int,
    x: int,
    active: Array,
    unknowns: Array,
    spectra: _Spectra,
    changes: Array,
) -> None:
    side, (images, fine) = changes.shape[3], spectra.factors.shape[1:3]
    if repeats(y, x, side, side):
        return
    own, first, second = unknowns[max(active[slot], 0), 0], m.cplx(0.0, 0.0), m.cplx(0.0, 0.0)
    for row in range(y, fine, side):
        for column in range(x, fine, side):
            first += _change(slot, 2 * pair, plane, row, column, own, spectra)
            second += _change(slot, min(2 * pair + 1, images - 1), plane, row, column, own, spectra)
    out = changes[slot, pair, plane]
    out[y, x], out[mirror(y, side), mirror(x, side)] = pack(first, second)


@map_kernel
def _weigh(
    slot: int,
    image: int,
    y: int,
    x: int,
    active: Array,
    noise: PixelNoise,
    variances: Array,
    pitch: float,
    changes: Array,
    weights: Array,
) -> None:
    """A point stands for pitch² pixels, and takes its noise from the model there."""
    problem, side, pixels = max(active[slot], 0), changes.shape[3], noise.weights.shape[2]
    down, across, weight = int(m.rint(signed(y, side) * pitch)), int(m.rint(signed(x, side) * pitch)), 0.0
    if (
        2 * max(abs(down), abs(across)) < pixels
        and noise.weights[problem, image, down % pixels, across % pixels] > 0.0
    ):
        light, growth = part(changes[slot, image // 2, 0, y, x], image), noise.growth[problem]
        if growth > 0.0:
            weight = stabilised(light, growth)[1]
        else:
            weight = 1.0 / m.sqrt(
                variances[problem, image, 0] + variances[problem, image, 1] * max(light, 0.0)
            )
    weights[slot, image, y, x] = weight * pitch / m.sqrt(noise.dispersion[problem])


@map_kernel
def _make_rows(
    slot: int,
    image: int,
    row: int,
    y: int,
    x: int,
    unknowns: Array,
    terms: tuple[Inlined, ...],
    pitch: float,
    changes: Array,
    weights: Array,
    rows: Array,
) -> None:
    change, side = part(changes[slot, image // 2, row + 1, y, x], image), changes.shape[3]
    for term in terms:
        if term.row <= row < term.row + term.rows:
            pixel = Pixel(y, x, signed(y, side) * pitch, signed(x, side) * pitch, 1.0, None, None)
            change = -term.derivative(own_of(term, unknowns[0, 0], image, term.table), row - term.row, pixel)
    rows[slot, image, row, y * side + x] = change * weights[slot, image, y, x]


@map_kernel
def _assemble(slot: int, i: int, j: int, row_of: Array, acting: Array, blocks: Array, normal: Array) -> None:
    total = 0.0
    for k in range(blocks.shape[1]):
        if acting[i, k] * acting[j, k] > 0.0:
            total += blocks[slot, k, row_of[i], row_of[j]]
    normal[slot, 0, i, j] = total


class Curvature:
    """`variances` are those of `ResidualNoise`."""

    def __init__(self, objective: Objective, variances: Array) -> None:
        level, cutouts, space = objective.level, objective.cutouts, objective.level.space
        self.objective, self.variances = objective, variances
        self.lattice = lattice = cutouts.finder.geometry.curvature[level.number]
        side, images = lattice.side, cutouts.finder.pixels.images
        self.derivatives = Derivatives(level, 0, lattice.pupil, cutouts.gain)
        in_pupil = (
            term._replace(table=None) for term in self.derivatives.pupils.tables.terms if term.response
        )
        self.spectra = _Spectra(
            self.derivatives.planes,
            space.array(images, *lattice.pupil.shape),
            Detector(lattice.spectrum, space.table(lattice.response)),
            (*in_pupil, *objective.propagation.filters.terms),
        )
        self.products = Products(space, level.rows)
        self.changes = space.planes((images + 1) // 2, 1 + level.rows, side, side)
        self.weights = space.array(images, side, side)
        self.rows = space.array(images, level.rows, side * side)
        self.used = space.table(np.full(space.capacity, side * side), np.int32)
        self.blocks = space.array(images, level.rows, level.rows)
        self.columns = (space.table(level.row_of, np.int32), level.acting(0))

    def steps(self, count: int) -> list[Step]:
        objective, changes, spectra, side = self.objective, self.changes, self.spectra, self.lattice.side
        space, found, unknowns = (
            objective.level.space,
            objective.level.evaluation,
            objective.level.fit.unknowns,
        )
        noise = (objective.cutouts.noise, self.variances, self.lattice.pitch)
        in_pixels = (unknowns.x, objective.corrections.terms, self.lattice.pitch)
        return [
            *self.derivatives.steps(count),
            space.bind(
                _filter,
                (count, *spectra.factors.shape[1:]),
                found.active,
                unknowns,
                objective.propagation.filters.terms,
                spectra,
            ),
            space.bind(
                _detect,
                (count, *changes.shape[1:3], side // 2 + 1, side),
                found.active,
                unknowns.x,
                spectra,
                changes,
            ),
            space.transform(changes, count, inverse=True),
            space.bind(_weigh, (count, *self.weights.shape[1:]), found.active, *noise, changes, self.weights),
            space.bind(
                _make_rows,
                (count, *self.rows.shape[1:3], side, side),
                *in_pixels,
                changes,
                self.weights,
                self.rows,
            ),
            self.products.step(count, self.rows, self.used, self.blocks),
            space.bind(_assemble, (count, *found.normal.shape[2:]), *self.columns, self.blocks, found.normal),
        ]

"""The Gauss–Newton matrix, image by image, on a lattice that may be coarser than the pixels.

An image depends on the pupil's columns and on a few of its own, so the cost grows linearly with the
planes of a stack.
"""

from typing import Any, NamedTuple

import numpy as np

from phasediv.device import Array, Step, formula, map_kernel, team_kernel
from phasediv.device import maths as m
from phasediv.device.chains import Apply, Transform
from phasediv.solver.model import search_state as at
from phasediv.solver.model.derivatives import Derivatives
from phasediv.solver.model.filters import factors_of, frequency_at
from phasediv.solver.model.fit import Inlined, Unknowns, own_of
from phasediv.solver.model.formulas import mirror, pack, part, repeats, signed, unpack
from phasediv.solver.model.pupils import darken
from phasediv.solver.model.workspace import compiled_in
from phasediv.solver.prepare.cutouts import PixelNoise, stabilised
from phasediv.solver.scenes.point.objective import Detector, Objective, passed_at
from phasediv.solver.search.matrices import Products
from phasediv.solver.terms.layout import BACKGROUND
from phasediv.solver.terms.neighbours import EACH
from phasediv.solver.terms.term import Frequency, Pixel

_HELD = 1e4  # times its own curvature, which keeps an unknown from moving


class _Spectra(NamedTuple):
    """`planes` are those of `Derivatives`, and `factors` all that then multiplies each image's, packed.

    `scene` is as `Objective.scene`.
    """

    planes: Array
    factors: Array
    scene: Array
    detector: Detector
    oversampling: Any
    terms: tuple[Inlined, ...]
    neighbours: tuple[Inlined, ...]


@map_kernel
def _filter(
    slot: int,
    pair: int,
    y: int,
    x: int,
    active: Array,
    unknowns: Unknowns,
    filters: tuple[Inlined, ...],
    spectra: _Spectra,
) -> None:
    problem, detector, fine = max(active[slot], 0), spectra.detector, spectra.factors.shape[2]
    frequency = frequency_at(detector.spectrum, y, x, fine, fine)
    factors = factors_of(filters, unknowns.x[problem, 0], unknowns.status[problem], pair, frequency)
    spectra.factors[slot, pair, y, x] = factors * (
        detector.response[y, x] * passed_at(unknowns.state[problem, at.BAND], detector.spectrum, y, x, fine)
    )


@formula
def _fold(
    slot: int,
    pair: int,
    plane: int,
    spectra: _Spectra,
    scene: Array,
    along: tuple[Inlined, Array, int] | None,
    out: Array,
) -> None:
    """A team filters one of the planes and aliases it, times a term's response `along` one parameter."""
    packed, factors = spectra.planes[slot, pair, plane], spectra.factors[slot, pair]
    side, fine = out.shape[0], packed.shape[0]
    for y, x in m.spread(side // 2 + 1, side):
        first, second = m.cplx(0.0, 0.0), m.cplx(0.0, 0.0)
        for alias in range(spectra.oversampling * spectra.oversampling):
            row, column = y + alias // spectra.oversampling * side, x + alias % spectra.oversampling * side
            here, opposite = packed[row, column], packed[mirror(row, fine), mirror(column, fine)]
            a = unpack(here, opposite, 0) * factors[row, column].real
            b = unpack(here, opposite, 1) * factors[row, column].imag
            if scene is not None:
                a, b = a * scene[slot, row, column], b * scene[slot, row, column]
            if along is not None:
                term, unknowns, j = along
                frequency = frequency_at(spectra.detector.spectrum, row, column, fine, fine)
                a, b = (
                    a * _response(term, unknowns, 2 * pair, j, frequency),
                    b * _response(term, unknowns, 2 * pair + 1, j, frequency),
                )
            first, second = first + a, second + b
        if not repeats(y, x, side, side):
            out[y, x], out[mirror(y, side), mirror(x, side)] = pack(first, second)


@formula
def _response(term: Inlined, unknowns: Array, image: int, j: int, frequency: Frequency) -> complex:
    own = own_of(term, unknowns, min(image, len(term.firsts) - 1), term.table)
    return term.response(own, j, frequency)  # type: ignore[misc, no-any-return]  # each of these has one


@team_kernel
def _detect_light(slot: int, pair: int, spectra: _Spectra, light: Array) -> None:
    _fold(slot, pair, 0, spectra, spectra.scene, None, light[slot, pair])


@team_kernel
def _detect_changes(
    slot: int, pair: int, row: int, active: Array, unknowns: Array, spectra: _Spectra, changes: Array
) -> None:
    """A team takes a whole plane, so that its term is looked for once and not at every pixel."""
    out = changes[slot, pair, row]
    if row + 1 < spectra.planes.shape[2]:
        _fold(slot, pair, row + 1, spectra, spectra.scene, None, out)
        return
    for term in spectra.terms:
        if term.row <= row < term.row + term.rows:
            _fold(
                slot,
                pair,
                0,
                spectra,
                spectra.scene,
                (term, unknowns[max(active[slot], 0), 0], row - term.row),
                out,
            )
            return
    for term in spectra.neighbours:
        x, j = unknowns[max(active[slot], 0), 0], row - term.row
        if 0 <= j < term.rows and x[term.start + min(max(j, 0), term.rows - 1) // EACH * EACH] != 0.0:
            _fold(slot, pair, 0, spectra, None, (term, x, j), out)
            return
    darken(out)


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
    model: Array,
    weights: Array,
) -> None:
    """A point stands for pitch² pixels, and takes its noise from the model there."""
    problem, side, pixels = max(active[slot], 0), model.shape[2], noise.weights.shape[2]
    down, across, weight = int(m.rint(signed(y, side) * pitch)), int(m.rint(signed(x, side) * pitch)), 0.0
    row, column = down + (pixels if down < 0 else 0), across + (pixels if across < 0 else 0)
    if 2 * max(abs(down), abs(across)) < pixels and noise.weights[problem, image, row, column] > 0.0:
        light, growth = part(model[slot, image // 2, y, x], image), noise.growth[problem]
        if growth > 0.0:
            weight = stabilised(light, growth)[1]
        else:
            weight = 1.0 / m.sqrt(
                variances[problem, image, 0] + variances[problem, image, 1] * max(light, 0.0)
            )
    weights[slot, image, y, x] = weight * pitch / m.sqrt(noise.dispersion[problem])


@team_kernel
def _make_rows(
    slot: int,
    pair: int,
    row: int,
    unknowns: Array,
    terms: tuple[Inlined, ...],
    pitch: float,
    changes: Array,
    weights: Array,
    rows: Array,
) -> None:
    packed, side = changes[slot, pair, row], changes.shape[3]
    for second in m.unrolled(2):
        image = 2 * pair + second
        if image < rows.shape[1]:
            out, weight = rows[slot, image, row], weights[slot, image]
            for y, x in m.spread(side, side):
                out[y * side + x] = part(packed[y, x], second) * weight[y, x]
            for term in terms:
                if term.row <= row < term.row + term.rows:
                    own = own_of(term, unknowns[0, 0], image, term.table)
                    for y, x in m.spread(side, side):
                        pixel = Pixel(y, x, signed(y, side) * pitch, signed(x, side) * pitch, 1.0, None, None)
                        out[y * side + x] = -term.derivative(own, row - term.row, pixel) * weight[y, x]


@map_kernel
def _assemble(slot: int, i: int, j: int, row_of: Array, acting: Array, blocks: Array, normal: Array) -> None:
    total = 0.0
    for k in range(blocks.shape[1]):
        if acting[i, k] * acting[j, k] > 0.0:
            total += blocks[slot, k, row_of[i], row_of[j]]
    normal[slot, 0, i, j] = total


@map_kernel
def _hold_background(slot: int, k: int, active: Array, state: Array, columns: Array, normal: Array) -> None:
    """Blurred, light that fills a frame is as level as a background, which would take its place."""
    if state[max(active[slot], 0), at.BAND] < at.FULL_BAND:
        p = columns[k, BACKGROUND]
        normal[slot, 0, p, p] *= _HELD


class Curvature:
    """`variances` are those of `ResidualNoise`."""

    def __init__(self, objective: Objective, variances: Array) -> None:
        level, cutouts, space = objective.level, objective.cutouts, objective.level.space
        self.objective, self.variances = objective, variances
        self.lattice = lattice = cutouts.finder.geometry.curvature[level.number]
        side, images = lattice.side, cutouts.finder.pixels.images
        pairs = (images + 1) // 2
        self.derivatives = Derivatives(level, 0, lattice.pupil, cutouts.gain)
        in_pupil = (
            term._replace(table=None) for term in self.derivatives.pupils.tables.terms if term.response
        )
        self.spectra = _Spectra(
            self.derivatives.planes,
            space.array(pairs, *lattice.pupil.shape, dtype=np.complex64),
            objective.room_for_scene(lattice),
            Detector(lattice.spectrum, space.table(lattice.response)),
            compiled_in(lattice.oversampling),
            (*in_pupil, *objective.propagation.filters.terms),
            objective.neighbours,
        )
        self.products = Products(space, level.rows)
        self.light = space.planes(pairs, side, side)
        self.changes = space.passing_planes(pairs, level.rows, side, side, held=2)
        self.weights = space.array(images, side, side)
        self.rows = space.array(images, level.rows, side * side)
        self.used = space.table(np.full(space.capacity, side * side), np.int32)
        self.blocks = space.array(images, level.rows, level.rows)
        self.columns = (space.table(level.row_of, np.int32), level.acting(0))

    def steps(self, count: int) -> list[Step]:
        objective, light, changes, spectra = self.objective, self.light, self.changes, self.spectra
        space, found = objective.level.space, objective.level.evaluation
        active, unknowns, pitch = found.active, objective.level.fit.unknowns, self.lattice.pitch
        filters = (active, unknowns, objective.propagation.filters.terms)
        noise = (active, objective.cutouts.noise, self.variances, pitch)
        in_pixels = (unknowns.x, objective.corrections.terms, pitch)
        cutouts, each = objective.cutouts, (count, self.weights.shape[1])
        held = (active, unknowns.state, cutouts.columns, found.normal)
        return [
            *self.derivatives.steps(count),
            *objective.making_scene(active, count, self.lattice.spectrum, spectra.scene),
            space.bind(_filter, (count, *spectra.factors.shape[1:]), *filters, spectra),
            *space.chain(
                (count, light.shape[1]),
                Apply(_detect_light, (), (spectra, light)),
                Transform(light, inverse=True),
                active=active,
            ),
            space.bind(_weigh, (count, *self.weights.shape[1:]), *noise, light, self.weights),
            *space.chain(
                (count, *changes.shape[1:3]),
                Apply(_detect_changes, (), (active, unknowns.x, spectra, changes)),
                Transform(changes, inverse=True),
                Apply(_make_rows, (), (*in_pixels, changes, self.weights, self.rows)),
                active=active,
            ),
            self.products.step(count, self.rows, self.used, self.blocks),
            space.bind(_assemble, (count, *found.normal.shape[2:]), *self.columns, self.blocks, found.normal),
            *([space.bind(_hold_background, each, *held)] if cutouts.finder.geometry.spills else []),
        ]

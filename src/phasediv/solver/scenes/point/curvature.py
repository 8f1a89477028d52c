"""The Gauss–Newton matrix, image by image.

An image depends on the pupil's columns and on four of its own, so the cost grows linearly with the
planes of a stack.
"""

import numpy as np

from phasediv.device import Array, Step, formula, map_kernel
from phasediv.device import maths as m
from phasediv.solver.model.derivatives import Derivatives
from phasediv.solver.model.formulas import part, regrid, signed
from phasediv.solver.model.workspace import flat
from phasediv.solver.prepare.cutouts import Cutouts, stabilised
from phasediv.solver.scenes.point.objective import blur_at
from phasediv.solver.search.matrices import Products
from phasediv.solver.terms.layout import BACKGROUND, CHANNEL, GAIN, KIND, MODE

# An image's terms are its own columns, in the order of their kinds, and then the pupil's.


@map_kernel
def _detect(
    slot: int,
    pair: int,
    term: int,
    y: int,
    x: int,
    active: Array,
    state: Array,
    sampling: float,
    planes: Array,
    response: Array,
    changes: Array,
) -> None:
    side, fine = changes.shape[3], response.shape[0]
    total = m.cplx(0.0, 0.0)
    for row in range(y, fine, side):
        for column in range(x, fine, side):
            value = planes[slot, pair, max(term - BACKGROUND, 0), row, column] * response[row, column]
            turn = -2.0 * m.pi * sampling * signed(column if term else row, fine) / side
            total += value * m.cplx(0.0, turn) if term < GAIN else value
    changes[slot, pair, term, y, x] = total * blur_at(state, max(active[slot], 0), 0, y, x, side, sampling)


@map_kernel
def _weigh(
    slot: int,
    image: int,
    y: int,
    x: int,
    active: Array,
    unknowns: Array,
    columns: Array,
    valid: Array,
    growth: Array,
    changes: Array,
    weights: Array,
    used: Array,
) -> None:
    problem, side = active[slot], changes.shape[3]
    if image + y + x == 0:
        used[slot] = side * side if problem >= 0 else 0
    row, column, weight = regrid(y, side, valid.shape[2]), regrid(x, side, valid.shape[3]), 0.0
    if problem >= 0 and row >= 0 and column >= 0:
        light = (
            part(changes[slot, image // 2, GAIN, y, x], image)
            + unknowns[problem, 0, columns[image, BACKGROUND]]
        )
        weight = valid[problem, image, row, column] * stabilised(light, growth[problem])[1]
    weights[slot, image, y, x] = weight


@map_kernel
def _make_rows(
    slot: int, image: int, term: int, pixel: int, changes: Array, weights: Array, rows: Array
) -> None:
    change = 1.0 if term == BACKGROUND else part(changes[slot, image // 2, term, pixel], image)
    rows[slot, image, term, pixel] = change * weights[slot, image, pixel]


@formula
def _term_of(roles: Array, p: int) -> int:
    return roles[p, KIND] if roles[p, KIND] < MODE else MODE + p


@map_kernel
def _assemble(slot: int, i: int, j: int, roles: Array, blocks: Array, normal: Array) -> None:
    total = 0.0
    for k in range(blocks.shape[1]):
        if (roles[i, CHANNEL] < 0 or roles[i, CHANNEL] == k) and (
            roles[j, CHANNEL] < 0 or roles[j, CHANNEL] == k
        ):
            total += blocks[slot, k, _term_of(roles, i), _term_of(roles, j)]
    normal[slot, 0, i, j] = total


class Curvature:
    def __init__(self, cutouts: Cutouts) -> None:
        fit, space, geometry = cutouts.fit, cutouts.fit.space, cutouts.finder.geometry
        side, images, terms = (
            geometry.coarse_side,
            cutouts.finder.pixels.images,
            MODE + fit.parameters.pupil_columns,
        )
        self.cutouts = cutouts
        self.derivatives = Derivatives(fit, 0, geometry.pupil(side), cutouts.gain, shifted=True)
        self.response = space.table(geometry.response(side))
        self.products = Products(space, terms)
        self.changes = space.planes((images + 1) // 2, terms, side, side)
        self.weights = space.array(images, side, side)
        self.rows = space.array(images, terms, side * side)
        self.used = space.array(dtype=np.int32)
        self.blocks = space.array(images, terms, terms)

    def steps(self, active: Array, count: int) -> list[Step]:
        cutouts, changes = self.cutouts, self.changes
        fit, space = cutouts.fit, cutouts.fit.space
        band = (active, fit.state, cutouts.finder.geometry.sampling)
        noise = (active, fit.x, cutouts.columns, cutouts.valid, cutouts.growth)
        return [
            *self.derivatives.steps(active, count),
            space.bind(
                _detect, (count, *changes.shape[1:]), *band, self.derivatives.planes, self.response, changes
            ),
            space.transform(changes, count, inverse=True),
            space.bind(_weigh, (count, *self.weights.shape[1:]), *noise, changes, self.weights, self.used),
            space.bind(
                _make_rows, (count, *self.rows.shape[1:]), flat(changes), flat(self.weights), self.rows
            ),
            self.products.step(count, self.rows, self.used, self.blocks),
            space.bind(_assemble, (count, *fit.normal.shape[2:]), fit.roles, self.blocks, fit.normal),
        ]

"""How each transfer function changes with each unknown, on a grid just fine enough for a curvature."""

import itertools
import math

from phasediv.device import Array, Static, Step, formula, map_kernel, team_kernel
from phasediv.device import maths as m
from phasediv.device.chains import Apply, Transform
from phasediv.optics import PupilGrid
from phasediv.solver.model.fields import Fields, PupilTables, own_at, sample_at, tables_around
from phasediv.solver.model.fit import Level
from phasediv.solver.model.formulas import frame_of, mirror, unpack
from phasediv.solver.model.pupils import Pupils, darken, field_of, place_of

_MOST_PLANES = 24  # of changed fields at a time, where they do not stay on the chip


@team_kernel
def _vary_fields(
    slot: int,
    pair: int,
    turn: int,
    second: int,
    first: tuple[int, int],
    active: Array,
    unknowns: Array,
    places: Array,
    factors: Array,
    tables: PupilTables,
    fields: Fields,
    changes: Array,
) -> None:
    """A team takes a whole plane, so that its term is looked for once and not at every pixel."""
    image, channels = (
        min(2 * (first[0] + pair) + second, fields.values.shape[1] - 1),
        tables.diversity.shape[2],
    )
    values, out, plane = fields.values[slot, image], changes[slot, pair, turn, second], first[1] + turn
    x = unknowns[max(active[slot], 0), frame_of(tables.seen, image // channels)]
    lower, upper, share = tables_around(tables, x)
    zoom, other, away = (upper, lower, 1.0 - share) if share > 0.5 else (lower, upper, share)
    darken(out)
    for term in tables.terms:
        if term.response is None and term.row < plane <= term.row + term.rows:
            own = own_at(term, x, image % channels, zoom, 0)
            beside = own_at(term, x, image % channels, other, 0)
            for n in range(m.lane(), len(places), m.lanes()):
                at = sample_at(tables, fields, slot, image, zoom, 0, n)
                change = term.derivative(own, plane - 1 - term.row, at)
                if term.summed is None:
                    # In a shadow's edge the slope of the log only goes with the amplitude of its own table.
                    change *= m.exp(away * (term.forward(own, at).real - term.forward(beside, at).real))
                out[place_of(places, n)] = field_of(values, factors, 0, n) * change
            return
    for n in range(m.lane(), len(places), m.lanes()):
        out[place_of(places, n)] = field_of(values, factors, 0, n)


@formula
def _overlap(wave: complex, change: complex) -> float:
    return wave.real * change.real + wave.imag * change.imag


@map_kernel
def _vary_intensity(
    slot: int,
    pair: int,
    turn: int,
    y: int,
    x: int,
    start: tuple[int, int],
    scattered: int | None,
    others: int,
    waves: Array,
    changes: Array,
    planes: Array,
) -> None:
    plane = start[1] + turn
    factor, own = 2.0 if plane > 0 else 1.0, changes[slot, pair, turn]
    image = min(2 * (start[0] + pair), waves.shape[1] - 1)
    last = min(image + 1, waves.shape[1] - 1)
    first = _overlap(waves[slot, image, 0, y, x], own[0, y, x])
    second = _overlap(waves[slot, last, 0, y, x], own[len(own) - 1, y, x])
    if others and plane == 0:
        first, second = 0.0, 0.0
        for field in m.unrolled(others):
            first += m.abs2(waves[slot, image, 1 + field, y, x])
            second += m.abs2(waves[slot, last, 1 + field, y, x])
    if scattered is not None and plane == scattered:
        factor, first, second = 1.0, m.abs2(own[0, y, x]), m.abs2(own[len(own) - 1, y, x])
    planes[slot, pair, plane, y, x] = m.cplx(factor * first, factor * (last - image) * second)


@map_kernel
def _add_scattered(slot: int, pair: int, y: int, x: int, scattered: int, planes: Array) -> None:
    planes[slot, pair, scattered - 1, y, x] += planes[slot, pair, scattered, y, x]


@formula
def derivative_of(planes: Array, slot: int, image: int, plane: int, y: int, x: int) -> complex:
    """One image's value out of the packed `Derivatives.planes`."""
    own = planes[slot, image >> 1, plane]
    return unpack(own[y, x], own[mirror(y, own.shape[0]), mirror(x, own.shape[1])], image & 1)


class Derivatives:
    """A curvature need not be exact, so a band counts as its centre, and see `Aperture.factors`.

    Attributes
    ----------
    planes : (slot, pair, 1 + `Level.transformed`, rows, columns)
        Of `Level.at_once` frames: the packed transfer functions before any filter, then their derivatives.
    transfers
        The same for all frames, with at least the first plane.
    scattered
        The plane, if any, of the light that leaves the mean field. It completes the derivative before it.
    """

    def __init__(
        self, level: Level, view: int, grid: PupilGrid, gain: Array, without: tuple[str, ...] = ()
    ) -> None:
        self.level = level
        self.pupils = pupils = Pupils(level, view, grid, gain, whole_band=False, without=without)

        def room(images: int, depth: int) -> tuple[Array, Array]:
            space, pairs, together = level.space, (images + 1) // 2, min(images, 2)
            turns = 1 if space.on_chip(together, *grid.shape) else math.ceil(depth / _MOST_PLANES)
            changes = space.passing_planes(pairs, math.ceil(depth / turns), together, *grid.shape)
            return changes, space.planes(pairs, depth, *grid.shape, together=together)

        self._some = room(min(level.at_once, pupils.frames) * pupils.channels, 1 + level.transformed)
        self._all = self._some if level.at_once >= pupils.frames else room(pupils.images, 1)
        self.planes, self.transfers = self._some[1], self._all[1]
        incoherent = (term for term in pupils.tables.terms if term.incoherent.value and term.rows)
        self.scattered = next((term.row + term.rows for term in incoherent), None)

    def steps(self, count: int) -> list[Step]:
        """Makes `transfers`."""
        steps = self.pupils.steps(self.level.evaluation.active, count) + self._vary(count, 0, *self._all)
        if self.scattered is not None:
            grid = (count, self.planes.shape[1], *self.planes.shape[3:])
            steps.append(self.level.space.bind(_add_scattered, grid, self.scattered, self.planes))
        return steps

    def from_frame(self, count: int, first: int) -> list[Step]:
        """Then makes `planes`."""
        return (
            []
            if self._some is self._all
            else self._vary(count, first * self.pupils.channels // 2, *self._some)
        )

    def _vary(self, count: int, first_pair: int, changes: Array, planes: Array) -> list[Step]:
        pupils, space, active = self.pupils, self.level.space, self.level.evaluation.active
        fields = (
            active,
            self.level.fit.unknowns.x,
            pupils.places,
            pupils.factors,
            pupils.tables,
            pupils.fields,
            changes,
        )
        teams, depth, some = (count, *changes.shape[1:3]), planes.shape[2], changes.shape[2]

        def links(*first: int) -> tuple[Apply | Transform, ...]:
            return (
                Apply(_vary_fields, changes.shape[3:4], (first, *fields)),
                Transform(changes, lit=pupils.rows),
                Apply(
                    _vary_intensity,
                    planes.shape[3:],
                    (first, self.scattered, Static(pupils.waves.shape[2] - 1), pupils.waves, changes, planes),
                ),
            )

        if some == depth:
            return space.chain(teams, *links(first_pair, 0), Transform(planes), active=active)
        turns = [links(first_pair, min(first, depth - some)) for first in range(0, depth, some)]
        return [*space.chain(teams, *itertools.chain(*turns)), space.transform(planes, count)]

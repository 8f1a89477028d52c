"""The pupil on an FFT grid: tables of its lit samples, and the complex field there."""

from dataclasses import replace
from functools import cached_property, lru_cache
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from phasediv.device import Array, Step, formula, map_kernel, team_kernel
from phasediv.device import maths as m
from phasediv.device.chains import Apply, Transform
from phasediv.kernels.formulas import pupil_field
from phasediv.optics import PupilGrid
from phasediv.solver.model.fit import Inlined, Level, Unknowns, acts, own_of
from phasediv.solver.setup import Setup
from phasediv.solver.terms import sampling
from phasediv.solver.terms.layout import Span
from phasediv.solver.terms.term import Light, Sample, Stage, Term

_INSIDE = (
    1e-3  # of a step: keeps off a table's own sampling, so that an edge which is about to light has a slope
)
_ROW_SHIFT = 16  # one integer holds a lit sample's row and column


def _middle(grid: PupilGrid, rows: int, columns: int) -> PupilGrid:
    """So many of a grid's cells, about its axis."""
    down, across = rows / grid.shape[0], columns / grid.shape[1]
    return PupilGrid((rows, columns), grid.sampling * across, grid.aspect * down / across, grid.margin)


class Aperture:
    """A view's pupil at each sampling and wavelength. Tables are (sampling, wavelength, …, lit sample)."""

    def __init__(self, setup: Setup, view: int, grid: PupilGrid, whole_band: bool, steps: int) -> None:
        own = setup.views[view]
        self.spectrum = own.optics.spectrum if whole_band else ((1.0, 1.0),)
        # A cell that only the next sampling lights needs a phase here too, or it is blended toward zero.
        grid = replace(grid, margin=2.5 * sampling.STEP if steps else 0.0)
        lights = [
            [
                Light(setup, own, replace(grid, sampling=grid.sampling * ratio * zoom), ratio, zoom)
                for ratio, _ in self.spectrum
            ]
            for zoom in 1 + sampling.STEP * np.arange(-steps, steps + 1)
        ]
        amplitude = np.array([[self._amplitude(light) for light in row] for row in lights])
        amplitude *= np.sqrt([weight for _, weight in self.spectrum])[:, None]
        self.pixel = np.flatnonzero(amplitude.any(axis=(0, 1)))
        self.amplitude = amplitude[..., self.pixel]
        # What soft edges lose belongs beyond the PSF's grid.
        self.held_light = float(np.sum(amplitude[steps] ** 2) * amplitude.shape[-1])
        # Maps are made only on the block of cells that holds the lit ones.
        offsets = np.array(np.divmod(self.pixel, grid.shape[1])) - np.array(grid.shape)[:, None] // 2
        half = abs(offsets).max(axis=1)
        self.lights = [
            [each._replace(grid=_middle(each.grid, *(2 * half + 1))) for each in row] for row in lights
        ]
        self._places = np.ravel_multi_index(tuple(offsets + half[:, None]), 2 * half + 1)
        self._maps: dict[tuple[Term, bool], NDArray[np.float32]] = {}

    @staticmethod
    def _amplitude(light: Light) -> NDArray[np.float64]:
        """Scaled so that the whole PSF holds unit light."""
        optics, grid = light.view.optics, light.grid
        return np.asarray(
            optics.amplitude(grid).ravel() / np.sqrt(optics.transmission(grid).sum() * np.prod(grid.shape))
        )

    @cached_property
    def diversity(self) -> NDArray[np.float32]:
        return np.array(
            [
                [self._lit(each.view.diversity.sample(each.grid) / each.ratio) for each in row]
                for row in self.lights
            ]
        )

    def maps(self, term: Term, by_sample: bool) -> NDArray[np.float32]:
        """`by_sample` swaps the last two axes."""
        if (term, by_sample) not in self._maps:
            tables = [[self._lit(term.maps(light)) for light in row] for row in self.lights]
            self._maps[term, by_sample] = np.array([[x.T if by_sample else x for x in row] for row in tables])
        return self._maps[term, by_sample]

    def _lit(self, maps: NDArray[np.float64] | None) -> NDArray[np.float32]:
        assert maps is not None
        return np.asarray(maps.reshape(len(maps), -1).take(self._places, axis=1), np.float32)


aperture_of = lru_cache(maxsize=8)(Aperture)


class PupilTables(NamedTuple):
    """`zoom` is the column of the sampling, or None where no kernel needs more than the stated one.

    `split` is 1 where each wavelength has two fields, for an incoherent term. Each field is a *colour*.
    """

    amplitude: Array
    diversity: Array
    zoom: int | None
    split: int
    terms: tuple[Inlined, ...]


class Fields(NamedTuple):
    """(slot, image, colour, lit sample): the field, and the slope of its log along the sampling."""

    values: Array
    dilation: Array


@formula
def tables_around(tables: PupilTables, x: Array) -> tuple[int, int, float]:
    """The samplings below and above the fitted one, and the upper one's share."""
    if tables.zoom is None:
        return 0, 0, 0.0
    last = tables.amplitude.shape[0] - 1
    place = min(max(x[tables.zoom] / sampling.STEP + last // 2, 0.0), max(last - _INSIDE, 0.0))
    return int(place), min(int(place) + 1, last), min(max(place - int(place), _INSIDE), 1.0 - _INSIDE)


@formula
def line_of(tables: PupilTables, colour: int) -> tuple[int, float]:
    """A colour's wavelength in the tables, and its `Sample.side`."""
    return colour >> tables.split, m.real(tables.split * (2 * (colour & 1) - 1))


@formula
def table_at(term: Inlined, zoom: int, line: int) -> Array:
    """(map, lit sample). A CPU keeps each sample's values together, so that it sums them in vectors."""
    if term.table is None:
        return None
    table = term.table[zoom, line]
    return table if m.on_gpu() else m.strided(table, table.shape[::-1], (1, table.shape[1]))


@formula
def _log_field(
    tables: PupilTables, x: Array, status: Array, place: tuple[int, int, int, int], by_channel: bool
) -> complex:
    """The sum of the terms that differ between channels, or of those that do not."""
    zoom, colour, channel, n = place
    line, side = line_of(tables, colour)
    known = tables.diversity[zoom, line, channel, n]
    total: complex = m.cplx(0.0, known if by_channel else 0.0)
    for term in tables.terms:
        # An incoherent term has no slope unless its two fields differ, so it acts before it is freed.
        if term.by_channel == by_channel and (
            tables.split > 0 if term.incoherent else acts(term, status, channel)
        ):
            own = own_of(term, x, channel, table_at(term, zoom, line))
            total += term.forward(own, Sample(n, known, 0j, side))
    return total


@map_kernel
def _make_fields(
    slot: int,
    frame: int,
    colour: int,
    n: int,
    active: Array,
    unknowns: Unknowns,
    gain: Array,
    tables: PupilTables,
    fields: Fields,
) -> None:
    problem, channels = active[slot], tables.diversity.shape[2]
    if problem < 0:
        return
    x, status = unknowns.x[problem, frame], unknowns.status[problem]
    lower, upper, share = tables_around(tables, x)
    common = _log_field(tables, x, status, (lower, colour, 0, n), False)
    line, light = line_of(tables, colour)[0], 0.5 if tables.split else 1.0
    size = tables.amplitude[lower, line, n]
    if tables.zoom is not None:
        above, growth = (
            _log_field(tables, x, status, (upper, colour, 0, n), False),
            tables.amplitude[upper, line, n] - size,
        )
        size += share * growth
    for k in range(channels):
        image, total = (
            frame * channels + k,
            common + _log_field(tables, x, status, (lower, colour, k, n), True),
        )
        if tables.zoom is not None:
            change = above + _log_field(tables, x, status, (upper, colour, k, n), True) - total
            total += share * change
            fields.dilation[slot, image, colour, n] = (change + growth / max(size, 1e-20)) * (
                1.0 / sampling.STEP
            )
        fields.values[slot, image, colour, n] = pupil_field(
            size * m.sqrt(light * gain[problem, image]) * m.exp(total.real), total.imag
        )


@formula
def sample_at(
    tables: PupilTables, fields: Fields, slot: int, image: int, zoom: int, colour: int, n: int
) -> Sample:
    line, side = line_of(tables, colour)
    known = tables.diversity[zoom, line, image % tables.diversity.shape[2], n]
    return Sample(n, known, 0j if tables.zoom is None else fields.dilation[slot, image, colour, n], side)


@formula
def place_of(places: Array, n: int) -> tuple[int, int]:
    """The row and column of a lit sample."""
    return places[n] >> _ROW_SHIFT, places[n] & (1 << _ROW_SHIFT) - 1


@formula
def darken(plane: Array) -> None:
    """A team clears a plane, before it writes the lit samples."""
    for y, x in m.spread(*plane.shape):
        plane[y, x] = m.cplx(0.0, 0.0)
    m.barrier()


@team_kernel
def _scatter(slot: int, image: int, colour: int, places: Array, fields: Array, waves: Array) -> None:
    darken(waves[slot, image, colour])
    for n in range(m.lane(), len(places), m.lanes()):
        waves[slot, image, colour][place_of(places, n)] = fields[slot, image, colour, n]


class Pupils:
    """The field in the pupil of every image of a view, at the lit samples of one grid.

    `gain` is (problem, image): each PSF's light before the fitted gains. `without` names terms to leave out.
    `waves` is (slot, image, colour, rows, columns): the field in the image plane.
    """

    def __init__(
        self,
        level: Level,
        view: int,
        grid: PupilGrid,
        gain: Array,
        whole_band: bool,
        without: tuple[str, ...] = (),
    ) -> None:
        fit, space = level.fit, level.fit.space
        zoomed = [span.start for span in fit.layout.named("sampling") if level.includes(span) and view == 0]
        self.aperture = aperture = aperture_of(
            fit.setup, view, grid, whole_band, sampling.STEPS if zoomed else 0
        )
        self.level, self.gain = level, gain
        self.channels = fit.setup.views[view].channels
        self.images, (zooms, lines, self.lit) = fit.setup.frames * self.channels, aperture.amplitude.shape
        rows, columns = np.divmod(aperture.pixel, grid.shape[1])
        self.places = space.table(rows << _ROW_SHIFT | columns, np.int32)
        spans = [span for span in level.spans(Stage.PUPIL) if span.term.name not in without]
        split = int(whole_band and any(span.term.incoherent and level.includes(span) for span in spans))
        self.colours = lines << split
        self.tables = PupilTables(
            space.table(aperture.amplitude),
            space.costly_table((zooms, lines, self.channels, self.lit), lambda: aperture.diversity),
            None if level.lean else zoomed[0] if zoomed else len(fit.layout),
            split,
            tuple(level.inline(span, view, self._maps(span)) for span in spans),
        )
        self.waves = space.planes(self.images, self.colours, *grid.shape)
        shape = (self.images, self.colours, self.lit)
        self.fields = Fields(
            space.array(*shape, dtype=np.complex64),
            None if level.lean else space.array(*shape, dtype=np.complex64),
        )

    def _maps(self, span: Span) -> Array:
        space, (zooms, lines, lit) = self.level.fit.space, self.aperture.amplitude.shape
        if type(span.term).maps is Term.maps:
            return None
        if not self.level.includes(span):
            return space.table(np.zeros((zooms, lines, 1, 1)))
        shape = (zooms, lines, max(len(span.parameters), 2), lit)
        return space.costly_table(shape, lambda: self.aperture.maps(span.term, space.device.name == "cpu"))

    def steps(self, active: Array, count: int) -> list[Step]:
        """Makes `fields` and `waves`."""
        fit, space = self.level.fit, self.level.fit.space
        grid = (count, fit.setup.frames, self.colours, self.lit)
        return [
            space.bind(_make_fields, grid, active, fit.unknowns, self.gain, self.tables, self.fields),
            *space.chain(
                (count, self.images, self.colours),
                Apply(_scatter, (), (self.places, self.fields.values, self.waves)),
                Transform(self.waves),
                active=active,
            ),
        ]

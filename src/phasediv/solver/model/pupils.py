"""The pupil on an FFT grid: tables of its lit samples, and the complex field there."""

from dataclasses import replace
from functools import cached_property, lru_cache

import numpy as np
from numpy.typing import NDArray

from phasediv.device import Array, Step, formula, team_kernel
from phasediv.device import maths as m
from phasediv.device.chains import Apply, Transform
from phasediv.optics import PupilGrid
from phasediv.solver.model.fields import CHUNK, Fields, PupilTables, Screen, Tilts, make_fields
from phasediv.solver.model.fit import Level
from phasediv.solver.model.workspace import flat
from phasediv.solver.setup import Setup
from phasediv.solver.terms import sampling
from phasediv.solver.terms.layout import Span
from phasediv.solver.terms.term import Light, Stage, Term

_ROW_SHIFT = 16  # one integer holds a lit sample's row and column


def _middle(grid: PupilGrid, rows: int, columns: int) -> PupilGrid:
    """So many of a grid's cells, about its axis."""
    down, across = rows / grid.shape[0], columns / grid.shape[1]
    return PupilGrid(
        (rows, columns), grid.sampling * across, grid.aspect * down / across, grid.margin, grid.orientation
    )


class Aperture:
    """A view's pupil at each sampling and wavelength. Tables are (sampling, wavelength, …, lit sample).

    `factors` are (wavelength, field, lit sample) of `Optics.fields` at the stated sampling, or None.
    """

    def __init__(self, setup: Setup, view: int, grid: PupilGrid, whole_band: bool, steps: int) -> None:
        own = setup.views[view]
        self.spectrum = own.optics.spectrum if whole_band else ((1.0, 1.0),)
        # A cell that only the next sampling lights needs a phase here too, or it is blended toward zero.
        grid = replace(grid, margin=2.5 * sampling.STEP if steps else 0.0, orientation=own.orientation)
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
        self._maps: dict[Term, NDArray[np.float32]] = {}
        self.factors: NDArray[np.complex64] | None = None
        if own.optics.emission is not None:
            fields = np.array([own.optics.fields(each.grid, each.ratio) for each in self.lights[steps]])
            fields = fields.reshape(*fields.shape[:2], -1)[..., self._places]
            if not whole_band:
                # For derivatives the brightest stands for all, with their light. Only a point source's noise
                # depends on what the others put into its dark rings.
                first = np.linalg.norm(fields, axis=1, keepdims=True) * np.exp(1j * np.angle(fields[:, :1]))
                others = setup.scene == "point" and own.optics.vectorial
                fields = np.concatenate([first, fields], axis=1) if others else first
            self.factors = fields.astype(np.complex64)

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

    def maps(self, term: Term) -> NDArray[np.float32]:
        if term not in self._maps:
            self._maps[term] = np.array([[self._lit(term.maps(each)) for each in row] for row in self.lights])
        return self._maps[term]

    def _lit(self, maps: NDArray[np.float64] | None) -> NDArray[np.float32]:
        assert maps is not None
        return np.asarray(maps.reshape(len(maps), -1).take(self._places, axis=1), np.float32)


aperture_of = lru_cache(maxsize=8)(Aperture)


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


@formula
def field_of(fields: Array, factors: Array, wave: int, n: int) -> complex:
    """From one image's (colour, lit sample) fields, and `Pupils.factors`."""
    if factors is None:
        return fields[wave, n]  # type: ignore[no-any-return]
    colour = wave // factors.shape[1]
    field: complex = fields[colour, n] * factors[colour, wave % factors.shape[1], n]
    return field


@team_kernel
def _scatter(
    slot: int, image: int, wave: int, places: Array, factors: Array, fields: Array, waves: Array
) -> None:
    darken(waves[slot, image, wave])
    for n in range(m.lane(), len(places), m.lanes()):
        waves[slot, image, wave][place_of(places, n)] = field_of(fields[slot, image], factors, wave, n)


class Pupils:
    """The field in the pupil of every image of a view, at the lit samples of one grid.

    `gain` is (problem, image): each PSF's light before the fitted gains. `without` names terms to leave out.
    `shifts` is (problem, frame, 2): pixels by which each frame is known to lie off, beyond what is fitted.
    `screen` is (problem, wavelength, side, side): a known phase on the cells about the grid's axis.
    `waves` is (slot, image, wave, rows, columns): the field in the image plane. Each colour makes one wave,
    or one for each of its (colour, field, lit sample) `factors`.
    """

    def __init__(
        self,
        level: Level,
        view: int,
        grid: PupilGrid,
        gain: Array,
        whole_band: bool,
        without: tuple[str, ...] = (),
        shifts: Array = None,
        screen: Array = None,
    ) -> None:
        fit, space = level.fit, level.fit.space
        zoom = next(n for n, span in enumerate(fit.layout.spans) if span.term.name == "sampling")
        zoomed = level.includes(fit.layout.spans[zoom]) and view == 0
        self.aperture = aperture = aperture_of(
            fit.setup, view, grid, whole_band, sampling.STEPS if zoomed else 0
        )
        self.level, self.gain = level, gain
        own = fit.setup.views[view]
        self.frames, self.channels = fit.setup.frames_of(own), own.channels
        self.images, (zooms, lines, self.lit) = self.frames * self.channels, aperture.amplitude.shape
        rows, columns = np.divmod(aperture.pixel, grid.shape[1])
        self.places = space.table(rows << _ROW_SHIFT | columns, np.int32)
        self.rows = range(rows.min(), rows.max() + 1)
        phases = np.array([grid.y[rows, columns], grid.x[rows, columns]]) * (np.pi / own.optics.sampling)
        self.tilts = None if shifts is None else Tilts(shifts, space.table(phases))
        self.screen = None
        if screen is not None:
            corner = grid.shape[0] // 2 - screen.shape[2] // 2
            cells = np.ravel_multi_index((rows - corner, columns - corner), screen.shape[2:])
            self.screen = Screen(flat(screen), space.table(cells, np.int32))
        spans = [span for span in level.spans(Stage.PUPIL) if span.term.name not in without]
        split = int(whole_band and any(span.term.incoherent and level.includes(span) for span in spans))
        self.colours = lines << split
        self.tables = PupilTables(
            space.table(aperture.amplitude),
            space.costly_table((zooms, lines, self.channels, self.lit), lambda: aperture.diversity),
            None if level.lean else (fit.layout.spans[zoom].start if zoomed else len(fit.layout), zoom),
            split,
            tuple(level.inline(span, view, self._maps(span)) for span in spans),
            fit.seen[view],
        )
        factors = aperture.factors
        self.factors = None if factors is None else space.table(factors.repeat(1 << split, 0), np.complex64)
        count = self.colours * (1 if factors is None else factors.shape[1])
        self.waves = space.planes(self.images, count, *grid.shape)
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
        return space.costly_table(shape, lambda: self.aperture.maps(span.term))

    def steps(self, active: Array, count: int) -> list[Step]:
        """Makes `fields` and `waves`."""
        fit, space = self.level.fit, self.level.fit.space
        grid = (count, self.frames, self.colours * -(-self.lit // CHUNK))
        given = (fit.unknowns, self.gain, self.tables, self.tilts, self.screen)
        return [
            space.bind(make_fields, grid, active, *given, self.fields, lanes=CHUNK),
            *space.chain(
                (count, *self.waves.shape[1:3]),
                Apply(_scatter, (), (self.places, self.factors, self.fields.values, self.waves)),
                Transform(self.waves, lit=self.rows),
                active=active,
            ),
        ]

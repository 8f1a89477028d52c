"""From the unknowns to each image's transfer function, and a gradient's way back."""

from collections.abc import Sequence

import numpy as np

from phasediv.device import Array, Static, Step, formula, map_kernel, team_kernel
from phasediv.device import maths as m
from phasediv.device.chains import Apply, Transform
from phasediv.optics import PupilGrid
from phasediv.solver.model.fields import CHUNK, blocks_of, project
from phasediv.solver.model.filters import Filters, Spectrum
from phasediv.solver.model.fit import Level
from phasediv.solver.model.formulas import part, regrid
from phasediv.solver.model.pupils import Pupils, field_of, place_of


@map_kernel
def _clear(slot: int, pair: int, y: int, x: int, active: Array, transfer: Array) -> None:
    if active[slot] >= 0:
        transfer[slot, pair, y, x] = m.cplx(0.0, 0.0)


@formula
def _on_larger(row: int, column: int, waves: Array, planes: Array) -> tuple[int, int]:
    """Where a pixel of the waves lies in the packed planes; −1 if they lack it."""
    return regrid(row, waves.shape[3], planes.shape[2]), regrid(column, waves.shape[4], planes.shape[3])


@map_kernel
def _intensity(
    slot: int, pair: int, row: int, column: int, colours: int, waves: Array, transfer: Array
) -> None:
    (y, x), last = _on_larger(row, column, waves, transfer), min(2 * pair + 1, waves.shape[1] - 1)
    first, second = 0.0, 0.0
    for colour in m.unrolled(colours):
        first += m.abs2(waves[slot, 2 * pair, colour, row, column])
        second += m.abs2(waves[slot, last, colour, row, column])
    if (y >= 0) & (x >= 0):
        transfer[slot, pair, y, x] = m.cplx(first, second if last > 2 * pair else 0.0)


@map_kernel
def _weigh_pair(slot: int, pair: int, row: int, column: int, slopes: Array, waves: Array) -> None:
    """For one wave an image, so that the slopes need not leave the chip."""
    y, x = _on_larger(row, column, waves, slopes)
    slope = slopes[slot, pair, y, x] if y >= 0 and x >= 0 else m.cplx(0.0, 0.0)
    last = min(2 * pair + 1, waves.shape[1] - 1)
    first, second = waves[slot, 2 * pair, 0, row, column], waves[slot, last, 0, row, column]
    waves[slot, last, 0, row, column] = second * slope.imag
    waves[slot, 2 * pair, 0, row, column] = first * slope.real  # later, for it may be the last too


@map_kernel
def _unpack(slot: int, image: int, row: int, column: int, slopes: Array, waves: Array, out: Array) -> None:
    y, x = _on_larger(row, column, waves, slopes)
    slope = part(slopes[slot, image // 2, max(y, 0), max(x, 0)], image)
    out[slot, image, row, column] = slope if (y >= 0) & (x >= 0) else 0.0


@map_kernel
def _weigh_waves(slot: int, image: int, wave: int, y: int, x: int, slopes: Array, waves: Array) -> None:
    waves[slot, image, wave, y, x] *= slopes[slot, image, y, x]


@team_kernel
def _gather(
    slot: int,
    image: int,
    wave: int,
    places: Array,
    factors: Array,
    waves: Array,
    fields: Array,
    slopes: Array,
) -> None:
    """Half the slopes along each sample's log-amplitude and phase, as real and imaginary parts."""
    for n in range(m.lane(), len(places), m.lanes()):
        field = field_of(fields[slot, image], factors, wave, n)
        slopes[slot, image, wave, n] = waves[slot, image, wave][place_of(places, n)] * m.conj(field)


@map_kernel
def _add_fields(slot: int, image: int, colour: int, n: int, count: int, each: Array, slopes: Array) -> None:
    total = 0j
    for field in range(count):
        total += each[slot, image, colour * count + field, n]
    slopes[slot, image, colour, n] = total


class Propagation:
    """PSFs are made on a grid of their own, and padded or cut to the size of `transfer`.

    `transfer` is (slot, pair, rows, columns), and holds the packed transfer functions after `forward`.
    """

    def __init__(
        self,
        level: Level,
        view: int,
        grid: PupilGrid,
        gain: Array,
        transfer: Array,
        spectrum: Spectrum,
        shifts: Array = None,
        screen: Array = None,
    ) -> None:
        self.level, self.view, self.transfer = level, view, transfer
        self.pupils = pupils = Pupils(level, view, grid, gain, whole_band=True, shifts=shifts, screen=screen)
        self.filters = Filters(level, view, transfer.shape[2:], spectrum)
        self.blocks = level.space.table(np.reshape(list(blocks_of(pupils.tables.terms)), (-1, 2)), np.int32)
        self.slopes = level.space.array(*pupils.fields.values.shape[1:], dtype=np.complex64)
        self._waves, self._each = Static(pupils.waves.shape[2]), self.slopes
        if pupils.waves.shape[2] > 1:
            self._unpacked = level.space.array(pupils.images, *grid.shape)
        if pupils.waves.shape[2] > pupils.colours:
            self._each = level.space.array(*pupils.waves.shape[1:3], pupils.lit, dtype=np.complex64)

    def forward(self, active: Array, count: int, unfiltered: Sequence[Step] = ()) -> list[Step]:
        """`unfiltered` steps see the transfer functions of the pupil alone."""
        pupils, transfer = self.pupils, self.transfer
        return [
            *pupils.steps(active, count),
            *self.level.fit.space.chain(
                (count, transfer.shape[1]),
                Apply(_clear, transfer.shape[2:], (active, transfer)),
                Apply(_intensity, pupils.waves.shape[3:], (self._waves, pupils.waves, transfer)),
                Transform(transfer),
                active=active,
            ),
            *unfiltered,
            *self.filters.forward(active, count, self.transfer),
        ]

    def backward(
        self,
        slopes: Array,
        count: int,
        unfiltered: Sequence[Step] = (),
        making: Sequence[Apply | Transform] = (),
    ) -> list[Step]:
        """Turns the cost's packed slopes along the transfer functions into the view's gradient.

        Where no other step needs the slopes, the links `making` them can begin the same chain.
        """
        fit, space, pupils, found = self.level.fit, self.level.fit.space, self.pupils, self.level.evaluation
        waves, active = pupils.waves, found.active
        lone = waves.shape[2] == 1
        weigh = [Apply(_weigh_pair, waves.shape[3:], (slopes, waves))] * lone
        gather = Apply(_gather, (), (pupils.places, pupils.factors, waves, pupils.fields.values, self._each))
        fields = Static(waves.shape[2] // pupils.colours)
        adding = (_add_fields, (count, *self.slopes.shape[1:]), fields, self._each, self.slopes)
        along_terms = (self.blocks, found, fit.unknowns, self.view, pupils.tables, pupils.fields, self.slopes)
        teams = (count, pupils.frames, len(self.blocks))
        return [
            *self.filters.backward(count, self.transfer, slopes),
            *unfiltered,
            *space.chain(
                (count, slopes.shape[1]), *making, Transform(slopes, inverse=True), *weigh, active=active
            ),
            *([] if lone else self._weighing(slopes, count)),
            *space.chain(
                (count, *waves.shape[1:3]), Transform(waves, True, pupils.rows), gather, active=active
            ),
            *([] if self._each is self.slopes else [space.bind(*adding)]),
            space.bind(project, teams, *along_terms, lanes=space.lanes(teams, CHUNK)),
        ]

    def _weighing(self, slopes: Array, count: int) -> list[Step]:
        space, waves, unpacked = self.level.fit.space, self.pupils.waves, self._unpacked
        return [
            space.bind(_unpack, (count, *unpacked.shape[1:]), slopes, waves, unpacked),
            space.bind(_weigh_waves, (count, *waves.shape[1:]), unpacked, waves),
        ]

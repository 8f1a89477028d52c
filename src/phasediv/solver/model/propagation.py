"""From the unknowns to each image's transfer function, and a gradient's way back."""

from collections.abc import Sequence

from phasediv.device import Array, Step, formula, map_kernel, team_kernel
from phasediv.device import maths as m
from phasediv.optics import PupilGrid
from phasediv.solver.model.filters import Filters, Spectrum
from phasediv.solver.model.fit import Evaluation, Inlined, Level, own_of, owns
from phasediv.solver.model.formulas import part, regrid
from phasediv.solver.model.pupils import Fields, Pupils, PupilTables, sample_at, table_at, tables_around
from phasediv.solver.model.workspace import compiled_in, flat


@map_kernel
def _scatter(
    slot: int, image: int, colour: int, pixel: int, sample: Array, fields: Array, waves: Array
) -> None:
    n = sample[pixel]
    waves[slot, image, colour, pixel] = fields[slot, image, colour, n] if n >= 0 else m.cplx(0.0, 0.0)


@map_kernel
def _intensity(slot: int, pair: int, y: int, x: int, waves: Array, transfer: Array) -> None:
    row = regrid(y, transfer.shape[2], waves.shape[3])
    column = regrid(x, transfer.shape[3], waves.shape[4])
    first, second = 0.0, 0.0
    if row >= 0 and column >= 0:
        for colour in range(waves.shape[2]):
            first += m.abs2(waves[slot, 2 * pair, colour, row, column])
            if 2 * pair + 1 < waves.shape[1]:
                second += m.abs2(waves[slot, 2 * pair + 1, colour, row, column])
    transfer[slot, pair, y, x] = m.cplx(first, second)


@map_kernel
def _weigh_waves(
    slot: int, image: int, row: int, column: int, colours: int, slopes: Array, waves: Array
) -> None:
    y = regrid(row, waves.shape[3], slopes.shape[2])
    x = regrid(column, waves.shape[4], slopes.shape[3])
    slope = part(slopes[slot, image // 2, y, x], image) if y >= 0 and x >= 0 else 0.0
    for colour in range(colours):
        waves[slot, image, colour, row, column] = waves[slot, image, colour, row, column] * slope


@map_kernel
def _gather(
    slot: int, image: int, colour: int, n: int, pixel: Array, waves: Array, fields: Array, slopes: Array
) -> None:
    """Half the slopes along each sample's log-amplitude and phase, as real and imaginary parts."""
    slopes[slot, image, colour, n] = waves[slot, image, colour, pixel[n]] * m.conj(
        fields[slot, image, colour, n]
    )


@formula
def _along(
    term: Inlined,
    x: Array,
    p: int,
    place: tuple[int, int, int],
    tables: PupilTables,
    fields: Fields,
    slopes: Array,
) -> float:
    """This lane's share of an image's slope along one column, by the tables of one sampling."""
    slot, image, zoom = place
    channel, total = image % term.firsts.shape[0], 0.0
    for colour in range(slopes.shape[2]):
        own = own_of(term, x, channel, table_at(term, zoom, colour))
        for n in range(m.lane(), slopes.shape[3], m.lanes()):
            change = term.derivative(
                own, p - own.first, sample_at(tables, fields, slot, image, zoom, colour, n)
            )
            total += (slopes[slot, image, colour, n] * m.conj(change)).real
    return 2.0 * total


@team_kernel
def _project(
    slot: int,
    frame: int,
    p: int,
    found: Evaluation,
    unknowns: Array,
    view: int,
    tables: PupilTables,
    fields: Fields,
    slopes: Array,
) -> None:
    x, channels = unknowns[max(found.active[slot], 0), frame], tables.diversity.shape[2]
    lower, upper, share = tables_around(tables, x)
    total, in_pupil = 0.0, False
    for term in tables.terms:
        if term.start <= p < term.end:
            in_pupil = True
            for k in range(channels):
                # Beside a table's own sampling, the other table has no say.
                for zoom in range(lower, (upper if share > 0.01 else lower) + 1 if owns(term, k, p) else 0):
                    weight = share if zoom > lower else 1.0 - share if share > 0.01 else 1.0
                    total += weight * _along(
                        term, x, p, (slot, frame * channels + k, zoom), tables, fields, slopes
                    )
    total = m.team_sum(total)
    if m.lane() == 0 and in_pupil:
        found.gradient[slot, view, frame, p] = total


class Propagation:
    """PSFs are made on a small grid, since they are compact, and padded to the size of `transfer`.

    `transfer` is (slot, pair, rows, columns), and holds the packed transfer functions after `forward`.
    """

    def __init__(
        self, level: Level, view: int, grid: PupilGrid, gain: Array, transfer: Array, spectrum: Spectrum
    ) -> None:
        space = level.fit.space
        self.level, self.view, self.transfer = level, view, transfer
        self.pupils = pupils = Pupils(level, view, grid, gain, whole_band=True)
        self.filters = Filters(level, view, transfer.shape[2:], spectrum)
        self.waves = space.planes(pupils.images, pupils.colours, *grid.shape)
        self.slopes = level.space.array(*pupils.fields.values.shape[1:], dtype=pupils.fields.values.dtype)

    def forward(self, active: Array, count: int, unfiltered: Sequence[Step] = ()) -> list[Step]:
        """`unfiltered` steps see the transfer functions of the pupil alone."""
        space, pupils, waves = self.level.fit.space, self.pupils, flat(self.waves)
        return [
            pupils.step(active, count),
            space.bind(_scatter, (count, *waves.shape[1:]), pupils.sample, pupils.fields.values, waves),
            space.transform(self.waves, count),
            space.bind(_intensity, (count, *self.transfer.shape[1:]), self.waves, self.transfer),
            space.transform(self.transfer, count),
            *unfiltered,
            *self.filters.forward(active, count, self.transfer),
        ]

    def backward(self, slopes: Array, count: int, unfiltered: Sequence[Step] = ()) -> list[Step]:
        """Turns the cost's packed slopes along the transfer functions into the view's gradient."""
        fit, space, pupils, found = self.level.fit, self.level.fit.space, self.pupils, self.level.evaluation
        at_samples = (pupils.pixel, flat(self.waves), pupils.fields.values, self.slopes)
        weighed = (compiled_in(pupils.colours), slopes, self.waves)
        along_terms = (found, fit.unknowns.x, self.view, pupils.tables, pupils.fields, self.slopes)
        return [
            *self.filters.backward(count, self.transfer, slopes),
            *unfiltered,
            space.transform(slopes, count, inverse=True),
            space.bind(_weigh_waves, (count, pupils.images, *self.waves.shape[3:]), *weighed),
            space.transform(self.waves, count, inverse=True),
            space.bind(_gather, (count, *self.slopes.shape[1:]), *at_samples),
            space.bind(_project, (count, *found.gradient.shape[2:]), *along_terms, lanes=128),
        ]

"""How each transfer function changes with each unknown, on a grid just fine enough for a curvature."""

from phasediv.device import Array, Step, formula, map_kernel, team_kernel
from phasediv.device import maths as m
from phasediv.optics import PupilGrid
from phasediv.solver.model.fit import Level, own_of
from phasediv.solver.model.formulas import mirror, unpack
from phasediv.solver.model.pupils import Fields, Pupils, PupilTables, sample_at, table_at, tables_around
from phasediv.solver.model.workspace import flat


@team_kernel
def _vary_fields(
    slot: int,
    image: int,
    plane: int,
    active: Array,
    unknowns: Array,
    sample: Array,
    tables: PupilTables,
    fields: Fields,
    waves: Array,
) -> None:
    """A team takes a whole plane, so that its term is looked for once and not at every pixel."""
    channels, values, out = (
        tables.diversity.shape[2],
        fields.values[slot, image, 0],
        waves[slot, image, plane],
    )
    x = unknowns[max(active[slot], 0), image // channels]
    lower, upper, share = tables_around(tables, x)
    zoom = upper if share > 0.5 else lower
    for term in tables.terms:
        if term.response is None and term.row < plane <= term.row + term.rows:
            own = own_of(term, x, image % channels, table_at(term, zoom, 0))
            for pixel in range(m.lane(), len(sample), m.lanes()):
                n, wave = sample[pixel], m.cplx(0.0, 0.0)
                if n >= 0:
                    at = sample_at(tables, fields, slot, image, zoom, 0, n)
                    wave = values[n] * term.derivative(own, plane - 1 - term.row, at)
                out[pixel] = wave
            return
    for pixel in range(m.lane(), len(sample), m.lanes()):
        out[pixel] = values[sample[pixel]] if sample[pixel] >= 0 else m.cplx(0.0, 0.0)


@formula
def _overlap(waves: Array, slot: int, image: int, plane: int, pixel: int) -> float:
    wave, change = waves[slot, image, 0, pixel], waves[slot, image, plane, pixel]
    return float(wave.real * change.real + wave.imag * change.imag)


@map_kernel
def _vary_intensity(slot: int, pair: int, plane: int, pixel: int, waves: Array, planes: Array) -> None:
    factor = 2.0 if plane > 0 else 1.0
    last = min(2 * pair + 1, waves.shape[1] - 1)
    first, second = _overlap(waves, slot, 2 * pair, plane, pixel), _overlap(waves, slot, last, plane, pixel)
    planes[slot, pair, plane, pixel] = m.cplx(factor * first, factor * (last - 2 * pair) * second)


@formula
def derivative_of(planes: Array, slot: int, image: int, plane: int, y: int, x: int) -> complex:
    """One image's value out of the packed `Derivatives.planes`."""
    opposite = planes[slot, image // 2, plane, mirror(y, planes.shape[3]), mirror(x, planes.shape[4])]
    return unpack(planes[slot, image // 2, plane, y, x], opposite, image % 2)


class Derivatives:
    """A curvature need not be exact, so a band of wavelengths counts as its centre.

    Attributes
    ----------
    planes : (slot, pair, 1 + `Level.transformed`, rows, columns)
        The packed transfer functions before any filter, then their derivatives.
    """

    def __init__(
        self, level: Level, view: int, grid: PupilGrid, gain: Array, without: tuple[str, ...] = ()
    ) -> None:
        self.level = level
        self.pupils = Pupils(level, view, grid, gain, whole_band=False, without=without)
        stack = (1 + level.transformed, *grid.shape)
        self.waves = level.space.planes(self.pupils.images, *stack)
        self.planes = level.space.planes((self.pupils.images + 1) // 2, *stack)

    def steps(self, count: int) -> list[Step]:
        space, pupils, active = self.level.space, self.pupils, self.level.evaluation.active
        waves, planes = flat(self.waves), flat(self.planes)
        fields = (active, self.level.fit.unknowns.x, pupils.sample, pupils.tables, pupils.fields)
        return [
            pupils.step(active, count),
            space.bind(_vary_fields, (count, *waves.shape[1:3]), *fields, waves),
            space.transform(self.waves, count),
            space.bind(_vary_intensity, (count, *planes.shape[1:]), waves, planes),
            space.transform(self.planes, count),
        ]

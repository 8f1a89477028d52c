"""How each transfer function changes with each unknown, on a grid just fine enough for a curvature."""

from phasediv.device import Array, Step, formula, map_kernel
from phasediv.device import maths as m
from phasediv.optics import PupilGrid
from phasediv.solver.model.fit import Fit
from phasediv.solver.model.formulas import mirror, unpack
from phasediv.solver.model.pupils import Pupils
from phasediv.solver.model.workspace import flat


@map_kernel
def _vary_fields(
    slot: int,
    image: int,
    plane: int,
    pixel: int,
    sample: Array,
    fields: Array,
    maps: Array,
    diversity: Array,
    modes: int,
    waves: Array,
) -> None:
    n, term = sample[pixel], plane - 1
    wave = m.cplx(0.0, 0.0)
    if n >= 0:
        wave = fields[slot, image, 0, n]
        if term >= maps.shape[1] - 2:
            wave = m.cplx(-wave.imag, wave.real) * diversity[0, image % diversity.shape[1], n]
        elif term >= modes:
            wave = wave * maps[0, term, n]
        elif term >= 0:
            wave = m.cplx(-wave.imag, wave.real) * maps[0, term, n]
    waves[slot, image, plane, pixel] = wave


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
    planes : (slot, pair, 1 + pupil columns, rows, columns)
        The packed transfer functions, then their derivative along each column that shapes the pupil.
    """

    def __init__(self, fit: Fit, index: int, grid: PupilGrid, gain: Array, shifted: bool) -> None:
        self.fit, self.shifted = fit, shifted
        self.pupils = Pupils(fit, index, grid, gain, whole_band=False)
        stack = (1 + fit.parameters.pupil_columns, *grid.shape)
        self.waves = fit.space.planes(self.pupils.images, *stack)
        self.planes = fit.space.planes((self.pupils.images + 1) // 2, *stack)

    def steps(self, active: Array, count: int) -> list[Step]:
        space, pupils = self.fit.space, self.pupils
        waves, planes = flat(self.waves), flat(self.planes)
        tables = (pupils.maps, pupils.diversity, self.fit.parameters.modes)
        return [
            pupils.step(active, count, self.shifted),
            space.bind(_vary_fields, (count, *waves.shape[1:]), pupils.sample, pupils.fields, *tables, waves),
            space.transform(self.waves, count),
            space.bind(_vary_intensity, (count, *planes.shape[1:]), waves, planes),
            space.transform(self.planes, count),
        ]

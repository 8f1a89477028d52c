"""From the unknowns to each image's transfer function, and a gradient's way back."""

from phasediv.device import Array, Step, formula, map_kernel, team_kernel
from phasediv.device import maths as m
from phasediv.optics import PupilGrid
from phasediv.solver.model.fit import Fit
from phasediv.solver.model.formulas import part, regrid
from phasediv.solver.model.pupils import Pupils
from phasediv.solver.model.workspace import flat
from phasediv.solver.terms.layout import (
    AMPLITUDE,
    BACKGROUND,
    CHANNEL,
    GAIN,
    KIND,
    MODE,
    SCALE,
    VIEW,
)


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
def _weigh_waves(slot: int, image: int, row: int, column: int, slopes: Array, waves: Array) -> None:
    y = regrid(row, waves.shape[3], slopes.shape[2])
    x = regrid(column, waves.shape[4], slopes.shape[3])
    slope = part(slopes[slot, image // 2, y, x], image) if y >= 0 and x >= 0 else 0.0
    for colour in range(waves.shape[2]):
        waves[slot, image, colour, row, column] = waves[slot, image, colour, row, column] * slope


@map_kernel
def _gather(slot: int, image: int, colour: int, n: int, pixel: Array, waves: Array, fields: Array) -> None:
    """Leaves half the slopes along each sample's log-amplitude and phase, as real and imaginary parts."""
    fields[slot, image, colour, n] = waves[slot, image, colour, pixel[n]] * m.conj(
        fields[slot, image, colour, n]
    )


@formula
def _along(slopes: Array, maps: Array, term: int, real: float, imaginary: float, plain: float) -> float:
    """This lane's share of an image's slope along one map."""
    total = 0.0
    for colour in range(slopes.shape[0]):
        for n in range(m.lane(), slopes.shape[1], m.lanes()):
            slope = slopes[colour, n]
            total += (real * slope.real + imaginary * slope.imag) * maps[colour, term, n] + plain * slope.real
    return total


@team_kernel
def _project(
    slot: int,
    frame: int,
    p: int,
    roles: Array,
    view: int,
    maps: Array,
    diversity: Array,
    guards: Array,
    fields: Array,
    gradient: Array,
) -> None:
    guard, role, channels = p - roles.shape[0], roles[p if p < roles.shape[0] else 0], diversity.shape[1]
    kind, channel = role[KIND], role[CHANNEL]
    if kind == BACKGROUND or (role[VIEW] >= 0 and role[VIEW] != view):
        return
    term = p if kind >= MODE else maps.shape[1] - 2 + kind % 2
    real = 2.0 if kind == AMPLITUDE else 0.0
    plain = 1.0 if kind == GAIN else 0.0
    total = 0.0
    for k in range(max(channel, 0), channels if channel < 0 else channel + 1):
        slopes = fields[slot, frame * channels + k]
        if guard >= 0:
            total += _along(slopes, guards, guard, 0.0, 2.0, 0.0)
        elif kind == SCALE:
            total += _along(slopes, diversity, k, 0.0, 2.0, 0.0)
        else:
            total += _along(slopes, maps, term, real, 2.0 - real - 2.0 * plain, plain)
    total = m.team_sum(total)
    if m.lane() == 0:
        gradient[slot, view, frame, p] = total


class Propagation:
    """PSFs are made on a small grid, since they are compact, and padded to `shape` for their spectra.

    Attributes
    ----------
    transfer : (slot, pair, rows, columns)
        The packed transfer functions, after `forward`.
    """

    def __init__(self, fit: Fit, index: int, grid: PupilGrid, shape: tuple[int, int], gain: Array) -> None:
        self.fit, self.index = fit, index
        self.pupils = pupils = Pupils(fit, index, grid, gain, whole_band=True)
        self.waves = fit.space.planes(pupils.images, pupils.colours, *grid.shape)
        self.transfer = fit.space.planes((pupils.images + 1) // 2, *shape)

    def forward(self, active: Array, count: int) -> list[Step]:
        space, pupils, waves = self.fit.space, self.pupils, flat(self.waves)
        return [
            pupils.step(active, count),
            space.bind(_scatter, (count, *waves.shape[1:]), pupils.sample, pupils.fields, waves),
            space.transform(self.waves, count),
            space.bind(_intensity, (count, *self.transfer.shape[1:]), self.waves, self.transfer),
            space.transform(self.transfer, count),
        ]

    def backward(self, slopes: Array, count: int) -> list[Step]:
        """Turns the cost's packed slopes along the transfer functions into the view's gradient."""
        fit, space, pupils = self.fit, self.fit.space, self.pupils
        tables = (fit.roles, self.index, pupils.maps, pupils.diversity, pupils.guards)
        return [
            space.transform(slopes, count, inverse=True),
            space.bind(_weigh_waves, (count, pupils.images, *self.waves.shape[3:]), slopes, self.waves),
            space.transform(self.waves, count, inverse=True),
            space.bind(
                _gather, (count, *pupils.fields.shape[1:]), pupils.pixel, flat(self.waves), pupils.fields
            ),
            space.bind(
                _project, (count, *fit.gradient.shape[2:]), *tables, pupils.fields, fit.gradient, lanes=128
            ),
        ]

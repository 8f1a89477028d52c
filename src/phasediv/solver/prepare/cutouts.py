"""The pixels around the source, in units of the background's noise, and how noise grows with light."""

import numpy as np

from phasediv.device import Array, Step, formula, map_kernel, team_kernel
from phasediv.device import maths as m
from phasediv.solver.model.fit import Fit
from phasediv.solver.model.formulas import LOG_OF_NORMAL, part, signed
from phasediv.solver.prepare.finder import COLUMN, FLUX, LEVEL, NOISE, ROW, Finder
from phasediv.solver.prepare.pixels import UNIT, filled
from phasediv.solver.terms.layout import BACKGROUND, GAIN

_LIT, _BRIGHT = 5.0, 40.0  # standard deviations of the background; brighter detail passes for noise

_FOURTH_DIFFERENCE = (1.0, -4.0, 6.0, -4.0, 1.0)  # the squares add up to 70


@formula
def stabilised(light: float, growth: float) -> tuple[float, float]:
    """A function of light whose noise is 1 where light's variance is 1 + growth · light, and its slope."""
    deviation = m.sqrt(1.0 + growth * max(light, 0.0))
    return 2.0 * light / (1.0 + deviation), 1.0 / deviation


@team_kernel
def _centre(
    problem: int,
    found: Array,
    levels: Array,
    columns: Array,
    aligned: int,
    sampling: float,
    centres: Array,
    gain: Array,
    x: Array,
) -> None:
    """Aligned channels share their mean position and flux."""
    channels, flux, down, across = found.shape[1], 0.0, 0.0, 0.0
    for k in range(channels):
        light = found[problem, k, FLUX] * levels[problem, k, UNIT] / levels[problem, 0, UNIT]
        flux, down, across = (
            flux + light,
            down + light * found[problem, k, ROW],
            across + light * found[problem, k, COLUMN],
        )
    for k in range(m.lane(), channels, m.lanes()):
        own = found[problem, k, FLUX]
        light = flux / channels * levels[problem, 0, UNIT] / levels[problem, k, UNIT] if aligned else own
        gain[problem, k] = light / found[problem, k, NOISE]
        x[problem, 0, columns[k, GAIN]] = 0.0
        x[problem, 0, columns[k, BACKGROUND]] = 0.0
        for axis in range(2):
            place = (across if axis else down) / flux if aligned else found[problem, k, ROW + axis]
            centres[problem, k, axis] = int(place + 0.5)
            x[problem, 0, columns[k, axis]] = 0.0
            if k == 0:
                x[problem, 0, columns[channels, axis]] = (place - int(place + 0.5)) / sampling
                x[problem, 0, columns[channels, GAIN]] = 0.0


@formula
def _cut_one(
    problem: int,
    image: int,
    y: int,
    x: int,
    clean: Array,
    levels: Array,
    found: Array,
    centres: Array,
    radius: int,
    valid: Array,
) -> float:
    down, across = signed(y, valid.shape[2]), signed(x, valid.shape[3])
    row, column = centres[problem, image, 0] + down, centres[problem, image, 1] + across
    inside = row >= 0 and column >= 0 and row < clean.shape[2] and column < clean.shape[3]
    valid[problem, image, y, x] = 0.0
    if not inside or max(abs(down), abs(across)) > radius:
        return 0.0
    valid[problem, image, y, x] = 1.0 if m.isfinite(clean[problem, image, row, column]) else 0.0
    light = filled(clean, levels, problem, image, row, column) - found[problem, image, LEVEL]
    return float(light / found[problem, image, NOISE])


@map_kernel
def _cut(
    problem: int,
    pair: int,
    y: int,
    x: int,
    clean: Array,
    levels: Array,
    found: Array,
    centres: Array,
    radius: int,
    valid: Array,
    packed: Array,
) -> None:
    first, second = _cut_one(problem, 2 * pair, y, x, clean, levels, found, centres, radius, valid), 0.0
    if 2 * pair + 1 < clean.shape[1]:
        second = _cut_one(problem, 2 * pair + 1, y, x, clean, levels, found, centres, radius, valid)
    packed[problem, pair, y, x] = m.cplx(first, second)


@team_kernel
def _measure_growth(problem: int, packed: Array, valid: Array, radius: int, growth: Array) -> None:
    """Fourth differences along both axes leave little but noise. Logarithms tame what else they leave."""
    side, count, log_power, log_light = valid.shape[2], 0.0, 0.0, 0.0
    for image in range(valid.shape[1]):
        for row, column in m.spread(2 * radius - 3, 2 * radius - 3):
            y, x = row - radius + side, column - radius + side
            middle = part(packed[problem, image // 2, (y + 2) % side, (x + 2) % side], image)
            if middle > _LIT and middle < _BRIGHT:
                difference, light, whole = 0.0, 0.0, 1.0
                for i in m.unrolled(5):
                    for j in m.unrolled(5):
                        value = part(packed[problem, image // 2, (y + i) % side, (x + j) % side], image)
                        weight = _FOURTH_DIFFERENCE[i] * _FOURTH_DIFFERENCE[j] / 70.0
                        difference, light = difference + weight * value, light + weight * weight * value
                        whole *= valid[problem, image, (y + i) % side, (x + j) % side]
                count += whole
                log_power += whole * m.log(difference * difference + 1e-4)
                log_light += whole * m.log(max(light, 1.0))
    count, log_power, log_light = m.team_sum(count), m.team_sum(log_power), m.team_sum(log_light)
    if m.lane() == 0:
        variance = m.exp(log_power / max(count, 1.0) - 2.0 * LOG_OF_NORMAL) if count > 8.0 else 1.0
        growth[problem] = max(variance - 1.0, 0.0) / m.exp(log_light / max(count, 1.0))


class Cutouts:
    """What the fit reads of the images.

    Attributes
    ----------
    centres : (problem, image, 2)
        The pixel that lies at the origin of the grid.
    spectra : (problem, pair, side, side)
    valid : (problem, image, side, side)
        1 for the pixels that are fitted.
    gain : (problem, image)
        The first guess at the flux.
    growth : (problem,)
        The variance of a pixel is 1 + growth · light: read and sky noise, and the source's photons.
    """

    def __init__(self, fit: Fit, finder: Finder) -> None:
        space, images, side = fit.space, finder.pixels.images, finder.geometry.side
        self.fit, self.finder = fit, finder
        self.columns = fit.image_columns(0)
        self.centres = space.array(images, 2, dtype=np.int32)
        self.spectra = space.planes((images + 1) // 2, side, side)
        self.valid = space.array(images, side, side)
        self.gain, self.growth = space.array(images), space.array()

    def steps(self) -> list[Step]:
        fit, space, found = self.fit, self.fit.space, self.finder.found
        pixels, geometry, count = self.finder.pixels, self.finder.geometry, space.capacity
        shared = (self.columns, int(fit.setup.aligned), geometry.sampling)
        source = (pixels.clean, pixels.levels, found, self.centres, geometry.radius)
        return [
            space.bind(
                _centre, (count,), found, pixels.levels, *shared, self.centres, self.gain, fit.x, lanes=32
            ),
            space.bind(_cut, self.spectra.shape, *source, self.valid, self.spectra),
            space.bind(
                _measure_growth, (count,), self.spectra, self.valid, geometry.radius, self.growth, lanes=1024
            ),
            space.transform(self.spectra, count),
        ]

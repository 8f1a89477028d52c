"""The pixels around the source, in units of the background's noise, and how noise grows with light."""

from typing import NamedTuple

import numpy as np

from phasediv.device import Array, Step, formula, map_kernel, team_kernel
from phasediv.device import maths as m
from phasediv.solver.model.fit import Fit
from phasediv.solver.model.formulas import LOG_OF_NORMAL, part, signed
from phasediv.solver.prepare.finder import COLUMN, FLUX, LEVEL, NOISE, ROW, Finder
from phasediv.solver.prepare.pixels import UNIT, filled
from phasediv.solver.terms.layout import BACKGROUND, GAIN

_LIT, _BRIGHT = 5.0, 40.0  # standard deviations of the background; brighter detail passes for noise
_CLEAR = 3.0  # λ/D beyond the diversity's blur, which an aberration may fill
_STRAY = 3.0  # times the light at the same distance in other directions
_LEAST_EXCESS = 0.02  # of the variance at such light over the background's, so that a growth can be refined
_FOURTH_DIFFERENCE = (1.0, -4.0, 6.0, -4.0, 1.0)  # the squares add up to 70


class Source(NamedTuple):
    """`Pixels.clean` and `levels`, `Finder.found`, and (problem, image, 2) the pixel at the grid's origin."""

    clean: Array
    levels: Array
    found: Array
    centres: Array
    radius: int


class PixelNoise(NamedTuple):
    """By problem.

    Attributes
    ----------
    weights : (image, side, side)
        Zero for pixels that are not fitted. The rest have 1, until `ResidualNoise` gives each its own.
    growth : ()
        Until then, a pixel's variance is 1 + growth · light: read and sky noise, and the source's photons.
    dispersion : ()
        What the likelihood is divided by.
    light : (pair, side, side)
        The packed model at the last evaluation.
    """

    weights: Array
    growth: Array
    dispersion: Array
    light: Array


@formula
def stabilised(light: float, growth: float) -> tuple[float, float]:
    """A function of light whose noise is 1 where light's variance is 1 + growth · light, and its slope."""
    deviation = m.sqrt(1.0 + growth * max(light, 0.0))
    return 2.0 * light / (1.0 + deviation), 1.0 / deviation


@team_kernel
def _centre(
    problem: int,
    source: Source,
    columns: Array,
    aligned: bool,
    spills: bool,
    centred: bool,
    sampling: float,
    gain: Array,
    x: Array,
) -> None:
    """Aligned channels share their mean position and flux. Light that spills has no centre of its own."""
    found, levels, centres = source.found, source.levels, source.centres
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
        for axis in m.unrolled(2):
            place = (across if axis else down) / flux if aligned or spills else found[problem, k, ROW + axis]
            place = m.real(source.clean.shape[2 + axis] // 2) if centred else place
            centres[problem, k, axis] = int(place + 0.5)
            x[problem, 0, columns[k, axis]] = 0.0
            if k == 0:
                x[problem, 0, columns[channels, axis]] = (place - int(place + 0.5)) / sampling
                x[problem, 0, columns[channels, GAIN]] = 0.0


@formula
def _cut_one(problem: int, image: int, y: int, x: int, source: Source, valid: Array) -> float:
    clean, levels, found, centres, radius = source
    down, across = signed(y, valid.shape[2]), signed(x, valid.shape[3])
    row, column = centres[problem, image, 0] + down, centres[problem, image, 1] + across
    inside = row >= 0 and column >= 0 and row < clean.shape[2] and column < clean.shape[3]
    valid[problem, image, y, x] = 0.0
    if not inside:
        return 0.0
    fitted = max(abs(down), abs(across)) <= radius and m.isfinite(clean[problem, image, row, column])
    valid[problem, image, y, x] = 1.0 if fitted else 0.0
    light = filled(clean, levels, problem, image, row, column) - found[problem, image, LEVEL]
    return float(light / found[problem, image, NOISE])


@map_kernel
def _cut(
    problem: int, pair: int, y: int, x: int, source: Source, valid: Array, seen: Array, spectra: Array
) -> None:
    first, second = _cut_one(problem, 2 * pair, y, x, source, valid), 0.0
    if 2 * pair + 1 < valid.shape[1]:
        second = _cut_one(problem, 2 * pair + 1, y, x, source, valid)
    seen[problem, pair, y, x], spectra[problem, pair, y, x] = m.cplx(first, second), m.cplx(first, second)


@formula
def _light_around(packed: Array, image: int, down: int, across: int) -> float:
    side, total = len(packed), 0.0
    for n in m.unrolled(9):
        total += part(packed[(down + n // 3 - 1) % side, (across + n % 3 - 1) % side], image)
    return total / 9.0


@map_kernel
def _leave_out_strays(
    problem: int, image: int, y: int, x: int, seen: Array, blur: float, edge: float, valid: Array
) -> None:
    """Light on one side only, beyond the blur and near the edge, comes from a source outside the images."""
    down, across, own = signed(y, valid.shape[2]), signed(x, valid.shape[3]), seen[problem, image // 2]
    far = down * down + across * across > blur * blur and max(abs(down), abs(across)) > edge
    if far and part(own[y, x], image) > 1.0:
        turned = max(_light_around(own, image, across, -down), _light_around(own, image, -across, down))
        elsewhere = max(turned, _light_around(own, image, -down, -across))
        if _light_around(own, image, down, across) > _STRAY * max(elsewhere, 0.0) + _LIT / 3.0:
            valid[problem, image, y, x] = 0.0


@team_kernel
def _measure_growth(problem: int, packed: Array, radius: int, noise: PixelNoise) -> None:
    """Fourth differences along both axes leave little but noise. Logarithms tame what else they leave."""
    valid = noise.weights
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
        noise.growth[problem] = max(variance - 1.0, _LEAST_EXCESS) / m.exp(
            log_light / count if count > 0.0 else m.log(_BRIGHT)
        )
        noise.dispersion[problem] = 1.0


class Cutouts:
    """What the fit reads of the images.

    Attributes
    ----------
    seen, spectra : (problem, pair, side, side)
        The packed pixels, and their spectra.
    gain : (problem, image)
        The first guess at the flux.
    """

    def __init__(self, fit: Fit, finder: Finder) -> None:
        space, pixels, side = fit.space, finder.pixels, finder.geometry.model.side
        self.fit, self.finder, self.columns = fit, finder, fit.image_columns(0)
        centres, packed = (
            space.array(pixels.images, 2, dtype=np.int32),
            ((pixels.images + 1) // 2, side, side),
        )
        self.source = Source(pixels.clean, pixels.levels, finder.found, centres, finder.geometry.radius)
        self.seen, self.spectra = space.array(*packed, dtype=np.complex64), space.planes(*packed)
        light = space.array(*packed, dtype=np.complex64)
        self.noise = PixelNoise(space.array(pixels.images, side, side), space.array(), space.array(), light)
        self.gain = space.array(pixels.images)

    def steps(self) -> list[Step]:
        fit, space, source, count = self.fit, self.fit.space, self.source, self.fit.space.capacity
        geometry = self.finder.geometry
        shared = (self.columns, fit.setup.aligned, geometry.spills, fit.setup.centred, geometry.sampling)
        edge = min(geometry.radius, min(self.finder.pixels.view.shape) / 2) - geometry.blur
        strays = (self.seen, geometry.blur + _CLEAR * geometry.sampling, edge, self.noise.weights)
        return [
            space.bind(_centre, (count,), source, *shared, self.gain, fit.unknowns.x, lanes=32),
            space.bind(_cut, self.spectra.shape, source, self.noise.weights, self.seen, self.spectra),
            *(
                []
                if fit.setup.centred
                else [space.bind(_leave_out_strays, self.noise.weights.shape, *strays)]
            ),
            space.bind(_measure_growth, (count,), self.seen, source.radius, self.noise, lanes=1024),
            space.transform(self.spectra, count),
        ]

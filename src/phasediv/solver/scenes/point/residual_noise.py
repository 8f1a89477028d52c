"""The noise, measured from the residual.

Differences between neighbouring pixels give each plane's read and photon noise. What the model lacks is
smooth, so it does not average out from pixel to pixel. The likelihood is divided by the residual's power
over about one λ/D, against that of white noise: its dispersion.
"""

from typing import NamedTuple

from phasediv.device import Array, Step, formula, map_kernel, team_kernel
from phasediv.device import maths as m
from phasediv.solver.model.formulas import part
from phasediv.solver.prepare.cutouts import Cutouts, PixelNoise

_PASSES = 5
_QUIETEST = 1e-2  # of the background's variance as it was first measured
_SMOOTHING = 2.6  # λ/D: the radius of a biweight that is as wide as a Gaussian of 1


class _Plane(NamedTuple):
    """One image: its packed pixels and model, its weights, and which half of a pair it is."""

    seen: Array
    light: Array
    weights: Array
    image: int


@formula
def _residual(plane: _Plane, y: int, x: int) -> float:
    return part(plane.seen[y, x] - plane.light[y, x], plane.image)


@formula
def _rough_noise(plane: _Plane, radius: int, floor: float, growth: float) -> tuple[float, float]:
    """A step toward the variance floor + growth · light, from the twist in each square of four pixels."""
    side, faint, bright = plane.weights.shape[0], m.cplx(0.0, 0.0), m.cplx(0.0, 0.0)
    for row, column in m.spread(radius, radius):
        twist, light, whole = 0.0, 0.0, True
        for corner in m.unrolled(4):
            y, x = (2 * row - radius + corner // 2) % side, (2 * column - radius + corner % 2) % side
            twist += _residual(plane, y, x) * (0.5 if corner % 3 == 0 else -0.5)
            light += 0.25 * max(part(plane.light[y, x], plane.image), 0.0)
            whole = whole & (plane.weights[y, x] > 0.0)
        if whole:
            share = floor / (floor + growth * light)
            ratio = m.cplx(twist * twist * share / floor, 1.0)
            faint, bright = faint + ratio * (share * share), bright + ratio * (1.0 - share) ** 2
    faint, bright = m.team_sum(faint) + m.cplx(1e-3, 1e-3), m.team_sum(bright) + m.cplx(1.0, 1.0)
    return max(floor * faint.real / faint.imag, _QUIETEST), growth * bright.real / bright.imag


@formula
def _smooth_power(plane: _Plane, y: int, x: int, reach: float) -> float:
    """Of the weighted residual around a pixel; 1 for white noise."""
    side, taps, total, squares = plane.weights.shape[0], int(reach), 0.0, 1e-20
    for down in range(-taps, taps + 1):
        for across in range(-taps, taps + 1):
            row, column = (y + down) % side, (x + across) % side
            if plane.weights[row, column] > 0.0:
                share = max(1.0 - (down * down + across * across) / (reach * reach), 0.0) ** 2
                total, squares = (
                    total + share * plane.weights[row, column] * _residual(plane, row, column),
                    squares + share * share,
                )
    return total * total / squares


@team_kernel
def _measure(
    slot: int,
    image: int,
    problems: Array,
    seen: Array,
    noise: PixelNoise,
    radius: int,
    reach: float,
    variances: Array,
    sums: Array,
) -> None:
    problem = problems[slot]
    if problem < 0:
        return
    plane = _Plane(
        seen[problem, image // 2], noise.light[problem, image // 2], noise.weights[problem, image], image
    )
    side, floor, growth = plane.weights.shape[0], 1.0, noise.growth[problem]
    if growth == 0.0:  # it has been measured before
        floor, growth = variances[problem, image, 0], variances[problem, image, 1]
    for _ in range(_PASSES):
        floor, growth = _rough_noise(plane, radius, floor, growth)
    for y, x in m.spread(side, side):
        if plane.weights[y, x] > 0.0:
            plane.weights[y, x] = 1.0 / m.sqrt(floor + growth * max(part(plane.light[y, x], image), 0.0))
    m.barrier()
    # Each place counts by what it tells about the source's flux.
    stride, found, information = max(int(0.4 * reach), 1), 0.0, 0.0
    for row, column in m.spread(2 * radius // stride + 1, 2 * radius // stride + 1):
        y, x = (row - radius // stride) * stride % side, (column - radius // stride) * stride % side
        told = (max(part(plane.light[y, x], image), 0.0) * plane.weights[y, x]) ** 2
        found += told * _smooth_power(plane, y, x, reach) if told > 1.0 else told
        information += told
    found, information = m.team_sum(found), m.team_sum(information)
    if m.lane() == 0:
        variances[problem, image, 0], variances[problem, image, 1] = floor, growth
        sums[problem, image, 0], sums[problem, image, 1] = found, information


@map_kernel
def _pool(slot: int, problems: Array, sums: Array, noise: PixelNoise) -> None:
    problem, found, information = problems[slot], 0.0, 1e-20
    if problem >= 0:
        for image in range(sums.shape[1]):
            found, information = found + sums[problem, image, 0], information + sums[problem, image, 1]
        # From here the weights hold the photon noise, and the values are compared as they are.
        noise.dispersion[problem], noise.growth[problem] = max(found / information, 1.0), 0.0


class ResidualNoise:
    """`variances` is (problem, image, 2): the variance of the background, and its growth with light."""

    def __init__(self, cutouts: Cutouts) -> None:
        images = cutouts.finder.pixels.images
        self.cutouts = cutouts
        self.variances, self.sums = cutouts.fit.space.array(images, 2), cutouts.fit.space.array(images, 2)

    def steps(self, problems: Array, count: int) -> list[Step]:
        cutouts, geometry, bind = self.cutouts, self.cutouts.finder.geometry, self.cutouts.fit.space.bind
        given = (problems, cutouts.seen, cutouts.noise, geometry.radius, _SMOOTHING * geometry.sampling)
        return [
            bind(_measure, (count, self.sums.shape[1]), *given, self.variances, self.sums, lanes=512),
            bind(_pool, (count,), problems, self.sums, cutouts.noise, lanes=32),
        ]

"""Keeps a steep background out of the search.

It makes a step between opposite edges that the first image lacks, which would lead the search astray. So
an image loses the ramp that ends such a step, and gets it back afterwards for the term to fit.
"""

from typing import NamedTuple

from phasediv.device import Array, Step, formula, team_kernel
from phasediv.device import maths as m
from phasediv.solver.prepare.spectra import Spectra, jump_of

_ALONG = 4  # the frequencies along an edge that show what blur alone does
_STEEP = 12.0  # a step's power over theirs, which chance passes once in a hundred times


class _Measures(NamedTuple):
    """Each axis's spectra of jumps, `Noise.level` and `brightness`, and `Trend.terms`."""

    edges: tuple[Array, Array]
    noise: Array
    brightness: Array
    trend: Array


@formula
def _height(measures: _Measures, problem: int, image: int, axis: int) -> float:
    """Of an image's step against the first's, in units of its noise; 0 unless a slope must have made it."""
    edges, noise, brightness, trend = measures
    if brightness[problem, 0] == 0.0:
        return 0.0
    length, ratio = edges[axis].shape[3], brightness[problem, image] / brightness[problem, 0]
    step, along = 0.0, 0.0
    for n in range(_ALONG + 1):
        own, first = (jump_of(edges[axis], noise, brightness, problem, k, n) for k in (image, 0))
        mismatch = (own - first * ratio) * (1.0 / length)
        step, along = (step, along + m.abs2(mismatch) / _ALONG) if n else (mismatch.real, along)
    # A feature that runs along an edge makes a step too, but no slope across the field.
    rise, first_rise = (2.0 * trend[problem, k, axis] / noise[problem, k] for k in (image, 0))
    sloping = abs(rise - first_rise * ratio - step) < 0.5 * abs(step)
    return step if sloping and step * step > _STEEP * along else 0.0


@formula
def _add(sign: float, turns: Array, heights: Array, plain: Array) -> None:
    """A ramp's spectrum lies along one axis."""
    for axis in m.unrolled(2):
        own = heights[axis]
        for pair, n in m.spread(plain.shape[0], plain.shape[1 + axis] - 1):
            both, turn = m.cplx(own[2 * pair], own[2 * pair + 1]), turns[axis, n + 1]
            plain[pair, (1 - axis) * (n + 1), axis * (n + 1)] -= both * turn * (sign / m.abs2(turn))


@team_kernel
def _take_out(problem: int, measures: _Measures, turns: Array, heights: Array, plain: Array) -> None:
    for axis in m.unrolled(2):
        span, length = plain.shape[2 + axis], plain.shape[3 - axis]
        unit = m.sqrt(m.real(span) * length) / (span - 1)
        for image in range(m.lane(), measures.noise.shape[1], m.lanes()):
            heights[problem, axis, image] = unit * _height(measures, problem, image, axis)
    m.barrier()
    _add(-1.0, turns, heights[problem], plain[problem])


@team_kernel
def _put_back(slot: int, problems: Array, turns: Array, heights: Array, plain: Array) -> None:
    problem = problems[slot]
    if problem < 0:
        return
    _add(1.0, turns, heights[problem], plain[problem])
    m.barrier()
    for axis, image in m.spread(*heights.shape[1:]):
        heights[problem, axis, image] = 0.0


class Ramps:
    """`heights` is (problem, axis, image) for whole pairs, on the scale of `Spectra.jumps`."""

    def __init__(self, spectra: Spectra) -> None:
        self.spectra, self.space = spectra, spectra.fit.space
        self.heights = self.space.array(2, 2 * spectra.plain.shape[1])
        self._given = (spectra.turns, self.heights, spectra.plain)

    def take_out(self) -> list[Step]:
        spectra, noise = self.spectra, self.spectra.noise
        measures = _Measures(
            (spectra.down, spectra.across), noise.level, noise.brightness, spectra.trend.terms
        )
        step = self.space.bind(_take_out, (self.space.capacity,), measures, *self._given)
        return [step] if spectra.fit.setup.fit_modes else []

    def put_back(self, problems: Array, count: int) -> list[Step]:
        """At each review; only the first finds any."""
        return [self.space.bind(_put_back, (count,), problems, *self._given)]

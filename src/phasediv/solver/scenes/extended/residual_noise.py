"""The noise, measured from the residual in cells of frequency.

Whatever the model cannot fit, be it a scene that changed, fringes or filtering, then counts as noise where
it lies. It sets the weights, and through them the error bars and the evidence for each term.
"""

from typing import NamedTuple

from phasediv.device import Array, Step, formula, team_kernel
from phasediv.device import maths as m
from phasediv.solver import tuned
from phasediv.solver.model import search_state as at
from phasediv.solver.model.fit import Unknowns
from phasediv.solver.prepare.binning import Binning
from phasediv.solver.prepare.weights import SMOOTHING, Cells, Weights

_DOUBTFUL = 0.02  # share of signal below which a cell's own measure counts for less than the usual noise
_FAINTEST = (
    0.05  # of a cell's first share of signal: the least that it keeps, so that it can be measured again
)
_INTERPOLATED = 0.125  # of a cell's mean weight that comes from each neighbour


class _Measures(NamedTuple):
    """(problem, cell, cell): the weighted residual's mean power, and room to work."""

    residual: Array
    squared: Array
    excess: Array


@formula
def _neighbour(y: int, x: int, i: int, j: int, side: int, share: float) -> tuple[int, int, float]:
    weight = (share if i else 1.0 - 2.0 * share) * (share if j else 1.0 - 2.0 * share)
    return min(max(y + i, 0), side - 1), min(max(x + j, 0), side - 1), weight


@formula
def _excess(problem: int, y: int, x: int, cells: Cells, measures: _Measures, unit: float) -> float:
    """The residual around a cell, over what a good fit leaves."""
    found, expected = _DOUBTFUL, _DOUBTFUL
    for i in range(-1, 2):
        for j in range(-1, 2):
            v, u, weight = _neighbour(y, x, i, j, cells.weight.shape[1], SMOOTHING)
            weight *= cells.variance[problem, v, u]
            found += weight * measures.residual[problem, v, u] * unit / cells.usual[problem, v, u]
            expected += weight * measures.squared[problem, v, u]
    return found / expected


@team_kernel
def _reweigh(
    slot: int,
    problems: Array,
    cells: Cells,
    measures: _Measures,
    window: Array,
    unknowns: Unknowns,
    channels: int,
    threshold: float,
) -> None:
    problem, side, lit = problems[slot], cells.weight.shape[1], 0.0
    if problem < 0:
        return
    for y, x in m.spread(side, side):
        mean = 0.0
        for i in range(-1, 2):
            for j in range(-1, 2):
                v, u, weight = _neighbour(y, x, i, j, side, _INTERPOLATED)
                mean += weight * cells.weight[problem, v, u]
        measures.squared[problem, y, x] = mean * mean
    for frame in range(m.lane(), unknowns.signal.shape[1], m.lanes()):
        lit += unknowns.signal[problem, frame]
    # The scene takes up one image's worth of the noise.
    unit, found, usual = 1.0 / (window[problem] * max(channels * m.team_sum(lit) - 1.0, 1.0)), 0.0, 0.0
    for y, x in m.spread(side, side):
        measures.excess[problem, y, x] = _excess(problem, y, x, cells, measures, unit)
        found += cells.first[problem, y, x] * cells.usual[problem, y, x] * measures.excess[problem, y, x]
        usual += cells.first[problem, y, x] * cells.usual[problem, y, x]
    misfit = m.team_sum(found) / max(m.team_sum(usual), 1e-20)
    for y, x in m.spread(side, side):
        excess, power = measures.excess[problem, y, x], max(cells.power[problem, y, x], 1e-10)
        variance = max(cells.usual[problem, y, x] * max(excess, tuned.LEAST_NOISE), 1.0)
        variance *= unknowns.state[problem, at.DISPERSION]
        noise = 1.0 + max(cells.usual[problem, y, x] * (excess - _CHANCE), 0.0)
        squared = (
            max(1.0 - threshold * noise / power, _FAINTEST * max(1.0 - threshold / power, 0.0)) / variance
        )
        cells.variance[problem, y, x], cells.noise[problem, y, x] = variance, min(noise, power)
        cells.weight[problem, y, x] = m.sqrt(squared)
        cells.expected[problem, y, x] = squared * cells.usual[problem, y, x] * excess / max(misfit, 1e-20)


_CHANCE = 1.2


class ResidualNoise:
    def __init__(self, weights: Weights) -> None:
        space, shape = weights.spectra.fit.space, weights.cells.power.shape[1:]
        self.weights, self.binning = weights, Binning(space, *weights.means(0.0))
        self.measures = _Measures(self.binning.target, *(space.array(*shape) for _ in range(2)))

    def steps(self, problems: Array, count: int) -> list[Step]:
        weights, spectra = self.weights, self.weights.spectra
        fit, channels = spectra.fit, spectra.fit.setup.views[spectra.index].channels
        given = (spectra.profiles.fourth_power, fit.unknowns, channels, weights.threshold)
        return [
            *self.binning.steps(problems, count, weights.weighed.residual),
            fit.space.bind(_reweigh, (count,), problems, weights.cells, self.measures, *given),
            weights.from_cells(problems, count),
        ]

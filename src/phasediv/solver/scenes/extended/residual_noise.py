"""The noise, measured from the residual in cells of frequency.

Whatever the model cannot fit, be it a scene that changed, fringes or filtering, then counts as noise where
it lies. It sets the weights, and through them the error bars and the evidence for each term.

An error in a transfer function is the same at all frequencies of a cell, so it does not average out as noise
does. How far the residual adds up over a cell, its coherence, multiplies the noise.
"""

from typing import NamedTuple

import numpy as np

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
_CHANCE = 1.2  # a measured power over the true one
_AROUND = 2  # cells over which the coherence is averaged


class _Measures(NamedTuple):
    """(problem, cell, cell), and by problem the `misfit` of this view alone.

    Attributes
    ----------
    residual, slopes
        The means of those of `Weights.weighed`.
    expected, found
        Each cell's share of signal, and that times its residual over a good fit's.
    coherent
        Its share of signal times its coherence.
    excess
        Around it: the residual over a good fit's.
    """

    residual: Array
    slopes: Array
    expected: Array
    found: Array
    coherent: Array
    excess: Array
    misfit: Array


class _Sizes(NamedTuple):
    """The window's mean fourth power, `Noise.gain`, the frequencies in a cell, and `Weights.threshold`."""

    window: Array
    gain: Array
    frequencies: float
    threshold: float


@formula
def _around(cells: Array, y: int, x: int, reach: int, share: float) -> float:
    """A sum over the neighbours, with `share` to each side, or with equal weights for none."""
    total, last = 0.0, cells.shape[0] - 1
    for i in m.unrolled(2 * reach + 1):
        for j in m.unrolled(2 * reach + 1):
            weight = (
                (1.0 - 2.0 * share if i == reach else share) * (1.0 - 2.0 * share if j == reach else share)
                if share
                else 1.0
            )
            total += weight * cells[min(max(y + i - reach, 0), last), min(max(x + j - reach, 0), last)]
    return total


@formula
def _measure_cell(
    problem: int, y: int, x: int, cells: Cells, measures: _Measures, unit: float, frequencies: float
) -> None:
    squared, powers = (
        _around(cells.weight[problem], y, x, 1, _INTERPOLATED) ** 2,
        measures.residual[problem, y, x],
    )
    share = min(squared * cells.variance[problem, y, x], 1.0) if powers.imag > 0.0 else 0.0
    # The window leaks into cells that have next to no weight, but no residual exceeds the images.
    noise = min(powers.real * unit / max(squared, 1e-30), 2.0 * cells.power[problem, y, x])
    measures.expected[problem, y, x], measures.found[problem, y, x] = (
        share,
        share * noise / cells.usual[problem, y, x],
    )
    measures.coherent[problem, y, x] = (
        share * frequencies * m.abs2(measures.slopes[problem, y, x]) / max(powers.imag, 1e-30)
    )


@formula
def _temper(problem: int, cells: Cells, allowance: float, threshold: float) -> None:
    """The first weights, with so much of the images' power taken for noise as well."""
    for y, x in m.spread(*cells.weight.shape[1:]):
        if cells.first[problem, y, x] > 0.0:
            power = cells.power[problem, y, x]
            share = 1.0 - threshold / power
            variance = share / cells.first[problem, y, x] + allowance * power
            cells.variance[problem, y, x], cells.noise[problem, y, x] = variance, 1.0
            cells.weight[problem, y, x] = m.sqrt(share / variance)
            cells.expected[problem, y, x] = share / variance * cells.usual[problem, y, x]


@team_kernel
def _reweigh(
    slot: int, problems: Array, cells: Cells, measures: _Measures, sizes: _Sizes, unknowns: Unknowns
) -> None:
    problem, side, lit = problems[slot], cells.weight.shape[1], 0.0
    if problem < 0:
        return
    if unknowns.state[problem, at.ALLOWANCE] > 0.0:
        _temper(problem, cells, unknowns.state[problem, at.ALLOWANCE], sizes.threshold)
        return
    for image in range(m.lane(), sizes.gain.shape[1], m.lanes()):
        lit += 1.0 if sizes.gain[problem, image] > 0.0 else 0.0
    # The scene takes up one image's worth of the noise.
    unit = 1.0 / (sizes.window[problem] * max(m.team_sum(lit) - 1.0, 1.0))
    # A dispersion lets the fit relax. The residual that this adds is no new noise.
    for y, x in m.spread(side if unknowns.state[problem, at.DISPERSION] == 1.0 else 0, side):
        _measure_cell(problem, y, x, cells, measures, unit, sizes.frequencies)
    m.barrier()
    expected, found, usual = measures.expected[problem], 0.0, 0.0
    for y, x in m.spread(side, side):
        counted = cells.first[problem, y, x] * cells.usual[problem, y, x]
        if counted > 0.0:
            excess = (_around(measures.found[problem], y, x, 1, SMOOTHING) + _DOUBTFUL) / (
                _around(expected, y, x, 1, SMOOTHING) + _DOUBTFUL
            )
            measures.excess[problem, y, x], found, usual = excess, found + counted * excess, usual + counted
    misfit = max(m.team_sum(found), 1e-20) / max(m.team_sum(usual), 1e-20)
    if m.lane() == 0:
        measures.misfit[problem] = misfit
    for y, x in m.spread(side, side):
        if cells.first[problem, y, x] > 0.0:
            power, usual, measured = (
                cells.power[problem, y, x],
                cells.usual[problem, y, x],
                measures.excess[problem, y, x] * cells.usual[problem, y, x],
            )
            coherence = (_around(measures.coherent[problem], y, x, _AROUND, 0.0) + 1.0) / (
                _around(expected, y, x, _AROUND, 0.0) + 1.0
            )
            variance = max(measured, 1.0 + tuned.LEAST_NOISE * (usual - 1.0))
            variance += (tuned.MODEL_ERROR_WEIGHT - 1.0) * (min(variance, usual) - 1.0)
            variance *= max(coherence, 1.0) * unknowns.state[problem, at.DISPERSION]
            # The fitted modes take up much of the speckle of those beyond, which no residual then shows.
            variance *= 1.0 + tuned.SPECKLE_WEIGHT * unknowns.state[problem, at.BEYOND]
            noise = 1.0 + max(measured - _CHANCE * usual, 0.0)
            squared = (
                max(1.0 - sizes.threshold * noise / power, _FAINTEST * (1.0 - sizes.threshold / power))
                / variance
            )
            cells.variance[problem, y, x], cells.noise[problem, y, x] = variance, min(noise, power)
            cells.weight[problem, y, x], cells.expected[problem, y, x] = (
                m.sqrt(squared),
                squared * measured / misfit,
            )


class ResidualNoise:
    def __init__(self, weights: Weights) -> None:
        spectra, space, band = weights.spectra, weights.spectra.fit.space, weights.band
        self.weights = weights
        rows, columns = weights.means(0.0)
        self.binnings = [Binning(space, rows, columns, dtype=np.complex64) for _ in range(2)]
        work = (space.array(*weights.cells.power.shape[1:]) for _ in range(4))
        self.measures = _Measures._make(
            [*(binning.target for binning in self.binnings), *work, space.array()]
        )
        frequencies = band.cell**2 / (band.down * band.across)
        self.sizes = _Sizes(spectra.profiles.fourth_power, spectra.noise.gain, frequencies, weights.threshold)

    def steps(self, problems: Array, count: int) -> list[Step]:
        weights, fit, (residual, slopes) = self.weights, self.weights.spectra.fit, self.binnings
        return [
            *residual.steps(problems, count, weights.weighed.residual),
            *slopes.steps(problems, count, weights.weighed.slopes),
            fit.space.bind(
                _reweigh, (count,), problems, weights.cells, self.measures, self.sizes, fit.unknowns
            ),
            weights.from_cells(problems, count),
        ]

"""How much each frequency counts.

Weak frequencies count by their share of signal. Strong ones are limited not by noise but by what the
model leaves out, above all light from beyond the edges, which is a small share of their power.
Counting that as noise makes the fit twice as accurate, and its error bars right.
"""

import math

import numpy as np
from numpy.typing import NDArray

from phasediv.device import Array, Step, formula, map_kernel, team_kernel
from phasediv.device import maths as m
from phasediv.solver.model import search_state as at
from phasediv.solver.model.fit import NOISE_POWER
from phasediv.solver.model.formulas import interpolate, low_pass, mirror, regrid, repeats, signed, strip_rows
from phasediv.solver.model.workspace import strips_of
from phasediv.solver.prepare.allowances import MODEL_ERROR, STRAY, Allowances, allowances_of
from phasediv.solver.prepare.binning import Binning, cell_shares
from phasediv.solver.prepare.spectra import Spectra
from phasediv.solver.prepare.trend import trend_variance

_FAINTEST = 0.15  # of the noise power in a single frame: a smoothed excess below it may be chance
_CELL = 1 / 16  # of the cut-off
_LEAST_CELL = 4  # frequencies
_SMOOTHING = 0.2  # of a cell's power into each neighbour


@formula
def _sloping(trend: Array, noise: Array, problem: int) -> float:
    """The mean variance of the images' trends, over that of their noise."""
    total = 0.0
    for image in range(noise.shape[1]):
        total += trend_variance(trend[problem, image]) / noise[problem, image] ** 2
    return float(total / noise.shape[1])


@map_kernel
def _weigh_cells(
    problem: int,
    y: int,
    x: int,
    power: Array,
    allowances: Allowances,
    threshold: float,
    trend: Array,
    noise: Array,
    contrast: Array,
    unrest: Array,
    cells: Array,
    usual: Array,
    clarity: Array,
) -> None:
    """The trend is no signal, but its edges cause errors as the scene's do."""
    level, share = max(power[problem, y, x], 1e-10), allowances.usual_share
    sloping = allowances.leak[y, x] * _sloping(trend, noise, problem)
    stray = allowances.spill[y, x] * (unrest[problem, 0] + unrest[problem, 1])
    for image in range(contrast.shape[1]):
        stray += STRAY**2 * contrast[problem, image] / contrast.shape[1]
    variance = 1.0 + stray + allowances.relative[y, x] * (level + sloping)
    squared, expected = max(1.0 - threshold / level, 0.0) / variance, 1.0 + share * (variance - 1.0)
    cells[problem, y, x], usual[problem, y, x] = m.sqrt(squared), squared * expected
    clarity[problem, y, x] = (level + sloping) / (1.0 + stray + share * MODEL_ERROR * (level + sloping))


@formula
def cell_value(cells: Array, problem: int, down: float, across: float) -> float:
    """A centred map of cells, at a frequency in units of a cell."""
    return interpolate(cells, problem, down + cells.shape[1] // 2, across + cells.shape[2] // 2)


@team_kernel
def _weigh(
    problem: int,
    strip: int,
    cells: Array,
    power: Array,
    rows: int,
    columns: int,
    step_y: float,
    step_x: float,
    cell: float,
    cutoff: float,
    trend: Array,
    noise: Array,
    weights: Array,
    signal: Array,
    expected: Array,
) -> None:
    height, width = power.shape[1], power.shape[2]
    first, count = strip_rows(strip, expected.shape[1], weights.shape[1])
    total = 0.0
    for row, x in m.spread(count, width):
        y = first + row
        down, across = y * step_y, signed(x, width) * step_x
        squared, weight = down * down + across * across, 0.0
        shared = regrid(y, height, rows) >= 0 and regrid(x, width, columns) >= 0
        if squared > 0.0 and squared < cutoff * cutoff and shared and 2 * y < height and 2 * x != width:
            weight = cell_value(cells, problem, down / cell, across / cell)
        weights[problem, y, x] = weight
        if not repeats(y, x, height, width):
            excess = power[problem, y, x] - 1.0
            signal[problem, y, x] = weight * weight * excess
            signal[problem, mirror(y, height), mirror(x, width)] = weight * weight * excess
            total += 2.0 * weight * weight
    total = m.team_sum(total)
    if m.lane() == 0:
        expected[problem, strip] = total
        if strip == 0:  # the trend does tell the gain
            middle = cell_value(cells, problem, 0.0, 0.0)
            signal[problem, 0, 0] = middle * middle * _sloping(trend, noise, problem) * height * width


@team_kernel
def _expect(
    slot: int,
    active: Array,
    state: Array,
    cells: Array,
    usual: Array,
    cell: float,
    expected: Array,
    fill: Array,
    freedom: float,
    view: int,
    sums: Array,
) -> None:
    """The residual power that a good fit would leave of each frame, within the present band."""
    problem, middle = active[slot], cells.shape[1] // 2
    if problem < 0:
        return
    whole, within, total = 0.0, 0.0, 0.0
    for y, x in m.spread(cells.shape[1], cells.shape[2]):
        passed = low_pass(cell * cell * ((y - middle) ** 2 + (x - middle) ** 2), state[problem, at.BAND])
        whole += cells[problem, y, x] ** 2
        within += usual[problem, y, x] * passed * passed
    for strip in range(m.lane(), expected.shape[1], m.lanes()):
        total += expected[problem, strip]
    total = m.team_sum(total) * (m.team_sum(within) / max(m.team_sum(whole), 1e-30))
    for frame in range(m.lane(), sums.shape[1], m.lanes()):
        sums[slot, frame, view, 0, NOISE_POWER] = total * fill[problem] * freedom


class Weights:
    """The weight of each frequency, and what follows from it.

    Attributes
    ----------
    smoothed : Binning
        Its target is the images' mean power, over the noise, in centred cells that are `cell` wide.
    cells, usual : (problem, cells, cells)
        The weight of each cell, and the weighted power that a good fit leaves there.
    clarity : (problem, cells, cells)
        That power, with the trend's, over all that a restoration must take for noise.
    weights : (problem, rows // 2 + 1, columns)
    signal : (problem, rows, columns)
        The weighted power that stands above the noise.
    expected : (problem, strip)
        Partial sums of the squared weights.
    """

    def __init__(self, spectra: Spectra) -> None:
        space, geometry = spectra.fit.space, spectra.window.geometry
        rows, columns = geometry.padded
        self.spectra = spectra
        self.cutoff = min(1.0, geometry.sampling / math.sqrt(2))
        self.cell = max(_CELL, _LEAST_CELL * math.sqrt(math.prod(geometry.frequency_steps)))
        reach = math.ceil(min(1.0, geometry.sampling / 2) / self.cell - 1e-6)
        centres = np.linspace(-reach * self.cell, reach * self.cell, 2 * reach + 1, dtype=np.float64)
        smoothing = [self._smoothing(side, centres) for side in geometry.padded]
        self.smoothed = Binning(space, *smoothing)
        self.allowances = allowances_of(space, geometry, centres, smoothing)
        self.cells, self.usual, self.clarity = (space.array(len(centres), len(centres)) for _ in range(3))
        self.weights = space.array(rows // 2 + 1, columns)
        self.signal = space.array(rows, columns)
        self.expected = space.array(strips_of((rows // 2 + 1, columns)))

    def steps(self) -> list[Step]:
        spectra, fit, geometry = self.spectra, self.spectra.fit, self.spectra.window.geometry
        rules = (self.smoothed.target, self.allowances, 1 + _FAINTEST / math.sqrt(fit.setup.frames))
        trend, edges = (spectra.trend.terms, spectra.noise.level), (spectra.noise.contrast, spectra.unrest)
        cells, made = (self.cells, self.usual, self.clarity), (self.weights, self.signal, self.expected)
        grid = (*geometry.working, *geometry.frequency_steps, self.cell, self.cutoff)
        return [
            *self.smoothed.steps(spectra.power),
            fit.space.bind(_weigh_cells, self.cells.shape, *rules, *trend, *edges, *cells),
            fit.space.bind(_weigh, self.expected.shape, self.cells, spectra.power, *grid, *trend, *made),
        ]

    def expectation(self, active: Array, count: int) -> Step:
        spectra, fit = self.spectra, self.spectra.fit
        # The scene takes up one image's worth of the noise.
        freedom = (spectra.window.registration.pixels.images - 1) / fit.setup.frames
        cells = (self.cells, self.usual, self.cell)
        noise = (self.expected, spectra.noise.fill, freedom)
        return fit.space.bind(_expect, (count,), active, fit.state, *cells, *noise, spectra.index, fit.sums)

    def _smoothing(self, side: int, centres: NDArray[np.float64]) -> NDArray[np.float64]:
        frequencies = np.fft.fftfreq(side) * self.spectra.window.geometry.sampling
        spills = zip((-self.cell, 0, self.cell), (_SMOOTHING, 1 - 2 * _SMOOTHING, _SMOOTHING), strict=True)
        shares = np.sum(
            [part * cell_shares(frequencies, centres + step, self.cell) for step, part in spills], axis=0
        )
        means: NDArray[np.float64] = shares / shares.sum(axis=1, keepdims=True)
        return means

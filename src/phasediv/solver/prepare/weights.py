"""How much each frequency counts.

Weak frequencies count by their share of signal. Strong ones are limited not by noise but by what the
model leaves out, above all light from beyond the edges, which is a small share of their power. The search
counts an allowance for that as noise; afterwards the residual itself is measured, and takes its place.
"""

import math
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from phasediv.device import Array, Step, formula, map_kernel, team_kernel
from phasediv.device import maths as m
from phasediv.solver import tuned
from phasediv.solver.model import search_state as at
from phasediv.solver.model.fit import NOISE_POWER, Evaluation
from phasediv.solver.model.formulas import (
    frame_of,
    interpolate,
    low_pass,
    mirror,
    regrid,
    repeats,
    signed,
    strip_rows,
)
from phasediv.solver.model.workspace import strips_of
from phasediv.solver.prepare.allowances import Allowances, allowances_of
from phasediv.solver.prepare.binning import Binning, cell_shares
from phasediv.solver.prepare.spectra import Spectra
from phasediv.solver.prepare.trend import trend_variance

_FAINTEST = 0.15  # of the noise power in a single frame: a smoothed excess below it may be chance
_CELL = 1 / 16  # of the cut-off
_LEAST_CELL = 4  # frequencies
SMOOTHING = 0.2  # of a cell's power into each neighbour


class Cells(NamedTuple):
    """(problem, cell, cell) over centred cells of frequency, with powers in units of the photon noise.

    Attributes
    ----------
    power
        The images' mean.
    usual
        The noise that a good fit leaves.
    first, weight
        The weight's square during the search, and the weight now.
    variance, noise
        The noise that the weight stands for, and the part of `power` that is taken for noise.
    expected
        The weighted residual power that counts as a misfit of 1.
    snr
        `power`, with the trend's, over all that a restoration must take for noise in a good fit.
    """

    power: Array
    usual: Array
    first: Array
    weight: Array
    variance: Array
    noise: Array
    expected: Array
    snr: Array


class Band(NamedTuple):
    """In units of the cut-off: the row and column steps, a cell's width, and the highest frequency."""

    down: float
    across: float
    cell: float
    cutoff: float
    working: tuple[int, int]


class _Scene(NamedTuple):
    """By problem: the measures of `Trend`, `Noise` and `Spectra` that say how strong the edges are."""

    trend: Array
    noise: Array
    contrast: Array
    edge_variance: Array


@formula
def _sloping(scene: _Scene, problem: int) -> float:
    """The mean variance of the images' trends, over that of their noise."""
    total = 0.0
    for image in range(scene.noise.shape[1]):
        total += trend_variance(scene.trend[problem, image]) / scene.noise[problem, image] ** 2
    return float(total / scene.noise.shape[1])


@map_kernel
def _weigh_cells(
    problem: int, y: int, x: int, allowances: Allowances, threshold: float, scene: _Scene, cells: Cells
) -> None:
    """The trend is no signal, but its edges cause errors as the scene's do."""
    level, share = max(cells.power[problem, y, x], 1e-10), allowances.usual_share
    sloping = allowances.leak[y, x] * _sloping(scene, problem)
    edges = allowances.spill[y, x] * (scene.edge_variance[problem, 0] + scene.edge_variance[problem, 1])
    for image in range(scene.contrast.shape[1]):
        edges += tuned.EDGE_LIGHT**2 * scene.contrast[problem, image] / scene.contrast.shape[1]
    variance = 1.0 + edges + allowances.relative[y, x] * (level + sloping)
    squared, usual = max(1.0 - threshold / level, 0.0) / variance, 1.0 + share * (variance - 1.0)
    cells.usual[problem, y, x], cells.variance[problem, y, x], cells.noise[problem, y, x] = (
        usual,
        variance,
        1.0,
    )
    cells.first[problem, y, x], cells.weight[problem, y, x] = squared, m.sqrt(squared)
    cells.expected[problem, y, x] = squared * usual
    cells.snr[problem, y, x] = (level + sloping) / (
        1.0 + edges + share * tuned.MODEL_ERROR * (level + sloping)
    )


@formula
def cell_value(cells: Array, problem: int, down: float, across: float) -> float:
    """A centred map of cells, at a frequency in units of a cell."""
    return interpolate(cells, problem, down + cells.shape[1] // 2, across + cells.shape[2] // 2)


class _Weighed(NamedTuple):
    """By problem.

    Attributes
    ----------
    weights : (rows // 2 + 1, columns)
    signal : (rows, columns)
        The weighted power that stands above the noise.
    squares : (strip,)
        Partial sums of the squared weights.
    residual, slopes : (rows, columns), complex
        The objective fills these in where there is weight: the cost's packed slope along the first two
        transfer functions; and as real and imaginary parts, the weighted residual's power in all images
        and that slope's.
    """

    weights: Array
    signal: Array
    squares: Array
    residual: Array
    slopes: Array


@team_kernel
def _weigh(
    slot: int,
    strip: int,
    problems: Array,
    cells: Cells,
    power: Array,
    band: Band,
    scene: _Scene,
    out: _Weighed,
) -> None:
    problem, (height, width), middle = problems[slot], power.shape[1:], cells.weight.shape[1] // 2
    if problem < 0:
        return
    first, count = strip_rows(strip, out.squares.shape[1], out.weights.shape[1])
    total = 0.0
    for row, x in m.spread(count, width):
        y = first + row
        down, across = y * band.down, signed(x, width) * band.across
        squared, weight, noise = down * down + across * across, 0.0, 0.0
        shared = regrid(y, height, band.working[0]) >= 0 and regrid(x, width, band.working[1]) >= 0
        if (
            squared > 0.0
            and squared < band.cutoff * band.cutoff
            and shared
            and 2 * y < height
            and 2 * x != width
        ):
            weight = cell_value(cells.weight, problem, down / band.cell, across / band.cell)
            noise = cells.noise[
                problem, int(down / band.cell + middle + 0.5), int(across / band.cell + middle + 0.5)
            ]
        out.weights[problem, y, x] = weight
        if not repeats(y, x, height, width):
            signal = weight * weight * (power[problem, y, x] - noise)
            out.signal[problem, y, x], out.signal[problem, mirror(y, height), mirror(x, width)] = (
                signal,
                signal,
            )
            total += 2.0 * weight * weight
            if weight == 0.0:
                for plane in (out.residual[problem], out.slopes[problem]):
                    plane[y, x], plane[mirror(y, height), mirror(x, width)] = 0j, 0j
    total = m.team_sum(total)
    if m.lane() == 0:
        out.squares[problem, strip] = total
        if strip == 0:  # a slope across the images is not blurred, so it measures their gain
            out.signal[problem, 0, 0] = (
                cells.weight[problem, middle, middle] ** 2 * _sloping(scene, problem) * height * width
            )


@team_kernel
def _expect(
    slot: int,
    found: Evaluation,
    state: Array,
    cells: Cells,
    cell: float,
    squares: Array,
    fill: Array,
    freedom: float,
    view: int,
    seen: Array,
) -> None:
    """The residual power that a good fit would leave of each frame, within the present band."""
    problem, middle = found.active[slot], cells.weight.shape[1] // 2
    if problem < 0:
        return
    whole, within, total = 0.0, 0.0, 0.0
    for y, x in m.spread(*cells.weight.shape[1:]):
        passed = low_pass(cell * cell * ((y - middle) ** 2 + (x - middle) ** 2), state[problem, at.BAND])
        whole += cells.weight[problem, y, x] ** 2
        within += cells.expected[problem, y, x] * passed * passed
    for strip in range(m.lane(), squares.shape[1], m.lanes()):
        total += squares[problem, strip]
    total = m.team_sum(total) * (m.team_sum(within) / max(m.team_sum(whole), 1e-30))
    for frame in range(m.lane(), found.sums.shape[1] if seen is None else len(seen), m.lanes()):
        found.sums[slot, frame_of(seen, frame), view, 0, NOISE_POWER] = total * fill[problem] * freedom


class Weights:
    """The weight of each frequency, and what follows from it."""

    def __init__(self, spectra: Spectra) -> None:
        space, geometry = spectra.fit.space, spectra.window.geometry
        rows, columns = geometry.padded
        cell = max(_CELL, _LEAST_CELL * math.sqrt(math.prod(geometry.frequency_steps)))
        self.spectra, self.threshold = spectra, 1 + _FAINTEST / math.sqrt(spectra.window.registration.frames)
        self.band = Band(
            *geometry.frequency_steps, cell, min(1.0, geometry.sampling / math.sqrt(2)), geometry.working
        )
        reach = math.ceil(min(1.0, geometry.sampling / 2) / cell - 1e-6)
        self.centres = np.linspace(-reach * cell, reach * cell, 2 * reach + 1, dtype=np.float64)
        smoothing = self.means(SMOOTHING)
        self.smoothed = Binning(space, smoothing[0], smoothing[1])
        self.allowances = allowances_of(space, geometry, self.centres, smoothing)
        self.cells = Cells(
            self.smoothed.target, *(space.array(*self.smoothed.target.shape[1:]) for _ in range(7))
        )
        half = (rows // 2 + 1, columns)
        self.weighed = _Weighed(
            space.array(*half),
            space.array(rows, columns),
            space.array(strips_of(half)),
            *(space.array(rows, columns, dtype=np.complex64) for _ in range(2)),
        )
        self._scene = _Scene(
            spectra.trend.terms, spectra.noise.level, spectra.noise.contrast, spectra.edge_variance
        )

    def steps(self) -> list[Step]:
        fit, given = self.spectra.fit, (self.allowances, self.threshold, self._scene)
        return [
            *self.smoothed.steps(fit.everyone, fit.space.capacity, self.spectra.power),
            fit.space.bind(_weigh_cells, self.cells.power.shape, *given, self.cells),
            self.from_cells(fit.everyone, fit.space.capacity),
        ]

    def from_cells(self, problems: Array, count: int) -> Step:
        given = (problems, self.cells, self.spectra.power, self.band, self._scene)
        return self.spectra.fit.space.bind(
            _weigh, (count, self.weighed.squares.shape[1]), *given, self.weighed
        )

    def expectation(self, found: Evaluation, count: int) -> Step:
        spectra, fit = self.spectra, self.spectra.fit
        # The scene takes up one image's worth of the noise.
        freedom = (spectra.window.registration.pixels.images - 1) / spectra.window.registration.frames
        cells, noise = (self.cells, self.band.cell), (self.weighed.squares, spectra.noise.fill, freedom)
        view = (spectra.index, fit.seen[spectra.index])
        return fit.space.bind(_expect, (count,), found, fit.unknowns.state, *cells, *noise, *view)

    def means(self, smoothing: float) -> list[NDArray[np.float64]]:
        """For each axis, the (cells, frequencies) matrix of means, with a share from each adjacent cell."""
        geometry, cell, matrices = self.spectra.window.geometry, self.band.cell, []
        for side in geometry.padded:
            frequencies = np.fft.fftfreq(side) * geometry.sampling
            spills = zip((-cell, 0, cell), (smoothing, 1 - 2 * smoothing, smoothing), strict=True)
            shares = np.sum(
                [part * cell_shares(frequencies, self.centres + step, cell) for step, part in spills], axis=0
            )
            totals = shares.sum(axis=1, keepdims=True).clip(1e-30)
            matrices.append(shares / totals)
        return matrices

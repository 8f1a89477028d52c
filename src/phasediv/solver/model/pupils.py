"""The pupil on an FFT grid: tables of its lit samples, and the complex field there."""

from dataclasses import replace
from functools import lru_cache
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from phasediv.device import Array, Step, map_kernel
from phasediv.device import maths as m
from phasediv.kernels.formulas import pupil_field
from phasediv.optics import PupilGrid
from phasediv.solver.model.fit import Fit
from phasediv.solver.setup import Setup
from phasediv.solver.terms.layout import GAIN, SCALE, SHIFT_X, SHIFT_Y, amplitude_maps, guard_modes


class PupilTables(NamedTuple):
    """Values at the N lit samples, for each of L wavelengths."""

    pixel: NDArray[np.intp]  # (N,) place in the flattened grid
    amplitude: NDArray[np.float64]  # (L, N), scaled so that the PSF holds unit light
    maps: NDArray[np.float64]  # (L, terms + 2, N): modes, log-amplitudes, then shifts along y and x
    diversity: NDArray[np.float64]  # (L, K, N)
    guards: NDArray[np.float64]  # (L, guard modes, N)


@lru_cache(maxsize=6)
def pupil_tables(setup: Setup, index: int, grid: PupilGrid, whole_band: bool) -> PupilTables:
    view, basis = setup.views[index], setup.basis
    spectrum = view.optics.spectrum if whole_band else ((1.0, 1.0),)
    grids = [replace(grid, sampling=grid.sampling * ratio) for ratio, _ in spectrum]
    amplitudes = np.array([view.optics.amplitude(each).ravel() for each in grids])
    pixel = np.flatnonzero(amplitudes.any(axis=0))
    maps, diversity, guards = [], [], []
    for each, amplitude, (ratio, weight) in zip(grids, amplitudes, spectrum, strict=True):
        # The true area, not the sum of squares: what soft edges lose belongs beyond the PSF's grid.
        amplitude *= np.sqrt(weight / (view.optics.transmission(each).sum() * amplitude.size))
        terms = [basis.sample(each) * (setup.phase_ratio(view) / ratio / basis.rms)[:, None, None]]
        terms += [each.sample(amplitude_maps)] if setup.fit_amplitude else []
        terms += [np.array([each.y, each.x]) * np.pi / ratio]
        maps.append(np.concatenate(terms).reshape(-1, amplitude.size)[:, pixel])
        diversity.append(view.diversity.sample(each).reshape(-1, amplitude.size)[:, pixel] / ratio)
        unfitted = guard_modes(basis).sample(each).reshape(-1, amplitude.size)
        guards.append(unfitted[:, pixel] * (setup.phase_ratio(view) / ratio))
    return PupilTables(pixel, amplitudes[:, pixel], *map(np.array, (maps, diversity, guards)))


@map_kernel
def _fields(
    slot: int,
    frame: int,
    colour: int,
    n: int,
    active: Array,
    x: Array,
    columns: Array,
    gain: Array,
    amplitude: Array,
    maps: Array,
    diversity: Array,
    modes: int,
    scale: int,
    shifted: float,
    fields: Array,
) -> None:
    problem = active[slot]
    if problem < 0:
        return
    terms, channels = maps.shape[1] - 2, diversity.shape[1]
    wavefront, dimming = 0.0, 0.0
    for j in range(modes):
        wavefront += x[problem, frame, j] * maps[colour, j, n]
    for j in range(modes, terms):
        dimming += x[problem, frame, j] * maps[colour, j, n]
    for k in range(channels):
        image = frame * channels + k
        down = x[problem, frame, columns[k, SHIFT_Y]] + x[problem, frame, columns[channels, SHIFT_Y]]
        across = x[problem, frame, columns[k, SHIFT_X]] + x[problem, frame, columns[channels, SHIFT_X]]
        brighter = x[problem, frame, columns[k, GAIN]] + x[problem, frame, columns[channels, GAIN]]
        phase = wavefront + diversity[colour, k, n] * (1.0 + x[problem, frame, scale])
        phase += shifted * (down * maps[colour, terms, n] + across * maps[colour, terms + 1, n])
        size = amplitude[colour, n] * m.sqrt(gain[problem, image]) * m.exp(dimming + 0.5 * brighter)
        fields[slot, image, colour, n] = pupil_field(size, phase)


class Pupils:
    """The field in the pupil of every image, at the lit samples of one grid.

    `gain` is (problem, image): the light in each PSF before the fitted gains.
    """

    def __init__(self, fit: Fit, index: int, grid: PupilGrid, gain: Array, whole_band: bool) -> None:
        space = fit.space
        tables = pupil_tables(fit.setup, index, grid, whole_band)
        self.fit, self.gain = fit, gain
        self.colours, self.channels, self.lit = tables.diversity.shape
        self.images = fit.setup.frames * self.channels
        sample = np.full(grid.shape[0] * grid.shape[1], -1)
        sample[tables.pixel] = np.arange(self.lit)
        self.sample = space.table(sample, np.int32)
        self.pixel = space.table(tables.pixel, np.int32)
        self.amplitude = space.table(tables.amplitude)
        self.maps = space.table(tables.maps)
        self.diversity = space.table(tables.diversity)
        self.guards = space.table(tables.guards)
        self.columns = fit.image_columns(index)
        self.fields = space.array(self.images, self.colours, self.lit, dtype=np.complex64)

    def step(self, active: Array, count: int, shifted: bool = True) -> Step:
        fit = self.fit
        grid = (count, fit.setup.frames, self.colours, self.lit)
        tables = (self.amplitude, self.maps, self.diversity)
        layout = (fit.parameters.modes, fit.parameters.column(SCALE), float(shifted))
        return fit.space.bind(
            _fields, grid, active, fit.x, self.columns, self.gain, *tables, *layout, self.fields
        )

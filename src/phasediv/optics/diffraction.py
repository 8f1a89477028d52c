"""What a wavefront does to the image of a point: PSF, transfer function and Strehl ratio."""

import math
from collections.abc import Iterator

import numpy as np
from numpy.typing import ArrayLike

from phasediv.optics.basis import Basis
from phasediv.optics.diversity import Diversity
from phasediv.optics.emission import Complexes
from phasediv.optics.entries import as_diversity
from phasediv.optics.grid import DiscFunction, PupilGrid
from phasediv.optics.instrument import Optics
from phasediv.optics.values import Floats, as_integer
from phasediv.optics.wavefront import as_wavefront, chunks, empty_stack, samples_across

_MAX_SIZE = 2_048
_MAX_ACROSS = 2_048


def psf(
    optics: Optics,
    coefficients: ArrayLike | None = None,
    *,
    modes: object = None,
    diversity: object = 0,
    size: int = 64,
    oversampling: int = 1,
) -> Floats:
    """The point spread function over the band, without the pixels' response.

    Parameters
    ----------
    coefficients : (..., J) array, optional
        Radians RMS of Noll 4 onward, or the coefficients of `modes`. The default is flawless optics.
    diversity : optional
        One channel's entry, such as "1 wave pv".
    size, oversampling : int
        Samples a side, and samples a detector pixel.

    Returns
    -------
    (..., size, size) array
        Each sample's share of all the light, with the axis at (size // 2, size // 2).
    """
    values, basis = as_wavefront(coefficients, modes)
    optics = basis.lit_in(optics)
    known = as_diversity([diversity], optics)
    size = as_integer(size, "size", 1, _MAX_SIZE)
    step = 1 / (optics.sampling * as_integer(oversampling, "oversampling", 1, 64))
    images = empty_stack(values.shape[:-1], size, size)
    images.fill(0)
    # A pupil of n samples repeats the PSF every n λ/D; keep the repeats well away from the window.
    clearance = 2 * (size * step + known.reach(optics)) / optics.spectrum[0][0]
    grid = PupilGrid.across(
        min(max(samples_across(basis) * (2 if optics.emission else 1), math.ceil(clearance)), _MAX_ACROSS)
    )
    amplitude, light = optics.amplitude(grid), optics.transmission(grid).sum()
    for part, phase in _phases(values, basis, known, grid, size**2):
        for ratio, weight in optics.spectrum:
            focus = _fourier_matrix((np.arange(size) - size // 2) * step / ratio, grid)
            image = _intensity(
                amplitude * np.exp(1j * phase / ratio), optics.fields(grid, ratio), focus, focus
            )
            images[part] += image * (weight * (grid.step[0] * step / (2 * ratio)) ** 2 / light)
    return images.reshape(*values.shape[:-1], size, size)


def mtf(
    optics: Optics,
    coefficients: ArrayLike | None = None,
    *,
    modes: object = None,
    diversity: object = 0,
    size: int = 64,
) -> Floats:
    """The modulus of the transfer function over the band, without the pixels' response.

    The parameters are those of `psf`.

    Returns
    -------
    (..., size, size) array
        It is 1 at (size // 2, size // 2), and a step is 2 / size of the cut-off D/λ.
    """
    values, basis = as_wavefront(coefficients, modes)
    optics = basis.lit_in(optics)
    known = as_diversity([diversity], optics)
    size = as_integer(size, "size", 2, _MAX_SIZE)
    moduli = empty_stack(values.shape[:-1], size, size)
    across = min(max(samples_across(basis), 4 * known.reach(optics)), _MAX_ACROSS)
    stride = math.ceil(2 * across / size)
    # Twice the field keeps the higher cut-off of a band's blue end from folding back.
    room = 1 if optics.band is None else 2
    transfer = Transfer(optics, basis, known, (room * stride * size,) * 2, 2.0 * room)
    kept = (np.arange(size) - size // 2) * stride
    for modulus, wavefront in zip(moduli, values.reshape(-1, len(basis)), strict=True):
        modulus[:] = abs(next(transfer(wavefront))[np.ix_(kept, kept)])
    return moduli.reshape(*values.shape[:-1], size, size)


def strehl(optics: Optics, coefficients: ArrayLike, *, modes: object = None) -> Floats:
    """(...) peak of the PSF over that of flawless optics, at the reference wavelength.

    The peak is sought within 8 λ/D of the axis, so a shift of the image does not count as a loss.
    """
    values, basis = as_wavefront(coefficients, modes)
    optics = basis.lit_in(optics)
    grid = PupilGrid.across(samples_across(basis))
    amplitude, factors = optics.amplitude(grid), optics.fields(grid)
    coarse, fine = np.linspace(-8, 8, 49), np.linspace(-1 / 5, 1 / 5, 17)
    search, refine = _fourier_matrix(coarse, grid), _fourier_matrix(fine, grid)
    peaks = empty_stack(values.shape[:-1])
    for part, phase in _phases(values, basis, as_diversity([0], optics), grid, 0):
        field = amplitude * np.exp(1j * phase)
        brightest = _intensity(field, factors, search, search).reshape(len(field), -1).argmax(axis=1)
        down, along = (refine * search[index, None] for index in np.divmod(brightest, len(coarse)))
        peaks[part] = _intensity(field, factors, down, along).max(axis=(1, 2))
    flawless = np.sum(abs(np.sum(amplitude * factors, axis=(1, 2))) ** 2)
    ratios: Floats = (peaks / flawless).reshape(values.shape[:-1])[()]
    return ratios


class Transfer:
    """The transfer function of each channel over the band, on an FFT grid of this shape and sampling."""

    def __init__(
        self, optics: Optics, basis: Basis, diversity: Diversity, shape: tuple[int, int], sampling: float
    ) -> None:
        self._shape, self._channels = shape, len(diversity)
        self._nodes = []
        for ratio, weight in optics.spectrum:
            grid = PupilGrid(shape, sampling * ratio)
            amplitude = (optics.amplitude(grid) * optics.fields(grid, ratio))[:, grid.disc > 0] * np.sqrt(
                weight / optics.transmission(grid).sum()
            )
            modes, known = (grid.gather(part.evaluate) / ratio for part in (basis, diversity))
            self._nodes.append((grid, ratio, amplitude, modes, known))

    def __call__(self, coefficients: Floats, screen: DiscFunction | None = None) -> Iterator[Complexes]:
        """One (rows, columns) transfer function a channel, in FFT order, for (J,) modes and a screen."""
        phases = [
            coefficients @ modes + (0 if screen is None else grid.gather(screen)[0] / ratio)
            for grid, ratio, _, modes, _ in self._nodes
        ]
        for channel in range(self._channels):
            image = np.zeros(self._shape)
            for phase, (grid, _, amplitude, _, known) in zip(phases, self._nodes, strict=True):
                field = np.zeros(self._shape, complex)
                for lit in amplitude * np.exp(1j * (phase + known[channel])):
                    field[grid.disc > 0] = lit
                    image += abs(np.fft.fft2(field, norm="ortho")) ** 2
            transfer = np.fft.fft2(image)
            # The light that sharp edges throw beyond the field comes back as an even veil.
            transfer[0, 0] = 1
            yield transfer


def _phases(
    values: Floats, basis: Basis, known: Diversity, grid: PupilGrid, output: int
) -> Iterator[tuple[slice, Floats]]:
    """The phase on the grid of a few wavefronts at a time, each with `output` values to come."""
    cells = grid.disc > 0
    modes, offset = grid.gather(basis.evaluate), grid.gather(known.evaluate)
    flat = values.reshape(-1, len(basis))
    for part in chunks(len(flat), max(cells.size, output)):
        phase = np.zeros((len(flat[part]), *grid.shape))
        phase[:, cells] = flat[part] @ modes + offset
        yield part, phase


def _intensity(fields: Complexes, factors: Complexes, down: Complexes, along: Complexes) -> Floats:
    """The images of some fields in the pupil, summed over `Optics.fields`."""
    return np.asarray(sum(abs(down @ (fields * factor) @ along.mT) ** 2 for factor in factors))


def _fourier_matrix(angles: Floats, grid: PupilGrid) -> Complexes:
    """The forward transform along one axis of a square grid, to these angles in λ/D."""
    return np.asarray(np.exp(-1j * np.pi * np.outer(angles, grid.x[0])))

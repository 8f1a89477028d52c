"""Simulated exposures, for planning an experiment or trying the solver."""

import math
from typing import Any

import numpy as np
from numpy.typing import ArrayLike

from phasediv.errors import InputError
from phasediv.optics.diffraction import Transfer
from phasediv.optics.emission import Complexes
from phasediv.optics.entries import as_diversity
from phasediv.optics.instrument import Optics
from phasediv.optics.screens import PhaseScreens
from phasediv.optics.values import Floats, as_floats, as_integer, as_number, as_shape, shown
from phasediv.optics.wavefront import as_wavefront, empty_stack, samples_across

_POINT_SIZE = 64  # pixels
_WINGS = 16  # λ/D of surroundings beyond the geometric blur
_SEEING_DISCS = 3  # of λ/r₀, beyond that
_MAX_SAMPLES = 2**27  # of the oversampled field with its surroundings
_MAX_PHOTONS = 1e15


def simulate(
    scene: ArrayLike | str,
    optics: Optics,
    diversity: Any,
    coefficients: Any = None,
    *,
    modes: object = None,
    turbulence: PhaseScreens | None = None,
    photons: float | None = 1e4,
    read_noise: float = 0.0,
    background: ArrayLike = 0.0,
    gain: ArrayLike = 1.0,
    shift: ArrayLike = 0.0,
    size: int | tuple[int, int] | None = None,
    oversampling: int = 1,
    seed: int | None = None,
) -> Floats:
    """Image a scene through aberrated optics, with pixel response, aliasing, open edges and noise.

    Parameters
    ----------
    scene : (rows, columns) array or "point"
        Brightness of zero or more, or a point source in pixel (rows // 2, columns // 2).
    optics : Optics
    diversity : sequence or str
        An entry a channel, as for `solve`.
    coefficients : (..., J) array or {noll: radians}, optional
        Radians RMS of Noll 4 onward, or the coefficients of `modes`. Leading axes give a burst.
    turbulence : PhaseScreens, optional
        Gives a burst, with a screen in each frame on top of `coefficients`.
    photons : float or None
        Mean photons a pixel in each image, or all the photons of a point source. None keeps the
        scene's own brightness (1 for a point) and leaves out photon noise.
    read_noise : float
        Counts RMS. A count is a photon.
    background, gain : float or (..., K) array
        Photons a pixel that are added to each image, and a factor on the scene's light in it.
    shift : (..., K, 2) array
        Pixels (row, column) by which the scene moves in each image.
    size : int or (int, int), optional
        The images' size: by default the whole scene, or 64 for a point. A smaller field is cut from the
        middle, and the rest of the scene shines into it. Beyond its own edges the scene is mirrored.
    oversampling : int
        The scene's samples per pixel, along each axis.
    seed : int, optional
        Seeds the noise.

    Returns
    -------
    (..., K, rows, columns) float64 array of counts
    """
    known = as_diversity(diversity, optics)
    values, basis = as_wavefront(coefficients, modes)
    optics, seeing = basis.lit_in(optics), 0.0
    if turbulence is not None:
        if not isinstance(turbulence, PhaseScreens):
            raise InputError(f"turbulence takes PhaseScreens(8, frames=24), not {shown(turbulence)}")
        values = _broadcast(values, "coefficients", (len(turbulence), len(basis)))
        seeing = _SEEING_DISCS * turbulence.strength * turbulence.ratio(optics) ** (6 / 5)
    leading = (*values.shape[:-1], len(known))
    shifts = _broadcast(shift, "shift", (*leading, 2)).reshape(-1, 2)
    gains, levels = (
        _broadcast(v, name, leading, 0).ravel() for v, name in ((gain, "gain"), (background, "background"))
    )
    photons = None if photons is None else as_number(photons, "photons", 0, _MAX_PHOTONS)
    read_noise = as_number(read_noise, "read_noise", 0)

    margin = (known.reach(optics) + _WINGS + seeing) * optics.sampling + abs(shifts).max(initial=0)
    field = _Field(scene, size, oversampling, optics, math.ceil(margin), samples_across(basis))
    brightness = 1.0 if photons is None else photons / field.level
    images = empty_stack(leading, *field.shape)
    transfer = Transfer(optics, basis, known, field.spectrum.shape, optics.sampling * field.fineness)
    transfers = (
        channel
        for frame, wavefront in enumerate(values.reshape(-1, len(basis)))
        for channel in transfer(
            wavefront, None if turbulence is None else turbulence.phase(frame, turbulence.ratio(optics))
        )
    )
    random = np.random.default_rng(seed)
    for index, channel in enumerate(transfers):
        light = field.image(channel, shifts[index]) * (brightness * gains[index]) + levels[index]
        if photons is not None and light.max() > _MAX_PHOTONS:
            raise InputError(
                f"a pixel would hold over {_MAX_PHOTONS:g} photons; use photons=None for no noise"
            )
        images[index] = light if photons is None else random.poisson(light)
        if read_noise:
            images[index] += random.normal(scale=read_noise, size=field.shape)
    return images.reshape(*leading, *field.shape)


class _Field:
    """A scene with its surroundings, on a periodic grid that is fine enough to hold the whole passband."""

    def __init__(
        self,
        scene: ArrayLike | str,
        size: object,
        oversampling: int,
        optics: Optics,
        margin: int,
        across: int,
    ) -> None:
        density = as_integer(oversampling, "oversampling", 1, 16)
        picture = None if isinstance(scene, str) and scene == "point" else _as_scene(scene)
        whole = (_POINT_SIZE,) * 2 if picture is None else tuple(side // density for side in picture.shape)
        self.shape = as_shape(whole if size is None else size)
        if picture is None:
            density, margin = 1, max(margin, max(self.shape) // 2)
        elif any(side > most for side, most in zip(self.shape, whole, strict=True)):
            raise InputError(f"size {self.shape} is larger than the scene, which covers {whole} pixels")
        self.fineness = density * math.ceil(2 / (optics.sampling * optics.spectrum[0][0] * density))
        period = [
            32 * math.ceil(max(side + 2 * margin, across * optics.sampling) / 32) for side in self.shape
        ]
        if math.prod(period) * self.fineness**2 > _MAX_SAMPLES:
            raise InputError(
                f"this simulation needs a field of {period[0] * self.fineness} × {period[1] * self.fineness}"
                " samples, which is too large; use a smaller size, diversity or shift"
            )
        self._starts = [(outer - inner) // 2 for outer, inner in zip(period, self.shape, strict=True)]
        # A sample of the scene sits at the middle of its share of a pixel.
        self._offset = (1 / density - 1) / 2
        fine = np.zeros([side * self.fineness for side in period])
        if picture is None:
            row, column = (
                (s + n // 2) * self.fineness for s, n in zip(self._starts, self.shape, strict=True)
            )
            fine[row, column], self.level = self.fineness**2, 1.0
        else:
            step = self.fineness // density
            fine[::step, ::step] = self._surround(picture, density, period) * step**2
            self.level = float(fine[self._window(1)].mean())
            if not self.level:
                raise InputError(
                    "scene is dark all over the field; it takes brightness, some of it above zero"
                )
        self.spectrum: Any = np.fft.fft2(fine)

    def image(self, transfer: Complexes, shift: Floats) -> Floats:
        """The light in each pixel, through one transfer function."""
        down, along = (
            np.sinc(frequency) * np.exp(-2j * np.pi * frequency * (pixels + self._offset))
            for side, pixels in zip(transfer.shape, shift, strict=True)
            for frequency in [np.fft.fftfreq(side, 1 / self.fineness)]
        )
        fine = np.fft.ifft2(self.spectrum * transfer * np.outer(down, along))
        return np.maximum(fine.real[self._window(self.fineness)], 0)

    def _window(self, step: int) -> tuple[slice, ...]:
        spans = zip(self._starts, self.shape, strict=True)
        return tuple(
            slice(start * self.fineness, (start + side) * self.fineness, step) for start, side in spans
        )

    def _surround(self, picture: Floats, density: int, period: list[int]) -> Floats:
        indices = []
        for length, side, start, outer in zip(picture.shape, self.shape, self._starts, period, strict=True):
            first = ((length // density - side) // 2 - start) * density
            folded = np.arange(first, first + outer * density) % (2 * length)
            indices.append(np.minimum(folded, 2 * length - 1 - folded))
        return picture[np.ix_(*indices)]


def _as_scene(scene: Any) -> Floats:
    picture = None if isinstance(scene, str) else as_floats(scene, "scene")
    if picture is None or picture.ndim != 2 or not picture.size:
        raise InputError(f'scene takes an array (rows, columns) or "point", not {shown(scene)}')
    if picture.min() < 0:
        raise InputError("scene holds negative values; it takes brightness of zero or more")
    return picture


def _broadcast(value: ArrayLike, name: str, shape: tuple[int, ...], low: float = -math.inf) -> Floats:
    array = as_floats(value, name)
    if (array < low).any():
        raise InputError(f"{name} takes numbers of {low:g} or more")
    try:
        return np.broadcast_to(array, shape)
    except ValueError as error:
        raise InputError(f"{name} has shape {array.shape}, which does not fit {shape}") from error

"""What real instruments add to the images and their users do not state, on top of `imaging`."""

from dataclasses import dataclass, replace

import numpy as np
from scipy import ndimage
from support import imaging
from support.imaging import Instrument
from support.trials import DEFOCUS, PLANES, draw_scene

_FINE, _REACH, _MARGIN = 2, 40, 8  # samples a pixel; pixels of PSF; and pixels that a warp may draw in


@dataclass(frozen=True)
class Flaws:
    """Those of a channel are the last channel's."""

    diversity: float = 1.0  # true over stated
    sampling: float = 1.0
    turn: float = 0.0  # degrees from +x toward +y
    magnification: float = 1.0
    shear: float = 0.0
    falloff: float = 0.0  # of the log of the amplitude, from the beam's centre to one radius out
    beam: tuple = (0.0, 0.0)  # x and y of that centre
    obscuration: float = 0.0
    spiders: int = 0
    blur: tuple = (0.0, 0.0)  # pixels RMS, down and across
    stray: float = 0.0  # share of the light, in a halo of `halo` λ/D
    halo: float = 5.0
    slope: tuple = (0.0, 0.0)  # share of the mean light, or for a star photons, from the centre to an edge
    flat: float = 0.0  # RMS of the pixels' gains
    flow: float = 0.0  # pixels RMS by which the scene has moved in itself
    bead: float = 0.0  # pixels
    jitter: tuple = (0.0, 0.0)  # pixels RMS
    steps: tuple = ()  # radians RMS of defocus, for each plane

    def instrument(self, sampling, across):
        def beam(x, y):
            return np.exp(-self.falloff * ((x - self.beam[0]) ** 2 + (y - self.beam[1]) ** 2))

        plain = Instrument(sampling * self.sampling, self.obscuration, self.spiders, 0.015, across=across)
        return replace(plain, amplitude=beam) if self.falloff else plain

    def phases(self, diversity):
        return [
            self.diversity * stated + step
            for stated, step in zip(diversity, self.steps or [0] * len(diversity), strict=True)
        ]


def _gaussian(image, widths):
    """Exact at any width, unlike a sampled kernel."""
    padded = np.pad(image, 32, "reflect")
    return np.fft.ifft2(ndimage.fourier_gaussian(np.fft.fft2(padded), widths)).real[32:-32, 32:-32]


def _through_camera(fine, flaws, sampling, samples):
    if any(flaws.blur):
        fine = _gaussian(fine, np.multiply(flaws.blur, samples))
    return (
        fine + flaws.stray * (_gaussian(fine, flaws.halo * sampling * samples) - fine)
        if flaws.stray
        else fine
    )


def _warped(fine, flaws):
    turn = np.radians(flaws.turn)
    matrix = flaws.magnification * np.array([[np.cos(turn), np.sin(turn)], [-np.sin(turn), np.cos(turn)]])
    inverse, centre = np.linalg.inv(matrix + flaws.shear * (1 - np.eye(2))), (np.array(fine.shape) - 1) / 2
    plain = np.allclose(inverse, np.eye(2), atol=1e-9)
    return (
        fine
        if plain
        else ndimage.affine_transform(fine, inverse, centre - inverse @ centre, order=5, mode="reflect")
    )


def _binned(fine, size, samples):
    first = (len(fine) - size * samples) // 2
    return (
        fine[first:, first:][: size * samples, : size * samples]
        .reshape(size, samples, size, samples)
        .mean((1, 3))
    )


def _exposed(light, flaws, photons, slope, seed, **detector):
    ramp, random = np.linspace(-1, 1, light.shape[-1]), np.random.default_rng([seed, 2])
    light = light * (1 + flaws.flat * random.normal(size=light.shape))
    images = imaging.expose(light, photons, seed=seed, **detector)
    images[..., -1, :, :] += slope * (flaws.slope[0] * ramp[:, None] + flaws.slope[1] * ramp)
    return images


def flawed_scene(
    wavefront, flaws, diversity=DEFOCUS, *, sampling=2.0, size=128, scene="leaves", photons=1e4, seed=0
):
    """([frames,] K, size, size) counts."""
    instrument, random = flaws.instrument(sampling, 96), np.random.default_rng([seed, 3])
    whole = draw_scene(scene, size + 2 * _MARGIN, seed, _REACH)
    moved = whole
    if flaws.flow:
        flow = ndimage.gaussian_filter(random.normal(size=(2, *whole.shape)), (0, 20, 20))
        moved = ndimage.map_coordinates(
            whole, np.indices(whole.shape) + flow * (_FINE * flaws.flow / flow.std()), mode="reflect"
        )
    offsets = np.arange(-_REACH * _FINE, _REACH * _FINE + 1) / _FINE

    def image(phase, known, last):
        kernel = instrument.psf((phase, known), offsets, offsets)
        fine = imaging.convolver(moved if last else whole)(kernel / kernel.sum())
        return _binned(
            _warped(_through_camera(fine, flaws, sampling, _FINE), flaws) if last else fine, size, _FINE
        )

    known = flaws.phases(diversity)
    light = [
        [image(phase, each, k == len(known) - 1) for k, each in enumerate(known)]
        for phase in np.atleast_2d(wavefront)
    ]
    return _exposed(np.array(light if np.ndim(wavefront) == 2 else light[0]), flaws, photons, photons, seed)


def flawed_star(wavefront, flaws, diversity=PLANES, *, sampling=2.0, size=64, photons=1e6, seed=0):
    """(K, size, size) counts of a source near the centre, on a sky of 20."""
    instrument, samples, light = flaws.instrument(sampling, 128), 5, []
    offsets = (np.arange((size + 2 * _MARGIN) * samples) + 0.5) / samples - 0.5 - size // 2 - _MARGIN
    for k, known in enumerate(flaws.phases(diversity)):
        fine = instrument.psf((wavefront, known), offsets - 0.2, offsets + 0.3)
        if flaws.bead:
            margin = int(flaws.bead * samples / 2) + 1
            fine = imaging.convolver(np.pad(fine, margin))(
                imaging.source(flaws.bead * samples / 2, margin, False)
            )
        fine = _gaussian(fine, np.multiply(flaws.jitter, samples)) if any(flaws.jitter) else fine
        light.append(
            _binned(
                _through_camera(fine, flaws, sampling, samples) if k == len(diversity) - 1 else fine,
                size,
                samples,
            )
        )
    return _exposed(np.array(light), flaws, photons, 1.0, seed, background=20)

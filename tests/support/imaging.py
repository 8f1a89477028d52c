"""A plain float64 simulator that shares nothing with phasediv, to test it against.

A *phase* is anything that `as_phase` takes: a number (Noll 4), {noll: radians}, an array of Noll 4
onward, or a function of (x, y) in pupil radii. A 2-D array of coefficients, or a list of
functions, is a burst. Shifts are pixels (row, column) toward higher indices.

    truth = draw_wavefront(last=21, rms=0.6, seed=1)
    images = extended(Instrument(obscuration=0.3), truth, [0, ONE_WAVE_PV], size=128, seed=1)
    stack = point(Instrument(), truth, [-1.5, 0, 1.5], size=64, photons=1e6)
"""

import math
from collections.abc import Callable
from dataclasses import dataclass
from functools import cache

import numpy as np
from scipy.fft import irfft2, next_fast_len, rfft2

ONE_WAVE_PV = np.pi / np.sqrt(3)


def noll_orders(j):
    """(n, m) of a Noll index, by counting the modes off; m is negative for a sine."""
    modes = ((n, m) for n in range(j) for m in range(n % 2, n + 1, 2) for _ in range(2 if m else 1))
    n, m = next(mode for index, mode in enumerate(modes, 1) if index == j)
    return n, -m if j % 2 else m


def zernike(j, x, y):
    """The unit-RMS Noll mode j, from the sum of factorials."""
    n, m = noll_orders(j)
    r, angle, half = np.hypot(x, y), np.arctan2(y, x), (n - abs(m)) // 2
    radial = sum(
        (-1) ** s * math.comb(n - s, s) * math.comb(n - 2 * s, half - s) * r ** (n - 2 * s)
        for s in range(half + 1)
    )
    around = 1 if m == 0 else np.sqrt(2) * (np.cos(m * angle) if m > 0 else np.sin(-m * angle))
    return np.sqrt(n + 1) * radial * around


def axial(distance, wavelength, na, index=1.0):
    """The phase of a distance along the axis, in the same unit as the wavelength."""

    def phase(x, y):
        return 2 * np.pi * distance / wavelength * np.sqrt(index**2 - na**2 * np.minimum(x**2 + y**2, 1))

    return phase


def as_terms(phase):
    if isinstance(phase, dict):
        return phase
    return dict(enumerate(np.atleast_1d(phase), 4))


def as_phase(phase):
    """Any phase as a function of (x, y)."""
    if callable(phase):
        return phase
    return lambda x, y: sum(radians * zernike(j, x, y) for j, radians in as_terms(phase).items())


def map_of(phase, size=64):
    """A phase, or any function of (x, y), as a map whose width spans the pupil."""
    axis = (np.arange(size) + 0.5) * 2 / size - 1
    return as_phase(phase)(*np.meshgrid(axis, axis))


def turning(degrees, mirrored=False):
    """What a flip of the columns, and then a turn from +x toward +y, does to a (row, column) step."""
    steps = np.array([1j, -1 if mirrored else 1]) * np.exp(1j * np.radians(degrees))
    return np.array([steps.imag, steps.real])


def draw_wavefront(last=21, rms=0.6, seed=0, frames=None):
    """Noll 4 to `last`, falling with radial order; (frames, J) where `frames` is given."""
    orders = np.array([noll_orders(j)[0] for j in range(4, last + 1)])
    shape = (len(orders),) if frames is None else (frames, len(orders))
    draw = np.random.default_rng(seed).normal(size=shape) * (orders + 1.0) ** -1.5
    return draw * rms / np.linalg.norm(draw, axis=-1, keepdims=True)


def flat_band(relative_width, lines=9):
    """(wavelength ratio, weight) of evenly spaced lines that fill a flat band."""
    return tuple((1 + relative_width * ((k + 0.5) / lines - 0.5), 1 / lines) for k in range(lines))


def dipoles(x, y, sine, light):
    """The two components that each of three dipoles has behind the lens, which together keep the `light`."""
    if not sine:
        return np.ones((1, *x.shape))
    polar, azimuth = np.arcsin(sine * np.minimum(np.hypot(x, y), 1)), np.arctan2(y, x)
    meridian = np.array([np.cos(polar) * np.cos(azimuth), np.cos(polar) * np.sin(azimuth), -np.sin(polar)])
    parallel = np.array([-np.sin(azimuth), np.cos(azimuth), 0 * x])
    parts = np.concatenate(
        [
            meridian * np.cos(azimuth) - parallel * np.sin(azimuth),
            meridian * np.sin(azimuth) + parallel * np.cos(azimuth),
        ]
    ) / np.sqrt(np.cos(polar))
    return parts / np.sqrt(np.sum(parts**2 * light) / light.sum())


@dataclass(frozen=True)
class Instrument:
    sampling: float = 2.0  # pixels per λ/D
    obscuration: float = 0.0
    spiders: int = 0
    spider_width: float = 0.0  # fraction of D
    rotation: float = 0.0  # radians, of the spiders and the amplitude
    amplitude: Callable | None = None  # of (x, y)
    band: tuple = ((1.0, 1.0),)  # (wavelength / reference, weight)
    sine: float = 0.0  # NA / index, for dipoles that turn freely under an aplanatic lens; 0 for scalar light
    across: int = 128  # samples of the pupil; the PSF repeats every `across` λ/D

    def shape_at(self, x, y):
        turned = (x + 1j * y) * np.exp(-1j * self.rotation)
        lit = (abs(turned) <= 1) & (abs(turned) >= self.obscuration)
        for k in range(self.spiders):
            vane = turned * np.exp(-2j * np.pi * k / self.spiders)
            lit &= (vane.real < 0) | (abs(vane.imag) > self.spider_width)
        return lit * (1.0 if self.amplitude is None else self.amplitude(turned.real, turned.imag))

    def psf(self, phases, rows, columns):
        """The share of the light per square pixel at these offsets from the axis, for a sum of phases."""
        axis, pupil, light = _pupil(self)
        phase = sum(self._sampled(part, axis) for part in phases)
        image, parts = (
            np.zeros((len(rows), len(columns))),
            dipoles(*np.meshgrid(axis, axis), self.sine, pupil**2),
        )
        for ratio, weight in self.band:
            scale = self.sampling * ratio
            down, along = (np.exp(-1j * np.pi * np.outer(at / scale, axis)) for at in (rows, columns))
            for part in parts:
                field = down @ (pupil * part * np.exp(1j * phase / ratio)) @ along.T
                image += weight * abs(field) ** 2 / (light * (self.across * scale) ** 2)
        return image / sum(weight for _, weight in self.band)

    def _sampled(self, phase, axis):
        if callable(phase):
            return phase(*np.meshgrid(axis, axis))
        return sum(radians * _mode(j, self.across) for j, radians in as_terms(phase).items())


@cache
def _mode(j, across):
    return map_of({j: 1.0}, across)


@cache
def _pupil(instrument, parts=6):
    across = instrument.across
    fine = map_of(instrument.shape_at, across * parts).reshape(across, parts, across, parts)
    return (np.arange(across) + 0.5) * 2 / across - 1, fine.mean((1, 3)), (fine**2).sum() / parts**2


def make_scene(kind, shape, seed=0, oversampling=2):
    """A positive scene of mean 1 with `oversampling` samples a pixel.

    "leaves": overlapping discs with sharp edges, like a photograph. "clouds": smooth, with a power-law
    spectrum. "beads": small bright spots on a dark ground. "ramp": a bare slope.
    """
    random = np.random.default_rng(seed)
    if kind == "clouds":
        frequency = np.hypot(np.fft.fftfreq(shape[0])[:, None], np.fft.rfftfreq(shape[1])) * oversampling
        field = irfft2(rfft2(random.normal(size=shape)) / (frequency + 0.02) ** 1.2, shape)
        scene = np.exp(0.35 * field / field.std())
    elif kind == "ramp":
        scene = np.add.outer(np.linspace(0.1, 0.5, shape[0]), np.linspace(0.1, 1.0, shape[1]))
    else:
        smallest, largest, ground, area = {"leaves": (2.0, 24.0, 0.6, 90), "beads": (1.0, 2.0, 0.01, 250)}[
            kind
        ]
        scene = np.full(shape, ground)
        count = scene.size // (area * oversampling**2)
        radii = np.sort(oversampling / random.uniform(1 / largest, 1 / smallest, count))[::-1]
        for radius, (row, column, level) in zip(
            radii, random.uniform([0, 0, 0.2], [*shape, 1], (count, 3)), strict=True
        ):
            top, left = int(max(row - radius, 0)), int(max(column - radius, 0))
            block = scene[top : int(row + radius) + 1, left : int(column + radius) + 1]
            down, along = np.arange(block.shape[0]) + top - row, np.arange(block.shape[1]) + left - column
            block[down[:, None] ** 2 + along**2 <= radius**2] = level
    return scene / scene.mean()


def extended(
    instrument,
    wavefront=0.0,
    diversity=(0.0, ONE_WAVE_PV),
    *,
    size=128,
    scene="leaves",
    shift=0.0,
    reach=48,
    oversampling=2,
    seed=0,
    photons=1e4,
    **detector,
):
    """([frames,] K, rows, columns) counts of a field cut from a larger scene.

    `scene` is a kind of `make_scene`, drawn from `seed`, or an array of (size + 2 · reach) · oversampling
    samples a side. The PSF is cut off at `reach` pixels. `photons` is the mean a pixel, `shift`
    broadcasts to ([frames,] K, 2), and `detector` goes to `expose`.
    """
    shape = np.broadcast_to(size, 2)
    if isinstance(scene, str):
        scene = make_scene(scene, tuple((shape + 2 * reach) * oversampling), seed, oversampling)
    offsets = np.arange(-reach * oversampling, reach * oversampling + 1) / oversampling
    blur = convolver(scene)

    def image(phases, down, along):
        kernel = instrument.psf(phases, offsets - down, offsets - along)
        return _bin(blur(kernel / kernel.sum()), oversampling)

    return expose(_each_image(image, wavefront, diversity, shift), photons, seed=seed, **detector)


def point(
    instrument,
    wavefront=0.0,
    diversity=(-1.5, 0.0, 1.5),
    *,
    size=64,
    diameter=0.0,
    sphere=False,
    shift=0.0,
    oversampling=5,
    seed=0,
    photons=1e6,
    **detector,
):
    """([frames,] K, rows, columns) counts of a source in pixel (rows // 2, columns // 2), plus `shift`.

    With a `diameter` in pixels it is an even disc, or with `sphere` a glowing ball seen in projection.
    `photons` is all its light, some of which falls outside the field.
    """
    margin = math.ceil(diameter * oversampling / 2)
    rows, columns = (
        (np.arange(-margin, side * oversampling + margin) + 0.5) / oversampling - 0.5 - side // 2
        for side in np.broadcast_to(size, 2)
    )

    def image(phases, down, along):
        fine = instrument.psf(phases, rows - down, columns - along)
        if diameter:
            fine = convolver(fine)(source(diameter * oversampling / 2, margin, sphere))
        return _bin(fine, oversampling)

    return expose(_each_image(image, wavefront, diversity, shift), photons, seed=seed, **detector)


def expose(light, photons, *, gain=1.0, background=0.0, offset=0.0, read_noise=3.0, noise=True, seed=0):
    """Counts from light. `gain`, `background` (photons), `offset` and `read_noise` may be one a channel."""
    gain, background, offset, read_noise = (
        np.asarray(value, float)[..., None, None] for value in (gain, background, offset, read_noise)
    )
    mean = np.maximum(light, 0) * photons * gain + background
    if not noise:
        return mean + offset
    random = np.random.default_rng([seed, 1])
    return random.poisson(mean) + offset + read_noise * random.normal(size=mean.shape)


def _each_image(image, wavefront, diversity, shift):
    burst = np.ndim(wavefront) == 2 or (np.ndim(wavefront) == 1 and callable(wavefront[0]))
    frames = wavefront if burst else [wavefront]
    shifts = np.broadcast_to(shift, (len(frames), len(diversity), 2))
    images = np.array(
        [
            [image((frame, known), *shifts[f, k]) for k, known in enumerate(diversity)]
            for f, frame in enumerate(frames)
        ]
    )
    return images if burst else images[0]


def source(radius, margin, sphere, parts=8):
    side = 2 * margin + 1
    depth = np.maximum(map_of(lambda x, y: radius**2 - (x**2 + y**2) * (side / 2) ** 2, side * parts), 0)
    source = _bin(np.sqrt(depth) if sphere else 1.0 * (depth > 0), parts)
    return source / source.sum()


def convolver(array):
    """A function that convolves the array with a kernel and keeps the part that no edge has touched."""
    padded = [next_fast_len(side, real=True) for side in array.shape]
    spectrum = rfft2(array, padded)

    def convolve(kernel):
        whole = irfft2(spectrum * rfft2(kernel, padded), padded)
        return whole[kernel.shape[0] - 1 : array.shape[0], kernel.shape[1] - 1 : array.shape[1]]

    return convolve


def _bin(fine, factor):
    return fine.reshape(len(fine) // factor, factor, -1, factor).mean((1, 3))

"""The estimator in plain float64 NumPy, slow and obvious, to check the solver's kernels against.

It reads from a plan only what was measured before the fit (spectra, weights, window, noise), the grids, and
which column holds which unknown. `x` is (frame, column), and is zero for the instrument as stated.

    pupil, with its terms → PSF → transfer function → less the images → weighted residuals → cost
"""

from dataclasses import replace
from functools import cache, lru_cache, partial

import numpy as np
from scipy.fft import fft2, fftfreq, ifft2
from scipy.special import i0, j1
from support.imaging import dipoles, turning, zernike

from phasediv.device import to_host
from phasediv.optics.completed import independent_in_turbulence


def cost(residuals):
    return 0.5 * np.sum(residuals**2)


def residuals_of(stages, level, band=np.inf):
    """The function from `x` to the weighted residuals of a plan's first problem, as one vector.

    Make it before the plan has corrected its images. `band` is the search's low-pass, in cut-offs.
    """
    kind = PointSource if stages.fit.setup.scene == "point" else ExtendedScene
    views = [kind(scene, stages.fit.layout, n, level, band) for n, scene in enumerate(stages.scenes)]
    return lambda x: np.concatenate([view.residuals(x).ravel() for view in views])


class View:
    """What one camera's optics make of a point."""

    def __init__(self, layout, number, level, grid, gain):
        self.layout, self.number, self.level, self.grid = layout, number, level, grid
        self.setup, self.view = layout.setup, layout.setup.views[number]
        self.gain = _read(gain).reshape(-1, self.view.channels)
        self.frames, self.remainders = (
            self.view.frames or range(self.setup.frames),
            np.zeros((len(self.gain), 2)),
        )
        self.turn = turning(np.degrees(self.view.orientation.rotation), self.view.orientation.mirrored)

    def unknowns(self, x, channel, name, count):
        """The first `count` values of a term in one image, with zeros for those that it lacks."""
        spans = [span for span in self.layout.named(name) if span.level <= self.level]
        firsts = [span.first(self.number, channel) for span in spans]
        own = [x[p : p + len(span.parameters)] for span, p in zip(spans, firsts, strict=True) if p >= 0]
        return np.concatenate([*own, np.zeros(count)])[:count]

    def images(self, x):
        """For each: its frame, its channel, and a function that gives its unknowns by name."""
        return [(f, k, partial(self.unknowns, x[self.frames[f]], k)) for f, k in np.ndindex(self.gain.shape)]

    def pupil(self, frame, channel, of, colour, zoom):
        """At `colour` times the wavelength and `zoom` the sampling.

        The aperture, the log of its field, and what a spread of focus adds to that or takes away.
        """
        grid = replace(
            self.grid, sampling=self.grid.sampling * colour * zoom, orientation=self.view.orientation
        )
        noll, fine = (
            (*self.setup.basis.noll, *self.layout.fine_noll),
            of("fine_modes", len(self.layout.fine_noll)),
        )
        if self.setup.turbulent and len(fine):
            fine = fine @ independent_in_turbulence(self.layout.fine_noll)[0]
        wavefront = np.r_[of("modes", len(self.setup.basis)), fine]
        shift = of("shift", 2) + of("pointing", 2)  # λ/D
        if self.view.frames:  # then those of the first camera
            shift = self.turn @ shift * self.setup.phase_ratio(self.view)
        down, across = shift + self.remainders[frame] / self.view.optics.sampling
        phase = (
            _polynomial(grid, noll, wavefront) * self.setup.phase_ratio(self.view)
            + _diversity(grid, self.view.diversity)[channel] * (1 + of("diversity", 1))
            + _polynomial(grid, (4,), of("focus_steps", 1))
            + np.pi * (down * grid.y + across * grid.x) / zoom
        )
        log_amplitude = (
            _polynomial(grid, range(2, 16), of("illumination", 14))
            + np.log(_beside_shadow(grid, area=of("obscuration", 1)))
            + (of("gain", 1) + of("brightness", 1)) / 2
        )
        spread = _polynomial(grid, (4,), np.sqrt(of("focus_spread", 1)))
        aperture = _disc(grid) / np.sqrt(_disc(grid).sum())
        return np.array([aperture, log_amplitude + 1j * phase / colour, 1j * spread / colour])

    def psf(self, frame, channel, of):
        """With its axis at the origin. Pupils are interpolated between samplings that are 2 % apart."""
        (steps, share), light = divmod(of("sampling", 1)[0] / 0.02, 1), 0
        for colour, weight in self.view.optics.spectrum:
            below, above = (self.pupil(frame, channel, of, colour, 1 + 0.02 * n) for n in (steps, steps + 1))
            aperture, log_field, spread = below + share * (above - below)
            fields = aperture * np.exp(
                [log_field - spread, log_field + spread] if spread.any() else [log_field]
            )
            for part in self.polarisations(colour):
                light += weight * np.mean(abs(fft2(fields * part, norm="ortho")) ** 2, axis=0)
        return light * self.gain[frame, channel]

    def polarisations(self, colour):
        """They are those of the stated sampling."""
        optics, grid = self.view.optics, replace(self.grid, sampling=self.grid.sampling * colour)
        return dipoles(grid.x, grid.y, optics.na / optics.index if optics.vectorial else 0, _disc(grid))

    def blur(self, of, down, across):
        """What else spreads the light, as a transfer function at these cycles a pixel."""
        yy, xx, xy = of("blur", 3) + of("jitter", 3)
        gaussian = np.exp(-2 * np.pi**2 * (yy * down**2 + xx * across**2 + 2 * xy * down * across))
        frequency, shares = np.hypot(down, across), of("stray_light", 2)
        halos = [(1 + (np.pi * width * self.view.optics.sampling * frequency) ** 2) ** -2 for width in (3, 8)]
        u = np.maximum(np.pi * np.sqrt(of("source_size", 1)) * frequency, 1e-9)
        seeing = np.exp(-3.44 * of("seeing", 1) * (self.view.optics.sampling * frequency) ** (5 / 3))
        return seeing * gaussian * (1 - shares.sum() + np.tensordot(shares, halos, 1)) * 2 * j1(u) / u


class ExtendedScene(View):
    def __init__(self, scene, layout, number, level, band):
        geometry, spectra = scene.geometry, scene.spectra
        super().__init__(layout, number, level, geometry.pupil[level], spectra.noise.gain)
        self.shape, self.window = geometry.working, _read(scene.window.working)
        if self.view.frames:
            self.remainders = _read(scene.registration.remainders)
        self.pixels, self.noise = _read(spectra.images.placed), _read(spectra.noise.level)
        self.spectra = fft2(_unpacked(ifft2(_read(spectra.plain)), self.gain.size))
        self.down, self.across = _frequencies(self.shape, geometry.padded)
        self.weights = _regridded(_whole(_read(scene.weights.weighed.weights), geometry.padded), self.shape)
        self.weights *= _low_pass(geometry.sampling * np.hypot(self.down, self.across), band)

    def residuals(self, x):
        transfer, data = [], []
        for n, (frame, channel, of) in enumerate(self.images(x)):
            psf = _regridded(self.psf(frame, channel, of), self.shape)
            transfer.append(fft2(psf) * self.blur(of, self.down, self.across))
            data.append(_regridded(self.spectra[n] + fft2(self.correction(n, of), norm="ortho"), self.shape))
        transfer, data = np.array(transfer), np.array(data)
        best_scene = np.sum(data * transfer.conj(), 0) / (np.sum(abs(transfer) ** 2, 0) + 1e-6)
        return self.window * ifft2(self.weights * (data - transfer * best_scene), norm="ortho").real

    def correction(self, n, of):
        """What undoes an image's warp and the slope of its background, in units of its noise."""
        image, warp = self.pixels[n], of("warp", 4).reshape(2, 2)
        place = np.indices(image.shape)
        offset = place - (np.reshape(self.view.shape, (2, 1, 1)) - 1) / 2
        moved = _resampled(image, *(place + np.tensordot(warp, offset, 1))) if warp.any() else image
        return (moved - image) / self.noise[n] - np.tensordot(of("background_slope", 2), offset, 1)


class PointSource(View):
    """The source lies at the origin of a grid that wraps round, and light is in units of the sky's noise."""

    def __init__(self, scene, layout, number, level, band):
        lattice, cutouts = scene.finder.geometry.model, scene.cutouts
        super().__init__(layout, number, level, scene.finder.geometry.pupils[level], cutouts.gain)
        self.fine, shape = lattice.oversampling, (lattice.side, lattice.side)
        self.down, self.across = _frequencies(lattice.pupil.shape, shape)
        self.offset = np.array(_frequencies(shape, (1, 1)))
        self.passed = _low_pass(lattice.sampling * np.hypot(*_frequencies(shape, shape)), band)
        self.seen = ifft2(fft2(_unpacked(_read(cutouts.seen), self.gain.size)) * self.passed).real
        self.weights = _read(cutouts.noise.weights) / np.sqrt(_read(cutouts.noise.dispersion))
        self.growth = _read(cutouts.noise.growth)

    def residuals(self, x):
        light = np.array([self.light(*image) for image in self.images(x)])
        return self.weights * (self.stabilised(light) - self.stabilised(self.seen))

    def light(self, frame, channel, of):
        pixel = np.sinc(self.down) * np.sinc(self.across) * self.fine**2
        psf = _regridded(self.psf(frame, channel, of), self.down.shape)
        transfer = fft2(psf) * self.blur(of, self.down, self.across)
        others = of("neighbours", 24).reshape(-1, 3)
        transfer *= 1 + sum(
            share * np.exp(-2j * np.pi * (y * self.down + x * self.across)) for share, y, x in others
        )
        source = ifft2(transfer * pixel).real[:: self.fine, :: self.fine]
        sky = of("background", 1) + np.tensordot(of("background_slope", 2), self.offset, 1)
        return ifft2(fft2(source) * self.passed).real + sky

    def stabilised(self, light):
        """Has a noise of 1 where the light has a variance of 1 + growth · light."""
        return 2 * light / (1 + np.sqrt(1 + self.growth * np.maximum(light, 0)))


def _on_disc(grid):
    """x and y of each cell, in the first view's axes. One on the soft edge takes the values of the rim."""
    beyond = np.maximum(np.hypot(grid.x, grid.y), 1)
    turn = turning(np.degrees(grid.orientation.rotation), grid.orientation.mirrored)
    return np.tensordot(turn.T, [grid.y / beyond, grid.x / beyond], 1)[::-1]


@cache
def _disc(grid):
    return grid.disc


@lru_cache(maxsize=64)
def _zernikes(grid, noll):
    x, y = (each[_near_disc(grid)] for each in _on_disc(grid))
    return np.array([zernike(j, x, y) for j in noll])


def _polynomial(grid, noll, values):
    total = np.zeros(grid.shape)
    total[_near_disc(grid)] = values @ _zernikes(grid, noll)
    return total


@cache
def _near_disc(grid):
    """The cells that are lit, or would be at a sampling nearby."""
    return np.hypot(grid.x, grid.y) < 1.05 + max(grid.step)


@cache
def _diversity(grid, diversity):
    return diversity.evaluate(*(each.ravel() for each in _on_disc(grid))).reshape(-1, *grid.shape)


def _beside_shadow(grid, area):
    """The lit share of each cell, taken as a ring, beside a central disc of this relative area.

    One under 0.15 of the diameter is stood in for by a translucent disc of that size.
    """
    if area < 0.15**2:
        return 1 - (1 - _beside_shadow(grid, 0.15**2)) * area / 0.15**2
    radius, half = np.hypot(grid.x, grid.y), np.mean(grid.step) / 2
    inner, outer = np.maximum(radius - half, 0) ** 2, (radius + half) ** 2
    return np.clip((outer - area) / (outer - inner), 1e-3, 1)


def _resampled(image, rows, columns):
    """By a sinc of eight taps under a Kaiser window, with the image's edges drawn out."""

    def taps(position, length):
        nearby = np.floor(position)[..., None] + np.arange(-3, 5)
        apart = nearby - position[..., None]
        weights = np.sinc(apart) * i0(4.5 * np.sqrt(np.maximum(1 - (apart / 4) ** 2, 0)))
        return np.clip(nearby, 0, length - 1).astype(int), weights / weights.sum(-1, keepdims=True)

    (y, down), (x, across) = taps(rows, image.shape[0]), taps(columns, image.shape[1])
    return np.einsum("...i,...j,...ij", down, across, image[y[..., :, None], x[..., None, :]])


def _frequencies(shape, field):
    """Cycles a pixel, down and across, on an FFT grid that spans a field of so many pixels."""
    return np.meshgrid(*(fftfreq(n) * n / side for n, side in zip(shape, field, strict=True)), indexing="ij")


def _low_pass(frequency, band):
    return np.maximum(1 - frequency**2 / (8 * band**2), 0) ** 4


def _regridded(array, shape):
    """Cut or padded with zeros, about the origin of an FFT grid."""
    for axis, new in enumerate(shape):
        if (old := array.shape[axis]) != new:
            kept = np.arange(-((min(old, new) - 1) // 2), (min(old, new) + 1) // 2)
            grown = np.zeros((new, array.shape[1 - axis]), array.dtype)
            grown[kept] = np.moveaxis(array, axis, 0)[kept]
            array = np.moveaxis(grown, 0, axis)
    return array


def _whole(half, shape):
    """An even function of frequency, from its rows of positive frequency."""
    whole, rows = np.zeros(shape), np.arange((shape[0] + 1) // 2)
    whole[-rows] = half[rows][:, -np.arange(shape[1])]
    whole[rows] = half[rows]
    return whole


def _unpacked(planes, count):
    """The solver keeps two real images in each complex plane."""
    return np.stack([planes.real, planes.imag], 1).reshape(-1, *planes.shape[1:])[:count]


def _read(array):
    """The first problem's values, in double precision."""
    return to_host(array)[0] * np.ones((), np.float64)

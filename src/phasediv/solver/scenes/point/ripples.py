"""A map of the wavefront beyond its modes, with a value for each point of the pupil.

The map is a sum of cosines. Each throws light to its own place in the image, so the curvature among them is
nearly diagonal, and so is a prior that treats all the pupil alike. That prior's spectrum is learned from the
data. Thousands of unknowns then need only the gradient, which the usual objective gives.

The errors are the scatter of a few more fits, to images with more noise and from priors moved at random.
"""

import math
from typing import Any

import numpy as np

from phasediv.device import Array, Step
from phasediv.optics import PupilGrid
from phasediv.optics.maps import map_axes
from phasediv.optics.wavefront import lit_points
from phasediv.solver.model.fit import Fit
from phasediv.solver.scenes.point.objective import Objective

_ROOM = 1.25  # pupil radii, which hold the lit cells at every sampling
_FIRST_RMS, _FIRST_WEIGHT = (
    0.1,
    1e-3,
)  # radians that the first prior expects, and the cosines that it is worth
_NEARBY = (1.5, 5.0)  # cosines, RMS, that share an estimate of the prior: for a ripple, and for roughness
_CHANCE = 3.0  # standard deviations by which an estimate is lowered, so that noise does not feed it
_LESSONS, _STEPS = 4, 5  # in a descent: new estimates of the prior, and steps after each
_DRAWS, _DRAW_STEPS = 4, 10
_LONGEST_STEP = 0.15  # radians RMS
_WORK = 16  # arrays of the map's size


def room_for_screen(fit: Fit, grid: PupilGrid) -> Array:
    """For `Pupils`, on this grid."""
    spectrum = fit.setup.views[0].optics.spectrum
    side = min(2 * math.ceil(_ROOM / (grid.step[0] * spectrum[0][0])) + 3, grid.shape[0])
    fit.space.problem_bytes += (
        4 * _WORK * (fit.setup.map_size**2 + fit.setup.views[0].channels * math.prod(grid.shape) // 4)
    )
    return fit.space.array(len(spectrum), side, side)


def _cosines(xp: Any, places: Array, count: int) -> Array:
    """(..., places, count), each with unit RMS across the diameter."""
    numbers = xp.arange(count, dtype=np.float32)
    return xp.cos((places[..., None] + 1) * (numbers * (np.pi / 2))) * xp.sqrt(xp.minimum(numbers + 1, 2))


def _smoothing(count: int, width: float) -> np.ndarray:
    weights = np.exp(-0.5 * (np.subtract.outer(*[np.arange(count)] * 2) / width) ** 2)
    return np.asarray(weights / weights.sum(axis=1, keepdims=True))


class Ripples:
    """For every problem of a plan. `evaluate` gives the objective's slopes at the present unknowns."""

    def __init__(self, objective: Objective, screen: Array, evaluate: Step) -> None:
        self.objective, self.screen, self.evaluate = objective, screen, evaluate
        fit, geometry = objective.level.fit, objective.cutouts.finder.geometry
        size, optics, self.xp = fit.setup.map_size, fit.setup.views[0].optics, fit.space.device.xp
        table, ratios = fit.space.table, np.array(optics.spectrum)[:, :1]
        cells = (np.arange(screen.shape[2]) - screen.shape[2] // 2) * geometry.pupils[0].step[0] * ratios
        self.cosines = table(_cosines(np, cells, size) / np.sqrt(ratios[..., None]))
        # Cosine k throws light k / 2 λ/D away.
        side, cycles = geometry.model.side, np.arange(size) / 2
        self.throws = table(
            np.cos(2 * np.pi * np.outer(cycles * optics.sampling, np.fft.fftfreq(side))) / side
        )
        self.seen = table(np.outer(*[cycles * optics.sampling <= side / 2] * 2))
        first = (4 + cycles[:, None] ** 2 + cycles**2) ** -1.5
        self.first = table(first * _FIRST_RMS**2 / first.sum())
        self.nearby, self.around = (
            table([_smoothing(size, each) for each in _NEARBY]),
            table(_smoothing(size, size / 32)),
        )
        self.chance = table(1 + _CHANCE / np.sqrt(2 * np.pi) / np.reshape(_NEARBY, (-1, 1, 1)))
        x, y, lit = lit_points(optics, size)
        basis, self.lit = fit.setup.basis, table(lit, np.int32)
        shapes = np.concatenate([basis.evaluate(x, y), [1 + 0 * x, x, y]])
        self.shapes, self.analysis = table(shapes), table(np.linalg.pinv(shapes, rtol=1e-4))
        self.amounts, self.variance = fit.space.array(size, size), fit.space.array(size, size)

    def clear(self) -> None:
        self.amounts[...], self.screen[...], self.variance[...] = 0, 0, self.first

    def descend(self) -> None:
        """Fits the map, with all other unknowns held."""
        self._slope(self.amounts)
        for _ in range(_LESSONS):
            curvature = self._curvature()
            self.amounts[...] = self._fitted(self.amounts, 0.0, curvature, _STEPS)
            # MacKay's estimate: the power, over the number of cosines that the data determine.
            determined = 1 - 1 / (1 + curvature * self.variance)
            power, count = (
                self.nearby @ each[:, None] @ self.nearby.swapaxes(1, 2)
                for each in (self.amounts**2, determined)
            )
            estimates = (power + _FIRST_WEIGHT * self.first) / (count * self.chance + _FIRST_WEIGHT)
            self.variance[...] = estimates.max(axis=1)
        self._slope(self.amounts)

    def finish(self, out: dict[str, Array]) -> None:
        """Writes the map and its errors, and moves what it holds of the modes into those."""
        xp, modes = self.xp, out["coefficients"].shape[-1]
        own, draws = self._on_map(self.amounts), self._on_map(self._draws() - self.amounts)
        parts, scatter = own @ self.analysis, draws @ self.analysis
        coefficients, covariance = out["coefficients"][:, 0], out["covariance"][:, 0]
        shapes, plane = self.shapes[:modes], self.shapes[modes:]
        whole = coefficients @ shapes + own - parts[:, modes:] @ plane
        variance = self._spread_out(xp.mean((draws - scatter[..., modes:] @ plane) ** 2, axis=0))
        lit = self._spread_out(xp.ones_like(whole))
        variance = (self.around @ variance @ self.around.T) / xp.maximum(
            self.around @ lit @ self.around.T, 1e-9
        )
        variance += self._spread_out(xp.sum((covariance @ shapes) * shapes, axis=1))
        out["map"][...] = xp.where(lit > 0, self._spread_out(whole), np.nan)
        out["map_sigma"][...] = xp.where(lit > 0, xp.sqrt(variance), np.nan)
        coefficients += parts[:, :modes]
        added = xp.mean(scatter[..., :modes] ** 2, axis=0).sum(axis=1) / xp.maximum(
            xp.sum(out["sigma"][:, 0] ** 2, axis=1), 1e-20
        )
        covariance *= 1 + added[:, None, None]
        out["sigma"][:, 0] *= xp.sqrt(1 + added[:, None])

    def _slope(self, amounts: Array) -> Array:
        """Of the data's cost, along each cosine."""
        propagation, xp = self.objective.propagation, self.xp
        self.screen[...] = self.cosines @ amounts[:, None] @ self.cosines.swapaxes(1, 2)
        self.evaluate()
        screen = propagation.pupils.screen
        assert screen is not None
        slopes = xp.zeros_like(screen.phases)
        slopes[..., screen.cells] = propagation.slopes.imag.sum(axis=1)
        return 2 * xp.sum(
            self.cosines.swapaxes(1, 2) @ slopes.reshape(self.screen.shape) @ self.cosines, axis=1
        )

    def _fitted(self, amounts: Array, centre: Array, curvature: Array, steps: int) -> Array:
        """Preconditioned steps down the slope, with Barzilai and Borwein's lengths."""
        xp, inverse, length, last = self.xp, 1 / (curvature + 1 / self.variance), 0.7, None

        def total(values: Array) -> Array:
            return values.sum(axis=(1, 2), keepdims=True)

        for _ in range(steps):
            slope = self._slope(amounts) + (amounts - centre) / self.variance
            if last is not None:
                change = slope - last[1]
                length = xp.clip(
                    abs(total(last[0] * change)) / (total(change * change * inverse) + 1e-20), 0.05, 3.0
                )
            step = -length * inverse * slope
            step *= _LONGEST_STEP / xp.maximum(xp.sqrt(total(step * step)), _LONGEST_STEP)
            amounts, last = amounts + step, (step, slope)
        return amounts

    def _light_and_weights(self) -> tuple[Array, Array]:
        """(problem, image, side, side). Light that the model lacks so far counts too."""
        xp, cutouts, noise = self.xp, self.objective.cutouts, self.objective.cutouts.noise
        model, seen = (
            xp.stack([each.real, each.imag], axis=2).reshape(len(each), -1, *each.shape[2:])[
                :, : noise.weights.shape[1]
            ]
            for each in (self.objective.planes.model, cutouts.seen)
        )
        light = xp.maximum(xp.maximum(model, seen - 2 * xp.sqrt(1 + abs(seen))), 0)
        growth, dispersion = (each[:, None, None, None] for each in (noise.growth, noise.dispersion))
        return light, noise.weights**2 / ((1 + growth * light) * dispersion)

    def _curvature(self) -> Array:
        """A cosine's light beats with that which is already where it falls."""
        fft, (light, weights) = self.xp.fft, self._light_and_weights()
        beating = (fft.fft2(light) * fft.fft2(light * weights).conj()).real.sum(axis=1)
        return self.xp.maximum(2 * self.throws @ beating @ self.throws.T, 0) * self.seen

    def _draws(self) -> Array:
        """(draw, problem, size, size). Every problem has the same random numbers, whatever its batch."""
        xp, spectra, random = self.xp, self.objective.cutouts.spectra, np.random.default_rng(0)
        weights, curvature, kept, draws = self._light_and_weights()[1], self._curvature(), spectra.copy(), []
        for _ in range(_DRAWS):
            noise = xp.zeros((len(spectra), 2 * spectra.shape[1], *spectra.shape[2:]), np.float32)
            noise[:, : weights.shape[1]] = (weights > 0) / xp.sqrt(xp.maximum(weights, 1e-20))
            noise *= xp.asarray(random.standard_normal(noise.shape[1:], np.float32))
            spectra[...] = kept + xp.fft.fft2(noise[:, ::2] + 1j * noise[:, 1::2])
            centre = xp.sqrt(self.variance) * xp.asarray(random.standard_normal(self.first.shape, np.float32))
            draws.append(self._fitted(self.amounts, centre, curvature, _DRAW_STEPS))
        return xp.stack(draws)

    def _on_map(self, amounts: Array) -> Array:
        """(..., problem, lit point) radians. The cosines lie on the grid of the stated sampling."""
        fit, size = self.objective.level.fit, amounts.shape[-1]
        spans = fit.layout.named("sampling")
        zoom = 1 + fit.unknowns.x[:, :, spans[0].start if spans else -1]
        cosines = _cosines(self.xp, self.xp.asarray(map_axes((size, size))[0], np.float32) / zoom, size)
        return (cosines @ amounts @ cosines.swapaxes(1, 2)).reshape(*amounts.shape[:-2], -1)[..., self.lit]

    def _spread_out(self, values: Array) -> Array:
        maps = self.xp.zeros_like(self.amounts)
        maps.reshape(len(maps), -1)[:, self.lit] = values
        return maps

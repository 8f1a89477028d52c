"""Kolmogorov turbulence with no last mode, for simulated bursts.

Screens are drawn by Stein's circulant embedding. Unlike a filtered noise, it
has the exact structure function at all distances within the pupil, so no low order falls short.
"""

import copy
import math
from functools import cached_property, lru_cache
from typing import Any, Self

import numpy as np

from phasediv.errors import InputError
from phasediv.limits import MAX_FRAMES, MAX_MODES
from phasediv.optics.basis import as_basis
from phasediv.optics.grid import DiscFunction, PupilGrid
from phasediv.optics.instrument import Optics
from phasediv.optics.maps import MAX_MAP_SIDE, map_axes
from phasediv.optics.units import parse_length
from phasediv.optics.values import Floats, as_floats, as_integer, as_number, shown
from phasediv.optics.wavefront import empty_stack
from phasediv.optics.zernike import zernike_values

MAX_STRENGTH = 64.0

_POWER = 5 / 3
_STRUCTURE = 2 * (24 / 5 * math.gamma(6 / 5)) ** (5 / 6)  # 6.88 rad² at r₀
_SAMPLES, _SAMPLES_IN_R0 = 128, 8  # across the pupil, at least
_RIM = 4  # samples beyond it, for the splines


@lru_cache(maxsize=2)
def _embedding(samples: int) -> tuple[Floats, float]:
    """The amplitudes of a periodic field four diameters wide, and the deviation of a slope to add to it.

    Together they have the structure function 2 r^(5/3), out to one diameter.
    """
    steps = np.fft.fftfreq(4 * samples) * 4
    distance = np.hypot(steps[:, None], steps)
    outer = _POWER * (2 - _POWER) / 18
    quadratic = (_POWER - 4 * outer) / 2
    within = outer + 1 - quadratic + quadratic * distance**2 - distance**_POWER
    covariance = np.where(
        distance <= 1, within, outer * np.maximum(2 - distance, 0) ** 3 / np.maximum(distance, 1)
    )
    return np.sqrt(np.maximum(np.fft.rfft2(covariance).real, 0)), math.sqrt(2 * quadratic)


class PhaseScreens:
    """The wavefronts of a burst through turbulence, one a frame, for `simulate`.

    Frames are independent, and each is frozen during its exposure. ``screens[1::4]`` picks some of them.

    Parameters
    ----------
    strength : float
        D/r₀: the diameter over Fried's parameter.
    frames : int
    removed : float or sequence
        The share of each low mode's amplitude that adaptive optics takes out: one for all, or one for each
        of Noll 2 to `corrected`.
    corrected : int
        The last Noll index on which it acts.
    wavelength : str, optional
        At which `strength` and all radians hold. Optics of another wavelength then see the same path
        differences. By default they hold at that of any optics.
    seed : int, optional
    """

    def __init__(
        self,
        strength: float,
        frames: int,
        *,
        removed: Any = 0.0,
        corrected: int = 21,
        wavelength: object = None,
        seed: int | None = None,
    ) -> None:
        self.strength = as_number(strength, "strength (D/r0)", 0, MAX_STRENGTH)
        self.wavelength = None if wavelength is None else parse_length(wavelength, "wavelength")
        self.corrected, shares = (
            as_integer(corrected, "corrected", 3, MAX_MODES),
            as_floats(removed, "removed"),
        )
        if shares.shape not in ((), (self.corrected - 1,)) or not ((shares >= 0) & (shares <= 1)).all():
            raise InputError(
                f"removed takes a share from 0 to 1, or {self.corrected - 1} of them for Noll 2 to"
                f" {self.corrected}; not {shown(removed)}"
            )
        self.removed = np.broadcast_to(shares, self.corrected - 1)
        count = as_integer(frames, "frames", 1, MAX_FRAMES)
        self._seeds = np.random.default_rng(seed).integers(2**63, size=count)
        self._samples = max(_SAMPLES, 32 * math.ceil(_SAMPLES_IN_R0 * self.strength / 32))
        self._grid = PupilGrid.across(self._samples)

    def __len__(self) -> int:
        return len(self._seeds)

    def __getitem__(self, frames: Any) -> Self:
        some = copy.copy(self)
        some._seeds = np.ravel(self._seeds[frames])
        return some

    def __repr__(self) -> str:
        return f"PhaseScreens(D/r0={self.strength:g}, {len(self)} frames)"

    def coefficients(self, modes: object = 21) -> Floats:
        """(frames, J) the nearest that `modes` come to each wavefront, beside piston, tip and tilt."""
        return self._fitted(as_basis(modes).evaluate)[:, 3:]

    def shift(self, optics: Optics) -> Floats:
        """(frames, 2) pixels (row, column) by which each frame's tip and tilt move the image."""
        tilts = self._fitted(lambda x, y: np.empty((0, len(x))))[:, [2, 1]]
        return tilts * (2 / math.pi * optics.sampling * self.ratio(optics))

    def wavefront(self, size: int = 128) -> Floats:
        """(frames, size, size) radians, tip and tilt included, across the diameter; NaN beyond the disc."""
        size = as_integer(size, "size", 2, MAX_MAP_SIDE)
        x, y = np.broadcast_arrays(*map_axes((size, size)))
        maps, inside = empty_stack((len(self),), size, size), np.hypot(x, y) <= 1
        maps.fill(np.nan)
        for frame, target in enumerate(maps):
            target[inside] = self.phase(frame)(x[inside], y[inside])[0]
        return maps

    def ratio(self, optics: Optics) -> float:
        """Radians in these optics for one radian of the screens."""
        return (
            1.0
            if self.wavelength is None or optics.wavelength is None
            else self.wavelength / optics.wavelength
        )

    def phase(self, frame: int, factor: float = 1.0) -> DiscFunction:
        """One frame's radians, times a factor."""
        from scipy.ndimage import map_coordinates, spline_filter

        amplitudes, slope = _embedding(self._samples)
        random, side = np.random.default_rng(self._seeds[frame]), self._samples + 2 * _RIM + 1
        noise = np.fft.rfft2(random.normal(size=(len(amplitudes),) * 2))
        screen = np.fft.irfft2(noise * amplitudes)[:side, :side]
        screen += np.tensordot(random.normal(0, slope, 2), np.indices(screen.shape) / self._samples, 1)
        splines = spline_filter(screen * math.sqrt(_STRUCTURE / 2 * self.strength**_POWER))

        def raw(x: Floats, y: Floats) -> Floats:
            places = (np.array([y, x]) + 1) * (self._samples / 2) + _RIM
            return np.asarray(map_coordinates(splines, places, prefilter=False))[None]

        taken = np.r_[1, self.removed] * (self._low_orders @ self._grid.gather(raw)[0])
        return lambda x, y: factor * (raw(x, y) - taken @ zernike_values(range(1, len(taken) + 1), x, y))

    @cached_property
    def _low_orders(self) -> Floats:
        return self._projector(lambda x, y: zernike_values(range(1, self.corrected + 1), x, y)[3:])

    def _projector(self, modes: DiscFunction) -> Floats:
        """Takes values on the grid to the least-squares piston, tip, tilt and `modes`."""
        grid = self._grid
        weights = np.sqrt(grid.disc[grid.disc > 0])
        shapes = np.r_[grid.gather(lambda x, y: zernike_values((1, 2, 3), x, y)), grid.gather(modes)]
        return np.asarray(np.linalg.pinv((shapes * weights).T) * weights)

    def _fitted(self, modes: DiscFunction) -> Floats:
        projector = self._projector(modes)
        return np.array([projector @ self._grid.gather(self.phase(frame))[0] for frame in range(len(self))])

"""Users' maps of the pupil plane, whose outer pixel edges lie at ±1 pupil radius."""

import numpy as np
from numpy.typing import ArrayLike, NDArray

from phasediv.errors import InputError
from phasediv.optics.grid import disc_quadrature
from phasediv.optics.values import Floats, as_floats, read_only

MIN_MAP_SIDE = 8
MAX_MAP_SIDE = 4_096
_BORDER = 4  # two pixels for the cubic's reach, and two for looking at their neighbours
_SLOPED_RINGS = 3  # carrying a slope further than this would amplify a measured map's noise


def map_axes(shape: tuple[int, ...]) -> tuple[Floats, Floats]:
    """x (columns,) and y (rows, 1) of the pixel centres of a map, in pupil radii."""
    y, x = ((np.arange(side, dtype=np.float64) + 0.5) * 2 / side - 1 for side in shape[-2:])
    return x, y[:, None]


def as_maps(value: ArrayLike, name: str, ndim: int) -> Floats:
    """A read-only copy of one map (ndim 2) or a stack of maps (ndim 3), which may hold NaN."""
    maps = as_floats(value, name, finite=False)
    if maps.ndim != ndim or not all(MIN_MAP_SIDE <= side <= MAX_MAP_SIDE for side in maps.shape[-2:]):
        axes = "(rows, columns)" if ndim == 2 else "(modes, rows, columns)"
        raise InputError(
            f"{name} takes an array {axes} with {MIN_MAP_SIDE} to {MAX_MAP_SIDE} pixels a side,"
            f" not shape {maps.shape}"
        )
    if np.isinf(maps).any():
        raise InputError(f"{name} holds infinite values; it takes finite numbers")
    return maps


def rim_of(shape: tuple[int, ...]) -> NDArray[np.bool_]:
    """The pixels outside the disc or so near its rim that a user's own mask may have blanked them."""
    return np.hypot(*map_axes(shape)) > 1 - 1.5 / min(shape[-2:])


def blank_outside(maps: Floats) -> Floats:
    """Phase maps with NaN beyond the disc and in place of the zeros that a mask left on its rim."""
    masked = rim_of(maps.shape) & (maps == 0).reshape(-1, *maps.shape[-2:]).all(axis=0)
    return read_only(np.where(masked | (np.hypot(*map_axes(maps.shape)) > 1), np.nan, maps))


class SmoothMaps:
    """Cubic interpolation in (count, rows, columns) phase maps, continued into their NaN pixels.

    Their `means` over the disc are taken off.
    """

    def __init__(self, maps: Floats) -> None:
        self._shape = maps.shape[1:]
        self._padded = np.pad(maps, [(0, 0), (_BORDER,) * 2, (_BORDER,) * 2], constant_values=np.nan)
        self._fill()
        x, y, weights = disc_quadrature(32)
        self.means = self(x, y) @ weights
        self._padded -= self.means[:, None, None]

    def __call__(self, x: Floats, y: Floats) -> Floats:
        """(count, N) values at N points of the unit disc."""
        rows, row_weights = _cubic_taps(y, self._shape[0])
        columns, column_weights = _cubic_taps(x, self._shape[1])
        values = np.zeros((len(self._padded), len(x)))
        for i, j in np.ndindex(4, 4):
            values += self._padded[:, rows + i, columns + j] * (row_weights[i] * column_weights[j])
        return values

    def _fill(self) -> None:
        """Grow the known region ring by ring, so that soft edges see no jump."""
        count, _, width = self._padded.shape
        flat = self._padded.reshape(count, -1)
        known = ~np.isnan(flat[0])
        wanted = np.pad(np.ones(np.add(self._shape, _BORDER), bool), _BORDER // 2).ravel()
        steps = np.array([-width - 1, -width, 1 - width, -1, 1, width - 1, width, width + 1])
        front = np.flatnonzero(wanted & ~known & np.any([np.roll(known, step) for step in steps], axis=0))
        ring = 0
        while front.size:
            near, far = front[:, None] + steps, front[:, None] + 2 * steps
            sloped = known[near] & known[far] & (ring < _SLOPED_RINGS)
            used = np.where(sloped.any(axis=1, keepdims=True), sloped, known[near])
            level = flat[:, near]
            drawn_out = 2 * level - flat[:, far]
            guesses = np.where(sloped, drawn_out, level)
            flat[:, front] = guesses.mean(axis=2, where=used)
            known[front] = True
            front = np.unique(near[wanted[near] & ~known[near]])
            ring += 1


def _cubic_taps(position: Floats, side: int) -> tuple[NDArray[np.intp], list[Floats]]:
    """The first of four padded pixels around each position, and their Catmull-Rom weights."""
    pixel = (position + 1) * side / 2 - 0.5 + _BORDER
    first = np.floor(pixel).astype(np.intp)
    t = pixel - first
    u = 1 - t
    return first - 1, [-t * u * u / 2, u * (1 + t - 1.5 * t * t), t * (1 + u - 1.5 * u * u), -u * t * t / 2]

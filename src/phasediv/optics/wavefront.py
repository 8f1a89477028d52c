"""Wavefronts given by their coefficients: maps, RMS error and random draws."""

import math
from collections.abc import Iterator, Mapping
from functools import lru_cache
from typing import Any

import numpy as np
from numpy.typing import ArrayLike, NDArray

from phasediv.errors import InputError
from phasediv.limits import MAX_FRAMES
from phasediv.optics.basis import FIRST_MODE, Basis, Zernike, as_basis
from phasediv.optics.grid import DiscFunction, PupilGrid, without_plane
from phasediv.optics.instrument import Optics
from phasediv.optics.maps import MAX_MAP_SIDE, map_axes
from phasediv.optics.values import Floats, as_floats, as_integer, as_number, read_only

_CHUNK = 2**20  # values that are worked on at once
_MAX_OUTPUT = 2**29  # values that one call may return


def chunks(count: int, size: int) -> Iterator[slice]:
    """Slices of `count` items, each item of `size` values, that keep temporary arrays small."""
    step = max(1, _CHUNK // size)
    return (slice(start, start + step) for start in range(0, count, step))


def empty_stack(leading: tuple[int, ...], *item: int) -> Floats:
    """An array (count, *item) with an item for each wavefront of a batch, unless it would be huge."""
    count = math.prod(leading)
    if count * math.prod(item) > _MAX_OUTPUT:
        raise InputError(
            f"{count} arrays of shape {item} would take {count * math.prod(item) / 2**27:.1f} GiB, above the"
            f" limit of {_MAX_OUTPUT // 2**27} GiB; take some wavefronts at a time, or a smaller size"
        )
    return np.empty((count, *item))


def as_wavefront(coefficients: Any, modes: object = None) -> tuple[Floats, Basis]:
    """(..., J) coefficients and their basis. With no `modes` they are Noll 4 onward, or {noll: radians}."""
    if modes is None and isinstance(coefficients, Mapping):
        modes, coefficients = list(coefficients), list(coefficients.values())
    if coefficients is None:
        basis = as_basis(FIRST_MODE if modes is None else modes)
        return np.zeros(len(basis)), basis
    if modes is None:
        shape = as_floats(coefficients, "coefficients").shape
        if not shape or not shape[-1]:
            raise InputError("coefficients takes an array of radians RMS, Noll 4 onward, or {noll: radians}")
        modes = Zernike(FIRST_MODE + shape[-1] - 1)
    basis = as_basis(modes)
    return basis.check(coefficients), basis


def samples_across(basis: Basis) -> int:
    """Samples across the pupil that resolve every mode well."""
    return max(64, 8 * basis.order)


@lru_cache(maxsize=16)
def lit_overlap(optics: Optics, basis: Basis) -> Floats:
    """(J, J) mean products of the modes over the lit pupil, weighted by its light, without their planes."""
    if isinstance(basis, Zernike) and optics.pupil is None and not (optics.obscuration or optics.spiders):
        return basis.overlap
    shapes, weights = lit_shapes(
        optics, basis.evaluate, PupilGrid.across(min(2 * samples_across(basis), 256))
    )
    return read_only((shapes * weights) @ shapes.T)


def lit_shapes(optics: Optics, function: DiscFunction, grid: PupilGrid) -> tuple[Floats, Floats]:
    """(count, N) values in the disc's cells, without piston, tip and tilt; and their shares of the light."""
    light, cells = optics.transmission(grid), grid.disc > 0
    weights = light[cells] / light.sum()
    return without_plane(grid.gather(function), grid.x[cells], grid.y[cells], weights), weights


def wavefront_rms(optics: Optics, coefficients: ArrayLike, *, modes: object = None) -> Floats:
    """(...) radians RMS over the lit pupil, weighted by its light, with piston, tip and tilt removed."""
    values, basis = as_wavefront(coefficients, modes)
    return _size(values, lit_overlap(optics, basis))


def lit_points(optics: Optics, size: int) -> tuple[Floats, Floats, NDArray[np.intp]]:
    """x, y and the flat index of the lit points of a map that spans the diameter."""
    x, y = (axis.ravel() for axis in np.broadcast_arrays(*map_axes((size, size))))
    edges = np.linspace(-1, 1, size + 1)
    threshold = 0.5 if optics.pupil is None else 0.01  # a map's dim parts are still lit
    lit = np.flatnonzero((optics.aperture.average(edges, edges).ravel() > threshold) & (np.hypot(x, y) <= 1))
    return x[lit], y[lit], lit


def wavefront_map(
    optics: Optics, coefficients: ArrayLike, *, modes: object = None, size: int = 128
) -> Floats:
    """(..., size, size) radians in a map whose width spans the diameter; NaN where the pupil is dark."""
    values, basis = as_wavefront(coefficients, modes)
    size = as_integer(size, "size", 2, MAX_MAP_SIDE)
    maps = empty_stack(values.shape[:-1], size * size)
    maps.fill(np.nan)
    x, y, lit = lit_points(optics, size)
    flat = values.reshape(-1, len(basis))
    for part in chunks(len(lit), max(len(basis), len(flat) // 16)):
        maps[:, lit[part]] = flat @ basis.evaluate(x[part], y[part])
    return maps.reshape(*values.shape[:-1], size, size)


def random_wavefront(
    modes: object = 21, rms: float = 0.6, seed: int | None = None, *, frames: int | None = None
) -> Floats:
    """Random coefficients, weighted toward low orders as turbulence is.

    Parameters
    ----------
    modes : int, sequence or Basis
        As for `solve`.
    rms : float
        Radians RMS over the full disc, which every wavefront has exactly.
    seed : int, optional
    frames : int, optional
        Draw this many independent wavefronts.

    Returns
    -------
    (J,) or (frames, J) array
    """
    basis = as_basis(modes)
    leading = () if frames is None else (as_integer(frames, "frames", 1, MAX_FRAMES),)
    draw = np.random.default_rng(seed).normal(size=(*leading, len(basis))) * basis.spread
    return draw * (as_number(rms, "rms", 0) / _size(draw, basis.overlap))[..., None]


def _size(coefficients: Floats, overlap: Floats) -> Floats:
    size: Floats = np.sqrt(np.maximum(np.vecdot(coefficients @ overlap, coefficients), 0))
    return size

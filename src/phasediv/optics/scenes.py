"""A procedural scene to try things on."""

import numpy as np

from phasediv.optics.values import Floats, as_shape

_CELL = 22.0  # pixels between the centres of granules


def example_scene(size: int | tuple[int, int] = 256, seed: int | None = 0) -> Floats:
    """A picture like solar granulation: bright cells, dark lanes and tiny bright points in the lanes.

    Parameters
    ----------
    size : int or (int, int)
        Pixels a side. A larger picture holds more cells, not larger ones.
    seed : int, optional

    Returns
    -------
    (rows, columns) array
        Positive, with mean 1 and detail down to single pixels everywhere.
    """
    shape = as_shape(size)
    random = np.random.default_rng(seed)
    rows, columns = (
        axis + 3.5 * _clouds(shape, 11, random) + 0.9 * _clouds(shape, 3, random)
        for axis in np.indices(shape)
    )
    gap, brightness = _cells(rows / _CELL, columns / _CELL, random)
    cracks, _ = _cells(rows / (0.45 * _CELL), columns / (0.45 * _CELL), random)
    granules = np.tanh(gap / 0.26) ** 1.3 * brightness
    split = np.clip(_clouds(shape, 12, random), 0, 1)
    granules *= 1 - 0.4 * split * np.exp(-((cracks / 0.22) ** 2))
    points = np.clip(_clouds(shape, 1.0, random) + 0.6 * _clouds(shape, 14, random) - 1.5, 0, 1)
    scene = (0.45 + 0.8 * granules) * np.exp(
        0.04 * _clouds(shape, 0.7, random) + 0.05 * _clouds(shape, 3, random)
    )
    scene += 1.3 * points * np.exp(-((gap / 0.12) ** 2))
    normalised: Floats = scene / scene.mean()
    return normalised


def _clouds(shape: tuple[int, int], scale: float, random: np.random.Generator) -> Floats:
    """Gaussian noise of unit variance, smooth over `scale` pixels."""
    rows, columns = (side + round(3 * scale) for side in shape)
    squared = np.fft.fftfreq(rows)[:, None] ** 2 + np.fft.rfftfreq(columns) ** 2
    spectrum = np.fft.rfft2(random.normal(size=(rows, columns))) * np.exp(-2 * (np.pi * scale) ** 2 * squared)
    noise = np.fft.irfft2(spectrum, (rows, columns))
    return np.asarray(noise[: shape[0], : shape[1]] / float(np.sqrt(np.mean(noise**2))))


def _cells(rows: Floats, columns: Floats, random: np.random.Generator) -> tuple[Floats, Floats]:
    """The distance to the rounded walls of cells, one to a unit square, and each cell's brightness."""
    place = (rows - rows.min() + 2) + 1j * (columns - columns.min() + 2)
    row, column = place.real.astype(np.intp), place.imag.astype(np.intp)
    lattice = np.indices((int(row.max()) + 3, int(column.max()) + 3))
    jittered = lattice + random.uniform(size=lattice.shape)
    seeds, levels = jittered[0] + 1j * jittered[1], random.uniform(0.7, 1.15, lattice.shape[1:])
    softness = 0.09
    nearest, total, brightness = np.full(rows.shape, np.inf), np.zeros(rows.shape), np.zeros(rows.shape)
    for down, along in np.ndindex(5, 5):
        neighbour = (row + down - 2, column + along - 2)
        distance = abs(place - seeds[neighbour])
        brightness = np.where(distance < nearest, levels[neighbour], brightness)
        nearest = np.minimum(nearest, distance)
        total += np.exp(-distance / softness)
    # A soft minimum over all the other seeds rounds the corners of each cell.
    others = -softness * np.log(np.maximum(total - np.exp(-nearest / softness), 1e-300))
    return np.maximum(others - nearest, 0), brightness

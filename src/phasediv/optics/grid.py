"""The FFT grid in the pupil plane, and how shapes and phases are put on it."""

from collections.abc import Callable
from dataclasses import dataclass
from functools import cached_property
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from phasediv.errors import InputError
from phasediv.optics.values import Floats, as_number, read_only

DiscFunction = Callable[[Floats, Floats], NDArray[Any]]
"""Takes x and y of N points of the unit disc, and gives (count, N) values."""


class Orientation(NamedTuple):
    """How an image lies against another: `mirrored` left to right, then turned from +x toward +y."""

    rotation: float = 0.0  # radians
    mirrored: bool = False

    @property
    def matrix(self) -> Floats:
        """Takes a (row, column) step in the other image to the same step in this one."""
        cos, sin = np.cos(self.rotation), np.sin(self.rotation)
        side = -1 if self.mirrored else 1
        return np.array([[cos, side * sin], [-sin, side * cos]])


UPRIGHT = Orientation()


@dataclass(frozen=True)
class PupilGrid:
    """The pupil-plane grid whose forward FFT gives a PSF with `sampling` pixels per λ/D.

    Attributes
    ----------
    shape : (int, int)
        Rows and columns. The optical axis is at (rows // 2, columns // 2).
    sampling : float
        The pupil is columns / sampling samples wide and rows / sampling high, so it is round
        in the coordinates `x` and `y` on an oblong grid too.
    aspect : float
        The sampling along the rows over that along the columns.
    margin : float
        Pupil radii beyond the soft edge in which `sample` still gives the value at the rim.
    orientation
        Against the axes of the functions that it samples.
    """

    shape: tuple[int, int]
    sampling: float
    aspect: float = 1.0
    margin: float = 0.0
    orientation: Orientation = UPRIGHT

    def __post_init__(self) -> None:
        if len(self.shape) != 2 or min(self.shape) < 1 or as_number(self.sampling, "sampling") <= 0:
            raise InputError(f"a pupil grid takes (rows, columns) and a sampling above zero, not {self}")
        object.__setattr__(self, "shape", (int(self.shape[0]), int(self.shape[1])))

    @classmethod
    def across(cls, samples: int) -> PupilGrid:
        """The smallest square grid that holds a pupil `samples` wide, with its soft edge."""
        side = samples + 1 + samples % 2
        return cls((side, side), side / samples)

    @property
    def step(self) -> tuple[float, float]:
        """The spacing of rows and of columns, in pupil radii."""
        return 2 * self.sampling * self.aspect / self.shape[0], 2 * self.sampling / self.shape[1]

    @property
    def x(self) -> Floats:
        """(rows, columns) coordinate along the last axis, in pupil radii."""
        return np.broadcast_to(self._centres(1), self.shape)

    @property
    def y(self) -> Floats:
        """(rows, columns) coordinate along the first axis, in pupil radii."""
        return np.broadcast_to(self._centres(0)[:, None], self.shape)

    @cached_property
    def disc(self) -> Floats:
        """(rows, columns) share of each cell that lies inside the unit disc."""
        window, y_edges, x_edges = self.window()
        cover = np.zeros(self.shape)
        cover[window] = disc_cover(y_edges, x_edges, 1.0)
        return read_only(cover)

    def window(self) -> tuple[tuple[slice, slice], Floats, Floats]:
        """The block of cells that the unit disc can touch, and the edges of its rows and columns."""
        slices, edges = [], []
        for axis, step in enumerate(self.step):
            centres = self._centres(axis)
            first, last = np.flatnonzero(abs(centres) < 1 + step / 2)[[0, -1]]
            slices.append(slice(first, last + 1))
            edges.append(centres[first] + (np.arange(last - first + 2) - 0.5) * step)
        return (slices[0], slices[1]), edges[0], edges[1]

    def sample[T: np.inexact[Any]](self, function: Callable[[Floats, Floats], NDArray[T]]) -> NDArray[T]:
        """(count, rows, columns) values of a function on the disc; zero in cells that lie wholly outside."""
        values = self.gather(function)
        sampled = np.zeros((len(values), *self.shape), values.dtype)
        sampled[:, self._touched] = values
        return np.asarray(sampled)

    def gather(self, function: DiscFunction) -> Floats:
        """(count, N) values of a function in the N cells where `disc` is above zero, or within the margin.

        A cell on the soft edge whose centre lies beyond the rim takes the value at the rim. That biases a
        fit less than the value at its centre or at the centroid of its lit part, and cannot blow up.
        """
        y, x = self.orientation.matrix.T @ [self.y[self._touched], self.x[self._touched]]
        excess = np.maximum(np.hypot(x, y), 1)
        return function(x / excess, y / excess)

    @cached_property
    def _touched(self) -> NDArray[np.bool_]:
        return np.hypot(self.x, self.y) < 1 + self.margin + max(self.step) if self.margin else self.disc > 0

    def _centres(self, axis: int) -> Floats:
        return (np.arange(self.shape[axis], dtype=np.float64) - self.shape[axis] // 2) * self.step[axis]


def disc_cover(y_edges: Floats, x_edges: Floats, radius: float) -> Floats:
    """The exact share of each cell of an even grid that a centred disc covers."""
    x, y = np.minimum(abs(x_edges) / radius, 1), np.minimum(abs(y_edges) / radius, 1)[:, None]

    def under_arc(end: Floats) -> Floats:
        return np.asarray((end * np.sqrt(1 - end**2) + np.arcsin(end)) / 2)

    # The disc's area between the axes and each corner: a rectangle, then a strip under the arc.
    turn = np.sqrt(1 - y**2)
    area = np.where(x <= turn, x * y, turn * y + under_arc(x) - under_arc(turn))
    area *= np.sign(x_edges) * np.sign(y_edges)[:, None]
    cell = (y_edges[1] - y_edges[0]) * (x_edges[1] - x_edges[0])
    cover = np.diff(np.diff(area, axis=0), axis=1) * (radius**2 / cell)
    rounding = 1e-14 / cell
    return np.asarray(np.where(cover < rounding, 0.0, np.where(cover > 1 - rounding, 1.0, cover)))


def disc_quadrature(rings: int) -> tuple[Floats, Floats, Floats]:
    """x, y and weights that average over the unit disc, exactly for polynomials of degree < 4 · rings."""
    nodes, weights = np.polynomial.legendre.leggauss(rings)
    spokes = 4 * rings
    points = np.outer(
        np.sqrt((nodes + 1) / 2), np.exp(2j * np.pi * (np.arange(spokes) + 0.5) / spokes)
    ).ravel()
    return points.real, points.imag, np.repeat(weights / (2 * spokes), spokes)


def without_plane(values: Floats, x: Floats, y: Floats, weights: Floats) -> Floats:
    """(..., N) values at N weighted points, less their best-fitting piston, tip and tilt."""
    plane = np.stack([np.ones_like(x), x, y])
    fit = np.linalg.solve((plane * weights) @ plane.T, plane * weights)
    flattened: Floats = values - (values @ fit.T) @ plane
    return flattened

"""Weighted sums of a spectrum over coarse cells of frequency, one axis after the other."""

import numpy as np
from numpy.typing import NDArray

from phasediv.device import Array, Step, map_kernel
from phasediv.solver.model.workspace import Workspace


@map_kernel
def _bin_rows(
    problem: int, cell: int, x: int, index: Array, share: Array, source: Array, target: Array
) -> None:
    total = 0.0
    for tap in range(index.shape[1]):
        total += share[cell, tap] * source[problem, index[cell, tap], x]
    target[problem, cell, x] = total


@map_kernel
def _bin_columns(
    problem: int, y: int, cell: int, index: Array, share: Array, source: Array, target: Array
) -> None:
    total = 0.0
    for tap in range(index.shape[1]):
        total += share[cell, tap] * source[problem, y, index[cell, tap]]
    target[problem, y, cell] = total


def cell_shares(
    frequencies: NDArray[np.float64], centres: NDArray[np.float64], width: float
) -> NDArray[np.float64]:
    """(cells, frequencies) share of each frequency's own interval that lies in each cell."""
    step = abs(frequencies[1] - frequencies[0])
    apart = abs(frequencies - centres[:, None])
    shares: NDArray[np.float64] = np.clip((width + step) / 2 - apart, 0, min(width, step)) / step
    return shares


class Binning:
    """target = rows · source · columnsᵀ, for two matrices that are mostly zeros."""

    def __init__(self, space: Workspace, rows: NDArray[np.float64], columns: NDArray[np.float64]) -> None:
        self.space = space
        self.rows, self.columns = self._taps(rows), self._taps(columns)
        self.halfway = space.array(len(rows), columns.shape[1])
        self.target = space.array(len(rows), len(columns))

    def steps(self, source: Array) -> list[Step]:
        return [
            self.space.bind(_bin_rows, self.halfway.shape, *self.rows, source, self.halfway),
            self.space.bind(_bin_columns, self.target.shape, *self.columns, self.halfway, self.target),
        ]

    def _taps(self, matrix: NDArray[np.float64]) -> tuple[Array, Array]:
        unused = matrix < 1e-6 * matrix.max()
        index = np.argsort(unused, axis=1, kind="stable")[:, : (~unused).sum(axis=1).max()]
        return self.space.table(index, np.int32), self.space.table(np.take_along_axis(matrix, index, axis=1))

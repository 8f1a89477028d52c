"""Weighted sums of a spectrum over coarse cells of frequency, one axis after the other."""

from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from phasediv.device import Array, Step, map_kernel
from phasediv.solver.model.workspace import Workspace


class _Taps(NamedTuple):
    """(cell, tap) the frequencies that each cell draws on, and their shares."""

    frequency: Array
    share: Array


@map_kernel
def _bin_rows(
    slot: int, cell: int, x: int, problems: Array, taps: _Taps, source: Array, target: Array
) -> None:
    problem, total = problems[slot], 0.0
    if problem >= 0:
        for tap in range(taps.share.shape[1]):
            total += taps.share[cell, tap] * source[problem, taps.frequency[cell, tap], x]
        target[problem, cell, x] = total


@map_kernel
def _bin_columns(
    slot: int, y: int, cell: int, problems: Array, taps: _Taps, source: Array, target: Array
) -> None:
    problem, total = problems[slot], 0.0
    if problem >= 0:
        for tap in range(taps.share.shape[1]):
            total += taps.share[cell, tap] * source[problem, y, taps.frequency[cell, tap]]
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

    def steps(self, problems: Array, count: int, source: Array) -> list[Step]:
        bind, halfway, target = self.space.bind, self.halfway, self.target
        return [
            bind(_bin_rows, (count, *halfway.shape[1:]), problems, self.rows, source, halfway),
            bind(_bin_columns, (count, *target.shape[1:]), problems, self.columns, halfway, target),
        ]

    def _taps(self, matrix: NDArray[np.float64]) -> _Taps:
        unused = matrix < 1e-6 * matrix.max()
        index = np.argsort(unused, axis=1, kind="stable")[:, : (~unused).sum(axis=1).max()]
        return _Taps(
            self.space.table(index, np.int32), self.space.table(np.take_along_axis(matrix, index, axis=1))
        )

"""Rows of packed spectra, in runs of neighbouring frequencies.

A CPU takes a run in whole vectors, one plane after another. Point by point, the planes of a burst would evict
each other from its caches. On a GPU a run is one frequency.
"""

import itertools
from typing import Any, NamedTuple

import numpy as np

from phasediv.device import Array, formula
from phasediv.device import maths as m
from phasediv.solver.model.formulas import mirror, regrid
from phasediv.solver.model.workspace import Workspace

_LONGEST = 64


def runs_table(space: Workspace, columns: int, other: int) -> Array:
    """Cuts a row into runs that lie in order in a grid of `other` columns too, as do their opposites."""
    longest, runs = 1 if space.chip_bytes else _LONGEST, []

    def kind(x: int) -> tuple[bool, bool, bool]:
        return x == 0, 2 * x > columns, regrid(x, columns, other) < 0

    for _, alike in itertools.groupby(range(columns), kind):
        xs = list(alike)
        runs += [(x, regrid(x, columns, other), min(longest, xs[-1] + 1 - x)) for x in xs[::longest]]
    return space.table(np.transpose(runs), np.int32)


@formula
def run_at(table: Array, number: int) -> tuple[int, int, int]:
    """Its first column; that in the other grid, or −1 if it lacks them; and its length."""
    return table[0, number], table[1, number], 1 if m.on_gpu() else table[2, number]


class Run(NamedTuple):
    """In (pair, rows, columns) planes."""

    planes: Array
    y: int
    x: int
    count: int  # type: ignore[assignment]


@formula
def room(like: Any) -> Array:
    """For a value at each frequency of a run."""
    return m.local(1 if m.on_gpu() else _LONGEST, like)


@formula
def both(run: Run, pair: int, i: int) -> tuple[complex, complex]:
    """At a frequency and at its opposite."""
    planes, y, x, _ = run
    return planes[pair, y, x + i], planes[pair, mirror(y, planes.shape[1]), mirror(x, planes.shape[2]) - i]


@formula
def set_both(run: Run, pair: int, i: int, here: complex, there: complex) -> None:
    planes, y, x, _ = run
    planes[pair, y, x + i] = here
    planes[pair, mirror(y, planes.shape[1]), mirror(x, planes.shape[2]) - i] = there


@formula
def clear(run: Run, pairs: int) -> None:
    for pair in range(pairs):
        for i in range(run.count):
            set_both(run, pair, i, 0j, 0j)

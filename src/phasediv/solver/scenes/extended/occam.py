"""Occam's factor: what it takes to turn the likeliest point into the likeliest region.

A blurrier wavefront implies a scene of more contrast, on which smaller fine modes do the same. Their prior
would draw the answer that way, by several error bars. But the fit is then tighter too, and so less probable.
That adds half the log-determinant of the curvature to the cost, which falls with the power t2 of the
transfer functions: by half of each node's leverage times log t2. A filter scales the derivatives too, so it
does not count.
"""

from typing import NamedTuple

import numpy as np

from phasediv.device import Array, Step, formula, map_kernel, team_kernel
from phasediv.device import maths as m
from phasediv.solver import tuned
from phasediv.solver.model.fit import DATA_COST, Evaluation
from phasediv.solver.model.formulas import mirror
from phasediv.solver.scenes.extended.curvature import Curvature, nodes_of
from phasediv.solver.scenes.extended.objective import TINY
from phasediv.solver.terms.term import UNIFORM

_CHUNK = 256


class _Samples(NamedTuple):
    """Frequencies of the working grid, from zero on.

    Attributes
    ----------
    places : (2, sample)
    first, nodes
        The nodes that are nearest to a sample run from its `first` to the next one's.
    cost, slopes : (slot,), (slot, sample, pair, 2)
    """

    places: Array
    first: Array
    nodes: Array
    cost: Array
    slopes: Array


@formula
def _weight(profile: Array, inverse: Array, p: int, q: int) -> float:
    """Of a pair of columns in a sum over the lower triangle."""
    i, j = min(p, len(inverse) - 1), min(q, len(inverse) - 1)
    counted = (q <= p) & (p == i) & (profile[i] == UNIFORM) & (profile[j] == UNIFORM)
    entry = inverse[i, j]
    return float((entry if p == q else 2.0 * entry) if counted else 0.0)


@team_kernel
def _find_leverage(
    slot: int, chunk: int, active: Array, profile: Array, inverse: Array, rows: Array, leverage: Array
) -> None:
    """How many of the pupil's unknowns each number of a row determines. Tiles of the inverse save reading."""
    total, tile, side = m.scratch(_CHUNK), m.scratch(64), 8 if m.on_gpu() else 4
    first, last = chunk * _CHUNK, rows.shape[2] - 1
    count, within = min(rows.shape[3] - first, _CHUNK), m.unrolled(side)
    if active[slot] < 0:
        return
    for n in range(m.lane(), count, m.lanes()):
        total[n] = 0.0
    for frame in range(rows.shape[1]):
        own = rows[slot, frame]
        for p in range(0, last + 1, side):
            for q in range(0, p + 1, side):
                m.barrier()
                for i, j in m.spread(side, side):
                    tile[i * side + j] = _weight(profile, inverse[slot, frame], p + i, q + j)
                m.barrier()
                for n in range(m.lane(), count, m.lanes()):
                    left, added = tuple(own[min(q + j, last), first + n] for j in within), 0.0
                    for i in within:
                        fitted = 0.0
                        for j in within:
                            fitted += tile[i * side + j] * left[j]
                        added += fitted * own[min(p + i, last), first + n]
                    total[n] += added
    for n in range(m.lane(), count, m.lanes()):
        leverage[slot, first + n] = total[n]


@formula
def _charge(transfer: Array, y: int, x: int, leverage: float, slopes: Array) -> float:
    """The cost at one frequency. `slopes` takes its (pair, 2) slopes, at it and at its opposite."""
    v, u, t2 = mirror(y, transfer.shape[1]), mirror(x, transfer.shape[2]), TINY
    for pair in range(transfer.shape[0]):
        t2 += 0.5 * (m.abs2(transfer[pair, y, x]) + m.abs2(transfer[pair, v, u]))
    for pair in range(transfer.shape[0]):
        slopes[pair, 0] = transfer[pair, y, x] * (-0.5 * leverage / t2)
        slopes[pair, 1] = transfer[pair, v, u] * (-0.5 * leverage / t2)
    return float(-0.5 * leverage * m.log(t2))


@team_kernel
def _find_cost(slot: int, active: Array, samples: _Samples, leverage: Array, transfer: Array) -> None:
    if active[slot] < 0:
        return
    cost, total, slopes = 0.0, 0.0, samples.slopes[slot]
    for sample in range(1 + m.lane(), samples.places.shape[1], m.lanes()):
        own = 0.0
        for n in range(samples.first[sample], samples.first[sample + 1]):
            for part in range(leverage.shape[2]):
                own += leverage[slot, samples.nodes[n], part] * tuned.OCCAM_SHARE
        y, x = samples.places[0, sample], samples.places[1, sample]
        cost, total = cost + _charge(transfer[slot], y, x, own, slopes[sample]), total + own
    cost, total = m.team_sum(cost), m.team_sum(total)
    if m.lane() == 0:  # a change of the whole light changes nothing
        samples.cost[slot] = cost + _charge(transfer[slot], 0, 0, -total, slopes[0])


@map_kernel
def _add(slot: int, sample: int, found: Evaluation, view: int, samples: _Samples, slopes: Array) -> None:
    y, x, planes = samples.places[0, sample], samples.places[1, sample], slopes[slot]
    if found.active[slot] < 0:
        return
    v, u = mirror(y, planes.shape[1]), mirror(x, planes.shape[2])
    for pair in range(planes.shape[0]):
        planes[pair, y, x] += samples.slopes[slot, sample, pair, 0]
        planes[pair, v, u] += samples.slopes[slot, sample, pair, 1]
    if sample == 0:
        found.sums[slot, 0, view, 0, DATA_COST] += samples.cost[slot]


class Occam:
    """The leverages are those of the last review, so the cost stays the same through a descent."""

    def __init__(self, curvature: Curvature) -> None:
        objective = curvature.objective
        space, geometry = objective.level.space, objective.weights.spectra.window.geometry
        self.curvature, (count, channels) = curvature, curvature.rows.shape[3:]
        self.leverage = space.array(count, 2 * channels)
        down, across = np.rint(nodes_of(curvature.grid)[1][:2].T / geometry.frequency_steps).astype(int).T
        # A frequency and its opposite are one sample.
        places = np.array([down, np.where(down, across, abs(across)) % geometry.working[1]])
        places, sample, counts = np.unique(places, axis=1, return_inverse=True, return_counts=True)
        first, nodes = (
            space.table(np.r_[0, np.cumsum(counts)], np.int32),
            space.table(np.argsort(sample), np.int32),
        )
        slopes = space.array(len(counts), objective.scratch.working.transfer.shape[1], 2, dtype=np.complex64)
        self.samples = _Samples(space.table(places, np.int32), first, nodes, space.array(), slopes)

    def weigh(self, count: int) -> Step:
        """Once the curvature has been inverted."""
        curvature, newton = self.curvature, self.curvature.coupling.newton
        rows, leverage = curvature.real_rows, self.leverage.reshape(len(self.leverage), -1)
        given = (newton.level.evaluation.active, curvature.columns.profile, newton.inverses.inverse, rows)
        grid = (count, -(-rows.shape[3] // _CHUNK))
        return newton.level.space.bind(_find_leverage, grid, *given, leverage, lanes=128)

    def charge(self, count: int) -> tuple[list[Step], list[Step]]:
        """Steps on the transfer functions before any filter, and on the slopes along them."""
        objective, samples = self.curvature.objective, self.samples
        found, bind = objective.level.evaluation, objective.level.space.bind
        planes, view = objective.scratch.working, objective.weights.spectra.index
        cost = bind(_find_cost, (count,), found.active, samples, self.leverage, planes.transfer)
        return [cost], [bind(_add, (count, samples.places.shape[1]), found, view, samples, planes.residual)]

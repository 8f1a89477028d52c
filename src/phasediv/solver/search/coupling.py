"""In a burst the shared scene couples every frame to every other, but only through one number a frequency.

Conjugate gradients apply that coupling without forming it, so a step costs in proportion to the frames.
"""

from typing import NamedTuple

import numpy as np

from phasediv.device import Array, Step, formula, map_kernel, team_kernel
from phasediv.device import maths as m
from phasediv.solver.model import search_state as at
from phasediv.solver.model.fit import Evaluation
from phasediv.solver.search.newton import Newton, Vectors, precondition

_CONJUGATE_STEPS = 8
_CHUNK = 256


class Links(NamedTuple):
    """By slot. The whole matrix is blockdiag(normal) − T Tᵀ, where T stacks `rows` · `shares` of every frame.

    Attributes
    ----------
    rows : (frame, P, length)
        The part of each column's effect that a change of the scene could mimic.
    shares : (frame, length)
    used : ()
        How much of the length lies within the band.
    """

    rows: Array
    shares: Array
    used: Array


@map_kernel
def _add_frames(slot: int, i: int, j: int, normal: Array) -> None:
    frames, total = normal.shape[1] - 1, 0.0
    for frame in range(frames):
        total += normal[slot, frame, i, j]
    normal[slot, frames, i, j] = total


@team_kernel
def _add_links(slot: int, p: int, links: Links, total: Array) -> None:
    for n in range(m.lane(), links.used[slot], m.lanes()):
        total[slot, 0, p, n] = 0.0
    for frame in range(links.rows.shape[1]):
        for n in range(m.lane(), links.used[slot], m.lanes()):
            total[slot, 0, p, n] += links.shares[slot, frame, n] * links.rows[slot, frame, p, n]


@formula
def _searching(slot: int, active: Array, state: Array) -> bool:
    return bool(active[slot] >= 0 and state[max(active[slot], 0), at.ACCEPTED] > 0.0)


@team_kernel
def _change_scene(
    slot: int,
    frame: int,
    chunk: int,
    active: Array,
    state: Array,
    links: Links,
    conjugate: Array,
    changes: Array,
) -> None:
    """How the search direction of one frame changes the scene."""
    total = m.scratch(_CHUNK)
    first = chunk * _CHUNK
    count = min(links.used[slot] - first, _CHUNK)
    if count <= 0 or not _searching(slot, active, state):
        return
    for n in range(m.lane(), count, m.lanes()):
        total[n] = 0.0
    for p in range(links.rows.shape[2]):
        weight = conjugate[slot, frame, p]
        for n in range(m.lane(), count, m.lanes()):
            total[n] += weight * links.rows[slot, frame, p, first + n]
    for n in range(m.lane(), count, m.lanes()):
        changes[slot, frame, first + n] = total[n] * links.shares[slot, frame, first + n]


@map_kernel
def _pool_changes(slot: int, n: int, links: Links, changes: Array) -> None:
    if n < links.used[slot]:
        total = 0.0
        for frame in range(changes.shape[1]):
            total += changes[slot, frame, n]
        for frame in range(changes.shape[1]):
            changes[slot, frame, n] = total * links.shares[slot, frame, n]


class _Product(NamedTuple):
    """The whole matrix times `conjugate`, by way of the scene's `changes`."""

    penalty: Array
    conjugate: Array
    changes: Array
    values: Array


@team_kernel
def _multiply(
    slot: int, frame: int, p: int, found: Evaluation, state: Array, links: Links, product: _Product
) -> None:
    if not _searching(slot, found.active, state):
        return
    total = 0.0
    for q in range(m.lane(), found.normal.shape[3], m.lanes()):
        total += found.normal[slot, frame, p, q] * product.conjugate[slot, frame, q]
    for n in range(m.lane(), links.used[slot], m.lanes()):
        total -= links.rows[slot, frame, p, n] * product.changes[slot, frame, n]
    total = m.team_sum(total)
    if m.lane() == 0:
        product.values[slot, frame, p] = (
            total + product.penalty[slot, frame, p] * product.conjugate[slot, frame, p]
        )


@team_kernel
def _descend(
    slot: int,
    active: Array,
    state: Array,
    inverse: Array,
    first: bool,
    products: Array,
    vectors: Vectors,
    spare: Array,
) -> None:
    if not _searching(slot, active, state):
        return
    conjugate, remainder, direction = (
        vectors.conjugate[slot],
        vectors.remainder[slot],
        vectors.direction[slot],
    )
    curvature, slope = 0.0, 0.0
    for frame, p in m.spread(*conjugate.shape):
        curvature += conjugate[frame, p] * products[slot, frame, p]
        slope += conjugate[frame, p] * remainder[frame, p]
    curvature, slope = m.team_sum(curvature), m.team_sum(slope)
    if not (curvature > 0.0 and slope > 0.0):
        return
    length = slope / curvature
    for frame, p in m.spread(*conjugate.shape):
        direction[frame, p] = (0.0 if first else direction[frame, p]) + length * conjugate[frame, p]
        remainder[frame, p] -= length * products[slot, frame, p]
    carried = precondition(slot, inverse, vectors, spare) / slope
    for frame, p in m.spread(*conjugate.shape):
        conjugate[frame, p] = spare[slot, frame, p] + carried * conjugate[frame, p]


class Coupling:
    """Over `length` real numbers. A single frame has none, and takes no steps here."""

    def __init__(self, newton: Newton, length: int) -> None:
        space, (frames, columns) = newton.level.space, newton.vectors.direction.shape[1:]
        self.newton, self.coupled, length = newton, frames > 1, length if frames > 1 else 2
        self.links = Links(
            space.array(frames, columns, length), space.array(frames, length), space.array(dtype=np.int32)
        )
        self.total, self.spare = space.array(1, columns, length), space.array(frames, columns)
        self.product = _Product(
            newton.inverses.penalty,
            newton.vectors.conjugate,
            space.array(frames, length),
            space.array(frames, columns),
        )

    def common_block(self, count: int) -> list[Step]:
        """The curvature for a move of all frames together."""
        level, links = self.newton.level, self.links
        normal, bind = level.evaluation.normal, level.space.bind
        if not self.coupled:
            return []
        return [
            bind(_add_frames, (count, *normal.shape[2:]), normal),
            bind(_add_links, (count, level.columns), links, self.total),
            self.newton.products.taken_from_last(count, self.total, links.used, normal),
        ]

    def refinement(self, count: int) -> list[Step]:
        """Conjugate gradients from the preconditioned gradient."""
        newton, links, product = self.newton, self.links, self.product
        found, state, bind = newton.level.evaluation, newton.level.fit.unknowns.state, newton.level.space.bind
        if not self.coupled:
            return []
        frames, columns, length = links.rows.shape[1:]
        chunks = (count, frames, -(-length // _CHUNK))
        multiply = [
            bind(
                _change_scene,
                chunks,
                found.active,
                state,
                links,
                product.conjugate,
                product.changes,
                lanes=_CHUNK,
            ),
            bind(_pool_changes, (count, length), links, product.changes),
            bind(_multiply, (count, frames, columns), found, state, links, product, lanes=64),
        ]
        given = (found.active, state, newton.inverses.inverse)
        first, later = (
            bind(_descend, (count,), *given, flag, product.values, newton.vectors, self.spare, lanes=512)
            for flag in (True, False)
        )
        return [*multiply, first] + [*multiply, later] * (_CONJUGATE_STEPS - 1)

"""In a burst the shared scene couples every frame to every other, but only through one number a frequency.

Conjugate gradients apply that coupling without forming it, so a step costs in proportion to the frames.
"""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from phasediv.device import Array, Static, Step, formula, map_kernel, team_kernel
from phasediv.device import maths as m
from phasediv.solver.model import search_state as at
from phasediv.solver.model.fit import Evaluation
from phasediv.solver.model.formulas import frame_of
from phasediv.solver.search.newton import Newton, Vectors, precondition

_CONJUGATE_STEPS = 8
_CPU_CHUNK, _GPU_CHUNK = 256, 64  # of the length: so much of T stays in a cache
_BLOCK = 8  # rows that are read at once


class Links(NamedTuple):
    """One view's, by slot. It takes T Tᵀ off blockdiag(normal), where T stacks its frames' `rows` · `shares`.

    Attributes
    ----------
    rows : (frame, P, length)
        The part of each column's effect that a change of the scene could mimic, for `Level.at_once` frames.
    shares : (frame, length)
    total : (1, P, length)
        T's sum over the frames.
    used : ()
        How much of the length lies within the band.
    seen
        The view's `Fit.seen`.
    first_chunk
        Where it writes in `_Product.parts`. Views that have no frame in common share those.
    """

    rows: Array
    shares: Array
    total: Array
    used: Array
    seen: Array
    first_chunk: int


@map_kernel
def _add_frames(slot: int, i: int, j: int, normal: Array) -> None:
    frames, total = normal.shape[1] - 1, 0.0
    for frame in range(frames):
        total += normal[slot, frame, i, j]
    normal[slot, frames, i, j] = total


@team_kernel
def _add_links(slot: int, p: int, links: Links, earlier: int, frames: int) -> None:
    """`rows` holds so many `frames`, after the `earlier` ones."""
    block, shares = m.unrolled(4), links.shares[slot]
    for first in range(0, frames, len(block)):
        for n in range(m.lane(), links.used[slot], m.lanes()):
            added = links.total[slot, 0, p, n] if earlier + first else 0.0
            for i in block:
                frame = min(first + i, frames - 1)
                added += shares[earlier + frame, n] * links.rows[slot, frame, p, n] * (first + i < frames)
            links.total[slot, 0, p, n] = added


@formula
def _searching(slot: int, active: Array, state: Array) -> bool:
    return bool(active[slot] >= 0 and state[max(active[slot], 0), at.ACCEPTED] > 0.0)


class _Product(NamedTuple):
    """The whole matrix times the search direction. `parts` (slot, chunk, frame, P) add up to T Tᵀ's."""

    penalty: Array
    parts: Array
    values: Array


@formula
def _within(first: int, n: int, count: int) -> int:
    """GPU lanes past `count` repeat the last, since a test would keep their loads from overlapping."""
    return first + (min(n, count - 1) if m.on_gpu() else n)


@team_kernel
def _couple(
    slot: int,
    chunk: int,
    active: Array,
    state: Array,
    links: Links,
    width: int,
    conjugate: Array,
    parts: Array,
) -> None:
    """Tᵀ gives the change of the scene, and T that of the gradient. Its second reading is from a cache."""
    warp, first, block = m.warp_lanes(), chunk * width, m.unrolled(_BLOCK)
    warps, own, lane = m.lanes() // warp, m.lane() // warp, m.lane() % warp
    changes, count = m.scratch(warps * width), min(links.used[slot] - first, width)
    if not _searching(slot, active, state):
        return
    (frames, columns), out = links.rows.shape[1:3], parts[slot, links.first_chunk + chunk]
    if count <= 0:
        for frame, p in m.spread(frames, columns):
            out[frame_of(links.seen, frame), p] = 0.0
        return
    blocks, turns = (columns + _BLOCK - 1) // _BLOCK, width // warp if m.on_gpu() else count
    for turn in range(turns):
        changes[own * width + turn * warp + lane] = 0.0
    for task in range(own, frames * blocks, warps):
        frame, top = task // blocks, task % blocks * _BLOCK
        rows = tuple(links.rows[slot, frame, min(top + i, columns - 1)] for i in block)
        direction = conjugate[slot, frame_of(links.seen, frame)]
        weights = tuple(direction[min(top + i, columns - 1)] * (top + i < columns) for i in block)
        for turn in range(turns):
            n, total = _within(first, turn * warp + lane, count), 0.0
            for i in block:
                total += weights[i] * rows[i][n]
            changes[own * width + turn * warp + lane] += total * links.shares[slot, frame, n]
    m.barrier()
    for n in range(m.lane(), width, m.lanes()):
        total = 0.0
        for other in range(warps if n < count else 0):
            total += changes[other * width + n]
        changes[n] = total
    m.barrier()
    totals = m.local(_BLOCK)
    for task in range(own, frames * blocks, warps):
        frame, top = task // blocks, task % blocks * _BLOCK
        for i in block:
            totals[i] = 0.0
        for turn in range(turns):
            n = _within(first, turn * warp + lane, count)
            change = changes[turn * warp + lane] * links.shares[slot, frame, n]
            for i in block:
                totals[i] += change * links.rows[slot, frame, min(top + i, columns - 1), n]
        place, sums = m.warp_sums(tuple(totals[i] for i in block))
        for i in m.unrolled(len(sums)):
            if place >= 0 and top + place + i < columns:
                out[frame_of(links.seen, frame), top + place + i] = sums[i]


@formula
def _multiply(slot: int, frame: int, p: int, normal: Array, conjugate: Array, product: _Product) -> float:
    own, shared = 0.0, 0.0
    for q in range(len(conjugate)):
        own += normal[slot, frame, q, p] * conjugate[q]
    for chunk in range(product.parts.shape[1]):
        shared += product.parts[slot, chunk, frame, p]
    return float(own - shared + product.penalty[slot, frame, p] * conjugate[p])


@team_kernel
def _descend(
    slot: int,
    found: Evaluation,
    state: Array,
    product: _Product,
    inverse: Array,
    vectors: Vectors,
    spare: Array,
    first: bool,
) -> None:
    if not _searching(slot, found.active, state):
        return
    products = product.values
    conjugate, remainder, direction = (
        vectors.conjugate[slot],
        vectors.remainder[slot],
        vectors.direction[slot],
    )
    curvature, slope = 0.0, 0.0
    for frame, p in m.spread(*conjugate.shape):
        products[slot, frame, p] = _multiply(slot, frame, p, found.normal, conjugate[frame], product)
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
    """Through the scene of each view that has several frames."""

    def __init__(self, newton: Newton) -> None:
        space, (frames, columns) = newton.level.space, newton.vectors.direction.shape[1:]
        self.newton, self.spare = newton, space.array(frames, columns)
        self.width = _GPU_CHUNK if space.chip_bytes else _CPU_CHUNK
        self.joined: list[Links] = []
        self.product = _Product(newton.inverses.penalty, None, space.array(frames, columns))
        self._chunks = np.zeros(frames, int)

    def join(self, frames: Sequence[int] | None, seen: Array, length: int) -> Links:
        """The links of a view that saw these frames, over `length` real numbers."""
        level, space, (every, columns) = self.newton.level, self.newton.level.space, self.spare.shape[1:]
        own = list(frames or range(every))
        length, first = length if len(own) > 1 else 2, int(self._chunks[own].max())
        rows = space.array(min(len(own), level.at_once), columns, length)
        sums = (space.array(len(own), length), space.array(1, columns, length), space.array(dtype=np.int32))
        links = Links(rows, *sums, seen, first)
        if len(own) > 1:
            self.joined.append(links)
            self._chunks[own] = 0 if level.annealed else first + -(-length // self.width)
        return links

    def close(self) -> None:
        """Once every view has joined."""
        parts = self.newton.level.space.array(int(self._chunks.max()), *self.spare.shape[1:])
        self.product = self.product._replace(parts=parts)

    def take(self, count: int, links: Links, first: int, seen: Array) -> list[Step]:
        """Adds the part of the curvature that lies in the links of a view's frames, from its `first` on."""
        level = self.newton.level
        if links.shares.shape[1] == 1:
            return []
        return [
            self.newton.products.step(count, links.rows, links.used, level.evaluation.normal, True, seen),
            level.space.bind(_add_links, (count, level.columns), links, first, len(seen)),
        ]

    def common_block(self, count: int) -> list[Step]:
        """The curvature for a move of all frames together."""
        level, products = self.newton.level, self.newton.products
        normal = level.evaluation.normal
        steps = [level.space.bind(_add_frames, (count, *normal.shape[2:]), normal)] if self.joined else []
        return steps + [
            products.taken_from_last(count, links.total, links.used, normal) for links in self.joined
        ]

    def refinement(self, count: int) -> list[Step]:
        """Conjugate gradients from the preconditioned gradient, where the links of all frames are kept."""
        newton, product, vectors = self.newton, self.product, self.newton.vectors
        found, state, bind = newton.level.evaluation, newton.level.fit.unknowns.state, newton.level.space.bind
        if not self.joined or newton.level.annealed:
            return []
        shared = (Static(self.width), vectors.conjugate, product.parts)
        couple = [
            bind(
                _couple,
                (count, -(-links.total.shape[3] // self.width)),
                found.active,
                state,
                links,
                *shared,
                lanes=512,
            )
            for links in self.joined
        ]
        given = (found, state, product, newton.inverses.inverse, vectors, self.spare)
        first, later = (bind(_descend, (count,), *given, flag, lanes=1024) for flag in (True, False))
        return [*couple, first] + [*couple, later] * (_CONJUGATE_STEPS - 1)

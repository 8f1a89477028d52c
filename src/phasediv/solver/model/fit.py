"""What the scenes and the search hand to each other."""

import itertools
import math
from enum import IntEnum, auto
from typing import Any, NamedTuple

import numpy as np

from phasediv.device import Array, Static, formula
from phasediv.solver.model import search_state as at
from phasediv.solver.model.workspace import Workspace, strips_of
from phasediv.solver.setup import Setup
from phasediv.solver.terms.layout import NONE, Span, layout_of
from phasediv.solver.terms.term import DETAIL, SEARCH, Formula, Own, Stage

# The sums in `Evaluation.sums`.
DATA_COST, RESIDUAL_POWER, NOISE_POWER = 0, 1, 2
# The values of `Unknowns.status`: no effect; at its stated value; fitted for as long as the data ask; fitted.
NEUTRAL, HELD, FREE, ALWAYS = 0, 1, 2, 3
# `Fit.report`, which the host reads, counts the problems at each level and then holds these.
CORRECTED, DESCENDING, ANNEALING, OUTGROWN, REPEATED = range(DETAIL + 1, DETAIL + 6)
_MOST_TURNS = 16


class Unknowns(NamedTuple):
    """By problem. These last from step to step.

    Attributes
    ----------
    x : (frame, P + 1)
        The point at which the model is evaluated. The last column stays zero.
    centre, spread : (P,)
        Of each column's prior.
    status : (term,)
    state : (search_state.FIELDS,)
    signal : (frame,)
        1 where every image of a frame in the first view holds signal.
    doubts : (frame,)
        The bits of `Doubt` that the pixels alone give rise to.
    """

    x: Array
    centre: Array
    spread: Array
    status: Array
    state: Array
    signal: Array
    doubts: Array


class Columns(NamedTuple):
    """Tables over the P columns, from their `Layout`.

    `share` is the part of its prior that each frame bears: all of it, unless the frames have one value.
    """

    term: Array
    free: Array
    share: Array
    spread: Array
    order: Array
    turbulent: Array


class Evaluation(NamedTuple):
    """By slot: what the scenes find at `x`, for the problems in `active`.

    Attributes
    ----------
    active : ()
        The slot's problem, or −1.
    sums : (frame, view, part, 3)
    gradient : (view, frame, P)
    normal : (block, P, P)
        The Gauss–Newton matrix of each frame; for a burst, a last block moves all frames together.
    """

    active: Array
    sums: Array
    gradient: Array
    normal: Array


class Wanted(IntEnum):
    """How much an evaluation gives beside the cost. Each includes those before it."""

    PUPIL_SLOPES = auto()  # the gradient, but for the terms that act on the images
    SLOPES = auto()
    SAMPLE = auto()  # the curvature of the `Level.sampled` frames
    CURVATURE = auto()


class Inlined(NamedTuple):
    """A term as kernels take it, for one view.

    Attributes
    ----------
    number
        Its place in `Unknowns.status`.
    start, end
        The columns along which this level has derivatives.
    row, rows
        Where those come among the derivatives of one image.
    firsts : (channel,)
        The first column that acts on each channel, or `NONE`.
    """

    forward: Formula
    derivative: Formula
    response: Formula | None
    width: Any
    by_channel: Any
    incoherent: Any
    summed: Any
    number: int
    count: int  # type: ignore[assignment]
    start: int
    end: int
    row: int
    rows: int
    firsts: Array
    table: Array


@formula
def own_of(term: Inlined, x: Array, channel: int, table: Array) -> Own:
    return Own(x, max(term.firsts[channel], 0), term.count, table)


@formula
def acts(term: Inlined, status: Array, channel: int) -> bool:
    return bool((status[term.number] != NEUTRAL) & (term.firsts[channel] != NONE))


@formula
def owns(term: Inlined, channel: int, p: int) -> bool:
    """Whether column p acts on a channel."""
    first = term.firsts[channel]
    return bool((first != NONE) & (first <= p) & (p < first + term.count))


@formula
def is_free(columns: Columns, status: Array, block: int, p: int) -> bool:
    return bool((columns.free[block, p] != 0) & (status[columns.term[p]] >= FREE))


@formula
def is_wanted(unknowns: Unknowns, problem: int, term: int) -> bool:
    """Whether the slope along a term will be used. Only a review looks at those that are not free."""
    state = unknowns.state[problem]
    moving = state[at.LEVEL] == SEARCH or state[at.DESCENDING] > 0.0
    return bool(unknowns.status[problem, term] >= FREE or not moving)


@formula
def slope_of(gradient: Array, frame: int, p: int) -> float:
    """Of all views together, from one slot's gradient."""
    total = 0.0
    for view in range(gradient.shape[0]):
        total += gradient[view, frame, p]
    return total


class Fit:
    """The unknowns of every problem of an engine."""

    def __init__(self, space: Workspace, setup: Setup) -> None:
        self.space, self.setup, self.layout = space, setup, layout_of(setup)
        layout, frames = self.layout, setup.frames
        by_frame = np.array([span.term.by_frame for span in layout.spans])[layout.term_of]
        self.columns = Columns(
            space.table(layout.term_of, np.int32),
            space.table(layout.free, np.int32),
            space.table(np.where(by_frame, 1, 1 / frames)),
            space.table(layout.each("spread")),
            space.table(layout.each("order"), np.int32),
            space.table(layout.each("turbulent")),
        )
        self.unknowns = Unknowns(
            space.array(frames, len(layout) + 1),
            space.array(len(layout)),
            space.array(len(layout)),
            space.array(len(layout.spans), dtype=np.int32),
            space.array(at.FIELDS),
            space.array(frames),
            space.array(frames, dtype=np.int32),
        )
        self.everyone = space.table(np.arange(space.capacity), np.int32)
        self.slots = space.array(DETAIL + 1, dtype=np.int32).reshape(DETAIL + 1, space.capacity)
        self.report = space.table(np.full(REPEATED + 1, -1), np.int32)
        self.strips = max(strips_of(view.shape) for view in setup.views)
        # For `frame_of`, by view.
        self.seen = [view.frames and space.table(view.frames, np.int32) for view in setup.views]

    def image_columns(self, view: int, promised: bool = False) -> Array:
        return self.space.table(self.layout.image_columns(view, promised), np.int32)


class Level:
    """The model with the terms of one level, and room to evaluate it for some problems at a time.

    Attributes
    ----------
    row_of : (P,)
        Each column's place among the derivatives of one image. The first `transformed` take FFTs.
    """

    def __init__(self, fit: Fit, number: int, space: Workspace) -> None:
        setup, layout = fit.setup, fit.layout
        self.fit, self.number, self.space, self.columns = fit, number, space, layout.columns(number)
        views, parts = len(setup.views), max(view.channels for view in setup.views) * fit.strips
        self.evaluation = Evaluation(
            fit.slots[number],
            space.array(setup.frames, views, parts, 3),
            space.array(views, setup.frames, self.columns),
            space.array(len(layout.free), self.columns, self.columns),
        )
        self._rows: dict[object, int] = {}
        self.row_of, self.rows, self.transformed = np.full(self.columns, self.columns), 0, 0
        varied = [span for span in layout.spans if self._varies(span)]
        for span in sorted(varied, key=lambda span: not _takes_ffts(span)):
            if _kind(span) not in self._rows:
                self._rows[_kind(span)] = self.rows
                self.rows += _rows_of(span)
            self.transformed = self.rows if _takes_ffts(span) else self.transformed
            own = self._rows[_kind(span)] + np.arange(len(span.parameters))
            self.row_of[span.start : span.end] = np.tile(own, len(span.owners))

    @property
    def lean(self) -> bool:
        """Whether only the terms of the first level act. Kernels are compiled with those, or with all."""
        return self.number == SEARCH and not self.fit.setup.stated

    def spans(self, stage: Stage) -> list[Span]:
        every = self.fit.layout.spans
        return [
            s for s in every if s.term.stage is stage and (SEARCH in (s.term.level, s.level) or not self.lean)
        ]

    @property
    def annealed(self) -> bool:
        """Whether it has hundreds of modes in each frame of a burst."""
        return self.fit.layout.anneals_at_once or (self.number == DETAIL and self.fit.setup.frames > 1)

    @property
    def at_once(self) -> int:
        """The frames whose curvature is made together. With many modes, all would take too much memory."""
        setup = self.fit.setup
        packed = 2 if any(view.channels % 2 for view in setup.views) else 1  # two images share a plane
        return packed * math.ceil(setup.frames / (packed * _MOST_TURNS)) if self.annealed else setup.frames

    @property
    def sampled(self) -> int:
        """The first frames, whose curvature stands for that of all in annealing."""
        return max(self.at_once, 2)

    def _varies(self, span: Span) -> bool:
        return bool(span.owners) and span.level <= self.number and span.term.fitted

    def includes(self, span: Span) -> bool:
        return bool(span.owners) and (span.level <= self.number or span.term.name in self.fit.setup.stated)

    def inline(self, span: Span, view: int, table: Array = None) -> Inlined:
        term, space, varied = span.term, self.fit.space, self._varies(span)
        channels = range(self.fit.setup.views[view].channels)
        firsts = [span.first(view, k) if self.includes(span) else NONE for k in channels]
        if (
            term.stage is not Stage.PUPIL
            and (constants := term.table(self.fit.setup, self.fit.setup.views[view])) is not None
        ):
            table = space.table(constants)
        return Inlined(
            term.forward,
            term.derivative,
            term.response,
            Static(term.width),
            Static(term.by_channel),
            Static(term.incoherent),
            Static(term.summed),
            number=self.fit.layout.spans.index(span),
            count=len(span.parameters),
            start=span.start,
            end=span.end if varied else span.start,
            row=self._rows[_kind(span)] if varied else 0,
            rows=_rows_of(span) if varied else 0,
            firsts=space.table(firsts, np.int32),
            table=table,
        )

    def acting(self, view: int) -> Array:
        """(P, channel) 1 where a column acts on a channel."""
        table = np.zeros((len(self.fit.layout), self.fit.setup.views[view].channels))
        for span, k in itertools.product(self.fit.layout.spans, range(table.shape[1])):
            if (first := span.first(view, k)) != NONE:
                table[first : first + len(span.parameters), k] = 1
        return self.fit.space.table(table)

    def terms(self, stage: Stage, view: int) -> tuple[Inlined, ...]:
        """Of the transfer or the data stage, as far as this kind of scene has them."""
        scene = self.fit.setup.scene
        spans = [span for span in self.spans(stage) if scene in span.term.scenes]
        return tuple(self.inline(span, view) for span in spans if span.term.fitted or span.owners)


def _takes_ffts(span: Span) -> bool:
    return span.term.stage is Stage.PUPIL and span.term.response is None


def _rows_of(span: Span) -> int:
    return len(span.parameters) + span.term.incoherent


def _kind(span: Span) -> object:
    """Terms with one response, such as the shifts of a frame and of a channel, change an image alike."""
    return span.term.response or span.term

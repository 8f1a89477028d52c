"""The unknowns of a problem, as the columns of one row a frame.

The modes come first, and the columns of each level come before those of the next.
"""

from dataclasses import dataclass
from functools import cached_property, lru_cache

import numpy as np
from numpy.typing import NDArray

from phasediv.solver.setup import Setup
from phasediv.solver.terms import TERMS
from phasediv.solver.terms.fine_modes import FINE, polynomials_of
from phasediv.solver.terms.term import (
    DETAIL,
    EVERY,
    INSTRUMENT,
    MOST_TESTED,
    SEARCH,
    Owner,
    Parameter,
    Term,
    channels_of,
)

_MOST_SEARCHED = 52  # modes: up to the ninth order
NONE = -1  # in place of a column
SHIFT_Y, SHIFT_X, GAIN, BACKGROUND = 0, 1, 2, 3  # in a row of `Layout.image_columns`


@dataclass(frozen=True)
class Span:
    """The columns of one term: a set of `parameters` for each owner."""

    term: Term
    level: int
    start: int
    parameters: tuple[Parameter, ...]
    owners: tuple[Owner, ...]
    promised_away: bool

    @property
    def always(self) -> bool:
        """Whether it is fitted in every problem, with no test."""
        return self.level == SEARCH and not (self.term.reported or self.promised_away)

    @property
    def late(self) -> bool:
        return self.term.late or self.promised_away

    @property
    def end(self) -> int:
        return self.start + len(self.parameters) * len(self.owners)

    def first(self, view: int, channel: int) -> int:
        """The first column of the set that acts on a channel, or `NONE`."""
        for number, owner in enumerate(self.owners):
            if owner.view in (EVERY, view) and owner.channel in (EVERY, channel):
                return self.start + number * len(self.parameters)
        return NONE


@dataclass(frozen=True)
class Layout:
    """`spans` has one for each of `TERMS`, with no owner where the setup has no use for it."""

    setup: Setup
    spans: tuple[Span, ...]

    def __len__(self) -> int:
        return self.columns(DETAIL)

    @property
    def modes(self) -> int:
        return len(self.setup.basis)

    def columns(self, level: int) -> int:
        """How many a level has."""
        return max(span.end for span in self.spans if span.level <= level)

    @cached_property
    def levels(self) -> tuple[int, ...]:
        """Those through which a problem may go."""
        if self.setup.slopes is not None:
            return SEARCH, self.setup.slopes.level
        if self.anneals_at_once:
            return SEARCH, DETAIL
        finer = (DETAIL,) * (self.columns(DETAIL) > self.columns(INSTRUMENT) and not self.setup.map_size)
        return (SEARCH, INSTRUMENT, *finer) if self.setup.fit_modes else (SEARCH,)

    @property
    def anneals_at_once(self) -> bool:
        """Whether a burst has too many modes for a search that makes the whole curvature at each step."""
        setup = self.setup
        return setup.frames > 1 and setup.fit_modes and setup.signed and self.modes > _MOST_SEARCHED

    def order(self, level: int) -> int:
        """The highest radial order of the fine modes at a level, or 0."""
        return max(
            (p.order for span in self.named(FINE) if span.level <= level for p in span.parameters), default=0
        )

    def named(self, name: str) -> list[Span]:
        return [span for span in self.spans if span.term.name == name and span.owners]

    @cached_property
    def term_of(self) -> NDArray[np.intp]:
        """(P,) each column's place in `spans`."""
        terms = np.zeros(len(self), np.intp)
        for number, span in enumerate(self.spans):
            terms[span.start : span.end] = number
        return terms

    def each(self, field: str) -> NDArray[np.float64]:
        """(P,) a field of each column's `Parameter`."""
        ordered = sorted(self.spans, key=lambda span: span.start)
        return np.array([getattr(p, field) for span in ordered for _ in span.owners for p in span.parameters])

    @cached_property
    def free(self) -> NDArray[np.bool_]:
        """(blocks, P) the columns each frame may move alone; in a last row, those all move together."""
        setup = self.setup
        by_term = np.array(
            [span.term.free_frames(setup) & (span.term.name not in setup.fixed) for span in self.spans]
        )
        free = by_term[self.term_of].T
        return np.asarray(free[-1:] if setup.frames == 1 else free)

    @cached_property
    def fine_columns(self) -> list[int]:
        return [p for span in self.named(FINE) for p in range(span.start, span.end)]

    @cached_property
    def fine_noll(self) -> tuple[int, ...]:
        return polynomials_of(self.setup) if self.fine_columns else ()

    @cached_property
    def instrument(self) -> dict[str, NDArray[np.intp]]:
        """By term of `Result.instrument`, but not fine modes: ([channel,] parameter) columns, or `NONE`."""
        setup, parts = self.setup, dict[str, list[NDArray[np.intp]]]()
        for span in self.spans:
            term = span.term
            owners = term.owners(setup) if setup.scene in term.scenes else []
            if owners and term.reported and term.name != FINE:
                each = owners[0].channel != EVERY
                firsts = np.array(
                    [span.first(*owner) for owner in (channels_of(setup, 0) if each else owners)]
                )[:, None]
                columns = np.where(firsts == NONE, NONE, firsts + np.arange(len(term.parameters(setup))))
                parts.setdefault(term.name, []).append(columns if each else columns[0])
        return {name: np.concatenate(columns, axis=-1) for name, columns in parts.items()}

    @cached_property
    def instrument_columns(self) -> NDArray[np.intp]:
        return np.concatenate([columns.ravel() for columns in self.instrument.values()])

    def image_columns(self, view: int, promised: bool) -> list[list[int]]:
        """(channels + 1, 4) columns of shift, gain and background; the last row acts on a whole frame.

        Those that the user has promised away count only with `promised`. In place of a missing one there
        is P, a column that always holds zero.
        """

        def column(name: str, channel: int, j: int = 0) -> int:
            firsts = [span.first(view, channel) for span in self.named(name) if span.always or promised]
            return firsts[0] + j if firsts and firsts[0] != NONE else len(self)

        rows = [
            [column("shift", k), column("shift", k, 1), column("gain", k), column("background", k)]
            for k in range(self.setup.views[view].channels)
        ]
        return [*rows, [column("pointing", 0), column("pointing", 0, 1), column("brightness", 0), len(self)]]


def _owners(term: Term, setup: Setup) -> list[Owner]:
    """A term takes columns only if it can be fitted, or has been given a value."""
    level, owners = term.level_in(setup), term.owners(setup) if setup.scene in term.scenes else []
    if term.is_dormant(setup):
        return []
    if level == SEARCH or term.name in setup.stated or not owners:
        return owners
    tested = setup.calibrates and term.name not in setup.fixed
    small = level == DETAIL or len(owners) * len(term.parameters(setup)) <= MOST_TESTED
    return owners if tested and small else []


@lru_cache(maxsize=32)
def layout_of(setup: Setup) -> Layout:
    spans, start = {}, 0
    for term in sorted(TERMS, key=lambda term: term.level_in(setup)):
        owners = tuple(_owners(term, setup))
        parameters = tuple(term.parameters(setup)) if owners else ()
        spans[term] = Span(
            term, term.level_in(setup), start, parameters, owners, term.is_promised_away(setup)
        )
        start = spans[term].end
    return Layout(setup, tuple(spans[term] for term in TERMS))

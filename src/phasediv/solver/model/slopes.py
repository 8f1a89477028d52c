"""The gradient along the terms of the transfer and data stages, summed first over strips of each image."""

from phasediv.device import Array, Step, formula, map_kernel
from phasediv.device import maths as m
from phasediv.solver.model.fit import Inlined, Level, owns
from phasediv.solver.model.formulas import frame_of

WIDEST = 12  # parameters in all the terms of a stage


@formula
def first_total(terms: tuple[Inlined, ...], number: int) -> int:
    """Where a term's totals begin among those of its stage."""
    return 0 if number == 0 else first_total(terms, number - 1) + int(terms[number - 1].width)


@formula
def clear(totals: Array) -> None:
    for j in m.unrolled(WIDEST):
        totals[j] = 0.0


@formula
def keep(terms: tuple[Inlined, ...], totals: Array, sums: Array) -> None:
    """Adds up the lanes' totals."""
    added = m.team_sums(tuple(totals[j] for j in m.unrolled(first_total(terms, len(terms)))))
    for j in range(m.lane(), first_total(terms, len(terms)), m.lanes()):
        sums[j] = added[j]


@map_kernel
def _collect(
    slot: int,
    frame: int,
    p: int,
    terms: tuple[Inlined, ...],
    view: int,
    seen: Array,
    sums: Array,
    gradient: Array,
) -> None:
    channels = len(terms[0].firsts)
    for number in m.unrolled(len(terms)):
        term = terms[number]
        if term.start <= p < term.end:
            total = 0.0
            for k in range(channels):
                for strip in range(sums.shape[2] if owns(term, k, p) else 0):
                    total += sums[
                        slot, frame * channels + k, strip, first_total(terms, number) + p - term.firsts[k]
                    ]
            gradient[slot, view, frame_of(seen, frame), p] = total


class Slopes:
    """`sums` is (slot, image, strip, `WIDEST`)."""

    def __init__(self, level: Level, view: int, terms: tuple[Inlined, ...], strips: int) -> None:
        setup = level.fit.setup
        assert sum(term.width.value for term in terms) <= WIDEST
        self.level, self.view, self.terms = level, view, terms
        self.wanted = any(term.rows for term in terms)
        self.frames = setup.frames_of(setup.views[view])
        self.sums = level.space.array(self.frames * setup.views[view].channels, strips, WIDEST)

    def collect(self, count: int) -> Step:
        gradient, seen = self.level.evaluation.gradient, self.level.fit.seen[self.view]
        return self.level.space.bind(
            _collect,
            (count, self.frames, gradient.shape[3]),
            self.terms,
            self.view,
            seen,
            self.sums,
            gradient,
        )

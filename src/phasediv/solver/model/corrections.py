"""The terms of the data stage: what is added to each pixel, and the gradient along that."""

from typing import NamedTuple

from phasediv.device import Array, Step, formula, team_kernel
from phasediv.device import maths as m
from phasediv.solver.model.fit import Inlined, Level, Unknowns, acts, is_wanted, own_of
from phasediv.solver.model.formulas import part, signed, strip_rows
from phasediv.solver.model.slopes import WIDEST, Slopes, clear, first_total, keep
from phasediv.solver.model.workspace import strips_of
from phasediv.solver.terms.term import Pixel, Stage


class Images(NamedTuple):
    """An extended scene's pixels. A point source has None: its grid wraps round, in units of the noise.

    Attributes
    ----------
    placed, corrected : (problem, image, rows, columns)
    noise : (problem, image)
    centre : (row, column)
    """

    placed: Array
    corrected: Array
    noise: Array
    centre: tuple[float, float]


@formula
def pixel_at(images: Images | None, problem: int, image: int, y: int, x: int, side: int) -> Pixel:
    if images is None:
        return Pixel(y, x, m.real(signed(y, side)), m.real(signed(x, side)), 1.0, None, None)
    pixels = (images.placed[problem, image], images.corrected[problem, image])
    return Pixel(y, x, y - images.centre[0], x - images.centre[1], images.noise[problem, image], *pixels)


@formula
def correction_of(terms: tuple[Inlined, ...], x: Array, status: Array, channel: int, at: Pixel) -> float:
    total = 0.0
    for term in terms:
        if acts(term, status, channel):
            total += term.forward(own_of(term, x, channel, term.table), at)
    return total


@team_kernel
def _project(
    slot: int,
    image: int,
    strip: int,
    active: Array,
    unknowns: Unknowns,
    terms: tuple[Inlined, ...],
    images: Images | None,
    slopes: tuple[Array, float],
    sums: Array,
) -> None:
    problem, channel, owned = active[slot], image % terms[0].firsts.shape[0], False
    for term in terms:
        owned = owned | ((term.firsts[channel] >= 0) & is_wanted(unknowns, max(problem, 0), term.number))
    if problem < 0 or not owned:
        return
    plane, totals = slopes[0][slot, image // 2], m.local(WIDEST)
    top, height = strip_rows(strip, sums.shape[2], plane.shape[0])
    clear(totals)
    for row, u in m.spread(height, plane.shape[1]):
        at = pixel_at(images, problem, image, top + row, u, plane.shape[0])
        slope = part(plane[at.y, at.x], image) * (slopes[1] / at.noise)
        for number in m.unrolled(len(terms)):
            own = own_of(terms[number], unknowns.x[problem, 0], channel, terms[number].table)
            for j in m.unrolled(terms[number].width):
                totals[first_total(terms, number) + j] += slope * terms[number].derivative(own, j, at)
    keep(terms, totals, sums[slot, image, strip])


class Corrections:
    def __init__(self, level: Level, view: int, shape: tuple[int, int], images: Images | None) -> None:
        self.level, self.images, self.terms = level, images, level.terms(Stage.DATA, view)
        self.slopes = Slopes(level, view, self.terms, strips_of(shape))

    def gradient(self, count: int, slopes: Array, factor: float) -> list[Step]:
        """`slopes` · `factor`: the cost's, along data over noise, packed as (slot, pair, rows, columns)."""
        level, sums = self.level, self.slopes.sums
        given = (level.evaluation.active, level.fit.unknowns, self.terms, self.images, (slopes, factor))
        return [
            level.fit.space.bind(_project, (count, *sums.shape[1:3]), *given, sums),
            self.slopes.collect(count),
        ]

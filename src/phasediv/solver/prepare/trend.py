"""Each image's best-fitting quadratic.

No blur changes a slope or a bowl by more than a constant, so they say nothing of the wavefront. Through a
window they would still pass for fine detail, so they are taken out before power is measured.
"""

from phasediv.device import Array, Step, formula, map_kernel, team_kernel
from phasediv.device import maths as m
from phasediv.solver.model.formulas import strip_rows
from phasediv.solver.prepare.pixels import Pixels, filled

_TERMS = 5
_NORMS = (3.0, 3.0, 9.0, 11.25, 11.25)  # one over each term's mean square


@formula
def _terms(y: int, x: int, rows: int, columns: int) -> tuple[float, float, float, float, float]:
    down, across = (2 * y + 1 - rows) * (1.0 / rows), (2 * x + 1 - columns) * (1.0 / columns)
    return down, across, down * across, down * down - 1.0 / 3.0, across * across - 1.0 / 3.0


@formula
def trend_at(trend: Array, y: int, x: int, rows: int, columns: int) -> float:
    terms, total = _terms(y, x, rows, columns), 0.0
    for term in m.unrolled(_TERMS):
        total += trend[term] * terms[term]
    return total


@formula
def trend_variance(trend: Array) -> float:
    total = 0.0
    for term in m.unrolled(_TERMS):
        total += trend[term] * trend[term] / _NORMS[term]
    return total


@team_kernel
def _project(problem: int, image: int, strip: int, clean: Array, levels: Array, sums: Array) -> None:
    rows, columns = clean.shape[2], clean.shape[3]
    first, height = strip_rows(strip, sums.shape[2], rows)
    totals = m.local(_TERMS)
    for term in m.unrolled(_TERMS):
        totals[term] = 0.0
    for row, x in m.spread(height, columns):
        value, terms = (
            filled(clean, levels, problem, image, first + row, x),
            _terms(first + row, x, rows, columns),
        )
        for term in m.unrolled(_TERMS):
            totals[term] += value * terms[term]
    added = m.team_sums(tuple(totals[term] * _NORMS[term] for term in m.unrolled(_TERMS)))
    for term in range(m.lane(), _TERMS, m.lanes()):
        sums[problem, image, strip, term] = added[term] / (m.real(rows) * columns)


@map_kernel
def _add_strips(problem: int, image: int, term: int, sums: Array, trend: Array) -> None:
    total = 0.0
    for strip in range(sums.shape[2]):
        total += sums[problem, image, strip, term]
    trend[problem, image, term] = total


class Trend:
    """`terms` is (problem, image, 5), in the unit of `Pixels.levels`."""

    def __init__(self, pixels: Pixels) -> None:
        self.pixels = pixels
        self.sums = pixels.space.array(*pixels.survey.shape[1:3], _TERMS)
        self.terms = pixels.space.array(pixels.images, _TERMS)

    def steps(self) -> list[Step]:
        pixels, bind = self.pixels, self.pixels.space.bind
        return [
            bind(_project, self.sums.shape[:3], pixels.clean, pixels.levels, self.sums),
            bind(_add_strips, self.terms.shape, self.sums, self.terms),
        ]

"""The terms of the transfer stage: a real factor on each image's transfer function."""

from typing import NamedTuple

from phasediv.device import Array, Step, formula, team_kernel
from phasediv.device import maths as m
from phasediv.solver.model.fit import Inlined, Level, Unknowns, acts, is_wanted, own_of
from phasediv.solver.model.formulas import mirror, pack, repeats, signed, strip_rows, unpack
from phasediv.solver.model.slopes import WIDEST, Slopes, clear, first_total, keep
from phasediv.solver.model.workspace import strips_of
from phasediv.solver.terms.term import Frequency, Stage


class Spectrum(NamedTuple):
    """Cycles a pixel between the rows and between the columns of a transform, and the pixels per λ/D."""

    down: float
    across: float
    sampling: float


@formula
def frequency_at(spectrum: Spectrum, y: int, x: int, rows: int, columns: int) -> Frequency:
    return Frequency(signed(y, rows) * spectrum.down, signed(x, columns) * spectrum.across, spectrum.sampling)


@formula
def factor_of(terms: tuple[Inlined, ...], x: Array, status: Array, channel: int, at: Frequency) -> float:
    factor = 1.0
    for term in terms:
        if acts(term, status, channel):
            factor *= term.forward(own_of(term, x, channel, term.table), at)
    return factor


@formula
def factors_of(terms: tuple[Inlined, ...], x: Array, status: Array, pair: int, at: Frequency) -> complex:
    """Those of two packed images, packed. One that they share is worked out once."""
    first, second = 1.0, 1.0
    for term in terms:
        a, b = 2 * pair % len(term.firsts), (2 * pair + 1) % len(term.firsts)
        factor = term.forward(own_of(term, x, a, term.table), at) if acts(term, status, a) else 1.0
        first *= factor
        if term.firsts[b] != term.firsts[a]:
            factor = term.forward(own_of(term, x, b, term.table), at) if acts(term, status, b) else 1.0
        second *= factor
    factors: complex = m.cplx(first, second)
    return factors


@formula
def _are_shared(terms: tuple[Inlined, ...], status: Array) -> bool:
    """Whether some act, and all those alike on every channel."""
    some, alike = False, True
    for term in terms:
        for channel in range(len(term.firsts)):
            some = some | acts(term, status, channel)
            alike = alike & (not acts(term, status, channel) or term.firsts[channel] == term.firsts[0])
    return some and alike


@formula
def _multiply_all(
    terms: tuple[Inlined, ...],
    x: Array,
    status: Array,
    spectrum: Spectrum,
    strip: tuple[int, int],
    planes: Array,
) -> None:
    rows, columns = planes.shape[1:]
    top, height = strip_rows(*strip, rows // 2 + 1)
    for row, u in m.spread(height, columns):
        y, v, w = top + row, mirror(top + row, rows), mirror(u, columns)
        if not repeats(y, u, rows, columns):
            factor = factor_of(terms, x, status, 0, frequency_at(spectrum, y, u, rows, columns))
            for pair in range(len(planes)):
                here, there = planes[pair, y, u], planes[pair, v, w]
                planes[pair, y, u], planes[pair, v, w] = here * factor, there * factor


@team_kernel
def _multiply(
    slot: int,
    pair: int,
    strip: int,
    active: Array,
    unknowns: Unknowns,
    terms: tuple[Inlined, ...],
    spectrum: Spectrum,
    strips: int,
    planes: Array,
) -> None:
    problem, channels, acting = active[slot], terms[0].firsts.shape[0], False
    if problem < 0:
        return
    x, status, plane = unknowns.x[problem, 0], unknowns.status[problem], planes[slot, pair]
    if _are_shared(terms, status):
        # Then the teams divide the frequencies among them, and each takes all planes.
        _multiply_all(
            terms, x, status, spectrum, (pair * strips + strip, planes.shape[1] * strips), planes[slot]
        )
        return
    for term in terms:
        acting = (
            acting | acts(term, status, 2 * pair % channels) | acts(term, status, (2 * pair + 1) % channels)
        )
    rows, columns = plane.shape
    top, height = strip_rows(strip, strips, rows // 2 + 1)
    for row, u in m.spread(height if acting else 0, columns):
        y = top + row
        if not repeats(y, u, rows, columns):
            at, opposite = (
                frequency_at(spectrum, y, u, rows, columns),
                plane[mirror(y, rows), mirror(u, columns)],
            )
            factors = factors_of(terms, x, status, pair, at)
            first = unpack(plane[y, u], opposite, 0) * factors.real
            second = unpack(plane[y, u], opposite, 1) * factors.imag
            plane[y, u], plane[mirror(y, rows), mirror(u, columns)] = pack(first, second)


@team_kernel
def _project(
    slot: int,
    image: int,
    strip: int,
    active: Array,
    unknowns: Unknowns,
    terms: tuple[Inlined, ...],
    spectrum: Spectrum,
    planes: tuple[Array, Array],
    sums: Array,
) -> None:
    problem, channel, owned = active[slot], image % terms[0].firsts.shape[0], False
    for term in terms:
        owned = owned | ((term.firsts[channel] >= 0) & is_wanted(unknowns, max(problem, 0), term.number))
    if problem < 0 or not owned:
        return
    transfer, slopes, totals = planes[0][slot, image // 2], planes[1][slot, image // 2], m.local(WIDEST)
    rows, columns = transfer.shape
    top, height = strip_rows(strip, sums.shape[2], rows // 2 + 1)
    clear(totals)
    for row, u in m.spread(height, columns):
        y, v, w = top + row, mirror(top + row, rows), mirror(u, columns)
        along = unpack(transfer[y, u], transfer[v, w], image % 2) * m.conj(
            unpack(slopes[y, u], slopes[v, w], image % 2)
        )
        weight, at = along.real * (1.0 if y == v else 2.0), frequency_at(spectrum, y, u, rows, columns)
        for number in m.unrolled(len(terms)):
            own = own_of(terms[number], unknowns.x[problem, 0], channel, terms[number].table)
            for j in m.unrolled(terms[number].width):
                totals[first_total(terms, number) + j] += weight * terms[number].derivative(own, j, at)
    keep(terms, totals, sums[slot, image, strip])


class Filters:
    """They act on (slot, pair, rows, columns) packed planes."""

    def __init__(self, level: Level, view: int, shape: tuple[int, int], spectrum: Spectrum) -> None:
        self.level, self.spectrum, self.strips = level, spectrum, strips_of(shape)
        self.terms = level.terms(Stage.TRANSFER, view)
        self.slopes = Slopes(level, view, self.terms, self.strips)

    def forward(self, active: Array, count: int, planes: Array) -> list[Step]:
        if not self.terms:
            return []
        fit, grid = self.level.fit, (count, planes.shape[1], self.strips)
        return [
            fit.space.bind(
                _multiply, grid, active, fit.unknowns, self.terms, self.spectrum, self.strips, planes
            )
        ]

    def backward(self, count: int, transfer: Array, slopes: Array) -> list[Step]:
        """Takes the gradient from the slopes along the filtered `transfer`, and carries them back through."""
        fit, active, sums, steps = self.level.fit, self.level.evaluation.active, self.slopes.sums, []
        if self.slopes.wanted:
            given = (active, fit.unknowns, self.terms, self.spectrum, (transfer, slopes))
            steps = [
                fit.space.bind(_project, (count, *sums.shape[1:3]), *given, sums),
                self.slopes.collect(count),
            ]
        return steps + self.forward(active, count, slopes)

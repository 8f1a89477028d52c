"""The field in the pupil, from the terms; and the way back, from slopes along it to the terms' gradient.

Both take the lit samples in chunks, one term and one map at a time: a CPU then works in whole vectors.
"""

from collections.abc import Iterator
from typing import NamedTuple

from phasediv.device import Array, formula, team_kernel
from phasediv.device import maths as m
from phasediv.kernels.formulas import pupil_field
from phasediv.solver.model.fit import Evaluation, Inlined, Unknowns, acts, is_wanted, own_of, owns
from phasediv.solver.model.formulas import frame_of
from phasediv.solver.terms import sampling
from phasediv.solver.terms.term import AMPLITUDE, PHASE, Own, Sample, value

CHUNK = 128  # samples, and the lanes of a team
_BLOCK = 8  # maps that one reading of the slopes serves
_INSIDE = 1e-3  # of a step: keeps off a table's own sampling, so that an edge about to light has a slope


class PupilTables(NamedTuple):
    """`zoom` is the sampling's column and its term's number, or None where only the stated one is needed.

    `split` is 1 where each wavelength has two fields, for an incoherent term. Each field is a *colour*.
    `seen` is the view's `Fit.seen`.
    """

    amplitude: Array
    diversity: Array
    zoom: tuple[int, int] | None
    split: int
    terms: tuple[Inlined, ...]
    seen: Array


class Tilts(NamedTuple):
    """Known shifts: (problem, frame, 2) pixels, and (2, lit sample) radians for each pixel."""

    shifts: Array
    phases: Array


class Screen(NamedTuple):
    """A known phase: (problem, wavelength, cell) radians, and each lit sample's cell."""

    phases: Array
    cells: Array


class Fields(NamedTuple):
    """(slot, image, colour, lit sample): the field, and the slope of its log along the sampling."""

    values: Array
    dilation: Array


class _Chunk(NamedTuple):
    """A lane's samples, in a row from `first`. On a GPU it has one."""

    colour: int
    first: int
    count: int  # type: ignore[assignment]


@formula
def _chunk_at(colour: int, start: int, lit: int) -> _Chunk:
    return _Chunk(colour, min(start + m.lane(), lit - 1), 1 if m.on_gpu() else min(CHUNK, lit - start))


@formula
def _room(rows: int) -> Array:
    """For so many values at each of a lane's samples."""
    length = 1 if m.on_gpu() else CHUNK
    return m.strided(m.local(rows * length), (rows, length), (length, 1))


@formula
def tables_around(tables: PupilTables, x: Array) -> tuple[int, int, float]:
    """The samplings below and above the fitted one, and the upper one's share."""
    if tables.zoom is None:
        return 0, 0, 0.0
    last = tables.amplitude.shape[0] - 1
    place = min(max(x[tables.zoom[0]] / sampling.STEP + last // 2, 0.0), max(last - _INSIDE, 0.0))
    return int(place), min(int(place) + 1, last), min(max(place - int(place), _INSIDE), 1.0 - _INSIDE)


@formula
def _line_of(tables: PupilTables, colour: int) -> tuple[int, float]:
    """A colour's wavelength in the tables, and its `Sample.side`."""
    return colour >> tables.split, m.real(tables.split * (2 * (colour & 1) - 1))


@formula
def own_at(term: Inlined, x: Array, channel: int, zoom: int, line: int) -> Own:
    return own_of(term, x, channel, None if term.table is None else term.table[zoom, line])


@formula
def sample_at(
    tables: PupilTables, fields: Fields, slot: int, image: int, zoom: int, colour: int, n: int
) -> Sample:
    line, side = _line_of(tables, colour)
    known = tables.diversity[zoom, line, image % tables.diversity.shape[2], n]
    return Sample(n, known, 0j if tables.zoom is None else fields.dilation[slot, image, colour, n], side)


@formula
def _log_field(
    tables: PupilTables,
    x: Array,
    status: Array,
    zoom: int,
    channel: int,
    chunk: _Chunk,
    common: Array | None,
    logs: Array,
) -> None:
    """The sum of the terms that all channels share; or, given that as `common`, one channel's whole."""
    line, side = _line_of(tables, chunk.colour)
    known = tables.diversity[zoom, line, channel]
    for i in range(chunk.count):
        logs[AMPLITUDE, i] = 0.0 if common is None else common[AMPLITUDE, i]
        logs[PHASE, i] = 0.0 if common is None else common[PHASE, i] + known[chunk.first + i]
    for term in tables.terms:
        # An incoherent term has no slope unless its two fields differ, so it acts before it is freed.
        if term.by_channel == (common is not None) and (
            tables.split > 0 if term.incoherent else acts(term, status, channel)
        ):
            own = own_at(term, x, channel, zoom, line)
            if term.summed is not None:
                for j in range(own.count):
                    for i in range(chunk.count):
                        logs[term.summed, i] += value(own, j) * own.table[j, chunk.first + i]
            else:
                for i in range(chunk.count):
                    added = term.forward(own, Sample(chunk.first + i, known[chunk.first + i], 0j, side))
                    logs[AMPLITUDE, i] += added.real
                    logs[PHASE, i] += added.imag


@team_kernel
def make_fields(
    slot: int,
    frame: int,
    task: int,
    active: Array,
    unknowns: Unknowns,
    gain: Array,
    tables: PupilTables,
    tilts: Tilts | None,
    screen: Screen | None,
    fields: Fields,
) -> None:
    problem, (channels, lit), colours = active[slot], tables.diversity.shape[2:], fields.values.shape[2]
    start = task // colours * CHUNK
    if problem < 0 or start + m.lane() >= lit:
        return
    x, status, chunk = (
        unknowns.x[problem, frame_of(tables.seen, frame)],
        unknowns.status[problem],
        _chunk_at(task % colours, start, lit),
    )
    lower, upper, share = tables_around(tables, x)
    line, light = _line_of(tables, chunk.colour)[0], 0.5 if tables.split else 1.0
    common, logs, common_above, above = _room(2), _room(2), _room(2), _room(2)
    blended = tables.zoom is not None and share > 2.0 * _INSIDE
    both = tables.zoom is not None and (blended or is_wanted(unknowns, problem, tables.zoom[1]))
    _log_field(tables, x, status, lower, 0, chunk, None, common)
    if both:
        _log_field(tables, x, status, upper, 0, chunk, None, common_above)
    for k in range(channels):
        image, sizes = frame * channels + k, tables.amplitude
        _log_field(tables, x, status, lower, k, chunk, common, logs)
        if tables.zoom is not None and both:
            _log_field(tables, x, status, upper, k, chunk, common_above, above)
            for i in range(chunk.count):
                n, taken = chunk.first + i, share if blended else 0.0
                change = m.cplx(above[AMPLITUDE, i] - logs[AMPLITUDE, i], above[PHASE, i] - logs[PHASE, i])
                logs[AMPLITUDE, i] += taken * change.real
                logs[PHASE, i] += taken * change.imag
                growth = sizes[upper, line, n] - sizes[lower, line, n]
                change += growth / max(sizes[lower, line, n] + share * growth, 1e-20)
                fields.dilation[slot, image, chunk.colour, n] = change * (1.0 / sampling.STEP)
        if tilts is not None:
            for axis in m.unrolled(2):
                for i in range(chunk.count):
                    logs[PHASE, i] += tilts.shifts[problem, frame, axis] * tilts.phases[axis, chunk.first + i]
        if screen is not None:
            for i in range(chunk.count):
                logs[PHASE, i] += screen.phases[problem, line, screen.cells[chunk.first + i]]
        scale = m.sqrt(light * gain[problem, image])
        for i in range(chunk.count):
            n = chunk.first + i
            size = sizes[lower, line, n] + share * (sizes[upper, line, n] - sizes[lower, line, n])
            fields.values[slot, image, chunk.colour, n] = pupil_field(
                size * scale * m.exp(logs[AMPLITUDE, i]), logs[PHASE, i]
            )


@formula
def _along_maps(
    term: Inlined, p: int, own: Own, chunk: _Chunk, weight: float, slopes: Array, frame: int, totals: Array
) -> None:
    """A sum of maps acts alike on all the images that own it, so their slopes are added up first."""
    summed, channels = _room(1)[0], len(term.firsts)
    for i in range(chunk.count):
        summed[i] = 0.0
    for k in range(channels):
        for i in range(chunk.count if owns(term, k, p) else 0):
            slope = slopes[frame * channels + k, chunk.colour, chunk.first + i]
            summed[i] += weight * (slope.imag if term.summed == PHASE else slope.real)
    first = (p - term.start) % term.count
    for i in range(chunk.count):
        for j in m.unrolled(1 if term.by_channel else _BLOCK):
            totals[j] += summed[i] * own.table[min(first + j, term.count - 1), chunk.first + i]


@formula
def _along_term(
    term: Inlined,
    x: Array,
    p: int,
    place: tuple[int, int, int],
    weight: float,
    tables: PupilTables,
    fields: Fields,
    slopes: Array,
    totals: Array,
) -> None:
    """This lane's share of a frame's slopes along the columns from p, by the tables of one sampling."""
    (slot, frame, zoom), channels, lit = place, len(term.firsts), slopes.shape[3]
    for colour in range(slopes.shape[2]):
        line = _line_of(tables, colour)[0]
        if term.summed is not None:
            for start in range(0, lit, m.lanes() if m.on_gpu() else CHUNK):
                chunk, counted = _chunk_at(colour, start, lit), weight if start + m.lane() < lit else 0.0
                _along_maps(
                    term, p, own_at(term, x, 0, zoom, line), chunk, counted, slopes[slot], frame, totals
                )
        else:
            for k in range(channels):
                own, image = own_at(term, x, k, zoom, line), frame * channels + k
                for n in range(m.lane(), lit if owns(term, k, p) else 0, m.lanes()):
                    at = sample_at(tables, fields, slot, image, zoom, colour, n)
                    change = term.derivative(own, p - own.first, at)
                    totals[0] += weight * (slopes[slot, image, colour, n] * m.conj(change)).real


@team_kernel
def project(
    slot: int,
    frame: int,
    block: int,
    blocks: Array,
    found: Evaluation,
    unknowns: Unknowns,
    view: int,
    tables: PupilTables,
    fields: Fields,
    slopes: Array,
) -> None:
    """`blocks` is that of `blocks_of`."""
    problem, p = found.active[slot], blocks[block, 0]
    if problem < 0:
        return
    x, totals = unknowns.x[problem, frame_of(tables.seen, frame)], m.local(_BLOCK)
    lower, upper, share = tables_around(tables, x)
    share = share if share > 0.01 else 0.0  # beside a table's own sampling, the other table has no say
    for j in m.unrolled(_BLOCK):
        totals[j] = 0.0
    for term in tables.terms:
        if term.start <= p < term.end and is_wanted(unknowns, problem, term.number):
            for zoom in range(lower, (upper if share > 0.0 else lower) + 1):
                weight = 2.0 * (share if zoom > lower else 1.0 - share)
                _along_term(term, x, p, (slot, frame, zoom), weight, tables, fields, slopes, totals)
    sums = m.team_sums(tuple(totals[j] for j in m.unrolled(_BLOCK)))
    for column in range(m.lane(), blocks[block, 1], m.lanes()):
        found.gradient[slot, view, frame_of(tables.seen, frame), p + column] = sums[column]


def blocks_of(terms: tuple[Inlined, ...]) -> Iterator[tuple[int, int]]:
    """The first column that each team takes, and how many. None reaches from one set into the next."""
    for term in terms:
        width = 1 if term.summed.value is None or term.by_channel.value else _BLOCK
        for first in range(term.start, term.end, max(term.count, 1)):
            for j in range(0, term.count, width):
                yield first + j, min(width, term.count - j)

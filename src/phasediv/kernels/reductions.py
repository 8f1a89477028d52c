"""The kernels that `mean` is built from. Each reduces the middle axis of (outer, count, inner).

Sums are kept in double precision or exactly, and every value has a fixed place in the order of additions,
with no atomics. When NaN is skipped a partial sum is complex, and its imaginary part counts the values in it.
A `divisor` of None asks for such partial sums; a number asks for the mean.
"""

from typing import Any

from phasediv.device import Array, formula, map_kernel, team_kernel
from phasediv.device import maths as m

ROWS_IN_FLIGHT = 8
SINGLY, AS_RUNS, AS_WORDS = range(3)  # how rows are read: where unaligned; else; and bytes, four to a sum


@formula
def _term(value: Any, skip_nan: bool) -> Any:
    if skip_nan and not m.is_complex(value):
        return m.cplx(0.0 if m.isnan(value) else m.double(value), not m.isnan(value))
    return m.double(value)


@formula
def _result(total: Any, divisor: int | None) -> Any:
    if divisor is None:
        return total
    return total.real / (total.imag if m.is_complex(total) else m.double(divisor))


@formula
def _sum(values: tuple[Any, ...], skip_nan: bool, short: bool) -> Any:
    """A few values added as a tree. `short` integers add exactly, and faster, before they are converted."""
    if len(values) == 1:
        return values[0] if short else _term(values[0], skip_nan)
    half = len(values) // 2
    return _sum(values[:half], skip_nan, short) + _sum(values[half:], skip_nan, short)


@formula
def _add_rows(
    totals: Array, slab: Array, start: int, width: int, length: int, rows: int, form: tuple[int, bool, bool]
) -> None:
    """Add `length` columns of some rows, `width` apart, to their totals."""
    run, skip_nan, short = form
    for column in range(0, length, run):
        runs = tuple(m.load_run(slab, start + row * width + column, run) for row in m.unrolled(rows))
        for i in m.unrolled(run):
            totals[column + i] += _sum(tuple(values[i] for values in runs), skip_nan, short)


@map_kernel(exact=True)
def sum_columns(
    outer: int,
    tile: int,
    values: Array,
    out: Array,
    divisor: int | None,
    span: int,
    form: tuple[int, bool, bool],
) -> None:
    """Cut each slab of `values` into rows as wide as `out`, and add up a tile of `span` columns.

    Neighbouring threads read neighbouring runs of up to 16 bytes, whatever the cube's own shape. The
    order in a column does not depend on the run or the block, so tuning them cannot change the result.
    """
    slab, width, first, (_, skip_nan, short) = values[outer], out.shape[1], tile * span, form
    length = span if m.on_gpu() else min(span, width - first)
    totals = m.local(span, 0 if short else _term(slab[0], skip_nan))
    for column in range(length):
        totals[column] = 0
    rows = slab.shape[0] // width
    grouped = rows - rows % ROWS_IN_FLIGHT
    for row in range(0, grouped, ROWS_IN_FLIGHT):
        _add_rows(totals, slab, row * width + first, width, length, ROWS_IN_FLIGHT, form)
    for row in range(grouped, rows):
        _add_rows(totals, slab, row * width + first, width, length, 1, form)
    for column in range(length):
        if rows * width + first + column < slab.shape[0]:
            totals[column] += _sum((slab[rows * width + first + column],), skip_nan, short)
    for column in range(length):
        out[outer, first + column] = _result(totals[column], divisor)


@formula
def _sum_between(
    values: Array, start: int, first: int, end: int, reading: int, form: tuple[int, bool, bool]
) -> Any:
    """Of those values of the run at `start` whose places in it are from `first` to before `end`."""
    run, skip_nan, short = form
    wanted, places = (1 << min(max(end, 0), run)) - 1 >> max(first, 0) << max(first, 0), m.unrolled(run)
    if reading == AS_WORDS:
        return m.sum_bytes(values, start, run, wanted)
    own = m.load_run(values, start, run) if reading == AS_RUNS else tuple(values[start + i] for i in places)
    return _sum(
        tuple(_sum((own[i],), skip_nan, short) if wanted & 1 << i else 0 for i in places), False, True
    )


@formula
def _across(total: Any, group: int) -> Any:
    """The sum over a group of neighbouring lanes."""
    if group == 1:
        return total
    if m.is_complex(total):
        return m.cplx(_across(total.real, group), _across(total.imag, group))
    return _across(total + m.shuffle(total, m.lane() ^ group // 2), group // 2)


@team_kernel(exact=True)
def sum_rows(
    team: int,
    values: Array,
    out: Array,
    divisor: int | None,
    count: int,
    walk: tuple[int, int, int],
    form: tuple[int, bool, bool],
) -> None:
    """A group of lanes adds up each row of `count` values, with `depth` runs in flight in each lane.

    Runs start at multiples of their length whatever the row's, so those at its ends hold some of the next.
    """
    (group, depth, reading), (run, skip_nan, short) = walk, form
    row, place = team * (m.lanes() // group) + m.lane() // group, m.lane() & group - 1
    first, whole = min(row, len(out) - 1) * count, len(values) & -run
    end, total = min(first + count, whole), 0
    for start in range((first & -run) + place * run, end, depth * group * run):
        for turn in m.unrolled(depth):
            at, ahead = start + turn * group * run, first - start if turn == 0 else 0
            total += _sum_between(values, min(at, end - 1) & -run, ahead, end - at, reading, form)
    for i in range(max(first, whole) + place, first + count, group):
        total += _sum((values[i],), skip_nan, short)
    total = _across(total if m.is_complex(total) else m.double(total), group)
    if place == 0 and row < len(out):
        out[row] = _result(total, divisor)


@map_kernel(exact=True)
def sum_few(row: int, values: Array, out: Array, divisor: int | None, form: tuple[int, bool, bool]) -> None:
    """For rows so short that a thread must take several, to keep enough bytes in flight."""
    count, skip_nan, short = form
    total = _sum(tuple(values[row * count + i] for i in m.unrolled(count)), skip_nan, short)
    out[row] = _result(total if m.is_complex(total) else m.double(total), divisor)


@team_kernel
def sum_by_team(
    outer: int, inner: int, values: Array, out: Array, divisor: int | None, stride: int, skip_nan: bool
) -> None:
    """A team adds up each result: in one launch for small inputs, and as the last stage for large ones."""
    slab, total = values[outer], m.double(0.0)
    for i in range(m.lane(), slab.shape[0] // stride, m.lanes()):
        total += _term(slab[i * stride + inner], skip_nan)
    total = m.team_sum(total)
    if m.lane() == 0:
        out[outer, inner] = _result(total, divisor)

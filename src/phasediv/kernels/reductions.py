"""The two kernels that `mean` is built from. Both reduce the middle axis of (outer, count, inner).

Sums are kept in double precision, and every value has a fixed place in the order of additions, with no
atomics. When NaN is skipped a partial sum is complex, and its imaginary part counts the values in it.
A `divisor` of None asks for such partial sums; a number asks for the mean.
"""

from typing import Any

from phasediv.device import Array, formula, map_kernel, team_kernel
from phasediv.device import maths as m

ROWS_IN_FLIGHT = 8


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
    slab, width, first, skip_nan = values[outer], out.shape[1], tile * span, form[1]
    length = span if m.on_gpu() else min(span, width - first)
    totals = m.local(span, _term(slab[0], skip_nan))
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
            totals[column] += _term(slab[rows * width + first + column], skip_nan)
    for column in range(length):
        out[outer, first + column] = _result(totals[column], divisor)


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

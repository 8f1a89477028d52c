"""Compiled kernels against the same functions run by Python itself."""

import itertools
import re
from types import ModuleType, SimpleNamespace
from typing import NamedTuple

import numpy as np
import pytest

from phasediv import InputError, limits
from phasediv.device import Static, formula, map_kernel, resolve_device, team_kernel, to_host
from phasediv.device import maths as m

SCALE = 0.25
RNG = np.random.default_rng(0)


def run(on, kernel, grid, *arguments, **options):
    moved = [on.asarray(x.copy()) if isinstance(x, np.ndarray) else x for x in arguments]
    kernel.bind(on, grid, *moved, **options)()
    return [to_host(x) for x, given in zip(moved, arguments, strict=True) if isinstance(given, np.ndarray)]


def agrees_with_python(on, kernel, grid, *arguments, tolerance=2e-5, **options):
    found = run(on, kernel, grid, *arguments, **options)
    for point in itertools.product(*map(range, grid)):
        kernel.body(*point, *arguments)
    for got, expected in zip(found, (x for x in arguments if isinstance(x, np.ndarray)), strict=True):
        np.testing.assert_allclose(got, expected, rtol=tolerance, atol=tolerance)


def noise(*shape, dtype=np.float32):
    values = RNG.normal(size=shape) + 1j * RNG.normal(size=shape)
    return (values if np.dtype(dtype).kind == "c" else values.real).astype(dtype)


@formula
def first_above(row, level: float) -> tuple[int, float]:
    """Returns from inside two loops."""
    for start in range(0, row.shape[0], 4):
        for i in range(start, min(start + 4, len(row))):
            if row[i] > level:
                return i, row[i]
    return -1, 0


@formula
def mark(flags, i):
    if i % 3 == 0:
        return
    flags[i] = True


@map_kernel
def control_flow(i, table, out, counts, flags):
    where, value = first_above(table[i], 1.0)
    out[i, 0] = where + value * SCALE
    a, b, steps = 1, 2.5, 0
    while a < 50 and table[i, steps] > -1:
        a, b = a + b, a
        steps += 1
        if steps == 2:
            continue
        if steps > 5:
            break
        out[i, 1] += a
    total = 0
    for j in range(table.shape[1] - 1, -1, -(i % 3) - 1):
        total = total + (table[i, j] if not j % 2 or 2 < j < 6 else -j)
    out[i, 2] = total
    counts[i] = (i - 7) // 3 * 100 + (i - 7) % 3 + int(-table[i, 0] * 3) + abs(3 - i)
    mark(flags, i)
    if flags[i]:
        out[i, 3] = i / 2
    elif i == 0:
        out[i, 3] = max(i, 0.5, table[i, 1])
    else:
        out[i, 3] = table[i, 1] % 0.3 + m.floor(table[i, 2])


def test_control_flow(on):
    outputs = np.zeros((40, 4), np.float32), np.zeros(40, np.int32), np.zeros(40, bool)
    agrees_with_python(on, control_flow, (40,), noise(40, 9), *outputs)


@map_kernel
def complex_arithmetic(b, k, y, x, z, gain, small, out, shift):
    w = z[b, k, y, x]
    v = 1.0
    v *= w * m.conj(z[b, 0, y, x]) + shift
    v = v * v / (w + 3) - 2j * x + m.cplx(y, gain[k]) * small[x]
    out[b, k, y, x, 0] = -v + m.cis(gain[k] * x) + m.abs2(w) + abs(w) + w**3
    out[b, k, y, x, 1] = m.exp(w) + m.sqrt(w) + m.log(w) + 1 / w + w**0.3 + m.atan2(w.imag, w.real)
    z[b, k, y, x] += 0 if k == 0 else 1j


@pytest.mark.parametrize(("dtype", "tolerance"), [(np.complex64, 1e-4), (np.complex128, 1e-12)])
def test_complex_arithmetic(on, dtype, tolerance):
    z, gain = noise(2, 3, 5, 7, dtype=dtype), noise(3, dtype=np.finfo(dtype).dtype)
    small, out = np.arange(7, dtype=np.uint16), np.zeros((2, 3, 5, 7, 2), dtype)
    agrees_with_python(on, complex_arithmetic, z.shape, z, gain, small, out, 0.5 - 1j, tolerance=tolerance)


@map_kernel
def precisions(i, x, out, tiny):
    out[0] = (1 + tiny * (i + 1)) - 1
    out[1] = (m.double(x[0]) + 1e-10) - x[0]
    out[2] = (i + 16777217) / 1 - 16777216
    out[3] = m.isnan(x[1]) + 2 * m.isfinite(x[1]) + 4 * m.isfinite(m.inf * x[0]) + 8 * m.isfinite(x[0])
    out[4] = max(x[1], x[0])


def test_working_precision_follows_the_arrays(on):
    for dtype, expected in ((np.float32, [0, 1e-10, 0, 9, 1]), (np.float64, [1e-10, 1e-10, 1, 9, 1])):
        _, out = run(on, precisions, (1,), np.array([1, np.nan], dtype), np.ones(5, dtype), 1e-10)
        np.testing.assert_allclose(out, expected, rtol=1e-5)


@map_kernel
def exponentials(i, x, out):
    out[i] = m.exp(x[i])


def test_exp_is_good_to_the_last_bits(on):
    x = np.r_[RNG.uniform(-87, 88, 5000), RNG.normal(size=5000), 0, -200, -np.inf, 89, np.inf, np.nan]
    x, out = run(on, exponentials, x.shape, np.float32(x), np.zeros(len(x), np.float32), work=4)
    np.testing.assert_allclose(out[:-6], np.exp(x[:-6].astype(float)), rtol=3 * np.finfo(np.float32).eps)
    np.testing.assert_array_equal(out[-6:], [1, 0, 0, np.inf, np.inf, np.nan])


@map_kernel
def phasors(i, phase, out):
    out[i] = m.cis(phase[i])


@pytest.mark.parametrize(("dtype", "reach"), [(np.float32, 1e5), (np.float64, 1e12)])
def test_cis_is_good_to_the_last_bits(on, dtype, reach):
    phase = np.r_[RNG.uniform(-7, 7, 5000), RNG.uniform(-reach, reach, 5000), 1e30, np.nan, np.inf].astype(
        dtype
    )
    _, out = run(on, phasors, phase.shape, phase, np.zeros(len(phase), np.result_type(dtype, 1j)), work=4)
    assert np.abs(out[:-3] - np.exp(1j * phase[:-3].astype(float))).max() < 3 * np.finfo(dtype).eps
    assert abs(out[-3]) == pytest.approx(1)
    assert np.isnan(out[-2:]).all()


@formula
def norm(plane):
    total = 0.0
    for y, x in m.spread(plane.shape[0], plane.shape[1]):
        total += m.abs2(plane[y, x])
    return m.sqrt(m.team_sum(total))


@team_kernel
def statistics(b, k, z, out):
    reverse = m.scratch(40)
    low, high, total = m.inf, 0, 0.0
    for x in range(m.lane(), z.shape[3], m.lanes()):
        reverse[x] = z[b, k, 0, x].real
        low, high = min(low, reverse[x]), max(high, x)
    m.barrier()
    for x in range(m.lane(), z.shape[3], m.lanes()):
        total += reverse[z.shape[3] - 1 - x] * z[b, k, 1, x]
    for turn in range(2):
        results = m.team_sum(total * turn), m.team_min(low), m.team_max(high), norm(z[b, k])
    if m.lane() == m.lanes() - 1:
        out[b, k, 0], out[b, k, 1], out[b, k, 2], out[b, k, 3] = results


@pytest.mark.parametrize("lanes", [32, 64, 96, 1024])
def test_teams(on, lanes):
    z = noise(3, 2, 33, 37, dtype=np.complex64)
    agrees_with_python(on, statistics, (3, 2), z, np.zeros((3, 2, 4), np.complex64), lanes=lanes)


@team_kernel
def moments(b, values, out):
    totals = (0.0, 0.0, 0.0)
    for i in range(m.lane(), values.shape[1], m.lanes()):
        totals = tuple(totals[power] + values[b, i] ** (power + 1) for power in m.unrolled(3))
    for turn in range(2):
        sums = m.team_sums(tuple(total * turn for total in totals))
        for power in range(m.lanes() - 1 - m.lane(), 3, m.lanes()):
            out[b, power] = sums[power]


@pytest.mark.parametrize("lanes", [32, 96, 1024])
def test_many_sums_at_once(on, lanes):
    agrees_with_python(on, moments, (3,), abs(noise(3, 1500)), np.zeros((3, 3), np.float32), lanes=lanes)


class Line(NamedTuple):
    slope: object
    offset: float


@map_kernel
def specialised(i, line, out, terms, extra, transform, negate):
    sums = m.local(terms)
    for n in m.unrolled(terms):
        sums[n] = line.slope[i] * n + line.offset
    out[i] = transform(sums[terms - 1]) * (-1 if negate else 1)
    if extra is not None:
        out[i] += extra[i]


def test_arguments_that_are_compiled_in(on):
    slope, out = on.asarray(np.arange(3.0)), on.zeros(3, float)
    specialised.bind(on, (3,), Line(slope, 1.0), out, Static(3), None, m.abs2, True)()
    np.testing.assert_array_equal(to_host(out), [-1, -9, -25])
    specialised.bind(on, (3,), Line(slope, 1.0), out, Static(2), slope, m.conj, False)()
    np.testing.assert_array_equal(to_host(out), [1, 3, 5])


@map_kernel
def twice(i, source, target):
    target[i] = source[i] + 1
    target[i] = source[i] + 1


def test_one_array_may_be_passed_twice(on):
    values = on.zeros(100, np.float32)
    twice.bind(on, (100,), values, values)()
    assert (to_host(values) == 2).all()


@map_kernel(exact=True)
def compensated(i, values, out):
    total = lost = 0.0
    for j in range(values.shape[0]):
        term = values[j] - lost
        before = total
        total += term
        lost = (total - before) - term
    out[i] = total


def test_exact_kernels_keep_their_order(on):
    _, out = run(on, compensated, (1,), np.full(100_000, 0.1, np.float32), np.zeros(1, np.float32))
    assert out[0] == np.float32(10_000)


@team_kernel
def power(b, z, out):
    out[b] = norm(z[b])


@pytest.mark.skipif("avx" not in str(np.show_config("dicts")).lower(), reason="reads x86 assembly")
def test_cpu_loops_are_vectorised():
    z, real = noise(4, 4, 4, dtype=np.complex64), noise(4)
    assert re.search(r"fmadd\d+ps", phasors.assembly((4,), real, z.ravel()))
    assert re.search(r"(add|fmadd\d+)ps.*[yz]mm", power.assembly((4,), z, real))


def test_bounds_are_checked_on_request(monkeypatch):
    monkeypatch.setenv("PHASEDIV_CHECK_BOUNDS", "1")
    step = twice.bind(resolve_device("cpu"), (5,), noise(4), noise(5))
    with pytest.raises(IndexError, match=r"test_language.py:\d+: source\[i\]"):
        step()


def _list(i, a):
    a[i] = [1, 2][0]


def _complex_into_real(i, a):
    a[i] = 1j


def _float_index(i, a):
    a[i / 2] = 1


def _negative_index(i, a):
    a[i] = a[-1]


def _team_in_a_map(i, a):
    a[i] = m.team_sum(a[i])


def _library(i, a):
    a[i] = np.linalg.norm(a)


@pytest.mark.parametrize(
    "body", [_list, _complex_into_real, _float_index, _negative_index, _team_in_a_map, _library]
)
def test_an_unsupported_line_is_pointed_at(body):
    line = body.__code__.co_firstlineno + 1
    with pytest.raises(InputError, match=rf"test_language.py:{line}: .*, in `a\["):
        map_kernel(body).bind(resolve_device("cpu"), (4,), noise(4))


def test_unsuitable_arguments_are_refused(on):
    values = on.zeros(8, np.float32)
    with pytest.raises(InputError, match="contiguous"):
        twice.bind(on, (4,), values[::2], values)
    with pytest.raises(InputError, match="cannot take str"):
        twice.bind(on, (4,), "values", values)


def test_the_cache_notices_whatever_a_kernel_reads_from_outside(monkeypatch):
    def result(offset, options):
        def body(i, out):
            out[i] = first_above(out, -1.0)[1] + SCALE + offset + options.extra + limits.MIN_SIDE

        return run(resolve_device("cpu"), map_kernel(body), (1,), np.zeros(1))[0][0]

    def replacement(row, level):
        return 0, 100

    module = ModuleType("options")
    module.extra = 0
    base = result(0, module)
    assert result(1, module) == base + 1
    assert [result(0, SimpleNamespace(extra=extra)) for extra in (2, 3)] == [base + 2, base + 3]
    monkeypatch.setattr(limits, "MIN_SIDE", limits.MIN_SIDE + 4)
    assert result(0, module) == base + 4
    monkeypatch.setitem(globals(), "SCALE", SCALE + 1)
    assert result(0, module) == base + 5
    monkeypatch.setitem(globals(), "first_above", replacement)
    assert result(0, module) == base + 105


@map_kernel
def within_square(y, x, radius, out):
    down, across = y - 2 * radius, x - 2 * radius
    out[y, x] = 0.0 if max(abs(down), abs(across)) > radius else 1.0


@map_kernel
def nested_sizes(i, a, b, c, out):
    out[i, 0] = max(abs(a[i]), abs(b[i]))
    out[i, 1] = min(abs(c[i]), a[i], b[i])


def test_sizes_of_integers_inside_max_and_min(on):
    agrees_with_python(on, within_square, (13, 13), 3, np.zeros((13, 13), np.float32))
    a, b, c = np.random.default_rng(0).integers(-9, 10, (3, 200), np.int32)
    agrees_with_python(on, nested_sizes, (200,), a, b, c, np.zeros((200, 2), np.int32))

"""Transfers, transforms, graphs and streams."""

import gc
import pickle
import subprocess
import sys
import threading
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest

from phasediv import DeviceError, InputError
from phasediv.device import device_of, is_gpu_array, map_kernel, resolve_device, to_host
from phasediv.device.choice import gpu_problem
from phasediv.device.compiler.drivers import magic
from phasediv.device.schedule import Access, declare, predecessors

VALUES = np.arange(24).reshape(2, 3, 4)


@map_kernel
def scale(i, values, factor):
    values[i] *= factor


def scaling(on, array, factor):
    return scale.bind(on, (array.size,), array.reshape(-1), factor)


def images(*shape):
    rng = np.random.default_rng(1)
    return (rng.normal(size=shape) + 1j * rng.normal(size=shape)).astype(np.complex64)


@pytest.mark.parametrize("dtype", [None, np.float32])
@pytest.mark.parametrize(
    "source",
    [
        VALUES.astype(">i2"),
        VALUES.astype(">f8").T,
        VALUES[::-1, :, ::2],
        np.broadcast_to(2.0, (2, 3)),
        VALUES[:0],
    ],
)
def test_any_layout_goes_there_and_back(on, source, dtype):
    array = on.asarray(source, dtype)
    assert array.flags.c_contiguous
    assert array.dtype == (dtype or source.dtype.newbyteorder("="))
    assert device_of(array) is on
    assert is_gpu_array(array) == (on.name == "gpu")
    assert on.asarray(array) is array
    np.testing.assert_array_equal(to_host(array), source)


def test_copy_into_casts_and_broadcasts(on):
    target, host = on.zeros((2, 3, 4), np.float32), np.zeros((4, 3, 2))
    on.copy_into(target, VALUES.astype(">u2"))
    on.copy_into(target[:, 0], [1.5, 2, 3, 4])
    on.copy_into(target[0, 1], on.asarray(VALUES[1, 1]))
    on.copy_into(host.T, target)
    expected = VALUES.astype(float)
    expected[:, 0], expected[0, 1] = [1.5, 2, 3, 4], VALUES[1, 1]
    np.testing.assert_array_equal(host.T, expected)


@pytest.mark.parametrize("shape", [(16, 16), (3, 2, 20, 31), (2, 131, 257)])
def test_transforms_are_in_place_and_unnormalised(on, shape):
    source = images(*shape)
    array, pixels = on.asarray(source.copy()), shape[-1] * shape[-2]
    on.bind_fft(array, inverse=False)()
    np.testing.assert_allclose(to_host(array), np.fft.fft2(source), atol=1e-5 * pixels**0.5)
    on.bind_fft(array, inverse=True)()
    np.testing.assert_allclose(to_host(array) / pixels, source, atol=1e-5)


@pytest.mark.parametrize("dtype", [np.complex64, np.complex128])
@pytest.mark.parametrize("vector_bytes", [16, 32, 64])
def test_the_cpus_transform_suits_every_side_and_width_of_vector(monkeypatch, dtype, vector_bytes):
    monkeypatch.setattr("phasediv.device.cpu_fft.vector_bytes", lambda: vector_bytes)
    sides = [*range(1, 65), 75, 81, 96, 100, 125, 128, 250, 256, 360, 1024, 1080, 2048, 4096, 4320]
    for shape in [*((2, side, 36) for side in sides), *((2, 18, side) for side in sides), (0, 8, 8)]:
        source = images(*shape).astype(complex)
        for inverse, expected in enumerate([np.fft.fft2(source), np.fft.ifft2(source, norm="forward")]):
            padded = np.full(source.size + 64, 7, dtype)
            array = padded[32:-32].reshape(shape)
            array[...] = source
            resolve_device("cpu").bind_fft(array, bool(inverse), threads=1 + shape[1] % 3)()
            assert np.linalg.norm(array - expected) <= 4 * np.finfo(dtype).eps * np.linalg.norm(expected), (
                shape
            )
            assert (padded[:32] == 7).all() and (padded[-32:] == 7).all()


@pytest.mark.parametrize("shape", [(1, 48, 48), (9, 60, 60), (2, 40, 75), (2, 28, 28)])
def test_a_transform_may_pass_over_dark_rows(on, shape):
    source, lit = images(*shape), range(9, 26)
    dark = source * np.isin(np.arange(shape[1]), lit)[:, None]
    forward, back = on.asarray(dark.copy()), on.asarray(source.copy())
    on.bind_fft(forward, False, 2, lit)()
    on.bind_fft(back, True, 2, lit)()
    np.testing.assert_allclose(to_host(forward), np.fft.fft2(dark), atol=1e-4)
    np.testing.assert_allclose(to_host(back)[:, lit], np.fft.ifft2(source, norm="forward")[:, lit], atol=1e-4)


def test_a_cpu_graph_never_returns_to_the_interpreter_between_its_steps():
    """Each return takes the interpreter lock, for which the threads of a batch would queue."""

    def events(repeats):
        cpu, seen = resolve_device("cpu"), []
        graph = cpu.record([round_trip(cpu, images(2, 40, 48))[0]] * repeats)
        sys.settrace(lambda frame, *_: seen.append(frame) or sys.gettrace())
        try:
            graph()
        finally:
            sys.settrace(None)
        return len(seen)

    assert events(1) == events(10) < 10


def test_threads_that_share_a_cpu_graph_keep_its_order_and_end_with_it():
    """A pass over the columns needs every part of the pass over the rows."""
    cpu, threads, start = resolve_device("cpu"), threading.active_count(), images(1, 1024, 1024)
    alone, shared = cpu.asarray(start.copy()), cpu.asarray(start.copy())
    for array, count in ((alone, 1), (shared, 5)):
        cpu.record([cpu.bind_fft(array, False, threads=count)] * 4)()
    np.testing.assert_array_equal(shared, alone)
    np.testing.assert_allclose(shared / 1024**4, start, atol=1e-4)
    assert threading.active_count() == threads


def test_a_graph_keeps_the_order_of_compiled_and_other_steps():
    cpu, array, seen = resolve_device("cpu"), np.ones(3, np.float32), []
    cpu.record([scaling(cpu, array, 2.0), lambda: seen.append(array[0]), scaling(cpu, array, 3.0)] * 2)()
    assert [*seen, array[0]] == [2, 12, 36]


def round_trip(on, source):
    """A graph, with two branches and other graphs inside it, that is the only owner of its buffers."""
    given = on.asarray(source)
    first, second = (on.empty(source.shape, source.dtype) for _ in range(2))
    results = [on.pinned(source.shape, source.dtype) for _ in range(2)]

    def branch(array, result, factor):
        inner = on.record([on.bind_fft(array, False), scaling(on, array, factor / source[0].size)])
        return [on.bind_copy(array, given), inner, on.bind_fft(array, True), on.bind_copy(result, array)]

    return on.record(branch(first, results[0], 2) + branch(second, results[1], 3)), results


def test_a_graph_outlives_every_cache(on):
    source = images(4, 40, 48)
    graph, results = round_trip(on, source)
    gc.collect()
    if on.name == "gpu":
        on.plans.clear()
        on.xp.fft.config.get_plan_cache().clear()
        on.xp.get_default_memory_pool().free_all_blocks()
    litter = [on.zeros(source.shape, source.dtype) for _ in range(8)]
    for _ in range(3):
        graph()
    on.synchronize()
    np.testing.assert_allclose(results, [2 * source, 3 * source], atol=1e-4)
    assert not any(to_host(array).any() for array in litter)


def touching(reads=(), writes=()):
    spans = [Access(*span, False) for span in reads] + [Access(*span, True) for span in writes]
    return declare(lambda: None, spans)


def test_a_step_waits_only_for_those_whose_memory_it_shares():
    a, b, across = (0, 8), (8, 16), (4, 12)
    steps = [
        touching(writes=[a]),
        touching(writes=[b]),
        touching(reads=[a]),
        touching(reads=[across]),
        touching(writes=[a]),
        touching(writes=[(4, 4)]),
        lambda: None,
        touching(reads=[b]),
    ]
    assert predecessors(steps) == [[], [], [0], [1, 0], [3, 2], [], [4], [6]]


@map_kernel
def _add(i, first, second, unused, out):
    out[i] = first[i] + second[len(second) - 1 - i] + len(unused)


def test_a_kernel_declares_the_arrays_whose_values_it_uses():
    first, second, unused, out = np.zeros((4, 5), np.float32)
    found = _add.bind(resolve_device("cpu"), (5,), first, second, unused, out).accesses
    assert found == tuple(Access(x.ctypes.data, x.ctypes.data + 20, x is out) for x in (first, second, out))


@pytest.mark.parametrize("length", [40, 300_000])
def test_a_graph_of_tangled_steps_acts_as_if_in_turn(on, length):
    rng = np.random.default_rng(0)
    expected = rng.integers(9, size=(8, length), dtype=np.int32)
    arrays, picks = on.asarray(expected.copy()), [rng.permutation(8)[:3] for _ in range(60)]
    graph = on.record(
        _add.bind(on, (length,), arrays[a], arrays[b], arrays[:0], arrays[c]) for a, b, c in picks
    )
    for _ in range(5):
        graph()
        for a, b, c in picks:
            expected[c] = expected[a] + expected[b, ::-1]
    np.testing.assert_array_equal(to_host(arrays), expected)


@map_kernel
def _count_down(i, count):
    count[i] -= 1


def test_a_graph_repeats_steps_until_their_count_is_zero(gpu):
    array, count, start = gpu.asarray(np.ones(3, np.float32)), gpu.zeros(1, np.int32), gpu.pinned(1, np.int32)
    loop = gpu.repeat([scaling(gpu, array, 2.0), _count_down.bind(gpu, (1,), count)], count)
    if loop is None:
        pytest.skip("this driver cannot loop")
    graph = gpu.record([gpu.bind_copy(count, start), loop, scaling(gpu, array, -1.0)])
    for turns, expected in ((3, -8), (0, 16), (2, -64)):
        start[0] = turns
        graph()
        assert (to_host(array) == expected).all()


def test_no_load_comes_before_the_wait_for_earlier_kernels():
    pytest.importorskip("cupy")
    code = _add.ptx((5,), *np.zeros((4, 5), np.float32))
    assert code.index("griddepcontrol.wait") < code.index("bra") < code.index("ld.global")


def test_threads_record_and_replay_side_by_side(on):
    source = images(8, 64, 64)

    def work(factor):
        for _ in range(10):
            with on.stream():
                graph, results = round_trip(on, source * factor)
                graph()
                on.synchronize()
            np.testing.assert_allclose(results[1], 3 * factor * source, atol=1e-3)

    with ThreadPoolExecutor(4) as pool:
        list(pool.map(work, range(1, 5)))


def test_a_step_runs_in_a_fresh_thread(on):
    array = on.asarray(np.ones(5, np.float32))
    with ThreadPoolExecutor(1) as pool:
        pool.submit(scaling(on, array, 2.0)).result()
    assert (to_host(array) == 2).all()


def test_a_stream_is_ordered_with_its_creator(on):
    array = on.asarray(np.ones(1 << 22, np.float32))
    slow = on.record([scaling(on, array, factor) for factor in (2.0, 0.5) * 20] + [scaling(on, array, 3.0)])
    slow()
    with on.stream():
        slow()
    assert (to_host(array) == 9).all()


def test_a_stream_that_was_dropped_in_a_cycle_serves_its_next_user(gpu):
    """A traceback makes such a cycle."""
    cycle = [gpu.stream()]
    cycle.append(cycle)
    del cycle
    gc.collect()
    with gpu.stream():
        ones = gpu.xp.ones(4)
    assert to_host(ones).sum() == 4


def test_division_by_multiplication_is_exact():
    rng = np.random.default_rng(2)
    for divisor in [1, 2, 3, 7, 256, 641, 2**31 - 1, *map(int, rng.integers(1, 2**20, 200))]:
        _, multiplier, shift = magic(divisor)
        numbers = np.r_[rng.integers(0, 2**31, 500), 2**31 - 1, divisor - 1, divisor]
        assert (((numbers * (multiplier % 2**32) >> 32) + numbers) >> shift == numbers // divisor).all()


def test_a_device_travels_to_another_process_by_name(on):
    assert pickle.loads(pickle.dumps(on)) is on


def test_choosing_a_device():
    assert resolve_device("auto").name == ("cpu" if gpu_problem() else "gpu")
    with pytest.raises(InputError, match="'cuda'"):
        resolve_device("cuda")


@pytest.mark.skipif(not gpu_problem(), reason="there is a GPU")
def test_asking_for_a_missing_gpu_says_what_to_do():
    with pytest.raises(DeviceError, match=r"pip install '\.\[cuda12\]'|nvidia-smi"):
        resolve_device("gpu")


SCRIPT = """
import sys, numpy as np
from phasediv.device import map_kernel, resolve_device
from phasediv.device.compiler import for_cpu
optimised, compiled = for_cpu._optimised, []
for_cpu._optimised = lambda *given: compiled.append(given) or optimised(*given)
@map_kernel
def fill(i, out):
    out[i] = {}
out = np.zeros(3)
fill.bind(resolve_device("cpu"), (3,), out)()
print(out.sum(), bool(compiled), "cupy" in sys.modules)
"""


def test_the_disk_cache_spares_a_second_process_the_compiler(tmp_path, monkeypatch):
    monkeypatch.setenv("PHASEDIV_CACHE", str(tmp_path / "cache"))

    def run(value):
        (tmp_path / "script.py").write_text(SCRIPT.format(value))
        return subprocess.check_output([sys.executable, tmp_path / "script.py"], text=True).split()

    assert run(1) == ["3.0", "True", "False"]
    assert run(1) == ["3.0", "False", "False"]
    assert run(2) == ["6.0", "True", "False"]

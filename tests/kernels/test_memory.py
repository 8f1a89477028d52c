"""Transfers, ownership, budgets, other libraries' arrays and other streams."""

import gc
import os
import subprocess
import sys
import tracemalloc
import weakref

import numpy as np
import pytest
from support.arrays import noise

from phasediv import DeviceError, InputError, kernels
from phasediv.device import map_kernel, to_host

MB = 2**20


def test_typed_transfers(on):
    counts = np.arange(12, dtype=">u2").reshape(3, 4).T
    with kernels.upload(counts, np.float32, on) as cube, kernels.allocate(4, np.float32, on) as means:
        assert kernels.mean(cube, 1, out=means) is means
        np.testing.assert_array_equal(kernels.download(means, float), counts.mean(1), strict=True)
    for source, dtype in ((np.ones(2), np.int32), (np.ones(2, complex), float), (np.ones(2, int), np.uint8)):
        with pytest.raises(InputError, match="could lose"):
            kernels.upload(source, dtype, on)


def test_transfers_are_copies(on):
    source = np.ones(4)
    buffer = kernels.upload(source, device=on)
    source[:] = kernels.download(buffer)[:] = 2
    assert kernels.download(buffer).tolist() == [1] * 4


def test_memory_returns_with_the_owner_or_the_block(on):
    with kernels.budget(64 * MB, on) as usage:
        buffer = kernels.allocate(MB, np.uint8, on)
        assert usage.used_bytes() >= MB
        del buffer
        assert usage.used_bytes() == 0
        with pytest.raises(ZeroDivisionError), kernels.allocate(MB, np.uint8, on) as buffer:
            kernels.mean(buffer, 0)
            _ = 1 / 0
        assert usage.used_bytes() == 0
    with pytest.raises(InputError, match="released"):
        kernels.mean(buffer, 0)


def test_a_budget_refuses_and_the_process_carries_on(on):
    cube = on.asarray(np.ones((2, 3 * MB), np.float32))
    with kernels.budget(8 * MB, on):
        assert on.free_memory() == 8 * MB
        with pytest.raises(DeviceError, match="raise the budget"):
            kernels.mean(cube, 0)
        assert to_host(kernels.mean(cube, 1)).tolist() == [1, 1]
    assert kernels.mean(cube, 0).shape == (3 * MB,)
    with pytest.raises(InputError, match="number of bytes"):
        kernels.budget("2 GB")


def test_ten_thousand_calls_leave_memory_flat(on):
    cube, spectra = on.asarray(noise((200, 30), np.float32)), on.asarray(noise((2, 8, 8), np.complex64))

    def calls(count):
        for _ in range(count):
            kernels.mean(cube, 0), kernels.cross_spectra(spectra, spectra)
        gc.collect()
        return tracemalloc.get_traced_memory()[0]

    calls(1)
    tracemalloc.start()
    try:
        with kernels.budget(MB, on) as usage:
            before, after = calls(100), calls(5000)
            assert usage.used_bytes() == 0
    finally:
        tracemalloc.stop()
    assert after - before < 20_000


def test_a_call_keeps_no_array_alive(on):
    cube = on.asarray(np.ones((4, 4)))
    kernels.mean(cube, 0)
    reference = weakref.ref(cube)
    del cube
    assert reference() is None


def test_many_shapes_of_transform_under_a_small_budget(gpu):
    with kernels.budget(48 * MB, gpu) as usage:
        for extra in range(80):
            gpu.bind_fft(gpu.zeros((2 + extra % 40, 131, 257 + extra // 40), np.complex64), False)()
            assert usage.used_bytes() == gpu.plans.idle_bytes()
        with pytest.raises(DeviceError, match="out of memory"):
            gpu.empty(49 * MB, np.uint8)
        gpu.empty(47 * MB, np.uint8)


def test_running_out_of_real_memory(gpu):
    with pytest.raises(DeviceError, match=r"out of memory.*smaller batch"):
        kernels.allocate(2**42, np.uint8, gpu)
    assert to_host(kernels.mean(gpu.asarray([1.0, 3.0]), 0)) == 2


@map_kernel
def slowly_fill(i, values, value, turns):
    x = value + 1.0
    for _ in range(turns):
        x = (x + value) / 2
    values[i] = x


def test_a_cupy_array_being_written_on_another_stream(gpu):
    values = gpu.zeros(4096, np.float32)
    fill, side = slowly_fill.bind(gpu, (4096,), values, 7.0, 5_000_000), gpu.xp.cuda.Stream(non_blocking=True)
    for read in (lambda: kernels.mean(values, 0), lambda: gpu.asarray(values, float)[0]):
        read()
        values.fill(0)
        gpu.synchronize()
        with side:
            fill()
        assert read().get() == 7


def test_an_array_is_not_reused_by_its_stream_while_a_call_reads_it(gpu):
    side, delay = gpu.xp.cuda.Stream(non_blocking=True), gpu.zeros(1, np.float32)
    stall = slowly_fill.bind(gpu, (1,), delay, 0.0, 5_000_000)
    for _ in range(3):
        with side:
            values = gpu.xp.ones(4096, np.float32)
        stall()
        result = kernels.mean(values, 0)
        del values
        with side:
            gpu.xp.full(4096, 5, np.float32)
        assert result.get() == 1


def test_pytorch(gpu):
    torch = pytest.importorskip("torch")
    tensor, out = torch.zeros((64, 50), device="cuda", requires_grad=True), torch.zeros(50, device="cuda")
    assert gpu.asarray(tensor).data.ptr == tensor.data_ptr()
    side = torch.cuda.Stream()
    for value, inside in ((1, False), (2, False), (3, True)):
        with torch.cuda.stream(side), torch.no_grad():
            torch.cuda._sleep(20_000_000)
            tensor.fill_(value)
        with torch.cuda.stream(side if inside else None):
            assert kernels.mean(tensor, 0, out=out) is out
            assert out.tolist() == [value] * 50
    spectra = torch.full((2, 4, 4), 1j, device="cuda")
    assert (to_host(kernels.cross_spectra(spectra, spectra.conj())[0]) == -2).all()
    assert kernels.mean(tensor.T.detach().cpu(), 1).tolist() == [3] * 50


def test_jax(gpu, monkeypatch):
    monkeypatch.setenv("XLA_PYTHON_CLIENT_PREALLOCATE", "false")
    jnp = pytest.importorskip("jax.numpy")
    array = jnp.arange(12.0).reshape(3, 4) * 2
    assert gpu.asarray(array).data.ptr == array.unsafe_buffer_pointer()
    assert to_host(kernels.mean(array, 1)).tolist() == [3, 11, 19]
    with pytest.raises(InputError, match="writable"):
        kernels.mean(array, 1, out=jnp.zeros(3))


def test_cuda_errors_say_what_to_do():
    cupy = pytest.importorskip("cupy")
    from phasediv.device.cuda_errors import explain

    assert "restart the process" in str(explain(cupy.cuda.runtime.CUDARuntimeError(700)))
    assert "update it" in str(explain(cupy.cuda.runtime.CUDARuntimeError(35)))


def test_a_user_may_record_a_kernel_in_a_graph_of_their_own(gpu):
    values, out = gpu.zeros((200, 3), np.float32), gpu.zeros(3, np.float32)
    for _ in range(50):
        kernels.mean(values, 0, out)
    with gpu.xp.cuda.Stream() as stream:
        stream.begin_capture()
        kernels.mean(values, 0, out)
        graph = stream.end_capture()
    values.fill(4)
    graph.launch()
    assert to_host(out).tolist() == [4, 4, 4]


def test_a_pinned_array_may_be_changed_once_upload_returns(gpu):
    source, delay = gpu.pinned(4096, np.float32), gpu.zeros(1, np.float32)
    source[:] = 1
    slowly_fill.bind(gpu, (1,), delay, 0.0, 5_000_000)()
    buffer = kernels.upload(source, device=gpu)
    source[:] = 2
    assert (kernels.download(buffer) == 1).all()


@pytest.mark.parametrize("non_blocking", [True, False])
def test_an_array_may_die_during_another_librarys_capture(gpu, non_blocking):
    runtime, delay = gpu.xp.cuda.runtime, gpu.zeros(1, np.float32)
    values, target = gpu.xp.ones(4096, np.float32), gpu.xp.ones(4, np.float32)
    gpu.synchronize()  # a non-blocking stream would not wait for the ones
    slowly_fill.bind(gpu, (1,), delay, 0.0, 5_000_000)()
    result = kernels.mean(values, 0)
    foreign = gpu.xp.cuda.Stream(non_blocking=non_blocking)  # never CuPy's current stream
    foreign.begin_capture(runtime.streamCaptureModeGlobal)
    runtime.memsetAsync(target.data.ptr, 0, target.nbytes, foreign.ptr)
    del values
    foreign.end_capture().launch(foreign)
    foreign.synchronize()
    assert result.get() == 1 and not target.any()


def test_an_array_may_die_while_another_gpu_is_current(gpu):
    if gpu.xp.cuda.runtime.getDeviceCount() < 2:
        pytest.skip("one GPU")
    side, delay = gpu.xp.cuda.Stream(non_blocking=True), gpu.zeros(1, np.float32)
    with side:
        values = gpu.xp.ones(4096, np.float32)
    slowly_fill.bind(gpu, (1,), delay, 0.0, 5_000_000)()
    result = kernels.mean(values, 0)
    with gpu.xp.cuda.Device(1 - min(gpu.index, 1)) as other:
        del values
        assert gpu.xp.cuda.runtime.getDevice() == other.id
    with side:
        gpu.xp.full(4096, 5, np.float32)
    assert result.get() == 1


def test_the_order_holds_on_per_thread_default_streams(gpu):
    chosen = ["-k", "being_written_on_another_stream or not_reused_by_its_stream"]
    env = os.environ | {"CUPY_CUDA_PER_THREAD_DEFAULT_STREAM": "1"}
    done = subprocess.run([sys.executable, "-m", "pytest", __file__, *chosen], env=env, capture_output=True)
    assert b" 2 passed" in done.stdout, done.stdout.decode()

"""Batches: independent answers, within a memory budget, from any number of threads."""

import gc
import threading
import tracemalloc
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager

import numpy as np
import pytest
from support import imaging
from support.trials import DEFOCUS, PLANES, assert_identical, distance, observe, star, trials

from phasediv import InputError, Optics, Sensor, release_plans, restore, solve, solve_burst
from phasediv.device import resolve_device

MIB = 2**20


def assert_alike(first, second):
    """A batch's size may change the FFT's rounding, and nothing more."""
    assert distance(first, second).max() < 1e-3
    np.testing.assert_array_equal(first.flags, second.flags)
    np.testing.assert_allclose(first.sigma, second.sigma, rtol=1e-2)
    np.testing.assert_allclose(first.image, second.image, atol=2e-3 * second.image.max())


@contextmanager
def traced():
    """Yields a function that gives the host's (present, peak) bytes."""
    release_plans()
    gc.collect()
    tracemalloc.start()
    try:
        yield tracemalloc.get_traced_memory
    finally:
        tracemalloc.stop()


def bytes_of(result):
    return sum(value.nbytes for value in vars(result).values() if isinstance(value, np.ndarray))


@pytest.mark.parametrize(
    ("scene", "take", "diversity"), [("extended", observe, DEFOCUS), ("point", star, PLANES)]
)
def test_an_answer_does_not_depend_on_the_rest_of_the_batch(device, scene, take, diversity):
    good, hard = trials(3, take=take)[0], trials(1, take=take, rms=1.3)[0][0]
    batch = [hard, good[0], np.zeros_like(hard), good[1] * 1e15, np.full_like(hard, np.inf), good[2]]
    together = solve(batch, Optics(), diversity, scene=scene, device=device)
    for index in (0, 1, 3, 5):
        assert_alike(together[index], solve(batch[index], Optics(), diversity, scene=scene, device=device))


def test_a_call_gives_the_same_bits_every_time(device):
    images = trials(6)[0]
    first = solve(images, Optics(), DEFOCUS, device=device)
    solve(images[::-1] * 3, Optics(), DEFOCUS, start=np.ones(18), device=device)
    assert_identical(first, solve(images, Optics(), DEFOCUS, device=device))
    release_plans()
    assert_identical(first, solve(images, Optics(), DEFOCUS, device=device))


@pytest.mark.parametrize("memory", [60 * MIB, 80 * MIB])
def test_chunks_give_the_answers_of_one_batch_and_report_progress(device, memory):
    images, truth = (np.resize(array, (13, *array.shape[1:])) for array in trials(6))
    mask = np.zeros(images.shape, bool)
    mask[np.arange(13), 0, 30, 20 + np.arange(13)] = True
    options, calls = {"mask": mask, "start": truth, "device": device}, []
    chunked = solve(images, Optics(), DEFOCUS, memory=memory, progress=lambda *c: calls.append(c), **options)
    assert_alike(chunked, solve(images, Optics(), DEFOCUS, **options))
    done, totals = np.transpose(calls)
    assert len(calls) > 1
    assert (np.diff(done) > 0).all()
    assert done[-1] == 13
    assert (totals == 13).all()


def test_bursts_and_restorations_are_chunked_too(device):
    truth = imaging.draw_wavefront(frames=3)
    images, calls = np.array([observe(truth, seed=seed) for seed in range(3)] * 2), []
    options = {"memory": 64 * MIB, "progress": lambda *call: calls.append(call), "device": device}
    whole = solve_burst(images, Optics(), DEFOCUS, device=device)
    assert_alike(solve_burst(images, Optics(), DEFOCUS, **options), whole)
    restored = restore(images, Optics(), DEFOCUS, whole, **options)
    assert (restored - whole.image).std() < 0.03 * whole.image.std()
    assert len(calls) > 2
    assert calls.count((6, 6)) == 2


def test_a_single_problem_reports_progress(device):
    calls = []
    solve(trials(2)[0][0], Optics(), DEFOCUS, progress=lambda *call: calls.append(call), device=device)
    assert calls == [(1, 1)]


def test_an_interrupt_stops_the_batch_and_leaves_the_solver_usable(device):
    images, calls, threads = np.resize(trials(6)[0], (48, 2, 64, 64)), [], threading.active_count()

    def interrupt(done, total):
        calls.append(done)
        raise KeyboardInterrupt

    before = solve(images[:6], Optics(), DEFOCUS, memory=60 * MIB, device=device)
    with pytest.raises(KeyboardInterrupt):
        solve(images, Optics(), DEFOCUS, memory=60 * MIB, progress=interrupt, device=device)
    assert max(calls) < 24
    assert threading.active_count() == threads
    assert_identical(before, solve(images[:6], Optics(), DEFOCUS, memory=60 * MIB, device=device))


def test_peak_host_memory_is_the_results_and_the_budget():
    """The input is big-endian and not contiguous, so a whole copy of it would show."""
    images = np.resize(trials(6)[0], (6, 16, 2, 64, 64)).astype(">f8").swapaxes(0, 1)
    options = {"memory": 4 * MIB, "fixed": "all", "image": False, "device": "cpu"}
    solve(images[0], Optics(), DEFOCUS, **options)
    with traced() as memory:
        result = solve(images, Optics(), DEFOCUS, **options)
        assert memory()[1] < bytes_of(result) + 5 * MIB < images.nbytes


def test_the_budget_holds_when_the_finest_terms_are_fitted():
    images, options = trials(2, last=66, photons=1e5)[0], {"memory": 60 * MIB, "device": "cpu"}
    solve(images[..., :60, :60], Optics(), DEFOCUS, **options)
    with traced() as memory:
        result = solve(images, Optics(), DEFOCUS, **options)
        assert memory()[1] < bytes_of(result) + 61 * MIB
    assert result.instrument["fine_modes"].value[:, -1].any()


def test_gpu_memory_stays_within_the_budget(gpu):
    images = np.resize(trials(6)[0], (512, 2, 64, 64))
    release_plans()
    gc.collect()
    pool = gpu.xp.get_default_memory_pool()
    before, seen = pool.used_bytes(), []
    solve(images, Optics(), DEFOCUS, memory=96 * MIB, progress=lambda *_: seen.append(pool.used_bytes()))
    assert 0 < max(seen) - before <= 96 * MIB


def test_many_shapes_in_turn_stay_within_the_budget(device):
    images, truth = trials(1, size=(131, 257))
    solve(images[..., :64, :64], Optics(), DEFOCUS, device=device)
    with traced() as memory:
        for rows, columns in [(131, 257), (97, 131), (128, 101), (83, 211), (113, 113), (131, 190)]:
            crops = np.broadcast_to(images[..., :rows, :columns], (3, 2, rows, columns))
            result = solve(crops, Optics(), DEFOCUS, memory=72 * MIB, image=False, device=device)
            assert distance(result, truth).max() < 0.15
            gc.collect()
            assert memory()[0] < 74 * MIB
        release_plans()
        gc.collect()
        assert memory()[0] < 2 * MIB


def test_the_solver_is_usable_after_running_out_of_memory(device):
    images = trials(2)[0]
    before = solve(images, Optics(), DEFOCUS, device=device)
    huge = np.broadcast_to(np.float32(0), (2, 4096, 4096))
    with resolve_device(device).budget(64 * MIB), pytest.raises(InputError, match=r"needs .* MiB"):
        solve(huge, Optics(), DEFOCUS, device=device)
    assert_identical(before, solve(images, Optics(), DEFOCUS, device=device))


def test_threads_may_solve_at_once(device):
    jobs = [*trials(4)[0], *trials(2, size=65)[0], trials(6)[0]] * 2

    def run(images):
        return solve(images, Optics(), DEFOCUS, device=device)

    release_plans()
    with ThreadPoolExecutor(4) as threads:
        results = list(threads.map(run, jobs))
    for images, result in zip(jobs, results, strict=True):
        assert_identical(run(images), result)


def test_a_strong_wavefront_is_solved_in_its_place_among_others(device):
    """At 2.2 rad the blur is wider than the usual grids and window allow for."""
    truth = np.array([imaging.draw_wavefront(21, rms, seed) for seed, rms in enumerate([0.5, 2.2, 0.5, 2.2])])
    images = np.array([observe(each, size=160, reach=48, seed=seed) for seed, each in enumerate(truth)])
    optics, calls = Optics(2.0), []
    result = solve(
        images.reshape(2, 2, 2, 160, 160), optics, DEFOCUS, device=device, progress=lambda *n: calls.append(n)
    )
    errors = np.linalg.norm(result.coefficients.reshape(4, -1) - truth, axis=-1)
    assert (errors < np.minimum(0.15, 3 * np.linalg.norm(result.sigma, axis=-1).ravel())).all()
    assert calls[-1] == (4, 4) and calls == sorted(set(calls))
    sensor = Sensor((160, 160), optics, DEFOCUS, device=device, warm_start=True)
    cold, warm = sensor(images[1]), sensor(images[1])
    np.testing.assert_allclose(cold.coefficients, result.coefficients[0, 1], atol=0.02)
    np.testing.assert_allclose(warm.coefficients, cold.coefficients, atol=0.03)
    assert warm.iterations < cold.iterations / 2

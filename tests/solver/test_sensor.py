"""A sensor is `solve`, planned once."""

import copy
import gc
import tracemalloc
from concurrent.futures import ThreadPoolExecutor
from functools import partial
from unittest import mock

import numpy as np
import pytest
from support import imaging
from support.flaws import Flaws, flawed_scene, flawed_star
from support.trials import (
    DEFOCUS,
    PLANES,
    assert_identical,
    assert_recovered,
    distance,
    error_bar,
    freed,
    observe,
    star,
    trials,
)

from phasediv import Optics, Sensor, release_plans, solve, solve_burst
from phasediv.device import Device, Kernel, resolve_device

OPTIONS = [
    {},
    {"aligned": True, "image": False},
    {"modes": 28, "fit_defocus_scale": True},
    {"mask": np.eye(64, dtype=bool), "saturation": 13000},
]


@pytest.mark.parametrize("options", OPTIONS, ids=lambda options: " ".join(options))
def test_each_call_gives_the_answer_of_solve(device, options):
    sensor = Sensor((64, 64), Optics(), DEFOCUS, device=device, **options)
    assert sensor.device == device
    for images in trials(3)[0]:
        result = sensor(images)
        assert_identical(solve(images, Optics(), DEFOCUS, device=device, **options), result)
        assert (result.image is None) == ("image" in options)


def test_a_sensor_for_a_point_source(device):
    options = {"scene": "point", "source_diameter": 1.0, "fit_amplitude": True, "device": device}
    sensor = Sensor((48, 48), Optics(), PLANES, **options)
    for images in trials(2, take=star, diameter=1.0)[0]:
        assert_identical(solve(images, Optics(), PLANES, **options), sensor(images))


def test_a_sensor_for_a_burst(device):
    images = observe(imaging.draw_wavefront(frames=3))
    sensor = Sensor(images.shape, Optics(), DEFOCUS, burst=True, device=device)
    assert_identical(solve_burst(images, Optics(), DEFOCUS, device=device), sensor(images))


def test_a_sensor_for_a_batch(device):
    images = trials(6)[0].reshape(2, 3, 2, 64, 64)
    result = Sensor(images.shape, Optics(), DEFOCUS, device=device)(images)
    assert distance(result, solve(images, Optics(), DEFOCUS, device=device)).max() < 1e-3


def test_later_calls_neither_change_earlier_results_nor_remember_them(device):
    first, second = trials(2)[0]
    sensor = Sensor((64, 64), Optics(), DEFOCUS, device=device)
    result = sensor(resolve_device(device).asarray(first))
    kept = copy.deepcopy(result.to_host())
    for images in (second, np.full_like(first, np.nan), [first[0], second[1]], first * 1e20):
        sensor(images)
    assert_identical(kept, result.to_host())
    assert_identical(kept, sensor(first))


@pytest.mark.parametrize("aligned", [False, True])
def test_a_warm_start_follows_a_drifting_wavefront_in_fewer_steps(device, aligned):
    truths = imaging.draw_wavefront(rms=0.9) + np.arange(4)[:, None] * imaging.draw_wavefront(
        rms=0.03, seed=1
    )
    frames = observe(truths, size=96)
    cold, warm = (
        Sensor((96, 96), Optics(), DEFOCUS, aligned=aligned, warm_start=flag, device=device)
        for flag in (False, True)
    )
    assert_identical(cold(frames[0]), warm(frames[0]))
    for images, truth in zip(frames[1:], truths[1:], strict=True):
        plain, quick = cold(images), warm(images)
        assert_recovered(quick, truth, 0.15)
        assert quick.iterations < plain.iterations
        assert distance(plain, quick) < 0.5 * error_bar(plain)
    warm.reset()
    assert_identical(cold(frames[0]), warm(frames[0]))


def test_a_warm_start_survives_a_jump_and_a_lost_frame(device):
    images, truth = trials(4, size=96, rms=0.9)
    sensor = Sensor((96, 96), Optics(), DEFOCUS, warm_start=True, device=device)
    for pair, wavefront in zip(images, truth, strict=True):
        assert_recovered(sensor(pair), wavefront, 0.15)
    assert not sensor(np.zeros_like(images[0])).reliable
    assert_identical(solve(images[0], Optics(), DEFOCUS, device=device), sensor(images[0]))


def loop_on_the_host(device, steps, count):
    graph = device.record(steps)

    def loop():
        graph()
        while count[0] > 0:
            graph()

    return loop


def flawed_burst(_, flaws):
    return flawed_scene(imaging.draw_wavefront(frames=3), flaws, size=64)


@pytest.mark.parametrize(
    ("call", "take", "diversity", "flaws"),
    [
        (solve, flawed_scene, DEFOCUS, Flaws()),
        (solve, flawed_scene, DEFOCUS, Flaws(turn=2.0)),
        (solve, flawed_scene, DEFOCUS, Flaws(turn=1.0, diversity=1.3, flow=0.3, spiders=4)),
        (solve_burst, flawed_burst, DEFOCUS, Flaws(turn=2.0)),
        (partial(solve, scene="point"), flawed_star, PLANES, Flaws(diversity=1.2, blur=(0.5, 0.5))),
    ],
)
def test_running_ahead_of_the_host_changes_no_bit(device, call, take, diversity, flaws):
    """A device that can loop screens and finishes a problem before the host knows whether it is clean."""
    images, kind, results = take(imaging.draw_wavefront(), flaws), type(resolve_device(device)), []
    for repeat in (Device.repeat, loop_on_the_host if device == "cpu" else kind.repeat):
        release_plans()
        with mock.patch.object(kind, "repeat", repeat):
            results.append(call(images, Optics(), diversity, device=device))
    release_plans()
    assert bool(freed(results[0])) == (flaws != Flaws())
    assert_identical(*results)


def test_calls_compile_plan_and_allocate_no_working_memory(device):
    images = trials(4)[0]
    sensor, kind = Sensor(images.shape, Optics(), DEFOCUS, device=device), type(resolve_device(device))
    refuse = mock.Mock(side_effect=AssertionError("planned during a call"))
    with (
        mock.patch.object(Kernel, "_compile", refuse),
        mock.patch.multiple(kind, bind_fft=refuse, record=refuse, zeros=refuse),
    ):
        assert np.isfinite(sensor(images).coefficients).all()


def test_memory_stays_flat(device):
    on = resolve_device(device)
    images = on.asarray(trials(2)[0][0], np.float32)
    sensor = Sensor((64, 64), Optics(), DEFOCUS, warm_start=True, device=device)

    def held_after(calls):
        for _ in range(calls):
            sensor(images)
        gc.collect()
        on_gpu = on.xp.get_default_memory_pool().used_bytes() if device == "gpu" else 0
        return tracemalloc.get_traced_memory()[0] + on_gpu

    tracemalloc.start()
    try:
        before, after = held_after(10), held_after(100)
    finally:
        tracemalloc.stop()
    assert after - before < images.nbytes


def test_threads_may_share_a_sensor(device):
    images, sensor = trials(6)[0], Sensor((64, 64), Optics(), DEFOCUS, device=device)
    with ThreadPoolExecutor(3) as threads:
        results = list(threads.map(sensor, images))
    for pair, result in zip(images, results, strict=True):
        assert_identical(sensor(pair), result)


def test_a_sensor_outlives_every_cache(device):
    on, images = resolve_device(device), trials(2)[0][0]
    sensor = Sensor((64, 64), Optics(), DEFOCUS, device=device)
    before = sensor(images)
    release_plans()
    gc.collect()
    if device == "gpu":
        on.xp.fft.config.get_plan_cache().clear()
        on.xp.get_default_memory_pool().free_all_blocks()
    litter = [on.xp.full(2**power, np.nan, np.float32) for power in range(6, 20) for _ in range(4)]
    assert_identical(before, sensor(images))
    assert all(on.xp.isnan(array).all() for array in litter)

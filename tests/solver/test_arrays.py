"""Arrays as users hold them: any axes, layout, type and scale, on either device."""

import numpy as np
import pytest
from support.arrays import layouts
from support.trials import (
    DEFOCUS,
    PLANES,
    assert_identical,
    assert_recovered,
    distance,
    observe,
    star,
    trials,
)

from phasediv import Optics, Sensor, restore, solve, solve_burst
from phasediv.device import is_gpu_array, resolve_device, to_host
from phasediv.device.choice import gpu_problem

KINDS = {"extended": (observe, DEFOCUS), "point": (star, PLANES)}


@pytest.fixture(params=KINDS)
def problem(request, device):
    """Images of one kind, and a function that solves such images."""
    take, diversity = KINDS[request.param]
    images = trials(2, take=take, photons=1e4 if take is observe else 1e5)[0]
    return images, lambda images: solve(images, Optics(), diversity, scene=request.param, device=device)


@pytest.mark.parametrize("leading", [(), (1,), (2, 3), (0,), (2, 0), (1, 1, 2)], ids=str)
def test_every_field_has_the_leading_axes(device, leading):
    images = np.broadcast_to(trials(1, size=(64, 72))[0][0], (*leading, 2, 64, 72))
    result = solve(images, Optics(), DEFOCUS, device=device)
    trailing = {
        **dict.fromkeys(["reliable", "flags", "iterations", "misfit", "masked"], ()),
        **{"coefficients": (18,), "sigma": (18,), "covariance": (18, 18), "image": (64, 72)},
        **{"residuals": (2, 64, 72), "shift": (2, 2), "gain": (2,), "noise": (2,)},
    }
    for name, shape in trailing.items():
        assert isinstance(getattr(result, name), np.ndarray)
        assert getattr(result, name).shape == leading + shape, name
    assert (result.shape, result.history.shape[:-1], result.device) == (leading, leading, device)
    assert result.noll.tolist() == list(range(4, 22))
    assert np.shape(result.rms) == np.shape(result.strehl) == np.shape(result.reason) == leading


def test_leading_axes_keep_their_order_in_any_layout(device):
    images = trials(6)[0].reshape(2, 3, 2, 64, 64)
    plain = solve(images, Optics(), DEFOCUS, device=device).coefficients
    for view in (lambda a: a.swapaxes(0, 1), lambda a: a[::-1, ::2]):
        found = solve(view(images), Optics(), DEFOCUS, device=device).coefficients
        assert distance(found, view(plain)).max() < 1e-3


def test_layout_and_byte_order_change_nothing(problem, device):
    images, run = problem
    images = images.astype(np.float32)
    expected = run(images)
    for place in {"cpu", device}:
        for view in layouts(resolve_device(place), images):
            assert_identical(expected, run(view).to_host())
    assert_identical(expected, run([[*channels] for channels in images]))


@pytest.mark.parametrize("dtype", ["u2", "i2", ">i2", ">u2", "i4", "u4", "i8", "f8", ">f8"])
def test_whole_counts_give_one_answer_in_any_type(problem, dtype):
    images, run = problem
    counts = (images + 100).round()
    assert_identical(run(counts.astype(np.float32)), run(counts.astype(dtype)))


@pytest.mark.parametrize(("dtype", "peak"), [("u1", 250), ("u1", 30), ("f2", 1.0)])
def test_coarse_types_cost_only_their_rounding(device, dtype, peak):
    images, truth = trials(4, size=96)
    scaled = images * (peak / images.max())
    coarse = (scaled.round() if dtype == "u1" else scaled).astype(dtype)
    assert_recovered(solve(coarse, Optics(), DEFOCUS, device=device), truth, 0.25 if peak == 30 else 0.1)


@pytest.mark.parametrize("scale", [1e-30, 1e-9, 1e9, 1e22])
def test_the_unit_of_the_counts_does_not_matter(problem, scale):
    images, run = problem
    plain, scaled = run(images), run(images * scale)
    assert distance(plain, scaled).max() < 2e-3
    assert scaled.reliable.all()
    np.testing.assert_allclose(scaled.sigma, plain.sigma, rtol=0.02)
    np.testing.assert_allclose(scaled.noise / scale, plain.noise, rtol=0.02)
    np.testing.assert_allclose(scaled.image / scale, plain.image, atol=0.01 * plain.image.max())


def test_inputs_are_never_written_to(device):
    on = resolve_device(device)
    images = trials(2)[0].astype(np.float32)
    images[..., 9, 9], images[..., 20, 30] = np.nan, 1e6
    given = [images, np.broadcast_to(np.eye(64, dtype=bool), images.shape), np.full((2, 18), 0.01, "f4")]
    images, mask, start = held = [on.asarray(array.copy()) for array in given]
    options = {"mask": mask, "device": device}
    solve(images, Optics(), DEFOCUS, start=start, **options)
    solve_burst(images, Optics(), DEFOCUS, start=start, **options)
    restore(images, Optics(), DEFOCUS, start, **options)
    Sensor(images.shape, Optics(), DEFOCUS, **options)(images)
    for before, after in zip(given, held, strict=True):
        np.testing.assert_array_equal(to_host(after), before)


def test_the_library_prints_nothing(problem, capfd, recwarn):
    images, run = problem
    run([images[0], np.zeros_like(images[0]), np.full_like(images[0], np.nan)])
    assert capfd.readouterr() == ("", "")
    assert not recwarn.list


def test_auto_takes_a_gpu_where_there_is_one():
    assert solve(trials(2)[0], Optics(), DEFOCUS).device == ("cpu" if gpu_problem() else "gpu")


@pytest.mark.parametrize("library", ["cupy", "torch"])
def test_gpu_arrays_give_gpu_arrays(gpu, library):
    images = trials(2)[0].astype(np.float32)
    module = pytest.importorskip(library)
    held = module.asarray(images) if library == "cupy" else module.tensor(images, device="cuda")
    expected = solve(images, Optics(), DEFOCUS, device="gpu")
    for result in (solve(held, Optics(), DEFOCUS), Sensor(images.shape, Optics(), DEFOCUS)(held)):
        assert all(map(is_gpu_array, (result.coefficients, result.sigma, result.reliable, result.image)))
        assert_identical(expected, result.to_host())
    assert is_gpu_array(restore(held, Optics(), DEFOCUS, expected))
    assert distance(solve(held, Optics(), DEFOCUS, device="cpu"), expected).max() < 0.01


def test_images_still_being_written_on_another_stream_are_waited_for(gpu):
    cupy = gpu.xp
    images = trials(2)[0].astype(np.float32)
    expected = solve(images, Optics(), DEFOCUS, device="gpu")
    source, late, ballast = cupy.asarray(images), cupy.zeros(images.shape, "f4"), cupy.ones(2**26, "f4")
    gpu.synchronize()
    with cupy.cuda.Stream(non_blocking=True):
        for _ in range(200):
            cupy.sin(ballast, out=ballast)
        late[...] = source
    assert_identical(expected, solve(late, Optics(), DEFOCUS).to_host())

"""The solver's kernels: true gradients, indices in range, and one behaviour on both devices."""

import os
import pkgutil
from functools import cache, partial
from importlib import import_module

import numpy as np
import pytest
from support import imaging
from support.gpu_build import compiled_for_gpu
from support.imaging import Instrument
from support.trials import DEFOCUS, PLANES, distance, observe, star

import phasediv.solver
from phasediv import Camera, Optics, Sensor, release_plans, restore, solve, solve_burst
from phasediv.device import Kernel, resolve_device, to_host
from phasediv.device.base import in_order
from phasediv.solver.model.fit import DATA_COST
from phasediv.solver.model.search_state import BAND, FULL_BAND
from phasediv.solver.model.workspace import Workspace
from phasediv.solver.request import Request
from phasediv.solver.runtime.engine import Stages

TRUTH, FRAMES = imaging.draw_wavefront(11), imaging.draw_wavefront(11, frames=3)
GREEN, RED = Optics(wavelength="500 nm"), Optics(2.6, wavelength="650 nm")
THREE = (0.0, 1.5, -1.0)


@cache
def problems():
    """(cameras, options) of a problem of every kind."""

    def sampled(take, sampling, diversity, size):
        return [
            Camera(
                take(TRUTH, diversity, Instrument(sampling, across=64), size=size),
                Optics(sampling),
                diversity,
            )
        ]

    further = observe(FRAMES * 500 / 650, [0.0], Instrument(2.6, across=64), size=(70, 64), seed=1)
    burst = Camera(observe(FRAMES, shift=[[(0, 0)], [(2, 1)], [(-1, 3)]]), GREEN, DEFOCUS)
    oblong = observe(TRUTH, THREE, size=(67, 81), shift=[(0, 0), (3.3, -4), (-2, 5)])
    return {
        "pair": ([Camera(observe(TRUTH), Optics(), DEFOCUS)], {"aligned": True}),
        "oblong": ([Camera(oblong, Optics(), THREE, np.eye(67, 81))], {"fit_defocus_scale": True}),
        "coarse": (sampled(observe, 1.3, DEFOCUS, 55), {}),
        "fine": (sampled(observe, 3.5, DEFOCUS, 111), {}),
        "band": ([Camera(observe(TRUTH), Optics(wavelength="500 nm", band="60 nm"), DEFOCUS)], {}),
        "burst": ([burst], {}),
        "cameras": ([burst, Camera(further, RED)], {}),
        "point": (
            [Camera(star(TRUTH, size=(45, 52), shift=(9.3, -12), photons=1e5), Optics(), PLANES)],
            {"scene": "point", "fit_amplitude": True, "fit_defocus_scale": True, "source_diameter": 0.5},
        ),
        "coarse point": (sampled(star, 1.2, DEFOCUS, 33), {"scene": "point"}),
    }


NAMES = ["pair", "oblong", "coarse", "fine", "band", "burst", "cameras", "point", "coarse point"]


def solved(name, device):
    (first, *further), options = problems()[name]
    run = partial(solve_burst, cameras=further) if first.images.ndim == 4 else solve
    return run(*first[:3], mask=first.mask, modes=11, device=device, **options)


def run_everything():
    """Every path of the solver, on the CPU, planned afresh."""
    release_plans()
    results = {name: solved(name, "cpu") for name in NAMES}
    images = problems()["pair"][0][0].images
    spoilt = np.where(np.eye(64), np.nan, np.minimum(images, np.percentile(images, 99)))
    sensor = Sensor((4, 2, 64, 64), Optics(), DEFOCUS, modes=6, warm_start=True, device="cpu")
    for _ in range(2):
        sensor([images, spoilt, 0 * images, [images[0], images[1].T]])
    restore(images[0], Optics(), [0], TRUTH, device="cpu")
    release_plans()
    return results


def prepared(name, device):
    """The stages of one problem, ready for a first step."""
    cameras, options = problems()[name]
    request = Request.of(cameras, cameras[0].images.ndim == 4, 11, device, None, **options)
    on, inputs = resolve_device(device), request.inputs(0, 1)
    stages = Stages(Workspace(on, 1), request.setup)
    for scene, images in zip(stages.scenes, inputs.images, strict=True):
        on.copy_into(scene.pixels.raw.reshape(images.shape), images)
    stages.optimiser.start.fill(np.nan)
    in_order([*(step for scene in stages.scenes for step in scene.prepare()), stages.optimiser.reset()])()
    stages.optimiser.deal_slots()()
    return stages


@pytest.mark.parametrize("band", [0.3, FULL_BAND])
@pytest.mark.parametrize("name", NAMES)
def test_the_gradient_is_the_slope_of_the_cost(device, name, band):
    on, stages = resolve_device(device), prepared(name, device)
    fit = stages.fit
    evaluate = in_order(step for scene in stages.scenes for step in scene.objective.steps(1))
    fit.state[0, BAND] = band

    def cost_at(x):
        on.copy_into(fit.x[0], x)
        evaluate()
        return to_host(fit.sums)[..., DATA_COST].sum(dtype=np.float64)

    here = to_host(fit.x)[0].copy()
    here[:, :-1] += np.random.default_rng(0).normal(0, 0.08, here[:, :-1].shape)
    cost = cost_at(here)
    gradient = to_host(fit.gradient)[0, ..., : len(fit.parameters)].sum(axis=0)
    step, slopes = 5e-3, np.zeros(gradient.shape)
    for index in np.ndindex(gradient.shape):
        move = np.zeros_like(here)
        move[index] = step
        slopes[index] = (cost_at(here + move) - cost_at(here - move)) / (2 * step)
    rounding = 3e-6 * cost / step
    assert np.median(abs(slopes)) > 10 * rounding
    np.testing.assert_allclose(gradient, slopes, rtol=0.01, atol=rounding + 1e-3 * np.median(abs(slopes)))


@pytest.mark.parametrize("name", NAMES)
def test_the_two_devices_agree(gpu, name):
    on_cpu, on_gpu = solved(name, "cpu"), solved(name, "gpu")
    assert distance(on_cpu, on_gpu).max() < 0.01
    np.testing.assert_array_equal(on_cpu.flags, on_gpu.flags)
    np.testing.assert_allclose(on_cpu.sigma, on_gpu.sigma, rtol=0.05)
    assert (on_cpu.image - on_gpu.image).std() < 0.01 * on_cpu.image.std()


@pytest.mark.skipif(
    os.environ.get("PHASEDIV_CHECK_BOUNDS") != "1",
    reason="it compiles every kernel a second time; run it with PHASEDIV_CHECK_BOUNDS=1",
)
def test_no_index_is_ever_out_of_range(monkeypatch):
    checked = run_everything()
    monkeypatch.delenv("PHASEDIV_CHECK_BOUNDS")
    for name, result in checked.items():
        assert distance(result, solved(name, "cpu")).max() < 0.01, name


def test_every_kernel_of_the_solver_builds_for_the_gpu(monkeypatch):
    package, build, built = phasediv.solver, Kernel.build, set()
    modules = [import_module(m.name) for m in pkgutil.walk_packages(package.__path__, f"{package.__name__}.")]
    defined = {value for module in modules for value in vars(module).values() if isinstance(value, Kernel)}

    def recording(kernel, *arguments, **options):
        built.add(kernel)  # names alone would not do: two modules may use the same one
        return build(kernel, *arguments, **options)

    monkeypatch.setattr(Kernel, "build", recording)
    with compiled_for_gpu():
        run_everything()
    assert defined
    assert not {f"{kernel.body.__module__}.{kernel.name}" for kernel in defined - built}

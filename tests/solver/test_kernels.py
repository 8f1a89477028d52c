"""The solver's kernels: true gradients, indices in range, and one behaviour on both devices."""

import os
import pkgutil
from functools import cache, cached_property, partial
from importlib import import_module
from itertools import product

import numpy as np
import pytest
from support import imaging, reference
from support.flaws import Flaws, flawed_scene, flawed_star
from support.gpu_build import compiled_for_gpu
from support.imaging import Instrument
from support.trials import DEFOCUS, PLANES, distance, freed, observe, star

import phasediv.solver
from phasediv import Camera, Optics, Segments, Sensor, release_plans, restore, solve, solve_burst, solve_field
from phasediv.device import Kernel, resolve_device, to_host
from phasediv.device.base import in_order
from phasediv.solver.model.fit import ALWAYS, DATA_COST, Wanted
from phasediv.solver.model.search_state import BAND, FULL_BAND
from phasediv.solver.model.workspace import Workspace
from phasediv.solver.request import Request
from phasediv.solver.runtime.stages import Phase, Solver, Stages
from phasediv.solver.terms.term import DETAIL, INSTRUMENT, SEARCH, UNIFORM

THOROUGH = os.environ.get("PHASEDIV_CHECK_BOUNDS") == "1"
TRUTH, FRAMES = imaging.draw_wavefront(11), imaging.draw_wavefront(11, frames=3)
GREEN, RED = Optics(wavelength="500 nm"), Optics(2.6, wavelength="650 nm")
THREE, WIDE, TEN = (0.0, 1.5, -1.0), (-6.0, 0.0, 6.0), tuple(np.linspace(-2, 2, 10))
ROUGH = imaging.draw_wavefront(45, 0.7)
CAMERA = Flaws(diversity=1.15, sampling=1.03, turn=1.0, falloff=0.4, blur=(0.5, 0.5), slope=(0.05, 0.0))
BEAD = Flaws(
    diversity=1.1, sampling=0.97, obscuration=0.3, bead=2.0, stray=0.1, steps=(0, 0.1, 0, -0.1, 0) * 2
)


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
    # The second is on its side, with columns for rows.
    turned = observe(
        FRAMES[:0:-1] * 500 / 650,
        [0.0, 1.5],
        Instrument(3.0, across=64),
        size=96,
        shift=[[(-1.2, 3.5)], [(2.3, 1.2)]],
    )
    lying = {"frames": [2, 1], "rotation": "-90 deg", "mirrored": True}
    states = [
        Camera(observe(FRAMES[:1], [0.0], seed=2), GREEN, frames=[0]),
        Camera(turned.mT, Optics(3.0, wavelength="650 nm"), [0.0, 1.5], **lying),
    ]
    oil = Instrument(sine=1.3 / 1.5, across=64)
    oblong = observe(TRUTH, THREE, size=(67, 81), shift=[(0, 0), (3.3, -4), (-2, 5)])
    return {
        "pair": ([Camera(observe(TRUTH), Optics(), DEFOCUS)], {"aligned": True}),
        "oblong": ([Camera(oblong, Optics(), THREE, np.eye(67, 81))], {"fit_defocus_scale": True}),
        "coarse": (sampled(observe, 1.3, DEFOCUS, 55), {}),
        "fine": (sampled(observe, 3.5, DEFOCUS, 111), {}),
        "band": ([Camera(observe(TRUTH), Optics(wavelength="500 nm", band="60 nm"), DEFOCUS)], {}),
        "burst": ([burst], {}),
        "cameras": ([burst, Camera(further, RED)], {}),
        "states": ([burst, *states], {}),
        "point": (
            [Camera(star(TRUTH, size=(45, 52), shift=(9.3, -12), photons=1e5), Optics(), PLANES)],
            {"scene": "point", "fit_amplitude": True, "fit_defocus_scale": True, "source_diameter": 0.5},
        ),
        "stack": ([Camera(star(TRUTH, TEN, photons=1e5), Optics(), TEN)], {"scene": "point"}),
        "coarse point": (sampled(star, 1.2, DEFOCUS, 33), {"scene": "point"}),
        "bead pair": (
            [
                Camera(
                    star(TRUTH, PLANES, oil, photons=1e5)
                    + 0.5 * star(TRUTH, PLANES, oil, shift=(7, -9), photons=1e5, seed=1),
                    Optics(na=1.3, index=1.5),
                    PLANES,
                )
            ],
            {"scene": "point"},
        ),
        "flawed": ([Camera(flawed_scene(ROUGH, CAMERA, size=64), Optics(), DEFOCUS)], {}),
        "flawed burst": ([Camera(flawed_scene(FRAMES, CAMERA, size=64), Optics(), DEFOCUS)], {}),
        "rough burst": ([Camera(observe(imaging.draw_wavefront(45, 0.7, frames=3)), Optics(), DEFOCUS)], {}),
        "flawed point": (
            [Camera(flawed_star(ROUGH, BEAD, TEN, size=48), Optics(), TEN)],
            {"scene": "point"},
        ),
        "spilling point": (
            [Camera(star(TRUTH, WIDE, size=40, photons=1e5), Optics(), WIDE)],
            {"scene": "point"},
        ),
    }


NAMES = ["pair", "oblong", "coarse", "fine", "band", "burst", "cameras", "states"]
NAMES += ["point", "stack", "coarse point", "bead pair"]
FLAWED = ["flawed", "flawed burst", "rough burst", "flawed point", "spilling point"]
# How far each term is put from its answer, in the solver's own units.
OFFSETS = {
    **dict.fromkeys(["modes", "shift", "pointing", "gain", "brightness", "focus_steps", "diversity"], 0.03),
    **dict.fromkeys(["illumination", "stray_light", "blur", "jitter", "obscuration", "focus_spread"], 0.02),
    **dict.fromkeys(["seeing", "neighbours"], 0.03),
    **dict.fromkeys(["background", "source_size"], 0.5),
    **dict.fromkeys(["fine_modes", "sampling", "background_slope"], 0.01),
    "warp": 0.002,
}
# For differences. A shadow's edge has a kink at each cell, and a disc's transfer function comes from a table.
STEPS = {name: offset / 10 for name, offset in OFFSETS.items()} | {"obscuration": 5e-5, "source_size": 0.2}
# The factor by which the curvature may be off: more for terms that act at the edge of a pupil or an image.
ROUGH_TERMS = [
    "sampling",
    "obscuration",
    "warp",
    "background",
    "background_slope",
    "stray_light",
    "source_size",
]
ROUGHNESS = dict.fromkeys(OFFSETS, 1.7) | dict.fromkeys(ROUGH_TERMS, 2.8)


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
    results |= {name: solved(name, "cpu") for name in FLAWED}
    flawed = problems()["flawed"][0][0]
    restore(*flawed[:3], results["flawed"], device="cpu")
    solve(*flawed[:3], modes=11, instrument=results["flawed"], device="cpu")
    burst, *states = problems()["states"][0]
    solve_field(*burst[:3], cameras=states, burst=True, modes=11, patch=56, device="cpu")
    solve_field(*flawed[:3], modes=11, patch=48, shared=True, device="cpu")
    solve(star(TRUTH), Optics(), PLANES, scene="point", modes=6, map_size=16, device="cpu")
    banded = Optics(wavelength="500 nm", band="20 nm")
    solve(star(TRUTH), banded, PLANES, scene="point", modes=Segments.hexagonal(1), fixed="all", device="cpu")
    release_plans()
    return results


class Probe:
    """One problem at one level of the model, at a point near its answer where no term is zero.

    Attributes
    ----------
    names, directions
        Of each term a few columns, as (frame, P) moves: of one frame, or of all where they share the term.
    """

    def __init__(self, name, level, band, device):
        cameras, options = problems()[name]
        request = Request.of(cameras, cameras[0].images.ndim == 4, 11, device, None, **options)
        request = request.handed_over() if name == "bead pair" else request
        self.on, inputs = resolve_device(device), request.inputs(range(1))
        stages = Stages(Workspace(self.on, 1), request.setup)
        first = Solver(stages, SEARCH, stages.fit.space)
        self.solver = first if level == SEARCH else Solver(stages, level, stages.fit.space)
        for scene, images, mask in zip(stages.scenes, inputs.images, inputs.masks, strict=True):
            self.on.copy_into(scene.pixels.raw.reshape(images.shape), images)
            if mask is not None:
                self.on.copy_into(scene.pixels.mask.reshape(images.shape), mask)
        stages.search.beginning.start.fill(np.nan)
        in_order(stages.prepare(first))()
        search = in_order(first.steps(Phase.SEARCH, 1, False))
        while to_host(stages.fit.report)[SEARCH]:
            search()

        fit, models = stages.fit, self.solver.models
        self.unknowns, self.found, layout = fit.unknowns, self.solver.level.evaluation, fit.layout
        spans = [span for span in layout.spans if span.owners and span.level <= level and span.term.fitted]
        self.on.copy_into(
            fit.unknowns.status[0], np.int32([ALWAYS * (span in spans) for span in layout.spans])
        )
        self.found.active.fill(0)
        fit.unknowns.state[0, BAND] = band
        gradient, curvature = self.solver.evaluate(1, Wanted.CURVATURE)
        self._evaluate, self._curve = in_order(gradient), in_order(curvature)

        self.x = to_host(fit.unknowns.x)[0].astype(float)
        if level != SEARCH:  # these levels weigh the images by the noise that they find in the residual
            self.cost(self.x)
            in_order(step for model in models for step in model.measure(1))()
        self.reference = reference.residuals_of(stages, level, band)
        if level != SEARCH:
            correct = [step for model in models for step in model.correct(self.found.active, 1)]
            self._evaluate = in_order(correct + gradient)
        self._move_off(spans)

    def _move_off(self, spans):
        random, self.names, self.directions, self.steps = np.random.default_rng(0), [], [], []
        for span in spans:
            name, columns = span.term.name, np.arange(span.start, span.end)
            columns = columns[:3] if name == "neighbours" else columns  # The other places are empty.
            shape = (len(self.x) if span.term.by_frame else 1, len(columns))
            signs = 1 if span.term.positive else random.choice([-1, 1], shape)
            self.x[:, columns] += OFFSETS[name] * signs * random.uniform(0.7, 1.3, shape)
            if span.term.positive:
                self.x[:, columns] = abs(self.x[:, columns])
            for p in random.permutation(columns)[:4]:
                direction = np.zeros_like(self.x)
                direction[random.integers(len(self.x)) if span.term.by_frame else slice(None), p] = 1
                self.names.append(name)
                self.directions.append(direction)
                self.steps.append(STEPS[name])

    def cost(self, x):
        self.on.copy_into(self.unknowns.x[0], x.astype(np.float32))
        self._evaluate()
        return to_host(self.found.sums)[..., DATA_COST].sum(dtype=np.float64)

    def gradient(self):
        self.cost(self.x)
        gradient = to_host(self.found.gradient)[0].sum(axis=0, dtype=np.float64)
        return np.array([np.sum(gradient * each[:, : gradient.shape[1]]) for each in self.directions])

    def curvature(self):
        """Of moves that all frames make together."""
        self.cost(self.x)
        self._curve()
        columns = [each.any(axis=0).argmax() for each in self.directions]
        return to_host(self.found.normal)[0, -1][np.ix_(columns, columns)].astype(float)

    @cached_property
    def jacobian(self):
        return self.slopes(self.reference)

    @cached_property
    def steepest(self):
        return np.linalg.norm(self.jacobian, axis=1) * np.linalg.norm(self.reference(self.x))

    def slopes(self, function, together=False):
        """Central differences along `directions`."""
        moves = [each.any(axis=0) if together else each for each in self.directions]
        return np.array(
            [
                (function(self.x + step * move) - function(self.x - step * move)) / (2 * step)
                for move, step in zip(moves, self.steps, strict=True)
            ]
        )


probe = cache(Probe)
STAGES = {
    "narrow band": (SEARCH, 0.3),
    "search": (SEARCH, FULL_BAND),
    "instrument": (INSTRUMENT, FULL_BAND),
    "detail": (DETAIL, FULL_BAND),
}


@pytest.fixture(scope="module", params=product(NAMES, STAGES), ids=" at ".join)
def place(request):
    yield request.param[0], *STAGES[request.param[1]]
    probe.cache_clear()


def assert_slopes_agree(at, expected):
    """In units of the steepest that each could be. The warp's slope is taken from whole pixels."""
    errors = abs(at.gradient() - expected) / at.steepest
    assert np.median(abs(expected) / at.steepest) > 0.02
    allowed = np.where(np.equal(at.names, "warp"), 0.02, 0.004)
    assert not {
        name: error for name, error, most in zip(at.names, errors, allowed, strict=True) if not error < most
    }


def test_the_cost_is_the_references(device, place):
    at = probe(*place, device)
    assert at.cost(at.x) == pytest.approx(reference.cost(at.reference(at.x)), rel=0.003)


def test_the_gradient_is_the_slope_of_the_cost(device, place):
    at = probe(*place, device)
    assert_slopes_agree(at, at.slopes(at.cost))


def test_the_gradient_is_the_slope_of_the_references_cost(device, place):
    at = probe(*place, device)
    assert_slopes_agree(at, at.jacobian @ at.reference(at.x))


def test_the_curvature_is_near_the_references(device, place):
    """It comes from a coarser grid and knows nothing of the window, so it is only ever near."""
    at = probe(*place, device)
    jacobian = at.jacobian if len(at.x) == 1 else at.slopes(at.reference, together=True)
    # A scene takes up what moves all frames of a burst alike.
    kept = ~np.isin(at.names, ["pointing", "brightness"] if len(at.x) > 1 else [])
    found, expected = at.curvature()[np.ix_(kept, kept)], jacobian[kept] @ jacobian[kept].T
    ratios = zip(np.array(at.names)[kept].tolist(), found.diagonal() / expected.diagonal(), strict=True)
    assert not [(name, ratio) for name, ratio in ratios if not 1 / ROUGHNESS[name] < ratio < ROUGHNESS[name]]
    assert abs(correlations(found) - correlations(expected)).max() < 0.4


def correlations(matrix):
    return matrix / np.sqrt(np.outer(matrix.diagonal(), matrix.diagonal()))


@pytest.mark.parametrize("name", NAMES + FLAWED)
def test_the_two_devices_agree(gpu, name):
    on_cpu, on_gpu = solved(name, "cpu"), solved(name, "gpu")
    assert distance(on_cpu, on_gpu).max() < 0.01
    assert freed(on_cpu) == freed(on_gpu)
    np.testing.assert_array_equal(on_cpu.flags, on_gpu.flags)
    np.testing.assert_allclose(on_cpu.sigma, on_gpu.sigma, rtol=0.05)
    np.testing.assert_allclose(on_cpu.misfit, on_gpu.misfit, rtol=0.02)
    assert (on_cpu.image - on_gpu.image).std() < 0.01 * on_cpu.image.std()


@pytest.mark.skipif(
    not THOROUGH,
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
    # All variants take minutes. A GPU builds them in the other tests.
    with compiled_for_gpu(every=THOROUGH):
        run_everything()
    assert defined
    assert not {f"{kernel.body.__module__}.{kernel.name}" for kernel in defined - built}


def test_occams_factor_charges_each_frequency_for_the_unknowns_that_it_determines(device):
    at = Probe("pair", DETAIL, FULL_BAND, device)
    (model,), newton = at.solver.models, at.solver.optimiser.newton
    before = at.cost(at.x)
    at.curvature()
    in_order([*newton.inversion(at.found.active, 1, damped=False), *model.after_inversion(1)])()
    uniform = to_host(model.curvature.columns.profile)[: at.solver.level.columns] == UNIFORM
    rows = to_host(model.curvature.real_rows)[0, 0, uniform].astype(float)
    inverse = to_host(newton.inverses.inverse)[0, 0][np.ix_(uniform, uniform)].astype(float)
    leverage = to_host(model.occam.leverage)[0].ravel()
    np.testing.assert_allclose(leverage, np.vecdot(rows, inverse @ rows, axis=0), atol=2e-3)
    assert 8 < leverage.sum() < uniform.sum()
    # The transfer functions fall off from zero frequency, so the charge is positive.
    assert at.cost(at.x) - before > 0.5 * leverage.sum()
    assert_slopes_agree(at, at.slopes(at.cost))

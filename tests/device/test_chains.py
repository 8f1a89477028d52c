"""Kernels and FFTs fused into one. On the CPU the same code runs as a team of one lane."""

import numpy as np
import pytest

from phasediv import Camera, Optics
from phasediv.device import Kernel, Layout, chains, map_kernel, team_kernel, to_host
from phasediv.device import maths as m
from phasediv.device.chains import Apply, Transform
from phasediv.solver.model.fit import Wanted
from phasediv.solver.model.workspace import Workspace
from phasediv.solver.request import Request
from phasediv.solver.runtime.stages import Solver, Stages
from phasediv.solver.terms.term import SEARCH

LEAST_ROOM = 64 * 2**10  # that of any card


def images(*shape):
    rng = np.random.default_rng(1)
    return (rng.normal(size=shape) + 1j * rng.normal(size=shape)).astype(np.complex64)


def assert_close(array, expected):
    assert np.linalg.norm(to_host(array) - expected) <= 5e-7 * np.linalg.norm(expected)


@pytest.mark.parametrize(("shape", "inverse"), [((2, 15), False), ((32, 54), True), ((60, 9), False)])
def test_a_team_transforms_a_plane(on, shape, inverse):
    assert_transforms(on, shape, inverse)


@pytest.mark.parametrize(
    "shape", [(48, 48), (45, 100), (80, 80), (27, 256), (120, 18), (128, 128), (150, 160)]
)
@pytest.mark.parametrize("inverse", [False, True])
def test_a_gpu_team_transforms_planes_as_large_as_it_can_hold(gpu, shape, inverse):
    if not chains.fits(shape, gpu.chip_bytes):
        pytest.skip("too large for this card")
    assert_transforms(gpu, shape, inverse)


def assert_transforms(on, shape, inverse):
    source = images(3, *shape)
    planes = on.asarray(source.copy())
    chains.fuse(on, (2,), [Transform(planes, inverse)])()
    exact = source[:2].astype(complex)
    assert_close(planes[:2], np.fft.ifft2(exact, norm="forward") if inverse else np.fft.fft2(exact))
    np.testing.assert_array_equal(to_host(planes[2]), source[2])


@map_kernel
def weigh(slot, y, x, weights, planes):
    planes[slot, y, x] *= weights[y, x]


def test_a_filter_between_two_transforms_passes_over_idle_teams(on):
    source, weights = images(3, 40, 50), images(40, 50).real
    planes, active = on.asarray(source.copy()), on.asarray([4, -1, 0], np.int32)
    links = [
        Transform(planes, True),
        Apply(weigh, (40, 50), (on.asarray(weights), planes)),
        Transform(planes),
    ]
    chains.fuse(on, (3,), links, active)()
    assert_close(
        planes[::2], np.fft.fft2(np.fft.ifft2(source[::2].astype(complex), norm="forward") * weights)
    )
    np.testing.assert_array_equal(to_host(planes[1]), source[1])


@team_kernel
def fetch(slot, pair, second, source, both):
    for y, x in m.spread(*source.shape[3:]):
        both[slot, pair, second, y, x] = source[slot, pair, second, y, x]


@map_kernel
def correlate(slot, pair, y, x, both, product):
    product[slot, pair, y, x] = both[slot, pair, 0, y, x] * m.conj(both[slot, pair, 1, y, x])


@team_kernel
def first_row(slot, pair, product, out):
    for x in range(m.lane(), out.shape[2], m.lanes()):
        out[slot, pair, x] = product[slot, pair, 0, x]


def test_planes_that_stay_on_the_chip_need_no_memory(on):
    source, out = images(2, 3, 2, 16, 36), on.zeros((2, 3, 36), np.complex64)
    both, product = (Layout(shape, source.dtype) for shape in (source.shape, (2, 3, 16, 36)))
    links = [
        Apply(fetch, (2,), (on.asarray(source), both)),
        Transform(both),
        Apply(correlate, (16, 36), (both, product)),
        Transform(product, inverse=True),
        Apply(first_row, (), (product, out)),
    ]
    chains.fuse(on, (2, 3), links)()
    spectra = np.fft.fft2(source.astype(complex))
    assert_close(out, np.fft.ifft2(spectra[:, :, 0] * spectra[:, :, 1].conj(), norm="forward")[:, :, 0])


def test_what_a_team_cannot_hold_or_factor_does_not_fit():
    assert chains.fits((2, 48, 48), LEAST_ROOM) and chains.fits((128, 128), 227 * 2**10)
    assert not any(chains.fits(shape, LEAST_ROOM) for shape in [(2, 64, 64), (128, 128), (14, 32), (1, 64)])


def test_the_solvers_chains_compile_for_a_gpu(monkeypatch):
    """They are planned on the CPU as if it had a GPU's scratch, and not run."""
    pytest.importorskip("cupy")
    bind, built = Kernel.bind, set()

    def building(kernel, device, grid, *arguments, **options):
        if kernel.body.__module__ != chains.__name__:
            return bind(kernel, device, grid, *arguments, **options)
        assert kernel.build(grid, *arguments, arch="sm_90", **options).startswith(b"\x7fELF")
        built.add(kernel.name)
        return lambda: None

    monkeypatch.setattr(Kernel, "bind", building)
    request = Request.of([Camera(np.ones((2, 128, 128)), Optics(), [0, 1.8])], False, 21, "cpu", None)
    space = Workspace(request.device, 1, chip_bytes=227 * 2**10)
    Solver(Stages(space, request.setup), SEARCH, space).evaluate(1, Wanted.CURVATURE)
    assert {name.count("fft") for name in built} == {1, 2, 3}

"""The restored scene, from `solve` and from `restore`."""

import numpy as np
import pytest
from scipy import ndimage
from support import imaging
from support.imaging import Instrument
from support.trials import DEFOCUS, draw_scene, observe, trials

from phasediv import KarhunenLoeve, Optics, restore, solve, solve_burst

TRUTH = imaging.draw_wavefront(rms=0.8, seed=2)
INNER = np.s_[..., 10:-10, 10:-10]


def pixels_of(kind, size, seed=0):
    """The scene itself, averaged over each pixel."""
    fine = draw_scene(kind, size, seed)[64:-64, 64:-64]
    return 1e4 * fine.reshape(len(fine) // 2, 2, -1, 2).mean(axis=(1, 3))


@pytest.mark.parametrize("size", [96, 65, (75, 131)], ids=str)
@pytest.mark.parametrize("kind", ["leaves", "beads", "planet"])
def test_the_image_is_sharper_than_a_flawless_exposure_and_in_its_place(device, kind, size):
    scene, images = pixels_of(kind, size), observe(TRUTH, size=size, scene=kind)
    flawless = observe(0.0, [0.0], size=size, scene=kind, noise=False)[0]
    image = solve(images, Optics(), DEFOCUS, device=device).image
    error = (image - scene)[INNER].std()
    assert error < (flawless - scene)[INNER].std() < (images[0] - scene)[INNER].std()
    for step in np.array([(0, 1), (0, -1), (1, 0), (-1, 0)]) * 0.4:
        assert (ndimage.shift(image, step, mode="nearest") - scene)[INNER].std() > error
    assert image.mean() == pytest.approx(images[0].mean(), rel=2e-3)


@pytest.mark.parametrize("sampling", [1.4, 4.0])
def test_coarse_and_fine_pixels_are_restored(device, sampling):
    images = observe(TRUTH, instrument=Instrument(sampling, across=64), size=96)
    image, scene = restore(images, Optics(sampling), DEFOCUS, TRUTH, device=device), pixels_of("leaves", 96)
    assert (image - scene)[INNER].std() < 0.65 * (images[0] - scene)[INNER].std()


def test_the_filter_follows_the_noise(device):
    """Where the light is faint, a restoration that is too bold would be further off than the input."""
    scene = pixels_of("leaves", 96)
    errors = []
    for photons in (10, 300, 1e4):
        images = observe(TRUTH, size=96, photons=photons) * (1e4 / photons)
        errors.append((restore(images, Optics(), DEFOCUS, TRUTH, device=device) - scene)[INNER].std())
        assert errors[-1] < 0.8 * (images[0] - scene)[INNER].std()
    assert errors == sorted(errors, reverse=True)


@pytest.mark.parametrize("noise", [False, True])
@pytest.mark.parametrize("size", [64, (67, 101)], ids=str)
def test_a_blurred_ramp_does_not_ring(device, size, noise):
    """A PSF only moves a ramp, so whatever is not a plane in the restored image is an artefact."""
    images = observe(TRUTH, size=size, scene="ramp", noise=noise)
    plane = np.c_[np.ones(images[0].size), np.indices(images[0].shape).reshape(2, -1).T]
    known = restore(images, Optics(), DEFOCUS, TRUTH, device=device)
    for image in (known, solve(images, Optics(), DEFOCUS, device=device).image):
        ripple = image.ravel() - plane @ np.linalg.lstsq(plane, image.ravel())[0]
        assert abs(ripple).max() < 0.005 * np.ptp(images[0]) + 4 * noise * np.sqrt(images.max())
        assert np.ptp(image) == pytest.approx(np.ptp(images[0]), rel=0.08)


@pytest.mark.parametrize("shift", [(0, 0), (7.3, -9.6)], ids=str)
def test_the_edges_are_no_worse_than_the_inputs(device, shift):
    images, scene = observe(TRUTH, size=96, shift=[(0, 0), shift], reach=32), pixels_of("leaves", 96)
    error = solve(images, Optics(), DEFOCUS, device=device).image - scene
    for edge in (np.s_[:4], np.s_[-4:], np.s_[:, :4], np.s_[:, -4:]):
        assert error[edge].std() < 1.1 * (images[0] - scene)[edge].std()


def test_a_planets_flux_is_kept_and_drawn_back_onto_its_disc(device):
    images, scene = observe(TRUTH, size=96, scene="planet"), pixels_of("planet", 96)
    image = solve(images * [[[1]], [[0.5]]], Optics(), DEFOCUS, device=device).image
    disc = ndimage.binary_dilation(scene > 0, iterations=3)
    assert image.sum() == pytest.approx(images[0].sum(), rel=1e-3)
    assert image[disc].sum() == pytest.approx(scene.sum(), rel=0.015)


def test_restore_repeats_the_image_of_a_solve(device):
    images, _ = trials(4, size=96)
    for modes in (21, KarhunenLoeve(25)):
        result = solve(images, Optics(), DEFOCUS, modes=modes, device=device)
        again = restore(images, Optics(), DEFOCUS, result, device=device)
        assert (again - result.image).std() < 0.02 * result.image.std()


def test_with_no_terms_a_result_restores_as_its_coefficients_do(device):
    images, _ = trials(2, size=96)
    for modes in (21, KarhunenLoeve(25)):
        result = solve(images, Optics(), DEFOCUS, modes=modes, fixed="all", device=device)
        again = restore(images, Optics(), DEFOCUS, result, device=device)
        bare = restore(images, Optics(), DEFOCUS, result.coefficients, modes=modes, device=device)
        np.testing.assert_array_equal(bare, again)


def test_one_wavefront_is_applied_to_many_further_images(device):
    images = np.array([observe(TRUTH, size=96, seed=seed) for seed in range(3)])
    restored = restore(images[None], Optics(), DEFOCUS, TRUTH, aligned=True, device=device)
    assert restored.shape == (1, 3, 96, 96)
    for seed, image in enumerate(restored[0]):
        scene = pixels_of("leaves", 96, seed)
        assert (image - scene)[INNER].std() < 0.5 * (images[seed, 0] - scene)[INNER].std()


def test_a_single_plain_image_is_restored(device):
    blurred, scene = observe({6: 0.7, 8: -0.4}, [0.0], size=96)[0], pixels_of("leaves", 96)
    image = restore(blurred, Optics(), [0], {6: 0.7, 8: -0.4}, device=device)
    assert (image - scene)[INNER].std() < 0.6 * (blurred - scene)[INNER].std()


def test_a_burst_is_restored_to_one_scene(device):
    truth, scene = imaging.draw_wavefront(21, 1.0, 0, 6), pixels_of("leaves", 80)
    images = observe(truth, size=80, photons=1e3) * 10
    result = solve_burst(images, Optics(), DEFOCUS, device=device)
    single = restore(images, Optics(), DEFOCUS, truth, device=device)
    assert (result.image - scene)[INNER].std() < (single - scene)[INNER].std(axis=(1, 2)).min()
    again = restore(images, Optics(), DEFOCUS, result, device=device)
    assert (again - result.image).std() < 0.03 * result.image.std()


@pytest.mark.parametrize("level", [0.0, 7.0])
def test_a_flat_field_stays_flat(device, level):
    image = restore(np.full((2, 64, 64), level), Optics(), DEFOCUS, TRUTH, device=device)
    np.testing.assert_allclose(image, level, atol=1e-4)


def test_leaving_out_the_image_changes_nothing_else(device):
    images, _ = trials(2)
    bare, full = (solve(images, Optics(), DEFOCUS, image=flag, device=device) for flag in (False, True))
    assert bare.image is bare.residuals is None
    np.testing.assert_array_equal(bare.coefficients, full.coefficients)
    np.testing.assert_array_equal(bare.covariance, full.covariance)

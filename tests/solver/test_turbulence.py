"""Bursts through turbulence with no last mode: its strength is found, and the rest is allowed for."""

from functools import cache

import numpy as np
import pytest
from scipy.ndimage import gaussian_filter
from support import imaging
from support.fields import compare_images
from support.trials import DEFOCUS, assert_honest, distance, error_bar, observe

from phasediv import Doubt, KarhunenLoeve, Optics, PhaseScreens, Result, result_html, simulate, solve_burst
from phasediv.solver.terms.turbulence import BEYOND_ONE_CYCLE, passed

SIZE, SCENE = 96, imaging.make_scene("leaves", (192, 192), 1, oversampling=1)
METRE = Optics.telescope(wavelength="500 nm", diameter="1 m", pixel="0.051566 arcsec")  # 2 pixels per λ/D
IDEAL = 1e4 * SCENE[48:-48, 48:-48]
INNER = np.s_[12:-12, 12:-12]


@cache
def solved(device, strength=7, removed=0.7, frames=12, modes=21):
    screens = PhaseScreens(strength, frames=frames, removed=removed, seed=1)
    images = simulate(SCENE, METRE, DEFOCUS, turbulence=screens, size=SIZE, seed=0)
    return solve_burst(images, METRE, DEFOCUS, modes=modes, device=device), screens


def true_transfer(screens, samples=64):
    """(frame, 2 · samples, 2 · samples) centred MTFs, and Strehl ratios, from the screens alone."""
    field = np.nan_to_num(np.exp(1j * screens.wavefront(samples)))
    images = abs(np.fft.fft2(field, (8 * samples,) * 2)) ** 2
    transfer = abs(np.fft.fft2(images[:, ::4, ::4]))
    return np.fft.fftshift(transfer / transfer[:, :1, :1], (1, 2)), images.max((1, 2)) / abs(
        field[0]
    ).sum() ** 2


@pytest.mark.parametrize(("strength", "removed"), [(7, 0.7), (4, 0.0)], ids=["corrected", "uncorrected"])
def test_wavefronts_contrast_and_strehl_ratio_are_true(device, strength, removed):
    result, screens = solved(device, strength, removed)
    truth = screens.coefficients(21)
    assert_honest(result, truth, reliable=8)
    assert np.median(distance(result, truth)) < 0.12
    assert 0.6 < np.median(distance(result, truth) / error_bar(result)) < 1.5
    error, contrast = compare_images(result.image[INNER], IDEAL[INNER])
    assert error < 0.09 and contrast == pytest.approx(1, abs=0.07)
    assert result.image_reliable
    assert result.strehl.mean() == pytest.approx(true_transfer(screens)[1].mean(), rel=0.08)


@pytest.mark.parametrize("seed", range(3))
def test_turbulence_that_a_faint_soft_scene_hides_misleads_no_frame(device, seed):
    scene, screens = (1 + gaussian_filter(SCENE, 3)) / 2, PhaseScreens(8, frames=12, removed=0.7, seed=seed)
    images = simulate(scene, METRE, DEFOCUS, turbulence=screens, size=SIZE, photons=2e3, seed=0)
    result = solve_burst(images, METRE, DEFOCUS, device=device)
    assert result.seeing.strength > 0
    assert (distance(result, screens.coefficients(21)) < 3 * error_bar(result))[result.reliable].all()


def test_the_strength_and_the_correction_are_found(device):
    result, _ = solved(device)
    seeing = result.seeing
    assert abs(seeing.strength - 7) < 3 * seeing.sigma < 2.1
    assert seeing.r0 == pytest.approx(1 / seeing.strength, rel=1e-3)
    np.testing.assert_allclose(seeing.removed[seeing.orders <= 5], 1 - 0.3**2, atol=0.06)
    assert seeing.removed[(seeing.orders > 5) & (seeing.orders < 10)].mean() < 0.2
    assert solved(device, 4, 0.0)[0].seeing.removed[:4].mean() < 0.3
    page = result_html(result)
    assert "D/r0 = " in page and " cm" in page and "of the variance in radial orders 2 to 5" in page


def test_psf_and_mtf_hold_what_was_not_fitted(device):
    result, screens = solved(device)
    found, true = result.mtf(128).mean(axis=0), true_transfer(screens)[0].mean(axis=0)
    np.testing.assert_allclose(found[64, 66:100], true[64, 66:100], rtol=0.1)
    flawless = np.pi / 4 / (2 * 4) ** 2  # the share of the light in the peak's sample
    peaks = result.psf(128, oversampling=4).max(axis=(1, 2)) / flawless
    np.testing.assert_allclose(peaks, result.strehl, rtol=0.03)


def test_what_is_not_fitted_follows_kolmogorov_at_short_range_and_levels_off():
    strength, first = 8.0, 0.05  # so low a first frequency that next to nothing is taken out
    variance = BEYOND_ONE_CYCLE * (strength / first) ** (5 / 3)
    apart = np.array([0.0, 1.0])
    half_structure = -np.log(passed(np.array([variance * 1e-3, first]), apart)[0, 0, 1]) * 1e3
    assert half_structure == pytest.approx(
        3.44 * strength ** (5 / 3) * (1 - 1.4 * first ** (1 / 3)), rel=0.15
    )
    assert passed(np.array([0.3, 7.0]), apart)[0, 0, 1] == pytest.approx(np.exp(-0.3), rel=0.01)


def test_a_burst_keeps_all_this_in_its_file(device, tmp_path):
    result, _ = solved(device)
    result.save(tmp_path / "burst.npz")
    loaded = Result.load(tmp_path / "burst.npz")
    np.testing.assert_array_equal(loaded.wavefront(16), result.wavefront(16))
    np.testing.assert_array_equal(loaded.strehl, result.strehl)
    np.testing.assert_array_equal(loaded.seeing.removed, result.seeing.removed)


def test_the_whole_wavefront_is_nearer_to_the_screens_than_the_modes_alone(device):
    result, screens = solved(device)
    found, basis = result.whole_wavefront()
    truth = screens.coefficients(basis)
    assert np.median(distance(found, truth)) < 0.45 * np.median(np.linalg.norm(truth[:, 18:], axis=1))


def test_frames_that_are_lost_in_poor_seeing_are_not_called_reliable(device):
    result, screens = solved(device, 14)
    truth = screens.coefficients(21)
    assert (distance(result, truth) > 0.5).any() and (result.flags & Doubt.AMBIGUOUS).any()
    assert_honest(result, truth, reliable=0)


def test_many_modes_can_be_asked_for(device):
    result, screens = solved(device, modes=91)
    errors = result.coefficients - screens.coefficients(91)
    assert np.median(np.linalg.norm(errors[:, :18], axis=1)) < 0.14
    assert 0.6 < np.median(np.linalg.norm(errors, axis=1) / error_bar(result)) < 1.5


@pytest.mark.parametrize("kind", ["no fine modes", "ending", "static"])
def test_what_is_not_turbulence_is_not_drawn_out_as_such(device, kind):
    truth = imaging.draw_wavefront(21 if kind == "no fine modes" else 45, 0.7, 2, frames=8)
    if kind == "ending":
        smooth = KarhunenLoeve(42)
        truth = smooth.to_zernike(np.random.default_rng(0).normal(size=(8, 42)) * smooth.spread, 120)
    if kind == "static":
        truth[:, 18:] = truth[0, 18:]
    result = solve_burst(observe(truth, size=SIZE, photons=1e5), Optics(), DEFOCUS, device=device)
    assert result.instrument["fine_modes"].freed == (kind != "no fine modes")
    assert result.seeing.strength < 2.5 and result.seeing.unfitted < 0.2
    assert result.seeing.r0 is None
    assert_honest(result, truth[:, :18], reliable=7)


def test_more_frames_give_a_better_image(device):
    def error(result):
        """In the finest detail that the optics pass well. The pixels' response stays in the image."""
        down, across = np.meshgrid(*[np.fft.fftfreq(SIZE)] * 2, indexing="ij")
        window, band = np.outer(*[np.hanning(SIZE)] * 2), abs(2 * np.hypot(down, across) - 0.6) < 0.15
        seen, true = (abs(np.fft.fft2(each * window))[band] for each in (result.image, IDEAL))
        true *= (np.sinc(down) * np.sinc(across))[band]
        return np.linalg.norm(seen - true) / np.linalg.norm(true)

    few, many = (error(solved(device, frames=frames)[0]) for frames in (12, 48))
    assert many < 0.7 * few

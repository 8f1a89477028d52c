"""Extended scenes: the right wavefront for any size, scene, diversity and sampling."""

import numpy as np
import pytest
from scipy.signal import fftconvolve
from support import imaging
from support.imaging import ONE_WAVE_PV as WAVE
from support.imaging import Instrument
from support.trials import (
    DEFOCUS,
    assert_honest,
    assert_recovered,
    distance,
    error_bar,
    noisy_copies,
    observe,
    trials,
)

from phasediv import Optics, solve


@pytest.mark.parametrize("scene", ["extended", "point"])
def test_hcipy_images_give_back_the_signs_of_coma_and_astigmatism(device, scene):
    hcipy = pytest.importorskip("hcipy")
    truth = np.array([0.0, 0.3, -0.25, -0.2, 0.35, 0.0, 0.0, 0.0])
    pupil = hcipy.make_pupil_grid(96, 1.0)
    aperture = hcipy.evaluate_supersampled(hcipy.make_circular_aperture(1.0), pupil, 4)
    modes = hcipy.make_zernike_basis(8, 1.0, pupil, starting_mode=4, radial_cutoff=False)
    focus = hcipy.FraunhoferPropagator(pupil, hcipy.make_uniform_grid([65, 65], [65 / 3] * 2))
    phases = [modes.linear_combination(truth) + defocus * modes[0] for defocus in DEFOCUS]
    light = np.array([focus(hcipy.Wavefront(aperture * np.exp(1j * p))).power.shaped for p in phases])
    light *= 1e4 / light[0].sum()
    if scene == "extended":
        source = imaging.make_scene("leaves", (192, 192), oversampling=1)
        light = np.array([fftconvolve(source, psf, "valid") for psf in light])
    result = solve(noisy_copies(light, 1), Optics(3), DEFOCUS, modes=11, scene=scene, device=device)
    assert_recovered(result, truth, 0.1)
    assert (np.sign(result.coefficients[0, 1:5]) == [1, -1, -1, 1]).all()


@pytest.mark.parametrize("size", [64, 65, 131, (96, 160), (101, 67)], ids=str)
def test_any_size_gives_the_wavefront_with_no_false_tilt(device, size):
    """Shift trades against coma, about 2 pixels for each radian."""
    images, truth = trials(2, size=size)
    result = solve(images, Optics(), DEFOCUS, device=device)
    assert_recovered(result, truth, 0.25)
    assert result.image.shape == (2, *images.shape[-2:])
    assert (5 * error_bar(result) > abs(result.shift[:, 1]).T).all()
    np.testing.assert_allclose(result.gain, 1, atol=0.03)


def test_a_transposed_pair_gives_the_mirrored_wavefront_and_image(device):
    images, _ = trials(2, size=(96, 160))
    upright = solve(images, Optics(), DEFOCUS, device=device)
    turned = solve(images.swapaxes(-1, -2), Optics(), DEFOCUS, device=device)
    mirrored = turned.wavefront().swapaxes(-1, -2)
    assert np.sqrt(np.nanmean((mirrored - upright.wavefront()) ** 2)) < 0.01
    assert (turned.image.swapaxes(-1, -2) - upright.image).std() < 0.02 * upright.image.std()


@pytest.mark.parametrize("scene", ["leaves", "clouds", "beads", "stars", "bars", "planet"])
@pytest.mark.parametrize("photons", [1e3, 1e6])
def test_scenes_of_every_kind(device, scene, photons):
    images, truth = trials(3, size=96, scene=scene, photons=photons)
    # A faint, small pair cannot rule out a wrong defocus, and may be called uncertain for that alone.
    assert_honest(solve(images, Optics(), DEFOCUS, device=device), truth, reliable=0)
    result = solve(images, Optics(), DEFOCUS, fixed="diversity" if photons < 1e4 else (), device=device)
    assert_recovered(result, truth, 0.3 if photons < 1e4 else 0.08)


def test_a_scene_of_low_contrast_gets_wide_error_bars_that_hold(device):
    images, truth = trials(4, size=96, scene="haze")
    hazy = solve(images, Optics(), DEFOCUS, device=device)
    clear = solve(trials(4, size=96)[0], Optics(), DEFOCUS, device=device)
    assert_honest(hazy, truth, reliable=0)
    assert error_bar(hazy).min() > 2 * error_bar(clear).max()
    assert distance(hazy, truth).mean() < 0.4


@pytest.mark.parametrize("scene", ["leaves", "clouds", "beads", "bars", "planet"])
@pytest.mark.parametrize("size", [32, 48])
def test_a_small_field_is_right_or_says_that_it_is_not(device, scene, size):
    images, truth = trials(4, size=size, scene=scene)
    assert_honest(solve(images, Optics(), DEFOCUS, device=device), truth, reliable=0)


DIVERSITIES = {
    "half a wave": (0.0, WAVE / 2),
    "two waves": (0.0, 2 * WAVE),
    "negative": (0.0, -WAVE),
    "either side": (-WAVE / 2, WAVE / 2),
    "focused last": (WAVE, 0.0),
    "three": (-WAVE, 0.0, WAVE),
    "four with a repeat": (0.0, 0.0, WAVE, -WAVE),
    "five": (-WAVE, -WAVE / 2, 0.0, WAVE / 2, WAVE),
}


@pytest.mark.parametrize("diversity", DIVERSITIES.values(), ids=DIVERSITIES)
def test_any_defocus_and_any_count_of_channels(device, diversity):
    images, truth = trials(2, size=96, diversity=diversity)
    assert_recovered(solve(images, Optics(), diversity, device=device), truth, 0.15)


def test_three_waves_of_defocus(device):
    images, truth = trials(2, size=160, diversity=(0.0, 3 * WAVE), reach=56)
    assert_recovered(solve(images, Optics(), "0, 3 waves pv", device=device), truth, 0.25)


def test_reversing_the_defocus_negates_the_even_modes(device):
    images, _ = trials(4, size=96)
    right, wrong = (solve(images, Optics(), [0, sign * WAVE], device=device) for sign in (1, -1))
    signs = [1 if imaging.noll_orders(j)[0] % 2 else -1 for j in right.noll]
    assert distance(wrong.coefficients * signs, right).max() < 0.01
    np.testing.assert_allclose(wrong.misfit, right.misfit, rtol=0.01)


@pytest.mark.parametrize("sampling", [1.2, 1.5, 1.8, 2.4, 3.0, 6.0])
def test_coarse_and_fine_pixels(device, sampling):
    scale = {"size": round(56 * sampling), "reach": round(16 * sampling), "oversampling": 2}
    images, truth = trials(2, instrument=Instrument(sampling, across=64), **scale)
    assert_recovered(solve(images, Optics(sampling), DEFOCUS, device=device), truth, 0.15)


def test_flawless_optics_are_found_flawless(device):
    images, truth = trials(3, size=96, rms=0.0)
    result = solve(images, Optics(), DEFOCUS, device=device)
    assert_recovered(result, truth, 0.08)
    assert result.strehl.min() > 0.99


def test_a_promise_of_alignment_narrows_the_error(device):
    images, truth = trials(8, size=96)
    free, aligned = (solve(images, Optics(), DEFOCUS, aligned=flag, device=device) for flag in (False, True))
    assert_recovered(aligned, truth, 0.08)
    assert (error_bar(aligned) < error_bar(free)).all()
    assert distance(aligned, truth).mean() < distance(free, truth).mean()
    assert not aligned.shift.any()
    assert (aligned.gain == 1).all()


def test_strong_aberrations_converge_from_zero(device):
    images, truth = trials(8, size=128, last=36, rms=1.5, reach=48)
    result = solve(images, Optics(), DEFOCUS, modes=36, device=device)
    assert_honest(result, truth, reliable=6)
    assert np.median(distance(result, truth)) < 0.2


def test_aberrations_beyond_the_capture_range_are_not_passed_off_as_right(device):
    images, truth = trials(3, size=96, rms=3.5, reach=56)
    assert_honest(solve(images, Optics(), DEFOCUS, device=device), truth, reliable=0)


def test_only_the_hard_problems_of_a_batch_take_more_steps(device):
    easy, _ = trials(4, size=96)
    mismatched = np.stack([easy[0, 0], easy[1, 1]])
    alone = solve(easy, Optics(), DEFOCUS, device=device)
    mixed = solve([*easy, mismatched], Optics(), DEFOCUS, device=device)
    np.testing.assert_array_equal(mixed.iterations[:4], alone.iterations)
    assert mixed.iterations[4] > 2 * alone.iterations.max()


def test_a_good_start_saves_steps_and_a_bad_one_does_no_harm(device):
    images, truth = trials(4, size=96)
    options = {"aligned": True, "device": device}
    cold = solve(images, Optics(), DEFOCUS, **options)
    warm = solve(images, Optics(), DEFOCUS, start=cold, **options)
    misled = solve(images, Optics(), DEFOCUS, start=-4 * truth[0], **options)
    assert (warm.iterations < cold.iterations).all()
    assert (distance(warm, cold) < 0.5 * error_bar(cold)).all()
    assert_recovered(misled, truth, 0.08)


def test_a_list_of_modes_is_fitted_in_its_own_order(device):
    images = observe({11: 0.3, 6: -0.4, 22: 0.15}, size=96)
    result = solve(images, Optics(), DEFOCUS, modes=[11, 6, 22], device=device)
    assert result.noll.tolist() == [11, 6, 22]
    assert_recovered(result, np.array([0.3, -0.4, 0.15]), 0.03)


def test_a_hundred_modes(device):
    images, truth = trials(1, size=128, last=100, photons=1e5)
    assert_recovered(solve(images, Optics(), DEFOCUS, modes=100, device=device), truth, 0.25)

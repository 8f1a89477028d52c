"""Error bars that hold, and a reason in words wherever an answer should not be used."""

import numpy as np
import pytest
from support import imaging
from support.flaws import Flaws, flawed_scene
from support.trials import (
    DEFOCUS,
    PLANES,
    assert_finite,
    assert_honest,
    assert_recovered,
    distance,
    error_bar,
    mahalanobis,
    noisy_copies,
    observe,
    star,
    trials,
)

from phasediv import Doubt, Optics, solve
from phasediv.solver.model.search_state import ROUNDS
from phasediv.solver.runtime.plan import Plan

TRUTH = imaging.draw_wavefront(seed=3)
EXPOSURES = {
    "bright": (lambda: observe(TRUTH, size=96, noise=False), DEFOCUS, {}),
    "faint": (lambda: observe(TRUTH, size=96, noise=False, photons=500, scene="clouds"), DEFOCUS, {}),
    "aligned": (lambda: observe(TRUTH, size=96, noise=False), DEFOCUS, {"aligned": True}),
    "faint star": (lambda: star(TRUTH, noise=False, photons=1e4, background=20), PLANES, {"scene": "point"}),
    "bright star": (lambda: star(TRUTH, noise=False, photons=1e6), PLANES, {"scene": "point"}),
}


@pytest.mark.parametrize("name", EXPOSURES)
def test_error_bars_match_the_scatter_of_repeated_exposures(device, name):
    """With 32 exposures a mode's scatter is known to 13 %, and the mean Mahalanobis distance to 6 %."""
    light, diversity, options = EXPOSURES[name]
    result = solve(noisy_copies(light(), 32), Optics(), diversity, device=device, image=False, **options)
    ratio = result.coefficients.std(axis=0, ddof=1) / result.sigma.mean(axis=0)
    assert result.reliable.mean() > 0.9
    assert 0.65 < np.median(ratio) < 1.3
    assert ratio.max() < 1.7
    assert 0.45 < mahalanobis(result, TRUTH).mean() < 1.6


@pytest.mark.parametrize("scene", ["leaves", "clouds"])
def test_error_bars_hold_over_many_scenes_and_wavefronts(device, scene):
    images, truth = trials(16, size=80, scene=scene, photons=3e3)
    result = solve(images, Optics(), DEFOCUS, device=device)
    scores = (result.coefficients - truth) / result.sigma
    assert result.reliable.sum() >= 15
    assert 0.65 < scores.std() < 1.35
    assert (abs(scores) > 3).mean() < 0.02
    assert 0.45 < np.median(mahalanobis(result, truth)) < 1.6


def test_the_covariance_is_positive_definite_with_sigma_on_its_diagonal(device):
    result = solve(trials(4)[0], Optics(), DEFOCUS, device=device)
    np.testing.assert_allclose(result.covariance, result.covariance.swapaxes(1, 2), rtol=1e-5)
    np.testing.assert_allclose(result.covariance.diagonal(0, 1, 2), result.sigma**2, rtol=1e-5)
    assert np.linalg.eigvalsh(result.covariance).min() > 0


def test_error_bars_fall_as_the_root_of_the_light(device):
    images = [star(TRUTH, photons=photons, background=photons / 1e3) for photons in (3e4, 4.8e5)]
    faint, bright = error_bar(solve(images, Optics(), PLANES, scene="point", device=device))
    assert faint / bright == pytest.approx(4, rel=0.25)


def blanks(shape):
    random = np.random.default_rng(0)
    return {
        "zeros": np.zeros(shape),
        "constant": np.full(shape, 7.0),
        "noise": random.normal(100, 5, shape),
        "stray photons": random.poisson(0.05, shape),
        "nan": np.full(shape, np.nan),
    }


@pytest.mark.parametrize(
    ("scene", "take", "diversity"), [("extended", observe, DEFOCUS), ("point", star, PLANES)]
)
@pytest.mark.parametrize("blank", blanks(1))
def test_blank_images_have_no_signal_and_leave_the_batch_alone(device, scene, take, diversity, blank):
    good = trials(2, take=take)[0]
    options = {"scene": scene, "device": device}
    result = solve([good[0], blanks(good[0].shape)[blank], good[1]], Optics(), diversity, **options)
    assert_finite(result)
    assert result.reliable.tolist() == [True, False, True]
    assert result.flags[1] & Doubt.NO_SIGNAL
    assert "no signal" in result.reason[1]
    assert result.reason[0] == result.reason[2] == ""
    assert distance(result[::2], solve(good, Optics(), diversity, **options)).max() < 1e-3


def test_one_dark_channel_is_no_signal(device):
    images = trials(2)[0].copy()
    images[0, 0] = images[1, 1] = blanks((64, 64))["noise"]
    assert (solve(images, Optics(), DEFOCUS, device=device).flags & Doubt.NO_SIGNAL).all()


@pytest.mark.parametrize("photons", [1e4, 1e6])
def test_a_bare_gradient_says_nothing_about_the_wavefront(device, photons):
    result = solve(trials(2, size=96, scene="ramp", photons=photons)[0], Optics(), DEFOCUS, device=device)
    assert_finite(result)
    assert not result.reliable.any()


@pytest.mark.parametrize("kind", ["knife edge", "smooth blob"])
def test_a_scene_that_constrains_few_modes_is_right_or_says_that_it_is_not(device, kind):
    y, x = np.indices((320, 320)) - 160
    scene = 0.2 + (x + 0.1 * y > 0) if kind == "knife edge" else 1 + 3 * np.exp(-(x**2 + y**2) / 1800)
    truth = imaging.draw_wavefront(frames=3)
    result = solve(observe(truth, size=96, scene=scene), Optics(), DEFOCUS, device=device)
    assert_honest(result, truth, reliable=0)


def test_too_few_modes_are_made_up_by_finer_ones(device):
    images, truth = trials(4, size=96)
    result = solve(images, Optics(), DEFOCUS, modes=6, device=device)
    assert_recovered(result, truth[:, :3], 0.12)
    np.testing.assert_allclose(result.misfit, 1, atol=0.25)


def test_a_residual_that_held_fine_modes_may_have_left_is_a_doubt(device):
    images, _ = trials(4, size=96)
    short, whole = (
        solve(images, Optics(), DEFOCUS, modes=last, fixed="all", device=device) for last in (6, 21)
    )
    assert (short.misfit > 2).all()
    assert (short.flags & Doubt.RESIDUAL).all() and not short.reliable.any()
    assert whole.reliable.all()


def test_modes_that_were_left_out_do_not_take_the_others_beyond_their_error_bars(device):
    images, truth = trials(6, size=128, last=66)
    result = solve(images, Optics(), DEFOCUS, device=device)
    assert_honest(result, truth[:, :18], reliable=5)
    assert np.median(distance(result, truth[:, :18]) / error_bar(result)) < 1.5


def test_images_of_different_scenes_are_not_reliable(device):
    images = trials(4)[0]
    result = solve(np.stack([images[:2, 0], images[2:, 1]], 1), Optics(), DEFOCUS, device=device)
    assert_finite(result)
    assert (result.flags & Doubt.RESIDUAL).all()
    assert all("residual stands above the noise" in reason for reason in result.reason)


def test_stripes_show_too_few_frequencies_to_be_reliable(device):
    stripes = 1 + 0.8 * np.sign(np.sin(np.arange(192) / 4.3)) * np.ones((192, 1))
    truth = imaging.draw_wavefront(frames=8)
    result = solve(observe(truth, size=32, scene=stripes, photons=1e6), Optics(), DEFOCUS, device=device)
    assert_honest(result, truth, reliable=0)
    assert not result.reliable.any()


def test_a_fit_that_runs_out_of_steps_says_so(device, monkeypatch):
    calibrate = Plan._calibrate

    def out_of_rounds(plan, level):
        plan._stages.fit.unknowns.state[:, ROUNDS] = 1000
        calibrate(plan, level)

    monkeypatch.setattr(Plan, "_calibrate", out_of_rounds)
    images, unknown = flawed_scene(TRUTH, Flaws(diversity=1.2), size=96), {"value": 1, "sigma": 0.3}
    result = solve(images, Optics(), DEFOCUS, instrument={"diversity": unknown}, device=device)
    assert_finite(result)
    assert result.flags & Doubt.NOT_CONVERGED
    assert "did not converge" in result.reason
    assert not result.reliable


def test_an_odd_diversity_cannot_tell_a_wavefront_from_its_twin(device):
    """Coma is unchanged when the pupil is turned and conjugated, so the even modes have no sign."""
    diversity = [0, {8: 1.0}]
    images = [observe(TRUTH, diversity, size=96, seed=seed) for seed in range(3)]
    result = solve(images, Optics(), diversity, device=device)
    assert (result.flags & Doubt.AMBIGUOUS).all()
    assert all("ambiguous" in reason for reason in result.reason)


def test_mostly_bad_pixels_are_not_reliable(device):
    result = solve(trials(4, size=96)[0][0], Optics(), DEFOCUS, mask=np.arange(96) < 48, device=device)
    assert result.flags & Doubt.MASKED
    assert "too many pixels" in result.reason
    assert not result.reliable


def test_wide_error_bars_are_not_reliable(device):
    images, truth = trials(4, size=48, scene="haze")
    result = solve(images, Optics(), DEFOCUS, device=device)
    assert_honest(result, truth, reliable=0)
    assert (result.flags == Doubt.UNCERTAIN).all()
    assert all("error bars are too wide" in reason for reason in result.reason)


def test_the_residuals_of_a_good_fit_are_noise(device):
    """Half of a pair's noise within the cut-off goes into the scene, so they lie a little below it."""
    images, _ = trials(4, size=96)
    result = solve(images, Optics(), DEFOCUS, device=device)
    inner = result.residuals[..., 12:-12, 12:-12]
    noise = np.sqrt(images.mean(axis=(2, 3)) + 9)
    np.testing.assert_allclose(result.noise, noise, rtol=0.1)
    np.testing.assert_allclose(inner.std(axis=(2, 3)) / noise, 0.85, atol=0.25)
    assert (abs(inner.mean(axis=(2, 3))) < 0.25 * noise).all()
    np.testing.assert_allclose(result.misfit, 1, atol=0.2)


def test_the_residuals_show_where_the_model_fails(device):
    images = trials(4, size=96)[0][0].copy()
    y, x = np.indices((96, 96))
    images[1] += 1500 * np.exp(-((y - 30) ** 2 + (x - 60) ** 2) / 4)
    ghost = solve(images, Optics(), DEFOCUS, device=device).residuals[1]
    assert np.unravel_index(ghost.argmax(), ghost.shape) == pytest.approx((30, 60), abs=1)


def test_the_history_falls_to_the_misfit_and_stays_there(device):
    result = solve(trials(4, size=96)[0], Optics(), DEFOCUS, device=device)
    for history, steps, misfit in zip(result.history, result.iterations, result.misfit, strict=True):
        assert 2 <= steps <= 20
        assert history[0] > 3 * misfit
        np.testing.assert_allclose(history[steps - 1 :], misfit, rtol=1e-5)

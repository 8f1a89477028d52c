"""Many frames of one scene through changing aberrations."""

from functools import cache

import numpy as np
import pytest
from support import imaging
from support.fields import displacement, image_error, true_image
from support.imaging import ONE_WAVE_PV as WAVE
from support.imaging import Instrument
from support.trials import (
    DEFOCUS,
    assert_finite,
    assert_honest,
    assert_recovered,
    distance,
    draw_scene,
    error_bar,
    mahalanobis,
    observe,
)

from phasediv import Camera, Doubt, KarhunenLoeve, Optics, random_wavefront, restore, solve, solve_burst

INNER = np.s_[..., 12:-12, 12:-12]


@cache
def burst(frames=6, diversity=DEFOCUS, rms=0.7, seed=0, **options):
    truth = imaging.draw_wavefront(21, rms, seed, frames)
    return observe(truth, diversity, size=80, seed=seed, **options), truth


@pytest.mark.parametrize(("frames", "diversity"), [(2, DEFOCUS), (7, DEFOCUS), (3, (-WAVE / 2, 0.0, WAVE))])
def test_each_frame_gets_its_own_wavefront(device, frames, diversity):
    images, truth = burst(frames, diversity)
    result = solve_burst(images, Optics(), diversity, device=device)
    assert_recovered(result, truth, 0.1)
    assert result.covariance.shape == (frames, 18, 18)
    assert result.shift.shape == (frames, len(diversity), 2)
    assert (result.shape, result.image.shape, result.residuals.shape) == ((), (80, 80), images.shape)


def test_a_burst_of_one_frame_is_a_plain_solve(device):
    images, _ = burst(2)
    one = solve_burst(images[:1], Optics(), DEFOCUS, device=device)
    assert distance(one, solve(images[:1], Optics(), DEFOCUS, device=device)).max() < 1e-4


def test_sharing_the_scene_beats_solving_each_frame_alone(device):
    images, truth = burst(12, photons=2e3)
    together = solve_burst(images, Optics(), DEFOCUS, device=device)
    apart = solve(images, Optics(), DEFOCUS, device=device)
    assert distance(together, truth).mean() < 0.8 * distance(apart, truth).mean()
    assert 0.45 < mahalanobis(together, truth).mean() < 1.6


def test_leading_axes_are_independent_bursts(device):
    images = np.array([burst(2, seed=seed)[0] for seed in range(3)])
    together = solve_burst(images[:, None], Optics(), DEFOCUS, device=device)
    assert (together.reliable.shape, together.image.shape) == ((3, 1, 2), (3, 1, 80, 80))
    assert distance(together[2, 0], solve_burst(images[2], Optics(), DEFOCUS, device=device)).max() < 1e-3
    assert solve_burst(images[:0], Optics(), DEFOCUS, device=device).sigma.shape == (0, 2, 18)


@pytest.mark.parametrize("aligned", [False, True])
def test_jitter_and_changing_transparency(device, aligned):
    truth = imaging.draw_wavefront(21, 0.7, 1, 6)
    jitter = np.random.default_rng(0).uniform(-4, 4, (6, 1, 2))
    shift = jitter + np.array([(0, 0), (0, 0) if aligned else (1.6, -2.3)])
    gain = np.linspace(1, 0.4, 6)[:, None] * [1, 1 if aligned else 0.7]
    images = observe(truth, size=96, shift=shift, gain=gain, reach=40)
    result = solve_burst(images, Optics(), DEFOCUS, aligned=aligned, device=device)
    assert_recovered(result, truth, 0.1)
    np.testing.assert_allclose(result.shift, shift - shift[:, 0].mean(axis=0), atol=0.15)
    np.testing.assert_allclose(result.gain, gain[0], atol=0.02)
    assert result.image.mean() == pytest.approx(images[0, 0].mean(), rel=0.01)


@pytest.mark.parametrize("frames", [2, 6])
def test_the_image_lies_at_the_mean_position_out_to_its_edges(device, frames):
    truth, scene = imaging.draw_wavefront(21, 0.5, 1, frames), draw_scene("leaves", 80)
    jitter = np.random.default_rng(0).uniform(-2, 2, (frames, 1, 2))
    jitter[0] = (6.3, -5.6)
    jitter -= jitter.mean(axis=0)
    images = observe(truth, size=80, shift=jitter, scene=scene)
    restored = solve_burst(images, Optics(), DEFOCUS, device=device).image
    wanted = true_image(scene)
    assert abs(displacement(restored[INNER], wanted[INNER])).max() < 0.04
    for edge in (np.s_[:3], np.s_[-3:], np.s_[:, :3], np.s_[:, -3:]):
        assert image_error(restored[edge], wanted[edge]) < 0.45
    known = restore(images, Optics(), DEFOCUS, truth, burst=True, device=device)
    assert abs(displacement(known[INNER], wanted[INNER])).max() < 0.04


def test_a_lost_frame_has_no_say_in_the_mean_position(device):
    jitter = np.array([(0, 0), (3.2, -1), (-1, 2.6), (1.4, 3.5)])[:, None]
    images = observe(imaging.draw_wavefront(21, 0.5, 1, 4), size=80, shift=jitter)
    images[0] = 0
    result = solve_burst(images, Optics(), DEFOCUS, device=device)
    np.testing.assert_allclose(result.shift[1:, :1], jitter[1:] - jitter[1:].mean(axis=0), atol=0.15)


def test_frames_of_noise_take_nothing_from_the_others(device):
    images, _ = burst()
    noise = np.random.default_rng(0).normal(0, 3, (3, *images.shape[1:]))
    plain, mixed = (
        solve_burst(each, Optics(), DEFOCUS, device=device)
        for each in (images, np.concatenate([images, noise]))
    )
    np.testing.assert_allclose(error_bar(mixed)[:6], error_bar(plain), rtol=0.1)
    assert image_error(mixed.image, plain.image) < 0.02


def test_without_diversity_the_scene_is_restored_but_no_sign_is_claimed(device):
    images, truth = burst(7, (0.0,))
    result = solve_burst(images, Optics(), device=device)
    twin = truth * [1 if imaging.noll_orders(j)[0] % 2 else -1 for j in result.noll]
    assert (result.flags & Doubt.AMBIGUOUS).all()
    assert np.median(np.minimum(distance(result, truth), distance(result, twin))) < 0.2
    known = restore(images, Optics(), [0], truth, burst=True, device=device)
    assert (result.image - known)[INNER].std() < 0.5 * min((frame - known)[INNER].std() for frame in images)


def test_turbulence_in_karhunen_loeve_modes(device):
    basis = KarhunenLoeve(27)
    truth = random_wavefront(basis, 1.0, seed=2, frames=4)
    phases = [lambda x, y, frame=frame: np.reshape(frame @ modes_on(x, y), x.shape) for frame in truth]

    def modes_on(x, y):
        beyond = np.maximum(np.hypot(x, y), 1)
        return basis.evaluate((x / beyond).ravel(), (y / beyond).ravel())

    result = solve_burst(observe(phases, size=96), Optics(), DEFOCUS, modes=basis, device=device)
    assert result.noll is None
    assert_recovered(result, truth, 0.15)


@pytest.mark.parametrize("value", [0.0, np.nan])
@pytest.mark.parametrize("frame", [0, 3])
def test_a_lost_frame_does_not_spoil_the_others(device, frame, value):
    images, truth = burst()
    kept = np.arange(6) != frame
    result = solve_burst(np.where(kept[:, None, None, None], images, value), Optics(), DEFOCUS, device=device)
    assert_honest(result, truth, reliable=5)
    assert result.reliable.tolist() == kept.tolist()
    assert result.flags[frame] & Doubt.NO_SIGNAL


def test_a_frame_of_another_scene_is_not_reliable(device):
    images, truth = burst(3)
    images = np.concatenate([images[:2], burst(2, seed=1)[0][:1]])
    result = solve_burst(images, Optics(), DEFOCUS, device=device)
    assert_honest(result, truth, reliable=0)
    assert not result.reliable[2]


def test_a_blank_burst_has_no_signal(device):
    result = solve_burst(np.zeros((3, 2, 64, 64)), Optics(), DEFOCUS, device=device)
    assert_finite(result)
    assert (result.flags & Doubt.NO_SIGNAL).all()


def test_a_further_camera_shares_the_wavefronts(device):
    images, truth = burst(5, photons=1e3)
    green, red = Optics(2.0, wavelength="500 nm"), Optics(2.6, wavelength="650 nm")
    other = {"instrument": Instrument(2.6, across=64), "size": (96, 100), "scene": "clouds", "seed": 5}
    further = observe(truth * 500 / 650, [0.0], **other)
    alone = solve_burst(images, green, DEFOCUS, device=device)
    both = solve_burst(images, green, DEFOCUS, cameras=[Camera(further, red)], device=device)
    assert_recovered(both, truth, 0.12)
    assert (error_bar(both) < error_bar(alone)).all()
    (restored,) = both.camera_images
    known = restore(further, red, [0], truth * 500 / 650, burst=True, device=device)
    assert (restored - known)[INNER].std() < 0.15 * known.std()


def test_the_diversity_may_be_in_the_further_camera(device):
    images, truth = burst(5, (0.0,))
    optics = Optics(wavelength="500 nm")
    further = Camera(observe(truth, size=80, seed=7), optics, DEFOCUS)
    assert_recovered(solve_burst(images, optics, cameras=[further], device=device), truth, 0.1)

"""Bursts in one channel and little light: which frames count, and whether the image can be trusted."""

from dataclasses import replace
from functools import cache

import numpy as np
import pytest
from scipy.ndimage import map_coordinates
from support import imaging
from support.fields import image_error
from support.results import made_up_result
from support.trials import REACH, observe

from phasediv import Doubt, Optics, restore, result_html, solve_burst

SIZE, FRAMES, APART, RATIO = 64, 24, (4, 2), 0.5
JITTER = np.random.default_rng(0).normal(0, 1.5, (FRAMES, 1, 2))
JITTER -= JITTER.mean(axis=0)


@cache
def binary():
    """The share of its light in each pixel, at three pixels per λ/D."""
    scene, middle = np.zeros((2 * (SIZE + 2 * REACH),) * 2), SIZE + 2 * REACH
    for (row, column), light in (((0, 0), 1), (APART, RATIO)):
        scene[middle + 2 * row : middle + 2 * row + 2, middle + 2 * column : middle + 2 * column + 2] = light
    wavefronts, instrument = imaging.draw_wavefront(21, 0.9, 0, FRAMES), imaging.Instrument(3.0, across=64)
    options = {"size": SIZE, "scene": scene / (1 + RATIO), "shift": JITTER, "photons": 1, "noise": False}
    return observe(wavefronts, [0], instrument, **options)


def assert_resolved(result):
    assert np.mean(result.flags & Doubt.NO_SIGNAL > 0) < 0.1
    places = SIZE // 2 + np.outer(APART, [0, 0.5, 1, -1])
    primary, between, companion, opposite = map_coordinates(result.image - np.median(result.image), places)
    assert companion / primary == pytest.approx(RATIO, abs=0.2)
    assert between < 0.9 * primary and opposite < 0.5 * companion


def test_noise_that_reaches_the_ceiling_does_not_hide_a_star(device):
    """An intensified camera of eight bits."""
    random = np.random.default_rng(0)
    images = np.minimum(random.gamma(random.poisson(450 * binary() + 0.6), 14.0), 255).astype(np.uint8)
    assert (images == 255).any(axis=(1, 2, 3)).mean() > 0.3
    assert_resolved(solve_burst(images, Optics(3.0), device=device))


def test_light_that_noise_took_past_the_ceiling_is_given_back(device):
    """The restored image has the mean of its first channel."""
    light = np.random.default_rng(0).normal(0, 20, (2, 96, 96))
    ceiling = np.quantile(light, 0.95)
    clipped = np.minimum(light, ceiling)
    image = restore(clipped, Optics(2.0), [0, 1.8], np.zeros(18), saturation=ceiling, device=device)
    assert abs(image.mean() - light[0].mean()) < 0.5 * (light[0] - clipped[0]).mean()


@pytest.mark.parametrize("frames", [3, 18])
def test_a_star_that_saturates_in_some_frames_is_kept_and_those_are_doubted(device, frames):
    images = imaging.expose(binary(), 1e5, background=2)
    peaks = images.max(axis=(1, 2, 3))
    ceiling = np.sort(peaks)[-frames] - 1
    result = solve_burst(np.minimum(images, ceiling), Optics(3.0), saturation=ceiling, device=device)
    assert_resolved(result)
    doubted = result.flags & Doubt.MASKED > 0
    assert doubted[peaks > 1.1 * ceiling].all() and not doubted[peaks < ceiling].any()
    assert bool(result.image_flags & Doubt.MASKED) == (frames > FRAMES / 2)


def test_frames_too_faint_alone_count_together(device):
    images = imaging.expose(binary(), 170, background=2, read_noise=1)
    alone = solve_burst(images[:, None].repeat(2, 1) * [[[[1]]], [[[0]]]], Optics(3.0), device=device)
    assert np.mean(alone.flags[:, 0] & Doubt.NO_SIGNAL > 0) > 0.25
    assert_resolved(solve_burst(images, Optics(3.0), device=device))


@pytest.mark.parametrize("frames", [2, 20])
def test_noise_alone_is_never_signal(device, frames):
    random, shape = np.random.default_rng(0), (30, frames, 1, 48, 48)
    images = np.concatenate([random.normal(size=shape), np.minimum(random.poisson(2.0, shape), 6)])
    result = solve_burst(images, Optics(), modes=6, fixed="all", device=device)
    assert (result.flags & Doubt.NO_SIGNAL).all() and (result.image_flags == Doubt.NO_SIGNAL).all()


@pytest.mark.parametrize(("frames", "photons", "reliable"), [(8, 1e4, True), (3, 30, False)])
def test_an_image_is_reliable_without_a_sign_if_the_blur_was_measured(device, frames, photons, reliable):
    truth = imaging.draw_wavefront(21, 1.0, 3, frames)
    images = observe(truth, [0], size=80, photons=photons)
    result = solve_burst(images, Optics(), device=device)
    assert not result.reliable.any() and result.image_reliable == reliable
    assert ("image is reliable" if reliable else "image is not reliable: the error bars") in result_html(
        result
    )
    known = restore(images, Optics(), [0], truth, burst=True, device=device)
    error = image_error(result.image[12:-12, 12:-12], known[12:-12, 12:-12])
    assert (error < 0.05) == reliable


UNSIGNED, STRAY, BLANK = Doubt.AMBIGUOUS, Doubt.AMBIGUOUS | Doubt.RESIDUAL, Doubt.NO_SIGNAL


@pytest.mark.parametrize(
    ("flags", "misfit", "doubt"),
    [
        ([UNSIGNED, UNSIGNED, STRAY, BLANK], 1.0, 0),
        ([UNSIGNED, STRAY, STRAY, BLANK], 1.0, Doubt.RESIDUAL),
        ([UNSIGNED] * 4, 3.0, Doubt.RESIDUAL),
        ([UNSIGNED | Doubt.NOT_CONVERGED] * 4, 1.0, Doubt.NOT_CONVERGED),
        ([UNSIGNED, BLANK, BLANK, BLANK], 1.0, Doubt.AMBIGUOUS),
        ([BLANK] * 4, 1.0, BLANK),
    ],
)
def test_an_image_has_the_doubts_of_most_of_its_frames(flags, misfit, doubt):
    result = replace(made_up_result(frames=4, diversity=[0]), flags=np.int32(flags), misfit=np.array(misfit))
    assert result.image_flags == doubt and result.image_reason == Doubt(doubt).words


def test_a_single_frames_image_has_the_verdict_of_its_wavefront():
    assert made_up_result(batch=(2,), flags=int(UNSIGNED)).image_flags.tolist() == [UNSIGNED] * 2

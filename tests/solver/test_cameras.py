"""Further cameras that saw only some frames of a burst, or that are turned against the first."""

from functools import cache

import numpy as np
import pytest
from support import imaging
from support.fields import displacement, image_error, true_image
from support.imaging import Instrument, turning
from support.trials import (
    DEFOCUS,
    assert_finite,
    assert_honest,
    assert_recovered,
    draw_scene,
    error_bar,
    mahalanobis,
    observe,
)

from phasediv import Camera, Doubt, InputError, Optics, solve_burst
from phasediv.device import resolve_device
from phasediv.solver.request import Request
from phasediv.solver.runtime.plan import footprint

GREEN, INNER, SIZE = Optics(wavelength="500 nm"), np.s_[12:-12, 12:-12], 80
TRUTH = imaging.draw_wavefront(11, 0.7, 0, 9)
STATES = ([0, 3, 6], [7, 1, 4, 8], [2], [5])
LEVELS = (1.0, 0.4, 0.7, 1.2)
JITTER = np.random.default_rng(0).uniform(-3, 3, (9, 1, 2))
JITTER -= JITTER.mean(axis=0)
CLOUDS = np.random.default_rng(1).uniform(0.6, 1, (9, 1))
SCENE = draw_scene("leaves", SIZE, 3)


@cache
def wide_band():
    return observe(TRUTH, size=SIZE, shift=JITTER, gain=CLOUDS)


@cache
def state(number):
    frames = STATES[number]
    light = {"shift": JITTER[frames], "gain": CLOUDS[frames] * LEVELS[number]}
    return Camera(
        observe(TRUTH[frames], [0], size=SIZE, scene=SCENE, seed=number + 1, **light), GREEN, frames=frames
    )


def solved(cameras, device, images=None):
    images = wide_band() if images is None else images
    return solve_burst(images, GREEN, DEFOCUS, cameras=cameras, modes=11, device=device)


def assert_true_to_the_scene(image, number):
    """In the counts of the first frame's transparency."""
    wanted = (true_image(SCENE) * LEVELS[number] * CLOUDS[0])[INNER]
    assert image[INNER].mean() == pytest.approx(wanted.mean(), rel=0.004)
    assert abs(displacement(image[INNER], wanted)).max() < 0.05
    assert image_error(image[INNER], wanted) < 0.1


def test_all_states_lie_on_the_same_pixels_in_true_relative_brightness(device):
    result = solved([state(number) for number in range(4)], device)
    assert_recovered(result, TRUTH, 0.08)
    assert 0.3 < mahalanobis(result, TRUTH).mean() < 1.8
    for number, image in enumerate(result.camera_images):
        assert_true_to_the_scene(image, number)


def test_a_state_informs_the_frames_that_it_saw(device):
    gain = error_bar(solved([state(1)], device)) / error_bar(solved([], device))
    assert gain[STATES[1]].max() < np.delete(gain, STATES[1]).min()


@pytest.mark.parametrize(("value", "lost"), [(0.0, 0), (np.nan, 2), ("noise", 0), ("noise", 1)])
def test_a_frame_that_a_state_lost_is_left_out(device, value, lost):
    images = state(1).images.copy()
    images[lost] = np.random.default_rng(0).normal(0, 3, images[0].shape) if value == "noise" else value
    result = solved([state(1)._replace(images=images)], device)
    assert_recovered(result, TRUTH, 0.08)
    assert_true_to_the_scene(result.camera_images[0], 1)


def test_a_frame_that_the_first_camera_lost_is_left_out_of_its_state(device):
    images = wide_band().copy()
    images[4] = 0
    result = solved([state(1)], device, images)
    assert np.flatnonzero(result.flags).tolist() == [4] and result.flags[4] & Doubt.NO_SIGNAL
    wanted = solved([state(1)._replace(images=state(1).images[[0, 1, 3]], frames=[7, 1, 8])], device, images)
    assert image_error(result.camera_images[0][INNER], wanted.camera_images[0][INNER]) < 0.01


def test_a_blank_state_spoils_nothing(device):
    result = solved([state(1)._replace(images=0 * state(1).images)], device)
    assert_recovered(result, TRUTH, 0.08)
    assert_finite(result)
    assert abs(result.camera_images[0]).max() < 1e-3


def test_a_state_too_faint_to_show_in_any_frame_keeps_its_brightness(device):
    images = imaging.expose(state(1).images / 1e4, 1.0)
    (image,) = solved([state(1)._replace(images=images)], device).camera_images
    assert image.mean() == pytest.approx(LEVELS[1] * CLOUDS[0, 0], rel=0.15)


@pytest.mark.parametrize(
    ("degrees", "mirrored", "frames"),
    [(90, False, None), (35, True, [5, 1, 2, 8]), (-120, False, [0, 3, 4, 7])],
)
def test_a_camera_may_be_turned_mirrored_and_of_another_scale(device, degrees, mirrored, frames):
    """With a pupil and a diversity that are not round, and a wavelength of its own."""
    matrix, seen, ratio = turning(degrees, mirrored), frames or slice(None), 500 / 600

    def turned(function, factor=1.0):
        return lambda x, y: factor * function(*np.tensordot(matrix.T, [y, x], 1)[::-1])

    def notched(x, y):
        return 1.0 * (np.hypot(x - 0.5, y - 0.3) > 0.3)

    pupil = imaging.map_of(lambda x, y: notched(x, y) * (np.hypot(x, y) <= 1), 128)
    diversity, scene = [0, {4: 1.0, 5: 0.7, 7: 0.3}], draw_scene("leaves", 96, 3)
    images = observe(
        [turned(imaging.as_phase(frame), ratio) for frame in TRUTH[seen]],
        [turned(imaging.as_phase(entry)) for entry in diversity],
        Instrument(2.7, amplitude=turned(notched), across=64),
        size=96,
        scene=scene,
        shift=(JITTER @ matrix.T * ratio * 2.7 / 2 + [(0, 0), (1.3, -2)])[seen],
        gain=CLOUDS[seen],
    )
    optics = Optics(2.7, wavelength="600 nm", pupil=pupil)
    camera = Camera(images, optics, diversity, frames=frames, rotation=f"{degrees} deg", mirrored=mirrored)
    result = solved([camera], device)
    assert_recovered(result, TRUTH, 0.08)
    assert result.misfit < 1.3
    wanted = true_image(scene)[INNER] * CLOUDS[0]
    assert abs(displacement(result.camera_images[0][INNER], wanted)).max() < 0.06
    assert image_error(result.camera_images[0][INNER], wanted) < 0.1


def test_a_camera_that_the_wavefronts_do_not_explain_is_not_reliable_and_spoils_nothing(device):
    mirrored, early = (
        state(1)._replace(images=state(1).images[..., ::-1]),
        state(1)._replace(frames=[6, 0, 3, 7]),
    )
    result = solved([state(0), mirrored, early, state(2)], device)
    assert result.camera_reliable.tolist() == [True, False, False, True] and result.image_reliable
    assert_honest(result, TRUTH, reliable=7)


def test_states_take_memory_by_the_frames_that_they_have():
    def bytes_for(states):
        images = np.zeros((64, 2, 64, 64))
        cameras = [Camera(images[k::states, :1], GREEN, frames=slice(k, None, states)) for k in range(states)]
        request = Request.of([Camera(images, GREEN, DEFOCUS), *cameras], True, 21, "cpu", None)
        return footprint(request.setup, resolve_device("cpu")).each

    assert bytes_for(16) < 1.3 * bytes_for(1)


@pytest.mark.parametrize(
    ("options", "words"),
    [
        ({"frames": [0, 3, 9]}, "holds 9, but the burst has frames 0 to 8"),
        ({"frames": [0, 3, -1]}, "holds -1"),
        ({"frames": [0, 3, 3]}, "3 more than once"),
        ({"frames": [0, 3]}, "names 2 frames, but that camera's images hold 3"),
        ({"frames": []}, "names 0 frames"),
        ({"frames": [0, 1.5, 3]}, "whole numbers"),
        ({"frames": [True, False, True]}, "whole numbers"),
        ({"frames": 3}, "whole numbers"),
        ({"frames": "0,3,6"}, "whole numbers"),
        ({"frames": slice(0, 9, 0)}, "whole numbers"),
        ({"frames": None}, "has 3 frames and the burst 9; say which"),
        ({"rotation": 90}, "rotation takes an angle with its unit"),
        ({"mirrored": "no"}, "mirrored takes True or False"),
    ],
)
def test_a_camera_that_is_stated_badly_is_refused(options, words):
    with pytest.raises(InputError, match=words):
        solved([state(0)._replace(**options)], "cpu")

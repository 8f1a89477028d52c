"""Bursts and further cameras over a wide field, against an independent simulation."""

import numpy as np
import pytest
from scipy.ndimage import gaussian_filter, map_coordinates, shift
from support.fields import (
    PAIR,
    distance,
    image_error,
    light,
    scene_for,
    solved,
    true_image,
)
from support.imaging import draw_wavefront, expose, turning

import phasediv
from phasediv import Camera, Optics


def test_a_burst_is_followed_from_frame_to_frame(device):
    shape, truth = (150, 230), draw_wavefront(11, 0.6, seed=4, frames=3)
    wide = (shape[0] + 40, shape[1] + 40)
    scene = scene_for(wide, seed=1)
    frames = light(scene, wide, truth)
    # The two halves of the last frame move apart.
    moves = np.array([[[0, 0], [0, 0]], [[7, -15], [7, -15]], [[-4, 5], [6, -3]]])
    images = np.empty((3, 2, *shape))
    for frame, side in np.ndindex(3, 2):
        half, (top, left) = np.s_[..., 115 * side : 115 * (side + 1)], 20 - moves[frame, side]
        images[frame][half] = frames[frame, :, top : top + shape[0], left : left + shape[1]][half]
    result = solved(expose(images, 1e4), burst=True, patch=80, device=device)
    assert result.coefficients.shape == (3, 4, 3, 8) and result.borrowed.shape == (3, 4, 3)
    for side in (0, -1):
        assert abs(result.shift[:, side, :, 0] - (moves - moves.mean(axis=0))[:, side]).max() < 0.6
        assert distance(result, truth)[:, side].max() < 0.2
    inner = np.s_[10:-10, 20:75]
    at_mean = shift(true_image(scene), moves[:, 0].mean(axis=0))
    assert image_error(result.image[inner], at_mean[20:-20, 20:-20][inner]) < 0.08


def test_a_mosaic_has_the_mean_geometry_and_one_brightness(device):
    shape, frames = (150, 230), 6
    truth, wide = draw_wavefront(11, 0.5, seed=4, frames=frames), (shape[0] + 40, shape[1] + 40)
    scene, place = scene_for(wide, seed=1), np.indices(shape) + 20.0
    # Each frame is moved and stretched, the first most of all, and their mean is not.
    moves = np.random.default_rng(0).normal(0, [[2.0], [0.003]], (frames, 2, 2, 2))[:, 0]
    moves[0] = [[5, -6], [0.01, 0.012]]
    moves -= moves.mean(axis=0)
    offsets = place - np.reshape(wide, (2, 1, 1)) / 2
    images = [
        [
            map_coordinates(image, place - move[0, :, None, None] - move[1, :, None, None] * offsets)
            for image in pair
        ]
        for pair, move in zip(light(scene, wide, truth), moves, strict=True)
    ]
    clouds = np.linspace(1, 0.7, frames)[:, None]
    result = solved(
        expose(np.array(images), 1e4, gain=clouds), burst=True, patch=80, fixed="all", device=device
    )
    wanted = true_image(scene)[20:-20, 20:-20]
    assert image_error(result.image[10:-10, 10:-10], wanted[10:-10, 10:-10]) < 0.06
    for edge in (np.s_[:8], np.s_[-8:], np.s_[:, :8], np.s_[:, -8:]):
        assert image_error(result.image[edge], wanted[edge]) < 0.2
        assert result.image[edge].mean() == pytest.approx(wanted[edge].mean(), rel=0.02)


def test_further_cameras_get_mosaics_of_their_own(device):
    shape, truth = (96, 160), draw_wavefront(11, 0.6, seed=5, frames=3)
    scenes = scene_for(shape, seed=1), scene_for(shape, "clouds", seed=2)
    main, other = (
        expose(light(scenes[0], shape, truth), 1e4),
        expose(light(scenes[1], shape, truth, [0]), 1e4),
    )
    optics = Optics(sampling=2.0, wavelength="500 nm")
    options = {"burst": True, "patch": 96, "modes": 11, "device": device}
    result = phasediv.solve_field(main, optics, PAIR, cameras=[Camera(other, optics)], **options)
    wanted = true_image(scenes[1])
    assert image_error(result.camera_images[0], wanted) < 0.5 * image_error(other[0, 0], wanted)


@pytest.mark.parametrize(("degrees", "mirrored", "scale"), [(90, True, 1.0), (25, False, 1.25)])
def test_the_states_of_a_turned_camera_follow_the_patches(device, degrees, mirrored, scale):
    shape, random = (96, 200), np.random.default_rng(0)
    # The two ends of the field have wavefronts of their own, so a patch must be sought at the right end.
    left = draw_wavefront(11, 0.6, seed=5, frames=4)
    ends, moves = (left, left * random.choice([-1, 1], left.shape)), random.uniform(-2, 2, (4, 1, 2))
    moves -= moves.mean(axis=0)
    wide, scenes = (200, 260), [scene_for((200, 260), seed=seed) for seed in (1, 2)]

    def seen(scene, diversity):
        halves = [light(scene, wide, end, diversity, moves) for end in ends]
        return np.where(np.arange(wide[1]) < wide[1] // 2, *halves)

    own = (200, 96) if degrees == 90 else (150, 250)
    back = np.linalg.inv(scale * turning(degrees, mirrored))
    source = np.tensordot(back, np.indices(own) - (np.reshape(own, (2, 1, 1)) - 1) / 2, 1)
    source += (np.reshape(wide, (2, 1, 1)) - 1) / 2
    other = np.array([[map_coordinates(frame[0], source, order=5)] for frame in seen(scenes[1], [0])])
    optics, theirs = (Optics(sampling=2.0 * factor, wavelength="500 nm") for factor in (1, scale))
    lying = {"rotation": f"{degrees} deg", "mirrored": mirrored}
    states = [
        Camera(expose(other[k::2], 1e4 / (k + 1), seed=k), theirs, frames=[k, k + 2], **lying) for k in (0, 1)
    ]
    main = expose(seen(scenes[0], PAIR)[..., 52:-52, 30:-30], 1e4)
    result = phasediv.solve_field(
        main, optics, PAIR, cameras=states, burst=True, patch=80, modes=11, device=device
    )
    assert distance(result, ends[0])[:, 0].max() < 0.12 and distance(result, ends[1])[:, -1].max() < 0.12
    wanted = map_coordinates(true_image(scenes[1]), source, order=5)
    inside = (abs(source[0] - 99.5) < shape[0] / 2 - 10) & (abs(abs(source[1] - 129.5) - 65) < 20)
    for k, image in enumerate(result.camera_images):
        assert np.isfinite(image).all()
        assert gaussian_filter(image * (k + 1) - wanted, 1.0)[inside].std() < 0.08 * wanted[inside].std()

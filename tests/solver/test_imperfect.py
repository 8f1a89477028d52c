"""Extended scenes as real cameras record them."""

import numpy as np
import pytest
from scipy import ndimage
from support.trials import DEFOCUS, assert_honest, assert_recovered, distance, error_bar, trials

from phasediv import Optics, solve

SIZE = 96
SPOTS = (..., *np.random.default_rng(0).choice(SIZE, (2, 12), replace=False))


@pytest.fixture
def run(device):
    return lambda images, **options: solve(images, Optics(), DEFOCUS, device=device, **options)


@pytest.fixture
def images():
    return trials(4, size=SIZE)[0].copy()


@pytest.fixture
def truth():
    return trials(4, size=SIZE)[1]


def by_channel(*values):
    return np.array(values)[:, None, None]


@pytest.mark.parametrize("shift", [(0.5, -0.3), (5.3, -7.7), (12, 12), (-12, 11.5)], ids=str)
def test_shifts_up_to_an_eighth_of_the_field(run, shift):
    images, truth = trials(2, size=SIZE, shift=((0, 0), shift), reach=44)
    result = run(images)
    assert_recovered(result, truth, 0.15)
    assert not result.shift[:, 0].any()
    assert (abs(result.shift[:, 1] - shift).max(axis=1) < 5 * error_bar(result)).all()  # it trades with coma


@pytest.mark.parametrize("gain", [0.8, 0.1, 30])
def test_gain_and_offset_change_nothing(run, images, gain):
    plain, changed = run(images), run(images * by_channel(1, gain) + by_channel(100, 0))
    assert distance(plain, changed).max() < 2e-3
    np.testing.assert_allclose(changed.gain / [1, gain], 1, atol=0.02)
    np.testing.assert_allclose(changed.image - 100, plain.image, atol=0.01 * plain.image.std())


@pytest.mark.parametrize("offset", [-1e4, 1e7])
def test_a_pedestal_changes_nothing(run, images, offset):
    assert distance(run(images), run(images + by_channel(offset, 0))).max() < 2e-3


@pytest.mark.parametrize("read_noise", [(3, 250), (250, 3)], ids=str)
def test_unequal_noise_is_measured_and_allowed_for(run, read_noise):
    images, truth = trials(4, size=SIZE, read_noise=read_noise)
    assert_honest(run(images), truth, reliable=1)
    result = run(images, fixed="diversity")  # which such noise leaves in doubt
    assert_recovered(result, truth, 0.3)
    np.testing.assert_allclose(result.noise / np.hypot(100, read_noise), 1, atol=0.12)


def test_vignetting_and_an_uneven_response_do_little_harm(run, images, truth):
    y, x = np.indices((SIZE, SIZE)) / (SIZE / 2) - 1
    response = (1 - 0.2 * (x**2 + y**2)) * np.random.default_rng(0).normal(1, 0.003, x.shape)
    assert_recovered(run(images * response), truth, 0.12)


def test_a_slope_of_stray_light_in_one_channel_is_taken_out(run, images, truth):
    images[:, 1] += np.linspace(0, 3000, SIZE)
    result = run(images)
    assert_recovered(result, truth, 0.12)
    assert result.instrument["background_slope"].freed.all()


def test_images_without_noise(run):
    images, truth = trials(4, size=SIZE, noise=False)
    assert_recovered(run(images), truth, 0.03)


@pytest.mark.parametrize(("order", "edge"), [(1, "nearest"), (3, "nearest"), (3, "constant")])
def test_images_that_were_registered_by_interpolation(run, order, edge):
    """Interpolation smooths the noise beyond the cut-off, which is where the noise is measured."""
    images, truth = trials(4, size=SIZE, shift=((0, 0), (0.5, 0.4)))
    moved = [ndimage.shift(image, (-0.5, -0.4), order=order, mode=edge) for image in images[:, 1]]
    assert_recovered(run(np.stack([images[:, 0], moved], 1)), truth, 0.15)


@pytest.mark.parametrize("scene", ["leaves", "stars", "beads"])
def test_sound_pixels_are_kept_even_in_a_star(run, scene):
    images, _ = trials(3, size=SIZE, scene=scene, rms=0.1, photons=1e3)
    assert run(images).masked.max() <= 1


@pytest.mark.parametrize("value", [np.nan, np.inf, -np.inf, 0, 65535, -9999, 1e20, 3e38])
def test_bad_pixels_in_both_channels_are_masked_and_counted(run, images, value):
    clean = run(images)
    images[SPOTS] = value
    result = run(images)
    assert result.reliable.all()
    np.testing.assert_allclose(result.masked, clean.masked + 24, atol=2)
    assert (distance(result, clean) < 0.3 * error_bar(clean)).all()
    assert abs(result.shift - clean.shift).max() < 0.03
    assert abs(result.image - clean.image).max() < images[0, 0, 0, 0] / 3


def test_hot_pixels_do_not_pin_the_registration(run):
    images, truth = trials(2, size=SIZE, shift=((0, 0), (5.3, -7.7)), reach=44)
    images = np.where(np.random.default_rng(1).random((SIZE, SIZE)) < 0.01, 6e4, images)
    result = run(images)
    assert_recovered(result, truth, 0.15)
    np.testing.assert_allclose(result.shift[:, 1], [(5.3, -7.7)] * 2, atol=0.25)


BLEMISHES = {
    "hot cluster": (np.s_[:, 0, 40:42, 50:52], 6e4),
    "cosmic ray": (np.s_[:, 1, 40, 50:56], 5e4 + 1e3 * np.arange(6)),
    "dead column": (np.s_[..., 40], 0),
    "missing column": (np.s_[..., 40], np.nan),
    "missing block": (np.s_[..., 30:50, 40:60], np.nan),
    "missing border": (np.s_[..., :8, :], np.nan),
}


@pytest.mark.parametrize(("where", "value"), BLEMISHES.values(), ids=BLEMISHES)
def test_blemishes_larger_than_a_pixel(run, images, truth, where, value):
    images[where] = value
    result = run(images)
    assert_recovered(result, truth, 0.12)
    assert (result.masked >= images[where][0].size).all()


def test_what_lies_under_a_mask_does_not_matter(run, images, truth):
    mask = np.zeros((SIZE, SIZE), bool)
    mask[30:45, 40:60] = True
    spoilt = np.where(mask, np.random.default_rng(0).uniform(0, 4e4, images.shape), images)
    result = run(spoilt, mask=mask)
    assert_recovered(result, truth, 0.12)
    assert (result.masked >= 2 * mask.sum()).all()
    np.testing.assert_array_equal(result.coefficients, run(images, mask=mask.astype(int)).coefficients)
    masked_array = np.ma.array(spoilt, mask=np.broadcast_to(mask, spoilt.shape))
    assert distance(result, run(masked_array)).max() < 5e-3


def test_each_problem_and_channel_may_have_its_own_mask(run, images):
    mask = np.zeros(images.shape, bool)
    mask[1, 0, 20:30, 20:30] = mask[3, 1, 50:55, 20:30] = True
    np.testing.assert_allclose(run(images, mask=mask).masked - run(images).masked, [0, 100, 0, 50], atol=2)


@pytest.mark.parametrize("told", [True, False])
def test_saturated_highlights_are_left_out(run, images, truth, told):
    level = np.percentile(images[0], 99.5)
    result = run(np.minimum(images[0], level), saturation=level if told else None)
    assert_recovered(result, truth[0], 0.12)
    assert result.masked >= (images[0] >= level).sum()


def test_heavy_saturation_is_right_or_not_called_reliable(run, images, truth):
    levels = [np.percentile(pair, share) for pair, share in zip(images, (97, 93, 85, 60), strict=True)]
    result = run(np.minimum(images, np.reshape(levels, (4, 1, 1, 1))))
    assert_honest(result, truth, reliable=1)
    assert not result.reliable[-1]

"""A star or a bead through several planes."""

import numpy as np
import pytest
from support import imaging
from support.imaging import Instrument
from support.trials import DEFOCUS, PLANES, assert_honest, assert_recovered, distance, error_bar, star, trials

from phasediv import Optics, solve

# 10⁶ photons a plane allow about 0.003 rad. The two simulators' pupils differ by about as much.
WITHIN, FLOOR = 0.015, 0.003


def stars(count=2, **options):
    return trials(count, take=star, **options)


@pytest.fixture
def run(device):
    def run(images, diversity=PLANES, optics=None, **options):
        return solve(images, optics or Optics(), diversity, scene="point", device=device, **options)

    return run


def test_flux_background_and_position_of_each_plane(run):
    shift, gain, sky = ((0.3, -0.4), (5, -3.3), (-6.2, 2)), (1, 0.8, 1.3), (20, 120, 50)
    images, truth = stars(size=(57, 64), shift=shift, gain=gain, background=sky)
    result = run(images)
    assert_recovered(result, truth, WITHIN, FLOOR)
    for found in result:
        np.testing.assert_allclose(found.flux, np.multiply(gain, 1e6), rtol=0.01)
        np.testing.assert_allclose(found.gain, gain, rtol=0.01)
        np.testing.assert_allclose(found.background, sky, atol=1.5)
        np.testing.assert_allclose(found.position, np.add(shift, (28, 32)), atol=0.02)
        np.testing.assert_allclose(found.shift, np.subtract(shift, shift[0]), atol=0.02)


def test_the_image_is_the_source_on_its_background(run):
    result = run(stars(shift=(2.25, -3.5), background=20)[0][0])
    light = result.image - result.background[0]
    assert light.sum() == pytest.approx(1e6, rel=0.01)
    centre = (np.indices(light.shape) * light).sum(axis=(1, 2)) / light.sum()
    np.testing.assert_allclose(centre, (26.25, 20.5), atol=0.02)


def test_the_residuals_are_photon_and_read_noise(run):
    images, _ = stars(background=20)
    result = run(images)
    scores = result.residuals / np.sqrt(images - result.residuals + 9)
    np.testing.assert_allclose(scores.std(axis=(2, 3)), 1, atol=0.1)


@pytest.mark.parametrize("photons", [1e4, 1e6])
def test_the_noise_is_the_backgrounds_and_a_good_fit_has_a_misfit_near_one(run, photons):
    result = run(stars(photons=photons, background=20)[0])
    wings = 2e-5 * photons  # in the faintest pixels of so small a field
    np.testing.assert_allclose(result.noise, np.sqrt(20 + 9 + wings), rtol=0.2)
    np.testing.assert_allclose(result.misfit, 1, atol=0.25)


@pytest.mark.parametrize("planes", [2, 3, 4, 5, 9])
def test_any_number_of_planes(run, planes):
    diversity = tuple(np.linspace(-2, 2, planes))
    images, truth = stars(1, diversity=diversity)
    assert_recovered(run(images, diversity), truth, WITHIN, FLOOR)


@pytest.mark.parametrize("sampling", [1.0, 1.2, 1.5, 4.0])
def test_coarse_and_fine_pixels(run, sampling):
    images, truth = stars(1, size=round(24 * sampling), instrument=Instrument(sampling), shift=(0.3, 0.45))
    assert_recovered(run(images, optics=Optics(sampling)), truth, WITHIN, FLOOR)


@pytest.mark.parametrize(("photons", "within"), [(3e3, 0.25), (1e5, 0.03), (1e9, 0.005)])
def test_faint_and_bright_sources(run, photons, within):
    images, truth = stars(photons=photons, background=20)
    assert_recovered(run(images), truth, within, FLOOR)


@pytest.mark.parametrize("detector", [{"noise": False}, {"read_noise": 0}], ids=str)
def test_detectors_with_no_noise_of_their_own(run, detector):
    images, truth = stars(photons=1e4, **detector)
    assert_recovered(run(images), truth, 0.08, FLOOR)


def test_a_source_lost_in_the_sky_is_not_reliable(run):
    assert not run(stars(photons=100, background=20)[0]).reliable.any()


def test_gain_and_offset_change_nothing(run):
    images, _ = stars()
    changed = images * np.reshape([0.8, 0.1, 30], (3, 1, 1)) + np.reshape([0, 100, -50], (3, 1, 1))
    assert distance(run(images), run(changed)).max() < 1e-3


def test_a_promise_of_alignment_narrows_the_error(run):
    images, truth = stars(photons=1e5, shift=(1.3, -0.6))
    aligned = run(images, aligned=True)
    assert_recovered(aligned, truth, 0.03, FLOOR)
    assert (error_bar(aligned) < error_bar(run(images))).all()
    assert not aligned.shift.any()


def test_strong_aberrations_converge_from_zero(run):
    images, truth = stars(4, size=64, rms=1.5, last=36)
    assert_recovered(run(images, modes=36), truth, 0.03, FLOOR)


def deep_source(truth, planes, spread):
    """Its focus is spread evenly over a range, where the model has two planes."""
    depths = np.linspace(-1, 1, 9)
    light = [star(truth, planes + depth, photons=1, noise=False) for depth in depths * spread / depths.std()]
    return imaging.expose(np.mean(light, axis=0), 1e6, background=20)


def test_a_spread_of_focus_is_found_though_it_has_another_shape(run):
    planes, truth = np.linspace(-3, 3, 11), imaging.draw_wavefront(seed=1)
    result = run(deep_source(truth, planes, 0.3), planes)
    found = result.instrument["focus_spread"]
    assert found.freed
    assert found.value == pytest.approx(0.3, rel=0.1)
    assert "the focus is spread by 0." in result.instrument.sentences()["focus_spread"]
    assert_recovered(result, truth, WITHIN, FLOOR)


def test_a_slight_spread_of_focus_leaves_the_wavefront_within_its_error_bars(run):
    planes, truth = np.linspace(-3, 3, 11), imaging.draw_wavefront(seed=1)
    assert_recovered(run(deep_source(truth, planes, 0.15), planes), truth, WITHIN, FLOOR)


@pytest.mark.parametrize("sampling", [1.0, 1.5, 2.0])
def test_a_flawless_star_is_not_taken_for_a_hot_pixel(run, sampling):
    images = star(0.0, DEFOCUS, Instrument(sampling), size=32, photons=1e5, background=20)
    result = run(images, DEFOCUS, Optics(sampling))
    assert result.masked == 0
    assert_recovered(result, np.zeros(18), 0.04, FLOOR)


def test_hot_pixels_brighter_than_the_star_are_not_taken_for_it(run):
    images, truth = stars()
    images = images.copy()
    images[..., 5, 7], images[..., 30, 20], images[..., 24, 25] = 1e6, 6e4, np.nan
    result = run(images)
    assert_recovered(result, truth, WITHIN, FLOOR)
    np.testing.assert_allclose(result.masked, 9, atol=2)
    np.testing.assert_allclose(result.position, 24, atol=0.02)


@pytest.mark.parametrize("how", ["flat top", "told", "uint16"])
def test_a_saturated_core_is_left_out(run, how):
    images, truth = stars(photons=5e6, offset=100)
    clipped = np.minimum(images, 65535)
    result = run(
        clipped.round().astype("u2") if how == "uint16" else clipped,
        saturation=65535 if how == "told" else None,
    )
    assert_recovered(result, truth, WITHIN, FLOOR)
    assert (result.masked >= (images >= 65535).sum(axis=(1, 2, 3))).all()
    np.testing.assert_allclose(result.flux, 5e6, rtol=0.02)


def test_a_sources_diameter_is_allowed_for_whether_or_not_it_is_stated(run):
    images, truth = stars(diameter=3.0)
    for stated in (3, 0):
        result = run(images, source_diameter=stated)
        assert_recovered(result, truth, 0.02, FLOOR)
        np.testing.assert_allclose(result.instrument["source_size"].value, 3, atol=0.1)


def dimmed(x, y):
    return np.exp(-0.5 * (x**2 + y**2) + 0.2 * x - 0.1 * y)


def test_the_pupils_amplitude_is_fitted(run):
    images, truth = stars(instrument=Instrument(amplitude=dimmed))
    result = run(images, fit_amplitude=True)
    assert_recovered(result, truth, WITHIN, FLOOR)
    side = result.amplitude.shape[-1]
    inside = imaging.map_of(np.hypot, side) < 0.95
    ratio = (result.amplitude / imaging.map_of(dimmed, side))[:, inside]
    assert (ratio.std(axis=1) < 0.02 * ratio.mean(axis=1)).all()
    assert_recovered(run(images), truth, WITHIN, FLOOR)


def test_a_source_far_from_the_centre_of_a_large_frame(run):
    images, truth = stars(1, size=96, shift=(0.3, -0.4), noise=False, instrument=Instrument())
    frame = imaging.expose(np.pad(images, [(0, 0), (0, 0), (10, 190), (300, 17)]), 1, background=20)
    result = run(frame)
    assert_recovered(result, truth, WITHIN, FLOOR)
    np.testing.assert_allclose(result.position[0], [(58.3, 347.6)] * 3, atol=0.02)


def test_a_source_near_the_edge(run):
    images, truth = stars(shift=(-19, 4))
    assert_recovered(run(images), truth, 0.02, FLOOR)


def test_a_companion_is_noticed_or_does_no_harm(run):
    (images, _), (truth, _) = stars()
    pairs = [images + share * np.roll(images, (9, 7), (1, 2)) for share in (0.003, 0.03)]
    assert_honest(run(pairs), truth, FLOOR, reliable=1)

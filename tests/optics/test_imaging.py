import numpy as np
import pytest
from scipy.special import j1
from support import imaging

from phasediv import InputError, Optics, example_scene, mtf, psf, simulate, strehl
from phasediv.optics import wavefront_map, wavefront_rms

TRUTH = imaging.draw_wavefront(seed=2)
PAIR = [0, imaging.ONE_WAVE_PV]


def assert_close(found, expected, share):
    np.testing.assert_allclose(found, expected, rtol=0, atol=share * np.ptp(expected))


def test_both_simulators_agree_with_hcipy():
    hcipy = pytest.importorskip("hcipy")
    pupil = hcipy.make_pupil_grid(192, 1.0)
    aperture = hcipy.evaluate_supersampled(
        hcipy.make_obstructed_circular_aperture(1.0, 0.3, 3, 0.03), pupil, 4
    )
    modes = hcipy.make_zernike_basis(18, 1.0, pupil, starting_mode=4, radial_cutoff=False)
    wavefront = hcipy.Wavefront(aperture * np.exp(1j * modes.linear_combination(TRUTH)))
    focus = hcipy.FraunhoferPropagator(pupil, hcipy.make_uniform_grid([41, 41], [41 / 2.3] * 2))
    expected = np.asarray(focus(wavefront).power.shaped) / (aperture * pupil.weights).sum()
    parts = {"sampling": 2.3, "obscuration": 0.3, "spiders": 3, "spider_width": 0.03}
    offsets = np.arange(-20.0, 21)
    assert_close(imaging.Instrument(**parts).psf([TRUTH], offsets, offsets), expected, 0.002)
    assert_close(psf(Optics(**parts), TRUTH, size=41), expected, 0.002)


def test_the_flawless_psf_is_the_airy_pattern():
    radius = np.pi * np.hypot(*(np.indices((48, 48)) - 24)) / 6 + 1e-12
    assert_close(
        psf(Optics(sampling=3), size=48, oversampling=2), np.pi / 144 * (2 * j1(radius) / radius) ** 2, 1e-3
    )


@pytest.mark.parametrize("size", [64, 33])
def test_the_flawless_mtf_is_the_overlap_of_two_discs(size):
    f = np.minimum(np.hypot(*(np.indices((size, size)) - size // 2)) * 2 / size, 1)
    assert_close(mtf(Optics(), size=size), (np.arccos(f) - f * np.sqrt(1 - f**2)) * 2 / np.pi, 2e-3)


def test_strehl_ratio():
    assert strehl(Optics(obscuration=0.3), [0.0]) == pytest.approx(1)
    assert strehl(Optics(), [0.5]) == pytest.approx(np.sinc(0.5 * 3**0.5 / np.pi) ** 2, abs=1e-3)
    strong = imaging.draw_wavefront(rms=1.5, frames=3)
    peaks = psf(Optics(), strong, size=200, oversampling=12).max(axis=(1, 2))
    np.testing.assert_allclose(
        strehl(Optics(), strong), peaks / psf(Optics(), oversampling=12).max(), rtol=0.005
    )


def test_rms_is_over_the_lit_pupil():
    assert wavefront_rms(Optics(), TRUTH) == pytest.approx(0.6, rel=1e-3)
    annulus = Optics(obscuration=0.5)
    assert wavefront_rms(annulus, [1.0]) == pytest.approx(1 - 0.5**2, rel=1e-3)
    phase = wavefront_map(annulus, [1.0], size=200)
    assert np.nanstd(phase) == pytest.approx(0.75, rel=0.005)
    assert np.isfinite(phase).mean() == pytest.approx(0.75 * np.pi / 4, rel=0.005)


@pytest.mark.parametrize(("sampling", "size"), [(2.0, 64), (1.2, (33, 48))])
def test_a_star_agrees_with_the_reference(sampling, size):
    optics = Optics(sampling, 0.2, wavelength="500 nm", band="60 nm")
    reference = imaging.Instrument(sampling, 0.2, band=imaging.flat_band(0.12, 5))
    options = {"size": size, "shift": [[0, 0], [2.3, -4.6]]}
    expected = imaging.point(reference, TRUTH, PAIR, **options, oversampling=11, photons=1, noise=False)
    assert_close(simulate("point", optics, PAIR, TRUTH, **options, photons=None), expected, 0.004)


@pytest.mark.parametrize("sampling", [2.0, 1.3])
def test_a_scene_agrees_with_the_reference_up_to_its_edges(sampling):
    scene = imaging.make_scene("leaves", (4 * (40 + 96), 4 * (57 + 96)), oversampling=4)
    options = {"size": (40, 57), "shift": [[0, 0], [1.5, -3.2]], "oversampling": 4}
    reference = imaging.Instrument(sampling)
    expected = imaging.extended(reference, TRUTH, PAIR, scene=scene, **options, photons=1, noise=False)
    assert_close(simulate(scene, Optics(sampling), PAIR, TRUTH, **options, photons=None), expected, 0.008)


def test_a_bead_in_the_reference_is_a_disc_of_points():
    reference = imaging.Instrument()
    disc = np.clip(15.5 - np.hypot(*(np.indices((485, 485)) - 242)), 0, 1)
    expected = imaging.extended(
        reference, TRUTH, [0], scene=disc, size=17, reach=40, oversampling=5, noise=False
    )
    found = imaging.point(reference, TRUTH, [0], size=17, diameter=6, noise=False)
    assert_close(found / found.sum(), expected / expected.sum(), 0.003)


def test_opposite_edges_do_not_mix():
    ramp = np.linspace(1, 2, 64) * np.ones((48, 1))
    assert_close(simulate(ramp, Optics(), [0], photons=None)[0], ramp, 0.04)


def test_noise_gain_and_background():
    options = {"photons": 400, "gain": [1, 0.5], "background": [0, 50], "read_noise": 10, "seed": 1}
    images = simulate(np.ones((128, 128)), Optics(), PAIR, **options)
    np.testing.assert_allclose(images.mean((1, 2)), [400, 250], rtol=0.003)
    np.testing.assert_allclose(images.var((1, 2)), [500, 350], rtol=0.04)
    np.testing.assert_array_equal(images, simulate(np.ones((128, 128)), Optics(), PAIR, **options))


def test_leading_axes_make_a_burst():
    scene, frames = example_scene(32), imaging.draw_wavefront(frames=6).reshape(2, 3, 18)
    burst = simulate(scene, Optics(), PAIR, frames, photons=None)
    assert burst.shape == (2, 3, 2, 32, 32)
    np.testing.assert_allclose(burst[1, 2], simulate(scene, Optics(), PAIR, frames[1, 2], photons=None))


def test_the_example_scene_has_detail_everywhere():
    scene = example_scene((96, 160), seed=5)
    assert scene.min() > 0
    assert scene.mean() == pytest.approx(1)
    assert np.gradient(scene, axis=1).reshape(6, 16, 10, 16).std(axis=(1, 3)).min() > 0.03
    np.testing.assert_array_equal(scene, example_scene((96, 160), seed=5))
    assert not np.allclose(scene, example_scene((96, 160), seed=6))


@pytest.mark.parametrize(
    ("changes", "message"),
    [
        ({"scene": "star"}, "scene takes"),
        ({"scene": -np.ones((32, 32))}, "negative"),
        ({"scene": np.zeros((32, 32))}, "dark"),
        ({"size": 33}, "larger than the scene"),
        ({"shift": [1, 2, 3]}, "shift has shape"),
        ({"gain": -1}, "gain"),
        ({"gain": 1e30}, "photons"),
        ({"coefficients": [np.nan]}, "coefficients"),
        ({"modes": 10}, "7 modes"),
        ({"diversity": [0, 1e4]}, "too large"),
    ],
)
def test_refusals(changes, message):
    arguments = {"scene": np.ones((32, 32)), "optics": Optics(), "diversity": PAIR, "coefficients": TRUTH}
    with pytest.raises(InputError, match=message):
        simulate(**arguments | changes)

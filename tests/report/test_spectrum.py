"""The residual's spectrum names fringes and filtered noise, and sees neither in clean images."""

from functools import cache

import numpy as np
import pytest
from scipy import ndimage
from support.imaging import ONE_WAVE_PV, Instrument, draw_wavefront, extended, point
from support.results import made_up_result

import phasediv
from phasediv.report.spectrum import Spectrum
from phasediv.report.summary import Summary

PAIR, STACK = [0, ONE_WAVE_PV], [-1.5, 0, 1.5]
OPTICS, INSTRUMENT = phasediv.Optics(sampling=2.0), Instrument(across=64)


@cache
def pair(seed=0, **options):
    return extended(INSTRUMENT, draw_wavefront(seed=seed), PAIR, reach=32, seed=seed, **options)


def stack(seed=0, **options):
    return point(INSTRUMENT, draw_wavefront(seed=seed), STACK, oversampling=3, seed=seed, **options)


def spectrum_of(images, diversity=PAIR, solve=phasediv.solve, **options):
    return Summary.of(solve(images, OPTICS, diversity, device="cpu", **options), images).spectrum


def wave(period, degrees, side=128):
    y, x = np.indices((side, side))
    return np.sin(2 * np.pi * (x * np.cos(np.radians(degrees)) + y * np.sin(np.radians(degrees))) / period)


def notched(image):
    frequency = abs(np.fft.fftfreq(len(image)))
    kept = np.hypot(frequency[:, None] - 0.3, frequency - 0.25) > 0.05
    return np.fft.ifft2(np.fft.fft2(image) * kept).real


@pytest.mark.parametrize("seed", range(4))
@pytest.mark.parametrize("kind", ["leaves", "clouds", "beads", "point", "burst"])
def test_clean_images_show_nothing(kind, seed):
    light = {"photons": 10.0 ** (3 + seed % 3), "noise": seed < 3}
    if kind == "point":
        spectrum = spectrum_of(stack(seed, **light | {"photons": 10.0 ** (5 + seed)}), STACK, scene="point")
    elif kind == "burst":
        frames = extended(
            INSTRUMENT, draw_wavefront(seed=seed, frames=3), size=64, reach=32, seed=seed, **light
        )
        spectrum = spectrum_of(frames, solve=phasediv.solve_burst)
    else:
        spectrum = spectrum_of(pair(seed, scene=kind, **light))
    assert spectrum.fringes == spectrum.filtering == []


def test_photon_noise_lies_at_one_and_the_scene_takes_up_one_image_of_it():
    spectrum = spectrum_of(pair())
    np.testing.assert_allclose(
        spectrum.power[:, spectrum.radius > spectrum.cutoff].mean(axis=1), 1, atol=0.12
    )
    assert spectrum.power[:, abs(spectrum.radius - 0.2) < 0.1].mean() == pytest.approx(0.5, abs=0.1)
    spectrum = spectrum_of(stack(), STACK, scene="point")
    assert spectrum.power.mean() == pytest.approx(1, abs=0.25)


@pytest.mark.parametrize(
    ("channel", "period", "degrees", "amplitude", "words"),
    [
        (1, 7.3, 37, 30, "fringes that repeat every 7.3 pixels at 37° from x toward y"),
        (1, 3.1, 90, 100, "fringes in channel 2 that repeat every 3.1 pixels along y"),
        (0, 1.7, 135, 50, "fringes in channel 1 that repeat every 1.7 pixels at 135° from x toward y"),
    ],
    ids=["hidden by the scene", "within the cut-off", "beyond the cut-off"],
)
def test_fringes_are_named(channel, period, degrees, amplitude, words):
    images = pair().copy()
    images[channel] += amplitude * wave(period, degrees)
    spectrum = spectrum_of(images)
    assert spectrum.fringes == [words] and not spectrum.filtering


def test_fringes_are_named_beside_a_point_source():
    images = stack(photons=1e5, background=100)
    images[2] += 15 * wave(5, 0, 64)
    words = "fringes in channel 3 that repeat every 5.0 pixels along x"
    assert spectrum_of(images, STACK, scene="point").fringes == [words]


def test_noise_in_whole_rows_is_no_fringe():
    assert not spectrum_of(pair() + np.random.default_rng(0).normal(0, 30, (2, 128, 1))).fringes


@pytest.mark.parametrize(
    ("change", "words"),
    [
        (lambda image: ndimage.shift(image, 0.5, order=1, mode="nearest"), "falls at high frequency"),
        (lambda image: ndimage.shift(image, (0, 0.4), mode="nearest"), "falls at high frequency along x"),
        (notched, "has notches"),
    ],
    ids=["linear", "cubic", "notched"],
)
def test_filtered_noise_is_named(change, words):
    spectrum = spectrum_of(np.array([pair()[0], change(pair()[1])]))
    assert spectrum.filtering == [f"filtered noise in channel 2, which {words}"] and not spectrum.fringes


def test_a_huge_image_is_cropped_and_its_dark_middle_is_not_called_filtered():
    residuals = np.random.default_rng(0).normal(0, 20, (2, 1200, 1000))
    residuals[:, 300:900, 200:800] /= 10
    spectrum = Spectrum.of(made_up_result(residuals=residuals, image=None))
    assert spectrum.power.shape == (2, 512, 512) and spectrum.fringes == spectrum.filtering == []


@pytest.mark.parametrize("residuals", [None, np.zeros((2, 32, 40)), np.full((2, 32, 40), np.nan)])
def test_without_residuals_there_is_no_spectrum(residuals):
    assert Spectrum.of(made_up_result(residuals=residuals)) is None

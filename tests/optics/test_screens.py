"""Simulated turbulence, against the closed forms of Kolmogorov, Fried and Noll."""

from functools import cache

import numpy as np
import pytest
from support import imaging

from phasediv import InputError, Optics, PhaseScreens, mtf, simulate

STRENGTH = 6.0
SCREENS = PhaseScreens(STRENGTH, 200, seed=0)
# Noll (1976), table IV: rad² that are left at D = r₀ once the modes up to an index are gone.
LEFT = {
    1: 1.0299,
    3: 0.134,
    6: 0.0648,
    10: 0.0401,
    15: 0.0279,
    21: 0.0208,
    120: 0.2944 * 120 ** -(3**0.5 / 2),
}


@cache
def maps():
    return SCREENS.wavefront(96)


def fitted(maps, last):
    """Coefficients from Noll 1, and the variance that they leave."""
    inside = np.isfinite(maps[0])
    modes = np.array([imaging.map_of({j: 1.0}, len(inside))[inside] for j in range(1, last + 1)])
    values, left, *_ = np.linalg.lstsq(modes.T, maps[:, inside].T)
    return values.T, left.mean() / inside.sum()


@pytest.mark.parametrize(
    ("last", "within"), [(1, 0.2), (3, 0.08), (6, 0.05), (10, 0.04), (21, 0.04), (120, 0.08)]
)
def test_the_variance_beyond_each_order_is_nolls(last, within):
    assert fitted(maps(), last)[1] == pytest.approx(LEFT[last] * STRENGTH ** (5 / 3), rel=within)


@pytest.mark.parametrize(("step", "within"), [(2, 0.08), (8, 0.1), (32, 0.15), (80, 0.2)])
def test_the_structure_function_is_kolmogorovs(step, within):
    differences = [each[:, step:] - each[:, :-step] for each in (maps(), maps().mT)]
    wanted = 6.88 * (STRENGTH * step / 96) ** (5 / 3)
    assert np.nanmean(np.square(differences)) == pytest.approx(wanted, rel=within)


def test_adaptive_optics_takes_its_share_of_the_low_orders_and_nothing_else():
    shares = np.linspace(0.9, 0.5, 9)
    corrected = PhaseScreens(STRENGTH, 3, removed=shares, corrected=10, seed=0)
    before, after = (fitted(each, 21)[0][:, 1:] for each in (maps()[:3], corrected.wavefront(96)))
    np.testing.assert_allclose(after, before * np.r_[1 - shares, np.ones(11)], atol=0.01)
    np.testing.assert_allclose(corrected.coefficients(21), after[:, 2:], atol=0.01)
    np.testing.assert_allclose(corrected.shift(Optics(3.0)), after[:, 1::-1] * 6 / np.pi, atol=0.02)


def test_a_long_exposure_has_frieds_transfer_function():
    light = simulate("point", Optics(), [0], turbulence=PhaseScreens(3, 100, seed=1), photons=None, size=64)
    frequency = np.arange(1, 9) / 32
    transfer = np.fft.fft2(np.fft.ifftshift(light.mean(axis=(0, 1)))).real
    flawless = mtf(Optics(), size=64)[32, 33:41] * np.sinc(frequency / 2)
    fried = np.exp(-3.44 * (3 * frequency) ** (5 / 3))
    np.testing.assert_allclose((transfer[0, 1:9] + transfer[1:9, 0]) / 2 / flawless, fried, atol=0.05)


def test_images_are_those_of_the_screens_in_any_light_and_for_any_frames():
    screens = PhaseScreens(4, 6, removed=0.5, wavelength="500 nm", seed=2)
    red, static = Optics(2.4, wavelength="750 nm"), {5: 0.4}
    images = simulate("point", red, [0, 1.5], static, turbulence=screens[1::3], photons=None, size=48)
    phases = [
        lambda x, y, own=own: own * 500 / 750 + 0.4 * imaging.zernike(5, x, y)
        for own in np.nan_to_num(screens.wavefront(128)[[1, 4]])
    ]
    wanted = imaging.point(imaging.Instrument(2.4), phases, [0, 1.5], size=48, photons=1, noise=False)
    np.testing.assert_allclose(images, wanted, atol=0.03 * wanted.max())


@pytest.mark.parametrize(
    ("options", "words"),
    [
        ({"strength": -1}, "strength"),
        ({"strength": 1000}, "strength"),
        ({"frames": 0}, "frames"),
        ({"removed": 70}, "share from 0 to 1"),
        ({"removed": [0.5, 0.5]}, "20 of them"),
        ({"corrected": 1}, "corrected"),
        ({"wavelength": 500}, "wavelength"),
    ],
)
def test_bad_turbulence_is_refused(options, words):
    with pytest.raises(InputError, match=words):
        PhaseScreens(**{"strength": 8, "frames": 4} | options)


def test_simulate_refuses_what_does_not_fit_the_screens():
    with pytest.raises(InputError, match="PhaseScreens"):
        simulate("point", Optics(), [0], turbulence=8)
    with pytest.raises(InputError, match="coefficients has shape"):
        simulate("point", Optics(), [0], np.zeros((3, 5)), turbulence=SCREENS[:2])

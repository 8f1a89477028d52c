"""Point sources as instruments really see them: at high NA, in a crowd, through seeing, and with ripples."""

import numpy as np
import pytest
from scipy.fft import fftfreq, irfft2, rfft2, rfftfreq
from support import imaging
from support.imaging import Instrument
from support.trials import PLAIN, PLANES, assert_recovered, star

from phasediv import InputError, Optics, Result, Sensor, solve

TRUTH = imaging.draw_wavefront(21, 0.6, seed=3)


def crowd(others, size=56):
    """A source in the middle, and (brightness, down, across) of its neighbours."""
    clean = {"size": size, "noise": False, "photons": 1, "oversampling": 3}
    light = sum(share * star(TRUTH, shift=offset, **clean) for share, *offset in [(1, 0, 0), *others])
    return imaging.expose(light, 1e5, offset=100)


def test_a_bead_under_an_oil_lens(device):
    planes = [imaging.axial(z, 520, 1.45, 1.515) for z in (-400, 0, 400)]
    images = star(TRUTH, planes, Instrument(2.76, sine=1.45 / 1.515, across=64), size=56, photons=1e5)
    optics = Optics.microscope(wavelength="520 nm", na=1.45, index=1.515, pixel="65 nm")
    result = solve(images, optics, "-400 nm to 400 nm", scene="point", device=device)
    assert_recovered(result, TRUTH, 0.02)
    np.testing.assert_allclose(result.flux, 1e5, rtol=0.03)


@pytest.mark.parametrize(
    "others",
    [[(0.8, 12, -16)], [(0.5, 4, 3)], [(0.03, -20, 5)], [(0.7, 9, 9), (0.4, -15, 3), (0.2, 2, -12)]],
    ids=str,
)
def test_neighbours_are_fitted(device, others):
    result = solve(crowd(others), Optics(), PLANES, scene="point", device=device)
    assert_recovered(result, TRUTH, 0.02)
    found = result.instrument["neighbours"].value.reshape(-1, 3)
    found = found[np.argsort(-found[:, 0])[: len(others)]]
    np.testing.assert_allclose(found[:, 0], np.transpose(others)[0], rtol=0.05)
    np.testing.assert_allclose(found[:, 1:], np.array(others)[:, 1:], atol=0.1)
    np.testing.assert_allclose(result.position, 28, atol=0.1)
    assert "neighbour" in result.instrument.sentences()["neighbours"]


def test_light_from_a_source_outside_the_images_is_left_out(device):
    assert_recovered(
        solve(crowd([(1.5, 6, 35)]), Optics(), PLANES, scene="point", device=device), TRUTH, 0.03
    )


def test_a_crowded_problem_keeps_its_place_and_the_stated_terms(device):
    images, options = (
        [crowd([]), crowd([(0.8, 12, -16)])],
        {"instrument": {"diversity": 1.001}, "device": device},
    )
    result = solve(images, Optics(), PLANES, scene="point", **options)
    assert result.instrument["neighbours"].freed.tolist() == [False, True]
    assert_recovered(result, TRUTH, 0.02)
    alone = Sensor((56, 56), Optics(), PLANES, scene="point", **options)(images[1])
    np.testing.assert_allclose(alone.coefficients, result.coefficients[1], atol=0.003)


def test_defocused_stars_on_coarse_pixels_through_seeing(device):
    sampling, planes, parts, side = 0.5, (-10, 10), 7, 64
    axis = (np.arange(side * parts) + 0.5) / parts - 0.5 - side // 2
    frequency = np.hypot(fftfreq(side * parts)[:, None], rfftfreq(side * parts)) * parts * sampling
    sharp = [
        Instrument(sampling, 0.3, across=256).psf((TRUTH, each), axis - 0.3, axis + 0.2) for each in planes
    ]
    fine = irfft2(rfft2(sharp) * np.exp(-3.44 * (4 * frequency) ** (5 / 3)))
    images = imaging.expose(
        fine.reshape(2, side, parts, side, parts).mean((2, 4))[:, 8:-8, 8:-8], 2e6, offset=100
    )
    optics = Optics.telescope(wavelength="500 nm", diameter="20 cm", pixel="1.0313 arcsec", obscuration=0.3)
    result = solve(images, optics, planes, scene="point", device=device)
    assert_recovered(result, TRUTH, 0.03)
    assert result.instrument["seeing"].value == pytest.approx(4, rel=0.03)
    width = result.instrument.sentences()["seeing"].partition("or ")[2]
    assert float(width.split()[0]) == pytest.approx(0.976 * 4 * 0.5157, rel=0.03) and "arcsec" in width
    with pytest.raises(InputError, match="below the limit of 1 for an extended scene"):
        solve(images, optics, planes, device=device)


def rippled(x, y):
    return imaging.as_phase(TRUTH)(x, y) + 0.15 * np.cos(12 * np.pi * np.hypot(x, y))


@pytest.mark.parametrize("wavefront", [rippled, imaging.as_phase(TRUTH)], ids=["ripples", "none"])
def test_a_map_shows_ripples_with_honest_errors_and_invents_none(device, wavefront, tmp_path):
    planes = (-3, 0, 3)
    images = star(wavefront, planes, Instrument(across=160), size=96, photons=1e6)
    result = solve(images, Optics(), planes, scene="point", map_size=48, device=device)
    lit = np.isfinite(result.map)
    error, plane = (
        (result.map - imaging.map_of(wavefront, 48))[lit],
        np.c_[np.ones(lit.sum()), np.argwhere(lit)],
    )
    error = np.std(error - plane @ np.linalg.lstsq(plane, error)[0])
    assert result.reliable and error < 0.03
    expected = np.sqrt(np.mean(result.map_sigma[lit] ** 2))
    assert error < 2 * expected < max(5 * error, 0.02)
    assert result.rms == pytest.approx(imaging.map_of(wavefront, 48)[lit].std(), rel=0.02)
    result.save(tmp_path / "result.npz")
    np.testing.assert_allclose(Result.load(tmp_path / "result.npz").wavefront(48), result.map, atol=0.01)


@pytest.mark.parametrize(
    ("options", "words"),
    [
        ({"map_size": 32}, "needs scene"),
        ({"scene": "point", "map_size": 129}, "8 to 128"),
        ({"scene": "point", "map_size": 64}, "map_size of 24"),
    ],
)
def test_a_map_that_cannot_be_made_is_refused(options, words):
    with pytest.raises(InputError, match=words):
        solve(star(TRUTH, instrument=PLAIN), Optics(), PLANES, **options)

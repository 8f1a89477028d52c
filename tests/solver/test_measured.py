"""Measured public data, against what others have found in them."""

from pathlib import Path

import numpy as np
import pytest
from scipy import ndimage, signal
from support.trials import distance

from phasediv import Doubt, Optics, read, solve

REAL = Path(__file__).parents[3] / "shared" / "real"
pytestmark = pytest.mark.skipif(not REAL.is_dir(), reason="the measured data are not here")


def test_solar_granulation(device):
    pytest.importorskip("astropy")
    images = [read(REAL / "sunrise" / f"imax_{name}.fits")[348:604, 348:604] for name in ("focus", "defocus")]
    optics = Optics.telescope(wavelength="525 nm", diameter="1 m", pixel="0.055 arcsec", obscuration=0.324)
    result = solve(images, optics, "0, 1 wave pv", device=device)
    np.testing.assert_allclose(result.coefficients[[2, 5, 6]], [-1.1, -0.5, 0.7], atol=0.15)
    # These images hold more than the model does: the residual is several times the noise.
    assert result.flags == Doubt.RESIDUAL
    assert np.hypot(*result.shift[1]) == pytest.approx(1.7, abs=0.5)
    assert 0.10 < result.image.std() / result.image.mean() < 0.14
    assert distance(result, solve(images, optics, "0, 1 wave pv", device="cpu")) < 0.01


def test_a_bead_through_focus_agrees_with_pyotf(device):
    """Every other plane of the middle thirteen gives the whole stack's answer, in far less time."""
    stack = read(REAL / "bead-stack" / "psf_wl520nm_z300nm_x130nm_na0.85_n1.0.tif")[6:19:2]
    optics = Optics.microscope(wavelength="520 nm", na=0.85, index=1.0, pixel="130 nm")
    planes = [f"{(k - 12) * 300} nm" for k in range(6, 19, 2)]
    result = solve(stack, optics, planes, modes=22, scene="point", device=device)
    found = dict(zip(result.noll, result.coefficients, strict=True))
    np.testing.assert_allclose([found[j] for j in (6, 8, 11, 22)], [-0.16, -0.26, 0.21, 0.24], atol=0.08)
    np.testing.assert_allclose(result.position[3], (128, 131), atol=1)
    np.testing.assert_allclose(result.background, 248, atol=10)


AUTHORS = [
    *(0.023, -1.468, -1.208, -0.081, -0.098, 0.020, 0.185, 0.227, -0.053),
    *(-0.166, -0.001, -0.143, -0.023, -0.055, -0.017, -0.042, 0.025, -0.014),
]


def likeness(image, reference):
    """The correlation of two images' detail, at the shift that suits them best."""
    first, second = (each - ndimage.gaussian_filter(each, 12) for each in (image, reference.astype(float)))
    return signal.correlate(first, second, "same", "fft").max() / (first.size * first.std() * second.std())


def test_a_field_of_beads_agrees_with_its_authors(device):
    images = np.moveaxis(read(f"{REAL / 'bead-field' / 'beads2_2img.mat'}:imgs"), -1, 0).astype(float)
    flawless = read(REAL / "bead-field" / "beads2_unaberrated.tif")[245:757, 245:757]
    optics = Optics.microscope(wavelength="532 nm", na=1.2, index=1.33, pixel="80 nm")
    result = solve(images, optics, [0, {4: -1.364, 5: -2.411}], device=device)
    assert distance(result, np.array(AUTHORS)) < 0.5
    assert likeness(result.image, flawless) > max(0.8, likeness(images[0], flawless))

"""Measured public data, against what others have found in them."""

from functools import cache
from pathlib import Path

import numpy as np
import pytest
from scipy import ndimage, signal
from support.trials import distance, error_bar

from phasediv import Doubt, Optics, read, solve

REAL = Path(__file__).parents[3] / "shared" / "real"
pytestmark = pytest.mark.skipif(not REAL.is_dir(), reason="the measured data are not here")


@cache
def sunrise(device, patches=5, **options):
    pytest.importorskip("astropy")
    pair = np.array([read(REAL / "sunrise" / f"imax_{name}.fits") for name in ("focus", "defocus")])
    corners = [(348, 348), (100, 100), (100, 596), (596, 100), (596, 596)]
    images = np.array([pair[:, y : y + 256, x : x + 256] for y, x in corners[:patches]])
    optics = Optics.telescope(wavelength="525 nm", diameter="1 m", pixel="0.055 arcsec", obscuration=0.324)
    return solve(images, optics, "0, 1 wave pv", device=device, **options)


def test_the_trefoil_of_sunrise_is_what_others_find(device):
    """Only the trefoil is known from others' fits: the astigmatism trades with the pupil's illumination."""
    result = sunrise(device)
    trefoil, sigma = result.coefficients[:, 5:7].mean(axis=0), result.sigma[:, 5:7].mean(axis=0)
    assert (abs(trefoil - [-0.5, 0.7]) < np.clip(3 * sigma, 0.15, 0.35)).all(), trefoil


def test_solar_granulation_has_error_bars_that_match_the_scatter_between_patches(device):
    result = sunrise(device)
    assert (result.rms < 2.5).all()  # others find 1.2 to 1.7
    scatter = np.linalg.norm(result.coefficients.std(axis=0, ddof=1))
    assert 0.5 < scatter / np.median(error_bar(result)) < 2
    # These images hold more than the model does, which may widen the error bars but is no doubt in itself.
    assert ((result.flags == 0) | (result.flags & Doubt.UNCERTAIN > 0)).all(), result.reason
    # Uneven light moves a defocused image too, so only a bare model shows how far apart the two lie.
    bare = sunrise(device, fixed="all")
    assert np.median(np.hypot(*bare.shift[:, 1].T)) == pytest.approx(1.7, abs=0.5)
    assert 0.10 < result.image[0].std() / result.image[0].mean() < 0.17
    if device == "gpu":
        on_cpu = sunrise("cpu", 1)[0]
        assert distance(result[0], on_cpu) < 0.3 * error_bar(on_cpu)


def test_a_bead_through_focus_agrees_with_pyotf(device):
    """Every other plane of the middle thirteen gives the whole stack's answer, in far less time."""
    stack = read(REAL / "bead-stack" / "psf_wl520nm_z300nm_x130nm_na0.85_n1.0.tif")[6:19:2]
    optics = Optics.microscope(wavelength="520 nm", na=0.85, index=1.0, pixel="130 nm")
    planes = [f"{(k - 12) * 300} nm" for k in range(6, 19, 2)]
    bare, result = (
        solve(stack, optics, planes, modes=22, scene="point", fixed=fixed, device=device)
        for fixed in ("stray_light, jitter, focus_steps, fine_modes", ())
    )
    # pyOTF has none of those terms, and they trade against the spherical aberration, Noll 11 and 22.
    published, places = [-0.16, -0.26, 0.21, 0.24], [2, 4, 7, 18]
    np.testing.assert_allclose(bare.coefficients[places], published, atol=0.08)
    np.testing.assert_allclose(result.coefficients[places[:2]], published[:2], atol=0.03)
    np.testing.assert_allclose(result.position[3], (128, 131), atol=1)
    np.testing.assert_allclose(result.background, 248, atol=10)
    assert result.reliable, result.reason


def test_the_wavefront_follows_the_voltage_of_a_mirrors_actuator(device):
    """A mirror is nearly linear, so what lies off a line through the voltages is mostly our error."""
    with np.load(REAL / "mirror-pokes" / "pokes.npz") as pokes:
        images, volts = pokes["images"][0, ::2], pokes["volts"][::2]
    optics = Optics.microscope(wavelength="532 nm", na=1.2, index=1.33, pixel="80 nm")
    result = solve(images, optics, "-3 um to 3 um", scene="point", device=device)
    low, middle, high = result.coefficients
    assert volts[1] == pytest.approx(volts.mean())
    off = distance(middle, (low + high) / 2) / np.sqrt(1.5)
    assert result.reliable.all(), result.reason
    assert 1 < distance(low, high) / 2 < 3.5
    assert off < min(0.15, 3 * error_bar(result).mean())
    np.testing.assert_allclose(80 * result.instrument["source_size"].value, 500, rtol=0.3)  # nm


AUTHORS = [
    *(0.023, -1.468, -1.208, -0.081, -0.098, 0.020, 0.185, 0.227, -0.053),
    *(-0.166, -0.001, -0.143, -0.023, -0.055, -0.017, -0.042, 0.025, -0.014),
]


def likeness(image, reference):
    """The correlation of two images' detail, at the shift that suits them best."""
    first, second = (each - ndimage.gaussian_filter(each, 12) for each in (image, reference.astype(float)))
    return signal.correlate(first, second, "same", "fft").max() / (first.size * first.std() * second.std())


@cache
def bead_field(device):
    images = np.moveaxis(read(f"{REAL / 'bead-field' / 'beads2_2img.mat'}:imgs"), -1, 0).astype(float)
    optics = Optics.microscope(wavelength="532 nm", na=1.2, index=1.33, pixel="80 nm")
    return images, solve(images, optics, [0, {4: -1.364, 5: -2.411}], device=device)


def test_a_field_of_beads_agrees_with_its_authors(device):
    assert distance(bead_field(device)[1], np.array(AUTHORS)) < 0.5


def test_a_field_of_beads_is_restored_to_what_flawless_optics_show(device):
    images, result = bead_field(device)
    flawless = read(REAL / "bead-field" / "beads2_unaberrated.tif")[245:757, 245:757]
    assert distance(result, np.array(AUTHORS)) < 3 * error_bar(result)
    assert likeness(result.image, flawless) > max(0.8, likeness(images[0], flawless))

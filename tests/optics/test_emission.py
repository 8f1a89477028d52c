"""Polarised light at high NA, against the integrals of Richards and Wolf, and a sample of another index."""

import numpy as np
import pytest
from scipy.special import jv

from phasediv import InputError, Optics, psf, simulate, strehl

OIL = {"wavelength": "520 nm", "na": 1.4, "index": 1.515, "pixel": "65 nm"}


def radial_psf(radii, z, na=1.4, index=1.515, sample=None, depth=0.0):
    """Of dipoles that turn freely, with Török's transmission. Lengths are in wavelengths."""
    nodes, weights = np.polynomial.legendre.leggauss(1500)
    sample, widest = sample or index, np.arcsin(na / index)
    sin, cos = np.sin((nodes + 1) * widest / 2), np.cos((nodes + 1) * widest / 2)
    sin2 = sin * index / sample
    cos2 = np.sqrt(1 - sin2**2 + 0j)
    s, p = 2 * index * cos / (index * cos + sample * cos2), 2 * index * cos / (sample * cos + index * cos2)
    common = weights * np.sqrt(cos) * sin * np.exp(2j * np.pi * (depth * sample * cos2 - z * index * cos))
    first, second, third = (
        abs(jv(n, 2 * np.pi * index * np.outer(radii, sin)) @ (common * factor)) ** 2
        for n, factor in enumerate([s + p * cos2, p * sin2, s - p * cos2])
    )
    return first + 2 * second + third


def along_a_row(optics, distance):
    return psf(optics, diversity=f"{distance} nm", size=48)[24, 24:]


@pytest.mark.parametrize("distance", [0, 400, -900])
def test_the_psf_is_that_of_richards_and_wolf(distance):
    optics, radii = Optics.microscope(**OIL), np.arange(24) * 65 / 520
    expected = radial_psf(radii, distance / 520) / radial_psf([0], 0)
    found = along_a_row(optics, distance) / along_a_row(optics, 0)[0]
    np.testing.assert_allclose(found, expected, atol=0.01 * expected.max())
    scalar = Optics.microscope(**OIL, vectorial=False)
    assert (
        abs(along_a_row(scalar, distance) / along_a_row(scalar, 0)[0] - expected).max()
        > 0.05 * expected.max()
    )


@pytest.mark.parametrize(
    ("na", "depth"), [(1.2, 4000), (1.4, 600)], ids=["water", "beyond the critical angle"]
)
def test_a_source_in_water_has_toroks_psf(na, depth):
    optics = Optics.microscope(**OIL | {"na": na}, sample_index=1.33, depth=f"{depth} nm")
    travel, radii, distances = depth - 1e9 * optics.focal_shift, np.arange(24) * 65 / 520, (-500, 0, 500)
    found = np.array([along_a_row(optics, z) for z in distances])
    expected = np.array(
        [radial_psf(radii, (travel + z) / 520, na, 1.515, 1.33, depth / 520) for z in distances]
    )
    np.testing.assert_allclose(found / found.max(), expected / expected.max(), atol=0.015)
    assert found[:, 0].argmax() == 1


def test_at_low_aperture_the_focus_shifts_by_the_ratio_of_the_indices():
    optics = Optics.microscope(wavelength="500 nm", na=0.05, pixel="2 um", sample_index=1.5, depth="30 um")
    assert optics.focal_shift == pytest.approx(30e-6 * (1 - 1 / 1.5), rel=0.002)


def test_polarised_light_keeps_its_flux_and_flawless_optics_their_strehl_ratio():
    optics = Optics.microscope(**OIL)
    assert simulate("point", optics, [0], photons=None, size=256).sum() == pytest.approx(1, abs=0.02)
    assert strehl(optics, [0.0]) == pytest.approx(1)


def test_the_light_is_polarised_only_in_a_steep_microscope():
    assert Optics.microscope(**OIL).vectorial
    assert not Optics.microscope(**OIL | {"na": 0.7}).vectorial
    assert not Optics.camera(wavelength="500 nm", f_number=0.9, pixel="200 nm").vectorial
    stored = Optics.microscope(**OIL, sample_index=1.4, depth="2 um")
    assert Optics.from_dict(stored.to_dict()) == stored
    older = {name: value for name, value in Optics.microscope(**OIL).to_dict().items() if name != "vectorial"}
    assert not Optics.from_dict(older).vectorial


@pytest.mark.parametrize(
    ("options", "words"),
    [
        ({"depth": "2 um"}, "needs the sample_index"),
        ({"vectorial": "maybe"}, "True or False"),
        ({"sample_index": 1.3, "depth": 5}, "depth"),
    ],
)
def test_refusals(options, words):
    with pytest.raises(InputError, match=words):
        Optics.microscope(**OIL, **options)

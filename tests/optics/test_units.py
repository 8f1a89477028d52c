import math

import pytest

from phasediv import InputError
from phasediv.optics import parse_angle, parse_extent, parse_length

ARCSEC = math.pi / 648_000


@pytest.mark.parametrize(
    "text",
    [
        "525nm",
        " 525 NM ",
        "0.525 \u00b5m",
        "0.525 \u03bcm",
        ".525um",
        "0.525 microns",
        "5250 \u00c5",
        "5250 \u212b",
        "5250 A\u030a",
        "5250 Angstrom",
        "5.25e-7 m",
        "5.25E\u22127 m",
        "+525\u00a0nm",
        "525\u202fnanometres",
    ],
)
def test_every_spelling_of_a_length_is_the_same_float(text):
    assert parse_length(text, "wavelength") == 525e-9


@pytest.mark.parametrize(
    "text",
    ["0.055arcsec", "55 mas", '0.055"', "0.055″", "0.055''", "0.055 arcsec/px", "0.055 Arcsec per pixel"],
)
def test_angles_on_the_sky(text):
    assert parse_extent(text, "pixel") == pytest.approx(0.055 * ARCSEC, rel=1e-15)


def test_a_rotation_may_be_negative_or_a_bare_zero():
    assert parse_angle("\u221230°", "rotation") == pytest.approx(-math.pi / 6)
    assert parse_angle(0, "rotation") == 0


def test_astropy_quantities():
    units = pytest.importorskip("astropy.units")
    coordinates = pytest.importorskip("astropy.coordinates")
    assert parse_length(5250 * units.AA, "wavelength") == 525e-9
    assert parse_length(0.525 * units.micron, "wavelength") == 525e-9
    assert parse_extent(55 * units.mas / units.pix, "pixel") == pytest.approx(0.055 * ARCSEC)
    assert parse_angle(coordinates.Angle("30d"), "rotation") == pytest.approx(math.pi / 6)


@pytest.mark.parametrize(
    ("value", "cause"),
    [
        (550, "no unit"),
        (5.5e-7, "no unit"),
        ("550", "no unit"),
        ("0,525 um", "not a comma"),
        ("525 arcsec", "does not fit"),
        ("1 Mm", "does not fit"),
        ("10² nm", "does not fit"),
        ("nan nm", "takes a length"),
        ("1e999 nm", "takes a length"),
        ("525\nnm\n2", "takes a length"),
        ("", "takes a length"),
        (None, "takes a length"),
        ("-525 nm", "greater than zero"),
    ],
)
def test_refusals_name_the_parameter_on_one_line(value, cause):
    with pytest.raises(InputError, match=f"^wavelength .*{cause}") as caught:
        parse_length(value, "wavelength")
    assert "\n" not in str(caught.value)

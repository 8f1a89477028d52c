import dataclasses
import json
import pickle
import subprocess
import sys

import numpy as np
import pytest
from support import imaging

from phasediv import InputError, Optics, mtf
from phasediv.optics import PupilGrid

SUNRISE = {"wavelength": "525 nm", "diameter": "1 m", "pixel": "0.055 arcsec"}


def lopsided(x, y):
    return (np.hypot(x, y) <= 1) * (1 + 0.5 * x + 0.2 * y)


def area(optics, grid):
    return optics.amplitude(grid).sum() * np.prod(grid.step)


def test_sampling_from_real_dimensions():
    assert Optics.telescope(**SUNRISE).sampling == pytest.approx(525e-9 * 206_264.806 / 0.055)
    camera = Optics.camera(wavelength="633 nm", f_number=20, pixel="5.5 um")
    assert camera.sampling == pytest.approx(0.633 * 20 / 5.5)
    assert (camera.pixel_size, camera.pixel_unit, camera.wavelength) == (5.5e-6, "m", 633e-9)
    scope = Optics.microscope(wavelength="520 nm", na=0.85, pixel="6.5 um", magnification=50)
    assert scope.sampling == pytest.approx(520 / (2 * 0.85 * 130))


def test_a_telescope_with_a_focal_length_takes_a_physical_pixel():
    optics = Optics.telescope(wavelength="633 nm", diameter="20 cm", focal_length="4 m", pixel="5.5 um")
    assert optics.sampling == pytest.approx(0.633 * 20 / 5.5)
    assert (optics.pixel_size, optics.pixel_unit) == (pytest.approx(5.5e-6 / 4), "rad")


@pytest.mark.parametrize(
    "optics",
    [
        Optics(),
        Optics.telescope(
            **SUNRISE, f_number=45, spiders=3, spider_width=0.01, rotation="17 deg", band="40 nm"
        ),
        Optics.microscope(
            wavelength="532 nm", na=1.2, index=1.33, pixel="80 nm", band={"0.5 um": 1, "550 nm": 3}
        ),
        Optics(pupil=imaging.map_of(lopsided)),
    ],
)
def test_optics_are_values(optics):
    stored = json.loads(json.dumps(optics.to_dict(), default=np.ndarray.tolist))
    for copy in Optics.from_dict(stored), pickle.loads(pickle.dumps(optics)), dataclasses.replace(optics):
        assert copy == optics
        assert hash(copy) == hash(optics)
        assert (copy.pixel_unit, copy.spectrum, repr(copy)) == (
            optics.pixel_unit,
            optics.spectrum,
            repr(optics),
        )
        assert copy.pupil is None or not copy.pupil.flags.writeable
    assert dataclasses.replace(optics, obscuration=0.1) != optics
    with pytest.raises(dataclasses.FrozenInstanceError):
        optics.sampling = 3


def test_a_pupil_map_is_copied_and_compared_by_content():
    pupil = imaging.map_of(lopsided)
    optics = Optics(pupil=pupil)
    assert optics == Optics(pupil=np.asfortranarray(pupil).astype(">f8"))
    pupil[32, 32] = 0
    assert optics != Optics(pupil=pupil)


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        ({"sampling": 0.4}, "0.4 pixels per λ/D, below the limit of 0.5"),
        ({"sampling": 50}, "50 pixels per λ/D, above the limit of 32"),
        ({"sampling": np.nan}, "sampling"),
        ({"sampling": "2"}, "sampling"),
        ({"obscuration": 32.4}, "obscuration"),
        ({"spiders": 4}, "go together"),
        ({"spiders": 2.5, "spider_width": 0.01}, "whole number"),
        ({"spiders": 16, "spider_width": 0.5}, "no light"),
        ({"rotation": 30}, "rotation .* no unit"),
        ({"pupil": np.ones((32, 32))}, "outside the circle"),
        ({"pupil": np.ones((32, 16))}, "square"),
        ({"pupil": np.zeros((32, 32))}, "above zero"),
        ({"pupil": np.ones((32, 32), complex)}, "real numbers"),
        ({"band": "40 nm"}, "needs the reference wavelength"),
        ({"band": 40, "wavelength": "500 nm"}, "band .* no unit"),
        ({"band": {500: 1}, "wavelength": "500 nm"}, "band .* no unit"),
        ({"band": {"500 nm": -1}, "wavelength": "500 nm"}, "weight"),
        ({"band": "40 um", "wavelength": "500 nm"}, "factor of two"),
        ({"na": 1.2}, "index"),
    ],
)
def test_refusals(arguments, message):
    with pytest.raises(InputError, match=message):
        Optics(**arguments)


def test_a_telescope_refuses_what_it_cannot_convert():
    with pytest.raises(InputError, match=r"wavelength .* 550 has no unit"):
        Optics.telescope(**SUNRISE | {"wavelength": 550})
    with pytest.raises(InputError, match="focal_length or f_number is needed"):
        Optics.telescope(**SUNRISE | {"pixel": "5 um"})


@pytest.mark.parametrize("shape", [(28, 28), (33, 33), (64, 64), (32, 57), (600, 600)])
def test_soft_edges_keep_the_area_and_the_centre(shape):
    grid, optics = PupilGrid(shape, 1.97), Optics(obscuration=0.324)
    amplitude = optics.amplitude(grid)
    assert area(optics, grid) == pytest.approx(np.pi * (1 - 0.324**2), rel=1e-9)
    assert (amplitude.min(), amplitude.max()) == (0, 1)
    assert abs((amplitude * (grid.x + 1j * grid.y)).mean()) < 1e-10


@pytest.mark.parametrize("rotation", ["0 deg", "17 deg", "45 deg"])
@pytest.mark.parametrize("width", [0.001, 0.03])
def test_thin_spiders_keep_their_area_on_a_small_grid(rotation, width):
    grid = PupilGrid((28, 32), 2.0)
    vanes = Optics(obscuration=0.3, spiders=4, spider_width=width, rotation=rotation)
    assert area(Optics(obscuration=0.3), grid) - area(vanes, grid) == pytest.approx(
        4 * 2 * width * 0.7, rel=0.02
    )


def test_spiders_agree_with_hcipy():
    hcipy = pytest.importorskip("hcipy")
    shape = hcipy.make_obstructed_circular_aperture(2.0, 0.3, 3, 2 * 0.04)
    expected = hcipy.evaluate_supersampled(shape, hcipy.make_pupil_grid(33, 33 / 16), 32).shaped
    found = Optics(obscuration=0.3, spiders=3, spider_width=0.04).amplitude(PupilGrid.across(32))
    assert abs(found - expected).max() < 0.03


@pytest.mark.parametrize("degrees", [0, 30])
def test_a_pupil_map_is_area_averaged_and_turned(degrees):
    pupil = imaging.map_of(lopsided, 200)
    optics = Optics(obscuration=0.2, pupil=pupil, rotation=f"{degrees} deg")
    reference = imaging.Instrument(obscuration=0.2, amplitude=lopsided, rotation=np.radians(degrees))
    fine = imaging.map_of(reference.shape_at, 15 * 40).reshape(15, 40, 15, 40) / pupil.max()
    grid = PupilGrid((15, 15), 1.0)
    np.testing.assert_allclose(optics.amplitude(grid), fine.mean((1, 3)), atol=0.02)
    np.testing.assert_allclose(optics.transmission(grid), (fine**2).mean((1, 3)), atol=0.02)


@pytest.mark.parametrize("width", [2, 25, 40, 100, 200])
def test_few_wavelengths_stand_in_for_a_flat_band(width):
    optics = Optics(wavelength="500 nm", band=f"{width} nm")
    assert len(optics.spectrum) <= 2 + width / 25
    lines = imaging.flat_band(width / 500, 60)
    offsets = np.arange(-24.0, 24)
    found, expected = (
        imaging.Instrument(band=band, across=64).psf(
            [imaging.draw_wavefront(), imaging.ONE_WAVE_PV], offsets, offsets
        )
        for band in (optics.spectrum, lines)
    )
    assert abs(found - expected).max() < 1e-3 * expected.max()


def test_a_long_filter_curve_keeps_its_moments_in_a_few_lines():
    nanometres = np.arange(460, 561)
    weights = np.exp(-(((nanometres - 490) / 30) ** 2))
    table = {f"{line} nm": weight for line, weight in zip(nanometres, weights, strict=True)}
    ratios, shares = np.transpose(Optics(wavelength="500 nm", band=table).spectrum)
    assert len(ratios) == 5
    for power in range(10):
        expected = np.average((nanometres / 50 - 10) ** power, weights=weights)
        assert shares @ (10 * ratios - 10) ** power == pytest.approx(expected)


def test_a_few_lines_are_kept_as_given():
    assert Optics().spectrum == ((1.0, 1.0),)
    optics = Optics(wavelength="500 nm", band={"600 nm": 3, "400 nm": 1})
    np.testing.assert_allclose(optics.spectrum, [(0.8, 0.25), (1.2, 0.75)])
    assert mtf(optics)[32, 0] > 0.02  # the blue line passes detail beyond the reference's cut-off


def test_the_layer_imports_nothing_heavy():
    code = "import sys, phasediv.optics; print({'scipy', 'astropy', 'llvmlite'} & set(sys.modules))"
    assert subprocess.run([sys.executable, "-c", code], capture_output=True, text=True).stdout == "set()\n"

"""The conventions of docs/conventions.md, one test each."""

import numpy as np
import pytest
from support import imaging

from phasediv import (
    InputError,
    Optics,
    Zernike,
    convert_coefficients,
    convert_index,
    convert_unit,
    psf,
    to_noll,
)
from phasediv.optics import PupilGrid, as_diversity, index_to_nm, nm_to_index, wavefront_map

TRUTH = imaging.draw_wavefront(seed=4)


def test_axes_angle_and_normalisation():
    x, y = np.array([0.5, 0.1]), np.array([0.2, -0.8])
    r2 = x**2 + y**2
    expected = [3**0.5 * (2 * r2 - 1), 6**0.5 * 2 * x * y, 6**0.5 * (x**2 - y**2), 8**0.5 * (3 * r2 - 2) * y]
    np.testing.assert_allclose(Zernike(7).evaluate(x, y), expected)
    coma = wavefront_map(Optics(), {8: 1.0}, size=65)
    assert coma[32, -1] > 2 > abs(coma[-1, 32])


@pytest.mark.parametrize("shape", [(64, 64), (65, 65), (48, 81)])
def test_the_grids_fft_is_the_psf_centred_on_the_middle_pixel(shape):
    grid, optics = PupilGrid(shape, 1.5), Optics(sampling=1.5)
    row, column = shape[0] // 2, shape[1] // 2
    assert (grid.x[row, column], grid.y[row, column]) == (0, 0)
    assert (grid.x[row, column + 1], grid.y[row + 1, column]) == (3 / shape[1], 3 / shape[0])
    field = optics.amplitude(grid) * np.exp(1j * np.tensordot(TRUTH, Zernike(21).sample(grid), 1))
    image = np.fft.fftshift(abs(np.fft.fft2(field, norm="ortho")) ** 2) / optics.transmission(grid).sum()
    expected = psf(optics, TRUTH, size=17)
    np.testing.assert_allclose(
        image[row - 8 : row + 9, column - 8 : column + 9], expected, atol=0.005 * expected.max()
    )


def test_positive_tip_and_tilt_move_the_image_to_higher_indices():
    per_pixel = np.pi / (2 * 2.0)
    image = psf(Optics(), diversity={2: 3 * per_pixel, 3: 5 * per_pixel})
    assert np.unravel_index(image.argmax(), image.shape) == (32 + 5, 32 + 3)


def test_rotation_turns_from_x_toward_y():
    amplitude = Optics(spiders=1, spider_width=0.1, rotation="90 deg").amplitude(PupilGrid.across(32))
    assert (amplitude[24, 16], amplitude[8, 16], amplitude[16, 24]) == (0, 1, 1)


def test_one_wave_of_defocus_and_the_distance_that_gives_it():
    camera, grid = Optics.camera(wavelength="500 nm", f_number=50, pixel="10 um"), PupilGrid.across(32)
    wave, number, distance = as_diversity(["1 wave pv", 1.8138, "-10 mm"], camera).sample(grid)  # 8 λ N²
    assert np.ptp(wave) == pytest.approx(2 * np.pi)
    np.testing.assert_allclose([number, distance], [wave, wave], atol=2e-4)


def test_reversed_defocus_with_negated_even_modes_gives_the_same_image():
    even = np.array([index_to_nm(j)[0] % 2 == 0 for j in range(4, 22)])
    optics = Optics(obscuration=0.3)
    twin = psf(optics, np.where(even, -TRUTH, TRUTH), diversity="-1 wave pv")
    np.testing.assert_allclose(twin, psf(optics, TRUTH, diversity="1 wave pv"), atol=1e-14)


@pytest.mark.parametrize(
    ("nm", "noll", "ansi", "fringe"),
    [
        ((0, 0), 1, 0, 1),
        ((1, 1), 2, 2, 2),
        ((1, -1), 3, 1, 3),
        ((2, 0), 4, 4, 4),
        ((2, -2), 5, 3, 6),
        ((2, 2), 6, 5, 5),
        ((3, -1), 7, 7, 8),
        ((3, 1), 8, 8, 7),
        ((3, -3), 9, 6, 11),
        ((3, 3), 10, 9, 10),
        ((4, 0), 11, 12, 9),
        ((6, 0), 22, 24, 16),
        ((10, 0), 56, 60, 36),
    ],
)
def test_the_three_numberings(nm, noll, ansi, fringe):
    for order, index in (("noll", noll), ("ANSI", ansi), ("Fringe", fringe)):
        assert index_to_nm(index, order) == nm
        assert nm_to_index(*nm, order) == index


def test_indices_convert_back_and_forth():
    for noll in range(1, 501):
        assert index_to_nm(noll) == imaging.noll_orders(noll)
        fringe = convert_index(convert_index(noll, "noll", "ansi"), "ansi", "fringe")
        assert convert_index(fringe, "fringe", "noll") == noll


def test_fringe_coefficients_are_peak_values():
    table = convert_coefficients({11: 0.1, 5: 0.2, 6: 0.3}, "fringe", covariance=np.diag([1.0, 4, 9]))
    assert (table.order, table.unit, table.normalisation, table.indices) == (
        "fringe",
        "rad",
        "peak",
        (5, 6, 9),
    )
    np.testing.assert_allclose(table.coefficients, [0.3 * 6**0.5, 0.2 * 6**0.5, 0.1 * 5**0.5])
    np.testing.assert_allclose(table.sigma, 10 * table.coefficients)
    assert repr(table).startswith("Fringe order, rad peak")


@pytest.mark.parametrize("order", ["noll", "ansi", "fringe"])
@pytest.mark.parametrize("unit", ["rad", "waves", "nm"])
def test_tables_convert_back(order, unit):
    table = convert_coefficients(TRUTH, order, unit, wavelength="525 nm")
    back = to_noll(dict(zip(table.indices, table.coefficients, strict=True)), order, unit, "525 nm")
    assert back == pytest.approx(dict(enumerate(TRUTH, 4)))


def test_units_of_wavefront():
    assert convert_unit(np.pi, "rad", "waves") == pytest.approx(0.5)
    assert convert_unit(0.5, "waves", "nm", "525 nm") == pytest.approx(262.5)
    with pytest.raises(InputError, match="needs the wavelength"):
        convert_unit(1.0, "rad", "nm")
    with pytest.raises(InputError, match='"noll", "ansi" or "fringe"'):
        convert_coefficients(TRUTH, "wyant")

import json
import pickle

import numpy as np
import pytest
from scipy.special import eval_jacobi
from support import imaging

from phasediv import Basis, CustomBasis, InputError, KarhunenLoeve, Optics, Zernike, random_wavefront
from phasediv.optics import PupilGrid, as_basis, index_to_nm, wavefront_rms
from phasediv.optics.grid import disc_quadrature


def influence(centre):
    return lambda x, y: 3 * np.exp(-(abs(x + 1j * y - centre) ** 2) / 0.16)


ACTUATORS = [influence(centre) for centre in (0, 0.5, 0.8j, -0.6 - 0.6j)]
MAPS = np.array([imaging.map_of(actuator) for actuator in ACTUATORS])


@pytest.mark.filterwarnings("ignore::RuntimeWarning:hcipy")  # it divides by the radius at the centre
def test_zernikes_agree_with_hcipy():
    hcipy = pytest.importorskip("hcipy")
    grid = PupilGrid((33, 33), 1.0)
    expected = hcipy.make_zernike_basis(63, 2.0, hcipy.make_pupil_grid(33, 2.0), starting_mode=4)
    radius = np.hypot(grid.x, grid.y)
    inside = (radius > 0) & (radius < 1)
    found = Zernike(66).sample(grid)[:, inside]
    np.testing.assert_allclose(found, expected.transformation_matrix.T[:, inside.ravel()], atol=1e-10)


@pytest.mark.parametrize("basis", [Zernike(500), KarhunenLoeve(500)])
def test_modes_are_orthonormal_up_to_the_limit(basis):
    x, y, weights = disc_quadrature(52)
    values = basis.evaluate(x, y)
    np.testing.assert_allclose((values * weights) @ values.T, np.eye(len(basis)), atol=1e-10)
    np.testing.assert_allclose((values * weights) @ np.transpose([x**0, x, y]), 0, atol=1e-10)


def test_high_orders_keep_their_digits():
    radius = np.linspace(0, 1, 101)
    n, m = index_to_nm(498)
    expected = np.sqrt(2 * n + 2) * radius**m * eval_jacobi((n - m) // 2, 0, m, 2 * radius**2 - 1)
    np.testing.assert_allclose(Zernike([498]).evaluate(radius, 0 * radius)[0], expected, atol=1e-12)


def test_high_orders_stay_bounded_on_the_soft_edge():
    assert abs(Zernike(500).sample(PupilGrid((28, 28), 2.0))).max() <= 8 + 1e-9


def test_a_small_grid_gives_the_transfer_function():
    truth = imaging.draw_wavefront()

    def transfer(side):
        grid = PupilGrid((side, side), 2.0)
        phase = np.tensordot(truth, Zernike(21).sample(grid), 1)
        field = Optics().amplitude(grid) * np.exp(1j * phase)
        return np.fft.fft2(abs(np.fft.fft2(field, norm="ortho")) ** 2) / Optics().transmission(grid).sum()

    assert abs(transfer(64) - transfer(512)[::8, ::8]).ravel()[1:].max() < 0.004


def test_names():
    assert Zernike([4, 5, 6, 7, 8, 11, 12, 22]).names == (
        "defocus",
        "oblique astigmatism",
        "vertical astigmatism",
        "vertical coma",
        "horizontal coma",
        "spherical",
        "vertical secondary astigmatism",
        "secondary spherical",
    )
    assert len(set(Zernike(500).names)) == 497


def test_the_zernike_prior_follows_nolls_table():
    spread = Zernike(21).spread
    assert np.linalg.norm(spread) == pytest.approx(1)
    # Differences of Noll's residual variances, for Noll 4, 7, 11 and 16.
    np.testing.assert_allclose(
        spread[[0, 3, 7, 12]] ** 2 / spread[0] ** 2, np.array([23.2, 6.19, 2.45, 1.19]) / 23.2, rtol=0.01
    )


def test_karhunen_loeve_modes_diagonalise_the_structure_function():
    basis = KarhunenLoeve(20)
    grid = PupilGrid.across(40)
    lit = grid.disc > 0
    place, weights = (grid.x + 1j * grid.y)[lit], grid.disc[lit] / grid.disc.sum()
    modes = basis.sample(grid)[:, lit] * weights
    plane = np.linalg.qr(np.sqrt(weights)[:, None] * np.transpose([place**0, place.real, place.imag]).real).Q
    modes -= (modes / np.sqrt(weights)) @ plane @ plane.T * np.sqrt(weights)
    covariance = -0.5 * modes @ abs(place[:, None] - place) ** (5 / 3) @ modes.T
    deviation = np.sqrt(np.diag(covariance))
    np.testing.assert_allclose(covariance / np.outer(deviation, deviation), np.eye(20), atol=0.03)
    np.testing.assert_allclose(deviation / np.linalg.norm(deviation), basis.spread, rtol=0.03)


def test_fewer_karhunen_loeve_modes_are_the_start_of_more():
    x, y, _ = disc_quadrature(4)
    longest = KarhunenLoeve(500).evaluate(x, y)
    for count in (1, 3, 8, 15, 44, 120, 399):
        np.testing.assert_allclose(KarhunenLoeve(count).evaluate(x, y), longest[:count], atol=1e-12)


@pytest.mark.parametrize("outside", [None, 0.0, np.nan])
def test_custom_maps_are_right_up_to_the_rim(outside):
    maps = MAPS if outside is None else np.where(imaging.map_of(np.hypot) > 0.99, outside, MAPS)
    x, y, weights = disc_quadrature(24)
    expected = np.array([actuator(x, y) for actuator in ACTUATORS])
    expected -= (expected @ weights)[:, None]
    basis = CustomBasis(maps)
    np.testing.assert_allclose(basis.evaluate(x, y), expected, atol=0.04)
    np.testing.assert_allclose(basis.rms**2, expected**2 @ weights, rtol=0.003)
    np.testing.assert_allclose(basis.spread * basis.rms, (basis.spread * basis.rms)[0])


def test_custom_maps_may_be_dark_behind_an_obscuration():
    holed = CustomBasis(np.where(imaging.map_of(np.hypot) < 0.4, np.nan, MAPS))
    optics = Optics(obscuration=0.4)
    np.testing.assert_allclose(
        wavefront_rms(optics, np.eye(4), modes=holed), wavefront_rms(optics, np.eye(4), modes=MAPS), rtol=0.01
    )


def test_projection_on_zernikes():
    maps = [imaging.map_of({1: 5.0, 5: 2.0, 11: -1.0}), imaging.map_of({22: 1.0})]
    basis = as_basis(maps)
    expected = np.zeros(19)
    expected[[1, 7, 18]] = 1.0, -0.5, 0.25
    np.testing.assert_allclose(basis.to_zernike([0.5, 0.25], 22), expected, atol=0.004)
    assert (basis.order, basis.noll) == (6, None)
    np.testing.assert_array_equal(Zernike([6, 4, 30]).to_zernike([1, 2, 3], 7), [2, 0, 1, 0])
    assert np.linalg.norm(KarhunenLoeve(44).zernike_matrix(), axis=0).min() > 0.99


@pytest.mark.parametrize(
    "basis", [Zernike(21), Zernike([11, 4]), KarhunenLoeve(9), CustomBasis(MAPS, "abcd")]
)
def test_a_basis_is_a_value(basis):
    stored = json.loads(json.dumps(basis.to_dict(), default=np.ndarray.tolist))
    for copy in Basis.from_dict(stored), pickle.loads(pickle.dumps(basis)):
        assert (copy, hash(copy), copy.names) == (basis, hash(basis), basis.names)
    assert basis != Zernike(12)


@pytest.mark.parametrize("modes", [6, np.int64(6), np.array(6), [4, 5, 6], range(4, 7), np.arange(4, 7)])
def test_ways_to_name_zernikes(modes):
    assert as_basis(modes) == Zernike(6)


@pytest.mark.parametrize(
    "modes",
    [3, 501, 10**12, 21.0, True, "21", None, [], [2, 4], [4, 4], MAPS[0], MAPS * np.inf, 0 * MAPS + 1],
)
def test_refusals(modes):
    with pytest.raises(InputError, match="modes"):
        as_basis(modes)


@pytest.mark.parametrize("modes", [36, KarhunenLoeve(20), MAPS])
def test_random_wavefronts_have_the_size_asked_for(modes):
    draws = random_wavefront(modes, 0.7, seed=3, frames=5)
    x, y, weights = disc_quadrature(32)
    np.testing.assert_allclose((draws @ as_basis(modes).evaluate(x, y)) ** 2 @ weights, 0.49, rtol=1e-3)
    np.testing.assert_allclose(draws[0], random_wavefront(modes, 0.7, seed=3))


@pytest.mark.parametrize("seed", range(3))
def test_karhunen_loeve_modes_keep_their_places_however_the_processor_rounds(seed, monkeypatch):
    x, y = np.random.default_rng(0).uniform(-0.7, 0.7, (2, 40))
    here, exact, random = KarhunenLoeve(500).evaluate(x, y), np.linalg.eigh, np.random.default_rng(seed)

    def rounded(matrix):
        variances, vectors = exact(matrix)
        return variances * (1 + random.normal(0, 1e-12, len(matrix))), vectors * random.choice([-1, 1])

    monkeypatch.setattr(np.linalg, "eigh", rounded)
    np.testing.assert_allclose(KarhunenLoeve(500).evaluate(x, y), here, atol=1e-9)


def test_karhunen_loeve_modes_of_equal_variance_lie_as_stored_results_have_them():
    angle = np.arange(64) * 2 * np.pi / 64
    folds = abs(np.fft.rfft(KarhunenLoeve(44).evaluate(0.9 * np.cos(angle), 0.9 * np.sin(angle)))).argmax(
        axis=1
    )
    tied = [fold for fold in folds if fold < 4]
    assert tied == [2, 2, 0, 1, 1, 3, 3, 0, 2, 2, 1, 1, 3, 3, 0, 2, 2, 3, 3, 1, 1, 0, 2, 2]

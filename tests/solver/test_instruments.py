"""Any pupil, diversity, light and basis, for extended scenes and for points alike."""

import numpy as np
import pytest
from support import imaging
from support.imaging import ONE_WAVE_PV as WAVE
from support.imaging import Instrument
from support.trials import DEFOCUS, assert_identical, assert_recovered, distance, observe, star

from phasediv import CustomBasis, Optics, solve

TRUTH = imaging.draw_wavefront(seed=1)


class Bench:
    """Takes and solves images of one kind. `within` is some three times the error that their noise allows."""

    def __init__(self, scene, device):
        self.scene, self.device = scene, device
        self.within, self.floor = (0.02, 0.005) if scene == "point" else (0.12, 0.03)

    def take(self, wavefront=TRUTH, diversity=DEFOCUS, **parts):
        take, size = (star, 64) if self.scene == "point" else (observe, 112)
        return take(wavefront, diversity, Instrument(across=96, **parts), size=size, seed=1)

    def solve(self, images, optics, diversity=DEFOCUS, **options):
        return solve(images, optics, diversity, scene=self.scene, device=self.device, **options)

    def check(self, result, truth=TRUTH):
        assert_recovered(result, truth, self.within, self.floor)


@pytest.fixture(params=["extended", "point"])
def bench(request, device):
    return Bench(request.param, device)


def test_an_obscuration_and_turned_spiders(bench):
    parts = {"obscuration": 0.3, "spiders": 3, "spider_width": 0.06}
    images = bench.take(rotation=np.radians(25), **parts)
    result = bench.solve(images, Optics(rotation="25 deg", **parts))
    bench.check(result)
    assert bench.solve(images, Optics(rotation="-25 deg", **parts)).misfit > 1.05 * result.misfit


def lopsided(x, y):
    return np.exp(-0.4 * (x - 0.3) ** 2) * (1 - 0.6 * np.exp(-((x + 0.3) ** 2 + (y - 0.5) ** 2) / 0.08))


@pytest.mark.parametrize("degrees", [0, 70])
def test_a_pupil_map(bench, degrees):
    images = bench.take(amplitude=lopsided, rotation=np.radians(degrees))
    pupil = imaging.map_of(Instrument(amplitude=lopsided).shape_at, 256)
    bench.check(bench.solve(images, Optics(pupil=pupil, rotation=f"{degrees} deg")))


def test_distances_along_the_axis_at_high_aperture(bench):
    optics = Optics.microscope(wavelength="520 nm", na=1.3, index=1.4, pixel="100 nm", vectorial=False)
    images = bench.take(diversity=[imaging.axial(z, 520, 1.3, 1.4) for z in (0, 500)])
    bench.check(bench.solve(images, optics, ["0 nm", "500 nm"]))


@pytest.mark.parametrize("diversity", [[0, {6: 2.0}], [{5: -1.0}, {4: -1.2, 5: 1.0, 11: 0.3}]], ids=str)
def test_a_diversity_of_modes(bench, diversity):
    bench.check(bench.solve(bench.take(diversity=diversity), Optics(), diversity))


def test_a_diversity_given_as_a_map(bench):
    def plate(x, y):
        return 5 * np.cos(1.3 * x) + 3 * y**2 + 0.5 * np.sin(3 * x * y + y**3)

    bench.check(bench.solve(bench.take(diversity=[0, plate]), Optics(), [0, imaging.map_of(plate, 96)]))


def test_every_way_to_write_a_defocus_gives_one_answer(bench):
    images = bench.take()
    expected = bench.solve(images, Optics())
    for diversity in ("0, 1 wave pv", ["0", f"{WAVE} rad rms"], [{}, {4: WAVE}], np.array(DEFOCUS)):
        assert_identical(expected, bench.solve(images, Optics(), diversity))


@pytest.mark.parametrize("scale", [0.85, 1.2])
def test_the_scale_of_the_defocus_is_fitted(bench, scale):
    diversity = np.array([-WAVE, 0, WAVE])
    images = bench.take(diversity=diversity * scale)
    result = bench.solve(images, Optics(), diversity, fit_defocus_scale=True)
    bench.check(result)
    assert result.defocus_scale == pytest.approx(scale, abs=0.02)


def test_the_scale_is_absent_unless_it_is_fitted(bench):
    assert bench.solve(bench.take(), Optics()).defocus_scale is None


BANDS = [("165 nm", imaging.flat_band(0.3, 7)), ({"495 nm": 1, "660 nm": 2}, ((0.9, 1.0), (1.2, 2.0)))]


@pytest.mark.parametrize(("band", "lines"), BANDS, ids=["flat", "two lines"])
def test_a_band_of_wavelengths(bench, band, lines):
    images = bench.take(band=lines)
    result = bench.solve(images, Optics(wavelength="550 nm", band=band))
    bench.check(result)
    assert distance(result, TRUTH) < distance(bench.solve(images, Optics()), TRUTH)


def actuator(x0, y0):
    return lambda x, y: 40 * np.exp(-((x - x0) ** 2 + (y - y0) ** 2) / 0.25)


def test_a_mirrors_influence_functions_give_commands_in_its_own_unit(bench):
    """Pushing an actuator also tilts the beam, which only moves the images."""
    actuators = [actuator(x, y) for x in (-0.55, 0, 0.55) for y in (-0.55, 0, 0.55)]
    commands = np.random.default_rng(0).normal(0, 0.03, 9)
    images = bench.take(lambda x, y: sum(c * push(x, y) for c, push in zip(commands, actuators, strict=True)))
    maps = np.array([imaging.map_of(push) for push in actuators])
    result = bench.solve(images, Optics(), modes=maps)
    assert result.reliable
    assert result.noll is None
    assert (abs(result.coefficients - commands) < 4 * result.sigma + 1e-4).all()
    assert result.sigma.max() < 0.003
    named = bench.solve(images, Optics(), modes=CustomBasis(maps, list("abcdefghi")))
    assert named.names == tuple("abcdefghi")
    assert_identical(result, named)


def test_a_basis_with_a_repeated_map_does_not_break_the_fit(bench):
    maps = np.array([imaging.map_of({j: 1.0}) for j in (5, 8, 5)])
    result = bench.solve(bench.take({5: 0.4, 8: -0.3}), Optics(), modes=maps)
    first, coma, second = result.coefficients
    np.testing.assert_allclose([first + second, coma], [0.4, -0.3], atol=bench.within)
    assert result.sigma[0] > 10 * result.sigma[1]

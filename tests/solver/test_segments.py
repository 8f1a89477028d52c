"""Segmented mirrors: pistons, tilts, and whole waves."""

import numpy as np
import pytest
from support import imaging
from support.imaging import Instrument
from support.trials import star

from phasediv import Doubt, InputError, Optics, Result, Segments, Sensor, solve

PLANES, PITCH = (-2.5, 0, 2.5), 0.63
CENTRES = PITCH * np.exp(1j * np.pi / 3 * np.arange(6))
PISTONS = np.array([0.3, -0.5, 0.1, 0.6, -0.2, -0.3])


def masks_at(x, y):
    offsets = (x + 1j * y) - CENTRES[:, None, None]
    return np.max([abs((offsets * np.exp(-1j * np.pi / 3 * n)).real) for n in range(3)], 0) < 0.49 * PITCH


MASKS = masks_at(*np.meshgrid(*[(np.arange(256) + 0.5) / 128 - 1] * 2))


def observed(pistons, tips=0, width=0.0):
    def wavefront(x, y):
        nearest = abs((x + 1j * y) - CENTRES[:, None, None]).argmin(axis=0)
        slopes = np.broadcast_to(tips, 6) / (0.98 * PITCH * np.sqrt(5 / 72))  # a hexagon's RMS radius along x
        return pistons[nearest] + slopes[nearest] * (x - CENTRES.real[nearest])

    band = imaging.flat_band(width) if width else ((1.0, 1.0),)
    mirror = Instrument(amplitude=lambda x, y: masks_at(x, y).any(axis=0), band=band)
    return star(wavefront, PLANES, mirror, size=64, oversampling=3)


def test_a_band_counts_whole_waves_and_tilts_are_found(device, tmp_path):
    pistons, tips = (
        PISTONS + 2 * np.pi * np.array([0, 1, 0, 0, -2, 0]),
        np.array([0.2, -0.1, 0, 0.1, -0.2, 0]),
    )
    optics = Optics(wavelength="1 um", band="150 nm")
    result = solve(
        observed(pistons, tips, 0.15), optics, PLANES, scene="point", modes=Segments(MASKS), device=device
    )
    expected = np.c_[pistons - pistons.mean(), tips, np.zeros(6)]
    assert result.reliable and result.sigma.max() < 0.02
    np.testing.assert_allclose(result.coefficients.reshape(6, 3), expected, atol=0.02)
    result.save(tmp_path / "result.npz")
    assert Result.load(tmp_path / "result.npz").basis == Segments(MASKS)


@pytest.mark.parametrize("modes", [Segments(MASKS, tilts=False), 1.0 * MASKS], ids=["segments", "own maps"])
def test_one_wavelength_says_that_it_cannot_count_waves(device, modes):
    images, optics = observed(PISTONS + 2 * np.pi * (np.arange(6) == 2)), Optics(pupil=MASKS.sum(axis=0))
    result = solve(
        images,
        optics,
        PLANES,
        scene="point",
        modes=modes,
        fixed="fine_modes" if isinstance(modes, Segments) else "all",
        device=device,
    )
    assert result.flags & Doubt.WHOLE_WAVE and "only to a whole wave" in result.reason
    assert np.std(result.coefficients - PISTONS) < 0.03


def test_a_sensor_starts_warm_from_pistons_that_are_known_to_a_wave(device):
    sensor = Sensor(
        (64, 64),
        Optics(),
        PLANES,
        scene="point",
        modes=Segments(MASKS, False),
        warm_start=True,
        fixed="all",
        device=device,
    )
    cold, warm = (sensor(observed(PISTONS)) for _ in range(2))
    assert cold.flags == warm.flags == Doubt.WHOLE_WAVE and warm.iterations < cold.iterations


def test_hexagons_fill_their_circle_ring_by_ring():
    basis = Segments.hexagonal(2)
    assert (len(basis), len(Segments.hexagonal(1, centre=True, tilts=False))) == (54, 7)
    y, x = (np.indices((256, 256)) + 0.5) / 128 - 1
    assert 0.99 < np.hypot(x, y)[basis.masks.sum(axis=0) > 0.5].max() <= 1
    np.testing.assert_allclose(basis.masks.sum(axis=(1, 2)) / basis.masks[0].sum(), 1, atol=0.005)
    centres = np.sum(basis.masks * (x + 1j * y), axis=(1, 2)) / basis.masks.sum(axis=(1, 2))
    np.testing.assert_allclose(centres[:6] / abs(centres[0]), CENTRES / PITCH, atol=0.005)


@pytest.mark.parametrize(
    ("masks", "words"),
    [
        (MASKS[[0, 0]], "overlap"),
        (MASKS[:1], "number of masks"),
        (MASKS * np.arange(6)[:, None, None], "each segment"),
    ],
)
def test_refusals(masks, words):
    with pytest.raises(InputError, match=words):
        Segments(masks)

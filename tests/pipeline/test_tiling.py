"""Patches, their weights, and the tracking that places them."""

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from scipy.ndimage import gaussian_filter, map_coordinates

from phasediv.device import resolve_device, to_host
from phasediv.pipeline.mosaic import Canvas
from phasediv.pipeline.tiling import Footprints, Tiling
from phasediv.pipeline.tracking import track


@settings(derandomize=True, max_examples=150, deadline=None, database=None)
@given(st.integers(16, 700), st.integers(16, 200), st.floats(0, 0.75))
def test_strips_cover_the_field_and_their_shares_add_up(length, side, overlap):
    strips = Tiling.of((length, 16), (side, 16), overlap).down
    assert strips.starts[0] == 0 and strips.starts[-1] + strips.side == length
    assert np.all(np.diff(strips.starts) <= strips.side - int(overlap * strips.side))
    total = np.bincount(strips.pixels.ravel(), strips.shares.ravel())
    np.testing.assert_allclose(total, 1, atol=1e-6)
    np.testing.assert_array_equal(np.diff(strips.covering)[:, 0], np.bincount(strips.pixels.ravel()))
    owners = strips.starts[strips.nearest(np.arange(length))]
    assert np.all((owners <= np.arange(length)) & (np.arange(length) < owners + strips.side))


def test_cutting_and_blending_gives_the_field_back(device):
    chosen = resolve_device(device)
    field = np.random.default_rng(0).normal(size=(1, 2, 131, 203)).astype(np.float32)
    tiling = Tiling.of((131, 203), (48, 64), 0.6)
    canvas, everyone = (
        Canvas(chosen, chosen.asarray(field), None, Footprints(tiling, tiling.field, np.eye(2)), 2.0, True),
        np.arange(len(tiling)),
    )
    canvas.keep(canvas.cut(everyone)[:, 0, 0].copy(), everyone)
    canvas.keep_residuals(canvas.cut(everyone), everyone)
    np.testing.assert_allclose(to_host(canvas.mosaic()), field[0, 0], atol=1e-5)
    np.testing.assert_array_equal(to_host(canvas.residuals), field)


@pytest.mark.parametrize("scale", [1e-12, 1e12])
def test_offsets_beyond_a_patch_are_tracked_through_a_turn_and_a_blank(device, scale):
    random, chosen = np.random.default_rng(1), resolve_device(device)
    scene = gaussian_filter(random.normal(size=(1000, 1000)), 3)
    scene[400:560, 400:560] = 0
    places, tiling = np.mgrid[:640, :640] + 180.0, Tiling.of((640, 640), (96, 96), 0.3)

    def moved(at):
        return np.array([110 + 0.04 * (at[1] - 500), -75 - 0.04 * (at[0] - 500)])

    images = np.array([map_coordinates(scene, at, order=1) for at in (places, places - moved(places))])
    images += 0.01 * random.normal(size=images.shape) + np.linspace(0, 1, 640) ** 2  # noise and vignetting
    images[:, 5::23, 7::31] = 50  # hot pixels, which stay where they are
    field = chosen.asarray(scale * images[None], np.float32)
    found = track(chosen, field, None, tiling, 2.0, False).channels[:, 1]
    expected = moved((tiling.centres + 180 + [110, -75]).T).T
    seen = ((tiling.centres + expected > 48) & (tiling.centres + expected < 640 - 48)).all(axis=1)
    errors = abs(found - expected).max(axis=1)
    assert np.median(errors[seen]) < 1.5 and errors[seen].max() < 8 and errors.max() < 24


def test_noise_moves_nothing(device):
    chosen, tiling = resolve_device(device), Tiling.of((400, 400), (64, 64), 0.3)
    field = chosen.asarray(np.random.default_rng(0).normal(size=(6, 2, 400, 400)), np.float32)
    assert not track(chosen, field, None, tiling, 2.0, False).of_images().any()

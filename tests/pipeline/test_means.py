"""A streamed mean equals NumPy's, whatever the blocks and the layout."""

import itertools
import warnings

import numpy as np
import pytest

from phasediv.device import resolve_device, to_host
from phasediv.io.cube import Metadata, make_cube
from phasediv.io.reading import open_cube
from phasediv.pipeline.means import blocks, stream_mean

CUBE = np.random.default_rng(0).uniform(0, 1000, (13, 40, 30)).astype(np.float32)
ALL_AXES = [axes for count in range(4) for axes in itertools.combinations(range(3), count)]


def streamed(tmp_path, array, axes, device, **options):
    np.save(tmp_path / "cube.npy", array)
    with open_cube(tmp_path / "cube.npy") as cube:
        return to_host(stream_mean(cube, axes, resolve_device(device), **options))


@pytest.mark.parametrize("layout", [np.ascontiguousarray, np.asfortranarray])
@pytest.mark.parametrize("axes", ALL_AXES)
def test_any_axes_in_small_blocks(tmp_path, device, axes, layout):
    found = streamed(tmp_path, layout(CUBE), axes, device, block_bytes=4096)
    np.testing.assert_allclose(found, CUBE.mean(axis=axes, dtype=float), rtol=1e-7)


@pytest.mark.parametrize("dtype", [">f4", ">i2", "u1", "?", "f2", "u8"])
def test_any_type(tmp_path, device, dtype):
    array = (CUBE / 4).astype(dtype)
    np.testing.assert_allclose(
        streamed(tmp_path, array, (1, 2), device), array.mean((1, 2), float), rtol=1e-7
    )


@pytest.mark.parametrize("axes", [(0,), (1, 2), (0, 1, 2)])
def test_nan_is_left_out_with_the_right_weights(tmp_path, device, axes):
    array = np.where(CUBE < 300, np.nan, CUBE)
    array[2], array[:, 3, 4], array[5] = np.nan, np.nan, CUBE[5]
    with warnings.catch_warnings(action="ignore"):
        expected = np.nanmean(array, axis=axes, dtype=float)
    np.testing.assert_allclose(streamed(tmp_path, array, axes, device, block_bytes=4096), expected, rtol=1e-7)
    kept = streamed(tmp_path, array, axes, device, skip_nan=False)
    np.testing.assert_allclose(kept, array.mean(axis=axes, dtype=float), rtol=1e-7)


def virtual(value, shape, **options):
    """A cube of one value that takes no room."""
    values = np.broadcast_to(value, shape)
    return make_cube("virtual", shape, value.dtype, values.__getitem__, Metadata("NumPy"), **options)


def test_twenty_million_ones_have_a_mean_of_exactly_one(device):
    rows_first = virtual(np.float32(1), (20_000_000, 2))
    columns_first = virtual(np.float32(1), (2, 20_000_000)).transposed([1, 0])
    for cube in (rows_first, columns_first):
        assert to_host(stream_mean(cube, [0], resolve_device(device))).tolist() == [1, 1]


def test_more_values_than_32_bits_can_count(device):
    cube = virtual(np.uint8(255), (2050, 1024, 1024))
    assert to_host(stream_mean(cube, [0, 1, 2], resolve_device(device))) == 255


def test_blocks_tile_the_cube_in_whole_chunks_within_the_budget():
    cube = virtual(np.float32(0), (50, 70, 90), chunks=(8, 16, 32))
    visits = np.zeros(cube.shape, int)
    for box in blocks(cube, 100_000):
        visits[box] += 1
        assert visits[box].size * 4 <= 100_000
        assert [span.start % axis.chunk for span, axis in zip(box, cube.axes, strict=True)] == [0, 0, 0]
    assert (visits == 1).all()

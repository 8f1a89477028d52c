"""mean against NumPy in extended precision."""

import itertools
import math

import numpy as np
import pytest
from support.arrays import layouts, noise

from phasediv import InputError, kernels
from phasediv.device import Layout, device_of, resolve_device, to_host
from phasediv.kernels.means import MEAN
from phasediv.kernels.operation import Request


def assert_right(on, cube, axis, given=None, **options):
    found = kernels.mean(on.asarray(cube) if given is None else given, axis, **options)
    expected = (np.nanmean if options else np.mean)(cube.astype(np.longdouble), axis)
    assert device_of(found) is on
    assert found.flags.c_contiguous
    assert found.shape == expected.shape
    assert found.dtype == (np.float32 if cube.dtype.char in "ef" else np.float64)
    np.testing.assert_allclose(
        to_host(found), expected.astype(float), rtol=np.finfo(found.dtype).eps, atol=2e-15
    )


def test_every_choice_of_axes(on):
    cube = noise((5, 150, 1, 3, 34), np.float32)
    for count in range(6):
        for axes in itertools.combinations(range(5), count):
            assert_right(on, cube, axes)
    for axis in (None, -1, [0, -2], np.int64(1), np.array([1, 4])):
        expected = cube.mean(tuple(np.ravel(axis)) if axis is not None else None, dtype=float)
        np.testing.assert_allclose(to_host(kernels.mean(on.asarray(cube), axis)), expected, atol=1e-7)


@pytest.mark.parametrize(
    "dtype", ["bool", "uint8", "int16", "uint16", "int32", "uint64", "float16", "float64"]
)
def test_types(on, dtype):
    cube = noise((401, 61, 50), dtype)
    if cube.dtype.kind in "iu":
        cube[::2] = np.iinfo(dtype).max
        cube[::6] = np.iinfo(dtype).min
    assert_right(on, cube, (0, 1))
    assert_right(on, cube.reshape(50, -1), 1)


def test_random_shapes(on):
    rng = np.random.default_rng(3)
    for _ in range(25):
        shape = np.diff(np.r_[0, np.sort(rng.uniform(0, 14.7, 2)), rng.uniform(14, 14.7)].clip(0))
        shape = [max(1, int(length)) for length in np.exp(rng.permutation(shape.clip(0)))]
        assert_right(on, rng.integers(0, 2**16, shape, np.uint16), 1)


@pytest.mark.filterwarnings("ignore:Mean of empty slice")
@pytest.mark.parametrize("dtype", ["bool", "uint8", "int16", "float32", "float64"])
def test_many_rows_that_start_anywhere(on, dtype):
    for count in (2, 3, 8, 9, 17, 50, 64, 301, 1023):
        cube = noise((4099, count), dtype)
        if cube.dtype.kind == "f":
            cube[5::7, [0, -1]] = np.nan  # beside rows that have none
            assert_right(on, cube, 1, skip_nan=True)
        assert_right(on, cube, 1)
        found = {
            to_host(kernels.mean(x, 1)).tobytes() for x in (on.asarray(cube), list(layouts(on, cube))[3])
        }
        assert len(found) == 1


def test_layouts(on):
    cube = noise((40, 300, 7, 16), np.float32)
    for given, axis in itertools.product(layouts(on, cube), [0, (1, 2), (0, 1, 2)]):
        assert_right(on, cube, axis, given)
        out = on.zeros(cube.mean(axis).shape, np.float64)
        assert kernels.mean(given, axis, out) is out
        np.testing.assert_allclose(to_host(out), cube.mean(axis, dtype=float), atol=1e-14)


def test_twenty_million_ones_average_exactly_one(on):
    ones = on.xp.ones((20_000_000, 2), np.float32)
    for given in (ones, ones.reshape(2, -1).T, ones[::-1], ones[:, ::-1]):
        assert to_host(kernels.mean(given, 0)).tolist() == [1, 1]


def test_a_long_constant_sum_keeps_double_precision(on):
    assert to_host(kernels.mean(on.xp.full((3_000_000, 2), 0.1), 0)) == pytest.approx(0.1, rel=2e-14, abs=0)


@pytest.mark.parametrize(("shape", "axis"), [((2**30 + 8, 2), 0), ((2, 2**30 + 8), 1)])
def test_more_than_two_to_the_31_values(on, shape, axis):
    if on.free_memory() < 6e9:
        pytest.skip("too little memory")
    cube = on.xp.zeros(shape, np.uint8)
    cube[-1, -1], cube[0, 0] = 200, 100
    assert to_host(kernels.mean(cube, axis)).tolist() == [100 / shape[axis], 200 / shape[axis]]


@pytest.mark.filterwarnings("ignore:Mean of empty slice")
@pytest.mark.parametrize("axis", [(0, 1), 0, (0, 2), 2])
def test_nan_is_skipped_on_request(on, axis):
    cube = noise((300, 200, 20), np.float32)
    cube[cube > 1] = cube[..., 3] = cube[:, 5] = np.nan
    assert_right(on, cube, axis, skip_nan=True)
    assert_right(on, cube, axis)


def test_the_bits_repeat_wherever_the_cube_lies(on):
    cube = noise((3000, 400), np.float64) * 10.0 ** np.arange(400).clip(0, 12)
    shifted = list(layouts(on, cube))[3]
    for axis in (0, 1, None):
        found = {to_host(kernels.mean(x, axis)).tobytes() for x in [on.asarray(cube), shifted] * 5}
        assert len(found) == 1


@pytest.mark.parametrize(
    ("cube", "axis", "message"),
    [
        (np.ones((2, 3)), 2, "distinct axes"),
        (np.ones((2, 3)), (0, -2), "distinct axes"),
        (np.ones((2, 3)), 0.5, "distinct axes"),
        (np.ones((2, 3)), (0, [1]), "distinct axes"),
        (np.ones((0, 3)), 0, "nothing to average"),
        (np.ones(3, complex), 0, "floats or integers"),
        (np.ma.masked_equal([1.0, 2.0], 2), 0, "masked"),
    ],
)
def test_wrong_input(cube, axis, message):
    with pytest.raises(InputError, match=message):
        kernels.mean(cube, axis)


def test_no_results_is_not_an_error(on):
    assert kernels.mean(on.zeros((3, 0), np.float32), 0).shape == (0,)


@pytest.mark.parametrize("gpu", [False, True])
def test_partial_sums_take_little_memory(gpu):
    rng = np.random.default_rng(4)
    for _ in range(300):
        shape = tuple(int(length) for length in np.exp(rng.dirichlet([0.6] * 3) * math.log(4e9)))
        request = Request(gpu, (Layout(shape, np.dtype(np.uint16)),), (1, False, None))
        recipe = MEAN.recipe(request, MEAN.default(request))
        assert len(recipe.stages) <= 5
        assert sum(layout.nbytes for layout in recipe.scratch) <= 2**24 + request.inputs[0].nbytes // 32, (
            shape
        )


def test_lists_run_on_the_cpu():
    assert device_of(found := kernels.mean([[1, 2], [3, 6]], 0)) is resolve_device("cpu")
    assert found.tolist() == [2, 4]

"""A user's own formulas."""

import cmath
import math

import numpy as np
import pytest
from support.arrays import layouts, noise

from phasediv import InputError, kernels
from phasediv.device import device_of, to_host
from phasediv.kernels import maths as m

GAIN = 1.5


@kernels.elementwise
def wiener(t1, t2, floor=0.01):
    """The restored spectrum and its power."""
    scene = GAIN * t1 / (t2**2 + floor)
    return scene, m.abs2(scene), t2 > 0


@kernels.elementwise
def difference(frame, dark):
    return frame - dark


@pytest.mark.parametrize("dtype", [np.float32, np.float64])
def test_several_results_in_the_precision_of_the_arrays(on, dtype):
    t1, t2 = noise((3, 5, 7), np.result_type(dtype, 1j)), noise((3, 5, 7), dtype, 1)
    for given, floor in (({}, 0.01), ({"floor": 2}, 2), ({"floor": 1 + 2j}, 1 + 2j)):
        scene, power, positive = wiener(on.asarray(t1), on.asarray(t2), **given)
        expected = GAIN * t1.astype(complex) / (t2.astype(float) ** 2 + floor)
        assert (scene.dtype, power.dtype, positive.dtype) == (t1.dtype, dtype, bool)
        assert device_of(scene) is on
        np.testing.assert_allclose(to_host(scene), expected, rtol=8 * np.finfo(dtype).eps)
        np.testing.assert_allclose(to_host(power), abs(expected) ** 2, rtol=16 * np.finfo(dtype).eps)
        np.testing.assert_array_equal(to_host(positive), t2 > 0)
    assert wiener.__doc__ == "The restored spectrum and its power."


@pytest.mark.parametrize("shapes", [((4, 1, 6), (5, 1)), ((2, 3, 4, 5), (4, 5)), ((), ()), ((0, 3), (1,))])
def test_broadcasting(on, shapes):
    frame, dark = (noise(shape, np.float32, seed) for seed, shape in enumerate(shapes))
    found = difference(on.asarray(frame), on.asarray(dark))
    np.testing.assert_array_equal(to_host(found), frame - dark, strict=True)


def test_unsigned_counts_do_not_wrap(on):
    frame, dark = (on.asarray(np.full((4, 4), value, np.uint16)) for value in (1, 2))
    assert (to_host(difference(frame, dark)) == -1).all()
    assert (to_host(difference(0.5, dark)) == -1.5).all()
    assert to_host(difference(on.asarray(np.array([2**24 + 1], np.int32)), 1)).tolist() == [2**24]


def test_layouts_and_out(on):
    frame = noise((6, 500), np.float32)
    for given in layouts(on, frame):
        np.testing.assert_array_equal(to_host(difference(given, 1)), frame - 1)
    moved = on.asarray(frame.copy())
    assert difference(moved, 2, out=moved) is moved
    np.testing.assert_array_equal(to_host(moved), frame - 2)
    with pytest.raises(InputError, match="shares no memory"):
        difference(moved, moved[0], out=moved)


def softened(x):
    return math.tanh(x) if x > 0 else np.maximum(x, -0.5)


def test_familiar_functions_and_control_flow(on):
    @kernels.elementwise
    def mixture(z, x):
        if abs(z) > 2:
            return difference(x, math.pi)
        total = cmath.exp(1j * x) * z.conjugate() + np.sqrt(z) + softened(x) * math.cos(x)
        for n in range(1, 4):
            total += np.where(x > 0, z**n, math.atan2(x, n)) / n
        return total

    z, x = noise((200,), np.complex128), noise((200,), np.float64, 1)
    expected = [complex(python_mixture(*pair)) for pair in zip(z, x, strict=True)]
    np.testing.assert_allclose(to_host(mixture(on.asarray(z), on.asarray(x))), expected, atol=1e-13)


def python_mixture(z, x):
    series = sum((z**n if x > 0 else math.atan2(x, n)) / n for n in (1, 2, 3))
    inside = cmath.exp(1j * x) * z.conjugate() + np.sqrt(z) + softened(x) * math.cos(x) + series
    return x - math.pi if abs(z) > 2 else inside


def printing(x):
    print(x)


def catching(x):
    with x:
        pass


def ordering(x):
    return x * 1j > 0


def recursing(x):
    return x if x > 1 else recursing(2 * x)


def undefined(x):
    return x * missing  # noqa: F821


@pytest.mark.parametrize(
    ("function", "message"),
    [
        (printing, "print cannot be called"),
        (catching, "With syntax"),
        (ordering, "> is not defined for complex"),
        (recursing, "recursion"),
        (undefined, "missing is not defined"),
    ],
)
def test_an_unsupported_construct_is_pointed_at(function, message):
    with pytest.raises(
        InputError, match=rf"elementwise.py:{function.__code__.co_firstlineno + 1}: {message}"
    ):
        kernels.elementwise(function)(np.ones(3))


def test_other_mistakes():
    def sometimes(x):  # noqa: RET503
        if x > 0:
            return x

    def silent(x):
        pass

    mistakes = [
        (lambda: kernels.elementwise(sometimes)(np.ones(3)), "without returning"),
        (lambda: kernels.elementwise(silent)(np.ones(3)), "must return a number"),
        (lambda: kernels.elementwise(lambda x: x), "def, not lambda"),
        (lambda: kernels.elementwise(np.sin), "written in Python"),
        (lambda: difference(np.ones(3), np.ones(4)), r"do not broadcast: \(3,\), \(4,\)"),
        (lambda: difference(np.ones(3)), "missing a required argument"),
        (lambda: difference(1, 2), "at least one array"),
    ]
    for mistake, message in mistakes:
        with pytest.raises(InputError, match=message):
            mistake()


def vocabulary(z, x):
    return (
        np.sin(z) + 2 * cmath.cos(z) + 3 * np.tan(z) + np.square(z) + pow(z, x),
        np.real(z) - np.imag(z) + np.angle(z) + round(3 * x) + np.clip(x, 0.2, 0.7) + math.ceil(9 * x),
        np.arcsin(x) + 2 * math.acos(x) + np.arctan(x) + np.sinh(x) + 2 * np.cosh(x) + math.erf(x),
        np.log2(x) + math.log10(x) + np.log1p(x) + np.expm1(x) + np.power(x, 0.3) + np.hypot(x, 2),
        ~(x > 0.5) & (z.real > 0),
    )


@pytest.mark.parametrize(("dtype", "tolerance"), [(np.float32, 1e-5), (np.float64, 1e-13)])
def test_the_vocabulary_agrees_with_its_libraries(on, dtype, tolerance):
    z, x = noise((50,), np.result_type(dtype, 1j)), np.linspace(0.01, 0.99, 50, dtype=dtype)
    expected = zip(*map(vocabulary, z.astype(complex), x.astype(float), strict=False), strict=True)
    for found, values in zip(
        kernels.elementwise(vocabulary)(on.asarray(z), on.asarray(x)), expected, strict=True
    ):
        np.testing.assert_allclose(to_host(found), values, rtol=tolerance, atol=tolerance)

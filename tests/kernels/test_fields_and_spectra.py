"""pupil_fields and cross_spectra against plain double-precision NumPy."""

import numpy as np
import pytest
from support.arrays import layouts, noise

from phasediv import InputError, kernels
from phasediv.device import device_of, to_host


def field_inputs(dtype, batch=(3,), modes=5, channels=2, image=(9, 31)):
    shapes = image, (modes, *image), (*batch, modes), (channels, *image)
    return [noise(shape, dtype, seed) for seed, shape in enumerate(shapes)]


def plain_fields(*inputs):
    pupil, basis, coefficients, diversity = (np.asarray(x, float) for x in inputs)
    return pupil * np.exp(1j * (np.tensordot(coefficients, basis, 1)[..., None, :, :] + diversity))


def plain_spectra(spectra, transfer):
    spectra, transfer = np.broadcast_arrays(spectra.astype(complex), transfer.astype(complex))
    return (spectra * transfer.conj()).sum(-3), (abs(transfer) ** 2).sum(-3)


def assert_close(found, expected, dtype):
    assert (found.dtype, found.shape) == (dtype, expected.shape)
    np.testing.assert_allclose(to_host(found), expected, rtol=0, atol=500 * np.finfo(dtype).eps)


@pytest.mark.parametrize("dtype", [np.float32, np.float64])
@pytest.mark.parametrize(
    ("batch", "modes", "channels"), [((), 13, 2), ((19,), 5, 3), ((2, 3), 70, 1), ((0,), 5, 2), ((), 0, 2)]
)
def test_pupil_fields(on, dtype, batch, modes, channels):
    inputs = field_inputs(dtype, batch, modes, channels)
    found = kernels.pupil_fields(*map(on.asarray, inputs))
    assert device_of(found) is on
    assert_close(found, plain_fields(*inputs), np.result_type(dtype, 1j))


@pytest.mark.parametrize("dtype", [np.complex64, np.complex128])
@pytest.mark.parametrize("shape", [(2, 16, 16), (3, 1, 17, 33), (2, 3, 11, 5, 7), (0, 2, 4, 4)])
def test_cross_spectra(on, dtype, shape):
    inputs = noise(shape, dtype, 1), noise(shape, dtype, 2)
    t1, t2 = kernels.cross_spectra(*map(on.asarray, inputs))
    assert_close(t1, plain_spectra(*inputs)[0], dtype)
    assert_close(t2, plain_spectra(*inputs)[1], np.finfo(dtype).dtype)


def test_leading_axes_broadcast_and_precisions_promote(on):
    inputs = noise((4, 1, 2, 5, 6), np.complex64), noise((3, 2, 5, 6), np.complex128)
    assert_close(kernels.cross_spectra(*map(on.asarray, inputs))[0], plain_spectra(*inputs)[0], np.complex128)


def test_a_mask_and_a_list_adopt_the_precision_of_the_arrays(on):
    pupil, basis, _, diversity = field_inputs(np.float32, modes=2)
    found = kernels.pupil_fields(on.asarray(pupil > 0), on.asarray(basis), [0.5, -1], on.asarray(diversity))
    assert_close(found, plain_fields(pupil > 0, basis, [0.5, -1], diversity), np.complex64)


@pytest.mark.parametrize(
    ("kernel", "inputs"),
    [
        (kernels.pupil_fields, field_inputs(np.float32)),
        (lambda *x: kernels.cross_spectra(*x)[0], [noise((3, 2, 9, 31), np.complex64, n) for n in (0, 1)]),
    ],
)
def test_every_layout_gives_the_same_bits_and_is_left_alone(on, kernel, inputs):
    expected = to_host(kernel(*map(on.asarray, inputs)))
    for arrays in zip(*(layouts(on, array) for array in inputs), strict=True):
        for _ in range(2):  # planned, then looked up
            np.testing.assert_array_equal(to_host(kernel(*arrays)), expected)
        for array, original in zip(arrays, inputs, strict=True):
            np.testing.assert_array_equal(to_host(array), original)


def test_a_wavefront_does_not_depend_on_its_batch(on):
    pupil, basis, coefficients, diversity = map(on.asarray, field_inputs(np.float32, batch=(19,)))
    together = to_host(kernels.pupil_fields(pupil, basis, coefficients, diversity))
    alone = [to_host(kernels.pupil_fields(pupil, basis, row, diversity)) for row in coefficients]
    np.testing.assert_array_equal(together, alone)


def test_out_is_filled_and_returned(on):
    inputs = field_inputs(np.float32)
    out = on.zeros((3, 2, 9, 31), np.complex64)
    assert kernels.pupil_fields(*map(on.asarray, inputs), out=out) is out
    assert_close(out, plain_fields(*inputs), np.complex64)
    pair = on.zeros((3, 9, 31), np.complex64), on.zeros((3, 9, 31), np.float32)
    assert all(a is b for a, b in zip(kernels.cross_spectra(out, out, out=pair), pair, strict=True))
    assert_close(pair[1], plain_spectra(to_host(out), to_host(out))[1], np.float32)


def test_an_unsuitable_out_is_refused_untouched(on):
    spectra = on.asarray(noise((2, 4, 6), np.complex64))
    t1, t2 = on.zeros((4, 6), np.complex64), on.zeros((4, 6), np.float32)
    unsuitable = [
        (t1, "pair of arrays"),
        ((t1,), "2 results"),
        ((t1, on.zeros((4, 5), np.float32)), r"float32 \(4, 6\), not float32 \(4, 5\)"),
        ((t1, on.zeros((4, 6), np.float64)), "not float64"),
        ((t1, on.zeros((6, 4), np.float32).T), "contiguous"),
        ((t1, np.broadcast_to(np.zeros((4, 6), np.float32), (4, 6))), "writable"),
        ((t1, [[0.0] * 6] * 4), "writable array"),
        ((spectra[1], t2), "shares no memory"),
        ((t1, t1.view(np.float32).reshape(2, 4, 6)[0]), "shares no memory"),
    ]
    for out, message in unsuitable:
        with pytest.raises(InputError, match=message):
            kernels.cross_spectra(spectra, spectra, out=out)
    assert not to_host(t1).any()


@pytest.mark.parametrize(
    ("place", "wrong", "message"),
    [
        (0, np.ones(9), r"pupil of shape \(row, column\)"),
        (0, np.ones((9, 31), complex), "real pupil"),
        (1, np.ones((5, 31, 9)), r"basis of shape \(mode, 9, 31\)"),
        (2, np.ones(4), r"\(\.\.\., 5\)"),
        (2, "many", "arrays of numbers"),
        (2, [[1, 2], [3]], "arrays of numbers"),
        (3, np.ones((9, 31)), r"diversity of shape \(channel, 9, 31\)"),
    ],
)
def test_wrong_field_inputs_are_named(place, wrong, message):
    inputs = field_inputs(np.float32)
    inputs[place] = wrong
    with pytest.raises(InputError, match=message):
        kernels.pupil_fields(*inputs)


@pytest.mark.parametrize("shapes", [((4, 4), (4, 4)), ((2, 4, 4), (1, 4, 4)), ((2, 2, 4, 4), (3, 2, 4, 4))])
def test_wrong_spectra_are_refused(shapes):
    with pytest.raises(InputError, match="channel, row, column"):
        kernels.cross_spectra(*(np.ones(shape, complex) for shape in shapes))
    with pytest.raises(InputError, match="complex arrays, not float64"):
        kernels.cross_spectra(*map(np.ones, shapes))


def test_mixed_devices_are_refused(gpu):
    host = noise((2, 4, 4), np.complex64)
    with pytest.raises(InputError, match="both CPU and GPU"):
        kernels.cross_spectra(host, gpu.asarray(host))
    with pytest.raises(InputError, match="on the cpu"):
        kernels.mean(host.real.copy(), 0, out=gpu.zeros((4, 4), np.float32))


@pytest.mark.parametrize("shape", [(40, 2, 256, 256), (2, 1500, 1501)])
def test_threads_share_a_large_input_on_the_cpu(shape):
    spectra = np.resize(noise((1001,), np.complex64), shape)
    t1, t2 = kernels.cross_spectra(spectra, spectra)
    np.testing.assert_array_equal(t2, (spectra.real**2 + spectra.imag**2).sum(-3))
    np.testing.assert_array_equal(t1, t2)


def test_a_repeated_call_sees_new_values_and_new_addresses(on):
    spectra = [on.zeros((2, 4, 4), np.complex64) for _ in range(2)]
    out = on.zeros((4, 4), np.complex64), on.zeros((4, 4), np.float32)
    for turn in range(100):
        given = spectra[turn % 7 == 0]
        given.fill(turn)
        assert (to_host(kernels.cross_spectra(given, given)[1]) == 2 * turn**2).all()
        assert (to_host(kernels.cross_spectra(given, given, out)[1]) == 2 * turn**2).all()
    with pytest.raises(InputError, match="not float32"):
        kernels.cross_spectra(given, given, (out[0], out[1][:2]))

import dataclasses
import pickle
import tracemalloc

import numpy as np
import pytest

import phasediv
from phasediv import Doubt, InputError, KarhunenLoeve, Optics, Result
from phasediv.optics import as_basis, as_diversity

OPTICS = Optics(wavelength="500 nm")


def make_result(leading=(), frames=(), modes=11, xp=np, **changes):
    basis = as_basis(modes)
    each = (*leading, *frames)
    arrays = {
        "coefficients": np.random.default_rng(0).normal(scale=0.1, size=(*each, len(basis))),
        "sigma": np.full((*each, len(basis)), 0.01),
        "covariance": np.broadcast_to(1e-4 * np.eye(len(basis)), (*each, len(basis), len(basis))),
        "reliable": np.ones(each, bool),
        "flags": np.zeros(each, np.int32),
        "image": np.ones((*leading, 4, 5)),
        "history": np.ones((*leading, 3)),
        "iterations": np.full(leading, 3),
        "misfit": np.ones(leading),
        "shift": np.zeros((*each, 2, 2)),
        "gain": np.ones((*leading, 2)),
        "noise": np.ones((*leading, 2)),
        "masked": np.zeros(leading, int),
    } | changes
    return Result(
        **{name: xp.asarray(array) for name, array in arrays.items()},
        camera_images=(xp.ones((*leading, 6, 7)),),
        optics=OPTICS,
        diversity=as_diversity([0, 1], OPTICS),
        basis=basis,
        device="cpu",
        settings={"scene": "extended", "aligned": False, "burst": bool(frames)},
    )


def test_it_is_frozen_but_leaves_the_arrays_owner_free():
    buffer = np.zeros(8)
    result = make_result(coefficients=buffer)
    assert buffer.flags.writeable
    for copy in result, pickle.loads(pickle.dumps(result)):
        with pytest.raises(ValueError, match="read-only"):
            copy.coefficients[0] = 1
        with pytest.raises(TypeError):
            copy.settings["aligned"] = True
        with pytest.raises(dataclasses.FrozenInstanceError):
            copy.device = "gpu"
        assert (copy.optics, copy.basis, copy.settings["scene"]) == (OPTICS, as_basis(11), "extended")


def test_derived_values_of_a_single_wavefront():
    result = make_result(coefficients=0.5 * np.eye(8)[0])
    assert result.noll.tolist() == list(range(4, 12))
    assert (result.names[0], result.reason, result.shape) == ("defocus", "", ())
    assert result.rms == pytest.approx(0.5, rel=1e-3)
    assert result.strehl == pytest.approx(np.sinc(0.5 * 3**0.5 / np.pi) ** 2, rel=2e-3)
    assert result.psf().max() == pytest.approx(result.strehl * np.pi / 16, rel=2e-3)
    assert result.psf(diversity=-0.5).max() == pytest.approx(np.pi / 16, rel=2e-3)
    assert result.wavefront(size=33)[16, 16] == pytest.approx(-0.5 * 3**0.5)
    assert result.mtf()[32, 32] == 1
    assert repr(result) == "Result(Zernike(11), 0.500 rad RMS, reliable, on the CPU)"


def test_reasons_in_words():
    flags = np.array([0, Doubt.NO_SIGNAL, Doubt.RESIDUAL | Doubt.MASKED], np.int32)
    result = make_result((3,), flags=flags, reliable=flags == 0)
    assert result.reason.tolist() == [
        "",
        "the images hold no signal above the noise",
        "the residual stands above the noise; too many pixels are bad or saturated",
    ]
    assert type(result[1].reason) is str
    assert "1 of 3 reliable" in repr(result)
    assert "no signal" in repr(result[1])
    assert all(doubt.words for doubt in Doubt)


@pytest.mark.parametrize(
    ("key", "shape"),
    [(1, (3,)), ((1, -1), ()), ((..., 0), (2,)), (slice(1), (1, 3)), (np.eye(2, 3, dtype=bool), (2,))],
)
def test_indexing_picks_problems_and_never_frames(key, shape):
    result = make_result((2, 3), (4,))
    part = result[key]
    assert part.shape == shape
    assert (part.image.shape, part.camera_images[0].shape) == ((*shape, 4, 5), (*shape, 6, 7))
    assert part.shift.shape == (*shape, 4, 2, 2)
    np.testing.assert_allclose(part.rms, np.moveaxis([result.rms[..., f][key] for f in range(4)], 0, -1))
    with pytest.raises(IndexError, match="problems of shape"):
        result[0, 0, 0]


def test_conversion_names_its_order_and_unit():
    result = make_result((2,), modes=6)
    table = result.convert("ansi", "nm")
    assert (table.order, table.unit, table.indices) == ("ansi", "nm", (3, 4, 5))
    np.testing.assert_allclose(table.coefficients, result.coefficients[:, [1, 0, 2]] * 500 / (2 * np.pi))
    np.testing.assert_allclose(table.sigma, 0.01 * 500 / (2 * np.pi))


def test_other_bases_convert_to_zernikes():
    result = make_result(modes=KarhunenLoeve(12))
    table = result.convert()
    assert result.noll is None
    assert np.linalg.norm(table.coefficients) == pytest.approx(result.rms, rel=0.01)
    assert np.linalg.norm(table.sigma) == pytest.approx(0.01 * 12**0.5, rel=0.01)


def test_big_batches_take_little_memory():
    result = make_result((2_000,))
    tracemalloc.start()
    shapes = result.rms.shape, result.strehl.shape, result.convert("fringe").sigma.shape
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    assert shapes == ((2_000,), (2_000,), (2_000, 8))
    assert peak < 100e6
    with pytest.raises(InputError, match="some wavefronts at a time"):
        result.psf(size=1024)


def test_to_host(device):
    xp = pytest.importorskip("cupy") if device == "gpu" else np
    result, expected = make_result((3,), xp=xp), make_result((3,))
    host = result[1:].to_host()
    assert type(host.image) is type(host.camera_images[0]) is np.ndarray
    np.testing.assert_array_equal(host.coefficients, expected.coefficients[1:])
    np.testing.assert_array_equal(result.strehl, expected.strehl)
    assert repr(result[0]) == repr(expected[0])


def test_files_and_figures_go_through_the_public_functions(monkeypatch):
    calls = []
    for name in ("save_result", "load_result", "plot_result", "result_html"):
        monkeypatch.setitem(
            vars(phasediv), name, lambda *given, name=name, **options: calls.append((name, given, options))
        )
    result = make_result()
    result.save("a", overwrite=True)
    Result.load("a")
    result.plot()
    result._repr_html_()
    assert calls == [
        ("save_result", (result, "a"), {"overwrite": True}),
        ("load_result", ("a",), {}),
        ("plot_result", (result,), {}),
        ("result_html", (result,), {}),
    ]

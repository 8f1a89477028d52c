"""Calibration and averaging against the same arithmetic in plain float64."""

import numpy as np
import pytest

from phasediv import InputError
from phasediv.device import is_gpu_array, to_host
from phasediv.io.cube import Metadata, make_cube
from phasediv.pipeline import observation as observations
from phasediv.pipeline import stacking
from phasediv.pipeline.calibration import Clipping
from phasediv.pipeline.observation import Request, open_observation

RANDOM = np.random.default_rng(0)
SHAPE = (20, 24)
RAW = RANDOM.integers(500, 3000, (2, 5, *SHAPE)).astype(np.uint16)  # channel, frame, row, column
DARKS = RANDOM.integers(90, 110, (4, *SHAPE)).astype(np.uint16)
FLATS = RANDOM.integers(1800, 2200, (3, *SHAPE)).astype(np.uint16)
DARK = DARKS.mean(axis=0)
RESPONSE = (FLATS.mean(axis=0) - DARK) / (FLATS.mean(axis=0) - DARK).mean()


@pytest.fixture
def load(tmp_path, device, on):
    """Save the arrays as files, and load them as (channel, [frame], row, column) on the host."""

    def saved(name, value):
        if isinstance(value, list):
            return [saved(f"{name}{index}", item) for index, item in enumerate(value)]
        if not isinstance(value, np.ndarray):
            return value
        np.save(tmp_path / f"{name}.npy", value)
        return str(tmp_path / f"{name}.npy")

    def load(raw, *, average=False, region=None, **given):
        settings = {"sampling": 2, "defocus": [0, 1]} | {
            key: saved(key, value) for key, value in given.items()
        }
        with open_observation(
            Request(tuple(saved("raw", list(raw))), settings, region=region)
        ) as observation:
            images = (observation.mean(device) if average else observation.burst(device)).images
        assert is_gpu_array(images) == (device == "gpu" and bool(given or average))
        return to_host(images) if average else to_host(images).swapaxes(0, 1)

    return load


@pytest.mark.parametrize("dtype", ["<u2", ">i2", ">f4", "<f8", "<u4", "<i8"])
def test_dark_and_flat_stacks(load, dtype, monkeypatch):
    monkeypatch.setattr(observations, "_RUN_BYTES", 2000)
    expected = ((RAW - DARK) / RESPONSE)[..., 2:19, 4:]
    options = {"dark": DARKS, "flat": FLATS, "region": "2:19,4:"}
    np.testing.assert_allclose(load(RAW.astype(dtype), **options), expected, rtol=1e-6)
    np.testing.assert_allclose(
        load(RAW.astype(dtype), average=True, **options), expected.mean(axis=1), rtol=1e-6
    )


def test_without_calibration_the_values_keep_their_type(load):
    images = load(RAW)
    assert images.dtype == np.uint16 and (images == RAW).all()


def test_unsigned_counts_do_not_wrap(load):
    assert (load(np.ones((2, *SHAPE), np.uint16), dark=np.full(SHAPE, 2, np.uint16)) == -1).all()


def test_each_channel_may_have_its_own_dark_and_number_of_frames(load):
    images = load([RAW[0], RAW[1, :2]], average=True, dark=[DARKS[0], DARKS[1:]])
    expected = [RAW[0].mean(axis=0) - DARKS[0], RAW[1, :2].mean(axis=0) - DARKS[1:].mean(axis=0)]
    np.testing.assert_allclose(images, expected, rtol=1e-6)


def test_the_dark_is_not_taken_off_a_finished_flat(load):
    expected = (RAW - DARK) / RESPONSE
    np.testing.assert_allclose(load(RAW, dark=DARKS, flat=RESPONSE), expected, rtol=1e-6)
    np.testing.assert_allclose(
        load(RAW, dark=DARKS, flat=RESPONSE * 50, flat_dark="none"), expected, rtol=1e-6
    )
    np.testing.assert_allclose(
        load(RAW, dark=DARKS, flat=FLATS + 7, flat_dark=DARKS + 7), expected, rtol=1e-6
    )
    with pytest.raises(InputError, match="--flat-dark none"):
        load(RAW, dark=DARKS, flat=RESPONSE * 50)


@pytest.mark.parametrize("pattern", [0, 30])
def test_a_master_flat_is_judged_by_the_darks_trace_in_it_or_asked_about(load, pattern):
    random, shape = np.random.default_rng(1), (96, 96)
    offset, response = random.normal(500, pattern, shape), random.normal(1, 0.02, shape)
    raw, dark = random.integers(900, 3000, (2, *shape)).astype(np.uint16), random.normal(offset, 20)

    def assert_divided_by(flat, given, **options):
        expected = (raw - dark) / flat * flat.mean()
        np.testing.assert_allclose(load(raw, dark=dark, flat=given, **options)[:, 0], expected, rtol=1e-5)

    lit = 3000 * response + offset
    assert_divided_by(lit - dark, lit - dark)
    if pattern:
        assert_divided_by(lit - dark, lit)
    for doubtful in [lit - offset] + [lit] * (not pattern):
        with pytest.raises(InputError, match=r"cannot tell .* --flat-dark none"):
            load(raw, dark=dark, flat=doubtful)
        assert_divided_by(doubtful, doubtful, flat_dark="none")


def test_a_flat_whose_header_says_that_it_is_finished(load, tmp_path):
    from astropy.io import fits

    fits.writeto(tmp_path / "flat.fits", 2000 * RESPONSE, fits.Header({"CALSTAT": "BD"}))
    images = load(RAW, dark=DARKS, flat=str(tmp_path / "flat.fits"))
    np.testing.assert_allclose(images, (RAW - DARK) / RESPONSE, rtol=1e-6)


def test_masked_and_dead_pixels_become_nan(load):
    mask, flat, dark = np.zeros(SHAPE, bool), RESPONSE.copy(), DARK.copy()
    mask[1, 2], flat[3, 4], flat[5, 6], dark[7, 8] = True, 0, np.nan, np.inf
    bad = np.isnan(load(RAW, mask=mask, flat=flat, dark=dark))
    assert (bad == bad[0, 0]).all() and np.argwhere(bad[0, 0]).tolist() == [[1, 2], [3, 4], [5, 6], [7, 8]]


def test_a_nan_in_one_frame_is_left_out_of_the_mean(load):
    raw = RAW.astype(np.float32)
    raw[0, 1, 2, 3] = np.nan
    np.testing.assert_allclose(load(raw, average=True), np.nanmean(raw, axis=1, dtype=float), rtol=1e-6)


@pytest.mark.parametrize(("level", "options"), [(65535, {}), (4095, {}), (3500, {"saturation": "3400"})])
def test_saturation_is_judged_on_raw_counts(load, level, options):
    raw = RAW.copy()
    raw[1, 3, 5:7, 5:8] = level
    np.testing.assert_array_equal(np.isinf(load(raw, dark=DARKS, flat=FLATS, **options)), raw == level)
    np.testing.assert_array_equal(np.isinf(load(raw, average=True, **options)), (raw == level).any(axis=1))


@pytest.fixture
def in_small_pieces(monkeypatch):
    monkeypatch.setattr(observations, "_RUN_BYTES", 1)
    monkeypatch.setattr(stacking, "_BLOCK_BYTES", 2**18)
    monkeypatch.setattr(stacking, "_BYTES_A_THREAD", 1)
    monkeypatch.setattr(stacking, "cores", lambda: 3)


@pytest.mark.parametrize("dtype", ["u2", ">f4"])
@pytest.mark.parametrize("order", [(0, 1, 2), (0, 2, 1), (1, 2, 0), (2, 1, 0)])
def test_threads_and_the_order_in_the_file_change_nothing(on, in_small_pieces, order, dtype):
    raw = RANDOM.integers(0, 60_000, (9, 37, 2100)).astype(dtype)
    stored = np.ascontiguousarray(raw.transpose(order))
    cube = make_cube("raw", stored.shape, dtype, stored.__getitem__, Metadata("NumPy"))
    frames = cube.transposed(np.argsort(order).tolist())
    mean, peak = map(to_host, stacking.stack_frames(frames, on))
    np.testing.assert_array_equal(mean, raw.sum(axis=0, dtype=float) / 9)
    np.testing.assert_array_equal(peak, raw.max(axis=0))


def test_frames_in_columns_are_calibrated_like_frames_in_rows(load, in_small_pieces):
    raw = RANDOM.integers(500, 3000, (2, 8, 20, 70)).astype(np.uint16)
    images = load([np.asfortranarray(channel) for channel in raw], dark=raw[0, 0])
    np.testing.assert_array_equal(images, raw - raw[0, 0].astype(float))


def test_one_saturation_level_holds_for_all_frames(load, in_small_pieces):
    raw = RAW.copy()
    raw[1, 2, 5:7, 5:8] = raw[1, 0, 1, 1] = raw[1, 4, 2, 2] = 4095
    raw[1, 1, 5:7, 5:8] = 3500  # flat, but other frames go higher
    np.testing.assert_array_equal(np.isinf(load(raw, dark=DARKS)), raw == 4095)


def test_the_tail_of_a_faint_image_is_not_taken_for_saturation():
    for mean in (0.05, 0.5, 3, 20):
        assert (
            Clipping.of(np.random.default_rng(1).poisson(mean, (3, 200, 200)).astype(float)).ceiling == np.inf
        )


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"dark": DARK.T}, "frames of 24 × 20, and the images are 20 × 24"),
        ({"dark": [DARK] * 3}, "3 times for 2 channels"),
        ({"mask": np.ones(SHAPE)}, "good pixels must be 0"),
        ({"flat": np.zeros(SHAPE)}, "no light"),
        ({"flat_dark": DARK}, "goes with --flat"),
        ({"dark": 100}, "name of a file"),
    ],
)
def test_a_calibration_that_does_not_fit_is_refused(load, options, message):
    with pytest.raises(InputError, match=message):
        load(RAW, **options)

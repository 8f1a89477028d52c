"""Files and axes become channels and frames, by what is declared and never by a guess from lengths."""

import numpy as np
import pytest
import scipy.io

from phasediv import InputError
from phasediv.io.layout import Layout, open_channels, parse_region

tifffile = pytest.importorskip("tifffile")

DATA = (
    np.random.default_rng(0).integers(0, 255, (2, 3, 20, 24)).astype(np.uint8)
)  # channel, frame, row, column


def arranged(*names, **layout):
    with open_channels([str(name) for name in names], Layout(**layout)) as channels:
        return np.array([channel.load() for channel in channels])


def test_a_file_or_a_folder_a_channel(tmp_path):
    for channel, frames in enumerate(DATA):
        np.save(tmp_path / f"{channel}.npy", frames)
        (tmp_path / str(channel)).mkdir()
        for frame, image in enumerate(frames):
            np.save(tmp_path / str(channel) / f"{frame}.npy", image[..., np.newaxis])
    np.testing.assert_array_equal(arranged(tmp_path / "0.npy", tmp_path / "1.npy"), DATA)
    np.testing.assert_array_equal(arranged(tmp_path / "0", tmp_path / "1"), DATA)
    np.testing.assert_array_equal(arranged(tmp_path / "0"), DATA[0][:, np.newaxis])
    everything = arranged(tmp_path / "0.npy", tmp_path / "1.npy", single_channel=True)
    np.testing.assert_array_equal(everything, DATA.reshape(1, 6, 20, 24))


def test_a_file_a_frame_with_channels_along_an_axis(tmp_path):
    for frame in range(3):
        np.save(tmp_path / f"{frame}.npy", DATA[:, frame])
    np.testing.assert_array_equal(arranged(*sorted(tmp_path.iterdir()), channel_axis="0"), DATA)


def test_matlab_keeps_its_images_along_the_last_axis(tmp_path):
    scipy.io.savemat(tmp_path / "a.mat", {"imgs": DATA[:, 0].transpose(1, 2, 0)})
    scipy.io.savemat(tmp_path / "b.mat", {"imgs": DATA[:, 0]})
    for axis in (None, "2", "-1", "last"):
        np.testing.assert_array_equal(arranged(tmp_path / "a.mat", channel_axis=axis), DATA[:, :1])
    np.testing.assert_array_equal(arranged(tmp_path / "b.mat", channel_axis="first"), DATA[:, :1])


def test_two_undeclared_axes_need_a_name(tmp_path):
    np.save(tmp_path / "a.npy", DATA.transpose(1, 2, 3, 0))
    with pytest.raises(InputError, match="3 × 20 × 24 × 2; say which holds the channels"):
        arranged(tmp_path / "a.npy")
    with pytest.raises(InputError, match="has no axis 'z'"):
        arranged(tmp_path / "a.npy", channel_axis="z")
    np.testing.assert_array_equal(arranged(tmp_path / "a.npy", channel_axis="3"), DATA)
    np.save(tmp_path / "b.npy", DATA)
    np.testing.assert_array_equal(arranged(tmp_path / "b.npy", frame_axis="1"), DATA)


def test_declared_time_is_not_taken_for_channels(tmp_path):
    tifffile.imwrite(tmp_path / "a.tif", DATA.swapaxes(0, 1), imagej=True, metadata={"axes": "TZYX"})
    np.testing.assert_array_equal(arranged(tmp_path / "a.tif"), DATA)


def test_colours_are_channels_only_on_request(tmp_path):
    tifffile.imwrite(tmp_path / "a.tif", DATA[0].transpose(1, 2, 0), photometric="rgb", metadata=None)
    with pytest.raises(InputError, match="colour image"):
        arranged(tmp_path / "a.tif")
    np.testing.assert_array_equal(arranged(tmp_path / "a.tif", channel_axis="colour")[:, 0], DATA[0])


def test_too_many_channels_are_refused(tmp_path):
    np.save(tmp_path / "a.npy", np.zeros((300, 20, 2)))
    with pytest.raises(InputError, match=r"300 channels, and the limit is 256.*--channel-axis"):
        arranged(tmp_path / "a.npy")


def test_regions():
    assert parse_region("[2:10, 4:]", (20, 24)) == (slice(2, 10), slice(4, 24))
    assert parse_region(":-2,-8:", (20, 24)) == (slice(0, 18), slice(16, 24))
    for text in ("0:21,0:5", "5:5,0:5", "0:5", "0:5:2,0:5", "-30:,:"):
        with pytest.raises(InputError, match="--region"):
            parse_region(text, (20, 24))

"""Files that look whole or plain and are not: each gives its true values, or is refused."""

import bz2
import gzip
import io
import logging
import struct

import h5py
import numpy as np
import pytest
import scipy.io
import tifffile
from astropy.io import fits
from PIL import Image, ImageOps

import phasediv
from phasediv import InputError
from phasediv.io.reading import open_cube
from phasediv.io.sources import in_natural_order

CUBE = np.random.default_rng(0).integers(0, 4000, (3, 40, 44)).astype(np.uint16)


def flip_a_bit(path, place):
    data = bytearray(path.read_bytes())
    data[place] ^= 4
    path.write_bytes(data)


@pytest.mark.parametrize("name", ["a.fits.gz", "a.fits.bz2", "a.npz"])
def test_no_flipped_bit_in_a_packed_file_gives_wrong_pixels(tmp_path, name):
    plain = io.BytesIO()
    fits.writeto(plain, CUBE) if "fits" in name else np.savez_compressed(plain, CUBE)
    packed = {"gz": gzip.compress, "bz2": bz2.compress, "npz": bytes}[name.split(".")[-1]](plain.getvalue())
    for place in np.linspace(len(packed) // 10, len(packed) * 0.9, 12).astype(int):
        (tmp_path / name).write_bytes(packed)
        flip_a_bit(tmp_path / name, place)
        with pytest.raises(InputError, match=name), open_cube(tmp_path / name) as cube:
            cube[0].load()


@pytest.mark.parametrize("hdu_type", [fits.PrimaryHDU, fits.ImageHDU, fits.CompImageHDU])
@pytest.mark.parametrize("dtype", ["u2", "f4"])
def test_a_wrong_datasum_is_refused(tmp_path, hdu_type, dtype):
    hdu_type(CUBE.astype(dtype)).writeto(path := tmp_path / "a.fits", checksum=True)
    np.testing.assert_array_equal(phasediv.read(path), fits.getdata(path))
    flip_a_bit(path, -3000)
    with pytest.raises(InputError, match="DATASUM"):
        phasediv.read(path)


@pytest.mark.parametrize("chunks", [None, (1, 8, 8)])
def test_hdf5_gives_physical_values(tmp_path, chunks):
    with h5py.File(tmp_path / "a.h5", "w") as file:
        attributes = {"scale_factor": [0.25], "add_offset": -10.0, "_FillValue": CUBE[1, 2, 3]}
        file.create_dataset("x", data=CUBE, chunks=chunks).attrs.update(attributes)
    expected = np.where(CUBE[1, 2, 3] == CUBE, np.nan, CUBE * 0.25 - 10)
    np.testing.assert_array_equal(phasediv.read(tmp_path / "a.h5"), expected)


def test_hdf5_integers_with_a_bit_offset(tmp_path):
    twelve_bits = h5py.h5t.STD_U16LE.copy()
    twelve_bits.set_precision(12)
    twelve_bits.set_offset(4)
    with h5py.File(tmp_path / "a.h5", "w") as file:
        h5py.Dataset(h5py.h5d.create(file.id, b"x", twelve_bits, h5py.h5s.create_simple(CUBE.shape)))[...] = (
            CUBE
        )
    np.testing.assert_array_equal(phasediv.read(tmp_path / "a.h5"), CUBE)


@pytest.mark.parametrize("link", ["soft", "hard", "external"])
def test_nexus_data_behind_a_link(tmp_path, link):
    with h5py.File(tmp_path / "detector.h5", "w") as file:
        file.update(padding=np.arange(999), data=CUBE)
    with h5py.File(path := tmp_path / "a.nxs", "w") as file:
        if link == "external":
            file["entry/data/data"] = h5py.ExternalLink("detector.h5", "/data")
        else:
            file["entry/camera/data"] = CUBE
            file["entry/data/data"] = (
                h5py.SoftLink("/entry/camera/data") if link == "soft" else file["entry/camera/data"]
            )
        file["entry/up"] = file["/"]
    for name in (path, f"{path}:entry/data/data", f"{path}:/entry/data/data"):
        np.testing.assert_array_equal(phasediv.read(name), CUBE)
    with h5py.File(path, "r+") as file:
        file["entry/camera/mask"] = CUBE[0]
        file.attrs["default"], file["entry"].attrs["default"] = "entry", "data"
        file["entry/data"].attrs["signal"] = "data"
    np.testing.assert_array_equal(phasediv.read(path), CUBE)


def test_a_missing_file_of_an_hdf5_set_is_named(tmp_path):
    layout = h5py.VirtualLayout(CUBE.shape, CUBE.dtype)
    for number, plane in enumerate(CUBE):
        with h5py.File(tmp_path / f"part{number}.h5", "w") as file:
            file["plane"] = plane
        layout[number] = h5py.VirtualSource(f"part{number}.h5", "plane", plane.shape)
    with h5py.File(tmp_path / "virtual.h5", "w") as file:
        file.create_virtual_dataset("x", layout)
    with h5py.File(tmp_path / "linked.h5", "w") as file:
        file.update(mask=CUBE[0], data=h5py.ExternalLink("part1.h5", "plane"))
    np.testing.assert_array_equal(phasediv.read(tmp_path / "virtual.h5"), CUBE)
    (tmp_path / "part1.h5").unlink()
    for name in ("virtual.h5", "linked.h5", "linked.h5:data"):
        with pytest.raises(InputError, match=r"part1\.h5, which is missing"):
            phasediv.read(tmp_path / name)


def test_planes_missing_from_an_ome_tiff_are_refused_while_logging_is_off(tmp_path):
    tifffile.imwrite(path := tmp_path / "a.ome.tif", CUBE, photometric="minisblack", metadata={"axes": "ZYX"})
    whole = tifffile.tiffcomment(path).replace('SizeZ="3"', 'SizeZ="4"')
    elsewhere = (
        '<TiffData FirstZ="3" PlaneCount="1"><UUID FileName="b.ome.tif">urn:b</UUID></TiffData></Pixels>'
    )
    logging.disable()
    try:
        for xml, words in ((whole, "1 of the planes"), (whole.replace("</Pixels>", elsewhere), "b.ome.tif")):
            tifffile.tiffcomment(path, xml)
            with pytest.raises(InputError, match=words):
                phasediv.read(path)
    finally:
        logging.disable(logging.NOTSET)


@pytest.mark.parametrize("order", "<>")
def test_imagej_calibrated_values(tmp_path, order):
    signed = CUBE.astype(np.int16) - 2000
    for stored, line, expected in [
        ((signed.astype(int) + 32768).astype("u2"), {"c0": -32768.0, "c1": 1.0}, signed),
        (CUBE, {"c0": 3.0, "c1": 0.5}, (3 + CUBE / 2).astype("f4")),
    ]:
        tifffile.imwrite(tmp_path / "a.tif", stored, imagej=True, byteorder=order, metadata={"cf": 0} | line)
        np.testing.assert_array_equal(phasediv.read(tmp_path / "a.tif"), expected, strict=True)


@pytest.mark.parametrize("dtype", ["u1", "u2"])
def test_min_is_white_is_turned_into_light(tmp_path, dtype):
    light = CUBE.astype(dtype)
    tifffile.imwrite(tmp_path / "a.tif", np.iinfo(dtype).max - light, photometric="miniswhite")
    np.testing.assert_array_equal(phasediv.read(tmp_path / "a.tif"), light, strict=True)


@pytest.mark.parametrize("orientation", range(1, 9))
def test_a_tiff_is_read_upright(tmp_path, orientation):
    tag = [(274, "H", 1, orientation, False)]
    tifffile.imwrite(tmp_path / "a.tif", CUBE, photometric="minisblack", extratags=tag)
    shown = Image.fromarray(CUBE[1])
    shown.getexif()[274] = orientation
    expected = np.asarray(ImageOps.exif_transpose(shown))
    with open_cube(tmp_path / "a.tif") as cube:
        np.testing.assert_array_equal(cube.load()[1], expected)
        np.testing.assert_array_equal(cube[1, 3:20, 5:9].load(), expected[3:20, 5:9])


@pytest.mark.parametrize("packed", [False, True])
def test_a_matlab_file_that_also_holds_a_string(tmp_path, packed):
    def element(kind, data):
        return struct.pack("<II", kind, len(data)) + data + bytes(-len(data) % 8)

    def saved(**variables):
        scipy.io.savemat(stream := io.BytesIO(), variables, do_compression=packed)
        return stream.getvalue()

    def matrix(kind, shape, stored, values):
        parts = [
            (6, struct.pack("<II", kind, 0)),
            (5, struct.pack("<ii", *shape)),
            (1, b""),
            (stored, values),
        ]
        return element(14, b"".join(element(*part) for part in parts))

    names = b"".join(element(1, name) for name in (b"note", b"MCOS", b"string"))
    string = element(14, element(6, struct.pack("<II", 17, 0)) + names + matrix(13, (6, 1), 6, bytes(24)))
    whole = saved(imgs=CUBE)
    (tmp_path / "a.mat").write_bytes(whole[:128] + string + whole[128:] + matrix(9, (1, 64), 2, bytes(64)))
    for pick in ("", ":imgs"):
        np.testing.assert_array_equal(phasediv.read(f"{tmp_path / 'a.mat'}{pick}"), CUBE)


def test_brackets_in_a_pattern_are_part_of_the_name_where_they_can_be(tmp_path):
    for folder, planes in (("run [1]", CUBE), ("run 1", CUBE + 1)):
        (tmp_path / folder).mkdir()
        for number, plane in enumerate(planes):
            np.save(tmp_path / folder / f"{number}.npy", plane)
    np.testing.assert_array_equal(phasediv.read(tmp_path / "run [1]/*.npy"), CUBE)
    np.testing.assert_array_equal(phasediv.read(tmp_path / "r*n [1]/*.npy"), CUBE)
    np.testing.assert_array_equal(phasediv.read(tmp_path / "run [1]/[01].npy"), CUBE[:2])


@pytest.mark.parametrize(
    ("typed", "planes", "expected"),
    [
        ("f1.tif f10.tif f11.tif f2.tif", True, "f1.tif f2.tif f10.tif f11.tif"),
        ("f10.tif f11.tif f1.tif f2.tif", False, "f1.tif f2.tif f10.tif f11.tif"),
        ("b1 b10 b2 a1 a10 a2", False, "b1 b2 b10 a1 a2 a10"),
        ("f3 f2 f1", False, None),
        ("evening dawn", False, None),
        ("z-1000 z-500 z0 z500", True, None),
        ("z0.25 z0.5 z0.75", True, None),
    ],
)
def test_a_shells_order_is_undone_and_a_users_is_kept(typed, planes, expected):
    assert in_natural_order(typed.split(), planes) == (expected or typed).split()

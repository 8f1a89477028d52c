"""Atomic writes, and images whose coordinates stay right."""

import errno

import numpy as np
import pytest

from phasediv import InputError
from phasediv.io.atomic import write_files
from phasediv.io.images import Placement, write_image
from phasediv.io.reading import open_cube

fits = pytest.importorskip("astropy.io.fits")
wcs = pytest.importorskip("astropy.wcs")
tifffile = pytest.importorskip("tifffile")


def test_nothing_is_overwritten_unless_asked(tmp_path):
    (tmp_path / "b").write_bytes(b"old")
    files = {tmp_path / "a": b"new", tmp_path / "b": b"new"}
    with pytest.raises(InputError, match="--overwrite"):
        write_files(files)
    assert [path.read_bytes() for path in tmp_path.iterdir()] == [b"old"]
    write_files(files, overwrite=True)
    assert [path.read_bytes() for path in tmp_path.iterdir()] == [b"new", b"new"]


@pytest.mark.parametrize(
    ("failure", "seen"),
    [(OSError(errno.ENOSPC, "disk full"), InputError), (KeyboardInterrupt(), KeyboardInterrupt)],
)
def test_a_failure_part_way_leaves_everything_as_it_was(tmp_path, failure, seen):
    def fail(stream):
        stream.write(b"half")
        raise failure

    (tmp_path / "a").write_bytes(b"old")
    with pytest.raises(seen):
        write_files({tmp_path / "a": b"new", tmp_path / "new" / "deeper" / "b": fail}, overwrite=True)
    assert [path.read_bytes() for path in tmp_path.iterdir()] == [b"old"]


def cut_and_write(source, key, target, image_format, **options):
    with open_cube(source) as cube, target.open("wb") as stream:
        part = cube[key]
        placement = Placement(part.metadata, part.axes)
        write_image(stream, part.load().astype("f4"), image_format, placement=placement, **options)


@pytest.mark.parametrize("hdu_type", [fits.PrimaryHDU, fits.CompImageHDU])
@pytest.mark.parametrize("planes_first", [True, False])
def test_a_region_of_a_fits_cube_keeps_its_sky_coordinates(tmp_path, planes_first, hdu_type):
    sky = wcs.WCS(naxis=3)
    sky.wcs.ctype = ["RA---TAN", "DEC--TAN", "WAVE"]
    sky.wcs.crval, sky.wcs.crpix, sky.wcs.cdelt = [150, 40, 5e-7], [12, 17, 1], [-1e-3, 1e-3, 1e-9]
    sky.wcs.pc = [[0.8, -0.6, 0], [0.6, 0.8, 0], [0, 0, 1]]
    data = np.arange(2 * 40 * 50, dtype=np.uint16).reshape(2, 40, 50)
    key = (1, slice(5, 30), slice(8, 40))
    stored = sky
    if not planes_first:
        stored, data, key = sky.sub([3, 1, 2]), np.ascontiguousarray(data.transpose(1, 2, 0)), (*key[1:], 1)
    header = stored.to_header()
    header["OBJECT"] = "M 13"
    hdu_type(data, header).writeto(tmp_path / "in.fits", checksum=True)

    cut_and_write(tmp_path / "in.fits", key, tmp_path / "out.fits", "fits")
    values, written = fits.getdata(tmp_path / "out.fits", header=True)
    np.testing.assert_array_equal(values, data[key])
    assert written["OBJECT"] == "M 13" and "CHECKSUM" not in written and "CTYPE3" not in written
    found = wcs.WCS(written).wcs_pix2world([[0, 0], [20, 10]], 0)
    np.testing.assert_allclose(found, sky.celestial.wcs_pix2world([[8, 5], [28, 15]], 0), atol=1e-9)


@pytest.mark.parametrize(
    "options",
    [
        {"imagej": True, "resolution": (4, 2), "metadata": {"unit": "um"}},
        {"ome": True, "metadata": {"PhysicalSizeX": 0.25, "PhysicalSizeY": 0.5}},
    ],
    ids=["imagej", "ome"],
)
def test_a_region_of_a_tiff_keeps_its_pixel_size_and_origin(tmp_path, options):
    tifffile.imwrite(tmp_path / "in.tif", np.ones((40, 50), np.uint16), **options)
    cut_and_write(tmp_path / "in.tif", (slice(5, 30), slice(8, 40)), tmp_path / "out.tif", "tiff")
    with tifffile.TiffFile(tmp_path / "out.tif") as tiff:
        assert tiff.pages.first.resolution == (4, 2)
        assert [tiff.imagej_metadata[key] for key in ("unit", "xorigin", "yorigin")] == ["um", -8, -5]


def test_a_file_name_stays_text_in_a_fits_header(tmp_path):
    np.save(tmp_path / "in.npy", np.ones((4, 5)))
    name = "Å's\nEND" + " " * 77 + "BSCALE  = 5"
    cut_and_write(tmp_path / "in.npy", slice(None), tmp_path / "out.fits", "fits", notes=[name])
    with fits.open(tmp_path / "out.fits") as hdus:
        hdus.verify("exception")
        assert hdus[0].data.max() == 1
        assert hdus[0].header["HISTORY"][0].startswith(r"\xc5's\nEND")

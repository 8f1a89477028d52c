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


def rewritten(tmp_path, hdus, key=slice(None), pick=""):
    """The header of a part of a FITS file, which Astropy must accept."""
    fits.HDUList(hdus).writeto(tmp_path / "in.fits", overwrite=True)
    cut_and_write(f"{tmp_path / 'in.fits'}{pick}", key, tmp_path / "out.fits", "fits")
    with fits.open(tmp_path / "out.fits") as written:
        written.verify("exception")
        wcs.WCS(written[0].header, written, fix=False).wcs_pix2world([[0, 0]], 0)
        return written[0].header


@pytest.mark.parametrize("inherit", [True, False])
def test_an_extension_passes_on_what_it_inherits(tmp_path, inherit):
    primary = fits.PrimaryHDU(header=fits.Header({"DATE-OBS": "2024-05-06", "OBJECT": "field"}))
    image = fits.ImageHDU(np.ones((4, 5)), fits.Header({"INHERIT": inherit, "OBJECT": "star"}))
    header = rewritten(tmp_path, [primary, image])
    assert header["OBJECT"] == "star" and ("DATE-OBS" in header) == inherit


def test_coordinates_that_cannot_be_carried_over_are_left_out(tmp_path):
    tabled = {"CTYPE1": "HPLN-TAB", "CTYPE2": "HPLT-TAB", "PS1_0": "WCS-TAB", "PS2_0": "WCS-TAB", "PV1_3": 1}
    plain = {"CTYPE1A": "X", "CTYPE2A": "Y", "CRPIX1A": 3.0}
    header = rewritten(tmp_path, [fits.PrimaryHDU(np.ones((4, 5)), fits.Header(tabled | plain))])
    assert "TAB" not in repr(header) and plain.keys() <= set(header)
    slit = fits.Header({"CTYPE1": "WAVE", "CTYPE2": "HPLT-TAN", "CTYPE3": "HPLN-TAN"})
    assert "CTYPE2" not in rewritten(tmp_path, [fits.PrimaryHDU(np.ones((3, 4, 5)), slit)], 1)


def test_sections_stay_only_while_they_are_true(tmp_path):
    image = fits.PrimaryHDU(np.ones((2, 40, 50)), fits.Header({"DATASEC": "[3:48,1:40]", "SECTOR": "north"}))
    assert rewritten(tmp_path, [image], 0)["DATASEC"] == "[3:48,1:40]"
    header = rewritten(tmp_path, [image], (0, slice(0, 20)))
    assert "DATASEC" not in header and header["SECTOR"] == "north"

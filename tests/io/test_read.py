"""Every format gives back the array that its own library wrote, whole or in parts."""

import gzip
import struct
import subprocess
import sys
import zlib

import numpy as np
import pytest
import scipy.io

import phasediv
from phasediv import InputError
from phasediv.io.layout import Layout, open_channels
from phasediv.io.reading import open_cube

fits = pytest.importorskip("astropy.io.fits")
h5py = pytest.importorskip("h5py")
imagecodecs = pytest.importorskip("imagecodecs")
tifffile = pytest.importorskip("tifffile")

CUBE = np.random.default_rng(0).integers(0, 60_000, (3, 10, 11)).astype(np.uint16)
FOUR = np.random.default_rng(1).integers(0, 60_000, (2, 3, 10, 11)).astype(np.uint16)


def write_hdf5(path, array, **options):
    with h5py.File(path, "w") as file:
        file.create_dataset("run/frames", data=array, **options)
        file["exposure"] = 0.1


def write_mat73(path, array):
    with h5py.File(path, "w", userblock_size=512) as file:
        file.create_dataset("imgs", data=array.T).attrs["MATLAB_class"] = np.bytes_(array.dtype.name)
        file.create_dataset("notes", data=np.ones((4, 5), "u2")).attrs["MATLAB_class"] = np.bytes_("char")
    with path.open("r+b") as stream:
        stream.write(b"MATLAB 7.3 MAT-file".ljust(124) + b"\x00\x02IM")


def write_envi(path, array, interleave="bsq", order=0, extra=""):
    stored = array.transpose({"bsq": (2, 0, 1), "bil": (0, 2, 1), "bip": (0, 1, 2)}[interleave])
    path.with_suffix(".raw").write_bytes(b"skip" + stored.astype("<>"[order] + "u2").tobytes())
    lines, samples, bands = array.shape
    path.write_text(
        f"ENVI\nsamples = {samples}\nlines = {lines}\nbands = {bands}\nheader offset = 4\n"
        f"data type = 12\ninterleave = {interleave}\nbyte order = {order}\n{extra}",
        encoding="utf-8",
    )


def write_gzipped_fits(path, array):
    fits.writeto(path.with_suffix(""), array)
    path.write_bytes(gzip.compress(path.with_suffix("").read_bytes()))


WRITERS = {
    "unsigned.fits": fits.writeto,
    "FLOAT.FIT": lambda path, array: fits.writeto(path, array.astype("f4")),
    "rice.fits.fz": lambda path, array: fits.CompImageHDU(array).writeto(path),
    "zipped.fits.gz": write_gzipped_fits,
    "planes.tif": lambda path, array: tifffile.imwrite(path, array, photometric="minisblack"),
    "big_endian.tiff": lambda path, array: tifffile.imwrite(
        path, array, photometric="minisblack", byteorder=">"
    ),
    "samples.tif": lambda path, array: tifffile.imwrite(
        path, array, photometric="rgb", planarconfig="separate"
    ),
    "lzw.tif": lambda path, array: tifffile.imwrite(path, array, photometric="minisblack", compression="lzw"),
    "imagej.tif": lambda path, array: tifffile.imwrite(path, array, imagej=True),
    "stack.ome.tif": lambda path, array: tifffile.imwrite(
        path, array, photometric="minisblack", compression="zlib"
    ),
    "five.mat": lambda path, array: scipy.io.savemat(path, {"imgs": array, "gain": 2.0, "who": "me"}),
    "seven_three.mat": write_mat73,
    "plain.h5": write_hdf5,
    "chunked.hdf5": lambda path, array: write_hdf5(path, array.astype(">u2"), compression="gzip"),
    "c.npy": np.save,
    "fortran.npy": lambda path, array: np.save(path, np.asfortranarray(array)),
    "packed.npz": lambda path, array: np.savez_compressed(path, frames=array, exposure=0.1),
    "fortran.npz": lambda path, array: np.savez(path, frames=np.asfortranarray(array)),
}


@pytest.mark.parametrize("array", [CUBE, FOUR, CUBE[0]], ids=["3d", "4d", "2d"])
@pytest.mark.parametrize("name", WRITERS)
def test_a_file_reads_back_whole_and_in_parts(tmp_path, name, array):
    if name == "samples.tif" and array.ndim == 2:
        pytest.skip("one plane has no samples")
    WRITERS[name](tmp_path / name, array)
    values = phasediv.read(tmp_path / name)
    assert values.dtype.isnative and values.flags.writeable
    np.testing.assert_array_equal(values, array)
    keys = [
        1,
        slice(1, 2),
        (slice(None), slice(2, 3)),
        (1, 2),
        (slice(0, 2),) * array.ndim,
        (-1,) * array.ndim,
    ]
    with open_cube(tmp_path / name) as cube:
        assert cube.dtype == values.dtype
        for key in keys:
            np.testing.assert_array_equal(cube[key].load(), array[key])
        order = np.roll(range(array.ndim), 1)
        np.testing.assert_array_equal(cube.transposed(order)[1:][2].load(), array.transpose(order)[3])


@pytest.mark.parametrize("order", [0, 1])
@pytest.mark.parametrize("interleave", ["bsq", "bil", "bip"])
def test_envi_gives_rows_columns_bands_in_every_interleave(tmp_path, interleave, order):
    write_envi(tmp_path / "cube.hdr", CUBE, interleave, order)
    for name in ("cube.hdr", "cube.raw"):
        np.testing.assert_array_equal(phasediv.read(tmp_path / name), CUBE)


def test_an_envi_header_saved_on_windows_reads_like_a_clean_one(tmp_path):
    path = tmp_path / "cube.hdr"
    listed = ",\n".join(str(0.4 + band / 100) for band in range(11))
    write_envi(path, CUBE, extra=f"Wavelength\xa0Units = µm\nwavelength = {{\n{listed},\n}}\n")
    path.write_bytes(path.read_text("utf-8").replace("bsq", "BSQ").replace("\n", "\r\n").encode("utf-8-sig"))
    with open_cube(path) as cube:
        np.testing.assert_array_equal(cube.load(), CUBE)
        values, unit = cube.metadata.wavelengths()
    assert unit == "μm" and values[10] == pytest.approx(0.5)


def test_the_envi_ignore_value_becomes_nan(tmp_path):
    write_envi(tmp_path / "cube.hdr", CUBE, extra=f"data ignore value = {CUBE[1, 2, 3]}\n")
    np.testing.assert_array_equal(np.isnan(phasediv.read(tmp_path / "cube.hdr")), CUBE[1, 2, 3] == CUBE)


@pytest.mark.parametrize("hdu_type", [fits.PrimaryHDU, fits.CompImageHDU])
@pytest.mark.parametrize(("scale", "zero"), [(0.5, 100.0), (1, 32768), (1, 0)])
def test_fits_gives_physical_values_in_chunks(tmp_path, hdu_type, scale, zero):
    stored = np.arange(-150, 180, dtype=np.int16).reshape(3, 10, 11)
    hdu = hdu_type(stored.copy())
    hdu.header.update(BSCALE=scale, BZERO=zero, BLANK=7)
    hdu.writeto(tmp_path / "scaled.fits")
    expected = np.where(stored == 7, np.nan, stored * float(scale) + zero)
    with open_cube(tmp_path / "scaled.fits") as cube:
        assert cube.dtype.kind == "f"
        np.testing.assert_array_equal([cube[index].load() for index in range(3)], expected)
        np.testing.assert_array_equal(cube[:, 3:6, 2:].load(), expected[:, 3:6, 2:])


@pytest.mark.parametrize("dtype", [np.uint8, np.uint16])
def test_png_keeps_its_depth_and_a_grey_one_is_one_plane(tmp_path, dtype):
    grey, colour = CUBE[0].astype(dtype), np.ascontiguousarray(CUBE.transpose(1, 2, 0)).astype(dtype)
    opaque = np.full_like(grey, np.iinfo(dtype).max)
    for saved, expected in [(grey, grey), (np.dstack([grey] * 3 + [opaque]), grey), (colour, colour)]:
        (tmp_path / "image.png").write_bytes(imagecodecs.png_encode(saved))
        np.testing.assert_array_equal(phasediv.read(tmp_path / "image.png"), expected)


@pytest.mark.parametrize("dtype", ["u1", "i1", "u2", "u4", "u8"])
def test_fits_integers_keep_their_whole_range(tmp_path, dtype):
    span = np.iinfo(dtype)
    values = np.array([[span.min, span.min + 1, span.max // 2], [span.max // 2 + 1, 1, span.max]], dtype)
    fits.writeto(tmp_path / "a.fits", values)
    np.testing.assert_array_equal(phasediv.read(tmp_path / "a.fits"), values, strict=True)


def test_declared_tiff_axes_are_kept(tmp_path):
    tifffile.imwrite(tmp_path / "a.tif", FOUR, imagej=True, metadata={"axes": "TZYX"})
    with open_cube(tmp_path / "a.tif") as cube:
        assert [axis.name for axis in cube.axes] == ["time", "z", "row", "column"]
        assert cube.find_axis("Z", "--channel-axis") == 1


def test_several_arrays_are_listed_and_can_be_picked(tmp_path):
    arrays = {"sharp": CUBE[0], "blurred": CUBE[1]}
    scipy.io.savemat(tmp_path / "a.mat", arrays)
    np.savez(tmp_path / "a.npz", **arrays)
    with h5py.File(tmp_path / "a.h5", "w") as file:
        file.update(arrays)
    extensions = [fits.ImageHDU(array, name=name) for name, array in arrays.items()]
    fits.HDUList([fits.PrimaryHDU(), *extensions]).writeto(tmp_path / "a.fits")
    for name in ("a.mat", "a.npz", "a.h5", "a.fits"):
        with pytest.raises(InputError, match=rf"several arrays: .*\(10 × 11\), .*pick one as .*{name}:\w+"):
            phasediv.read(tmp_path / name)
        with pytest.raises(InputError, match="has no array 'absent'"):
            phasediv.read(f"{tmp_path / name}:absent")
        np.testing.assert_array_equal(phasediv.read(f"{tmp_path / name}:blurred"), CUBE[1])
    np.testing.assert_array_equal(phasediv.read(f"{tmp_path / 'a.fits'}:2"), CUBE[1])


def write_struct(path, version, fields):
    if version == 5:
        scipy.io.savemat(path, {"data": fields, "gain": 2.0}, do_compression=True)
        return

    def add(parent, name, value):
        if isinstance(value, dict):
            parent.create_group(name).attrs["MATLAB_class"] = np.bytes_("struct")
            for field, inner in value.items():
                add(parent[name], field, inner)
        else:
            parent[name] = np.atleast_2d(value).T

    write_mat73(path, np.ones((1, 1)))
    with h5py.File(path, "r+") as file:
        add(file, "data", fields)


@pytest.mark.parametrize("version", [5, 7.3])
def test_arrays_inside_matlab_structs(tmp_path, version):
    path = tmp_path / "a.mat"
    write_struct(path, version, {"imgs": CUBE, "wavelengths": np.arange(11.0)})
    for name in (path, f"{path}:data.imgs"):
        assert phasediv.read(name).dtype == CUBE.dtype
        np.testing.assert_array_equal(phasediv.read(name), CUBE)
    with open_cube(path) as cube:
        np.testing.assert_array_equal(cube.metadata.wavelengths().values, np.arange(11))
    write_struct(path, version, {"imgs": CUBE, "camera": {"dark": CUBE[0] / 2}, "pupil": CUBE[0] * 1j})
    np.testing.assert_array_equal(phasediv.read(f"{path}:data.camera.dark"), CUBE[0] / 2)
    for pick in ("", ":data", ":data.absent"):
        with pytest.raises(InputError, match=r"data\.camera\.dark \(10 × 11\).*a\.mat:data\.imgs"):
            phasediv.read(f"{path}{pick}")
    with pytest.raises(InputError, match="complex"):
        phasediv.read(f"{path}:data.pupil")


def test_matlab_cells_are_refused_with_a_way_out(tmp_path):
    scipy.io.savemat(tmp_path / "a.mat", {"cells": np.array([CUBE, CUBE[0]], object)})
    with pytest.raises(InputError, match="variable of its own"):
        phasediv.read(tmp_path / "a.mat")


def write_ome_set(folder):
    """Three files of a plane each, with the same description of the whole in all of them."""
    ids = [f"urn:uuid:00000000-0000-4000-8000-00000000000{z}" for z in range(3)]
    planes = "".join(
        f'<TiffData FirstZ="{z}" IFD="0" PlaneCount="1">'
        f'<UUID FileName="z{z}.ome.tif">{ids[z]}</UUID></TiffData>'
        for z in range(3)
    )
    for z, plane in enumerate(CUBE):
        description = (
            '<?xml version="1.0" encoding="UTF-8"?>'
            f'<OME xmlns="http://www.openmicroscopy.org/Schemas/OME/2016-06" UUID="{ids[z]}">'
            '<Image ID="Image:0"><Pixels ID="Pixels:0" DimensionOrder="XYZCT" Type="uint16" SizeX="11" '
            'SizeY="10" SizeZ="3" SizeC="1" SizeT="1" PhysicalSizeX="0.13">'
            f'<Channel ID="Channel:0:0" SamplesPerPixel="1"/>{planes}</Pixels></Image></OME>'
        )
        tifffile.imwrite(folder / f"z{z}.ome.tif", plane, description=description, metadata=None)


@pytest.mark.parametrize("name", ["z0.ome.tif", "z2.ome.tif", "z*.ome.tif", "."])
def test_an_ome_set_reads_as_one_stack_from_any_of_its_files(tmp_path, name):
    write_ome_set(tmp_path)
    np.testing.assert_array_equal(phasediv.read(tmp_path / name), CUBE)
    with open_cube(tmp_path / name) as cube:
        assert cube.axes[0].name == "z" and cube.metadata.grid.step == (0.13, 0.13)
        np.testing.assert_array_equal(cube[1:, 2:5].load(), CUBE[1:, 2:5])
        np.testing.assert_array_equal(cube[1].load(), CUBE[1])


def test_an_ome_set_listed_by_a_shell_is_not_repeated(tmp_path, recwarn):
    write_ome_set(tmp_path)
    names = sorted(map(str, tmp_path.iterdir()))
    with open_cube(*names) as cube, open_channels(names, Layout()) as channels:
        assert cube.shape == CUBE.shape
        np.testing.assert_array_equal([channel.load() for channel in channels], CUBE[:, None])
    assert not recwarn


def test_an_ome_set_that_lacks_a_file_is_refused(tmp_path, capfd):
    write_ome_set(tmp_path)
    (tmp_path / "z1.ome.tif").unlink()
    with pytest.raises(InputError, match=r"z1\.ome\.tif"):
        phasediv.read(tmp_path / "z0.ome.tif")
    assert capfd.readouterr() == ("", "")


def test_a_folder_or_a_pattern_is_a_stack_in_natural_order(tmp_path):
    for number, plane in zip((2, 9, 10), CUBE, strict=True):
        np.save(tmp_path / f"frame{number}.npy", plane)
    (tmp_path / "notes.txt").write_text("cloudy")
    (tmp_path / "._frame2.npy").write_text("left by macOS")
    np.testing.assert_array_equal(phasediv.read(tmp_path), CUBE)
    np.testing.assert_array_equal(phasediv.read(tmp_path / "frame*.npy"), CUBE)
    np.save(tmp_path / "frame11.npy", CUBE[0].T)
    with pytest.raises(InputError, match=r"differ in shape: .*10 × 11 .*frame11.npy is 11 × 10"):
        phasediv.read(tmp_path)


def test_a_name_with_a_colon_or_brackets_is_just_a_name(tmp_path):
    np.savez(tmp_path / "12:30 [a].npz", one=CUBE, two=CUBE + 1)
    np.testing.assert_array_equal(phasediv.read(f"{tmp_path}/12:30 [a].npz:two"), CUBE + 1)


@pytest.mark.parametrize("name", WRITERS)
def test_a_file_cut_short_is_refused_with_both_sizes(tmp_path, name):
    path = tmp_path / name
    WRITERS[name](path, np.random.default_rng(2).integers(0, 60_000, (3, 100, 110)).astype(np.uint16))
    kept = path.stat().st_size * 3 // 5
    path.write_bytes(path.read_bytes()[:kept])
    zipped = name.endswith((".gz", ".npz"))  # These keep their sizes at the end, which is lost.
    with pytest.raises(InputError, match=name if zipped else rf"needs [\d,]+ bytes and it has {kept:,}"):
        phasediv.read(path)


def test_a_short_envi_or_png_file_is_refused_with_both_sizes(tmp_path):
    write_envi(tmp_path / "cube.hdr", CUBE)
    (tmp_path / "cube.raw").write_bytes(bytes(100))
    with pytest.raises(InputError, match="needs 664 bytes and it has 100"):
        phasediv.read(tmp_path / "cube.hdr")
    (tmp_path / "a.png").write_bytes(imagecodecs.png_encode(CUBE[0])[:100])
    with pytest.raises(InputError, match=r"needs \d+ bytes and it has 100"):
        phasediv.read(tmp_path / "a.png")


@pytest.mark.parametrize("suffix", ["fits", "tif", "mat", "h5", "hdr", "npy", "npz", "png", "docx"])
@pytest.mark.parametrize("content", [b"", b"not an image at all\n" * 50], ids=["empty", "text"])
def test_a_file_of_the_wrong_kind_gets_one_line_and_prints_nothing(tmp_path, capfd, recwarn, suffix, content):
    (tmp_path / f"wrong.{suffix}").write_bytes(content)
    with pytest.raises(InputError, match=rf"^[^\n]*wrong\.{suffix}[^\n]*$"):
        phasediv.read(tmp_path / f"wrong.{suffix}")
    assert capfd.readouterr() == ("", "") and not recwarn.list


def test_a_size_that_a_header_merely_claims_is_refused(tmp_path):
    def claim(shape):
        with h5py.File(tmp_path / "huge.h5", "w") as file:
            file.create_dataset("x", shape, "f8", chunks=True)
        return tmp_path / "huge.h5"

    with pytest.raises(InputError, match="limit is 16,384 pixels a side"):
        phasediv.read(claim((100_000, 100_000)))
    with pytest.raises(InputError, match="values a file"):
        phasediv.read(claim((16_000,) * 4))
    with pytest.raises(InputError, match=r"needs 8,192.0 GB"):
        phasediv.read(claim((4000, 16_000, 16_000)))
    cards = {"SIMPLE": True, "BITPIX": 16, "NAXIS": 2, "NAXIS1": 10**6, "NAXIS2": 10**6}
    fits.Header(cards).tofile(tmp_path / "huge.fits")
    with pytest.raises(InputError, match="needs 2,000,000,002,880 bytes and it has 2,880"):
        phasediv.read(tmp_path / "huge.fits")
    header = b"IHDR" + struct.pack(">IIBBBBB", 90_000, 90_000, 8, 0, 0, 0, 0)
    png = b"\x89PNG\r\n\x1a\n" + struct.pack(">I", 13) + header + struct.pack(">I", zlib.crc32(header))
    (tmp_path / "huge.png").write_bytes(png)
    with pytest.raises(InputError, match="90,000 × 90,000"):
        phasediv.read(tmp_path / "huge.png")


def test_pickles_and_complex_values_are_refused(tmp_path):
    np.save(tmp_path / "objects.npy", np.array([{}, {}]), allow_pickle=True)
    np.save(tmp_path / "complex.npy", CUBE * 1j)
    with pytest.raises(InputError, match="not numbers"):
        phasediv.read(tmp_path / "objects.npy")
    with pytest.raises(InputError, match="complex"):
        phasediv.read(tmp_path / "complex.npy")


def test_heavy_libraries_load_only_for_their_format(tmp_path):
    np.save(tmp_path / "a.npy", CUBE)
    heavy = {"astropy", "h5py", "tifffile", "scipy", "spectral", "imagecodecs", "matplotlib", "llvmlite"}
    script = f"import sys, phasediv; phasediv.read(sys.argv[1]); print(sorted({heavy} & set(sys.modules)))"
    output = subprocess.run(
        [sys.executable, "-c", script, tmp_path / "a.npy"], capture_output=True, text=True
    )
    assert output.stdout == "[]\n"

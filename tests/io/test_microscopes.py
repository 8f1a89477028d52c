"""Microscopes' and planetary cameras' files: their pixels, their series and the optics that they state."""

import sys

import numpy as np
import pytest
import tifffile
from astropy.io import fits
from pylibCZIrw import czi
from support import microscopes
from support.microscopes import write_czi, write_lif, write_nd2, write_ser, write_zarr

import phasediv
from phasediv import InputError, Optics
from phasediv.io.reading import open_cube

STACK = np.random.default_rng(0).integers(0, 4000, (2, 3, 18, 20)).astype(np.uint16)
MICROSCOPE = {"wavelength": "520 nm", "na": 0.85, "pixel": "130 nm"}
# name: (writer, what the format leaves to the user)
FILES = {
    "a.nd2": (write_nd2, ()),
    "a.czi": (write_czi, ("wavelength", "na")),
    "a.lif": (write_lif, ()),
    "a.dv": (microscopes.write_dv, ("na",)),
    "priism.mrc": (microscopes.write_dv, ("na",)),
    "old.ome.zarr": (write_zarr, ("wavelength", "na")),
    "new.zarr": (lambda path, stack: write_zarr(path, stack, version=3), ("wavelength", "na")),
    "a.ome.tif": (microscopes.write_ome_tiff, ()),
}


def order_in(name):
    return (1, 0, 2, 3) if name.endswith(".nd2") else (0, 1, 2, 3)


def stated(path):
    return {(each.key, each.value) for each in phasediv.read_optics(path)}


@pytest.mark.parametrize("name", FILES)
def test_a_stack_reads_whole_and_in_parts(tmp_path, name, capfd, recwarn):
    FILES[name][0](tmp_path / name, STACK)
    recwarn.clear()
    values = phasediv.read(tmp_path / name)
    np.testing.assert_array_equal(values, STACK.transpose(order_in(name)), strict=True)
    with open_cube(tmp_path / name) as opened:
        cube = opened.transposed(order_in(name))
        assert [axis.name for axis in cube.axes] == ["channel", "z", "row", "column"]
        parts = [cube[1, 1:, 3:9, 5:].view(), cube[:, 2, 4].load()]
    np.testing.assert_array_equal(parts[0], STACK[1, 1:, 3:9, 5:])
    np.testing.assert_array_equal(parts[1], STACK[:, 2, 4])
    assert values.flags.writeable and capfd.readouterr() == ("", "") and not recwarn.list


@pytest.mark.parametrize("name", FILES)
def test_the_optics_come_from_the_file(tmp_path, name):
    write, lacking = FILES[name]
    write(tmp_path / name, STACK)
    found = phasediv.read_measurement(
        tmp_path / name, select={"channel": 0}, **{key: MICROSCOPE[key] for key in lacking}
    )
    assert found.optics == Optics.microscope(**MICROSCOPE) and not found.disagreements
    assert found.diversity.labels == ("-300 nm", "0 nm", "300 nm")
    assert {each.key for each in found.taken} - {"index"} == {*MICROSCOPE, "focus_step"} - {*lacking}
    np.testing.assert_array_equal(found.images, STACK[0])


def test_an_mrc_volume(tmp_path):
    microscopes.write_mrc(tmp_path / "a.mrc", STACK)
    np.testing.assert_array_equal(phasediv.read(tmp_path / "a.mrc"), STACK[0], strict=True)
    assert stated(tmp_path / "a.mrc") == {("pixel", "130 nm"), ("focus_step", "300 nm")}


def test_each_fluorescence_channel_has_its_own_wavelength(tmp_path):
    write_nd2(path := tmp_path / "a.nd2", STACK)
    red = phasediv.read_measurement(path, select={"c": 1})
    assert red.optics.wavelength == 610e-9 and (red.images == STACK[1]).all()
    for options, words in [
        ({}, "--select channel=0"),
        ({"channel_axis": "z"}, "520 nm .* and 610 nm .* --select one channel"),
        ({"select": {"channel": 2}}, "indices count from 0"),
        ({"select": {"time": 0}}, "has no axis 'time'"),
        ({"select": {"z": 0}, "wavelength": "520 nm"}, "give the diversity"),
        ({"nm": 520}, "no setting nm"),
    ]:
        with pytest.raises(InputError, match=words):
            phasediv.read_measurement(path, **options)


def test_a_dark_is_taken_in_the_selected_channel(tmp_path):
    write_nd2(tmp_path / "a.nd2", STACK)
    write_nd2(tmp_path / "dark.nd2", STACK // 10)
    red = phasediv.read_measurement(tmp_path / "a.nd2", select={"c": 1}, dark=tmp_path / "dark.nd2")
    np.testing.assert_allclose(red.images, STACK[1] - (STACK[1] // 10).mean(axis=0), atol=1e-3)


def test_settings_win_and_a_disagreement_is_pointed_out(tmp_path):
    write_nd2(path := tmp_path / "a.nd2", STACK[:1])
    found = phasediv.read_measurement(path, na=0.8, wavelength="0.5201 um", focus_step="-0.3 um")
    assert found.optics.na == 0.8 and found.diversity.labels[0] == "0.3 um"
    assert found.disagreements == ["--na 0.8 is used, but the file says 0.85 (ND2 objective)"]
    assert not phasediv.read_measurement(path, pixel="6.5 um", magnification=50).disagreements
    assert "come to 2.353" in phasediv.read_measurement(path, sampling=2).disagreements[0]
    with pytest.raises(InputError, match="also need --pixel"):
        phasediv.read_measurement(path, magnification=50)
    with pytest.raises(InputError, match=r"below the limit of 0.5.*took pixel 130 nm from ND2"):
        phasediv.read_measurement(path, wavelength="100 nm")


def test_a_name_or_a_number_picks_a_series(tmp_path):
    write_nd2(tmp_path / "a.nd2", np.stack([STACK, STACK + 1]), positions=("left", "right"))
    write_lif(tmp_path / "a.lif", STACK, names=("left", "right"))
    write_czi(tmp_path / "a.czi", STACK, scenes=2)
    for number in range(2):
        write_zarr(tmp_path / "a.zarr", STACK + number, inside=f"A/{number}")
    picks = {"a.nd2": ("1", "right"), "a.lif": ("1", "right"), "a.czi": ("1",), "a.zarr": ("A/1",)}
    for name, names in picks.items():
        with pytest.raises(InputError, match=f"several arrays: .*{names[-1]} .*pick one"):
            phasediv.read(tmp_path / name)
        for pick in names:
            values = phasediv.read(f"{tmp_path / name}:{pick}")
            np.testing.assert_array_equal(values.transpose(order_in(name)), STACK + 1)
    np.testing.assert_array_equal(phasediv.read(tmp_path / "a.zarr/A/1"), STACK + 1)


def test_planes_that_were_never_recorded_are_not_zeros(tmp_path):
    write_nd2(tmp_path / "a.nd2", STACK, recorded=2)
    write_czi(tmp_path / "a.czi", STACK, without=[(1, 2)])
    for name, words in (("a.nd2", "holds 2 of its 3 frames"), ("a.czi", "lacks the plane at T 0, C 1, Z 2")):
        with pytest.raises(InputError, match=words):
            phasediv.read(tmp_path / name)
        with open_cube(tmp_path / name) as cube:
            np.testing.assert_array_equal(cube.transposed(order_in(name))[:, :2].load(), STACK[:, :2])


@pytest.mark.parametrize("name", ["a.nd2", "a.czi", "a.lif", "a.dv", "a.mrc", "a.ser"])
@pytest.mark.parametrize("kept", [0.7, 0.01])
def test_a_file_cut_short_gets_one_line(tmp_path, name, kept, capfd):
    others = {"a.mrc": microscopes.write_mrc, "a.ser": lambda path, stack: write_ser(path, stack[0])}
    (others.get(name) or FILES[name][0])(path := tmp_path / name, np.tile(STACK, (4, 4)))
    path.write_bytes(path.read_bytes()[: int(kept * path.stat().st_size)])
    with pytest.raises(InputError, match=rf"^[^\n]*{name}[^\n]*$"):
        phasediv.read(path)
    assert capfd.readouterr() == ("", "")


@pytest.mark.parametrize("name", ["a.nd2", "a.czi", "a.lif", "a.dv", "a.zarr"])
def test_without_the_extra_the_message_says_what_to_install(tmp_path, monkeypatch, name):
    (tmp_path / name).write_bytes(b"anything")
    for module in ("nd2", "czi", "lif", "zarr"):
        monkeypatch.delitem(sys.modules, f"phasediv.io.formats.{module}", raising=False)
    for library in ("nd2", "pylibCZIrw", "liffile", "mrc", "zarr"):
        monkeypatch.setitem(sys.modules, library, None)
    with pytest.raises(InputError, match=r"pip install '\.\[microscopy\]'"):
        phasediv.read(tmp_path / name)


@pytest.mark.parametrize("flag", [0, 1])
@pytest.mark.parametrize("dtype", ["u1", "<u2", ">u2"])
@pytest.mark.parametrize("level", [200, 40_000])
def test_ser_whichever_way_its_recorder_uses_the_flag(tmp_path, dtype, flag, level):
    frames = np.random.default_rng(0).poisson(level, (3, 18, 20)).astype(dtype)
    if dtype == ">u2" and level < 256 and not flag:
        frames = frames + np.uint16(
            50
        )  # One byte alone would be the same file as bright little-endian values.
    write_ser(tmp_path / "a.ser", frames.astype(dtype), flag=flag)
    np.testing.assert_array_equal(phasediv.read(tmp_path / "a.ser"), frames)


def test_colour_is_solved_on_one_colour_and_raw_bayer_is_named(tmp_path):
    pair = {"sampling": 2, "defocus": [0, 1]}
    write_ser(tmp_path / "bgr.ser", np.moveaxis(STACK[:, ::-1], 1, -1), colour=101)
    np.testing.assert_array_equal(phasediv.read(tmp_path / "bgr.ser"), np.moveaxis(STACK, 1, -1))
    red = phasediv.read_measurement(tmp_path / "bgr.ser", select={"colour": 0}, **pair)
    np.testing.assert_array_equal(red.images, STACK[:, 0])
    write_ser(tmp_path / "raw.ser", STACK[:, 0], colour=8)
    fits.writeto(tmp_path / "raw.fits", STACK[:, 0], fits.Header({"BAYERPAT": "RGGB"}))
    for name in ("raw.ser", "raw.fits"):
        with pytest.raises(InputError, match=r"raw Bayer frame \(RGGB\)"):
            phasediv.read_measurement(tmp_path / name, **pair)


def test_a_colour_czi_is_red_green_blue(tmp_path):
    colours = np.moveaxis(STACK[0], 0, -1)
    with czi.create_czi(str(tmp_path / "a.czi")) as file:
        file.write(colours[..., ::-1].copy())
    with open_cube(tmp_path / "a.czi") as cube:
        np.testing.assert_array_equal(cube.load(), colours)
        np.testing.assert_array_equal(cube[2:, :, 0].load(), colours[2:, :, 0])


def test_a_czi_states_its_objective_and_emission(tmp_path, monkeypatch):
    write_czi(tmp_path / "a.czi", STACK)
    xml = """<ImageDocument><Metadata><Information><Image><Dimensions><Channels>
        <Channel/><Channel><EmissionWavelength>610</EmissionWavelength></Channel></Channels></Dimensions>
        <ObjectiveSettings><ObjectiveRef Id="B"/></ObjectiveSettings></Image><Instrument><Objectives>
        <Objective Id="A"><LensNA>0.3</LensNA></Objective>
        <Objective Id="B"><LensNA>1.2</LensNA><Immersion>Water</Immersion></Objective>
        </Objectives></Instrument></Information></Metadata></ImageDocument>"""
    monkeypatch.setattr("pylibCZIrw.czi.CziReader.raw_metadata", xml)
    assert stated(tmp_path / "a.czi") == {("wavelength", "610 nm"), ("na", "1.2"), ("index", "1.333")}


@pytest.mark.parametrize(
    ("options", "expected"),
    [
        ({"resolution": (8, 8), "metadata": {"unit": "micron", "spacing": 0.3}}, {"125 nm", "300 nm"}),
        ({"resolution": (8, 8), "metadata": {"unit": "\\u00B5m"}}, {"125 nm"}),
        ({"resolution": (1, 1), "metadata": {"unit": "pixel", "spacing": 1}}, set()),
        ({"resolution": (300, 300), "metadata": {"unit": "inch"}}, set()),
        ({"resolution": (1, 1)}, set()),
        ({"imagej": False, "resolution": (1e5, 1e5), "resolutionunit": "centimeter"}, set()),
        ({"imagej": False, "ome": True, "metadata": {"PhysicalSizeX": 1.0}}, set()),
        (
            {"imagej": False, "ome": True, "metadata": {"PhysicalSizeX": 1, "PhysicalSizeXUnit": "µm"}},
            {"1000 nm"},
        ),
    ],
)
def test_a_tiff_states_its_calibration_and_a_placeholder_is_none(tmp_path, options, expected):
    tifffile.imwrite(tmp_path / "a.tif", STACK[:, 0], **{"imagej": True} | options)
    assert {value for _, value in stated(tmp_path / "a.tif")} == expected


def test_pixels_that_are_not_square_are_not_taken(tmp_path):
    tifffile.imwrite(tmp_path / "a.tif", STACK[:, 0], imagej=True, resolution=(8, 4), metadata={"unit": "um"})
    with pytest.raises(InputError, match=r"also need --pixel; the file says 250 nm .* and 125 nm"):
        phasediv.read_measurement(tmp_path / "a.tif", na=0.85, wavelength="520 nm", defocus=[0, 1])


SKY = {"CTYPE1": "RA---TAN", "CTYPE2": "DEC--TAN"}
STEP = 0.05 / 3600


@pytest.mark.parametrize(
    ("cards", "expected"),
    [
        ({"CDELT1": 0.05, "CDELT2": 0.05, "CUNIT1": "arcsec", "CUNIT2": "arcsec"}, "0.05 arcsec"),
        (SKY | {"CDELT1": -STEP, "CDELT2": STEP}, "0.05 arcsec"),
        (
            SKY | {"CD1_1": 0.6 * STEP, "CD1_2": 0.8 * STEP, "CD2_1": -0.8 * STEP, "CD2_2": 0.6 * STEP},
            "0.05 arcsec",
        ),
        (SKY | {"CDELT1": 1.0, "CDELT2": 1.0, "PC1_1": STEP, "PC2_2": STEP}, "0.05 arcsec"),
        (SKY | {"PIXSCALE": (50.0, "[mas]")}, "0.05 arcsec"),
        ({"XPIXSZ": 2.9, "FOCALLEN": 5000.0}, "0.1196336 arcsec"),
        (SKY | {"CDELT1": 1.0, "CDELT2": 1.0}, None),
        ({"CDELT1": 0.05, "CDELT2": 0.05}, None),
        ({"WAVELNTH": 5250, "WAVEUNIT": "Angstrom"}, "525 nm"),
        ({"WAVELNTH": 525, "WAVEUNIT": -9}, "525 nm"),
        ({"WAVELEN": (0.525, "[um] of the filter")}, "525 nm"),
        ({"WAVELNTH": 525}, None),
        ({"APTDIA": 280.0}, "0.28 m"),
    ],
)
def test_fits_states_its_plate_scale_and_wavelength(tmp_path, cards, expected):
    header = fits.Header()
    header.update(cards)
    fits.writeto(tmp_path / "a.fits", STACK[0, 0], header)
    assert [value for _, value in stated(tmp_path / "a.fits")] == [expected] * (expected is not None)

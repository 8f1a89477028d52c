"""Instrument files and flags, as people write them."""

import math

import numpy as np
import pytest
from support.results import made_up_result

from phasediv import InputError, KarhunenLoeve, Optics, Zernike, load_instrument
from phasediv.io.instrument import overridden, read_instrument
from phasediv.io.instrument_writer import instrument_toml
from phasediv.io.settings import basis_from, byte_count, diversity_entries, diversity_from, optics_from
from phasediv.optics import as_diversity

CLEAN = """wavelength = "0.525 µm"
diameter = "1 m"
pixel = "55 mas"
obscuration = 0.324
defocus = [0, "1 wave pv"]
"""
TELESCOPE = Optics.telescope(wavelength="525 nm", diameter="1 m", pixel="0.055 arcsec", obscuration=0.324)
MICROSCOPE = {"wavelength": "520nm", "na": "0.85", "pixel": "130nm"}


def load(tmp_path, content):
    (tmp_path / "scope.toml").write_bytes(content if isinstance(content, bytes) else content.encode())
    return read_instrument(tmp_path / "scope.toml")


def diversity(settings, channels, optics=TELESCOPE):
    return diversity_from(settings, diversity_entries(settings), optics, channels)


@pytest.mark.parametrize(
    "content",
    [
        CLEAN,
        CLEAN.replace(" ", "\N{NO-BREAK SPACE}"),
        CLEAN.replace("\n", "\r\n").encode("utf-8-sig"),
        CLEAN.replace("\n", "\r\n").encode("utf-16"),
        CLEAN.replace("0.525 µm", "5250 Å").replace("0.324", '"32.4 %"').replace("wavelength", "Wavelength"),
        "[optics]\n" + CLEAN.replace('defocus = [0, "1 wave pv"]', '[diversity]\ndefocus = "0, 1 wave pv"'),
    ],
    ids=["clean", "pasted", "windows", "powershell", "other spellings", "sections"],
)
def test_an_instrument_file_reads_the_same_however_it_was_saved(tmp_path, content):
    settings = load(tmp_path, content)
    assert optics_from(settings) == TELESCOPE
    assert diversity(settings, 2).channels[1].terms == ((4, pytest.approx(math.pi / math.sqrt(3))),)


@pytest.mark.parametrize(
    ("content", "message"),
    [
        (CLEAN.replace("wavelength", "wavelenght"), "unknown key 'wavelenght'; did you mean wavelength"),
        (CLEAN.replace("pixel", "pixel_scale"), "did you mean pixel"),
        ("[optic]\n" + CLEAN, "did you mean optics"),
        (CLEAN + "diversity = [0, 1]", "defocus twice"),
        (CLEAN.replace('"1 m"', "1 m"), "line 2.*quotes"),
        (CLEAN.encode("cp1252"), "line 1, is not UTF-8"),
        (CLEAN.replace('"0.525 µm"', "550"), "wavelength takes a length.*no unit"),
        (CLEAN.replace("0.324", '"0.324 m"'), "fraction of the diameter"),
        (CLEAN.replace("0.324", '"0,324"'), "point, not a comma"),
        (CLEAN.replace('pixel = "55 mas"', ""), "also need --pixel"),
        (CLEAN + "na = 0.5", "--na does not go with --diameter"),
        ("", "describe the optics"),
    ],
)
def test_a_fault_in_the_file_is_named(tmp_path, content, message):
    with pytest.raises(InputError, match=message):
        optics_from(load(tmp_path, content))


def test_flags_override_the_file(tmp_path):
    settings = load(tmp_path, CLEAN)
    assert optics_from(overridden(settings, {"obscuration": "0", "pixel": None})).obscuration == 0
    assert optics_from(overridden(settings, {"sampling": "3"})) == Optics(3, 0.324, wavelength="525 nm")
    stack = diversity(overridden(settings, {"focus_step": "0.5 rad rms"}), 3)
    assert stack == as_diversity([-0.5, 0, 0.5], TELESCOPE)


def test_each_kind_of_optics():
    assert optics_from(MICROSCOPE).sampling == pytest.approx(520 / (2 * 0.85 * 130))
    assert optics_from(MICROSCOPE | {"pixel": "7.8um", "magnification": "60x"}).sampling == pytest.approx(
        2.353, 1e-3
    )
    camera = {"wavelength": "633nm", "f_number": "f/20", "pixel": "5.5um", "band": "620nm: 1, 640nm: 3"}
    assert optics_from(camera).sampling == pytest.approx(0.633 * 20 / 5.5)
    assert [weight for _, weight in optics_from(camera).spectrum] == pytest.approx([0.25, 0.75])
    vanes = optics_from({"sampling": "2", "spiders": "3", "spider_width": "2%", "rotation": "30deg"})
    assert vanes == Optics(2, spiders=3, spider_width=0.02, rotation="30 deg")


def test_a_focus_step_counts_from_the_middle_or_from_a_given_plane():
    optics, step = optics_from(MICROSCOPE), {"focus_step": "300nm"}
    assert diversity(step, 3, optics) == as_diversity("-300 nm, 0 nm, 300 nm", optics)
    assert diversity(step | {"focus_plane": "0"}, 2, optics) == as_diversity("0 nm, 300 nm", optics)
    with pytest.raises(InputError, match="has no unit"):
        diversity({"focus_step": "300"}, 3, optics)


def test_maps_are_sought_beside_the_instrument_file(tmp_path):
    y, x = np.mgrid[-1:1:32j, -1:1:32j]
    np.save(tmp_path / "Pupil.npy", np.hypot(x, y) < 0.9)
    np.save(tmp_path / "Plate.npy", x * y)
    for written in ('[0, "Plate.npy"]', '"0, Plate.npy"'):
        settings = load(tmp_path, f'sampling = 2\npupil = "Pupil.npy"\ndiversity = {written}')
        optics = optics_from(settings)
        assert optics == Optics(2, pupil=np.hypot(x, y) < 0.9)
        assert diversity(settings, 2, optics) == as_diversity([0, x * y], optics)


def test_modes_as_a_diversity(tmp_path):
    expected = as_diversity([0, {4: -1.364, 5: -2.411}], TELESCOPE)
    assert diversity({"defocus": "0, {4: -1.364, 5: -2.411}"}, 2) == expected
    assert diversity(load(tmp_path, "diversity = [0, {4 = -1.364, 5 = -2.411}]"), 2) == expected


def test_modes_and_sizes():
    assert basis_from("36") == Zernike(36)
    assert basis_from("4-6, Z11") == Zernike([4, 5, 6, 11])
    assert basis_from("KL44") == KarhunenLoeve(44)
    assert (byte_count("2GB"), byte_count("1.5 MiB")) == (2 * 10**9, 3 * 2**19)
    for parse, text in [(basis_from, "many"), (basis_from, "9999"), (basis_from, "11-4"), (byte_count, "2")]:
        with pytest.raises(InputError):
            parse(text)


@pytest.mark.parametrize(
    ("table", "message"),
    [
        ("fitted = 3", "fitted takes a table"),
        ("[fited]\ndiversity = 1.1", "did you mean fitted"),
        ("[fitted]\nsamplng = 2", r"scope.toml, in \[fitted\].*did you mean sampling"),
        ("[fitted.diversity]\nsigma = 0.1", "takes a value"),
        ("[fitted]\ndiversity = nan", "diversity"),
        ("[fitted]\nchannels = 'two'", "channels a count"),
    ],
)
def test_a_fault_in_the_calibration_is_named(tmp_path, table, message):
    with pytest.raises(InputError, match=message):
        load(tmp_path, CLEAN + table)


def test_a_file_without_a_calibration_gives_none(tmp_path):
    load(tmp_path, CLEAN)
    assert load_instrument(tmp_path / "scope.toml") == {}
    with pytest.raises(InputError, match=r"cannot read the instrument file .*instrument\.toml"):
        load_instrument(tmp_path)


def test_settings_are_written_as_they_were_given(tmp_path):
    settings = {
        "wavelength": "0.525 µm",
        "band": {"500 nm": 1, "550 nm": 2.5},
        "defocus": [{"4": -1.0}, {"4": 1.0, "5": 2}],
        "dark": ['/a "b"\\\n[fitted]\t#.fits', "none"],
        "fixed": ["warp"],
    }
    read = load(tmp_path, instrument_toml(settings, made_up_result(), tmp_path))
    assert read.pop("fitted").terms == {} and read == settings

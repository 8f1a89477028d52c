"""An instrument is calibrated once, and later commands start from the file that this gives."""

import csv
import shutil
import tomllib
from pathlib import Path

import numpy as np
import pytest
import scipy.io

import phasediv
from phasediv import Optics, Result

OPTICS = Optics.telescope(wavelength="525 nm", diameter="1 m", pixel="0.05 arcsec")
STATED, SCALE = "0, 1 wave pv", 1.2
FLAGS = f"--wavelength 525nm --diameter 1m --pixel 50mas --defocus '{STATED}' --modes 11"
LATER = "--instrument out/instrument.toml --modes 11"
TRUTH = np.array([0.1, -0.25, 0.3, 0.15, -0.2, 0.1, 0.12, -0.1])
SCENE = phasediv.example_scene(128)


def simulated(truth, diversity=(0, f"{SCALE} wave pv"), optics=OPTICS):
    return phasediv.simulate(SCENE, optics, diversity, truth, photons=1e5, size=96, seed=0)


@pytest.fixture
def calibrated(run):
    """What a solve prints, of an instrument whose defocus is larger than stated."""
    np.save("first.npy", simulated(TRUTH))
    np.save("later.npy", simulated(-TRUTH))
    return run(f"solve first.npy {FLAGS} --json -o out").json


def distance(coefficients, truth):
    return np.linalg.norm(np.subtract(coefficients, truth), axis=-1).max()


def rows_of(path):
    return list(csv.DictReader(Path(path).read_text("utf-8").splitlines()))


def test_every_output_says_what_was_found(calibrated):
    found = calibrated["instrument"]["diversity"]
    assert found["freed"] and found["value"] == pytest.approx(SCALE, abs=0.04)
    assert float(rows_of("out/coefficients.csv")[0]["diversity"]) == pytest.approx(found["value"])
    text = Path("out/instrument.toml").read_text("utf-8")
    assert f"# {found['sentence']}" in text and f"# {found['unit']}" in text
    assert tomllib.loads(text)["pixel"] == "50mas"
    lasting = phasediv.load_instrument("out")
    assert lasting == phasediv.load_instrument("out/instrument.toml")
    assert lasting.keys() == Result.load("out").instrument.lasting().keys()
    assert lasting["diversity"] == pytest.approx({key: found[key] for key in ("value", "sigma")}, rel=1e-5)


def test_later_solves_start_from_the_calibration(run, calibrated):
    value = calibrated["instrument"]["diversity"]["value"]
    held = run(f"solve later.npy {LATER} --fixed all --json").json
    assert held["instrument"]["diversity"]["value"] == pytest.approx(value, rel=1e-5)
    assert distance(held["coefficients"], -TRUTH) < 0.1
    as_stated = run(f"solve later.npy {FLAGS} --fixed all --json").json
    assert as_stated["instrument"]["diversity"]["value"] == 1
    assert distance(as_stated["coefficients"], -TRUTH) > 2 * distance(held["coefficients"], -TRUTH)

    sensor = phasediv.Sensor(
        (96, 96), OPTICS, STATED, modes=11, fixed="all", instrument="out/instrument.toml"
    )
    np.testing.assert_allclose(sensor(np.load("later.npy")).coefficients, held["coefficients"], atol=1e-4)

    assert run(f"solve later.npy {LATER} -o next").status == 0
    again = phasediv.load_instrument("next")["diversity"]
    assert again["value"] == pytest.approx(SCALE, abs=0.04) and again["sigma"] > 0


def test_a_series_starts_from_it_and_is_known_by_it(run, calibrated):
    np.save("night.npy", simulated(np.array([-TRUTH, TRUTH / 2])))
    line = "batch night.npy --channel-axis 1 --fixed all --no-images -o night"
    assert run(f"{line} {LATER}").status == 0
    rows, value = rows_of("night/coefficients.csv"), calibrated["instrument"]["diversity"]["value"]
    assert [float(row["diversity"]) for row in rows] == pytest.approx([value] * 2, rel=1e-5)
    assert distance([float(rows[0][f"noll_{j}"]) for j in range(4, 12)], -TRUTH) < 0.1
    assert run(f"{line} {LATER} --json").json["resumed"] == 2
    run(f"{line} {FLAGS}").assert_refused("other settings (instrument)")


def test_restore_uses_what_was_found(run, calibrated):
    assert run("restore first.npy --result out -o again.tif").status == 0
    solved, images = Result.load("out"), np.load("first.npy")
    as_stated = phasediv.restore(images, OPTICS, STATED, solved.coefficients)
    assert np.std(phasediv.read("again.tif") - solved.image) < 0.3 * np.std(as_stated - solved.image)


@pytest.mark.parametrize("shared", ["", "--shared"])
def test_a_field_gives_its_average(run, calibrated, shared):
    document = run(f"solve first.npy {FLAGS} --patch 80 {shared} --json -o field").json
    mean = Result.load("field").average().instrument["diversity"].value
    assert mean == pytest.approx(SCALE, abs=0.06) and document["instrument"]["diversity"]["value"] == mean
    assert phasediv.load_instrument("field")["diversity"]["value"] == pytest.approx(mean, rel=1e-5)
    assert run("solve later.npy --instrument field --modes 11 --patch 80").status == 0


def test_the_calibration_is_not_overwritten_by_a_run_that_reads_it(run, calibrated):
    before = Path("out/instrument.toml").read_bytes()
    run(f"solve later.npy {LATER} -o out --overwrite").assert_refused(
        "out/instrument.toml is an input, and would be overwritten; choose another --output"
    )
    assert Path("out/instrument.toml").read_bytes() == before


def test_a_users_own_instrument_file_stays_in_the_output_folder(run, calibrated):
    own = f'sampling = {OPTICS.sampling}\ndefocus = "{STATED}"\n'
    Path("instrument.toml").write_text(own)
    for again in ("", "--overwrite"):
        assert run(f"solve first.npy --instrument instrument.toml --modes 11 -o . {again}").status == 0
        assert Path("instrument.toml").read_text() == own and "diversity" in phasediv.load_instrument(".")


def test_fixed_is_a_key_of_the_file_and_flags_override_it(run, calibrated):
    run(f"solve first.npy {FLAGS} --fixed sampling,defocus").assert_refused("did you mean diversity?")
    run(f"solve first.npy {FLAGS} --fixed sampling,diversity -o held")
    path = Path("held/instrument.toml")  # Its other terms would stand in for the diversity that was held.
    path.write_text(path.read_text("utf-8").partition("[fitted]")[0], "utf-8")
    for flag, fixed in {
        "": ["diversity", "sampling"],
        "--fit-defocus-scale": ["sampling"],
        "--fixed none": [],
    }.items():
        document = run(f"solve first.npy --instrument held --modes 11 --json {flag}").json
        assert document["settings"]["fixed"] == fixed
        assert document["instrument"]["diversity"]["freed"] == bool(flag)


@pytest.mark.parametrize("field", ["", "--patch 80", "--patch 80 --shared", "--burst"])
def test_the_illumination_is_mapped_for_an_extended_scene(run, calibrated, field):
    document = run(f"solve first.npy {FLAGS} {field} --fit-amplitude --json -o lit").json
    assert document["instrument"]["illumination"]["freed"]
    assert phasediv.read("lit/amplitude.tif")[24:40, 24:40] == pytest.approx(1, abs=0.1)


def test_the_demo_writes_its_instrument(run):
    assert run("demo -o out").status == 0
    np.save("pair.npy", np.zeros((2, 32, 32)))
    settings = tomllib.loads(Path("out/instrument.toml").read_text("utf-8"))
    del settings["fitted"]
    read, result = phasediv.read_measurement("pair.npy", **settings), Result.load("out")
    assert (read.optics, read.diversity) == (result.optics, result.diversity)


BY_HAND = """
wavelength = "525 nm"
diameter = "1 m"
pixel = "50 mas"
defocus = "0 wave pv to 1 wave pv"

[fitted]
channels = 2
scene = "extended"
diversity = 1.2
sampling = {value = 2.17, sigma = 0.01}
blur = [[0, 0, 0], [0.01, 0.01, 0]]
"""


@pytest.mark.parametrize(
    ("line", "used", "words"),
    [
        ("pair.npy --pixel 0.05arcsec --defocus '0, 1 wave pv'", "diversity sampling blur", None),
        ("pair.npy --defocus '0, 1.2 wave pv'", "sampling", "another diversity"),
        ("three.npy", "sampling", "another diversity"),
        ("pair.npy --pixel 49mas", "", "other optics"),
        ("pair.npy --sampling 2.1", "", "other optics"),
        ("pair.npy --obscuration 0.1", "", "other optics"),
        ("pair.npy --scene point", "diversity sampling", "--scene extended"),
    ],
)
def test_values_that_were_measured_against_something_else_are_set_aside(run, line, used, words):
    np.save("pair.npy", simulated(TRUTH))
    np.save("three.npy", simulated(TRUTH, (0, "0.6 wave pv", "1.2 wave pv")))
    Path("scope.toml").write_text(BY_HAND)
    outcome = run(f"solve {line} --instrument scope.toml --modes 11 --fixed all -o out")
    assert list(Result.load("out").settings["instrument"]) == used.split()
    assert f"scope.toml was fitted with {words}, so" in outcome.err if words else outcome.err == ""


def test_a_calibration_that_was_not_reliable_says_so(run):
    np.save("swapped.npy", simulated(TRUTH)[::-1])
    assert run(f"solve swapped.npy {FLAGS} --fit-defocus-scale -o out").status == 3
    assert "come from a fit that was not reliable" in run(f"solve swapped.npy {LATER}").err


def test_a_burst_keeps_the_terms_of_its_first_camera(run):
    truth, red = (
        np.array([TRUTH, -TRUTH]),
        Optics.telescope(wavelength="630 nm", diameter="1 m", pixel="50 mas"),
    )
    images = simulated(truth)
    images[:, 1] = (images[:, 1] + np.roll(images[:, 1], 1, -1)) / 2
    np.save("green.npy", images)
    np.save("red.npy", simulated(truth * 525 / 630, [0], red)[:, 0])
    Path("red.toml").write_text('wavelength = "630 nm"\ndefocus = 0\n')
    line, camera = "solve green.npy --burst --channel-axis 1", "--camera red.toml red.npy"
    run(f"{line} {FLAGS} {camera} -o out")
    assert np.shape(phasediv.load_instrument("out")["blur"]["value"]) == (2, 3)
    assert "blur" in run(f"{line} {LATER} --json").json["settings"]["instrument"]
    assert "was fitted with one camera" in run(f"{line} {LATER} {camera}").err


@pytest.mark.parametrize("defocus", ["0, maps/plate.npy", "maps/both.npy"])
def test_files_are_found_from_the_new_folder_wherever_the_work_moves(run, defocus):
    y, x = (np.indices((64, 64)) - 31.5) / 32
    plate, bench = 6 * (x * x + y * y), Path("work/bench, {å} #1")
    for folder in (bench / "maps", bench / "darks", "work/deep/down"):
        Path(folder).mkdir(parents=True)
    np.save(bench / "maps/plate.npy", plate)
    np.save(bench / "maps/both.npy", [0 * plate, plate])
    scipy.io.savemat(bench / "maps/pupil.mat", {"lit": np.hypot(x, y) < 1.0, "other": x})
    np.save(bench / "darks/0.npy", np.full((96, 96), 100.0))
    np.save("work/flat.npy", np.ones((96, 96)))
    np.save("pair.npy", simulated(TRUTH, [0, plate]) + 100)
    (bench / "scope.toml").write_text(
        f'sampling = {OPTICS.sampling}\ndefocus = "{defocus}"\n'
        'pupil = "maps/pupil.mat:lit"\ndark = "darks/*.npy"'
    )
    Path("work/link").symlink_to("deep/down")
    flags = f"--instrument '{bench}/scope.toml' --flat work/flat.npy --flat-dark none"
    first = run(f"solve pair.npy {flags} --modes 11 --fixed all --json -o work/link/out").json
    shutil.move("work", "moved")
    again = run("solve pair.npy --instrument moved/link/out/instrument.toml --modes 11 --json").json
    assert again["coefficients"] == first["coefficients"] and len(again["settings"]["calibration"]) == 2


def test_optics_that_came_from_the_images_are_written_down(run):
    fits = pytest.importorskip("astropy.io.fits")
    header = fits.Header({"WAVELNTH": 525, "WAVEUNIT": "nm", "APTDIA": 1000.0, "PIXSCALE": 0.05})
    fits.writeto("pair.fits", simulated(TRUTH), header)
    np.save("bare.npy", simulated(TRUTH))
    first = run(f"solve pair.fits --defocus '{STATED}' --modes 11 --json -o out").json
    assert len(first["settings"]["from_file"]) == 3
    again = run(f"solve bare.npy {LATER} --json").json
    assert again["optics"] == first["optics"] and "diversity" in again["settings"]["instrument"]

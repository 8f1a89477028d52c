"""`phasediv mean` from files to tables, images and plots."""

import csv
import subprocess
import sys
from pathlib import Path

import numpy as np
import pytest
import scipy.io

import phasediv

fits = pytest.importorskip("astropy.io.fits")

CUBE = np.random.default_rng(0).integers(0, 4000, (80, 60, 50)).astype(np.uint16)
BAND_MEANS = CUBE.mean(axis=(0, 1))
WAVELENGTHS = 400 + 2.5 * np.arange(50)


def save_envi(unit="nm"):
    CUBE.transpose(0, 2, 1).tofile("cube.raw")
    Path("cube.hdr").write_text(
        "ENVI\nlines = 80\nsamples = 60\nbands = 50\ndata type = 12\ninterleave = bil\n"
        f"wavelength units = {unit}\nwavelength = {{{', '.join(map(str, WAVELENGTHS))}}}\n"
    )
    return "cube.hdr"


def save_matlab():
    scipy.io.savemat("cube.mat", {"cube": CUBE, "wavelengths": WAVELENGTHS, "mask": CUBE[..., 0] > 9})
    return "cube.mat"


def save_fits():
    header = fits.Header({"CTYPE3": "WAVE", "CUNIT3": "nm", "CRVAL3": 402.5, "CRPIX3": 2, "CDELT3": 2.5})
    fits.writeto("cube.fits", np.ascontiguousarray(CUBE.transpose(2, 0, 1)), header)
    return "cube.fits"


def test_band_means_over_named_axes(run, device):
    np.save("cube.npy", CUBE)
    document = run(f"mean cube.npy --axis 0,1 --json --device {device}").json
    np.testing.assert_allclose(document["mean"], BAND_MEANS, rtol=1e-12)
    assert document["device"] == device
    assert run("mean cube.npy --axis all --json").json["mean"] == pytest.approx(CUBE.mean(), rel=1e-12)
    assert run("mean cube.npy --axis -3,-2").out.splitlines()[2].split() == ["0", f"{BAND_MEANS[0]:.9g}"]


@pytest.mark.parametrize("save", [save_envi, save_matlab, save_fits])
def test_the_bands_and_their_wavelengths_come_from_the_file(run, save):
    document = run(f"mean {save()} --json --output bands.csv --plot bands.svg").json
    np.testing.assert_allclose([document["wavelengths"], document["mean"]], [WAVELENGTHS, BAND_MEANS])
    table = np.loadtxt("bands.csv", delimiter=",", skiprows=1)
    np.testing.assert_allclose(table, np.transpose([range(50), WAVELENGTHS, BAND_MEANS]), rtol=1e-8)
    assert "<svg" in Path("bands.svg").read_text()


def test_header_text_stays_text_in_the_csv_and_the_plot(run):
    unit = '=cmd("x"),$\\frac$'
    rows = list(csv.reader(run(f"mean {save_envi(unit)} --csv --plot bands.png").out.splitlines()))
    assert rows[0] == ["band", f"wavelength ({unit})", "mean"] and len(rows) == 51


@pytest.mark.parametrize("name", ["dark.fits", "dark.tif", "dark.npy"])
def test_the_mean_frame_of_a_folder(run, name):
    Path("darks").mkdir()
    for number in range(4):
        fits.writeto(f"darks/{number}.fits", CUBE[number])
    assert run(f"mean darks --frame --output {name} --plot dark.png").status == 0
    np.testing.assert_array_equal(phasediv.read(name), CUBE[:4].mean(axis=0))
    run(f"mean darks --frame --output {name}").assert_refused("--overwrite")


def test_nan_is_left_out_unless_asked_for(run):
    np.save("a.npy", [[1.0, np.nan], [3.0, np.nan], [np.nan, np.nan]])
    assert run("mean a.npy --axis 0 --json").json["mean"] == [2, None]
    assert run("mean a.npy --axis 0 --json --keep-nan").json["mean"] == [None, None]


@pytest.mark.parametrize(
    ("options", "words"),
    [
        ("--axis 3", "has no axis '3'"),
        ("--axis 0,-3", "twice"),
        ("--output a.xlsx", "ends in .csv"),
        ("--output a.tif", "no image"),
        ("--axis all --output a.csv --plot a.png", "one or two axes"),
        ("--frame --output cube.npy --overwrite", "is an input"),
    ],
)
def test_bad_options_are_refused_and_nothing_is_written(run, options, words):
    np.save("cube.npy", CUBE)
    run(f"mean cube.npy {options}").assert_refused(words)
    assert [path.name for path in Path().iterdir()] == ["cube.npy"]


@pytest.mark.skipif(sys.platform != "linux", reason="reads the peak memory from /proc")
def test_a_cube_larger_than_the_memory_used_is_streamed(tmp_path):
    np.lib.format.open_memmap(tmp_path / "big.npy", "w+", np.float32, (256, 1024, 1024))  # 1 GiB, sparse
    script = (
        "import sys; from phasediv.cli.main import main;"
        "assert main(['mean', sys.argv[1], '--device', 'cpu']) == 0; print(open('/proc/self/status').read())"
    )
    done = subprocess.run(
        [sys.executable, "-c", script, tmp_path / "big.npy"], capture_output=True, text=True
    )
    peak_kilobytes = int(done.stdout.partition("VmHWM:")[2].split()[0])
    assert peak_kilobytes < 500_000

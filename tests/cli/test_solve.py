"""`phasediv solve`, `restore` and `demo`, from files on disk to files on disk."""

import csv
import json
from pathlib import Path

import numpy as np
import pytest
import scipy.io

import phasediv
from phasediv import Optics, Result

fits = pytest.importorskip("astropy.io.fits")
tifffile = pytest.importorskip("tifffile")

OPTICS = Optics.telescope(wavelength="525 nm", diameter="1 m", pixel="0.05 arcsec")
FLAGS = "--wavelength 525nm --diameter 1m --pixel 50mas --defocus '0, 1 wave pv' --modes 11"
TRUTH = np.array([0.1, -0.25, 0.3, 0.15, -0.2, 0.1, 0.12, -0.1])
SCENE = phasediv.example_scene(128)
REAL = Path(__file__).parents[3] / "shared" / "real"


def simulated(diversity=(0, "1 wave pv"), truth=TRUTH, optics=OPTICS, size=96, **options):
    return phasediv.simulate(SCENE, optics, diversity, truth, photons=3e4, size=size, seed=0, **options)


PAIR = simulated()


@pytest.fixture
def pair(run):
    header = fits.Header({"CRPIX1": 40.0, "CRPIX2": 50.0, "OBJECT": "Sun"})
    fits.writeto("a.fits", PAIR[0].astype(">f4"), header)
    fits.writeto("b.fits", PAIR[1].astype(">f4"))
    return "a.fits b.fits"


def assert_found(document, truth=TRUTH, within=0.12):
    assert np.linalg.norm(np.subtract(document["coefficients"], truth), axis=-1).max() < within


def test_from_fits_files_to_every_output(run, pair, device):
    outcome = run(f"solve {pair} {FLAGS} --region 4:92,8:96 --output out --json --device {device}")
    document = outcome.json
    assert outcome.status == 0 and document["reliable"] is True and document["device"] == device
    assert document["noll"] == list(range(4, 12)) and len(document["sigma"]) == 8
    assert_found(document)
    assert sorted(document["files"]) == sorted(map(str, Path("out").iterdir()))

    result = Result.load("out/result.npz")
    np.testing.assert_allclose(result.coefficients, document["coefficients"])
    assert result.optics == OPTICS and result.settings["region"] == "4:92,8:96"
    assert json.loads(Path("out/coefficients.json").read_text())["sigma"] == document["sigma"]
    rows = list(csv.DictReader(Path("out/coefficients.csv").read_text().splitlines()))
    np.testing.assert_allclose([float(row["coefficient"]) for row in rows], result.coefficients, rtol=1e-6)
    image, header = fits.getdata("out/restored.fits", header=True)
    np.testing.assert_array_equal(image, result.image)
    assert (header["CRPIX1"], header["CRPIX2"], header["OBJECT"]) == (32, 46, "Sun")
    assert np.nanstd(phasediv.read("out/wavefront.fits")) == pytest.approx(result.rms, rel=0.03)
    assert phasediv.read("out/summary.png").ndim == 3 and "Reliable" in Path("out/report.html").read_text(
        "utf-8"
    )


def test_the_table_and_the_default_folder(run, pair):
    text = run(f"solve {pair} {FLAGS} --order ansi --unit nm").out
    for words in (
        "ANSI order, nm RMS",
        "vertical astigmatism",
        "±",
        "Strehl ratio",
        "negates every even mode",
    ):
        assert words in text
    assert "phasediv-result-2" in run(f"solve {pair} {FLAGS}").out
    before = Path("phasediv-result/result.npz").read_bytes()
    run(f"solve {pair} {FLAGS} --output phasediv-result").assert_refused("--overwrite")
    assert Path("phasediv-result/result.npz").read_bytes() == before
    assert run(f"solve {pair} {FLAGS} --modes 15 --output phasediv-result --overwrite").status == 0
    assert len(Result.load("phasediv-result").basis) == 12


def test_reversing_the_defocus_negates_the_even_modes(run, pair):
    even = np.isin(np.arange(4, 12), [4, 5, 6, 11])
    assert_found(
        run(f"solve {pair} {FLAGS} --defocus '0, -1 wave pv' --json").json, np.where(even, -TRUTH, TRUTH)
    )
    assert sorted(path.name for path in Path().iterdir()) == ["a.fits", "b.fits"]


def test_a_matlab_array_with_a_negative_first_defocus(run):
    images = simulated([-1.5, 0, 1.5]).transpose(1, 2, 0)
    scipy.io.savemat("data.mat", {"imgs": images, "other": images[..., 0]})
    Path("scope.toml").write_text(f"sampling = {OPTICS.sampling}\nobscuration = 0.5\n")
    flags = "--instrument scope.toml --obscuration 0 --defocus -1.5,0,1.5 --modes 4-11 --aligned"
    assert_found(run(f"solve data.mat:imgs {flags} --json --output out").json)
    assert phasediv.read("out/restored.tif").shape == (96, 96)


def test_folders_of_raw_frames_with_dark_flat_and_mask(run, device):
    random = np.random.default_rng(0)
    dark, response = random.uniform(100, 900, (96, 96)), random.uniform(0.7, 1.3, (96, 96))
    mask = random.random((96, 96)) < 0.002
    frames = simulated(truth=np.tile(TRUTH, (3, 1)))
    stacks = {
        "a": frames[:, 0],
        "b": frames[:, 1],
        "flats": np.full((2, 1, 1), 3e4),
        "darks": np.zeros((2, 1, 1)),
    }
    for folder, stack in stacks.items():
        Path(folder).mkdir()
        for number, light in enumerate(stack):
            tifffile.imwrite(
                f"{folder}/{number}.tif", (0.5 * light * response * ~mask + dark).astype(np.uint16)
            )
    np.save("mask.npy", mask)
    calibration = f"--dark darks --flat flats --mask mask.npy --device {device}"
    run(f"solve a b {FLAGS} {calibration}").assert_refused("holds 3 frames; add --average")
    document = run(f"solve a b {FLAGS} {calibration} --average --json").json
    assert_found(document)
    assert document["masked"] >= 2 * mask.sum()


def test_own_modes_and_a_phase_map(run):
    y, x = (np.indices((64, 64)) - 31.5) / 32
    modes, plate = np.array([x * x + y * y, x * y, x * x - y * y]), 6 * (x * x + y * y) + 2 * x * y
    np.save("modes.npy", modes)
    np.save("plate.npy", plate)
    np.save("images.npy", simulated([0, plate], [0.5, -1.0, 0.6], modes=modes))
    document = run(f"solve images.npy {FLAGS} --modes modes.npy --diversity '0, plate.npy' --json").json
    assert document["noll"] is None and document["order"] == "custom"
    assert_found(document, [0.5, -1.0, 0.6], 0.2)


def test_a_fitted_defocus_scale_from_an_earlier_start(run, pair):
    assert run(f"solve {pair} {FLAGS} --modes 8 --output first").status in (0, 3)
    options = "--defocus '0, 0.9 wave pv' --fit-defocus-scale --start first --memory 500MB"
    assert run(f"solve {pair} {FLAGS} {options} --json").json["defocus_scale"] == pytest.approx(
        1 / 0.9, abs=0.05
    )


def test_a_bead_in_a_stack(run):
    microscope = Optics.microscope(wavelength="520 nm", na=0.85, pixel="130 nm")
    planes = "-900 nm, -600 nm, -300 nm, 0 nm, 300 nm, 600 nm, 900 nm"
    stack = phasediv.simulate("point", microscope, planes, TRUTH, photons=1e5, background=20, size=96, seed=0)
    tifffile.imwrite("bead.tif", stack.astype(np.uint16), imagej=True, metadata={"axes": "ZYX"})
    flags = "--scene point --wavelength 520nm --na 0.85 --pixel 130nm --focus-step 300nm --modes 11"
    document = run(f"solve bead.tif {flags} --source-diameter 10nm --fit-amplitude --json --output out").json
    assert_found(document)
    assert Path("out/amplitude.tif").exists()


def test_a_burst_with_a_second_camera_and_its_restoration(run):
    basis = phasediv.KarhunenLoeve(12)
    truth = phasediv.random_wavefront(basis, 0.5, seed=0, frames=4)
    red = Optics.telescope(wavelength="630 nm", diameter="1 m", pixel="0.05 arcsec")
    np.save("green.npy", simulated(truth=truth, modes=basis))
    np.save("red.npy", simulated([0], truth * 525 / 630, red, modes=basis)[:, 0])
    Path("red.toml").write_text('wavelength = "630 nm"\ndefocus = 0\n')
    flags = f"{FLAGS} --burst --modes kl12 --channel-axis 1 --camera red.toml red.npy"
    assert_found(run(f"solve green.npy {flags} --json --output out").json, truth, 0.2)
    assert phasediv.read("out/restored-camera2.tif").shape == (96, 96)
    assert run("restore green.npy --channel-axis 1 --result out --output again.fits").status == 0
    assert (
        np.corrcoef(phasediv.read("again.fits").ravel(), phasediv.read("out/restored.tif").ravel())[0, 1]
        > 0.99
    )


def test_restore_applies_a_saved_wavefront_to_a_series(run, pair):
    run(f"solve {pair} {FLAGS} --output out")
    scene = 3e4 * SCENE[16:-16, 16:-16]
    np.save("series.npy", simulated([0], np.tile(TRUTH, (3, 1)))[:, 0])
    assert run("restore series.npy --defocus 0 --result out").status == 0
    series = phasediv.read("restored.tif")
    assert series.shape == (3, 96, 96) and np.std(series - scene) < 0.9 * np.std(PAIR[0] - scene)
    assert run(f"restore {pair} --result out/result.npz").status == 0
    np.testing.assert_allclose(phasediv.read("restored.fits"), phasediv.read("out/restored.fits"), rtol=0.03)


@pytest.mark.parametrize("level", [0, 30], ids=["zeros", "noise"])
def test_an_unreliable_result_is_written_and_has_its_own_exit_status(run, level):
    np.save("blank.npy", level * np.random.default_rng(0).normal(10, 1, (2, 96, 96)))
    outcome = run(f"solve blank.npy {FLAGS} --json --output out")
    assert outcome.status == 3 and outcome.json["reliable"] is False and "no signal" in outcome.json["reason"]
    assert "Not reliable" in Path("out/report.html").read_text("utf-8")


@pytest.mark.parametrize(
    ("files", "options", "words"),
    [
        ("a.fits absent.fits", "", "absent.fits: no such file"),
        ("a.fits small.npy", "", "differ in shape: a.fits is 96 × 96 and small.npy is 32 × 48"),
        ("a.fits", "", "2 entries for 1 image"),
        ("a.fits", "--defocus 0", "two"),
        ("a.fits b.fits", "--wavelength 550", "wavelength takes a length with its unit"),
        ("a.fits b.fits", "--defocus 0,1,2", "3 entries for 2 images"),
        ("a.fits b.fits", "--defocus 1,1", "diversity"),
        ("a.fits b.fits", "--defocus '0, 10 waves pv' --region :32,:32", "pixels"),
        ("a.fits b.fits", "--pixel 0.2arcsec", "below the limit of 1"),
        ("a.fits b.fits", "--region 0:200,0:96", "outside the images of 96 × 96"),
        ("a.fits b.fits", "--region 0:8,0:96", "a side takes 16 to 16,384"),
        ("a.fits b.fits", "--modes 501", "from 4 to 500"),
        ("a.fits b.fits", "--unit furlongs", "--unit takes"),
        ("a.fits b.fits", "--dark small.npy", "they must match"),
        ("a.fits b.fits", "--source-diameter 2", "goes with --scene point"),
        ("a.fits b.fits", "--fixed samplng", "did you mean sampling?"),
        ("a.fits b.fits", "--fixed all --fit-defocus-scale", "both fixed and fitted"),
        ("a.fits a.fits", "", "hold the same image"),
        ("a.fits b.fits", "--output a.fits/out", "is a file, not a folder"),
        ("long.npy", "--burst --defocus 0", "limit of a burst is 4,096"),
    ],
)
def test_bad_input_gets_one_line_and_no_output(run, pair, files, options, words):
    np.save("small.npy", PAIR[0, :32, :48])
    np.save("long.npy", np.zeros((4097, 16, 16), np.uint8))
    before = sorted(Path().iterdir())
    run(f"solve {files} {FLAGS} --output out {options}").assert_refused(words)
    assert sorted(Path().iterdir()) == before


def test_ctrl_c_while_writing_leaves_nothing(run, pair, monkeypatch):
    def interrupt(*_arguments, **_options):
        raise KeyboardInterrupt

    monkeypatch.setattr("phasediv.cli.outputs.write_result", interrupt)
    assert run(f"solve {pair} {FLAGS} --output out") == (130, "", "phasediv: interrupted\n")
    assert not Path("out").exists()


def test_the_demo_finds_its_own_truth(run):
    outcome = run("demo")
    assert outcome.status == 0 and "Found" in outcome.out and "True" in outcome.out
    document = json.loads(Path("phasediv-demo/coefficients.json").read_text())
    assert_found(document, document["truth"], 0.08)
    assert Path("phasediv-demo/summary.png").exists()


@pytest.mark.skipif(not REAL.is_dir(), reason="the public sample files are not here")
def test_the_sunrise_pair(run, device):
    files = f"{REAL}/sunrise/imax_focus.fits {REAL}/sunrise/imax_defocus.fits"
    flags = (
        "--wavelength 525nm --diameter 1m --pixel 0.055arcsec --obscuration 0.324 --defocus '0, 1 wave pv'"
    )
    command = f"solve {files} {flags} --region 348:604,348:604 --json --device {device}"
    # Noll 6, 9 and 10, as others find them with a bare model. Uneven light trades against the astigmatism.
    published, places = np.array([-1.1, -0.5, 0.7]), [2, 5, 6]
    bare, document = run(f"{command} --fixed all --output bare").json, run(command).json
    np.testing.assert_allclose(np.take(bare["coefficients"], places), published, atol=0.2)
    # Both figures are uncertain, so they may differ by as much as they do from patch to patch.
    np.testing.assert_allclose(np.take(document["coefficients"], places[1:]), published[1:], atol=0.3)

"""A filter's states and a turned camera, in `solve` and in `batch`."""

import csv
from pathlib import Path

import numpy as np
import pytest
from support import imaging
from support.fields import image_error, true_image
from support.trials import draw_scene, observe

import phasediv

fits = pytest.importorskip("astropy.io.fits")

FLAGS = "--burst --channel-axis 1 --sampling 2 --wavelength 500nm --defocus '0, 1 wave pv'"
FLAGS += " --modes 11 --format fits"
TRUTH, SIZE, INNER = imaging.draw_wavefront(11, 0.6, 0, 8), 80, np.s_[..., 12:-12, 12:-12]
SCENE, LEVELS = draw_scene("leaves", SIZE, 3), np.array([1.0, 0.5])
WIDE = observe(TRUTH, size=SIZE)
# The filter steps from frame to frame.
NARROW = observe(TRUTH, [0], size=SIZE, scene=SCENE, seed=1, gain=np.resize(LEVELS, (8, 1)))[:, 0]


def camera(images=NARROW, lines=""):
    np.save("wide.npy", WIDE)
    np.save("narrow.npy", images)
    Path("narrow.toml").write_text(f'wavelength = "500 nm"\nsampling = 2\ndefocus = 0\n{lines}')
    return f"wide.npy {FLAGS} --camera narrow.toml narrow.npy -o out"


def assert_states(path, levels=LEVELS, wanted=None):
    wanted = true_image(SCENE) if wanted is None else wanted
    planes, header = fits.getdata(path, header=True)
    assert header["IMAGE_OK"] is True
    for plane, level in zip(planes.reshape(-1, *wanted.shape), levels, strict=True):
        assert image_error(plane[INNER].astype(float) / level, wanted[INNER]) < 0.1
        assert plane[INNER].mean() == pytest.approx(level * wanted[INNER].mean(), rel=0.01)


@pytest.mark.parametrize(
    ("flags", "lines", "order"),
    [
        ("--states 2", "", 1),
        ("--states 1,0", "states = 5", -1),
        ("", 'states = ["core", "wing", "-", "wing"]', 1),
        ("", 'states = "states.txt"', 1),
    ],
)
def test_each_state_is_a_plane_of_the_cameras_image(run, flags, lines, order):
    Path("states.txt").write_text("I + Q\nI - Q\n\n")
    document = run(f"solve {camera(lines=lines)} {flags} --json").json
    assert document["camera_reliable"] == [True, True] and document["image_reliable"] is True
    assert_states("out/restored-camera2.fits", LEVELS[::order])
    first, second = document["settings"]["cameras"]
    assert first.startswith("camera 2 in state ") and second[1:] in Path("out/report.html").read_text("utf-8")
    assert len(phasediv.load_result("out").camera_misfit) == 2


@pytest.mark.parametrize("frames", ["[1, 3, 5, 7]", '"1::2"'])
def test_a_turned_camera_with_some_frames_and_a_region(run, frames):
    lines = f'frames = {frames}\nimage_rotation = "-90 deg"\nmirrored = true'
    assert run(f"solve {camera(NARROW[1::2].mT, lines)} --region 0:80,10:74").status == 0
    assert_states("out/restored-camera2.fits", [0.5], true_image(SCENE)[:, 10:74].T)


def test_a_camera_that_does_not_fit_is_named(run):
    outcome = run(f"solve {camera(NARROW[..., ::-1])} --states 2")
    assert "do not explain camera 2 in state 0, camera 2 in state 1" in " ".join(outcome.out.split())
    assert [fits.getheader(f"out/restored{end}.fits")["IMAGE_OK"] for end in ("", "-camera2")] == [
        True,
        False,
    ]


@pytest.mark.parametrize("command", ["solve", "batch"])
@pytest.mark.parametrize(
    ("count", "lines", "words"),
    [
        (4, "", "narrow.npy has 4 frames and the burst 8"),
        (2, "frames = [0, 8]", "narrow.npy: frames holds 8"),
        (2, "frames = [1, 1]", "1 more than once"),
        (2, 'frames = "::2"', "names 4 frames"),
        (2, 'frames = "odd"', "frames takes a list"),
        (8, "states = 0", "states takes their number"),
        (8, 'states = ["-"]', "states takes their number"),
        (8, 'states = "none.txt"', "cannot read the states"),
        (8, "image_rotation = 90", "image_rotation takes an angle"),
        (8, 'mirrored = "yes"', "true or false"),
    ],
)
def test_a_bad_schedule_is_refused(run, command, count, lines, words):
    run(f"{command} {camera(NARROW[:count], lines)}").assert_refused(words)
    assert not Path("out").exists()


def test_states_need_a_further_camera_and_whole_rounds(run):
    line = camera(lines="states = 2")
    run(f"solve wide.npy {FLAGS} --states 2").assert_refused("--states goes with --camera")
    run(f"solve wide.npy {FLAGS} --instrument narrow.toml").assert_refused("further camera")
    run(f"batch {line} --group 3").assert_refused("whole number of rounds")
    run(f"batch {camera(NARROW[:4])} --group 4").assert_refused("comes to 1 bursts")


def test_a_series_gives_each_burst_its_states_and_resumes(run, device):
    line = f"batch {camera()} --states 2 --group 4 --json --device {device}"
    assert run(line).json["solved"] == 2
    for item in range(2):
        assert_states(f"out/restored/00000{item}-camera2.fits")
    rows = list(csv.DictReader(Path("out/coefficients.csv").read_text("utf-8").splitlines()))
    assert [row["image_reliable"] for row in rows] == ["true"] * 8
    assert run(line).json["solved"] == 0
    Path("out/restored/000001-camera2.fits").unlink()
    assert run(line).json["solved"] > 0 and Path("out/restored/000001-camera2.fits").exists()
    run(line.replace("--states 2", "--states 4")).assert_refused("other settings (camera 2)")
    np.save("narrow.npy", NARROW + 1)
    run(line).assert_refused("have changed")


def test_a_series_skips_what_a_camera_lost_and_lets_its_last_burst_grow(run):
    camera()
    line = (
        f"batch wide {FLAGS} --channel-axis 0 --camera narrow.toml narrow --states 2 --group 2 -o out --json"
    )

    def save(frames):
        for name, images in (("wide", WIDE), ("narrow", NARROW)):
            Path(name).mkdir(exist_ok=True)
            for frame in frames:
                np.save(f"{name}/{frame}.npy", images[frame])

    save(range(5))
    Path("narrow/2.npy").write_bytes(b"damaged")
    outcome = run(line)
    assert outcome.status == 4 and "2.npy" in outcome.err and not Path("out/restored/000001.fits").exists()
    assert np.isnan(fits.getdata("out/restored/000002-camera2.fits")).all(axis=(1, 2)).tolist() == [
        False,
        True,
    ]
    save([2, 5])
    assert run(line).json["solved"] == 2
    for item in range(3):
        assert_states(f"out/restored/00000{item}-camera2.fits")


def test_the_demo_simulates_a_burst_through_turbulence(run):
    document = run("demo --seeing 3 --frames 4 --json").json
    assert np.linalg.norm(np.subtract(document["coefficients"], document["truth"]), axis=-1).max() < 0.2
    assert "Found less true (median)" in run("demo --seeing 3 --frames 4").out
    run("demo --frames 4").assert_refused("go with --seeing")

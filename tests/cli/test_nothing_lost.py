"""No command replaces what it reads, loses what was finished, or passes off an old answer as a new one."""

import csv
import errno
import hashlib
import json
import os
import shutil
import subprocess
import sys
import tracemalloc
from pathlib import Path
from unittest import mock

import h5py
import numpy as np
import pytest
from support.imaging import Instrument, extended

import phasediv
from phasediv.cli import batch, outputs
from phasediv.io import atomic

TRUTH = np.random.default_rng(0).normal(0, 0.15, (8, 5))
PAIRS = extended(Instrument(across=64), TRUTH, size=64, reach=24, photons=3e4).astype(np.uint16)
FLAGS = "--sampling 2 --defocus '0, 1 wave pv' --modes 8"
RELEASED = Path(__file__).parents[3] / "shared" / "released" / "0.1.0"


@pytest.fixture(autouse=True)
def quick_pictures(monkeypatch):
    """Drawing takes most of a run's time, and is tested elsewhere."""
    blank = type("Blank", (), {"png": lambda _: b"picture"})
    monkeypatch.setattr("phasediv.report.series.series_figure", lambda *_: blank())
    monkeypatch.setattr("phasediv.report.figure.summary_figure", lambda *_: blank())
    monkeypatch.setattr("phasediv.report.page.report_page", lambda *_: "page")


def save(name, image):
    Path(name).parent.mkdir(exist_ok=True)
    np.save(name, image)
    os.utime(name, ns=(10**18, 10**18))


def save_folders(numbers=range(3), names="fd"):
    for number in numbers:
        for name, image in zip(names, PAIRS[number], strict=True):
            save(f"{name}/{number}.npy", image)


def files(folder="out"):
    return {path: path.read_bytes() for path in Path(folder).rglob("*") if path.is_file()}


def column(name, folder="out"):
    return [
        row[name] for row in csv.DictReader(Path(folder, "coefficients.csv").read_text("utf-8").splitlines())
    ]


def names_in(folder):
    return sorted(path.name for path in Path(folder).iterdir())


@pytest.mark.parametrize("options", ["", "--no-images"])
def test_results_whose_parts_are_gone_are_not_run_over(run, options):
    save_folders()
    run(f"batch f d {FLAGS} -o out {options}")
    shutil.rmtree("out/parts")
    before = files()
    run(f"batch d f {FLAGS} -o out {options}").assert_refused("parts/ is gone")
    run(f"batch f d {FLAGS} -o out {options} --modes 11").assert_refused("other settings")
    assert files() == before


def test_overwritten_results_stay_until_the_new_are_whole(run):
    save_folders()
    run(f"batch f d {FLAGS} -o out")
    Path("out/restored/notes.txt").write_text("mine")
    before = files()
    run(f"batch f d {FLAGS} -o out --overwrite --defocus '0, 10 waves pv'").assert_refused("too small")
    assert files() == before
    with mock.patch.object(batch, "_write", side_effect=KeyboardInterrupt):
        assert run(f"batch f d {FLAGS} -o out --overwrite --format fits").status == 130
    assert before.items() < files().items()
    assert run(f"batch f d {FLAGS} -o out --format fits --json").json["resumed"] == 3
    assert names_in("out/restored") == ["000000.fits", "000001.fits", "000002.fits", "notes.txt"]


def test_files_with_equal_names_sizes_and_times_are_told_apart(run):
    save_folders()
    run(f"batch d f {FLAGS} -o out")
    run(f"batch f d {FLAGS} -o out").assert_refused("have changed")


def write_envi(pair):
    header = "ENVI\nsamples = 64\nlines = 64\nbands = 2\ndata type = 12\ninterleave = bsq\n"
    if not Path("a.hdr").exists():
        Path("a.hdr").write_text(header)
    pair.tofile("a.raw")
    return "a.hdr"


def write_linked(pair):
    if not Path("a.h5").exists():
        with h5py.File("a.h5", "w") as file:
            file["data"] = h5py.ExternalLink("detector.h5", "data")
    with h5py.File("detector.h5", "w") as file:
        file["data"] = pair
    return "a.h5"


def write_zarr(pair):
    import zarr

    zarr.open_array("a.zarr", mode="a", shape=pair.shape, dtype=pair.dtype)[...] = pair
    return "a.zarr"


@pytest.mark.parametrize("write", [write_envi, write_linked, write_zarr])
def test_a_change_in_any_file_of_an_item_is_seen(run, write):
    line = f"batch {write(PAIRS[0])} {FLAGS} -o out --json"
    assert run(line).json["solved"] == 1 and run(line).json["resumed"] == 1
    write(PAIRS[1])
    run(line).assert_refused("have changed")


@pytest.mark.parametrize("command", ["batch", "solve --burst"])
@pytest.mark.parametrize(
    ("focused", "defocused", "refused"),
    [
        ((2, 3, 4), (1, 2, 3), "f/a2.npy would be paired with d/b1.npy"),
        ((1, 2, 4), (1, 2, 5), "f/a4.npy would be paired with d/b5.npy"),
        ((1, 3, 5), (2, 4, 6), None),
        ((120000, 120010, 120020), (120000, 120011, 120020), None),
    ],
)
def test_channels_must_hold_the_same_frames(run, command, focused, defocused, refused):
    for pair, one, other in zip(PAIRS, focused, defocused, strict=False):
        save(f"f/a{one}.npy", pair[0])
        save(f"d/b{other}.npy", pair[1])
    outcome = run(f"{command} f d {FLAGS} --json")
    if refused:
        outcome.assert_refused(refused)
    else:
        assert outcome.status in (0, 3)


def test_files_that_a_shell_lists_are_taken_in_natural_order(run):
    for number, pair in zip((1, 2, 10, 11), PAIRS, strict=False):
        save(f"frame{number}.npy", pair)
    run(f"batch {' '.join(names_in('.'))} {FLAGS} -o out --average --group 2")
    assert column("file") == ["frame1.npy", "frame10.npy"]


def test_a_short_last_group_is_solved_again_when_it_grows(run):
    save_folders(range(5))
    run(f"batch f d {FLAGS} --average --group 2 -o out")
    save_folders(range(5, 8))
    document = run(f"batch f d {FLAGS} --average --group 2 -o out --json").json
    run(f"batch f d {FLAGS} --average --group 2 -o fresh")
    assert (document["resumed"], document["solved"]) == (2, 2) and column("noll_5") == column(
        "noll_5", "fresh"
    )
    np.testing.assert_array_equal(phasediv.read("out/restored"), phasediv.read("fresh/restored"))
    assert sum(phasediv.load_result(path).shape[0] for path in Path("out/parts").iterdir()) == 4


def test_a_row_names_the_file_and_not_the_array_in_it(run):
    Path("h").mkdir()
    for number in range(2):
        with h5py.File(f"h/{number}.h5", "w") as file:
            file.update({"run/frames": PAIRS[number], "run/dark": PAIRS[0]})
    run(f"batch 'h/*.h5:run/frames' {FLAGS} -o out")
    assert column("file") == ["0.h5", "1.h5"]


@pytest.mark.parametrize(("command", "arrays"), [("batch", PAIRS[:2]), ("solve --overwrite", PAIRS[0])])
def test_results_may_go_into_the_folder_of_the_images(run, command, arrays):
    for number, array in enumerate(arrays):
        save(f"dir/{number}.npy", array)
    first, second = (run(f"{command} dir {FLAGS} -o dir --json").json for _ in range(2))
    assert first["sigma"] == second["sigma"] and second.get("resumed", 2) == 2


def test_a_folder_without_flock_is_still_locked(run, monkeypatch):
    def unsupported(*_):
        raise OSError(errno.ENOLCK, "No locks available")

    monkeypatch.setattr(pytest.importorskip("fcntl"), "flock", unsupported)
    save_folders()
    seen, write = [], batch._write
    with monkeypatch.context() as meanwhile:

        def second_run(*arguments):
            meanwhile.undo()
            seen.append(run(f"batch f d {FLAGS} -o out"))
            write(*arguments)

        meanwhile.setattr("phasediv.cli.batch._write", second_run)
        assert run(f"batch f d {FLAGS} -o out").status == 0
    seen[0].assert_refused("another phasediv batch is at work")
    assert run(f"batch f d {FLAGS} -o out --json").json["resumed"] == 3


@pytest.mark.parametrize(
    "option",
    [
        "--pupil out/psf.fits",
        "--pupil out/psf.fits --format tiff",
        "--pupil link.fits",
        "--defocus '0, out/wavefront.fits'",
        "--modes out/wavefront.fits",
        "--dark out/restored.fits",
        "--start out",
        "--instrument out/report.html",
    ],
)
def test_no_file_that_a_solve_reads_is_replaced(run, option):
    from astropy.io import fits

    save("pair.npy", PAIRS[0])
    run(f"solve pair.npy {FLAGS} -o out --format fits")
    fits.writeto("out/psf.fits", 1.0 * (np.hypot(*np.indices((32, 32)) - 15.5) < 16), overwrite=True)
    Path("out/report.html").write_text("obscuration = 0")
    Path("link.fits").symlink_to("out/psf.fits")
    before = files()
    run(f"solve pair.npy {FLAGS} -o out --format fits --overwrite {option}").assert_refused("is an input")
    assert files() == before


def test_restore_and_mean_keep_their_inputs_too(run):
    save("pair.npy", PAIRS[0])
    run(f"solve pair.npy {FLAGS} -o out --format fits")
    for line in (
        "restore pair.npy --result out --defocus '0, out/wavefront.fits' -o out/wavefront.fits",
        "mean out/psf.fits --frame -o out/psf.fits",
    ):
        run(f"{line} --overwrite").assert_refused("is an input")


def test_a_folder_holds_one_runs_files_and_the_users_own(run):
    save("pair.npy", PAIRS[0])
    run(f"solve pair.npy {FLAGS} -o out --format fits")
    Path("out/amplitude.fits").write_text("mine")
    written = run(f"solve pair.npy {FLAGS} -o out --format tiff --overwrite --json").json["files"]
    assert names_in("out") == sorted(["amplitude.fits", *(Path(name).name for name in written)])


def test_two_solves_at_once_each_get_a_folder(run, monkeypatch):
    save("pair.npy", PAIRS[0])
    write = outputs.write_result

    def overtaken(*arguments, **options):
        monkeypatch.setattr(outputs, "write_result", write)
        assert run(f"solve pair.npy {FLAGS} --modes 11").status == 0
        write(*arguments, **options)

    monkeypatch.setattr(outputs, "write_result", overtaken)
    assert run(f"solve pair.npy {FLAGS}").status == 0
    assert [len(phasediv.load_result(f"phasediv-result{end}").basis) for end in ("", "-2")] == [8, 5]


@pytest.mark.parametrize("output", ["", "-o out"])
def test_the_next_solve_tidies_up_after_a_kill(run, output):
    save("pair.npy", PAIRS[0])
    dying = "{'a': b'whole', 'b': lambda stream: os._exit(9)}"
    call = (
        f"write_files({{Path('out', k): v for k, v in {dying}.items()}})"
        if output
        else f"write_anew(Path('x'), {dying})"
    )
    subprocess.run([sys.executable, "-c", f"from {atomic.__name__} import *; {call}"], check=False)
    assert list(Path().rglob("*.part"))
    assert run(f"solve pair.npy {FLAGS} {output}").status == 0
    assert not list(Path().rglob("*.part"))


@pytest.mark.parametrize("command", ["solve", "batch"])
def test_a_pair_that_does_not_fit_is_refused_from_its_header(run, monkeypatch, command):
    with h5py.File("huge.h5", "w") as file:
        file.create_dataset("pair", (2, 16_384, 16_384), "u2", chunks=True)
    monkeypatch.setattr("phasediv.device.host_memory.available", lambda: 24 * 2**30)
    monkeypatch.setattr(h5py.Dataset, "__getitem__", lambda *_: pytest.fail("pixels were read"))
    tracemalloc.start()
    try:
        run(f"{command} huge.h5 {FLAGS} --device cpu").assert_refused("GB at once")
        assert tracemalloc.get_traced_memory()[1] < 2**28
    finally:
        tracemalloc.stop()


def digest(data):
    return hashlib.blake2b(data, digest_size=8).digest()


@pytest.mark.skipif(not RELEASED.is_dir(), reason="the released sample files are not here")
def test_a_series_that_the_first_release_wrote_is_read_and_not_added_to(run):
    shutil.copytree(RELEASED / "night", "out", copy_function=shutil.copyfile)
    shutil.copyfile(RELEASED / "night.npy", "night.npy")
    for folder in ("out", "out/parts"):
        Path(folder).chmod(0o755)
    # Its part is named by the time of its input, which no copy keeps. This is that release's formula.
    status = Path("night.npy").stat()
    of_file = digest(repr(([("night.npy", None, status.st_size, status.st_mtime_ns)],)).encode())
    name = digest(b"".join(digest(repr((n, n + 1, [of_file])).encode()) for n in range(3))).hex()
    next(Path("out/parts").iterdir()).rename(f"out/parts/000000-000002-{name}.npz")
    before, settings = column("noll_5"), json.loads(Path("out/series.json").read_text())["settings"]
    optics = f"--sampling {settings['sampling']} --obscuration {settings['obscuration']}"
    line = f"batch night.npy --channel-axis 1 {optics} --defocus '0, 1 wave pv' --no-images -o out --json"
    assert run(line).json["resumed"] == 3 and column("noll_5") == before
    assert column("diversity") == column("fine_rms") == ["", "", ""]
    shutil.copyfile("night.npy", "nightly.npy")
    run(line.replace("night.npy", "'night*.npy'")).assert_refused("begun by an earlier phasediv")
    assert column("noll_5") == before and len(list(Path("out/parts").iterdir())) == 1
    assert run(f"{line} --overwrite").json["solved"] == 3 and "" not in column("diversity")

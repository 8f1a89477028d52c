"""`phasediv batch`: layouts, damage, resuming, and real Dask workers on this machine's loopback."""

import csv
import errno
import os
import shlex
import shutil
import signal
import socket
import subprocess
import sys
import threading
import time
from contextlib import contextmanager
from pathlib import Path
from unittest import mock

import numpy as np
import psutil
import pytest
from support.imaging import ONE_WAVE_PV, Instrument, extended

import phasediv
from phasediv.pipeline.series import reader, runner, worker

OPTICS = phasediv.Optics(sampling=2.0)
FLAGS = "--sampling 2 --defocus '0, 1 wave pv' --modes 8 -o out"
TRUTH = np.array([0.1, -0.25, 0.3, 0.15, -0.2]) + np.outer(np.linspace(-1, 1, 12), [0.3, 0, 0.1, 0, 0])
FRAMES = extended(Instrument(across=64), TRUTH, size=64, reach=24, photons=3e4).astype(np.uint16)
PATIENCE = 120  # seconds; only a hang takes so long


def solved(frames, solver=phasediv.solve, **options):
    return solver(frames, OPTICS, [0, ONE_WAVE_PV], modes=8, **options)


def table(folder="out"):
    return list(csv.DictReader(Path(folder, "coefficients.csv").read_text("utf-8").splitlines()))


def coefficients(rows):
    return np.array([[float(row[f"noll_{j}"]) for j in range(4, 9)] for row in rows])


def save_folders(frames=FRAMES, first=0):
    for channel, name in enumerate("ab"):
        Path(name).mkdir(exist_ok=True)
        for number, frame in enumerate(frames, first):
            np.save(f"{name}/{name}{number}.npy", frame[channel])


def written(folder="out"):
    """When each finished part and image was written."""
    return {path: path.stat().st_mtime_ns for path in Path(folder).glob("*/[0-9]*")}


@pytest.fixture
def small_chunks(monkeypatch):
    monkeypatch.setattr(runner, "_MOST_ITEMS", 3)


def test_folders_give_a_table_a_plot_and_an_image_each(run, small_chunks, device):
    save_folders()
    outcome = run(f"batch a b {FLAGS} --device {device}")
    rows, expected = table(), solved(FRAMES, device=device)
    assert outcome.status == 0 and "12 wavefronts, 12 reliable" in outcome.out and outcome.err == ""
    assert [row["file"] for row in rows] == [f"a{number}.npy" for number in range(12)]
    np.testing.assert_allclose(coefficients(rows), expected.coefficients, atol=1e-5)
    np.testing.assert_allclose([float(row["noll_6_sigma"]) for row in rows], expected.sigma[:, 2], rtol=1e-3)
    np.testing.assert_allclose([float(row["rms"]) for row in rows], expected.rms, atol=1e-4)
    assert abs(coefficients(rows) - TRUTH).max() < 0.15
    np.testing.assert_allclose(phasediv.read("out/restored"), expected.image, rtol=1e-3)
    assert Path("out/coefficients.png").read_bytes().startswith(b"\x89PNG")


@pytest.mark.parametrize(
    "names",
    ["all.npy --channel-axis 1", "a.npy b.npy", "pairs", "'cubes/a*' 'cubes/b*'", "EACH"],
)
def test_every_layout_gives_the_same_series(run, small_chunks, names):
    np.save("all.npy", FRAMES)
    for folder in ("pairs", "cubes"):
        Path(folder).mkdir()
    for channel, name in enumerate("ab"):
        np.save(name, FRAMES[:, channel])
        for number, cube in enumerate(np.split(FRAMES[:, channel], [5, 10])):  # the last is shorter
            np.save(f"cubes/{name}{number}", cube)
    for number, pair in enumerate(FRAMES):
        np.save(f"pairs/{number}", pair)
    names = names.replace("EACH", " ".join(f"pairs/{number}.npy" for number in range(12)))
    document = run(f"batch {names} {FLAGS} --no-images --json --device cpu").json
    expected = solved(FRAMES, device="cpu").coefficients
    np.testing.assert_allclose(coefficients(table()), expected, atol=1e-5)
    np.testing.assert_allclose(document["scatter"], expected.std(axis=0), atol=1e-5)
    assert document["items"] == document["solved"] == 12 and not Path("out/restored").exists()


def test_fits_files_keep_their_times_and_coordinates(run):
    fits = pytest.importorskip("astropy.io.fits")
    for number, pair in enumerate(FRAMES[:3]):
        header = fits.Header({"DATE-OBS": f"2024-05-06T07:08:{10 + number}", "CRPIX1": 30.0 + number})
        fits.writeto(f"=pair{number}.fits", pair, header)
    outcome = run(f"batch '*.fits' {FLAGS} --region 0:64,4:64 --wavelength 500nm --unit nm --order ansi")
    row = table()[2]
    assert outcome.status == 0 and fits.getval("out/restored/000002.fits", "CRPIX1") == 28
    assert (row["time"], row["file"], row["unit"]) == ("2024-05-06T07:08:12", "'=pair2.fits", "nm")
    assert float(row["ansi_4"]) == pytest.approx(TRUTH[2, 0] * 500 / (2 * np.pi), abs=8)


def test_bursts_span_files_and_the_last_may_be_short(run, device):
    save_folders()
    assert run(f"batch a b {FLAGS} --burst --group 5 --device {device}").status == 0
    rows, bursts = table(), np.split(FRAMES, [5, 10])
    assert [(int(row["item"]), int(row["frame"])) for row in rows] == [(n // 5, n) for n in range(12)]
    expected = [solved(burst, phasediv.solve_burst, device=device).coefficients for burst in bursts]
    np.testing.assert_allclose(coefficients(rows), np.concatenate(expected), atol=1e-5)
    assert phasediv.read("out/restored").shape == (3, 64, 64)


def test_means_are_calibrated(run, device):
    dark = np.random.default_rng(0).integers(100, 3000, (64, 64), np.uint16)
    repeats = (FRAMES[[0] * 3 + [11] * 3] // 2 + dark).astype(np.uint16)
    np.save("dark.npy", dark)
    np.save("all.npy", repeats)
    save_folders(repeats)
    expected = solved((FRAMES[[0, 11]] // 2).astype(np.float32), device=device).coefficients
    for names in ("a b", "all.npy --channel-axis 1"):
        run(f"batch {names} {FLAGS} --average --group 3 --dark dark.npy --overwrite --device {device}")
        np.testing.assert_allclose(coefficients(table()), expected, atol=2e-3)


def test_a_series_of_fields_has_a_row_and_a_mosaic_each(run, device):
    fields = extended(Instrument(across=64), TRUTH[::6], size=(64, 140), reach=24, photons=3e4)
    np.save("all.npy", fields)
    assert run(f"batch all.npy --channel-axis 1 {FLAGS} --patch 64 --device {device}").status == 0
    expected = solved(fields, phasediv.solve_field, patch=64, device=device)
    np.testing.assert_allclose(coefficients(table()), expected.coefficients.mean(axis=(1, 2)), atol=1e-5)
    np.testing.assert_allclose(phasediv.read("out/restored"), expected.image, rtol=1e-3)
    part = phasediv.load_result(min(Path("out/parts").iterdir()))
    np.testing.assert_allclose(part[0].coefficients, expected[0].coefficients, atol=1e-5)
    assert [row["reliable_patches"] for row in table()] == ["1", "1"]


def test_damaged_files_are_skipped_and_taken_up_once_mended(run, small_chunks):
    save_folders()
    Path("a/a0.npy").write_bytes(b"")
    Path("b/b4.npy").write_bytes(Path("b/b4.npy").read_bytes()[:1000])
    np.save("a/a11.npy", np.ones((32, 64), np.uint16))
    outcome = run(f"batch a b {FLAGS}")
    rows = table()
    assert outcome.status == 4 and outcome.err.count("phasediv: skipped: ") == 3
    assert "b4.npy is cut short" in outcome.err and "b4.npy is cut short" in rows[4]["reason"]
    assert [int(row["item"]) for row in rows] == list(range(12))
    assert [number for number, row in enumerate(rows) if row["status"] == "skipped"] == [0, 4, 11]

    before = written()
    for number in (0, 4, 11):
        save_folders(FRAMES[number : number + 1], number)
    document = run(f"batch a b {FLAGS} --json").json
    assert (document["resumed"], document["solved"], document["skipped"]) == (9, 3, [])
    assert before.items() < written().items()
    np.testing.assert_allclose(coefficients(table()), solved(FRAMES).coefficients, atol=1e-5)


@pytest.mark.parametrize("options", ["", "--patch 64", "--burst --group 2"])
def test_an_item_with_one_image_twice_is_skipped(run, device, options):
    frames = FRAMES[:6].copy()
    frames[2, 1] = frames[2, 0]
    save_folders(frames)
    outcome = run(f"batch a b {FLAGS} {options} --device {device}")
    assert outcome.status == 4 and outcome.err.startswith("phasediv: skipped: a2.npy, b2.npy: ")
    assert "channels 1 and 2 hold the same image" in outcome.err and outcome.err.count("\n") == 1
    assert [row["file"] for row in table() if row["status"] == "skipped"] == ["a2.npy"]
    rows = [row for row in table() if row["status"] != "skipped"]
    assert len(rows) == (4 if "burst" in options else 5)
    assert abs(coefficients(rows) - TRUTH[[int(row["frame"]) for row in rows]]).max() < 0.15
    run(f"batch a a {FLAGS} {options} --device {device} -o twice").assert_refused("hold the same image")
    assert not Path("twice").exists()


def test_the_table_names_the_slips(run):
    np.save("all.npy", np.stack([FRAMES[0], FRAMES[1, ::-1], FRAMES[2] // [[[1]], [[2]]]]))
    assert run(f"batch all.npy --channel-axis 1 {FLAGS} --aligned").status == 3
    sound, swapped, dimmed = (row["reason"] for row in table())
    assert sound == "" and "may be swapped" in swapped and "said to be aligned" in dimmed


def test_an_unreliable_item_sets_the_exit_status(run):
    np.save("all.npy", np.concatenate([FRAMES[:2], 0 * FRAMES[:1]]))
    outcome = run(f"batch all.npy --channel-axis 1 {FLAGS} --json")
    assert outcome.status == 3 and outcome.json["unreliable"] == 1
    np.testing.assert_allclose(outcome.json["mean"], coefficients(table()[:2]).mean(axis=0), atol=1e-6)
    assert [row["status"] for row in table()] == ["reliable", "reliable", "not reliable"]


def test_a_full_disk_loses_nothing_that_was_finished(run, small_chunks, monkeypatch):
    save_folders()
    monkeypatch.setitem(worker.THREADS, "cpu", 1)
    room, sync = iter(range(10)), os.fsync

    def filling(descriptor):
        if next(room, None) is None:
            raise OSError(errno.ENOSPC, "No space left on device")
        sync(descriptor)

    with monkeypatch.context() as full:
        full.setattr(os, "fsync", filling)
        run(f"batch a b {FLAGS} --device cpu").assert_refused(
            "No space left on device; what is finished is kept"
        )
    before = written()
    assert len(before) == 2 * (3 + 1) and not list(Path("out").rglob("*.part"))
    assert run(f"batch a b {FLAGS} --device cpu --json").json["resumed"] == 6
    assert before.items() < written().items() and len(table()) == 12


def test_a_series_may_grow_move_and_lose_images(run, small_chunks):
    save_folders(FRAMES[:6])
    run(f"batch a b {FLAGS}")
    save_folders(FRAMES[6:], 6)
    Path("out/restored/000001.tif").unlink()
    Path("a").rename("moved")
    document = run(f"batch moved b {FLAGS} --json --memory 1GB --unit waves").json
    assert (document["resumed"], document["solved"]) == (3, 9) and len(phasediv.read("out/restored")) == 12
    assert run(f"batch moved b {FLAGS} --json").json["solved"] == 0


@pytest.mark.parametrize(
    ("change", "words"),
    [
        ("--modes 11", "other settings (modes"),
        ("--obscuration 0.2", "other settings (obscuration"),
        ("--defocus '0, 0.9 wave pv'", "other settings (diversity"),
        ("--region 0:60,0:60", "other settings (region"),
        ("--dark a/a0.npy", "other settings (dark"),
        ("--aligned", "other settings (aligned"),
        ("--fixed warp", "other settings (fixed"),
        ("--no-images", "other settings (images"),
        ("--patch 48", "other settings (patch"),
        ("", "items 0 to 2 have changed"),
    ],
)
def test_other_settings_or_files_are_refused(run, change, words):
    save_folders(FRAMES[:3])
    run(f"batch a b {FLAGS}")
    before, rows = written(), table()
    if not change:
        save_folders(FRAMES[5:6], 1)
    run(f"batch a b {FLAGS} {change}").assert_refused(words)
    assert written() == before and table() == rows
    if not change:
        assert run(f"batch a b {FLAGS} --overwrite --json").json["solved"] == 3 and table() != rows


@pytest.mark.parametrize(
    ("line", "words"),
    [
        ("a b --burst", "as in --group 10"),
        ("a b --group 2", "--group goes with"),
        ("a b --burst --group 0", "1 or more"),
        ("a 'b/b1*'", "a has 12 files and b/b1* has 3"),
        ("a/a0.npy a/a1.npy a/a2.npy", "give a folder, or a quoted pattern"),
        ("a b b", "as many entries in --defocus"),
        ("p0.npy p1.npy", "--channel-axis file"),
        ("a b --workers 2 --scheduler x", "not both"),
        ("a b --workers 0", "from 1 to"),
        ("a b --unit nm", "wavelength"),
        ("a b --dark nothing.fits", "no such file"),
        ("a b --shared", "go with --patch"),
        ("empty.npy b/b0.npy", "empty.npy is empty"),
    ],
)
def test_refusals_leave_nothing(run, line, words):
    save_folders()
    np.save("p0.npy", FRAMES[0])
    np.save("p1.npy", FRAMES[1])
    Path("empty.npy").touch()
    run(f"batch {line} {FLAGS}").assert_refused(words)
    assert not Path("out").exists()


def test_other_files_in_the_folder_are_safe(run):
    save_folders(FRAMES[:2])
    Path("out").mkdir()
    Path("out/coefficients.csv").write_text("mine")
    run(f"batch a b {FLAGS}").assert_refused("--overwrite")
    assert Path("out/coefficients.csv").read_text() == "mine"
    shutil.move("a", "out/restored")
    run(f"batch out/restored b {FLAGS} --overwrite").assert_refused("holds inputs")


def test_settings_that_fail_before_any_result_can_be_corrected(run):
    save_folders(FRAMES[:2])
    run(f"batch a b {FLAGS} --defocus '0, 10 waves pv'").assert_refused("too small")
    np.save("dark.npy", np.zeros((32, 32)))
    run(f"batch a b {FLAGS} --dark dark.npy").assert_refused("they must match")
    assert not Path("out").exists()
    assert run(f"batch a b {FLAGS}").status == 0


def test_reading_and_writing_go_on_during_a_solve(run, small_chunks, monkeypatch):
    save_folders()
    read, solve, reads = worker.Reader.read, worker.solve_as_asked, threading.Semaphore(0)
    solves, overlaps = [], []

    def reading(self, items):
        chunk = read(self, items)
        reads.release()
        return chunk

    def solving(*arguments, **options):
        solves.append(1)
        if len(solves) == 1:
            overlaps.append(all(reads.acquire(timeout=PATIENCE) for _ in range(2)))
        elif len(solves) == 2:
            overlaps.append(until(lambda: list(Path("out/parts").glob("*.npz"))))
        return solve(*arguments, **options)

    monkeypatch.setattr(worker.Reader, "read", reading)
    monkeypatch.setattr(worker, "solve_as_asked", solving)
    assert run(f"batch a b {FLAGS}").status == 0 and len(overlaps) == 2 and all(overlaps)


# Whole processes, with chunks of a few items so that there are many.

LONG = f"long.npy --channel-axis 1 {FLAGS} --device cpu"
COMMAND = (
    "import runpy, phasediv.pipeline.series.runner as runner; runner._MOST_ITEMS = 12; "
    "runpy.run_module('phasediv', run_name='__main__')"
)
REPEATS = 25


def until(condition):
    deadline = time.monotonic() + PATIENCE
    while not (found := condition()):
        assert time.monotonic() < deadline
        time.sleep(0.01)
    return found


@contextmanager
def process(*words):
    def hear_ctrl_c():  # A shell's background jobs ignore it.
        signal.signal(signal.SIGINT, signal.SIG_DFL)

    pipes = {"stdout": subprocess.PIPE, "stderr": subprocess.PIPE}
    with psutil.Popen([sys.executable, "-c", COMMAND, *words], preexec_fn=hear_ctrl_c, **pipes) as started:
        try:
            yield started
        finally:
            if started.poll() is None:
                for each in (*started.children(recursive=True), started):
                    each.kill()


@contextmanager
def under_way(options=""):
    """A long batch that has finished a part of its work."""
    np.save("long.npy", np.tile(FRAMES, (REPEATS, 1, 1, 1)))
    with process("batch", *shlex.split(f"{LONG} {options}")) as batch:
        until(lambda: len(list(Path("out/restored").glob("*.tif"))) >= 36 or batch.poll() is not None)
        assert batch.poll() is None, batch.communicate()
        yield batch


def assert_equal_to_in_process(run):
    assert run(f"batch {LONG} -o here").status == 0
    assert table() == table("here") and len(table()) == 12 * REPEATS
    np.testing.assert_array_equal(phasediv.read("out/restored"), phasediv.read("here/restored"))
    assert not list(Path("out").rglob("*.part"))


def test_a_killed_run_resumes(run):
    with under_way() as batch:
        batch.suspend()
        run(f"batch {LONG}").assert_refused("another phasediv batch is at work")
        batch.kill()
        batch.wait(PATIENCE)
    before = written()  # The kill may have come between a part and its images.
    items = {path: phasediv.load_result(path).settings["items"] for path in before if path.suffix == ".npz"}
    parts = {
        path: before[path]
        for path, numbers in items.items()
        if all(Path(f"out/restored/{number:06d}.tif") in before for number in numbers)
    }
    document = run(f"batch {LONG} --json").json
    assert document["resumed"] == sum(len(items[path]) for path in parts)
    assert document["solved"] > 0 and parts.items() < written().items()
    assert_equal_to_in_process(run)


def test_local_workers_listen_on_loopback_and_survive_a_kill(run):
    pytest.importorskip("distributed")
    with under_way("--workers 2") as batch:
        batch.suspend()  # so that it cannot finish meanwhile
        family = [batch, *batch.children(recursive=True)]
        listening = {
            each: {link.laddr.ip for link in each.net_connections() if link.status == psutil.CONN_LISTEN}
            for each in family
        }
        workers = [each for each in family[1:] if listening[each]]
        workers[0].kill()
        finished = len(list(Path("out/restored").glob("*.tif")))
        batch.resume()
        assert len(workers) == 2 and set().union(*listening.values()) == {"127.0.0.1"}
        _, errors = batch.communicate(timeout=PATIENCE)
    assert batch.returncode == 0 and errors == b"" and finished < 12 * REPEATS
    assert_equal_to_in_process(run)


@pytest.mark.parametrize("options", ["", "--workers 1"])
def test_ctrl_c_stops_cleanly(run, options):
    if options:
        pytest.importorskip("distributed")
    with under_way(options) as batch:
        family = [batch, *batch.children(recursive=True)]
        for each in family:
            each.send_signal(signal.SIGINT)
        _, errors = batch.communicate(timeout=PATIENCE)
    assert batch.returncode == 130 and errors == b"phasediv: interrupted\n"


def test_a_running_scheduler_is_joined_and_left_as_it_was(run):
    distributed = pytest.importorskip("distributed")
    save_folders()
    Path("b/b3.npy").write_bytes(b"not an array")
    place = {
        "host": "127.0.0.1",
        "dashboard_address": "127.0.0.1:0",
        "scheduler_kwargs": {"dashboard": False},
    }
    Path("elsewhere").mkdir()
    os.chdir("elsewhere")  # Workers do not share the command's folder.
    with distributed.LocalCluster(n_workers=1, threads_per_worker=2, **place) as cluster:
        os.chdir("..")
        np.save("dark.npy", np.zeros((64, 64)))
        outcome = run(
            f"batch a b {FLAGS} --dark dark.npy --device cpu --scheduler {cluster.scheduler_address}"
        )
        assert not any(name.startswith("phasediv") for name in cluster.scheduler.worker_plugins)
    assert outcome.status == 4 and "b3.npy" in outcome.err
    rows = [row for row in table() if row["status"] == "reliable"]
    expected = solved(np.delete(FRAMES, 3, axis=0), device="cpu").coefficients
    np.testing.assert_allclose(coefficients(rows), expected, atol=1e-5)


def test_a_scheduler_that_does_not_answer(run, monkeypatch):
    pytest.importorskip("distributed")
    monkeypatch.setattr("phasediv.pipeline.series.cluster._CONNECTING", 0.5)
    save_folders(FRAMES[:2])
    with socket.socket() as silent:
        silent.bind(("127.0.0.1", 0))
        address = f"tcp://127.0.0.1:{silent.getsockname()[1]}"
        run(f"batch a b {FLAGS} --scheduler {address}").assert_refused("no Dask scheduler answers")
    run(f"batch a b {FLAGS} --scheduler late.json").assert_refused("has not appeared")


def test_a_long_file_is_not_opened_again_for_each_chunk(run, monkeypatch):
    np.save("all.npy", FRAMES)
    monkeypatch.setattr(runner, "_MOST_ITEMS", 1)
    with mock.patch.object(reader, "open_channels", wraps=reader.open_channels) as opening:
        assert run(f"batch all.npy --channel-axis 1 {FLAGS} --device cpu").status == 0
    assert opening.call_count <= worker.THREADS["cpu"]


def test_dask_is_needed_only_for_a_cluster(run, monkeypatch):
    save_folders(FRAMES[:2])
    monkeypatch.delitem(sys.modules, "phasediv.pipeline.series.cluster", raising=False)
    for name in ("dask", "distributed"):
        monkeypatch.setitem(sys.modules, name, None)
    run(f"batch a b {FLAGS} --workers 2").assert_refused("pip install '.[cluster]' in your clone")
    assert run(f"batch a b {FLAGS}").status == 0

"""Run `phasediv batch` on files in a temporary folder, as a user would (Linux).

python benchmarks/series.py gpu        how busy the GPU is, and what the disk alone takes
python benchmarks/series.py length     a series, and one ten times as long
python benchmarks/series.py workers    two single-core workers against one

"Under way" runs from the first finished chunk to the last, which leaves out the start and the table.
"""

import argparse
import os
import subprocess
import sys
import tempfile
import threading
import time
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager
from datetime import datetime
from functools import cache
from pathlib import Path
from typing import NamedTuple

import numpy as np
from astropy.io import fits

import phasediv

FLAGS = ["--sampling", "2", "--defocus", "0, 1 wave pv", "--overwrite"]


class Run(NamedTuple):
    seconds: float  # the whole process
    each: float  # seconds an item, under way
    span: tuple[float, float]  # under way, by the clock
    peak: int  # bytes resident


@cache
def pairs(side):
    """A few different exposures, which a series repeats."""
    scene = np.tile(phasediv.example_scene(min(side, 512)), (max(side // 512, 1),) * 2)
    wavefronts = phasediv.random_wavefront(21, 0.6, seed=0, frames=16 if side < 1024 else 1)
    return phasediv.simulate(scene, phasediv.Optics(2.0), "0, 1 wave pv", wavefronts, seed=0).astype(
        np.uint16
    )


def write_cube(folder, side, count):
    np.save(path := folder / "cube.npy", np.resize(pairs(side), (count, 2, side, side)))
    return [path, "--channel-axis", "1"]


def write_files(folder, side, count, frames=1):
    """FITS files of one pair, or NumPy cubes. All but the first are links, so all lie in the page cache."""
    (folder := folder / "pairs").mkdir()
    save, first = (fits.writeto, folder / "0.fits") if frames == 1 else (np.save, folder / "0.npy")
    save(first, np.resize(pairs(side), (frames, 2, side, side)).squeeze())
    for number in range(1, count // frames):
        first.with_stem(str(number)).hardlink_to(first)
    return [folder, "--channel-axis", "-3"]


def batch(folder, words, cores=None):
    pinned = ["taskset", "-c", ",".join(map(str, cores))] if cores else []
    command = [*pinned, sys.executable, "-m", "phasediv", "batch", *words, *FLAGS, "-o", folder / "out"]
    began, peak = time.perf_counter(), 0
    with subprocess.Popen(command, stdout=subprocess.DEVNULL) as process:
        while process.poll() is None:
            peak = max(peak, resident(process.pid))
            time.sleep(0.01)
    seconds = time.perf_counter() - began
    assert process.returncode in (0, 3)
    parts = sorted(
        (path.stat().st_mtime, *map(int, path.name.split("-")[:2]))
        for path in (folder / "out/parts").iterdir()
    )
    later = sum(last - first + 1 for _, first, last in parts[1:])
    return Run(seconds, (parts[-1][0] - parts[0][0]) / max(later, 1), (parts[0][0], parts[-1][0]), peak)


def resident(pid):
    try:
        return int(Path(f"/proc/{pid}/statm").read_text().split()[1]) * os.sysconf("SC_PAGESIZE")
    except OSError, IndexError:
        return 0


@contextmanager
def utilisation():
    """Yields a list that fills with (time, share of it in which a kernel ran), as the driver reports."""
    query = [
        "nvidia-smi",
        "-i",
        "0",
        "--query-gpu=timestamp,utilization.gpu",
        "--format=csv,noheader,nounits",
    ]
    samples = []

    def listen(lines):
        for when, percent in (line.split(",") for line in lines):
            samples.append(
                (datetime.strptime(when, "%Y/%m/%d %H:%M:%S.%f").timestamp(), float(percent) / 100)
            )

    with subprocess.Popen([*query, "-lms", "50"], stdout=subprocess.PIPE, text=True) as watcher:
        listener = threading.Thread(target=listen, args=(watcher.stdout,))
        listener.start()
        try:
            yield samples
        finally:
            watcher.terminate()
            listener.join()


def disk_alone(folder, count):
    """Seconds an item to read the inputs and to write as many bytes as the outputs, on eight threads."""

    def read(path):
        with path.open("rb", buffering=0) as stream:
            block = bytearray(min(path.stat().st_size, 2**23))
            while stream.readinto(block):
                pass

    def write(path):
        with path.with_suffix(".copy").open("wb") as stream:
            stream.write(memoryview(zeros)[: path.stat().st_size])
            stream.flush()
            os.fsync(stream.fileno())

    inputs, outputs = list(folder.glob("pairs/*")), list(folder.glob("out/*/*"))
    zeros, began = bytes(max(path.stat().st_size for path in outputs)), time.perf_counter()
    with ThreadPoolExecutor(8) as threads:
        list(threads.map(read, inputs))
        list(threads.map(write, outputs))
    return (time.perf_counter() - began) / count


def gpu(scale, only):
    cases = {
        "fields": (2048, 360, 1, ["--patch", "128"]),
        "cubes": (256, 51_200, 512, ["--no-images"]),
        "files": (256, 1_536, 1, []),
    }
    for name in only or cases:
        side, count, frames, options = cases[name]
        with tempfile.TemporaryDirectory() as place:
            words = write_files(folder := Path(place), side, count := int(count * scale), frames)
            with utilisation() as samples:
                run = batch(folder, [*words, *options, "--device", "gpu"])
            busy = np.mean([share for when, share in samples if run.span[0] <= when <= run.span[1]])
            print(
                f"{name}: {count:,} pairs of {side}² in {run.seconds:.1f} s; "
                f"under way {1e3 * run.each:.3f} ms "
                f"an item and the GPU {busy:.0%} busy; "
                f"the disk alone {1e3 * disk_alone(folder, count):.3f} ms"
            )


def length(scale, device):
    for count in (int(400 * scale), int(4_000 * scale)):
        with tempfile.TemporaryDirectory() as place:
            run = batch(Path(place), [*write_cube(Path(place), 128, count), "--device", device])
        print(
            f"{count:,} pairs of 128²: {run.seconds:.1f} s, under way {1e3 * run.each:.3f} ms an item, "
            f"peak {run.peak / 1e6:.0f} MB"
        )


def workers(scale):
    count, cores = int(7_000 * scale), sorted(os.sched_getaffinity(0))

    def run(chosen):
        with tempfile.TemporaryDirectory() as place:
            words = [*write_cube(Path(place), 128, count), "--device", "cpu", "--workers", str(len(chosen))]
            return batch(Path(place), words, chosen)

    # With cores to spare, both run at once, and skip the neighbours that may be the same core.
    spare = len(cores) > 4
    with ThreadPoolExecutor(2 if spare else 1) as threads:
        one, two = threads.map(run, (cores[:1], cores[2:5:2] if spare else cores[:2]))
    print(f"{count:,} pairs of 128²")
    print(f"in all: {one.seconds:.1f} s against {two.seconds:.1f} s, {one.seconds / two.seconds:.2f}×")
    print(f"under way: {1e3 * one.each:.2f} ms against {1e3 * two.each:.2f} ms, {one.each / two.each:.2f}×")


if __name__ == "__main__":
    parser = argparse.ArgumentParser(
        description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter
    )
    parser.add_argument("what", choices=("gpu", "length", "workers"))
    parser.add_argument("cases", nargs="*", help="for gpu: some of fields, cubes and files")
    parser.add_argument("--scale", type=float, default=1.0, help="a factor on the length of every series")
    parser.add_argument("--device", default="auto", help="for length")
    arguments = parser.parse_args()
    if arguments.what == "gpu":
        gpu(arguments.scale, arguments.cases)
    elif arguments.what == "length":
        length(arguments.scale, arguments.device)
    else:
        workers(arguments.scale)

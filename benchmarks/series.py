"""Run `phasediv batch` on files in a temporary folder, as a user would (Linux).

python benchmarks/series.py gpu        how busy the GPU is, and what the disk alone takes
python benchmarks/series.py length     a series, and one ten times as long
python benchmarks/series.py workers    two single-core workers against one

"Under way" runs from the first finished chunk to the last, which leaves out the start and the table.
"""

import argparse
import os
import shutil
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
    block, path = pairs(side), folder / "cube.npy"
    with path.open("wb") as stream:
        header = {"descr": block.dtype.str, "fortran_order": False, "shape": (count, *block.shape[1:])}
        np.lib.format.write_array_header_1_0(stream, header)
        for first in range(0, count, len(block)):
            stream.write(block[: count - first])
    return [path, "--channel-axis", "1"]


def write_files(folder, side, count):
    (folder := folder / "pairs").mkdir()
    for number, pair in enumerate(distinct := pairs(side)):
        fits.writeto(folder / f"{number}.fits", pair)
    copies = [
        (folder / f"{n % len(distinct)}.fits", folder / f"{n}.fits") for n in range(len(distinct), count)
    ]
    with ThreadPoolExecutor() as threads:
        list(threads.map(shutil.copyfile, *zip(*copies, strict=True)))
    return [folder]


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
    except (OSError, IndexError):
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
    """Seconds an item to read the inputs and to write as many bytes as the outputs, on six threads."""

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

    inputs, outputs = [*folder.glob("pairs/*"), *folder.glob("*.npy")], list(folder.glob("out/*/*"))
    zeros, began = bytes(max(path.stat().st_size for path in outputs)), time.perf_counter()
    with ThreadPoolExecutor(6) as threads:
        list(threads.map(read, inputs))
        list(threads.map(write, outputs))
    return (time.perf_counter() - began) / count


def gpu(scale, only):
    cases = {
        "fields": (write_files, 2048, 150, ["--patch", "128"]),
        "cube": (write_cube, 256, 20_000, ["--no-images"]),
        "cube-images": (write_cube, 256, 4_000, []),
        "files": (write_files, 256, 2_000, []),
    }
    for name in only or cases:
        write, side, count, options = cases[name]
        with tempfile.TemporaryDirectory() as place:
            words = write(folder := Path(place), side, count := int(count * scale))
            with utilisation() as samples:
                run = batch(folder, [*words, *options, "--device", "gpu"])
            busy = np.mean([share for when, share in samples if run.span[0] <= when <= run.span[1]])
            print(
                f"{name}: {count:,} pairs of {side}² in {run.seconds:.1f} s; under way {1e3 * run.each:.3f} ms an "
                f"item and the GPU {busy:.0%} busy; the disk alone {1e3 * disk_alone(folder, count):.3f} ms"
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
    count, cores, runs = int(3_000 * scale), sorted(os.sched_getaffinity(0)), []
    with tempfile.TemporaryDirectory() as place:
        words = [*write_cube(Path(place), 128, count), "--device", "cpu"]
        for number in (1, 2):
            runs.append(run := batch(Path(place), [*words, "--workers", str(number)], cores[:number]))
            print(
                f"{number} worker(s), {count:,} pairs of 128²: {run.seconds:.1f} s, under way {1e3 * run.each:.2f} ms"
            )
    print(
        f"whole command {runs[0].seconds / runs[1].seconds:.2f}×, under way {runs[0].each / runs[1].each:.2f}×"
    )


if __name__ == "__main__":
    parser = argparse.ArgumentParser(
        description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter
    )
    parser.add_argument("what", choices=("gpu", "length", "workers"))
    parser.add_argument("cases", nargs="*", help="for gpu: some of fields, cube, cube-images and files")
    parser.add_argument("--scale", type=float, default=1.0, help="a factor on the length of every series")
    parser.add_argument("--device", default="auto", help="for length")
    arguments = parser.parse_args()
    if arguments.what == "gpu":
        gpu(arguments.scale, arguments.cases)
    elif arguments.what == "length":
        length(arguments.scale, arguments.device)
    else:
        workers(arguments.scale)

"""Time phasediv's reading and calibration beside each format's own library.

    python benchmarks/reading.py [--cold] [--cube]

The files lie in the page cache, unless --cold drops them from it before every read. --cube instead
measures the peak memory of `phasediv mean` on a 4 GB cube. Both need Linux.
"""

import argparse
import os
import subprocess
import sys
import tempfile
import time
from functools import partial
from pathlib import Path

import h5py
import numpy as np
import scipy.io
import tifffile
from astropy.io import fits
from spectral.io import envi

import phasediv
from phasediv.pipeline.observation import Request, open_observation

SHAPE = (50, 1024, 1024)
ROUNDS = 5


def write_hdf5(path, frames):
    with h5py.File(path, "w") as file:
        file["frames"] = frames


def read_hdf5(path):
    with h5py.File(path) as file:
        return file["frames"][()]


def read_fits(path):
    return fits.getdata(path, memmap=False)


# name: (writer, the library's own reader)
FORMATS = {
    "frames.fits": (fits.writeto, read_fits),
    "rice.fits": (lambda path, frames: fits.CompImageHDU(frames).writeto(path), read_fits),
    "frames.tif": (tifffile.imwrite, tifffile.imread),
    "zlib.tif": (lambda path, frames: tifffile.imwrite(path, frames, compression="zlib"), tifffile.imread),
    "frames.h5": (write_hdf5, read_hdf5),
    "frames.mat": (
        lambda path, frames: scipy.io.savemat(path, {"frames": frames.T.swapaxes(0, 1)}),
        lambda path: scipy.io.loadmat(path)["frames"].transpose(2, 0, 1),
    ),
    "frames.hdr": (
        lambda path, frames: envi.save_image(path, frames.transpose(1, 2, 0), interleave="bsq"),
        lambda path: np.asarray(envi.open(path).load(dtype=np.uint16)).transpose(2, 0, 1),
    ),
    "frames.npy": (np.save, np.load),
}


def forget(folder):
    """Drop a folder's files from the page cache."""
    for path in Path(folder).iterdir():
        with path.open("rb") as file:
            os.fsync(file)
            os.posix_fadvise(file.fileno(), 0, 0, os.POSIX_FADV_DONTNEED)


def best_times(works, path, cold):
    """The works take turns, so that a busy moment does not fall on one alone."""
    times = np.empty((ROUNDS, len(works)))
    for turn, index in np.ndindex(times.shape):
        if cold:
            forget(Path(path).parent)
        start = time.perf_counter()
        works[index](path)
        times[turn, index] = time.perf_counter() - start
    return times.min(axis=0)


def in_numpy(path, read, settings):
    """Calibrated frames as a careful script makes them, with no search for saturation."""
    dark, flat = (np.load(settings[key]).astype(np.float32) for key in ("dark", "flat"))
    flat -= dark
    frames = np.subtract(read(path), dark, dtype=np.float32, order="C")
    frames *= flat.mean() / flat
    return frames


def calibrated(path, settings, average):
    with open_observation(Request((path,), settings), burst=True) as observation:
        return observation.mean("cpu") if average else observation.burst("cpu")


def compare(folder, cold):
    random = np.random.default_rng(0)
    frames = random.integers(900, 1100, SHAPE, np.uint16)
    settings = {"sampling": 2, "defocus": 0, "dark": f"{folder}/dark.npy", "flat": f"{folder}/flat.npy"}
    np.save(settings["dark"], frames[0] / 10)
    np.save(settings["flat"], frames[1])
    print(f"uint16 {SHAPE}: the library's time, then multiples of it")
    print(f"{'':12} {'library':>9}   read   mean frames  NumPy")
    for name, (write, read) in FORMATS.items():
        with tempfile.TemporaryDirectory(dir=folder) as inner:
            path = f"{inner}/{name}"
            write(path, frames)
            works = [read, phasediv.read]
            works += [partial(calibrated, settings=settings, average=average) for average in (True, False)]
            library, *ours = best_times([*works, partial(in_numpy, read=read, settings=settings)], path, cold)
        print(
            f"{name:12} {library * 1e3:6.0f} ms",
            *(f"{seconds / library:6.2f}" for seconds in ours),
            flush=True,
        )


def peak_memory(folder):
    path = Path(folder, "cube.npy")
    cube = np.lib.format.open_memmap(path, "w+", np.float32, (250, 2048, 2048))
    cube[:] = 1
    del cube
    script = "import sys; from phasediv.cli.main import main; main(sys.argv[1:]);"
    script += "print(open('/proc/self/status').read())"
    for options in ([], ["--frame"], ["--axis", "0,1"]):
        start = time.perf_counter()
        command = [sys.executable, "-c", script, "mean", path, "--device", "cpu", *options]
        status = subprocess.run(command, capture_output=True, text=True, check=True).stdout
        megabytes = int(status.partition("VmHWM:")[2].split()[0]) * 1024 / 1e6
        print(
            f"mean of 4.2 GB {' '.join(options):11} {megabytes:4.0f} MB, {time.perf_counter() - start:.1f} s"
        )


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--cold", action="store_true")
    parser.add_argument("--cube", action="store_true")
    chosen = parser.parse_args()
    with tempfile.TemporaryDirectory() as scratch:
        if chosen.cube:
            peak_memory(scratch)
        else:
            compare(scratch, chosen.cold)

"""Time phasediv's reading and calibration beside each format's own library.

    python benchmarks/reading.py [--cube]

The files lie in the page cache. --cube instead measures the peak memory of `phasediv mean` on a 4 GB
cube, and needs Linux.
"""

import argparse
import subprocess
import sys
import tempfile
import time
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
        scipy.io.loadmat,
    ),
    "frames.hdr": (
        lambda path, frames: envi.save_image(path, frames.transpose(1, 2, 0), interleave="bsq"),
        lambda path: envi.open(path).load(dtype=envi.open(path).dtype),
    ),
    "frames.npy": (np.save, np.load),
}


def best_time(work, path, *arguments):
    times = []
    for _ in range(3):
        start = time.perf_counter()
        work(path, *arguments)
        times.append(time.perf_counter() - start)
    return min(times)


def calibrated(path, settings, average):
    with open_observation(Request((path,), settings), burst=True) as observation:
        return observation.mean("cpu") if average else observation.burst("cpu")


def compare(folder):
    random = np.random.default_rng(0)
    frames = random.integers(900, 1100, SHAPE, np.uint16)
    settings = {"sampling": 2, "defocus": 0, "dark": f"{folder}/dark.npy", "flat": f"{folder}/flat.npy"}
    np.save(settings["dark"], frames[0] / 10)
    np.save(settings["flat"], frames[1])
    print(f"uint16 {SHAPE}: library, then read, calibrated mean and calibrated frames as ratios to it")
    for name, (write, read) in FORMATS.items():
        with tempfile.TemporaryDirectory(dir=folder) as inner:
            path = f"{inner}/{name}"
            write(path, frames)
            library = best_time(read, path)
            ours = [best_time(phasediv.read, path)]
            ours += [best_time(calibrated, path, settings, average) for average in (True, False)]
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
    parser.add_argument("--cube", action="store_true")
    chosen = parser.parse_args()
    with tempfile.TemporaryDirectory() as scratch:
        if chosen.cube:
            peak_memory(scratch)
        else:
            compare(scratch)

"""Time phasediv's reading and calibration beside each format's own library.

    python benchmarks/reading.py [--cold] [--cube] [--microscopy [FILE ...]]

The files lie in the page cache, unless --cold drops them from it before every read. --cube instead
measures the peak memory of `phasediv mean` on a 4 GB cube. Both need Linux. --microscopy times plain reading
of microscopes' formats: stacks that it writes, or your own files.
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


def read_czi(path):
    """The library gives a plane at a time, so they go into one array as a careful script has them."""
    from pylibCZIrw import czi

    with czi.open_czi(path) as file:
        planes = [file.total_bounding_box[letter][1] for letter in "TCZ"]
        stack = None
        for index in np.ndindex(*planes):
            plane = file.read(plane=dict(zip("TCZ", index, strict=True)))
            stack = np.empty((*planes, *plane.shape), plane.dtype) if stack is None else stack
            stack[index] = plane
    return stack


def microscopes():
    """By ending: a writer of (channel, z, row, column), and the library's own reader."""
    import liffile
    import mrc
    import mrcfile
    import nd2
    import zarr

    sys.path.insert(0, str(Path(__file__).parents[1] / "tests"))
    from support import microscopes as writers

    def read_zarr(path):
        group = zarr.open_group(path, mode="r")
        return group[group.attrs.get("ome", group.attrs)["multiscales"][0]["datasets"][0]["path"]][...]

    return {
        ".nd2": (writers.write_nd2, nd2.imread),
        ".czi": (writers.write_czi, read_czi),
        ".lif": (writers.write_lif, liffile.imread),
        ".dv": (writers.write_dv, mrc.imread),
        ".mrc": (lambda path, stack: writers.write_mrc(path, np.concatenate(stack)[None]), mrcfile.read),
        ".zarr": (partial(writers.write_zarr, chunks=(1, 1, *SHAPE[1:])), read_zarr),
        # SER has no library of note, so it is held to NumPy.
        ".ser": (
            lambda path, stack: writers.write_ser(path, np.concatenate(stack)),
            lambda path: np.fromfile(path, "<u2", offset=178),
        ),
    }


def compare_microscopes(folder, paths, cold):
    formats = microscopes()
    stack = np.random.default_rng(0).integers(900, 1100, (2, SHAPE[0] // 2, *SHAPE[1:]), np.uint16)
    print(f"{'':24} {'library':>11}   read")
    for path in paths or [Path(folder, f"stack{ending}") for ending in formats]:
        write, read = formats[path.suffix]
        if not paths:
            write(path, stack)
        library, ours = best_times([read, phasediv.read], str(path), cold, rounds=3 * ROUNDS)
        print(f"{path.name[-24:]:24} {library * 1e3:8.2f} ms {ours / library:6.2f}", flush=True)


def forget(folder):
    """Drop a folder's files from the page cache."""
    for path in filter(Path.is_file, Path(folder).rglob("*")):
        with path.open("rb") as file:
            os.fsync(file)
            os.posix_fadvise(file.fileno(), 0, 0, os.POSIX_FADV_DONTNEED)


def best_times(works, path, cold, rounds=ROUNDS):
    """The works take turns, so that a busy moment does not fall on one alone."""
    times = np.empty((rounds, len(works)))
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
    settings["flat_dark"] = settings["dark"]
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
    parser.add_argument("--microscopy", nargs="*", type=Path, metavar="FILE")
    chosen = parser.parse_args()
    with tempfile.TemporaryDirectory() as scratch:
        if chosen.cube:
            peak_memory(scratch)
        elif chosen.microscopy is not None:
            compare_microscopes(scratch, chosen.microscopy, chosen.cold)
        else:
            compare(scratch, chosen.cold)

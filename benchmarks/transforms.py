"""Time phasediv's own FFTs beside the libraries that are installed, in µs for each complex64 plane.

    python benchmarks/transforms.py [--device cpu|gpu]

The CPU runs one thread, beside SciPy and, if they are there, mkl_fft and pyFFTW. The GPU runs beside cuFFT.
"""

import argparse
from functools import partial
from importlib.util import find_spec

import numpy as np
import scipy.fft

from phasediv.device import resolve_device
from phasediv.device.tuning import device_seconds
from phasediv.report.tables import aligned
from phasediv.solver.model.workspace import Workspace

# About the planes of one problem. The GPU takes many problems at once.
STACKS = ((38, 32, 32), (86, 48, 48), (2, 80, 80), (1, 128, 128), (1, 256, 256))
PROBLEMS = {"cpu": 1, "gpu": 1024}


def contenders(device, planes):
    """Each library's name, and its quickest way to transform the planes."""
    yield "phasediv", Workspace(device, len(planes)).transform(planes, len(planes))
    if device.name == "gpu":
        yield "cuFFT", device.bind_fft(planes, inverse=False)
        return
    yield "SciPy", partial(scipy.fft.fft2, planes, overwrite_x=True)
    if find_spec("mkl_fft"):
        import mkl
        import mkl_fft

        mkl.set_num_threads(1)
        yield "MKL", partial(mkl_fft.fft2, planes, out=planes)
    if find_spec("pyfftw"):
        import pyfftw

        yield "FFTW", pyfftw.FFTW(planes, planes, axes=(1, 2), flags=["FFTW_PATIENT"]).execute


def main():
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument("--device", default="auto", choices=["auto", "cpu", "gpu"])
    device, rows = resolve_device(parser.parse_args().device), []
    for count, *shape in STACKS:
        planes, times = device.empty((count * PROBLEMS[device.name], *shape), np.complex64), {}
        for name, step in contenders(device, planes):
            planes.fill(0)  # anything else would overflow, transformed in place again and again
            times[name] = f"{1e6 * device_seconds(device, step) / len(planes):.3g}"
        rows.append([f"{len(planes)} × {shape[0]}²", *times.values()])
    print(device.describe()["model"], aligned([["planes", *times], *rows], left=[0]), sep="\n")


if __name__ == "__main__":
    main()

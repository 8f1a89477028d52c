"""Warm times of point sources, with the errors of the answers that were timed.

    python benchmarks/stars.py [--device gpu] [--stack STACK.tif] [--peer-python PYTHON]

STACK is pyOTF's measured bead, 25 planes of 256². PYTHON is an interpreter that has solvephase 0.2.0 and
pyOTF 0.0.3, which run on the CPU.
"""

import argparse
import json
import subprocess
import sys
import tempfile
from functools import partial
from pathlib import Path

import numpy as np

import phasediv
from phasediv.device import resolve_device, to_host
from phasediv.pipeline.benchmark import time_calls
from phasediv.report.kernel_timings import duration

sys.path.append(str(Path(__file__).parents[1] / "tests"))
from support import imaging

OPTICS, PLANES = phasediv.Optics(2.0, 0.2), (-1.5, 0.0, 1.5)
TELESCOPE = imaging.Instrument(obscuration=0.2)


def timed(name, device, call, count=1, error=None):
    result, _, warm = time_calls(call, device)
    words = f"; error {error(result):.3f} rad" if error else ""
    print(f"{name}: {duration(warm / count)}{words}", flush=True)
    return warm / count


def peer(python, name, own, truth=None, **case):
    with tempfile.TemporaryDirectory() as folder:
        np.savez(Path(folder, "case.npz"), **case)
        command = [python, Path(__file__).with_name("point_peers_timer.py"), name, Path(folder, "case.npz")]
        found = json.loads(subprocess.run(command, check=True, capture_output=True).stdout)
    words = "" if truth is None else f"; error {distance(found['found'], truth):.3f} rad"
    print(
        f"  {name}: {duration(found['seconds'])}, {found['seconds'] / own:.2f} times as long{words}",
        flush=True,
    )


def distance(found, truth):
    return np.median(np.linalg.norm(to_host(found) - truth, axis=-1))


def stars(device, python):
    truth = np.array([imaging.draw_wavefront(36, 0.8, seed) for seed in range(8)])
    images = np.float32([imaging.point(TELESCOPE, each, offset=100, seed=n) for n, each in enumerate(truth)])
    solve = partial(
        phasediv.solve, optics=OPTICS, diversity=PLANES, scene="point", modes=36, device=device.name
    )
    own = timed(
        "a star in three planes of 64², Noll 4-36, one at a time",
        device,
        lambda: [solve(each).coefficients for each in images],
        len(images),
        lambda found: distance(np.array(found), truth),
    )
    if python:
        peer(python, "solvephase", own, truth, images=images, defocus=PLANES, sampling=2.0, obscuration=0.2)
    count = 1024 if device.name == "gpu" else 32
    batch = device.asarray(np.resize(images, (count, *images.shape[1:])))
    timed(
        f"each of {count:,}",
        device,
        lambda: solve(batch),
        count,
        lambda r: distance(r.coefficients[:8], truth),
    )


def bead(device, path, python):
    stack, lens = (
        phasediv.read(path)[:, 64:192, 67:195],
        {"wavelength": "520 nm", "na": 0.85, "pixel": "130 nm"},
    )
    solve = partial(phasediv.solve, stack, diversity="-3.6 um to 3.6 um", scene="point", device=device.name)
    own = timed("the bead stack, cut to 128²", device, partial(solve, phasediv.Optics.microscope(**lens)))
    if python:
        peer(python, "pyotf", own, images=stack[None])
    scalar = phasediv.Optics.microscope(**lens, vectorial=False)
    timed('the same with vectorial=False and fixed="all"', device, partial(solve, scalar, fixed="all"))


def ripples(device):
    def wavefront(x, y):
        return imaging.as_phase(imaging.draw_wavefront())(x, y) + 0.15 * np.cos(12 * np.pi * np.hypot(x, y))

    def error(result):
        lit = np.isfinite(result.map)
        left, plane = (result.map - imaging.map_of(wavefront, 64))[lit], np.c_[lit[lit], np.argwhere(lit)]
        return np.std(left - plane @ np.linalg.lstsq(plane, left)[0])

    images = imaging.point(imaging.Instrument(across=192), wavefront, (-3, 0, 3), size=128)
    options = {"scene": "point", "map_size": 64, "device": device.name}
    call = partial(phasediv.solve, images, phasediv.Optics(), (-3, 0, 3), **options)
    timed("a map of 64 points from three planes of 128²", device, call, error=error)


def field(device):
    truth, light = imaging.draw_wavefront(), np.zeros((3, 1024 + 96, 1024 + 96))
    for place in np.random.default_rng(0).uniform(0, 1024, (100, 2)):
        one = imaging.point(
            TELESCOPE, truth, size=96, shift=place % 1, photons=1, noise=False, oversampling=3
        )
        light[:, int(place[0]) : int(place[0]) + 96, int(place[1]) : int(place[1]) + 96] += one
    images = imaging.expose(light[:, 48:-48, 48:-48], 3e4, offset=100)
    call = partial(phasediv.solve, images, OPTICS, PLANES, scene="points", device=device.name)
    timed("100 stars in three planes of 1024²", device, call, error=lambda r: distance(r.coefficients, truth))


if __name__ == "__main__":
    parser = argparse.ArgumentParser(
        description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter
    )
    parser.add_argument("--device", default="auto", choices=["auto", "cpu", "gpu"])
    parser.add_argument("--stack")
    parser.add_argument("--peer-python")
    given = parser.parse_args()
    chosen = resolve_device(given.device)
    print(chosen.describe()["model"])
    stars(chosen, given.peer_python)
    if given.stack:
        bead(chosen, given.stack, given.peer_python)
    ripples(chosen)
    field(chosen)

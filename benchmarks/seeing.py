"""Bursts through turbulence with no last mode: their accuracy, and the time that they take.

    python benchmarks/seeing.py accuracy [--peer-python PYTHON]
    python benchmarks/seeing.py speed [--device gpu]
    python benchmarks/seeing.py field [--device gpu] [--side 1024] [--frames 100]

Unless it says otherwise, a burst has 24 pairs of 128² at 10⁴ photons a pixel, and adaptive optics leaves 30 %
of Noll 2 to 21. PYTHON is an interpreter that has torchmfbd 0.9.2.
"""

import argparse
import subprocess
import sys
import tempfile
import time
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import numpy as np
from scipy import ndimage

import phasediv
from phasediv.device import resolve_device, to_host
from phasediv.pipeline.benchmark import time_calls
from phasediv.report.kernel_timings import duration

sys.path.append(str(Path(__file__).parents[1] / "tests"))
from support.fields import compare_images
from support.imaging import ONE_WAVE_PV, make_scene

OPTICS, DEFOCUS = phasediv.Optics(sampling=2.0), (0.0, ONE_WAVE_PV)
INNER = np.s_[32:-32, 32:-32]


def burst(seed, strength=8, removed=0.7, frames=24, size=128, photons=1e4):
    """The images, their screens, and the scene."""
    scene = make_scene(("leaves", "clouds")[seed % 2], (size + 128,) * 2, seed)
    screens = phasediv.PhaseScreens(strength, frames=frames, removed=removed, seed=seed)
    images = phasediv.simulate(
        scene, OPTICS, DEFOCUS, turbulence=screens, size=size, photons=photons, seed=seed
    )
    return images.astype(np.float32), screens, scene[64:-64, 64:-64]


CASES = {
    "D/r0 = 8": {},
    "6 frames": {"frames": 6},
    "96 frames": {"frames": 96},
    "1,000 photons": {"photons": 1e3},
    "D/r0 = 12": {"strength": 12},
    "D/r0 = 5, uncorrected": {"strength": 5, "removed": 0},
}


def peer_scenes(python, images):
    """Each over its mean. Of the numbers of modes that were tried, 45 gave its best images."""
    with tempfile.TemporaryDirectory() as folder:
        path = Path(folder, "bursts.npz")
        settings = {"modes": 45, "defocus": DEFOCUS, "sampling": OPTICS.sampling, "obscuration": 0}
        np.savez(path, images=images, batches=np.arange(len(images))[:, None], **settings)
        timer = Path(__file__).with_name("torchmfbd_timer.py")
        subprocess.run([python, timer, "cpu", path], check=True, capture_output=True)
        return np.load(path.with_suffix(".peer.npz"))["scenes"]


def image_errors(images, scenes):
    """Each one's error and contrast in the middle, which torchmfbd's window leaves whole."""
    pairs = zip(images, scenes, strict=True)
    return np.array([compare_images(a[INNER] / a.mean(), b[INNER] / b.mean()) for a, b in pairs])


def image_figures(images, scenes):
    return "image off by {:.3f}, contrast {:.2f}".format(*np.median(image_errors(images, scenes), axis=0))


def accuracy(device, python):
    for name, options in CASES.items():
        images, screens, scenes = zip(*(burst(seed, **options) for seed in range(4)), strict=True)
        result = phasediv.solve_burst(np.array(images), OPTICS, DEFOCUS, device=device.name)
        errors = np.linalg.norm(result.coefficients - [each.coefficients(21) for each in screens], axis=-1)
        ratios = errors / np.linalg.norm(result.sigma, axis=-1)
        print(
            f"{name}: error {np.median(errors):.3f} (90 % {np.quantile(errors, 0.9):.3f}), over its bar "
            f"{np.median(ratios):.2f}, {result.reliable.mean():.0%} reliable, "
            f"{np.mean(result.reliable & (ratios > 3)):.1%} misled; "
            f"D/r0 {np.median(result.seeing.strength):.1f}; {image_figures(result.image, scenes)}",
            flush=True,
        )
        if python and "frames" not in options:
            print(f"  torchmfbd: {image_figures(peer_scenes(python, np.array(images)), scenes)}", flush=True)


def speed(device):
    with ThreadPoolExecutor() as pool:
        images = np.array([each for each, *_ in pool.map(burst, range(4))])
    long = np.concatenate([images[0], burst(0, frames=216)[0]])
    counts = (1, 4, 32) if device.name == "gpu" else (1,)
    work = {f"{count} of 24 frames": np.resize(images, (count, *images.shape[1:])) for count in counts}
    for name, given in (work | {"1 of 240 frames": long[None]}).items():
        resident = device.asarray(given)
        result, _, warm = time_calls(
            lambda resident=resident: phasediv.solve_burst(resident, OPTICS, DEFOCUS, device=device.name),
            device,
        )
        print(
            f"{name}: {duration(warm / len(given))} a burst, {to_host(result.iterations).mean():.0f} steps",
            flush=True,
        )


def field(device, side, frames):
    """One tile is repeated over the field. Each frame is distorted by 2 pixels RMS, at points 256 apart."""
    tile, screens = make_scene("leaves", (256, 256), 0), phasediv.PhaseScreens(8, frames=frames, removed=0.7)
    wide, copies = np.pad(tile, 64, "wrap"), -(-side // 256)
    flows = np.random.default_rng(0).normal(0, 2, (frames, 2, 1 + copies, 1 + copies))
    flows -= flows.mean(axis=0)

    def exposed(frame):
        light = phasediv.simulate(
            wide, OPTICS, DEFOCUS, turbulence=screens[frame : frame + 1], size=256, photons=None
        )
        places = np.indices((side, side)) + [ndimage.zoom(each, side / len(each)) for each in flows[frame]]
        warped = [ndimage.map_coordinates(each, places, mode="grid-wrap") for each in light[0]]
        return np.random.default_rng(frame).poisson(1e4 * np.maximum(warped, 0)).astype(np.float32)

    with ThreadPoolExecutor() as pool:
        images = np.array(list(pool.map(exposed, range(frames))))
    for call in ("first", "second"):
        began = time.perf_counter()
        result = phasediv.solve_field(images, OPTICS, DEFOCUS, burst=True, device=device.name)
        print(f"{side}², {frames} frames, {call} call: {time.perf_counter() - began:.1f} s", flush=True)
    error, contrast = compare_images(
        result.image[INNER], 1e4 * np.tile(tile, (copies, copies))[:side, :side][INNER]
    )
    print(
        f"{result.misfit.size} patches, {result.iterations.mean():.0f} steps, "
        f"{result.reliable.mean():.0%} reliable, D/r0 {np.median(result.seeing.strength):.1f}; "
        f"mosaic off by {error:.3f}, contrast {contrast:.2f}"
    )


if __name__ == "__main__":
    parser = argparse.ArgumentParser(
        description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter
    )
    parser.add_argument("what", choices=("accuracy", "speed", "field"))
    parser.add_argument("--device", default="auto")
    parser.add_argument("--side", type=int, default=1024)
    parser.add_argument("--frames", type=int, default=100)
    parser.add_argument("--peer-python", metavar="PYTHON")
    given = parser.parse_args()
    chosen = resolve_device(given.device)
    print(chosen.describe()["model"])
    if given.what == "field":
        field(chosen, given.side, given.frames)
    else:
        speed(chosen) if given.what == "speed" else accuracy(chosen, given.peer_python)

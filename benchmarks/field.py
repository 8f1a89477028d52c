"""Time and accuracy of `solve_field`.

python benchmarks/field.py speed [--device gpu] [--side 2048]
python benchmarks/field.py map
python benchmarks/field.py shared
"""

import argparse
import time

import numpy as np
from scipy.ndimage import gaussian_filter

import phasediv
from phasediv.device import resolve_device

OPTICS, DIVERSITY = phasediv.Optics(sampling=2.0), "0, 1 wave pv"


def pair(side, wavefront, photons=1e4, seed=0):
    scene = np.tile(phasediv.example_scene(512), (-(-side // 512),) * 2)[:side, :side]
    shift = [[0, 0], [1.3, -2.6]]
    return phasediv.simulate(scene, OPTICS, DIVERSITY, wavefront, photons=photons, shift=shift, seed=seed)


def speed(device, side):
    """From host arrays to the mosaic and its residuals on the host."""
    for rms in (0.6, 1.5):
        truth = phasediv.random_wavefront(21, rms, seed=1)
        images = pair(side, truth).astype(np.float32)
        for options in ({}, {"shared": True}):
            times = []
            for _ in range(8 if device == "gpu" else 2):
                began = time.perf_counter()
                result = phasediv.solve_field(images, OPTICS, DIVERSITY, device=device, **options)
                times.append(time.perf_counter() - began)
            error = np.median(np.linalg.norm(result.coefficients - truth, axis=-1))
            print(
                f"{side}², {rms} rad RMS, {'shared' if options else 'a wavefront a patch'}: "
                f"{1e3 * np.median(times[1:]):,.1f} ms (first call {1e3 * times[0]:,.0f}), "
                f"{result.borrowed.size} patches, error {error:.3f} rad, "
                f"{np.mean(result.reliable):.0%} reliable"
            )


def field_map(device, side=768, nodes=7):
    """The wavefront changes by 1 rad RMS from edge to edge. The PSF is exact on a grid of nodes."""
    scene, middle = phasediv.example_scene(side), phasediv.random_wavefront(21, 0.5, seed=1)
    down, across = np.zeros((2, 18))
    down[[0, 2]], across[[1, 4]] = (0.4, 0.3), (-0.4, 0.3)
    hats = np.maximum(1 - abs(np.linspace(0, nodes - 1, side) - np.arange(nodes)[:, None]), 0)
    light = sum(
        phasediv.simulate(scene, OPTICS, DIVERSITY, middle + y * down + x * across, photons=None)
        * np.outer(rows, columns)
        for y, rows in zip(np.linspace(-1, 1, nodes), hats, strict=True)
        for x, columns in zip(np.linspace(-1, 1, nodes), hats, strict=True)
    )
    images = np.random.default_rng(0).poisson(1e4 * light)
    result = phasediv.solve_field(images, OPTICS, DIVERSITY, device=device)
    errors = result.coefficients - (middle + (result.centres * 2 / (side - 1) - 1) @ [down, across])
    scaled = errors / result.sigma
    print(
        f"{result.borrowed.size} patches, {result.reliable.sum()} reliable; median error "
        f"{np.median(np.linalg.norm(errors, axis=-1)):.3f} rad; errors over error bars: RMS "
        f"{np.sqrt(np.mean(scaled**2)):.2f}, {np.mean(abs(scaled) < 2):.1%} within two"
    )
    single = phasediv.solve(images, OPTICS, DIVERSITY, device=device).image
    for name, image in (("focused image", images[0]), ("one wavefront", single), ("mosaic", result.image)):
        wrong, true = (gaussian_filter(each, 1.0)[16:-16, 16:-16] for each in (image / 1e4 - scene, scene))
        print(f"{name}: off by {wrong.std() / true.std():.1%} of the scene's contrast")


def shared(device, side=512, trials=6):
    for photons in (1e4, 300):
        rows = []
        for seed in range(trials):
            truth = phasediv.random_wavefront(21, 0.7, seed=seed)
            images = pair(side, truth, photons, seed)
            own, joint = (
                phasediv.solve_field(images, OPTICS, DIVERSITY, shared=one, device=device)
                for one in (False, True)
            )
            estimates = own.coefficients[2, 2], own.average().coefficients, joint.coefficients
            rows.append([*(np.linalg.norm(each - truth) for each in estimates), np.linalg.norm(joint.sigma)])
        one, mean, together, bar = np.sqrt(np.mean(np.square(rows), axis=0))
        print(
            f"{photons:g} photons, rad RMS: one patch {one:.3f}, mean of the patches {mean:.3f}, "
            f"shared {together:.3f} (error bar {bar:.3f})"
        )


if __name__ == "__main__":
    parser = argparse.ArgumentParser(
        description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter
    )
    parser.add_argument("what", choices=("speed", "map", "shared"))
    parser.add_argument("--device", default="auto")
    parser.add_argument("--side", type=int, default=2048)
    arguments = parser.parse_args()
    chosen = resolve_device(arguments.device)
    print(chosen.describe()["model"])
    if arguments.what == "speed":
        speed(chosen.name, arguments.side)
    else:
        {"map": field_map, "shared": shared}[arguments.what](chosen.name)

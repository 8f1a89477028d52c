"""The half of beside_torchmfbd.py that runs where torchmfbd is installed. It needs no phasediv.

    python benchmarks/torchmfbd_timer.py cpu|gpu FILE.npz ...

Each file holds `images` (problem, frame, channel, row, column), `batches` (call, problem) as indices into
them, `modes`, `defocus`, `sampling` and `obscuration`. Beside it goes FILE.peer.npz, with the coefficients
from Noll 4, each call's seconds in the optimiser's loop and in all, and its first restored scene.
"""

import contextlib
import logging
import sys
import tempfile
import time
from pathlib import Path
from typing import NamedTuple

import numpy as np
import torch
import torchmfbd

WAVELENGTH, DIAMETER = 5e-7, 1.0  # metres; only the sampling matters
NOISE = 1e-5
THREADS = torch.get_num_threads()


class Method(NamedTuple):
    """The best of the settings that were tried. L-BFGS stops by absolute tolerances, so `level` matters."""

    optimizer: str
    iterations: int
    rate: float
    level: float


FOR_PAIRS, FOR_BURSTS = Method("lbfgs", 5, 1.0, 100.0), Method("adam", 100, 0.08, 1.0)


class LoopEnded(Exception):
    """Carries the seconds of the optimiser's loop."""


class Rehearsal(torchmfbd.Deconvolution):
    """Stops as the loop ends, since the restoration that follows takes several times as long."""

    def _stop(self, now):
        raise LoopEnded(now - self.t0_convergence)

    tf_convergence = property(fset=_stop)


def configuration(case, method, device):
    side, centimetres = case["images"].shape[-1], 100 * DIAMETER
    arcseconds = np.degrees(WAVELENGTH / DIAMETER / float(case["sampling"])) * 3600
    hole = centimetres * float(case["obscuration"])
    return {
        "psf": {"model": "zernike", "nmax_modes": int(case["modes"]) - 1, "jitter": False},  # from Noll 2
        "telescope": {"diameter": centimetres, "central_obscuration": hole, "spider": 0},
        "object1": {"wavelength": WAVELENGTH * 1e10, "cutoff": [0.85, 0.95], "image_filter": "scharmer"},
        "images": {
            "n_pixel": side,
            "pix_size": float(arcseconds),
            "apodization_border": side // 4,
            "remove_gradient_apodization": False,
        },
        "optimization": {
            "gpu": {"gpu": 0, "cpu": -1}[device],
            "lr_modes": method.rate,
            "lr_obj": 0.02,
            "transform": "none",
        },
        "initialization": {"modes_std": 0.0, "object": "contrast"},
        "annealing": {"type": "none", "start_pct": 0.0, "end_pct": 0.5},
        "regularization": {},
    }


def deconvolve(kind, case, batch, device):
    """One call: the coefficients, the loop's seconds, all the seconds, and the first scene over its mean."""
    images = case["images"][batch]
    method = FOR_BURSTS if images.shape[1] > 1 else FOR_PAIRS
    frames = torch.from_numpy(images * (method.level / images.mean(axis=(-2, -1), keepdims=True)))
    start = time.perf_counter()
    peer = kind(configuration(case, method, device))
    if (peer.device.type == "cuda") != (device == "gpu"):
        raise SystemExit(f"torchmfbd took {peer.device}, not the {device.upper()}")
    peer.cuda, peer.handle = False, None  # or its loop would spend time asking the GPU for its load
    for channel, defocus in enumerate(case["defocus"].tolist()):
        noise = torch.full(frames.shape[:2], NOISE)
        peer.add_frames(frames[:, :, channel], noise, id_diversity=channel, diversity=defocus)
    peer.deconvolve(
        optimizer=method.optimizer,
        n_iterations=method.iterations,
        simultaneous_sequences=len(batch),
        infer_object=False,
    )
    found = peer.modes.detach().cpu().numpy()[..., 2:]
    return (
        found,
        peer.total_time_convergence,
        time.perf_counter() - start,
        peer.obj[0][0].cpu().numpy() / method.level,
    )


def rehearse(case, device, threads):
    """The seconds of the first call's loop on so many threads."""
    torch.set_num_threads(threads)
    try:
        deconvolve(Rehearsal, case, case["batches"][0], device)
    except LoopEnded as ended:
        return ended.args[0]
    raise SystemExit("this torchmfbd does not time its loop as 0.9.2 does")


def time_case(path, device):
    case = dict(np.load(path))
    # Its basis is cached in the working folder, whatever the sampling was.
    with tempfile.TemporaryDirectory() as folder, contextlib.chdir(folder):
        # On busy cores its threads wait for each other, and one alone is many times faster.
        choices = sorted({1, THREADS}) if device == "cpu" else [THREADS]
        rehearsed, threads = min((rehearse(case, device, count), count) for count in choices)
        torch.set_num_threads(threads)
        calls = [deconvolve(torchmfbd.Deconvolution, case, batch, device) for batch in case["batches"]]
    found, loops, wholes, scenes = map(np.array, zip(*calls, strict=True))
    loops[0] = min(loops[0], rehearsed)
    np.savez(path.with_suffix(".peer.npz"), found=found, loops=loops, wholes=wholes, scenes=scenes)


if __name__ == "__main__":
    logging.disable()
    for name in sys.argv[2:]:
        time_case(Path(name).resolve(), sys.argv[1])

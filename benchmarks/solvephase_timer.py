"""As torchmfbd_timer.py, for solvephase 0.2.0. It takes one pair a call, and its loop is not timed apart.

python benchmarks/solvephase_timer.py cpu|gpu FILE.npz ...
"""

import sys
import time
from pathlib import Path

import numpy as np
import solvephase

WAVELENGTH = 1e-6  # metres; only the sampling matters
METRES = WAVELENGTH / (2 * np.pi)  # of optical path, in a radian
PUPIL_SAMPLES, TAPER = 64, 0.75  # the best of the settings that were tried


def time_case(path, device):
    case = np.load(path)
    images = case["images"][case["batches"][:, 0], 0].astype(float)
    pupil = solvephase.Pupil.circular(PUPIL_SAMPLES, obscuration=float(case["obscuration"]))
    basis = solvephase.Basis.zernike(pupil, int(case["modes"]) - 3, start=4, annular=False)
    model = solvephase.FocalPlaneModel(
        pupil,
        WAVELENGTH,
        images.shape[-2:],
        sampling=float(case["sampling"]),
        diversity=solvephase.zernike_diversity(pupil, 4, case["defocus"] * METRES, annular=False),
        device=device,
        precision="single",
    )

    def solve(pair):
        start = time.perf_counter()
        found = solvephase.phase_diversity(model, pair, basis=basis, window_alpha=TAPER).coefficients
        return solvephase.to_numpy(found) / METRES, time.perf_counter() - start

    solve(images[0])
    found, seconds = map(np.array, zip(*map(solve, images), strict=True))
    np.savez(path.with_suffix(".peer.npz"), found=found, loops=seconds, wholes=seconds)


if __name__ == "__main__":
    for name in sys.argv[2:]:
        time_case(Path(name), sys.argv[1])

"""Times a peer for stars.py, in an interpreter that has it. Prints its seconds and its coefficients as JSON.

python benchmarks/point_peers_timer.py solvephase|pyotf FILE.npz
"""

import json
import sys
import time

import numpy as np

METRES = 1e-6 / (2 * np.pi)  # of optical path, in a radian at 1 µm


def solvephase_on(case):
    """Version 0.2.0, at the best of the settings that were tried."""
    import solvephase

    pupil = solvephase.Pupil.circular(64, obscuration=float(case["obscuration"]))
    options = {
        "basis": solvephase.Basis.zernike(pupil, 35, start=2, annular=False),
        "diversity": solvephase.zernike_diversity(pupil, 4, case["defocus"] * METRES, annular=False),
        "sampling": float(case["sampling"]),
    }
    options |= {"read_noise": 3.0, "oversample": 2, "method": "lm", "precision": "single"}
    return lambda images: (
        solvephase.retrieve(images - 100.0, pupil, 1e-6, **options).coefficients[2:] / METRES
    )


def pyotf_on(case):
    """Version 0.0.3, for the bead stack, with its fit of 120 Zernike polynomials."""
    from pyotf.phaseretrieval import retrieve_phase
    from pyotf.utils import prep_data_for_PR

    def solve(images):
        optics = {"wl": 520, "na": 0.85, "ni": 1.0, "res": 130, "zres": 300}
        found = retrieve_phase(prep_data_for_PR(images), optics, 100, 1e-6, 1e-6)
        return found.fit_to_zernikes(120).pcoefs

    return solve


if __name__ == "__main__":
    case = np.load(sys.argv[2])
    solve, found, seconds = {"solvephase": solvephase_on, "pyotf": pyotf_on}[sys.argv[1]](case), [], []
    for images in (case["images"][0], *case["images"]):
        began = time.perf_counter()
        found.append(np.asarray(solve(images)).tolist())
        seconds.append(time.perf_counter() - began)
    print(json.dumps({"seconds": np.median(seconds[1:]), "found": found[1:]}))

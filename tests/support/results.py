"""Results built by hand, for testing what is done with one."""

import numpy as np

import phasediv
from phasediv.optics import as_basis, as_diversity

TELESCOPE = {"wavelength": "525 nm", "diameter": "1 m", "pixel": "0.055 arcsec", "obscuration": 0.3}


def made_up_result(
    modes=11, *, batch=(), frames=None, flags=0, optics=None, diversity=(0, "1 wave pv"), **fields
):
    """A result of random values with consistent shapes."""
    random = np.random.default_rng(0)
    optics = optics or phasediv.Optics.telescope(**TELESCOPE)
    basis, channels = as_basis(modes), len(diversity)
    each = (*batch, *(() if frames is None else (frames,)))
    sigma = random.uniform(0.01, 0.03, (*each, len(basis))).astype(np.float32)
    values = {
        "coefficients": random.normal(0, 0.2, sigma.shape).astype(np.float32),
        "sigma": sigma,
        "covariance": sigma[..., None] ** 2 * np.eye(len(basis), dtype=np.float32),
        "reliable": np.full(each, flags == 0),
        "flags": np.full(each, flags, np.int32),
        "image": random.normal(1000, 100, (*batch, 32, 40)).astype(np.float32),
        "residuals": random.normal(0, 10, (*each, channels, 32, 40)).astype(np.float32),
        "history": np.broadcast_to([40.0, 6.0, 1.4, 1.05, 1.02, 1.02], (*batch, 6)),
        "iterations": np.full(batch, 4),
        "misfit": np.full(batch, 1.02),
        "shift": random.normal(0, 1, (*each, channels, 2)),
        "gain": np.ones((*batch, channels)),
        "noise": np.full((*batch, channels), 10.0),
        "masked": np.full(batch, 3),
        "settings": {"scene": "extended", "aligned": False, "burst": frames is not None},
    }
    known = as_diversity(list(diversity), optics)
    return phasediv.Result(**values | fields, optics=optics, diversity=known, basis=basis, device="cpu")

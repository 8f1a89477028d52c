"""The wavefront, in the modes that the user asked for. Each is scaled to unit RMS."""

import math

import numpy as np
from numpy.typing import NDArray

from phasediv.optics import Basis, KarhunenLoeve
from phasediv.optics.wavefront import lit_overlap
from phasediv.optics.zernike import index_to_nm, kolmogorov_covariance
from phasediv.solver import tuned
from phasediv.solver.setup import Setup
from phasediv.solver.terms.term import Floats, Light, Parameter, SumOfMaps

LAST_FIXED_ORDER = 5  # the prior of higher ones is learned, and in a burst that of all
_FLATTENING = 0.7  # figure errors fall more slowly with order than turbulence does


def prior_of(basis: Basis) -> Floats:
    """(J,) radians RMS that are expected of each mode."""
    shape = (basis.spread * basis.rms) ** (1.0 if isinstance(basis, KarhunenLoeve) else _FLATTENING)
    return np.asarray(tuned.PRIOR_RMS * shape / np.linalg.norm(shape))


def unit_overlap(setup: Setup) -> Floats:
    """(J, J) `lit_overlap` of the unknowns."""
    basis = setup.basis
    return np.asarray(lit_overlap(setup.views[0].optics, basis) / np.outer(basis.rms, basis.rms))


def turbulent_prior(variance: float, seeing: float = tuned.USUAL_SEEING) -> float:
    """Radians RMS that are expected of a mode with this variance at D = r₀."""
    return math.sqrt(variance * seeing ** (5 / 3))


class Modes(SumOfMaps):
    name = "modes"
    by_frame, reported = True, False

    def parameters(self, setup: Setup) -> list[Parameter]:
        basis = setup.basis
        orders = [index_to_nm(j)[0] for j in basis.noll] if basis.noll else [0] * len(basis)
        spreads, parameters = prior_of(basis) * (tuned.STRONG_PRIOR if setup.strong else 1), []
        for name, spread, order in zip(basis.names, spreads, orders, strict=True):
            if not (setup.turbulent and order):
                parameters.append(Parameter(name, spread, order if order > LAST_FIXED_ORDER else 0))
                continue
            variance = kolmogorov_covariance([order], order)[0, 0]
            if (
                not setup.signed and order <= LAST_FIXED_ORDER
            ):  # too little is known to outgrow a narrow prior
                spread = turbulent_prior(variance, tuned.SPECKLE_SEEING)
            parameters.append(Parameter(name, spread, order, turbulent=turbulent_prior(variance)))
        return parameters

    def free_frames(self, setup: Setup) -> NDArray[np.bool_]:
        return np.full(setup.frames + 1, setup.fit_modes)

    def maps(self, light: Light) -> Floats:
        basis = light.setup.basis
        return (
            basis.sample(light.grid)
            * (light.setup.phase_ratio(light.view) / light.ratio / basis.rms)[:, None, None]
        )

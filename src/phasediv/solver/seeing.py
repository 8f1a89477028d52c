"""What a burst showed of its turbulence."""

from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from phasediv.optics import Basis, Optics
from phasediv.optics.zernike import index_to_nm, kolmogorov_covariance
from phasediv.solver.instrument import Finding
from phasediv.solver.terms.term import Floats
from phasediv.solver.terms.turbulence import fried_parameter


class Seeing(NamedTuple):
    """The turbulence of a burst. ``...`` stands for the axes of independent problems.

    Attributes
    ----------
    strength, sigma : (...)
        D / r₀ at the reference wavelength, and its error. Both are 0 where the burst showed no fine modes.
    r0 : (...) or None
        In metres, where the optics give the diameter.
    unfitted : (...)
        Radians RMS that the fitted modes lack. The image, `strehl`, `psf()` and `mtf()` allow for them.
    orders : (order,)
    removed : (..., order)
        The share of each radial order's variance that adaptive optics removed; NaN where `strength` is 0.
    """

    strength: Any
    sigma: Any
    r0: Any
    unfitted: Any
    orders: NDArray[np.intp]
    removed: Floats

    @classmethod
    def of(
        cls,
        found: Finding,
        optics: Optics,
        wavefronts: tuple[Floats, Basis],
        sigma: Floats,
        lit: NDArray[np.bool_],
        last: int,
    ) -> Seeing:
        """`wavefronts` and `sigma` are (..., frame, mode), of which the frames that are `lit` count.

        Orders beyond the `last` are only partly fitted.
        """
        (strength, unfitted), (coefficients, basis) = np.moveaxis(found.value, -1, 0), wavefronts
        matrix = basis.zernike_matrix()
        each = np.array([index_to_nm(j + 4)[0] for j in range(len(matrix))])
        weights = (lit / np.maximum(lit.sum(-1, keepdims=True), 1))[..., None]
        # A static aberration is no turbulence, and what the prior held back of a mode is in its error.
        moving = (coefficients - np.sum(weights * coefficients, -2, keepdims=True)) @ matrix.T
        variances = np.sum(weights * moving**2, -2) / np.maximum(1 - np.sum(weights**2, -2), 1e-9)
        variances += np.sum(weights * sigma**2, -2) @ matrix.T**2
        orders = np.unique(each[each <= last])
        shares = [
            variances[..., each == n].mean(-1) / kolmogorov_covariance([n], n)[0, 0] for n in map(int, orders)
        ]
        known = np.where(strength > 0, strength, np.nan)
        removed = np.maximum(1 - np.stack(shares, -1) / known[..., None] ** (5 / 3), 0)
        return cls(
            strength, found.sigma[..., 0][()], fried_parameter(optics, known[()]), unfitted, orders, removed
        )

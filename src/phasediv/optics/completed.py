"""A basis, followed by the Zernike polynomials that it lacks; or replaced by a map."""

from dataclasses import dataclass
from functools import cached_property, lru_cache
from typing import Any

import numpy as np

from phasediv.optics.basis import FIRST_MODE, Basis, Zernike
from phasediv.optics.grid import disc_quadrature, without_plane
from phasediv.optics.maps import SmoothMaps
from phasediv.optics.values import Floats, read_only
from phasediv.optics.zernike import index_to_nm, kolmogorov_covariance, zernike_values

_RINGS = 48
_LACKING = 0.1  # share of a polynomial's power outside a basis, from which the basis lacks it


@lru_cache(maxsize=16)
def _nearest(basis: Basis, last: int) -> tuple[Floats, Floats]:
    """The (last − 3, J) coefficients that come nearest to Noll 4 to `last`, and the power that they leave."""
    x, y, weights = disc_quadrature(_RINGS)
    modes = without_plane(basis.evaluate(x, y), x, y, weights) / basis.rms[:, None]
    products = (Zernike(last).evaluate(x, y) * weights) @ modes.T
    nearest = products @ np.linalg.pinv((modes * weights) @ modes.T, rcond=1e-4, hermitian=True)
    return nearest / basis.rms, 1 - np.vecdot(nearest, products)


def lacking(basis: Basis, last: int) -> tuple[int, ...]:
    """The Noll indices up to `last` that `basis` cannot make."""
    if basis.noll is not None:
        return tuple(sorted(set(range(FIRST_MODE, last + 1)) - set(basis.noll)))
    return tuple((FIRST_MODE + np.flatnonzero(_nearest(basis, last)[1] > _LACKING)).tolist())


def remainders(basis: Basis, noll: tuple[int, ...], x: Floats, y: Floats) -> Floats:
    """(len(noll), N) polynomials that `basis` lacks, each less the part of it that `basis` can make."""
    values = zernike_values(noll, x, y)
    if basis.noll is None:
        values -= _nearest(basis, max(noll))[0][np.subtract(noll, FIRST_MODE)] @ basis.evaluate(x, y)
    return values


@lru_cache(maxsize=16)
def independent_in_turbulence(noll: tuple[int, ...]) -> tuple[Floats, Floats]:
    """Rows of orthonormal sums of these polynomials that turbulence does not correlate, and their variances.

    Each takes the place of the polynomial that it is most like, which alone is far too steep at the rim.
    """
    orders, folds = np.transpose([index_to_nm(j) for j in noll])
    sums, variances = np.zeros((len(noll), len(noll))), np.zeros(len(noll))
    for fold in set(folds):
        members = np.flatnonzero(folds == fold)
        values, vectors = np.linalg.eigh(kolmogorov_covariance(orders[members], abs(fold)))
        rows = vectors.T[::-1]
        sums[np.ix_(members, members)], variances[members] = rows * np.sign(rows[:, :1]), values[::-1]
    return read_only(sums), read_only(variances)


@dataclass(frozen=True, eq=False)
class _Completed(Basis):
    basis: Basis
    added: tuple[int, ...]

    @cached_property
    def names(self) -> tuple[str, ...]:
        return self.basis.names + Zernike(self.added).names

    def evaluate(self, x: Floats, y: Floats) -> Floats:
        return np.concatenate([self.basis.evaluate(x, y), remainders(self.basis, self.added, x, y)])

    def to_dict(self) -> dict[str, Any]:
        raise NotImplementedError("a result keeps its basis and its fine modes apart")

    def _deviations(self) -> Floats:
        return np.ones(len(self))

    def _order_holding(self, share: float) -> int:
        return max(self.basis.order, index_to_nm(max(self.added))[0])


@dataclass(frozen=True, eq=False)
class Mapped(Basis):
    """Whole wavefronts, from (count, n, n) maps that are NaN where the pupil is dark."""

    maps: Floats

    @cached_property
    def names(self) -> tuple[str, ...]:
        return tuple(f"map {n + 1}" for n in range(len(self.maps)))

    @cached_property
    def _smooth(self) -> SmoothMaps:
        return SmoothMaps(self.maps)

    def evaluate(self, x: Floats, y: Floats) -> Floats:
        return self._smooth(x, y)

    def to_dict(self) -> dict[str, Any]:
        raise NotImplementedError("a result keeps its maps itself")

    def _deviations(self) -> Floats:
        return np.ones(len(self))

    def _order_holding(self, share: float) -> int:
        return len(self.maps[0]) // 4


def completed(basis: Basis, noll: tuple[int, ...]) -> Basis:
    """The modes of `basis`, then the `remainders` of `noll`."""
    if not noll:
        return basis
    return _Completed(basis, noll) if basis.noll is None else Zernike(basis.noll + noll)

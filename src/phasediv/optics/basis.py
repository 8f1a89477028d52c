"""The sets of modes in which a wavefront is fitted."""

import math
from abc import ABC, abstractmethod
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass
from functools import cached_property
from numbers import Integral
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import ArrayLike

from phasediv.errors import InputError
from phasediv.limits import MAX_MODES
from phasediv.optics import zernike
from phasediv.optics.grid import PupilGrid, disc_quadrature
from phasediv.optics.instrument import Optics
from phasediv.optics.maps import SmoothMaps, as_maps, blank_outside, rim_of
from phasediv.optics.values import ByContent, Floats, as_floats, as_integer, read_only, shown

FIRST_MODE = 4  # piston, tip and tilt do not blur an image
_HIGHEST_ORDER = 30  # the last radial order that MAX_MODES holds in full
_RINGS = 48  # of the quadrature that projects modes on Zernike polynomials
_BULK, _WHOLE = 0.9, 0.99  # shares of a mode's power that set its order and the length of its series
# Each Karhunen-Loève mode with |m| = 2 or 3 has the very variance of one with |m| − 2, and rounding would
# order the two differently on each processor. The higher |m| leads, except in these ties, counted from the
# strongest. Stored coefficients depend on this table.
_LOWER_FIRST = {2: (1, 2, 3, 4, 7), 3: (0, 1, 3, 5)}
_TIE = 1e-6  # above the rounding of a variance, and below any true gap between two


class Basis(ByContent, ABC):
    """A frozen set of J wavefront modes, in radians per unit of their coefficients."""

    @property
    @abstractmethod
    def names(self) -> tuple[str, ...]:
        """A name a mode."""

    @abstractmethod
    def evaluate(self, x: Floats, y: Floats) -> Floats:
        """(J, N) values at N points of the unit disc."""

    @abstractmethod
    def to_dict(self) -> dict[str, Any]:
        """Plain values for `from_dict`. Only "maps" and "masks" can be arrays."""

    @abstractmethod
    def _deviations(self) -> Floats:
        """(J,) numbers proportional to `spread`."""

    @staticmethod
    def from_dict(values: Mapping[str, Any]) -> Basis:
        """The basis that `to_dict` described."""
        from phasediv.optics.segments import Segments

        kinds: dict[str, Any] = {
            "zernike": Zernike,
            "karhunen-loeve": KarhunenLoeve,
            "custom": CustomBasis,
            "segments": Segments,
        }
        arguments = dict(values)
        kind = arguments.pop("kind", None)
        if kind not in kinds:
            raise InputError(f"a basis is of kind {', '.join(kinds)}, not {shown(kind)}")
        basis: Basis = kinds[kind](**arguments)
        return basis

    def __len__(self) -> int:
        return len(self.names)

    @property
    def noll(self) -> tuple[int, ...] | None:
        """The Noll index of each mode, or None where the modes are not Zernike polynomials."""
        return None

    @cached_property
    def spread(self) -> Floats:
        """(J,) relative prior standard deviation of the coefficients, with unit Euclidean norm."""
        deviations = self._deviations()
        return read_only(deviations / np.linalg.norm(deviations))

    @cached_property
    def overlap(self) -> Floats:
        """(J, J) mean products of the modes over the full disc: the identity, but for maps and segments."""
        return read_only(np.eye(len(self)))

    @property
    def rms(self) -> Floats:
        """(J,) radians RMS over the full disc in one unit of each coefficient."""
        return np.sqrt(np.diag(self.overlap))

    @property
    def periods(self) -> Floats:
        """(J,) of a piston, the coefficient that makes a whole wave; 0 for other modes."""
        return np.zeros(len(self))

    @property
    def unseen(self) -> tuple[Floats, Floats]:
        """(count, J) coefficients that no image shows, and as many sums that a fit holds at zero instead."""
        return np.zeros((0, len(self))), np.zeros((0, len(self)))

    def lit_in(self, optics: Optics) -> Optics:
        """The optics, with any pupil that the modes imply."""
        return optics

    @cached_property
    def order(self) -> int:
        """The highest radial order; for other modes, that of the Zernike series which holds 90 % of each."""
        return self._order_holding(_BULK)

    def sample(self, grid: PupilGrid) -> Floats:
        """(J, rows, columns) modes on the grid; zero in cells that lie wholly outside the disc."""
        return grid.sample(self.evaluate)

    def zernike_matrix(self, last: int | None = None) -> Floats:
        """(last − 3, J) matrix that takes coefficients to Noll 4 to `last`.

        By default the series ends with the radial order by which it holds 99 % of every mode.
        """
        last = _last_of(min(self._order_holding(_WHOLE), _HIGHEST_ORDER)) if last is None else last
        return self._project(range(FIRST_MODE, as_integer(last, "last", FIRST_MODE, MAX_MODES) + 1))

    def to_zernike(self, coefficients: ArrayLike, last: int | None = None) -> Floats:
        """(..., last − 3) radians RMS of Noll 4 to `last`, from (..., J) coefficients of these modes."""
        return np.asarray(self.check(coefficients) @ self.zernike_matrix(last).T)

    def check(self, coefficients: ArrayLike) -> Floats:
        """The coefficients as a finite (..., J) array."""
        array = as_floats(coefficients, "coefficients")
        if array.shape[-1:] != (len(self),):
            raise InputError(f"coefficients has shape {array.shape}, but {self} has {len(self)} modes")
        return array

    def _order_holding(self, share: float) -> int:
        power = self._project(range(1, _last_of(_HIGHEST_ORDER) + 1)) ** 2 / self.rms**2
        held = np.cumsum(power, axis=0).min(axis=1)
        return next((n for n in range(2, _HIGHEST_ORDER) if held[_last_of(n) - 1] >= share), _HIGHEST_ORDER)

    def _project(self, noll: Sequence[int]) -> Floats:
        x, y, weights = disc_quadrature(_RINGS)
        return np.asarray((zernike.zernike_values(noll, x, y) * weights) @ self.evaluate(x, y).T)


@dataclass(frozen=True, eq=False, init=False, repr=False)
class Zernike(Basis):
    """Zernike polynomials in Noll's order, each with unit RMS over the full disc.

    Parameters
    ----------
    modes : int or sequence of int
        The last Noll index, for Noll 4 up to it, or a list of Noll indices of 4 or more.
    """

    indices: tuple[int, ...]

    def __init__(self, modes: int | Iterable[int] = 21) -> None:
        if isinstance(modes, Iterable):
            name = "a Noll index in modes (piston, tip and tilt are not modes)"
            indices = tuple(as_integer(index, name, FIRST_MODE, MAX_MODES) for index in modes)
        else:
            last = as_integer(modes, "modes (the last Noll index)", FIRST_MODE, MAX_MODES)
            indices = tuple(range(FIRST_MODE, last + 1))
        if not indices or len(set(indices)) < len(indices):
            raise InputError(f"modes takes at least one Noll index, and each only once, not {shown(indices)}")
        self._assign(indices=indices)

    def __len__(self) -> int:
        return len(self.indices)

    def __repr__(self) -> str:
        whole = self.indices == tuple(range(FIRST_MODE, FIRST_MODE + len(self)))
        return f"Zernike({self.indices[-1] if whole else list(self.indices)})"

    @property
    def noll(self) -> tuple[int, ...]:
        return self.indices

    @cached_property
    def names(self) -> tuple[str, ...]:
        return tuple(map(zernike.zernike_name, self.indices))

    def _order_holding(self, share: float) -> int:
        return zernike.index_to_nm(max(self.indices))[0]

    def evaluate(self, x: Floats, y: Floats) -> Floats:
        return zernike.zernike_values(self.indices, x, y)

    def to_dict(self) -> dict[str, Any]:
        return {"kind": "zernike", "modes": list(self.indices)}

    def _deviations(self) -> Floats:
        orders = [zernike.index_to_nm(index)[0] for index in self.indices]
        variance = {n: zernike.kolmogorov_covariance([n], n)[0, 0] for n in set(orders)}
        return np.asarray(np.sqrt([variance[n] for n in orders]))

    def _project(self, noll: Sequence[int]) -> Floats:
        return np.equal.outer(noll, self.indices).astype(np.float64)


class _Eigenmode(NamedTuple):
    variance: float
    m: int
    series: Floats  # weights of the Zernike orders |m|, |m| + 2, ...


@dataclass(frozen=True, eq=False)
class KarhunenLoeve(Basis):
    """The `count` strongest independent modes of Kolmogorov turbulence, without tip and tilt.

    They are orthonormal over the full disc, and a shorter set is the start of a longer one.
    """

    count: int

    def __post_init__(self) -> None:
        self._assign(count=as_integer(self.count, "the count of Karhunen-Loève modes", 1, MAX_MODES))

    @cached_property
    def names(self) -> tuple[str, ...]:
        return tuple(f"KL {number + 1}" for number in range(self.count))

    def _order_holding(self, share: float) -> int:
        return max(abs(m) + 2 * int(np.cumsum(series**2).searchsorted(share)) for _, m, series in self._modes)

    def evaluate(self, x: Floats, y: Floats) -> Floats:
        radius, angle = np.hypot(x, y), np.arctan2(y, x)
        values = np.empty((self.count, len(x)))
        for fold in {abs(mode.m) for mode in self._modes}:
            members = [(row, mode) for row, mode in enumerate(self._modes) if abs(mode.m) == fold]
            radial = zernike.radial_series(fold, len(members[0][1].series), radius)
            for row, mode in members:
                values[row] = (mode.series @ radial) * zernike.azimuthal(mode.m, angle)
        return values

    def to_dict(self) -> dict[str, Any]:
        return {"kind": "karhunen-loeve", "count": self.count}

    def _deviations(self) -> Floats:
        return np.sqrt([mode.variance for mode in self._modes])

    @cached_property
    def _modes(self) -> list[_Eigenmode]:
        """Turbulence couples only modes of one m, so each m is a small eigenproblem of its own."""
        terms = 28  # enough for the most oscillating radial part among MAX_MODES modes
        modes = []
        for fold in range(2 * math.isqrt(self.count) + 4):
            skipped = int(fold < 2)  # piston, tip and tilt
            orders = range(fold + 2 * skipped, fold + 2 * terms, 2)
            variances, vectors = np.linalg.eigh(zernike.kolmogorov_covariance(orders, fold))
            for rank, (variance, vector) in enumerate(zip(variances[::-1], vectors.T[::-1], strict=True)):
                series = np.r_[np.zeros(skipped), vector * np.sign(vector[abs(vector).argmax()])]
                lead = 0 if fold not in _LOWER_FIRST else -_TIE if rank in _LOWER_FIRST[fold] else _TIE
                modes += [
                    (variance * (1 + lead), _Eigenmode(variance, m, series)) for m in sorted({-fold, fold})
                ]
        return [mode for _, mode in sorted(modes, key=lambda entry: -entry[0])[: self.count]]


@dataclass(frozen=True, eq=False, init=False, repr=False)
class CustomBasis(Basis):
    """A user's own modes, such as the influence functions of a deformable mirror.

    Parameters
    ----------
    maps : (J, rows, columns) array
        Radians of phase per unit of each coefficient, in maps whose sides span the pupil's diameter.
        They are not rescaled, so coefficients come back in the user's own unit; piston is removed.
        Values outside the disc are ignored. NaN may mark dark pixels, the same ones in every map.
    names : sequence of str, optional
    what : str
        What error messages call the maps.
    """

    maps: Floats
    labels: tuple[str, ...]

    def __init__(self, maps: ArrayLike, names: Sequence[str] | None = None, *, what: str = "modes") -> None:
        stack = as_maps(maps, what, 3)
        count = as_integer(len(stack), f"the number of maps in {what}", 1, MAX_MODES)
        labels = tuple(f"mode {n + 1}" for n in range(count)) if names is None else tuple(map(str, names))
        if len(labels) != count:
            raise InputError(f"names has {len(labels)} entries for {count} maps; give one a map")
        stack = blank_outside(stack)
        dark = np.isnan(stack)
        if (dark != dark[0]).any() or dark[0][~rim_of(stack.shape)].mean() > 0.95:
            raise InputError(
                f"{what} may hold NaN only where the pupil is dark, at the same pixels in every map"
            )
        flat = np.flatnonzero(np.ptp(stack[:, ~dark[0]], axis=1) == 0)
        if flat.size:
            raise InputError(
                f"{what}[{flat[0]}] is flat across the pupil, so it cannot be measured; leave it out"
            )
        self._assign(maps=stack, labels=labels)

    def __repr__(self) -> str:
        return f"CustomBasis(<{len(self)} maps>)"

    @property
    def names(self) -> tuple[str, ...]:
        return self.labels

    @cached_property
    def overlap(self) -> Floats:
        x, y, weights = disc_quadrature(_RINGS)
        values = self.evaluate(x, y)
        return read_only((values * weights) @ values.T)

    @cached_property
    def periods(self) -> Floats:
        """A map that is two plateaus, but for its edges, is a segment's piston."""
        values = self.maps[:, ~np.isnan(self.maps[0])]
        steps = np.ptp(values, axis=1)
        heights = (values - values.min(axis=1, keepdims=True)) / steps[:, None]
        low, high = (np.count_nonzero(abs(heights - level) < 1e-6, axis=1) for level in (0, 1))
        return read_only(np.where(values.shape[1] - low - high < np.minimum(low, high), math.tau / steps, 0))

    def evaluate(self, x: Floats, y: Floats) -> Floats:
        return self._smooth(x, y)

    def to_dict(self) -> dict[str, Any]:
        return {"kind": "custom", "maps": self.maps, "names": list(self.labels)}

    def _deviations(self) -> Floats:
        return 1 / self.rms

    @property
    def pistons(self) -> Floats:
        """(J,) the maps' means over the disc, which `evaluate` leaves out."""
        return np.asarray(self._smooth.means)

    @cached_property
    def _smooth(self) -> SmoothMaps:
        return SmoothMaps(self.maps)


def _last_of(order: int) -> int:
    """The last Noll index of a radial order."""
    return (order + 1) * (order + 2) // 2


def as_basis(modes: Any) -> Basis:
    """A basis from the last Noll index, a list of Noll indices, (J, rows, columns) maps or a `Basis`."""
    if isinstance(modes, Basis):
        return modes
    if isinstance(modes, np.ndarray) and modes.ndim < 2:
        modes = modes.tolist()
    if isinstance(modes, Integral | range):
        return Zernike(modes)  # type: ignore[arg-type]
    if isinstance(modes, np.ndarray):
        return CustomBasis(modes)
    if isinstance(modes, list | tuple):
        holds_maps = modes and isinstance(modes[0], np.ndarray | list | tuple)
        return CustomBasis(modes) if holds_maps else Zernike(modes)
    raise InputError(
        "modes takes the last Noll index, a list of Noll indices, an array of maps or a basis such as"
        f" KarhunenLoeve(44), not {shown(modes)}"
    )

"""Coefficients in another numbering or unit."""

from dataclasses import dataclass

import numpy as np
from numpy.typing import ArrayLike

from phasediv.errors import InputError
from phasediv.optics import zernike
from phasediv.optics.basis import FIRST_MODE, Basis, Zernike
from phasediv.optics.units import as_text, parse_length, radians_per
from phasediv.optics.values import Floats, as_floats, read_only
from phasediv.optics.wavefront import as_wavefront, chunks


@dataclass(frozen=True, eq=False)
class CoefficientTable:
    """Zernike coefficients that say how they are numbered and measured.

    Attributes
    ----------
    order : str
        "noll", "ansi" or "fringe".
    unit : str
        Such as "rad", "waves" or "nm".
    normalisation : str
        "rms" for Noll and ANSI, whose modes have unit RMS; "peak" for Fringe, whose modes are 1 at the rim.
    indices, names : tuple
        One a mode, by rising index.
    coefficients : (..., modes) array
    sigma : (..., modes) array or None
        One standard error each.
    """

    order: str
    unit: str
    normalisation: str
    indices: tuple[int, ...]
    names: tuple[str, ...]
    coefficients: Floats
    sigma: Floats | None

    def __repr__(self) -> str:
        numbering = "ANSI" if self.order == "ansi" else self.order.title()
        title = f"{numbering} order, {self.unit} {self.normalisation}"
        if self.coefficients.ndim > 1:
            return f"CoefficientTable({title}, shape {self.coefficients.shape})"
        width = max(map(len, self.names))
        rows = [
            f"{index:4}  {name:{width}}  {self.coefficients[row]:+10.4g}"
            + ("" if self.sigma is None else f" ± {self.sigma[row]:.2g}")
            for row, (index, name) in enumerate(zip(self.indices, self.names, strict=True))
        ]
        return "\n".join([title, *rows])


def convert_unit(values: ArrayLike, source: str, target: str, wavelength: object = None) -> Floats:
    """Wavefront values in another unit: "rad", "waves" or, given the wavelength, a length such as "nm"."""
    metres = None if wavelength is None else parse_length(wavelength, "wavelength")
    return as_floats(values, "values", finite=False) * (
        radians_per(source, metres) / radians_per(target, metres)
    )


def convert_coefficients(
    coefficients: ArrayLike,
    order: str = "noll",
    unit: str = "rad",
    *,
    modes: object = None,
    wavelength: object = None,
    covariance: ArrayLike | None = None,
) -> CoefficientTable:
    """A wavefront as Zernike coefficients in any numbering and unit.

    Parameters
    ----------
    coefficients : (..., J) array
        Radians RMS of Noll 4 onward, or the coefficients of `modes`. Modes that are not Zernike
        polynomials are projected on them, up to the order that holds 99 % of each.
    order : {"noll", "ansi", "fringe"}
    unit : str
        "rad", "waves" or a length such as "nm", which needs the `wavelength`.
    covariance : (..., J, J) array, optional
        That of the coefficients, for the table's `sigma`.
    """
    order = zernike.as_ordering(order)
    values, basis = as_wavefront(coefficients, modes)
    noll, matrix = _zernike_terms(basis)
    pairs = [zernike.index_to_nm(index) for index in noll]
    indices = [zernike.nm_to_index(n, m, order) for n, m in pairs]
    scale = np.array([zernike.peak_of(n, m) if order == "fringe" else 1.0 for n, m in pairs])
    rising = np.argsort(indices)
    matrix = (convert_unit(scale, "rad", unit, wavelength)[:, None] * matrix)[rising]
    return CoefficientTable(
        order=order,
        unit=as_text(unit),
        normalisation="peak" if order == "fringe" else "rms",
        indices=tuple(indices[row] for row in rising),
        names=tuple(zernike.zernike_name(noll[row]) for row in rising),
        coefficients=read_only(values @ matrix.T),
        sigma=None if covariance is None else read_only(_propagate(np.asarray(covariance), matrix)),
    )


def to_noll(
    values: dict[int, float], order: str, unit: str = "rad", wavelength: object = None
) -> dict[int, float]:
    """{Noll index: radians RMS} from {index: value} in another numbering and unit, for use as a diversity."""
    order = zernike.as_ordering(order)
    converted = {}
    for index, value in values.items():
        n, m = zernike.index_to_nm(index, order)
        rms = value / zernike.peak_of(n, m) if order == "fringe" else value
        converted[zernike.nm_to_index(n, m)] = float(convert_unit(rms, unit, "rad", wavelength))
    return dict(sorted(converted.items()))


def _zernike_terms(basis: Basis) -> tuple[tuple[int, ...], Floats]:
    if isinstance(basis, Zernike):
        return basis.noll, np.eye(len(basis))
    matrix = basis.zernike_matrix()
    return tuple(range(FIRST_MODE, FIRST_MODE + len(matrix))), matrix


def _propagate(covariance: Floats, matrix: Floats) -> Floats:
    count = matrix.shape[1]
    if covariance.shape[-2:] != (count, count):
        raise InputError(f"covariance has shape {covariance.shape}, but must end in ({count}, {count})")
    flat = covariance.reshape(-1, count, count)
    variance = np.empty((len(flat), len(matrix)))
    for part in chunks(len(flat), matrix.size):
        variance[part] = np.sum((matrix @ flat[part]) * matrix, axis=-1)
    return np.sqrt(np.maximum(variance, 0)).reshape(*covariance.shape[:-2], len(matrix))

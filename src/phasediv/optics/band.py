"""A band of wavelengths, and the few wavelengths that stand in for it."""

import math
from collections.abc import Mapping
from typing import Any

import numpy as np

from phasediv.errors import InputError
from phasediv.optics.units import Length, parse_length
from phasediv.optics.values import Floats, as_number

Band = Length | tuple[tuple[Length, float], ...]
"""The full width of a flat band, or (wavelength, weight) lines."""

Spectrum = tuple[tuple[float, float], ...]

_NARROW = 0.005  # relative width below which light counts as monochromatic
_WIDTH_PER_NODE = 0.06


def as_band(value: Any, wavelength: Length | None) -> Band:
    """A width such as "40 nm" or a table {wavelength: weight}, checked against the reference wavelength."""
    if wavelength is None:
        raise InputError('band needs the reference wavelength too, such as wavelength="525 nm"')
    band: Band
    if isinstance(value, Mapping | tuple | list):
        band = _as_lines(value)
        shortest, longest = float(band[0][0]), float(band[-1][0])
    else:
        band = parse_length(value, "band", "40 nm")
        shortest, longest = wavelength - band / 2, wavelength + band / 2
    if shortest < wavelength / 2 or longest > 2 * wavelength:
        raise InputError(
            f"band runs from {shortest * 1e9:g} to {longest * 1e9:g} nm; it must stay within a factor of two"
            f" of the wavelength, {wavelength * 1e9:g} nm"
        )
    return band


def _as_lines(table: Any) -> tuple[tuple[Length, float], ...]:
    pairs = list(table.items() if isinstance(table, Mapping) else table)
    if not all(isinstance(pair, tuple | list) and len(pair) == 2 for pair in pairs):
        raise InputError('band takes a width such as "40 nm", or a table such as {"500 nm": 1, "550 nm": 2}')
    lines = [(parse_length(line, "band"), as_number(weight, "a weight in band", 0)) for line, weight in pairs]
    if not any(weight for _, weight in lines):
        raise InputError("band needs a wavelength with a weight above zero")
    return tuple(sorted(line for line in lines if line[1]))


def spectrum_of(band: Band, wavelength: float) -> Spectrum:
    """(wavelength / reference, weight) nodes of a Gauss quadrature over the band. The weights sum to 1."""
    if isinstance(band, tuple):
        ratios, place = np.unique([line / wavelength for line, _ in band], return_inverse=True)
        weights = np.bincount(place, [weight for _, weight in band]).astype(np.float64)
        count = _node_count(ratios[-1] - ratios[0])
        if len(ratios) > count:
            ratios, weights = _gauss_nodes(ratios, weights, count)
    else:
        nodes, weights = np.polynomial.legendre.leggauss(_node_count(band / wavelength))
        ratios = 1 + nodes * band / (2 * wavelength)
    return tuple(zip(ratios.tolist(), (weights / weights.sum()).tolist(), strict=True))


def _node_count(width: float) -> int:
    return 1 if width < _NARROW else 1 + math.ceil(width / _WIDTH_PER_NODE)


def _gauss_nodes(ratios: Floats, weights: Floats, count: int) -> tuple[Floats, Floats]:
    """The `count` lines that share the first 2 · count moments of a longer table (Golub and Welsch)."""
    scaled = 2 * (ratios - ratios[0]) / (ratios[-1] - ratios[0]) - 1
    polynomials = np.polynomial.legendre.legvander(scaled, count - 1)
    orthonormal = np.linalg.qr(np.sqrt(weights)[:, None] * polynomials).Q
    nodes, vectors = np.linalg.eigh(orthonormal.T @ (ratios[:, None] * orthonormal))
    return nodes, vectors[0] ** 2

"""The per-pixel formulas of phase diversity. The public kernels and the solver both inline these."""

from phasediv.device import formula
from phasediv.device import maths as m


@formula
def pupil_field(amplitude: float, phase: float) -> complex:
    """The complex field at one point of the pupil, for a phase in radians."""
    field: complex = amplitude * m.cis(phase)
    return field


@formula
def cross_terms(spectrum: complex, transfer: complex) -> tuple[complex, float]:
    """One channel's share of t1 = Σ D·conj(H) and t2 = Σ |H|² at one frequency."""
    return spectrum * m.conj(transfer), m.abs2(transfer)

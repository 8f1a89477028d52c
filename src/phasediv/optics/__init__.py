"""Units, pupils, modes, diversity and simulation: host-side NumPy in float64."""

from phasediv.optics.basis import Basis, CustomBasis, KarhunenLoeve, Zernike, as_basis
from phasediv.optics.conversion import CoefficientTable, convert_coefficients, convert_unit, to_noll
from phasediv.optics.diffraction import mtf, psf, strehl
from phasediv.optics.diversity import Diversity
from phasediv.optics.entries import as_diversity
from phasediv.optics.grid import PupilGrid
from phasediv.optics.instrument import Optics
from phasediv.optics.scenes import example_scene
from phasediv.optics.screens import PhaseScreens
from phasediv.optics.segments import Segments
from phasediv.optics.simulation import simulate
from phasediv.optics.units import Angle, Length, parse_angle, parse_extent, parse_length
from phasediv.optics.wavefront import as_wavefront, random_wavefront, wavefront_map, wavefront_rms
from phasediv.optics.zernike import convert_index, index_to_nm, nm_to_index, zernike_name

__all__ = [
    "Angle",
    "Basis",
    "CoefficientTable",
    "CustomBasis",
    "Diversity",
    "KarhunenLoeve",
    "Length",
    "Optics",
    "PhaseScreens",
    "PupilGrid",
    "Segments",
    "Zernike",
    "as_basis",
    "as_diversity",
    "as_wavefront",
    "convert_coefficients",
    "convert_index",
    "convert_unit",
    "example_scene",
    "index_to_nm",
    "mtf",
    "nm_to_index",
    "parse_angle",
    "parse_extent",
    "parse_length",
    "psf",
    "random_wavefront",
    "simulate",
    "strehl",
    "to_noll",
    "wavefront_map",
    "wavefront_rms",
    "zernike_name",
]

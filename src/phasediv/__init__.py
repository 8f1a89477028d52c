"""Phase diversity on GPU and CPU: the wavefront, its error bars and the restored image."""

from importlib import import_module
from typing import TYPE_CHECKING, Any

from phasediv.errors import DeviceError, InputError, PhasedivError

if TYPE_CHECKING:
    from phasediv import kernels
    from phasediv.io.field_result import FieldResult
    from phasediv.io.instrument import load_instrument
    from phasediv.io.points_result import PointsResult
    from phasediv.io.reading import read
    from phasediv.io.result_file import load_result, save_result
    from phasediv.optics import (
        Basis,
        CoefficientTable,
        CustomBasis,
        Diversity,
        KarhunenLoeve,
        Optics,
        PhaseScreens,
        Segments,
        Zernike,
        convert_coefficients,
        convert_index,
        convert_unit,
        example_scene,
        mtf,
        psf,
        random_wavefront,
        simulate,
        strehl,
        to_noll,
    )
    from phasediv.pipeline.field import solve_field
    from phasediv.pipeline.measurement import Measurement, read_measurement, read_optics
    from phasediv.pipeline.mirror import Mirror
    from phasediv.report.figure import plot_result
    from phasediv.report.markup import result_html
    from phasediv.solver.api import restore, solve, solve_burst
    from phasediv.solver.request import Camera
    from phasediv.solver.result import Doubt, Result
    from phasediv.solver.runtime.pool import release_plans
    from phasediv.solver.sensor import Sensor

__all__ = [
    "Basis",
    "Camera",
    "CoefficientTable",
    "CustomBasis",
    "DeviceError",
    "Diversity",
    "Doubt",
    "FieldResult",
    "InputError",
    "KarhunenLoeve",
    "Measurement",
    "Mirror",
    "Optics",
    "PhaseScreens",
    "PhasedivError",
    "PointsResult",
    "Result",
    "Segments",
    "Sensor",
    "Zernike",
    "convert_coefficients",
    "convert_index",
    "convert_unit",
    "example_scene",
    "kernels",
    "load_instrument",
    "load_result",
    "mtf",
    "plot_result",
    "psf",
    "random_wavefront",
    "read",
    "read_measurement",
    "read_optics",
    "release_plans",
    "restore",
    "result_html",
    "save_result",
    "simulate",
    "solve",
    "solve_burst",
    "solve_field",
    "strehl",
    "to_noll",
]

# Names load on first use, so that `phasediv --help` does not wait for NumPy.
_HOMES: dict[str, str] = {
    "result_html": "report.markup",
    "plot_result": "report.figure",
    "load_instrument": "io.instrument",
    "load_result": "io.result_file",
    "save_result": "io.result_file",
    "Basis": "optics",
    "CoefficientTable": "optics",
    "CustomBasis": "optics",
    "Diversity": "optics",
    "KarhunenLoeve": "optics",
    "Optics": "optics",
    "PhaseScreens": "optics",
    "Segments": "optics",
    "Zernike": "optics",
    "convert_coefficients": "optics",
    "convert_index": "optics",
    "convert_unit": "optics",
    "example_scene": "optics",
    "mtf": "optics",
    "psf": "optics",
    "random_wavefront": "optics",
    "simulate": "optics",
    "strehl": "optics",
    "to_noll": "optics",
    "Doubt": "solver.result",
    "restore": "solver.api",
    "solve": "solver.api",
    "solve_burst": "solver.api",
    "solve_field": "pipeline.field",
    "FieldResult": "io.field_result",
    "solve_points": "pipeline.points.solving",
    "PointsResult": "io.points_result",
    "Mirror": "pipeline.mirror",
    "release_plans": "solver.runtime.pool",
    "Camera": "solver.request",
    "Sensor": "solver.sensor",
    "Result": "solver.result",
    "read": "io.reading",
    "Measurement": "pipeline.measurement",
    "read_measurement": "pipeline.measurement",
    "read_optics": "pipeline.measurement",
}


def __getattr__(name: str) -> Any:
    if name == "kernels":
        return import_module("phasediv.kernels")
    if name in _HOMES:
        return getattr(import_module(f"phasediv.{_HOMES[name]}"), name)
    raise AttributeError(f"module 'phasediv' has no attribute {name!r}")


def __dir__() -> list[str]:
    return __all__

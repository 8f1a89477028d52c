"""A result's coefficients in the numbering and unit that the user asks for, as CSV and JSON."""

from dataclasses import dataclass
from typing import Any

import numpy as np
from numpy.typing import NDArray

from phasediv.io.field_result import FieldResult
from phasediv.io.points_result import PointsResult
from phasediv.io.text import to_csv
from phasediv.optics import CustomBasis, KarhunenLoeve, Segments, convert_index
from phasediv.optics.units import as_text, radians_per
from phasediv.solver.result import Result

CONVENTIONS = (
    "x runs along the columns, y along the rows, and the angle is atan2(y, x). "
    "PSF = |forward Fourier transform of pupil * exp(+i phase)|^2."
)
SIGN_NOTE = (
    "Reversing the sign of the defocus negates every even mode (defocus, astigmatism, spherical) "
    "and fits just as well: check the sign against your instrument."
)
_ORDER_NAMES = {
    "noll": "Noll",
    "ansi": "ANSI",
    "fringe": "Fringe",
    "kl": "Karhunen-Loève",
    "custom": "Own",
    "segments": "Segment",
}
_OF_A_FIELD = ("borrowed", "centres", "patch", "shared")
_FITTED = (
    "misfit",
    "camera_misfit",
    "iterations",
    "shift",
    "gain",
    "noise",
    "masked",
    "defocus_scale",
    "flux",
    "background",
    "position",
)
_SINGLE_TERMS = ("diversity", "sampling", "obscuration", "source_size")
INSTRUMENT_COLUMNS = (
    *(f"{name}{end}" for name in _SINGLE_TERMS for end in ("", "_sigma")),
    "fine_rms",
    "d_over_r0",
    "freed",
)


@dataclass(frozen=True)
class ModeTable:
    """Coefficients (..., J) of any basis, with what is needed to read them."""

    order: str  # "noll", "ansi", "fringe", "kl", "segments" or "custom"
    unit: str  # "map" for a user's own maps, whose coefficients are plain factors
    normalisation: str  # "rms", "peak" or "none"
    indices: tuple[int, ...]
    noll: tuple[int, ...] | None
    names: tuple[str, ...]
    coefficients: NDArray[np.float64]
    sigma: NDArray[np.float64]
    phase_unit: str  # of the wavefront map and its RMS
    radians: float  # in one `phase_unit`

    @property
    def order_name(self) -> str:
        return _ORDER_NAMES[self.order]

    @property
    def measure(self) -> str:
        """The unit in words, such as "rad RMS"."""
        words = {"rms": f"{self.unit} RMS", "peak": f"{self.unit} at the rim"}
        return words.get(self.normalisation, "multiples of each map")


def mode_table(result: Result, order: str | None = None, unit: str = "rad") -> ModeTable:
    """The coefficients of a result on the host: in its own basis or, given an `order`, as Zernike terms."""
    unit = as_text(unit)
    radians = radians_per(unit, result.optics.wavelength)
    if order is not None or not isinstance(result.basis, KarhunenLoeve | CustomBasis | Segments):
        table = result.convert(order or "noll", unit)
        noll = tuple(int(convert_index(index, table.order, "noll")) for index in table.indices)
        labels = (table.order, unit, table.normalisation, table.indices, noll, table.names)
        return ModeTable(*labels, table.coefficients, np.asarray(table.sigma), unit, radians)
    own = isinstance(result.basis, CustomBasis)
    convention = (
        ("custom", "map", "none")
        if own
        else ("segments" if isinstance(result.basis, Segments) else "kl", unit, "rms")
    )
    values, sigma = (
        np.asarray(each, np.float64) / (1 if own else radians) for each in (result.coefficients, result.sigma)
    )
    return ModeTable(
        *convention, tuple(range(1, len(result.basis) + 1)), None, result.names, values, sigma, unit, radians
    )


def instrument_cells(result: Result, radians: float) -> NDArray[np.object_]:
    """(..., [F], column) `INSTRUMENT_COLUMNS` of each wavefront; empty for a term that the solve lacks."""
    instrument, shape = result.instrument, np.shape(result.reliable)
    cells = np.full((*shape, len(INSTRUMENT_COLUMNS)), "", object)

    def put(column: str, values: Any) -> None:
        frames = (1,) * (len(shape) - np.ndim(values))
        cells[..., INSTRUMENT_COLUMNS.index(column)] = np.reshape(values, np.shape(values) + frames)

    freed = np.full(result.shape, "")
    for name, found in instrument.items():
        freed = np.char.add(freed, np.where(found.freed, f" {name}", ""))
        if name in _SINGLE_TERMS:
            put(name, found.value)
            put(f"{name}_sigma", found.sigma)
    put("freed", np.char.lstrip(freed))
    if result.fine is not None:
        put("fine_rms", np.linalg.norm(result.fine[..., 0, :], axis=-1) / radians)
    if "turbulence" in instrument:
        put("d_over_r0", instrument["turbulence"].value[..., 0])
    return cells


def coefficients_csv(result: Result, table: ModeTable) -> bytes:
    """One row a mode (and frame, in a burst). Each row names its conventions, so rows can be pooled."""
    reliable = np.asarray(result.reliable)
    leading = [f"problem_{axis}" for axis in range(len(result.shape))]
    leading += ["frame"] * (reliable.ndim - len(leading))
    extra: dict[str, NDArray[Any]] = {}
    if isinstance(result, FieldResult) and not result.shared:
        leading[len(result.batch) : len(result.shape)] = ["patch_row", "patch_column"]
        centres = np.moveaxis(result.centres, -1, 0)[(..., *[None] * (reliable.ndim - len(result.shape)))]
        extra = {"borrowed": result.borrowed, "centre_row": centres[0], "centre_column": centres[1]}
    marks = [np.broadcast_to(each, reliable.shape) for each in (reliable, *extra.values())]
    wavelength = "" if result.optics.wavelength is None else result.optics.wavelength * 1e9
    conventions = (table.unit, table.normalisation, wavelength)
    cells = instrument_cells(result, table.radians)
    ends = {place: (*(each[place] for each in marks), *cells[place]) for place in np.ndindex(reliable.shape)}
    rows = (
        (*place, table.order, index, name, value, sigma, *conventions, *end)
        for place, end in ends.items()
        for index, name, value, sigma in zip(
            table.indices, table.names, table.coefficients[place], table.sigma[place], strict=True
        )
    )
    columns = ("order", "index", "name", "coefficient", "sigma", "unit", "normalisation", "wavelength_nm")
    return to_csv([*leading, *columns, "reliable", *extra, *INSTRUMENT_COLUMNS], rows)


def sources_csv(result: PointsResult, order: str | None, unit: str) -> bytes:
    """One row a source, with its own wavefront; those that were set aside come last, with the reason."""
    sources, table = result.sources, mode_table(result.sources, order, unit)
    modes = [f"{table.order}_{index}{end}" for end in ("", "_sigma") for index in table.indices]
    places, fluxes = np.asarray(sources.position)[:, 0], np.asarray(sources.flux)[:, 0]
    used = zip(places, fluxes, sources.reliable, table.coefficients, table.sigma, strict=True)
    rows = [
        (*place, "", flux, reliable, table.unit, *values, *sigma)
        for place, flux, reliable, values, sigma in used
    ]
    rows += [(*each, *[""] * (3 + len(modes))) for each in result.set_aside]
    return to_csv(["row", "column", "set_aside", "flux", "reliable", "unit", *modes], rows)


def result_document(result: Result, table: ModeTable) -> dict[str, Any]:
    """Everything about a result but its images, for `to_json`."""
    optics = result.optics.to_dict()
    return {
        "noll": table.noll,
        "coefficients": table.coefficients,
        "sigma": table.sigma,
        "reliable": result.reliable,
        "reason": result.reason,
        "image_reliable": result.image_reliable,
        "image_reason": result.image_reason,
        **({} if result.camera_misfit is None else {"camera_reliable": result.camera_reliable}),
        "order": table.order,
        "indices": table.indices,
        "names": table.names,
        "unit": table.unit,
        "normalisation": table.normalisation,
        "conventions": f"{CONVENTIONS} {SIGN_NOTE}" if has_even_diversity(result) else CONVENTIONS,
        "rms": result.rms / table.radians,
        "error": result.error / table.radians,
        "rms_unit": table.phase_unit,
        "strehl": result.strehl,
        **{name: getattr(result, name) for name in _FITTED if getattr(result, name) is not None},
        **{name: getattr(result, name) for name in _OF_A_FIELD if isinstance(result, FieldResult)},
        **(_sources(result, table) if isinstance(result, PointsResult) else {}),
        "instrument": _findings(result.average() if isinstance(result, FieldResult) else result),
        "fine_noll": result.fine_noll,
        "device": result.device,
        "optics": optics | {"pupil": optics["pupil"] is not None},
        "diversity": result.diversity.labels,
        "settings": result.settings,
    }


def _sources(result: PointsResult, joint: ModeTable) -> dict[str, Any]:
    sources = result.sources
    table = mode_table(sources, joint.order if joint.noll else None, joint.phase_unit)
    own = {"coefficients": table.coefficients, "sigma": table.sigma, "reliable": sources.reliable}
    return {
        "sources": own | {"position": sources.position, "flux": sources.flux},
        "set_aside": [each._asdict() for each in result.set_aside],
    }


def _findings(result: Result) -> dict[str, dict[str, Any]]:
    sentences = {} if result.shape else result.instrument.sentences()
    return {
        name: found._asdict() | {"sentence": sentences.get(name)} for name, found in result.instrument.items()
    }


def has_even_diversity(result: Result) -> bool:
    """Whether the diversity is symmetric about the axis, as defocus is, which hides its sign."""
    x, y = np.array([[0.1, 0.4, -0.5, 0.7, 0.2], [0.3, -0.6, -0.2, 0.5, 0.9]])
    phases = result.diversity.evaluate(x, y)
    return bool(phases.any() and np.allclose(phases, result.diversity.evaluate(-x, -y), atol=0.01))

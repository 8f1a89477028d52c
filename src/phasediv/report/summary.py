"""What every presentation of a result shares: its figures, as numbers and as text."""

import math
from collections import Counter
from dataclasses import dataclass
from functools import cached_property
from typing import Any

import numpy as np
from numpy.typing import NDArray

from phasediv.errors import InputError
from phasediv.io.coefficients import SIGN_NOTE, ModeTable, has_even_diversity, mode_table
from phasediv.io.field_result import FieldResult
from phasediv.io.points_result import PointsResult
from phasediv.io.text import printable
from phasediv.optics import Basis, Optics
from phasediv.report.spectrum import Spectrum
from phasediv.solver.result import Doubt, Result


@dataclass(frozen=True)
class Summary:
    """One problem's result, on the host, with what is needed to show it."""

    result: Result
    table: ModeTable
    images: NDArray[Any] | None = None  # (channel, row, column); of the first frame, in a burst
    origin: str = "lower"  # where row 0 is drawn
    truth: NDArray[np.float64] | None = None  # ([F], J) in the table's unit
    problems: int = 1  # in the batch of which this is the first
    field: FieldResult | None = None  # of which `result` is then the average
    order: str | None = None  # as it was asked for

    @classmethod
    def of(
        cls,
        result: Result,
        images: Any = None,
        *,
        order: str | None = None,
        unit: str = "rad",
        **options: Any,
    ) -> Summary:
        """The summary of a result, or of the first problem of a batch."""
        batch = result.batch if isinstance(result, FieldResult) else result.shape
        problems = math.prod(batch)
        if not problems:
            raise InputError("this result is an empty batch, so there is nothing to show")
        first = result[(0,) * len(batch)].to_host() if batch else result.to_host()
        if isinstance(first, FieldResult):
            options["field"], first = first, first.average()
        if images is not None:
            images = images[(0,) * (np.ndim(images) - 3)]
            if not isinstance(images, np.ndarray):
                from phasediv.device import to_host

                images = to_host(images)
        return cls(first, mode_table(first, order, unit), images, problems=problems, order=order, **options)

    @property
    def whole(self) -> Result:
        """The result with all its wavefronts: for a field, those of its patches."""
        return self.result if self.field is None else self.field

    @cached_property
    def whole_table(self) -> ModeTable:
        return mode_table(self.whole, self.order, self.table.phase_unit) if self.patches else self.table

    @property
    def patches(self) -> int:
        """The number of patches that have wavefronts of their own, or 0."""
        return math.prod(self.whole.shape) if self.whole.shape else 0

    @property
    def several(self) -> bool:
        """Whether there is more than one wavefront, so that figures are means and medians."""
        return bool(self.frames or self.patches)

    @property
    def frames(self) -> int:
        """The number of frames in a burst, and 0 for a single wavefront."""
        return len(self.result.reliable) if np.ndim(self.result.reliable) else 0

    @property
    def points(self) -> PointsResult | None:
        return self.result if isinstance(self.result, PointsResult) else None

    @property
    def camera_names(self) -> list[str]:
        numbered = [f"camera {n + 2}" for n in range(len(self.result.camera_images))]
        return list(self.result.settings.get("cameras") or numbered)

    @property
    def reliable(self) -> bool:
        return bool(np.all(self.whole.reliable))

    @cached_property
    def values(self) -> NDArray[np.float64]:
        """(J,) coefficients; in a burst, their means over the frames."""
        return np.asarray(np.atleast_2d(self.table.coefficients).mean(axis=0))

    @cached_property
    def errors(self) -> NDArray[np.float64]:
        """(J,) standard errors; in a burst, the median over the frames."""
        return np.asarray(np.median(np.atleast_2d(self.table.sigma), axis=0))

    @cached_property
    def scatter(self) -> NDArray[np.float64]:
        """(J,) standard deviations from frame to frame, and from patch to patch."""
        return np.asarray(self.whole_table.coefficients.reshape(-1, len(self.values)).std(axis=0))

    @cached_property
    def decimals(self) -> int:
        """Decimal places that show two digits of a typical error."""
        return _decimals(max(float(np.median(self.errors)), 1e-4 * float(abs(self.values).max())))

    @cached_property
    def rms(self) -> str:
        """The RMS wavefront error with its unit; in a burst, the median over the frames."""
        return (
            f"{np.median(self.whole.rms) / self.table.radians:#.3g}".rstrip(".") + f" {self.table.phase_unit}"
        )

    @property
    def rms_in_other_units(self) -> str:
        radians, wavelength = float(np.median(self.whole.rms)), self.result.optics.wavelength
        amounts = {"rad": f"{radians:.3f}", "waves": f"{radians / math.tau:.3f}"}
        if wavelength is not None:
            amounts["nm"] = f"{radians / math.tau * wavelength * 1e9:.1f}"
        return ", ".join(
            f"{amount} {unit}" for unit, amount in amounts.items() if unit != self.table.phase_unit
        )

    @property
    def strehl(self) -> str:
        return f"{np.median(self.whole.strehl):.3f}"

    @property
    def uncertainty(self) -> str:
        """The expected RMS error of the wavefront itself, with its unit."""
        error = float(np.median(self.result.error)) / self.table.radians
        return f"{error:.{_decimals(error)}f} {self.table.phase_unit}"

    @property
    def headline(self) -> str:
        if self.reliable:
            return "Reliable"
        if self.patches:
            sound = self.whole.reliable.reshape(self.patches, -1).all(axis=1)
            return f"Not reliable in {np.count_nonzero(~sound)} of {self.patches} patches"
        doubtful = np.size(self.result.reliable) - np.count_nonzero(self.result.reliable)
        return f"Not reliable in {doubtful} of {self.frames} frames" if self.frames else "Not reliable"

    @property
    def doubts(self) -> Doubt:
        return Doubt(int(np.bitwise_or.reduce(np.ravel(self.whole.flags))))

    @cached_property
    def first_wavefront(self) -> tuple[NDArray[Any], Basis]:
        """The first frame's coefficients with any finer modes, and their basis."""
        coefficients, basis = self.result.whole_wavefront()
        return np.atleast_2d(coefficients)[0], basis

    @cached_property
    def found_optics(self) -> Optics:
        return self.result.instrument.optics()

    @cached_property
    def spectrum(self) -> Spectrum | None:
        return Spectrum.of(self.result, self.images)

    @property
    def sign_note(self) -> str:
        """What the data cannot tell about signs, or nothing."""
        if not self.result.diversity.distinct:
            return "Without diversity the images cannot tell the sign of each frame's even modes."
        return SIGN_NOTE if has_even_diversity(self.result) else ""

    @property
    def optics(self) -> str:
        """The optics in a line."""
        optics = self.result.optics
        parts = [
            optics.wavelength and f"{optics.wavelength * 1e9:g} nm",
            optics.na and f"NA {optics.na:.3g}",
            f"{optics.sampling:.2f} pixels per λ/D",
            optics.obscuration and f"obscuration {optics.obscuration:g}",
            optics.spiders and f"{optics.spiders} spiders",
            optics.pupil is not None and "own pupil map",
            optics.vectorial and "vectorial",
            optics.band is not None and "broad band",
        ]
        return ", ".join(part for part in parts if isinstance(part, str))

    @property
    def data(self) -> str:
        """What was solved, in a line."""
        channels = len(self.result.diversity)
        text = f"{channels} channel{'s' * (channels > 1)}"
        pixels = self.images if self.images is not None else self.result.image
        if pixels is not None:
            text += f" of {pixels.shape[-2]} × {pixels.shape[-1]} pixels"
        if self.frames:
            text = f"{self.frames} frames in {text}"
        return text if self.problems == 1 else f"the first of {self.problems} problems, {text}"

    def facts(self) -> list[tuple[str, str]]:
        """(label, value) for what else was fitted and set."""
        result, labels = self.result, self.result.diversity.labels
        shift = np.reshape(result.shift, (-1, len(labels), 2))[0]
        facts = [
            ("Images", self.data),
            ("Optics", self.optics),
            ("Diversity", abridged(list(labels))),
            (
                "Shift (row, column)",
                abridged([f"({row:+.2f}, {column:+.2f})" for row, column in shift]) + " pixels",
            ),
            ("Gain", abridged([f"{gain:.3f}" for gain in result.gain])),
            ("Noise", abridged([f"{noise:.3g}" for noise in result.noise]) + " counts RMS"),
            ("Pixels left out", f"{int(result.masked):,}"),
            ("Fit", f"{int(result.iterations)} steps on the {result.device.upper()}"),
        ]
        if (field := self.field) is not None:
            lent = np.count_nonzero(
                field.borrowed.reshape(len(field.tops), len(field.lefts), -1).any(axis=-1)
            )
            grid = f"{len(field.tops)} × {len(field.lefts)} of {field.patch[0]} × {field.patch[1]} pixels"
            fate = (
                f"one wavefront for all, {lent} left out"
                if field.shared
                else f"{lent} borrowed from neighbours"
            )
            facts.insert(1, ("Patches", f"{grid}; {fate}"))
        if (points := self.points) is not None:
            reasons = Counter(each.reason for each in points.set_aside)
            aside = "".join(f"; {count} set aside because {reason}" for reason, count in reasons.items())
            facts.insert(1, ("Sources", f"{points.sources.shape[0]} in the joint wavefront{aside}"))
        if result.camera_misfit is not None:
            misfits = abridged([f"{misfit:.2f}" for misfit in result.camera_misfit])
            facts.append(
                ("Further cameras", f"{len(result.camera_misfit)} images, with misfits of {misfits}")
            )
        if result.defocus_scale is not None and not result.instrument:  # saved by 0.1.0
            facts.append(("Defocus scale", f"{float(result.defocus_scale):.3f}"))
        for label, values in (("Flux", result.flux), ("Background", result.background)):
            if values is not None:
                facts.append((label, abridged([f"{value:.4g}" for value in values]) + " counts"))
        return [(label, printable(value)) for label, value in facts]


def abridged(items: list[str]) -> str:
    return ", ".join(items if len(items) <= 5 else [*items[:2], "…", items[-1]])


def _decimals(error: float) -> int:
    return min(max(1 - math.floor(math.log10(error)), 0), 8) if 0 < error < math.inf else 3

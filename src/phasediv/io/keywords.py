"""What the images of a result say about themselves, for the next program to read."""

import math
from typing import NamedTuple

import numpy as np

from phasediv.io.cube import Grid
from phasediv.optics import Optics
from phasediv.optics.units import ANGLES
from phasediv.solver.result import Doubt, Result


class Keyword(NamedTuple):
    """A FITS card. ImageJ's Info has it as a line, `NAME = value`."""

    name: str
    value: bool | float | str
    comment: str


def verdicts(result: Result, problems: int = 1) -> list[list[Keyword]]:
    """For each of the problems along the first axis. Of a burst or a field: all doubts, and medians."""
    variance = result.error**2
    if result.fine is not None:  # (..., 3, mode): values, errors, and 1 for those that were fitted
        variance = variance + np.sum(result.fine[..., 1, :] ** 2 * result.fine[..., 2, :], axis=-1)
    flags, rms, errors = (
        np.reshape(each, (problems, -1)) for each in (result.flags, result.rms, np.sqrt(abs(variance)))
    )
    return [
        [
            Keyword("RELIABLE", not doubts, "every wavefront can be trusted"),
            Keyword("VERDICT", Doubt(int(doubts)).words or "reliable", ""),
            *(
                Keyword(name, float(f"{value:.6g}"), comment)
                for name, value, comment in (
                    ("WFE_RMS", size, "[rad] RMS wavefront error"),
                    ("WFE_SIG", error, "[rad] RMS uncertainty of the wavefront"),
                )
                if math.isfinite(value)
            ),
        ]
        for doubts, size, error in zip(
            np.bitwise_or.reduce(flags, axis=1),
            np.median(rms, axis=1),
            np.median(errors, axis=1),
            strict=True,
        )
    ]


def image_verdicts(result: Result, problems: int = 1, cameras: slice | None = None) -> list[Keyword]:
    """For each of the problems along the first axis: of its restored image, or of some further cameras'."""
    sound = result.camera_reliable[..., cameras] if cameras else result.image_reliable
    return [
        Keyword("IMAGE_OK", bool(each.all()), "the restored image can be trusted")
        for each in np.reshape(sound, (problems, -1))
    ]


def light(optics: Optics) -> list[Keyword]:
    """The sampling and, where it is known, the wavelength."""
    sampling = Keyword("SAMPLING", optics.sampling, "pixels per lambda/D")
    if optics.wavelength is None:
        return [sampling]
    nanometres = float(f"{optics.wavelength * 1e9:.12g}")
    return [sampling, Keyword("WAVELNTH", nanometres, "[nm] wavelength"), Keyword("WAVEUNIT", "nm", "")]


def image_grid(optics: Optics, origin: float = 0) -> Grid:
    """A detector's pixels: in arcseconds, micrometres, or else λ/D."""
    if optics.pixel_size is None:
        step, unit = 1 / optics.sampling, "lambda/D"
    elif optics.pixel_unit == "rad":
        step, unit = optics.pixel_size / float(ANGLES["arcsec"]), "arcsec"
    else:
        step, unit = optics.pixel_size * 1e6, "um"
    return Grid((step, step), (origin, origin), unit)


def pupil_grid(optics: Optics, side: int) -> Grid:
    """A map that spans the pupil: in metres for a telescope, or else in units of its radius."""
    diameter, unit = 2.0, "radius"
    if optics.pixel_unit == "rad" and optics.pixel_size and optics.wavelength:
        diameter, unit = optics.wavelength / (optics.sampling * optics.pixel_size), "m"
    return Grid((diameter / side,) * 2, ((side - 1) / 2,) * 2, unit)

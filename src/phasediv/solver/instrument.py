"""What a fit found of the instrument, in the user's units."""

from collections.abc import Callable, Iterator, Mapping
from dataclasses import replace
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from phasediv.limits import MAX_SAMPLING, MIN_SAMPLING
from phasediv.optics import Optics
from phasediv.optics.maps import map_axes
from phasediv.solver.terms import REPORTED
from phasediv.solver.terms.fine_modes import FINE
from phasediv.solver.terms.illumination import amplitude_of
from phasediv.solver.terms.term import Floats, Scales
from phasediv.solver.terms.turbulence import TURBULENCE, passed

MAP_SIDE = 64


class Finding(NamedTuple):
    """One term of the instrument. ``...`` stands for the axes of independent problems.

    Attributes
    ----------
    value, sigma : (..., [channel,] parameter)
        In `unit`. A term that was not freed has its stated value, and `sigma` is then how far the data would
        let it be off, or 0 if they were not asked. A term with a single parameter has no axis for it.
    freed : (...) bool
        Whether it was fitted.
    """

    value: Any
    sigma: Any
    freed: Any
    unit: str


def propagated(convert: Callable[[Floats], Floats], values: Floats, sigma: Floats) -> Floats:
    """The errors of `convert(values)`, from independent errors along the last axis."""
    changes = [convert(values + sigma * unit) - convert(values) for unit in np.eye(values.shape[-1])]
    return np.sqrt(np.sum(np.square(changes), axis=0)) if changes else sigma


class Instrument(Mapping[str, Finding]):
    """A `Finding` for each term that a solve could have freed, by the name that `fixed=` takes.

    Give it as `instrument=` to start later solves from it.
    """

    def __init__(self, parameters: Mapping[str, NDArray[Any]], leading: int, scales: Scales) -> None:
        """`parameters` holds each term's (3, ..., [channel,] parameter) values, errors and fitted marks."""
        self._parameters, self._leading, self._scales = parameters, leading, scales

    def __getitem__(self, name: str) -> Finding:
        value, sigma = self._in_units(name)
        fitted = self._parameters[name][2] > 0.5
        freed = fitted.any(axis=tuple(range(self._leading, fitted.ndim)))
        single = value.shape[-1] == 1 and name != FINE
        if single:
            value, sigma = value[..., 0][()], sigma[..., 0][()]
        return Finding(value, sigma, freed[()], REPORTED[name].unit)

    def __iter__(self) -> Iterator[str]:
        return iter(self._parameters)

    def __len__(self) -> int:
        return len(self._parameters)

    def __repr__(self) -> str:
        if self._leading:
            shares = {name: np.mean(self[name].freed) for name in self}
            found = [f"{name} in {share:.0%}" for name, share in shares.items() if share]
        else:
            found = list(self.sentences().values())
        return f"Instrument({'; '.join(found) or 'as stated'})"

    def sentences(self) -> dict[str, str]:
        """What each freed term says, for a single problem. One that came to nothing is left out."""
        said = {
            name: REPORTED[name].sentence(*self._in_units(name), self._scales)
            for name in self
            if self[name].freed
        }
        return {name: words for name, words in said.items() if words}

    def lasting(self) -> dict[str, dict[str, Any]]:
        """{name: {"value": …, "sigma": …}} of the instrument's own terms that differ from the stated."""
        kept = {}
        for name, (values, _, fitted) in self._parameters.items():
            if REPORTED[name].lasting and values.any():
                found = self[name]
                kept[name] = {
                    "value": found.value,
                    "sigma": found.sigma * (fitted > 0.5).reshape(np.shape(found.sigma)),
                }
        return kept

    def amplitude(self) -> Floats:
        """(..., 64, 64) maps of the pupil's amplitude, which span its diameter."""
        edges = np.linspace(-1, 1, MAP_SIDE + 1, dtype=np.float64)
        return np.asarray(
            self._illumination(self._parameters["illumination"][0], MAP_SIDE, 0)
            * self._scales.optics.aperture.average(edges, edges)
        )

    def optics(self, problem: tuple[int, ...] = ()) -> Optics:
        """The stated optics, with one problem's sampling, obscuration and illumination."""
        optics, changes = self._scales.optics, dict[str, Any]()
        own = {
            name: values[0][problem] for name, values in self._parameters.items() if values[0][problem].any()
        }
        if "sampling" in own:
            changes["sampling"] = float(np.clip(self["sampling"].value[problem], MIN_SAMPLING, MAX_SAMPLING))
        if "obscuration" in own:
            changes["obscuration"] = min(float(self["obscuration"].value[problem]), 0.9)
        if "illumination" in own:
            edges = np.linspace(-1, 1, 2 * MAP_SIDE + 1, dtype=np.float64)
            given = Optics().aperture.average(edges, edges) if optics.pupil is None else optics.pupil
            changes["pupil"] = given * self._illumination(own["illumination"], len(given), optics.rotation)
        return replace(optics, **changes) if changes else optics

    def unfitted(self) -> Floats | None:
        """(..., 2) parameters of the turbulence that a burst's modes lack, if there is any."""
        values = self._parameters[TURBULENCE][0] if TURBULENCE in self._parameters else None
        return values.astype(np.float64) if values is not None and values.any() else None

    def veiled_mtf(self, moduli: Floats) -> Floats:
        """Those of a burst's fitted modes, as `mtf` gives them, with the rest of the turbulence."""
        unfitted, size = self.unfitted(), moduli.shape[-1]
        return (
            moduli
            if unfitted is None
            else moduli * passed(unfitted, (np.arange(size) - size // 2) * 2 / size)
        )

    def veiled_psf(self, images: Floats, oversampling: int) -> Floats:
        """The same for PSFs. The padding takes the light that leaves them."""
        if (unfitted := self.unfitted()) is None:
            return images
        size, sampling = images.shape[-1], self._scales.optics.sampling * oversampling
        spectra = np.fft.fft2(images, (2 * size, 2 * size)) * passed(
            unfitted, np.fft.fftfreq(2 * size) * sampling
        )
        return np.fft.ifft2(spectra).real[..., :size, :size]

    @staticmethod
    def _illumination(values: Floats, side: int, rotation: float) -> Floats:
        """In a map that will be turned by `rotation`."""
        x, y = map_axes((side, side))
        points = ((x + 1j * y) * np.exp(1j * rotation) / np.maximum(np.hypot(x, y), 1)).ravel()
        return amplitude_of(values, points.real, points.imag).reshape(*values.shape[:-1], side, side)

    def _in_units(self, name: str) -> tuple[Floats, Floats]:
        values, sigma, _ = self._parameters[name].astype(np.float64)

        def convert(values: Floats) -> Floats:
            return REPORTED[name].to_user(values, self._scales)

        return convert(values), sigma if name == FINE else propagated(convert, values, sigma)

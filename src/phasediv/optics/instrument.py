"""The description of an instrument: its sampling, its pupil and its light."""

from collections.abc import Mapping
from dataclasses import dataclass, fields
from functools import cached_property
from typing import Any, TypedDict, Unpack

import numpy as np
from numpy.typing import ArrayLike

from phasediv.errors import InputError
from phasediv.limits import MAX_SAMPLING, MIN_SAMPLING
from phasediv.optics.aperture import Aperture, as_pupil_map
from phasediv.optics.band import Band, Spectrum, as_band, spectrum_of
from phasediv.optics.emission import VECTORIAL_SINE, Complexes, Emission
from phasediv.optics.grid import UPRIGHT, Orientation, PupilGrid
from phasediv.optics.units import Angle, Length, parse_angle, parse_extent, parse_length
from phasediv.optics.values import ByContent, Floats, as_integer, as_number, shown

MAX_OBSCURATION = 0.95
MAX_SPIDERS = 32
MAX_SPIDER_WIDTH = 0.5
MAX_DEPTH = 1e4  # wavelengths


class PupilOptions(TypedDict, total=False):
    """What each constructor of `Optics` takes beside its own dimensions."""

    obscuration: float
    spiders: int
    spider_width: float
    rotation: object
    pupil: ArrayLike | None
    band: object


@dataclass(frozen=True, eq=False, init=False, repr=False)
class Optics(ByContent):
    """An imaging system. `telescope`, `camera` and `microscope` make one from real dimensions.

    Parameters
    ----------
    sampling : float
        Pixels per λ/D at the reference wavelength; 2 is Nyquist.
    obscuration : float
        Diameter of the central obscuration, as a fraction of the pupil's diameter D.
    spiders : int
        Number of evenly spaced vanes from the centre to the rim. The first lies along +x.
    spider_width : float
        Width of a vane, as a fraction of D.
    rotation : str
        Turns the spiders and the pupil map from +x toward +y, such as "30 deg". Held in radians.
    pupil : (n, n) array, optional
        Field amplitude, in a map whose width spans D. Obscuration and spiders are laid over it.
    band : str or dict, optional
        The full width of a flat band such as "40 nm", or {wavelength: share of the counts}.
    wavelength : str, optional
        The reference wavelength, to which `sampling` and all radians refer. Held in metres.
    pixel_size : str, optional
        The angle or the length that a pixel spans. Held in `pixel_unit`.
    na, index : float, optional
        Numerical aperture and refractive index in the space where axial distances are measured.
    vectorial : bool, optional
        Allow for the polarisation of a source's light. By default, where `na` is above half the `index`.
    sample_index, depth : float and str, optional
        The refractive index around the source, and its distance from the coverslip, held in metres. Their
        spherical aberration is then known, and no part of the wavefront.
    """

    sampling: float
    obscuration: float
    spiders: int
    spider_width: float
    rotation: Angle
    pupil: Floats | None
    band: Band | None
    wavelength: Length | None
    pixel_size: Length | Angle | None
    na: float | None
    index: float
    vectorial: bool
    sample_index: float | None
    depth: Length | None

    def __init__(
        self,
        sampling: float = 2.0,
        obscuration: float = 0.0,
        *,
        spiders: int = 0,
        spider_width: float = 0.0,
        rotation: object = "0 deg",
        pupil: ArrayLike | None = None,
        band: object = None,
        wavelength: object = None,
        pixel_size: object = None,
        na: float | None = None,
        index: float = 1.0,
        vectorial: bool | None = None,
        sample_index: float | None = None,
        depth: object = None,
    ) -> None:
        reference = None if wavelength is None else parse_length(wavelength, "wavelength")
        self._assign(
            sampling=_as_sampling(sampling),
            obscuration=as_number(
                obscuration, "obscuration (a fraction of the diameter)", 0, MAX_OBSCURATION
            ),
            spiders=as_integer(spiders, "spiders", 0, MAX_SPIDERS),
            spider_width=as_number(
                spider_width, "spider_width (a fraction of the diameter)", 0, MAX_SPIDER_WIDTH
            ),
            rotation=parse_angle(rotation, "rotation"),
            pupil=None if pupil is None else as_pupil_map(pupil),
            band=None if band is None else as_band(band, reference),
            wavelength=reference,
            pixel_size=None if pixel_size is None else parse_extent(pixel_size, "pixel_size"),
            na=None if na is None else _as_na(na, index),
            index=as_number(index, "index", 1),
            sample_index=None if sample_index is None else as_number(sample_index, "sample_index", 1, 3),
            depth=None if depth is None else parse_length(depth, "depth", "5 um"),
        )
        if not isinstance(vectorial, bool | np.bool_ | None):
            raise InputError(f"vectorial takes True or False, not {shown(vectorial)}")
        steep = self.na is not None and self.na > VECTORIAL_SINE * self.index
        self._assign(vectorial=steep if vectorial is None else bool(vectorial))
        if self.na is None and (self.vectorial or sample_index is not None):
            raise InputError("vectorial and sample_index need the na too; see Optics.microscope")
        if self.depth is not None and (sample_index is None or reference is None):
            raise InputError("depth needs the sample_index, such as 1.33 for water, and the wavelength")
        if self.depth and reference:
            as_number(self.depth / reference, "depth (in wavelengths)", 0, MAX_DEPTH)
        if bool(self.spiders) != bool(self.spider_width):
            raise InputError(
                "spiders and spider_width go together: give a count and a fraction of the diameter"
            )
        if (self.spiders or pupil is not None) and not self.amplitude(PupilGrid.across(16)).max() > 1e-3:
            raise InputError("the obscuration and the spiders leave no light in the pupil; make them smaller")

    @classmethod
    def telescope(
        cls,
        *,
        wavelength: object,
        diameter: object,
        pixel: object,
        focal_length: object = None,
        f_number: float | None = None,
        **options: Unpack[PupilOptions],
    ) -> Optics:
        """A telescope, from quantities with units such as "525 nm", "1 m" and "0.055 arcsec".

        With the `focal_length` or the `f_number` at the detector, `pixel` may be a length, and a
        diversity may be a distance along the axis. `options` are as for `Optics`.
        """
        reference, width = parse_length(wavelength, "wavelength"), parse_length(diameter, "diameter", "1 m")
        size = parse_extent(pixel, "pixel")
        if focal_length is not None:
            if f_number is not None:
                raise InputError("give focal_length or f_number, not both")
            f_number = parse_length(focal_length, "focal_length", "45 m") / width
        na = None if f_number is None else _na_of(f_number)
        if isinstance(size, Length):
            if na is None:
                raise InputError(
                    'pixel is a length, so focal_length or f_number is needed; or give "0.055 arcsec"'
                )
            size = Angle(size * 2 * na / width)
        return cls(
            reference / (width * size),
            wavelength=reference,
            pixel_size=size,
            na=na,
            vectorial=False,
            **options,
        )

    @classmethod
    def camera(
        cls, *, wavelength: object, f_number: float, pixel: object, **options: Unpack[PupilOptions]
    ) -> Optics:
        """A lens in air at its working `f_number`, with a detector `pixel` such as "5.5 um"."""
        return cls.microscope(
            wavelength=wavelength, na=_na_of(f_number), pixel=pixel, vectorial=False, **options
        )

    @classmethod
    def microscope(
        cls,
        *,
        wavelength: object,
        na: float,
        pixel: object,
        index: float = 1.0,
        magnification: float = 1.0,
        vectorial: bool | None = None,
        sample_index: float | None = None,
        depth: object = None,
        **options: Unpack[PupilOptions],
    ) -> Optics:
        """A microscope objective of aperture `na`, in a medium of refractive `index`.

        `wavelength` is that of the emitted light in vacuum. `pixel` is a length in the sample, such
        as "130 nm", or the camera's own pixel where the `magnification` is given. The rest is as
        for `Optics`.
        """
        reference = parse_length(wavelength, "wavelength")
        size = Length(
            parse_length(pixel, "pixel", "5.5 um") / as_number(magnification, "magnification", 1e-3)
        )
        sampling = reference / (2 * _as_na(na, index) * size)
        light: dict[str, Any] = {"vectorial": vectorial, "sample_index": sample_index, "depth": depth}
        return cls(sampling, wavelength=reference, pixel_size=size, na=na, index=index, **light, **options)

    @property
    def pixel_unit(self) -> str | None:
        """The unit of `pixel_size`: "rad" on the sky, "m" on the detector or in the sample, or None."""
        if self.pixel_size is None:
            return None
        return "rad" if isinstance(self.pixel_size, Angle) else "m"

    @cached_property
    def spectrum(self) -> Spectrum:
        """(wavelength / reference, weight) pairs that stand in for the band; the weights sum to 1.

        At each the sampling is multiplied by the ratio, and every phase is divided by it.
        """
        if self.band is None or self.wavelength is None:
            return ((1.0, 1.0),)
        return spectrum_of(self.band, self.wavelength)

    @property
    def emission(self) -> Emission | None:
        """None where the light is scalar and meets no other index."""
        if self.na is None or not (self.vectorial or self.depth):
            return None
        depth = self.depth / self.wavelength if self.depth and self.wavelength else 0.0
        return Emission(self.na, self.index, self.sample_index or self.index, depth, self.vectorial)

    @property
    def focal_shift(self) -> float:
        """Metres by which the source at `depth` lies deeper than the stage has moved to focus on it."""
        emission = self.emission
        return 0.0 if emission is None else (emission.depth - emission.travel) * (self.wavelength or 0.0)

    def fields(self, grid: PupilGrid, ratio: float = 1.0) -> Complexes:
        """(field, rows, columns) factors on the amplitude at `ratio` times the wavelength.

        Their images add as intensities, and together they keep the light that passes.
        """
        if (emission := self.emission) is None:
            return np.ones((1, *grid.shape), complex)
        fields, light = grid.sample(lambda x, y: emission.fields(x, y, ratio)), self.transmission(grid)
        return np.asarray(fields / np.sqrt(np.sum(abs(fields) ** 2 * light) / light.sum()))

    def amplitude(self, grid: PupilGrid) -> Floats:
        """(rows, columns) field amplitude from 0 to 1, averaged over each cell of the grid."""
        return self._average(grid, 1)

    def transmission(self, grid: PupilGrid) -> Floats:
        """(rows, columns) squared amplitude, averaged over each cell of the grid.

        Its sum is all the light that passes. The sum of `amplitude` squared is less, by the light
        that sharp edges throw beyond the grid's field of view.
        """
        return self._average(grid, 2)

    @property
    def aperture(self) -> Aperture:
        """The shape of the pupil, free of any grid."""
        return Aperture(self.obscuration, self.spiders, self.spider_width, self.rotation, self.pupil)

    def _average(self, grid: PupilGrid, power: int) -> Floats:
        window, y_edges, x_edges = grid.window()
        cover = np.zeros(grid.shape)
        cover[window] = self.aperture.average(y_edges, x_edges, power)
        return np.where(grid.disc > 0, cover, 0.0)

    def oriented(self, orientation: Orientation) -> Optics:
        """The same optics in the axes of an image that is turned or mirrored."""
        if orientation == UPRIGHT:
            return self
        values = self.to_dict() | {"rotation": orientation.rotation + self.rotation}
        if orientation.mirrored:  # which is a flip of the rows, and half a turn
            values["rotation"] = orientation.rotation + np.pi - self.rotation
            values["pupil"] = None if self.pupil is None else self.pupil[::-1]
        return self.from_dict(values)

    def to_dict(self) -> dict[str, Any]:
        """Plain values in metres and radians, for `from_dict`. Only "pupil" can be an array."""
        values = {field.name: getattr(self, field.name) for field in fields(self)}
        plain = {name: float(value) if isinstance(value, float) else value for name, value in values.items()}
        if isinstance(self.band, tuple):
            plain["band"] = [[float(line), weight] for line, weight in self.band]
        return plain | {"pixel_unit": self.pixel_unit}

    @classmethod
    def from_dict(cls, values: Mapping[str, Any]) -> Optics:
        """The optics that `to_dict` described."""
        given: dict[str, Any] = {"vectorial": False} | {
            name: value for name, value in values.items() if value is not None
        }
        pixel = Angle if given.pop("pixel_unit", None) == "rad" else Length
        if isinstance(given.get("band"), list | tuple):
            given["band"] = [(Length(line), weight) for line, weight in given["band"]]
        for name, kind in (
            ("rotation", Angle),
            ("wavelength", Length),
            ("pixel_size", pixel),
            ("band", Length),
            ("depth", Length),
        ):
            if isinstance(given.get(name), int | float):
                given[name] = kind(given[name])
        return cls(**given)

    def __repr__(self) -> str:
        parts = [f"sampling={self.sampling:.4g}", f"obscuration={self.obscuration:g}"]
        if self.wavelength is not None:
            parts.append(f"wavelength='{self.wavelength * 1e9:g} nm'")
        if self.band is not None:
            parts.append("band=<table>" if isinstance(self.band, tuple) else f"band='{self.band * 1e9:g} nm'")
        if self.na is not None:
            parts.append(f"na={self.na:.4g}, index={self.index:g}")
        if self.na is not None and self.vectorial != (self.na > VECTORIAL_SINE * self.index):
            parts.append(f"vectorial={self.vectorial}")
        if self.sample_index is not None:
            parts.append(f"sample_index={self.sample_index:g}")
        if self.depth is not None:
            parts.append(f"depth='{self.depth * 1e6:g} um'")
        if self.spiders:
            parts.append(f"spiders={self.spiders}, spider_width={self.spider_width:g}")
        if self.rotation:
            parts.append(f"rotation='{np.degrees(self.rotation):g} deg'")
        if self.pupil is not None:
            parts.append(f"pupil=<{len(self.pupil)}² map>")
        return f"Optics({', '.join(parts)})"


def _as_sampling(value: object) -> float:
    sampling = as_number(value, "sampling (pixels per λ/D)")
    # Dimensions that give exactly a limit must not be refused for their rounding.
    if not MIN_SAMPLING <= round(sampling, 9) <= MAX_SAMPLING:
        limit, cure = (
            (f"below the limit of {MIN_SAMPLING:g}", "use finer pixels")
            if sampling < MIN_SAMPLING
            else (f"above the limit of {MAX_SAMPLING:g}", "bin the images")
        )
        raise InputError(
            f"sampling is {sampling:.4g} pixels per λ/D, {limit}; check the wavelength, aperture and pixel"
            f" size, or {cure}"
        )
    return sampling


def _as_na(value: object, index: object) -> float:
    na, medium = as_number(value, "na"), as_number(index, "index", 1)
    if not 0 < na < medium:
        raise InputError(
            f"na must be above 0 and below the medium's index of {medium:g}, not {na:g};"
            " give index, such as 1.33 for water or 1.518 for oil"
        )
    return na


def _na_of(f_number: object) -> float:
    return 1 / (2 * as_number(f_number, "f_number", 0.51))

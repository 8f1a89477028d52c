"""The outcome of a solve."""

import math
from collections.abc import Callable, Mapping
from dataclasses import dataclass, field, fields, replace
from enum import IntFlag
from functools import cached_property
from importlib import import_module
from os import PathLike
from types import MappingProxyType
from typing import TYPE_CHECKING, Any, Self

import numpy as np
from numpy.typing import NDArray

from phasediv.optics import (
    Basis,
    CoefficientTable,
    Diversity,
    Optics,
    convert_coefficients,
    mtf,
    psf,
    strehl,
    wavefront_map,
    wavefront_rms,
)
from phasediv.optics.completed import Mapped, completed, independent_in_turbulence
from phasediv.optics.wavefront import lit_overlap

if TYPE_CHECKING:
    from phasediv.solver.instrument import Instrument
    from phasediv.solver.seeing import Seeing

Array = Any  # NumPy, or CuPy where the images were on the GPU


class Doubt(IntFlag):
    """The reasons not to trust a wavefront, as bits of `Result.flags`."""

    NO_SIGNAL = 1
    NOT_CONVERGED = 2
    RESIDUAL = 4
    AMBIGUOUS = 8
    MASKED = 16
    UNCERTAIN = 32
    SWAPPED = 64
    MISALIGNED = 128
    WHOLE_WAVE = 256

    @property
    def words(self) -> str:
        """The reasons in words; empty where there is none."""
        return "; ".join(_WORDS[doubt] for doubt in self)


_WORDS = {
    Doubt.NO_SIGNAL: "the images hold no signal above the noise",
    Doubt.NOT_CONVERGED: "the fit did not converge",
    Doubt.RESIDUAL: "the residual stands above the noise",
    Doubt.AMBIGUOUS: "the answer is ambiguous: another wavefront fits about as well",
    Doubt.MASKED: "too many pixels are bad or saturated",
    Doubt.UNCERTAIN: "the error bars are too wide to be useful",
    Doubt.SWAPPED: "the channel that is said to be defocused is the sharper one, so the files may be swapped",
    Doubt.MISALIGNED: "the channels differ in position or gain, though they were said to be aligned",
    Doubt.WHOLE_WAVE: "the pistons of the segments are known only to a whole wave",
}


@dataclass(frozen=True, eq=False, repr=False, kw_only=True)
class Result:
    """Wavefronts with their error bars, the restored scene, and how the fit went.

    In the shapes, ``...`` stands for the leading axes of independent problems, [F] for a frame axis
    that only bursts have, J for the modes and K for the channels. The fields are read-only NumPy
    arrays, or CuPy arrays where the images were on the GPU. Derived values are always on the host.
    ``result[i]`` picks problems along the leading axes.

    Attributes
    ----------
    coefficients, sigma : (..., [F], J)
        Each mode of `basis` and its standard error; radians RMS, unless the modes are a user's maps.
    covariance : (..., [F], J, J)
    reliable : (..., [F]) bool
    flags : (..., [F]) int32
        Bits of `Doubt`. `reason` gives them in words.
    image : (..., rows, columns) or None
        The restored scene, in the first channel's counts. A burst's lies at its frames' mean position.
    residuals : array like the images, or None
        The images less the model, in counts.
    history : (..., steps)
        The misfit after each step. The last value is repeated after a problem has ended.
    iterations : (...)
    misfit : (...)
        Residual power over noise power; near 1 for a good fit.
    shift : (..., [F], K, 2)
        Pixels (row, column) of each image against `image`: against the first, or a burst's mean position.
    gain, noise : (..., K)
        Each channel's gain against the first, and its noise in counts RMS.
    masked : (...)
        The number of pixels that were left out.
    terms, term_shapes, fine, fine_noll
        The solver's own form of what `instrument` gives.
    defocus_scale, amplitude : (...), (..., rows, columns), or None
        The factor on the diversity and a map of the pupil's amplitude, where an option asked for them.
    flux, background, position : or None
        For point sources: counts in all and counts a pixel (..., K), and pixels (..., K, 2).
    map, map_sigma : (..., n, n) or None
        With `map_size`: the whole wavefront and its error, in radians; NaN where the pupil is dark.
    camera_images : tuple
        The restored scenes of further cameras, each on its own camera's pixels.
    camera_misfit : (..., camera) or None
        `misfit` in each further camera alone.
    optics, diversity, basis
    device : {"cpu", "gpu"}
    settings : mapping
        The options of the solve, such as "scene", "aligned" and "burst".
    """

    coefficients: Array
    sigma: Array
    covariance: Array
    reliable: Array
    flags: Array
    image: Array | None = None
    residuals: Array | None = None
    history: Array
    iterations: Array
    misfit: Array
    shift: Array
    gain: Array
    noise: Array
    masked: Array
    terms: Array | None = None
    term_shapes: tuple[tuple[str, tuple[int, ...]], ...] = ()
    fine: Array | None = None
    fine_noll: tuple[int, ...] = ()
    defocus_scale: Array | None = None
    flux: Array | None = None
    background: Array | None = None
    position: Array | None = None
    amplitude: Array | None = None
    map: Array | None = None
    map_sigma: Array | None = None
    camera_images: tuple[Array, ...] = ()
    camera_misfit: Array | None = None
    optics: Optics
    diversity: Diversity
    basis: Basis
    device: str
    settings: Mapping[str, Any] = field(default_factory=dict)

    def __post_init__(self) -> None:
        state = self.__dict__
        for name, value in state.items():
            if isinstance(value, np.ndarray):
                state[name] = _locked(value)
        state["camera_images"] = tuple(map(_locked, self.camera_images))
        state["settings"] = MappingProxyType(dict(self.settings))

    @property
    def shape(self) -> tuple[int, ...]:
        """The leading axes of independent problems; () for a single one."""
        return tuple(np.shape(self.misfit))

    @property
    def noll(self) -> NDArray[np.int64] | None:
        """(J,) Noll indices, or None where the modes are not Zernike polynomials."""
        return None if self.basis.noll is None else np.array(self.basis.noll, np.int64)

    @property
    def names(self) -> tuple[str, ...]:
        """The name of each mode."""
        return self.basis.names

    @property
    def reason(self) -> Any:
        """(..., [F]) words on why each wavefront is not reliable, "" where it is; a str for a single one."""
        return _in_words(_on_host(self.flags))

    @cached_property
    def image_flags(self) -> Any:
        """(...) bits of `Doubt` against `image`. A burst's needs no sign of its wavefronts."""
        from phasediv.solver.trust.images import image_flags

        return _locked(image_flags(self._without_images()))

    @property
    def image_reliable(self) -> Any:
        """(...) whether `image` is about what the true wavefronts would have given."""
        return self.image_flags == 0

    @property
    def image_reason(self) -> Any:
        """(...) words on why it is not, as for `reason`."""
        return _in_words(self.image_flags)

    @property
    def camera_reliable(self) -> NDArray[np.bool_]:
        """(..., camera) the same for `camera_images`. Each camera must also fit about as well as the rest."""
        from phasediv.solver.trust.images import misfitting_cameras

        return np.asarray(
            np.expand_dims(self.image_reliable, -1) & ~misfitting_cameras(self._without_images())
        )

    def _without_images(self) -> Self:
        """On the host."""
        if isinstance(self.flags, np.ndarray | np.generic):
            return self
        return replace(self, image=None, residuals=None, camera_images=()).to_host()

    @cached_property
    def instrument(self) -> Instrument:
        """Each term of the instrument: its value, its error, and whether the data asked for it."""
        # Reading a result need not load the terms.
        from phasediv.solver.instrument import Instrument
        from phasediv.solver.terms.fine_modes import FINE
        from phasediv.solver.terms.term import Scales

        parameters, first = {}, 0
        for name, shape in self.term_shapes:
            own = np.moveaxis(_on_host(self.terms), -2, 0)[..., first : first + math.prod(shape)]
            parameters[name], first = own.reshape(3, *self.shape, *shape), first + math.prod(shape)
        if self.fine is not None:
            parameters[FINE] = np.moveaxis(self._fine_polynomials(), -2, 0)
        scales = Scales(self.optics, _on_host(self.noise), self.settings.get("source_diameter", 0.0))
        return Instrument(parameters, len(self.shape), scales)

    @cached_property
    def seeing(self) -> Seeing | None:
        """A burst's turbulence: D / r₀, and how much of each order adaptive optics removed. Else None."""
        from phasediv.solver.seeing import Seeing
        from phasediv.solver.terms.fine_modes import last_order

        if (found := self.instrument.get("turbulence")) is None:
            return None
        whole, lit = self.whole_wavefront(), _on_host(self.flags) & Doubt.NO_SIGNAL == 0
        sigma = np.concatenate([_on_host(self.sigma), self._fine_polynomials()[..., 1, :]], axis=-1)
        return Seeing.of(
            found, self.optics, whole, sigma[..., : len(whole[1])], lit, last_order(self.basis, True)
        )

    def whole_wavefront(self) -> tuple[NDArray[Any], Basis]:
        """(..., [F], modes) `coefficients` followed by any finer modes that were fitted, and their basis.

        With a `map`, the basis has each problem's map as a mode.
        """
        if self.map is not None:
            maps = _on_host(self.map).astype(np.float64).reshape(-1, *self.map.shape[-2:])
            return np.eye(len(maps)).reshape(*self.shape, -1), Mapped(maps)
        coefficients = _on_host(self.coefficients)
        if self.fine is None or not (fine := self._fine_polynomials()[..., 0, :]).any():
            return coefficients, self.basis
        return np.concatenate([coefficients, fine], axis=-1), completed(self.basis, self.fine_noll)

    def _fine_polynomials(self) -> NDArray[Any]:
        """`fine` for the polynomials of `fine_noll`. A burst keeps it for sums of them."""
        fine = _on_host(self.fine)
        if not (self.fine_noll and self.settings.get("burst") and fine.shape[-3] > 1):
            return fine
        sums = independent_in_turbulence(self.fine_noll)[0][: fine.shape[-1]].astype(fine.dtype)
        values, errors, fitted = np.moveaxis(fine, -2, 0)
        return np.stack([values @ sums, np.sqrt(errors**2 @ sums**2), fitted @ (sums != 0) > 0], axis=-2)

    @cached_property
    def rms(self) -> Any:
        """(..., [F]) radians RMS over the lit pupil, with piston, tip and tilt removed."""
        coefficients, basis = self.whole_wavefront()
        return _locked(wavefront_rms(self.optics, coefficients, modes=basis))

    @cached_property
    def error(self) -> Any:
        """(..., [F]) the expected error of the wavefront in these modes, measured as `rms` is."""
        variance = np.einsum("...ij,ij->...", _on_host(self.covariance), lit_overlap(self.optics, self.basis))
        return _locked(np.sqrt(np.maximum(variance, 0)))

    @cached_property
    def strehl(self) -> Any:
        """(..., [F]) peak of the PSF over that of flawless optics, at the reference wavelength."""
        peaks, unfitted = self._through_optics(strehl), self.instrument.unfitted()
        return _locked(peaks if unfitted is None else peaks * np.exp(-unfitted[..., :1]))

    def wavefront(self, size: int = 128) -> NDArray[np.float64]:
        """(..., [F], size, size) radians in maps that span the diameter; NaN where the pupil is dark."""
        coefficients, basis = self.whole_wavefront()
        return wavefront_map(self.optics, coefficients, modes=basis, size=size)

    def psf(self, size: int = 64, *, oversampling: int = 1, diversity: object = 0) -> NDArray[np.float64]:
        """(..., [F], size, size) PSF, in focus unless given one channel's `diversity`. See `phasediv.psf`."""
        images = self._through_optics(psf, size=size, oversampling=oversampling, diversity=diversity)
        return self.instrument.veiled_psf(images, oversampling)

    def mtf(self, size: int = 64, *, diversity: object = 0) -> NDArray[np.float64]:
        """(..., [F], size, size) MTF, centred, and spanning ± the cut-off D/λ. See `phasediv.mtf`."""
        return self.instrument.veiled_mtf(self._through_optics(mtf, size=size, diversity=diversity))

    def _through_optics(
        self, function: Callable[..., NDArray[np.float64]], **options: Any
    ) -> NDArray[np.float64]:
        """With the pupil and the sampling that were found."""
        coefficients, basis = self.whole_wavefront()
        values = function(self.optics, coefficients, modes=basis, **options)
        if self.terms is not None:
            for problem in map(tuple, np.argwhere(_on_host(self.terms)[..., 0, :].any(axis=-1)).tolist()):
                if (optics := self.instrument.optics(problem)) is not self.optics:
                    values = np.asarray(values)
                    values[problem] = function(optics, coefficients[problem], modes=basis, **options)
        return values[()]

    def convert(self, order: str = "noll", unit: str = "rad") -> CoefficientTable:
        """Zernike coefficients and errors in "noll", "ansi" or "fringe" order and "rad", "waves" or "nm"."""
        return convert_coefficients(
            _on_host(self.coefficients),
            order,
            unit,
            modes=self.basis,
            wavelength=self.optics.wavelength,
            covariance=_on_host(self.covariance),
        )

    def to_host(self) -> Self:
        """The same result with every array in NumPy."""
        return self._map(_on_host)

    def save(self, path: str | PathLike[str], overwrite: bool = False) -> None:
        """Write the whole result to one file, which `Result.load` reads back."""
        public("save_result")(self, path, overwrite=overwrite)

    @staticmethod
    def load(path: str | PathLike[str]) -> Result:
        """Read a result that `save` wrote."""
        result: Result = public("load_result")(path)
        return result

    def plot(self) -> Any:
        """A Matplotlib figure that sums up the result."""
        return public("plot_result")(self)

    def _repr_html_(self) -> str:
        return str(public("result_html")(self))

    def __getitem__(self, key: Any) -> Self:
        key = key if isinstance(key, tuple) else (key,)
        try:
            np.broadcast_to(False, self.shape)[key]
        except IndexError as error:
            raise IndexError(f"this result holds problems of shape {self.shape}: {error}") from error
        leading = len(self.shape)
        return self._map(lambda array: array[(*key, *[slice(None)] * (array.ndim - leading))])

    def __repr__(self) -> str:
        reliable = _on_host(self.reliable)
        if reliable.ndim:
            outcome = f"wavefronts of shape {reliable.shape}, {reliable.sum()} of {reliable.size} reliable"
        else:
            outcome = f"{self.rms:.3f} rad RMS, {'reliable' if reliable else f'not reliable: {self.reason}'}"
        return f"Result({self.basis!r}, {outcome}, on the {self.device.upper()})"

    def __getstate__(self) -> dict[str, Any]:
        return {item.name: getattr(self, item.name) for item in fields(self)} | {
            "settings": dict(self.settings)
        }

    def __setstate__(self, state: dict[str, Any]) -> None:
        self.__dict__.update(state)
        self.__post_init__()

    def _map(self, change: Callable[[Array], Array]) -> Self:
        """A copy with every array of results changed."""
        values = {item.name: getattr(self, item.name) for item in fields(self)}
        arrays = {name: change(value) for name, value in values.items() if hasattr(value, "dtype")}
        return replace(self, **arrays, camera_images=tuple(map(change, self.camera_images)))


def _in_words(flags: NDArray[Any]) -> Any:
    return np.array([Doubt(bits).words for bits in range(2 ** len(Doubt))], object)[flags]


def _locked(array: Array) -> Array:
    """A read-only view, so that the array's owner can still write to it."""
    if isinstance(array, np.ndarray) and array.flags.writeable:
        array = array.view()
        array.flags.writeable = False
    return array


def _on_host(array: Array) -> NDArray[Any]:
    if isinstance(array, np.ndarray | np.generic | int | float):
        return np.asarray(array)
    from phasediv.device import to_host  # reading a saved result need not load the compilers

    return np.asarray(to_host(array))


def public(name: str) -> Any:
    """A function of a higher layer, through the package's lazy namespace."""
    return getattr(import_module("phasediv"), name)

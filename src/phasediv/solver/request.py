"""A checked call: what is to be solved, where, and how the answer goes back into the caller's shapes."""

import math
from collections.abc import Sequence
from dataclasses import dataclass, replace
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from phasediv.device import Array, Device, is_gpu_array, to_host
from phasediv.errors import InputError
from phasediv.limits import MAX_MAP_SIZE, MAX_SIDE, MIN_EXTENDED_SAMPLING, MIN_SAMPLING
from phasediv.optics import Optics, as_basis, as_diversity, parse_angle
from phasediv.optics.grid import Orientation
from phasediv.optics.maps import MIN_MAP_SIDE
from phasediv.optics.units import Angle
from phasediv.optics.values import as_integer, as_number, shown
from phasediv.solver.arguments import as_array, as_frames, as_mask, as_saturation, check_shape, device_for
from phasediv.solver.result import Result
from phasediv.solver.runtime.engine import Inputs
from phasediv.solver.runtime.outputs import camera_field, fields_of
from phasediv.solver.setup import NEIGHBOURS, Setup, View
from phasediv.solver.stated import Stated, as_fixed, as_stated, with_stated
from phasediv.solver.terms.layout import layout_of


class Camera(NamedTuple):
    """A further camera of a burst, which sees the same wavefronts in the same instants.

    Attributes
    ----------
    images : (..., frame, channel, row, column) array
        Its scene, size and channels are its own.
    optics : Optics
        With a wavelength, as the first camera's must then have.
    diversity, mask, saturation
        As for `solve`.
    frames : sequence of int or slice, optional
        The frames of the burst that its images are of, counted from 0; as for one state of a filter. The
        first camera then gives their position and transparency, so that all states of a camera are restored
        on the same pixels and in true relative brightness.
    rotation : str
        How far its images are turned against the first camera's, from +x toward +y, such as "90 deg".
    mirrored : bool
        Its images are also flipped left to right, before that turn. Its pupil and its diversity are stated
        in the first camera's axes, and turn with them.
    """

    images: Any
    optics: Optics
    diversity: Any = (0.0,)
    mask: Any = None
    saturation: float | None = None
    frames: Any = None
    rotation: Any = Angle(0.0)
    mirrored: bool = False


def view_of(camera: Camera, shape: tuple[int, ...], dtype: np.dtype | None, burst: bool) -> View:
    check_shape(shape, burst)
    diversity = as_diversity(camera.diversity, camera.optics, shape[-3])
    saturation = as_saturation(camera.saturation, dtype)
    if not isinstance(camera.mirrored, bool | np.bool_):
        raise InputError(f"mirrored takes True or False, not {shown(camera.mirrored)}")
    lying = Orientation(float(parse_angle(camera.rotation, "rotation")), bool(camera.mirrored))
    optics, masked = camera.optics.oriented(lying), camera.mask is not None
    return View((shape[-2], shape[-1]), optics, diversity, saturation, masked, orientation=lying)


class Options(NamedTuple):
    """Those of `solve` that shape a plan."""

    scene: str = "extended"
    aligned: bool = False
    fixed: Any = ()
    instrument: Any = None
    fit_defocus_scale: bool = False
    fit_amplitude: bool = False
    source_diameter: float = 0.0
    image: bool = True
    fit_modes: bool = True
    map_size: int | None = None


def setup_of(
    views: Sequence[View], frames: int, burst: bool, modes: object, options: Options
) -> tuple[Setup, Stated]:
    always = {"diversity": options.fit_defocus_scale, "illumination": options.fit_amplitude}
    basis = as_basis(modes)
    setup = Setup(
        tuple(replace(view, optics=basis.lit_in(view.optics)) for view in views),
        frames,
        burst,
        basis,
        scene=options.scene,
        aligned=bool(options.aligned),
        fit_modes=options.fit_modes,
        fixed=as_fixed(options.fixed),
        always=frozenset(name for name, wanted in always.items() if wanted),
        source_diameter=as_number(options.source_diameter, "source_diameter (in pixels)", 0, MAX_SIDE),
        image=bool(options.image),
        turbulent=frames > 1,
        map_size=0
        if options.map_size is None
        else as_integer(options.map_size, "map_size", MIN_MAP_SIDE, MAX_MAP_SIZE),
    )
    if both := setup.fixed & setup.always:
        raise InputError(f"the {min(both)} cannot be both fixed and fitted; leave one of the two options out")
    if setup.scene == "points":
        raise InputError('scene="points" is for `solve`; a Sensor takes "point", and a burst "extended"')
    if setup.scene not in ("extended", "point"):
        raise InputError(f'scene takes "extended", "point" or "points", not {shown(setup.scene)}')
    if setup.scene == "point" and burst:
        raise InputError(
            'the frames of a point source are independent problems: use solve(..., scene="point")'
        )
    for name in ("source_diameter", "map_size"):
        if setup.scene != "point" and getattr(setup, name):
            raise InputError(f'{name} needs scene="point"')
    if setup.map_size and basis.periods.any():
        raise InputError("a map is smooth, and segments are not; leave out map_size or the segments")
    if (
        setup.scene == "extended"
        and round(least := min(v.optics.sampling for v in views), 9) < MIN_EXTENDED_SAMPLING
    ):
        raise InputError(
            f"sampling is {least:.4g} pixels per λ/D, below the limit of {MIN_EXTENDED_SAMPLING:g} for an"
            f' extended scene; use finer pixels, or a star (scene="point"), down to {MIN_SAMPLING:g}'
        )
    if len(views) > 1 and any(view.optics.wavelength is None for view in views):
        raise InputError(
            "with further cameras all optics need a wavelength; see Optics.telescope and .camera"
        )
    if setup.fit_modes and not setup.diverse and frames == 1:
        if views[0].channels == 1:
            raise InputError(
                "images holds one image but takes two or more channels, each with its own diversity"
            )
        raise InputError(
            'diversity is the same in every channel; it takes entries that differ, as "0, 1 wave pv"'
        )
    stated = as_stated(options.instrument)
    if setup.source_diameter:
        stated["source_size"] = np.array(setup.source_diameter), np.zeros(())
    return setup, stated


def as_index(chosen: range | NDArray[np.intp]) -> slice | NDArray[np.intp]:
    """A slice copies nothing."""
    return slice(chosen.start, chosen.stop) if isinstance(chosen, range) else chosen


@dataclass(frozen=True)
class Request:
    """`images` and `masks` have the shape (*leading, frame, channel, row, column), for each view."""

    setup: Setup
    device: Device
    leading: tuple[int, ...]
    images: Sequence[Array]
    masks: Sequence[Array | None]
    start: Array | None = None
    stated: Array | None = None
    moved: Sequence[Array] = ()

    @classmethod
    def of(
        cls, cameras: Sequence[Camera], burst: bool, modes: object, device: str, start: Any, **options: Any
    ) -> Request:
        if not all(isinstance(camera, Camera) for camera in cameras):
            raise InputError("cameras takes a list of Camera(images, optics, diversity)")
        arrays = [as_array(camera.images, "images") for camera in cameras]
        views = [view_of(camera, a.shape, a.dtype, burst) for camera, a in zip(cameras, arrays, strict=True)]
        leading, frames = arrays[0].shape[: -3 - burst], arrays[0].shape[-4] if burst else 1
        for n, (camera, array) in enumerate(zip(cameras[1:], arrays[1:], strict=True), 1):
            if array.shape[:-4] != leading:
                raise InputError(f"every camera's images must begin with the first one's axes, {leading}")
            seen = as_frames(camera.frames, array.shape[-4], frames)
            views[n] = replace(views[n], frames=seen if frames > 1 else None)
        setup, stated = setup_of(views, frames, burst, modes, Options(**options))
        setup, table = with_stated(setup, stated, leading)
        masks = [as_mask(camera.mask, array.shape) for camera, array in zip(cameras, arrays, strict=True)]
        request = cls(setup, device_for(device, arrays[0]), leading, (), (), stated=table)
        return request.with_data(arrays, masks, start)

    def with_data(self, images: Sequence[Array], masks: Sequence[Array | None], start: Any) -> Request:
        """The same request for arrays in the caller's shapes."""

        def framed(array: Array | None) -> Array | None:
            return array if array is None or self.setup.burst else array[..., None, :, :, :]

        arrays = [framed(array) for array in images], [framed(mask) for mask in masks]
        return Request(self.setup, self.device, self.leading, *arrays, self._as_start(start), self.stated)

    def handed_over(self) -> Request:
        """The same, for `Setup.stronger`."""
        setup, stated = self.setup.stronger or self.setup, self.stated
        for span in layout_of(setup).named(NEIGHBOURS) if stated is not None else ():
            stated = np.insert(np.asarray(stated), [span.start] * (span.end - span.start), 0, axis=-1)
        return replace(self, setup=setup, stated=stated)

    @property
    def count(self) -> int:
        return math.prod(self.leading)

    @property
    def resident(self) -> bool:
        """Whether the images, and so the results, stay on the GPU."""
        return self.device.name == "gpu" and is_gpu_array(self.images[0])

    def inputs(self, chosen: range | NDArray[np.intp]) -> Inputs:
        """Some problems, counted in C order. No more than these are ever copied."""

        def some(array: Array | None) -> Array | None:
            if array is None:
                return None
            if len(self.leading) > 1 and not array.flags.c_contiguous:
                return array[np.unravel_index(chosen, self.leading)]
            return array.reshape(self.count, *array.shape[len(self.leading) :])[as_index(chosen)]

        return Inputs(
            [some(images) for images in self.images],
            [some(m) for m in self.masks],
            some(self.start),
            some(self.stated),
            [some(moved) for moved in self.moved],
        )

    def shaped(self, arrays: dict[str, Array]) -> Result:
        """A result, still to be `completed`. This reads none of its values."""
        setup = self.setup
        shaped = {
            name: arrays[name].reshape(self.leading + field.shape[field.by_frame and not setup.burst :])
            for name, field in fields_of(setup).items()
        }
        further = [shaped.pop(camera_field(index)) for index in range(1, len(setup.views)) if setup.image]
        return self._labelled(Result, **shaped, camera_images=tuple(further))

    def described[R: Result](self, kind: type[R], **arrays: Any) -> R:
        """A result of these arrays, with what the request says about them."""
        return self.completed(self._labelled(kind, **arrays))

    def _labelled[R: Result](self, kind: type[R], **arrays: Any) -> R:
        setup, view, layout = self.setup, self.setup.views[0], layout_of(self.setup)
        settings: dict[str, Any] = {
            name: getattr(setup, name) for name in ("scene", "aligned", "burst", "source_diameter")
        }
        settings |= {
            "fixed": sorted(setup.fixed),
            "fit_defocus_scale": "diversity" in setup.always,
            "fit_amplitude": "illumination" in setup.always,
            "saturation": view.saturation if math.isfinite(view.saturation) else None,
        }
        return kind(
            **arrays,
            term_shapes=tuple((name, columns.shape) for name, columns in layout.instrument.items()),
            fine_noll=layout.fine_noll,
            optics=view.optics,
            diversity=view.diversity,
            basis=setup.basis,
            device=self.device.name,
            settings=settings,
        )

    def completed[R: Result](self, result: R) -> R:
        """With the fields that the options asked for."""
        setup = self.setup
        if not setup.always:
            return result
        instrument, asked = result.instrument, dict[str, Any]()
        if "diversity" in setup.always:
            asked["defocus_scale"] = (
                instrument["diversity"].value if "diversity" in instrument else np.ones(result.shape)
            )
        if "illumination" in setup.always:
            asked["amplitude"] = instrument.amplitude()
        place: Any = self.device.asarray if self.resident else np.asarray
        placed: dict[str, Any] = {name: place(values, np.float32) for name, values in asked.items()}
        return replace(result, **placed)

    def _as_start(self, start: Any) -> Array | None:
        if start is None:
            return None
        basis, name = self.setup.basis, "start" if self.setup.fit_modes else "coefficients"
        values = basis.check(to_host(start.coefficients if isinstance(start, Result) else start)) * basis.rms
        wanted = (*self.leading, *[self.setup.frames] * self.setup.burst, len(basis))
        try:
            spread = np.broadcast_to(values.astype(np.float32), wanted)
        except ValueError:
            raise InputError(f"{name} has shape {values.shape}, but these images take {wanted}") from None
        return spread if self.setup.burst else spread[..., None, :]

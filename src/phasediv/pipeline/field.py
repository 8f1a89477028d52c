"""A wide field, solved in overlapping patches."""

from collections.abc import Callable, Sequence
from typing import Any

import numpy as np
from numpy.typing import NDArray

from phasediv import limits
from phasediv.device import Array, Device, to_host
from phasediv.errors import InputError
from phasediv.io.field_result import BY_WAVEFRONT, FieldResult
from phasediv.optics import Optics
from phasediv.optics.values import as_number, as_shape
from phasediv.pipeline.consensus import fit_jointly
from phasediv.pipeline.mosaic import Canvas
from phasediv.pipeline.neighbours import Values, borrow, strays, usual
from phasediv.pipeline.patch_fits import PatchFits, patch_setup
from phasediv.pipeline.stacking import computable
from phasediv.pipeline.tiling import Footprints, Tiling
from phasediv.solver.arguments import as_memory
from phasediv.solver.request import Camera, Request
from phasediv.solver.result import Doubt, Result
from phasediv.solver.runtime.batch import Progress
from phasediv.solver.tuned import HIGH_MISFIT

OVERLAP = 0.3
_MOST_OVERLAP = 0.75
_FEW_FRAMES = 0.05  # of a burst: so many strays are not worth fitting all the others again
_RETRIES = 3


def solve_field(
    images: Any,
    optics: Optics,
    diversity: Any = (0.0,),
    *,
    patch: int | tuple[int, int] = 128,
    overlap: float = OVERLAP,
    burst: bool = False,
    shared: bool = False,
    modes: Any = 21,
    scene: str = "extended",
    aligned: bool = False,
    device: str = "auto",
    cameras: Sequence[Camera] = (),
    mask: Any = None,
    saturation: float | None = None,
    start: Any = None,
    fixed: Any = (),
    instrument: Any = None,
    fit_defocus_scale: bool = False,
    fit_amplitude: bool = False,
    image: bool = True,
    memory: int | None = None,
    progress: Progress | None = None,
) -> FieldResult:
    """A wavefront for each patch of a wide field, and the restored scene as one mosaic.

    Each patch is followed from frame to frame and from channel to channel, however far it moves. One with
    too little signal takes its neighbours' wavefront. The other parameters are those of `solve` and
    `solve_burst`.

    Parameters
    ----------
    images : (..., channel, row, column) array
        With `burst`, (..., frame, channel, row, column). Leading axes are independent fields.
    patch : int or (int, int)
        Pixels a side, over which the aberration should change little.
    overlap : float
        The least share of its side that a patch has in common with the next, up to 0.75.
    burst : bool
        The frames show one scene, and each has its own wavefronts.
    shared : bool
        Fit one wavefront (a frame) to all patches together, as for a fixed instrument.
    cameras : sequence of Camera
        Further cameras of a burst, whose fields have the same middle. Each has a mosaic on its own pixels.
        What it sees beyond the first camera's field is the mean of its frames, not restored.
    start : array or Result, optional
        Coefficients near the answer, for all patches or for each.
    memory : int, optional
        Bytes of working memory, beyond a copy of one field and its restored patches.
    progress : callable, optional
        Called with (patches done, patches in all).
    """
    if scene != "extended":
        raise InputError('patches need scene="extended"; for one star or bead use solve(..., scene="point")')
    if cameras and not burst:
        raise InputError("cameras goes with burst=True")
    request = Request.of(
        [Camera(images, optics, diversity, mask, saturation), *cameras], bool(burst), modes, device, None,
        aligned=aligned, fixed=fixed, instrument=instrument, fit_defocus_scale=fit_defocus_scale,
        fit_amplitude=fit_amplitude, image=image,
    )  # fmt: skip
    tiling, budget = _tiling(request, patch, overlap), as_memory(memory)
    footprints = [Footprints.of(tiling, v.shape, request.setup.pixel_matrix(v)) for v in request.setup.views]
    setup = patch_setup(request.setup, footprints)
    starts, outputs = _starts(request, tiling, start), _Outputs(request)
    for number, place in enumerate(np.ndindex(request.leading)):

        def advance(done: int, before: int = number * len(tiling)) -> None:
            if progress is not None:
                progress(before + done, request.count * len(tiling))

        fits = PatchFits(
            setup,
            _canvases(request, place, footprints),
            budget,
            None if request.stated is None else request.stated[place],
        )
        _fit_each(fits, None if starts is None else starts[place], advance)
        outputs.add(place, fits, _share(fits) if shared else _borrow(fits))
    return outputs.result(tiling, bool(shared))


def _fit_each(fits: PatchFits, start: NDArray[Any] | None, progress: Callable[[int], None]) -> None:
    """All patches as one batch; then those at odds with their neighbours, from where the neighbours are."""
    values, basis, untried = fits.values, fits.setup.basis, np.ones(len(fits.tiling), bool)
    fits.fit(np.flatnonzero(untried), start, progress=progress)
    suspect, expected = strays(values, fits.tiling, basis)
    # Where the model falls short everywhere, a lower misfit does not mark the right minimum.
    for _ in range(_RETRIES if usual(values["misfit"], values, basis) <= HIGH_MISFIT else 0):
        patches = np.flatnonzero((suspect.mean(axis=1) > _FEW_FRAMES) & untried)
        untried[patches] = False
        if not fits.fit(patches, expected[patches], only_better=True):
            break
        suspect, expected = strays(values, fits.tiling, basis)
    values["flags"][suspect & (values["misfit"] > HIGH_MISFIT)[:, None]] |= Doubt.AMBIGUOUS.value


def _borrow(fits: PatchFits) -> Values:
    borrowed = borrow(fits.values, fits.tiling, fits.setup)
    if fits.setup.image:
        fits.impose(np.flatnonzero(borrowed.any(axis=1)))
        fits.fill_in()
    values = fits.values | {"borrowed": borrowed}
    del values["contrast"]
    return {name: array.reshape(*fits.tiling.grid, *array.shape[1:]) for name, array in values.items()}


def _share(fits: PatchFits) -> Values:
    values, counted = fit_jointly(fits)
    if fits.setup.image:
        fits.fill_in()
    return values | {"borrowed": np.tile(~counted.reshape(*fits.tiling.grid, 1), fits.setup.frames)}


def _tiling(request: Request, patch: object, overlap: object) -> Tiling:
    shape, sides = request.setup.views[0].shape, as_shape(patch, "patch")
    if min(sides) < limits.MIN_SIDE:
        raise InputError(f"patch takes {limits.MIN_SIDE} pixels or more a side, not {min(sides)}")
    if not request.count:
        raise InputError(f"images holds no field: its leading axes are {request.leading}")
    tiling = Tiling.of(shape, sides, as_number(overlap, "overlap (a share of the patch)", 0, _MOST_OVERLAP))
    wavefronts = request.count * len(tiling) * request.setup.frames
    if wavefronts > limits.MAX_FIELD_WAVEFRONTS:
        raise InputError(
            f"these patches make {wavefronts:,} wavefronts; the limit is {limits.MAX_FIELD_WAVEFRONTS:,}, so "
            "use a larger patch, less overlap, or fewer frames or fields at a time"
        )
    return tiling


def _starts(request: Request, tiling: Tiling, start: Any) -> NDArray[Any] | None:
    """(*leading, patch, frame, J)."""
    if start is None:
        return None
    setup = request.setup
    values = setup.basis.check(to_host(start.coefficients if isinstance(start, Result) else start))
    wanted = (*request.leading, *tiling.grid, *[setup.frames] * setup.burst, len(setup.basis))
    if isinstance(start, FieldResult) and start.shared:
        values = np.expand_dims(values, (len(start.batch), len(start.batch) + 1))
    try:
        return np.broadcast_to(values, wanted).reshape(*request.leading, len(tiling), setup.frames, -1)
    except ValueError:
        raise InputError(f"start has shape {values.shape}, but these patches take {wanted}") from None


def _canvases(request: Request, place: tuple[int, ...], footprints: list[Footprints]) -> list[Canvas]:
    device, setup, canvases = request.device, request.setup, list[Canvas]()
    for images, mask, view, own in zip(request.images, request.masks, setup.views, footprints, strict=True):
        field = device.asarray(images[place], computable(images.dtype))
        left_out, led = None if mask is None else _compact(device, mask[place]), None
        if view.frames is not None:
            led = canvases[0].followed.frames[:, view.frames] @ setup.pixel_matrix(view).T
        canvases.append(Canvas(device, field, left_out, own, view.optics.sampling, setup.aligned, led))
    return canvases


def _compact(device: Device, mask: Array) -> Array:
    """A broadcast mask without its repeats along the frames and the channels."""
    return device.asarray(mask[tuple(slice(None if stride else 1) for stride in mask.strides[:2])], np.uint8)


class _Outputs:
    """Gathers the fields' results where the caller's images are."""

    def __init__(self, request: Request) -> None:
        self._request = request
        self._small: list[Values] = []
        setup, empty = request.setup, request.device.empty if request.resident else np.empty
        self._mosaics = [
            empty(request.leading + view.shape, np.float32) for view in setup.views if setup.image
        ]
        self._residuals = empty(request.images[0].shape, np.float32) if setup.image else None

    def add(self, place: tuple[int, ...], fits: PatchFits, values: Values) -> None:
        self._small.append(values)
        if self._residuals is not None:
            copy = self._request.device.copy_into
            for mosaic, canvas in zip(self._mosaics, fits.canvases, strict=True):
                copy(mosaic[place], canvas.mosaic())
            copy(self._residuals[place], fits.canvases[0].residuals)

    def result(self, tiling: Tiling, shared: bool) -> FieldResult:
        request, setup, arrays = self._request, self._request.setup, dict[str, Any]()
        for name, first in self._small[0].items():
            array = np.stack([values[name] for values in self._small]).reshape(request.leading + first.shape)
            if not setup.burst and name in (*BY_WAVEFRONT, "borrowed"):
                array = array.squeeze(len(request.leading) + (0 if shared and name != "borrowed" else 2))
            arrays[name] = request.device.asarray(array) if request.resident else array
        if self._residuals is not None:
            arrays |= {
                "image": self._mosaics[0],
                "camera_images": tuple(self._mosaics[1:]),
                "residuals": self._residuals if setup.burst else self._residuals[..., 0, :, :, :],
            }
        return request.described(
            FieldResult,
            **arrays,
            patch=tiling.patch,
            tops=tuple(tiling.down.starts.tolist()),
            lefts=tuple(tiling.across.starts.tolist()),
            shared=shared,
        )

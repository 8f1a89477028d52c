"""The solvers that users call."""

from collections.abc import Sequence
from typing import Any, cast

from phasediv.device import Array, is_gpu_array, to_host
from phasediv.errors import InputError
from phasediv.optics import Optics, as_diversity, as_wavefront
from phasediv.solver.arguments import as_array, as_memory
from phasediv.solver.request import Camera, Request
from phasediv.solver.result import Result, public
from phasediv.solver.runtime.batch import Progress, solve_all


def solve(
    images: Any,
    optics: Optics,
    diversity: Any,
    *,
    modes: Any = 21,
    scene: str = "extended",
    aligned: bool = False,
    device: str = "auto",
    mask: Any = None,
    saturation: float | None = None,
    start: Any = None,
    fixed: Any = (),
    instrument: Any = None,
    fit_defocus_scale: bool = False,
    source_diameter: float = 0.0,
    map_size: int | None = None,
    fit_amplitude: bool = False,
    image: bool = True,
    memory: int | None = None,
    progress: Progress | None = None,
) -> Result:
    """The wavefront, its error bars and the restored scene, from images that differ by a known phase.

    Parameters
    ----------
    images : (..., channel, row, column) array
        Counts, of any real type. Leading axes are independent problems. A CuPy, PyTorch or JAX array
        on the GPU gives CuPy arrays back. NaN, hot, dead and saturated pixels are left out.
    optics : Optics
    diversity : sequence or str
        An entry a channel: a number (Noll 4, radians RMS), {noll: radians}, a phase map, an amount such
        as "1 wave pv", or a distance along the axis such as "300 nm". Reversing the sign of a pure
        defocus negates every even mode and fits just as well, so check it once against a known aberration.
    modes : int, list of int, (J, rows, columns) array or Basis
        The last Noll index, a list of them, your own maps, or a basis such as ``KarhunenLoeve(44)``.
    scene : {"extended", "point", "points"}
        Any scene; the brightest star or bead, with its neighbours; or every one in the field, which gives a
        `PointsResult`.
    aligned : bool
        A promise that the channels share position and gain. Otherwise both are fitted. A promise that the
        data contradict is flagged.
    device : {"auto", "cpu", "gpu"}
    mask : bool array, optional
        True for pixels to leave out. It is broadcast against `images`.
    saturation : float, optional
        Counts from which a pixel is clipped. The largest value of an integer type, and any flat top,
        are found without it.
    start : (..., J) array or Result, optional
        Coefficients near the answer. If they lead to a poor fit, the search begins again from zero.
    fixed : sequence of str, or "all"
        Terms of the instrument to hold at their stated values, such as ``("sampling",)``. The others are
        freed where the data ask for them; `Result.instrument` names them all.
    instrument : Result, Instrument, path or dict, optional
        An earlier calibration to start from: a result, its `instrument`, the instrument file of an output
        folder, or values such as ``{"diversity": {"value": 1.17, "sigma": 0.02}}``.
    fit_defocus_scale, fit_amplitude : bool
        Fit the size of the diversity, or the pupil's illumination, whether or not the data ask for it.
    source_diameter : float
        For a point source: the stated width of its uniform disc, in pixels.
    map_size : int, optional
        For a point source: also fit a map of the wavefront with so many points across, up to 128.
    image : bool
        False leaves out the restored image and the residuals.
    memory : int, optional
        Bytes of working memory, beyond the inputs and results. By default half of what is free, up to 8 GiB.
    progress : callable, optional
        Called with (problems done, problems in all), one call at a time, from any thread.
    """
    budget = as_memory(memory)
    request = Request.of(
        [Camera(images, optics, diversity, mask, saturation)],
        False,
        modes,
        device,
        start,
        scene="point" if scene == "points" else scene,
        aligned=aligned,
        fixed=fixed,
        instrument=instrument,
        fit_defocus_scale=fit_defocus_scale,
        source_diameter=source_diameter,
        map_size=map_size,
        fit_amplitude=fit_amplitude,
        image=image,
    )
    if scene == "points":
        return cast(Result, public("solve_points")(request, budget, progress))
    return request.completed(solve_all(request, budget, progress, request.shaped))


def solve_burst(
    images: Any,
    optics: Optics,
    diversity: Any = (0.0,),
    *,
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
) -> Result:
    """One scene, and one wavefront a frame, from many frames through changing aberrations.

    Each frame's position and brightness are fitted. The image lies at their mean position, in the first
    frame's counts. The other parameters are those of `solve`.

    Parameters
    ----------
    images : (..., frame, channel, row, column) array
    diversity : sequence or str
        A single channel is allowed. The scene is then restored, but the sign of the even modes is
        unknown, so no wavefront is called reliable.
    cameras : sequence of Camera
        Further cameras that share the wavefronts, in all frames or in some. Their scenes come back as
        `Result.camera_images`. Radians are at the first camera's wavelength.
    """
    budget = as_memory(memory)
    request = Request.of(
        [Camera(images, optics, diversity, mask, saturation), *cameras],
        True,
        modes,
        device,
        start,
        scene=scene,
        aligned=aligned,
        fixed=fixed,
        instrument=instrument,
        fit_defocus_scale=fit_defocus_scale,
        fit_amplitude=fit_amplitude,
        image=image,
    )
    return request.completed(solve_all(request, budget, progress, request.shaped))


def restore(
    images: Any,
    optics: Optics,
    diversity: Any,
    coefficients: Any,
    *,
    modes: Any = None,
    aligned: bool = False,
    device: str = "auto",
    burst: bool | None = None,
    mask: Any = None,
    saturation: float | None = None,
    memory: int | None = None,
    progress: Progress | None = None,
) -> Array:
    """The (..., row, column) scene, in the first channel's counts, for a wavefront that is known.

    The other parameters are those of `solve`. Shifts and gains are still fitted, unless `aligned`.

    Parameters
    ----------
    images : (..., channel, row, column) array
        One channel is enough, and then a plain (row, column) image will do.
    coefficients : (..., J) array or Result
        They are broadcast against the leading axes of `images`. A result also brings its fine modes and
        what it found of the instrument; its factor on the diversity only if every entry of `diversity` is
        one of its own.
    modes : optional
        By default the result's own, or Noll 4 onward.
    burst : bool, optional
        Whether `images` and `coefficients` have a frame axis, and the frames show one scene. By default
        only a burst's result is taken so.
    """
    array, budget, instrument = as_array(images, "images"), as_memory(memory), {}
    if isinstance(coefficients, Result):
        burst = bool(coefficients.settings.get("burst")) if burst is None else burst
        channels = array.shape[-3] if array.ndim > 2 else 1
        instrument = _calibration_for(coefficients, optics, diversity, channels)
        coefficients, modes = (
            coefficients.whole_wavefront() if modes is None else (coefficients.coefficients, modes)
        )
    values, basis = as_wavefront(to_host(coefficients) if is_gpu_array(coefficients) else coefficients, modes)
    camera = Camera(array[None] if array.ndim == 2 else array, optics, diversity, mask, saturation)
    request = Request.of(
        [camera],
        bool(burst),
        basis,
        device,
        values,
        aligned=aligned,
        fit_modes=False,
        instrument=instrument,
    )
    restored = solve_all(request, budget, progress, dict)["image"]
    return restored.reshape(request.leading + restored.shape[1:])


def _calibration_for(result: Result, optics: Optics, diversity: Any, count: int) -> dict[str, Any]:
    """The terms of a result that hold for other images, in `count` channels.

    Those of its channels need the same channels. The factor on its diversity holds for any of them.
    """
    try:
        given = as_diversity(diversity, optics, count)
    except InputError:
        return {}  # The request refuses it, after the checks that come first.
    same = given == result.diversity
    shapes, channels = dict(result.term_shapes), len(result.diversity)
    terms = {} if result.defocus_scale is None else {"diversity": to_host(result.defocus_scale)}
    for name, found in result.instrument.lasting().items():
        if len(shapes[name]) == 1 and (name != "sampling" or optics == result.optics):
            terms[name] = found["value"]
        elif len(shapes[name]) == 2 and same and result.flux is None:
            terms[name] = found["value"][..., :channels, :]
    if not set(given.channels) <= set(result.diversity.channels):
        terms.pop("diversity", None)
    return terms

"""A solver that is planned once and then called frame after frame."""

import threading
from dataclasses import replace
from typing import Any

import numpy as np

from phasediv.device import resolve_device
from phasediv.errors import InputError
from phasediv.optics import Optics, as_diversity
from phasediv.optics.values import as_integer, shown
from phasediv.solver.arguments import as_array, as_mask
from phasediv.solver.request import Camera, Options, Request, setup_of, view_of
from phasediv.solver.result import Result
from phasediv.solver.runtime.batch import solve_at_once, whole_engine
from phasediv.solver.stated import with_stated


class Sensor:
    """`solve` for images of one shape, with all compiling, planning and working memory done beforehand.

    ``sensor(images)`` gives the same `Result` as `solve`. Its arrays are one copy out of the sensor's own,
    so later calls do not change it. On a GPU each stage is replayed as a CUDA graph.

    Parameters
    ----------
    shape : tuple of int
        (row, column), or the images' whole shape (..., channel, row, column).
    warm_start : bool
        Begin each call from the last reliable answer. A poor fit from there begins again from zero.
    image : bool
        False leaves out the restored image and the residuals.
    burst : bool
        Solve as `solve_burst` does; `shape` is then (..., frame, channel, row, column).
    optics, diversity, modes, scene, aligned, device, mask, saturation, fixed, instrument,
    fit_defocus_scale, source_diameter, fit_amplitude, map_size
        As for `solve`, except that an integer type's largest value counts as saturation only as a flat top.
    """

    def __init__(
        self,
        shape: tuple[int, ...],
        optics: Optics,
        diversity: Any,
        *,
        modes: Any = 21,
        scene: str = "extended",
        aligned: bool = False,
        device: str = "auto",
        warm_start: bool = False,
        image: bool = True,
        burst: bool = False,
        mask: Any = None,
        saturation: float | None = None,
        fixed: Any = (),
        instrument: Any = None,
        fit_defocus_scale: bool = False,
        source_diameter: float = 0.0,
        fit_amplitude: bool = False,
        map_size: int | None = None,
    ) -> None:
        if not isinstance(shape, tuple | list):
            raise InputError(f"shape takes (row, column) or (..., channel, row, column), not {shown(shape)}")
        self.shape = tuple(as_integer(length, "each length in shape", 1, 2**31) for length in shape)
        if len(self.shape) == 2:
            self.shape = (len(as_diversity(diversity, optics)), *self.shape)
        view = view_of(Camera(None, optics, diversity, mask, saturation), self.shape, None, burst)
        options = Options(
            scene,
            aligned,
            fixed,
            instrument,
            fit_defocus_scale,
            fit_amplitude,
            source_diameter,
            image,
            map_size=map_size,
        )
        leading = self.shape[: -3 - burst]
        setup, stated = with_stated(
            *setup_of([view], self.shape[-4] if burst else 1, burst, modes, options), leading
        )
        self._request = request = Request(setup, resolve_device(device), leading, (), ())
        self._lock = threading.Lock()
        self._engines = [
            whole_engine(each, request.device, request.count) for each in (setup, setup.stronger) if each
        ]
        # A first run loads the mask and the stated terms, and whatever the libraries load late.
        blank = np.broadcast_to(np.float32(0), self.shape)
        first = replace(request, stated=stated).with_data([blank], [as_mask(mask, self.shape)], None)
        for engine, each in zip(self._engines, (first, first.handed_over()), strict=False):
            engine.plan_all()
            engine.load(each.inputs(range(request.count)))
            engine.run()
        request.device.synchronize()
        self._warm_start, self._warm = warm_start, False

    @property
    def device(self) -> str:
        """Either "cpu" or "gpu"."""
        return self._request.device.name

    def __call__(self, images: Any) -> Result:
        """Solve images of the planned shape, from the host or the GPU."""
        array = as_array(images, "images")
        if array.shape != self.shape:
            raise InputError(f"images has shape {array.shape}, but this sensor was planned for {self.shape}")
        request = self._request.with_data([array], [None], None)
        with self._lock:
            arrays, result = solve_at_once(self._engines[0], request, request.shaped, self._warm)
            if len(left := self._engines[0].outgrown()):
                for name, values in solve_at_once(self._engines[1], request, len, self._warm)[0].items():
                    arrays[name][left] = values[left]
                request.device.synchronize()
            self._warm = self._warm_start
        return request.completed(result)

    def reset(self) -> None:
        """Forget the last answer, so that the next call begins from zero."""
        self._warm = False

"""The fits of one field's patches, which can be made, and made again, a few at a time."""

import math
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np
from numpy.typing import NDArray

from phasediv.device import to_host
from phasediv.io.field_result import BY_PROBLEM, BY_WAVEFRONT
from phasediv.optics import Diversity
from phasediv.pipeline.mosaic import Canvas, Indices
from phasediv.solver.api import restore, solve, solve_burst
from phasediv.solver.request import Camera
from phasediv.solver.result import Result
from phasediv.solver.setup import Setup

_USUAL_BYTES = 2**31  # for the cut patches and their results
_LEAST_GPU_BATCH = 16
_CLEARLY_LOWER = 0.998  # of a misfit; two runs to one minimum differ by less


@dataclass
class PatchFits:
    """What has been found so far.

    Attributes
    ----------
    canvases
        One a camera. Restored patches go straight to them.
    values
        The small arrays of a result on the host, by patch. Wavefronts always have a frame axis.
    """

    setup: Setup
    canvases: Sequence[Canvas]
    memory: int | None

    def __post_init__(self) -> None:
        self.device, self.tiling = self.canvases[0].device, self.canvases[0].tiling
        self.values: dict[str, NDArray[Any]] = {}
        self.settings: dict[str, Any] = {}

    def fit(
        self,
        patches: Indices,
        start: NDArray[Any] | None,
        *,
        only_better: bool = False,
        progress: Callable[[int], object] | None = None,
    ) -> NDArray[np.bool_]:
        """Solve `patches` from (patch, frame, J) `start`. Gives which of them took the new answer."""
        taken = np.zeros(len(patches), bool)
        for places, count in self._batches(len(patches)):
            some = patches[places]

            def advance(done: int, total: int, first: int = places[0], count: int = count) -> None:
                if progress is not None:
                    progress(first + min(done, count))

            result = self._solve(some, None if start is None else start[places], advance)
            found = self._small_arrays(result, some)
            wanted = np.arange(len(some)) < count
            if only_better:
                wanted &= found["misfit"] < _CLEARLY_LOWER * self.values["misfit"][some]
            taken[places[wanted]] = True
            for name, array in found.items():
                if name not in self.values:
                    self.values[name] = np.zeros((len(self.tiling), *array.shape[1:]), array.dtype)
                self.values[name][some[wanted]] = array[wanted]
            if self.setup.image:
                targets = np.where(wanted, some, -1)
                self.canvases[0].keep_residuals(result.residuals, targets)
                for canvas, images in zip(self.canvases, (result.image, *result.camera_images), strict=True):
                    canvas.keep(images, targets)
        return taken

    def restore(self, patches: Indices, coefficients: NDArray[Any]) -> None:
        """Finish the restored patches, given the (all patches, frame, J) final `coefficients`.

        `patches` are restored anew. What other images have moved away from comes from the first alone.
        """
        for index, canvas in enumerate(self.canvases if self.setup.image else ()):
            for images, targets in self._restored(index, patches, coefficients, first_only=False):
                canvas.keep(images, targets)
            for images, targets in self._restored(index, canvas.incomplete, coefficients, first_only=True):
                canvas.fill_in(images, targets)

    def _solve(self, patches: Indices, start: NDArray[Any] | None, progress: Any) -> Result:
        setup = self.setup
        first, *others = (
            Camera(canvas.cut(patches), view.optics, view.diversity, None, _level(view.saturation))
            for canvas, view in zip(self.canvases, setup.views, strict=True)
        )
        options: dict[str, Any] = {"modes": setup.basis, "image": setup.image, "progress": progress}
        options |= {"saturation": first.saturation, **self._common_options()}
        if setup.burst:
            result = solve_burst(*first[:3], cameras=others, start=start, **options)
        else:
            single = None if start is None else start[:, 0]
            result = solve(first.images[:, 0], first.optics, first.diversity, start=single, **options)
        self.settings = dict(result.settings)
        return result

    def _restored(
        self, camera: int, patches: Indices, coefficients: NDArray[Any], first_only: bool
    ) -> Iterator[tuple[Any, Indices]]:
        setup, view = self.setup, self.setup.views[camera]
        diversity = Diversity(view.diversity.channels[:1]) if first_only else view.diversity
        for places, count in self._batches(len(patches)):
            some = patches[places]
            images = self.canvases[camera].cut(some, first_only)
            known = coefficients[some, : images.shape[1]] * setup.phase_ratio(view)
            options = {"modes": setup.basis, "saturation": _level(view.saturation), **self._common_options()}
            restored = restore(images, view.optics, diversity, known, burst=True, **options)
            yield restored, np.where(np.arange(len(some)) < count, some, -1)

    def _common_options(self) -> dict[str, Any]:
        memory = None if self.memory is None else self.memory - self.memory // 3
        return {"aligned": self.setup.aligned, "device": self.device.name, "memory": memory}

    def _batches(self, count: int) -> Iterator[tuple[Indices, int]]:
        """Positions among `count` patches, and how many of them are not padding."""
        planes = sum(2 * self.setup.frames * view.channels + 1 for view in self.setup.views)
        room = _USUAL_BYTES if self.memory is None else self.memory // 3
        most = max(1, room // (4 * planes * math.prod(self.tiling.patch)))
        size = math.ceil(count / math.ceil(count / most)) if count else 1
        if self.device.name == "gpu" and size == count < len(self.tiling):
            # A GPU is planned for each batch size, which takes longer than solving a few patches twice.
            size = min(max(1 << (count - 1).bit_length(), _LEAST_GPU_BATCH), most, len(self.tiling))
        for first in range(0, count, size):
            end = first + size if self.device.name == "gpu" else min(first + size, count)
            yield np.minimum(np.arange(first, end), count - 1), min(size, count - first)

    def _small_arrays(self, result: Result, patches: Indices) -> dict[str, NDArray[Any]]:
        found = {
            name: to_host(getattr(result, name))
            for name in (*BY_WAVEFRONT, *BY_PROBLEM)
            if getattr(result, name) is not None
        }
        if not self.setup.burst:
            found |= {name: found[name][:, None] for name in BY_WAVEFRONT}
        found["shift"] = found["shift"] + self.canvases[0].offsets[patches].astype(np.float32)
        return found


def _level(saturation: float) -> float | None:
    return saturation if math.isfinite(saturation) else None

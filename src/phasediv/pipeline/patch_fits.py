"""The fits of one field's patches, which can be made, and made again, a few at a time."""

import math
import threading
from collections.abc import Callable, Iterator, Sequence
from dataclasses import replace
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from phasediv.device import Array, to_host
from phasediv.errors import InputError
from phasediv.io.field_result import BY_PROBLEM, BY_WAVEFRONT
from phasediv.optics import Diversity
from phasediv.pipeline.likelihood import Slopes, slopes_at
from phasediv.pipeline.mosaic import Canvas, Indices, contrast_of
from phasediv.solver.request import Request
from phasediv.solver.runtime.batch import Progress, solve_all
from phasediv.solver.runtime.outputs import camera_field
from phasediv.solver.setup import Setup
from phasediv.solver.terms.layout import parameters_of

_USUAL_BYTES = 2**31  # for the cut patches and their results
_LEAST_GPU_BATCH = 16
_CLEARLY_LOWER = 0.998  # of a misfit; two runs to one minimum differ by less

# One batch fills the device. Fields on other threads wait for it, and meanwhile cut and blend their own.
_TURN = threading.RLock()


class _Batch(NamedTuple):
    """Some of the patches that were asked for. The last may be repeated, to fill a planned size."""

    places: Indices  # among those asked for
    patches: Indices
    real: NDArray[np.bool_]  # not a repeat


def patch_setup(setup: Setup, patch: tuple[int, int]) -> Setup:
    """A field's setup, for its patches. They need no mask, since they are cut with NaN in its place."""
    return replace(setup, views=tuple(replace(view, shape=patch, masked=False) for view in setup.views))


class PatchFits:
    """What has been found so far. Coefficients, in and out, are (patch, frame, J).

    Attributes
    ----------
    canvases
        One a camera. Restored patches go straight to them.
    values
        The small arrays of a result on the host, by patch, and each patch's "contrast" in counts.
        Wavefronts always have a frame axis.
    """

    def __init__(self, setup: Setup, canvases: Sequence[Canvas], memory: int | None) -> None:
        self.setup = setup  # of one patch
        self.canvases, self.device, self.tiling = canvases, canvases[0].device, canvases[0].tiling
        self.values: dict[str, NDArray[Any]] = {}
        self._room = _USUAL_BYTES if memory is None else memory // 3
        self._memory = None if memory is None else memory - self._room

    def fit(
        self,
        patches: Indices,
        start: NDArray[Any] | None,
        *,
        only_better: bool = False,
        progress: Callable[[int], object] = lambda done: None,
    ) -> int:
        """Solve `patches`, each from its row of `start`. Gives how many took the new answer."""
        taken = 0
        for batch in self._batches(patches):

            def advance(done: int, total: int, batch: _Batch = batch) -> None:
                progress(int(batch.places[done - 1]) + 1)

            request = self._request(self.setup, batch.patches, None if start is None else start[batch.places])
            found, wanted = self._solved(request, advance), batch.real
            if only_better:
                wanted &= to_host(found["misfit"]) < _CLEARLY_LOWER * self.values["misfit"][batch.patches]
            found["contrast"] = contrast_of(self.device, request.images[0])
            self._take(found, (*BY_WAVEFRONT, *BY_PROBLEM, "contrast"), batch.patches, wanted)
            taken += int(wanted.sum())
        return taken

    def impose(self, patches: Indices, coefficients: NDArray[Any]) -> None:
        """Restore `patches` anew, each with its row of known `coefficients`."""
        known = replace(self.setup, fit_modes=False)
        # With nothing left to fit, nothing is measured either.
        refitted = ("misfit", "shift", "gain") if parameters_of(known).free.any() else ()
        for batch in self._batches(patches):
            request = self._request(known, batch.patches, coefficients[batch.places])
            found = self._solved(request)
            self._take(found, refitted, batch.patches, batch.real)

    def slopes(self, patches: Indices, coefficients: NDArray[Any]) -> Iterator[tuple[Indices, Slopes]]:
        """The likelihoods of a few of `patches` at a time, at one (frame, J) wavefront for all."""
        known = replace(self.setup, fit_modes=False, image=False)
        for batch in self._batches(patches):
            everywhere = np.broadcast_to(coefficients, (len(batch.patches), *coefficients.shape))
            with _TURN:
                found = slopes_at(self._request(known, batch.patches, everywhere), self._memory)
            yield batch.patches[batch.real], Slopes(*(part[batch.real] for part in found))

    def fill_in(self, coefficients: NDArray[Any]) -> None:
        """Restore from the first image alone what the others have moved away from."""
        for canvas, view in zip(self.canvases, self.setup.views, strict=True):
            lone = replace(view, diversity=Diversity(view.diversity.channels[:1]))
            setup = Setup((lone,), 1, False, self.setup.basis, fit_modes=False)
            for batch in self._batches(canvas.incomplete):
                known = self._radians(coefficients[batch.patches, :1] * self.setup.phase_ratio(view))
                images = canvas.cut(batch.patches, first_only=True)
                request = Request(setup, self.device, images.shape[:1], [images], [None], known)
                alone = self._solved(request)["image"]
                canvas.fill_in(alone, np.where(batch.real, batch.patches, -1))

    def _solved(self, request: Request, progress: Progress | None = None) -> dict[str, Array]:
        try:
            with _TURN:
                return solve_all(request, self._memory, progress)
        except InputError as error:
            raise InputError("in patches of {} × {}: {}".format(*self.tiling.patch, error)) from error

    def _request(self, setup: Setup, patches: Indices, start: NDArray[Any] | None) -> Request:
        images = [canvas.cut(patches) for canvas in self.canvases]
        radians = None if start is None else self._radians(start)
        return Request(setup, self.device, (len(patches),), images, [None] * len(images), radians)

    def _radians(self, coefficients: NDArray[Any]) -> NDArray[np.float32]:
        return np.asarray(coefficients * self.setup.basis.rms, np.float32)

    def _take(
        self, found: dict[str, Array], names: Sequence[str], patches: Indices, wanted: NDArray[np.bool_]
    ) -> None:
        if self.setup.image:
            targets = np.where(wanted, patches, -1)
            self.canvases[0].keep_residuals(found["residuals"], targets)
            for camera, canvas in enumerate(self.canvases):
                canvas.keep(found[camera_field(camera)], targets)
        added = {"shift": self.canvases[0].offsets[patches], "masked": -self.canvases[0].lacking[patches]}
        for name in names:
            array = to_host(found[name]) + added.get(name, False)
            if name not in self.values:
                self.values[name] = np.zeros((len(self.tiling), *array.shape[1:]), found[name].dtype)
            self.values[name][patches[wanted]] = array[wanted]

    def _batches(self, patches: Indices) -> Iterator[_Batch]:
        count, gpu = len(patches), self.device.name == "gpu"
        planes = sum(2 * self.setup.frames * view.channels + 1 for view in self.setup.views)
        most = max(1, self._room // (4 * planes * math.prod(self.tiling.patch)))
        size = math.ceil(len(self.tiling) / math.ceil(len(self.tiling) / most))
        # A GPU is planned for each batch size, which takes longer than solving a few patches twice.
        size = min(size, max(1 << (count - 1).bit_length(), _LEAST_GPU_BATCH))
        for first in range(0, count, size):
            numbers = np.arange(first, first + size if gpu else min(first + size, count))
            places = np.minimum(numbers, count - 1)
            yield _Batch(places, patches[places], numbers < count)

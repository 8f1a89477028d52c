"""The fits of one field's patches, which can be made, and made again, a few at a time."""

import math
from collections.abc import Callable, Iterator, Sequence
from dataclasses import replace
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from phasediv.device import Array, to_host
from phasediv.errors import InputError
from phasediv.io.field_result import BY_PROBLEM, BY_WAVEFRONT
from phasediv.optics import Diversity
from phasediv.pipeline.mosaic import Canvas, Indices, contrast_of
from phasediv.pipeline.tiling import Footprints
from phasediv.solver.request import Request
from phasediv.solver.runtime.batch import Progress, solve_all
from phasediv.solver.runtime.outputs import camera_field, position_field
from phasediv.solver.setup import Setup
from phasediv.solver.stated import with_found
from phasediv.solver.terms.layout import layout_of
from phasediv.solver.terms.term import SEARCH

_USUAL_BYTES = 2**31  # for the cut patches and their results
_LEAST_GPU_BATCH = 16
_CLEARLY_LOWER = 0.998  # of a misfit; two runs to one minimum differ by less


class _Batch(NamedTuple):
    """Some of the patches that were asked for. The last may be repeated, to fill a planned size."""

    places: Indices  # among those asked for
    patches: Indices
    real: NDArray[np.bool_]  # not a repeat


def patch_setup(setup: Setup, footprints: Sequence[Footprints]) -> Setup:
    """A field's setup, for its patches. They need no mask, since they are cut with NaN in its place."""
    pairs, moved = zip(setup.views, footprints, strict=True), setup.frames > 1
    return replace(
        setup, views=tuple(replace(view, shape=each.patch, masked=False, moved=moved) for view, each in pairs)
    )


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

    def __init__(
        self, setup: Setup, canvases: Sequence[Canvas], memory: int | None, stated: NDArray[Any] | None
    ) -> None:
        self.setup, self.stated = setup, stated  # of one patch
        self.canvases, self.device, self.tiling = canvases, canvases[0].device, canvases[0].tiling
        self.values: dict[str, NDArray[Any]] = {}
        self._positions = [
            np.tile([0.0, 0.0, 1.0], (len(self.tiling), setup.frames_of(view), 1)) for view in setup.views
        ]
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

            request = self._request(
                self.setup,
                batch.patches,
                None if start is None else self._radians(start[batch.places]),
                self.stated,
            )
            found, wanted = self._solved(request, advance), batch.real
            if only_better:
                wanted &= to_host(found["misfit"]) < _CLEARLY_LOWER * self.values["misfit"][batch.patches]
            found["contrast"] = contrast_of(self.device, request.images[0])
            self._take(found, (*BY_WAVEFRONT, *BY_PROBLEM, "contrast"), batch.patches, wanted)
            taken += int(wanted.sum())
        return taken

    def impose(self, patches: Indices) -> None:
        """Restore `patches` anew, each with the wavefront and instrument that `values` now holds for it."""
        setup, values = replace(self.setup, fit_modes=False, always=frozenset()), self.values
        known, stated = with_found(setup, self.setup, values["terms"][patches], values["fine"][patches])
        # With nothing left to fit, nothing is measured either.
        refitted = ("misfit", "shift", "gain") if layout_of(known).columns(SEARCH) > len(setup.basis) else ()
        for batch in self._batches(patches):
            radians = self._radians(values["coefficients"][batch.patches])
            request = self._request(
                known, batch.patches, radians, None if stated is None else stated[batch.places]
            )
            self._take(self._solved(request), refitted, batch.patches, batch.real)

    def slopes(
        self, patches: Indices, setup: Setup, radians: NDArray[Any], stated: NDArray[Any]
    ) -> Iterator[dict[str, Array]]:
        """Those of a few of `patches` at a time, at one wavefront and one instrument for all."""
        for batch in self._batches(patches):
            found = self._solved(self._request(setup, batch.patches, radians, stated))
            yield {name: found[name][: batch.real.sum()] for name in ("gradient", "normal")}

    def fill_in(self) -> None:
        """Restore from one image alone what the others have moved away from."""
        for canvas, view, positions in zip(self.canvases, self.setup.views, self._positions, strict=True):
            alone = replace(view, diversity=Diversity(view.diversity.channels[:1]), frames=None)
            ratio, seen = self.setup.phase_ratio(view), np.array(view.frames or range(self.setup.frames))
            for batch in self._batches(canvas.incomplete):
                lone = canvas.cut_alone(batch.patches, positions[batch.patches])
                coefficients, fine = (
                    self.values[name][batch.patches, seen[lone.frames], None] * ratio
                    for name in ("coefficients", "fine")
                )
                setup = Setup(
                    (alone,), 1, False, self.setup.basis, fit_modes=False, turbulent=self.setup.turbulent
                )
                setup, stated = with_found(setup, self.setup, self.values["terms"][batch.patches], fine)
                given = (self._radians(coefficients), stated, [lone.moved] * view.moved)
                found = self._solved(
                    Request(setup, self.device, lone.frames.shape, [lone.images], [None], *given)
                )
                canvas.fill_in(found["image"], lone.brightness, np.where(batch.real, batch.patches, -1))

    def _solved(self, request: Request, progress: Progress | None = None) -> dict[str, Array]:
        try:
            return solve_all(request, self._memory, progress, dict)
        except InputError as error:
            raise InputError("in patches of {} × {}: {}".format(*self.tiling.patch, error)) from error

    def _request(
        self, setup: Setup, patches: Indices, radians: NDArray[Any] | None, stated: NDArray[Any] | None
    ) -> Request:
        """`radians` and `stated` are for each patch, or for all."""
        images, count = [canvas.cut(patches) for canvas in self.canvases], len(patches)
        radians = None if radians is None else np.broadcast_to(radians, (count, *radians.shape[-2:]))
        stated = None if stated is None else np.broadcast_to(stated, (count, *stated.shape[-3:]))
        moved = [
            canvas.followed.frames[patches].astype(np.float32) for canvas in self.canvases if setup.frames > 1
        ]
        return Request(setup, self.device, (count,), images, [None] * len(images), radians, stated, moved)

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
                if position_field(camera) in found:
                    self._positions[camera][patches[wanted]] = to_host(found[position_field(camera)])[wanted]
        first = self.canvases[0]
        added = {"shift": first.followed.of_images()[patches], "masked": -first.lacking[patches]}
        for name in filter(found.__contains__, names):
            array = to_host(found[name]) + added.get(name, False)
            if name not in self.values:
                self.values[name] = np.zeros((len(self.tiling), *array.shape[1:]), found[name].dtype)
            self.values[name][patches[wanted]] = array[wanted]

    def _batches(self, patches: Indices) -> Iterator[_Batch]:
        count, gpu = len(patches), self.device.name == "gpu"
        setup = self.setup
        values = sum((2 * setup.frames_of(v) * v.channels + 1) * math.prod(v.shape) for v in setup.views)
        most = max(1, self._room // (4 * values))
        size = math.ceil(len(self.tiling) / math.ceil(len(self.tiling) / most))
        # A GPU is planned for each batch size, which takes longer than solving a few patches twice.
        size = min(size, max(1 << (count - 1).bit_length(), _LEAST_GPU_BATCH))
        for first in range(0, count, size):
            numbers = np.arange(first, first + size if gpu else min(first + size, count))
            places = np.minimum(numbers, count - 1)
            yield _Batch(places, patches[places], numbers < count)

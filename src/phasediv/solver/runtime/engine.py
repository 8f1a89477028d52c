"""A plan, with the way of the images into it and of the results out of it."""

from collections.abc import Sequence
from typing import NamedTuple, cast

import numpy as np
from numpy.typing import NDArray

from phasediv.device import Array, Device, Step, resolve_device
from phasediv.solver.runtime.plan import Plan
from phasediv.solver.scenes.extended.scene import ExtendedScene
from phasediv.solver.scenes.point.ripples import Ripples
from phasediv.solver.scenes.point.scene import PointModel, PointScene
from phasediv.solver.setup import Setup
from phasediv.solver.terms.term import INSTRUMENT

_STAGED_BYTES = 2 * 2**20  # below it the driver's own staging is quicker


class Inputs(NamedTuple):
    """Some problems, on any device and in any layout.

    Attributes
    ----------
    images, masks : (problem, frame, channel, rows, columns) for each view; a mask may be None
    start : (problem, frame, J) radians RMS, or None
    stated : (problem, 2, frame, P) values and errors of the terms, or None to keep the last
    moved : (problem, frame, 2) pixels for each view, if the views were `moved`
    """

    images: Sequence[Array]
    masks: Sequence[Array | None]
    start: Array | None
    stated: Array | None
    moved: Sequence[Array] = ()


class Engine(Plan):
    def __init__(self, setup: Setup, device: Device, capacity: int, threads: int = 1) -> None:
        super().__init__(setup, device, capacity, threads)
        self._pixels = [cast(ExtendedScene | PointScene, scene).pixels for scene in self._stages.scenes]
        self._staging: dict[int, NDArray[np.uint8]] = {}

    def load(self, inputs: Inputs) -> None:
        """Slots beyond the given problems are blanked, so that they end at once."""
        device, count = self.device, len(inputs.images[0])
        for pixels, images, mask in zip(self._pixels, inputs.images, inputs.masks, strict=True):
            raw = pixels.raw
            device.copy_into(raw[:count].reshape(images.shape), self._staged(pixels.raw, images))
            if count < self.capacity:
                raw[count:].fill(0)
            if mask is not None and pixels.mask is not None:
                device.copy_into(pixels.mask[:count].reshape(images.shape), mask)
        for scene, moved in zip(self._stages.scenes, inputs.moved, strict=False):
            device.copy_into(cast(ExtendedScene, scene).registration.moved[:count], moved)
        self.begin_from(inputs.start, inputs.stated)

    def results_on_host(self) -> dict[str, Array]:
        """`outputs.arrays`, valid until the next run."""
        if self.device.name == "cpu":
            return self.outputs.arrays
        block = self.outputs.block
        self.device.copy_into(self._pinned_like(block), block)
        self.device.synchronize()
        return self.outputs.views(self._pinned_like(block))

    def _pinned_like(self, array: Array) -> NDArray[np.uint8]:
        if id(array) not in self._staging:
            self._staging[id(array)] = self.device.pinned(array.nbytes, np.uint8)
        return self._staging[id(array)]

    def _staged(self, target: Array, images: Array) -> Array:
        """Host images for a GPU pass through page-locked memory, which threads can fill side by side."""
        if self.device.name == "cpu" or not isinstance(images, np.ndarray) or target.nbytes < _STAGED_BYTES:
            return images
        dtype = images.dtype.newbyteorder("=") if images.itemsize < 4 else np.dtype(np.float32)
        staged = self._pinned_like(target)[: images.size * dtype.itemsize].view(dtype).reshape(images.shape)
        resolve_device("cpu").copy_into(staged, images)
        return staged


class MappingEngine(Engine):
    """Fits a map of the wavefront and the other unknowns in turn."""

    def __init__(self, setup: Setup, device: Device, capacity: int, threads: int = 1) -> None:
        super().__init__(setup, device, capacity, threads)
        model, fit = cast(PointModel, self._solver(INSTRUMENT).models[0]), self._stages.fit
        everyone = device.bind_copy(fit.slots[INSTRUMENT], fit.everyone)
        evaluate = device.record([everyone, *model.objective.steps(capacity)])
        self._ripples = Ripples(model.objective, model.scene.screen, evaluate)

    def start(self, from_last: bool = False) -> None:
        self._ripples.clear()
        super().start(from_last)

    def conclude(self, fetch: Step = lambda: None) -> None:
        self._end_search()
        for calibrating in (False, True, True):
            self._ripples.descend()
            self.begin_from(self._stages.fit.unknowns.x[..., : len(self.setup.basis)], None)
            super().start()
            super().conclude() if calibrating else self._end_search()
        self._ripples.finish(self.outputs.arrays)
        fetch()


def engine_for(setup: Setup, device: Device, capacity: int, threads: int) -> Engine:
    return (MappingEngine if setup.map_size else Engine)(setup, device, capacity, threads)

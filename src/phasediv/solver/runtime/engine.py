"""One setup, planned for a fixed number of problems: its memory, and its steps as graphs."""

import math
from collections.abc import Sequence
from functools import lru_cache
from typing import NamedTuple, cast

import numpy as np
from numpy.typing import NDArray

from phasediv.device import Array, Device, Step, resolve_device
from phasediv.solver.model.fit import Fit
from phasediv.solver.model.workspace import Workspace
from phasediv.solver.runtime.outputs import Outputs
from phasediv.solver.scenes.extended.scene import ExtendedScene, node_count
from phasediv.solver.scenes.point.scene import PointScene
from phasediv.solver.search.newton import Newton
from phasediv.solver.search.optimiser import Optimiser
from phasediv.solver.setup import Setup
from phasediv.solver.terms.layout import parameters_of
from phasediv.solver.trust.verdict import Verdict

_SHRINK = 0.8  # between the batch sizes that are planned
_SMALLEST_GPU_BYTES = 32 * 2**20  # below this a step takes the time of its launches, whatever its size
_LEAST_COLD_STEPS = 4
_STAGED_BYTES = 2 * 2**20  # below it the driver's own staging is quicker


class Inputs(NamedTuple):
    """Some problems, on any device and in any layout.

    Attributes
    ----------
    images, masks : (problem, frame, channel, rows, columns) for each view; a mask may be None
    start : (problem, frame, J) radians RMS, or None
    """

    images: Sequence[Array]
    masks: Sequence[Array | None]
    start: Array | None


class Stages:
    """Every array of a plan. Making them launches nothing, so it also serves to measure a plan."""

    def __init__(self, space: Workspace, setup: Setup) -> None:
        self.fit = Fit(space, setup, parameters_of(setup))
        tied = sum(2 * node_count(setup, view) for view in setup.views) if setup.frames > 1 else 0
        self.newton = Newton(self.fit, tied)
        model = PointScene if setup.scene == "point" else ExtendedScene
        self.scenes = [model(self.newton, index) for index in range(len(setup.views))]
        self.optimiser = Optimiser(self.newton, model.poor_misfit)
        self.verdict = Verdict(self.optimiser, self.scenes[0].pixels, self.scenes[0].error_model)
        self.outputs = Outputs(space, setup)


class Footprint(NamedTuple):
    """An engine takes at most `fixed` + `each` · capacity bytes."""

    fixed: int
    each: int


@lru_cache(maxsize=32)
def footprint(setup: Setup, device: Device) -> Footprint:
    space = Workspace(resolve_device("cpu"), 0)
    Stages(space, setup)
    # Each of the planned batch sizes has FFT plans of its own.
    workspace = sum(device.fft_workspace(shape) * count for shape, count in space.transformed.items())
    return Footprint(space.table_bytes, space.problem_bytes + math.ceil(workspace / (1 - _SHRINK)))


class Engine:
    """Solves up to `capacity` problems at a time, on the current stream, for one thread at a time.

    Finished problems drop out: the rest move to the first slots, and a smaller plan takes over.
    """

    def __init__(self, setup: Setup, device: Device, capacity: int, threads: int = 1) -> None:
        self.setup, self.device, self.capacity, self.threads = setup, device, capacity, threads
        self._stages = stages = Stages(Workspace(device, capacity, threads), setup)
        self.outputs = stages.outputs
        self._remaining = device.pinned((1,), np.int32)
        self._report = device.bind_copy(self._remaining, stages.optimiser.remaining)
        self._prepare = device.record(
            [
                *(step for scene in stages.scenes for step in scene.prepare()),
                stages.optimiser.reset(),
                stages.optimiser.deal_slots(),
                self._report,
            ]
        )
        out = stages.outputs.arrays
        errors = [*self._curvature(stages.fit.everyone, capacity, final=True), *stages.verdict.steps(out)]
        self._finish = device.record(
            [device.fork((s for scene in stages.scenes for s in scene.finish(out)), errors)]
        )
        self._carry_over = stages.optimiser.carry_over(out["reliable"])
        smallest = 1 if device.name == "cpu" else _SMALLEST_GPU_BYTES // footprint(setup, device).each
        self._sizes = [capacity]
        while self._sizes[0] > max(smallest, 1):
            self._sizes.insert(0, max(int(self._sizes[0] * _SHRINK), 1))
        self._iterations: dict[int, Step] = {}
        self._cold = False
        self._staging: dict[int, NDArray[np.uint8]] = {}

    def plan_all(self) -> None:
        """Plan now the batch sizes that would otherwise be planned when they are first needed."""
        for size in self._sizes:
            self._iteration(size)

    def load(self, inputs: Inputs) -> None:
        """Slots beyond the given problems are blanked, so that they end at once."""
        device, count = self.device, len(inputs.images[0])
        for scene, images, mask in zip(self._stages.scenes, inputs.images, inputs.masks, strict=True):
            raw = scene.pixels.raw
            device.copy_into(raw[:count].reshape(images.shape), self._staged(scene.pixels.raw, images))
            if count < self.capacity:
                raw[count:].fill(0)
            if mask is not None and scene.pixels.mask is not None:
                device.copy_into(scene.pixels.mask[:count].reshape(images.shape), mask)
        start = self._stages.optimiser.start
        if inputs.start is not None:
            device.copy_into(start[:count], inputs.start)
        elif not self._cold:
            start.fill(np.nan)
        self._cold = inputs.start is None

    def run(self, from_last: bool = False) -> None:
        """Fill `outputs`; the last of the work may still be queued on return.

        With `from_last`, each problem starts from its last answer, if that was reliable.
        """
        if from_last:
            self._carry_over()
            self._cold = False
        self._prepare()
        if self._cold and self.device.name == "gpu":
            for _ in range(_LEAST_COLD_STEPS):  # no problem ends sooner, so there is no need to look
                self._iteration(self.capacity)()
        self.device.synchronize()
        while remaining := int(self._remaining[0]):
            self._iteration(next(size for size in self._sizes if size >= remaining))()
            self.device.synchronize()
        self._finish()

    def slopes_at_answer(self) -> Fit:
        """After a run: the fit, with the gradient and curvature of every problem in its own slot."""
        fit = self._stages.fit
        self.device.copy_into(fit.active, fit.everyone)
        for scene in self._stages.scenes:
            for step in scene.objective.steps(self.capacity):
                step()
        return fit

    def results_on_host(self) -> NDArray[np.uint8]:
        """`outputs.block`, valid until the next run."""
        block = self.outputs.block
        if self.device.name == "cpu":
            return cast(NDArray[np.uint8], block)
        self.device.copy_into(self._pinned_like(block), block)
        self.device.synchronize()
        return self._pinned_like(block)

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

    def _curvature(self, active: Array, count: int, final: bool) -> list[Step]:
        steps = [step for scene in self._stages.scenes for step in scene.curvature.steps(active, count)]
        return steps + self._stages.newton.inversion(active, count, damped=not final)

    def _iteration(self, count: int) -> Step:
        if count not in self._iterations:
            stages = self._stages
            gradient = [step for scene in stages.scenes for step in scene.objective.steps(count)]
            both = self.device.fork(gradient, self._curvature(stages.fit.active, count, final=False))
            advance = [*stages.optimiser.advance(count), stages.optimiser.deal_slots(), self._report]
            self._iterations[count] = self.device.record([both, *advance])
        return self._iterations[count]

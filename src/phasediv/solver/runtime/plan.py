"""One setup, planned for a fixed number of problems: its memory, its steps as graphs, and their order."""

import itertools
import math
from bisect import bisect_left
from functools import lru_cache
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from phasediv.device import Array, Device, Step, resolve_device, to_host
from phasediv.errors import InputError
from phasediv.solver.model import search_state as at
from phasediv.solver.model.fit import ANNEALING, CORRECTED, DESCENDING, OUTGROWN, REPEATED
from phasediv.solver.model.workspace import Workspace
from phasediv.solver.prepare.pixels import unlike_pairs
from phasediv.solver.runtime.stages import MakeScene, Phase, Solver, Stages
from phasediv.solver.setup import Setup
from phasediv.solver.terms.term import DETAIL, INSTRUMENT, SEARCH

_SHRINK = 0.8  # between the batch sizes that are planned
_SMALLEST_GPU_BYTES = 32 * 2**20  # below this a step takes the time of its launches, whatever its size
_LEAST_COLD_STEPS = 4


class Footprint(NamedTuple):
    """A plan takes at most `fixed` + `each` · capacity bytes.

    The last level takes far more for each problem than the others, so it has one slot for `crowd` problems.
    """

    fixed: int
    each: int
    crowd: int


@lru_cache(maxsize=32)
def footprint(setup: Setup, device: Device) -> Footprint:
    space, finest = (Workspace(resolve_device("cpu"), 0, chip_bytes=device.chip_bytes) for _ in range(2))
    stages = Stages(space, setup)
    for level in stages.fit.layout.levels:
        Solver(stages, level, finest if level == DETAIL else space)

    def each(space: Workspace) -> int:
        # Each of the planned batch sizes has FFT plans of its own.
        workspace = sum(device.fft_workspace(shape) * count for shape, count in space.transformed.items())
        return space.problem_bytes + math.ceil(workspace / (1 - _SHRINK))

    crowd = max(math.ceil(each(finest) / each(space)), 1)
    return Footprint(
        space.table_bytes + finest.table_bytes + each(finest), each(space) + each(finest) // crowd, crowd
    )


class Plan:
    """Solves up to `capacity` problems at a time, on the current stream, for one thread at a time.

    Problems that leave a level drop out: the rest move to the first slots, and a smaller plan takes over.
    Levels and plans are made when they are first needed.
    """

    def __init__(
        self, setup: Setup, device: Device, capacity: int, threads: int = 1, scene: MakeScene | None = None
    ) -> None:
        self.setup, self.device, self.capacity, self.threads = setup, device, capacity, threads
        self._stages = stages = Stages(Workspace(device, capacity, threads), setup, scene)
        self.outputs, self._levels = stages.outputs, stages.fit.layout.levels
        self._solvers: dict[int, Solver] = {}
        self._planned: dict[int, list[int]] = {}
        self._graphs: dict[tuple[Phase, int, int, bool], Step] = {}
        self._report = device.pinned(stages.fit.report.shape, np.int32)
        self._fetch_report = device.bind_copy(self._report, stages.fit.report)
        self._prepare = stages.prepare(self._solver(SEARCH))
        self._openings: dict[tuple[bool, bool], Step] = {}
        self._cold = self._cleared = self._screened = False
        # Whether a fit can go on after its finish. A burst's moves the frames; a star's overwrites its model.
        self._hopeful = setup.scene == "extended" and not setup.burst

    def plan_all(self) -> None:
        """Plan now all that would otherwise be planned when it is first needed."""
        self._opening(True, False)
        for size in self._sizes(SEARCH):
            self._graph(Phase.SEARCH, SEARCH, size)
        for level, corrected in itertools.product(self._levels[1:], (False, True)):
            self._graph(Phase.FINISH, level, 0, corrected)
            self._graph(Phase.DEAL, level)
            phases = (Phase.REVIEW, Phase.DESCENT, *[Phase.SCREEN] * (level != DETAIL))
            phases += (Phase.ANNEAL,) * self._solver(level).level.annealed
            for phase, size in itertools.product(phases, self._sizes(level)):
                self._graph(phase, level, size, corrected)

    def begin_from(self, start: Array | None, stated: Array | None) -> None:
        """The first problems' (problem, frame, J) radians; (problem, 2, frame, P) terms, or as before."""
        beginning = self._stages.search.beginning
        if stated is not None:
            self.device.copy_into(beginning.stated[: len(stated)], stated)
        if start is not None:
            self.device.copy_into(beginning.start[: len(start)], start)
            self._cleared = False
        self._cold = start is None

    def run(self) -> None:
        """Fill `outputs`; the last of the work may still be queued on return."""
        self.start()
        self.conclude()

    def start(self, from_last: bool = False) -> None:
        """The first half of `run`, which waits for nothing.

        With `from_last`, each problem starts from its last answer, if that was reliable.
        """
        cold = self._cold and not from_last
        if cold and not self._cleared:
            self._stages.search.beginning.start.fill(np.nan)
        self._cleared = cold
        self._opening(from_last, cold)()

    def conclude(self, fetch: Step = lambda: None) -> None:
        """The second half. `fetch` is queued behind the outputs, and again if they change."""
        finished = self._screened and self._hopeful
        if finished:
            fetch()
        self._end_search()
        if finished and not self._report[: CORRECTED + 1].any():
            return
        last = INSTRUMENT if self._screened else SEARCH
        for level in self._levels[1:]:
            last = level if self._report[level] else last
            self._calibrate(level)
        self._graph(Phase.FINISH, last, 0, bool(self._report[CORRECTED]))()
        fetch()

    def _end_search(self) -> None:
        self.device.synchronize()
        if (pair := int(self._report[REPEATED])) >= 0:
            first, second = unlike_pairs(self.setup.views[0])[pair]
            raise InputError(
                f"channels {first + 1} and {second + 1} hold the same image, though their diversities differ;"
                " was one file given twice?"
            )
        while self._report[SEARCH]:
            self._run(Phase.SEARCH, SEARCH, self._size(SEARCH))

    def outgrown(self) -> NDArray[np.intp]:
        """After a run: the problems that it has left to `Setup.stronger`. Their outputs mean nothing."""
        if not self._report[OUTGROWN]:
            return np.zeros(0, np.intp)
        return np.flatnonzero(to_host(self._stages.fit.unknowns.state)[:, at.OUTGROWN])

    def _opening(self, from_last: bool, cold: bool) -> Step:
        """All that can be queued before the host must look.

        A few problems wait mostly for those looks. So where the device can loop, they go on through the
        screen, and are finished in the hope that they are clean.
        """
        if (from_last, cold) not in self._openings:
            stages, size, loop = self._stages, self.capacity, None
            carried = [stages.search.carry_over(self.outputs.arrays["flags"])] if from_last else []
            step = self._solver(SEARCH).steps(Phase.SEARCH, size, False)
            # No problem ends sooner. A CPU gains nothing by not looking.
            ahead = step * (_LEAST_COLD_STEPS if cold else 1) * (self.device.name == "gpu")
            if len(self._sizes(SEARCH)) == 1 and INSTRUMENT in self._levels and self.setup.slopes is None:
                loop = self.device.repeat(step, stages.fit.report[SEARCH:])
            if loop is not None:
                steps, self._screened = self._solver(INSTRUMENT).steps, True
                ahead = [*ahead[len(step) :], loop, *steps(Phase.SCREEN, size, False)]
                ahead += steps(Phase.FINISH, 0, False) if self._hopeful else []
            opening = [*carried, *self._prepare, *ahead, self._fetch_report]
            self._openings[from_last, cold] = self.device.record(opening)
        return self._openings[from_last, cold]

    def _calibrate(self, level: int) -> None:
        screening = (level != DETAIL and not self._screened) or self.setup.slopes is not None
        while self._report[level]:
            size = self._size(level)
            annealing = level == DETAIL and self._report[ANNEALING]
            self._run(Phase.SCREEN if screening else Phase.ANNEAL if annealing else Phase.REVIEW, level, size)
            if not screening:
                while self._report[DESCENDING]:
                    self._run(Phase.DESCENT, level, size)
                self._run(Phase.DEAL, level, 0)
            screening = self.setup.slopes is not None

    def _run(self, phase: Phase, level: int, size: int) -> None:
        corrected = phase not in (Phase.SEARCH, Phase.DEAL) and bool(self._report[CORRECTED])
        self._graph(phase, level, size, corrected)()
        self.device.synchronize()

    def _solver(self, level: int) -> Solver:
        if level not in self._solvers:
            space = self._stages.fit.space
            if level == DETAIL:
                slots = max(self.capacity // footprint(self.setup, self.device).crowd, 1)
                space = Workspace(self.device, slots, self.threads)
            self._solvers[level] = Solver(self._stages, level, space)
        return self._solvers[level]

    def _sizes(self, level: int) -> list[int]:
        """The batch sizes that are planned, smallest first."""
        if level not in self._planned:
            _, each, crowd = footprint(self.setup, self.device)
            least = (
                _SMALLEST_GPU_BYTES
                * (self.device.name == "gpu")
                // (each * (crowd if level == DETAIL else 1))
            )
            sizes = self._planned[level] = [self._solver(level).level.space.capacity]
            while sizes[0] > max(least, 1):
                sizes.insert(0, max(int(sizes[0] * _SHRINK), 1))
        return self._planned[level]

    def _size(self, level: int) -> int:
        """The least that holds the problems at a level, or else the largest."""
        sizes = self._sizes(level)
        return sizes[bisect_left(sizes, int(self._report[level]), hi=len(sizes) - 1)]

    def _graph(self, phase: Phase, level: int, size: int = 0, corrected: bool = False) -> Step:
        key = (phase, level, size, corrected)
        if key not in self._graphs:
            steps = self._solver(level).steps(phase, size, corrected)
            self._graphs[key] = self.device.record(
                steps if phase is Phase.FINISH else [*steps, self._fetch_report]
            )
        return self._graphs[key]

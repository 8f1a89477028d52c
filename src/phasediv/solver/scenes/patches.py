"""The patches of a field as one scene, with one wavefront and one instrument.

The cost is the sum of the patches' own, each with its own scene, shifts and gains. A weighted mean of their
separate fits would not do: each is drawn toward zero and bent by its own noise, and neither averages out.

The patches go through the device in batches. They are summed on the host, where the usual search runs.
"""

from collections.abc import Callable, Iterable
from dataclasses import replace
from functools import partial
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from phasediv.device import Array, Step, resolve_device, to_host
from phasediv.solver import tuned
from phasediv.solver.model import search_state as at
from phasediv.solver.model.fit import DATA_COST, NOISE_POWER, RESIDUAL_POWER, Fit, Level, Wanted
from phasediv.solver.runtime.plan import Plan
from phasediv.solver.search.coupling import Coupling
from phasediv.solver.search.restarts import end_search
from phasediv.solver.search.trail import Trail
from phasediv.solver.setup import Setup, Slopes
from phasediv.solver.terms.layout import Layout
from phasediv.solver.terms.term import SEARCH, Floats


class Patches(NamedTuple):
    """What the field knows.

    Attributes
    ----------
    evaluate
        Runs a setup on the patches, a few at a time, at (frame, J) radians with (2, frame, P) stated terms.
    repeats
        How many patches see a typical pixel.
    doubts : (frame,)
        Those that most of the patches have, and that pooling cannot end.
    """

    evaluate: Callable[[Setup, Floats, Floats], Iterable[dict[str, Array]]]
    repeats: float
    misfit: float
    doubts: NDArray[np.int32]


def _eliminated(
    gradient: Floats, normal: Floats, layout: Layout, own: NDArray[np.bool_]
) -> tuple[Floats, Floats]:
    """Each patch's slopes, given that its `own` columns follow every change of the others."""
    free = layout.free[:, : len(own)][:, own]
    inner = normal[..., own, :][..., own] * (free[:, :, None] & free[:, None])
    across = normal[..., own, :] * free[..., None]
    following = np.linalg.solve(inner + np.diag(layout.each("spread")[: len(own)][own] ** -2.0), across)
    slopes, frames = gradient[..., own], following[:, : gradient.shape[1]]
    followed = np.vecmat(slopes, frames)
    gradient = gradient - followed
    return gradient * ~own, (normal - across.mT @ following) * np.outer(~own, ~own)


class PooledScene:
    def __init__(self, patches: Patches, fit: Fit, index: int, first: object) -> None:
        self.patches, self.fit, self.index = patches, fit, index

    def prepare(self) -> list[Step]:
        def note() -> None:
            self.fit.unknowns.signal[0], self.fit.unknowns.doubts[0] = 1, self.patches.doubts

        return [note]

    def model(self, coupling: Coupling) -> PooledModel:
        return PooledModel(self, coupling.newton.level)


class PooledModel:
    """The first view's does the work for all."""

    def __init__(self, scene: PooledScene, level: Level) -> None:
        self.patches, self.level, self._first = scene.patches, level, scene.index == 0
        layout = level.fit.layout
        self._own = np.array([not span.term.reported for span in layout.spans])[layout.term_of][
            : level.columns
        ]
        self._own[: layout.modes] = False
        self._last, self._weight = np.empty(0), 1.0

    def begin(self) -> list[Step]:
        """The patches' separate fits have done the search."""

        def skip_search() -> None:
            state = self.level.fit.unknowns.state[0]
            state[at.RUNS] = 1
            end_search(state, self.level.fit.layout.levels[1], True)

        return [skip_search] if self.level.number == SEARCH else []

    def evaluate(self, count: int, wanted: Wanted) -> tuple[list[Step], list[Step]]:
        return [partial(self._evaluate, wanted >= Wanted.SAMPLE)] if self._first else [], []

    def measure(self, count: int) -> list[Step]:
        return []

    def correct(self, problems: Array, count: int) -> list[Step]:
        return []

    def after_inversion(self, count: int) -> list[Step]:
        return []

    def whole_curvature(self, count: int) -> list[Step]:
        return []

    def after_move(self, count: int, trail: Trail) -> list[Step]:
        return []

    def finish(self, out: dict[str, Array], corrected: bool) -> list[Step]:
        return []

    def _evaluate(self, curvature: bool) -> None:
        found, x = self.level.evaluation, self.level.fit.unknowns.x[0, :, :-1].astype(np.float64)
        gradients, normal = self._slopes(x, curvature)
        if curvature:
            self._weight = 1 / self._overcount(gradients, normal, x)
            found.normal[0] = normal * self._weight
        gradient, sums = gradients.sum(axis=0) * self._weight, found.sums[0, :, 0, 0]
        # Each patch measures its noise anew at each point, so the cost is followed by way of its gradient.
        if curvature:
            sums[:, DATA_COST] = 0
        else:
            step = (x - self._last)[:, : self.level.columns]
            sums[:, DATA_COST] += np.vecdot(gradient + found.gradient[0, 0], step) / 2
        sums[:, RESIDUAL_POWER], sums[:, NOISE_POWER] = self.patches.misfit, 1
        found.gradient[0, 0], self._last = gradient, x

    def _slopes(self, x: Floats, curvature: bool) -> tuple[Floats, Any]:
        """(patch, frame, P) gradients, and the sum of the curvatures."""
        layout, setup, modes = self.level.fit.layout, self.level.fit.setup, self.level.fit.layout.modes
        stated = {
            span.term.name
            for span in layout.spans
            if span.term.reported and x[:, span.start : span.end].any()
        }
        known = replace(
            setup,
            fit_modes=False,
            always=frozenset(),
            stated=setup.stated | stated,
            slopes=Slopes(self.level.number, curvature),
        )
        gradients, total, table = [], np.zeros(()), np.array([x, 0 * x])
        table[..., :modes] = 0
        for found in self.patches.evaluate(known, x[:, :modes], table):
            gradient = to_host(found["gradient"]).sum(axis=1, dtype=np.float64)
            if curvature:
                gradient, normal = _eliminated(
                    gradient, to_host(found["normal"]).astype(np.float64), layout, self._own
                )
                total = total + normal.sum(axis=0)
            gradients.append(gradient * ~self._own)
        return np.concatenate(gradients), total

    def _overcount(self, gradients: Floats, normal: Floats, x: Floats) -> float:
        """Patches share pixels, may disagree beyond their noise, and are all a little wrong alike."""
        layout, modes = self.level.fit.layout, self.level.fit.layout.modes
        inverse = np.linalg.inv(
            normal[: len(x), :modes, :modes] + np.diag(layout.each("spread")[:modes] ** -2.0)
        )
        variance = np.trace(inverse, axis1=1, axis2=2).sum()
        scatter = np.sum(np.matvec(inverse, (gradients - gradients.mean(axis=0))[..., :modes]) ** 2)
        return float(
            self.patches.repeats * max(scatter / variance, 1)
            + tuned.MODEL_BIAS**2 * np.sum(x[:, :modes] ** 2) / variance
        )


def fit_together(
    setup: Setup, patches: Patches, start: Floats, stated: Floats | None
) -> dict[str, NDArray[Any]]:
    """The arrays of a result with no leading axis, from (frame, J) radians near the answer."""
    plan = Plan(replace(setup, image=False), resolve_device("cpu"), 1, scene=partial(PooledScene, patches))
    plan.begin_from(start[None], None if stated is None else stated[None])
    plan.run()
    return {name: array[0] for name, array in plan.outputs.arrays.items()}

"""The slope and curvature of each problem's cost at a given wavefront, for fits that span many problems."""

from concurrent.futures import ThreadPoolExecutor
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from phasediv.device import to_host
from phasediv.solver.request import Request
from phasediv.solver.runtime import pool
from phasediv.solver.runtime.batch import share_out
from phasediv.solver.runtime.engine import Engine
from phasediv.solver.terms.layout import Parameters, parameters_of


class Slopes(NamedTuple):
    """With each problem's own scene, shifts and gains at their best, and no prior; modes in radians RMS.

    Attributes
    ----------
    gradient : (problem, frame, J)
    curvature : (problem, block, J, J)
        Of each frame alone; for a burst, a last block moves all frames together.
    """

    gradient: NDArray[Any]
    curvature: NDArray[Any]


def slopes_at(request: Request, memory: int | None) -> Slopes:
    """For a request whose modes are not fitted."""
    setup, device, count = request.setup, request.device, request.count
    kind, workers, budget = share_out(setup, device, count, request.resident, memory)
    pool.make_room(kind, workers, budget)

    def evaluate(first: int, stream: Any) -> Slopes:
        size = min(kind.capacity, count - first)
        with stream, pool.borrow(kind) as engine:
            engine.load(request.inputs(first, first + size))
            engine.run()
            return Slopes(*(part[:size] for part in _measure(engine)))

    firsts = range(0, count, kind.capacity)
    with ThreadPoolExecutor(workers, thread_name_prefix="phasediv") as threads:
        chunks = list(threads.map(evaluate, firsts, [device.stream() for _ in firsts]))
    whole = Slopes(*map(np.concatenate, zip(*chunks, strict=True)))
    return _eliminated(whole, parameters_of(setup))


def _measure(engine: Engine) -> Slopes:
    """Over all the columns."""
    fit = engine.slopes_at_answer()
    gradient = to_host(fit.gradient)[..., : len(fit.parameters)]
    return Slopes(gradient.sum(axis=1, dtype=np.float64), to_host(fit.normal).astype(np.float64))


def _eliminated(whole: Slopes, parameters: Parameters) -> Slopes:
    """The modes' part, given that the free columns follow every change of them."""
    modes, free, frames = parameters.modes, parameters.free[:, parameters.modes :], whole.gradient.shape[1]
    own = whole.curvature[..., modes:, modes:] * (free[:, :, None] & free[:, None])
    own = own + np.diag(parameters.spread[modes:] ** -2.0)
    across = whole.curvature[..., modes:, :modes] * free[..., None]
    following = np.linalg.solve(own, across)
    return Slopes(
        whole.gradient[..., :modes] - np.vecmat(whole.gradient[..., modes:], following[:, :frames]),
        whole.curvature[..., :modes, :modes] - across.mT @ following,
    )

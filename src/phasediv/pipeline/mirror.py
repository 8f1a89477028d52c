"""From a measured wavefront to the command of a deformable mirror."""

from functools import lru_cache
from typing import NamedTuple

import numpy as np
from numpy.typing import ArrayLike

from phasediv.errors import InputError
from phasediv.optics import Basis, CustomBasis, Optics, PupilGrid
from phasediv.optics.completed import Mapped
from phasediv.optics.values import Floats, as_floats, as_number, shown
from phasediv.optics.wavefront import lit_shapes, samples_across
from phasediv.solver.result import Result

_WEAKEST = 0.003  # of the strongest shape: one that the mirror makes as weakly is made only by half
_STIFFNESS = 30.0  # how much more piston, tilt and unmeasured shapes count than other errors


class Command(NamedTuple):
    """What to send to a mirror.

    Attributes
    ----------
    values : (..., actuator)
        The whole command, in the unit of the influence functions.
    residual : (...)
        Radians RMS of the measured wavefront that it will leave.
    limited : (..., actuator) bool
        The actuator is at the end of its stroke.
    """

    values: Floats
    residual: Floats
    limited: np.ndarray


class Mirror:
    """A deformable mirror, taken to be linear.

    Parameters
    ----------
    influence : (actuator, rows, columns) array
        Radians of wavefront for one unit of each actuator's command, in maps that span the pupil's diameter.
    stroke : number, (low, high), or (2, actuator) array, optional
        The limits of the command. One number stands for ± that much.

    Attributes
    ----------
    basis : CustomBasis
        The same maps, as `modes=` for `simulate` or a solver.
    """

    def __init__(self, influence: ArrayLike, stroke: ArrayLike | None = None) -> None:
        self.basis = CustomBasis(influence, what="influence")
        limits = as_floats(np.inf if stroke is None else stroke, "stroke", finite=False)
        count = len(self.basis)
        limits = np.array([-limits, limits]) if limits.ndim == 0 else limits
        if limits.shape not in ((2,), (2, count)) or not (limits[0] < limits[1]).all():
            raise InputError(
                f"stroke takes a number above zero, or a low and a higher limit; not {shown(stroke)}"
            )
        self.low, self.high = np.broadcast_to(limits.reshape(2, -1), (2, count))

    def command(
        self, result: Result, current: ArrayLike = 0.0, *, gain: float = 1.0, unreliable: bool = False
    ) -> Command:
        """The command that flattens a wavefront, makes no piston or tilt, and stays within the stroke.

        Parameters
        ----------
        result : Result
            Its finer modes and its map count too.
        current : (..., actuator) array
            The command under which the images were taken.
        gain : float
            The share of the wavefront to take out.
        unreliable : bool
            Take a wavefront that is not reliable, which is otherwise refused.
        """
        from scipy.optimize import lsq_linear

        if not isinstance(result, Result):
            raise InputError(f"command takes a Result, not {shown(result)}")
        if doubts := [] if unreliable else [each for each in np.ravel(result.reason) if each]:
            raise InputError(
                f"this wavefront is not reliable ({doubts[0]}); pass unreliable=True to use it anyway"
            )
        coefficients, basis = result.whole_wavefront()
        fit, shape = _fit_of(self.basis, result.optics, basis), (*coefficients.shape[:-1], len(self.basis))
        try:
            before = np.broadcast_to(as_floats(current, "current"), shape)
        except ValueError:
            raise InputError(
                f"current takes a value for each of the {shape[-1]} actuators, not {shown(current)}"
            ) from None
        targets = before @ fit.kept - as_number(gain, "gain", 0, 2) * coefficients @ fit.wanted
        values = targets @ fit.inverse
        for place in map(tuple, np.argwhere(((values < self.low) | (values > self.high)).any(axis=-1))):
            bounded = lsq_linear(fit.triangle, targets[place], (self.low, self.high), "bvls").x
            values[place] = np.clip(bounded, self.low, self.high)
        both = np.concatenate([values - before, coefficients], axis=-1)
        left = np.sqrt(np.maximum(np.vecdot(both @ fit.overlap, both), 0))
        return Command(values, left, np.isclose(values, self.low) | np.isclose(values, self.high))


class _Fit(NamedTuple):
    """The least-squares problem, reduced to: triangle · command ≈ current · kept − coefficients · wanted.

    `overlap` is that of the influence functions and the modes together.
    """

    triangle: Floats
    inverse: Floats
    kept: Floats
    wanted: Floats
    overlap: Floats


@lru_cache(maxsize=4)
def _fit_of(mirror: CustomBasis, optics: Optics, basis: Basis) -> _Fit:
    grid = PupilGrid.across(min(max(samples_across(basis), round(8 * len(mirror) ** 0.5)), 256))
    shapes, weights = lit_shapes(optics, mirror.evaluate, grid)
    planes = grid.gather(mirror.evaluate) + mirror.pistons[:, None] - shapes
    modes = lit_shapes(optics, basis.evaluate, grid)[0]
    shapes, modes, planes = (each * np.sqrt(weights) for each in (shapes, modes, planes))
    held = _WEAKEST * np.linalg.norm(shapes @ shapes.T, 2) ** 0.5 * np.eye(len(shapes))
    sizes, axes = np.linalg.eigh(planes @ planes.T)
    planes = (axes[:, -3:] * np.sqrt(abs(sizes[-3:]))).T
    unseen = np.zeros((0, len(shapes))) if isinstance(basis, Mapped) else _unseen(shapes, planes, modes, held)
    changes = np.concatenate([shapes.T, _STIFFNESS * unseen])
    rotation, triangle = np.linalg.qr(np.concatenate([changes, _STIFFNESS * planes, held]))
    kept, wanted = changes.T @ rotation[: len(changes)], modes @ rotation[: len(weights)]
    both = np.concatenate([shapes, modes])
    return _Fit(triangle, np.linalg.inv(triangle).T, kept, wanted, both @ both.T)


def _unseen(shapes: Floats, planes: Floats, modes: Floats, held: Floats) -> Floats:
    """Rows that measure a command along shapes that lie mostly beyond the modes. In a loop those drift."""
    from scipy.linalg import eigh, orth

    seen, whole = shapes @ orth(modes.T, 1e-4), shapes @ shapes.T + planes.T @ planes + held**2
    shares, directions = eigh(seen @ seen.T + planes.T @ planes + held**2, whole)
    return np.asarray(directions[:, shares < 0.5].T @ whole)

"""How the unknown object is handled. A scene gives the cost, its gradient and its curvature."""

from typing import Protocol

from phasediv.device import Array, Step
from phasediv.solver.model.fit import Wanted
from phasediv.solver.search.coupling import Coupling
from phasediv.solver.search.trail import Trail


class Model(Protocol):
    """A scene at one level of the model."""

    def begin(self) -> list[Step]:
        """At the first level, once the unknowns have their first values."""

    def correct(self, problems: Array, count: int) -> list[Step]:
        """Brings the images up to date with the terms that act on them."""

    def measure(self, count: int) -> list[Step]:
        """At the start of a review: new weights, from the last residual."""

    def evaluate(self, count: int, wanted: Wanted) -> tuple[list[Step], list[Step]]:
        """The cost with its gradient, and if asked the curvature. The two may run side by side."""

    def whole_curvature(self, count: int) -> list[Step]:
        """For the first view, once all have added theirs."""

    def after_inversion(self, count: int) -> list[Step]:
        """What the cost needs from the inverse curvature. With any such step, the cost waits for it."""

    def after_move(self, count: int, trail: Trail) -> list[Step]:
        """In the search, for the first view: a look at the scene, which may begin the search anew."""

    def finish(self, out: dict[str, Array], corrected: bool) -> list[Step]:
        """Writes the restored image, and all else that only this kind of scene knows."""


class Scene(Protocol):
    """One view's images, with what all levels share."""

    def prepare(self) -> list[Step]:
        """Measures the images, and starts their shifts and gains."""

    def model(self, coupling: Coupling) -> Model:
        """For the level of `coupling`, which it joins if it ties the frames of a burst together."""

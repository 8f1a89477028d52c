"""The size of the diversity: one factor on the known phase of all channels."""

from phasediv.device import formula
from phasediv.device import maths as m
from phasediv.solver.setup import Setup
from phasediv.solver.terms.term import (
    SEARCH,
    Floats,
    Own,
    Owner,
    Parameter,
    Sample,
    Scales,
    Stage,
    Term,
    measured,
    value,
)


@formula
def _forward(own: Own, at: Sample) -> complex:
    phase: complex = m.cplx(0.0, value(own, 0) * at.diversity)
    return phase


@formula
def _derivative(own: Own, j: int, at: Sample) -> complex:
    phase: complex = m.cplx(0.0, at.diversity)
    return phase


class DiversityScale(Term):
    name = "diversity"
    unit = "times the stated size"
    stage = Stage.PUPIL
    largest = 0.9
    forward, derivative = staticmethod(_forward), staticmethod(_derivative)
    by_channel = True

    def level_in(self, setup: Setup) -> int:
        # Outer planes are far off for a small error in the step. In a pair it only passes for a focus error.
        stack = setup.calibrates and setup.views[0].channels > 2
        return SEARCH if stack or setup.scene == "point" else self.level

    def owners(self, setup: Setup) -> list[Owner]:
        return [Owner()] if setup.diverse or self.name in setup.stated else []

    def parameters(self, setup: Setup) -> list[Parameter]:
        return [Parameter("factor", 0.12)]

    def to_user(self, values: Floats, scales: Scales) -> Floats:
        return 1 + values

    def from_user(self, values: Floats, scales: Scales) -> Floats:
        return values - 1

    def sentence(self, values: Floats, sigma: Floats, scales: Scales) -> str:
        return f"the defocus is {measured(values[0], sigma[0])} times what you gave"

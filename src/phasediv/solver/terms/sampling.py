"""The pixels per λ/D, as a relative change.

Other pixels put the pupil on another number of samples. So `Pupils` keeps every table at a row of
samplings and interpolates between them, and hands this term the slope that it finds.
"""

from phasediv.device import formula
from phasediv.solver.setup import Setup
from phasediv.solver.terms.term import Floats, Own, Owner, Parameter, Sample, Scales, Stage, Term, measured

STEP = 0.02  # between the tables
STEPS = 6  # to either side


@formula
def _forward(own: Own, at: Sample) -> complex:
    return 0j


@formula
def _derivative(own: Own, j: int, at: Sample) -> complex:
    return at.dilation


class Sampling(Term):
    name = "sampling"
    unit = "pixels per λ/D"
    stage = Stage.PUPIL
    largest = STEP * STEPS
    forward, derivative = staticmethod(_forward), staticmethod(_derivative)

    def owners(self, setup: Setup) -> list[Owner]:
        return [Owner(view=0)]

    def parameters(self, setup: Setup) -> list[Parameter]:
        return [Parameter("sampling", 0.03)]

    def to_user(self, values: Floats, scales: Scales) -> Floats:
        return scales.optics.sampling * (1 + values)

    def from_user(self, values: Floats, scales: Scales) -> Floats:
        return values / scales.optics.sampling - 1

    def sentence(self, values: Floats, sigma: Floats, scales: Scales) -> str:
        given = scales.optics.sampling
        return f"the sampling is {measured(values[0], sigma[0])} pixels per λ/D, where you gave {given:.4g}"

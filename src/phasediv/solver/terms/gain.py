"""How bright an image is, as a logarithm."""

from phasediv.device import formula
from phasediv.device import maths as m
from phasediv.solver.setup import Setup
from phasediv.solver.terms.shift import OfChannels, OfFrames
from phasediv.solver.terms.term import Frequency, Own, Parameter, Sample, Stage, Term, value


@formula
def _forward(own: Own, at: Sample) -> complex:
    amplitude: complex = m.cplx(0.5 * value(own, 0), 0.0)
    return amplitude


@formula
def _derivative(own: Own, j: int, at: Sample) -> complex:
    return 0.5 + 0j


@formula
def _response(own: Own, j: int, at: Frequency) -> complex:
    return 1.0 + 0j


class _Gain(Term):
    stage = Stage.PUPIL
    forward, derivative, response = staticmethod(_forward), staticmethod(_derivative), staticmethod(_response)

    def parameters(self, setup: Setup) -> list[Parameter]:
        return [Parameter("gain", 3.0)]


class ChannelGain(OfChannels, _Gain):
    name = "gain"


class FrameGain(OfFrames, _Gain):
    name = "brightness"

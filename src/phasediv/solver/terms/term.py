"""What a physical effect declares. Kernels inline its formulas when a plan is made.

A term acts at one of three stages, and its `forward` and `derivative` take that stage's record:

========  ===========  ===============================================  ==================================
stage     record       forward(own, at)                                 derivative(own, j, at)
========  ===========  ===============================================  ==================================
PUPIL     `Sample`     added to the field's log: amplitude + i · phase  of that, along its parameter j
TRANSFER  `Frequency`  a real factor on the transfer function           of that factor's log
DATA      `Pixel`      added to the image, to undo the effect           of that
SCENE     `Frequency`  a point source's spectrum, which is complex      of that
========  ===========  ===============================================  ==================================
"""

import math
from collections.abc import Callable
from enum import Enum, auto
from typing import Any, ClassVar, NamedTuple

import numpy as np
from numpy.typing import NDArray

from phasediv.device import Array, formula
from phasediv.device import maths as m
from phasediv.optics import Optics, PupilGrid
from phasediv.solver.setup import Setup, View

Floats = NDArray[np.float64]
Formula = Callable[..., Any]

EVERY = -1  # view or channel
# The levels of the model. Each adds terms to the one before, and only problems that need it go on to it.
SEARCH, INSTRUMENT, DETAIL = 0, 1, 2
# How a parameter's effect varies across the field: not at all, or in proportion to a coordinate.
UNIFORM, DETAIL_DOWN, DETAIL_ACROSS, LIGHT_DOWN, LIGHT_ACROSS = 0, 1, 2, 3, 4
AMPLITUDE, PHASE = 0, 1  # the two parts of the field's logarithm
MOST_TESTED = 32  # parameters of a term that is freed as a whole
_MOST_CAMERAS = {"extended": 8, "point": 4}  # more channels than this are one camera that steps through focus


class Stage(Enum):
    PUPIL = auto()
    TRANSFER = auto()
    DATA = auto()
    SCENE = auto()


class Parameter(NamedTuple):
    """An unknown that is zero for the instrument as stated.

    `spread` is the scale of its prior. Those that have the same `order`, above zero, learn that scale
    from the data together. `turbulent` is a burst's mode's RMS in turbulence of the usual strength.
    """

    name: str
    spread: float
    order: int = 0
    profile: int = UNIFORM
    turbulent: float = 0.0


class Owner(NamedTuple):
    """The images on which one set of a term's parameters acts."""

    view: int = EVERY
    channel: int = EVERY


class Light(NamedTuple):
    """Where maps are wanted: a grid, and a view at `ratio` times its wavelength and `zoom` its sampling."""

    setup: Setup
    view: View
    grid: PupilGrid
    ratio: float
    zoom: float


class Scales(NamedTuple):
    """What turns parameters into the user's units. `noise` is (..., channel) in counts."""

    optics: Optics
    noise: NDArray[Any]
    source_diameter: float = 0.0  # as stated, in pixels


class Own(NamedTuple):
    """In a kernel: the parameters that act on one image, and the term's table."""

    x: Array
    first: int
    count: int  # type: ignore[assignment]
    table: Array


class Sample(NamedTuple):
    """A lit point of the pupil, its channel's known phase, and the log-field's slope along the sampling.

    `side` is −1 or 1 in the two fields of an `incoherent` term, and 0 where one field stands for both.
    """

    n: int
    diversity: float
    dilation: complex
    side: float


class Frequency(NamedTuple):
    """In cycles a pixel."""

    down: float
    across: float
    sampling: float


class Pixel(NamedTuple):
    """A pixel, its offsets from the centre, the noise, and its image before and after all corrections."""

    y: int
    x: int
    down: float
    across: float
    noise: float
    image: Array
    corrected: Array


@formula
def value(own: Own, j: int) -> float:
    return float(own.x[own.first + j])


class Term:
    """One physical effect.

    Attributes
    ----------
    name
        In `fixed=` and `Result.instrument`. Terms of different levels may share one.
    response
        Optional, (own, j, Frequency) → the derivative of the log of the image's spectrum. It saves
        the FFTs that a curvature otherwise takes for each parameter.
    width
        The number of parameters in a set, outside the pupil stage.
    by_frame
        Each frame of a burst has values of its own.
    by_channel
        In the pupil stage: `forward` differs between channels.
    incoherent
        In the pupil stage, with one parameter: each image is the mean of two, whose fields differ by
        `Sample.side`. Where that is 0, `derivative` gives the mean field's for j = 0, and for j = 1 the
        factor that makes the field of the light which leaves it.
    summed
        Of a `SumOfMaps`: the part of the field's logarithm that it makes.
    positive
        A value below zero has no meaning.
    fitted
        False for one that the images cannot show. It has no `derivative`, and follows from others.
    late
        At the first level, it is only fitted once a run has ended in a poor fit.
    largest
        The most that a stated parameter may be, to either side.
    reported, lasting
        It is part of `Result.instrument`; and it belongs to the instrument, so later runs may start from it.
    """

    name: ClassVar[str]
    unit: ClassVar[str] = ""
    stage: ClassVar[Stage]
    forward: ClassVar[Any] = None
    derivative: ClassVar[Any] = None
    response: ClassVar[Formula | None] = None
    scenes: ClassVar[tuple[str, ...]] = ("extended", "point")
    width: ClassVar[int] = 0
    by_frame: ClassVar[bool] = False
    by_channel: ClassVar[bool] = False
    incoherent: ClassVar[bool] = False
    summed: ClassVar[int | None] = None
    positive: ClassVar[bool] = False
    fitted: ClassVar[bool] = True
    late: ClassVar[bool] = False
    largest: ClassVar[float] = math.inf
    reported: ClassVar[bool] = True
    lasting: ClassVar[bool] = True

    def __init__(self, level: int = INSTRUMENT) -> None:
        self.level = level

    def level_in(self, setup: Setup) -> int:
        return self.level

    def is_promised_away(self, setup: Setup) -> bool:
        """The user has said that it is not there. It is then late, and needs far more evidence."""
        return False

    def is_dormant(self, setup: Setup) -> bool:
        """It has a place in the result, but only `Setup.stronger` fits it."""
        return False

    def owners(self, setup: Setup) -> list[Owner]:
        """One for each set of parameters; none where the effect does not apply."""
        return [Owner()]

    def parameters(self, setup: Setup) -> list[Parameter]:
        """One set."""
        raise NotImplementedError

    def free_frames(self, setup: Setup) -> NDArray[np.bool_]:
        """(frames + 1,) whether each frame moves the parameters alone, and whether all move them together."""
        return np.array([self.by_frame] * setup.frames + [True])

    def maps(self, light: Light) -> Floats | None:
        """In the pupil stage: (count, rows, columns) values that formulas read as ``own.table[j, at.n]``."""
        return None

    def table(self, setup: Setup, view: View) -> Floats | None:
        """In the other stages: constants, which formulas read as ``own.table``."""
        return None

    def to_user(self, values: Floats, scales: Scales) -> Floats:
        """(..., [channel,] parameter) in `unit`."""
        return values

    def from_user(self, values: Floats, scales: Scales) -> Floats:
        return values

    def sentence(self, values: Floats, sigma: Floats, scales: Scales) -> str:
        """What was found in one problem, from values in `unit`; "" if that comes to nothing."""
        raise NotImplementedError


@formula
def _map_in_phase(own: Own, j: int, at: Sample) -> complex:
    phase: complex = m.cplx(0.0, own.table[j, at.n])
    return phase


class SumOfMaps(Term):
    """A term that is its `maps`, weighted by its parameters. Kernels add those up themselves."""

    stage, summed = Stage.PUPIL, PHASE
    derivative = staticmethod(_map_in_phase)


class SquaredSize(Term):
    """A size whose effect has no slope at zero. The parameter is its square, along which it has one."""

    positive = True

    def to_user(self, values: Floats, scales: Scales) -> Floats:
        return np.sqrt(np.maximum(values, 0))

    def from_user(self, values: Floats, scales: Scales) -> Floats:
        return values**2


def channels_of(setup: Setup, first: int) -> list[Owner]:
    """Each view's channels from `first` on."""
    return [Owner(n, k) for n, view in enumerate(setup.views) for k in range(first, view.channels)]


def separate_cameras(setup: Setup, first: int) -> list[Owner]:
    """The same, where there are so few that each may have optics of its own."""
    few = len(channels_of(setup, 1)) < _MOST_CAMERAS[setup.scene]
    return channels_of(setup, first) if few else []


def measured(amount: float, error: float) -> str:
    """As "1.17 ± 0.02", or "(3.4 ± 0.2)e-9". Six significant digits at most."""
    size = max(abs(amount), error)
    if not (math.isfinite(amount + error) and size):
        return f"{amount + 0.0:.4g} ± {error:.2g}"
    power = math.floor(math.log10(size))
    if not -5 < power < 6:
        return f"({measured(amount / 10.0**power, error / 10.0**power)})e{power}"
    digits = max(-math.floor(math.log10(max(error / 2, 10.0 ** (power - 5) * 1.5))), 0)
    return f"{round(amount, digits) + 0.0:.{digits}f} ± {error:.{digits}f}"


def significant(amount: float, error: float) -> bool:
    """Whether it is worth a place in a sentence."""
    return bool(abs(amount) > 2 * error)


def strongest_channel(values: Floats, sigma: Floats) -> tuple[str, Floats, Floats]:
    """Of ([channel,] parameter) values: the channel in which they are clearest, in words, and its own."""
    if values.ndim == 1:
        return "each channel", values, sigma
    channel = int(
        np.linalg.norm(np.divide(values, sigma, np.zeros_like(values), where=sigma > 0), axis=1).argmax()
    )
    return f"channel {channel + 1}", values[channel], sigma[channel]

"""The physical effects, one to a file. `term` says what each declares; `layout` lines up their unknowns."""

from phasediv.solver.terms.background import Background, BackgroundSlope
from phasediv.solver.terms.blur import Blur, Jitter
from phasediv.solver.terms.diversity import DiversityScale
from phasediv.solver.terms.fine_modes import FineModes
from phasediv.solver.terms.focus_spread import FocusSpread
from phasediv.solver.terms.focus_steps import FocusSteps
from phasediv.solver.terms.gain import ChannelGain, FrameGain
from phasediv.solver.terms.illumination import Illumination
from phasediv.solver.terms.modes import Modes
from phasediv.solver.terms.neighbours import Neighbours
from phasediv.solver.terms.obscuration import Obscuration
from phasediv.solver.terms.sampling import Sampling
from phasediv.solver.terms.seeing import Seeing
from phasediv.solver.terms.shift import ChannelShift, FrameShift
from phasediv.solver.terms.source_size import SourceSize
from phasediv.solver.terms.stray_light import StrayLight
from phasediv.solver.terms.term import DETAIL, SEARCH, Term
from phasediv.solver.terms.turbulence import Turbulence
from phasediv.solver.terms.warp import Warp

TERMS: tuple[Term, ...] = (
    Modes(SEARCH),
    FrameShift(SEARCH),
    FrameGain(SEARCH),
    ChannelShift(SEARCH),
    ChannelGain(SEARCH),
    Background(SEARCH),
    DiversityScale(),
    FocusSteps(),
    Sampling(),
    Warp(),
    Illumination(),
    Obscuration(),
    Blur(),
    StrayLight(),
    BackgroundSlope(),
    SourceSize(SEARCH),
    Seeing(SEARCH),
    Neighbours(SEARCH),
    Jitter(),
    FineModes(),
    Illumination(DETAIL),
    FineModes(DETAIL),
    FocusSpread(DETAIL),
    Turbulence(DETAIL),
)

# The terms that users see, by name.
REPORTED: dict[str, Term] = {term.name: term for term in TERMS if term.reported}

"""Aberrations finer than the user's modes. Left out, they would bias those.

The first two radial orders serve as a test. If the data show them, all the rest are fitted too, under
a prior that each order learns.
"""

from functools import lru_cache, partial

import numpy as np

from phasediv.limits import MAX_MODES
from phasediv.optics import Basis, Zernike
from phasediv.optics.completed import lacking, remainders
from phasediv.optics.zernike import index_to_nm
from phasediv.solver.setup import Setup
from phasediv.solver.terms.modes import LAST_FIXED_ORDER, prior_of
from phasediv.solver.terms.term import (
    INSTRUMENT,
    SEARCH,
    Floats,
    Light,
    Owner,
    Parameter,
    Scales,
    SumOfMaps,
    measured,
)

FINE = "fine_modes"
_TESTED = 15  # modes
_LAST_SEARCHED = 10  # Noll: up to coma and trefoil
_LAST_ORDER = {False: 14, True: 9}  # by whether it is a burst, in which every frame has its own


@lru_cache(maxsize=32)
def fine_noll(basis: Basis, burst: bool) -> tuple[int, ...]:
    order = max(_LAST_ORDER[burst], basis.order + 2 if basis.noll else 0)
    return lacking(basis, min((order + 1) * (order + 2) // 2, MAX_MODES))


@lru_cache(maxsize=1)
def _prior() -> Floats:
    """Of Noll 4 onward: that of the first orders, drawn out."""
    every, first = prior_of(Zernike(MAX_MODES)), prior_of(Zernike(21))
    return np.asarray(every * first[0] / every[0])


class FineModes(SumOfMaps):
    name = FINE
    unit = "rad RMS"
    by_frame, lasting = True, False

    def level_in(self, setup: Setup) -> int:
        """The low orders are seldom small. A search without them ends in a minimum that no term can leave."""
        first = (
            self.noll(setup)[:1] if setup.basis.noll and setup.calibrates and FINE not in setup.fixed else ()
        )
        return SEARCH if any(j <= _LAST_SEARCHED for j in first) else self.level

    def noll(self, setup: Setup) -> tuple[int, ...]:
        every = fine_noll(setup.basis, setup.frames > 1)
        return every[:_TESTED] if self.level == INSTRUMENT else every[_TESTED:]

    def owners(self, setup: Setup) -> list[Owner]:
        return [Owner()] if self.noll(setup) else []

    def parameters(self, setup: Setup) -> list[Parameter]:
        return [
            Parameter(f"Noll {j}", _prior()[j - 4], max(index_to_nm(j)[0], LAST_FIXED_ORDER))
            for j in self.noll(setup)
        ]

    def maps(self, light: Light) -> Floats:
        setup = light.setup
        modes = light.grid.sample(partial(remainders, setup.basis, self.noll(setup)))
        return modes * (setup.phase_ratio(light.view) / light.ratio)

    def sentence(self, values: Floats, sigma: Floats, scales: Scales) -> str:
        size = np.sqrt(np.mean(np.sum(values**2, axis=-1)))
        error = np.sqrt(np.mean(np.sum((values * sigma) ** 2, axis=-1))) / max(size, 1e-9)
        return f"{values.shape[-1]} finer modes hold {measured(size, error)} rad RMS"

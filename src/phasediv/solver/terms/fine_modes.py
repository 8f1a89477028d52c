"""Aberrations finer than the user's modes. Left out, they would bias those.

The first two radial orders serve as a test. If the data show them, all the rest are fitted too, under
a prior that each order learns. A burst's are the sums of polynomials that are independent in turbulence.
"""

from functools import lru_cache, partial

import numpy as np

from phasediv.limits import MAX_MODES
from phasediv.optics import Basis, Zernike
from phasediv.optics.completed import independent_in_turbulence, lacking, remainders
from phasediv.optics.zernike import index_to_nm
from phasediv.solver.setup import Setup
from phasediv.solver.terms.modes import LAST_FIXED_ORDER, prior_of, turbulent_prior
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
_SOFTENING_ORDERS = 4  # beyond the last, which a burst's modes need at the rim
_LAST_ORDER = {False: 14, True: 16}  # by whether the wavefront is turbulent


def last_order(basis: Basis, turbulent: bool) -> int:
    return max(_LAST_ORDER[turbulent], basis.order + 2 if basis.noll else 0)


@lru_cache(maxsize=32)
def fine_noll(basis: Basis, turbulent: bool, further: int = 0) -> tuple[int, ...]:
    """One for each fine mode, and those of so many `further` orders."""
    order = last_order(basis, turbulent) + further
    return lacking(basis, min((order + 1) * (order + 2) // 2, MAX_MODES))


def polynomials_of(setup: Setup) -> tuple[int, ...]:
    """The Noll indices that make up the fine modes."""
    return fine_noll(setup.basis, setup.turbulent, _SOFTENING_ORDERS * setup.turbulent)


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

    @property
    def _part(self) -> slice:
        return slice(_TESTED) if self.level == INSTRUMENT else slice(_TESTED, None)

    def noll(self, setup: Setup) -> tuple[int, ...]:
        return fine_noll(setup.basis, setup.turbulent)[self._part]

    def owners(self, setup: Setup) -> list[Owner]:
        return [Owner()] if self.noll(setup) and not setup.map_size else []

    def parameters(self, setup: Setup) -> list[Parameter]:
        every = fine_noll(setup.basis, setup.turbulent)
        spreads = _prior()[np.subtract(every, 4)].tolist()
        if setup.turbulent:
            spreads = list(
                map(turbulent_prior, independent_in_turbulence(polynomials_of(setup))[1][: len(every)])
            )
        return [
            Parameter(f"Noll {j}", spread, max(index_to_nm(j)[0], LAST_FIXED_ORDER), turbulent=spread)
            for j, spread in zip(every[self._part], spreads[self._part], strict=True)
        ]

    def maps(self, light: Light) -> Floats:
        return light.grid.sample(partial(self._values, light.setup)) * (
            light.setup.phase_ratio(light.view) / light.ratio
        )

    def _values(self, setup: Setup, x: Floats, y: Floats) -> Floats:
        if not setup.turbulent:
            return remainders(setup.basis, self.noll(setup), x, y)
        polynomials = polynomials_of(setup)
        sums = independent_in_turbulence(polynomials)[0][: len(fine_noll(setup.basis, True))]
        return np.asarray(sums[self._part] @ remainders(setup.basis, polynomials, x, y))

    def sentence(self, values: Floats, sigma: Floats, scales: Scales) -> str:
        size = np.sqrt(np.mean(np.sum(values**2, axis=-1)))
        error = np.sqrt(np.mean(np.sum((values * sigma) ** 2, axis=-1))) / max(size, 1e-9)
        return f"{values.shape[-1]} finer modes hold {measured(size, error)} rad RMS"

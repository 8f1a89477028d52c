"""The outcome of solving every star or bead in a field."""

from dataclasses import dataclass, replace
from typing import Any, NamedTuple, Self

import numpy as np

from phasediv.errors import InputError
from phasediv.solver.result import Result


class SetAside(NamedTuple):
    """A source that has no say in the joint wavefront, at its pixel in the first image."""

    row: float
    column: float
    reason: str


@dataclass(frozen=True, eq=False, repr=False, kw_only=True)
class PointsResult(Result):
    """One joint wavefront, and each source's own.

    The joint one is the mean over the sources, and its errors allow for their scatter. `flux`, `background`
    and `position` are the brightest one's. `image` has all of them as points.

    Attributes
    ----------
    catalogues : tuple
        For each field of a batch: what `sources` and `set_aside` give.
    """

    catalogues: tuple[tuple[Result, tuple[tuple[float, float, str], ...]], ...]

    @property
    def sources(self) -> Result:
        """A batch on the host, brightest first, without images. `position` is in the field's pixels."""
        return self._catalogue[0]

    @property
    def set_aside(self) -> list[SetAside]:
        """The other sources that were found, each with its reason."""
        return [SetAside(*each) for each in self._catalogue[1]]

    @property
    def _catalogue(self) -> tuple[Result, Any]:
        if self.shape:
            raise InputError(
                f"each of these {self.shape} fields has its own sources; pick one, as in result[0]"
            )
        return self.catalogues[0]

    def __getitem__(self, key: Any) -> Self:
        picked = super().__getitem__(key)
        numbers = np.arange(len(self.catalogues)).reshape(self.shape)[key]
        return replace(picked, catalogues=tuple(self.catalogues[n] for n in np.ravel(numbers)))

    def __repr__(self) -> str:
        count = sum(sources.shape[0] for sources, _ in self.catalogues)
        return f"Points{super().__repr__().removesuffix(')')}, from {count} sources)"

"""The light of a source under a lens of high NA, and inside a sample of another refractive index.

Dipoles that turn freely make five fields in the pupil, whose images add as intensities. The lens is
aplanatic. A source in a sample sends its light through one flat interface, the coverslip.
"""

import math
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from phasediv.optics.grid import disc_quadrature
from phasediv.optics.values import Floats

Complexes = NDArray[np.complex128]

VECTORIAL_SINE = 0.5  # NA / index, from which 6 % of the light is polarised along the axis
_RINGS = 64


class Emission(NamedTuple):
    """`immersion` and `sample` are indices. `depth` is the source's, in reference wavelengths."""

    na: float
    immersion: float
    sample: float
    depth: float
    vectorial: bool

    @property
    def travel(self) -> float:
        """How far the stage must go from the coverslip to bring the source into its best focus."""
        x, y, weights = disc_quadrature(_RINGS)
        immersed, inside = self._cosines(x, y)
        weights = weights * (inside.real > 0)
        slope = np.polyfit(self.immersion * immersed, self.sample * inside.real, 1, w=np.sqrt(weights))[0]
        return float(self.depth * slope)

    def phase(self, x: Floats, y: Floats) -> Floats:
        """(N,) radians of the depth's spherical aberration, at the best focus."""
        if not self.depth:
            return np.zeros(len(x))
        immersed, inside = self._cosines(x, y)
        return math.tau * (self.travel * self.immersion * immersed - self.depth * self.sample * inside.real)

    def fields(self, x: Floats, y: Floats, ratio: float) -> Complexes:
        """(1 or 5, N) factors on the pupil's field, brightest first, at `ratio` times the wavelength."""
        immersed, inside = self._cosines(x, y)
        # Beyond the critical angle the light must tunnel through the depth.
        common = np.exp((1j * self.phase(x, y) - math.tau * self.depth * self.sample * inside.imag) / ratio)
        if not self.vectorial:
            return np.asarray(common[None])
        # Positive distances go deeper into the sample, which makes all fields the conjugates of Fresnel's.
        inside, point = inside.conj(), x + 1j * y
        entering = 2 * self.immersion * np.sqrt(immersed) * common
        across = entering / (self.immersion * immersed + self.sample * inside)
        along = entering / (self.sample * immersed + self.immersion * inside)
        twice = np.exp(2j * np.angle(point)) / math.sqrt(2)
        crossed, axial = along * inside - across, along * self.na / self.sample
        main = (along * inside + across) / math.sqrt(2)
        return np.array([main, crossed * twice.real, crossed * twice.imag, axial * x, axial * y])

    def _cosines(self, x: Floats, y: Floats) -> tuple[Floats, Complexes]:
        """Of each ray in the immersion, and in the sample."""
        squared = self.na**2 * (x * x + y * y)
        return np.sqrt(1 - squared / self.immersion**2), np.sqrt(1 - squared / self.sample**2 + 0j)

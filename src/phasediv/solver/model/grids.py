"""How finely the pupil is sampled."""

import math
from functools import lru_cache

from phasediv.optics import Diversity, Optics

_QUICK_SIDES = (32, 48, 64, 80, 96, 128, 160, 192, 256, 320, 384, 512, 640, 768, 1024)


@lru_cache(maxsize=32)
def reach_of(diversity: Diversity, optics: Optics) -> float:
    """The widest blur radius that the diversity makes, in λ/D."""
    return diversity.reach(optics)


def fast_side(side: float) -> int:
    """The least length, from `side` up, with no prime factor above 5."""
    # Not SciPy's next_fast_len: its choice may change between versions, and it is slow to import for a GPU.
    least = max(1, math.ceil(side - 1e-6))
    odd_parts = (3**i * 5**j for i in range(10) for j in range(7))
    return int(min(odd << max(0, math.ceil(least / odd) - 1).bit_length() for odd in odd_parts))


def quick_side(side: float) -> int:
    """About `side` or more, and a length at which small batched FFTs are at their best."""
    return next((quick for quick in _QUICK_SIDES if quick >= 0.93 * side), None) or fast_side(side)

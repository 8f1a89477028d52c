"""A copy as a kernel."""

import numpy as np

from phasediv.device.base import Array, Device, Step
from phasediv.device.kernel import map_kernel


@map_kernel
def _copy(i: int, target: Array, source: Array) -> None:
    target[i] = source[i]


def bind_byte_copy(device: Device, target: Array, source: Array) -> Step:
    """Between contiguous arrays of one size."""
    return _copy.bind(device, (target.nbytes,), *(x.reshape(-1).view(np.uint8) for x in (target, source)))

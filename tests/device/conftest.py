from importlib.util import find_spec

import pytest
from support.gpu_build import compiled_for_gpu

from phasediv.device import resolve_device


@pytest.fixture
def on(device):
    """Each device in turn. Kernels run on the CPU are compiled for the GPU too, where CuPy is installed."""
    if device == "cpu" and find_spec("cupy"):
        with compiled_for_gpu():
            yield resolve_device(device)
    else:
        yield resolve_device(device)

import re
from importlib.util import find_spec

import pytest
from support.gpu_build import compiled_for_gpu
from support.open_faults import OPEN_FAULTS

from phasediv.device import resolve_device
from phasediv.device.choice import gpu_problem


def pytest_collection_modifyitems(items):
    reasons = {name: reason for reason, names in OPEN_FAULTS.items() for name in names}
    for item in items:
        if reason := reasons.get(re.sub(r"\[[cg]pu\]|[cg]pu-|-[cg]pu", "", item.name)):
            item.add_marker(pytest.mark.xfail(reason=reason, raises=AssertionError))


@pytest.fixture(params=["cpu", "gpu"])
def device(request):
    """The name of each device in turn."""
    if request.param == "gpu" and gpu_problem():
        pytest.skip("no GPU")
    return request.param


@pytest.fixture
def on(device):
    """Each device itself. With CuPy but no GPU, kernels run on the CPU are compiled for the GPU too."""
    if gpu_problem() and find_spec("cupy"):
        with compiled_for_gpu():
            yield resolve_device(device)
    else:
        yield resolve_device(device)


@pytest.fixture
def gpu():
    """The GPU, for what has no counterpart on the CPU."""
    if gpu_problem():
        pytest.skip("no GPU")
    return resolve_device("gpu")

import pytest

from phasediv.device.choice import gpu_problem


@pytest.fixture(params=["cpu", "gpu"])
def device(request):
    """The name of each device in turn."""
    if request.param == "gpu" and gpu_problem():
        pytest.skip("no GPU")
    return request.param

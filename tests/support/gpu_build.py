"""Compiles for the GPU, with no GPU, whatever kernels some code runs on the CPU."""

from contextlib import contextmanager
from unittest import mock

import pytest

from phasediv.device import Kernel


@contextmanager
def compiled_for_gpu(arch="sm_90", only="", every=True):
    """On leaving the block, build a cubin of every kernel variant that was bound inside it.

    Yields a set that by then holds their names. `only` keeps to the modules whose names begin so.
    Without `every`, a kernel has only its first and its last variant built.
    Skips the test if CuPy is not installed.
    """
    pytest.importorskip("cupy")
    describe, launches, names = Kernel._describe, {}, set()

    def recording(kernel, gpu, grid, arguments, lanes, work):
        whole = [length.stop if isinstance(length, range) else length for length in grid]
        variant = describe(kernel, True, whole, arguments, lanes, work)[0]
        launches[kernel, variant] = (whole, arguments, lanes, work)
        return describe(kernel, gpu, grid, arguments, lanes, work)

    with mock.patch.object(Kernel, "_describe", recording):
        yield names
    ends = {
        key for order in (launches, reversed(launches)) for key in {key[0]: key for key in order}.values()
    }
    for (kernel, variant), (grid, arguments, lanes, work) in launches.items():
        module = kernel.body.__module__
        if not module.startswith(only) or module.startswith("phasediv.device.cpu"):
            continue
        if not every and (kernel, variant) not in ends:
            continue
        assert kernel.build(grid, *arguments, arch=arch, lanes=lanes, work=work).startswith(b"\x7fELF")
        names.add(kernel.name)

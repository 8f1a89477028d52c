"""A loop inside a CUDA graph, which spares the host a look after each turn."""

import functools
from collections.abc import Iterable
from ctypes import POINTER, Structure, byref, c_int, c_size_t, c_uint, c_uint64, c_void_p

import cupy
import numpy as np

from phasediv.device.base import Array, Step
from phasediv.device.cuda_errors import CUDA_ERRORS, check
from phasediv.device.driver import driver_library
from phasediv.device.schedule import Access, accesses_of
from phasediv.device.streams import capture, flattened, side_by_side
from phasediv.errors import DeviceError

_CONDITIONAL, _WHILE, _ASSIGN_DEFAULT, _REPLACE = 13, 1, 1, 1  # the driver's numbers
_TEST = """
extern "C" __device__ __cudart_builtin__ void cudaGraphSetConditional(unsigned long long, unsigned);
extern "C" __global__ void phasediv_go_on(unsigned long long loop, const int* count) {
  cudaGraphSetConditional(loop, *count > 0);
}
"""


class _Node(Structure):
    """The driver's `CUgraphNodeParams`, for a conditional node."""

    _fields_ = (
        ("kind", c_int * 4),
        ("handle", c_uint64),
        ("form", c_int),
        ("size", c_uint),
        ("bodies", POINTER(c_void_p)),
        ("context", c_void_p),
        ("reserved", c_uint64 * 26),
    )


@functools.cache
def _test() -> cupy.RawKernel:
    return cupy.RawKernel(_TEST, "phasediv_go_on")


class Loop:
    """See `Device.repeat`."""

    def __init__(self, steps: Iterable[Step], count: Array) -> None:
        self._steps, self._count = flattened(steps), count
        tested = Access(count.data.ptr, count.data.ptr + count.nbytes, False)
        self.accesses = (tested, *(access for step in self._steps for access in accesses_of(step)))

    def __call__(self) -> None:
        driver, outer = driver_library(), c_void_p(cupy.cuda.get_current_stream().ptr)
        graph, context, made, handle = c_void_p(), c_void_p(), c_void_p(), c_uint64()
        last, count = c_void_p(), c_size_t()
        found = (byref(c_int()), None, byref(graph), byref(last), byref(count))
        check(driver.cuStreamGetCaptureInfo_v2(outer, *found))
        check(driver.cuCtxGetCurrent(byref(context)))
        check(driver.cuGraphConditionalHandleCreate(byref(handle), graph, context, 1, _ASSIGN_DEFAULT))
        node = _Node((_CONDITIONAL,), handle, _WHILE, 1, None, context)
        check(driver.cuGraphAddNode(byref(made), graph, last, count, byref(node)))
        check(driver.cuStreamUpdateCaptureDependencies(outer, byref(made), c_size_t(1), _REPLACE))
        with cupy.cuda.Stream(non_blocking=True) as stream:
            inner, body = c_void_p(stream.ptr), c_void_p(node.bodies[0])
            mode = cupy.cuda.runtime.streamCaptureModeRelaxed
            check(driver.cuStreamBeginCaptureToGraph(inner, body, None, None, c_size_t(0), mode))
            try:
                side_by_side(self._steps)
                _test()((1,), (1,), (np.uint64(handle.value), self._count))
            finally:
                status = driver.cuStreamEndCapture(inner, byref(body))
            check(status)


def can_loop() -> bool:
    """Drivers before CUDA 12.4 cannot, nor can some that share a GPU between processes."""
    try:
        _test().compile()
        capture(Loop((), cupy.empty(1, np.int32)))
    except (AttributeError, DeviceError, cupy.cuda.compiler.CompileException, *CUDA_ERRORS):
        return False
    return True

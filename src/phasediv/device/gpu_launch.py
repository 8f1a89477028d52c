"""Loads and launches kernels through the driver itself: CuPy converts every argument on every call."""

import ctypes
import functools
import weakref
from collections.abc import Callable
from ctypes import byref, c_char_p, c_uint, c_void_p
from typing import Any

from cupy.cuda import get_current_stream, runtime

from phasediv.device.base import Step
from phasediv.device.cuda_errors import check
from phasediv.device.driver import driver_library
from phasediv.device.streams import is_recording

_NO_CONTEXT = 201
_MOST_SHARED_BYTES = 8  # the number of this attribute of a function
# A `CUlaunchAttribute`: the kernel may start early, for it waits by itself until the last one has ended.
_EARLY = (ctypes.c_int * 18)(6, 0, 1)


class _Configuration(ctypes.Structure):
    """The driver's `CUlaunchConfig`."""

    _fields_ = (("sizes", c_uint * 7), ("stream", c_void_p), ("attributes", c_void_p), ("count", c_uint))


class Function:
    """A kernel on one GPU, from a cubin or PTX. It is unloaded with the last of its steps.

    With `early`, its launch in a graph overlaps the kernel before it.
    """

    def __init__(self, code: bytes, name: str, threads: int, shared: int, index: int, early: bool) -> None:
        self._early = early
        self._driver, self._threads, self._shared, self._index = driver_library(), threads, shared, index
        module, self._handle = c_void_p(), c_void_p()
        self._call(self._driver.cuModuleLoadData, byref(module), code)
        weakref.finalize(self, self._driver.cuModuleUnload, module).atexit = False
        self._call(self._driver.cuModuleGetFunction, byref(self._handle), module, name.encode())
        self._call(self._driver.cuFuncSetAttribute, self._handle, _MOST_SHARED_BYTES, shared)

    def step(self, blocks: int, packed: bytes) -> Step:
        return functools.partial(self._launch, blocks, (c_char_p * 1)(packed))

    def _launch(self, blocks: int, arguments: ctypes.Array[c_char_p]) -> None:
        sizes, stream = (blocks, 1, 1, self._threads, 1, 1, self._shared), c_void_p(get_current_stream().ptr)
        if self._early and is_recording():
            configuration = _Configuration(sizes, stream, ctypes.addressof(_EARLY), 1)
            self._call(self._driver.cuLaunchKernelEx, byref(configuration), self._handle, arguments, None)
        else:
            self._call(self._driver.cuLaunchKernel, self._handle, *sizes, stream, arguments, None)

    def _call(self, function: Callable[..., int], *arguments: Any) -> None:
        status = function(*arguments)
        if status == _NO_CONTEXT:  # this thread has not used CUDA before
            runtime.setDevice(self._index)
            status = function(*arguments)
        check(status)

"""Loads and launches kernels through the driver itself: CuPy converts every argument on every call."""

import ctypes
import functools
import weakref
from collections.abc import Callable
from ctypes import byref, c_char_p, c_void_p
from typing import Any

from cupy.cuda import get_current_stream, runtime

from phasediv.device.base import Step
from phasediv.device.cuda_errors import failure
from phasediv.device.driver import driver_library

_NO_CONTEXT = 201
_MOST_SHARED_BYTES = 8  # the number of this attribute of a function


class Function:
    """A kernel on one GPU, from a cubin or PTX. It is unloaded with the last of its steps."""

    def __init__(self, code: bytes, name: str, threads: int, shared: int, index: int) -> None:
        self._driver, self._threads, self._shared, self._index = driver_library(), threads, shared, index
        module, self._handle = c_void_p(), c_void_p()
        self._call(self._driver.cuModuleLoadData, byref(module), code)
        weakref.finalize(self, self._driver.cuModuleUnload, module).atexit = False
        self._call(self._driver.cuModuleGetFunction, byref(self._handle), module, name.encode())
        self._call(self._driver.cuFuncSetAttribute, self._handle, _MOST_SHARED_BYTES, shared)

    def step(self, blocks: int, packed: bytes) -> Step:
        return functools.partial(self._launch, blocks, (c_char_p * 1)(packed))

    def _launch(self, blocks: int, arguments: ctypes.Array[c_char_p]) -> None:
        shape, stream = (blocks, 1, 1, self._threads, 1, 1), c_void_p(get_current_stream().ptr)
        self._call(self._driver.cuLaunchKernel, self._handle, *shape, self._shared, stream, arguments, None)

    def _call(self, function: Callable[..., int], *arguments: Any) -> None:
        status = function(*arguments)
        if status == _NO_CONTEXT:  # this thread has not used CUDA before
            runtime.setDevice(self._index)
            status = function(*arguments)
        if status:
            name = c_char_p()
            self._driver.cuGetErrorName(status, byref(name))
            raise failure((name.value or b"%d" % status).decode(), status)

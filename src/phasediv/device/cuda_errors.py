"""Turns CUDA's errors into a `DeviceError` that says what to do."""

import ctypes
import functools
from collections.abc import Callable

from cupy.cuda import driver
from cupy.cuda.memory import OutOfMemoryError
from cupy.cuda.runtime import CUDARuntimeError

from phasediv.device.driver import driver_library
from phasediv.errors import DeviceError

CUDA_ERRORS = (OutOfMemoryError, CUDARuntimeError, driver.CUDADriverError)
_SMALLER = "use a smaller batch, free other arrays or raise the budget"
_RESTART = "a kernel in this process failed and CUDA cannot recover; restart the process"
# The runtime and the driver use the same numbers.
_ADVICE = {
    2: f"{_SMALLER}, and see nvidia-smi for other processes",
    35: "the NVIDIA driver is older than this CUDA; update it, or install the extra for an older CUDA",
    46: 'another process holds the GPU exclusively; see nvidia-smi, or use device="cpu"',
    214: "the GPU's memory is faulty; see nvidia-smi -q -d ECC",
    702: "the display's watchdog stopped a kernel; use a smaller batch or a GPU that drives no display",
    **dict.fromkeys((700, 710, 714, 715, 716, 717, 718, 719), _RESTART),
    **dict.fromkeys((900, 901), "a graph was being recorded; do not synchronise the whole device meanwhile"),
}


def explain(error: Exception) -> DeviceError:
    """The one-line form of an error from CuPy."""
    if isinstance(error, OutOfMemoryError):
        return DeviceError(f"the GPU is out of memory ({str(error).rstrip('.')}): {_SMALLER}")
    return failure(str(error), getattr(error, "status", 0))


def failure(reason: str, status: int) -> DeviceError:
    """The error for a status of the runtime or the driver."""
    advice = _ADVICE.get(status, 'see nvidia-smi, or use device="cpu"')
    return DeviceError(f"CUDA failed ({reason}): {advice}")


def check(status: int) -> None:
    """Raise the error, if any, that the driver's C interface has returned."""
    if status:
        name = ctypes.c_char_p()
        driver_library().cuGetErrorName(status, ctypes.byref(name))
        raise failure((name.value or b"%d" % status).decode(), status)


def explained[**P, T](function: Callable[P, T]) -> Callable[P, T]:
    """Decorate a function so that it raises `DeviceError` in place of CuPy's errors."""

    @functools.wraps(function)
    def guarded(*arguments: P.args, **named: P.kwargs) -> T:
        try:
            return function(*arguments, **named)
        except CUDA_ERRORS as error:
            raise explain(error) from None

    return guarded

"""Picks a device. CuPy is imported only where there is a GPU for it."""

import copyreg
import ctypes
import functools
import os
from typing import Any

from phasediv.device.base import Device
from phasediv.device.cpu import CPU
from phasediv.device.driver import driver_library
from phasediv.device.foreign import gpu_index
from phasediv.errors import DeviceError, InputError

_INSTALL = "pip install '.[cuda12]' or '.[cuda13]', to match the driver, in your clone of phasediv"


def resolve_device(choice: str | Device = "auto") -> Device:
    """The device for "cpu", for "gpu" (the current one), or for "auto": a usable GPU, or else the CPU."""
    if isinstance(choice, Device):
        return choice
    if choice not in ("auto", "cpu", "gpu"):
        raise InputError(f'device must be "auto", "cpu" or "gpu", not {choice!r}')
    if choice == "cpu" or (choice == "auto" and gpu_problem()):
        return CPU
    return _gpu(None)


def _by_name(device: Device) -> tuple[Any, ...]:
    return resolve_device, (device.name,)  # each process has one object for a device


copyreg.pickle(type(CPU), _by_name)


def device_of(array: Any) -> Device:
    """The device that holds an array. Whatever is not a GPU array belongs to the CPU."""
    index = gpu_index(array)
    return CPU if index is None else _gpu(index)


def _gpu(index: int | None) -> Device:
    if problem := gpu_problem():
        raise DeviceError(f"no usable GPU: {problem}")
    from phasediv.device.gpu import current_gpu

    device = current_gpu()
    copyreg.pickle(type(device), _by_name)
    if index not in (None, device.index):
        raise DeviceError(
            f"the array is on GPU {index} but GPU {device.index} is current; "
            f"make the call inside `with cupy.cuda.Device({index}):`"
        )
    return device


def visible_gpus() -> list[str]:
    """Each usable GPU, as CUDA_VISIBLE_DEVICES names it for another process."""
    if gpu_problem():
        return []
    count = ctypes.c_int()
    driver_library().cuDeviceGetCount(ctypes.byref(count))
    named = os.environ.get("CUDA_VISIBLE_DEVICES")
    return named.split(",")[: count.value] if named else [str(index) for index in range(count.value)]


@functools.cache
def gpu_problem() -> str | None:
    """Why no GPU can be used, and what to do about it; None if one can."""
    try:
        driver = driver_library()
    except OSError:
        return f"no NVIDIA driver was found. Use the CPU, or on a machine with an NVIDIA GPU run {_INSTALL}"
    if status := driver.cuInit(0):
        return (
            f"the NVIDIA driver offers no GPU (CUDA error {status}). See nvidia-smi and CUDA_VISIBLE_DEVICES"
        )
    try:
        from phasediv.device.gpu import probe

        probe()
    except DeviceError as error:
        return str(error)
    except (ImportError, OSError, RuntimeError) as error:
        reason = next(iter(str(error).strip().splitlines()), type(error).__name__)
        return f"CuPy or a CUDA library is missing or does not start ({reason}). Run {_INSTALL}"
    return None

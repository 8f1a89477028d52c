"""Device memory with an owner, typed transfers and a budget."""

from collections.abc import Sequence
from contextlib import AbstractContextManager
from typing import Any, Self

import numpy as np
from numpy.typing import DTypeLike

from phasediv.device import Array, Device, device_of, is_gpu_array, resolve_device, to_host
from phasediv.device.base import Usage, native
from phasediv.errors import InputError


class Buffer:
    """The owner of an array on a device. The kernels take it as an input or as `out`.

    Its memory returns to the pool when it is released, when its `with` block ends for any reason, or when
    nothing refers to it. A reference that you keep to `array` delays that, and stays valid.
    """

    def __init__(self, array: Array) -> None:
        self._array: Array | None = array

    @property
    def array(self) -> Array:
        """The CuPy or NumPy array."""
        if self._array is None:
            raise InputError("this buffer has been released; use it inside its with block")
        return self._array

    def release(self) -> None:
        """Give the memory up. A second call does nothing."""
        self._array = None

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *error: object) -> None:
        self.release()

    def __repr__(self) -> str:
        if self._array is None:
            return "<Buffer, released>"
        return f"<Buffer of {self._array.dtype} {self._array.shape} on the {device_of(self._array).name}>"


def unwrap(value: Any) -> Any:
    """A buffer's array, or anything else as it is."""
    return value.array if isinstance(value, Buffer) else value


def allocate(shape: int | Sequence[int], dtype: DTypeLike, device: str | Device = "auto") -> Buffer:
    """Uninitialised memory on a device, such as an `out` to use again and again."""
    return Buffer(resolve_device(device).empty(shape, _numeric(dtype)))


def upload(array: Any, dtype: DTypeLike | None = None, device: str | Device = "auto") -> Buffer:
    """Copy an array to a device.

    Parameters
    ----------
    array
        Of any library, layout or byte order.
    dtype
        The type on the device; by default the array's own. A conversion may round, but one that would
        drop fractions or imaginary parts, or wrap integers around, is refused.
    device
        "auto", "cpu" or "gpu".
    """
    source, chosen = _as_array(array), resolve_device(device)
    buffer = allocate(source.shape, _convertible(source.dtype, dtype), chosen)
    chosen.copy_into(buffer.array, source)
    if not is_gpu_array(source):  # It may be pinned, and would then be read after the call has returned.
        chosen.synchronize()
    return buffer


def download(array: Any, dtype: DTypeLike | None = None) -> np.ndarray:
    """A new NumPy array with the values of a buffer or an array, converted as `upload` does."""
    source = _as_array(array)
    return to_host(source).astype(_convertible(source.dtype, dtype), copy=not is_gpu_array(source))


def budget(limit: int | float, device: str | Device = "auto") -> AbstractContextManager[Usage]:
    """A `with` block in which the arrays that this thread makes on a device hold at most `limit` bytes.

    An allocation past the limit raises `DeviceError`, and the process stays usable. On the GPU the block
    has a CuPy pool of its own, whose free memory returns to the driver at the end. The block's target has
    `used_bytes()`.
    """
    if not isinstance(limit, int | float | np.integer) or not 1 <= limit < 2**63:
        raise InputError(f"a budget is a positive number of bytes, such as 2e9, not {limit!r}")
    return resolve_device(device).budget(int(limit))


def _as_array(value: Any) -> Array:
    value = unwrap(value)
    return device_of(value).adopt(value)


def _numeric(dtype: DTypeLike) -> np.dtype:
    if np.dtype(dtype).kind not in "biufc":
        raise InputError(f"device memory holds numbers, not {np.dtype(dtype)}")
    return native(dtype)


def _convertible(given: np.dtype, wanted: DTypeLike | None) -> np.dtype:
    result = _numeric(given if wanted is None else wanted)
    if not np.can_cast(given, result, "same_kind" if result.kind in "fc" else "safe"):
        raise InputError(
            f"converting {given} to {result} could lose values; convert the array yourself first"
        )
    return result

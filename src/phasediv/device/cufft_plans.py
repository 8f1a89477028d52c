"""cuFFT plans. A plan and its workspace serve one array at a time, so no two streams ever share them."""

import contextlib
import math
import threading
import weakref
from collections import deque
from typing import Any

import cupy
from cupy.cuda import cufft

from phasediv.device.base import Array
from phasediv.errors import DeviceError

_MOST_IDLE_PLANS = 64
_MOST_IDLE_BYTES = 256 * 2**20


class Lease:
    """A plan on loan to the steps that transform one array."""

    def __init__(self, plan: Any, array: Array) -> None:
        self.plan, self.array = plan, array

    def transform(self, inverse: bool) -> None:
        self.plan.fft(self.array, self.array, cufft.CUFFT_INVERSE if inverse else cufft.CUFFT_FORWARD)


class Plans:
    """The plans of one GPU. Planning takes milliseconds, so a bounded number of idle ones are kept."""

    def __init__(self) -> None:
        self._lock = threading.Lock()
        self._leases: weakref.WeakValueDictionary[Any, Lease] = weakref.WeakValueDictionary()
        self._idle: deque[tuple[Any, Any]] = deque(maxlen=_MOST_IDLE_PLANS)

    def lease(self, array: Array) -> Lease:
        """The plan for a batch of images. Its workspace comes from the memory pool, like any array."""
        # The last user's work may still be queued, so a plan is only reused on the same stream.
        stream = cupy.cuda.get_current_stream().ptr
        thread = threading.get_ident() if stream == cupy.cuda.runtime.streamPerThread else None
        form = (math.prod(array.shape[:-2]), array.shape[-2:], array.dtype, stream, thread)
        with self._lock:
            lease = self._leases.get((array.data.ptr, form))
            if lease is None:
                entry = self._reclaim(form) or (form, _plan(*form[:3]))
                lease = self._leases[array.data.ptr, form] = Lease(entry[1], array)
                weakref.finalize(lease, self._retire, entry).atexit = False
            return lease

    def _reclaim(self, form: Any) -> tuple[Any, Any] | None:
        for entry in tuple(self._idle):
            if entry[0] == form:
                with contextlib.suppress(ValueError):  # pushed out meanwhile, and so ours all the same
                    self._idle.remove(entry)
                return entry
        return None

    def _retire(self, entry: tuple[Any, Any]) -> None:
        # A finaliser can run anywhere, so it takes no lock.
        self._idle.append(entry)
        with contextlib.suppress(IndexError):
            while self.idle_bytes() > _MOST_IDLE_BYTES:
                self._idle.popleft()

    def workspace(self, shape: tuple[int, int]) -> int:
        """The workspace for each complex64 image of a batch, found by planning a small one."""
        return int(_plan(2, shape, cupy.dtype("complex64")).work_area.mem.size) // 2

    def idle_bytes(self) -> int:
        """The workspace held by plans that nothing uses."""
        return sum(plan.work_area.mem.size for _, plan in tuple(self._idle))

    def clear(self) -> None:
        """Drop the plans that nothing uses."""
        self._idle.clear()


def _plan(batch: int, shape: tuple[int, int], dtype: Any) -> Any:
    # CuPy 14.3 moved the constructor; its public route can return a plan that others hold too.
    create = getattr(cufft.PlanNd, "_create", cufft.PlanNd)
    kind = cufft.CUFFT_C2C if dtype == "complex64" else cufft.CUFFT_Z2Z
    size = math.prod(shape)
    try:
        return create(shape, None, 1, size, None, 1, size, kind, batch, "C", -1, None)
    except cufft.CuFFTError as error:
        raise DeviceError(
            f"cuFFT cannot plan {batch} transforms of {shape[0]} × {shape[1]} ({error}): "
            "use a smaller batch or free GPU memory"
        ) from None

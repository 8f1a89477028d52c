"""Times the fused kernels beside other libraries and beside a plain copy."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np

from phasediv.device import Array, Device, map_kernel, to_host
from phasediv.device import maths as m
from phasediv.device.tuning import device_seconds, seconds_per_call
from phasediv.kernels.peers import Contender, contenders
from phasediv.kernels.workloads import Workload, random_array

_SAMPLE_SECONDS, _SAMPLES = 0.02, 5
_COPIED_BYTES = {"gpu": 2**30, "cpu": 2**28}
_COMPARED_VALUES = 2**16


@dataclass(frozen=True)
class Timing:
    """One way to do one job.

    `seconds` is a whole Python call, in a stream of such calls. `bytes_moved` is the least that the job
    needs, and so is the same for every way. `difference` is the largest from phasediv's result, as a
    fraction of that result's largest value.
    """

    job: str
    size: str
    method: str
    seconds: float
    bytes_moved: int
    difference: float = 0.0

    @property
    def bandwidth(self) -> float:
        """Bytes a second."""
        return self.bytes_moved / self.seconds


def copy_bandwidth(device: Device) -> float:
    """The bytes a second, read plus written, of a copy far larger than any cache."""
    source = random_array(device, (_COPIED_BYTES[device.name] // 4,), np.dtype(np.float32))
    copy = device.bind_copy(device.zeros(source.shape, source.dtype), source)
    return float(2 * source.nbytes / seconds_per_call(copy, device.synchronize, _SAMPLE_SECONDS, _SAMPLES))


def time_workload(device: Device, load: Workload, peers: bool = True) -> Iterator[Timing]:
    """phasediv with and without `out`, then every other library that is installed."""
    arrays = load.arrays(device)
    out = load.kernel(*arrays, *load.options)
    moved, expected = sum(array.nbytes for array in (*arrays, *_several(out))), _samples(out)
    arguments = (*arrays, *load.options)
    ours = [
        Contender("phasediv", lambda: load.kernel(*arguments), device.synchronize),
        Contender("phasediv, out=", lambda: load.kernel(*arguments, out=out), device.synchronize),
    ]
    for group in (ours, contenders(device, load, arrays) if peers else ()):
        for name, call, wait in group:
            pairs = zip(_samples(call()), expected, strict=True)
            difference = max(float(abs(got - want).max() / abs(want).max()) for got, want in pairs)
            seconds = seconds_per_call(call, wait, _SAMPLE_SECONDS, _SAMPLES)
            yield Timing(load.title, load.size, name, seconds, moved, difference)


def _several(results: Any) -> Sequence[Array]:
    return results if isinstance(results, tuple) else (results,)


def _samples(results: Any) -> list[np.ndarray]:
    """Values from all over each result, on the host."""
    flat = [result.reshape(-1) for result in _several(results)]
    return [to_host(values[:: len(values) // _COMPARED_VALUES | 1]) for values in flat]


@map_kernel
def store_whole(i: int, out: Array) -> None:
    out[i] = m.cplx(i, -i)


@map_kernel
def store_in_parts(i: int, parts: Array) -> None:
    """The usual mistake. Each of the two stores fills half of every sector that it touches."""
    parts[i, 0] = i
    parts[i, 1] = -i


def time_complex_stores(device: Device) -> Iterator[Timing]:
    """Filling a large complex array with aligned stores, and with real and imaginary parts apart."""
    for dtype in map(np.dtype, ("complex64", "complex128")):
        out = device.zeros(_COPIED_BYTES[device.name] // dtype.itemsize, dtype)
        parts = out.view(np.finfo(dtype).dtype).reshape(-1, 2)
        for name, kernel, array in (("aligned", store_whole, out), ("separate parts", store_in_parts, parts)):
            seconds = device_seconds(device, kernel.bind(device, out.shape, array, work=4))
            yield Timing(f"complex stores, {dtype}", "large", name, seconds, out.nbytes)

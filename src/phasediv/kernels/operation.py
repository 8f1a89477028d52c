"""The one path from a public call to its launches.

The first call with some shapes and types is checked and planned into a `Job`. Later ones look the job
up by those alone, and one on the same addresses as before skips every check too.
"""

import contextlib
import inspect
from abc import ABC, abstractmethod
from collections.abc import Hashable, Sequence
from operator import attrgetter
from typing import Any, NamedTuple

import numpy as np

from phasediv.device import Array, Device, Layout, cache, device_of, tuning
from phasediv.device.tuning import Launch
from phasediv.errors import InputError
from phasediv.kernels.jobs import Call, Job, Recipe, are_aligned
from phasediv.kernels.memory import Buffer, unwrap

_form = attrgetter("__class__", "shape", "strides", "dtype")
_MOST_KEPT = 256
# Bytes moved: below the first, launching dominates; below the second, the data can stay in a cache.
_SIZE_CLASSES = (("small", 12 * 2**20), ("medium", 96 * 2**20), ("large", np.inf))


class Request(NamedTuple):
    """Everything that a plan depends on."""

    gpu: bool
    inputs: tuple[Layout, ...]
    setting: Any
    aligned: bool = True  # every array starts at a multiple of 16 bytes


class Operation(ABC):
    """A public kernel: how its arguments are checked, and the launches that compute it."""

    name: str
    works: tuple[int, ...] = (1, 2, 4, 8)  # the amounts of work a thread that tuning tries

    def __init__(self) -> None:
        self._jobs: dict[Hashable, Job] = {}
        self._calls: dict[Hashable, Call] = {}
        self._identity_of = device_of(None).identity_of  # that of the device used last

    @abstractmethod
    def prepare(self, device: Device, inputs: Sequence[Array], setting: Any) -> Sequence[Array]:
        """Check the inputs, and give them as contiguous arrays of the types that `recipe` expects."""

    @abstractmethod
    def default(self, request: Request) -> Launch:
        """A sound launch for a machine that has not been tuned."""

    @abstractmethod
    def recipe(self, request: Request, launch: Launch) -> Recipe:
        """The launches. `launch` may change their speed, but not one bit of the result."""

    def subject(self, request: Request) -> str:
        """What a tuning result is kept under: the kernel, its source, the precision and the size class."""
        source = cache.fingerprint(inspect.getfile(type(self)))
        return repr((self.name, source, [str(x.dtype) for x in request.inputs], self.size_class(request)))

    def size_class(self, request: Request) -> str:
        moved = self.bytes_moved(request)
        return next(name for name, bound in _SIZE_CLASSES if moved < bound)

    def bytes_moved(self, request: Request) -> int:
        """The least traffic possible: each input read once and each output written once."""
        outputs = self.recipe(request, self.default(request)).outputs
        return sum(layout.nbytes for layout in request.inputs + outputs)

    def run(
        self,
        inputs: tuple[Any, ...],
        setting: Hashable,
        out: Sequence[Any] | None,
        numbers: Sequence[float] = (),
    ) -> Sequence[Array]:
        """The results for these arrays. `setting` is compiled in, and `numbers` are passed."""
        arrays = inputs if out is None else (*inputs, *out)
        try:
            call = self._calls[setting, out is None, *map(self._identity_of, arrays)]
        except KeyError, AttributeError, TypeError:
            made = None
        else:
            made = call(arrays)
        if made is None and any(isinstance(array, Buffer) for array in arrays):
            bare_out = out and tuple(map(unwrap, out))
            made = list(self.run(tuple(map(unwrap, inputs)), setting, bare_out, numbers))
        elif made is None:
            made = self._first_call(inputs, setting, out, numbers)
        return made if out is None else out

    def _first_call(
        self, inputs: tuple[Any, ...], setting: Hashable, out: Sequence[Any] | None, numbers: Sequence[float]
    ) -> list[Array]:
        job, ready = self._job(inputs, setting)
        call, arrays = job.call(ready, out, numbers)
        self._identity_of = identity_of = job.device.identity_of
        if not numbers:
            if len(self._calls) >= _MOST_KEPT:
                self._calls = {}
            self._calls[setting, out is None, *map(identity_of, arrays)] = call
        made = call(arrays) or []
        if not all(isinstance(array, job.device.xp.ndarray) for array in out or ()):
            job.device.synchronize()  # another library may read its array on a stream of its own
        return made

    def _job(self, inputs: Sequence[Any], setting: Hashable) -> tuple[Job, Sequence[Array]]:
        """The job for some inputs, and the inputs made ready for it."""
        with contextlib.suppress(KeyError, AttributeError, TypeError):
            job = self._jobs[setting, *map(_form, inputs)]
            if job.device.is_current() and are_aligned(job.device, inputs):
                return job, inputs
        device, arrays, request = self.request(inputs, setting)
        key = (setting, *map(_form, arrays)) if request.aligned else request
        known = self._jobs.get(key)
        if known is None or known.device is not device:
            if len(self._jobs) >= _MOST_KEPT:
                self.forget()
            launch = tuning.recall(device, self.subject(request)) or self.default(request)
            known = self._jobs[key] = Job(self.name, device, request.inputs, self.recipe(request, launch))
        return known, arrays

    def request(self, inputs: Sequence[Any], setting: Any) -> tuple[Device, Sequence[Array], Request]:
        """The device of some inputs, the inputs made ready for it, and what there is to plan."""
        device = self._common_device([unwrap(value) for value in inputs])
        arrays = self.prepare(device, [self._adopt(unwrap(value)) for value in inputs], setting)
        layouts = tuple(Layout(array.shape, array.dtype) for array in arrays)
        return device, arrays, Request(device.name == "gpu", layouts, setting, are_aligned(device, arrays))

    def forget(self) -> None:
        """Drop every plan, so that later calls look for tuning results afresh."""
        self._jobs, self._calls = {}, {}

    def _common_device(self, inputs: Sequence[Any]) -> Device:
        devices = {device_of(value) for value in inputs if hasattr(value, "__dlpack_device__")}
        if len(devices) > 1:
            raise InputError(
                f"{self.name} was given both CPU and GPU arrays; move them together with kernels.upload"
            )
        return devices.pop() if devices else device_of(None)

    def _adopt(self, value: Any) -> Array:
        if isinstance(value, np.ma.MaskedArray):
            raise InputError(
                f"{self.name} would ignore the mask of a masked array; fill it first, say with NaN"
            )
        try:
            array = device_of(value).adopt(value)
        except (ValueError, TypeError, BufferError) as error:
            raise InputError(f"{self.name} takes arrays of numbers: {str(error).splitlines()[0]}") from None
        if array.dtype.kind not in "biufc":
            raise InputError(f"{self.name} takes arrays of numbers, not of {array.dtype}")
        if isinstance(value, list | tuple) and array.dtype.kind != "b":
            return Untyped(array)
        return array


class Untyped:
    """Values from a Python list, which adopt the precision and the device of the arrays beside them."""

    def __init__(self, values: np.ndarray) -> None:
        self._values = values
        self.shape, self.ndim, self.dtype = values.shape, values.ndim, values.dtype

    def __array__(self, dtype: Any = None, copy: Any = None) -> np.ndarray:
        return self._values


def precision(arrays: Sequence[Array]) -> np.dtype:
    """float32 or float64, as NumPy would promote these arrays."""
    typed = [array.dtype for array in arrays if not isinstance(array, Untyped)]
    single = typed and np.result_type(np.float32, *typed) in (np.float32, np.complex64)
    return np.dtype(np.float32 if single else np.float64)

"""The standard inputs that `phasediv tune` and `phasediv bench kernels` run."""

import math
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np

from phasediv.device import Array, Device
from phasediv.kernels.fields import pupil_fields
from phasediv.kernels.means import mean
from phasediv.kernels.spectra import cross_spectra

KERNELS = ("cross_spectra", "pupil_fields", "mean")
SIZES = ("small", "medium", "large")
_SIDE, _CHANNELS, _MODES, _BANDS = 256, 2, 13, 50
# For each size: the number of 256² problems, and the rows and columns of a cube.
_GPU_SIZES = {"small": (1, 80, 60), "medium": (16, 400, 400), "large": (256, 2048, 2048)}
_CPU_SIZES = {"small": (1, 80, 60), "medium": (12, 400, 400), "large": (96, 1024, 1024)}
_RANDOM_VALUES = 1_000_003


@dataclass(frozen=True)
class Workload:
    """One call of a kernel, as the shapes of its arrays and any further arguments."""

    kernel: Callable[..., Any]
    size: str
    dtype: str
    label: str
    shapes: tuple[tuple[int, ...], ...]
    options: tuple[Any, ...] = ()

    @property
    def title(self) -> str:
        return f"{self.kernel.__name__}, {self.dtype}, {self.label}"

    def arrays(self, device: Device) -> list[Array]:
        """Seeded random inputs on a device."""
        dtype = np.finfo(self.dtype).dtype if self.kernel is pupil_fields else np.dtype(self.dtype)
        return [random_array(device, shape, dtype, seed) for seed, shape in enumerate(self.shapes)]


def random_array(device: Device, shape: tuple[int, ...], dtype: np.dtype, seed: int = 0) -> Array:
    """Values from 0 to 1, or 12-bit counts. A million are drawn and then repeated, which is quick."""
    real, imag = np.random.default_rng(seed).random((2, min(math.prod(shape), _RANDOM_VALUES)))
    values = {"c": real + 1j * imag, "f": real}.get(dtype.kind, 4096 * real)
    return device.asarray(device.xp.resize(device.asarray(values, dtype), shape))


def workloads(
    device: Device, kernels: Sequence[str] = KERNELS, sizes: Sequence[str] = SIZES
) -> list[Workload]:
    """The chosen kernels at the chosen sizes, in each precision."""
    scales = _GPU_SIZES if device.name == "gpu" else _CPU_SIZES
    found = [
        load for size in sizes for load in _of_size(size, *scales[size]) if load.kernel.__name__ in kernels
    ]
    return sorted(found, key=lambda load: KERNELS.index(load.kernel.__name__))


def _of_size(size: str, batch: int, rows: int, columns: int) -> Iterator[Workload]:
    image, label = (_SIDE, _SIDE), f"{batch} × {_SIDE}²".removeprefix("1 × ")
    for dtype in ("complex64", "complex128"):
        yield Workload(cross_spectra, size, dtype, label, ((batch, _CHANNELS, *image),) * 2)
        shapes = (image, (_MODES, *image), (batch, _MODES), (_CHANNELS, *image))
        yield Workload(pupil_fields, size, dtype, f"{label}, {_MODES} modes", shapes)
    for dtype in ("float32", "uint16", "float64"):
        for shape, axes in (((rows, columns, _BANDS), (0, 1)), ((_BANDS, rows, columns), (1, 2))):
            yield Workload(mean, size, dtype, " × ".join(map(str, shape)), (shape,), (axes,))

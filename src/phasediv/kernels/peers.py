"""The same sums written with other libraries, as a careful user of each would write them."""

import functools
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from importlib import import_module
from importlib.util import find_spec
from typing import Any, NamedTuple

import numpy as np

from phasediv.device import Array, Device, to_host
from phasediv.kernels.workloads import Workload


class Contender(NamedTuple):
    """A call that starts the work and returns the results, and a way to wait for it."""

    name: str
    call: Callable[[], Any]
    wait: Callable[[], object] = lambda: None


def _cross_spectra(xp: Any, spectra: Array, transfer: Array) -> Any:
    return (spectra * transfer.conj()).sum(-3), (transfer.real**2 + transfer.imag**2).sum(-3)


def _pupil_fields(xp: Any, pupil: Array, basis: Array, coefficients: Array, diversity: Array) -> Any:
    return pupil * xp.exp(1j * (_wavefronts(basis, coefficients) + diversity))


def _wavefronts(basis: Array, coefficients: Array) -> Array:
    return (coefficients @ basis.reshape(len(basis), -1)).reshape(-1, 1, *basis.shape[1:])


def _mean(xp: Any, cube: Array, axes: tuple[int, ...]) -> Any:
    if xp is np:  # in single precision NumPy's sums over leading axes go badly wrong
        return cube.mean(axes, dtype=float)
    return (cube.float() if xp.__name__ == "torch" and not cube.is_floating_point() else cube).mean(axes)


_PLAIN: dict[str, Callable[..., Any]] = {
    "cross_spectra": _cross_spectra,
    "pupil_fields": _pupil_fields,
    "mean": _mean,
}


def _through_cublas(device: Any, load: Workload, *arrays: Array) -> Any:
    xp, name = device.xp, load.kernel.__name__
    if name == "pupil_fields":  # a matrix product, then a diagonal one
        pupil, basis, coefficients, diversity = arrays
        phasors = xp.exp(1j * (_wavefronts(basis, coefficients) + diversity))
        amplitude = pupil.astype(phasors.dtype).ravel()
        return device.blas.dgmm("R", phasors.reshape(-1, pupil.size), amplitude).reshape(phasors.shape)
    if name == "cross_spectra":  # diagonal products, then a row of ones to sum the channels
        batch, channels, *image = arrays[0].shape
        conjugate, ones = arrays[1].conj().ravel(), xp.ones((1, channels), arrays[0].dtype)
        products = (device.blas.dgmm("R", array.reshape(1, -1), conjugate) for array in arrays)
        t1, t2 = ((ones @ terms.reshape(batch, channels, -1)).reshape(batch, *image) for terms in products)
        return t1, t2.real
    cube = arrays[0].astype(np.result_type(arrays[0].dtype, np.float32), copy=False)
    bands_first = load.options[0] == (1, 2)
    matrix = cube.reshape(len(cube), -1) if bands_first else cube.reshape(-1, cube.shape[-1]).T
    weights = xp.full(matrix.shape[1], 1 / matrix.shape[1], cube.dtype)
    means = xp.empty(len(matrix), cube.dtype)
    device.blas.gemv("N", 1, matrix, weights, 0, means)
    return means


def _fused(device: Device, load: Workload, arrays: Sequence[Array]) -> Callable[[], Any] | None:
    xp = device.xp
    if load.kernel.__name__ == "cross_spectra":

        def pair(d0: Array, d1: Array, h0: Array, h1: Array) -> Any:
            power = xp.real(h0 * xp.conj(h0) + h1 * xp.conj(h1))
            return d0 * xp.conj(h0) + d1 * xp.conj(h1), power

        return functools.partial(xp.fuse(pair), *(array[:, k] for array in arrays for k in (0, 1)))
    if load.kernel.__name__ == "pupil_fields":

        def field(pupil: Array, wavefront: Array, diversity: Array) -> Any:
            return pupil * xp.exp(1j * (wavefront + diversity))

        fields = xp.fuse(field)
        return lambda: fields(arrays[0], _wavefronts(arrays[1], arrays[2]), arrays[3])
    return None  # a lone reduction has nothing to fuse with


def _torch(
    device: Device, plain: Callable[..., Any], load: Workload, arrays: Sequence[Array]
) -> Iterator[Contender]:
    torch = import_module("torch")

    if device.name == "cpu" or torch.cuda.is_available():
        call = functools.partial(plain, torch, *map(torch.from_dlpack, arrays), *load.options)
        yield Contender("PyTorch", call, device.synchronize)


@contextmanager
def _jax(
    device: Device, plain: Callable[..., Any], load: Workload, arrays: Sequence[Array]
) -> Iterator[list[Contender]]:
    jax = import_module("jax")

    if device.name == "gpu" and jax.default_backend() != "gpu":
        yield []
        return
    with jax.enable_x64(load.dtype in ("float64", "complex128")), jax.default_matmul_precision("highest"):
        compiled = jax.jit(lambda *given: plain(jax.numpy, *given, *load.options))
        inputs, latest = [jax.numpy.from_dlpack(array) for array in arrays], [None]

        def call() -> Any:
            latest[0] = compiled(*inputs)
            return latest[0]

        yield [Contender("JAX", call, lambda: jax.block_until_ready(latest))]


def contenders(device: Any, load: Workload, arrays: Sequence[Array]) -> Iterator[Contender]:
    """Each installed library's way to do a workload. Use each before asking for the next."""
    plain = _PLAIN[load.kernel.__name__]
    if device.name == "gpu":
        yield Contender(
            "cuBLAS", functools.partial(_through_cublas, device, load, *arrays), device.synchronize
        )
        yield Contender(
            "CuPy", functools.partial(plain, device.xp, *arrays, *load.options), device.synchronize
        )
        if fused := _fused(device, load, arrays):
            yield Contender("cupy.fuse", fused, device.synchronize)
    if find_spec("torch"):
        yield from _torch(device, plain, load, arrays)
    if find_spec("jax"):
        with _jax(device, plain, load, arrays) as compiled:
            yield from compiled
    yield Contender("NumPy", functools.partial(plain, np, *map(to_host, arrays), *load.options))

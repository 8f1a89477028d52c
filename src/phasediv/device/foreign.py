"""Tells where an array of any library lives, without importing that library."""

from typing import Any

import numpy as np

# DLPack's codes for CUDA device memory and CUDA managed memory.
_CUDA_MEMORY = (2, 13)


def gpu_index(array: Any) -> int | None:
    """The number of the GPU that holds the array, or None for anything on the host."""
    locate = getattr(array, "__dlpack_device__", None)
    if locate is None or isinstance(array, np.ndarray):
        return None
    kind, index = locate()
    return int(index) if kind in _CUDA_MEMORY else None


def is_gpu_array(array: Any) -> bool:
    """Whether this is a CuPy, PyTorch or JAX array in GPU memory."""
    return gpu_index(array) is not None


def is_contiguous(array: Any) -> bool:
    """Whether this is a C-contiguous NumPy or CuPy array."""
    return bool(getattr(getattr(array, "flags", None), "c_contiguous", False))


def plain(array: Any) -> Any:
    """A PyTorch tensor without its gradient and lazy signs, which DLPack cannot carry; others as given."""
    return array.detach().resolve_conj().resolve_neg() if hasattr(array, "resolve_conj") else array

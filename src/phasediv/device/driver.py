"""NVIDIA's driver, through its C interface."""

import ctypes
import sys


def driver_library() -> ctypes.CDLL:
    """The library, which answers whether there is a GPU far sooner than CuPy can be imported."""
    return ctypes.CDLL("nvcuda.dll" if sys.platform == "win32" else "libcuda.so.1")

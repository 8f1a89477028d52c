"""Takes a launch's arguments apart into what is compiled in and what is passed."""

from types import FunctionType
from typing import Any

import numpy as np

from phasediv.device.base import Array
from phasediv.device.compiler.lowering import ArrayType
from phasediv.device.compiler.memory import ELEMENT_KINDS
from phasediv.device.compiler.values import Static, like
from phasediv.errors import InputError

_ELEMENTS: dict[object, str] = {np.dtype(name): name for name in ELEMENT_KINDS}
_WIDE_ELEMENTS = {"int64", "uint32"}
# Beyond this the GPU uses 64-bit integers. The margin lets a loop counter step past its end.
_LARGEST_NARROW = 2**31 - 2**27


class Arguments:
    """Collects arrays and scalars in the order in which the compiled kernel expects them."""

    def __init__(self) -> None:
        self.arrays: list[Array] = []
        self.scalars: list[float] = []
        self.double = self.wide = False

    def take(self, value: Any) -> Any:
        """Note one argument, and return its type."""
        if isinstance(value, np.generic):
            value = value.item()
        if isinstance(value, float):
            self.scalars.append(value)
            return float
        if isinstance(value, int):
            self.scalars.append(value)
            self.wide |= abs(value) > _LARGEST_NARROW
            return bool if isinstance(value, bool) else int
        if isinstance(value, complex):
            self.scalars += (value.real, value.imag)
            return complex
        if isinstance(value, tuple):
            return like(value, map(self.take, value))
        if value is None or isinstance(value, Static | FunctionType):
            return value if isinstance(value, Static) else Static(value)
        element = _ELEMENTS.get(getattr(value, "dtype", None))
        if element is None:
            raise InputError(f"a kernel cannot take {getattr(value, 'dtype', type(value).__name__)} values")
        self.arrays.append(value)
        self.scalars += value.shape
        self.double |= element in ("float64", "complex128")
        self.wide |= element in _WIDE_ELEMENTS or value.size > _LARGEST_NARROW
        return ArrayType(element, len(value.shape))

"""Phase diversity on GPU and CPU: the wavefront, its error bars and the restored image."""

from importlib import import_module
from typing import TYPE_CHECKING, Any

from phasediv.errors import DeviceError, InputError, PhasedivError

if TYPE_CHECKING:
    from phasediv import kernels
    from phasediv.io.reading import read

__all__ = [
    "DeviceError",
    "InputError",
    "PhasedivError",
    "kernels",
    "read",
]

# Names load on first use, so that `phasediv --help` does not wait for Numba.
_HOMES: dict[str, str] = {
    "read": "io.reading",
}


def __getattr__(name: str) -> Any:
    if name == "kernels":
        return import_module("phasediv.kernels")
    if name in _HOMES:
        return getattr(import_module(f"phasediv.{_HOMES[name]}"), name)
    raise AttributeError(f"module 'phasediv' has no attribute {name!r}")


def __dir__() -> list[str]:
    return __all__

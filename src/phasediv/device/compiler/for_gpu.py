"""Compiles a lowered program with NVRTC, which needs no GPU."""

from collections.abc import Callable
from typing import Any

from cuda.bindings import nvrtc

from phasediv.device import cache
from phasediv.device.compiler import cuda_source
from phasediv.device.compiler.program import Program
from phasediv.errors import DeviceError


def _call(function: Callable[..., Any], *arguments: Any) -> list[Any]:
    status, *results = function(*arguments)
    if status:
        raise DeviceError(f"NVRTC failed ({status.name}); install the extra for your CUDA afresh")
    return list(results)


def version() -> tuple[int, ...]:
    """NVRTC's major and minor version."""
    return tuple(_call(nvrtc.nvrtcVersion))


def architectures() -> list[int]:
    """Those that NVRTC can compile for, such as 90."""
    return list(_call(nvrtc.nvrtcGetSupportedArchs)[0])


def _output(handle: Any, name: str) -> bytes:
    content = bytearray(*_call(getattr(nvrtc, f"nvrtcGet{name}Size"), handle))
    _call(getattr(nvrtc, f"nvrtcGet{name}"), handle, content)
    return bytes(content if name == "CUBIN" else content[:-1])  # text ends with a zero


def build(program: Program, architecture: str, *, ptx: bool = False) -> bytes:
    """A cubin, or PTX text, for an architecture such as "sm_90"."""

    def run_nvrtc() -> bytes:
        fusing = str(not program.target.exact).lower()
        options = [
            f"--{x}".encode() for x in ("std=c++17", f"gpu-architecture={architecture}", f"fmad={fusing}")
        ]
        source = cuda_source.cuda_source(program).encode()
        (handle,) = _call(nvrtc.nvrtcCreateProgram, source, program.name.encode(), 0, [], [])
        try:
            if not nvrtc.nvrtcCompileProgram(handle, len(options), options)[0]:
                return _output(handle, "PTX" if ptx else "CUBIN")
            lines = _output(handle, "ProgramLog").decode(errors="replace").splitlines()
            reason = next((line for line in lines if "error" in line), "no reason given")
            raise DeviceError(f"kernel {program.name} does not compile for {architecture}: {reason}")
        finally:
            nvrtc.nvrtcDestroyProgram(handle)

    tools = (cache.fingerprint(__file__, cuda_source.__file__), version())
    return cache.fetch("gpu", repr((program.identity, tools, architecture, ptx)), run_nvrtc)

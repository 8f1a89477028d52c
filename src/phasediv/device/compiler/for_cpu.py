"""Machine code for this processor: made by Numba once, then loaded from disk without importing it.

Importing and initialising Numba takes about a second, which a short run cannot afford. Its LLVM
binding alone loads the cached object files.
"""

import ctypes
import functools
import os
import threading
from collections.abc import Callable
from importlib.util import find_spec
from pathlib import Path
from typing import Any

import llvmlite
import llvmlite.binding as llvm

from phasediv.device import cache
from phasediv.device.compiler.primitives import C_FUNCTIONS
from phasediv.device.compiler.program import Program

# ctypes releases the interpreter lock for the length of the call.
_ENTRY = ctypes.CFUNCTYPE(ctypes.c_int, ctypes.c_char_p)
_LOCK = threading.Lock()


@functools.cache
def processor() -> tuple[str, str]:
    """LLVM's name for this processor, and the instruction sets that it has."""
    llvm.initialize_native_target()
    llvm.initialize_native_asmprinter()
    return llvm.get_host_cpu_name(), llvm.get_host_cpu_features().flatten()


def _machine() -> Any:
    name, features = processor()
    target = llvm.Target.from_triple(llvm.get_process_triple())
    return target.create_target_machine(name, features, opt=3, codemodel="jitdefault", jit=True)


def _module(program: Program) -> Any:
    from phasediv.device.compiler.through_numba import optimised_ir

    return llvm.parse_assembly(optimised_ir(program))


def assembly(program: Program) -> str:
    """The program's machine code as text, to see whether a loop was vectorised."""
    return str(_machine().emit_assembly(_module(program)))


def _generator() -> tuple[Any, ...]:
    """All that shapes the code besides the program: these sources, Numba and its settings, and the target."""
    numba = Path(getattr(find_spec("numba"), "origin", ""))
    sources = (__file__, Path(__file__).with_name("through_numba.py"), numba.with_name("_version.py"))
    # Batch systems give each job its own folders and threads, which the code does not depend on.
    names = {name for name in os.environ if name.startswith("NUMBA_")} - {
        "NUMBA_CACHE_DIR",
        "NUMBA_NUM_THREADS",
    }
    settings = [(name, os.environ[name]) for name in sorted(names)]
    file = Path(".numba_config.yaml")
    target = (llvmlite.__version__, llvm.get_process_triple(), processor())
    return cache.fingerprint(*map(str, sources)), settings, file.is_file() and file.read_bytes(), target


def _stands_alone(module: Any) -> bool:
    """Unoptimised code calls Numba's helpers, which a process that loads it from the cache lacks."""
    called = {each.name for each in module.functions if each.is_declaration}
    return all(
        name.startswith("llvm.") or name.lstrip("_").removesuffix("f") in C_FUNCTIONS for name in called
    )


def load(program: Program) -> Callable[[bytes], int]:
    """The program as a function of its packed arguments."""
    key = repr((program.identity, _generator()))
    if (code := cache.read("cpu", key)) is None:
        module = _module(program)
        portable, code = _stands_alone(module), _machine().emit_object(module)
        if portable:
            cache.write("cpu", key, code)
    with _LOCK:
        engine = llvm.create_mcjit_compiler(llvm.parse_assembly(""), _machine())
        engine.add_object_file(llvm.ObjectFileRef.from_data(code))
        engine.finalize_object()
        entry: Any = _ENTRY(engine.get_function_address("entry"))
    entry.memory = (engine, code)
    return entry  # type: ignore[no-any-return]

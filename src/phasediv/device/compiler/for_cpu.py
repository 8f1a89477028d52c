"""Machine code for this processor: made by LLVM once, then loaded from disk."""

import ctypes
import functools
import threading
from collections.abc import Callable
from typing import Any

import llvmlite
import llvmlite.binding as llvm

from phasediv.device import cache
from phasediv.device.compiler import llvm_source
from phasediv.device.compiler.program import Program

# ctypes releases the interpreter lock for the length of the call.
_ENTRY = ctypes.CFUNCTYPE(ctypes.c_int, ctypes.c_void_p)
_LOCK = threading.Lock()


@functools.cache
def processor() -> tuple[str, str]:
    """LLVM's name for this processor, and the instruction sets that it has."""
    llvm.initialize_native_target()
    llvm.initialize_native_asmprinter()
    try:
        return llvm.get_host_cpu_name(), llvm.get_host_cpu_features().flatten()
    except RuntimeError:  # LLVM cannot ask every system; the name then implies them
        return llvm.get_host_cpu_name(), ""


@functools.cache
def vector_bytes() -> int:
    """The size of this processor's widest vectors."""
    features = processor()[1].split(",")
    return 64 if "+avx512f" in features else 32 if "+avx" in features else 16


def _machine() -> Any:
    name, features = processor()
    target = llvm.Target.from_triple(llvm.get_process_triple())
    return target.create_target_machine(name, features, opt=3, codemodel="jitdefault", jit=True)


def _optimised(source: str, machine: Any) -> Any:
    module = llvm.parse_assembly(source, llvm.create_context())
    module.triple, module.data_layout = llvm.get_process_triple(), str(machine.target_data)
    module.verify()
    builder = llvm.create_pass_builder(machine, llvm.create_pipeline_tuning_options(speed_level=3))
    builder.getModulePassManager().run(module, builder)
    return module


def assembly(program: Program) -> str:
    """The program's machine code as text, to see whether a loop was vectorised."""
    machine = _machine()
    return str(machine.emit_assembly(_optimised(llvm_source.llvm_source(program), machine)))


def load(identity: str, source: Callable[[], str]) -> Any:
    """The function `entry` of an LLVM module, which is only written if its machine code is not on disk."""
    machine = _machine()
    tools = (cache.fingerprint(__file__, llvm_source.__file__), llvmlite.__version__)
    key = repr((identity, tools, llvm.get_process_triple(), processor()))
    code = cache.fetch("cpu", key, lambda: machine.emit_object(_optimised(source(), machine)))
    with _LOCK:
        engine = llvm.create_mcjit_compiler(llvm.parse_assembly(""), machine)
        engine.add_object_file(llvm.ObjectFileRef.from_data(code))
        engine.finalize_object()
        entry: Any = _ENTRY(engine.get_function_address("entry"))
    entry.memory = (engine, code)
    return entry

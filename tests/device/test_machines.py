"""Other people's machines: their settings, cards, libraries and memory limits."""

import os
import re
import subprocess
import sys

import numpy as np
import psutil
import pytest

from phasediv import DeviceError
from phasediv.device import choice, host_memory, map_kernel, resolve_device

GIB = 2**30


@map_kernel
def size(i, z, out):
    out[i] = abs(z[i])


def test_windows_links_the_hypot_that_it_has(monkeypatch):
    monkeypatch.setattr("phasediv.device.compiler.llvm_source._WINDOWS", True)
    assert "_hypotf" in size.assembly((3,), np.zeros(3, "c8"), np.zeros(3, "f4"))


def test_the_transform_compiles_for_arm(monkeypatch):
    from llvmlite import binding

    programs, triple = [], "aarch64-unknown-linux-gnu"
    monkeypatch.setattr("phasediv.device.cpu_fft.vector_bytes", lambda: 16)
    monkeypatch.setattr("phasediv.device.Kernel.bind", lambda *given, threads: programs.append(given))
    resolve_device("cpu").bind_fft(np.zeros((8, 8), "c8"), False)
    binding.initialize_all_targets()
    binding.initialize_all_asmprinters()
    monkeypatch.setattr(binding, "get_process_triple", lambda: triple)
    monkeypatch.setattr("phasediv.device.compiler.for_cpu.processor", lambda: ("generic", ""))
    kernel, _, *arguments = programs[0]
    assert re.search(r"fadd\s+v\d+\.4s", kernel.assembly(*arguments))


def test_the_longest_transform_suits_a_thread_with_a_small_stack():
    script = """
import threading, numpy as np
from phasediv.device import resolve_device
array = np.ones((16, 4096), "c8")
step = resolve_device("cpu").bind_fft(array, False)
threading.stack_size(256 * 1024)
thread = threading.Thread(target=step)
thread.start(), thread.join()
assert array[0, 0] == array.size
"""
    subprocess.run([sys.executable, "-c", script], check=True)


@pytest.fixture
def limits(tmp_path, monkeypatch):
    """Write a machine's control groups, and give what the CPU then has free."""
    monkeypatch.setattr(host_memory, "_MEMBERSHIP", tmp_path / "membership")
    monkeypatch.setattr(host_memory, "_GROUPS", tmp_path)
    for name in [name for name in os.environ if name.startswith("SLURM_")]:
        monkeypatch.delenv(name)

    def limits(files):
        for name, text in files.items():
            (tmp_path / name).parent.mkdir(parents=True, exist_ok=True)
            (tmp_path / name).write_text(f"{text}\n")
        return resolve_device("cpu").free_memory()

    return limits


@pytest.mark.parametrize(
    "files",
    [
        {
            "membership": "0::/slurm/job_7/step_0",
            "slurm/job_7/step_0/memory.max": "max",
            "slurm/job_7/memory.max": 5000,
            "slurm/job_7/memory.stat": "anon 900\nfile 4000\nshmem 100",
        },
        {
            "membership": "5:cpu,cpuacct:/other\n4:memory:/slurm/job_7\n0::/",
            "memory/memory.limit_in_bytes": 2**63 - 4096,
            "memory/memory.stat": "total_rss 9000",
            "memory/slurm/job_7/memory.limit_in_bytes": 5000,
            "memory/slurm/job_7/memory.stat": "total_cache 4000\ntotal_rss 1000",
        },
        {
            "membership": "4:memory:/docker/3f9a",
            "memory/memory.limit_in_bytes": 5000,
            "memory/memory.stat": "total_rss 1000",
        },
    ],
    ids=["a job under version 2", "a job under version 1", "a container"],
)
def test_a_control_group_limits_the_free_memory(limits, files):
    assert limits(files) == 4000


@pytest.mark.parametrize("asked", [{"MEM_PER_NODE": 4}, {"MEM_PER_CPU": 2, "CPUS_ON_NODE": 2}])
def test_slurm_limits_the_free_memory_without_control_groups(limits, monkeypatch, asked):
    for name, value in asked.items():
        monkeypatch.setenv(f"SLURM_{name}", str(value if name.startswith("CPUS") else value * 1024))
    assert limits({}) <= max(4 * GIB - psutil.Process().memory_info().rss // 2, 0)


@pytest.fixture
def card(monkeypatch):
    """CuPy with a made-up card, and an NVRTC that knows sm_75 to sm_90."""
    pytest.importorskip("cupy")
    from phasediv.device import gpu

    def card(major, minor):
        properties = {"major": major, "minor": minor}
        for name, answer in {"getDeviceCount": 1, "getDevice": 99, "getDeviceProperties": properties}.items():
            monkeypatch.setattr(gpu.runtime, name, lambda *_, answer=answer: answer)
        return gpu, properties

    monkeypatch.setattr(gpu.for_gpu, "architectures", lambda: [75, 80, 86, 90])
    return card


def test_a_card_that_cuda_has_dropped_is_passed_over_and_the_extra_is_named(card, monkeypatch):
    gpu, properties = card(7, 0)
    monkeypatch.setattr(choice, "driver_library", lambda: type("Driver", (), {"cuInit": lambda _: 0}))
    monkeypatch.setattr(gpu, "probe", lambda: gpu.target_of(properties))
    monkeypatch.setattr(choice, "gpu_problem", choice.gpu_problem.__wrapped__)
    assert resolve_device("auto").name == "cpu"
    with pytest.raises(DeviceError, match=r"sm_70.*\[cuda12\]"):
        resolve_device("gpu")


def test_a_card_newer_than_the_compiler_gets_ptx(card):
    gpu, properties = card(12, 0)
    assert gpu.target_of(properties) == ("sm_90", True)
    assert gpu.target_of({"major": 8, "minor": 6}) == ("sm_86", False)


def test_a_busy_gpu_is_explained(card, monkeypatch):
    gpu, _ = card(9, 0)

    def busy(index):
        raise gpu.runtime.CUDARuntimeError(46)

    monkeypatch.setattr(gpu, "Gpu", busy)
    with pytest.raises(DeviceError, match="another process holds the GPU"):
        gpu.current_gpu()


def test_a_kernel_runs_from_ptx(gpu, monkeypatch):
    @map_kernel
    def count(i, out):
        out[i] = i

    monkeypatch.setattr("phasediv.device.gpu.target_of", lambda _: ("sm_75", True))
    out = gpu.zeros(3, np.float32)
    count.bind(gpu, (3,), out)()
    assert out.tolist() == [0, 1, 2]

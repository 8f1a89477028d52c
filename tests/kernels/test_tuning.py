"""Tuning, its cache, and the commands that show it."""

import json
import subprocess
import sys

import numpy as np
import pytest
from support.arrays import noise

from phasediv import InputError, kernels
from phasediv.cli.main import main
from phasediv.device import Static, cache, map_kernel, resolve_device, to_host, tuning
from phasediv.device.tuning import Launch
from phasediv.kernels import benchmark, tuner
from phasediv.kernels.jobs import Recipe, Stage
from phasediv.kernels.operation import Operation
from phasediv.kernels.spectra import CROSS_SPECTRA

CPU = resolve_device("cpu")


@pytest.fixture(autouse=True)
def own_cache(tmp_path, monkeypatch):
    """Tuning results go to a fresh folder, while compiled code stays shared with the other tests."""
    shared = cache.directory()
    for folder in ("cpu", "gpu", "lowered"):
        (shared / folder).mkdir(parents=True, exist_ok=True)
        (tmp_path / folder).symlink_to(shared / folder)
    monkeypatch.setenv("PHASEDIV_CACHE", str(tmp_path))


@kernels.elementwise
def polynomial(x, c):
    return (x * x + c) * x - x / 3


CALLS = {
    "cross_spectra": (kernels.cross_spectra, [((3, 2, 50, 41), "F")] * 2, ()),
    "pupil_fields": (kernels.pupil_fields, [(s, "f") for s in ((9, 41), (3, 9, 41), (5, 3), (2, 9, 41))], ()),
    "mean": (kernels.mean, [((30_011, 50), "f")], (0,)),
    "elementwise": (polynomial, [((5003,), "f")], (0.3,)),
}


@pytest.mark.parametrize("name", CALLS)
def test_tuning_changes_neither_inputs_nor_bits(device, name):
    on, (kernel, layouts, options) = resolve_device(device), CALLS[name]
    originals = [noise(shape, dtype, seed) for seed, (shape, dtype) in enumerate(layouts)]
    arguments = (*(on.asarray(array.copy()) for array in originals), *options)

    def bits():
        results = kernel(*arguments)
        return [to_host(x).tobytes() for x in (results if isinstance(results, tuple) else [results])]

    before, found = bits(), kernels.tune(kernel, *arguments)
    assert not found.rejected
    assert found.best.lanes >= 32
    if device == "gpu":
        assert {launch.lanes for launch in found.seconds} == {1, 32, 64, 128, 256, 512, 1024}
    assert bits() == before
    assert all(
        (to_host(given) == original).all() for given, original in zip(arguments, originals, strict=False)
    )


@map_kernel
def wrong_when_busy(i, source, target, work):
    if work < 4:
        target[i] = source[i]


class Faulty(Operation):
    name = "faulty"

    def prepare(self, device, inputs, setting):
        return inputs

    def default(self, request):
        return Launch(256, 1)

    def recipe(self, request, launch):
        (layout,) = request.inputs
        arguments = (layout, layout, Static(launch.work))
        return Recipe((layout,), (Stage(wrong_when_busy, layout.shape, arguments, (0, 1), launch),))


def test_a_launch_with_the_wrong_answer_is_never_kept(monkeypatch):
    monkeypatch.setattr(tuner, "_operation", lambda kernel, arguments: (kernel, arguments, None))
    found = kernels.tune(Faulty(), np.arange(1000.0))
    assert sorted(launch.work for launch in found.rejected) == [4, 8]
    assert found.best.work < 4


def test_later_calls_use_what_was_kept(monkeypatch):
    spectra = noise((2, 30, 30), np.complex64)
    request = CROSS_SPECTRA.request((spectra, spectra), None)[2]

    def launch_in_use():
        CROSS_SPECTRA.forget()
        kernels.cross_spectra(spectra, spectra)
        return next(iter(CROSS_SPECTRA._jobs.values())).recipe.stages[0].launch

    assert launch_in_use() == CROSS_SPECTRA.default(request)
    tuning.remember(CPU, CROSS_SPECTRA.subject(request), Launch(256, 4))
    assert launch_in_use() == Launch(256, 4)
    monkeypatch.setattr(tuning, "_machine", lambda device: "another machine")
    assert launch_in_use() == CROSS_SPECTRA.default(request)


def test_a_damaged_or_misplaced_entry_is_never_used(tmp_path):
    cache.write("entries", "other", b"made for something else")
    (other,) = (tmp_path / "entries").iterdir()
    cache.write("entries", "key", b"content")
    (entry,) = set((tmp_path / "entries").iterdir()) - {other}
    whole = entry.read_bytes()
    for damaged in (*(whole[:length] for length in range(len(whole))), whole + b"!", other.read_bytes()):
        entry.write_bytes(damaged)
        assert cache.read("entries", "key") is None
    assert cache.fetch("entries", "key", lambda: b"fresh") == cache.read("entries", "key") == b"fresh"


def test_a_cache_that_cannot_be_written_is_harmless(tmp_path, monkeypatch):
    (tmp_path / "file").touch()
    monkeypatch.setenv("PHASEDIV_CACHE", str(tmp_path / "file"))
    assert cache.fetch("entries", "key", lambda: b"made") == b"made"


RACER = """
import sys
from phasediv.device import cache
for turn in range(200):
    cache.write("race", "shared", sys.argv[1].encode() * 50_000)
    cache.write("race", sys.argv[1] + str(turn), b"own")
    assert cache.read("race", "shared") in (b"a" * 50_000, b"b" * 50_000)
"""


def test_two_processes_lose_nothing():
    racers = [subprocess.Popen([sys.executable, "-c", RACER, name]) for name in "ab"]
    assert [racer.wait() for racer in racers] == [0, 0]
    assert all(cache.read("race", f"{name}{turn}") == b"own" for name in "ab" for turn in range(200))


def test_tune_says_what_it_takes():
    with pytest.raises(InputError, match="a kernel and then its inputs"):
        kernels.tune(np.mean, np.ones(3))


def test_the_tune_command(device, capsys):
    assert main(["tune", "--kernel", "cross_spectra", "--size", "small", "--device", device]) == 0
    shown = capsys.readouterr().out
    assert shown.count("* kept") == 2
    assert device == "cpu" or "block 1 " in shown


def test_the_bench_command(device, tmp_path, capsys, monkeypatch):
    monkeypatch.setattr(benchmark, "_COPIED_BYTES", {device: 2**20})
    monkeypatch.setattr(benchmark, "_SAMPLE_SECONDS", 1e-4)
    monkeypatch.setenv("XLA_PYTHON_CLIENT_PREALLOCATE", "false")
    chart = tmp_path / "chart.png"
    command = ["bench", "kernels", "--size", "small", "--device", device, "--chart", str(chart)]
    assert main([*command, "--json"]) == 0
    timings = json.loads(capsys.readouterr().out)["timings"]
    assert {"phasediv", "NumPy", "aligned", "separate parts"} <= {timing["method"] for timing in timings}
    assert max(timing["difference"] for timing in timings) < 1e-4
    assert chart.read_bytes().startswith(b"\x89PNG")
    assert main(command) == 1
    assert "--overwrite" in capsys.readouterr().err


def test_the_info_command(capsys):
    assert main(["info", "--json"]) == 0
    facts = json.loads(capsys.readouterr().out)
    assert facts["phasediv"]["default_device"] == resolve_device("auto").name
    assert facts["cpu"]["cores"] >= 1
    assert main(["info"]) == 0
    assert facts["cpu"]["model"] in capsys.readouterr().out

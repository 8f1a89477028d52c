"""Imports run one way, and only the device layer knows how code is compiled."""

import ast
import subprocess
import sys
from graphlib import TopologicalSorter
from importlib.util import resolve_name
from pathlib import Path

import pytest

import phasediv

ROOT = Path(phasediv.__file__).parent
TOP_TO_BOTTOM = [
    *("__main__", "cli", "report", "pipeline", "io", "solver", "optics", "kernels", "device"),
    *("limits", "errors"),
]
COMPILERS = {"cuda", "cupy", "cupyx", "cupy_backends", "llvmlite"}


def imports_in(source, package):
    """The absolute name of all that a module imports, at any depth, and by `import_module("name")` too."""
    for node in ast.walk(ast.parse(source)):
        match node:
            case ast.Import(names=names):
                yield from (alias.name for alias in names)
            case ast.ImportFrom(module=module, names=names, level=level):
                origin = resolve_name("." * level + (module or ""), package)
                yield from (f"{origin}.{alias.name}" for alias in names)
            case ast.Call(
                func=ast.Name(id="import_module") | ast.Attribute(attr="import_module"),
                args=[ast.Constant(value=name), *_],
            ):
                yield name


def imports_of(layer):
    """(file, dotted name in parts) of every import in a layer."""
    for path in [*ROOT.glob(f"{layer}.py"), *ROOT.glob(f"{layer}/**/*.py")]:
        package = ".".join(path.relative_to(ROOT.parent).parent.parts)
        for name in imports_in(path.read_text(encoding="utf-8"), package):
            yield path.relative_to(ROOT).as_posix(), name.split(".")


def test_every_kind_of_import_is_seen():
    source = "import a.b\ndef f():\n from ..cli import main\n from . import x\n import_module('c')"
    assert set(imports_in(source, "phasediv.io")) == {"a.b", "phasediv.cli.main", "phasediv.io.x", "c"}


def test_every_module_belongs_to_a_layer():
    found = {path.relative_to(ROOT).parts[0].removesuffix(".py") for path in ROOT.rglob("*.py")}
    assert found == {*TOP_TO_BOTTOM, "__init__"}


@pytest.mark.parametrize("layer", TOP_TO_BOTTOM)
def test_a_layer_imports_only_from_those_below(layer):
    allowed = TOP_TO_BOTTOM[TOP_TO_BOTTOM.index(layer) :]
    own = [(path, name) for path, name in imports_of(layer) if name[0] == "phasediv" and len(name) > 1]
    assert not [(path, ".".join(name)) for path, name in own if name[1] not in allowed]


@pytest.mark.parametrize("layer", ["__init__", *(layer for layer in TOP_TO_BOTTOM if layer != "device")])
def test_only_the_device_layer_imports_a_compiler(layer):
    assert not [(path, name[0]) for path, name in imports_of(layer) if name[0] in COMPILERS]


def test_no_file_of_the_device_layer_comes_round_to_importing_itself():
    needs = {}
    for path, name in imports_of("device"):
        files = [file for end in (None, -1) if (ROOT / (file := "/".join(name[1:end]) + ".py")).is_file()]
        needs.setdefault(path, []).extend(files[:1])
    assert "device/gpu.py" in needs["device/choice.py"]
    TopologicalSorter(needs).prepare()


def test_importing_the_package_loads_nothing_heavy():
    script = "import sys, phasediv; print(*sys.modules)"
    loaded = subprocess.run([sys.executable, "-c", script], capture_output=True, text=True, check=True)
    assert not set(loaded.stdout.split()) & {*COMPILERS, "astropy", "matplotlib", "scipy"}

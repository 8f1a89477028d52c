"""Describe the CPU and the GPU, or say why no GPU can be used."""

import argparse
from typing import Any

from phasediv.cli import exit_codes


def add_arguments(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("--json", action="store_true", help="print one JSON object in place of the table")


def run(arguments: argparse.Namespace) -> int:
    from phasediv.device import cache, resolve_device
    from phasediv.device.choice import gpu_problem
    from phasediv.io.text import to_json
    from phasediv.report.tables import aligned

    def describe(name: str) -> dict[str, Any]:
        device = resolve_device(name)
        return device.describe() | {"free memory bytes": device.free_memory()}

    problem = gpu_problem()
    sections = {
        "phasediv": {"default device": resolve_device("auto").name, "cache": str(cache.directory())},
        "cpu": describe("cpu"),
        "gpu": {"unavailable": problem} if problem else describe("gpu"),
    }
    if arguments.json:
        print(to_json({name: {_key(k): v for k, v in facts.items()} for name, facts in sections.items()}))
        return exit_codes.OK
    for name, facts in sections.items():
        rows = [["", key.removesuffix(" bytes"), _text(key, value)] for key, value in facts.items()]
        print(f"{name if name == 'phasediv' else name.upper()}\n{aligned(rows, left=[1, 2])}")
    return exit_codes.OK


def _key(label: str) -> str:
    return label.lower().replace(" ", "_")


def _text(key: str, value: Any) -> str:
    if not key.endswith(" bytes"):
        return str(value)
    return f"{value / 2**30:.1f} GiB" if value >= 2**30 else f"{value / 2**20:.0f} MiB"

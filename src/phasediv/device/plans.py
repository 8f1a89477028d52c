"""Launches that are ready to run."""

import struct
from collections.abc import Sequence
from typing import NamedTuple

from phasediv.device.base import Launcher, Step
from phasediv.device.cpu_graphs import side_by_side


class Compiled(NamedTuple):
    """A loaded kernel, how its scalars are packed, and which of its arrays it uses and writes."""

    launch: Launcher
    layout: struct.Struct
    used: tuple[bool, ...]
    written: tuple[bool, ...]


class Plan:
    """A launch with everything settled but the addresses of its arrays."""

    __slots__ = ("_blocks", "_compiled", "_launch", "_pointers", "_scalars", "_values")

    def __init__(self, compiled: Compiled, blocks: int, values: list[float]) -> None:
        self._compiled, self._blocks, self._values = compiled, blocks, values
        self._launch = compiled.launch if blocks else lambda blocks, packed: lambda: None
        self._pointers = struct.Struct(f"{len(compiled.written)}P").pack
        self._scalars = compiled.layout.pack(*values)

    def step(self, addresses: Sequence[int], numbers: Sequence[float] = ()) -> Step:
        """The launch on the arrays at these addresses, which the caller keeps alive.

        Any `numbers` replace the last scalar arguments.
        """
        scalars = self._scalars
        if numbers:
            scalars = self._compiled.layout.pack(*self._values[: -len(numbers)], *numbers)
        return self._launch(self._blocks, self._pointers(*addresses) + scalars)


class SharedPlan:
    """Parts of one grid, each for a CPU thread."""

    def __init__(self, parts: Sequence[Plan]) -> None:
        self._parts = parts

    def step(self, addresses: Sequence[int], numbers: Sequence[float] = ()) -> Step:
        return side_by_side([part.step(addresses, numbers) for part in self._parts])

"""Launches that are ready to run."""

import functools
import struct
from collections.abc import Callable, Sequence
from concurrent.futures import ThreadPoolExecutor
from typing import NamedTuple

from phasediv.device.base import Step


class Compiled(NamedTuple):
    """A loaded kernel, how its scalars are packed, and which of its arrays it writes."""

    launch: Callable[[int, bytes], None]
    layout: struct.Struct
    written: tuple[bool, ...]


class Plan:
    """A launch with everything settled but the addresses of its arrays."""

    __slots__ = ("_blocks", "_compiled", "_launch", "_pointers", "_scalars", "_values")

    def __init__(self, compiled: Compiled, blocks: int, values: list[float]) -> None:
        self._compiled, self._blocks, self._values = compiled, blocks, values
        self._launch = compiled.launch if blocks else lambda blocks, packed: None
        self._pointers = struct.Struct(f"{len(compiled.written)}P").pack
        self._scalars = compiled.layout.pack(*values)

    def run(self, addresses: Sequence[int], numbers: Sequence[float] = ()) -> None:
        """Launch on the arrays at these addresses. Any `numbers` replace the last scalar arguments."""
        scalars = (
            self._compiled.layout.pack(*self._values[: -len(numbers)], *numbers) if numbers else self._scalars
        )
        self._launch(self._blocks, self._pointers(*addresses) + scalars)

    def step(self, addresses: Sequence[int]) -> Step:
        """The same launch, packed once. The caller keeps the arrays alive."""
        return functools.partial(self._launch, self._blocks, self._pointers(*addresses) + self._scalars)


class SharedPlan:
    """Parts of one grid, each for a CPU thread. The threads last one call, so none ever spins or leaks."""

    def __init__(self, parts: Sequence[Plan]) -> None:
        self._parts = parts

    def run(self, addresses: Sequence[int], numbers: Sequence[float] = ()) -> None:
        with ThreadPoolExecutor(len(self._parts) - 1) as pool:
            others = [pool.submit(part.run, addresses, numbers) for part in self._parts[1:]]
            self._parts[0].run(addresses, numbers)
            for other in others:
                other.result()

    def step(self, addresses: Sequence[int]) -> Step:
        return functools.partial(self.run, addresses)

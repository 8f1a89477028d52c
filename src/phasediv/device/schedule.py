"""Which steps of a graph must wait for which, found from the memory that each reads and writes."""

from collections import defaultdict
from collections.abc import Iterable, Sequence
from typing import Any, NamedTuple

from phasediv.device.base import Step


class Access(NamedTuple):
    """A step's use of the addresses from `start` to before `end`."""

    start: int
    end: int
    writes: bool


_UNKNOWN = (Access(0, 2**64, True),)


def declare(step: Any, accesses: Iterable[Access]) -> Step:
    """Note all that a step touches. One without such a note waits for every other, and they for it."""
    step.accesses = tuple(access for access in accesses if access.end > access.start)
    return step  # type: ignore[no-any-return]


def accesses_of(step: Step) -> tuple[Access, ...]:
    return getattr(step, "accesses", _UNKNOWN)


def predecessors(steps: Sequence[Step]) -> list[list[int]]:
    """For each step, the fewest earlier ones to wait for so that all goes as if in turn; the latest first."""
    # Sets of steps are the bits of an integer.
    users, clashes = defaultdict[Access, int](int), dict[Access, list[Access]]()
    own = list(map(accesses_of, steps))
    every = {access for accesses in own for access in accesses}
    for a in every:
        clashes[a] = [b for b in every if a.start < b.end and b.start < a.end and (a.writes or b.writes)]
    ancestors, found = list[int](), list[list[int]]()
    for number, accesses in enumerate(own):
        needed, reached, nearest = 0, 0, []
        for access in accesses:
            for other in clashes[access]:
                needed |= users[other]
        while needed & ~reached:
            nearest.append((needed & ~reached).bit_length() - 1)
            reached |= ancestors[nearest[-1]]
        for access in accesses:
            users[access] |= 1 << number
        ancestors.append(reached | 1 << number)
        found.append(nearest)
    return found

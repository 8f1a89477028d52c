"""The memory that this process can still take, within the limits of a container or a cluster job."""

import os
from collections.abc import Iterator
from contextlib import suppress
from pathlib import Path

import psutil

_MEMBERSHIP, _GROUPS = Path("/proc/self/cgroup"), Path("/sys/fs/cgroup")
# By the controller that a line of the membership names (none in version 2): the file with a group's
# limit, and the entries of its memory.stat that the kernel cannot reclaim.
_ACCOUNTS = {
    "": ("memory.max", ("anon", "shmem")),
    "memory": ("memory.limit_in_bytes", ("total_rss", "total_shmem")),
}


def available() -> int:
    """Bytes: the least that the machine, any control group above this process, or Slurm leaves."""
    return int(min([psutil.virtual_memory().available, *_left_by_groups(), *_left_by_slurm()]))


def _left_by_groups() -> Iterator[int]:
    for line in _MEMBERSHIP.read_text().splitlines() if _MEMBERSHIP.exists() else ():
        _, controller, name = line.split(":", 2)
        if controller not in _ACCOUNTS:
            continue
        limit_file, held = _ACCOUNTS[controller]
        group = Path(name.lstrip("/"))
        # Slurm limits the job, some levels above the task. A container sees its own group as the root.
        for level in (group, *group.parents):
            folder = _GROUPS / controller / level
            with suppress(OSError, ValueError):  # No such group here, or "max" for no limit.
                limit = int((folder / limit_file).read_text())
                usage = dict(map(str.split, (folder / "memory.stat").read_text().splitlines()))
                yield limit - sum(int(usage.get(entry, 0)) for entry in held)


def _left_by_slurm() -> Iterator[int]:
    """Without control groups, Slurm watches a job's memory and ends it past what it asked for."""
    node, core, cores = (
        int(value) if (value := os.environ.get(f"SLURM_{name}", "")).isdecimal() else 0
        for name in ("MEM_PER_NODE", "MEM_PER_CPU", "CPUS_ON_NODE")
    )
    if mebibytes := node or core * cores:
        yield mebibytes * 2**20 - psutil.Process().memory_info().rss

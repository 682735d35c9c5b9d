"""How many cores this process may use."""

import math
import os
from collections.abc import Iterator
from pathlib import Path, PurePosixPath

_ROOT = Path("/")


def core_set() -> set[int]:
    if hasattr(os, "sched_getaffinity"):
        return os.sched_getaffinity(0)
    return set(range(os.cpu_count() or 1))


def core_count() -> int:
    """A container sees all the machine's cores, but is stopped whenever it exceeds its quota."""
    return min([len(core_set()), *_quotas()])


def _words(path: Path) -> list[str]:
    try:
        return path.read_text().split()
    except OSError:  # Not Linux, or a group without that limit.
        return []


def _quotas() -> Iterator[int]:
    """Of this process's control groups, of either version, and of all those above them."""
    for line in _words(_ROOT / "proc/self/cgroup"):
        controllers, _, path = line.partition(":")[2].partition(":")
        if controllers and "cpu" not in controllers.split(","):
            continue
        group = PurePosixPath(path.lstrip("/"))
        names = ["cpu.cfs_quota_us", "cpu.cfs_period_us"] if controllers else ["cpu.max"]
        for folder in (group, *group.parents):
            place = _ROOT / "sys/fs/cgroup" / ("cpu" if controllers else "") / folder
            words = [word for name in names for word in _words(place / name)]
            if len(words) == 2 and all(map(str.isdecimal, words)):
                yield math.ceil(int(words[0]) / int(words[1]))

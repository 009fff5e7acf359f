"""The bytes that `cache_size` stands for."""

import functools
import math
import sys
import threading
from collections.abc import Iterator
from pathlib import Path, PurePosixPath

import psutil

from .control import core_share

# A fit whose Gram matrix is no larger has no use for a larger budget, and does not ask the system.
_SMALL_BYTES = 128 << 20


def cache_bytes(cache_size: float | str, samples: int) -> float:
    if cache_size != "auto":
        return min(float(cache_size), 1e9) * 2**20
    if 8 * samples**2 <= _SMALL_BYTES:
        return 200 * 2**20
    room = min(min(limit / 4, (limit - used) / 2) for limit, used in _limits())
    # The budget picks the route, so it should not follow every change in the memory that is in use.
    return float(2 ** math.floor(math.log2(max(room * _share(), 1))))


def _share() -> float:
    """A worker may have a neighbour on each core that it was not given."""
    in_pool = threading.current_thread() is not threading.main_thread()
    return core_share(1 if in_pool else None)


def _limits() -> Iterator[tuple[int, int]]:
    """Each limit on this process's memory, and how much of it is taken."""
    machine, process = psutil.virtual_memory(), psutil.Process()
    yield machine.total, machine.total - machine.available
    if sys.platform == "linux":
        used = process.memory_info()
        for kind, taken in (psutil.RLIMIT_AS, used.vms), (psutil.RLIMIT_DATA, used.data):
            if (limit := process.rlimit(kind)[0]) != psutil.RLIM_INFINITY:
                yield limit, taken
        yield from ((limit, used.rss) for limit in _own_cgroup_limits())


@functools.cache
def _own_cgroup_limits() -> list[int]:
    return list(_cgroup_limits(Path("/")))


def _cgroup_limits(root: Path) -> Iterator[int]:
    """Those of the process's control group and its ancestors: a container's, or a batch job's."""
    groups = root / "proc/self/cgroup"
    for line in groups.read_text().splitlines() if groups.exists() else ():
        _, controllers, name = line.split(":", 2)
        if controllers and "memory" not in controllers.split(","):
            continue
        file = "memory.limit_in_bytes" if controllers else "memory.max"
        group = PurePosixPath(name.lstrip("/"))
        for folder in group, *group.parents:
            try:
                yield int((root / "sys/fs/cgroup" / controllers / folder / file).read_text())
            except OSError, ValueError:
                continue  # The group is not visible from here, or its limit is "max".

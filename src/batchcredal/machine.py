"""How many cores and how much memory this process may use, which in a container is less than its host has."""

import ctypes
import math
import os
import sys
from collections.abc import Iterator
from contextlib import suppress
from pathlib import Path, PurePosixPath

_OWN_GROUPS = Path("/proc/self/cgroup")
_GROUPS = Path("/sys/fs/cgroup")

# What a run takes whatever its threads, what each thread adds for its chunks, and what DuckDB may add for each.
_BASE_BYTES = 300 * 10**6
_CHUNK_BYTES_PER_THREAD = 200 * 10**6
_DUCKDB_BYTES_PER_THREAD = 160 * 10**6
# With less, DuckDB cannot import a chunk of results.
_LEAST_DUCKDB_BYTES = 160 * 10**6


def default_threads() -> int:
    """One for each core that the process may use, as far as its memory allows."""
    cores = os.process_cpu_count() or 1
    fitting = (_memory_limit() - _BASE_BYTES) / (_CHUNK_BYTES_PER_THREAD + _DUCKDB_BYTES_PER_THREAD)
    return max(1, int(min(cores, fitting, *map(math.ceil, _cpu_quotas()))))


def default_duckdb_bytes(threads: int) -> int:
    """A share for each thread, and never less than two shares, within half of the process's memory."""
    wanted = _DUCKDB_BYTES_PER_THREAD * max(2, threads)
    return int(max(_LEAST_DUCKDB_BYTES, min(wanted, _memory_limit() / 2)))


def return_free_memory() -> None:
    """Hand back to the system what glibc's allocator holds free. Other allocators have no such call, and less need.

    Small arrays that outlive a chunk split the gaps that its large ones leave, and the heap then grows with each chunk.
    """
    if sys.platform == "linux" and (trim := getattr(ctypes.CDLL(None), "malloc_trim", None)):
        trim(0)


def _cpu_quotas() -> Iterator[float]:
    """In cores. Each of Linux's two versions of control groups has its own files, and its own word for no limit."""
    for group in _control_groups("cpu"):
        with suppress(OSError, ValueError):
            quota, period = (group / "cpu.max").read_text().split()
            yield int(quota) / int(period)
        with suppress(OSError, ValueError):
            if (microseconds := int((group / "cpu.cfs_quota_us").read_text())) > 0:
                yield microseconds / int((group / "cpu.cfs_period_us").read_text())


def _memory_limit() -> float:
    """In bytes, or infinity."""
    limit = math.inf
    for group in _control_groups("memory"):
        for name in ("memory.max", "memory.limit_in_bytes"):
            with suppress(OSError, ValueError):
                limit = min(limit, int((group / name).read_text()))
    return limit


def _control_groups(controller: str) -> Iterator[Path]:
    """The process's own group and all above it, since a pod or a systemd slice can set the limit as well."""
    try:
        memberships = _OWN_GROUPS.read_text().splitlines()
    except OSError:  # only Linux has control groups
        return
    for _, controllers, path in (line.split(":", 2) for line in memberships):
        if not controllers or controller in controllers.split(","):  # version 2 has one tree for all controllers
            own = PurePosixPath(path.lstrip("/"))
            tree = _GROUPS / controller if controllers else _GROUPS
            yield from (tree / group for group in (own, *own.parents))

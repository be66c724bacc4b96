"""The default threads and memory follow a container's limits, and files are written in an order that Windows takes."""

import os
from pathlib import Path

import pytest

from batchcredal import machine
from batchcredal.db.instance import one_value, start_duckdb
from batchcredal.job.settings import Runtime
from batchcredal.storage import atomic

GIB = 2**30
NO_LIMIT = str(2**63 - 4096)  # as version 1 of control groups says it


@pytest.fixture
def on_a_large_host(tmp_path, monkeypatch):
    """Takes what /proc/self/cgroup says, and the files under /sys/fs/cgroup."""

    def lay_out(memberships, files):
        for name, text in (files | ({"own": memberships} if memberships else {})).items():
            (tmp_path / name).parent.mkdir(parents=True, exist_ok=True)
            (tmp_path / name).write_text(f"{text}\n")

    monkeypatch.setattr(os, "process_cpu_count", lambda: 64)
    monkeypatch.setattr(machine, "_OWN_GROUPS", tmp_path / "own")
    monkeypatch.setattr(machine, "_GROUPS", tmp_path)
    return lay_out


@pytest.mark.parametrize(
    ("memberships", "files", "threads"),
    [
        (None, {}, 64),
        ("0::/", {"cpu.max": "max 100000", "memory.max": "max"}, 64),
        ("0::/", {"cpu.max": "200000 100000"}, 2),
        ("0::/", {"cpu.max": "25000 100000"}, 1),
        ("0::/pods/a/b", {"pods/a/b/cpu.max": "max 100000", "pods/a/cpu.max": "250000 100000"}, 3),
        ("0::/", {"memory.max": 2 * GIB}, 5),
        ("0::/", {"memory.max": GIB // 4}, 1),
        ("2:cpu,cpuacct:/docker/a", {"cpu/cpu.cfs_quota_us": 400000, "cpu/cpu.cfs_period_us": 100000}, 4),
        ("2:cpu:/\n3:memory:/", {"cpu/cpu.cfs_quota_us": -1, "memory/memory.limit_in_bytes": NO_LIMIT}, 64),
        ("3:memory:/job", {"memory/job/memory.limit_in_bytes": GIB}, 2),
    ],
)
def test_the_default_threads_follow_the_containers_limits(on_a_large_host, memberships, files, threads):
    on_a_large_host(memberships, files)
    assert Runtime().threads == threads


def test_duckdb_gets_at_most_half_of_the_containers_memory(on_a_large_host):
    on_a_large_host("0::/", {"memory.max": 2 * GIB})
    with start_duckdb(Runtime(threads=32)) as db, db.connect() as connection:
        assert one_value(connection, "SELECT current_setting('memory_limit')") == "1.0 GiB"


@pytest.mark.slow
def test_the_catalog_is_swapped_where_a_read_only_file_can_be_neither_flushed_nor_replaced(project, monkeypatch):
    def refusing_read_only(action, file_at_risk):
        def guarded(*paths):
            if any(path.is_file() and not path.stat().st_mode & 0o200 for path in map(Path, paths[file_at_risk])):
                raise PermissionError("Access is denied")
            return action(*paths)

        return guarded

    monkeypatch.setattr(atomic, "flush", refusing_read_only(atomic.flush, slice(None)))
    monkeypatch.setattr(Path, "replace", refusing_read_only(Path.replace, slice(1, 2)))
    project.store = "directory"
    project.run("a"), project.run("b")
    assert project.sql("SELECT count(*) FROM predictions") == [(600,)]
    assert not project.results.stat().st_mode & 0o222

"""The compiled walk's cache on disk. A small function stands in for the walk, which takes seconds to compile."""

import os
import random
import subprocess
import sys

import numba
import pytest
from projects import assert_matches_reference

from batchcredal.model.code_cache import compiled


def double(number):
    return 2 * number


def source_of_code(number=21):
    """Calls `double` as a new process would, checks its result, and says where its machine code came from."""
    dispatcher = compiled(double)
    assert dispatcher(number) == 2 * number
    return "cache" if dispatcher.stats.cache_hits else "compiler"


@pytest.fixture
def cache(tmp_path, monkeypatch):
    monkeypatch.setenv("NUMBA_CACHE_DIR", str(tmp_path / "cache"))
    monkeypatch.setattr(numba.config, "CACHE_DIR", str(tmp_path / "cache"))
    return tmp_path / "cache"


def rewritten(change):
    return lambda file: file.write_bytes(change(file.read_bytes()))


def with_a_hole(content):
    """In a data file the zeros land inside the machine code, so the file still unpickles."""
    start = len(content) // 8
    return content[:start] + bytes(start) + content[2 * start :]


def make_unreadable(file):
    """Nobody can open a link to itself, whereas permissions do not stop root."""
    file.unlink()
    file.symlink_to(file)


DAMAGE = {
    "empty": rewritten(lambda content: b""),
    "truncated": rewritten(lambda content: content[: len(content) // 2]),
    "garbage": rewritten(lambda content: random.Random(0).randbytes(len(content))),
    "a hole": rewritten(with_a_hole),
    "unreadable": make_unreadable,
    "deleted": os.unlink,
}


@pytest.mark.parametrize("suffix", ["nbi", "nbc"])
@pytest.mark.parametrize("damage", DAMAGE.values(), ids=DAMAGE)
def test_a_damaged_file_is_rebuilt(cache, damage, suffix):
    source_of_code()
    (file,) = cache.rglob(f"*.{suffix}")
    damage(file)
    assert [source_of_code(), source_of_code()] == ["compiler", "cache"]


def test_code_for_other_types_is_not_run(cache):
    source_of_code(21)
    source_of_code(0.25)
    for_integers, for_floats = sorted(cache.rglob("*.nbc"))
    for_floats.write_bytes(for_integers.read_bytes())
    assert [source_of_code(0.25), source_of_code(0.25), source_of_code(21)] == ["compiler", "cache", "cache"]


@pytest.mark.parametrize("room", [0, 2000], ids=["no room", "room for the index alone"])
@pytest.mark.parametrize("is_damaged", [False, True], ids=["new", "damaged"])
def test_a_full_disk_costs_only_the_compilation(cache, room, is_damaged):
    resource = pytest.importorskip("resource")
    if is_damaged:
        source_of_code()
        for file in cache.rglob("*.nb?"):
            DAMAGE["garbage"](file)
    limits = resource.getrlimit(resource.RLIMIT_FSIZE)
    resource.setrlimit(resource.RLIMIT_FSIZE, (room, limits[1]))
    try:
        while_full = [source_of_code(), source_of_code()]
    finally:
        resource.setrlimit(resource.RLIMIT_FSIZE, limits)
    assert [*while_full, source_of_code(), source_of_code()] == ["compiler", "compiler", "compiler", "cache"]


def test_a_folder_that_can_no_longer_be_written_costs_only_the_compilation(cache):
    dispatcher = compiled(double)
    (folder,) = cache.iterdir()
    folder.rmdir()
    folder.touch()
    assert dispatcher(21) == 42


def test_with_no_folder_to_cache_in_each_process_compiles_for_itself(cache):
    without_a_file = eval("lambda number: 2 * number")  # numba finds no folder for it, as when none is writable
    assert compiled(without_a_file)(21) == 42
    assert not cache.exists()


@pytest.mark.slow
def test_a_job_rebuilds_the_walks_damaged_cache_for_the_next_process(project, cache):
    job = project.job(credal={"discard": 0.2}, runtime={"trees": "compiled"})

    def cache_log():
        call = [sys.executable, "-m", "batchcredal", "run", job, "--force"]
        return subprocess.check_output(call, env=os.environ | {"NUMBA_DEBUG_CACHE": "1"}, text=True)

    cache_log()
    DAMAGE["a hole"](next(cache.rglob("walk.*.nbc")))
    assert "data saved" in cache_log()
    assert_matches_reference(project, 0.2)
    log = cache_log()
    assert ("data loaded" in log, "data saved" in log) == (True, False)

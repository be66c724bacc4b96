"""The cache of machine code on disk. A small loop stands in for the real ones."""

import logging
import os
import random
import subprocess
import sys

import numpy as np
import pytest
from projects import assert_matches_reference

from batchcredal.loops.cache import CacheEntry
from batchcredal.loops.calling import compiled


def multiply(numbers, factor):
    for index in range(len(numbers)):
        numbers[index] *= factor


@pytest.fixture
def cache(tmp_path, monkeypatch):
    monkeypatch.setenv("NUMBA_CACHE_DIR", str(tmp_path / "cache"))
    return tmp_path / "cache"


@pytest.fixture
def source_of_code(cache, caplog):
    """Calls `multiply` as a new process would, checks its result, and says where its machine code came from."""
    caplog.set_level(logging.DEBUG, "batchcredal.loops")

    def call(number=21):
        caplog.clear()
        numbers = np.array([number])
        compiled(multiply)(numbers, 2)
        assert numbers.tolist() == [2 * number]
        return "compiler" if "Compiling multiply." in caplog.messages else "cache"

    return call


def rewritten(change):
    return lambda file: file.write_bytes(change(file.read_bytes()))


def with_a_hole(content):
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


@pytest.mark.parametrize("damage", DAMAGE.values(), ids=DAMAGE)
def test_a_damaged_file_is_rebuilt(cache, source_of_code, damage):
    source_of_code()
    (file,) = cache.rglob("*.o")
    damage(file)
    assert [source_of_code(), source_of_code()] == ["compiler", "cache"]


def test_code_for_other_types_is_not_run(cache, source_of_code):
    source_of_code(21)
    (for_integers,) = cache.rglob("*.o")
    source_of_code(0.25)
    (for_floats,) = set(cache.rglob("*.o")) - {for_integers}
    for_floats.write_bytes(for_integers.read_bytes())
    assert [source_of_code(0.25), source_of_code(0.25), source_of_code(21)] == ["compiler", "cache", "cache"]


def test_code_of_another_release_is_not_run(cache, tmp_path):
    module = tmp_path / "module.py"
    module.write_text("one release")
    CacheEntry(module, "loop", "variant", [module]).write(b"code")
    assert CacheEntry(module, "loop", "variant", [module]).read() == b"code"
    module.write_text("the next release")
    assert CacheEntry(module, "loop", "variant", [module]).read() is None


@pytest.mark.parametrize("room", [0, 200], ids=["no room", "room for a part"])
def test_a_full_disk_costs_only_the_compilation(source_of_code, room):
    resource = pytest.importorskip("resource")
    limits = resource.getrlimit(resource.RLIMIT_FSIZE)
    resource.setrlimit(resource.RLIMIT_FSIZE, (room, limits[1]))
    try:
        while_full = [source_of_code(), source_of_code()]
    finally:
        resource.setrlimit(resource.RLIMIT_FSIZE, limits)
    assert [*while_full, source_of_code(), source_of_code()] == ["compiler", "compiler", "compiler", "cache"]


def test_with_no_folder_to_cache_in_each_process_compiles_for_itself(cache, source_of_code):
    cache.touch()  # Nobody can make a folder inside a file, whereas permissions do not stop root.
    assert [source_of_code(), source_of_code()] == ["compiler", "compiler"]


@pytest.mark.skipif(sys.platform != "linux", reason="Other systems keep the user's cache elsewhere.")
def test_an_install_that_cannot_be_written_caches_in_the_users_folder(tmp_path, monkeypatch):
    monkeypatch.delenv("NUMBA_CACHE_DIR", raising=False)
    monkeypatch.setenv("XDG_CACHE_HOME", str(tmp_path / "user"))
    (tmp_path / "__pycache__").touch()
    entry = CacheEntry(tmp_path / "module.py", "loop", "variant", [])
    entry.write(b"code")
    assert (entry.read(), len(list((tmp_path / "user" / "batchcredal").iterdir()))) == (b"code", 1)


def test_an_array_with_gaps_is_refused():
    with pytest.raises(TypeError, match="C-contiguous"):
        compiled(multiply)(np.arange(4)[::2], 2)


@pytest.mark.slow
def test_a_job_rebuilds_a_damaged_cache_and_the_next_process_needs_no_numba(project, cache):
    job = project.job(credal={"discard": 0.2}, runtime={"trees": "compiled"})

    def imports_numba():
        program = "import sys, batchcredal; batchcredal.run_job(sys.argv[1], force=True); print('numba' in sys.modules)"
        return subprocess.check_output([sys.executable, "-c", program, job], text=True).strip() == "True"

    assert imports_numba()
    DAMAGE["a hole"](next(cache.rglob("walk.*.o")))
    assert [imports_numba(), imports_numba()] == [True, False]
    assert_matches_reference(project, 0.2)

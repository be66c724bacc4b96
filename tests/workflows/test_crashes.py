"""Kills, full disks, broken sources and runs that meet. `KILLS=100 make test` is the long version."""

import os
import random
import resource
import shutil
import signal
import subprocess
import sys
import time
from contextlib import contextmanager
from pathlib import Path

import polars as pl
import pytest
import s3_server
from projects import LABELS, answer, command

import batchcredal

pytestmark = [pytest.mark.all_stores, pytest.mark.slow]

KILLS = int(os.environ.get("KILLS", "6"))
IN_STEPS = {"chunk_rows": 40, "checkpoint_every": 0}
CHANGED = {"runtime": IN_STEPS, "labels": LABELS, "source": {"segments": ["region"]}, "checks": {"max_rejected": 0.1}}

# It says when its imports are done, so that a kill falls within the run. With `pause`, it stops after some chunks.
RUNNER = """if True:
    import sys, batchcredal.workflows.run as run
    job, partition, pause = sys.argv[1:]
    print(flush=True)
    def progress(rows, _):
        if rows == int(pause):
            print(flush=True)
            sys.stdin.readline()
    run.run_job(job, partition or None, progress=progress)
    print(flush=True)"""


@contextmanager
def running(job, partition="", pause=0):
    call = [sys.executable, "-c", RUNNER, job, partition, str(pause)]
    with subprocess.Popen(call, stdin=subprocess.PIPE, stdout=subprocess.PIPE) as run:
        try:
            for _ in range(2 if pause else 1):
                assert run.stdout.readline() == b"\n"
            yield run
        finally:
            run.kill()


class Night:
    """A run that changes the rows, the layout and the calibration, on a store with an earlier run or with none."""

    def __init__(self, project):
        self.project, self.folder = project, project.folder
        project.run(conformal={"coverage": 0.8})
        self.before = project.contents()
        self._saved = shutil.copytree(self.folder, self.folder / "saved", ignore=shutil.ignore_patterns("saved"))
        self._saved_on_s3 = s3_server.download(project.url) if project.store == "s3" else {}
        project.write_source(project.source[20:].with_columns(pl.col("age").replace(0.0, float("inf"))))
        with running(project.job(**CHANGED)) as run:
            started = time.monotonic()
            assert run.stdout.readline() == b"\n"
            self.seconds = time.monotonic() - started
        self.after = project.contents()
        assert self.after["rejects"] and self.after["predictions"] != self.before["predictions"]

    def reset(self, has_earlier_run):
        for place in [*self.folder.glob("scores*"), *self.folder.glob(".scores*")]:
            shutil.rmtree(place) if place.is_dir() else place.unlink()
        for place in self._saved.glob("scores*") if has_earlier_run else []:
            (shutil.copytree if place.is_dir() else shutil.copy)(place, self.folder / place.name)
        if self.project.store == "s3":
            shutil.rmtree(self.project.cache)
            s3_server.restore(self.project.url, self._saved_on_s3 if has_earlier_run else {})
        self._has_earlier_run = has_earlier_run

    def assert_whole_then_recovers(self):
        project = self.project
        is_readable = project.results.exists() and project.sql("FROM duckdb_views() WHERE view_name = 'predictions'")
        if self._has_earlier_run:
            assert project.contents() in (self.before, self.after)
        elif is_readable:
            assert project.contents() == self.after or not any(project.contents().values())
        project.run(**CHANGED)
        assert project.contents() == self.after
        statuses = project.table("FROM runs")["status"].to_list()
        assert (statuses.count("finished"), statuses.count("running")) == (1 + self._has_earlier_run, 0)
        assert project.sql("SELECT count(DISTINCT run_id) FROM prediction_history") == [(1 + self._has_earlier_run,)]
        runs = {name.split("/")[1] for name in project.stored_files() if name.startswith("predictions/")}
        assert len(runs) <= 1 + self._has_earlier_run
        assert not project.leftovers()
        return statuses


def test_a_kill_at_any_moment_shows_no_part_of_a_run_and_the_retry_equals_an_undisturbed_one(project):
    night, rng, crashes = Night(project), random.Random(0), 0
    moments = [(kill + rng.random()) / KILLS for kill in range(KILLS)]
    # Where the machine's load has changed since the run was timed, those may all miss its middle.
    spare_moments = [2 ** rng.uniform(-3, 2) for _ in range(40)]
    for kill, moment in enumerate(moments + spare_moments):
        if crashes and kill >= KILLS:
            break
        night.reset(has_earlier_run=kill % 3 > 0)
        with running(project.job(**CHANGED)):
            time.sleep(night.seconds * moment)
        crashes += "crashed" in night.assert_whole_then_recovers()
    print(f"{crashes} kills fell between the record of the attempt and its commit")
    assert crashes


@pytest.mark.both_stores
@pytest.mark.parametrize("kilobytes", [2, 8, 300])
def test_a_limit_on_the_size_of_files_exits_75_and_loses_nothing(project, kilobytes):
    night = Night(project)
    night.reset(has_earlier_run=kilobytes != 8)
    limit = (kilobytes * 1024,) * 2
    failed = subprocess.run(
        [sys.executable, "-B", "-m", "batchcredal", "run", project.job(**CHANGED)],
        preexec_fn=lambda: resource.setrlimit(resource.RLIMIT_FSIZE, limit),
        capture_output=True,
        text=True,
    )
    assert failed.returncode in (0, 75), failed.stderr
    assert failed.returncode == 75 or kilobytes == 300
    night.assert_whole_then_recovers()


@pytest.mark.both_stores
def test_a_disk_that_is_really_full_exits_75_and_loses_nothing(project, request):
    """It runs itself again in a mount namespace of its own, where it can have a small disk."""
    if "SMALL_DISK" not in os.environ:
        in_namespace = ["unshare", "--map-root-user", "--mount"]
        mount = [*in_namespace, "sh", "-c", 'mount -t tmpfs -o size=24m small "$SMALL_DISK" && exec "$@"', "sh"]
        environment = os.environ | {"SMALL_DISK": str(project.folder)}
        if not shutil.which("unshare") or subprocess.run([*mount, "true"], env=environment).returncode:
            pytest.skip("this machine does not let a process mount a file system of its own")
        again = [sys.executable, "-m", "pytest", "-q", "-p", "no:cacheprovider", request.node.nodeid]
        subprocess.run([*mount, *again], env=environment, cwd=request.config.rootpath, check=True)
        return
    project = project.copy_to(Path(os.environ["SMALL_DISK"]), project.store)
    night, ballast, codes = Night(project), project.folder / "ballast", []
    for step in range(KILLS):
        night.reset(has_earlier_run=step % 3 > 0)
        job, free_bytes = project.job(**CHANGED), int(4096 * 1000 ** (step / (KILLS - 1)))
        ballast.write_bytes(bytes(shutil.disk_usage(project.folder).free - free_bytes))
        codes.append(command("run", job).exit_code)
        ballast.unlink()
        night.assert_whole_then_recovers()
    assert (codes[0], set(codes) - {0}) == (75, {75})


@pytest.mark.both_stores
def test_a_source_that_breaks_in_mid_stream_publishes_nothing(project):
    night, file = Night(project), project.folder / "customers.parquet"
    night.reset(has_earlier_run=True)
    rows = pl.read_parquet(file)
    copies = [rows.with_columns(pl.col("customer_id") + 1000 * copy) for copy in range(1500)]
    pl.concat(copies).write_parquet(file, row_group_size=4096)
    with file.open("r+b") as torn:
        torn.seek(file.stat().st_size * 2 // 3)
        torn.write(b"\xff" * 20_000)
    chunks = []
    with pytest.raises(batchcredal.DataError, match="Cannot read"):
        project.run(
            **CHANGED | {"runtime": IN_STEPS | {"chunk_rows": 16384, "threads": 1}},
            progress=lambda *_: chunks.append(1),
        )
    assert chunks
    project.write_source(rows)
    assert night.assert_whole_then_recovers().count("refused") == 1


def test_a_file_that_is_replaced_during_the_run_is_not_published(project):
    def replace(*_):
        project.source.write_parquet(project.folder / "new.parquet")
        (project.folder / "new.parquet").replace(project.folder / "customers.parquet")

    with pytest.raises(batchcredal.TryLaterError, match="changed while it was read"):
        project.run(progress=replace)
    assert project.sql("SELECT count(*) FROM predictions") == [(0,)]


@pytest.mark.both_stores
@pytest.mark.parametrize(
    ("change", "rows_resumed"),
    [("nothing", 120), ("chunks", 120), ("later rows", 120), ("earlier rows", 0), ("settings", 0), ("parts", 0)],
)
def test_a_retry_carries_on_from_the_checkpoint_only_where_it_still_holds(project, change, rows_resumed):
    project.write_source(rows := project.source.with_columns(pl.col("age").replace(0.0, float("inf"))))
    with running(project.job(**CHANGED), pause=120):
        assert [run["status"] for run in answer("status", project.job())["running"]] == ["running"]
    assert [run["status"] for run in answer("status", project.job())["failing"]] == ["crashed"]
    settings = CHANGED | {"chunks": {"runtime": {"chunk_rows": 70}}, "settings": {"credal": {"discard": 0.1}}}.get(
        change, {}
    )
    if change.endswith("rows"):
        project.write_source(rows[:-1] if change == "later rows" else rows[1:])
    elif change == "parts":
        min((project.cache if project.store == "s3" else project.folder).glob("**/parts/predictions-*")).unlink()
    project.run(**settings)
    assert project.sql("SELECT status, rows_resumed FROM runs ORDER BY run_id") == [
        ("crashed", None),
        ("finished", rows_resumed),
    ]
    resumed = project.contents()
    project.run(force=True, **settings)
    assert resumed == project.contents()


def test_a_run_of_another_partition_marks_a_killed_one_and_removes_its_files(project):
    with running(project.job(runtime={"chunk_rows": 40}), "a", pause=120):
        pass
    assert project.leftovers()
    project.run("b")
    assert project.sql("SELECT partition_id, status FROM runs ORDER BY 1") == [("a", "crashed"), ("b", "finished")]
    assert not project.leftovers()


def test_a_second_run_of_a_partition_names_the_first_and_other_partitions_go_ahead(project):
    job = project.job(runtime={"chunk_rows": 40, "lock_wait": 0.2})
    with running(job, "a", pause=120) as first:
        second = command("run", job, "--partition", "a")
        assert (second.exit_code, f"PID {first.pid}" in second.stderr) == (75, True)
        assert command("run", job, "--partition", "b").exit_code == 0
        first.communicate(b"\n")
    assert project.sql("SELECT partition_id, status, is_current FROM runs ORDER BY 1") == [
        ("a", "finished", True),
        ("b", "finished", True),
    ]


@pytest.mark.both_stores
def test_many_runs_at_once_score_each_partition_once(project):
    call = [sys.executable, "-m", "batchcredal", "run", project.job(), "--partition"]
    runs = [subprocess.Popen([*call, partition], stdout=subprocess.DEVNULL) for partition in "aabbc"]
    assert [run.wait() for run in runs] == [0] * 5
    counts = project.sql("SELECT partition_id, count(*) FROM prediction_history GROUP BY 1 ORDER BY 1")
    assert counts == [("a", 300), ("b", 300), ("c", 300)]
    assert project.sql("SELECT count(*) FROM runs") == [(3,)]


@pytest.mark.both_stores
def test_a_signal_does_not_wait_for_a_slow_chunk(project):
    """The chunk alone would outlast the time that the run is given to stop."""
    noise = pl.DataFrame({"copy": range(3000)}).with_columns(noise=pl.col("copy") / 3000)
    project.write_source(project.source.join(noise, how="cross").with_columns(pl.col("age") + pl.col("noise")))
    # Under a randomised score, rows with the same vote are not decided together.
    slow = {"credal": {"distance": "minkowski:7"}, "conformal": {"score": "aps"}}
    job = project.job(source={"key": None}, runtime={"chunk_rows": 900_000}, **slow)
    with subprocess.Popen([sys.executable, "-m", "batchcredal", "run", job], stderr=subprocess.PIPE, text=True) as run:
        try:
            assert "Calibrating" in run.stderr.readline()
            while run.poll() is None and not (project.folder / project.results).exists():
                time.sleep(0.1)
            time.sleep(2)
            run.send_signal(signal.SIGTERM)
            assert run.wait(20) == 130
        finally:
            run.kill()
    assert project.sql("SELECT status FROM runs") == [("stopped",)]
    assert not project.leftovers()

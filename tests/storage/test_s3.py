"""What is particular to S3: sources and models there, commits with no rename, leases, and credentials."""

import gzip
import io
import os
import signal
import subprocess
import sys
import time
from contextlib import contextmanager

import joblib
import numpy as np
import polars as pl
import pytest
import s3_server
from polars.testing import assert_frame_equal
from projects import FEATURES, LABELS, answer, command

import batchcredal
from batchcredal.executors import local
from batchcredal.hashing import short_hash
from batchcredal.sources.fingerprints import FileStamp
from batchcredal.storage.atomic import place_files
from batchcredal.storage.paths import path_of
from batchcredal.storage.s3.bucket import Bucket
from batchcredal.store.directory.manifests import Commits

SHORT_LEASE = {"lock_lease": 1}

# It stops itself once the run's files are on S3, just before it would write the manifest that names them.
STOPS_BEFORE_COMMIT = """if True:
    import os, signal, sys
    from batchcredal.cli.main import main
    from batchcredal.store.directory import manifests
    create_file, commits = manifests.create_file, []
    def create_late(*arguments):
        commits.append(1)
        if len(commits) == 2:
            print(flush=True)
            os.kill(os.getpid(), signal.SIGSTOP)
        return create_file(*arguments)
    manifests.create_file = create_late
    main()"""


pytestmark = pytest.mark.slow


@pytest.fixture
def store():
    return "s3"


def as_parquet(table):
    table.write_parquet(buffer := io.BytesIO())
    return buffer.getvalue()


def on_another_machine(project, name, *call, **options):
    """It shares nothing with this one but S3 and the job's files."""
    environment = os.environ | {"XDG_CACHE_HOME": str(project.folder / name)} | options.pop("env", {})
    return subprocess.Popen([sys.executable, *map(str, call)], env=environment, text=True, **options)


@contextmanager
def stopped_before_commit(project, job):
    pipes = {"stdout": subprocess.PIPE, "stderr": subprocess.PIPE}
    with on_another_machine(project, "other", "-c", STOPS_BEFORE_COMMIT, "run", job, **pipes) as run:
        try:
            assert run.stdout.readline() == "\n"
            yield run
        finally:
            run.kill()


def assert_holds_only_named_files(project):
    named = Commits(path_of(f"{project.url}/scores")).latest().paths_beyond(None)
    assert {name for name in project.stored_files() if name.endswith(".parquet")} == set(named)
    assert not project.leftovers()


def test_a_job_with_everything_on_s3_gives_a_local_jobs_tables(project, template, tmp_path_factory):
    local = template.copy_to(tmp_path_factory.mktemp("local"), "directory")
    local.write_night("a", local.source), local.write_night("b", local.source[:250])
    nights = {"path": "features/day={partition}/*.parquet", "keep": ["day"]}
    labels = LABELS | {"timeless": True}
    assert command("run", local.job(source=nights, labels=labels), "--pending").exit_code == 0

    files = {file.relative_to(local.folder).as_posix(): file.read_bytes() for file in local.folder.glob("features/*/*")}
    files["outcomes.csv.gz"] = gzip.compress(local.source["customer_id", "outcome"].write_csv().encode())
    files |= {"it's [held] #1 100%.parquet": as_parquet(local.holdout), "features/_temporary/day=c/x.parquet": b""}
    s3_server.upload(project.url, files)
    joblib.dump(project.forest, project.folder / "forest.joblib")
    s3_server.upload(project.url, {"sample.parquet": as_parquet(project.holdout[FEATURES])})
    export = ["export", project.folder / "forest.joblib", "--sample", f"{project.url}/sample.parquet"]
    assert [command(*export, "-o", f"{project.url}/model").exit_code for _ in range(2)] == [0, 2]
    job = project.job(
        model=f"{project.url}/model",
        source=nights | {"path": f"{project.url}/{nights['path']}"},
        calibration={"path": f"{project.url}/it's [held] #1 100%.parquet"},
        labels=labels | {"path": f"{project.url}/outcomes.csv.gz"},
    )
    assert command("check", job).exit_code == 0
    assert command("run", job, "--pending").exit_code == 0
    assert project.contents() == local.contents()
    assert command("run", job, "--pending").stdout == "No partition is new or has changed.\n"
    assert command("run", job, "--partition", "c").exit_code == 75
    assert command("explain", job, "--key", "801", "--partition", "b").exit_code == 0
    assert all(file["path"].startswith(f"{project.url}/scores/predictions/") for file in answer("files", job))
    assert batchcredal.Scorer.from_model(f"{project.url}/model", discard=0).classes == project.forest.classes_.tolist()


@pytest.mark.parametrize("path", ["rows", "rows/", "rows/**/*.parquet", "r*s/?/[ab].parquet", "**/1/*"])
def test_a_folder_or_a_glob_means_the_same_files_as_on_a_disk(project, path):
    names = ["rows/1/a.parquet", "rows/1/b.parquet", "rows/2/a.parquet", "rows/_tmp/a.parquet", "rows2/1/c.parquet"]
    for number, name in enumerate(names):
        (project.folder / "in" / name).parent.mkdir(parents=True, exist_ok=True)
        project.source[: 2**number].write_parquet(project.folder / "in" / name)
    s3_server.upload(f"{project.url}/in", {name: (project.folder / "in" / name).read_bytes() for name in names})
    jobs = (project.job(source={"path": f"{start}/{path}", "key": None}) for start in ("in", f"{project.url}/in"))
    here, there = (answer("check", job)["source_rows"] for job in jobs)
    assert here == there


@pytest.mark.skipif(bool(s3_server.OUTSIDE_SERVER), reason="A server with real folders cannot hold such keys.")
@pytest.mark.parametrize("odd_key", ["rows//b.parquet", "rows/./b.parquet", "rows/x//b.parquet"])
def test_folder_marks_are_passed_over_and_a_key_that_is_no_path_is_refused(project, odd_key):
    marks = dict.fromkeys(["rows", "rows/", "rows/x/", "rows/z=1_$folder$"], b"")
    s3_server.upload(project.url, marks | {"rows/a.parquet": as_parquet(project.source)})
    job = project.job(source={"path": f"{project.url}/rows"})
    assert answer("check", job)["source_rows"] == 300
    s3_server.upload(project.url, {odd_key: as_parquet(project.source)})
    refused = command("check", job)
    assert (refused.exit_code, "no path" in refused.stderr) == (3, True)


def test_a_large_file_that_several_threads_read_at_once_keeps_its_values(project):
    rng = np.random.default_rng(0)
    rows = project.source.sample(60_000, with_replacement=True, seed=0).with_columns(customer_id=pl.int_range(60_000))
    rows = rows.with_columns(**{f"noise {number}": rng.random(len(rows)) for number in range(40)})
    rows.write_parquet(buffer := io.BytesIO(), compression="uncompressed")
    s3_server.upload(project.url, {"large.parquet": buffer.getvalue()})
    kept = [name for name in rows.columns if "noise" in name]
    project.run(source={"path": f"{project.url}/large.parquet", "keep": kept}, output={"vertices": "none"})
    stored = pl.concat(map(pl.read_parquet, s3_server.download(f"{project.url}/scores/predictions").values()))
    assert_frame_equal(stored.sort("customer_id")[kept], rows[kept], check_exact=True)


def test_a_listing_of_more_than_a_thousand_files_is_read_whole(project):
    row = as_parquet(project.source[:1])
    s3_server.upload(project.url, {f"rows/{number}.parquet": row for number in range(1005)})
    job = project.job(source={"path": f"{project.url}/rows", "key": None})
    assert answer("check", job, "--rows", "5")["source_rows"] == 1005


def test_the_latest_of_more_than_a_thousand_manifests_is_found(project):
    project.run()
    latest, folder = (
        Commits(path_of(f"{project.url}/scores")).latest(),
        f"{project.url}/scores/_batchcredal/manifests",
    )
    copies = (latest.model_copy(update={"number": number}) for number in range(latest.number + 1, 1010))
    s3_server.upload(folder, {f"{copy.number:012}.json": copy.model_dump_json() for copy in copies})
    project.write_source(project.source[:10])
    project.run()
    assert (max(s3_server.keys(folder)), len(project.predictions())) == (f"{1011:012}.json", 10)


def test_a_kill_between_the_data_and_the_commit_shows_nothing_and_another_machine_clears_up(project):
    project.run()
    before = project.contents()
    project.write_source(project.source[:100])
    with stopped_before_commit(project, job := project.job(runtime={"lock_lease": 4})):
        assert [name for name in project.stored_files() if name.startswith("predictions/run_id=2/")]
        assert [run["run_id"] for run in answer("status", job)["running"]] == [2]
    assert project.contents() == before
    assert project.run(runtime={"reader_grace": 0}).run_id == 3
    assert project.sql("SELECT list(status ORDER BY run_id) FROM runs") == [(["finished", "crashed", "finished"],)]
    assert len(project.predictions()) == 100
    assert_holds_only_named_files(project)


@pytest.mark.parametrize("grace", [3600, 0], ids=["its number is taken", "its number has expired"])
def test_a_writer_that_wakes_after_its_lease_has_passed_on_commits_nothing(project, grace):
    with stopped_before_commit(project, project.job(runtime=SHORT_LEASE, credal={"discard": 0})) as sleeper:
        project.run(runtime={"reader_grace": grace})
        after = project.contents()
        sleeper.send_signal(signal.SIGCONT)
        assert (sleeper.wait(), "Another process has just committed" in sleeper.stderr.read()) == (75, True)
    assert project.contents() == after
    assert project.run(runtime={"reader_grace": 0}).skipped
    assert project.sql("SELECT list(status ORDER BY run_id) FROM runs") == [(["crashed", "finished"],)]
    assert_holds_only_named_files(project)


def test_writers_on_several_machines_at_once_score_each_partition_once(project):
    call = ["-m", "batchcredal", "run", project.job(runtime={"lock_wait": 120}), "--partition"]
    runs = [on_another_machine(project, str(n), *call, name, stdout=subprocess.DEVNULL) for n, name in enumerate("aab")]
    assert [run.wait() for run in runs] == [0] * 3
    counts = project.sql("SELECT partition_id, count(*) FROM prediction_history GROUP BY 1 ORDER BY 1")
    assert (counts, project.sql("SELECT count(*) FROM runs")) == ([("a", 300), ("b", 300)], [(2,)])


def test_a_lease_is_kept_for_as_long_as_its_holder_lives(project):
    job, codes = project.job(runtime={"lock_lease": 3, "lock_wait": 0}), []

    def meanwhile(*_):
        time.sleep(4.5)
        with on_another_machine(project, "other", "-m", "batchcredal", "run", job, stderr=subprocess.PIPE) as other:
            codes.append((f"PID {os.getpid()}" in other.stderr.read(), other.wait()))

    batchcredal.run_job(job, progress=meanwhile)
    assert codes == [(True, 75)]


def test_a_file_too_large_for_one_request_goes_up_in_parts(project, monkeypatch):
    monkeypatch.setattr("batchcredal.storage.s3.bucket._MOST_IN_ONE_REQUEST", 2**20)
    (file := project.folder / "large").write_bytes(content := np.random.default_rng(0).bytes(9 * 2**20))
    place_files(path_of(project.url), {"large": file})
    assert s3_server.download(project.url) == {"large": content}
    assert s3_server.keys(project.url)["large"].endswith('-2"')


def test_a_write_whose_answer_was_lost_counts_as_made(project, monkeypatch):
    put = Bucket._put
    monkeypatch.setattr(Bucket, "_put", lambda *arguments, **given: [put(*arguments, **given) for _ in range(2)][-1])
    project.run()
    assert project.sql("SELECT status, rows_scored FROM runs") == [("finished", 300)]


def test_a_source_that_is_replaced_during_the_run_is_not_published(project):
    s3_server.upload(project.url, {"rows/a.parquet": as_parquet(project.source)})
    with pytest.raises(batchcredal.TryLaterError, match="changed while it was read"):
        project.run(
            source={"path": f"{project.url}/rows"},
            progress=lambda *_: s3_server.upload(project.url, {"rows/a.parquet": as_parquet(project.source[1:])}),
        )


def test_a_source_that_vanishes_before_it_is_read_is_worth_a_retry(project, monkeypatch):
    s3_server.upload(folder := f"{project.url}/rows", {"a.parquet": as_parquet(project.source)})
    score_source = local.score_source
    monkeypatch.setattr(local, "score_source", lambda *given: s3_server.restore(folder, {}) or score_source(*given))
    with pytest.raises(batchcredal.TryLaterError, match=r"a\.parquet changed while it was read"):
        project.run(source={"path": folder})


def test_credentials_reach_no_file_message_or_page(project, caplog, monkeypatch):
    caplog.set_level("DEBUG", "batchcredal")
    job = project.job(labels=LABELS)
    calls = [["run", job, "--json"], ["status", job], ["report", job, "-o", project.folder / "report.html"]]
    said = [command(*call).output for call in calls]
    said += [str(project.sql("FROM runs")), (project.folder / "report.html").read_text(), caplog.text]
    url = f"s3://{s3_server.ACCESS_KEY}:{s3_server.SECRET_KEY}/x@{s3_server.BUCKET}/rows"
    with_options = f"{project.url}/scores?secret_key={s3_server.SECRET_KEY}"
    for changes in [{"source": {"path": url}}, {"model": url}, {"output": {"directory": with_options}}]:
        said.append((refused := command("run", project.job(**changes))).output)
        assert (refused.exit_code, "Give those in the environment" in refused.stderr) == (2, True)
    said.append(command("train", url, "--label", "outcome", "-o", project.folder / "trained").output)
    broken = {"env": {"AWS_SESSION_TOKEN": f"{s3_server.TOKEN}\nmore"}, "stderr": subprocess.PIPE}
    with on_another_machine(project, "other", "-m", "batchcredal", "status", project.job(), **broken) as run:
        said.append(run.stderr.read())
    assert run.returncode in (2, 75)
    endpoint = os.environ["AWS_ENDPOINT_URL"].replace("//", f"//127.0.0.1:{s3_server.SECRET_KEY}@")
    monkeypatch.setenv("AWS_ENDPOINT_URL", endpoint)
    said.append(command("status", project.job()).output)
    assert "endpoint has credentials" in said[-1]
    everything = "".join(said).encode() + b"".join(s3_server.download(project.url).values())
    assert not [
        own for own in (s3_server.ACCESS_KEY, s3_server.SECRET_KEY, s3_server.TOKEN) if own.encode() in everything
    ]


@pytest.mark.parametrize(
    ("changes", "message"),
    [
        ({"output": {"directory": "s3://no-such-bucket/scores"}}, "There is no bucket"),
        ({"output": {"directory": None, "database": "s3://warehouse/scores.duckdb"}}, "on this machine"),
        ({"source": {"path": None, "database": "s3://warehouse/wh.duckdb", "table": "t"}}, "on this machine"),
        ({"source": {"path": "s3://{partition}/rows"}}, "s3://BUCKET/KEY"),
        ({"source": {"path": "s3://warehouse"}}, "would become part of"),
        ({"source": {"path": "s3://."}}, "s3://BUCKET/KEY"),
        ({"output": {"directory": "s3:/warehouse/scores"}}, "s3://BUCKET/KEY"),
        ({"model": "s3://warehouse/no-model"}, "is not a model directory"),
    ],
)
def test_a_url_that_cannot_work_is_refused(project, changes, message):
    with pytest.raises(batchcredal.UsageError, match=message):
        project.run(**changes)


def test_a_url_is_never_taken_for_a_local_folder(project, monkeypatch):
    monkeypatch.chdir(project.folder)
    result = command("train", "holdout.parquet", "--label", "outcome", "-o", f"{project.url}/trained")
    assert (result.exit_code, (project.folder / "s3:").exists()) == (2, False)


def test_a_stamp_without_etags_still_proves_a_file_unchanged(project, monkeypatch):
    s3_server.upload(project.url, {"a.parquet": as_parquet(project.source)})
    file = path_of(f"{project.url}/a.parquet")
    status = file.stat()
    monkeypatch.setattr("time.time_ns", lambda: status.st_ctime_ns + 10**10)
    stamp = FileStamp([file], project.folder)
    stored = [short_hash([(str(file), (size, status.st_mtime_ns, status.st_ctime_ns))]) for size in (status.st_size, 1)]
    assert list(map(stamp.proves, stored)) == [True, False]

"""Jobs on a real Spark cluster, with two executors of their own on loopback, against the local engine."""

import logging
import os
import re
import shutil
import signal
import subprocess
import sys
from contextlib import suppress
from datetime import date, datetime
from decimal import Decimal
from pathlib import Path

import lakes
import numpy as np
import polars as pl
import pyarrow as pa
import pyarrow.parquet as pq
import pyspark
import pytest
import s3_server
from docstring_examples import assert_examples_run
from polars.testing import assert_frame_equal
from projects import LABELS, RESULT_TABLES, answer, command
from targets import PostgresSchema

import batchcredal
from batchcredal.executors.spark.session import spark_session
from batchcredal.monitoring import outcome_counts
from batchcredal.sources.table import Selection
from batchcredal.store.directory.store import DirectoryStore

pytestmark = [
    pytest.mark.skipif(not (shutil.which("java") or "JAVA_HOME" in os.environ), reason="Spark needs Java 17"),
    pytest.mark.xdist_group("spark"),  # one cluster for them all
]

MASTER = "local-cluster[2,1,2048]"
ON_SPARK = {"spark_master": MASTER, "chunk_rows": 64}
SOME_REJECTS = {"max_rejected": 0.1}


@pytest.fixture
def store():
    return "directory"


@pytest.fixture(scope="module")
def spark(s3):
    """The executors find S3 in the environment that they inherit."""
    with spark_session(MASTER, "tests") as session:
        yield session


@pytest.fixture
def twin(project, template, tmp_path_factory, spark):
    """Makes a copy of the project as it stands, for the local engine."""

    def copy():
        other = template.copy_to(tmp_path_factory.mktemp("twin"), "directory")
        shutil.copytree(project.folder, other.folder, dirs_exist_ok=True, ignore=shutil.ignore_patterns("scores"))
        return other

    return copy


def in_groups(table, file, rows=50):
    file.parent.mkdir(parents=True, exist_ok=True)
    pq.write_table(table.to_arrow() if isinstance(table, pl.DataFrame) else table, file, row_group_size=rows)


def assert_same_results(project, other):
    for table in [*RESULT_TABLES, "evaluations"]:
        query = f"SELECT COLUMNS(lambda name: name <> 'run_id' AND name NOT LIKE '%ed_at') FROM {table} ORDER BY ALL"
        assert_frame_equal(project.table(query), other.table(query), rel_tol=1e-12, abs_tol=0)
    facts = "SELECT rows_read, rows_rejected, input_fingerprint, discard FROM runs WHERE is_current"
    assert project.sql(facts) == other.sql(facts)
    assert not project.leftovers()


def test_tables_that_the_driver_copies_give_the_local_engines_results(project, twin, warehouse):
    database = lakes.Postgres(warehouse)
    database.write("outcomes", project.source["customer_id", "outcome"])
    labels = LABELS | database.query("SELECT customer_id::numeric, outcome FROM outcomes")
    job = {"source": lakes.Delta(project.folder).write("features", project.source), "labels": labels}
    (local := twin()).run(**job)
    project.run(**job, runtime=ON_SPARK)
    assert_same_results(project, local)
    assert project.sql("SELECT versions->>'spark', rows_labelled FROM runs, evaluations") == [
        (pyspark.__version__, 300)
    ]


@pytest.mark.parametrize("store", ["directory", "s3"])
def test_every_table_equals_the_local_engines_and_no_row_passes_through_the_driver(project, twin, monkeypatch):
    rows = pl.concat([project.source, project.holdout[:9]]).sample(fraction=1, shuffle=True, seed=0)
    in_groups(rows.with_columns(pl.col("age").replace(0.0, float("inf"))), project.folder / "customers.parquet")
    labels = rows["customer_id", "outcome"][20:]
    faulty = pl.concat(
        [labels[:12].with_columns(outcome=pl.lit("stays")), rows[:3].select("customer_id", outcome=pl.lit("quits"))]
    )
    in_groups(pl.concat([labels, faulty]), project.folder / "outcomes.parquet")
    job = {"labels": LABELS | {"timeless": True}, "checks": SOME_REJECTS, "source": {"segments": ["region"]}}
    job["credal"] = {"costs": {"leaves": {"stays": 4}}}
    (local := twin()).run("a", **job)
    assert all(local.sql("SELECT rows_conflicting, rows_unknown, rows_in_calibration FROM evaluations")[0])

    def only_calibration_rows(read):
        return lambda self, *a, **k: read(self, *a, **k) if self.table.name == "holdout.parquet" else 1 / 0

    for name in ("chunks", "fingerprint"):
        monkeypatch.setattr(Selection, name, only_calibration_rows(getattr(Selection, name)))
    monkeypatch.delattr(outcome_counts.OutcomeCounter, "with_labels")
    monkeypatch.delattr("batchcredal.executors.local.check_key")
    monkeypatch.delattr("batchcredal.monitoring.label_table.LabelTable.survey")
    project.run("a", runtime=ON_SPARK, **job)
    assert_same_results(project, local)
    assert len(answer("files", project.folder / "job.toml")) > 2

    (project.folder / "customers.parquet").touch()
    assert project.run("a", runtime=ON_SPARK, **job).skipped
    file = project.folder / "job.toml"
    assert answer("sql", file, "SELECT count(*) AS n FROM predictions") == [{"n": len(local.predictions())}]
    assert answer("status", file)["newest"]["rows_rejected"] == len(local.sql("FROM rejects")) > 0
    assert command("report", file, "-o", project.folder / "report.html").exit_code == 0


def test_a_run_is_delivered_by_the_driver_and_no_task_is_sent_a_password(project, spark, warehouse, monkeypatch):
    in_groups(project.source, project.folder / "customers.parquet")
    schema = PostgresSchema(warehouse.replace("postgres@", "postgres:hunter2@"))
    sent = []
    dumps = pyspark.serializers.CloudPickleSerializer.dumps
    monkeypatch.setattr(
        pyspark.serializers.CloudPickleSerializer, "dumps", lambda *given: sent.append(dumps(*given)) or sent[-1]
    )
    project.run(runtime=ON_SPARK, deliver=[schema.settings | {"tables": ["predictions", "runs"]}])
    schema.assert_mirrors(project, ["predictions", "runs"])
    assert any(b"postgresql://" in pickled for pickled in sent)
    assert not any(b"hunter2" in pickled for pickled in sent)


def test_groups_scores_and_adapting_equal_the_local_engines(project, twin, spark):
    in_groups(project.source, project.folder / "customers.parquet")
    conformal = {"groups": ["region"], "score": "raps", "adapt": True}
    job = {"labels": LABELS | {"timeless": True}, "conformal": conformal, "automation": {"max_error": 0.35}}
    local = twin()
    for day in ("2027-01-01", "2027-01-02"):
        local.run(day, **job)
        project.run(day, runtime=ON_SPARK, **job)
    assert_same_results(project, local)
    sample = "FROM adapt_history ORDER BY ALL"
    assert project.sql(sample) == local.sql(sample) != []
    frame = spark.read.parquet(str(project.folder / "customers.parquet"))
    scored = batchcredal.score_spark(frame, project.folder / "job.toml", "customer_id", "2027-01-02").toArrow()
    stored = project.predictions().filter(partition_id="2027-01-02")
    assert pl.DataFrame(scored).sort("customer_id").equals(stored[scored.column_names])


def test_files_of_mixed_types_in_folders_on_s3_are_numbered_as_one_table(project, twin):
    rows = project.source.with_columns(
        pl.col("visits").round().fill_null(0), code=2**24 + 1, price=Decimal("1.5"), at=datetime(2027, 1, 2)
    )
    parts = {
        "zone=1/a": rows[:20].cast({"visits": pl.Int8}).with_columns(price=None),
        "zone=1/b": rows[20:20].with_columns(pl.col("code").cast(pl.Float32)),
        "zone=1/c": rows[20:40].rename({"age": "AGE"}),
        "zone=2/a": rows[40:].with_columns(pl.col("visits", "code") + 0.5),
    }
    for name, part in parts.items():
        in_groups(part, file := project.folder / f"parts/{name}.parquet")
        s3_server.upload(project.url, {f"parts/{name}.parquet": file.read_bytes()})
    source, output = {"key": None, "keep": ["zone", "visits", "code", "price", "at"]}, {"vertices": "imprecise"}
    (local := twin()).run(source=source | {"path": "parts"}, output=output)
    project.run(source=source | {"path": f"{project.url}/parts"}, output=output, runtime=ON_SPARK)
    assert_same_results(project, local)


def test_late_labels_are_joined_on_spark_and_a_segment_keeps_its_most_common_values(project, twin, caplog):
    rows = project.source.join(pl.DataFrame({"copy": range(8)}), how="cross").sample(fraction=1, shuffle=True, seed=0)
    rows = rows.with_columns(
        pl.col("customer_id").cast(str), shop=np.random.default_rng(0).integers(1500, size=len(rows))
    )
    in_groups(rows, project.folder / "customers.parquet", 600)
    labels = LABELS | {"path": "later.parquet", "partition_column": "day", "latest_by": "seen"}
    job = {"source": {"key": ["customer_id", "copy"], "segments": ["shop"]}, "labels": labels}
    late = rows.select(pl.col("customer_id").cast(int), "copy", "outcome", day=date(2027, 1, 2), seen=2)
    others = [late.with_columns(outcome=pl.lit("stays"), seen=1), late[:99].with_columns(day=date(2027, 1, 3), seen=3)]
    for each, runtime in [(local := twin(), {}), (project, ON_SPARK)]:
        each.run("2027-01-02", **job)
        in_groups(pl.concat([late[100:], *others]), each.folder / "later.parquet", 900)
        caplog.clear()
        assert batchcredal.evaluate_job(each.job(runtime=runtime, **job))[0].rows_labelled == len(rows)
        assert "007 does not join 7" in caplog.text and "most common values" in caplog.text
    assert_same_results(project, local)
    assert batchcredal.evaluate_job(project.job(**job)) == []


@pytest.mark.parametrize(
    ("change", "checks", "message"),
    [
        (lambda rows: pl.concat([rows, rows[:1]]), {}, "2 rows have the value 801"),
        (lambda rows: pl.concat([rows, rows[:1].with_columns(age=np.inf)]), SOME_REJECTS, "2 rows have the value 801"),
        (lambda rows: rows.with_columns(pl.col("customer_id").replace(1100, None)), {}, "NULL in row 300"),
        (lambda rows: pl.concat([rows[:-1], rows[-1:].with_columns(age=np.inf)]), {}, '"inf" in row 300'),
        (lambda rows: rows.with_columns(age=np.resize([np.inf, 1, 1, 1, 1], 300)), SOME_REJECTS, "60 of the first 300"),
        (lambda rows: rows[:0], {}, "has no rows"),
    ],
    ids=["repeated key", "repeated key of a reject", "no key", "one reject", "rejects of all tasks", "empty"],
)
def test_refused_data_publishes_nothing_and_leaves_no_file(project, spark, change, checks, message):
    project.run()
    before = project.contents()
    in_groups(change(project.source), project.folder / "customers.parquet")
    with pytest.raises(batchcredal.DataError, match=message):
        project.run(runtime=ON_SPARK, checks=checks)
    assert project.contents() == before
    assert project.sql("SELECT status FROM runs ORDER BY run_id") == [("finished",), ("refused",)]
    assert not [name for name in project.stored_files() if "run_id=2" in name] and not project.leftovers()


def executors(spark):
    """Their process ids: those below this session's Java, and no other's."""
    parents, commands = {}, {}
    for process in Path("/proc").glob("[0-9]*"):
        with suppress(OSError):
            parents[int(process.name)] = int((process / "stat").read_text().rpartition(")")[2].split()[1])
            commands[int(process.name)] = (process / "cmdline").read_bytes()
    java = spark.sparkContext._gateway.proc.pid
    return [pid for pid, line in commands.items() if parents[pid] == java and b"CoarseGrainedExecutorBackend" in line]


@pytest.mark.skipif(sys.platform != "linux", reason="it finds the executors in /proc")
def test_an_executor_that_is_killed_in_mid_run_changes_nothing(project, twin, spark, caplog):
    caplog.set_level(logging.INFO, "batchcredal")
    rows = project.source.join(pl.DataFrame({"copy": range(400)}), how="cross")
    in_groups(rows.with_columns(pl.col("age") + pl.col("copy") / 400), project.folder / "customers.parquet", 5000)
    job, killed = {"source": {"key": ["customer_id", "copy"]}, "credal": {"distance": "euclidean"}}, []

    def kill_one(done, total):
        if not killed:
            assert done < total and len(executors(spark)) == 2
            os.kill(victim := executors(spark)[0], signal.SIGKILL)
            killed.append(victim)

    project.run(runtime=ON_SPARK | {"chunk_rows": 5000}, progress=kill_one, **job)
    assert killed[0] not in executors(spark)
    tasks, workers, loads = map(int, re.search(r"tasks: (\d+).*workers: (\d+).*model: (\d+)", caplog.text).groups())
    assert loads <= workers < tasks
    (local := twin()).run(**job)
    assert_same_results(project, local)


def test_a_stop_cancels_sparks_work_and_leaves_the_session_usable(project, spark):
    def stop(done, total):
        raise KeyboardInterrupt

    in_groups(project.source, project.folder / "customers.parquet", 10)
    with pytest.raises(KeyboardInterrupt):
        project.run(runtime=ON_SPARK | {"chunk_rows": 10}, progress=stop)
    assert project.sql("SELECT status FROM runs") == [("stopped",)]
    assert not spark.sparkContext.statusTracker().getActiveJobsIds()
    assert project.run(runtime=ON_SPARK).rows_scored == 300


def test_a_file_that_a_task_writes_after_its_run_has_failed_is_removed(project, spark, monkeypatch):
    folders, reserve = [], DirectoryStore.reserve
    monkeypatch.setattr(DirectoryStore, "reserve", lambda *given: folders.append(reserve(*given)) or folders[-1])
    project.write_source(project.source[:0])
    with pytest.raises(batchcredal.DataError):
        project.run(runtime=ON_SPARK)
    folders[0].place({("predictions", 0): project.folder / "holdout.parquet"})
    project.write_source(project.source)
    project.run(runtime={"reader_grace": 0})
    assert not [name for name in project.stored_files() if "run_id=1" in name or name.endswith(".draft")]


def test_a_dataframe_gets_the_jobs_predictions(project, spark):
    rows = project.source.with_columns(pl.col("age").replace(0.0, np.inf), pl.col("region").alias("a.`b`"))
    project.write_source(rows)
    project.run(source={"keep": ["a.`b`"]}, checks=SOME_REJECTS)
    frame = spark.createDataFrame(pa.table(rows.to_arrow(compat_level=pl.CompatLevel.oldest()))).repartition(3)
    scored = pl.DataFrame(batchcredal.score_spark(frame, project.folder / "job.toml").toArrow()).sort("customer_id")
    stored = project.predictions().drop("partition_id", "model_id")
    assert_frame_equal(scored.drop_nulls("prediction"), stored)
    assert scored["prediction"].null_count() == len(project.sql("FROM rejects")) > 0

    with pytest.raises(Exception, match="cannot score a row"):
        batchcredal.score_spark(frame, project.job(), keep=[]).collect()
    with pytest.raises(batchcredal.DataError, match='no column "age"'):
        batchcredal.score_spark(frame.drop("age"), project.job())
    with pytest.raises(batchcredal.UsageError, match="use Scorer"):
        batchcredal.score_spark(rows, project.job())


@pytest.mark.parametrize(
    ("changes", "message"),
    [
        ({"output": {"directory": None}}, "must be a directory"),
        ({"source": {"path": None, "database": "wh.duckdb", "table": "t"}}, "must be Parquet"),
        ({"labels": LABELS | {"path": "outcomes.csv"}}, "must be Parquet"),
        ({"source": {"path": "text"}}, "text is CSV"),
        ({"runtime": {"spark_master": "k8s://https://me:secret@host"}}, "has credentials"),
    ],
)
def test_a_job_that_spark_cannot_run_is_refused_before_spark_starts(project, changes, message):
    (project.folder / "text").mkdir()
    project.source.write_csv(project.folder / "text/rows.csv")
    for name in ("check", "run"):
        result = command(name, project.job(**{"runtime": ON_SPARK} | changes))
        assert (result.exit_code, message in result.stderr, "secret" in result.stderr) == (2, True, False)


@pytest.mark.slow
def test_under_spark_submit_a_job_uses_the_programs_session(project):
    (program := project.folder / "program.py").write_text(
        "import logging, sys, batchcredal, pyspark.sql\n"
        "logging.basicConfig(stream=sys.stdout)\n"
        "logging.getLogger('batchcredal').setLevel('INFO')\n"
        "session = pyspark.sql.SparkSession.builder.getOrCreate()\n"
        "batchcredal.run_job(sys.argv[1])\n"
        "print('still running', session.range(3).count())\n"
    )
    options = ["--master", "local[1]", "--conf", "spark.ui.enabled=false"]
    environment = os.environ | {"PYSPARK_PYTHON": sys.executable, "SPARK_LOCAL_IP": "127.0.0.1"}
    environment["SPARK_HOME"] = str(Path(pyspark.__file__).parent)
    call = [f"{environment['SPARK_HOME']}/bin/spark-submit", *options, program, project.job()]
    printed = subprocess.run(call, env=environment, cwd=project.folder, capture_output=True, text=True).stdout
    assert "Spark's tasks: 1." in printed and "still running 3" in printed
    assert project.sql("SELECT rows_scored, versions ->> 'spark' FROM runs") == [(300, pyspark.__version__)]


def test_the_example_in_the_docstring_of_score_spark_runs(spark, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    command("demo", "churn")
    assert_examples_run("score_spark")

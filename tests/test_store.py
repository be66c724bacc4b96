import json
import logging
import os
import subprocess
import sys
from contextlib import contextmanager
from decimal import Decimal

import duckdb
import polars as pl
import pyarrow.parquet as pq
import pytest
from polars.testing import assert_frame_equal
from projects import CLASSES, FEATURES, command
from sklearn.ensemble import RandomForestClassifier

import batchcredal
from batchcredal.warehouse import store

PUBLIC_TABLES = [
    "predictions",
    "prediction_history",
    "vertices",
    "classes",
    "calibration",
    "tuning",
    "runs",
    "coverage",
    "rejects",
]


def test_running_again_supersedes_and_keeps_the_history(project):
    project.run()
    counts = {table: project.sql(f"SELECT count(*) FROM {table}") for table in PUBLIC_TABLES}
    project.run()
    again = {table: project.sql(f"SELECT count(*) FROM {table}") for table in PUBLIC_TABLES}
    assert again == counts | {"prediction_history": [(600,)], "runs": [(2,)]}
    assert project.sql("SELECT DISTINCT run_id FROM predictions UNION SELECT run_id FROM vertices") == [(2,)]
    assert not list(project.folder.glob(".*"))


def test_a_calibration_is_reused_until_its_rows_or_settings_change(project, caplog):
    caplog.set_level(logging.INFO, "batchcredal")
    first = project.run()
    predictions = project.predictions()
    assert project.run(runtime={"threads": 1}).calibration_id == first.calibration_id
    assert caplog.text.count("Calibrating") == 1
    assert_frame_equal(project.predictions(), predictions)
    other_coverage = project.run(conformal={"coverage": 0.8})
    project.holdout.with_columns(pl.col("outcome").reverse()).write_parquet(project.folder / "holdout.parquet")
    assert len({first.calibration_id, other_coverage.calibration_id, project.run().calibration_id}) == 3
    assert project.sql("SELECT (SELECT count(*) FROM calibration), (SELECT count(*) FROM calibration_history)") == [
        (4, 12)
    ]


@pytest.mark.parametrize("database", ["churn.duckdb", "memory.duckdb", "new/folder/my.scores.db"])
def test_a_schema_may_have_any_name_even_its_files(project, database):
    for name, schema in [("a", "churn"), ("b", 'we"ird.{x}')]:
        project.run(name=name, output={"database": database, "schema": schema})
        job = project.folder / "job.toml"
        assert json.loads(command("sql", job, "SELECT count(*) AS n FROM predictions", "--json").stdout) == [{"n": 300}]


def test_the_views_work_under_another_name_and_beside_tables_of_the_same_names(project):
    project.run(output={"schema": "churn"})
    with duckdb.connect() as connection:
        connection.execute("CREATE TABLE runs (x INTEGER); CREATE TABLE _scored (x INTEGER)")
        connection.execute("ATTACH ? AS other (READ_ONLY)", [str(project.folder / "scores.duckdb")])
        for table in PUBLIC_TABLES:
            assert len(connection.execute(f"FROM other.churn.{table}").fetchall()) > 0 or table == "rejects"


@pytest.mark.skipif("OLD_DUCKDB" not in os.environ, reason="`make test` installs DuckDB 1.4 and sets OLD_DUCKDB")
def test_duckdb_1_4_reads_the_same_results(project):
    project.run()
    project.run(source={"keep": ["region"]}, labels={"path": "outcomes.parquet", "label": "outcome"})
    script = f"""if True:
        import sys, duckdb
        print(duckdb.__version__)
        connection = duckdb.connect(sys.argv[1], read_only=True)
        for table in {PUBLIC_TABLES}:
            print(sorted(map(repr, connection.execute(f"FROM {{table}}").fetchall())))"""
    call = [sys.executable, "-c", script, project.folder / "scores.duckdb"]
    old = subprocess.check_output(call, env=os.environ | {"PYTHONPATH": os.environ["OLD_DUCKDB"]}, text=True)
    assert old.startswith("1.4.")
    assert old.splitlines()[1:] == subprocess.check_output(call, text=True).splitlines()[1:]


def test_a_job_may_add_and_drop_kept_columns_and_widen_integers(project):
    project.write_source(project.source.cast({"customer_id": pl.Int16}))
    project.run("1")
    project.write_source(project.source.with_columns(pl.col("customer_id") + 2**40))
    project.run("2", source={"keep": ["region"]})
    project.run("3")
    stored = project.sql("SELECT partition_id, count(region), min(customer_id) FROM predictions GROUP BY 1 ORDER BY 1")
    assert stored == [("1", 0, 801), ("2", 300, 2**40 + 801), ("3", 0, 2**40 + 801)]


@pytest.mark.parametrize(
    "nights", [[None, "text", None], [1, 2.5, 3], [Decimal("9.5"), Decimal("19.25"), Decimal("1")]]
)
def test_a_kept_column_may_drift_as_pandas_makes_it(project, nights):
    for night, value in enumerate(nights):
        pq.write_table(
            project.source[:1].to_arrow().append_column("note", [[value]]), project.folder / "customers.parquet"
        )
        project.run(str(night), source={"keep": ["note"]})
    assert project.sql("SELECT list(note ORDER BY partition_id) FROM predictions") == [(nights,)]


@pytest.mark.parametrize("nights", [(2**53 + 1, 0.5), (0.5, 2**53 + 1)])
def test_a_large_kept_integer_is_never_rounded_to_a_float(project, nights):
    project.write_source(project.source.with_columns(note=nights[0]))
    project.run("1", source={"keep": ["note"]})
    project.write_source(project.source.with_columns(note=nights[1]))
    with pytest.raises(batchcredal.DataError, match="too large for a float"):
        project.run("2", source={"keep": ["note"]})
    assert project.sql("SELECT DISTINCT note FROM predictions") == [(nights[0],)]
    assert project.sql("SELECT status FROM runs ORDER BY run_id") == [("finished",), ("refused",)]


def test_a_disk_that_fills_as_the_file_is_created_leaves_nothing_in_the_way(tmp_path):
    script = """if True:
        import resource, sys
        from pathlib import Path
        from batchcredal.job.settings import Runtime
        from batchcredal.warehouse.engine import start_engine
        resource.setrlimit(resource.RLIMIT_FSIZE, (5000, 5000))
        with start_engine(Runtime()) as engine, engine.connect(Path(sys.argv[1]), write=True):
            pass"""
    failed = subprocess.run([sys.executable, "-c", script, tmp_path / "scores.duckdb"], capture_output=True, text=True)
    assert "TryLaterError: Cannot write" in failed.stderr
    assert not list(tmp_path.iterdir())


def replace_model(project, labels):
    forest = RandomForestClassifier(5, random_state=0).fit(project.holdout[FEATURES].to_numpy(), labels.to_numpy())
    batchcredal.export_model(forest, project.holdout[FEATURES], project.folder / "model")


def test_a_new_model_leaves_older_partitions_as_they_were(project):
    project.run("old")
    query = "FROM vertices JOIN predictions USING (customer_id, run_id) WHERE run_id = 1 ORDER BY customer_id, vertex"
    before = project.sql(query)
    replace_model(project, project.holdout["outcome"].replace(CLASSES[:3], "other"))
    project.run("new", calibration=None, credal={"discard": 0.2})
    assert project.sql(query) == before
    assert project.sql("SELECT DISTINCT len(probabilities) FROM vertices WHERE partition_id = 'new'") == [(2,)]


def test_a_change_of_the_classes_type_is_refused(project):
    project.run()
    replace_model(project, project.holdout["outcome"].rank("dense"))
    with pytest.raises(batchcredal.UsageError, match="type VARCHAR, but the model's are BIGINT"):
        project.run(calibration=None, credal={"discard": 0.2})


def test_a_users_own_table_is_never_touched(project):
    project.execute("CREATE TABLE Runs AS SELECT 42 AS kilometres", "scores.duckdb")
    with pytest.raises(batchcredal.UsageError, match='already has "runs"'):
        project.run()
    assert project.sql("SELECT * FROM runs") == [(42,)]


def test_a_store_of_a_newer_format_is_refused(project):
    project.run()
    project.execute("UPDATE _batchcredal SET format_version = 99", "scores.duckdb")
    with pytest.raises(batchcredal.UsageError, match="format 99"):
        project.run()


@pytest.mark.parametrize("earlier_runs", [0, 1])
def test_a_failure_at_the_last_step_of_publishing_leaves_no_trace(project, monkeypatch, earlier_runs):
    duckdb.connect(project.folder / "scores.duckdb").close()
    for _ in range(earlier_runs):
        project.run()
    everything = "SELECT table_name, column_count, estimated_size FROM duckdb_tables() ORDER BY 1"
    before = project.sql(everything)
    monkeypatch.setattr(store, "_record", lambda *_: 1 / 0)
    with pytest.raises(ZeroDivisionError):
        project.run(source={"keep": ["region"]}, conformal={"coverage": 0.8})
    assert project.sql(everything) == before
    assert not list(project.folder.glob(".*"))


@contextmanager
def reader_in_another_process(file):
    script = "import sys, duckdb; held = duckdb.connect(sys.argv[1], True); print(flush=True); sys.stdin.read()"
    with subprocess.Popen(
        [sys.executable, "-c", script, file], stdin=subprocess.PIPE, stdout=subprocess.PIPE
    ) as reader:
        assert reader.stdout.readline() == b"\n"
        yield reader


def test_a_held_lock_exits_75_and_names_the_holder(project):
    project.run()
    with reader_in_another_process(project.folder / "scores.duckdb") as reader:
        result = command("run", project.job(runtime={"lock_wait": 0.3}))
    assert (result.exit_code, f"PID {reader.pid}" in result.stderr) == (75, True)
    assert project.sql("SELECT count(*) FROM runs") == [(1,)]


def test_readers_get_in_while_a_run_is_scoring(project):
    project.run()

    def read(*_):
        with reader_in_another_process(project.folder / "scores.duckdb"):
            pass

    assert batchcredal.run_job(project.job(), progress=read).run_id == 2


def test_a_connection_left_open_in_this_process_is_named(project):
    with (
        duckdb.connect(project.folder / "scores.duckdb"),
        pytest.raises(batchcredal.TryLaterError, match="this process"),
    ):
        project.run()

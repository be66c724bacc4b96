"""`partition_column` on a DuckDB table, and what a job with one of the newer kinds of table is told or left with."""

import socket
import sys
from datetime import date

import pyarrow as pa
import pytest
import s3_server
from projects import LABELS, command

from batchcredal.hashing import short_hash
from batchcredal.job.loading import load_job
from batchcredal.sources.partition_column import Between, OneOf, PartitionColumn
from batchcredal.steps.up_to_date import recipe_id
from batchcredal.store.records import Attempt


@pytest.mark.slow
def test_a_duckdb_table_or_query_is_scored_a_partition_at_a_time(project):
    project.execute(
        "CREATE TABLE features AS SELECT *, '2027-01-01 22:00Z'::TIMESTAMPTZ + to_hours(customer_id % 3) AS seen "
        "FROM 'customers.parquet' JOIN 'outcomes.parquet' USING (customer_id); "
        "CREATE TABLE holdout AS FROM 'holdout.parquet', (SELECT DATE '2027-01-01' + range::INT AS seen FROM range(2))",
        "wh.duckdb",
    )
    table = {"path": None, "database": "wh.duckdb", "table": "features", "partition_column": "seen"}
    job = project.job(source=table, labels=LABELS | table, calibration=table | {"table": "holdout"})
    command("run", job, "--pending")
    counts = (
        "SELECT partition_id, rows_scored, rows_labelled FROM runs JOIN evaluations USING (partition_id) ORDER BY 1"
    )
    assert project.sql(counts) == [("2027-01-01", 200, 200), ("2027-01-02", 100, 100)]
    assert project.sql("SELECT sum(rows) FROM calibration") == [(300,)]
    assert command("run", job, "--partition", "2027-01-03").exit_code == 2  # It has no calibration rows.

    query = table | {"table": None, "query": "FROM features WHERE region = 'west'", "partition_column": "region"}
    assert command("run", project.job(source=query), "--partition", "west' OR '1").exit_code == 75
    command("run", project.job(source=query), "--pending")
    assert project.sql("SELECT count(*) FROM predictions WHERE partition_id = 'west'") == [(100,)]


@pytest.mark.parametrize(
    ("partition", "values", "expected"),
    [
        ("2027-01-31", ["20270131", "2027-1-31 09:00", "2027-01-30", None], ("2027-1-31 09:00", "20270131")),
        ("2027-01", [202701, 20270115, 202702], (202701, 20270115)),
        ("17", ["17", "17.0", "18"], ("17", "17.0")),
        ("S%C3%A3o", ["São", "Rio"], ("São",)),
        ("2027-01-31", ["2027-01-30", "31/01/2027"], None),  # The join must see such a value to report it.
    ],
)
def test_labels_are_left_unread_only_if_they_plainly_belong_to_another_partition(partition, values, expected):
    column = PartitionColumn("day", pa.array(values).type, "t", None)
    assert column.labels_of(partition, lambda: values) == (expected and OneOf("day", expected))


def test_a_date_is_in_a_partition_that_holds_its_midnight():
    column = PartitionColumn("day", pa.date32(), "t", None)
    assert column.rows_of("2027-12") == Between("day", date(2027, 12, 1), date(2028, 1, 1))
    assert column.rows_of("2027-01-01T00:00:00") == Between("day", date(2027, 1, 1), date(2027, 1, 2))
    assert column.rows_of("2027-01-01-03") == Between("day", date(2027, 1, 2), date(2027, 1, 2))


def test_a_job_without_the_newer_settings_keeps_its_recipe(project):
    job, _ = load_job(project.job())
    source = {"path": "customers.parquet", "database": None, "table": None, "query": None, "csv": None}
    settings = ((source | {"key": ["customer_id"]}, []), job.credal, job.conformal, job.automation, job.checks, "all")
    assert recipe_id(job, Attempt("", "model", {}, {"batchcredal": "1"}, None)) == short_hash(
        "model", None, settings, "1"
    )


@pytest.mark.parametrize(
    ("extra", "module", "source"),
    [
        ("delta", "deltalake", {"path": "features"}),
        ("iceberg", "pyiceberg", {"path": None, "iceberg": "lake.ml.features"}),
        ("postgres", "adbc_driver_postgresql", {"path": None, "database": "postgresql:///db?host={}", "table": "t"}),
    ],
)
def test_a_job_is_told_which_extra_it_lacks_and_what_spark_needs(project, monkeypatch, extra, module, source):
    (project.folder / "features/_delta_log").mkdir(parents=True)
    source = {name: value and value.format(project.folder) for name, value in source.items()}
    monkeypatch.setitem(sys.modules, module, None)
    settings = {"source": source, "calibration": None, "credal": {"discard": 0.4}}
    result = command("run", project.job(**settings))
    assert (result.exit_code, f"pip install 'batchcredal[{extra}]'" in result.stderr) == (2, True)
    with socket.socket() as closed:  # The job is refused before S3 is asked, but any request must stay on loopback.
        closed.bind(("127.0.0.1", 0))
        for name, value in s3_server.environment(f"http://127.0.0.1:{closed.getsockname()[1]}").items():
            monkeypatch.setenv(name, value)
        on_spark = {"runtime": {"spark_master": "local[1]"}, "output": {"directory": "s3://warehouse/scores"}}
        result = command("run", project.job(**settings, **on_spark))
    assert (result.exit_code, "On Spark, [output] must be on a shared disk" in result.stderr) == (2, True)

"""When a run is skipped, and when it must not be."""

import os
import time

import polars as pl
import pytest
from projects import LABELS, command

from batchcredal.model.ensemble import OnnxEnsemble
from batchcredal.sources.files import FileReader
from batchcredal.sources.table import Selection
from batchcredal.steps.job_file import JobFile

pytestmark = pytest.mark.both_stores

TABLE = {"path": None, "database": "wh.duckdb", "table": "t"}
SOURCES = {"parquet": {}, "csv": {"path": "customers.csv"}, "table": TABLE}


def write_everywhere(project, rows):
    project.write_source(rows)
    rows.write_csv(project.folder / "customers.csv")
    project.execute("CREATE OR REPLACE TABLE t AS FROM 'customers.parquet'", "wh.duckdb")


@pytest.mark.slow
@pytest.mark.parametrize("source", SOURCES.values(), ids=SOURCES)
def test_only_a_change_in_the_rows_scores_them_again(project, source):
    one_cell = project.source.with_columns(age=pl.when(pl.col("customer_id") == 900).then(9.9).otherwise("age"))
    versions = [project.source, project.source, project.source.reverse().with_columns(unused=1), one_cell, one_cell[1:]]
    skipped = []
    for rows in versions:
        write_everywhere(project, rows)
        skipped.append(project.run(source=source).skipped)
    assert skipped == [False, True, True, False, False]
    assert project.sql("SELECT count(*), (SELECT count(*) FROM runs) FROM predictions") == [(299, 3)]


def test_a_skipped_run_writes_nothing_and_reads_no_row_of_unchanged_files(project, monkeypatch):
    time.sleep(0.1)  # a file that was written just now proves nothing by its times
    no_calibration = {"calibration": None, "credal": {"discard": 0.4}}
    project.run(**no_calibration)
    stored = [project.results, *project.folder.glob("scores/_batchcredal/manifests/*")]
    before = [file.stat().st_mtime_ns for file in stored]
    monkeypatch.delattr(Selection, "fingerprint")
    result = command("run", project.job(**no_calibration))
    assert (result.exit_code, result.stdout.startswith("Run 1 still stands")) == (0, True)
    assert [file.stat().st_mtime_ns for file in stored] == before
    assert not project.leftovers()


def test_a_rewritten_file_with_the_same_size_and_time_is_scored(project):
    file = project.folder / "customers.parquet"
    project.source.write_parquet(file, compression="uncompressed")
    time.sleep(0.1)
    project.run()
    before = file.stat()
    project.source.with_columns(pl.col("customer_id").reverse()).write_parquet(file, compression="uncompressed")
    os.utime(file, ns=(before.st_atime_ns, before.st_mtime_ns))
    time.sleep(0.1)
    assert file.stat().st_size == before.st_size
    assert not project.run().skipped


def test_without_a_key_the_order_of_the_rows_counts(project):
    project.run(source={"key": None})
    project.write_source(project.source.reverse())
    assert not project.run(source={"key": None}).skipped


@pytest.mark.slow
@pytest.mark.parametrize(
    ("first", "second"),
    [
        ("'a' COLLATE nocase", "'A' COLLATE nocase"),
        ("[1]", "[0, 1]"),
        ("[]::INT[]", "NULL::INT[]"),
        ("''", "NULL::TEXT"),
    ],
)
def test_values_that_duckdb_hashes_alike_are_told_apart(project, first, second):
    for value in (first, second):
        project.execute(f"CREATE OR REPLACE TABLE t AS SELECT *, {value} AS note FROM 'customers.parquet'", "wh.duckdb")
        assert not project.run(source=TABLE | {"keep": ["note"]}).skipped


def test_a_query_is_judged_by_its_rows_though_its_database_is_unchanged(project):
    project.execute("SELECT 1", "wh.duckdb")
    source = TABLE | {"table": None, "query": "FROM 'customers.parquet'"}
    assert [project.run(source=source).skipped for _ in range(2)] == [False, True]
    project.write_source(project.source[:10])
    assert project.run(source=source).rows_scored == 10


@pytest.mark.slow
@pytest.mark.parametrize(
    ("changes", "is_skipped"),
    [
        ({"runtime": {"threads": 1, "chunk_rows": 7}}, True),
        ({"alerts": {"drift": False}}, True),
        ({"credal": {"rule": "interval_dominance"}}, False),
        ({"conformal": {"empty": "keep"}}, False),
        ({"output": {"vertices": "none"}}, False),
        ({"source": {"keep": ["region"]}}, False),
        ({"calibration": {"path": "half.parquet"}}, False),
    ],
)
def test_any_setting_that_shapes_the_rows_supersedes_them(project, changes, is_skipped):
    project.holdout[:150].write_parquet(project.folder / "half.parquet")
    project.run()
    assert project.run(**changes).skipped == is_skipped
    assert project.sql("SELECT DISTINCT run_id FROM predictions") == [(1 if is_skipped else 2,)]


def test_a_new_model_supersedes_the_rows(project):
    project.run()
    project.replace_model(project.holdout["outcome"])
    assert project.run().run_id == 2


def test_a_skipped_run_still_takes_in_new_labels(project):
    project.run()
    assert project.run(labels=LABELS).skipped
    assert project.sql("SELECT rows_labelled FROM evaluations") == [(300,)]


def test_a_first_run_opens_each_table_once_and_runs_the_model_once_on_each_row(project, monkeypatch):
    opened, inferred = [], []
    open_files, answer_rows = FileReader.open, OnnxEnsemble.run
    model = JobFile(project.job()).model  # loading it replays its probes
    monkeypatch.setattr(JobFile, "model", model)
    monkeypatch.setattr(FileReader, "open", lambda self, *a: opened.append(self.path) or open_files(self, *a))
    monkeypatch.setattr(OnnxEnsemble, "run", lambda self, rows: inferred.append(len(rows)) or answer_rows(self, rows))
    project.run()
    assert (opened, sum(inferred)) == (["holdout.parquet", "customers.parquet"], 600)

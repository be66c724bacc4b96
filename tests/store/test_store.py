"""What every store promises."""

import json
import logging
from decimal import Decimal

import duckdb
import polars as pl
import pyarrow.parquet as pq
import pytest
from polars.testing import assert_frame_equal
from projects import CLASSES, LABELS, PUBLIC_TABLES, command

import batchcredal
from batchcredal.store.ledger import Ledger

pytestmark = pytest.mark.both_stores

SELDOM_FILLED = ("rejects", "alerts", "calibration_rows", "coverage_by_class")


@pytest.mark.slow
@pytest.mark.all_stores
def test_running_again_supersedes_and_keeps_the_history(project):
    project.run()
    counts = {table: project.sql(f"SELECT count(*) FROM {table}") for table in PUBLIC_TABLES}
    project.run(force=True)
    again = {table: project.sql(f"SELECT count(*) FROM {table}") for table in PUBLIC_TABLES}
    assert again == counts | {"prediction_history": [(600,)], "runs": [(2,)]}
    assert project.sql("SELECT DISTINCT run_id FROM predictions UNION SELECT run_id FROM vertices") == [(2,)]
    assert not project.leftovers()


@pytest.mark.slow
def test_a_calibration_is_reused_until_its_rows_or_settings_change(project, caplog):
    caplog.set_level(logging.INFO, "batchcredal")
    first = project.run()
    predictions = project.predictions()
    assert project.run(force=True, runtime={"threads": 1}).calibration_id == first.calibration_id
    assert caplog.text.count("Calibrating") == 1
    assert_frame_equal(project.predictions(), predictions)
    other_coverage = project.run(conformal={"coverage": 0.8})
    project.holdout.with_columns(pl.col("outcome").reverse()).write_parquet(project.folder / "holdout.parquet")
    assert len({first.calibration_id, other_coverage.calibration_id, project.run().calibration_id}) == 3
    assert project.sql("SELECT (SELECT count(*) FROM calibration), (SELECT count(*) FROM calibration_history)") == [
        (4, 12)
    ]


@pytest.mark.slow
@pytest.mark.parametrize("database", ["churn.duckdb", "memory.duckdb", "new/folder/my.scores.db"])
def test_a_schema_may_have_any_name_even_its_files(project, database):
    for name, schema in [("a", "churn"), ("b", 'we"ird.{x}'), ("c", "catalog")]:
        place = {"database": database} if project.store == "database" else project.output(f"{database}/it's [{name}]")
        project.run(name=name, output=place | {"schema": schema})
        job = project.folder / "job.toml"
        assert json.loads(command("sql", job, "SELECT count(*) AS n FROM predictions", "--json").stdout) == [{"n": 300}]


def test_the_views_work_under_another_name_and_beside_tables_of_the_same_names(project):
    project.run(output={"schema": "churn"})
    with project.reaching(duckdb.connect()) as connection:
        connection.execute("CREATE TABLE runs (x INTEGER); CREATE TABLE _scored (x INTEGER)")
        connection.execute("ATTACH ? AS other (READ_ONLY)", [str(project.results)])
        for table in PUBLIC_TABLES:
            assert len(connection.execute(f"FROM other.churn.{table}").fetchall()) > 0 or table in SELDOM_FILLED


@pytest.mark.slow
def test_a_job_may_add_and_drop_kept_columns_and_widen_integers(project):
    project.write_source(project.source.cast({"customer_id": pl.Int16}))
    project.run("1")
    project.write_source(project.source.with_columns(pl.col("customer_id") + 2**40))
    project.run("2", source={"keep": ["region"]})
    project.run("3")
    stored = project.sql("SELECT partition_id, count(region), min(customer_id) FROM predictions GROUP BY 1 ORDER BY 1")
    assert stored == [("1", 0, 801), ("2", 300, 2**40 + 801), ("3", 0, 2**40 + 801)]


@pytest.mark.slow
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


@pytest.mark.slow
@pytest.mark.parametrize("nights", [(2**53 + 1, 0.5), (0.5, 2**53 + 1)])
def test_a_large_kept_integer_is_never_rounded_to_a_float(project, nights):
    project.write_source(project.source.with_columns(note=nights[0]))
    project.run("1", source={"keep": ["note"]})
    project.write_source(project.source.with_columns(note=nights[1]))
    with pytest.raises(batchcredal.DataError, match="too large or too fine for DOUBLE"):
        project.run("2", source={"keep": ["note"]})
    assert project.sql("SELECT DISTINCT note FROM predictions") == [(nights[0],)]
    assert project.sql("SELECT status FROM runs ORDER BY run_id") == [("finished",), ("refused",)]


def test_a_new_model_leaves_older_partitions_as_they_were(project):
    project.run("old")
    query = "FROM vertices JOIN predictions USING (customer_id, run_id) WHERE run_id = 1 ORDER BY customer_id, vertex"
    before = project.sql(query)
    project.replace_model(project.holdout["outcome"].replace(CLASSES[:3], "other"))
    project.run("new", calibration=None, credal={"discard": 0.2})
    assert project.sql(query) == before
    assert project.sql("SELECT DISTINCT len(probabilities) FROM vertices WHERE partition_id = 'new'") == [(2,)]


@pytest.mark.slow
def test_a_change_of_the_classes_type_is_refused(project):
    project.run()
    project.replace_model(project.holdout["outcome"].rank("dense"))
    with pytest.raises(batchcredal.UsageError, match="type VARCHAR, but the model's are BIGINT"):
        project.run(calibration=None, credal={"discard": 0.2})


def test_another_job_is_refused(project):
    project.run()
    with pytest.raises(batchcredal.UsageError, match='belongs to the job "churn"'):
        project.run(name="fraud")


@pytest.mark.slow
@pytest.mark.parametrize("earlier_runs", [0, 1])
@pytest.mark.all_stores
def test_a_failure_at_the_last_step_of_publishing_leaves_only_its_attempt(project, monkeypatch, earlier_runs):
    if earlier_runs:
        project.run()
    before, end = project.contents() if earlier_runs else None, Ledger.end
    monkeypatch.setattr(Ledger, "end", lambda self, run: 1 / 0 if run.status == "finished" else end(self, run))
    with pytest.raises(ZeroDivisionError):
        project.run(source={"keep": ["region"]}, conformal={"coverage": 0.8})
    assert project.contents() == before if earlier_runs else not any(project.contents().values())
    assert project.sql("SELECT status, message FROM runs ORDER BY run_id")[-1] == (
        "failed",
        "ZeroDivisionError('division by zero')",
    )
    assert not project.leftovers()


def test_an_empty_source_empties_its_partition_only_where_that_is_allowed(project):
    project.run("a"), project.run("b")
    project.write_source(project.source[:0])
    with pytest.raises(batchcredal.DataError, match="allow_empty"):
        project.run("b")
    result = project.run("b", checks={"allow_empty": True}, labels=LABELS | {"timeless": True})
    assert (result.rows_scored, [alert.kind for alert in result.alerts]) == (0, ["volume"])
    assert project.sql("SELECT DISTINCT partition_id FROM predictions UNION SELECT partition_id FROM vertices") == [
        ("a",)
    ]
    assert project.sql("SELECT DISTINCT scored, coverage FROM coverage WHERE partition_id = 'b'") == [(0, None)]


@pytest.mark.slow
@pytest.mark.parametrize("partition", ["it's; a=b/c%20", "NULL", "007", "..", "häß 日"])
@pytest.mark.all_stores
def test_a_partition_is_text(project, partition):
    project.run(partition)
    for table in ("predictions", "vertices", "coverage", "runs"):
        assert project.sql(f"SELECT DISTINCT partition_id FROM {table}") == [(partition,)]


@pytest.mark.slow
def test_reading_one_partition_scans_no_other(project):
    """More rows than a row group holds, so that a DuckDB file has some to skip."""
    many = project.source.join(pl.DataFrame({"copy": range(120)}), how="cross")
    project.write_source(many)
    # Under a randomised score no rows share a vote, so each is stored by itself, and they fill row groups.
    settings = {"conformal": {"score": "aps"}, "output": {"vertices": "imprecise"}}
    for day in "abcde":
        project.run(day, source={"key": ["customer_id", "copy"]}, **settings)
    with project.connect() as connection:
        for table, day in [("predictions", "'c'"), ("predictions", "(SELECT max(partition_id) FROM runs)")]:
            query = (
                f"EXPLAIN (ANALYZE, FORMAT json) SELECT sum(probabilities[1]) FROM {table} WHERE partition_id = {day}"
            )
            assert len(many) <= most_rows_scanned(json.loads(connection.execute(query).fetchone()[1])) < 3 * len(many)


def most_rows_scanned(plan):
    if isinstance(plan, list):
        return max(map(most_rows_scanned, plan), default=0)
    return max([plan.get("rows_scanned", 0), *map(most_rows_scanned, plan.values())]) if isinstance(plan, dict) else 0

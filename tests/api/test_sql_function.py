"""`register_scorer`."""

import duckdb
import polars as pl
import pytest
from polars.testing import assert_frame_equal

import batchcredal

STORED = "SELECT * EXCLUDE (run_id, partition_id, model_id) FROM predictions ORDER BY customer_id"


@pytest.fixture
def connection(project):
    with duckdb.connect(project.folder / "wh.duckdb") as connection:
        for name in ("customers", "holdout"):
            connection.execute(
                f"CREATE TABLE {name} AS FROM read_parquet(?)", [str(project.folder / f"{name}.parquet")]
            )
        yield connection


@pytest.mark.slow
@pytest.mark.parametrize(
    "settings", [{"credal": {"distance": "l1"}}, {"calibration": None, "credal": {"discard": 0.3}}]
)
def test_a_query_gives_the_jobs_answers(project, connection, settings):
    project.run(**settings)
    batchcredal.register_scorer(connection, project.job(**settings))
    many = "SELECT uuid() AS other, * REPLACE (age::DECIMAL(9, 1) AS age) FROM customers, range(30)"
    scored = connection.sql(f"SELECT DISTINCT customer_id, unnest(score(t)) FROM ({many}) t ORDER BY 1").pl()
    assert_frame_equal(scored, project.table(STORED))


@pytest.mark.slow
def test_calibration_rows_are_read_through_the_connection_that_holds_their_file(project, connection):
    project.run()
    job = project.job(calibration={"path": None, "database": "wh.duckdb", "table": "holdout"})
    for _ in range(2):
        batchcredal.register_scorer(connection, job, name="my churn")
    torn = 'SELECT customer_id FROM customers c WHERE len("my churn"(c).conformal_set) > 1 ORDER BY 1'
    assert connection.execute(torn).fetchall() == project.sql(
        "SELECT customer_id FROM predictions WHERE len(conformal_set) > 1 ORDER BY 1"
    )
    assert connection.execute("FROM duckdb_functions() WHERE database_name = 'wh'").fetchall() == []


def test_a_row_that_cannot_be_scored_is_an_error_unless_the_job_allows_rejects(project, connection):
    connection.execute("UPDATE customers SET age = 'inf' WHERE customer_id = 802")
    query = "SELECT score(c).prediction FROM customers c WHERE customer_id IN ({}) ORDER BY customer_id"
    batchcredal.register_scorer(connection, project.job())
    with pytest.raises(duckdb.Error, match='Column "age" is "inf"'):
        connection.execute(query.format("801, 802")).fetchall()
    batchcredal.register_scorer(connection, project.job(checks={"max_rejected": 0.1}))
    assert connection.sql(query.format("801, 802, 803")).pl()[:, 0].is_null().to_list() == [False, True, False]
    assert connection.execute(query.format("802")).fetchall() == [(None,)]


def test_a_missing_feature_and_a_wrong_connection_are_named(project, connection):
    batchcredal.register_scorer(connection, project.job())
    with pytest.raises(duckdb.BinderException, match="tenure_days"):
        connection.execute("SELECT score(t) FROM (SELECT * EXCLUDE (tenure_days) FROM customers) t")
    with pytest.raises(batchcredal.UsageError, match="in place of a DataFrame"):
        batchcredal.register_scorer(pl.DataFrame(), project.job())

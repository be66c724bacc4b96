"""What is particular to a DuckDB file: its lock, and its other tables."""

import duckdb
import pytest
from projects import command, reader_in_another_process

import batchcredal


def test_a_users_own_table_is_never_touched(project):
    project.execute("CREATE TABLE Runs AS SELECT 42 AS kilometres", "scores.duckdb")
    with pytest.raises(batchcredal.UsageError, match='already has "runs"'):
        project.run()
    assert project.sql("SELECT * FROM runs") == [(42,)]


def test_a_store_of_a_newer_format_is_refused(project):
    project.run()
    project.execute("UPDATE _batchcredal SET format_version = 99", "scores.duckdb")
    for call in (["run"], ["status"], ["prune"], ["sql", "FROM runs"]):
        result = command(call[0], project.job(), *call[1:])
        assert (result.exit_code, "format 99" in result.stderr) == (2, True)


@pytest.mark.slow
def test_a_held_lock_exits_75_and_names_the_holder(project):
    project.run()
    with reader_in_another_process(project.results) as reader:
        assert command("run", project.job()).exit_code == 0  # nothing has changed, so nothing is written
        result = command("run", project.job(runtime={"lock_wait": 0.3}), "--force")
    assert (result.exit_code, f"PID {reader.pid}" in result.stderr) == (75, True)
    assert project.sql("SELECT count(*) FROM runs") == [(1,)]


@pytest.mark.slow
def test_a_reader_gets_in_while_a_run_scores_and_the_retry_only_publishes(project):
    runtime = {"lock_wait": 0.1, "checkpoint_every": 0}
    reader = reader_in_another_process(project.results)
    with pytest.raises(batchcredal.TryLaterError, match="is locked"):
        project.run(runtime=runtime, progress=lambda *_: reader.__enter__())
    reader.__exit__(None, None, None)
    project.run(runtime=runtime)
    attempts = project.sql("SELECT status, message LIKE '%is locked%', rows_resumed FROM runs ORDER BY run_id")
    assert attempts == [("failed", True, None), ("finished", None, 300)]


def test_a_connection_left_open_in_this_process_is_named(project):
    with duckdb.connect(project.results), pytest.raises(batchcredal.TryLaterError, match="this process"):
        project.run()


def test_a_view_that_was_dropped_comes_back(project):
    project.run()
    project.execute("DROP VIEW vertices", "scores.duckdb")
    project.run(force=True)
    assert project.sql("SELECT count(DISTINCT customer_id) FROM vertices") == [(300,)]

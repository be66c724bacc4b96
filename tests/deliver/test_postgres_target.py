"""Permissions, secrets and locks in PostgreSQL, and the example queries and the dbt model on its tables."""

import os
import re
import signal
import threading
import time
from decimal import Decimal
from pathlib import Path

import polars as pl
import psycopg
import pytest
from projects import LABELS, command
from targets import PostgresSchema

import batchcredal
from batchcredal.deliver.postgres import PostgresTarget

ROOT = Path(__file__).parents[2]
FEW = {"tables": ["predictions", "runs"]}


def test_check_names_what_a_role_lacks_and_a_new_password_changes_nothing(project, schema, monkeypatch):
    database = schema.sql("SELECT current_database()")[0][0]
    role = f"role_{database}"
    schema.sql(f"CREATE ROLE {role} LOGIN; REVOKE TEMPORARY ON DATABASE {database} FROM PUBLIC")
    monkeypatch.setenv("DB_PASSWORD", "hunter2 @/")
    uri = schema.uri.replace("postgres@", f"{role}:${{DB_PASSWORD}}@")
    job = project.job(deliver=[{"database": uri} | FEW])
    shown = []

    def exits(code, *arguments):
        result = command(*arguments)
        assert result.exit_code == code, result.output
        shown.append(result.output)
        return result.output

    assert "needs TEMPORARY on the database; CREATE on the database" in exits(2, "check", job)
    schema.sql(f"CREATE SCHEMA churn; GRANT TEMPORARY ON DATABASE {database} TO {role}")
    assert "needs USAGE on the schema; CREATE on the schema." in exits(2, "check", job)
    assert "permission denied" in exits(2, "run", job)
    schema.sql(
        f"GRANT USAGE, CREATE ON SCHEMA churn TO {role}; ALTER ROLE {role} SET default_transaction_read_only = on"
    )
    assert "read-only" in exits(2, "check", job)
    schema.sql(f"ALTER ROLE {role} RESET ALL")
    assert 'Target:       schema "churn" of postgresql:///' in exits(0, "check", job)
    assert schema.sql("SELECT count(*) FROM pg_tables WHERE schemaname = 'churn'") == [(0,)]
    assert "Delivered the results" in exits(0, "run", job)

    before = schema.version()
    monkeypatch.setenv("DB_PASSWORD", "hunter2-rotated")
    assert "still stands" in exits(0, "run", job)
    assert schema.version() == before
    schema.sql(f"REVOKE DELETE ON runs FROM {role}")
    assert 'DELETE on "runs"' in exits(2, "check", job)
    for options in ([], ["--json"], ["--prometheus"]):
        exits(0, "status", job, *options)
    assert "hunter2" not in f"{shown} {project.sql('FROM runs')} {schema.contents(['runs', '_batchcredal_receipts'])}"


def test_a_statement_that_fails_late_or_a_lock_that_is_held_leaves_the_earlier_run_whole(project, schema):
    job = project.job(deliver=[schema.settings | FEW], runtime={"lock_wait": 0.1})
    assert command("run", job).exit_code == 0
    before = schema.contents(FEW["tables"])
    schema.sql("ALTER TABLE runs ADD CONSTRAINT mine CHECK (run_id < 2), ADD note text")
    assert 'violates check constraint "mine"' in command("run", job, "--force").stderr
    schema.sql("ALTER TABLE runs DROP CONSTRAINT mine, DROP note")
    with psycopg.connect(schema.uri) as other:
        other.execute("LOCK churn.runs IN SHARE MODE")
        waited = command("run", job)
        assert (waited.exit_code, "lock timeout" in waited.stderr) == (75, True)
    assert schema.contents(FEW["tables"]) == before
    assert command("run", job).exit_code == 0
    assert schema.counts() == {("", 2): 300}


def test_a_second_writer_waits_for_the_first_so_that_no_row_is_doubled(project, schema, monkeypatch):
    """The two have stores of their own, so only the server's lock stands between them."""
    give = PostgresTarget._give
    second = []

    def meet_another_and_give(*arguments):
        monkeypatch.undo()
        job = project.job(deliver=[schema.settings | FEW], output={"database": "b.duckdb"}, runtime={"lock_wait": 0.1})
        second.append(command("run", job))
        give(*arguments)

    monkeypatch.setattr(PostgresTarget, "_give", meet_another_and_give)
    project.run(deliver=[schema.settings | FEW])
    assert (second[0].exit_code, schema.counts()) == (75, {("", 1): 300})


def test_a_signal_does_not_wait_for_the_server(project, schema):
    job = project.job(deliver=[schema.settings | FEW], runtime={"lock_wait": 600})
    assert command("run", job).exit_code == 0

    def signal_once_it_waits(holder):
        while not schema.sql("SELECT 1 FROM pg_locks WHERE NOT granted"):
            time.sleep(0.01)
        os.kill(os.getpid(), signal.SIGTERM)
        if not stopped.wait(30):
            holder.close()

    stopped = threading.Event()
    earlier = signal.signal(signal.SIGTERM, signal.default_int_handler)
    with psycopg.connect(schema.uri) as holder:
        holder.execute("LOCK churn.runs IN SHARE MODE")
        threading.Thread(target=signal_once_it_waits, args=[holder], daemon=True).start()
        try:
            with pytest.raises(KeyboardInterrupt):
                batchcredal.run_job(job, force=True)
        finally:
            stopped.set()
            signal.signal(signal.SIGTERM, earlier)
        assert (holder.closed, schema.counts()) == (False, {("", 1): 300})


def test_the_example_queries_and_the_dbt_model_answer_as_they_do_in_duckdb(project, warehouse):
    schema = PostgresSchema(warehouse, 'Churn "2"; --')
    job = {"labels": LABELS | {"timeless": True}, "checks": {"max_rejected": 0.2}, "automation": {"max_error": 0.35}}
    project.run("2027-01-01", **job)
    project.write_source(
        project.source[40:].with_columns(pl.col("spend") + 2, pl.col("age").replace(0.0, float("inf")))
    )
    project.run("2027-01-02", **job, deliver=[schema.settings])
    model = (ROOT / "jobs/dbt/models/nightly_automation.sql").read_text()
    model = re.sub(r"{{ (?:source\('batchcredal', '(\w+)'\)|config.*) }}", lambda found: found[1] or "", model)
    pairs = {"dbt": (f"{model} ORDER BY 1, 2",) * 2}
    for example in ROOT.glob("sql/examples/postgres/*.sql"):
        pairs[example.name] = example.read_text(), (ROOT / "sql/examples" / example.name).read_text()
    assert len(pairs) == 9
    for name, (for_postgres, for_duckdb) in pairs.items():
        found = [[float(own) if isinstance(own, Decimal) else own for own in row] for row in schema.sql(for_postgres)]
        assert found, name
        for row, expected in zip(found, project.sql(for_duckdb), strict=True):
            assert row == [pytest.approx(own) if isinstance(own, float) else own for own in expected], name

"""What is particular to reading PostgreSQL and other ADBC drivers: types, queries, permissions and failures."""

import signal
import subprocess
import sys
import time
from contextlib import closing
from datetime import date
from decimal import Decimal
from pathlib import Path

import adbc_driver_duckdb
import adbc_driver_postgresql
import lakes
import polars as pl
import pyarrow as pa
import pytest
import tomli_w
from projects import FEATURES, LABELS, answer, command

import batchcredal
from batchcredal.db.sql_text import quoted
from batchcredal.job.locations import Location
from batchcredal.sources.spooled.postgres import open_database_table
from batchcredal.sources.spooled.query_text import as_subquery, uses_partition
from batchcredal.sources.spooled.snapshot import Request

UNCALIBRATED = {"calibration": None, "credal": {"discard": 0.4}}


@pytest.fixture
def server(project, warehouse):
    """A database whose table "features" has the project's source."""
    database = lakes.Postgres(warehouse)
    database.write("features", project.source)
    return database


def with_column(server, sql):
    return server.query(f"SELECT *, {sql} AS extra FROM features WHERE customer_id < 803") | {"keep": ["extra"]}


def test_every_type_is_carried_with_the_value_that_it_has_in_the_database(project, server):
    server.execute("CREATE TYPE mood AS ENUM ('calm'); CREATE DOMAIN price AS numeric(9, 2)")
    cases = {
        "'12.34'::money": ("DECIMAL(12,2)", Decimal("12.34")),
        "(-0.5)::price": ("DECIMAL(9,2)", Decimal("-0.50")),
        "9007199254740993::numeric": ("DECIMAL(16,0)", Decimal(2**53 + 1)),
        "-123456789012345678901234.0010": ("DECIMAL(28,4)", Decimal("-123456789012345678901234.0010")),
        "1e-30": ("DECIMAL(38,30)", Decimal("1e-30")),
        "12.5::numeric(60, 2)": ("DECIMAL(12,2)", Decimal("12.5")),
        "1234::numeric(2, -2)": ("DECIMAL(10,0)", Decimal(1200)),
        "NULL::numeric": ("DECIMAL(10,0)", None),
        "'calm'::mood": ("VARCHAR", "calm"),
        "ARRAY['calm'::mood]": ("VARCHAR[]", ["calm"]),
        "ARRAY[1, NULL]": ("INTEGER[]", [1, None]),
        "ARRAY[1.10]": ("VARCHAR[]", ["1.10"]),
        """'{"a":  1}'::jsonb""": ("VARCHAR", '{"a": 1}'),
        "interval '1 month 2 days'": ("VARCHAR", "1 mon 2 days"),
        "int4range(1, 3)": ("VARCHAR", "[1,3)"),
        "ROW(1, 'a')": ("VARCHAR", "(1,a)"),
        "'ab'::char(4)": ("VARCHAR", "ab"),
        "4000000000::oid": ("VARCHAR", "4000000000"),
        "date '1500-02-03'": ("DATE", date(1500, 2, 3)),
        r"'\x00ff'::bytea": ("BLOB", b"\0\xff"),
    }
    names = [f"kept_{number}" for number in range(len(cases))]
    columns = ", ".join(f"{sql} AS {name}" for sql, name in zip(cases, names, strict=True))
    project.run(source=server.query(f"SELECT *, {columns} FROM features LIMIT 2") | {"keep": names}, **UNCALIBRATED)
    with project.connect() as connection:
        stored = connection.sql(f"SELECT {', '.join(names)} FROM predictions")
        assert dict(zip(cases, zip(map(str, stored.types), stored.fetchall()[0], strict=True), strict=True)) == cases


def test_a_computed_numeric_may_have_more_decimals_on_another_night(project, server):
    for divisor in ("3", "300000000"):
        project.run(divisor, source=with_column(server, "10 / $partition::numeric"), **UNCALIBRATED)
    expected = server.execute("VALUES (10 / 300000000::numeric), (10 / 3::numeric)")
    assert project.sql("SELECT DISTINCT extra FROM predictions ORDER BY 1") == expected


def test_values_that_would_change_are_refused_but_only_in_columns_that_the_job_uses(project, server):
    faults = {
        "'infinity'::date": "holds infinity",
        "'-infinity'::timestamptz": "holds infinity",
        "ARRAY['infinity'::timestamp]": "holds infinity",
        "ARRAY[[1, 2], [3, 4]]": "holds an array of several dimensions",
        "'NaN'::numeric(5, 2)": "holds NaN or infinity",
        "1e38": "needs 39 digits",
    }
    for sql, message in faults.items():
        with pytest.raises(batchcredal.DataError, match=f'Column "extra" of the query .* {message}'):
            project.run(source=with_column(server, sql), **UNCALIBRATED)
    with pytest.raises(batchcredal.DataError, match='several columns that could be "age"'):
        project.run(source=server.query("SELECT *, age FROM features"), **UNCALIBRATED)
    with pytest.raises(batchcredal.DataError, match=r'no column "regoin".* Did you mean "region"'):
        project.run(source=server.table("features") | {"keep": ["regoin"]}, **UNCALIBRATED)

    project.run(**UNCALIBRATED)
    expected = project.predictions()
    # As features, NUMERIC and money are the numbers that they stand for, and NaN is a missing value.
    features = "coalesce(age::numeric, 'NaN') AS age, spend::numeric::money AS spend, "
    features += ", ".join(quoted(name) for name in FEATURES if name not in ("age", "spend"))
    unused = ", ".join(f"{sql} AS unused" for sql in [*faults, "1 / (customer_id - 900)"])
    assert not project.run(
        source=server.query(f"SELECT customer_id, {features}, {unused} FROM features"), **UNCALIBRATED
    ).skipped
    assert project.predictions().equals(expected)


@pytest.mark.parametrize(
    ("query", "count"),
    [
        ("SELECT $partition, $partition::date;  -- the end", 2),
        ("SELECT '$partition', \"$partition\", $$ $partition; $$, $a$ $partition $a$ -- $partition;", 0),
        ("SELECT /* /* nested */ $partition; */ my$partition, $partitions", 0),
        (r"SELECT E'\'; $partition', '\', $partition, 'it''s'", 1),
    ],
)
def test_partition_is_a_parameter_only_outside_quotes_and_comments(query, count):
    text, found = as_subquery(query, "HERE")
    assert (found, text.count("HERE"), uses_partition(query)) == (count, count, count > 0)
    with pytest.raises(batchcredal.UsageError, match="one SELECT"):
        as_subquery(f"{query}\n; SELECT 1", "HERE")


def test_a_query_takes_the_partition_as_a_value_and_can_write_nothing(project, server):
    for name in ["'; DROP TABLE features; --", "\\' OR true --", "São 😀 $partition $$"]:
        project.run(name, source=with_column(server, "$partition"), **UNCALIBRATED)
    assert project.sql("SELECT count(*), bool_and(extra = partition_id) FROM predictions") == [(6, True)]

    project.results.unlink()
    server.execute(
        "ALTER TABLE features ADD day date; UPDATE features SET day = date '2027-01-01' + customer_id::int % 2"
    )
    nights = server.query("SELECT * FROM features WHERE day = $partition; -- a date, with no cast")
    listing = {"partition_query": "SELECT max(day) FROM features"}
    job = project.job(source=nights | listing, labels=LABELS | nights, **UNCALIBRATED)
    assert answer("run", job, "--pending")["partition_id"] == "2027-01-02"
    assert project.sql("SELECT rows_scored, rows_labelled FROM runs, evaluations") == [(150, 150)]
    assert "uses $partition" in command("run", job).stderr

    server.execute("CREATE SEQUENCE counter")
    with pytest.raises(batchcredal.UsageError, match="read-only transaction"):
        project.run("x", source=with_column(server, "nextval('counter')"), **UNCALIBRATED)
    for query in ["DELETE FROM features RETURNING *", "WITH gone AS (DELETE FROM features RETURNING *) TABLE gone"]:
        assert command("run", project.job(source=server.query(query))).exit_code == 2
    assert server.execute("SELECT count(*) FROM features") == [(300,)]


def test_a_role_needs_only_the_columns_that_the_job_uses_and_its_password_is_never_kept(project, server, monkeypatch):
    role = f"reader_{project.folder.name[-8:]}"
    server.execute(
        f'CREATE ROLE {role} LOGIN; CREATE SCHEMA "My ML"; GRANT USAGE ON SCHEMA "My ML" TO {role}; '
        'ALTER TABLE features SET SCHEMA "My ML"'
    )
    uri = server.uri.replace("postgres@", f"{role}:hunter2@")
    source = server.table("my ml.FEATURES") | {"database": uri}
    assert "permission denied for table features" in command("run", project.job(source=source)).stderr
    assert 'Did you mean "My ML.features"' in command("run", project.job(source=source | {"table": "features"})).stderr
    server.execute(f'GRANT SELECT (customer_id, {", ".join(map(quoted, FEATURES))}) ON "My ML".features TO {role}')
    assert project.run(source=source).rows_scored == 300
    assert project.run(source=source | {"database": uri.replace("hunter2", "changed")}).skipped
    assert "hunter2" not in str(project.sql("FROM runs"))

    monkeypatch.chdir(project.folder)
    options = ["--label", "outcome", "--key", "customer_id", "--exclude", "region", "--trees", 3, "-o", "new"]
    said = [
        command("train", uri, *options),
        command("train", uri.replace("hunter2", "hunter2@/"), "--table", "features", *options),
        command("train", "holdout.parquet", *options, "--score", uri, "--score-table", "My ML.features"),
    ]
    assert [result.exit_code for result in said] == [2, 2, 0]
    assert "hunter2" not in "".join(result.output for result in said) + Path("new/job.toml").read_text()
    monkeypatch.setenv("WAREHOUSE", uri)
    assert batchcredal.run_job("new/job.toml").rows_scored == 300


def test_rows_stream_from_one_snapshot_and_a_lost_connection_is_a_reason_to_try_later(server):
    server.execute("CREATE TABLE wide AS SELECT id, repeat('x', 1000) AS text FROM generate_series(1, 40000) AS id")
    location = Location(database=server.uri, query="SELECT * FROM wide WHERE text <> $partition")
    table = open_database_table(location, Path(), "a")
    request = Request(("id", "text"), frozenset(), None, None)
    reading = "FROM pg_stat_activity WHERE query LIKE 'COPY%' AND state = 'active' AND datname = current_database()"

    with closing(table.read(request).batches) as batches:
        first = next(batches)
        # A driver that had taken in the whole result would have let the server finish.
        assert server.execute(f"SELECT count(*) {reading}") == [(1,)]
        server.execute("DELETE FROM wide WHERE id > 39000")
        assert pa.Table.from_batches([first, *batches])["id"].to_pylist() == list(range(1, 40001))
    with closing(table.read(request).batches) as batches:
        next(batches)
        server.execute(f"SELECT pg_terminate_backend(pid) {reading}")
        with pytest.raises(batchcredal.TryLaterError, match="Cannot read the query on postgresql:"):
            list(batches)


def test_a_signal_stops_a_run_that_waits_for_its_query(project, server):
    job = project.job(source=with_column(server, "pg_sleep(100)"), **UNCALIBRATED)
    sleeping = "SELECT count(*) FROM pg_stat_activity WHERE wait_event = 'PgSleep' AND datname = current_database()"
    with subprocess.Popen([sys.executable, "-m", "batchcredal", "run", job]) as run:
        while run.poll() is None and server.execute(sleeping) == [(0,)]:
            time.sleep(0.05)
        run.send_signal(signal.SIGTERM)
        assert run.wait(50) == 130
    assert server.execute(sleeping) == [(0,)]
    assert not project.leftovers()


def test_a_connection_profile_names_postgresql_or_another_driver(project, server, monkeypatch):

    rows = project.source.with_columns(day=pl.Series([date(2027, 1, 1), date(2027, 1, 2)] * 150))
    project.write_source(rows)
    project.execute("CREATE TABLE features AS FROM 'customers.parquet'", "other.duckdb")
    monkeypatch.setenv("ADBC_PROFILE_PATH", str(project.folder))
    manifest = project.folder / "driver.toml"
    driver = {"entrypoint": "duckdb_adbc_init", "shared": adbc_driver_duckdb.driver_path()}
    manifest.write_text(tomli_w.dumps({"manifest_version": 1, "Driver": driver}))
    profiles = {
        "pg": {"driver": adbc_driver_postgresql._driver_path(), "Options": {"uri": server.uri}},
        "other": {"driver": str(manifest), "Options": {"path": str(project.folder / "other.duckdb")}},
    }
    for name, profile in profiles.items():
        (project.folder / f"{name}.toml").write_text(tomli_w.dumps({"profile_version": 1} | profile))

    project.run("all", source=with_column(server, "'1.50'::money") | {"database": "profile://pg"}, **UNCALIBRATED)
    assert project.sql("SELECT DISTINCT extra FROM predictions") == [(Decimal("1.50"),)]
    project.results.unlink()
    other = lakes.NO_PATH | {"database": "profile://other"}
    job = project.job(source=other | {"table": "main.features", "partition_column": "day"}, **UNCALIBRATED)
    assert command("run", job, "--pending").exit_code == 0
    project.run("west", source=other | {"query": "SELECT * FROM features WHERE region = $partition"}, **UNCALIBRATED)
    counts = project.sql("SELECT partition_id, count(*) FROM predictions GROUP BY 1 ORDER BY 1")
    assert counts == [("2027-01-01", 150), ("2027-01-02", 150), ("west", 100)]
    assert "would need quotes" in command("run", project.job(source=other | {"table": "a; b"})).stderr

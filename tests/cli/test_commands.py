import csv
import io
import json
import os
import pty
import signal
import subprocess
import sys
import time
from contextlib import suppress

import duckdb
import polars as pl
import pytest
from projects import command, customers

import batchcredal


@pytest.fixture
def here(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    customers(400).write_parquet("customers.parquet")
    return tmp_path


def answer(query, job="churn/job.toml"):
    return json.loads(command("sql", job, query, "--json").stdout)


@pytest.mark.slow
def test_json_keeps_every_column_and_gives_sums_as_numbers(project):
    project.run()
    assert answer("SELECT 1 AS a, sum(2) AS a FROM runs", project.job()) == [{"a": 1, "a_1": 2}]
    assert answer("PIVOT (SELECT status FROM runs) ON status", project.job()) == [{"finished": 1}]


@pytest.mark.slow
@pytest.mark.parametrize("number", [signal.SIGINT, signal.SIGTERM])
def test_a_signal_stops_even_an_endless_query_and_leaves_nothing(project, number):
    project.execute("CREATE TABLE t AS FROM 'customers.parquet'", "wh.duckdb")
    endless = "FROM t WHERE (SELECT sum(hash(i)) FROM range(1000000000000000) numbers(i)) > 0"
    job = project.job(source={"path": None, "database": "wh.duckdb", "query": endless})
    with subprocess.Popen([sys.executable, "-m", "batchcredal", "run", job], stderr=subprocess.PIPE, text=True) as run:
        try:
            assert "Calibrating" in run.stderr.readline()
            time.sleep(1)  # for the query to begin
            run.send_signal(number)
            assert run.wait(30) == 130
            *notes, last = run.stderr.read().splitlines()
            assert last.startswith("Error: Stopped") and all(note.startswith("Never automated") for note in notes)
        finally:
            run.kill()
    assert project.sql("SELECT status, (SELECT count(*) FROM predictions) FROM runs") == [("stopped", 0)]
    assert not project.leftovers()


@pytest.mark.slow
def test_the_demo_runs_twice_but_not_over_other_files(here):
    assert "Try next" in command("demo").stdout
    job = here / "batchcredal-demo/job.toml"
    job.write_text(edited := job.read_text() + "# mine\n")
    assert ("Run 1 still stands" in command("demo").stdout, job.read_text()) == (True, edited)
    assert command("demo", here).exit_code == 2


@pytest.mark.slow
def test_sql_prints_a_table_csv_or_json(project):
    job, query = (project.job(), "SELECT 'a,b' AS text, [0.37::FLOAT] AS list, NULL AS nothing, 'nan'::DOUBLE AS nan")
    project.run()
    assert command("sql", job, query).stdout.splitlines()[::2] == [
        "text  list    nothing  nan",
        "a,b   [0.37]  NULL     nan",
    ]
    assert command("sql", job, query, "--csv").stdout == 'text,list,nothing,nan\n"a,b",[0.37],,nan\n'
    assert answer(query, job) == [{"text": "a,b", "list": [pytest.approx(0.37)], "nothing": None, "nan": None}]
    assert command("sql", job, "SELECT 1 AS a, 2 AS a", "--csv").stdout.splitlines()[1] == "1,2"
    assert "the first 1,000 rows" in command("sql", job, "FROM range(1001)").stdout
    assert len(answer("FROM range(20000)", job)) == 20000


@pytest.mark.slow
@pytest.mark.parametrize(
    ("query", "message"),
    [
        ("DELETE FROM classes", "one SELECT"),
        ("SELECT 1; DROP VIEW runs", "one SELECT"),
        ("FROM prediction", "does not exist"),
        ("SELECT error('late') FROM predictions", "late"),
    ],
)
def test_sql_only_reads(project, query, message):
    project.run()
    result = command("sql", project.job(), query)
    assert (result.exit_code, message in result.stderr) == (2, True)


@pytest.mark.slow
@pytest.mark.both_stores
def test_sql_creates_no_file_whatever_the_query_calls(project, monkeypatch, tmp_path_factory):
    project.run()
    monkeypatch.chdir(empty := tmp_path_factory.mktemp("empty"))
    copy = "WITH written AS (COPY (SELECT 1) TO 'out.csv') SELECT 1"
    serialized = "json_serialize_sql('" + copy.replace("'", "''") + "')"
    for query in [
        copy,
        "FROM enable_logging(storage = 'file', storage_path = 'log')",
        "FROM enable_profiling(format = 'json', save_location = 'profile.json')",
        f"FROM json_execute_serialized_sql({serialized})",
        f"""SELECT 'é' FROM system.main."JSON_execute_serialized_sql" /* ( */ ({serialized})""",
        "FROM query('FROM json_execute_' || $$serialized_sql(" + serialized + ")$$)",
    ]:
        assert (command("sql", project.job(), query).exit_code, list(empty.iterdir())) == (2, [])


@pytest.mark.slow
@pytest.mark.parametrize(
    ("query", "rows"),
    [
        ("SELECT 'query(' AS query -- a comment", 1),
        ("PIVOT predictions ON prediction USING count(*) GROUP BY run_id", 1),
        ("DESCRIBE classes", 3),
        ("FROM predictions JOIN '{folder}/outcomes.parquet' USING (customer_id)", 300),
    ],
)
def test_sql_still_takes_any_query_that_only_reads(project, query, rows):
    project.run()
    assert len(answer(query.format(folder=project.folder), project.job())) == rows


def test_sql_csv_leaves_text_as_text_in_a_spreadsheet(project):
    risky = ["=1+1", "+49 30", "-a", "@A1", "\t=1", " =1", "\uff1d1", "007", "1E5", "1.50", "3/4", "9" * 16]
    safe = ["a=1", "12", "0.5", "2027-01-31", "a;=1", "a\r=1", 'say "x"', "São Paulo"]
    project.write_source(project.source[: len(risky + safe)].with_columns(note=pl.Series(risky + safe)))
    project.run(source={"keep": ["note"]})
    query = """SELECT note AS "=name", -1.5 AS n, -2 AS i, TIME '01:02:03' AS t FROM predictions ORDER BY customer_id"""

    def table(*options):
        printed = command("sql", project.folder / "job.toml", query, "--csv", *options).stdout_bytes.decode()
        assert '"a;=1"' in printed  # or a spreadsheet that parts cells at semicolons would run it
        return list(csv.reader(io.StringIO(printed, newline="")))

    others = ["-1.5", "-2", "01:02:03"]
    assert table() == [["'=name", "n", "i", "t"], *([text, *others] for text in [*(f"'{t}" for t in risky), *safe])]
    assert table("--raw") == [["=name", "n", "i", "t"], *([text, *others] for text in risky + safe)]


@pytest.mark.slow
def test_calibration_rows_may_depend_on_the_partition_in_every_interface(project):
    project.write_night("a", project.holdout[:200], "holdout")
    job = project.job(calibration={"path": "holdout/day={partition}"})
    assert "--partition" in command("calibrate", job).stderr
    run = batchcredal.run_job(job, "a")
    shown = json.loads(command("calibrate", job, "--partition", "a", "--no-compare", "--json").stdout)
    assert shown["calibration_id"] == run.calibration_id
    sets = project.predictions()["conformal_set"].to_list()
    assert batchcredal.Scorer.from_job(job, partition="a").score(project.source)["conformal_set"].to_pylist() == sets
    with duckdb.connect() as connection:
        batchcredal.register_scorer(connection, job, partition="a")
        rows = connection.read_parquet(str(project.folder / "customers.parquet")).set_alias("t")
        assert [own for (own,) in rows.project("score(t).conformal_set").fetchall()] == sets


@pytest.mark.slow
def test_sql_installs_and_loads_no_extension_by_itself(project):
    project.run()
    query = "SELECT DISTINCT value FROM duckdb_settings() WHERE name LIKE 'auto%_known_extensions'"
    assert answer(query, project.job()) == [{"value": "false"}]


def test_sql_before_any_run_says_so_and_creates_nothing(project):
    assert "has no results yet" in command("sql", project.job(), "SELECT 1").stderr
    assert not (project.folder / "scores.duckdb").exists()


@pytest.mark.slow
def test_a_terminal_gets_a_progress_bar_and_a_pipe_does_not(project):
    call = [sys.executable, "-m", "batchcredal", "run", project.job(), "--force"]
    assert "Scoring" not in subprocess.run(call, capture_output=True, text=True, check=True).stderr
    screen, terminal = pty.openpty()
    with subprocess.Popen(call, stderr=terminal, stdout=subprocess.DEVNULL, env=os.environ | {"TERM": "xterm"}) as run:
        os.close(terminal)
        shown = b""
        with suppress(OSError):  # Linux raises once the other end has closed
            while chunk := os.read(screen, 2**16):
                shown += chunk
    assert (run.returncode, b"300 rows" in shown) == (0, True)


def test_help_loads_no_heavy_library():
    script = "import sys, batchcredal.cli.main; print({'numpy', 'pyarrow', 'duckdb', 'pydantic'} & set(sys.modules))"
    assert subprocess.check_output([sys.executable, "-c", script], text=True) == "set()\n"

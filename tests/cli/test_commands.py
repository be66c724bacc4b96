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
from projects import CLASSES, FEATURES, command, customers

import batchcredal


@pytest.fixture
def here(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    customers(400).write_parquet("customers.parquet")
    return tmp_path


def train(*arguments, data="customers.parquet"):
    return command("train", data, "--label", "outcome", "--trees", "10", "-o", "churn", *arguments)


def answer(query, job="churn/job.toml"):
    return json.loads(command("sql", job, query, "--json").stdout)


def test_two_commands_lead_from_a_labelled_table_to_sql(here):
    trained = train("--key", "CUSTOMER_ID", "--exclude", "visits")
    assert 'Features: age, tenure_days, spend, my col, say "x", region\n' in trained.stdout
    assert "Next: batchcredal run churn/job.toml" in trained.stdout
    assert json.loads(command("run", "churn/job.toml", "--json").stdout)["rows_scored"] == 400
    assert answer("SELECT count(DISTINCT customer_id) AS n FROM predictions") == [{"n": 400}]


def test_calibration_rows_are_not_trained_on(here):
    noise = customers(400).with_columns(pl.col("outcome").shuffle(seed=0))
    noise.write_parquet("customers.parquet")
    result = json.loads(train("--key", "customer_id", "--json").stdout)
    assert (result["features"], result["classes"]) == ([*FEATURES, "region"], CLASSES)
    assert result["training_rows"] + result["calibration_rows"] == 400
    command("run", "churn/job.toml")
    assert answer("SELECT max(accuracy) AS accuracy FROM tuning")[0]["accuracy"] < 0.4  # a forest recalls its own rows


def test_rows_without_a_label_are_scored_but_not_trained_on(project, here):
    project.execute(
        "CREATE TABLE t AS SELECT * REPLACE (if(customer_id > 300, NULL, outcome) AS outcome) FROM 'customers.parquet'",
        "wh.duckdb",
    )
    result = json.loads(train("--table", "t", "--key", "customer_id", "--json", data="wh.duckdb").stdout)
    assert result["training_rows"] + result["calibration_rows"] == 300
    assert "scored 400 rows" in command("run", "churn/job.toml").stdout


def test_train_learns_from_categories_and_leaves_out_other_text(here):
    regions = pl.when(pl.col("outcome") != "stays").then("outcome")
    customers(400).select("outcome", region=regions, name=pl.format("n{}", "customer_id")).write_parquet(
        "customers.parquet"
    )
    assert "neither numbers nor categories: name" in train().stdout
    command("run", "churn/job.toml")
    assert answer("SELECT min(accuracy) AS accuracy FROM tuning") == [{"accuracy": 1}]


def test_blank_text_is_no_class_and_no_category(here):
    table, is_blank = customers(400), pl.col("customer_id") % 9 == 0
    blanked = table.with_columns(
        pl.when(is_blank).then(pl.lit(" ")).otherwise(name).alias(name) for name in ("outcome", "region")
    )
    blanked.write_parquet("customers.parquet")
    assert json.loads(train("--key", "customer_id", "--json").stdout)["classes"] == CLASSES
    scorer = batchcredal.Scorer.from_job("churn/job.toml")
    assert scorer.score(blanked).equals(scorer.score(blanked.with_columns(pl.col("region").replace(" ", None))))


def test_training_again_needs_force(here):
    train()
    (here / "churn/job.toml").write_text("# edited")
    assert (train().exit_code, (here / "churn/job.toml").read_text()) == (2, "# edited")
    assert (train("--force").exit_code, (here / "churn/job.toml").read_text()) == (0, "# edited")


def test_retraining_keeps_the_job_that_points_at_new_rows(here):
    train("--key", "customer_id")
    pl.read_parquet("customers.parquet")[:7].write_parquet("tonight.parquet")
    job = here / "churn/job.toml"
    job.write_text(job.read_text().replace("../customers.parquet", "../tonight.parquet"))
    before = batchcredal.run_job(job)
    retrained = train("--key", "customer_id", "--force", "--seed", "1")
    assert ("is kept as it is" in retrained.stderr, "Warning" in retrained.stderr) == (True, False)
    after = batchcredal.run_job(job)
    assert (after.rows_scored, after.model_id != before.model_id) == (7, True)
    job.write_text(job.read_text().replace("calibration.parquet", "../tonight.parquet"))
    assert "does not use the new calibration rows" in train("--force").stderr


@pytest.mark.parametrize(
    ("arguments", "data", "code", "message"),
    [
        ([], "absent.parquet", 2, "There is no file at absent.parquet"),
        ([], "wh.duckdb", 2, "--table"),
        (["--key", "customer"], "customers.parquet", 3, 'Did you mean "customer_id"?'),
        (["--key", "outcome"], "customers.parquet", 2, "is the label"),
        (["--key", "region"], "customers.parquet", 3, "is not unique"),
        (["--key", "customer_id", "--key", "age"], "customers.parquet", 3, "is NULL in some rows"),
        (["--label", "spend"], "customers.parquet", 3, "distinct values"),
    ],
)
def test_train_refuses_and_writes_nothing(here, arguments, data, code, message):
    result = train(*arguments, data=data)
    assert message in result.stderr
    assert (result.exit_code, (here / "churn").exists()) == (code, False)


@pytest.mark.parametrize(
    ("data", "output"), [("calibration.parquet", "."), ("*.parquet", "."), (".", "churn"), ("**/*.parquet", "a/b")]
)
def test_train_never_writes_into_its_own_input(here, data, output):
    (here / "customers.parquet").rename("calibration.parquet")
    assert "would become part of" in train("-o", output, "--force", data=data).stderr
    assert [(file.name, len(pl.read_parquet(file))) for file in here.iterdir()] == [("calibration.parquet", 400)]
    assert train(data="*.parquet").exit_code == 0


def test_the_row_labels_of_pandas_are_no_feature(here):
    customers(400).to_pandas().sample(300, random_state=0).to_parquet("customers.parquet")
    assert json.loads(train("--key", "customer_id", "--json").stdout)["features"] == [*FEATURES, "region"]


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
            assert (run.wait(30), run.stderr.read().startswith("Error: Stopped")) == (130, True)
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


def test_sql_installs_and_loads_no_extension_by_itself(project):
    project.run()
    query = "SELECT DISTINCT value FROM duckdb_settings() WHERE name LIKE 'auto%_known_extensions'"
    assert answer(query, project.job()) == [{"value": "false"}]


def test_sql_before_any_run_says_so_and_creates_nothing(project):
    assert "has no results yet" in command("sql", project.job(), "SELECT 1").stderr
    assert not (project.folder / "scores.duckdb").exists()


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

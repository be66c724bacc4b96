"""Each mistake gets its exit code and a message with its cause, and earlier results stay."""

import json

import polars as pl
import pytest
from polars.testing import assert_frame_equal
from projects import command

ROW = pl.int_range(pl.len())


def source_with(**columns):
    return lambda project: project.write_source(project.source.with_columns(**columns))


def holdout_with(**columns):
    return lambda project: project.holdout.with_columns(**columns).write_parquet(project.folder / "holdout.parquet")


def at_row(number, value, column):
    return pl.when(number - 1 == ROW).then(pl.lit(value)).otherwise(column)


def rewritten(name, change):
    return lambda project: (project.folder / name).write_bytes(change((project.folder / name).read_bytes()))


def manifest_with(**fields):
    return rewritten("model/manifest.json", lambda text: json.dumps(json.loads(text) | fields).encode())


def removed(name):
    return lambda project: (project.folder / name).unlink()


def changed_source(change):
    return lambda project: project.write_source(change(project.source))


BAD_FILES = {
    "no source": (removed("customers.parquet"), 75, "There is no file at"),
    "no calibration": (removed("holdout.parquet"), 2, "Correct the path under [calibration]"),
    "no manifest": (removed("model/manifest.json"), 2, "is not a model directory"),
    "no graph": (removed("model/model.onnx"), 2, "model.onnx cannot be read"),
    "torn graph": (rewritten("model/model.onnx", lambda content: content[:-1]), 2, "does not match its checksum"),
    "torn manifest": (rewritten("model/manifest.json", lambda content: content[:99]), 2, "is damaged"),
    "edited classes": (manifest_with(classes=list("abcd")), 2, "was changed after the export"),
    "manifest of another shape": (manifest_with(members="many"), 2, 'is wrong at "members"'),
    "newer model": (manifest_with(format_version=99), 2, "Upgrade batchcredal"),
    "torn source": (rewritten("customers.parquet", lambda content: content[:-99]), 3, "not a whole Parquet file"),
    "broken page": (
        rewritten("customers.parquet", lambda content: content[:4] + bytes(900) + content[904:]),
        3,
        "Cannot read",
    ),
    "empty source": (changed_source(lambda rows: rows[:0]), 3, "has no rows"),
    "no feature": (
        changed_source(lambda rows: rows.rename({"tenure_days": "tenure_day"})),
        3,
        'customers.parquet has no column "tenure_days", which the model needs. Did you mean "tenure_day"?',
    ),
    "no key": (changed_source(lambda rows: rows.drop("customer_id")), 3, 'no column "customer_id"'),
    "date for a number": (source_with(age=pl.date(2027, 1, 1)), 3, '"age" of customers.parquet has the type date32'),
    "text in a number": (
        source_with(age=at_row(5, "n/a", pl.col("age").cast(pl.String))),
        3,
        'is "n/a" in row 5 (not a number)',
    ),
    "infinity": (source_with(age=at_row(250, float("inf"), "age")), 3, '"age" is "inf" in row 250'),
    "beyond float32": (source_with(age=at_row(7, 1e39, "age")), 3, 'is "1e+39" in row 7'),
    "NULL key": (source_with(customer_id=at_row(299, None, "customer_id")), 3, '"customer_id" is NULL in row 299'),
    "repeated key": (source_with(customer_id=at_row(300, 801, "customer_id")), 3, "2 rows have the value 801"),
    "key of another type": (
        source_with(customer_id=pl.col("customer_id") + 0.5),
        3,
        "is DOUBLE in the source, but BIGINT",
    ),
    "unknown label": (
        holdout_with(outcome=at_row(9, "Stays", "outcome")),
        3,
        '"Stays", which is not one of the model\'s classes',
    ),
    "NULL label": (holdout_with(outcome=at_row(9, None, "outcome")), 3, "holds NULL"),
}

BAD_SETTINGS = {
    "mistyped key": ({"credal": {"discrad": 0.4}}, '[credal] "discrad" is not a setting. Did you mean "discard"?'),
    "mistyped section": ({"conformel": {"coverage": 0.8}}, 'Did you mean "conformal"?'),
    "misplaced key": ({"credal": {"coverage": 0.8}}, "It belongs under [conformal]"),
    "mistyped choice": ({"conformal": {"empty": "kept"}}, 'Did you mean "keep"?'),
    "percentage": ({"conformal": {"coverage": 90}}, "coverage = 90 is not valid"),
    "discard too large": ({"credal": {"discard": 40}}, "a number from 0 to 1"),
    "discard as a boolean": ({"credal": {"discard": True}}, "discard = True is not valid"),
    "quoted boolean": ({"conformal": {"per_class": "false"}}, 'per_class = "false" is not valid'),
    "memory without a unit": ({"runtime": {"memory_limit": "2000"}}, 'such as "2GB"'),
    "mistyped distance": ({"credal": {"distance": "euclidian"}}, 'Did you mean "euclidean"?'),
    "cost of no class": ({"credal": {"costs": {"leaves": {"stay": 5}}}}, 'Did you mean "stays"?'),
    "negative cost": ({"credal": {"costs": {"leaves": {"stays": -5}}}}, "costs.leaves.stays = -5"),
    "costs as a matrix": ({"credal": {"costs": [[0, 1], [1, 0]]}}, "fraud = { ok = 10 }"),
    "coverage of no class": ({"conformal": {"class_coverage": {"left": 0.99}}}, 'class_coverage names "left"'),
    "class coverage overall": (
        {"conformal": {"class_coverage": {"leaves": 0.99}, "per_class": False}},
        "per_class = true",
    ),
    "no label": ({"calibration": {"label": None}}, '[calibration] "label" is missing'),
    "no source": ({"source": None}, "[source] is missing"),
    "two locations": ({"source": {"table": "t"}}, '[source] needs "path" or "iceberg" alone'),
    "auto without calibration": ({"calibration": None}, "needs a [calibration] section"),
    "key kept too": ({"source": {"keep": ["Customer_id"]}}, "more than once"),
    "reserved name": ({"source": {"keep": ["Prediction"]}}, 'a column "Prediction" of their own'),
    "another key": ({"source": {"key": ["customer_id", "region"]}}, 'has the key "customer_id"'),
    "another job": ({"name": "fraud"}, 'belongs to the job "churn"'),
    "coverage of all but 1": ({"conformal": {"coverage": 0.9999999999}}, "less than or equal to 0.999999"),
    "absurd memory": ({"runtime": {"memory_limit": "99999999TB"}}, 'such as "2GB"'),
    "DuckDB's own schema": ({"output": {"schema": "pg_catalog"}}, "DuckDB's own"),
    "a file for each partition": ({"output": {"database": "{partition}.duckdb"}}, "one store holds every partition"),
    "CSV setting astray": ({"source": {"delimiter": ";"}}, "It belongs under [source.csv]"),
    "model and members": ({"members": {"columns": ["p"], "classes": [1]}}, 'needs either "model"'),
    "URL": ({"source": {"path": "https://example.com/rows.parquet"}}, "has the URL"),
    "no such table": ({"source": {"path": None, "database": "scores.duckdb", "table": "run"}}, 'Did you mean "runs"?'),
    "not a SELECT": (
        {"source": {"path": None, "database": "scores.duckdb", "query": "DELETE FROM _runs"}},
        "one SELECT",
    ),
    "broken query": ({"source": {"path": None, "database": "scores.duckdb", "query": "SELEKT"}}, "syntax error"),
    "output over a Parquet file": ({"output": {"database": "holdout.parquet"}}, "not a valid DuckDB"),
    "output under a file": ({"output": {"database": "holdout.parquet/x.duckdb"}}, "Check the path"),
}


@pytest.fixture(scope="module")
def already_run(template, tmp_path_factory):
    project = template.copy_to(tmp_path_factory.mktemp("already_run"))
    project.run()
    return project


def assert_refused(project, earlier, job, code, message):
    result = command("run", job)
    assert message in result.stderr
    assert (result.exit_code, result.stdout) == (code, "")
    assert_frame_equal(project.table("FROM predictions"), earlier.table("FROM predictions"))
    recorded = project.sql("SELECT status FROM runs WHERE run_id > 1")
    assert recorded == [("refused",)] if code == 3 else recorded in ([], [("failed",)])
    assert not project.leftovers()


@pytest.mark.slow
@pytest.mark.parametrize(("spoil", "code", "message"), BAD_FILES.values(), ids=BAD_FILES)
def test_bad_files(already_run, tmp_path, spoil, code, message):
    project = already_run.copy_to(tmp_path)
    spoil(project)
    assert_refused(project, already_run, project.job(runtime={"chunk_rows": 100}), code, message)


@pytest.mark.parametrize(("changes", "message"), BAD_SETTINGS.values(), ids=BAD_SETTINGS)
def test_bad_settings(already_run, tmp_path, changes, message):
    project = already_run.copy_to(tmp_path)
    assert_refused(project, already_run, project.job(**changes), 2, message)


def test_every_mistake_in_a_job_is_reported_at_once(project):
    result = command("run", project.job(name=None, credal={"tune": "u70"}, runtime={"threads": 0}))
    assert len(result.stderr.splitlines()) == 1 + 3


@pytest.mark.parametrize(
    ("content", "message"), [(b"name = churn", "not valid TOML"), (b"\xff\xfe", "not UTF-8"), (None, "No such file")]
)
def test_an_unreadable_job_file(tmp_path, content, message):
    if content:
        (tmp_path / "job.toml").write_bytes(content)
    result = command("run", tmp_path / "job.toml")
    assert (result.exit_code, message in result.stderr) == (2, True)


@pytest.mark.both_stores
def test_a_refused_first_run_does_not_bind_the_store_to_its_key(project):
    assert command("run", project.job(source={"key": ["nobody"]})).exit_code == 3
    assert command("run", project.job(source={"key": ["region"]})).exit_code == 3
    project.run()
    assert project.sql("SELECT status FROM runs ORDER BY run_id") == [("refused",), ("refused",), ("finished",)]
    assert project.sql("SELECT count(DISTINCT customer_id) FROM predictions") == [(300,)]

"""What Delta, Iceberg and PostgreSQL tables have in common, as the source, the calibration rows and the labels."""

import json
import re
import uuid
from contextlib import contextmanager
from datetime import UTC, date, datetime, timedelta
from decimal import Decimal
from pathlib import Path

import joblib
import lakes
import polars as pl
import pyarrow as pa
import pytest
from projects import FEATURES, LABELS, answer, command

import batchcredal

pytestmark = pytest.mark.slow

DOCS = Path(__file__).parents[2] / "docs"
DAYS = ["2027-01-01", "2027-01-02", "2027-01-03"]


@pytest.fixture(params=["delta", "iceberg", "postgres"])
def lake(request, project, monkeypatch):
    if request.param == "postgres":
        return lakes.Postgres(request.getfixturevalue("warehouse"))
    return lakes.Delta(project.folder) if request.param == "delta" else lakes.Iceberg(project.folder, monkeypatch)


def on(day, rows):
    return rows.with_columns(day=date.fromisoformat(day))


def scored_days(job):
    result = command("run", job, "--pending", "--json")
    assert result.exit_code in (0, 4), result.stderr
    return [run["partition_id"] for run in map(json.loads, result.stdout.splitlines()) if not run["skipped"]]


@contextmanager
def hidden(files):
    """Take data files away for a while, so that any attempt to read them fails."""
    for file in files:
        file.rename(file.with_suffix(".hidden"))
    yield
    for file in files:
        file.with_suffix(".hidden").rename(file)


def test_the_results_are_those_from_parquet_without_the_deleted_rows(project, lake):
    deleted = project.source["customer_id"].to_list()[5::7]
    kept = project.source.filter(~pl.col("customer_id").is_in(deleted))
    source = lake.write("features", project.source[:100].drop("outcome"))
    lake.write("features", project.source[100:].drop("outcome"))
    lake.delete("features", "customer_id", deleted)
    calibration = lake.write("holdout", project.holdout)
    labels = LABELS | lake.write("outcomes", project.source["customer_id", "outcome"])
    sections = {"source": source | {"segments": ["region"]}, "calibration": calibration, "labels": labels}

    assert project.run(**sections).rows_scored == len(kept) < len(project.source)
    assert project.run(**sections).skipped
    assert project.sql("SELECT input_version FROM runs") == [(lake.version("features"),)]
    job = project.job(**sections)
    assert (
        answer("explain", job, "--key", kept["customer_id"][0])["prediction"] == project.predictions()["prediction"][0]
    )
    checked = answer("check", job, "--rows", 10)
    assert (checked["sample"]["rows_scored"], checked["source_rows"]) == (10, None)  # Only the sample is copied.
    assert answer("compare", job, "--set", "conformal.coverage=0.8")["rows_labelled"] == len(kept)
    from_lake = project.contents()

    project.results.unlink()
    project.write_source(kept.drop("outcome"))
    project.run(source={"segments": ["region"]}, labels=LABELS)
    assert from_lake == project.contents()
    assert not project.leftovers()


def test_keys_of_uuid_numeric_and_timestamptz_are_exact_and_join_their_labels(project, lake):
    count = len(project.source)
    keys = {
        "amount": pa.array([Decimal(f"{10**25 + row}.000000001") for row in range(count)], pa.decimal128(35, 9)),
        "seen": pa.array(datetime(2027, 3, 28, tzinfo=UTC) + timedelta(0, 60 * row, row) for row in range(count)),
        "token": pa.array([uuid.UUID(int=row * 3**70 % 2**128).bytes for row in range(count)], pa.uuid()),
    }
    if isinstance(lake, lakes.Delta):  # Delta has no type for them.
        keys["token"] = pa.array(map(str, keys["token"].to_pylist()))
    rows = project.source.to_arrow()
    rows = pa.table([*rows.columns, *keys.values()], names=[*rows.column_names, *keys])
    table = lake.write("features", rows)
    if isinstance(lake, lakes.Postgres):
        lake.execute("ALTER TABLE features ALTER amount TYPE numeric(35, 9)")
    project.run(source=table | {"key": list(keys), "keep": ["customer_id"]}, labels=LABELS | table)
    with project.connect() as connection:
        stored = connection.sql("SELECT amount, seen, token FROM predictions ORDER BY customer_id")
        token_type = "VARCHAR" if isinstance(lake, lakes.Delta) else "UUID"
        assert list(map(str, stored.types)) == ["DECIMAL(35,9)", "TIMESTAMP WITH TIME ZONE", token_type]
        amounts, times, tokens = (column.to_pylist() for column in stored.to_arrow_table().columns)
    assert (amounts, times) == (keys["amount"].to_pylist(), keys["seen"].to_pylist())
    assert list(map(str, tokens)) == list(map(str, keys["token"].to_pylist()))
    assert project.sql("SELECT rows_labelled FROM evaluations") == [(count,)]


def test_pending_scores_only_the_changed_partitions_and_takes_in_changed_labels(project, lake):
    rows = project.source.drop("outcome")
    outcomes = project.source["customer_id", "outcome"]
    nights = pl.concat(on(day, rows[100 * number :][:100]) for number, day in enumerate(DAYS))
    source = lake.write("features", nights, "day") | {"partition_column": "DAY"}
    labels = LABELS | lake.write("outcomes", on(DAYS[0], outcomes[:40]), "day") | {"partition_column": "day"}
    job = project.job(source=source, labels=labels)
    has_log = not isinstance(lake, lakes.Postgres)

    def files(table, *days):
        return [file for file in (lake.files(table) if has_log else []) if file.parent.name[4:] in days]

    def labelled():
        return project.sql("SELECT partition_id, rows_labelled FROM evaluations WHERE rows_labelled > 0 ORDER BY 1")

    assert scored_days(job) == DAYS
    assert labelled() == [(DAYS[0], 40)]
    assert len(files("features", *DAYS)) == 3 * has_log
    with hidden(files("features", *DAYS) + files("outcomes", *DAYS)):
        assert scored_days(job) == []
        assert batchcredal.run_job(job, DAYS[0]).skipped

    # Only the deletion vector of the second day's file changes, and the third day is left without any row.
    lake.delete("features", "customer_id", rows["customer_id"][190:].to_list())
    lake.write("features", on("2027-01-04", rows[:7]))
    with hidden(files("features", DAYS[0])):
        assert scored_days(job) == [DAYS[1], "2027-01-04"]
    assert project.sql("SELECT rows_scored, input_version FROM runs WHERE run_id > 3 ORDER BY run_id") == [
        (count, lake.version("features")) for count in (90, 7)
    ]
    absent = command("run", job, "--partition", DAYS[2])
    assert (absent.exit_code, f'no row of the partition "{DAYS[2]}"' in absent.stderr) == (75, True)
    assert "needs a partition" in command("run", job).stderr
    assert 'holds times, and the partition "north" is none' in command("run", job, "--partition", "north").stderr

    lake.replace("features", on(DAYS[0], rows[:100]), "day", DAYS[0])  # new files with the same rows
    assert scored_days(job) == []
    lake.write("outcomes", on(DAYS[1], outcomes[100:125]))
    with hidden(files("features", *DAYS) + files("outcomes", DAYS[0])):
        assert [done.partition_id for done in batchcredal.evaluate_job(job)] == [DAYS[1]]
    lake.delete("outcomes", "customer_id", outcomes["customer_id"][:10].to_list())
    assert [done.partition_id for done in batchcredal.evaluate_job(job)] == [DAYS[0]]
    assert labelled() == [(DAYS[0], 30), (DAYS[1], 25)]


def test_a_partition_is_picked_by_text_by_integer_or_by_the_day_of_a_time(project, lake, monkeypatch):
    monkeypatch.setenv("PGTZ", "Asia/Tokyo")
    shops = ["o'neil\\", "x' OR '1'='1", "São Paulo", None]
    times = [datetime(2027, 1, 1, 23, 59, 59, 999999, UTC), datetime(2027, 1, 2, tzinfo=UTC)]
    rows = project.source[:12].with_columns(
        shop=pl.Series(shops * 3), week=pl.Series([7, 8, 8] * 4), seen=pl.Series(times[:1] * 5 + times[1:] * 7)
    )
    table = lake.write("features", rows.with_columns(night=pl.Series(["20270101"] * 2 + ["2027-1-2"] * 10)))
    cases = [
        ("shop", None, "shop", dict.fromkeys(shops[:3], (3, 3))),
        ("week", None, "week", {"7": (4, 4), "8": (8, 8)}),
        ("seen", None, "night", {"2027-01-01": (5, 2), "2027-01-02": (7, 7)}),
        ("seen", "%d.%m.%Y %H", "seen", {"01.01.2027 23": (5, 5), "02.01.2027 00": (7, 7)}),
    ]
    for column, time_format, labels_column, expected in cases:
        project.results.unlink(missing_ok=True)
        source = table | {"partition_column": column, "partition_format": time_format}
        labels = LABELS | table | {"partition_column": labels_column}
        job = project.job(source=source, labels=labels, calibration=None, credal={"discard": 0.4})
        assert ("belong to no partition" in command("run", job, "--pending").stderr) == (column == "shop")
        counts = project.sql(
            "SELECT partition_id, runs.rows_scored, rows_labelled FROM runs JOIN evaluations USING (partition_id)"
        )
        assert {name: tuple(rest) for name, *rest in counts} == expected


def test_a_stopped_run_resumes_and_numbers_its_rows_as_before(project, lake):
    for start in range(0, 300, 50):
        table = lake.write("features", project.source[start : start + 50])
    settings = {
        "source": table | {"key": None, "keep": ["customer_id"]},
        "runtime": {"chunk_rows": 40, "checkpoint_every": 0, "threads": 1},
    }

    def stop(rows, total):
        if rows >= 120:
            raise KeyboardInterrupt

    with pytest.raises(KeyboardInterrupt):
        project.run(progress=stop, **settings)
    project.run(**settings)
    resumed = project.predictions()
    assert project.sql("SELECT rows_resumed FROM runs WHERE is_current") == [(120,)]

    def commit_meanwhile(rows, total):
        lake.write("features", project.source[:1])

    project.run(force=True, progress=lambda rows, total: rows == 40 and commit_meanwhile(rows, total), **settings)
    assert project.predictions().equals(resumed)
    assert project.run(**settings).rows_scored == 301


def test_train_and_export_read_the_table_and_the_starter_job_scores_it(project, lake, monkeypatch):
    monkeypatch.chdir(project.folder)

    def data(table):
        return table.get("database") or table["path"] or f"iceberg:{table['iceberg']}"

    labelled = lake.write("labelled", project.holdout)
    features = lake.write("features", on(DAYS[0], project.source))
    options = ["--table", "labelled", "--score-table", "features"] if "database" in labelled else []
    options += ["--label", "outcome", "--key", "customer_id", "--exclude", "region", "--trees", 3]
    trained = answer(
        "train", data(labelled), *options, "--score", data(features), "--score-partition-column", "day", "-o", "new"
    )
    assert trained["features"] == FEATURES
    assert answer("run", "new/job.toml", "--pending")["rows_scored"] == 300

    joblib.dump(project.forest, "forest.joblib")
    options = ["--query", "SELECT * FROM labelled;"] if "database" in labelled else []
    options += [option for name in ("customer_id", "region", "outcome") for option in ("--exclude", name)]
    assert (
        answer("export", "forest.joblib", "--sample", data(labelled), *options, "-o", "exported")["features"]
        == FEATURES
    )


def test_the_job_file_in_the_docs_runs(project, lake, monkeypatch):
    page = {lakes.Delta: "delta", lakes.Iceberg: "iceberg", lakes.Postgres: "postgresql"}[type(lake)]
    jobs = re.findall(r"```toml\n(.*?)```", (DOCS / f"{page}.md").read_text(), re.DOTALL)
    (project.folder / "job.toml").write_text(next(job for job in jobs if "outcomes" in job))
    monkeypatch.setenv("LAKE", str(project.folder))
    monkeypatch.setenv("WAREHOUSE", getattr(lake, "uri", ""))
    lake.write("features", on(DAYS[0], project.source.drop("outcome")), "day")
    lake.write("holdout", project.holdout)
    lake.write("outcomes", on(DAYS[0], project.source["customer_id", "outcome"]), "day")
    assert scored_days(project.folder / "job.toml") == DAYS[:1]
    assert project.sql("SELECT rows_labelled FROM evaluations") == [(300,)]

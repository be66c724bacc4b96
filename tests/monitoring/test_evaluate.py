"""Labels that come late, or are corrected."""

import shutil
import time
from datetime import date

import polars as pl
import pytest
from polars.testing import assert_frame_equal
from projects import CLASSES, FEATURES, LABELS, NIGHTS, answer, command

import batchcredal
from batchcredal.monitoring.label_table import LabelTable

pytestmark = pytest.mark.both_stores

BY_NIGHT = {"source": NIGHTS, "labels": LABELS | {"path": "outcomes/day={partition}/*.parquet"}}
LABELLED = "SELECT partition_id, rows_labelled FROM evaluations ORDER BY 1"
COVERAGE = "SELECT * EXCLUDE (run_id) FROM coverage ORDER BY ALL"
WRONG = pl.col("outcome").replace(CLASSES, CLASSES[::-1])


def evaluated(job):
    return [partition["partition_id"] for partition in answer("evaluate", job)]


@pytest.mark.slow
def test_late_labels_give_what_labels_on_time_would_have_without_the_source_or_the_model(project):
    settings = {"source": {"segments": ["region"]}, "credal": {"costs": {"leaves": {"stays": 5}}}}
    project.run(labels=LABELS, **settings)
    on_time = project.table(COVERAGE)
    project.run(force=True, **settings)
    shutil.rmtree(project.folder / "model")
    (project.folder / "customers.parquet").unlink()
    (result,) = batchcredal.evaluate_job(project.job(labels=LABELS, source=settings["source"]))
    assert_frame_equal(project.table(COVERAGE), on_time)
    overall = on_time.filter(pl.col("class").is_null(), pl.col("slice_column").is_null(), method="conformal")
    assert (result.run_id, result.rows_labelled, result.conformal_coverage) == (2, 300, overall["coverage"].item())


@pytest.mark.slow
def test_only_partitions_whose_labels_changed_are_evaluated(project, monkeypatch):
    job, labels = project.job(**BY_NIGHT), project.source["customer_id", "outcome"]
    for day in "abc":
        project.write_night(day, project.source)
    command("run", job, "--pending")
    assert evaluated(job) == []
    project.write_night("a", labels, "outcomes"), project.write_night("b", labels[:100], "outcomes")
    assert evaluated(job) == ["a", "b"]
    project.write_night("b", labels[:150], "outcomes")
    time.sleep(0.1)
    assert evaluated(job) == ["b"]
    shutil.rmtree(project.folder / "outcomes/day=a")
    monkeypatch.delattr(LabelTable, "fingerprints")  # unchanged files are not even read
    assert evaluated(job) == []
    assert project.sql(LABELLED) == [("a", 300), ("b", 150), ("c", 0)]


@pytest.mark.slow
def test_one_table_of_labels_joins_by_partition_and_key(project):
    days = [date(2027, 1, day) for day in (1, 2, 3)]
    labels = project.source["customer_id", "outcome"]
    nights = [labels.with_columns(day=days[0]), labels[:100].with_columns(WRONG, day=days[1])]
    job = project.job(labels=LABELS | {"partition_column": "day"}, alerts={"coverage": False})
    (project.folder / "outcomes.parquet").unlink()
    command("run", job, *(f"--partition={day}" for day in days))
    pl.concat(nights).write_parquet(project.folder / "outcomes.parquet")
    assert evaluated(job) == ["2027-01-01", "2027-01-02"]
    pl.concat([*nights, labels[:7].with_columns(day=days[2])]).write_parquet(project.folder / "outcomes.parquet")
    assert evaluated(job) == ["2027-01-03"]
    assert [rows for _, rows in project.sql(LABELLED)] == [300, 100, 7]
    right, wrong = project.sql(
        "SELECT accuracy FROM coverage WHERE method = 'point' AND class IS NULL AND slice_column IS NULL "
        "AND labelled > 7 ORDER BY partition_id"
    )
    assert right[0] > 0.5 > wrong[0]


@pytest.mark.slow
def test_labels_that_do_not_say_their_partition_are_refused_unless_timeless(project):
    project.run("a")
    assert command("evaluate", project.job(labels=LABELS)).exit_code == 2
    assert evaluated(project.job(labels=LABELS | {"timeless": True})) == ["a"]


@pytest.mark.slow
@pytest.mark.parametrize("times", [(9, 10), ("9", "10"), ("2027-01-09 10:00:00+02", "2027-01-09 09:00:00Z")])
def test_the_latest_of_a_keys_labels_is_taken(project, times):
    project.run(labels=LABELS)
    right = project.table(COVERAGE)
    labels = project.source["customer_id", "outcome"]
    versions = [labels.with_columns(WRONG, at=pl.lit(times[0])), labels.with_columns(at=pl.lit(times[1]))]
    pl.concat(versions).write_parquet(project.folder / "outcomes.parquet")
    assert answer("evaluate", project.job(labels=LABELS))[0]["rows_conflicting"] == 300
    command("evaluate", project.job(labels=LABELS | {"latest_by": "at"}))
    assert_frame_equal(project.table(COVERAGE), right)


@pytest.mark.slow
def test_times_that_do_not_sort_are_refused(project):
    project.run()
    project.source.with_columns(at=pl.lit("1/2/2027")).write_parquet(project.folder / "outcomes.parquet")
    result = command("evaluate", project.job(labels=LABELS | {"latest_by": "at"}))
    assert (result.exit_code, '"1/2/2027"' in result.stderr) == (3, True)


@pytest.mark.slow
def test_an_older_partition_is_judged_by_its_own_models_classes(project):
    project.run("old")
    project.replace_model(project.holdout["outcome"].replace(CLASSES[:3], "other"))
    settings = {"calibration": None, "credal": {"discard": 0.2}}
    project.run("new", **settings)
    old, new = answer("evaluate", project.job(labels=LABELS | {"timeless": True}, **settings))
    assert (old["rows_labelled"], old["conformal_coverage"] > 0.8) == (300, True)
    assert (new["unknown_labels"], new["conformal_coverage"]) == (CLASSES[:3], None)


@pytest.mark.parametrize("has_key", [True, False])
def test_calibration_rows_count_as_unlabelled_but_their_customers_later_rows_count(project, has_key):
    returning = project.holdout[100:150].with_columns(pl.col("spend").fill_null(0) + 0.05)
    rows = pl.concat([project.source, project.holdout[:100], returning])
    project.write_source(rows.cast(dict.fromkeys(FEATURES, pl.Float32)))
    rows.write_parquet(project.folder / "outcomes.parquet")
    project.holdout.drop([] if has_key else "customer_id").write_parquet(project.folder / "holdout.parquet")
    project.run(labels=LABELS)
    assert project.sql("SELECT rows_labelled, rows_in_calibration FROM evaluations") == [(350, 100)]
    assert (
        project.sql("SELECT customer_id FROM calibration_rows ORDER BY 1")
        == project.holdout[:100][["customer_id"]].rows()
    )


@pytest.mark.slow
@pytest.mark.parametrize("has_key", [True, False])
def test_rows_that_only_share_a_common_pattern_are_no_calibration_rows(project, has_key):
    coarse = [pl.col(name).fill_null(0).sign() for name in FEATURES]
    project.write_source(project.source.with_columns(coarse))
    holdout = project.holdout.with_columns(coarse).drop([] if has_key else "customer_id")
    holdout.write_parquet(project.folder / "holdout.parquet")
    project.run(labels=LABELS)
    assert project.sql("SELECT rows_labelled FROM evaluations") == [(300,)]


@pytest.mark.slow
def test_a_segment_with_too_many_values_gives_only_its_most_common(project, caplog):
    project.write_source(
        pl.concat([project.source] * 5).with_columns(customer_id=pl.int_range(1500), shop=pl.int_range(1500).clip(10))
    )
    project.run(source={"segments": ["shop"]})
    shops = "SELECT count(*), max(scored) FROM coverage WHERE slice_column = 'shop' AND method = 'credal'"
    assert project.sql(shops) == [(1000, 11)]
    assert 'only the 1000 most common values of "shop"' in caplog.text


def test_evaluate_says_what_it_lacks(project):
    assert "no [labels]" in command("evaluate", project.job()).stderr
    assert "no results yet" in command("evaluate", project.job(labels=LABELS)).stderr
    project.run("monday")
    assert 'Did you mean "monday"' in command("evaluate", project.job(labels=LABELS), "--partition", "mondy").stderr


@pytest.mark.slow
@pytest.mark.parametrize(
    ("partition", "own", "other"),
    [
        ("20270101", "DATE '2027-01-01'", "DATE '2027-01-02'"),
        ("2027-01-01", "20270101", "20270102"),
        ("20270101", "'2027-01-01'", "'2027-01-02'"),
        ("2027-01-01", "TIMESTAMP '2027-01-01 09:30'", "TIMESTAMP '2027-01-02'"),
        ("2027-01-01", "TIMESTAMPTZ '2027-01-02 01:00:00+02'", "TIMESTAMPTZ '2027-01-01 01:00:00+02'"),
        ("2027-01", "DATE '2027-01-31'", "DATE '2027-02-01'"),
        ("2027-01-01", "'2027/01/01'", "'2027/01/02'"),
        ("2027-01-01", "'2027-01-01 09:30:00'", "'2027-01-02 09:30:00'"),
        ("7", "7", "70"),
    ],
)
def test_a_labels_partition_may_be_spelled_another_way(project, partition, own, other):
    days = f"SELECT *, if(customer_id <= 900, {own}, {other}) AS day FROM 'outcomes.parquet'"
    project.execute(f"CREATE TABLE t AS {days}", "wh.duckdb")
    project.run(partition)
    labels = {"database": "wh.duckdb", "table": "t", "label": "outcome", "partition_column": "day"}
    assert answer("evaluate", project.job(labels=labels))[0]["rows_labelled"] == 100


@pytest.mark.parametrize("day", ["01/02/2027", "2 Jan 2027", 46389])
def test_dates_that_could_never_join_are_refused(project, day):
    project.run("2027-01-02")
    project.source.with_columns(day=pl.lit(day)).write_parquet(project.folder / "outcomes.parquet")
    result = command("evaluate", project.job(labels=LABELS | {"partition_column": "day"}))
    assert (result.exit_code, f'holds "{day}", which is no date' in result.stderr) == (3, True)


@pytest.mark.slow
def test_one_partitions_broken_labels_do_not_hold_up_the_others(project):
    job = project.job(**BY_NIGHT)
    for day in "abc":
        project.write_night(day, project.source)
    command("run", job, "--pending")
    for day in "abc":
        project.write_night(day, project.source, "outcomes")
    (project.folder / "outcomes/day=a/rows.parquet").write_bytes(b"")
    result = command("evaluate", job)
    assert (result.exit_code, "not a whole Parquet file" in result.stderr) == (3, True)
    assert project.sql(LABELLED) == [("a", 0), ("b", 300), ("c", 300)]


@pytest.mark.slow
def test_calibration_rows_are_recognised_though_their_key_has_another_type(project):
    at = pl.lit(date(2027, 1, 1))
    project.write_source(pl.concat([project.source, project.holdout[:100]]).with_columns(at=at.cast(pl.Datetime)))
    project.holdout.with_columns(at=at).write_parquet(project.folder / "holdout.parquet")
    project.run(source={"key": ["customer_id", "at"]})
    assert project.sql("SELECT count(*) FROM calibration_rows") == [(100,)]


@pytest.mark.slow
def test_both_zeros_of_a_float_segment_are_one_value(project):
    project.write_source(project.source.with_columns(tier=pl.Series([-0.0, 0.0, -1.5] * 100)))
    project.run(source={"segments": ["tier"]})
    query = "SELECT slice_value, scored FROM coverage WHERE slice_column = 'tier' AND method = 'point' ORDER BY 1"
    assert project.sql(query) == [("-1.5", 100), ("0.0", 200)]

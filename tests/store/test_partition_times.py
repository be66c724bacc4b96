"""Which partitions' names are times, and what follows from that for order, labels and `prune`."""

from datetime import date, datetime, timedelta

import polars as pl
import pytest
from projects import LABELS, NIGHTS, answer, command

import batchcredal
from batchcredal.partition_names import certain_spans, possible_span
from batchcredal.store.records import utc_now

UNCALIBRATED = {"calibration": None, "credal": {"discard": 0.2}}


def pruned(job, age="90d"):
    return [removal["partition_id"] for removal in answer("prune", job, "--older-than", age)["removals"]]


@pytest.mark.parametrize(
    ("name", "partition_format", "start", "end"),
    [
        ("2026-12", None, "2026-12-01", "2027-01-01"),
        ("202702", None, "2027-02-01", "2027-03-01"),
        ("2027_01_31", None, "2027-01-31", "2027-02-01"),
        ("2026-12-9", None, "2026-12-09", "2026-12-10"),
        ("2027-1-5 7:30", None, "2027-01-05 07:30", "2027-01-05 07:30:00.000001"),
        ("2027-01-31T05", None, "2027-01-31 05", "2027-01-31 06"),
        ("2027-01-31T00", None, "2027-01-31 00", "2027-01-31 01"),
        ("2027013123", None, "2027-01-31 23", "2027-02-01"),
        ("2027-01-31T02:15:00+02:00", None, "2027-01-31 00:15", "2027-01-31 00:15:00.000001"),
        ("2027-01-31 02%3A15%3A00", None, "2027-01-31 02:15", "2027-01-31 02:15:00.000001"),
        ("31.01.2027", "%d.%m.%Y", "2027-01-31", "2027-02-01"),
        ("022027", "%m%Y", "2027-02-01", "2027-03-01"),
        ("2027-W01", "%G-W%V", "2027-01-04", "2027-01-11"),
        ("202702", "%G%V", "2027-01-11", "2027-01-18"),
        ("fy2027", "fy%Y", "2027-01-01", "2028-01-01"),
        ("2027111", "%Y%m%d", None, None),
        *((name, None, None, None) for name in ("2027", "202713", "2027-02-30", "eu", "2027-01-31:x", "2026-12-123")),
    ],
)
def test_the_time_that_a_partition_spells(name, partition_format, start, end):
    expected = start and (datetime.fromisoformat(start), datetime.fromisoformat(end))
    assert possible_span(name, partition_format) == expected


@pytest.mark.parametrize(
    ("names", "partition_format", "times"),
    [
        (["200105"], None, []),
        (["2001051203"], None, []),
        (["20010512", "20270101", ""], None, ["20010512", "20270101"]),
        (["20010512", "30551299"], None, []),
        (["20010512", "north", "2027-01-01"], None, ["2027-01-01"]),
        (["2001-05", "2001-6", "2001-07-01"], None, ["2001-05", "2001-6", "2001-07-01"]),
        (["2001_5", "1001"], None, []),
        (["2001-05", "north"], None, []),
        (["2001-05", "2001-47"], None, []),
        (["200105", "200199"], "%Y%m", ["200105"]),
    ],
)
def test_a_name_that_could_be_a_number_is_judged_with_the_others(names, partition_format, times):
    assert list(certain_spans(names, partition_format)) == times


@pytest.mark.slow
@pytest.mark.both_stores
@pytest.mark.parametrize("shops", [["100234", "200105", "305512"], ["20010512", "20020101", "30551299"]])
def test_prune_never_takes_a_shops_number_for_a_date(project, shops):
    for shop in shops:
        project.run(shop, **UNCALIBRATED)
    assert pruned(project.job(**UNCALIBRATED)) == []
    assert project.sql("SELECT count(*), bool_and(partition_time = started_at) FROM runs WHERE is_current") == [
        (3, True)
    ]


@pytest.mark.both_stores
def test_months_of_bare_digits_are_pruned_once_the_job_gives_their_format(project):
    for month in ("200106", "200105"):
        project.run(month, **UNCALIBRATED)
    assert pruned(project.job(**UNCALIBRATED)) == []
    job = project.job(source={"partition_format": "%Y%m"}, **UNCALIBRATED)
    assert batchcredal.run_job(job, "200105").skipped
    assert pruned(job) == ["200105"]


def test_days_of_bare_digits_are_pruned_by_their_date(project):
    days = [f"{utc_now() - timedelta(age):%Y%m%d}" for age in (1, 100, 10)]
    for day in days:
        project.run(day, **UNCALIBRATED)
    assert pruned(project.job(**UNCALIBRATED)) == [days[1]]


def test_a_guess_that_a_store_already_holds_deletes_nothing(project):
    for shop in ("200105", "305512"):
        project.run(shop, **UNCALIBRATED)
    project.execute("UPDATE _runs SET partition_time = '2001-05-01' WHERE partition_id = '200105'", "scores.duckdb")
    assert pruned(project.job(**UNCALIBRATED)) == []


def test_days_without_leading_zeros_keep_the_calendars_order(project):
    days = ["2026-12-9", "2026-12-11", "2027-1-2"]
    for day in days:
        project.write_night(day, project.source)
    job = project.job(source=NIGHTS, **UNCALIBRATED)
    assert answer("check", job)["partition_id"] == "2027-1-2"
    command("run", job, "--pending")
    command("run", job, "--partition", days[0], "--force")
    assert project.sql("SELECT partition_id FROM runs ORDER BY run_id LIMIT 3") == [(day,) for day in days]
    assert project.sql("SELECT partition_id FROM partitions ORDER BY partition_time") == [(day,) for day in days]


@pytest.mark.slow
@pytest.mark.parametrize(
    ("partition", "own", "other", "source"),
    [
        ("S%C3%A3o%20Paulo", "São Paulo", "Santos", {}),
        ("2027-01-31 02%3A15%3A00", datetime(2027, 1, 31, 2, 15), datetime(2027, 1, 31, 3), {}),
        ("2027-01-31 02%3A15%3A00", "2027-01-31 02:15:00", "2027-01-31 03:15:00", {}),
        ("2026-12-9", date(2026, 12, 9), date(2026, 12, 19), {}),
        ("2026-12-9", 20261209, 20261219, {}),
        ("200105", 200105, 305512, {}),
        ("31.01.2027", date(2027, 1, 31), date(2027, 1, 1), {"partition_format": "%d.%m.%Y"}),
        ("31.01.2027", "31.01.2027", "01.01.2027", {"partition_format": "%d.%m.%Y"}),
    ],
)
def test_a_partition_joins_its_labels_however_its_folder_spells_it(project, caplog, partition, own, other, source):
    project.write_night(partition, project.source)
    days = pl.Series([own] * 100 + [other] * 200)
    project.source.with_columns(day=days).write_parquet(project.folder / "outcomes.parquet")
    project.run(partition, source=NIGHTS | source, labels=LABELS | {"partition_column": "day"}, **UNCALIBRATED)
    assert project.sql("SELECT rows_labelled FROM evaluations") == [(100,)]
    assert "no date" not in caplog.text


@pytest.mark.parametrize("folder", ["2027-01-31%2002%3A15%3A00", "2027-01-31 02:15:00"])
def test_the_labels_folder_may_escape_other_characters_than_the_sources(project, folder):
    project.write_night("2027-01-31 02%3A15%3A00", project.source)
    labels = LABELS | {"path": "outcomes/day={partition}/*.parquet"}
    job = project.job(source=NIGHTS, labels=labels, **UNCALIBRATED)
    assert command("run", job, "--pending").exit_code == 0
    project.write_night(folder, project.source, "outcomes")
    assert [partition["rows_labelled"] for partition in answer("evaluate", job)] == [300]


@pytest.mark.parametrize("partition_format", ["YYYYMM", "%m%d", "%Y%Y", "%Y%Q", "%Y-%V", "%Y%"])
def test_a_format_that_names_no_time_is_refused(project, partition_format):
    with pytest.raises(batchcredal.UsageError, match="partition_format"):
        project.run(source={"partition_format": partition_format})

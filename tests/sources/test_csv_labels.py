"""Labels in CSV join their rows however their writer spells a key or a partition."""

from datetime import UTC, date, datetime

import polars as pl
import pytest
from projects import answer

UNCALIBRATED = {"calibration": None, "credal": {"discard": 0.2}}
LABELS = {"path": "labels.csv", "label": "outcome"}


def labelled(project):
    return project.sql("SELECT rows_labelled FROM evaluations")[0][0]


@pytest.mark.slow
@pytest.mark.parametrize(
    ("partition", "own", "other"),
    [
        ("2026-01-02", "2026-01-01 23:30:00-05:00", "2026-01-02T23:30-0500"),
        ("2026-01-02", "2026-01-02T00:00:00Z", "2026-01-02 00:30:00+01"),
        ("17", "17.0", "17.5"),
        ("20260101", "20260101.0", "20260102.0"),
    ],
)
def test_a_partition_as_text(project, partition, own, other):
    (project.folder / "labels.csv").write_text(f"customer_id,outcome,day\n801,stays,{own}\n802,stays,{other}\n")
    project.run(partition, labels=LABELS | {"partition_column": "day"}, **UNCALIBRATED)
    assert labelled(project) == 1


@pytest.mark.slow
@pytest.mark.parametrize(
    ("key", "own", "other"),
    [
        (datetime(2026, 1, 1, 10, tzinfo=UTC), "2026-01-01 11:00:00+01:00", "2026-01-01 10:00:00.0000001+00:00"),
        (datetime(2026, 1, 1), "2026-01-01", "2026-01-01 00:00:00+05:00"),
        (datetime(2026, 1, 1, 0, 0, 0, 500_000), "2026-01-01T00:00:00.500", "2026-01-01 00:00:00.5000001"),
        (date(2026, 1, 1), "2026-01-01 00:00:00", "2026-01-01 09:30:00"),
        (True, "True", "False"),
    ],
)
def test_a_key_of_times_or_booleans(project, key, own, other):
    project.write_source(project.source[:2].with_columns(at=pl.lit(key)))
    (project.folder / "labels.csv").write_text(f"customer_id,outcome,at\n801,stays,{own}\n802,stays,{other}\n")
    project.run(source={"key": ["customer_id", "at"]}, labels=LABELS, **UNCALIBRATED)
    assert labelled(project) == 1


def test_a_key_as_r_writes_it_is_the_whole_number(project):
    project.source[:3].with_columns(customer_id=pl.Series(["99999", "1e+05", "1.2e+07"])).write_csv(
        project.folder / "s.csv"
    )
    (project.folder / "labels.csv").write_text("customer_id,outcome\n1e+05,stays\n12000000,stays\n")
    project.run(source={"path": "s.csv"}, labels=LABELS, **UNCALIBRATED)
    assert project.sql("SELECT customer_id FROM predictions ORDER BY 1") == [(99999,), (100000,), (12000000,)]
    assert labelled(project) == 2


def test_a_night_that_a_store_holds_as_12_point_0_joins_its_labels(project):
    project.source[:2].with_columns(customer_id=pl.Series(["12", "x"])).write_csv(project.folder / "s.csv")
    project.run(source={"path": "s.csv"}, **UNCALIBRATED)
    project.execute("UPDATE _scored SET customer_id = '12.0' WHERE customer_id = '12'", "scores.duckdb")
    (project.folder / "labels.csv").write_text("customer_id,outcome\n12.0,stays\n")
    job = project.job(source={"path": "s.csv"}, labels=LABELS, **UNCALIBRATED)
    assert answer("evaluate", job)[0]["rows_labelled"] == 1

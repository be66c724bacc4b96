"""Keys and kept columns come back exactly, or are refused by name."""

import subprocess
import sys
from datetime import date, datetime
from decimal import Decimal

import pandas as pd
import pyarrow as pa
import pyarrow.parquet as pq
import pytest
from projects import LABELS, command

import batchcredal

UNCALIBRATED = {"calibration": None, "credal": {"discard": 0.2}}
ROWS = 4
MIDNIGHT = 1_767_225_600 * 10**9  # the start of 2026 in UTC, in nanoseconds
ZONED = pa.timestamp("ns", "Europe/Paris")


def rows_with(project, **columns):
    table = project.source[:ROWS].to_arrow()
    for name, values in columns.items():
        table = table.drop_columns([name] if name in table.column_names else []).append_column(name, pa.array(values))
    return table


def run_with(project, night, keep=("x",), parquet=None, **columns):
    pq.write_table(rows_with(project, **columns), project.folder / "customers.parquet", **parquet or {})
    return project.run(night, source={"keep": list(keep)}, alerts={"volume": False}, **UNCALIBRATED)


def stored(project, value="x", zone="UTC"):
    with project.connect() as connection:
        connection.execute("SET TimeZone = ?", [zone])
        rows = connection.sql(f"SELECT {value} FROM predictions ORDER BY partition_id, customer_id").fetchall()
    return [value for (value,) in rows]


def times(step, kind=ZONED):
    return pa.array([MIDNIGHT + step * row for row in range(ROWS)], pa.timestamp("ns", kind.tz)).cast(kind)


WIDE = pa.array([Decimal(10**18 + row) for row in range(ROWS)], pa.decimal256(76, 38))


@pytest.mark.parametrize(
    ("name", "values"),
    [("customer_id", WIDE), ("x", WIDE), ("x", pa.ListArray.from_arrays(range(ROWS + 1), WIDE))],
    ids=["key", "kept", "in a list"],
)
def test_a_decimal_of_over_38_digits_is_refused(project, name, values):
    with pytest.raises(batchcredal.DataError, match=f'Column "{name}" .* has decimals of 76 digits'):
        run_with(project, "a", **{"x": [0] * ROWS, name: values})


def test_a_labels_key_of_over_38_digits_is_refused(project):
    pq.write_table(rows_with(project, customer_id=WIDE), project.folder / LABELS["path"])
    with pytest.raises(batchcredal.DataError, match="has decimals of 76 digits"):
        project.run(labels=LABELS, **UNCALIBRATED)


def test_a_wide_decimal_that_is_not_carried_is_no_obstacle(project):
    assert run_with(project, "a", keep=[], x=WIDE, spend=WIDE).rows_scored == ROWS


def test_int96_times_come_back_from_any_year_unless_they_have_nanoseconds(project):
    as_int96 = {"use_deprecated_int96_timestamps": True}
    moments = [datetime(9999, 12, 31, 23, 59, 59, 999999), datetime(1, 1, 1), datetime(2026, 1, 1), None]
    fine = times(1, pa.timestamp("ns"))
    run_with(project, "a", parquet=as_int96, x=moments, unused=fine)
    assert stored(project, "x::VARCHAR") == [moment and str(moment) for moment in moments]
    for values in (fine, pa.ListArray.from_arrays(range(ROWS + 1), fine)):
        with pytest.raises(batchcredal.DataError, match=r'Column "y" .* has INT96 times with nanoseconds'):
            run_with(project, "b", keep=["y"], parquet=as_int96, y=values)


@pytest.mark.slow
@pytest.mark.both_stores
@pytest.mark.parametrize(
    ("steps", "kind"), [([1000], "TIMESTAMP WITH TIME ZONE"), ([1], "TIMESTAMP_NS"), ([1000, 1, 1000], "TIMESTAMP_NS")]
)
def test_times_with_a_zone_in_nanoseconds_keep_their_instants(project, steps, kind):
    for night, step in enumerate(steps):
        run_with(project, str(night), x=times(step))
    instants = [MIDNIGHT + step * row for step in steps for row in range(ROWS)]
    assert stored(project, "epoch_ns(x)", zone="Asia/Tokyo") == instants
    assert set(stored(project, "typeof(x)")) == {kind}


@pytest.mark.slow
@pytest.mark.both_stores
def test_a_key_of_such_times_joins_its_labels_in_any_zone(project, monkeypatch):
    monkeypatch.setenv("TZ", "Asia/Tokyo")
    job = project.job(labels=LABELS | {"timeless": True}, **UNCALIBRATED)
    for night, step in enumerate([1000, 1, 10**6]):
        for file in ("customers.parquet", LABELS["path"]):
            pq.write_table(rows_with(project, customer_id=times(step)), project.folder / file)
        assert subprocess.run([sys.executable, "-m", "batchcredal", "run", job, f"--partition={night}"]).returncode == 0
    assert project.sql("SELECT rows_labelled FROM evaluations") == [(ROWS,)] * 3
    assert stored(project, "epoch_ns(customer_id) % 1000000000")[:ROWS] == [0, 1000, 2000, 3000]


@pytest.mark.both_stores
def test_times_of_another_precision_on_a_later_night_are_kept_exactly(project):
    run_with(project, "a", x=times(1000, pa.timestamp("us")))
    run_with(project, "b", x=times(1, pa.timestamp("ns")))
    assert stored(project, "epoch_ns(x)") == [MIDNIGHT + step * row for step in (1000, 1) for row in range(ROWS)]
    with pytest.raises(batchcredal.DataError, match=r'Column "x" .* too large or too fine'):
        run_with(project, "c", x=[datetime(9999, 1, 1)] * ROWS)


@pytest.mark.slow
@pytest.mark.both_stores
@pytest.mark.parametrize(
    ("empty", "full"),
    [
        (pa.nulls(ROWS), [5] * ROWS),
        (pa.nulls(ROWS, pa.float64()), ["text"] * ROWS),  # as pandas writes it
        (pa.nulls(ROWS, pa.float64()), [2**60 + 1] * ROWS),
        (pa.nulls(ROWS, pa.int32()), [date(2027, 1, 1)] * ROWS),
        (pa.nulls(ROWS), [[1.5]] * ROWS),
        (pa.array([[]] * ROWS), [[1, 2]] * ROWS),
        (pa.array([{"a": 1, "b": None}] * ROWS), [{"a": 2, "b": [3]}] * ROWS),
    ],
    ids=["null", "double for text", "double for integers", "integer for date", "list", "empty lists", "struct"],
)
def test_a_column_that_is_empty_tonight_takes_its_type_from_other_nights(project, empty, full):
    run_with(project, "a", x=empty)
    assert stored(project) == empty.to_pylist()
    run_with(project, "b", x=full)
    run_with(project, "c", x=empty)
    assert stored(project) == [*empty.to_pylist(), *full, *empty.to_pylist()]


@pytest.mark.slow
@pytest.mark.both_stores
def test_values_of_two_kinds_are_refused_before_any_row_is_scored(project):
    run_with(project, "a", x=[[1]] * ROWS)
    with pytest.raises(batchcredal.DataError, match=r'Column "x" is VARCHAR\[\] in the source, but BIGINT\[\]'):
        run_with(project, "b", x=[[], [], [], ["one"]])
    assert project.sql("SELECT rows_read FROM runs WHERE status = 'refused'") == [(None,)]
    assert command("check", project.folder / "job.toml").exit_code == 3


@pytest.mark.slow
@pytest.mark.both_stores
@pytest.mark.parametrize("kinds", [(int, float, int), (float, int, float)])
def test_a_night_of_keys_saved_as_floats_has_the_same_keys(project, kinds):
    for night, kind in enumerate(kinds):
        run_with(project, str(night), keep=[], customer_id=[kind(row) for row in range(ROWS)])
    assert stored(project, "customer_id::VARCHAR") == ["0", "1", "2", "3"] * 3
    for keys in ([0.5, 1, 2, 3], [2.0**60, 1, 2, 3]):
        with pytest.raises(batchcredal.DataError, match=r'Column "customer_id" .* too large or too fine'):
            run_with(project, "odd", keep=[], customer_id=keys)


@pytest.mark.parametrize(
    ("first", "second"),
    [
        ([2**60 + 1] * ROWS, [0.5] * ROWS),
        ([2**24 + 1] * ROWS, pa.array([0.5] * ROWS, pa.float32())),
        ([Decimal("0.1234567890123456789012345")] * ROWS, [0.5] * ROWS),
        (times(1000, pa.timestamp("us")), times(1000, pa.timestamp("us", "UTC"))),
    ],
    ids=["large integers", "float32", "decimal", "zone"],
)
def test_a_kept_column_is_not_changed_to_suit_another_file(project, first, second):
    for number, values in enumerate([first, second]):
        pq.write_table(rows_with(project, x=values), project.folder / f"part-{number}.parquet")
    with pytest.raises(batchcredal.DataError, match=r'Column "x" is .* in .*part-0.parquet, but other files make it'):
        project.run(source={"path": "part-*.parquet", "key": None, "keep": ["x"]}, **UNCALIBRATED)


def test_files_may_differ_in_a_kept_columns_type_where_no_value_changes(project):
    for number, values in enumerate([pa.nulls(ROWS), [7] * ROWS, [0.5] * ROWS]):
        pq.write_table(rows_with(project, x=values), project.folder / f"part-{number}.parquet")
    project.run(source={"path": "part-*.parquet", "key": None, "keep": ["x"]}, **UNCALIBRATED)
    assert project.sql("SELECT x FROM predictions ORDER BY row_number")[::ROWS] == [(None,), (7,), (0.5,)]


@pytest.mark.parametrize("name", ["prediction", "Credal_Set"])
def test_every_interface_refuses_a_kept_column_with_a_results_name(project, name):
    rows = project.source.rename({"region": name})
    project.write_source(rows)
    with pytest.raises(batchcredal.UsageError, match=f'The results have a column "{name}"') as from_job:
        project.run(source={"keep": [name]})
    with pytest.raises(batchcredal.UsageError) as from_scorer:
        batchcredal.Scorer.from_model(project.folder / "model", discard=0).score(rows, keep=[name])
    assert str(from_scorer.value) == str(from_job.value)


@pytest.mark.parametrize(
    ("empty", "full"),
    [(pa.float64(), [True] * ROWS), (pa.float64(), [2**60 + 1] * ROWS), (pa.timestamp("ns"), times(1000))],
    ids=["booleans", "large integers", "zoned times"],
)
def test_a_file_in_which_a_column_is_empty_has_no_say_in_its_type(project, empty, full):
    run_with(project, "alone", x=full)
    alone = stored(project, "x::VARCHAR")
    for number, values in enumerate([pa.nulls(ROWS, empty), full]):
        rows = rows_with(project, x=values, customer_id=range(number * ROWS, (number + 1) * ROWS))
        pq.write_table(rows, project.folder / f"part-{number}.parquet")
    project.run("both", source={"path": "part-*.parquet", "keep": ["x"]}, **UNCALIBRATED)
    assert stored(project, "x::VARCHAR") == [*alone, *[None] * ROWS, *alone]


@pytest.mark.parametrize(
    "values", [pa.array([3600] * ROWS, pa.duration("s")), pd.Series(pd.period_range("2026-01", periods=ROWS, freq="M"))]
)
def test_a_duration_or_a_period_is_refused_since_it_would_lose_its_unit(project, values):
    with pytest.raises(batchcredal.DataError, match=r'Column "x" .* holds durations or periods'):
        run_with(project, "a", x=values)


def test_a_column_without_a_type_leaves_the_fingerprint_as_it_is(project):
    run_with(project, "a", keep=[], x=pa.nulls(ROWS))
    run_with(project, "b", x=pa.nulls(ROWS))
    assert project.sql("SELECT count(DISTINCT input_fingerprint) FROM runs") == [(1,)]

"""Keys and kept columns arrive with the values that they had, or not at all."""

from datetime import UTC, date, datetime, time, timedelta
from decimal import Decimal
from uuid import UUID

import duckdb
import polars as pl
import pytest
from projects import LABELS, command

import batchcredal

pytestmark = pytest.mark.slow

ID = "00112233-4455-6677-8899-aabbccddeeff"
NOON = datetime(2027, 1, 31, 12, 0, 0, 5)
IN_UTC = NOON.replace(tzinfo=UTC)
SAME = object()
# SQL for a value in DuckDB, and then what a reader gets from PostgreSQL and from Delta.
VALUES = {
    "id": (f"'{ID}'::UUID", UUID(ID), ID),
    "tiny": ("200::UTINYINT", 200, SAME),
    "unsigned": ("18446744073709551615::UBIGINT", 2**64 - 1, SAME),
    "huge": (f"{-(2**100)}::HUGEINT", -(2**100), str(-(2**100))),
    "money": ("-12345678901234567890.000000001::DECIMAL(38, 9)", Decimal("-12345678901234567890.000000001"), SAME),
    "My Note": ("'007 ''é'' \\'", "007 'é' \\", SAME),
    "is_latest": ("'\\x00\\xFF'::BLOB", b"\0\xff", SAME),
    "day": ("DATE '2027-01-31'", date(2027, 1, 31), SAME),
    "clock": ("TIME '12:00:01'", time(12, 0, 1), "12:00:01"),
    "naive": (f"TIMESTAMP '{NOON}'", NOON, IN_UTC),
    "pandas": (f"TIMESTAMP_NS '{NOON}'", NOON, IN_UTC),
    "zoned": (f"TIMESTAMPTZ '{IN_UTC}'", IN_UTC, SAME),
    "span": ("INTERVAL '-2 days 3 seconds'", timedelta(days=-2, seconds=3), "-2 days 00:00:03"),
    "holes": ("[1, NULL]::UINTEGER[]", [1, None], SAME),
    "ids": (f"['{ID}']::UUID[]", [UUID(ID)], [ID]),
    "fixed": ("[1.5, 2]::FLOAT[2]", [1.5, 2], SAME),
    "ragged": ("[[1], [2, 3]]", [[1], [2, 3]], SAME),
    "record": ("{'a': 'x', 'b': [1::UTINYINT]}", {"a": "x", "b": [1]}, SAME),
    "lookup": ("MAP {'a': 1}", {"a": 1}, [("a", 1)]),
    "document": ("""'{"a":1}'::JSON""", {"a": 1}, '{"a":1}'),
}


def run_with(project, targets, columns, partition=None, **changes):
    """Scores two rows, of which the first has these SQL values in its kept columns, and the second has NULLs."""
    values = ", ".join(f'{value} AS "{name}"' for name, value in columns.items())
    rows = f"FROM 'customers.parquet' LEFT JOIN (SELECT 801 AS customer_id, {values}) USING (customer_id)"
    project.execute(f"CREATE OR REPLACE TABLE t AS {rows} WHERE customer_id <= 802", "in.duckdb")
    source = {"path": None, "database": "in.duckdb", "table": "t", "keep": list(columns)}
    deliver = [target.settings | {"tables": ["predictions"]} for target in targets]
    return project.run(partition, source=source, deliver=deliver, calibration=None, credal={"discard": 0.1}, **changes)


def kept(target, column):
    rows = sorted(target.rows("predictions"), key=lambda row: row["partition_id"])
    return [row[column] for row in rows if row["customer_id"] == 801]


def test_every_type_arrives_with_its_value_whatever_the_time_zones(project, schema, lake, monkeypatch):
    monkeypatch.setenv("PGTZ", "Asia/Kolkata")
    monkeypatch.setenv("PGOPTIONS", "-c IntervalStyle=sql_standard")  # in which a leading minus holds for every field
    connect = duckdb.connect
    monkeypatch.setattr(duckdb, "connect", lambda *given, **named: _in_tokyo(connect(*given, **named)))
    run_with(project, [schema, lake], {name: value for name, (value, _, _) in VALUES.items()})
    monkeypatch.delenv("PGOPTIONS")
    in_postgres, in_delta = ({row["customer_id"]: row for row in own.rows("predictions")} for own in (schema, lake))
    for name, (_, from_postgres, from_delta) in VALUES.items():
        assert in_postgres[801][name] == from_postgres, name
        assert in_delta[801][name] == (from_postgres if from_delta is SAME else from_delta), name
        assert in_postgres[802][name] is in_delta[802][name] is None, name
    protocol = lake.table("predictions").protocol()
    assert (protocol.min_reader_version, protocol.min_writer_version) == (1, 2)


def _in_tokyo(connection):
    connection.execute("SET GLOBAL TimeZone = 'Asia/Tokyo'")
    return connection


def test_postgres_gets_infinite_and_ancient_times_as_they_are(project, schema):
    columns = {"a": "DATE 'infinity'", "b": "TIMESTAMPTZ '-infinity'", "c": "TIMESTAMP '0044-03-15 (BC) 11:00:00'"}
    run_with(project, [schema], columns)
    assert schema.sql("SELECT a::text, b::text, c::text FROM predictions WHERE customer_id = 801") == [
        ("infinity", "-infinity", "0044-03-15 11:00:00 BC")
    ]


def test_a_column_widens_with_the_store_and_no_value_is_ever_reinterpreted(project, schema, lake):
    """ADBC would store the bits of 42 as a double, and deltalake would store the text 007 as 7."""
    targets = [schema, lake]
    run_with(project, targets, {"n": "42::INTEGER", "late": "NULL::VARCHAR", "code": "7::BIGINT"}, "a")
    run_with(project, targets, {"n": "0.1::DOUBLE", "late": "[DATE '2027-01-31']", "code": "8::BIGINT"}, "b")
    run_with(project, targets, {"n": "42::DOUBLE", "code": "'007'"}, "c", output={"database": "second.duckdb"})
    with pytest.raises(batchcredal.UsageError, match=r'(?s)(Column "code" of .* cannot hold its values.*){2}'):
        run_with(project, targets, {"code": "9::BIGINT"}, "d", output={"database": "third.duckdb"})
    for target in targets:
        assert kept(target, "n") == [42, 0.1, 42]
        assert kept(target, "late") == [None, [date(2027, 1, 31)], None]
        assert kept(target, "code") == ["7", "8", "007"]
        assert target.meaning("predictions", "n") == "Carried from the source."


def test_a_new_store_with_narrower_columns_leaves_those_of_a_target_wide(project, schema, lake):
    first = {"n": f"{2**40}::BIGINT", "price": "1.25::DECIMAL(4, 2)", "late": "DATE '2027-01-31'"}
    second = {"n": "1::INTEGER", "price": "12345::DECIMAL(5, 0)", "late": "NULL::VARCHAR"}
    run_with(project, [schema, lake], first, "a")
    run_with(project, [schema, lake], second, "b", output={"database": "second.duckdb"})
    for target in (schema, lake):
        assert kept(target, "n") == [2**40, 1]
        assert kept(target, "price") == [Decimal("1.25"), 12345]
        assert kept(target, "late") == [date(2027, 1, 31), None]


def test_a_column_stays_one_column_when_its_letter_case_changes_or_it_loses_its_zone(
    project, schema, lake, monkeypatch
):
    monkeypatch.setenv("PGTZ", "Asia/Kolkata")
    run_with(project, [schema, lake], {"Seen": f"TIMESTAMPTZ '{IN_UTC}'"}, "a")
    run_with(project, [schema, lake], {"seen": f"TIMESTAMP '{NOON}'"}, "b", output={"database": "second.duckdb"})
    assert (kept(schema, "Seen"), kept(lake, "Seen")) == ([NOON, NOON], [IN_UTC, IN_UTC])


@pytest.mark.parametrize("value", ["DATE 'infinity'", "{'n': 1, 'm': MAP {'a': [TIMESTAMPTZ '-infinity']}}"])
def test_delta_refuses_an_infinite_time_by_the_name_of_its_column(project, lake, value):
    with pytest.raises(batchcredal.BatchcredalError, match='Column "until" has an infinite date or time'):
        run_with(project, [lake], {"until": value})


def test_a_column_without_a_null_on_the_first_night_may_have_one_later(project, lake):
    """A night without labels has no coverage, for example. One without calibration has no thresholds to deliver."""
    deliver = [lake.settings | {"tables": ["calibration", "coverage"]}]
    project.run("a", labels=LABELS | {"timeless": True}, deliver=deliver)
    project.run("b", calibration=None, credal={"discard": 0.1}, deliver=deliver)
    lake.assert_mirrors(project, ["calibration", "coverage"])


def test_a_partition_with_a_value_that_a_target_cannot_hold_holds_up_no_other(project, schema, lake):
    fine = {"at": "TIMESTAMP_NS '2027-01-01'", "note": "'ok'"}
    run_with(project, [], fine | {"at": "TIMESTAMP_NS '2027-01-01 00:00:00.000000001'"}, "a")
    run_with(project, [], fine | {"note": "chr(0)"}, "b")
    with pytest.raises(batchcredal.UsageError, match=r'(?s)cannot take "a", "b".*nanoseconds.*cannot take "a"\.'):
        run_with(project, [schema, lake], fine, "c")
    assert (kept(schema, "note"), kept(lake, "note")) == (["ok"], ["\0", "ok"])


def test_a_name_that_postgres_would_cut_is_refused_and_a_rejected_nul_is_not(project, schema):
    long = "é" * 32
    job = {"deliver": [schema.settings | {"tables": ["predictions", "rejects"]}], "checks": {"max_rejected": 1}}
    for name in ("check", "run"):
        project.write_source(
            project.source.with_columns(
                pl.lit(1).alias(long),
                age=pl.when(pl.col("customer_id") == 801).then(pl.lit("1\0")).otherwise(pl.lit("1")),
            )
        )
        refused = command(name, project.job(**job, source={"keep": [long]}))
        assert (refused.exit_code, "over 63 bytes" in refused.stderr) == (2, True)
    project.run(**job, output={"database": "other.duckdb"})
    assert schema.sql("SELECT value FROM rejects") == [("1\N{REPLACEMENT CHARACTER}",)]

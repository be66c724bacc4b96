"""Refusing key and kept columns whose values DuckDB would change as it reads them from Parquet."""

from collections.abc import Collection, Mapping

import pyarrow as pa
from duckdb.sqltypes import DuckDBPyType

from batchcredal.columns import ByColumn
from batchcredal.db.instance import Connection, Relation, literal_paths
from batchcredal.db.sql_text import quoted
from batchcredal.db.types import MOST_DECIMAL_DIGITS, has_a_zone, has_any, is_changed_by, replaced_in
from batchcredal.errors import DataError
from batchcredal.sources.parquet import AlikeFiles
from batchcredal.sources.table import SourceTable


def check_are_read_exactly(table: SourceTable, names: Collection[str]) -> None:
    """Raise a DataError if DuckDB would round or otherwise change a value in one of the named columns.

    The files' footers settle most cases. A column's values are scanned only if its type leaves room for doubt.
    """
    if table.files is None or not names:
        return
    columns = ByColumn((name, table.types[name]) for name in names)
    groups = table.files.alike()
    with table.reading():
        for group in groups:
            for field in (field for field in group.schema if field.name in columns):
                _check_type(field, f'Column "{field.name}" of {group.example}')
            if group.may_hide_nanoseconds:
                _check_int96_times(table.connection, group, columns)
            if len(groups) > 1:
                _check_survive_widening(table.connection, group, columns)


def _check_type(field: pa.Field, column: str) -> None:
    """Refuse the Arrow types that DuckDB reads as something else, at any depth. `column` starts the message."""
    kind = field.type
    if pa.types.is_decimal(kind) and kind.precision > MOST_DECIMAL_DIGITS:  # which it reads as floats
        raise DataError(
            f"{column} has decimals of {kind.precision} digits, and more than {MOST_DECIMAL_DIGITS} would be rounded. "
            "Write it as text, or as a narrower decimal."
        )
    extension = getattr(kind, "extension_name", "") or (field.metadata or {}).get(b"ARROW:extension:name", b"").decode()
    if pa.types.is_duration(kind) or extension == "pandas.period":
        raise DataError(
            f"{column} holds durations or periods, which would become bare integers without their unit. "
            "Write it as a number of seconds, as a date, or as text."
        )
    for number in range(kind.num_fields):
        _check_type(kind.field(number), column)


def _check_int96_times(connection: Connection, group: AlikeFiles, columns: Collection[str]) -> None:
    """Refuse INT96 timestamps that have nanoseconds, since DuckDB reads them only to the microsecond.

    To see the nanoseconds, the column is read as a struct of a date and a time of day, which keeps them in any year.
    """
    usual = _read(connection, group, "timestamp")
    split = _read(connection, group, "struct")
    for name, usual_type, split_type in zip(split.columns, usual.types, split.types, strict=True):
        is_int96 = name in columns and str(usual_type) != str(split_type)
        if is_int96 and is_changed_by(split, name, replaced_in(split_type, {"time_ns": "TIME"})):
            raise DataError(
                f'Column "{name}" of {group.example} has INT96 times with nanoseconds, which would be lost. '
                "Write it with Parquet's own timestamp type, or as text."
            )


def _check_survive_widening(connection: Connection, group: AlikeFiles, columns: Mapping[str, DuckDBPyType]) -> None:
    """Refuse a column whose values change when they are cast to the type that it has across all the files.

    For instance, integers in one file and floats in another are all read as floats, which rounds large integers.
    """
    rows = _read(connection, group, "timestamp")
    for name, kind in zip(rows.columns, map(str, rows.types), strict=True):
        table_type = str(columns.get(name, kind))
        gains_a_zone = kind.startswith("TIMESTAMP") and has_a_zone(table_type) != has_a_zone(kind)
        differs = table_type != kind and has_any(rows, f"{quoted(name)} IS NOT NULL")
        if differs and (gains_a_zone or is_changed_by(rows, name, table_type)):
            raise DataError(
                f'Column "{name}" is {kind} in {group.example}, but other files make it {table_type}, which would '
                "change its values. Give it one type in all the files."
            )


def _read(connection: Connection, group: AlikeFiles, int96_as: str) -> Relation:
    query = "FROM read_parquet(?, hive_partitioning = false, int96_as = ?)"
    return connection.sql(query, params=[literal_paths(group.files), int96_as])

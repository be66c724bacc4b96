"""The PostgreSQL type of each DuckDB type, and the form in which its values are sent."""

import re
from typing import TYPE_CHECKING

from batchcredal.deliver.target import Conversion

if TYPE_CHECKING:
    from duckdb.sqltypes import DuckDBPyType

# PostgreSQL's types are spelt as its function format_type spells them. The driver writes these in binary, given the
# DuckDB type beside each.
_BINARY = {
    "boolean": "BOOLEAN",
    "smallint": "SMALLINT",
    "integer": "INTEGER",
    "bigint": "BIGINT",
    "real": "FLOAT",
    "double precision": "DOUBLE",
    "text": "VARCHAR",
    "bytea": "BLOB",
}
# By DuckDB's type id. Any other type that has no parts becomes text.
_TYPES = {
    **{own.lower(): name for name, own in _BINARY.items()},
    **dict.fromkeys(["tinyint", "utinyint"], "smallint"),
    "usmallint": "integer",
    "uinteger": "bigint",
    **dict.fromkeys(["ubigint", "hugeint", "uhugeint", "bignum"], "numeric"),
    **dict.fromkeys(["timestamp", "timestamp_s", "timestamp_ms", "timestamp_ns"], "timestamp without time zone"),
    "time": "time without time zone",
    **{name: name for name in ("date", "timestamp with time zone", "uuid", "interval")},
}
_LISTS = ("list", "array")
_NESTED = (*_LISTS, "struct", "map")


def conversion(value: str, kind: DuckDBPyType) -> Conversion:
    """Choose a column's type. A list becomes an array, and whatever is nested more deeply becomes jsonb.

    A type that `is_sent_in_binary` does not name is sent as text, for PostgreSQL to parse. The driver would turn a
    large unsigned integer negative, and an infinite date into some other date.
    """
    item, brackets = (kind.children[0][1], "[]") if kind.id in _LISTS else (kind, "")
    assert not isinstance(item, int | list)
    if item.id in _NESTED:
        return Conversion(f"to_json({value})::VARCHAR", "jsonb")
    if item.id == "decimal":
        name = str(item).replace("DECIMAL", "numeric").replace(" ", "")
    else:
        name = "jsonb" if str(item) == "JSON" else _TYPES.get(item.id, "text")
    return Conversion(f"{value}::{_BINARY.get(name, 'VARCHAR')}{brackets}", name + brackets)


def is_sent_in_binary(type_name: str) -> bool:
    return type_name.removesuffix("[]") in _BINARY


def cast(value: str, own: str, wanted: str) -> str:
    """Return PostgreSQL's SQL that converts a value. Numbers are cast directly, and others by way of their text."""
    are_numbers = all(re.match("smallint|integer|bigint|real|double|numeric", name) for name in (own, wanted))
    return f"{value}::{wanted}" if are_numbers and ("[" in own) == ("[" in wanted) else f"{value}::text::{wanted}"

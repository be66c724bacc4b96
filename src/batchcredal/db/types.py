"""How the types of keys and kept columns get from a source to the store unchanged."""

import re
from collections.abc import Callable, Iterator, Mapping

import duckdb
from duckdb.sqltypes import DuckDBPyType

from batchcredal.db.instance import Relation
from batchcredal.db.sql_text import quoted
from batchcredal.errors import DataError

_INTEGER_BITS = {"TINYINT": 8, "SMALLINT": 16, "INTEGER": 32, "BIGINT": 64, "HUGEINT": 128}
_INTEGER_RANGES = {name: (-(2 ** (bits - 1)), 2 ** (bits - 1)) for name, bits in _INTEGER_BITS.items()}
_INTEGER_RANGES |= {f"U{name}": (0, 2**bits) for name, bits in _INTEGER_BITS.items()}
_FLOATS = {"FLOAT", "DOUBLE"}
MOST_DECIMAL_DIGITS = 38  # the precision of DuckDB's widest DECIMAL

# The ids of the DuckDB types that come back unchanged from Arrow and Parquet.
_SURVIVE_PARQUET = re.compile(
    "u?(tinyint|smallint|integer|bigint)|boolean|float|double|decimal|varchar|blob|list|struct|map"
    "|date|time|timestamp(_ms|_ns| with time zone)?"
)
# The ids of the types that do not, but that can be cast to text and back without loss.
_SURVIVE_TEXT = re.compile("u?hugeint|bignum|uuid|enum|bit|interval|array|timestamp_s|time_ns|time with time zone")

_ZONED = "TIMESTAMP WITH TIME ZONE"
_ZONED_NANOSECONDS = "TIMESTAMPTZ_NS"
_TIMES_BY_PRECISION = ["TIMESTAMP_S", "TIMESTAMP_MS", "TIMESTAMP", "TIMESTAMP_NS"]


def travels_as_text(kind: DuckDBPyType) -> bool:
    """Returns whether values of this type must be staged as text, because Arrow or Parquet lacks the type.

    DuckDB casts the text back exactly.
    """
    return not all(_SURVIVE_PARQUET.fullmatch(part.id) for part in _parts(kind))


def stored_type(kind: DuckDBPyType, name: str) -> str:
    """Returns the SQL type in which the column `name` is stored, or raises DataError if results cannot hold it."""
    if not all(_SURVIVE_PARQUET.fullmatch(part.id) or _SURVIVE_TEXT.fullmatch(part.id) for part in _parts(kind)):
        raise DataError(f'Column "{name}" has the type {kind}, which the results cannot hold. Cast it in a query.')
    return "VARCHAR" if kind.id == "enum" else str(kind)  # an enum's values change from night to night


def storable_type(rows: Relation, column: str) -> str:
    """Returns a column's SQL type, with a substitute for each of the two types that no store can hold.

    A column with no values has the NULL type. It is stored as text until a later run gives it a real type.

    DuckDB 1.4 cannot open a file with times that have both a zone and nanoseconds. Such times keep their zone if no
    value uses the nanoseconds. Otherwise they keep the nanoseconds, and are stored in UTC without a zone.
    """
    kind = rows.types[rows.columns.index(column)]
    storable = replaced_in(kind, {"null": "VARCHAR", "timestamptz_ns": _ZONED})
    has_nanoseconds = any(str(part) == _ZONED_NANOSECONDS for part in _parts(kind))
    if not (has_nanoseconds and is_changed_by(rows, column, storable)):
        return storable
    if str(kind) != _ZONED_NANOSECONDS:
        raise DataError(
            f'Column "{column}" has times with a zone and nanoseconds inside a {kind.id}, which the results cannot '
            "hold. Drop the zone or the nanoseconds in the source."
        )
    return "TIMESTAMP_NS"


def replaced_in(kind: DuckDBPyType, replacements: Mapping[str, str]) -> str:
    """Returns the SQL for a type after replacing some types in it, at any depth of nesting.

    `replacements` maps a DuckDB type id to the SQL of the type that replaces it.
    """
    if not any(part.id in replacements for part in _parts(kind)):
        return str(kind)
    inner = [(name, replaced_in(child, replacements)) for name, child in _children(kind)]
    if kind.id in ("list", "array"):
        return inner[0][1] + str(kind)[str(kind).rindex("[") :]
    if kind.id == "map":
        return f"MAP({inner[0][1]}, {inner[1][1]})"
    if kind.id == "struct":
        return f"STRUCT({', '.join(f'{quoted(name)} {child}' for name, child in inner)})"
    return replacements[kind.id]


def converted(value: str, own: str, wanted: str) -> str:
    """Returns SQL that converts `value` from the type `own` to `wanted`, giving NULL if it does not fit.

    A time with a zone becomes a TIMESTAMP_NS through its epoch, because a cast would depend on the session's zone.
    """
    if own == wanted:
        return value
    if wanted == "TIMESTAMP_NS" and has_a_zone(own):
        return f"TRY(make_timestamp_ns(epoch_ns({value})))"
    return f"TRY_CAST({value} AS {wanted})"


def converted_items(values: str, kind: str, wanted: str) -> str:
    """Does as `converted` does, for each item of a list."""
    return f"list_transform({values}, lambda _item: {converted('_item', kind, wanted)})"


def with_types(
    rows: Relation, changes: Mapping[str, tuple[str, str]], convert: Callable[[str, str, str], str] = converted
) -> Relation:
    """Converts some columns of `rows`. `changes` maps a column's name to its present type and its wanted type."""
    columns = [
        f"{convert(quoted(name), own, wanted)} AS {quoted(name)}"
        for name, (own, wanted) in changes.items()
        if own != wanted and name in rows.columns
    ]
    return rows.project(f"* REPLACE ({', '.join(columns)})") if columns else rows


def is_changed_by(rows: Relation, column: str, other: str) -> bool:
    """Whether any value of a column would be lost or rounded in another type."""
    value = quoted(column)
    own = str(rows.types[rows.columns.index(column)])
    there = converted(value, own, other)
    if {own, other} == {_ZONED, "TIMESTAMP_NS"}:
        return has_any(rows, f"{there} IS NULL AND {value} IS NOT NULL")
    return has_any(rows, f"TRY_CAST({there} AS {own}) IS DISTINCT FROM {value}")


def has_value_unlike(value: str, own: DuckDBPyType, other: DuckDBPyType) -> str:
    """Returns SQL that tests whether `value` holds data in any part where the types `own` and `other` differ.

    NULLs and empty lists hold no data, so an empty INTEGER[] is not unlike a VARCHAR[].
    """
    if str(own) == str(other):
        return "false"
    own_parts = dict(_children(own))
    other_parts = dict(_children(other))
    if own.id != other.id or own.id not in ("list", "map", "struct") or list(own_parts) != list(other_parts):
        return f"{value} IS NOT NULL"
    tests = (
        _in_part(value, own, name, has_value_unlike(_part_of(value, own, name), part, other_parts[name]))
        for name, part in own_parts.items()
    )
    return f"({' OR '.join(tests)})"


def has_infinite_time(value: str, kind: DuckDBPyType) -> str | None:
    """Returns SQL that tests whether `value` holds an infinite date or time, or None if its type can hold none."""
    if kind.id.startswith(("date", "timestamp")):
        return f"isinf({value})"
    tests = [
        _in_part(value, kind, name, test)
        for name, part in _children(kind)
        if (test := has_infinite_time(_part_of(value, kind, name), part))
    ]
    return f"({' OR '.join(tests)})" if tests else None


def _part_of(value: str, kind: DuckDBPyType, name: str) -> str:
    """Returns SQL for a struct's field, or for any one item of a list or a map, to be used in a test for `_in_part`."""
    return f"({value}).{quoted(name)}" if kind.id == "struct" else "_item"


def _in_part(value: str, kind: DuckDBPyType, name: str, test: str) -> str:
    """Returns SQL that applies a test to a struct's field, or that asks whether any item of a list or map passes it."""
    if kind.id == "struct":
        return test
    items = f"map_{name}s({value})" if kind.id == "map" else value
    return f"list_bool_or(list_transform({items}, lambda _item: {test}))"


def type_named(name: str) -> DuckDBPyType | None:
    """Returns the type that DuckDB takes a name for, which may be PostgreSQL's name, or None if it knows none."""
    try:
        return duckdb.sqltype(name)
    except duckdb.Error:
        return None


def has_a_zone(kind: str) -> bool:
    return kind in (_ZONED, _ZONED_NANOSECONDS)


def has_any(rows: Relation, condition: str) -> bool:
    return bool(rows.filter(condition).project("1").limit(1).fetchall())


def _children(kind: DuckDBPyType) -> list[tuple[str, DuckDBPyType]]:
    children = kind.children if kind.id in ("list", "array", "struct", "map") else []
    return [(name, child) for name, child in children if isinstance(child, DuckDBPyType)]


def _parts(kind: DuckDBPyType) -> Iterator[DuckDBPyType]:
    """Yields a type and every type that is nested in it."""
    yield kind
    for _, child in _children(kind):
        yield from _parts(child)


def common_type(stored: str, incoming: str) -> str | None:
    """Returns a type for the values of both types, or None if there is none, as for a number and a date.

    The caller must check that it holds every value exactly. A DOUBLE, for example, rounds large integers.
    """
    if stored == incoming:
        return stored
    if {stored, incoming} == _FLOATS:
        return "DOUBLE"
    if {stored, incoming} == {_ZONED, "TIMESTAMP_NS"}:
        return "TIMESTAMP_NS"
    if {stored, incoming} <= set(_TIMES_BY_PRECISION):
        return max(stored, incoming, key=_TIMES_BY_PRECISION.index)
    if is_integer_beside_float(stored, incoming):
        return "DOUBLE"
    if stored in _INTEGER_RANGES and incoming in _INTEGER_RANGES:
        lows, highs = zip(_INTEGER_RANGES[stored], _INTEGER_RANGES[incoming], strict=True)
        holding = (name for name, (low, high) in _INTEGER_RANGES.items() if low <= min(lows) and high >= max(highs))
        return min(holding, key=lambda name: _INTEGER_RANGES[name][1], default=None)
    decimals = [match for kind in (stored, incoming) if (match := re.fullmatch(r"DECIMAL\((\d+), ?(\d+)\)", kind))]
    if len(decimals) == 2:
        scale = max(int(match[2]) for match in decimals)
        digits = scale + max(int(match[1]) - int(match[2]) for match in decimals)
        return f"DECIMAL({digits},{scale})" if digits <= MOST_DECIMAL_DIGITS else None
    return None


def is_integer_beside_float(first: str, second: str) -> bool:
    """Returns whether one of two types is an integer type and the other a floating-point type.

    The pair is common, because pandas turns a column of integers into floats whenever one value is missing.
    """
    return bool({first, second} & _FLOATS and {first, second} & _INTEGER_RANGES.keys())

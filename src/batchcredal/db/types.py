"""How the types of keys and kept columns get from a source to the store unchanged."""

import re
from collections.abc import Iterator, Mapping

from duckdb.sqltypes import DuckDBPyType

from batchcredal.db.instance import Relation
from batchcredal.db.sql_text import quoted
from batchcredal.errors import DataError

_INTEGER_BITS = {"TINYINT": 8, "SMALLINT": 16, "INTEGER": 32, "BIGINT": 64, "HUGEINT": 128}
_INTEGER_RANGES = {name: (-(2 ** (bits - 1)), 2 ** (bits - 1)) for name, bits in _INTEGER_BITS.items()}
_INTEGER_RANGES |= {f"U{name}": (0, 2**bits) for name, bits in _INTEGER_BITS.items()}
_FLOATS = {"FLOAT", "DOUBLE"}
MOST_DECIMAL_DIGITS = 38

_SURVIVE_PARQUET = re.compile(
    "u?(tinyint|smallint|integer|bigint)|boolean|float|double|decimal|varchar|blob|list|struct|map"
    "|date|time|timestamp(_ms|_ns| with time zone)?"
)
_SURVIVE_TEXT = re.compile("u?hugeint|bignum|uuid|enum|bit|interval|array|timestamp_s|time_ns|time with time zone")

_ZONED, _ZONED_NANOSECONDS = "TIMESTAMP WITH TIME ZONE", "TIMESTAMPTZ_NS"
_TIMES_BY_PRECISION = ["TIMESTAMP_S", "TIMESTAMP_MS", "TIMESTAMP", "TIMESTAMP_NS"]


def travels_as_text(kind: DuckDBPyType) -> bool:
    """Arrow or Parquet lacks the type, so its values are staged as text, which DuckDB casts back exactly."""
    return not all(_SURVIVE_PARQUET.fullmatch(part.id) for part in _parts(kind))


def stored_type(kind: DuckDBPyType, name: str) -> str:
    if not all(_SURVIVE_PARQUET.fullmatch(part.id) or _SURVIVE_TEXT.fullmatch(part.id) for part in _parts(kind)):
        raise DataError(f'Column "{name}" has the type {kind}, which the results cannot hold. Cast it in a query.')
    return "VARCHAR" if kind.id == "enum" else str(kind)  # an enum's values change from night to night


def storable_type(rows: Relation, column: str) -> str:
    """The column's own type, or the one that stands in for a type that no store can hold.

    A column with no values has no type yet, and is text until a later night gives it one. DuckDB 1.4 cannot open a
    file with times that have both a zone and nanoseconds. They keep their zone unless they really use nanoseconds,
    and are then in UTC without one.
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
    """SQL for a type, with others in place of those that have these ids, however deep they lie."""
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
    """SQL for a value in another type, or NULL where it has no place there. A cast would go by the session's zone."""
    if own == wanted:
        return value
    if wanted == "TIMESTAMP_NS" and has_a_zone(own):
        return f"TRY(make_timestamp_ns(epoch_ns({value})))"
    return f"TRY_CAST({value} AS {wanted})"


def with_types(rows: Relation, changes: Mapping[str, tuple[str, str]]) -> Relation:
    """`changes` has, for some columns, the type that each has and the type that it is to get."""
    columns = [
        f"{converted(quoted(name), own, wanted)} AS {quoted(name)}"
        for name, (own, wanted) in changes.items()
        if own != wanted and name in rows.columns
    ]
    return rows.project(f"* REPLACE ({', '.join(columns)})") if columns else rows


def is_changed_by(rows: Relation, column: str, other: str) -> bool:
    """Whether any value of a column would be lost or rounded in another type."""
    value, own = quoted(column), str(rows.types[rows.columns.index(column)])
    there = converted(value, own, other)
    if {own, other} == {_ZONED, "TIMESTAMP_NS"}:
        return has_any(rows, f"{there} IS NULL AND {value} IS NOT NULL")
    return has_any(rows, f"TRY_CAST({there} AS {own}) IS DISTINCT FROM {value}")


def has_value_unlike(value: str, own: DuckDBPyType, other: DuckDBPyType) -> str:
    """SQL for whether a value holds anything at a place where two types differ. Empty lists and NULLs hold nothing."""
    if str(own) == str(other):
        return "false"
    own_parts, other_parts = dict(_children(own)), dict(_children(other))
    if own.id != other.id or own.id not in ("list", "map", "struct") or list(own_parts) != list(other_parts):
        return f"{value} IS NOT NULL"
    tests = []
    for name, part in own_parts.items():
        if own.id == "struct":
            tests.append(has_value_unlike(f"({value}).{quoted(name)}", part, other_parts[name]))
        else:
            items = value if own.id == "list" else f"map_{name}s({value})"
            item_test = has_value_unlike("_item", part, other_parts[name])
            tests.append(f"list_bool_or(list_transform({items}, lambda _item: {item_test}))")
    return f"({' OR '.join(tests)})"


def has_a_zone(kind: str) -> bool:
    return kind in (_ZONED, _ZONED_NANOSECONDS)


def has_any(rows: Relation, condition: str) -> bool:
    return bool(rows.filter(condition).project("1").limit(1).fetchall())


def _children(kind: DuckDBPyType) -> list[tuple[str, DuckDBPyType]]:
    children = kind.children if kind.id in ("list", "array", "struct", "map") else []
    return [(name, child) for name, child in children if isinstance(child, DuckDBPyType)]


def _parts(kind: DuckDBPyType) -> Iterator[DuckDBPyType]:
    yield kind
    for _, child in _children(kind):
        yield from _parts(child)


def common_type(stored: str, incoming: str) -> str | None:
    """A type for the values of both, if they are of one kind. Whether it holds them all is for the caller to check."""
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
    """pandas turns a column of integers into floats on any night when one of them is missing."""
    return bool({first, second} & _FLOATS and {first, second} & _INTEGER_RANGES.keys())

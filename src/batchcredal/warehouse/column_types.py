"""How the types of keys and kept columns get from a source to the store unchanged."""

import duckdb
from duckdb.sqltypes import DuckDBPyType

_INTEGER_BITS = {"TINYINT": 8, "SMALLINT": 16, "INTEGER": 32, "BIGINT": 64, "HUGEINT": 128}
_INTEGER_RANGES = {name: (-(2 ** (bits - 1)), 2 ** (bits - 1)) for name, bits in _INTEGER_BITS.items()} | {
    f"U{name}": (0, 2**bits) for name, bits in _INTEGER_BITS.items()
}
_SURVIVE_PARQUET = {
    *(name.lower() for name in _INTEGER_RANGES if "HUGE" not in name),
    *("boolean", "float", "double", "decimal", "varchar", "blob", "date", "time"),
    *("timestamp", "timestamp_ms", "timestamp_ns", "timestamp with time zone"),
}


def travels_as_text(kind: DuckDBPyType) -> bool:
    """Arrow or Parquet lacks the type, so its values are staged as text, which DuckDB casts back exactly."""
    if kind.id in ("list", "struct", "map"):
        return any(travels_as_text(child) for _, child in kind.children if isinstance(child, DuckDBPyType))
    return kind.id not in _SURVIVE_PARQUET


def stored_type(kind: DuckDBPyType) -> str:
    """An enum's values change from night to night, so it is stored as text."""
    return "VARCHAR" if kind.id == "enum" else str(duckdb.sqltype("INTEGER") if kind.id == "null" else kind)


def common_type(stored: str, incoming: str) -> str | None:
    """A type that holds every value of both, if they are of one kind."""
    if stored == incoming:
        return stored
    if {stored, incoming} == {"FLOAT", "DOUBLE"}:
        return "DOUBLE"
    if stored in _INTEGER_RANGES and incoming in _INTEGER_RANGES:
        lows, highs = zip(_INTEGER_RANGES[stored], _INTEGER_RANGES[incoming], strict=True)
        holding = (name for name, (low, high) in _INTEGER_RANGES.items() if low <= min(lows) and high >= max(highs))
        return min(holding, key=lambda name: _INTEGER_RANGES[name][1], default=None)
    return None

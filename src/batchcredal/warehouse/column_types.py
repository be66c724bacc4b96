"""How the types of keys and kept columns get from a source to the store unchanged."""

import re
from collections.abc import Iterator

from duckdb.sqltypes import DuckDBPyType

from batchcredal.errors import DataError

_INTEGER_BITS = {"TINYINT": 8, "SMALLINT": 16, "INTEGER": 32, "BIGINT": 64, "HUGEINT": 128}
_INTEGER_RANGES = {name: (-(2 ** (bits - 1)), 2 ** (bits - 1)) for name, bits in _INTEGER_BITS.items()}
_INTEGER_RANGES |= {f"U{name}": (0, 2**bits) for name, bits in _INTEGER_BITS.items()}
_FLOATS = {"FLOAT", "DOUBLE"}
_MOST_DECIMAL_DIGITS = 38

_SURVIVE_PARQUET = re.compile(
    "u?(tinyint|smallint|integer|bigint)|boolean|float|double|decimal|varchar|blob|list|struct|map"
    "|date|time|timestamp(_ms|_ns| with time zone)?"
)
_SURVIVE_TEXT = re.compile("u?hugeint|bignum|uuid|enum|bit|interval|array|timestamp_s|time_ns|time with time zone")


def travels_as_text(kind: DuckDBPyType) -> bool:
    """Arrow or Parquet lacks the type, so its values are staged as text, which DuckDB casts back exactly."""
    return not all(_SURVIVE_PARQUET.fullmatch(part.id) for part in _parts(kind))


def stored_type(kind: DuckDBPyType, name: str) -> str:
    if not all(_SURVIVE_PARQUET.fullmatch(part.id) or _SURVIVE_TEXT.fullmatch(part.id) for part in _parts(kind)):
        raise DataError(f'Column "{name}" has the type {kind}, which the results cannot hold. Cast it in a query.')
    return "VARCHAR" if kind.id == "enum" else str(kind)  # an enum's values change from night to night


def _parts(kind: DuckDBPyType) -> Iterator[DuckDBPyType]:
    yield kind
    for _, child in kind.children if kind.id in ("list", "array", "struct", "map") else ():
        if isinstance(child, DuckDBPyType):
            yield from _parts(child)


def common_type(stored: str, incoming: str) -> str | None:
    """A type that holds every value of both, if they are of one kind."""
    if stored == incoming:
        return stored
    if {stored, incoming} == _FLOATS:
        return "DOUBLE"
    if stored in _INTEGER_RANGES and incoming in _INTEGER_RANGES:
        lows, highs = zip(_INTEGER_RANGES[stored], _INTEGER_RANGES[incoming], strict=True)
        holding = (name for name, (low, high) in _INTEGER_RANGES.items() if low <= min(lows) and high >= max(highs))
        return min(holding, key=lambda name: _INTEGER_RANGES[name][1], default=None)
    decimals = [match for kind in (stored, incoming) if (match := re.fullmatch(r"DECIMAL\((\d+), ?(\d+)\)", kind))]
    if len(decimals) == 2:
        scale = max(int(match[2]) for match in decimals)
        digits = scale + max(int(match[1]) - int(match[2]) for match in decimals)
        return f"DECIMAL({digits},{scale})" if digits <= _MOST_DECIMAL_DIGITS else None
    return None


def is_integer_beside_float(first: str, second: str) -> bool:
    """pandas turns a column of integers into floats on any night when one of them is missing."""
    return bool({first, second} & _FLOATS and {first, second} & _INTEGER_RANGES.keys())

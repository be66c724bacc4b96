"""How each type of PostgreSQL is selected, so that it arrives in Arrow with the value that it has there.

Left to itself, the driver gives NUMERIC as text, money as cents, an infinite date as one before Christ, and an array of
two dimensions as a flat one. It names each column's real type in the field's metadata.
"""

from dataclasses import dataclass, field

import pyarrow as pa
import pyarrow.compute as pc

from batchcredal.db.sql_text import quoted
from batchcredal.db.types import MOST_DECIMAL_DIGITS
from batchcredal.errors import DataError

_TIMES = ("date", "timestamp", "timestamptz")
_AS_THEY_ARE = ("bool", "int2", "int4", "int8", "float4", "float8", "text", "varchar", "bytea", "uuid", "time", *_TIMES)
_DECIMALS = ("numeric", "money")
# A NUMERIC without a declared size gets this many digits before the point, so that its type seldom changes between
# nights. With more, a stored column could not widen to the 20 or more decimals that a division may give on another.
_USUAL_WHOLE_DIGITS = 10
_TYPMOD_HEADER = 4  # PostgreSQL adds this to the precision and scale, which it packs into 16 bits each


@dataclass(frozen=True)
class Fault:
    """Values that a column may hold, but that cannot be read faithfully."""

    test: str  # SQL
    what: str
    remedy: str


@dataclass(frozen=True)
class PostgresColumn:
    """A column as the driver describes it, and whether it must be read to the last digit."""

    described: pa.Field
    is_exact: bool

    @property
    def name(self) -> str:
        return str(self.described.name)

    @property
    def is_array(self) -> bool:
        return bool(pa.types.is_list(self.described.type)) and self._type_name.startswith("_")

    @property
    def element(self) -> str:
        """The name of the column's type, or of the type of its elements."""
        return self._type_name.removeprefix("_") if self.is_array else self._type_name

    @property
    def comes_as_digits(self) -> bool:
        """Whether the column is read as text, to be made a DECIMAL once its `Digits` are known."""
        return self.element in _DECIMALS and self.is_exact and not self.is_array

    @property
    def value(self) -> str:
        """SQL for the column in a type that the driver reads correctly. Any type without a better one is text."""
        column = quoted(self.name)
        brackets = "[]" if self.is_array else ""
        if self.element in _AS_THEY_ARE:
            return column
        if self.element in _DECIMALS:  # A model takes floats, which also hold NaN and any number of digits.
            return f"{column}::numeric{brackets}::{'text' if self.is_exact else 'float8'}{brackets}"
        return f"{column}::text{brackets}"

    @property
    def kind(self) -> pa.DataType:
        """The Arrow type of `value`."""
        if self.element in _AS_THEY_ARE:
            return self.described.type
        kind = pa.float64() if self.element in _DECIMALS and not self.is_exact else pa.string()
        return pa.list_(kind) if self.is_array else kind

    @property
    def faults(self) -> list[Fault]:
        column = quoted(self.name)
        faults = []
        if self.is_array:
            faults.append(Fault(f"array_ndims({column}) > 1", "an array of several dimensions", "Split it in a query."))
        if self.element in _TIMES:
            test = f"{column} && '{{infinity,-infinity}}'" if self.is_array else f"NOT isfinite({column})"
            faults.append(Fault(test, "infinity", "Replace it in a query, such as with nullif, or cast it to text."))
        if self.comes_as_digits and self.element == "numeric":
            # The text 'Infinity' is no NUMERIC before PostgreSQL 14. NaN, and infinity times 0, both equal NaN.
            faults.append(Fault(f"{column} * 0 = 'NaN'", "NaN or infinity", "Cast it to text or float8 in a query."))
        return faults

    @property
    def declared_digits(self) -> tuple[int, int] | None:
        """The digits before and after the point of a NUMERIC(precision, scale), if a DECIMAL can be as large."""
        typmod = int(self._metadata.get(b"POSTGRESQL:typmod", -1)) - _TYPMOD_HEADER
        precision, scale = divmod(typmod, 2**16)
        return (precision - scale, scale) if typmod >= 0 and scale <= precision <= MOST_DECIMAL_DIGITS else None

    @property
    def _type_name(self) -> str:
        return self._metadata.get(b"POSTGRESQL:type", b"").decode()

    @property
    def _metadata(self) -> dict[bytes, bytes]:
        return self.described.metadata or {}


@dataclass
class Digits:
    """The most digits that the texts of a NUMERIC column have had so far, before and after the point."""

    column: PostgresColumn
    table_name: str
    whole: int = field(default=0, init=False)
    scale: int = field(default=0, init=False)

    def see(self, texts: pa.Array) -> None:
        if self.column.declared_digits is not None:
            return
        unsigned = pc.ascii_ltrim(texts, "-0")
        length = pc.binary_length(unsigned)
        point = pc.find_substring(unsigned, ".")
        whole = pc.if_else(pc.less(point, 0), length, point)
        self.whole = max(self.whole, pc.max(whole).as_py() or 0)
        self.scale = max(self.scale, (pc.max(pc.subtract(length, whole)).as_py() or 1) - 1)
        if self.whole + self.scale > MOST_DECIMAL_DIGITS:
            raise DataError(
                f'Column "{self.column.name}" of {self.table_name} needs {self.whole + self.scale} digits, and more '
                f"than {MOST_DECIMAL_DIGITS} would be rounded. Round it in a query, or cast it to text."
            )

    @property
    def sql_type(self) -> str:
        """A DECIMAL that holds each of the texts exactly."""
        whole, scale = self.column.declared_digits or (max(self.whole, _USUAL_WHOLE_DIGITS), self.scale)
        return f"DECIMAL({min(whole + scale, MOST_DECIMAL_DIGITS)},{scale})"

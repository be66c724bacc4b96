"""Matching users' values to known ones: labels to classes, and values to categories."""

from collections import Counter
from collections.abc import Sequence
from decimal import Decimal, InvalidOperation

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
from clickhouse_cityhash.cityhash import CityHash64

from batchcredal.decide.grid import Indices
from batchcredal.model.manifest import ClassValue


class Matcher:
    """Finds the position of a value in a list of known ones, even if a table holds it in another type."""

    def __init__(self, values: Sequence[ClassValue]) -> None:
        self.values = list(values)
        self._exact: dict[object, int] = {value: position for position, value in enumerate(values)}
        numbers = [_as_number(value) for value in values]
        uses = Counter(numbers)
        self._by_number = {n: position for position, n in enumerate(numbers) if n is not None and uses[n] == 1}

    def __len__(self) -> int:
        return len(self.values)

    def position(self, value: object) -> int | None:
        """Return the position of a value, or None if it is unknown.

        1, 1.0 and "1" are one value. Two texts match only when they are the same, letter case included.
        """
        if isinstance(value, ClassValue) and value in self._exact:
            return self._exact[value]
        number = _as_number(value)
        position = None if number is None else self._by_number.get(number)
        are_texts = position is not None and isinstance(value, str) and isinstance(self.values[position], str)
        return None if are_texts else position

    def codes(self, column: pa.Array) -> Indices:
        """Return each value's position, with `len(self)` for a missing one and `len(self) + 1` for an unknown one."""
        encoded = column if pa.types.is_dictionary(column.type) else pc.dictionary_encode(column)
        codes = [self._code(value) for value in [*encoded.dictionary.to_pylist(), None]]
        indices = encoded.indices.cast(pa.int64()).fill_null(len(codes) - 1)
        return np.asarray(np.array(codes)[indices.to_numpy()])

    def _code(self, value: object) -> int:
        if value is None or value != value:
            return len(self)
        position = self.position(value)
        if position is None:  # blank text is how many tables say NULL
            return len(self) if isinstance(value, str) and not value.strip() else len(self) + 1
        return position


class HashingMatcher(Matcher):
    """Gives each unknown category a code of its own, since CatBoost knows categories only by their hashes.

    The export knows the text of those in its sample alone. The model may well have learned from any other.
    """

    def __init__(self, values: Sequence[ClassValue]) -> None:
        super().__init__(values)
        self._are_numbers = bool(values) and not any(isinstance(value, str) for value in values)

    def _code(self, value: object) -> int:
        if value is None or value != value:
            return len(self)
        if (position := self.position(value)) is not None:
            return position
        number = _as_number(value) if self._are_numbers else None
        return len(self) + 2 + category_hash(value if number is None else number)


def category_hash(value: object) -> int:
    """Return CatBoost's hash of a category: the low 32 bits of the first CityHash of its text."""
    if isinstance(value, int | float | Decimal) and -(2**63) <= value < 2**64 and value == int(value):
        value = int(value)  # CatBoost takes only integers and text, so 7.0 can only have been 7.
    return int(CityHash64(str(value))) % 2**32


def _as_number(value: object) -> Decimal | None:
    text = str(value).casefold()
    try:
        number = Decimal({"true": "1", "false": "0"}.get(text, text))
    except InvalidOperation:
        return None
    return number if number.is_finite() else None

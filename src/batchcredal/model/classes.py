"""A model's classes, and matching users' labels to them."""

from collections import Counter
from collections.abc import Collection, Sequence
from decimal import Decimal, InvalidOperation

import numpy as np
import pyarrow as pa

from batchcredal.decide.grid import Indices
from batchcredal.errors import DataError, UsageError, did_you_mean, listed
from batchcredal.model.manifest import ClassType, ClassValue

_ARROW_TYPES = {"boolean": pa.bool_(), "integer": pa.int64(), "float": pa.float64(), "string": pa.string()}


class Classes:
    def __init__(self, values: Sequence[ClassValue], kind: ClassType) -> None:
        self.values = list(values)
        self.array = pa.array(self.values, type=_ARROW_TYPES[kind])
        self._exact: dict[object, int] = {value: position for position, value in enumerate(values)}
        numbers = [_as_number(value) for value in values]
        uses = Counter(numbers)
        self._by_number = {n: position for position, n in enumerate(numbers) if n is not None and uses[n] == 1}

    def __len__(self) -> int:
        return len(self.values)

    def position(self, label: object) -> int | None:
        """1, 1.0 and "1" are one label. Two texts match only when they are the same, letter case included."""
        if isinstance(label, ClassValue) and label in self._exact:
            return self._exact[label]
        if isinstance(label, str) and pa.types.is_string(self.array.type):
            return None
        number = _as_number(label)
        return None if number is None else self._by_number.get(number)

    def named(self, names: Collection[str], setting: str) -> list[int]:
        """The positions of the classes that a job file's setting names."""
        positions: dict[int, str] = {}
        for name in names:
            position = self.position(name)
            if position is None:
                raise UsageError(f"{setting} names {self._unknown(name)}")
            if positions.setdefault(position, name) != name:
                raise UsageError(f"{setting} names one class twice: {listed([positions[position], name])}. Keep one.")
        return list(positions)

    def positions(self, labels: pa.Array, where: str) -> Indices:
        """The position of each label, from 0. Refuses a label that is missing or is no class."""
        if pa.types.is_nested(labels.type):
            raise DataError(f"{where} has the type {labels.type}. A label must be text, a number or a boolean.")
        values = labels.to_pylist()
        positions = {label: self.position(label) for label in dict.fromkeys(values)}
        for label, position in positions.items():
            if position is None:
                raise DataError(self._refusal(label, where))
        return np.array([positions[label] for label in values], dtype=np.intp)

    def _refusal(self, label: object, where: str) -> str:
        if label is None:
            return f"{where} holds NULL. Every calibration row needs its true class: leave the others out."
        return f"{where} holds {self._unknown(label)} Correct the label, or train a model that knows it."

    def _unknown(self, label: object) -> str:
        advice = did_you_mean(str(label), map(str, self.values))
        return f"{listed([label])}, which is not one of the model's classes: {listed(self.values)}.{advice}"


def _as_number(value: object) -> Decimal | None:
    text = str(value).casefold()
    try:
        number = Decimal({"true": "1", "false": "0"}.get(text, text))
    except InvalidOperation:
        return None
    return number if number.is_finite() else None

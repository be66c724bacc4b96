"""A model's classes, and the labels and settings that name them."""

from collections.abc import Collection, Sequence

import pyarrow as pa

from batchcredal.columns import plain_text, whole
from batchcredal.decide.grid import Indices
from batchcredal.errors import DataError, ModelError, UsageError, did_you_mean, listed
from batchcredal.model.manifest import ClassType, ClassValue
from batchcredal.model.matching import Matcher

_TYPES: dict[type, tuple[ClassType, pa.DataType]] = {
    bool: ("boolean", pa.bool_()),
    int: ("integer", pa.int64()),
    float: ("float", pa.float64()),
    str: ("string", pa.string()),
}


class Classes(Matcher):
    """A model's classes in the order of its probabilities, with the means to find the class that a label names."""

    def __init__(self, values: Sequence[ClassValue]) -> None:
        kinds = {type(value) for value in values}
        if len(kinds) != 1 or not kinds <= _TYPES.keys() or len(set(values)) < len(values):
            raise ModelError(
                f"The classes are {listed(values)}. They must differ, and be all text, numbers or booleans."
            )
        if any(isinstance(value, int) and not -(2**63) <= value < 2**63 for value in values):
            raise ModelError(f"The classes {listed(values)} do not fit a BIGINT. Train with them as text.")
        super().__init__(values)
        self.type, arrow_type = _TYPES[kinds.pop()]
        self.array = pa.array(self.values, type=arrow_type)
        self._by_plain_text = {plain_text(value): n for n, value in enumerate(values) if isinstance(value, str)}
        # If two classes differ only in white space or in Unicode form, a label must match one of them exactly.
        if len(self._by_plain_text) < len(values):
            self._by_plain_text = {}

    def position(self, value: object) -> int | None:
        """Return the position of the class that a label names, or None.

        White space around the label and the Unicode form of its accents are ignored.
        """
        position = super().position(value)
        if position is not None or not isinstance(value, str):
            return position
        text = plain_text(value)
        return self._by_plain_text.get(text) if self.type == "string" else super().position(text)

    def named(self, names: Collection[str], setting: str) -> list[int]:
        """Return the positions of the classes that a setting names. Refuse an unknown or a repeated class."""
        positions: dict[int, str] = {}
        for name in names:
            position = self.position(name)
            if position is None:
                raise UsageError(f"{setting} names {self._unknown(name)}")
            if positions.setdefault(position, name) != name:
                raise UsageError(f"{setting} names one class twice: {listed([positions[position], name])}. Keep one.")
        return list(positions)

    def positions(self, labels: pa.Array | pa.ChunkedArray, where: str) -> Indices:
        """Return the position of each label's class, from 0. Refuse a label that is missing or unknown."""
        if pa.types.is_nested(labels.type):
            raise DataError(f"{where} has the type {labels.type}. A label must be text, a number or a boolean.")
        positions = self.codes(whole(labels))
        if (positions == len(self)).any():
            raise DataError(f"{where} holds NULL. Every calibration row needs its true class: leave the others out.")
        if (positions > len(self)).any():
            unknown = self._unknown(labels[int(positions.argmax())].as_py())
            raise DataError(f"{where} holds {unknown} Correct the label, or train a model that knows it.")
        return positions

    def _unknown(self, label: object) -> str:
        advice = did_you_mean(str(label), map(str, self.values))
        return f"{listed([label])}, which is not one of the model's classes: {listed(self.values)}.{advice}"

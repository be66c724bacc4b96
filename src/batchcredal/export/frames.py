"""Builds rows in the form that an estimator takes."""

import statistics
from collections.abc import Sequence
from typing import Any

import numpy as np
import pyarrow as pa

from batchcredal.columns import is_numeric, is_text
from batchcredal.decide.grid import Floats, Mask
from batchcredal.export.graphs.preprocessing import Preprocessing
from batchcredal.export.readers.containers import Container, MadeUp

# The rows in which the commonest value of a column is looked for.
_FILLER_ROWS = 1000


class Frames:
    """Turns rows of features, as the graphs take them, into a container like the sample's.

    Such a row has a slot for each feature, which holds a number or the code of a category. A source is the index of an
    input column in `names`. Only the sources that the model uses have a slot.
    """

    def __init__(self, names: Sequence[str], preprocessing: Preprocessing, container: Container) -> None:
        self.container = container
        self._names = names
        self._sources = preprocessing.sources
        self._preprocessing = preprocessing
        columns = [container.column(names[source]) for source in self._sources]
        self.types = [container.number_type(names[source]) for source in self._sources]
        self._has_nulls = np.array([column.null_count > 0 for column in columns]) & container.is_as_given
        self._integers_with_nulls = [
            source
            for source, kind, has_nulls in zip(self._sources, self.types, self._has_nulls, strict=True)
            if has_nulls and kind.kind in "iu"
        ]
        self._is_code = np.isin(self._sources, list(preprocessing.code_values))
        self._is_whole = np.array([kind.kind != "f" for kind in self.types]) & ~self._is_code
        self._limits = np.array([_limits(kind) for kind in self.types]).T
        # Decimals and numbers written as text are made up as floats.
        self._is_plain = np.array([_holds_plain_numbers(column.type) for column in columns])
        # For each categorical source, the value that the estimator is given for each code.
        self._meanings = {
            source: np.array([*values[:-2], self._null(source), values[-1]], dtype=object)
            for source, values in preprocessing.code_values.items()
        }
        # For each of those values, whether it is within the range of the column's type in the sample.
        self._can_hold = {
            source: np.array([_is_within(value, *self._limits[:, slot]) for value in self._meanings[source]])
            for slot, source in enumerate(self._sources)
            if source in self._meanings
        }
        # A row that the model takes: the first of each category, and 0 for a number, unless that goes into a formula.
        self.plain_row = np.zeros(len(self._sources))
        for slot, source in enumerate(self._sources):
            if source in preprocessing.in_formulas and not self._is_code[slot]:
                usual = _commonest(columns[slot], but=0)
                self.plain_row[slot] = 1 if isinstance(usual, str) else usual or 1
        # A column that is dropped in the end may still go through a step, so it needs a value that is valid.
        unused = sorted(set(range(len(names))) - set(self._sources))
        self._fillers = {source: _commonest(container.column(names[source])) for source in unused}

    @property
    def has_fitted_types(self) -> bool:
        """Whether the sample has text in exactly the columns in which the estimator was fitted on text."""
        for source in self._sources:
            kind = self.container.column(self._names[source]).type
            wants_text = any(isinstance(value, str) for value in self._meanings.get(source, []))
            if not pa.types.is_null(kind) and is_text(kind) != wants_text:
                return False
        return True

    @property
    def foreign_nulls(self) -> dict[str, Any]:
        """The text columns in which this container's NULL differs from the one that the estimator was fitted with.

        Each name maps to the object that the estimator knows: None, NaN or pd.NA.
        """
        return {
            self._names[source]: fitted[0]
            for source, fitted in self._preprocessing.fitted_nulls.items()
            if fitted and self._is_text(source) and not any(self._null(source) is null for null in fitted)
        }

    @property
    def without_fitted_null(self) -> list[str]:
        """The categorical columns in which an encoder shows no sign of having been fitted with a NULL."""
        native = dict(self._preprocessing.native_encodings)
        fitted = self._preprocessing.fitted_nulls
        return [self._names[source] for source in fitted if not fitted[source] and source not in native]

    @property
    def unfilled(self) -> list[str]:
        """The text columns whose NULL is None, which their imputer lets through and their encoder has never seen."""
        return [
            self._names[source]
            for source, fitted in self._preprocessing.fitted_nulls.items()
            if source in self._preprocessing.imputed_for_nan and not fitted and self._null(source) is None
        ]

    @property
    def has_null_booleans(self) -> bool:
        """Whether a column of numbers holds booleans and NULLs, which numpy can hold together only as objects."""
        return bool((self._has_nulls & self._is_whole & [kind.kind == "b" for kind in self.types]).any())

    def conformed(self, rows: Floats, slots: Mask) -> Floats:
        """Return a copy of made-up rows, with each value moved to the nearest that the sample's type can hold.

        Floats are always rounded to their column's precision. Integers and booleans are conformed only in `slots`.
        """
        rows = rows.copy()
        for slot, kind in enumerate(self.types):
            if kind.kind == "f" and not self._is_code[slot]:
                rows[:, slot] = rows[:, slot].astype(kind)
            elif self._is_code[slot] and self.container.is_as_given:  # a boolean column cannot hold a third category
                can_hold = self._can_hold[self._sources[slot]]
                rows[~can_hold[rows[:, slot].astype(np.intp)], slot] = can_hold.argmax()
        whole = np.where(np.isnan(rows) & ~self._has_nulls, 0, rows).round().clip(*self._limits)
        return np.where(slots & self._is_whole, whole, rows)

    def fit(self, rows: Floats) -> Mask:
        """Return a mask, [rows, slots], of the values that fit the type that their column has in the sample."""
        is_whole = (rows == rows.round()) & (self._limits[0] <= rows) & (rows <= self._limits[1])
        return np.asarray(~self._is_whole | is_whole | (np.isnan(rows) & self._has_nulls))

    def frame(self, rows: Floats, as_if_with_nulls: bool = False) -> Any:
        """Put rows of features in the sample's kind of container.

        A column whose values do not fit its type gets a wider type, as it may have in a job's source.
        `as_if_with_nulls` also widens the integer columns that have NULLs in the sample, because those become floats
        when they are converted to numpy.
        """
        numbers = np.zeros((len(rows), len(self._names)))
        numbers[:, self._sources] = rows
        fits = np.ones(len(self._names), dtype=bool)
        fits[self._sources] = self.fit(rows).all(axis=0) & self._is_plain
        objects = {}
        for source, value in self._fillers.items():
            if isinstance(value, int | float):
                numbers[:, source] = value
            else:
                objects[source] = [value] * len(rows)
        for slot in np.flatnonzero(self._is_code):
            source = self._sources[slot]
            codes = rows[:, slot].astype(np.intp)
            objects[source] = self._meanings[source][codes].tolist()
            fits[source] = self._can_hold[source][codes].all()
            if not fits[source]:  # the made-up unknown category of a boolean is a number
                objects[source] = [int(value) if isinstance(value, bool) else value for value in objects[source]]
        for source in self._integers_with_nulls if as_if_with_nulls else []:
            fits[source] = False
            if source in objects:
                objects[source] = [np.nan if value is None else float(value) for value in objects[source]]
        return self.container.made_up(MadeUp(self._names, numbers, objects, fits.tolist()))

    def _is_text(self, source: int) -> bool:
        return is_text(self.container.column(self._names[source]).type)

    def _null(self, source: int) -> Any:
        """Return the object that stands for NULL in a categorical column: None, NaN or pd.NA.

        Where the container allows several, this is the one that the estimator was fitted with, or that its imputer
        fills.
        """
        fitted = [None] if source in self._preprocessing.imputed_for_none else self._preprocessing.fitted_nulls[source]
        if not self._is_text(source):
            return None if any(null is None for null in fitted) else np.nan
        possible = self.container.null_objects(self._names[source])
        return next((null for null in fitted if any(null is other for other in possible)), possible[0])


def _limits(kind: np.dtype[Any]) -> tuple[float, float]:
    """Return the least and the greatest value of a numpy type, as floats."""
    if kind.kind == "f":
        return -np.inf, np.inf
    if kind.kind == "b":
        return 0, 1
    # As a float, the largest int64 rounds up to a number that no int64 holds.
    return float(np.iinfo(kind).min), float(np.floor(np.nextafter(float(np.iinfo(kind).max + 1), 0)))


def _is_within(category: Any, low: float, high: float) -> bool:
    return not (isinstance(category, int | float) and (category < low or category > high))


def _holds_plain_numbers(kind: pa.DataType) -> bool:
    return pa.types.is_nested(kind) or (is_numeric(kind) and not (pa.types.is_decimal(kind) or pa.types.is_null(kind)))


def _commonest(column: pa.ChunkedArray, but: Any = None) -> Any:
    values = [] if pa.types.is_nested(column.type) else column.slice(0, _FILLER_ROWS).to_pylist()
    return statistics.mode([value for value in values if value not in (None, but) and value == value] or [0])

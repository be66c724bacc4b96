"""Binding a table's columns to a model's input, and finding the rows that it cannot score."""

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np
import polars as pl
import pyarrow as pa
import pyarrow.compute as pc

from batchcredal.columns import find_columns, innermost, is_list, is_numeric, is_text, whole
from batchcredal.decide.grid import Floats, Indices, Mask
from batchcredal.errors import DataError
from batchcredal.model.graph import Matrix
from batchcredal.model.manifest import Feature
from batchcredal.model.matching import HashingMatcher, Matcher
from batchcredal.model.word_counts import word_counts

REJECT_SCHEMA = pa.schema({"row": pa.int64(), "column_name": pa.string(), "value": pa.string(), "reason": pa.string()})

_LARGEST = np.finfo(np.float32).max  # a row with a number beyond this is rejected
_SHOWN_CHARACTERS = 200  # how much of a rejected value is recorded
_WANTED = {"number": "a number", "category": "text or a number", "array": "a list of numbers", "text": "text"}

Faults = dict[str, Mask]  # for each reason to reject a row, the rows to which it applies


@dataclass(frozen=True)
class BoundRows:
    """A chunk, split into the model's input and the rows that the model cannot score."""

    matrix: Matrix  # the features of the accepted rows, in column-major order
    accepted: Indices  # the positions of those rows in the chunk
    rejects: pa.Table  # the first fault of each other row


class Binder:
    """Converts a table's columns to the matrix of numbers that a model takes."""

    def __init__(self, features: Sequence[Feature], input_type: type[np.floating]) -> None:
        self._features = features
        self._input_type = input_type
        self._matchers = {
            feature.name: (HashingMatcher if feature.is_hashed else Matcher)(feature.categories)
            for feature in features
            if feature.type == "category"
        }
        self._starts = np.cumsum([0, *(feature.size for feature in features)])

    def columns(self, schema: pa.Schema, where: str) -> list[str]:
        """Return the name of the table's column for each feature. Refuse one that is missing or of the wrong type."""
        names = find_columns([feature.name for feature in self._features], schema.names, where, "the model")
        for feature, name in zip(self._features, names, strict=True):
            kind = schema.field(name).type
            element = innermost(kind)[0] if feature.type == "array" else kind
            is_missing_a_list = feature.type == "array" and not (
                is_list(kind) or pa.types.is_null(kind) or feature.takes_second_class
            )
            if is_missing_a_list or not (is_numeric(element) or is_text(element)):
                raise DataError(
                    f'Column "{name}" of {where} has the type {kind}, but the model needs {_WANTED[feature.type]} '
                    "there. Cast it in the source, or in a query."
                )
        return names

    def bind(self, chunk: pa.RecordBatch | pa.Table, where: str) -> BoundRows:
        by_feature = np.empty((self._starts[-1], chunk.num_rows), dtype=self._input_type)
        is_accepted = np.ones(chunk.num_rows, dtype=bool)
        rejects = [REJECT_SCHEMA.empty_table()]
        for feature, name, start in zip(self._features, self.columns(chunk.schema, where), self._starts, strict=False):
            column = whole(chunk.column(name))
            values, faults = self._convert(feature, column)
            with np.errstate(over="ignore"):
                by_feature[start : start + feature.size] = (
                    values.astype(np.float32, copy=False) if feature.float32 else values
                )
            for reason, is_faulty in faults.items():
                if (is_faulty := is_faulty & is_accepted).any():
                    rows = np.flatnonzero(is_faulty)
                    rejects.append(rejected(rows, name, [column[row].as_py() for row in rows], reason))
                    is_accepted &= ~is_faulty
        matrix = (by_feature if is_accepted.all() else by_feature.compress(is_accepted, axis=1)).T
        return BoundRows(matrix, np.flatnonzero(is_accepted), pa.concat_tables(rejects))

    def _convert(self, feature: Feature, column: pa.Array) -> tuple[Floats | Indices, Faults]:
        if feature.type == "number":
            return _numbers(column, feature.nullable)
        if feature.takes_second_class and not is_list(column.type):
            second, faults = _numbers(column, nullable=False)
            return np.array([1 - second.astype(np.float64), second]), faults
        if feature.type == "array":
            return _arrays(column, feature)
        if feature.type == "text":
            is_missing = column.is_null(nan_is_null=True).to_numpy(zero_copy_only=False)
            return word_counts(feature.vocabularies, column), {} if feature.nullable else {"missing value": is_missing}
        if feature.float32:
            numbers, faults = _numbers(column, nullable=True)
            column = pa.array(np.where(faults.get("not a number", False), np.inf, numbers).astype(np.float32))
        codes = self._matchers[feature.name].codes(column)
        count = len(feature.categories)
        faults = {} if feature.nullable else {"missing value": codes == count}
        return codes, faults | ({} if feature.takes_unknown else {"unknown category": codes > count})


def rejected(rows: Indices, column: str | None, values: Sequence[object], reason: str) -> pa.Table:
    """Build a table of rejected rows that share a column and a reason."""
    shown = [None if value is None else str(value)[:_SHOWN_CHARACTERS] for value in values]
    return pa.table([rows, [column] * len(rows), shown, [reason] * len(rows)], schema=REJECT_SCHEMA)


def _numbers(column: pa.Array, nullable: bool) -> tuple[Floats, Faults]:
    """Convert a column to floats, with NaN for NULL, and find the rows that must be rejected."""
    faults = {}
    if is_text(column.type) or pa.types.is_decimal(column.type):  # a decimal rounds correctly if cast to text first
        text = pl.Series(column).cast(pl.String)
        parsed = text.cast(pl.Float64, strict=False)
        if parsed.null_count() > text.null_count():
            text = text.str.strip_chars()
            parsed = text.cast(pl.Float64, strict=False)
        if parsed.null_count() > text.null_count():
            words = text.str.to_lowercase().replace_strict({"true": 1.0, "false": 0.0, "": np.nan}, default=None)
            parsed = parsed.fill_null(words)
            faults["not a number"] = (parsed.is_null() & text.is_not_null()).to_numpy()
        values = parsed.to_numpy()
    else:
        is_ready = pa.types.is_floating(column.type) and column.type != pa.float16()
        values = (column if is_ready else column.cast(pa.float64(), safe=False)).to_numpy(zero_copy_only=False)
    if not -_LARGEST <= values.min(initial=0) <= values.max(initial=0) <= _LARGEST:  # a NaN fails this test too
        faults["infinite or too large"] = np.abs(values) > _LARGEST
        faults |= {} if nullable else {"missing value": np.isnan(values)}
    return values, faults


def _nesting(shape: Sequence[int], kind: pa.DataType) -> Sequence[int]:
    """Return the length that a nested list must have at each depth.

    A column may leave out the axes of length 1. A flat list gets no lengths, since it needs only the right total.
    """
    _, depth = innermost(kind)
    return shape if depth == len(shape) else [axis for axis in shape if axis > 1] if depth > 1 else []


def _arrays(column: pa.Array, feature: Feature) -> tuple[Floats, Faults]:
    """Convert a list column to floats, [size, rows], and find the rows that must be rejected.

    Nested lists, such as an image's, are flattened in order.
    """
    elements = column
    rows = np.arange(len(column))
    is_misshapen = np.zeros(len(column), dtype=bool)
    axes = iter(_nesting(feature.shape, column.type))
    while is_list(elements.type):
        lengths = pc.list_value_length(elements).fill_null(0).to_numpy()
        is_misshapen[rows[lengths != next(axes, lengths)]] = True
        is_misshapen[rows[1:][(rows[1:] == rows[:-1]) & (lengths[1:] != lengths[:-1])]] = True  # ragged
        elements = elements.flatten()
        rows = np.repeat(rows, lengths)
    is_misshapen |= np.bincount(rows, minlength=len(column)) != feature.size
    flat, flat_faults = _numbers(elements, feature.nullable)
    faults = {"missing value": column.is_null().to_numpy(zero_copy_only=False)}
    faults[f"not {' x '.join(map(str, feature.shape or [feature.size]))} numbers"] = is_misshapen
    for reason, is_faulty in flat_faults.items():
        faults[reason] = faults.get(reason, False) | (np.bincount(rows[is_faulty], minlength=len(column)) > 0)
    if not is_misshapen.any():
        return flat.reshape(len(column), feature.size).T, faults
    values = np.zeros((len(column), feature.size))
    values[~is_misshapen] = flat[~is_misshapen[rows]].reshape(-1, feature.size)
    return values.T, faults

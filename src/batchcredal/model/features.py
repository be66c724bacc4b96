"""Binding a table's columns to a model's input."""

from collections.abc import Sequence

import numpy as np
import pyarrow as pa
from numpy.typing import NDArray

from batchcredal.columns import find_columns
from batchcredal.errors import DataError
from batchcredal.model.manifest import Feature

_NUMERIC_KINDS = (pa.types.is_floating, pa.types.is_integer, pa.types.is_boolean, pa.types.is_decimal, pa.types.is_null)


def is_numeric(kind: pa.DataType) -> bool:
    return is_numeric(kind.value_type) if pa.types.is_dictionary(kind) else any(test(kind) for test in _NUMERIC_KINDS)


def feature_columns(features: Sequence[Feature], schema: pa.Schema, where: str) -> list[str]:
    """The table's column for each feature, once its type is seen to fit."""
    names = find_columns([feature.name for feature in features], schema.names, where, "the model")
    for name in names:
        kind = schema.field(name).type
        if not (is_numeric(kind) or pa.types.is_string(kind)):
            raise DataError(
                f'Column "{name}" of {where} has the type {kind}, but the model needs a number there. '
                "Store it as a number, or cast it in a query."
            )
    return names


def feature_matrix(
    features: Sequence[Feature], chunk: pa.RecordBatch | pa.Table, where: str, first_row: int = 0
) -> NDArray[np.float32]:
    """[rows, features], with NaN for NULL. `first_row` counts the rows before this chunk, for messages."""
    names = feature_columns(features, chunk.schema, where)
    by_feature = np.empty((len(names), chunk.num_rows), dtype=np.float32)
    for feature, name, values in zip(features, names, by_feature, strict=True):
        column = chunk.column(name)
        if not (pa.types.is_floating(column.type) or (pa.types.is_integer(column.type) and not column.null_count)):
            column = column.cast(pa.float64(), safe=False)
        with np.errstate(over="ignore"):
            values[:] = column.to_numpy(zero_copy_only=False)
        is_unusable = np.isinf(values) if feature.nullable else ~np.isfinite(values)
        if is_unusable.any():
            row = int(is_unusable.argmax())
            raise DataError(_unusable(feature, column[row].as_py(), f"row {first_row + row + 1:,} of {where}"))
    return np.ascontiguousarray(by_feature.T)


def _unusable(feature: Feature, value: float | None, place: str) -> str:
    if value is None or np.isnan(value):
        return f'Column "{feature.name}" is missing in {place}, and this model takes no missing values. Fill it in.'
    return (
        f'Column "{feature.name}" is {value} in {place}, and the model takes only finite numbers up to 3.4e38. '
        "Correct the value, or make it NULL."
    )

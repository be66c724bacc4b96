"""The source model's side of a conversion: which columns it was fitted on, and rows as it takes them."""

import re
import statistics
from collections.abc import Sequence
from typing import Any

import numpy as np
import pandas as pd
import pyarrow as pa
from sklearn.pipeline import Pipeline

from batchcredal.columns import find_columns, innermost, is_list
from batchcredal.decide.grid import Floats
from batchcredal.errors import DataError, UsageError, listed
from batchcredal.export.preprocessing import Preprocessing
from batchcredal.export.unpacking import unwrapped


def fitted_names(estimator: Any) -> list[str]:
    """The columns that it was fitted on, or none if that was an array."""
    names = [str(name) for name in getattr(_first_step(unwrapped(estimator)), "feature_names_in_", [])]
    return [] if all(re.fullmatch(r"Column_\d+", name) for name in names) else names  # as LightGBM makes them up


def is_one_array(sample: pa.Table) -> bool:
    return sample.num_columns == 1 and is_list(sample.schema[0].type)


def input_names(estimator: Any, sample: pa.Table) -> list[str]:
    first, columns = _first_step(unwrapped(estimator)), sample.column_names
    if names := fitted_names(estimator):
        # LightGBM stores names without their spaces.
        respelled = {column.replace(" ", "_"): column for column in columns if hasattr(first, "booster_")}
        return [name if name in columns else respelled.get(name, name) for name in names]
    if is_one_array(sample):
        return [str(number) for number in range(first.n_features_in_)]
    if len(columns) != first.n_features_in_:
        raise UsageError(
            f"The estimator was fitted on {first.n_features_in_} unnamed features, so the sample must name them, but "
            f"it has {len(columns)} columns: {listed(columns)}. Give exactly the features, in the order of fitting, "
            "or one list column. On the command line, --exclude leaves a column out."
        )
    return list(columns)


def sample_type(sample: pa.Table, name: str) -> np.dtype[Any]:
    """The type that scikit-learn would see, which decides the precision that it computes in."""
    column = sample[0] if is_one_array(sample) else _column(sample, name)
    kind = pa.float64() if column is None else innermost(column.type)[0]
    if pa.types.is_float32(kind) or ((pa.types.is_integer(kind) or kind == pa.bool_()) and not column.null_count):
        own: np.dtype[Any] = np.dtype(kind.to_pandas_dtype())
        return own
    return np.dtype(np.float64)


class Frames:
    def __init__(self, names: Sequence[str], preprocessing: Preprocessing, sample: pa.Table) -> None:
        self._names, self._preprocessing = names, preprocessing
        self.types = [sample_type(sample, names[source]) for source in preprocessing.sources]
        for slot, source in enumerate(preprocessing.sources):
            # Integers beside float32 columns are computed in float32. Elsewhere their type makes no difference.
            is_code, matters = (
                source in preprocessing.code_values,
                preprocessing.rounds and self.types[slot].itemsize <= 2,
            )
            if is_code or not (matters or self.types[slot] == np.float32):
                self.types[slot] = np.dtype(np.float64)
        # A column that is dropped in the end may still go through a step, so it needs a value that is valid.
        unused = set(names) - {names[source] for source in preprocessing.sources}
        self._fillers = {name: _commonest(_column(sample, name)) for name in unused}

    def conformed(self, rows: Floats) -> Floats:
        """Made-up rows, with the nearest values that the sample's types can hold."""
        for slot, kind in enumerate(self.types):
            values = rows[:, slot]
            if kind.kind != "f":
                limits = (0, 1) if kind.kind == "b" else (np.iinfo(kind).min, np.iinfo(kind).max)
                values = np.nan_to_num(values).round().clip(*limits)
            rows[:, slot] = values.astype(kind)
        return rows

    def frame(self, rows: Floats) -> pd.DataFrame:
        columns: dict[str, Any] = dict.fromkeys(self._names)
        columns |= {name: pd.Series([value] * len(rows), dtype=object) for name, value in self._fillers.items()}
        for source, kind, values in zip(self._preprocessing.sources, self.types, rows.T, strict=True):
            if meanings := self._preprocessing.code_values.get(source):
                values = pd.Series(np.array(meanings, dtype=object)[values.astype(np.intp)], dtype=object)
            elif kind.kind == "f" or not np.isnan(values).any():
                values = values.astype(kind)
            columns[self._names[source]] = values
        return pd.DataFrame(columns)


def _first_step(estimator: Any) -> Any:
    """The one that knows what the whole takes."""
    if not isinstance(estimator, Pipeline):
        return getattr(estimator, "best_estimator_", estimator)
    return _first_step(next(step for _, step in estimator.steps if step is not None and step != "passthrough"))


def _column(sample: pa.Table, name: str) -> Any:
    try:
        return sample[find_columns([name], sample.column_names, "the sample", "the model")[0]]
    except DataError:  # reported when the sample is bound, if the model needs it
        return None


def _commonest(column: pa.ChunkedArray | None) -> Any:
    values = [] if column is None or pa.types.is_nested(column.type) else column.slice(0, 1000).to_pylist()
    return statistics.mode([value for value in values if value is not None] or [0])

"""Read fitted transformers, describing each output column as one input column and a list of simple steps."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass, field, replace
from functools import partial
from operator import mul
from typing import Any, Literal

import numpy as np
import pandas as pd
from sklearn import preprocessing
from sklearn.compose import ColumnTransformer
from sklearn.feature_selection import SelectorMixin
from sklearn.frozen import FrozenEstimator
from sklearn.impute import SimpleImputer
from sklearn.pipeline import Pipeline
from sklearn.utils import _safe_indexing

from batchcredal.decide.grid import Floats
from batchcredal.errors import ModelError
from batchcredal.export.readers.feeds import Feed, as_dense

MOST_COLUMNS = 10_000
LOOKED_UP = ("impute", "indicate", "encode")  # the kinds of step that a lookup by a category's code can replace
NAN = float("nan")  # always this object, so that steps which hold it compare equal
# This stands in for a zero that a sparse matrix stores, which XGBoost treats as a value and not as missing. It is too
# small to cross any threshold, yet still above 0 in float32 after a scaler has divided it.
_STORED_ZERO = 1e-20


@dataclass(frozen=True, eq=False)
class Encoding:
    """An encoder's outputs for each value of one input column, found by calling the encoder."""

    values: list[Any]  # its categories, then NaN, None, and a value that it does not know
    outputs: Floats  # [values, columns], NaN where it raises
    seen_nulls: list[Any]  # the objects that marked a missing value when it was fitted
    saw_float32: bool

    @property
    def categories(self) -> list[Any]:
        return self.values[:-3]


@dataclass(frozen=True)
class Output:
    """One column of a step's output, as the library itself computes it."""

    feed: Feed
    index: int


@dataclass(frozen=True)
class Step:
    """One operation on a column. The capitalised kinds are ONNX operators."""

    kind: Literal["encode", "impute", "indicate", "Add", "Sub", "Mul", "Div", "Min", "Max", "round"]
    value: Any = None  # the operand, the fill, or which of an encoding's columns
    subject: Any = None  # the mark of a missing value, the encoding, or the type of float to round to
    output: Output | None = field(default=None, compare=False)  # set only for "encode" and "indicate"
    takes_any_null: bool = False  # an imputer of pd.NA also takes None and NaN for missing
    is_sparse: bool = False  # an imputer of a sparse matrix stores its fills there, even those that are 0


@dataclass(frozen=True)
class Column:
    """A column that a member takes: the estimator's input column at index `source`, put through `steps`."""

    source: int
    steps: tuple[Step, ...] = ()

    def then(self, kind: Any, value: Any = None, subject: Any = None, **details: Any) -> "Column":
        return replace(self, steps=(*self.steps, Step(kind, value, subject, **details)))

    def rounded(self, precision: np.dtype[Any]) -> "Column":
        """Add a step that rounds to the precision in which the library computes, unless that is float64.

        A booster's thresholds are values from its training rows, so many rows lie exactly on one. A difference in the
        last bit would send half of all rows down another branch.
        """
        return self if precision == np.float64 else self.then("round", None, precision.name)

    def with_stored_zeros(self) -> "Column":
        """Return the column with `_STORED_ZERO` in place of each 0 that an imputer fills into a sparse matrix.

        This is for XGBoost. Its exported graph takes 0 for an absent entry, but a zero that is stored is a value.
        """
        steps = (
            replace(step, value=_STORED_ZERO) if step.is_sparse and step.value == 0 else step for step in self.steps
        )
        return replace(self, steps=tuple(steps))


def after(step: Any, feed: Feed) -> Feed:
    """The feed of a step's output. Samplers and "passthrough" do nothing to the rows."""
    return feed.then(step.transform) if hasattr(step, "transform") else feed


def transformed(step: Any, columns: Sequence[Column], feed: Feed, name: str) -> list[Column]:
    """Return the columns that a fitted transformer makes of the given ones, or raise ModelError if it is unsupported.

    `feed` gives the transformer's input, and `name` is for messages.
    """
    if step is None or isinstance(step, str):
        return [] if step == "drop" else list(columns)
    if isinstance(step, FrozenEstimator):
        return transformed(step.estimator, columns, feed, name)
    # Readers are looked up by exact type, since a subclass may do anything.
    if reader := _READERS.get(type(step)):
        result = reader(step, columns, feed, name)
    elif hasattr(step, "fit_resample") or (type(step) is preprocessing.FunctionTransformer and step.func is None):
        result = list(columns)
    elif isinstance(step, SelectorMixin):
        result = [columns[number] for number in step.get_support(indices=True)]
    else:
        raise ModelError(
            f'Cannot export the step "{name}", a {type(step).__name__}. Imputers, scalers, encoders and feature '
            "selectors can be. Compute this one in the source, or in a query."
        )
    _check_width(len(result), name)
    return result


def null_object(value: Any) -> Any:
    """Normalise a missing value to None, pd.NA or the object `NAN`, so that it can be compared by identity."""
    return value if value is None or value is pd.NA else NAN


def unknown_to(categories: Sequence[Any]) -> Any:
    """Make up a value of the same kind as the categories that is not one of them."""
    if any(isinstance(category, str) for category in categories):
        return max(map(str, categories), key=len) + "?"
    return max(categories, default=0) + 2


def _check_width(width: int, name: str) -> None:
    if width > MOST_COLUMNS:
        raise ModelError(
            f'The step "{name}" makes {width:,} columns, and the limit is {MOST_COLUMNS:,}. Encode more compactly.'
        )


def _pipeline(step: Any, columns: Sequence[Column], feed: Feed, name: str) -> list[Column]:
    for inner_name, inner in step.steps:
        columns = transformed(inner, columns, feed, f"{name}/{inner_name}".lstrip("/"))
        feed = after(inner, feed)
    return list(columns)


def _column_transformer(step: Any, columns: Sequence[Column], feed: Feed, name: str) -> list[Column]:
    result = []
    for inner_name, inner, _ in step.transformers_:
        indices = step._transformer_to_input_indices[inner_name]
        if not indices or inner == "drop":
            continue
        own_feed = feed.then(partial(_safe_indexing, indices=indices, axis=1))
        outputs = transformed(inner, [columns[index] for index in indices], own_feed, f"{name}/{inner_name}")
        if (weight := (step.transformer_weights or {}).get(inner_name)) is not None:
            weighted = after(inner, own_feed).then(partial(mul, weight))
            outputs = [_weighted(column, weight, weighted, index) for index, column in enumerate(outputs)]
        result += outputs
    return result


def _weighted(column: Column, weight: Any, weighted: Feed, index: int) -> Column:
    """Multiply a column by its weight in a ColumnTransformer, in the library's precision.

    A data frame is multiplied column by column, each in its own type.
    """
    is_frame = hasattr(weighted.example, "columns")
    precision = (weighted.then(partial(_safe_indexing, indices=index, axis=1)) if is_frame else weighted).precision
    return column.then("Mul", float(precision.type(weight))).rounded(precision)


def _imputer(step: Any, columns: Sequence[Column], feed: Feed, name: str) -> list[Column]:
    output = after(step, feed)
    precision = output.precision
    mark = NAN if step.missing_values is not None and pd.isna(step.missing_values) else step.missing_values
    if precision != np.float64 and not pd.isna(mark):
        mark = float(precision.type(mark))
    kept = np.flatnonzero(~pd.isna(step.statistics_)).tolist()  # it drops the columns that were empty
    fills = step.statistics_[kept]
    if (fill_type := np.dtype(getattr(step, "_fill_dtype", fills.dtype))).kind == "f":
        fills = fills.astype(fill_type).astype(precision)
    takes_any_null = step.missing_values is pd.NA
    result = [
        columns[number]
        if is_unfilled
        else columns[number].then("impute", fill, mark, takes_any_null=takes_any_null, is_sparse=output.is_sparse)
        for number, fill, is_unfilled in zip(kept, fills.tolist(), _unfilled(output, len(kept), mark), strict=True)
    ]
    for number in step.indicator_.features_ if step.add_indicator else []:
        seen = Output(output, len(result))
        result.append(columns[number].then("indicate", None, mark, output=seen, takes_any_null=takes_any_null))
    return result


def _unfilled(output: Feed, width: int, mark: Any) -> list[bool]:
    """Return whether each column still has NULLs after the imputer.

    A NULL boolean from polars or Arrow is None, which an imputer of NaN does not fill.
    """
    if output.example is None or output.is_sparse or mark is not NAN:
        return [False] * width
    return list(pd.isna(as_dense(output.example)[:, :width]).any(axis=0))


def _scaler(step: Any, columns: Sequence[Column], feed: Feed, name: str) -> list[Column]:
    """Read a scaler as the operations that scikit-learn does, in the same order, so that even the last bit agrees."""
    output = after(step, feed)
    dtype = output.precision
    if isinstance(step, preprocessing.MinMaxScaler):
        operands = {"Mul": step.scale_, "Add": step.min_}
    elif output.is_sparse:
        operands = {"Mul": None if step.scale_ is None else 1 / step.scale_}
    elif isinstance(step, preprocessing.StandardScaler):
        given = {"Sub": step.mean_ if step.with_mean else None, "Div": step.scale_}
        operands = {kind: values.astype(dtype) for kind, values in given.items() if values is not None}
    else:
        operands = {"Sub": getattr(step, "center_", None), "Div": step.scale_}
    if getattr(step, "clip", False):
        operands |= dict(zip(["Max", "Min"], getattr(step, "feature_range", (-1, 1)), strict=True))
    for kind, values in operands.items():
        if values is not None:
            pairs = zip(columns, np.broadcast_to(values, len(columns)).tolist(), strict=True)
            columns = [column.then(kind, value).rounded(dtype) for column, value in pairs]
    return list(columns)


def _encoder(step: Any, columns: Sequence[Column], feed: Feed, name: str) -> list[Column]:
    """Read an encoder by calling it with every value of each input column, while the other columns stay fixed.

    An output belongs to the input column that makes it change.
    """
    _check_width(len(step.get_feature_names_out()), name)
    usual = np.array([categories[0] for categories in step.categories_], dtype=object)

    def encode(number: int, values: list[Any]) -> Floats:
        rows = np.tile(usual, (len(values), 1))
        rows[:, number] = values
        try:
            outputs = step.transform(rows)
        except (TypeError, ValueError):
            return np.full((len(values), len(baseline)), np.nan)
        return np.asarray(as_dense(outputs), dtype=np.float64)

    baseline = np.empty(len(step.get_feature_names_out()))
    baseline = encode(0, [usual[0]])[0]
    owners: dict[int, Column] = {}
    encoded = after(step, feed)
    for number, column in enumerate(columns):
        if any(earlier.kind not in LOOKED_UP for earlier in column.steps):
            raise ModelError(f'Cannot export the step "{name}": it encodes values that were scaled before.')
        known = [value for value in step.categories_[number].tolist() if not pd.isna(value)]
        others = [NAN, None, unknown_to(known)]
        answers = [encode(number, known or [NAN])[: len(known)], *(encode(number, [other]) for other in others)]
        outputs = np.concatenate(answers)
        was_answered = ~np.isnan(outputs).all(axis=1) | (outputs.shape[1] == 1)
        moved = ~np.isclose(outputs[was_answered], baseline, 0, 0, equal_nan=True).all(axis=0)
        # An output that never changes is a constant, so it may belong to any input column.
        owned = [output for output in range(len(baseline)) if moved[output] or output not in owners]
        encoding = Encoding(
            [*known, *others],
            outputs[:, owned],
            [null_object(value) for value in step.categories_[number].tolist() if pd.isna(value)],
            step.categories_[number].dtype == np.float32,
        )
        owners |= {
            output: column.then("encode", index, encoding, output=Output(encoded, output))
            for index, output in enumerate(owned)
        }
    return [owners[output] for output in range(len(baseline))]


_SCALERS = (
    preprocessing.StandardScaler,
    preprocessing.RobustScaler,
    preprocessing.MinMaxScaler,
    preprocessing.MaxAbsScaler,
)
_ENCODERS = (preprocessing.OneHotEncoder, preprocessing.OrdinalEncoder, preprocessing.TargetEncoder)
_READERS: dict[type, Callable[[Any, Sequence[Column], Feed, str], list[Column]]] = {
    Pipeline: _pipeline,
    ColumnTransformer: _column_transformer,
    SimpleImputer: _imputer,
    **dict.fromkeys(_SCALERS, _scaler),
    **dict.fromkeys(_ENCODERS, _encoder),
}

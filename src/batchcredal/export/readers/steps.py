"""Reads fitted transformers, and describes each of their output columns as a `Column`."""

from collections.abc import Callable, Sequence
from functools import partial
from operator import mul
from typing import Any

import numpy as np
import pandas as pd
from sklearn import preprocessing
from sklearn.compose import ColumnTransformer
from sklearn.feature_extraction.text import CountVectorizer, TfidfVectorizer
from sklearn.feature_selection import SelectorMixin
from sklearn.frozen import FrozenEstimator
from sklearn.impute import SimpleImputer
from sklearn.pipeline import FeatureUnion, Pipeline
from sklearn.utils import _safe_indexing

from batchcredal.decide.grid import Floats
from batchcredal.export.nodes.formulas import FORMULAS
from batchcredal.export.readers.columns import NAN, Column, Encoding, Output, null_object, unknown_to
from batchcredal.export.readers.computed import computed, counted, only_reshapes
from batchcredal.export.readers.feeds import Feed, as_dense
from batchcredal.export.refusals import cannot_export

MOST_COLUMNS = 10_000
# An encoder's table grows with the square of its columns, so it has the limit above. Other steps may make this many.
_MOST_STEP_COLUMNS = 100_000


def after(step: Any, feed: Feed) -> Feed:
    """The feed of a step's output. Samplers and "passthrough" do nothing to the rows."""
    return feed.then(step.transform) if hasattr(step, "transform") else feed


def selecting(feed: Feed, indices: int | list[int]) -> Feed:
    """The feed of some columns, in any kind of container."""
    return feed.then(partial(_safe_indexing, indices=indices, axis=1))


def transformed(step: Any, columns: Sequence[Column], feed: Feed, name: str) -> list[Column]:
    """Return the columns that a fitted transformer makes of the given ones, or raise ModelError if it is unsupported.

    `feed` gives the transformer's input, and `name` is for messages.
    """
    if step is None or isinstance(step, str):
        return [] if step == "drop" else list(columns)
    if isinstance(step, FrozenEstimator):
        return transformed(step.estimator, columns, feed, name)
    # Readers are looked up by exact type, since a subclass may do anything.
    if hasattr(step, "fit_resample") or (type(step) is preprocessing.FunctionTransformer and only_reshapes(step)):
        result = list(columns)
    elif reader := _READERS.get(type(step)):
        result = reader(step, columns, feed, name)
    elif isinstance(step, SelectorMixin):
        result = [columns[number] for number in step.get_support(indices=True)]
    else:
        raise cannot_export(f'the step "{name}", a {type(step).__name__}', "compute that step in the source")
    _check_width(len(result), _MOST_STEP_COLUMNS, name)
    return result


def _check_width(width: int, most: int, name: str) -> None:
    if width > most:
        raise cannot_export(f'the step "{name}", which makes {width:,} columns', f"make at most {most:,}")


def _pipeline(step: Any, columns: Sequence[Column], feed: Feed, name: str) -> list[Column]:
    for inner_name, inner in step.steps:
        columns = transformed(inner, columns, feed, f"{name}/{inner_name}".lstrip("/"))
        feed = after(inner, feed)
    return list(columns)


def _column_transformer(step: Any, columns: Sequence[Column], feed: Feed, name: str) -> list[Column]:
    result = []
    for inner_name, inner, selection in step.transformers_:
        indices = step._transformer_to_input_indices[inner_name]
        if indices and inner != "drop":
            # A lone name selects one dimension, which is what a vectoriser of text takes.
            own_feed = selecting(feed, indices[0] if np.isscalar(selection) else indices)
            result += _branch(step, inner_name, inner, [columns[index] for index in indices], own_feed, name)
    return result


def _feature_union(step: Any, columns: Sequence[Column], feed: Feed, name: str) -> list[Column]:
    branches = (_branch(step, inner_name, inner, columns, feed, name) for inner_name, inner in step.transformer_list)
    return [column for branch in branches for column in branch]


def _branch(step: Any, inner_name: str, inner: Any, columns: Sequence[Column], feed: Feed, name: str) -> list[Column]:
    """Read one of the transformers whose outputs `step` puts side by side."""
    outputs = transformed(inner, columns, feed, f"{name}/{inner_name}")
    if (weight := (step.transformer_weights or {}).get(inner_name)) is None:
        return outputs
    weighted = after(inner, feed).then(partial(mul, weight))
    return [_weighted(column, weight, weighted, index) for index, column in enumerate(outputs)]


def _weighted(column: Column, weight: Any, weighted: Feed, index: int) -> Column:
    """Multiply a column by the weight of its branch, in the library's precision.

    A data frame is multiplied column by column, each in its own type.
    """
    is_frame = hasattr(weighted.example, "columns")
    precision = (selecting(weighted, index) if is_frame else weighted).precision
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
    _check_width(len(step.get_feature_names_out()), MOST_COLUMNS, name)
    usual = np.array([categories[0] for categories in step.categories_], dtype=object)

    def encode(number: int, values: list[Any]) -> Floats:
        rows = np.tile(usual, (len(values), 1))
        rows[:, number] = values
        try:
            outputs = step.transform(rows)
        except TypeError, ValueError:
            return np.full((len(values), len(baseline)), np.nan)
        return np.asarray(as_dense(outputs), dtype=np.float64)

    baseline = np.empty(len(step.get_feature_names_out()))
    baseline = encode(0, [usual[0]])[0]
    owners: dict[int, Column] = {}
    encoded = after(step, feed)
    for number, column in enumerate(columns):
        if not column.can_be_looked_up:
            raise cannot_export(f'the step "{name}", which encodes values that an earlier step computed')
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
    FeatureUnion: _feature_union,
    SimpleImputer: _imputer,
    CountVectorizer: counted,
    TfidfVectorizer: counted,
    **dict.fromkeys(FORMULAS, computed),
    **dict.fromkeys(_SCALERS, _scaler),
    **dict.fromkeys(_ENCODERS, _encoder),
}

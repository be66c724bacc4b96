"""Reading fitted transformers: each column that comes out is one feature, put through a few simple steps."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass, field, replace
from typing import Any, Literal

import numpy as np
import pandas as pd
from sklearn import preprocessing
from sklearn.compose import ColumnTransformer
from sklearn.feature_selection import SelectorMixin
from sklearn.frozen import FrozenEstimator
from sklearn.impute import SimpleImputer
from sklearn.pipeline import Pipeline

from batchcredal.decide.grid import Floats
from batchcredal.errors import ModelError

MOST_COLUMNS = 10_000
LOOKED_UP = ("impute", "indicate", "encode")  # the steps that a category can take
NAN = float("nan")  # always this object, so that steps which hold it compare equal


@dataclass(frozen=True, eq=False)
class Encoding:
    """What an encoder makes of one column, found by asking it."""

    values: list[Any]  # its categories, then NaN, None, and a value that it does not know
    outputs: Floats  # [values, columns], NaN where it raises
    saw_none: bool
    saw_float32: bool

    @property
    def categories(self) -> list[Any]:
        return self.values[:-3]


@dataclass(frozen=True)
class Step:
    kind: Literal["encode", "impute", "indicate", "Add", "Sub", "Mul", "Div", "Min", "Max", "to_float32"]
    value: Any = None  # the operand, the fill, or which of an encoding's columns
    subject: Any = None  # the mark of a missing value, or the encoding


@dataclass(frozen=True)
class Column:
    source: int
    steps: tuple[Step, ...] = ()
    # How scikit-learn holds it at this point, which decides the arithmetic of the next step.
    dtype: np.dtype[Any] = field(default=np.dtype(np.float64), compare=False)
    is_sparse: bool = field(default=False, compare=False)

    def then(self, kind: Any, value: Any = None, subject: Any = None) -> "Column":
        return replace(self, steps=(*self.steps, Step(kind, value, subject)))


def stacked(columns: Sequence[Column], dtype: Any = None, is_sparse: bool | None = None) -> list[Column]:
    """As one matrix, of the type that holds them all unless another is given."""
    kind = np.dtype(dtype or np.result_type(*{column.dtype for column in columns} or {np.dtype(float)}))
    return [
        replace(column, dtype=kind, is_sparse=column.is_sparse if is_sparse is None else is_sparse)
        for column in columns
    ]


def _as_floats(columns: Sequence[Column]) -> list[Column]:
    return stacked(columns, np.float32 if stacked(columns)[0].dtype == np.float32 else np.float64)


def transformed(step: Any, columns: Sequence[Column], name: str) -> list[Column]:
    """`name` is for messages."""
    if step is None or isinstance(step, str):
        return [] if step == "drop" else list(columns)
    if isinstance(step, FrozenEstimator):
        return transformed(step.estimator, columns, name)
    # Exact types, since a subclass may do anything.
    if reader := _READERS.get(type(step)):
        result = reader(step, columns, name)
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


def unknown_to(categories: Sequence[Any]) -> Any:
    if any(isinstance(category, str) for category in categories):
        return max(map(str, categories), key=len) + "?"
    return max(categories, default=0) + 2


def _check_width(width: int, name: str) -> None:
    if width > MOST_COLUMNS:
        raise ModelError(
            f'The step "{name}" makes {width:,} columns, and the limit is {MOST_COLUMNS:,}. Encode more compactly.'
        )


def _pipeline(step: Any, columns: Sequence[Column], name: str) -> list[Column]:
    for inner_name, inner in step.steps:
        columns = transformed(inner, columns, f"{name}/{inner_name}".lstrip("/"))
    return list(columns)


def _column_transformer(step: Any, columns: Sequence[Column], name: str) -> list[Column]:
    result = []
    for inner_name, inner, _ in step.transformers_:
        chosen = [columns[number] for number in step._transformer_to_input_indices[inner_name]]
        outputs = transformed(inner, chosen, f"{name}/{inner_name}") if chosen else []
        weight = (step.transformer_weights or {}).get(inner_name)
        result += outputs if weight is None else [column.then("Mul", weight) for column in outputs]
    return stacked(result, is_sparse=step.sparse_output_)


def _imputer(step: Any, columns: Sequence[Column], name: str) -> list[Column]:
    mark = NAN if step.missing_values is not None and pd.isna(step.missing_values) else step.missing_values
    columns, values = (_as_floats if step.strategy in ("mean", "median") else stacked)(columns), step.statistics_
    if columns[0].dtype == np.float32 and values.dtype.kind != "O":
        mark, values = (mark if pd.isna(mark) else float(np.float32(mark))), values.astype(np.float32)
    fills = zip(columns, values.tolist(), strict=True)
    filled = [column.then("impute", fill, mark) for column, fill in fills if not pd.isna(fill)]  # it drops empty ones
    indicated = step.indicator_.features_ if step.add_indicator else []
    return filled + [columns[number].then("indicate", None, mark) for number in indicated]


def _scaler(step: Any, columns: Sequence[Column], name: str) -> list[Column]:
    """The operations are scikit-learn's own, in its order, so that the last bit agrees."""
    columns = _as_floats(columns)
    dtype = columns[0].dtype
    if isinstance(step, preprocessing.MinMaxScaler):
        operands = {"Mul": step.scale_, "Add": step.min_}
    elif columns[0].is_sparse:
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
            columns = [column.then(kind, value) for column, value in pairs]
            # A booster's thresholds are values of its training rows, so a last bit would move half of all rows.
            columns = [column.then("to_float32") for column in columns] if dtype == np.float32 else columns
    return list(columns)


def _encoder(step: Any, columns: Sequence[Column], name: str) -> list[Column]:
    """Each column is varied in turn, and owns the outputs that move."""
    _check_width(len(step.get_feature_names_out()), name)
    usual = np.array([categories[0] for categories in step.categories_], dtype=object)

    def encode(number: int, values: list[Any]) -> Floats:
        rows = np.tile(usual, (len(values), 1))
        rows[:, number] = values
        try:
            outputs = step.transform(rows)
        except (TypeError, ValueError):
            return np.full((len(values), len(baseline)), np.nan)
        return np.asarray(outputs.toarray() if hasattr(outputs, "toarray") else outputs, dtype=np.float64)

    baseline = np.empty(len(step.get_feature_names_out()))
    baseline = encode(0, [usual[0]])[0]
    owners: dict[int, Column] = {}
    for number, column in enumerate(columns):
        if any(earlier.kind not in LOOKED_UP for earlier in column.steps):
            raise ModelError(f'Cannot export the step "{name}": it encodes values that were scaled before.')
        known = [value for value in step.categories_[number].tolist() if not pd.isna(value)]
        others = [NAN, None, unknown_to(known)]
        answers = [encode(number, known or [NAN])[: len(known)], *(encode(number, [other]) for other in others)]
        outputs = np.concatenate(answers)
        was_answered = ~np.isnan(outputs).all(axis=1) | (outputs.shape[1] == 1)
        moved = ~np.isclose(outputs[was_answered], baseline, 0, 0, equal_nan=True).all(axis=0)
        # An output that nothing moves is a constant, which any column can give.
        owned = [output for output in range(len(baseline)) if moved[output] or output not in owners]
        encoding = Encoding(
            [*known, *others],
            outputs[:, owned],
            None in step.categories_[number].tolist(),
            step.categories_[number].dtype == np.float32,
        )
        owners |= {output: column.then("encode", place, encoding) for place, output in enumerate(owned)}
    is_sparse = getattr(step, "sparse_output", False)
    return stacked([owners[output] for output in range(len(baseline))], getattr(step, "dtype", float), is_sparse)


_SCALERS = (
    preprocessing.StandardScaler,
    preprocessing.RobustScaler,
    preprocessing.MinMaxScaler,
    preprocessing.MaxAbsScaler,
)
_ENCODERS = (preprocessing.OneHotEncoder, preprocessing.OrdinalEncoder, preprocessing.TargetEncoder)
_READERS: dict[type, Callable[[Any, Sequence[Column], str], list[Column]]] = {
    Pipeline: _pipeline,
    ColumnTransformer: _column_transformer,
    SimpleImputer: _imputer,
    **dict.fromkeys(_SCALERS, _scaler),
    **dict.fromkeys(_ENCODERS, _encoder),
}

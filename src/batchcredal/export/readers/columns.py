"""Describes each column that a classifier takes: where it starts from, and the simple steps that follow."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass, field, replace
from functools import cached_property
from typing import Any, Literal

import numpy as np
import pandas as pd

from batchcredal.decide.grid import Floats
from batchcredal.export.nodes.tensor import Accuracy, Tensor
from batchcredal.export.readers.feeds import Feed

LOOKED_UP = ("impute", "indicate", "encode", "hash")  # the kinds of step that a lookup by code can replace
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
    # Set if this is how a booster itself numbers the values of a pandas category. It takes them only in that type.
    native: pd.Index[Any] | None = None
    # XGBoost means to refuse a category that it has not seen, but often takes it for a neighbour in the alphabet.
    refuses_unknown: bool = False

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

    kind: Literal["encode", "hash", "count", "impute", "indicate", "Add", "Sub", "Mul", "Div", "Min", "Max", "round"]
    value: Any = None  # the operand, the fill, the term to count, or which of an encoding's columns
    subject: Any = None  # the mark of a missing value, the encoding, the text's analysis, or the float to round to
    output: Output | None = field(default=None, compare=False)  # set only for "encode" and "indicate"
    takes_any_null: bool = False  # an imputer of pd.NA also takes None and NaN for missing
    is_sparse: bool = False  # an imputer of a sparse matrix stores its fills there, even those that are 0


@dataclass(frozen=True)
class Sampled:
    """What the sample shows of an input column. A booster does not always record this for its categories."""

    values: tuple[Any, ...] = ()  # its distinct values
    is_categorical: bool = False  # whether it holds text or has a categorical type
    is_declared: bool = False  # whether `values` are the categories of a pandas type, in their order


@dataclass(frozen=True, eq=False)
class Computation:
    """A transformer that computes its outputs from its inputs by a formula, such as a logarithm or a projection."""

    name: str
    inputs: Sequence[Column]
    formula: Callable[[Tensor], Tensor]
    takes_nan: bool

    @cached_property
    def sources(self) -> list[int]:
        return sorted({column.source for column in starting_columns(self.inputs)})


@dataclass(frozen=True)
class Column:
    """A column that a member takes: the estimator's input column at index `source`, put through `steps`.

    With a `computation`, `source` is instead the index of one of that computation's outputs.
    """

    source: int
    steps: tuple[Step, ...] = ()
    computation: Computation | None = None
    accuracy: Accuracy = Accuracy.EXACT
    sampled: Callable[[], Sampled] = field(default=Sampled, compare=False)

    @property
    def can_be_looked_up(self) -> bool:
        """Whether the column is still a category, or a number that a table can give for each category."""
        return self.computation is None and all(step.kind in LOOKED_UP for step in self.steps)

    def then(self, kind: Any, value: Any = None, subject: Any = None, **details: Any) -> Column:
        return replace(self, steps=(*self.steps, Step(kind, value, subject, **details)))

    def rounded(self, precision: np.dtype[Any]) -> Column:
        """Add a step that rounds to the precision in which the library computes, unless that is float64.

        A booster's thresholds are values from its training rows, so many rows lie exactly on one. A difference in the
        last bit would send half of all rows down another branch.
        """
        return self if precision == np.float64 else self.then("round", None, precision.name)

    def with_stored_zeros(self) -> Column:
        """Return the column with `_STORED_ZERO` in place of each 0 that an imputer fills into a sparse matrix.

        This is for XGBoost. Its exported graph takes 0 for an absent entry, but a zero that is stored is a value.
        """
        steps = (
            replace(step, value=_STORED_ZERO) if step.is_sparse and step.value == 0 else step for step in self.steps
        )
        return replace(self, steps=tuple(steps))


def starting_columns(columns: Sequence[Column]) -> list[Column]:
    """Return the columns that come straight from the input, among these and among those that they are computed from."""
    computations = dict.fromkeys(column.computation for column in columns)
    earlier = (start for own in computations if own for start in starting_columns(own.inputs))
    return [*(column for column in columns if column.computation is None), *earlier]


def null_object(value: Any) -> Any:
    """Normalise a missing value to None, pd.NA or the object `NAN`, so that it can be compared by identity."""
    return value if value is None or value is pd.NA else NAN


def unknown_to(categories: Sequence[Any]) -> Any:
    """Make up a value of the same kind as the categories that is not one of them."""
    if any(isinstance(category, str) for category in categories):
        return max(map(str, categories), key=len) + "?"
    return max(categories, default=0) + 2


def plain_values(values: Sequence[Any]) -> list[Any]:
    """Convert numpy scalars to Python values, except for dates and durations."""
    return [
        value.item() if isinstance(value, np.generic) and value.dtype.kind not in "mM" else value for value in values
    ]

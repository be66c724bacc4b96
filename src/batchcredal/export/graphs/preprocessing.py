"""The columns that the members see: which features they need, and the graph that computes them."""

from collections.abc import Callable, Sequence
from functools import cached_property
from itertools import groupby, takewhile
from typing import Any

import numpy as np
import pandas as pd
from numpy.typing import DTypeLike

from batchcredal.decide.grid import Floats
from batchcredal.errors import ModelError, listed
from batchcredal.export.graphs.builder import GraphBuilder
from batchcredal.export.readers.steps import LOOKED_UP, NAN, Column, Encoding, Output, Step, unknown_to
from batchcredal.model.ensemble import COLUMNS_OUTPUT, FEATURES_INPUT
from batchcredal.model.manifest import ClassValue

_INVERSES = {"Add": np.subtract, "Sub": np.add, "Mul": np.divide, "Div": np.multiply}

# Takes a source and some outputs of the steps that it goes through. Returns the values that the library itself gives in
# those outputs when the source is NULL.
ForNull = Callable[[int, Sequence[Output]], Floats]


class Preprocessing:
    """The columns that the members take, and how each is computed from a feature.

    A source is the index of one of the estimator's input columns. The model's features are the sources that some column
    needs, in ascending order, and a slot is an index among those features. Categories arrive as codes.
    """

    def __init__(self, columns: Sequence[Column], names: Sequence[str]) -> None:
        self.columns = list(columns)
        by_source: dict[int, list[Column]] = {}
        for column in sorted(columns, key=lambda column: column.source):
            by_source.setdefault(column.source, []).append(column)
        self.sources = list(by_source)
        self._slots = {source: slot for slot, source in enumerate(self.sources)}
        # For each categorical source, the value that scikit-learn would see for each code.
        self.code_values = {
            source: values for source, own in by_source.items() if (values := _code_values(own, names[source]))
        }
        self.fitted_nulls = {source: _fitted_nulls(by_source[source]) for source in self.code_values}
        # The sources whose first step fills one kind of NULL and no other: NaN, or None.
        fills = [(column.source, step) for column in columns for step in column.steps[:1] if step.kind == "impute"]
        self.imputed_for_nan = {source for source, step in fills if step.subject is NAN and not step.takes_any_null}
        self.imputed_for_none = {source for source, step in fills if step.subject is None}

    @cached_property
    def rounds(self) -> bool:
        """Whether any step is computed in less than float64."""
        return any(step.kind == "round" for column in self.columns for step in column.steps)

    @cached_property
    def float32_categories(self) -> set[int]:
        """The sources whose encoder was fitted on float32 values."""
        steps = ((column.source, step) for column in self.columns for step in column.steps)
        return {source for source, step in steps if step.kind == "encode" and step.subject.saw_float32}

    @property
    def is_needed(self) -> bool:
        return self.columns != [Column(source) for source in self.sources]

    def graph(self, output_type: DTypeLike, for_null: ForNull) -> bytes:
        """Return the graph that computes the columns. Adjacent columns with the same kinds of step share nodes."""
        graph = GraphBuilder()
        parts = []
        for _, grouped in groupby(self.columns, self._likeness):
            columns = list(grouped)
            head = self._head_length(columns[0])
            values = (
                self._looked_up(graph, columns, head, for_null)
                if head
                else graph.columns(
                    FEATURES_INPUT, [self._slots[column.source] for column in columns], len(self.sources)
                )
            )
            for steps in zip(*(column.steps[head:] for column in columns), strict=True):
                values = _numeric_step(graph, values, steps)
            parts.append(values)
        graph.cast(graph.add("Concat", *parts, axis=1), output_type, output=COLUMNS_OUTPUT)
        return graph.serialize(
            np.float64, len(self.sources), {COLUMNS_OUTPUT: (output_type, ["rows", len(self.columns)])}
        )

    def traced_back(self, rows: Floats, features: Floats) -> Floats:
        """Invert the arithmetic steps, to find features that give about the column values in `rows`.

        The results overwrite `features`, which is returned. Categories and indicators of missing values are skipped.
        """
        for column, values in zip(self.columns, rows.T, strict=True):
            if column.source not in self.code_values and all(step.kind != "indicate" for step in column.steps):
                for step in reversed(column.steps):
                    values = _INVERSES[step.kind](values, step.value) if step.kind in _INVERSES else values
                features[:, self._slots[column.source]] = values
        return features

    def _head_length(self, column: Column) -> int:
        return _head_length(column) if column.source in self.code_values else 0

    def _likeness(self, column: Column) -> tuple[object, ...]:
        """Return a key that is equal for columns that the same nodes can compute."""
        head = self._head_length(column)
        start = (column.source, column.steps[: head - 1], column.steps[head - 1].subject) if head else None
        return start, [(step.kind, step.subject) for step in column.steps[head:]]

    def _looked_up(self, graph: GraphBuilder, columns: list[Column], head: int, for_null: ForNull) -> str:
        """Add the nodes that compute the first `head` steps of categorical columns, as a lookup by code."""
        source = columns[0].source
        (*earlier, last) = columns[0].steps[:head]
        values = self.code_values[source]
        for step in earlier:
            values = _stepped(values, step)
        if last.kind == "indicate":
            table = np.array([_stepped(values, last)] * len(columns), dtype=float).T
        else:
            outputs = [column.steps[head - 1].value for column in columns]
            table = last.subject.outputs[np.ix_(_rows_for(values, last.subject), outputs)]
        # The row for NULL is asked of the library, because whether NULL is None, NaN or pd.NA depends on the container,
        # and may change from one step to the next.
        table[-2] = for_null(source, [seen for column in columns if (seen := column.steps[head - 1].output)])
        codes = graph.cast(graph.add("Gather", FEATURES_INPUT, graph.constant(self._slots[source]), axis=1), np.int64)
        return graph.add("Gather", graph.constant(table), codes)


def _head_length(column: Column) -> int:
    """How many steps it takes for a category to become a number, or 0 if it never does."""
    leading = takewhile(lambda step: step.kind in LOOKED_UP, column.steps)
    return max((number for number, step in enumerate(leading, 1) if step.kind != "impute"), default=0)


def _code_values(columns: Sequence[Column], name: str) -> list[Any]:
    """Return the value that each code of a source stands for, or [] if the source is never encoded.

    The known categories come first, then NaN for a missing value, and last a value that no encoder knows.
    """
    if not any(step.kind == "encode" for column in columns for step in column.steps):
        return []
    firsts = [next((step for step in column.steps if step.kind != "impute"), Step("Add")) for column in columns]
    encodings = list(dict.fromkeys(step.subject for step in firsts if step.kind == "encode"))
    if not (encodings and all(map(_head_length, columns))):
        raise ModelError(f'"{name}" is used both as a category and as a number. Give it twice, under two names.')
    marks = [column.steps[0].subject for column in columns if column.steps[0].kind == "impute"]
    known = [value for encoding in encodings for value in encoding.categories]
    categories = list(dict.fromkeys([*known, *(mark for mark in marks if not pd.isna(mark))]))
    if not all(isinstance(category, ClassValue) for category in categories):
        raise ModelError(f'The categories of "{name}" are {listed(categories, 3)}. Train with them as text or numbers.')
    return [*categories, NAN, unknown_to(categories)]


def _fitted_nulls(columns: Sequence[Column]) -> list[Any]:
    """The objects that are known to have stood for NULL in a category when the estimator was fitted, None first.

    scikit-learn tells None from NaN. Only a column's first step proves anything about NaN, since a step may turn None
    into it. An imputer proves it only by an indicator, which it makes for the columns in which it met its mark.
    """
    seen = []
    for column in columns:
        first = column.steps[0]
        if first.kind == "encode":
            seen += first.subject.seen_nulls
        elif first.kind == "indicate" and not first.takes_any_null:
            seen.append(first.subject)
        encodings = [step.subject for step in column.steps if step.kind == "encode"]
        seen += [null for encoding in encodings for null in encoding.seen_nulls if null is None]
    return [null for null in (None, NAN, pd.NA) if any(null is other for other in seen)]


def _stepped(values: list[Any], step: Step) -> list[Any]:
    """Apply an encoding, imputing or indicating step to each of the values."""
    if step.kind == "encode":
        encoded = step.subject.outputs[_rows_for(values, step.subject), step.value].tolist()
        return [NAN if np.isnan(value) else value for value in encoded]
    marked = [value is step.subject or value == step.subject for value in values]
    return (
        marked
        if step.kind == "indicate"
        else [step.value if mark else value for value, mark in zip(values, marked, strict=True)]
    )


def _rows_for(values: list[Any], encoding: Encoding) -> list[int]:
    """Return the row of `encoding.outputs` for each of the values."""
    rows = {value: row for row, value in enumerate(encoding.values)}
    return [rows.get(value, -1) for value in values]  # the last is for an unknown value


def _numeric_step(graph: GraphBuilder, values: str, steps: Sequence[Step]) -> str:
    """Add the nodes for one step on several columns of numbers. `steps` has that step for each column."""
    kind = steps[0].kind
    mark = steps[0].subject
    if kind == "round":
        return graph.cast(graph.cast(values, steps[0].subject), np.float64)
    # An imputer of objects may fill a number with text. The estimator then fails on a NULL, so a job rejects it.
    numbers = [np.nan if isinstance(step.value, str) else step.value for step in steps]
    operands = "" if kind == "indicate" else graph.constant(np.array(numbers, dtype=float))
    if kind not in ("impute", "indicate"):
        return graph.add(kind, values, operands)
    is_missing = (
        graph.add("IsNaN", values) if pd.isna(mark) else graph.add("Equal", values, graph.constant(float(mark)))
    )
    return graph.add("Where", is_missing, operands, values) if operands else graph.cast(is_missing, np.float64)

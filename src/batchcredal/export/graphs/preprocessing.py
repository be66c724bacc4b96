"""The columns that the members see: which features they need, and the graph that computes them."""

from collections.abc import Callable, Iterable, Mapping, Sequence
from dataclasses import replace
from functools import cached_property, reduce
from itertools import groupby
from typing import Any, Self

import numpy as np
import pandas as pd
from numpy.typing import DTypeLike
from sklearn.utils import get_tags

from batchcredal.decide.grid import Floats
from batchcredal.errors import listed
from batchcredal.export.graphs.category_codes import code_table, code_values, fitted_nulls, head_length
from batchcredal.export.nodes.builder import GraphBuilder
from batchcredal.export.nodes.tensor import Tensor, joined
from batchcredal.export.readers.columns import NAN, Column, Computation, Encoding, Output, Step, starting_columns
from batchcredal.export.readers.unpacking import Member
from batchcredal.model.ensemble import COLUMNS_OUTPUT, FAULT_OUTPUT, FAULT_TEXTS_OUTPUT, FEATURES_INPUT
from batchcredal.model.manifest import Analysis, Vocabulary

_INVERSES = {"Add": np.subtract, "Sub": np.add, "Mul": np.divide, "Div": np.multiply}
_LARGEST = np.finfo(np.float32).max  # A computed value beyond this is a fault, as it is in the table itself.

# Takes a source and some outputs of the steps that it goes through. Returns the values that the library itself gives in
# those outputs when the source is NULL.
ForNull = Callable[[int, Sequence[Output]], Floats]
Names = Sequence[str] | Mapping[int, str]  # of the sources


class Preprocessing:
    """The columns that the members take, and how each is computed from the features.

    A source is the index of one of the estimator's input columns. The model's features are the sources that some column
    needs, in ascending order, and a slot is an index among those features. Categories arrive as codes. In the graph's
    input, a text takes up one place for each term that is counted in it, and any other feature takes one.

    `never_missing` are the columns that go to a classifier that takes no NaN.
    """

    def __init__(self, columns: Sequence[Column], names: Names, never_missing: Iterable[Column] = ()) -> None:
        self.columns = list(columns)
        self.indices = {column: index for index, column in enumerate(columns)}
        self.names = names
        self.never_missing = [column for column in dict.fromkeys(never_missing) if column.computation]
        starts = starting_columns(columns)
        by_source: dict[int, list[Column]] = {}
        for column in sorted(starts, key=lambda column: column.source):
            by_source.setdefault(column.source, []).append(column)
        self.sources = list(by_source)
        self._slots = {source: slot for slot, source in enumerate(self.sources)}
        # For each source of categories or of text, the value that scikit-learn would see for each code.
        self.code_values = {
            source: values for source, own in by_source.items() if (values := code_values(own, names[source]))
        }
        self.fitted_nulls = {source: fitted_nulls(by_source[source]) for source in self.code_values}
        self._steps = [(column.source, step) for column in starts for step in column.steps]
        # The sources whose first step fills one kind of NULL and no other: NaN, or None.
        fills = [(column.source, step) for column in starts for step in column.steps[:1] if step.kind == "impute"]
        self.imputed_for_nan = {source for source, step in fills if step.subject is NAN and not step.takes_any_null}
        self.imputed_for_none = {source for source, step in fills if step.subject is None}
        self.hashed = {
            column.source
            for column in starts
            if next((step.kind for step in column.steps if step.kind != "impute"), None) == "hash"
        }
        self.in_formulas = {source for own in {c.computation for c in columns} if own for source in own.sources}

    @classmethod
    def of(cls, readers: Sequence[Member], names: Names) -> Self:
        """Gather the columns of some classifiers."""
        # The trees of a forest all have the very same list.
        lists = {id(reader.columns): reader.columns for reader in readers}.values()
        columns = list(dict.fromkeys(column for own in lists for column in own))
        if not any(column.steps or column.computation for column in columns):
            columns.sort(key=lambda column: column.source)
        is_computed = any(column.computation for column in columns)
        strict = (reader for reader in readers if is_computed and not get_tags(reader.estimator).input_tags.allow_nan)
        return cls(columns, names, (column for reader in strict for column in reader.columns))

    @cached_property
    def rounds(self) -> bool:
        """Whether any step is computed in less than float64."""
        later = (step for column in self.columns for step in column.steps)
        return any(step.kind == "round" for step in (*later, *(step for _, step in self._steps)))

    @cached_property
    def float32_categories(self) -> set[int]:
        """The sources whose encoder was fitted on float32 values."""
        return {source for source, step in self._steps if step.kind == "encode" and step.subject.saw_float32}

    @cached_property
    def refusing_unknown(self) -> set[int]:
        """The sources that go straight to a booster which takes no unknown category."""
        return {source for source, encoding in self.native_encodings if encoding.refuses_unknown}

    @cached_property
    def native_encodings(self) -> list[tuple[int, Encoding]]:
        """The sources that go straight to a booster which numbers their categories itself, and how it does."""
        firsts = ((column.source, step) for column in self.columns for step in column.steps[:1])
        return [
            (source, step.subject)
            for source, step in firsts
            if step.kind == "encode" and step.subject.native is not None
        ]

    @cached_property
    def vocabularies(self) -> dict[int, list[Vocabulary]]:
        """The terms that are counted in each source of text."""
        terms: dict[int, dict[Analysis, dict[str, None]]] = {}
        for source, step in self._steps:
            if step.kind == "count":
                terms.setdefault(source, {}).setdefault(step.subject, {})[step.value] = None
        return {
            source: [Vocabulary(analysis=analysis, terms=list(own)) for analysis, own in by_analysis.items()]
            for source, by_analysis in terms.items()
        }

    @cached_property
    def places(self) -> dict[Any, int]:
        """Where the graph's input has each source, or for a text each source, analysis and term."""
        keys: list[Any] = []
        for source in self.sources:
            own = self.vocabularies.get(source, [])
            keys += [(source, words.analysis, term) for words in own for term in words.terms] or [source]
        return {key: place for place, key in enumerate(keys)}

    @property
    def is_needed(self) -> bool:
        return self.columns != [Column(source) for source in self.sources]

    def graph(self, output_type: DTypeLike, for_null: ForNull) -> bytes:
        """Return the graph that computes the columns, and says for which rows a formula has no result."""
        graph = GraphBuilder()
        writer = _ColumnWriter(self, Tensor(graph, FEATURES_INPUT), for_null)
        graph.cast(writer.values(self.columns).name, output_type, output=COLUMNS_OUTPUT)
        outputs: dict[str, Any] = {COLUMNS_OUTPUT: (output_type, ["rows", len(self.columns)])}
        writer.check_are_not_missing(self.never_missing)
        if writer.faults:
            # ArgMax gives the first of a row's faults, or 0 for the column of no fault that comes before them.
            flags = [reduce(np.maximum, own) for own in writer.faults.values()]
            graph.add("ArgMax", joined([0 * flags[0], *flags]).name, axis=1, keepdims=0, output=FAULT_OUTPUT)
            texts = np.array(["", *map(self._fault_text, writer.faults)], dtype=object)
            graph.constant(texts, FAULT_TEXTS_OUTPUT)
            outputs |= {FAULT_OUTPUT: (np.int64, ["rows"]), FAULT_TEXTS_OUTPUT: (object, [len(texts)])}
        return graph.serialize(np.float64, len(self.places), outputs)

    def computed(self, features: Tensor) -> Tensor:
        """Add the nodes for the columns to another graph. There must be no categories among the features."""
        return _ColumnWriter(self, features, lambda source, outputs: np.empty(0)).values(self.columns)

    def traced_back(self, rows: Floats, features: Floats) -> Floats:
        """Invert the arithmetic steps, to find features that give about the column values in `rows`.

        The results overwrite `features`, which is returned. Categories, indicators of missing values and the outputs of
        formulas are skipped.
        """
        for column, values in zip(self.columns, rows.T, strict=True):
            is_number = column.computation is None and column.source not in self.code_values
            if is_number and all(step.kind != "indicate" for step in column.steps):
                for step in reversed(column.steps):
                    values = _INVERSES[step.kind](values, step.value) if step.kind in _INVERSES else values
                features[:, self._slots[column.source]] = values
        return features

    def _fault_text(self, computation: Computation) -> str:
        names = listed((self.names[source] for source in computation.sources), most=3)
        return f'no finite number from {names} in the step "{computation.name}"'


class _ColumnWriter:
    """Adds the nodes that compute columns from the features. Neighbours with the same kinds of step share them."""

    def __init__(self, preprocessing: Preprocessing, features: Tensor, for_null: ForNull) -> None:
        self._preprocessing = preprocessing
        self._features = features
        self._graph = features.graph
        self._for_null = for_null
        self._outputs: dict[Computation, Tensor] = {}
        self.faults: dict[Computation, list[Any]] = {}  # each is 1 in the rows for which the formula has no result

    def values(self, columns: Sequence[Column]) -> Tensor:
        parts = []
        for _, grouped in groupby(columns, self._likeness):
            alike = list(grouped)
            head = self._head_length(alike[0])
            values = self._start(alike, head)
            for steps in zip(*(column.steps[head:] for column in alike), strict=True):
                values = _numeric_step(self._graph, values, steps)
            parts.append(values)
        accuracy = max(self._features.accuracy, *(column.accuracy for column in columns))
        return Tensor(self._graph, self._graph.add("Concat", *parts, axis=1), accuracy)

    def check_are_not_missing(self, columns: Sequence[Column]) -> None:
        """Make it a fault if a formula leaves NaN in one of these columns. A NULL in the table is rejected earlier."""
        for computation in dict.fromkeys(column.computation for column in columns):
            if computation:
                own = [column for column in columns if column.computation is computation]
                self._add_fault(computation, np.isnan(self.values(own)))

    def _start(self, columns: list[Column], head: int) -> str:
        """Add the nodes for the first `head` steps of columns that are alike."""
        first = columns[0]
        places = self._preprocessing.places
        if first.computation:
            return self._output(first.computation).columns([column.source for column in columns]).name
        if first.source in self._preprocessing.vocabularies:
            wanted = [places[one.source, one.steps[head - 1].subject, one.steps[head - 1].value] for one in columns]
        elif head:
            return self._looked_up(columns, head)
        else:
            wanted = [places[column.source] for column in columns]
        return self._graph.columns(self._features.name, wanted, len(places))

    def _output(self, computation: Computation) -> Tensor:
        if computation not in self._outputs:
            output = computation.formula(self.values(computation.inputs))
            if not computation.takes_nan:
                self.check_are_not_missing(computation.inputs)
            self._add_fault(computation, output.node("Greater", abs(output), _LARGEST))
            self._outputs[computation] = output
        return self._outputs[computation]

    def _add_fault(self, computation: Computation, is_faulty: Any) -> None:
        self.faults.setdefault(computation, []).append(is_faulty.reduced("ReduceMax"))

    def _head_length(self, column: Column) -> int:
        is_code = column.computation is None and column.source in self._preprocessing.code_values
        return head_length(column) if is_code else 0

    def _likeness(self, column: Column) -> tuple[object, ...]:
        """Return a key that is equal for columns that the same nodes can compute."""
        head = self._head_length(column)
        last = column.steps[head - 1] if head else None
        start = (column.source, column.steps[: head - 1], last.kind, last.subject) if last else column.computation
        return start, [(step.kind, step.subject) for step in column.steps[head:]]

    def _looked_up(self, columns: list[Column], head: int) -> str:
        """Add the nodes that compute the first `head` steps of categorical columns, as a lookup by code."""
        graph = self._graph
        source = columns[0].source
        table = code_table(self._preprocessing.code_values[source], columns, head)
        # The row for NULL is asked of the library, because whether NULL is None, NaN or pd.NA depends on the container,
        # and may change from one step to the next.
        if outputs := [seen for column in columns if (seen := column.steps[head - 1].output)]:
            table[-2] = self._for_null(source, outputs)
        codes: Any = self._features.columns([self._preprocessing.places[source]])
        is_hashed = source in self._preprocessing.hashed
        known = np.minimum(codes, len(table) - 1) if is_hashed else codes
        values = graph.add("Gather", graph.constant(table), graph.cast(graph.reshape(known.name, [-1]), np.int64))
        steps = columns[0].steps[:head]
        if steps[-1].kind == "hash" and all(step.kind == "impute" for step in steps[:-1]):
            return str(np.where(codes >= len(table), codes - len(table), replace(codes, name=values)).name)
        return values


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

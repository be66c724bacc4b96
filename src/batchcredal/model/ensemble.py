"""Runs a model's members on a matrix of features.

A member's *answer* for a row is its probabilities or, in a forest, an index into a table of the leaves' distributions.
"""

from collections import Counter
from collections.abc import Sequence
from functools import partial
from typing import TYPE_CHECKING, NamedTuple, Protocol

import numpy as np

from batchcredal.decide.grid import Floats
from batchcredal.decide.members import Distributions, Ids
from batchcredal.errors import ModelError
from batchcredal.model.graph import Graph, Matrix
from batchcredal.model.operators import TREE_OPERATOR, count_operators
from batchcredal.model.trees import Answer, Trees
from batchcredal.vocabulary import TreeEngine

if TYPE_CHECKING:
    from batchcredal.model.cut_graph import CutGraph

# The names of the inputs and outputs of exported graphs.
FEATURES_INPUT = "features"  # [rows, features]
COLUMNS_OUTPUT = "columns"  # of the preprocessing, [rows, columns]
# Of a preprocessing with steps such as a logarithm: for each row, the index of the text that says why a step has no
# result for it, or 0.
FAULT_OUTPUT = "fault"
FAULT_TEXTS_OUTPUT = "fault_texts"
PROBABILITIES_OUTPUT = "probabilities"  # float64 [rows, members, classes]
ANSWERS_OUTPUT = "answers"  # of a forest: integers [rows, members], which index the rows of "distributions"
DISTRIBUTIONS_OUTPUT = "distributions"  # float64 [distributions, classes]

# How many rows a graph is given at once. A network's layers stay in the processor's cache only for a few rows, whereas
# boosted trees are quicker with many. CatBoost's read hundreds of statistics for each row, which limits the number.
_NETWORK_ROWS = 1024
_TREE_ROWS = 8192
_ALL_ROWS = 2**62


class Outcome(NamedTuple):
    """Every member's answer for each row, and the rows whose answers mean nothing, since a step had no result."""

    answers: Ids | Floats
    faults: dict[int, str]  # why, by the row's index


class Ensemble(Protocol):
    """A source of the members' answers: ONNX graphs, or probabilities that are already in the table."""

    input_type: type[np.floating]
    distributions: Distributions | None  # all that the members can give, if that is a fixed list, as in a forest
    trees: Trees | None

    def run(self, features: Matrix) -> Outcome:
        """Return every member's answer for each row.

        With `distributions`, the answers are indices into it, [rows, members]. Otherwise they are probabilities,
        [rows, members, classes].
        """


class OnnxEnsemble:
    """An ensemble of ONNX graphs, each of which gives one or more members. They share one preprocessing graph."""

    def __init__(self, preprocessing: bytes | None, graphs: Sequence[bytes], trees: TreeEngine = "onnxruntime") -> None:
        # Many steps on wide rows would leave the heap in pieces, and it would grow with every chunk. The members cannot
        # reuse their memory in the same way, since each would keep its own.
        self._preprocessing = None if preprocessing is None else Graph(preprocessing, reuses_memory=True)
        loaded = [Graph(content) for content in graphs]
        operators = sum(map(count_operators, graphs), Counter[str]())
        first_to_run = [self._preprocessing] if self._preprocessing else loaded
        self.input_type: type[np.floating] = np.result_type(np.float32, *{g.input_type for g in first_to_run}).type
        self.column_count = int(loaded[0].input_shape[1])
        self.distributions: Distributions | None = None
        if ANSWERS_OUTPUT in loaded[0].outputs:
            self.distributions = Distributions(loaded[0].run(DISTRIBUTIONS_OUTPUT, np.zeros((1, self.column_count))))
            self._stock: Answer = partial(_checked_answers, loaded[0], len(self.distributions.probabilities))
            load_walk = partial(_walk_forest, graphs[0], self.column_count, len(self.distributions.probabilities))
        else:
            # A user's own file may have the older operators, TreeEnsembleClassifier and TreeEnsembleRegressor.
            step = _TREE_ROWS if any(name.startswith(TREE_OPERATOR) for name in operators) else _NETWORK_ROWS
            self._stock = partial(_probabilities, loaded, step)
            load_walk = partial(_walk_members, loaded, graphs)
        tree_count = operators[TREE_OPERATOR]  # an export gives each tree a node of its own
        self.trees = Trees(tree_count, sum(map(len, graphs)), self._stock, load_walk, trees) if tree_count else None

    def run(self, features: Matrix) -> Outcome:
        columns, faults = features, {}
        if self._preprocessing:
            outputs = self._preprocessing.run_all(features)
            columns = outputs[COLUMNS_OUTPUT]
            if FAULT_OUTPUT in outputs:
                rows = np.flatnonzero(outputs[FAULT_OUTPUT])
                faults = dict(zip(rows.tolist(), outputs[FAULT_TEXTS_OUTPUT][outputs[FAULT_OUTPUT][rows]], strict=True))
        return Outcome(self.trees.answers(columns) if self.trees else self._stock(columns), faults)


def _checked_answers(forest: Graph, answer_count: int, columns: Matrix) -> Ids:
    """Run a forest in onnxruntime. Its answers are used as indices by compiled loops, which do not check them."""
    answers: Ids = forest.run(ANSWERS_OUTPUT, columns)
    if answers.dtype.kind not in "iu" or not 0 <= answers.min() <= answers.max() < answer_count:
        raise ModelError("The model's trees give answers that are not among its distributions. Export it again.")
    return answers


def _probabilities(graphs: Sequence[Graph | CutGraph], rows_at_once: int, columns: Matrix) -> Floats:
    """Run every graph on a few rows at a time, and join their members as [rows, members, classes]."""
    answers = None
    for start in range(0, len(columns), rows_at_once):
        rows = np.ascontiguousarray(columns[start : start + rows_at_once])  # so that each graph need not copy it
        parts = [graph.run(PROBABILITIES_OUTPUT, rows) for graph in graphs]
        if answers is None:
            answers = np.empty((len(columns), sum(part.shape[1] for part in parts), parts[0].shape[2]))
        np.concatenate(parts, axis=1, out=answers[start : start + len(rows)])
    assert answers is not None
    return answers


def _walk_forest(content: bytes, width: int, answer_count: int) -> Answer | None:
    """Load the compiled walk for a forest. The imports are slow, so they wait until now."""
    from batchcredal.model.tree_tables import read_forest
    from batchcredal.model.walk import walk

    return partial(walk, read_forest(content, width, answer_count))


def _walk_members(graphs: Sequence[Graph], contents: Sequence[bytes]) -> Answer | None:
    """Load the compiled walk for the trees inside members' graphs, or return None if it can run none of them."""
    from batchcredal.model.cut_graph import cut_at_trees

    cut = [cut_at_trees(graph, content) or graph for graph, content in zip(graphs, contents, strict=True)]
    return None if cut == graphs else partial(_probabilities, cut, _ALL_ROWS)


class GivenProbabilities:
    """An ensemble without a model, whose features are the members' probabilities, one member after another."""

    def __init__(self, class_count: int) -> None:
        self._class_count = class_count
        self.input_type: type[np.floating] = np.float64
        self.distributions: Distributions | None = None
        self.trees: Trees | None = None

    def run(self, features: Matrix) -> Outcome:
        return Outcome(np.asarray(features, dtype=np.float64).reshape(len(features), -1, self._class_count), {})


def digests(ensemble: Ensemble, features: Matrix) -> Floats:
    """Summarise each member's probabilities for each row as one number, which changes when any of them does."""
    answers = ensemble.run(features).answers
    table = ensemble.distributions
    probabilities = np.asarray(answers if table is None else table.probabilities[answers.astype(np.intp)], np.float64)
    return np.asarray(np.vecdot(probabilities, np.cos(np.arange(probabilities.shape[2]))))

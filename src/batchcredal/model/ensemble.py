"""The members' answers for a matrix of features."""

from collections.abc import Sequence
from typing import Protocol

import numpy as np

from batchcredal.choices import TreeEngine
from batchcredal.decide.grid import Floats
from batchcredal.decide.members import Distributions, Ids
from batchcredal.model.graph import Graph, Matrix
from batchcredal.model.trees import ANSWERS_OUTPUT, Trees

FEATURES_INPUT = "features"  # [rows, features]
COLUMNS_OUTPUT = "columns"  # of the preprocessing, [rows, columns]
PROBABILITIES_OUTPUT = "probabilities"  # float64 [rows, members, classes]

_NETWORK_ROWS = 1024


class Ensemble(Protocol):
    input_type: type[np.floating]
    distributions: Distributions | None  # where the members have a fixed repertoire, as trees do
    trees: Trees | None

    def answers(self, features: Matrix) -> Ids | Floats:
        """Rows of `distributions`, [rows, members], or without them probabilities, [rows, members, classes]."""


class OnnxEnsemble:
    """The preprocessing runs once, and each graph gives one or more members."""

    def __init__(self, preprocessing: bytes | None, graphs: Sequence[bytes], trees: TreeEngine = "onnxruntime") -> None:
        self._preprocessing = None if preprocessing is None else Graph(preprocessing)
        self._graphs = [Graph(content) for content in graphs]
        first_to_run = [self._preprocessing] if self._preprocessing else self._graphs
        self.input_type: type[np.floating] = np.result_type(np.float32, *{g.input_type for g in first_to_run}).type
        first = self._graphs[0]
        self.column_count = int(first.input_shape[1])
        # A network's layers stay in cache for a few rows. Boosted trees gain from many.
        self._rows_at_once = 2**62 if any(b"TreeEnsemble" in graph for graph in graphs) else _NETWORK_ROWS
        self.trees = Trees(first, graphs[0], trees) if ANSWERS_OUTPUT in first.outputs else None
        self.distributions = None if self.trees is None else Distributions(self.trees.distributions)

    def answers(self, features: Matrix) -> Ids | Floats:
        columns = self._preprocessing.run(COLUMNS_OUTPUT, features) if self._preprocessing else features
        if self.trees is not None:
            return self.trees.answers(columns)
        answers = None
        for start in range(0, len(columns), self._rows_at_once):
            rows = np.ascontiguousarray(columns[start : start + self._rows_at_once])  # once for all the graphs
            parts = [graph.run(PROBABILITIES_OUTPUT, rows) for graph in self._graphs]
            if answers is None:
                answers = np.empty((len(columns), sum(part.shape[1] for part in parts), parts[0].shape[2]))
            np.concatenate(parts, axis=1, out=answers[start : start + len(rows)])
        assert answers is not None
        return answers


class GivenProbabilities:
    """No model at all: the features are the members' probabilities, one member after another."""

    def __init__(self, class_count: int) -> None:
        self._class_count = class_count
        self.input_type: type[np.floating] = np.float64
        self.distributions: Distributions | None = None
        self.trees: Trees | None = None

    def answers(self, features: Matrix) -> Floats:
        return np.asarray(features, dtype=np.float64).reshape(len(features), -1, self._class_count)


def member_probabilities(ensemble: Ensemble, features: Matrix) -> Floats:
    """[rows, members, classes]"""
    answers = ensemble.answers(features)
    table = ensemble.distributions
    return np.asarray(answers if table is None else table.probabilities[answers.astype(np.intp)], dtype=np.float64)


def digests(ensemble: Ensemble, features: Matrix) -> Floats:
    """One number for each row and member, which moves when any of its probabilities does."""
    probabilities = member_probabilities(ensemble, features)
    return np.asarray(np.vecdot(probabilities, np.cos(np.arange(probabilities.shape[2]))))

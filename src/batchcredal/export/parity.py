"""Proving that a graph answers as the estimator that it came from."""

import warnings
from typing import Any

import numpy as np

from batchcredal.decide.grid import Floats
from batchcredal.errors import ModelError, listed
from batchcredal.export.probes import Rows
from batchcredal.model.graph import Graph

_TOLERANCE = 1e-6
_VALUES_AT_ONCE = 2**21


def predict(estimator: Any, rows: Rows) -> Floats:
    with warnings.catch_warnings():
        warnings.filterwarnings("ignore", "X does not have valid feature names")
        return np.asarray(estimator.predict_proba(rows))


def check_parity(forest: Any, graph: Graph, rows: Rows, what: str) -> None:
    """Compare every member, and their mean, on every row."""
    step = max(1, _VALUES_AT_ONCE // max(len(forest.classes_), len(forest.estimators_)))
    for start in range(0, len(rows), step):
        block = rows[start : start + step]
        total = np.zeros((len(block), len(forest.classes_)))
        for number, (member, answers) in enumerate(zip(forest.estimators_, graph.answers(block).T, strict=True)):
            exported = graph.distributions.probabilities.take(answers, axis=0)
            _compare(exported, predict(member, block), f"Member {number + 1}", what, start)
            total += exported
        _compare(total / len(forest.estimators_), predict(forest, block), "The members' mean", what, start)


def _compare(exported: Floats, original: Floats, subject: str, what: str, first_row: int) -> None:
    agrees = np.abs(exported - original) <= _TOLERANCE
    if not agrees.all():
        row = int(agrees.all(axis=1).argmin())
        raise ModelError(
            f"{subject} gives [{listed(exported[row].round(6))}] in ONNX but [{listed(original[row].round(6))}] in "
            f"scikit-learn, on row {first_row + row + 1:,} of {what}. Nothing was saved. Export a forest whose "
            "predictions are the plain mean of its trees, with the release of scikit-learn that fitted it."
        )

"""Write one classifier as an ONNX graph that gives its probabilities."""

from collections.abc import Iterator, Sequence
from dataclasses import replace
from typing import Any

import numpy as np
from scipy import sparse
from sklearn.discriminant_analysis import LinearDiscriminantAnalysis
from sklearn.ensemble import (
    AdaBoostClassifier,
    BaggingClassifier,
    ExtraTreesClassifier,
    RandomForestClassifier,
    VotingClassifier,
)
from sklearn.linear_model import LogisticRegression
from sklearn.neural_network import MLPClassifier
from sklearn.tree import DecisionTreeClassifier

from batchcredal.errors import ModelError
from batchcredal.export.graphs.boosting import Booster, read_booster
from batchcredal.export.graphs.builder import OPSET, GraphBuilder
from batchcredal.export.graphs.foreign import Reading, wrapped
from batchcredal.export.graphs.trees import Tree, leaf_numbers, tree_node
from batchcredal.export.readers.feeds import as_matrix
from batchcredal.export.readers.libraries import is_from
from batchcredal.model.ensemble import FEATURES_INPUT, PROBABILITIES_OUTPUT
from batchcredal.model.graph import Graph

_ACTIVATIONS = {"identity": "Identity", "logistic": "Sigmoid", "relu": "Relu", "tanh": "Tanh"}
# A booster is run on a row full of this value, to find the constant in each margin. The value is exact in float32, and
# is unlikely to be anyone's mark for a missing value.
_ANY_VALUE = 0.375


def trees_of(estimator: Any, columns: Sequence[int]) -> list[Tree]:
    """Return all the trees in an estimator, renumbered so that its feature i becomes `columns[i]`."""
    if booster := read_booster(estimator):
        trees = [tree for margin in booster.trees for tree in margin]
    elif isinstance(estimator, DecisionTreeClassifier):
        trees = [Tree.from_sklearn(estimator)]
    else:
        trees = [tree for inner, seen, _ in _parts(estimator, len(columns)) for tree in trees_of(inner, seen)]
    return [replace(tree, feature=np.array(columns)[tree.feature]) for tree in trees]


def classifiers_in(estimator: Any, rows: Any) -> Iterator[tuple[Any, Any]]:
    """Yield each innermost classifier of an estimator, with `rows` in the form in which they reach it."""
    parts = _parts(estimator, rows.shape[1])
    if not parts:
        yield estimator, rows
    for inner, seen, _ in parts:
        yield from classifiers_in(inner, _handed_on(estimator, rows, seen))


def holds(library: str, estimator: Any) -> bool:
    """Whether the estimator, or any classifier inside it, comes from this library."""
    return is_from(library, estimator) or any(holds(library, inner) for inner, _, _ in _parts(estimator, 0))


def is_integer_array(rows: Any) -> bool:
    return hasattr(rows, "dtype") and rows.dtype.kind in "iu"  # a frame has no single dtype


def classifier_graph(estimator: Any, reading: Reading, example: Any) -> bytes:
    """Return an ONNX graph that gives one classifier's probabilities, [rows, 1, classes].

    The graph computes in float64, as scikit-learn does: float32 would lose the signal in features such as timestamps.
    `example` is some rows as the classifier is handed them, since boosters read each kind of input in its own way.
    """
    graph = GraphBuilder()
    features = graph.columns(FEATURES_INPUT, reading.columns, reading.width)
    probabilities = _probabilities(graph, estimator, features, len(reading.columns), example)
    if probabilities is None:
        return _by_stock_converter(estimator, reading)
    shape = [1, reading.class_count]
    graph.reshape(
        graph.placed(probabilities, reading.positions, reading.class_count), [-1, *shape], PROBABILITIES_OUTPUT
    )
    return graph.serialize(np.float64, reading.width, {PROBABILITIES_OUTPUT: (np.float64, ["rows", *shape])})


def _probabilities(graph: GraphBuilder, estimator: Any, features: str, width: int, example: Any) -> str | None:
    """Add the nodes for a classifier's probabilities, or return None if its kind must be left to skl2onnx."""
    if booster := read_booster(estimator):
        return _boosted(graph, booster, features, width, example)
    if isinstance(estimator, DecisionTreeClassifier):
        tree = Tree.from_sklearn(estimator)
        return graph.add(
            "Gather", graph.constant(tree.leaf_values), leaf_numbers(graph, tree, graph.cast(features, np.float32))
        )
    if isinstance(estimator, MLPClassifier):
        return _network(graph, features, estimator.coefs_, estimator.intercepts_, estimator.activation)
    if isinstance(estimator, LogisticRegression | LinearDiscriminantAnalysis):
        return _network(graph, features, [estimator.coef_.T], [estimator.intercept_], "identity")
    total = None
    parts = _parts(estimator, width)
    class_count = len(getattr(estimator, "classes_", ()))
    is_boosting = isinstance(estimator, AdaBoostClassifier)
    weight_sum = sum(weight for _, _, weight in parts)
    if all(isinstance(inner, DecisionTreeClassifier) for inner, _, _ in parts):
        features = graph.cast(features, np.float32)  # one cast serves all the trees
    for inner, seen, weight in parts:
        own = _probabilities(
            graph, inner, graph.columns(features, seen, width), len(seen), _handed_on(estimator, example, seen)
        )
        if own is None:
            return None
        if is_boosting:  # AdaBoost's classifiers each cast one vote, and know the classes by value, not by position.
            own = graph.add("Gather", graph.constant(np.eye(class_count)), graph.add("ArgMax", own, axis=1, keepdims=0))
        else:
            own = graph.placed(own, inner.classes_.astype(int).tolist(), class_count)
        share = graph.add("Mul", own, graph.constant(weight / weight_sum))
        total = graph.add("Add", total, share) if total else share
    if total and is_boosting:  # These are the margins of AdaBoost's SAMME, up to a constant that softmax ignores.
        return graph.add("Softmax", graph.add("Mul", total, graph.constant(class_count / max(1, class_count - 1) ** 2)))
    return total


def _parts(estimator: Any, width: int) -> list[tuple[Any, list[int], float]]:
    """Return the classifiers inside an ensemble, each with the columns that it sees and its weight.

    This is for an ensemble that is itself one member. Any other estimator gives an empty list.
    """
    kinds = RandomForestClassifier | ExtraTreesClassifier | BaggingClassifier | VotingClassifier | AdaBoostClassifier
    if not isinstance(estimator, kinds):
        return []
    inner = estimator.estimators_
    subsets = getattr(estimator, "estimators_features_", [range(width)] * len(inner))
    weights = getattr(estimator, "estimator_weights_", getattr(estimator, "_weights_not_none", None))
    weights = np.ones(len(inner)) if weights is None else weights
    return [(one, list(seen), float(weight)) for one, seen, weight in zip(inner, subsets, weights, strict=False)]


def _handed_on(ensemble: Any, rows: Any, seen: Sequence[int]) -> Any:
    """Return the rows as an ensemble passes them to the classifier that sees the columns `seen`."""
    if isinstance(ensemble, VotingClassifier):
        return rows
    return as_matrix(rows)[:, seen] if isinstance(ensemble, BaggingClassifier) else as_matrix(rows)


def _network(graph: GraphBuilder, values: str, weights: Sequence[Any], biases: Sequence[Any], activation: str) -> str:
    """Add the nodes for a multi-layer perceptron's probabilities. A linear model is one with a single layer."""
    for layer, parameters in enumerate(zip(weights, biases, strict=True)):
        values = graph.add(_ACTIVATIONS[activation], values) if layer else values
        values = graph.add("Gemm", values, *(graph.constant(np.asarray(array, dtype=float)) for array in parameters))
    return _from_margins(graph, values, len(biases[-1]))


def _from_margins(graph: GraphBuilder, margins: str, count: int) -> str:
    return graph.both_classes(graph.add("Sigmoid", margins)) if count == 1 else graph.add("Softmax", margins)


def _boosted(graph: GraphBuilder, booster: Booster, features: str, width: int, example: Any) -> str:
    """Add the nodes for a boosted model's probabilities.

    Each margin's constant is the library's own margin for one row, less the sum of the trees for that row.
    """
    marks = {booster.missing, 0.0 if sparse.issparse(example) and booster.sparse_zero_is_missing else np.nan}
    kind = booster.trees[0][0].threshold.dtype
    if booster.rounds_integer_arrays and is_integer_array(example):
        features = graph.cast(features, np.float32)
    features = graph.cast(features, kind)
    for mark in sorted(mark for mark in marks if not np.isnan(mark)):
        is_missing = graph.add("Equal", features, graph.constant(kind.type(mark)))
        features = graph.add("Where", is_missing, graph.constant(kind.type(np.nan)), features)
    margins = []
    for trees, seen in zip(booster.trees, np.ravel(booster.margins(np.full((1, width), _ANY_VALUE))), strict=True):
        margin = graph.constant(np.float64(seen) - sum(tree.value_at(_ANY_VALUE) for tree in trees))
        for tree in trees:
            margin = graph.add(
                "Add", margin, graph.cast(tree_node(graph, tree, features, tree.leaf_values[:, 0]), np.float64)
            )
        margins.append(margin)
    scaled = graph.add("Mul", graph.add("Concat", *margins, axis=1), graph.constant(float(booster.scale)))
    return _from_margins(graph, scaled, len(margins))


def _by_stock_converter(estimator: Any, reading: Reading) -> bytes:
    """Convert any other kind of classifier with skl2onnx, in float64 if it can and otherwise in float32.

    The parity check decides later whether the result is faithful.
    """
    import skl2onnx

    for kind in (np.float64, np.float32):
        try:
            example = np.zeros((1, len(reading.columns)), dtype=kind)
            model = skl2onnx.to_onnx(
                estimator,
                example,
                options={id(estimator): {"zipmap": False}},
                target_opset={"": OPSET, "ai.onnx.ml": 3},
            )
            if any(node.op_type.startswith("TreeEnsemble") for node in model.graph.node):
                raise ValueError(
                    "its trees would go wrong on thresholds and missing values, in rows that no check finds."
                )
            content = wrapped(model, replace(reading, output=model.graph.output[1].name))
            Graph(content).run(PROBABILITIES_OUTPUT, np.zeros((2, reading.width)))
        except Exception as error:  # its errors share no narrower base
            failure = str(error).strip().split("\n")[0][:200]
        else:
            return content
    raise ModelError(f"Cannot convert a {type(estimator).__name__} faithfully: {failure} See docs/models.md.")

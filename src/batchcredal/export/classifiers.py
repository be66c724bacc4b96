"""One classifier as a graph that gives its probabilities."""

from collections.abc import Sequence
from dataclasses import replace
from typing import Any

import numpy as np
from sklearn.ensemble import ExtraTreesClassifier, RandomForestClassifier
from sklearn.linear_model import LogisticRegression
from sklearn.neural_network import MLPClassifier
from sklearn.tree import DecisionTreeClassifier

from batchcredal.errors import ModelError
from batchcredal.export.boosting import Booster, read_booster
from batchcredal.export.builder import OPSET, GraphBuilder
from batchcredal.export.foreign import Reading, wrapped
from batchcredal.export.trees import Tree, leaf_numbers, tree_node
from batchcredal.model.ensemble import FEATURES_INPUT, PROBABILITIES_OUTPUT
from batchcredal.model.graph import Graph

_ACTIVATIONS = {"identity": "Identity", "logistic": "Sigmoid", "relu": "Relu", "tanh": "Tanh"}
_ANY_VALUE = 0.375  # exact in float32, and nobody's mark for a missing value


def trees_of(estimator: Any, columns: Sequence[int]) -> list[Tree]:
    """All its trees, if it has any, splitting on the given columns."""
    if booster := read_booster(estimator):
        trees = [tree for margin in booster.trees for tree in margin]
    elif isinstance(estimator, RandomForestClassifier | ExtraTreesClassifier | DecisionTreeClassifier):
        trees = [Tree.from_sklearn(tree) for tree in getattr(estimator, "estimators_", [estimator])]
    else:
        trees = []
    return [replace(tree, feature=np.array(columns)[tree.feature]) for tree in trees]


def classifier_graph(estimator: Any, reading: Reading, is_fed_sparse: bool) -> bytes:
    """In float64, as scikit-learn computes: float32 would lose the signal in features such as timestamps."""
    graph = GraphBuilder()
    features = graph.columns(FEATURES_INPUT, reading.columns, reading.width)
    if booster := read_booster(estimator):
        probabilities = _boosted(graph, booster, features, len(reading.columns), is_fed_sparse)
    elif trees := trees_of(estimator, range(len(reading.columns))):
        probabilities = _averaged(graph, trees, graph.cast(features, np.float32))
    elif isinstance(estimator, MLPClassifier):
        probabilities = _network(graph, features, estimator.coefs_, estimator.intercepts_, estimator.activation)
    elif isinstance(estimator, LogisticRegression):
        probabilities = _network(graph, features, [estimator.coef_.T], [estimator.intercept_], "identity")
    else:
        return _by_stock_converter(estimator, reading)
    shape = [1, reading.class_count]
    graph.reshape(
        graph.placed(probabilities, reading.positions, reading.class_count), [-1, *shape], PROBABILITIES_OUTPUT
    )
    return graph.serialize(np.float64, reading.width, {PROBABILITIES_OUTPUT: (np.float64, ["rows", *shape])})


def _network(graph: GraphBuilder, values: str, weights: Sequence[Any], biases: Sequence[Any], activation: str) -> str:
    for layer, parameters in enumerate(zip(weights, biases, strict=True)):
        values = graph.add(_ACTIVATIONS[activation], values) if layer else values
        values = graph.add("Gemm", values, *(graph.constant(np.asarray(array, dtype=float)) for array in parameters))
    return _from_margins(graph, values, len(biases[-1]))


def _from_margins(graph: GraphBuilder, margins: str, count: int) -> str:
    return graph.both_classes(graph.add("Sigmoid", margins)) if count == 1 else graph.add("Softmax", margins)


def _averaged(graph: GraphBuilder, trees: Sequence[Tree], features: str) -> str:
    total = None
    for tree in trees:
        share = graph.add("Gather", graph.constant(tree.leaf_values / len(trees)), leaf_numbers(graph, tree, features))
        total = graph.add("Add", total, share) if total else share
    return str(total)


def _boosted(graph: GraphBuilder, booster: Booster, features: str, width: int, is_fed_sparse: bool) -> str:
    marks = {booster.missing, 0.0 if is_fed_sparse and booster.sparse_zero_is_missing else np.nan}
    for mark in sorted(mark for mark in marks if not np.isnan(mark)):
        is_missing = graph.add("Equal", features, graph.constant(float(mark)))
        features = graph.add("Where", is_missing, graph.constant(np.nan), features)
    features = graph.cast(features, booster.trees[0][0].threshold.dtype)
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
    """skl2onnx knows many more classifiers, some only in float32. The parity check has the last word."""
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
            content = wrapped(model, replace(reading, output=model.graph.output[1].name))
            Graph(content).run(PROBABILITIES_OUTPUT, np.zeros((2, reading.width)))
        except Exception as error:  # its errors share no narrower base
            failure = str(error).strip().split("\n")[0]
        else:
            return content
    raise ModelError(
        f"Cannot convert a {type(estimator).__name__} to ONNX: {failure} See docs/models.md for what can be."
    )

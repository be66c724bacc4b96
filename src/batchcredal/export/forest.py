"""A scikit-learn forest as an ONNX graph that says which distribution each tree gives.

The nodes are written here because the stock converter merges the trees, drops each split's direction for
missing values, and rounds thresholds to the nearest float32.
"""

from collections.abc import Sequence
from typing import Any

import numpy as np
from numpy.typing import NDArray
from onnx import NodeProto, TensorProto, helper, numpy_helper

from batchcredal.decide.grid import Floats, Indices, to_ticks
from batchcredal.errors import ModelError
from batchcredal.model.graph import ANSWERS_OUTPUT, DISTRIBUTIONS_OUTPUT, FEATURES_INPUT

Tree = Any  # the `tree_` of a fitted scikit-learn tree

# onnx's defaults are newer than onnxruntime accepts.
_OPSETS = {"": 21, "ai.onnx.ml": 5}
_IR_VERSION = 10
_BRANCH_LEQ = 0
# Trees are bound by branch misses, so rows that reach the same leaves of the first trees go through the rest together.
_SORTING_TREES = 3
# A tree's answer is a float32, which holds integers exactly up to here.
_MOST_LEAVES = 2**24
_MOST_BYTES = 2**31 - 2**20
_BYTES_PER_LEAF = 30


def float32_thresholds(tree: Tree) -> NDArray[np.float32]:
    """Rounded down: a float32 is at most the float64 threshold exactly when it is at most this."""
    nearest = np.asarray(tree.threshold, dtype=np.float32)
    return np.where(nearest > tree.threshold, np.nextafter(nearest, np.float32(-np.inf)), nearest)


def forest_graph(trees: Sequence[Tree], feature_count: int) -> bytes:
    leaf_count = sum(tree.n_leaves for tree in trees)
    if leaf_count > _MOST_LEAVES:
        raise _too_large(f"has {leaf_count:,} leaves, and the limit is {_MOST_LEAVES:,}")
    distributions, leaf_answers = _distinct_leaves(trees)
    if distributions.nbytes + leaf_count * _BYTES_PER_LEAF > _MOST_BYTES:
        raise _too_large("needs more than the 2 GB that an ONNX file holds")

    graph = _GraphBuilder()
    flat = graph.constant([-1])
    sorting_leaves = [
        graph.add(
            "Cast",
            graph.add("Reshape", graph.tree(tree, FEATURES_INPUT, np.arange(tree.n_leaves)), flat),
            to=TensorProto.INT64,
        )
        for tree in trees[:_SORTING_TREES]
    ]
    key = sorting_leaves[0]
    for tree, leaves in zip(trees[1:], sorting_leaves[1:], strict=False):
        key = graph.add("Add", graph.add("Mul", key, graph.constant(tree.n_leaves)), leaves)
    order = graph.argsort(key)
    sorted_features = graph.add("Gather", FEATURES_INPUT, order, axis=0)

    narrow = np.min_scalar_type(len(distributions) - 1)  # the answers are moved three times
    by_member = []
    for number, (tree, answers) in enumerate(zip(trees, leaf_answers, strict=True)):
        if number < _SORTING_TREES:
            leaves = graph.add("Gather", sorting_leaves[number], order)
            by_member.append(graph.add("Gather", graph.constant(answers[:, None].astype(narrow)), leaves))
        else:
            floats = graph.tree(tree, sorted_features, answers)
            by_member.append(graph.add("Cast", floats, to=helper.np_dtype_to_tensor_dtype(narrow)))
    stacked = graph.add("Reshape", graph.add("Concat", *by_member, axis=0), graph.constant([len(trees), -1]))
    by_row = graph.add("Gather", graph.add("Transpose", stacked), graph.inverse(order), axis=0)
    graph.add("Cast", by_row, to=TensorProto.INT32, output=ANSWERS_OUTPUT)
    graph.constant(distributions, name=DISTRIBUTIONS_OUTPUT)
    return graph.serialize(feature_count, len(trees), distributions.shape)


def _too_large(cause: str) -> ModelError:
    return ModelError(f"The forest {cause}. Train it with fewer trees or a larger min_samples_leaf.")


def _distinct_leaves(trees: Sequence[Tree]) -> tuple[Floats, list[Indices]]:
    """The leaves' distinct distributions, in descending order, and each tree's leaves as rows of that table."""
    tables, places = zip(*(_distinct(tree.value[tree.children_left < 0, 0]) for tree in trees), strict=True)
    distributions, merged = _distinct(np.concatenate(tables))
    starts = np.cumsum([0, *map(len, tables)])
    return distributions, [merged[start + place] for start, place in zip(starts, places, strict=False)]


def _distinct(distributions: Floats) -> tuple[Floats, Indices]:
    # Rows compare as bytes, which is quick. Big-endian and inverted, they sort with the first class's corner first.
    keys = np.ascontiguousarray((~to_ticks(distributions)).astype(">i4")).view(f"V{4 * distributions.shape[1]}")
    _, first, places = np.unique(keys.ravel(), return_index=True, return_inverse=True)
    return distributions[first], places


class _GraphBuilder:
    """Collects nodes and constants, and names their outputs."""

    def __init__(self) -> None:
        self._nodes: list[NodeProto] = []
        self._constants: list[TensorProto] = []

    def add(self, operator: str, *inputs: str, output: str | None = None, **attributes: Any) -> str:
        output = output or f"{operator}_{len(self._nodes)}"
        self._nodes.append(helper.make_node(operator, inputs, [output], **attributes))
        return output

    def constant(self, value: Any, name: str | None = None) -> str:
        name = name or f"constant_{len(self._constants)}"
        self._constants.append(numpy_helper.from_array(np.asarray(value), name))
        return name

    def argsort(self, keys: str) -> str:
        order = f"order_{len(self._nodes)}"
        self.add("TopK", keys, self.add("Shape", keys), largest=0)
        self._nodes[-1].output.append(order)
        return order

    def inverse(self, order: str) -> str:
        places = self.add("Range", self.constant(0), self.add("Size", order), self.constant(1))
        return self.add("ScatterElements", order, order, places)

    def tree(self, tree: Tree, features: str, leaf_values: Indices) -> str:
        """A node of its own for each tree keeps that tree in cache for a whole chunk. Gives [rows, 1]."""
        is_leaf = tree.children_left < 0
        place = np.where(is_leaf, np.cumsum(is_leaf), np.cumsum(~is_leaf)) - 1  # leaves and splits count apart
        # A tree that is one leaf becomes one split with that leaf on both sides.
        splits = np.flatnonzero(~is_leaf) if tree.node_count > 1 else np.array([0])
        left, right = tree.children_left[splits].clip(min=0), tree.children_right[splits].clip(min=0)
        return self.add(
            "TreeEnsemble",
            features,
            domain="ai.onnx.ml",
            n_targets=1,
            tree_roots=[0],
            nodes_featureids=tree.feature[splits].clip(min=0).tolist(),
            nodes_modes=numpy_helper.from_array(np.full(len(splits), _BRANCH_LEQ, dtype=np.uint8)),
            nodes_splits=numpy_helper.from_array(float32_thresholds(tree)[splits]),
            nodes_missing_value_tracks_true=(tree.missing_go_to_left[splits] * ~is_leaf[splits]).tolist(),
            nodes_truenodeids=place[left].tolist(),
            nodes_trueleafs=is_leaf[left].astype(int).tolist(),
            nodes_falsenodeids=place[right].tolist(),
            nodes_falseleafs=is_leaf[right].astype(int).tolist(),
            leaf_targetids=[0] * len(leaf_values),
            leaf_weights=numpy_helper.from_array(leaf_values.astype(np.float32)),
        )

    def serialize(self, feature_count: int, member_count: int, table_shape: Sequence[int]) -> bytes:
        inputs = [helper.make_tensor_value_info(FEATURES_INPUT, TensorProto.FLOAT, ["rows", feature_count])]
        outputs = [
            helper.make_tensor_value_info(ANSWERS_OUTPUT, TensorProto.INT32, ["rows", member_count]),
            helper.make_tensor_value_info(DISTRIBUTIONS_OUTPUT, TensorProto.DOUBLE, table_shape),
        ]
        model = helper.make_model(
            helper.make_graph(self._nodes, "forest", inputs, outputs, self._constants),
            opset_imports=[helper.make_opsetid(domain, version) for domain, version in _OPSETS.items()],
            ir_version=_IR_VERSION,
            producer_name="batchcredal",
        )
        return bytes(model.SerializeToString())

"""Decision trees from any library in one form, and as ONNX nodes.

The nodes are written here because the stock converters merge the trees, drop each split's direction for missing
values, and round thresholds to the nearest float32.
"""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from functools import cached_property
from typing import Any

import numpy as np
from numpy.typing import NDArray
from onnx import numpy_helper

from batchcredal.decide.grid import Floats, Indices, Mask
from batchcredal.export.nodes.builder import GraphBuilder
from batchcredal.model.operators import BRANCH_LEQ, BRANCH_MEMBER


@dataclass(frozen=True)
class Tree:
    """A decision tree, as arrays with an entry for each node and the root first.

    A value goes left when it is at most the threshold. The two are compared in the threshold's type. At a node
    that has `categories`, it goes left when it is one of those, and the threshold is not used.
    """

    left: Indices  # -1 at a leaf
    right: Indices
    feature: Indices
    threshold: NDArray[np.floating]
    missing_left: Mask
    value: NDArray[np.floating]  # [nodes, outputs]
    categories: Mapping[int, list[int]] = field(default_factory=dict)  # by node

    @classmethod
    def from_sklearn(cls, fitted: Any) -> Tree:
        tree = fitted.tree_
        thresholds = rounded_down(tree.threshold)
        missing_left = tree.missing_go_to_left.astype(bool)
        return cls(
            tree.children_left,
            tree.children_right,
            tree.feature.clip(min=0),
            thresholds,
            missing_left,
            tree.value[:, 0],
        )

    @cached_property
    def is_leaf(self) -> Mask:
        return self.left < 0

    @property
    def leaf_values(self) -> NDArray[Any]:
        return self.value[self.is_leaf]


def rounded_down(thresholds: Floats) -> NDArray[np.float32]:
    """Round float64 thresholds down to float32, so that every float32 value stays on the same side of them."""
    nearest = thresholds.astype(np.float32)
    return np.where(nearest > thresholds, np.nextafter(nearest, np.float32(-np.inf)), nearest)


def tree_node(graph: GraphBuilder, tree: Tree, features: str, leaf_values: NDArray[np.number]) -> str:
    """Add one tree as a TreeEnsemble node, which gives the value of each row's leaf, [rows, 1].

    The result has the thresholds' type. With a node of its own, a tree stays in the CPU's cache for a whole chunk.
    """
    is_leaf = tree.is_leaf
    # ONNX numbers the leaves and the splits separately, each from 0.
    node_ids = np.where(is_leaf, np.cumsum(is_leaf), np.cumsum(~is_leaf)) - 1
    # A tree that is one leaf becomes one split with that leaf on both sides.
    splits = np.flatnonzero(~is_leaf) if len(is_leaf) > 1 else np.array([0])
    left, right = tree.left[splits].clip(min=0), tree.right[splits].clip(min=0)
    modes = np.where(np.isin(splits, list(tree.categories)), BRANCH_MEMBER, BRANCH_LEQ)
    # ONNX lists the sets one after another, and ends each with NaN.
    sets = np.array([value for _, own in sorted(tree.categories.items()) for value in (*own, np.nan)])
    return graph.add(
        "TreeEnsemble",
        features,
        domain="ai.onnx.ml",
        n_targets=1,
        tree_roots=[0],
        nodes_featureids=tree.feature[splits].tolist(),
        nodes_modes=numpy_helper.from_array(modes.astype(np.uint8)),
        nodes_splits=numpy_helper.from_array(tree.threshold[splits]),
        nodes_missing_value_tracks_true=(tree.missing_left & ~is_leaf)[splits].astype(int).tolist(),
        nodes_truenodeids=node_ids[left].tolist(),
        nodes_trueleafs=is_leaf[left].astype(int).tolist(),
        nodes_falsenodeids=node_ids[right].tolist(),
        nodes_falseleafs=is_leaf[right].astype(int).tolist(),
        membership_values=numpy_helper.from_array(sets.astype(tree.threshold.dtype)) if len(sets) else None,
        leaf_targetids=[0] * len(leaf_values),
        leaf_weights=numpy_helper.from_array(leaf_values.astype(tree.threshold.dtype)),
    )


def leaf_numbers(graph: GraphBuilder, tree: Tree, features: str) -> str:
    """Add the nodes that give the number of the leaf that each row reaches, as int64 [rows]."""
    numbers = tree_node(graph, tree, features, np.arange(tree.is_leaf.sum()))
    return graph.cast(graph.reshape(numbers, [-1]), np.int64)


def tree_sum(graph: GraphBuilder, start: NDArray[np.floating], trees: Sequence[Tree], features: str) -> str:
    """Add the nodes that add the trees' values to `start`, in order and in its type. The result is [rows, outputs].

    The compiled walk recognises this chain of nodes, and does it in one pass.
    """
    total = graph.constant(start)
    for tree in trees:
        values = tree.leaf_values.astype(start.dtype)
        if len(start) == 1 and start.dtype == tree.threshold.dtype:
            own = tree_node(graph, tree, features, values[:, 0])
        else:
            own = graph.add("Gather", graph.constant(values), leaf_numbers(graph, tree, features))
        total = graph.add("Add", total, own)
    return total

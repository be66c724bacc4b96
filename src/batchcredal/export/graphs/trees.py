"""Decision trees from any library in one form, and as ONNX nodes.

The nodes are written here because the stock converters merge the trees, drop each split's direction for missing
values, and round thresholds to the nearest float32.
"""

from dataclasses import dataclass
from functools import cached_property
from typing import Any

import numpy as np
from numpy.typing import NDArray
from onnx import numpy_helper

from batchcredal.decide.grid import Floats, Indices, Mask
from batchcredal.export.graphs.builder import GraphBuilder

_BRANCH_LEQ = 0


@dataclass(frozen=True)
class Tree:
    """Arrays by node, with the root first. A value goes left when it is at most the threshold, in that one's type."""

    left: Indices  # -1 at a leaf
    right: Indices
    feature: Indices
    threshold: NDArray[np.floating]
    missing_left: Mask
    value: Floats  # [nodes, outputs]

    @classmethod
    def from_sklearn(cls, fitted: Any) -> "Tree":
        tree = fitted.tree_
        thresholds, missing_left = rounded_down(tree.threshold), tree.missing_go_to_left.astype(bool)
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
    def leaf_values(self) -> Floats:
        return self.value[self.is_leaf]

    def value_at(self, everywhere: float) -> Floats:
        """For the row that has this value in every feature."""
        node = 0
        while not self.is_leaf[node]:
            node = (self.left if everywhere <= self.threshold[node] else self.right)[node]
        return np.asarray(self.value[node])


def rounded_down(thresholds: Floats) -> NDArray[np.float32]:
    """A float32 is at most the float64 threshold exactly when it is at most this."""
    nearest = thresholds.astype(np.float32)
    return np.where(nearest > thresholds, np.nextafter(nearest, np.float32(-np.inf)), nearest)


def tree_node(graph: GraphBuilder, tree: Tree, features: str, leaf_values: NDArray[np.number]) -> str:
    """Gives [rows, 1] in the thresholds' type. A node of its own keeps a tree in cache for a whole chunk."""
    is_leaf = tree.is_leaf
    place = np.where(is_leaf, np.cumsum(is_leaf), np.cumsum(~is_leaf)) - 1  # leaves and splits count apart
    # A tree that is one leaf becomes one split with that leaf on both sides.
    splits = np.flatnonzero(~is_leaf) if len(is_leaf) > 1 else np.array([0])
    left, right = tree.left[splits].clip(min=0), tree.right[splits].clip(min=0)
    return graph.add(
        "TreeEnsemble",
        features,
        domain="ai.onnx.ml",
        n_targets=1,
        tree_roots=[0],
        nodes_featureids=tree.feature[splits].tolist(),
        nodes_modes=numpy_helper.from_array(np.full(len(splits), _BRANCH_LEQ, dtype=np.uint8)),
        nodes_splits=numpy_helper.from_array(tree.threshold[splits]),
        nodes_missing_value_tracks_true=(tree.missing_left & ~is_leaf)[splits].astype(int).tolist(),
        nodes_truenodeids=place[left].tolist(),
        nodes_trueleafs=is_leaf[left].astype(int).tolist(),
        nodes_falsenodeids=place[right].tolist(),
        nodes_falseleafs=is_leaf[right].astype(int).tolist(),
        leaf_targetids=[0] * len(leaf_values),
        leaf_weights=numpy_helper.from_array(leaf_values.astype(tree.threshold.dtype)),
    )


def leaf_numbers(graph: GraphBuilder, tree: Tree, features: str) -> str:
    """Which leaf each row reaches, as int64 [rows]."""
    numbers = tree_node(graph, tree, features, np.arange(tree.is_leaf.sum()))
    return graph.cast(graph.reshape(numbers, [-1]), np.int64)

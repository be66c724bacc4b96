"""The tree nodes of a forest's ONNX graph as flat arrays, checked so that a walk can follow them blindly."""

from dataclasses import dataclass
from typing import Any

import numpy as np
import onnx
from numpy.typing import NDArray
from onnx import numpy_helper

from batchcredal.decide.grid import Mask
from batchcredal.errors import ModelError

_BRANCH_LEQ = 0

# A row takes the branch `true` if sign * value <= threshold, and so never when its value is missing.
SPLIT = np.dtype([("sign", "f4"), ("threshold", "f4"), ("feature", "u4"), ("true", "i4"), ("false", "i4")])


@dataclass(frozen=True)
class TreeTables:
    """A branch of 0 or more is a later split. Any other is a leaf, and its complement is the leaf's answer."""

    splits: NDArray[np.void]
    roots: NDArray[np.int32]
    most_splits: int  # in one tree


def read_trees(content: bytes, width: int, answer_count: int) -> TreeTables:
    """From the graph that export/forest.py writes, in which one Concat gathers the trees' answers."""
    graph = onnx.load_model_from_string(content).graph
    makers = {output: node for node in graph.node for output in node.output}
    constants = {constant.name: constant for constant in graph.initializer}
    trees, start = [], 0
    try:
        (gathering,) = (node for node in graph.node if node.op_type == "Concat")
        for name in gathering.input:
            node, answers = makers[name], None
            while node.op_type != "TreeEnsemble":
                if node.input[0] in constants:  # the tree gives its leaves' numbers, which are looked up
                    answers = numpy_helper.to_array(constants[node.input[0]]).ravel()
                node = makers[node.input[node.input[0] in constants]]
            trees.append(_splits({item.name: item for item in node.attribute}, answers, start, width, answer_count))
            start += len(trees[-1])
    except (KeyError, IndexError, ValueError) as error:
        raise ModelError(f"The model's trees are not as an export writes them ({error}). Export it again.") from error
    lengths = list(map(len, trees))
    return TreeTables(np.concatenate(trees), np.cumsum([0, *lengths[:-1]], dtype=np.int32), max(lengths))


def _splits(
    attributes: dict[str, Any], answers: NDArray[Any] | None, start: int, width: int, answer_count: int
) -> NDArray[np.void]:
    def integers(name: str) -> NDArray[np.int64]:
        return np.asarray(attributes[name].ints, dtype=np.int64)

    thresholds, features = numpy_helper.to_array(attributes["nodes_splits"].t), integers("nodes_featureids")
    leaves = numpy_helper.to_array(attributes["leaf_weights"].t).astype(np.int64)
    if answers is not None:
        leaves = answers[_within(leaves, 0, len(answers), "a leaf's number")].astype(np.int64)
    modes = numpy_helper.to_array(attributes["nodes_modes"].t)
    if (
        not len(thresholds)
        or thresholds.dtype != np.float32
        or (modes != _BRANCH_LEQ).any()
        or np.isnan(thresholds).any()
    ):
        raise ValueError("a split of another kind")
    _within(leaves, 0, answer_count, "an answer")
    _within(integers("tree_roots"), 0, 1, "a root")
    splits, places = np.zeros(len(thresholds), SPLIT), np.arange(len(thresholds))
    splits["threshold"], splits["feature"] = thresholds, _within(features, 0, width, "a feature")
    for side in ("true", "false"):
        targets, is_leaf = integers(f"nodes_{side}nodeids"), integers(f"nodes_{side}leafs") != 0
        # A branch only ever leads on, so every walk ends.
        _within(targets, np.where(is_leaf, 0, places + 1), np.where(is_leaf, len(leaves), len(splits)), "a branch")
        splits[side] = np.where(is_leaf, ~leaves[targets * is_leaf], start + targets)
    return _with_missing_as_false(splits, integers("nodes_missing_value_tracks_true") != 0)


def _with_missing_as_false(splits: NDArray[np.void], missing_is_true: Mask) -> NDArray[np.void]:
    """Such a split asks the opposite question instead: x > t is -x <= the float below -t. A test for NaN costs more."""
    flipped = splits[missing_is_true]
    below = np.nextafter(-flipped["threshold"], np.float32(-np.inf))
    flipped["threshold"] = np.where(flipped["threshold"] == np.inf, np.nan, below)
    flipped["true"], flipped["false"] = flipped["false"].copy(), flipped["true"].copy()
    splits[missing_is_true] = flipped
    splits["sign"] = np.where(missing_is_true, -1, 1)
    return splits


def _within(values: NDArray[np.int64], least: Any, beyond: Any, what: str) -> NDArray[np.int64]:
    if ((values < least) | (values >= beyond)).any():
        raise ValueError(f"{what} is out of range")
    return values

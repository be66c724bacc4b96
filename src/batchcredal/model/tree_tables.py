"""Reads the tree nodes of an ONNX graph into flat arrays for the compiled walk.

The walk does not check bounds, so every index is checked here.
"""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from typing import Any

import numpy as np
import onnx
from numpy.typing import NDArray
from onnx import numpy_helper

from batchcredal.decide.grid import Mask
from batchcredal.errors import ModelError
from batchcredal.model.operators import TREE_OPERATOR

_BRANCH_LEQ = 0  # ONNX's code for a split that tests value <= threshold
_UNSUPPORTED = {"aggregate_function", "post_transform"}  # attributes of a tree node that the walk does not implement


@dataclass(frozen=True)
class TreeTables:
    """The splits and leaves of many trees, in flat arrays.

    A row takes a split's branch `true` if sign * value <= threshold, and so never when its value is missing. A branch
    of 0 or more is the index of a later split. A negative branch is a leaf, whose index in `leaves` is `~branch`.
    """

    splits: NDArray[np.void]
    leaves: NDArray[Any]
    roots: NDArray[np.int32]
    most_splits: int  # the number of splits in the largest tree


def read_forest(content: bytes, width: int, answer_count: int) -> TreeTables:
    """Read an exported forest, whose graph gathers the trees' answers with one Concat node.

    `width` is the number of columns that the trees read, and `answer_count` the number of distinct distributions.
    """
    graph = onnx.load_model_from_string(content).graph
    makers = {output: node for node in graph.node for output in node.output}
    constants = {constant.name: constant for constant in graph.initializer}
    nodes = []
    lookups = []
    try:
        (gathering,) = (node for node in graph.node if node.op_type == "Concat")
        for name in gathering.input:
            node, lookup = makers[name], None
            while node.op_type != TREE_OPERATOR:
                if node.input[0] in constants:  # the tree gives its leaves' numbers, which are looked up
                    lookup = numpy_helper.to_array(constants[node.input[0]]).ravel()
                node = makers[node.input[node.input[0] in constants]]
            nodes.append(node)
            lookups.append(lookup)
        trees = read_trees(nodes, width)
        answers = trees.leaves.astype(np.int64)
        ends = np.cumsum([len(_attributes(node)["leaf_targetids"].ints) for node in nodes])
        for own, lookup in zip(np.split(answers, ends[:-1]), lookups, strict=True):
            if lookup is not None:
                own[:] = lookup[_within(own, 0, len(lookup), "a leaf's number")]
        _within(answers, 0, answer_count, "an answer")
    except (KeyError, IndexError, ValueError) as error:
        raise ModelError(f"The model's trees are not as an export writes them ({error}). Export it again.") from error
    return replace(trees, leaves=answers.astype(np.min_scalar_type(answer_count - 1)))


def read_trees(nodes: Sequence[onnx.NodeProto], width: int) -> TreeTables:
    """Read tree nodes that all take the same input, which has `width` columns.

    Raises KeyError or ValueError for a node that an export would not write.
    """
    splits = []
    leaves = []
    split_count = 0
    leaf_count = 0
    for attributes in map(_attributes, nodes):
        leaves.append(numpy_helper.to_array(attributes["leaf_weights"].t))
        splits.append(_splits(attributes, width, split_count, range(leaf_count, leaf_count + len(leaves[-1]))))
        split_count = split_count + len(splits[-1])
        leaf_count = leaf_count + len(leaves[-1])
    lengths = list(map(len, splits))
    roots = np.cumsum([0, *lengths[:-1]], dtype=np.int32)
    return TreeTables(np.concatenate(splits), np.concatenate(leaves), roots, max(lengths))


def _attributes(node: onnx.NodeProto) -> dict[str, Any]:
    return {item.name: item for item in node.attribute}


def _splits(attributes: dict[str, Any], width: int, start: int, leaves: range) -> NDArray[np.void]:
    """Read one tree's splits. `start` and `leaves` say where its splits and leaves will lie among all the trees'."""

    def integers(name: str) -> NDArray[np.int64]:
        return np.asarray(attributes[name].ints, dtype=np.int64)

    thresholds = numpy_helper.to_array(attributes["nodes_splits"].t)
    features = integers("nodes_featureids")
    if attributes.keys() & _UNSUPPORTED or attributes["n_targets"].i != 1 or attributes["tree_roots"].ints != [0]:
        raise ValueError("a node of another kind")
    modes = numpy_helper.to_array(attributes["nodes_modes"].t)
    kind = thresholds.dtype
    if not len(thresholds) or kind.itemsize < 4 or (modes != _BRANCH_LEQ).any() or np.isnan(thresholds).any():
        raise ValueError("a split of another kind")
    fields = [("sign", kind), ("threshold", kind), ("feature", "u4"), ("true", "i4"), ("false", "i4")]
    splits = np.zeros(len(thresholds), np.dtype(fields, align=True))
    positions = np.arange(len(thresholds))
    splits["threshold"] = thresholds
    splits["feature"] = _within(features, 0, width, "a feature")
    for side in ("true", "false"):
        targets = integers(f"nodes_{side}nodeids")
        is_leaf = integers(f"nodes_{side}leafs") != 0
        # A branch must lead to a leaf or to a later split, so that every walk ends.
        _within(targets, np.where(is_leaf, 0, positions + 1), np.where(is_leaf, len(leaves), len(splits)), "a branch")
        splits[side] = np.where(is_leaf, ~(leaves.start + targets), start + targets)
    return _with_missing_as_false(splits, integers("nodes_missing_value_tracks_true") != 0)


def _with_missing_as_false(splits: NDArray[np.void], missing_is_true: Mask) -> NDArray[np.void]:
    """Rewrite the splits that send a missing value to `true`, so that the walk needs no test for NaN.

    Every comparison with NaN is false. So such a split swaps its branches and asks the opposite question, x > t, which
    it writes as -x <= (the float just below -t).
    """
    flipped = splits[missing_is_true]
    below = np.nextafter(-flipped["threshold"], -np.inf)
    flipped["threshold"] = np.where(flipped["threshold"] == np.inf, np.nan, below)
    flipped["true"], flipped["false"] = flipped["false"].copy(), flipped["true"].copy()
    splits[missing_is_true] = flipped
    splits["sign"] = np.where(missing_is_true, -1, 1)
    return splits


def _within(values: NDArray[np.int64], least: Any, beyond: Any, what: str) -> NDArray[np.int64]:
    if ((values < least) | (values >= beyond)).any():
        raise ValueError(f"{what} is out of range")
    return values

"""Reads the tree nodes of an ONNX graph into flat arrays for the compiled walk.

The walk does not check bounds, so every index is checked here.
"""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np
import onnx
from numpy.typing import NDArray
from onnx import numpy_helper

from batchcredal.decide.grid import Mask
from batchcredal.errors import ModelError
from batchcredal.model.operators import BRANCH_LEQ, BRANCH_MEMBER, TREE_OPERATOR

# The sets of categories may take this many bytes, at one for each set and category. Larger ones stay in onnxruntime.
_MOST_SET_BYTES = 2**25
_UNSUPPORTED = {"aggregate_function", "post_transform"}  # attributes of a tree node that the walk does not implement


@dataclass(frozen=True)
class TreeTables:
    """The splits and leaves of many trees, in flat arrays.

    A row takes a split's branch `true` if sign * value <= threshold, and so never when its value is missing. A branch
    of 0 or more is the index of a later split. A negative branch is a leaf, whose index in `leaves` is `~branch`.

    A split whose sign is 0 tests a category instead, and its threshold is the number of a row of `sets`. That row says
    whether the branch `true` is taken for each category from 0, then for any other value, and last for a missing one.
    """

    splits: NDArray[np.void]
    leaves: NDArray[Any]
    roots: NDArray[np.int32]
    most_splits: int  # the number of splits in the largest tree
    sets: NDArray[np.uint8]
    # Whether all the splits on each level of a tree are the same, as in CatBoost. The leaves of such a tree are in the
    # order of their paths, read as binary numbers with 1 for `true`.
    is_symmetric: Mask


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
        answers = []
        for node, lookup in zip(nodes, lookups, strict=True):
            own = leaf_weights(node).astype(np.int64)
            own = own if lookup is None else lookup[_within(own, 0, len(lookup), "a leaf's number")]
            answers.append(_within(own, 0, answer_count, "an answer").astype(np.min_scalar_type(answer_count - 1)))
        return read_trees(nodes, answers, width)
    except (KeyError, IndexError, ValueError) as error:
        raise ModelError(f"The model's trees are not as an export writes them ({error}). Export it again.") from error


def leaf_weights(node: onnx.NodeProto) -> NDArray[np.floating]:
    """Return what a tree node gives for each of its leaves."""
    return numpy_helper.to_array(_attributes(node)["leaf_weights"].t)


def read_trees(nodes: Sequence[onnx.NodeProto], leaves: Sequence[NDArray[Any]], width: int) -> TreeTables:
    """Read tree nodes that all take the same input, which has `width` columns.

    `leaves` has, for each tree, what the walk is to give for each leaf. Raises KeyError or ValueError for a node that
    an export would not write.
    """
    splits = []
    sets: list[tuple[NDArray[np.int64], bool]] = []
    is_symmetric = []
    all_leaves = np.concatenate(leaves)
    split_count = 0
    leaf_count = 0
    for attributes, own_leaves in zip(map(_attributes, nodes), leaves, strict=True):
        own = _splits(attributes, width, len(own_leaves), sets)
        order = _put_in_path_order(own, len(own_leaves))
        is_symmetric.append(order is not None)
        if order is not None:
            all_leaves[leaf_count : leaf_count + len(order)] = own_leaves[order]
        for side in ("true", "false"):
            own[side] += np.where(own[side] < 0, -leaf_count, split_count)
        splits.append(own)
        split_count += len(own)
        leaf_count += len(own_leaves)
    lengths = list(map(len, splits))
    roots = np.cumsum([0, *lengths[:-1]], dtype=np.int32)
    joined = np.concatenate(splits, dtype=splits[0].dtype)
    return TreeTables(joined, all_leaves, roots, max(lengths), _set_table(sets), np.array(is_symmetric))


def _attributes(node: onnx.NodeProto) -> dict[str, Any]:
    return {item.name: item for item in node.attribute}


def _splits(
    attributes: dict[str, Any], width: int, leaf_count: int, sets: list[tuple[NDArray[np.int64], bool]]
) -> NDArray[np.void]:
    """Read one tree's splits, with its splits and leaves each numbered from 0.

    The categories of each split that tests a set are added to `sets`, with whether a missing value counts as one.
    """

    def integers(name: str) -> NDArray[np.int64]:
        return np.asarray(attributes[name].ints, dtype=np.int64)

    thresholds = numpy_helper.to_array(attributes["nodes_splits"].t)
    features = integers("nodes_featureids")
    if attributes.keys() & _UNSUPPORTED or attributes["n_targets"].i != 1 or attributes["tree_roots"].ints != [0]:
        raise ValueError("a node of another kind")
    modes = numpy_helper.to_array(attributes["nodes_modes"].t)
    kind = thresholds.dtype
    tests_set = modes == BRANCH_MEMBER
    are_known = (tests_set | (modes == BRANCH_LEQ)).all()
    if not len(thresholds) or kind.itemsize < 4 or not are_known or np.isnan(thresholds).any():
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
        _within(targets, np.where(is_leaf, 0, positions + 1), np.where(is_leaf, leaf_count, len(splits)), "a branch")
        splits[side] = np.where(is_leaf, ~targets, targets)
    missing_is_true = integers("nodes_missing_value_tracks_true") != 0
    splits = _with_missing_as_false(splits, missing_is_true & ~tests_set)
    if tests_set.any():
        splits["sign"][tests_set] = 0
        splits["threshold"][tests_set] = len(sets) + np.arange(tests_set.sum())
        sets += zip(_categories(attributes), missing_is_true[tests_set], strict=True)
    return splits


def _categories(attributes: dict[str, Any]) -> list[NDArray[np.int64]]:
    """Return the categories of each of a tree's sets. ONNX lists them all together, and ends each set with NaN."""
    values = numpy_helper.to_array(attributes["membership_values"].t)
    ends = np.flatnonzero(np.isnan(values))
    values = np.nan_to_num(values)
    if (values != values.round()).any() or values.min() < 0 or values.max() > _MOST_SET_BYTES:
        raise ValueError("a set of another kind")
    return [own[:-1] for own in np.split(values.astype(np.int64), ends + 1)[:-1]]


def _set_table(sets: Sequence[tuple[NDArray[np.int64], bool]]) -> NDArray[np.uint8]:
    width = max((int(categories.max()) + 1 for categories, _ in sets), default=0) + 2
    if len(sets) * width > _MOST_SET_BYTES:
        raise ValueError("sets that are too large")
    table = np.zeros((len(sets), width), dtype=np.uint8)
    for row, (categories, missing_is_true) in zip(table, sets, strict=True):
        row[categories] = 1
        row[-1] = missing_is_true
    return table


def _put_in_path_order(splits: NDArray[np.void], leaf_count: int) -> NDArray[np.int32] | None:
    """Renumber the leaves of a symmetric tree in the order of their paths, and return their former numbers.

    For any other tree, change nothing and return None.
    """
    if leaf_count != len(splits) + 1 or leaf_count & (leaf_count - 1):  # The count must be a power of two.
        return None
    tests = splits[["sign", "threshold", "feature"]].tolist()
    branches = np.column_stack([splits["false"], splits["true"]])
    level = above = np.zeros(1, dtype=np.int32)
    while len(level) < leaf_count:
        if level.min() < 0 or not tests[level[0]][0] or len({tests[node] for node in level.tolist()}) > 1:
            return None
        above = level
        level = branches[level].ravel()
    if level.max() >= 0 or len(set(above.tolist())) < len(above):
        return None
    splits["false"][above], splits["true"][above] = ~np.arange(leaf_count).reshape(-1, 2).T
    return np.asarray(~level)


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

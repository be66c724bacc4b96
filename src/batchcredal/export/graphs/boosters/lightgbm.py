"""Reads a LightGBM model."""

from typing import Any

import numpy as np

from batchcredal.export.graphs.boosters.booster import Booster, Margin, from_margins, sigmoid, with_whole_categories
from batchcredal.export.graphs.trees import Tree
from batchcredal.export.nodes.tensor import Tensor
from batchcredal.export.refusals import cannot_export

_OBJECTIVES = ("binary", "cross_entropy", "multiclass", "multiclassova")
_ZERO = float(np.float32(1e-35))  # LightGBM takes any value this small for 0.


def read_lightgbm(estimator: Any) -> Booster:
    stored = estimator.booster_.dump_model()
    objective, *settings = stored.get("objective", "custom").split()
    if objective not in _OBJECTIVES:
        raise cannot_export(f'LightGBM\'s objective "{objective}", which gives no probabilities')
    zero_is_missing = np.zeros(stored["max_feature_idx"] + 1, dtype=bool)
    trees = [_tree(tree["tree_structure"], zero_is_missing) for tree in stored["tree_info"]]
    count = stored["num_tree_per_iteration"]
    scale = float(dict(setting.split(":") for setting in settings).get("sigmoid", 1))
    # A random forest takes the mean of its trees, but its raw score is still their sum.
    scale /= len(trees) // count if stored["average_output"] else 1

    def link(margins: Tensor) -> Tensor:
        return sigmoid(margins * scale) if objective == "multiclassova" else from_margins(margins * scale, count)

    def prepared(x: Any, example: Any) -> Any:
        x = x.in_float32() if is_integer_array(example) else x
        if zero_is_missing.any():
            x = np.where(x.node("LessOrEqual", abs(x), _ZERO) & zero_is_missing, np.nan, x)
        return with_whole_categories(x, len(zero_is_missing), trees, lambda x: np.sign(x) * x.node("Floor", abs(x)))

    return Booster(
        [Margin(np.zeros(1), trees[margin::count]) for margin in range(count)], link, prepared, sets_zero_apart=True
    )


def is_integer_array(rows: Any) -> bool:
    """Whether LightGBM rounds these rows to float32. It compares any others in float64."""
    return hasattr(rows, "dtype") and rows.dtype.kind in "iu"  # a frame has no single dtype


def is_one_versus_all(estimator: Any) -> bool:
    """Whether each class has a sigmoid of its own, so that the model's probabilities do not sum to 1."""
    return str(estimator.booster_.dump_model(num_iteration=1).get("objective")).startswith("multiclassova")


def _tree(root: dict[str, Any], zero_is_missing: Any) -> Tree:
    """Read one tree, and mark in `zero_is_missing` the features in which its splits take 0 for a missing value."""
    nodes = [root]
    rows = []
    categories = {}
    for number, node in enumerate(nodes):  # The list grows as children are found, so the walk is breadth first.
        if "leaf_const" in node:
            raise cannot_export("LightGBM's linear_tree")
        if "leaf_value" in node:
            rows.append((-1, -1, 0, 0.0, False, [float(node["leaf_value"])]))
            continue
        feature = node["split_feature"]
        if node["decision_type"] == "==":
            categories[number] = [int(category) for category in str(node["threshold"]).split("||")]
            limit, missing_left = float(categories[number][0]), False
        else:
            limit = float(node["threshold"])
            # A split without a direction for missing values treats NaN as 0.
            missing_left = limit >= 0 if node["missing_type"] == "None" else node["default_left"]
            zero_is_missing[feature] |= node["missing_type"] == "Zero"
        rows.append((len(nodes), len(nodes) + 1, feature, limit, missing_left, [0.0]))
        nodes += [node["left_child"], node["right_child"]]
    left, right, features, thresholds, missing, values = map(np.array, zip(*rows, strict=True))
    return Tree(left, right, features, thresholds, missing, values, categories)

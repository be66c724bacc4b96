"""Reads an XGBoost model.

XGBoost computes in float32, and the graph does so too, in the same order. A calibrator or a stack that follows can
magnify the last bit of a float32 a thousand times.
"""

import json
from functools import partial
from typing import Any

import numpy as np
from numpy.typing import NDArray
from scipy import sparse

from batchcredal.export.graphs.boosters.booster import Booster, Margin, with_whole_categories
from batchcredal.export.graphs.trees import Tree
from batchcredal.export.nodes.tensor import Accuracy, joined
from batchcredal.export.refusals import cannot_export

OBJECTIVES = ("binary:logistic", "reg:logistic", "multi:softprob", "multi:softmax")
_LARGEST_EXPONENT = np.float32(88.7)  # XGBoost's sigmoid stops here, since float32 overflows just beyond it.


def read_xgboost(estimator: Any) -> Booster:
    booster = estimator.get_booster()
    if (kind := json.loads(booster.save_config())["learner"]["gradient_booster"]["name"]) not in ("gbtree", "dart"):
        raise cannot_export(f'XGBoost\'s booster="{kind}"')
    if hasattr(estimator, "best_iteration"):
        booster = booster[: estimator.best_iteration + 1]
    whole = json.loads(booster.save_raw("json"))
    stored = whole["learner"]["gradient_booster"]
    if (objective := whole["learner"]["objective"]["name"]) not in OBJECTIVES:
        raise cannot_export(f'XGBoost\'s objective "{objective}", which gives no probabilities')
    model = stored.get("gbtree", stored)["model"]
    weights = stored.get("weight_drop") or model.get("weight_drop") or [1] * len(model["trees"])
    trees = list(map(_tree, model["trees"], weights, strict=True))
    margins = [
        Margin(start, [tree for tree, own in zip(trees, model["tree_info"], strict=True) if own == number])
        for number, start in enumerate(_starts(booster, whole, model)[:, None])
    ]
    mark = np.float32(np.nan if estimator.missing is None else estimator.missing)

    def prepared(x: Any, example: Any) -> Any:
        x = x.in_float32()
        for missing in {mark, *[np.float32(0)] * sparse.issparse(example)}:
            x = x if np.isnan(missing) else np.where(x.node("Equal", x, missing), np.nan, x)
        return with_whole_categories(x, booster.num_features(), trees, lambda x: x.node("Floor", x))

    # With dropped trees, XGBoost has more than one order of adding.
    accuracy = Accuracy.CLOSE if set(weights) == {1} and stored["name"] == "gbtree" else Accuracy.ROUGH
    return Booster(margins, partial(_probabilities, count=len(margins)), prepared, accuracy)


def _tree(nodes: dict[str, Any], weight: float) -> Tree:
    if int(nodes["tree_param"]["size_leaf_vector"]) > 1:
        raise cannot_export("XGBoost's multi_output_tree", 'fit with multi_strategy="one_output_per_tree"')
    # One array holds both the leaves' values and the splits' thresholds. XGBoost goes left below a threshold, and a
    # `Tree` at or below it, so each threshold moves down to the next float32.
    numbers = np.array(nodes["split_conditions"], dtype=np.float32)
    thresholds = np.nextafter(numbers, np.float32(-np.inf))
    left, right, feature = (np.array(nodes[name]) for name in ("left_children", "right_children", "split_indices"))
    missing_left = np.array(nodes["default_left"], dtype=bool)
    sets = zip(nodes["categories_nodes"], nodes["categories_segments"], nodes["categories_sizes"], strict=True)
    categories = {node: nodes["categories"][start : start + size] for node, start, size in sets if left[node] >= 0}
    # XGBoost sends a set's categories to the right, and a `Tree` to the left.
    swapped = list(categories)
    left[swapped], right[swapped] = right[swapped], left[swapped]
    missing_left[swapped] ^= True
    thresholds[swapped] = 0
    return Tree(left, right, feature, thresholds, missing_left, numbers[:, None] * np.float32(weight), categories)


def _starts(booster: Any, whole: dict[str, Any], model: dict[str, Any]) -> NDArray[np.float32]:
    """Ask XGBoost for the margins of the model once every leaf is 0. This empties `model`, which is part of `whole`."""
    for nodes in model["trees"]:
        nodes["split_conditions"] = [0.0] * len(nodes["split_conditions"])
    emptied = type(booster)(model_file=bytearray(json.dumps(whole).encode()))
    row = np.zeros((1, booster.num_features()))
    return np.ravel(emptied.inplace_predict(row, predict_type="margin", validate_features=False)).astype(np.float32)


def _probabilities(margins: Any, count: int) -> Any:
    if count == 1:
        powers = np.exp(np.minimum(-margins, _LARGEST_EXPONENT)).in_float32()
        second = (1 / (powers + 1).in_float32()).in_float32()
        return joined([(1 - second).in_float32(), second])
    powers = np.exp((margins - margins.reduced("ReduceMax")).in_float32()).in_float32()
    return (powers / powers.reduced("ReduceSum").in_float32()).in_float32()

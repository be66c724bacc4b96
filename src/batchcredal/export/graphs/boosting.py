"""Reading boosted models from scikit-learn, XGBoost and LightGBM. The last two are never imported here."""

import json
from collections.abc import Callable
from dataclasses import dataclass, replace
from typing import Any

import numpy as np
from sklearn.ensemble import GradientBoostingClassifier, HistGradientBoostingClassifier

from batchcredal.decide.grid import Floats
from batchcredal.errors import ModelError
from batchcredal.export.graphs.trees import Tree
from batchcredal.export.readers.libraries import is_from


@dataclass(frozen=True)
class Booster:
    """A boosted model from any library.

    A margin, or raw score, is a constant plus the sum of its trees. A model of two classes has one margin, and any
    other has one for each class.
    """

    trees: list[list[Tree]]  # by margin
    margins: Callable[[Floats], Any]  # computes the library's own margins, from which the constants are found
    scale: float = 1  # multiplies the margins before the sigmoid or softmax
    missing: float = np.nan  # the value that it takes for missing, besides NaN
    sparse_zero_is_missing: bool = False
    rounds_integer_arrays: bool = False  # it rounds them to float32, though it compares other input in float64


def read_booster(estimator: Any) -> Booster | None:
    """Read a boosted model's trees, or return None for any other kind of estimator."""
    if isinstance(estimator, GradientBoostingClassifier):
        return _gradient_boosting(estimator)
    if isinstance(estimator, HistGradientBoostingClassifier):
        return _histogram_boosting(estimator)
    if is_from("xgboost", estimator):
        return _xgboost(estimator)
    return _lightgbm(estimator) if is_from("lightgbm", estimator) else None


def _gradient_boosting(estimator: Any) -> Booster:
    unscaled = (map(Tree.from_sklearn, stages) for stages in estimator.estimators_.T)
    trees = [[replace(tree, value=tree.value * estimator.learning_rate) for tree in stages] for stages in unscaled]
    return Booster(trees, estimator.decision_function, scale=2 if estimator.loss == "exponential" else 1)


def _histogram_boosting(estimator: Any) -> Booster:
    if estimator.is_categorical_ is not None:
        raise _native_categories(estimator)

    def read(nodes: Any) -> Tree:
        left = np.where(nodes["is_leaf"], -1, nodes["left"].astype(np.intp))
        right = nodes["right"].astype(np.intp)
        missing_left = nodes["missing_go_to_left"].astype(bool)
        return Tree(
            left, right, nodes["feature_idx"], nodes["num_threshold"].copy(), missing_left, nodes["value"][:, None]
        )

    by_margin = zip(*estimator._predictors, strict=True)
    return Booster([[read(stage.nodes) for stage in stages] for stages in by_margin], estimator.decision_function)


def _xgboost(estimator: Any) -> Booster:
    booster = estimator.get_booster()
    if hasattr(estimator, "best_iteration"):
        booster = booster[: estimator.best_iteration + 1]
    stored = json.loads(booster.save_raw("json"))["learner"]["gradient_booster"]
    if stored["name"] != "gbtree":
        raise ModelError(f'Cannot export XGBoost\'s booster "{stored["name"]}". Train with booster="gbtree".')
    trees: list[list[Tree]] = [[] for _ in range(max(stored["model"]["tree_info"]) + 1)]
    for margin, nodes in zip(stored["model"]["tree_info"], stored["model"]["trees"], strict=True):
        if int(nodes["tree_param"]["size_leaf_vector"]) > 1:
            raise ModelError(
                'Cannot export XGBoost\'s multi_output_tree. Train with multi_strategy="one_output_per_tree".'
            )
        if any(nodes["split_type"]):
            raise _native_categories(estimator)
        # One array holds both the leaves' values and the splits' thresholds. XGBoost goes left below a threshold, and a
        # `Tree` at or below it, so each threshold moves down to the next float32.
        numbers = np.array(nodes["split_conditions"], dtype=np.float32)
        left, right, feature = (np.array(nodes[name]) for name in ("left_children", "right_children", "split_indices"))
        thresholds = np.nextafter(numbers, np.float32(-np.inf))
        missing_left = np.array(nodes["default_left"], dtype=bool)
        trees[margin].append(Tree(left, right, feature, thresholds, missing_left, numbers[:, None].astype(float)))
    missing = np.nan if estimator.missing is None else estimator.missing
    return Booster(
        trees, lambda rows: estimator.predict(rows, output_margin=True), 1, missing, sparse_zero_is_missing=True
    )


def _lightgbm(estimator: Any) -> Booster:
    stored = estimator.booster_.dump_model()
    if stored["pandas_categorical"]:
        raise _native_categories(estimator)

    def read(root: dict[str, Any]) -> Tree:
        nodes = [root]
        rows = []
        for node in nodes:  # The list grows as children are found, so the walk is breadth first.
            if "leaf_value" in node:
                rows.append((-1, -1, 0, 0.0, False, [node["leaf_value"]]))
                continue
            if node["decision_type"] != "<=":
                raise _native_categories(estimator)
            if node["missing_type"] == "Zero":
                raise ModelError("Cannot export an LGBMClassifier with zero_as_missing. Train it without.")
            limit = node["threshold"]
            # A split without a direction for missing values treats NaN as 0.
            missing_left = node["default_left"] if node["missing_type"] == "NaN" else limit >= 0
            rows.append((len(nodes), len(nodes) + 1, node["split_feature"], float(limit), missing_left, [0.0]))
            nodes += [node["left_child"], node["right_child"]]
        left, right, feature, thresholds, missing, values = map(np.array, zip(*rows, strict=True))
        return Tree(left, right, feature, thresholds, missing, values)

    trees = [read(tree["tree_structure"]) for tree in stored["tree_info"]]
    count = stored["num_tree_per_iteration"]
    return Booster(
        [trees[margin::count] for margin in range(count)],
        lambda rows: estimator.predict(rows, raw_score=True),
        rounds_integer_arrays=True,
    )


def _native_categories(estimator: Any) -> ModelError:
    return ModelError(
        f"Cannot export the categorical splits of a {type(estimator).__name__}. "
        "Encode the categories in a step before it, and train it on plain numbers."
    )

"""Reads scikit-learn's two boosted models."""

from dataclasses import replace
from typing import Any

import numpy as np

from batchcredal.export.graphs.boosters.booster import Booster, Margin, from_margins
from batchcredal.export.graphs.trees import Tree
from batchcredal.export.refusals import cannot_export


def gradient_boosting(estimator: Any) -> Booster:
    if estimator.init not in (None, "zero"):
        raise cannot_export("a GradientBoostingClassifier with an init estimator")

    def read(stage: Any) -> Tree:
        tree = Tree.from_sklearn(stage)
        return replace(tree, threshold=tree.threshold.astype(np.float64), value=tree.value * estimator.learning_rate)

    starts = estimator._raw_predict_init(np.zeros((1, estimator.n_features_in_), dtype=np.float32)).T
    margins = [Margin(start, list(map(read, own))) for start, own in zip(starts, estimator.estimators_.T, strict=True)]
    scale = 2 if estimator.loss == "exponential" else 1
    return Booster(margins, lambda x: from_margins(x * scale, len(margins)), lambda x, _: x.in_float32())


def histogram_boosting(estimator: Any) -> Booster:
    """Its encoder has already made NaN of a category that it does not know."""

    def read(stage: Any) -> Tree:
        nodes = stage.nodes
        is_leaf = nodes["is_leaf"].astype(bool)
        bits = np.unpackbits(stage.raw_left_cat_bitsets.astype("<u4").view(np.uint8), axis=1, bitorder="little")
        categorical = np.flatnonzero(nodes["is_categorical"] & ~is_leaf).tolist()
        return Tree(
            np.where(is_leaf, -1, nodes["left"].astype(np.intp)),
            nodes["right"].astype(np.intp),
            nodes["feature_idx"],
            nodes["num_threshold"].copy(),
            nodes["missing_go_to_left"].astype(bool),
            nodes["value"][:, None],
            # A set may be empty, and ONNX's cannot. The encoder never gives 256, since it knows at most 255 categories.
            {node: np.flatnonzero(bits[nodes["bitset_idx"][node]]).tolist() or [256] for node in categorical},
        )

    by_margin = zip(estimator._baseline_prediction.T, zip(*estimator._predictors, strict=True), strict=True)
    margins = [Margin(start, list(map(read, stages))) for start, stages in by_margin]
    return Booster(margins, lambda x: from_margins(x, len(margins)), thresholds_are_values=True)

"""The nodes for one fold of a CalibratedClassifierCV, which follow its classifier's response."""

from typing import Any

import numpy as np

from batchcredal.export.graphs.boosters.booster import both_classes, sigmoid
from batchcredal.export.nodes.interpolation import interpolated
from batchcredal.export.nodes.tensor import Accuracy, Tensor, joined
from batchcredal.export.refusals import cannot_export

_BEFORE_LOGARITHM = 1e-12  # What temperature scaling adds to a probability, in case it is 0.


def calibrated(fold: Any, response: Any, are_scores: bool) -> Tensor:
    """`response` is the classifier's decision function if `are_scores`, and otherwise its probabilities."""
    class_count = len(fold.classes)
    if fold.method == "temperature":
        if are_scores:
            logits = joined([-response, response]) if class_count == 2 else response
        else:
            logits = np.log(response + _BEFORE_LOGARITHM)
        return logits.node("Softmax", logits * float(fold.calibrators[0].beta_))
    if class_count == 2:
        return both_classes(_each_class(fold, response if are_scores else response.columns([1])))
    # A fold may have lacked a class, which then has no calibrator.
    positions = np.searchsorted(np.unique(fold.classes), fold.estimator.classes_).tolist()
    each: Any = _each_class(fold, response).placed(positions[: len(fold.calibrators)], class_count)
    total = each.reduced("ReduceSum")
    return np.where(each.node("Equal", total, 0), 1 / class_count, each / total)  # type: ignore[return-value]


def _each_class(fold: Any, response: Any) -> Tensor:
    calibrators = fold.calibrators
    if fold.method == "sigmoid":
        return sigmoid(-(response * [own.a_ for own in calibrators] + [own.b_ for own in calibrators]))
    if response.accuracy == Accuracy.ROUGH:
        raise cannot_export(
            "isotonic calibration of a model that computes in float32, since its steps magnify the last bits",
            'fit on float64 columns, or with method="sigmoid"',
        )
    knots = [own.X_thresholds_.astype(np.float64) for own in calibrators]
    return interpolated(response, knots, [own.y_thresholds_.astype(np.float64) for own in calibrators])

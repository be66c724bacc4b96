"""The nodes for one fold of a CalibratedClassifierCV, which follow its classifier's response."""

from dataclasses import replace
from typing import Any

import numpy as np

from batchcredal.decide.grid import Floats
from batchcredal.export.graphs.boosters.booster import both_classes, sigmoid
from batchcredal.export.nodes.interpolation import interpolated
from batchcredal.export.nodes.tensor import Accuracy, Tensor, joined
from batchcredal.export.parity import TOLERANCE
from batchcredal.export.refusals import cannot_export

_BEFORE_LOGARITHM = 1e-12  # What temperature scaling adds to a probability, in case it is 0.
_ROUNDING = 1e-14  # How far a response in float64 may be from the library's, as a share of its size.


def calibrated(fold: Any, response: Any, are_scores: bool) -> Tensor:
    """`response` is the classifier's decision function if `are_scores`, and otherwise its probabilities."""
    class_count = len(fold.classes)
    if fold.method == "temperature":
        if are_scores:
            logits = joined([-response, response]) if class_count == 2 else response
        else:
            logits = np.log((_from_second(response) if class_count == 2 else response) + _BEFORE_LOGARITHM)
        return logits.node("Softmax", logits * float(fold.calibrators[0].beta_))
    if class_count == 2:
        return both_classes(_each_class(fold, response if are_scores else response.columns([1])))
    # A fold may have lacked a class, which then has no calibrator.
    positions = np.searchsorted(np.unique(fold.classes), fold.estimator.classes_).tolist()
    each: Any = _each_class(fold, response).placed(positions[: len(fold.calibrators)], class_count)
    total = each.reduced("ReduceSum")
    return np.where(each.node("Equal", total, 0), 1 / class_count, each / total)  # type: ignore[return-value]


def _from_second(probabilities: Tensor) -> Any:
    """scikit-learn takes the first probability as 1 minus the second's, which keeps few digits of a tiny one."""
    if probabilities.accuracy == Accuracy.ROUGH:
        raise cannot_export(
            "temperature scaling of two probabilities in float32, since its logarithm magnifies the last bits",
            'fit on float64 columns, or with method="sigmoid"',
        )
    return both_classes(probabilities.columns([1]))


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
    levels = [own.y_thresholds_.astype(np.float64) for own in calibrators]
    if response.accuracy == Accuracy.CLOSE and any(map(_is_too_steep, knots, levels)):
        raise cannot_export(
            "isotonic calibration whose steps lie within the last digits of the model's output",
            'fit with method="sigmoid"',
        )
    # The function has no jumps, so a value that is near a knot need not be moved onto it. Moving it would be wrong
    # where many knots are near each other, as they are among tiny probabilities.
    return interpolated(replace(response, accuracy=Accuracy.EXACT), knots, levels).at_best(response.accuracy)


def _is_too_steep(knots: Floats, levels: Floats) -> bool:
    """Whether rounding in the response could show in the result. Naive Bayes is so, where it is all but certain."""
    return bool((np.diff(levels) * np.abs(knots[1:]) * _ROUNDING > np.diff(knots) * TOLERANCE).any())

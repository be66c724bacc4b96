"""The nodes for one fold of a CalibratedClassifierCV, which follow its classifier's response."""

from dataclasses import replace
from typing import Any

import numpy as np
from scipy.special import expit
from sklearn.naive_bayes import _BaseNB

from batchcredal.decide.grid import Floats
from batchcredal.export.graphs.boosters.booster import both_classes, sigmoid
from batchcredal.export.nodes.interpolation import interpolated
from batchcredal.export.nodes.tensor import Accuracy, Tensor, joined
from batchcredal.export.parity import TOLERANCE
from batchcredal.export.readers.unpacking import Member
from batchcredal.export.refusals import cannot_export

_ROUNDING = 1e-14  # How far a response in float64 may be from the library's, as a share of its size.


def calibrated_scores(fold: Any, scores: Any) -> Tensor:
    """Calibrate a decision function, or what is made of probabilities in its place. Two classes have one column."""
    class_count = len(fold.classes)
    if fold.method == "temperature":
        logits = joined([-scores, scores]) if class_count == 2 else scores
        return logits.node("Softmax", logits * float(fold.calibrators[0].beta_))
    if class_count == 2:
        return both_classes(_each_class(fold, scores))
    # A fold may have lacked a class, which then has no calibrator.
    positions = np.searchsorted(np.unique(fold.classes), fold.estimator.classes_).tolist()
    each: Any = _each_class(fold, scores).placed(positions[: len(fold.calibrators)], class_count)
    total = each.reduced("ReduceSum")
    return np.where(each.node("Equal", total, 0), 1 / class_count, each / total)  # type: ignore[return-value]


def calibrated_probabilities(fold: Any, probabilities: Tensor, inner: Member) -> Tensor:
    """Calibrate the probabilities of the fold's classifier, `inner`.

    Isotonic calibration takes them as they are. The other methods keep them a little away from 0 and 1, and take their
    logarithms, in the form of log odds unless it is temperature scaling of more than two classes.
    """
    is_binary = len(fold.estimator.classes_) == 2
    response: Any = probabilities.columns([1]) if is_binary else probabilities
    if fold.method == "isotonic":
        return calibrated_scores(fold, response)
    least = float(np.finfo(inner.estimator.predict_proba(inner.feed.example).dtype).eps)
    response = response.clip(least, 1 - least)
    if fold.method == "temperature" and not is_binary:
        return calibrated_scores(fold, np.log(response))
    subject = f"{fold.method} calibration whose log odds magnify the last bits of a probability near 1"
    if probabilities.accuracy == Accuracy.ROUGH and _shows_rounding(fold, np.finfo(np.float32).eps):
        raise cannot_export(subject, "fit on float64 columns")
    # In float64 only naive Bayes comes so near to 1, which it does for any row that is a little unusual.
    if isinstance(inner.estimator, _BaseNB) and _shows_rounding(fold, least):
        raise cannot_export(subject)
    log_odds = np.log(response / (1 - response))
    return calibrated_scores(fold, log_odds / 2 if fold.method == "temperature" else log_odds)


def _shows_rounding(fold: Any, step: float | np.floating) -> bool:
    """Whether the result differs between the probabilities that lie one and two of these steps below 1."""
    log_odds = -np.log(step * np.array([1, 2]))
    is_scaled = fold.method == "temperature"
    lines = [(float(own.beta_), 0) if is_scaled else (-own.a_, -own.b_) for own in fold.calibrators]
    return any(np.ptp(expit(slope * log_odds + start)) > TOLERANCE for slope, start in lines)


def _each_class(fold: Any, response: Any) -> Tensor:
    calibrators = fold.calibrators
    if fold.method == "sigmoid":
        return sigmoid(-(response * [own.a_ for own in calibrators] + [own.b_ for own in calibrators]))
    if response.accuracy == Accuracy.ROUGH:
        raise cannot_export(
            "isotonic calibration of a model that computes in float32, since its steps magnify the last bits",
            "fit on float64 columns",
        )
    knots = [own.X_thresholds_.astype(np.float64) for own in calibrators]
    levels = [own.y_thresholds_.astype(np.float64) for own in calibrators]
    if response.accuracy == Accuracy.CLOSE and any(map(_is_too_steep, knots, levels, strict=True)):
        raise cannot_export("isotonic calibration whose steps lie within the last digits of the model's output")
    # The function has no jumps, so a value that is near a knot need not be moved onto it. Moving it would be wrong
    # where many knots are near each other, as they are among tiny probabilities.
    return interpolated(replace(response, accuracy=Accuracy.EXACT), knots, levels).at_best(response.accuracy)


def _is_too_steep(knots: Floats, levels: Floats) -> bool:
    """Whether rounding in the response could show in the result. Naive Bayes is so, where it is all but certain."""
    return bool((np.diff(levels) * np.abs(knots[1:]) * _ROUNDING > np.diff(knots) * TOLERANCE).any())

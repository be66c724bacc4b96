"""Building the credal and conformal methods from a job's settings, with class names resolved against a model."""

import numpy as np

from batchcredal.decide.conformal import ConformalMethod
from batchcredal.decide.conformal_scores import AdaptiveScore, LabelScore, Score
from batchcredal.decide.credal import CredalMethod, credits_for
from batchcredal.errors import UsageError
from batchcredal.job.settings import Automation, Conformal, Credal
from batchcredal.model.classes import Classes


def credal_method(credal: Credal, classes: Classes) -> CredalMethod:
    credits = None
    if credal.costs:
        costs = 1 - np.eye(len(classes))
        for true_class, row in zip(classes.named(credal.costs, "costs"), credal.costs.values(), strict=True):
            costs[true_class, classes.named(row, "costs")] = list(row.values())
        if not costs.any():
            raise UsageError("The costs are all 0, so no prediction is better than another. Make a mistake cost more.")
        credits = credits_for(costs)
    return CredalMethod(credal.distance, credal.rule, credal.include_reference, credits)


def conformal_method(conformal: Conformal, classes: Classes) -> ConformalMethod:
    coverages = _for_each_class(conformal.coverage, conformal.class_coverage, "class_coverage", classes)
    return ConformalMethod(coverages, conformal.per_class, conformal.empty, conformal_score(conformal))


def conformal_score(conformal: Conformal) -> Score:
    raps = AdaptiveScore(conformal.raps_penalty, conformal.raps_free_ranks)
    scores: dict[str, Score] = {"label": LabelScore(), "aps": AdaptiveScore(), "raps": raps}
    return scores[conformal.score]


def max_errors(automation: Automation, classes: Classes) -> list[float]:
    return _for_each_class(automation.max_error, automation.class_max_error, "class_max_error", classes)


def _for_each_class(usual: float, named: dict[str, float], setting: str, classes: Classes) -> list[float]:
    """Return a setting's value for each class, in class order: the one that is `named` for it, or else the `usual`."""
    by_position = dict(zip(classes.named(named, setting), named.values(), strict=True))
    return [by_position.get(position, usual) for position in range(len(classes))]

"""Building the credal and conformal methods from a job's settings, with class names resolved against a model."""

import numpy as np

from batchcredal.decide.conformal import ConformalMethod
from batchcredal.decide.credal import CredalMethod, credits_for
from batchcredal.errors import UsageError
from batchcredal.job.settings import Conformal, Credal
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
    named = conformal.class_coverage
    by_position = dict(zip(classes.named(named, "class_coverage"), named.values(), strict=True))
    coverages = [by_position.get(position, conformal.coverage) for position in range(len(classes))]
    return ConformalMethod(coverages, conformal.per_class, conformal.empty)

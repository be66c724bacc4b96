"""Chooses the reader for a boosted model."""

from typing import Any

from sklearn.ensemble import GradientBoostingClassifier, HistGradientBoostingClassifier

from batchcredal.export.graphs.boosters.booster import Booster
from batchcredal.export.graphs.boosters.catboost import loss_of, read_catboost
from batchcredal.export.graphs.boosters.lightgbm import is_one_versus_all, read_lightgbm
from batchcredal.export.graphs.boosters.scikit_learn import gradient_boosting, histogram_boosting
from batchcredal.export.graphs.boosters.xgboost import read_xgboost
from batchcredal.export.readers.libraries import is_from

_READERS = {"xgboost": read_xgboost, "lightgbm": read_lightgbm, "catboost": read_catboost}


def read_booster(estimator: Any) -> Booster | None:
    """Read a boosted model's trees, or return None for any other kind of estimator."""
    if isinstance(estimator, GradientBoostingClassifier):
        return gradient_boosting(estimator)
    if isinstance(estimator, HistGradientBoostingClassifier):
        return histogram_boosting(estimator)
    return next((read(estimator) for library, read in _READERS.items() if is_from(library, estimator)), None)


def has_a_sigmoid_for_each_class(estimator: Any) -> bool:
    """Whether the estimator is a booster whose probabilities do not sum to 1."""
    if is_from("catboost", estimator):
        return loss_of(estimator) == "MultiClassOneVsAll"
    return is_from("lightgbm", estimator) and is_one_versus_all(estimator)

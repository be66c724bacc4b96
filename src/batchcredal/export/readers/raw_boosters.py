"""Gives a library's own `Booster` the face of a scikit-learn classifier, whose classes are 0, 1 and so on."""

import json
from functools import partial
from typing import Any

import numpy as np
from scipy.special import softmax
from sklearn.base import BaseEstimator, ClassifierMixin

from batchcredal.decide.grid import Floats
from batchcredal.export.readers.libraries import is_from
from batchcredal.export.refusals import cannot_export


def as_classifier(model: Any) -> Any:
    """Return a raw booster as a classifier, and any other model as it is."""
    if type(model).__name__ == "Booster" and is_from("lightgbm", model):
        return LightGBMBooster(model)
    if type(model).__name__ == "Booster" and is_from("xgboost", model):
        return XGBoostBooster(model)
    if type(model).__name__ == "CatBoost" and is_from("catboost", model):
        import catboost

        return catboost.to_classifier(model)
    return model


class RawBooster(ClassifierMixin, BaseEstimator):  # type: ignore[misc]
    def __init__(self, raw_booster: Any, names: list[str] | None, width: int, output_count: int) -> None:
        self.raw_booster = raw_booster
        self.n_features_in_ = width
        self.classes_ = np.arange(max(2, output_count))
        if names:
            self.feature_names_in_ = names

    def fit(self, *_: Any) -> None:
        raise NotImplementedError("scikit-learn asks for this method, but a raw booster is fitted already.")

    def predict_proba(self, rows: Any) -> Floats:
        values = np.asarray(self._predict(rows), dtype=np.float64)
        return np.column_stack([1 - values, values]) if values.ndim == 1 else values

    def _predict(self, rows: Any) -> Any:
        raise NotImplementedError

    def __sklearn_tags__(self) -> Any:
        tags = super().__sklearn_tags__()
        tags.input_tags.allow_nan = tags.input_tags.sparse = True
        return tags


class LightGBMBooster(RawBooster):
    def __init__(self, raw_booster: Any) -> None:
        outputs = raw_booster.num_model_per_iteration()
        super().__init__(raw_booster, raw_booster.feature_name(), raw_booster.num_feature(), outputs)
        self.booster_ = raw_booster

    def _predict(self, rows: Any) -> Any:
        return self.raw_booster.predict(rows)


class XGBoostBooster(RawBooster):
    missing = np.nan

    def __init__(self, raw_booster: Any) -> None:
        # An XGBClassifier stops at its best iteration, and marks the files that it saves. A Booster uses every tree.
        # The booster is kept whole, because a slice of it forgets its categories.
        best = raw_booster.attr("scikit_learn") and raw_booster.attr("best_iteration")
        self._rounds = (0, int(best) + 1 if best else 0)  # To XGBoost, (0, 0) means all of them.
        if best:
            self.best_iteration = int(best)
        learner = json.loads(raw_booster.save_config())["learner"]
        shape = learner["learner_model_param"]
        if int(shape.get("num_target", 1)) > 1:
            raise cannot_export("an XGBoost model that predicts several outputs", "fit and export one for each")
        self._gives_labels = learner["objective"]["name"] == "multi:softmax"
        super().__init__(raw_booster, raw_booster.feature_names, raw_booster.num_features(), int(shape["num_class"]))

    def get_booster(self) -> Any:
        return self.raw_booster

    def _predict(self, rows: Any) -> Any:
        predict = partial(self.raw_booster.inplace_predict, rows, iteration_range=self._rounds)
        return softmax(predict(predict_type="margin"), axis=1) if self._gives_labels else predict()

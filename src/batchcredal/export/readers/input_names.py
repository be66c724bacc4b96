"""Finds the columns that an estimator was fitted on."""

from typing import Any

import pyarrow as pa
from sklearn.feature_extraction.text import CountVectorizer
from sklearn.pipeline import FeatureUnion, Pipeline

from batchcredal.errors import UsageError, listed
from batchcredal.export.readers.containers import is_one_array
from batchcredal.export.readers.libraries import is_from
from batchcredal.export.readers.unpacking import OfMatrices, inner_estimators, inside_wrappers, unwrapped


def fitted_names(estimator: Any) -> list[str]:
    """Return the names of the columns that the estimator was fitted on, or [] if it was fitted on an array."""
    first = _first_step(unwrapped(estimator))
    is_catboost = is_from("catboost", first)
    names = [str(name) for name in getattr(first, "feature_names_" if is_catboost else "feature_names_in_", [])]
    # For an array, LightGBM makes up the names Column_0, Column_1 and so on, and CatBoost 0, 1 and so on.
    prefix = "" if is_catboost else "Column_"
    return [] if names == [f"{prefix}{number}" for number in range(len(names))] else names


def input_names(estimator: Any, sample: pa.Table) -> list[str]:
    """Return the names of the estimator's input columns, taken from the sample if it was fitted without names."""
    first = _first_step(unwrapped(estimator))
    columns = sample.column_names
    if names := fitted_names(estimator):
        # LightGBM stores names without their spaces.
        respelled = {column.replace(" ", "_"): column for column in columns if hasattr(first, "booster_")}
        return [name if name in columns else respelled.get(name, name) for name in names]
    if is_one_array(sample):
        return [str(number) for number in range(_width(first))]
    if len(columns) != _width(first):
        raise UsageError(
            f"The estimator was fitted on {_width(first)} unnamed features, so the sample must name them, but "
            f"it has {len(columns)} columns: {listed(columns)}. Give exactly the features, in the order of fitting, "
            "or one list column. On the command line, --exclude leaves a column out."
        )
    return list(columns)


def takes_one_text(estimator: Any) -> bool:
    """Whether the estimator starts with a vectoriser, and so takes a list of texts in place of a table."""
    return isinstance(_first_step(estimator), CountVectorizer)


def _width(first: Any) -> int:
    if isinstance(first, CountVectorizer):
        return 1
    return len(first.feature_names_) if is_from("catboost", first) else int(first.n_features_in_)


def _first_step(estimator: Any) -> Any:
    """Return the first part of an estimator to work on its rows, which knows their columns best."""
    *_, estimator = inside_wrappers(estimator)
    if isinstance(estimator, Pipeline | FeatureUnion):
        steps = estimator.steps if isinstance(estimator, Pipeline) else estimator.transformer_list
        real = [step for _, step in steps if not isinstance(step, str | None)]
        return _first_step(real[0]) if real else estimator
    inner = [] if isinstance(estimator, OfMatrices) else inner_estimators(estimator)
    return _first_step(inner[0]) if inner else estimator

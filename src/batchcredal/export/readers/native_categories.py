"""Reads how a booster itself turns categories into numbers, before its trees see them."""

import json
from collections.abc import Iterable, Sequence
from itertools import pairwise
from typing import Any

import numpy as np
import pandas as pd
from sklearn.ensemble import HistGradientBoostingClassifier

from batchcredal.export.readers.columns import NAN, Column, Encoding, Sampled, plain_values, unknown_to
from batchcredal.export.readers.feeds import Feed
from batchcredal.export.readers.libraries import is_from
from batchcredal.export.readers.steps import selecting, transformed
from batchcredal.export.refusals import cannot_export
from batchcredal.model.matching import Matcher

_GIVE_THE_FRAME = "call export_model with a pandas frame of the types that it was fitted on"


def as_trees_see(estimator: Any, columns: list[Column], feed: Feed) -> list[Column]:
    """Return the columns that a classifier's trees read, given those that the classifier takes."""
    if isinstance(estimator, HistGradientBoostingClassifier):
        return _histogram_boosting(estimator, columns, feed)
    if is_from("lightgbm", estimator):
        return _encoded(columns, _lightgbm_categories(estimator.booster_, columns), refuses_unknown=False)
    if is_from("xgboost", estimator):
        return _encoded(columns, _xgboost_categories(estimator.get_booster(), columns), refuses_unknown=True)
    if is_from("catboost", estimator):
        if estimator.get_text_feature_indices() or estimator.get_embedding_feature_indices():
            raise cannot_export("CatBoost's text_features or embedding_features")
        hashed = set(estimator.get_cat_feature_indices())
        return [_as_category(one).then("hash") if index in hashed else one for index, one in enumerate(columns)]
    return columns


def _histogram_boosting(estimator: Any, columns: list[Column], feed: Feed) -> list[Column]:
    """It has an OrdinalEncoder inside, and puts that encoder's columns before the others."""
    if estimator.is_categorical_ is None:
        return columns
    indices = np.flatnonzero(estimator.is_categorical_).tolist()
    encoder = estimator._preprocessor.named_transformers_["encoder"]
    encoded = transformed(encoder, [columns[i] for i in indices], selecting(feed, indices), "categorical_features")
    return [*encoded, *(columns[index] for index in np.flatnonzero(~estimator.is_categorical_))]


def _encoded(columns: list[Column], categories: dict[int, Any], refuses_unknown: bool) -> list[Column]:
    """Number the categories of some columns from 0. A missing or an unknown category becomes NaN."""
    columns = list(columns)
    for index, known in categories.items():
        native = pd.Index(known)
        known = plain_values(known)
        codes = np.r_[np.arange(len(known)), [np.nan] * 3][:, None]
        encoding = Encoding([*known, NAN, None, unknown_to(known)], codes, [], False, native, refuses_unknown)
        columns[index] = _as_category(columns[index]).then("encode", 0, encoding)
    return columns


def _as_category(column: Column) -> Column:
    if not column.can_be_looked_up:
        raise cannot_export("a booster whose categorical feature is computed by an earlier step")
    return column


def _lightgbm_categories(booster: Any, columns: Sequence[Column]) -> dict[int, list[Any]]:
    """Return the categories of each column that was a pandas category, by the column's index.

    LightGBM stores the lists in the columns' order, but not which columns they belong to. Text in the sample shows it,
    but categories that are numbers look like any other column. Those that LightGBM splits as categories are the
    likeliest, though it splits an ordered category as a number, and may be told that plain integers are categorical.
    """
    if not (lists := [plain_values(known) for known in booster.pandas_categorical or []]):
        return {}
    samples = [Sampled() if column.steps else column.sampled() for column in columns]
    in_sample = [index for index, sampled in enumerate(samples) if sampled.is_categorical]
    if len(in_sample) == len(lists):
        return dict(zip(in_sample, lists, strict=True))
    described = booster.dump_model(num_iteration=1)["feature_infos"]
    seen = [described.get(name, {}) for name in booster.feature_name()]
    likeliest = [index for index, own in enumerate(seen) if own.get("values") or index in in_sample]
    possible = [index for index, sampled in enumerate(samples) if sampled.values or index in likeliest]

    def first_fits(indices: Iterable[int], ordered: Iterable[list[Any]]) -> list[int | None]:
        rest = iter(indices)
        return [next((i for i in rest if _may_have(known, samples[i], seen[i])), None) for known in ordered]

    for indices in (likeliest, possible):
        # There is only one way to place the lists if placing them from either end gives the same columns.
        found = [index for index in first_fits(indices, lists) if index is not None]
        if found == first_fits(reversed(indices), reversed(lists))[::-1]:
            return dict(zip(found, lists, strict=True))
    raise cannot_export(
        "a LightGBM model with a sample that does not show which columns are its pandas categories", _GIVE_THE_FRAME
    )


def _may_have(categories: list[Any], sampled: Sampled, seen: dict[str, Any]) -> bool:
    """Whether a column may have had these categories. `seen` is the range of numbers that LightGBM saw in it.

    If it had them, those numbers were their codes, and the sample has no fewer of the categories than of the codes.
    """
    low, high = seen.get("min_value", 0), seen.get("max_value", -1)
    if low < -1 or high >= len(categories):  # -1 is the code of a missing value.
        return False
    matcher = Matcher(categories)
    as_categories = sum(matcher.position(value) is not None for value in sampled.values)
    as_codes = sum(isinstance(value, int | float) and low <= value <= high for value in sampled.values)
    return not sampled.values or as_categories >= max(1, as_codes)


def _xgboost_categories(booster: Any, columns: Sequence[Column]) -> dict[int, Any]:
    """Return the categories of each categorical column that does not hold its codes already, by the column's index.

    Before release 3.1, XGBoost did not store them, and relied on being given the same pandas type again.
    """
    indices = [index for index, kind in enumerate(booster.feature_types or []) if kind == "c"]
    if not indices:
        return {}
    model = json.loads(booster.save_raw("json"))["learner"]["gradient_booster"]
    stored = model.get("gbtree", model)["model"].get("cats", {}).get("enc", [])
    categories: dict[int, Any] = {}
    for index in indices:
        sampled = Sampled() if columns[index].steps else columns[index].sampled()
        own = stored[index] if stored else {}
        if own.get("offsets"):
            categories[index] = _texts(own["values"], own["offsets"], sampled)
        elif own.get("values"):  # XGBoost insists on the very type of integer again.
            categories[index] = booster.get_categories(export_to_arrow=True).to_arrow()[index][1].to_numpy()
        elif sampled.is_declared:
            categories[index] = list(sampled.values)
        elif sampled.is_categorical:
            raise cannot_export("an XGBoost model that does not store its categories", _GIVE_THE_FRAME)
    return categories


def _texts(signed_bytes: list[int], offsets: list[int], sampled: Sampled) -> list[str]:
    """Decode XGBoost's list of texts.

    For a pandas frame it counts the offsets in characters, and keeps only that many bytes. So any character beyond
    ASCII spoils the list, and then the sample's own type must have the categories that would be stored so.
    """
    stored = np.array(signed_bytes).astype(np.uint8).tobytes()
    texts = [stored[start:stop].decode(errors="replace") for start, stop in pairwise(offsets)]
    if stored.isascii():
        return texts
    declared = [str(value) for value in sampled.values] if sampled.is_declared else []
    if list(map(len, declared)) == np.diff(offsets).tolist() and "".join(declared).encode().startswith(stored):
        return declared
    if set(texts) <= set(sampled.values):  # The list is whole, as it is for a polars frame.
        return texts
    raise cannot_export("an XGBoost model that has garbled its categories beyond ASCII", _GIVE_THE_FRAME)

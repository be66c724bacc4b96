"""Finding the members of a fitted estimator, and what each of them sees."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from typing import Any

import numpy as np
from sklearn.ensemble import BaggingClassifier, ExtraTreesClassifier, RandomForestClassifier, VotingClassifier
from sklearn.exceptions import NotFittedError
from sklearn.frozen import FrozenEstimator
from sklearn.pipeline import Pipeline
from sklearn.utils.validation import check_is_fitted

from batchcredal.decide.grid import Floats
from batchcredal.errors import ModelError, listed
from batchcredal.export.readers.feeds import Feed, as_matrix
from batchcredal.export.readers.libraries import is_from
from batchcredal.export.readers.steps import Column, after, transformed


@dataclass(frozen=True)
class Member:
    """A classifier, with the columns that it takes and the feed that computes them with the library's own steps."""

    estimator: Any
    columns: list[Column]
    classes: list[Any]  # as the ensemble knows them, in the order of this member's probabilities
    feed: Feed

    def probabilities(self, frame: Any, done: dict[Feed, Any]) -> Floats:
        return np.asarray(self.estimator.predict_proba(self.feed(frame, done)), dtype=float)


def unwrapped(estimator: Any) -> Any:
    """Return the classifier inside any searches and FrozenEstimators, or raise ModelError if it is not usable."""
    name = type(estimator).__name__
    if isinstance(estimator, FrozenEstimator) or hasattr(estimator, "best_estimator_"):
        return unwrapped(getattr(estimator, "best_estimator_", estimator.estimator))
    if not hasattr(estimator, "fit"):
        raise ModelError(
            f"Cannot export a {name}. Give a fitted classifier in scikit-learn's style, or a list of them."
        )
    try:
        check_is_fitted(estimator)
    except NotFittedError:
        raise ModelError(f"The {name} is not fitted. Call its fit method first.") from None
    if not (hasattr(estimator, "predict_proba") and hasattr(estimator, "classes_")):
        raise ModelError(f"The {name} gives no probabilities. Use a classifier with predict_proba, and soft voting.")
    if getattr(estimator, "n_outputs_", 1) != 1 and isinstance(estimator.classes_, list):
        raise ModelError(f"The {name} predicts {estimator.n_outputs_} outputs. Fit and export one for each.")
    return estimator


def whole(estimator: Any, columns: list[Column], feed: Feed) -> Member:
    """Describe an estimator as one member, with its preprocessing still inside it."""
    estimator = unwrapped(estimator)
    return Member(estimator, columns, plain_values(estimator.classes_), feed)


def bare(member: Member) -> Member:
    """Reduce a pipeline to its final classifier, moving the earlier steps into the member's columns and feed."""
    if not isinstance(member.estimator, Pipeline):
        if is_from("xgboost", member.estimator) and member.feed.is_sparse:
            return replace(member, columns=[column.with_stored_zeros() for column in member.columns])
        return member
    columns = member.columns
    feed = member.feed
    for name, step in member.estimator.steps[:-1]:
        columns = transformed(step, columns, feed, name)
        feed = after(step, feed)
    return bare(Member(unwrapped(member.estimator.steps[-1][1]), columns, member.classes, feed))


def members_of(ensemble: Member) -> list[Member]:
    """Split an ensemble into its members, one level deep.

    An ensemble inside an ensemble is one member, and so is a boosted model.
    """
    ensemble = bare(ensemble)
    estimator = ensemble.estimator
    if not isinstance(estimator, RandomForestClassifier | ExtraTreesClassifier | BaggingClassifier | VotingClassifier):
        return [ensemble]
    if isinstance(estimator, VotingClassifier):
        _check_equal_weights(estimator)
    else:
        ensemble = replace(ensemble, feed=ensemble.feed.then(as_matrix))
    members = []
    for number, inner in enumerate(estimator.estimators_):
        member = whole(inner, ensemble.columns, ensemble.feed)
        if isinstance(estimator, BaggingClassifier):
            member = _seeing_only(member, estimator.estimators_features_[number])
        # scikit-learn fits the members on the classes' positions, and a bagged member may not have seen them all.
        members.append(bare(replace(member, classes=[ensemble.classes[int(position)] for position in member.classes])))
    return members


def plain_values(values: Sequence[Any]) -> list[Any]:
    """Convert numpy scalars to Python values, except for dates and durations."""
    return [
        value.item() if isinstance(value, np.generic) and value.dtype.kind not in "mM" else value for value in values
    ]


def _seeing_only(member: Member, chosen: Sequence[int]) -> Member:
    feed = member.feed.then(lambda rows: rows[:, chosen])
    return replace(member, columns=[member.columns[number] for number in chosen], feed=feed)


def _check_equal_weights(voting: Any) -> None:
    if voting.weights is not None:
        weights = [
            weight for weight, (_, member) in zip(voting.weights, voting.estimators, strict=True) if member != "drop"
        ]
        if len(set(weights)) > 1:
            raise ModelError(
                f"The members have the weights {listed(weights)}, but must count equally. Fit with weights=None."
            )

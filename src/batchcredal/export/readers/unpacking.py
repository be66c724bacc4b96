"""Finding the members of a fitted estimator, the classifiers inside each, and what each of those sees."""

import logging
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace
from typing import Any

import numpy as np
from sklearn.calibration import CalibratedClassifierCV, _CalibratedClassifier
from sklearn.ensemble import (
    AdaBoostClassifier,
    BaggingClassifier,
    ExtraTreesClassifier,
    RandomForestClassifier,
    StackingClassifier,
    VotingClassifier,
)
from sklearn.exceptions import NotFittedError
from sklearn.frozen import FrozenEstimator
from sklearn.model_selection import FixedThresholdClassifier, TunedThresholdClassifierCV
from sklearn.multiclass import OneVsRestClassifier
from sklearn.pipeline import Pipeline
from sklearn.utils.validation import check_is_fitted

from batchcredal.decide.grid import Floats
from batchcredal.errors import ModelError
from batchcredal.export.readers.columns import Column, plain_values
from batchcredal.export.readers.feeds import Feed, as_matrix
from batchcredal.export.readers.libraries import is_from
from batchcredal.export.readers.native_categories import as_trees_see
from batchcredal.export.readers.steps import after, transformed
from batchcredal.export.refusals import cannot_export, summary_of

log = logging.getLogger(__name__)

Forest = RandomForestClassifier | ExtraTreesClassifier
Fold = _CalibratedClassifier  # one of the classifiers of a CalibratedClassifierCV, with its calibrators
WithThreshold = TunedThresholdClassifierCV | FixedThresholdClassifier
# These turn their rows into a matrix for the classifiers inside them. Other ensembles pass the rows on as they are.
OfMatrices = Forest | BaggingClassifier | AdaBoostClassifier


@dataclass(frozen=True)
class Member:
    """A classifier, with the columns that it takes and the feed that computes them with the library's own steps."""

    estimator: Any
    columns: list[Column]
    classes: list[Any]  # as the ensemble knows them, in the order of this member's probabilities
    feed: Feed
    # `unpacked` fills these in.
    parts: Sequence[Member] = ()  # the classifiers inside it
    # The last classifier of a stack. Its sources are the outputs of the parts, and then any of `columns`.
    final: Member | None = None

    def probabilities(self, frame: Any, done: dict[Feed, Any]) -> Floats:
        """Ask the library. The errors of the boosters' libraries become ValueError, as scikit-learn's are."""
        try:
            return np.asarray(self.estimator.predict_proba(self.feed(frame, done)), dtype=float)
        except Exception as error:
            if is_from("lightgbm", error) or is_from("_catboost", error) or is_from("xgboost", error):
                raise ValueError(summary_of(error)) from error
            raise

    def readers(self) -> Iterator[Member]:
        """Yield the classifiers in this member that read their columns themselves."""
        for part in self.parts:
            yield from part.readers()
        if not self.parts or (self.final and self.estimator.passthrough):
            yield self

    def holds(self, library: str) -> bool:
        return any(is_from(library, reader.estimator) for reader in self.readers())


def inside_wrappers(estimator: Any) -> Iterator[Any]:
    """Yield an estimator, and then each one inside it whose probabilities it gives as its own."""
    yield estimator
    if isinstance(estimator, FrozenEstimator):
        yield from inside_wrappers(estimator.estimator)
    elif isinstance(estimator, WithThreshold):
        yield from inside_wrappers(getattr(estimator, "estimator_", estimator.estimator))
    elif hasattr(estimator, "best_estimator_"):
        yield from inside_wrappers(estimator.best_estimator_)


def unwrapped(estimator: Any) -> Any:
    """Return the classifier inside any searches and other wrappers, or raise ModelError if it is not a fitted one."""
    *_, estimator = inside_wrappers(estimator)
    if isinstance(estimator, Fold):
        return estimator
    name = type(estimator).__name__
    if not hasattr(estimator, "fit"):
        raise cannot_export(f"a {name}", "give a fitted classifier in scikit-learn's style")
    try:
        check_is_fitted(estimator)
    except NotFittedError:
        raise ModelError(f"The {name} is not fitted. Call its fit method first.") from None
    if not len(getattr(estimator, "classes_", [])):
        raise cannot_export(f"a {name}, which has no classes", "give a classifier")
    if np.ndim(estimator.classes_[0]) or getattr(estimator, "multilabel_", False):
        raise cannot_export(f"a {name} that predicts several outputs", "fit and export one for each")
    return estimator


def check_gives_probabilities(estimator: Any) -> None:
    if not hasattr(estimator, "predict_proba"):
        is_voting = isinstance(estimator, VotingClassifier)
        remedy = "use soft voting" if is_voting else "put it in a CalibratedClassifierCV"
        raise cannot_export(f"a {type(estimator).__name__} that gives no probabilities", remedy)


def inner_estimators(estimator: Any) -> list[Any]:
    """Return the classifiers that an ensemble gives its rows to, or [] for any other estimator."""
    if isinstance(estimator, CalibratedClassifierCV):
        return list(estimator.calibrated_classifiers_)
    if isinstance(estimator, Fold):
        return [estimator.estimator]
    if isinstance(estimator, OfMatrices | VotingClassifier | StackingClassifier | OneVsRestClassifier):
        return list(estimator.estimators_)
    return []


def whole(estimator: Any, columns: list[Column], feed: Feed) -> Member:
    """Describe an estimator as one member, with its preprocessing and its parts still inside it."""
    estimator = unwrapped(estimator)
    classes = estimator.classes if isinstance(estimator, Fold) else estimator.classes_
    return Member(estimator, columns, plain_values(classes), feed)


def unpacked(member: Member) -> Member:
    """Move a pipeline's steps into the member's columns and feed, and find the classifiers inside it, at any depth."""
    estimator = member.estimator
    columns = member.columns
    feed = member.feed
    if isinstance(estimator, Pipeline):
        for name, step in estimator.steps[:-1]:
            columns = transformed(step, columns, feed, name)
            feed = after(step, feed)
        return unpacked(Member(unwrapped(estimator.steps[-1][1]), columns, member.classes, feed))
    if not (inner := inner_estimators(estimator)):
        if is_from("xgboost", estimator) and feed.is_sparse:
            columns = [column.with_stored_zeros() for column in columns]
        return replace(member, columns=as_trees_see(estimator, columns, feed))
    feed = feed.then(as_matrix) if isinstance(estimator, OfMatrices) else feed
    parts = [whole(one, columns, feed) for one in inner]
    if isinstance(estimator, BaggingClassifier):
        parts = list(map(_seeing_only, parts, estimator.estimators_features_, strict=True))
    final = _final_of(member) if isinstance(estimator, StackingClassifier) else None
    return replace(member, parts=list(map(unpacked, parts)), final=final)


def members_of(ensemble: Member) -> list[Member]:
    """Split an unpacked ensemble into its members, one level deep, if its probabilities are their plain mean.

    Any other estimator is one member, and so is an ensemble inside an ensemble.
    """
    estimator = ensemble.estimator
    if isinstance(estimator, CalibratedClassifierCV):
        return [replace(fold, classes=ensemble.classes) for fold in ensemble.parts]
    is_plain_vote = isinstance(estimator, VotingClassifier) and len(set(weights_of(ensemble))) == 1
    if not (is_plain_vote or isinstance(estimator, Forest | BaggingClassifier)):
        return [ensemble]
    # scikit-learn fits the members on the classes' positions, and a bagged member may not have seen them all.
    return [replace(part, classes=[ensemble.classes[int(n)] for n in part.classes]) for part in ensemble.parts]


def weights_of(ensemble: Member) -> list[float]:
    """Return the weight of each of an ensemble's parts."""
    estimator = ensemble.estimator
    weights = getattr(estimator, "estimator_weights_", getattr(estimator, "_weights_not_none", None))
    return [1.0] * len(ensemble.parts) if weights is None else list(map(float, weights[: len(ensemble.parts)]))


def note_any_threshold(estimator: Any) -> None:
    """Say how a job can keep a classifier's decision threshold, which is no part of its probabilities."""
    for one in inside_wrappers(estimator):
        if isinstance(one, Pipeline):
            note_any_threshold(one.steps[-1][1])
        elif isinstance(one, WithThreshold):
            threshold = one.best_threshold_ if isinstance(one, TunedThresholdClassifierCV) else one.threshold
            log.warning(
                "The %s's threshold, %s, is not exported, since a job predicts the class of least expected cost. "
                "For a threshold t on a class's probability, give a miss of that class the cost (1 - t) / t, "
                "in `costs` under [credal].",
                type(one).__name__,
                threshold if isinstance(threshold, str) else f"{threshold:.4g}",
            )


def _final_of(stack: Member) -> Member:
    final = stack.estimator.final_estimator_
    width = sum(stack.estimator._n_feature_outs) + len(stack.columns) * stack.estimator.passthrough
    return unpacked(whole(final, list(map(Column, range(width))), stack.feed.then(stack.estimator.transform)))


def _seeing_only(member: Member, chosen: Sequence[int]) -> Member:
    feed = member.feed.then(lambda rows: rows[:, chosen])
    return replace(member, columns=[member.columns[number] for number in chosen], feed=feed)

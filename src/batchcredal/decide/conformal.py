"""Split conformal prediction: from the scores of calibration rows to thresholds, and from those to sets."""

import math
from collections.abc import Sequence
from dataclasses import dataclass, field
from typing import Literal

import numpy as np

from batchcredal.decide.conformal_scores import LabelScore, Score
from batchcredal.decide.grid import TICKS_IN_ONE, Indices, Mask, Ticks, exact


@dataclass(frozen=True)
class Thresholds:
    """Fitted conformal thresholds, as arrays with one value for each class.

    A single threshold that was fitted for all the classes together is repeated for each.
    """

    ticks: Ticks
    rows: Indices  # how many calibration rows the threshold was fitted on
    ranks: Indices  # the threshold's rank among those rows' scores, from 1 for the smallest; 0 if they are too few


@dataclass(frozen=True)
class ConformalMethod:
    """How probabilities become conformal sets. A class is in a row's set when its score reaches its threshold."""

    coverages: Sequence[float]  # one for each class
    per_class: bool
    empty: Literal["top", "keep", "accretive"]  # what becomes of an empty set
    score: Score = field(default_factory=LabelScore)

    @property
    def needs_every_score(self) -> bool:
        """Whether `fit` needs each calibration row's scores of all classes, and not only that of its true class."""
        return self.empty == "accretive"

    def fit(self, true_class_scores: Ticks, labels: Indices, every_score: Ticks) -> tuple[Ticks, Thresholds]:
        """Return the thresholds to use, and those that were fitted. They differ only under accretive completion."""
        fitted = fit_thresholds(true_class_scores, labels, self.coverages, self.per_class)
        return complete_accretively(every_score, fitted.ticks) if self.needs_every_score else fitted.ticks, fitted

    def sets(self, scores: Ticks, thresholds: Ticks, uncompleted: Ticks) -> tuple[Mask, Mask]:
        """Return each row's set, and whether none of its classes reached the `uncompleted` thresholds.

        The thresholds are [classes], or [rows, classes] where the rows have their own.
        """
        return conformal_sets(scores, thresholds, self.empty != "keep"), are_empty(scores >= uncompleted)


def conformal_rank(rows: int, coverage: float) -> int:
    """Return the rank of the calibration score that serves as the threshold, or 0 if there are too few rows.

    A new row scores below the r-th smallest of n exchangeable rows with probability at most r / (n + 1). The rank is
    the largest r for which that is at most 1 - coverage. A coverage that adapts may stray outside 0 to 1.
    """
    return min(rows, max(0, math.floor((1 - exact(coverage)) * (rows + 1))))


def rows_needed(coverage: float) -> int:
    """Return the fewest calibration rows from which a threshold can be fitted for this coverage."""
    return math.ceil(1 / (1 - exact(coverage))) - 1


def fit_thresholds(true_class_ticks: Ticks, labels: Indices, coverages: Sequence[float], per_class: bool) -> Thresholds:
    """Fit the thresholds from each calibration row's score for its true class, given a coverage for each class.

    Without `per_class`, one threshold is fitted on all the rows, for the first coverage. Where there are too few rows
    the threshold is 0, which puts the class in every set.
    """
    class_count = len(coverages)
    groups = [true_class_ticks[labels == k] for k in range(class_count)] if per_class else [true_class_ticks]
    ranks = [conformal_rank(len(group), coverage) for group, coverage in zip(groups, coverages, strict=False)]
    ticks = [np.partition(group, r - 1)[r - 1] if r else 0 for group, r in zip(groups, ranks, strict=True)]
    return Thresholds(
        ticks=np.resize(np.array(ticks, dtype=np.int32), class_count),
        rows=np.resize([len(group) for group in groups], class_count),
        ranks=np.resize(ranks, class_count),
    )


def complete_accretively(probabilities: Ticks, thresholds: Ticks) -> Ticks:
    """Lower thresholds until they sum to at most 1, at which point no set can be empty.

    Each step takes 1% of its starting value off the threshold that adds the fewest classes to the calibration rows'
    sets. A tie goes to the first class.
    """
    # A class's ladder is its threshold at 100%, 99%, ..., 0%. Adding 50 makes the division round to the nearest tick.
    ladders = (thresholds[:, None].astype(np.int64) * np.arange(100, -1, -1) + 50) // 100  # [classes, steps]
    rows_below = [
        np.searchsorted(np.sort(column), ladder) for column, ladder in zip(probabilities.T, ladders, strict=True)
    ]
    added = np.pad(-np.diff(rows_below).astype(float), [(0, 0), (0, 1)], constant_values=np.inf)
    added[thresholds == 0] = np.inf
    classes = np.arange(len(thresholds))
    steps = np.zeros(len(thresholds), dtype=np.intp)
    while ladders[classes, steps].sum() > TICKS_IN_ONE:
        steps[added[classes, steps].argmin()] += 1
    return np.asarray(ladders[classes, steps], dtype=np.int32)


def conformal_sets(probabilities: Ticks, thresholds: Ticks, fill_empty: bool) -> Mask:
    """Return each row's set, as [rows, classes]. `fill_empty` gives an empty set the most probable class."""
    sets = probabilities >= thresholds
    if fill_empty:
        rows = np.flatnonzero(are_empty(sets))
        sets[rows, probabilities[rows].argmax(axis=1)] = True
    return sets


def are_empty(sets: Mask) -> Mask:
    return np.asarray(~np.einsum("rk->r", sets))  # much quicker than any() along a short axis

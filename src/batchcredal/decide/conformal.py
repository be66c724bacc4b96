"""Split conformal prediction, with the score of LABEL: least ambiguous sets with bounded error levels.

LABEL is by Sadinle, Lei and Wasserman.
"""

import math
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import Literal

import numpy as np

from batchcredal.decide.grid import TICKS_IN_ONE, Indices, Mask, Ticks, exact


@dataclass(frozen=True)
class Thresholds:
    """One value for each class. An overall threshold is repeated."""

    ticks: Ticks
    rows: Indices  # the calibration rows behind the threshold
    ranks: Indices  # which of them, from the smallest; 0 where there are too few


def label_scores(probabilities: Ticks) -> Ticks:
    """LABEL's score of a class is its probability."""
    return probabilities


@dataclass(frozen=True)
class ConformalMethod:
    """How probabilities become conformal sets. A class is in a row's set when its score reaches its threshold.

    Another kind of conformal set needs only another `scores`, from [rows, classes] to the same shape, in which a
    higher value means that the class is more plausible.
    """

    coverages: Sequence[float]  # one for each class
    per_class: bool
    empty: Literal["top", "keep", "accretive"]  # what becomes of an empty set
    scores: Callable[[Ticks], Ticks] = label_scores

    @property
    def needs_every_score(self) -> bool:
        """Whether `fit` needs each calibration row's scores of all classes, and not only that of its true class."""
        return self.empty == "accretive"

    def fit(self, true_class_scores: Ticks, labels: Indices, every_score: Ticks) -> tuple[Ticks, Thresholds]:
        """The thresholds to use, and those that were fitted. They differ only under accretive completion."""
        fitted = fit_thresholds(true_class_scores, labels, self.coverages, self.per_class)
        return complete_accretively(every_score, fitted.ticks) if self.needs_every_score else fitted.ticks, fitted

    def sets(self, probabilities: Ticks, thresholds: Ticks, uncompleted: Ticks) -> tuple[Mask, Mask]:
        """Each row's set, and whether none of its classes reached the `uncompleted` thresholds."""
        scores = self.scores(probabilities)
        return conformal_sets(scores, thresholds, self.empty != "keep"), are_empty(scores >= uncompleted)


def conformal_rank(rows: int, coverage: float) -> int:
    """A new row scores below the r-th smallest of n exchangeable rows with probability at most r / (n + 1)."""
    return math.floor((1 - exact(coverage)) * (rows + 1))


def rows_needed(coverage: float) -> int:
    """The fewest calibration rows that give a threshold."""
    return math.ceil(1 / (1 - exact(coverage))) - 1


def fit_thresholds(true_class_ticks: Ticks, labels: Indices, coverages: Sequence[float], per_class: bool) -> Thresholds:
    """From the probability that each calibration row gave to its true class, and a coverage for each class."""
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
    """Lower thresholds until they sum to at most 1, when no set can be empty.

    Each step takes 1% of its starting value off the threshold that adds the fewest classes to the calibration rows'
    sets, the first such on a tie.
    """
    ladders = (thresholds[:, None].astype(np.int64) * np.arange(100, -1, -1) + 50) // 100  # [classes, steps]
    rows_below = [
        np.searchsorted(np.sort(column), ladder) for column, ladder in zip(probabilities.T, ladders, strict=True)
    ]
    added = np.pad(-np.diff(rows_below).astype(float), [(0, 0), (0, 1)], constant_values=np.inf)
    added[thresholds == 0] = np.inf
    classes, steps = np.arange(len(thresholds)), np.zeros(len(thresholds), dtype=np.intp)
    while ladders[classes, steps].sum() > TICKS_IN_ONE:
        steps[added[classes, steps].argmin()] += 1
    return np.asarray(ladders[classes, steps], dtype=np.int32)


def conformal_sets(probabilities: Ticks, thresholds: Ticks, fill_empty: bool) -> Mask:
    """Each row's set, as [rows, classes]. `fill_empty` gives an empty set the most probable class."""
    sets = probabilities >= thresholds
    if fill_empty:
        rows = np.flatnonzero(are_empty(sets))
        sets[rows, probabilities[rows].argmax(axis=1)] = True
    return sets


def are_empty(sets: Mask) -> Mask:
    return np.asarray(~np.einsum("rk->r", sets))  # much quicker than any() along a short axis

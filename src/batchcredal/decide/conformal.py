"""LABEL: least ambiguous sets with bounded error levels (Sadinle, Lei and Wasserman), by split conformal prediction."""

import math
from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np

from batchcredal.decide.grid import TICKS_IN_ONE, Indices, Mask, Ticks, exact


@dataclass(frozen=True)
class Thresholds:
    """One value for each class. An overall threshold is repeated."""

    ticks: Ticks
    rows: Indices  # the calibration rows behind the threshold
    ranks: Indices  # which of them, from the smallest; 0 where there are too few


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
    """[rows, classes]"""
    sets = probabilities >= thresholds
    if fill_empty:
        rows = np.flatnonzero(are_empty(sets))
        sets[rows, probabilities[rows].argmax(axis=1)] = True
    return sets


def are_empty(sets: Mask) -> Mask:
    return np.asarray(~np.einsum("rk->r", sets))  # much quicker than any() along a short axis

"""LABEL: least ambiguous sets with bounded error levels (Sadinle, Lei and Wasserman), by split conformal prediction."""

import math
from dataclasses import dataclass

import numpy as np

from batchcredal.decide.grid import Indices, Mask, Ticks, exact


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


def fit_thresholds(
    true_class_ticks: Ticks, labels: Indices, class_count: int, coverage: float, per_class: bool
) -> Thresholds:
    """From the probability that each calibration row gave to its true class."""
    groups = [true_class_ticks[labels == k] for k in range(class_count)] if per_class else [true_class_ticks]
    ranks = [conformal_rank(len(group), coverage) for group in groups]
    ticks = [np.partition(group, r - 1)[r - 1] if r else 0 for group, r in zip(groups, ranks, strict=True)]
    return Thresholds(
        ticks=np.resize(np.array(ticks, dtype=np.int32), class_count),
        rows=np.resize([len(group) for group in groups], class_count),
        ranks=np.resize(ranks, class_count),
    )


def conformal_sets(probabilities: Ticks, thresholds: Ticks, fill_empty: bool) -> tuple[Mask, Mask]:
    """The sets, [rows, classes], and which rows the thresholds left empty."""
    sets = probabilities >= thresholds
    was_empty: Mask = ~np.einsum("rk->r", sets)
    if fill_empty:
        rows = np.flatnonzero(was_empty)
        sets[rows, probabilities[rows].argmax(axis=1)] = True
    return sets, was_empty

"""The reference points that need no iteration."""

import numpy as np

from batchcredal.decide.grid import Floats, to_ticks

KL_FLOOR = 1e-10


def mean(points: Floats, weights: Floats) -> Floats:
    return np.asarray(np.einsum("srk,sr->rk", points, weights))


def geometric_mean(points: Floats, weights: Floats) -> Floats:
    unscaled = np.exp(mean(np.log(np.maximum(points, KL_FLOOR)), weights))
    return np.asarray(unscaled / unscaled.sum(axis=1, keepdims=True))


def top_classes(points: Floats, weights: Floats) -> Floats:
    """Uniform over the classes with the highest mean."""
    ticks = to_ticks(mean(points, weights))
    is_top = ticks == ticks.max(axis=1, keepdims=True)
    return np.asarray(is_top / is_top.sum(axis=1, keepdims=True))


def common_quantile(points: Floats, weights: Floats, member_count: int) -> Floats:
    """The l1 point: the same quantile of every class, where they sum to 1. Medians need not (Proposition 2)."""
    slots, row_count, class_count = points.shape
    counts = np.rint(weights.T * member_count).astype(np.intp)
    by_class = np.ascontiguousarray(points.transpose(2, 1, 0)).reshape(class_count, row_count * slots)
    ranked = by_class.take(np.repeat(np.arange(counts.size), counts.ravel()), axis=1)
    ranked = ranked.reshape(class_count, row_count, member_count)
    ranked.sort(axis=2)
    sums, rows = ranked.sum(axis=0), np.arange(row_count)
    above = np.minimum((sums <= 1).sum(axis=1), member_count - 1)
    below = np.maximum(above - 1, 0)
    span = np.maximum(sums[rows, above] - sums[rows, below], np.finfo(float).tiny)
    share = np.clip(1 - sums[rows, below], 0, span) / span
    return np.asarray((ranked[:, rows, below] * (1 - share) + ranked[:, rows, above] * share).T)

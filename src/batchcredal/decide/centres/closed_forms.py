"""The reference points that need no iteration."""

import numpy as np

from batchcredal.decide.grid import Floats, to_ticks

KL_FLOOR = 1e-10  # members' probabilities are raised to this under the KL divergence, so that their logs are finite


def mean(points: Floats, weights: Floats) -> Floats:
    return np.asarray(np.einsum("srk,sr->rk", points, weights))


def geometric_mean(points: Floats, weights: Floats) -> Floats:
    """Return the members' normalised geometric mean, which is the reference point under the KL divergence."""
    unscaled = np.exp(mean(np.log(np.maximum(points, KL_FLOOR)), weights))
    return np.asarray(unscaled / unscaled.sum(axis=1, keepdims=True))


def top_classes(points: Floats, weights: Floats) -> Floats:
    """Return the inner product's reference point, which is uniform over the classes with the highest mean."""
    ticks = to_ticks(mean(points, weights))
    is_top = ticks == ticks.max(axis=1, keepdims=True)
    return np.asarray(is_top / is_top.sum(axis=1, keepdims=True))


def common_quantile(points: Floats, weights: Floats, member_count: int) -> Floats:
    """Return the reference point under l1: the same quantile of every class, chosen so that they sum to 1.

    The classes' medians would not do, because they need not sum to 1 (Proposition 2).
    """
    slots, row_count, class_count = points.shape
    counts = np.rint(weights.T * member_count).astype(np.intp)
    by_class = np.ascontiguousarray(points.transpose(2, 1, 0)).reshape(class_count, row_count * slots)
    ranked = by_class.take(np.repeat(np.arange(counts.size), counts.ravel()), axis=1)
    ranked = ranked.reshape(class_count, row_count, member_count)
    ranked.sort(axis=2)
    sums = ranked.sum(axis=0)
    rows = np.arange(row_count)
    above = np.minimum((sums <= 1).sum(axis=1), member_count - 1)
    below = np.maximum(above - 1, 0)
    span = np.maximum(sums[rows, above] - sums[rows, below], np.finfo(float).tiny)
    share = np.clip(1 - sums[rows, below], 0, span) / span
    return np.asarray((ranked[:, rows, below] * (1 - share) + ranked[:, rows, above] * share).T)

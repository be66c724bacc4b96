"""Made-up rows that try a forest where a conversion is most likely to be wrong."""

from collections.abc import Sequence

import numpy as np
from numpy.typing import NDArray

from batchcredal.export.forest import Tree, float32_thresholds

Rows = NDArray[np.float32]

_PROBED_SPLITS = 5000
_MOST_PROBE_VALUES = 2**22
_UP, _DOWN = np.float32(np.inf), np.float32(-np.inf)


def split_probes(trees: Sequence[Tree], feature_count: int, nullable: bool, rng: np.random.Generator) -> Rows:
    """For splits of every tree: rows that reach the split, and lie on, beside and missing at its threshold."""
    splits_per_tree = max(1, min(_PROBED_SPLITS, _MOST_PROBE_VALUES // feature_count) // len(trees))
    rows = scattered_probes(trees, feature_count, splits_per_tree * len(trees), False, rng)
    probes = [scattered_probes(trees, feature_count, 256, nullable, rng)]
    for tree, own_rows in zip(trees, np.split(rows, len(trees)), strict=True):
        thresholds = float32_thresholds(tree)
        splits = rng.permutation(np.flatnonzero(tree.children_left >= 0))[:splits_per_tree]
        reaching = _steer_to(tree, splits, own_rows[: len(splits)])
        on = thresholds[splits]
        for values in (on, np.nextafter(on, _UP), np.nextafter(on, _DOWN), np.full_like(on, np.nan)):
            probes.append(reaching.copy())
            probes[-1][np.arange(len(splits)), tree.feature[splits]] = values
    stacked = np.concatenate(probes)
    stacked[np.isinf(stacked)] = np.nan  # an infinite threshold parts missing values from all others
    return stacked if nullable else stacked[~np.isnan(stacked).any(axis=1)]


def scattered_probes(
    trees: Sequence[Tree], feature_count: int, count: int, nullable: bool, rng: np.random.Generator
) -> Rows:
    """Rows drawn from the model alone, each value just above some threshold of its feature."""
    features = np.concatenate([tree.feature for tree in trees])
    thresholds = np.nextafter(np.concatenate([float32_thresholds(tree) for tree in trees]), _UP)
    features[~np.isfinite(thresholds)] = -1
    order = np.argsort(features, kind="stable")
    starts = np.searchsorted(features[order], np.arange(feature_count + 1))
    rows = rng.random((count, feature_count), dtype=np.float32)
    for feature in np.flatnonzero(np.diff(starts)):
        rows[:, feature] = thresholds[rng.choice(order[starts[feature] : starts[feature + 1]], count)]
    if nullable:
        rows[rng.random(rows.shape) < np.linspace(-0.5, 1, count)[:, None]] = np.nan
    return rows


def _steer_to(tree: Tree, targets: NDArray[np.intp], rows: Rows) -> Rows:
    """Move each row, as little as it takes, onto the path from the root to its target node."""
    thresholds = float32_thresholds(tree)
    splits = np.flatnonzero(tree.children_left >= 0)
    parents = np.zeros(tree.node_count, dtype=np.intp)
    parents[tree.children_left[splits]] = parents[tree.children_right[splits]] = splits
    nodes = targets
    while len(climbing := np.flatnonzero(nodes)):
        above = parents[nodes[climbing]]
        cells, limits = (climbing, tree.feature[above]), thresholds[above]
        went_left = tree.children_left[above] == nodes[climbing]
        rows[cells] = np.where(
            went_left, np.minimum(rows[cells], limits), np.maximum(rows[cells], np.nextafter(limits, _UP))
        )
        nodes = parents[nodes]
    return rows

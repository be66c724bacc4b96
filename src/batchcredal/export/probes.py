"""Probes: made-up rows that test a model where its conversion is most likely to be wrong."""

from collections.abc import Sequence

import numpy as np

from batchcredal.decide.grid import Floats, Indices, Mask
from batchcredal.export.graphs.trees import Tree
from batchcredal.model.manifest import Feature

# The most splits that are probed, over all trees.
_PROBED_SPLITS = 5000
# A wide model gets fewer probes, so that one matrix of them holds at most this many values (32 MB).
_MOST_PROBE_VALUES = 2**22
# The most values, and the most rows, that are stored in the manifest.
_STORED_VALUES = 20_000
_MOST_STORED = 12
# The most random rows that the parity check tries.
_SCATTERED = 500


def stored_count(width: int) -> int:
    """Return how many probes to store in the manifest, for rows of `width` values."""
    return min(_MOST_STORED, max(1, _STORED_VALUES // width))


def scattered_count(width: int) -> int:
    """Return how many random probes to check without storing them, for rows of `width` values."""
    return min(_SCATTERED, max(1, _MOST_PROBE_VALUES // width))


def scattered(features: Sequence[Feature], sample: Floats, count: int, rng: np.random.Generator) -> Floats:
    """Make random rows that are spread like the sample, but never copied from it.

    A category takes its known values and, if the model accepts one, an unknown value.
    """
    known = np.ma.masked_invalid(sample)
    centres = known.mean(axis=0).filled(0)
    spreads = known.std(axis=0).filled(0)
    # Probes are stored in the manifest, and the mean of a few rows would reveal the user's data. So the centre is
    # rounded, and the fewer the rows, the more coarsely.
    spreads = np.maximum(spreads, np.abs(centres) / np.maximum(known.count(axis=0), 1))
    spreads = 2.0 ** np.ceil(np.log2(np.where(spreads > 0, spreads, 1)))
    rows = spreads * (np.round(centres / spreads) + rng.normal(size=(count, sample.shape[1])))
    for slot, feature in enumerate(features):
        if feature.type == "category":
            known_count = len(feature.categories)
            codes = [*rng.permutation(known_count), *[known_count + 1] * feature.takes_unknown]
            rows[:, slot] = rng.permutation(np.resize(codes[::-1], count))
    return np.asarray(rows)


def with_missing(features: Sequence[Feature], rows: Floats, rng: np.random.Generator) -> Floats:
    """Make random values of the nullable features missing: none in the first rows, rising to all in the last."""
    chosen = rng.random(rows.shape) < np.linspace(-0.5, 1, len(rows))[:, None]
    sizes = [feature.size for feature in features]
    marks = np.repeat([len(f.categories) if f.type == "category" else np.nan for f in features], sizes)
    return np.where(chosen & np.repeat([feature.nullable for feature in features], sizes), marks, rows)


def without_new_negatives(rows: Floats, sample: Floats, slots: Mask) -> Floats:
    """Mirror the negative values in those `slots` where the sample has none, since a logarithm may follow."""
    return np.where(slots & ~(sample < 0).any(axis=0), np.abs(rows), rows)


def at_splits(trees: Sequence[Tree], width: int, rng: np.random.Generator) -> Floats:
    """Make rows that test the thresholds of a random selection of the trees' splits.

    Each split gets four rows that reach it. Their values are at the threshold, just above it, just below it, and
    missing.
    """
    budget = max(1, min(_PROBED_SPLITS, _MOST_PROBE_VALUES // width))
    probed = [trees[number] for number in rng.permutation(len(trees))[:budget]]
    each = budget // len(probed)
    probes = []
    for tree, rows in zip(
        probed, np.split(_above_thresholds(probed, width, each * len(probed), rng), len(probed)), strict=True
    ):
        splits = rng.permutation(np.flatnonzero(~tree.is_leaf))[:each]
        reaching = _steer_to(tree, splits, rows[: len(splits)])
        on = tree.threshold[splits]
        for values in (on, np.nextafter(on, np.inf), np.nextafter(on, -np.inf), np.full_like(on, np.nan)):
            probes.append(reaching.copy())
            probes[-1][np.arange(len(splits)), tree.feature[splits]] = values
    stacked = np.concatenate(probes)
    # A threshold this large only separates missing values from all others.
    stacked[np.abs(stacked) > 1e38] = np.nan
    # LightGBM treats values this small as zero in a dense matrix, but not in a sparse one.
    stacked[np.abs(stacked) < 1e-30] = 0
    return stacked


def _above_thresholds(trees: Sequence[Tree], width: int, count: int, rng: np.random.Generator) -> Floats:
    """Make random rows in which each feature that has splits is just above one of its thresholds."""
    features = np.concatenate([np.where(tree.is_leaf, -1, tree.feature) for tree in trees])
    thresholds = np.concatenate([np.nextafter(tree.threshold, np.inf) for tree in trees])
    order = np.argsort(features, kind="stable")
    starts = np.searchsorted(features[order], np.arange(width + 1))
    rows = rng.random((count, width))
    for feature in np.flatnonzero(np.diff(starts)):
        rows[:, feature] = thresholds[rng.choice(order[starts[feature] : starts[feature + 1]], count)]
    return rows


def _steer_to(tree: Tree, targets: Indices, rows: Floats) -> Floats:
    """Move each row, as little as it takes, onto the path from the root to its target node."""
    splits = np.flatnonzero(~tree.is_leaf)
    parents = np.zeros(len(tree.left), dtype=np.intp)
    parents[tree.left[splits]] = parents[tree.right[splits]] = splits
    nodes = targets
    while len(climbing := np.flatnonzero(nodes)):
        above = parents[nodes[climbing]]
        cells = (climbing, tree.feature[above])
        limits = tree.threshold[above]
        went_left = tree.left[above] == nodes[climbing]
        rows[cells] = np.where(
            went_left, np.minimum(rows[cells], limits), np.maximum(rows[cells], np.nextafter(limits, np.inf))
        )
        nodes = parents[nodes]
    return rows

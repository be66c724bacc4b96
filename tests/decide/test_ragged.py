"""The compiled loops over rows of unequal length, against numpy on one row at a time."""

from itertools import pairwise

import numpy as np
import pytest

from batchcredal.decide.ragged import extremes, means_and_distances, ranks

# Every length around the edges of a vector, in an order that puts short rows after long ones.
LENGTHS = np.random.default_rng(0).permutation([*range(1, 36), 63, 64, 65, 1000])
OFFSETS = np.concatenate([[0], LENGTHS.cumsum()])
ROWS = [slice(*ends) for ends in pairwise(OFFSETS)]
MEMBERS = 10_000


@pytest.fixture
def counts():
    rng = np.random.default_rng(1)
    return np.concatenate([rng.multinomial(MEMBERS - n, [1 / n] * n) + 1 for n in LENGTHS]).astype(np.int32)


@pytest.mark.parametrize(("kind", "highest"), [(np.int32, 3), (np.int32, 2 * 10**7), (np.int64, 2**40)])
def test_ranks_are_those_of_a_stable_sort(counts, kind, highest):
    values = np.random.default_rng(2).integers(highest, size=len(counts), dtype=kind)
    order, lower = ranks(OFFSETS, values, counts)
    for row in ROWS:
        assert order[row].tolist() == (row.start + values[row].argsort(kind="stable")).tolist()
        assert lower[row].tolist() == [counts[row][values[row] < own].sum() for own in values[order[row]]]


@pytest.mark.parametrize("class_count", [2, 7, 40])
def test_means_and_distances_treat_corners_like_any_distribution(counts, class_count):
    rng = np.random.default_rng(3)
    table = np.concatenate([np.eye(class_count), rng.dirichlet(np.ones(class_count), class_count)])
    corner_class = np.concatenate([np.arange(class_count), np.full(class_count, -1)]).astype(np.int32)
    ids = rng.integers(len(table), size=len(counts), dtype=np.int32)
    means, distances = means_and_distances(OFFSETS, ids, counts, table, corner_class)
    for mean, row in zip(means, ROWS, strict=True):
        np.testing.assert_allclose(mean, np.average(table[ids[row]], axis=0, weights=counts[row]), atol=1e-13)
        np.testing.assert_allclose(distances[row], np.square(table[ids[row]] - mean).sum(axis=1), atol=1e-13)


def test_extremes_are_each_columns_least_and_greatest():
    rng = np.random.default_rng(4)
    table = rng.random((500, 19))
    ids = rng.integers(len(table), size=OFFSETS[-1], dtype=np.int32)
    least, greatest = extremes(OFFSETS, ids, table)
    assert least.tolist() == [table[ids[row]].min(axis=0).tolist() for row in ROWS]
    assert greatest.tolist() == [table[ids[row]].max(axis=0).tolist() for row in ROWS]

"""Orders each row's members by their distance from the reference point, and keeps the nearest (equation 6)."""

import math
from dataclasses import dataclass
from functools import reduce

import numpy as np
from numpy.typing import NDArray

from batchcredal.decide.distances import locate
from batchcredal.decide.grid import Floats, Indices, Ticks, exact, to_ticks
from batchcredal.decide.members import BLOCK_VALUES, Members

# Along an axis this short, numpy sums more slowly than it adds whole columns.
_FEW_CLASSES = 8


@dataclass(frozen=True)
class Ranking:
    """Each row's members, nearest first. One ranking serves every discard."""

    members: Members
    nearer: NDArray[np.int64]  # [entries], how many of the row's members are strictly nearer
    reference: Floats  # [rows, classes]

    def keep(self, count: int) -> Members:
        """Return each row's nearest `count` members, and all that tie with the last of them."""
        return self.members.where(self.nearer < count)

    def of_rows(self, rows: Indices) -> "Ranking":
        chosen, entries = self.members.of_rows(rows)
        return Ranking(chosen, self.nearer[entries], self.reference[rows])


def kept_count(member_count: int, discard: float) -> int:
    return max(1, member_count - math.floor(exact(discard) * member_count))


def rank_members(members: Members, distance: str) -> Ranking:
    order, nearer = _rank(members, _squared_distances_to_mean(members))
    by_mean = members.reordered(order)
    if distance == "sqeuclidean":
        return Ranking(by_mean, nearer, members.mean)
    reference, distances = locate(members, distance)
    # Among equally distant members, those nearer the mean come first.
    order, nearer = _rank(by_mean, distances[order].astype(np.int64) * members.member_count + nearer)
    return Ranking(by_mean.reordered(order), nearer, reference)


def _rank(members: Members, distances: Ticks | NDArray[np.int64]) -> tuple[Indices, NDArray[np.int64]]:
    """Return the order that sorts the entries by row and distance, and a count for each entry in that order.

    The count is the number of members of the entry's row that are strictly nearer.
    """
    slot_bits = int(members.lengths.max() - 1).bit_length()
    if (members.row_count * (int(distances.max()) + 1)) << slot_bits >= 2**63:
        # The keys below would overflow, so the distances are replaced by their ranks.
        distances = np.unique(distances, return_inverse=True)[1]
    # Sorting values is several times quicker than argsort. So each key packs an entry's row, its distance and, in the
    # lowest bits, its position in the row, from which the order is read back.
    starts = np.repeat(members.offsets[:-1], members.lengths)
    keys = members.rows * (int(distances.max()) + 1)
    keys += distances
    keys <<= slot_bits
    keys += np.arange(len(keys))
    keys -= starts
    keys.sort()
    order = keys & ((1 << slot_bits) - 1)
    order += starts
    keys >>= slot_bits
    counts = members.counts.take(order)
    before = np.cumsum(counts, dtype=np.int64)
    before -= counts
    before[1:] *= keys[1:] != keys[:-1]  # with the next line, gives tied entries the count of the first of them
    np.maximum.accumulate(before, out=before)
    before -= members.rows * members.member_count
    return order, before


def _squared_distances_to_mean(members: Members) -> Ticks:
    """Return each entry's squared Euclidean distance from its row's mean (equation 13).

    For a corner that is 1 - 2 m[k] + |m|², which costs one look-up rather than a sum over the classes.
    """
    table = members.distributions
    mean = members.mean
    is_corner = table.is_corner.take(members.ids)
    corners = np.flatnonzero(is_corner)
    if 2 * len(corners) < len(is_corner):  # Leaving out so few would cost more than it saves.
        distances = _summed_over_classes(members, mean)
    else:
        distances = np.empty(len(is_corner))
        if len(corners) < len(is_corner):
            distances[~is_corner] = _summed_over_classes(members.where(~is_corner), mean)
    rows = members.rows.take(corners)
    at_own_class = mean.take(rows * table.class_count + table.corner_class.take(members.ids.take(corners)))
    distances[corners] = 1 - 2 * at_own_class + np.einsum("rk,rk->r", mean, mean).take(rows)
    return to_ticks(distances)


def _summed_over_classes(members: Members, points: Floats) -> Floats:
    """Return each entry's squared distance from its row's point, working on a few rows at a time."""
    table = members.distributions
    distances = np.empty(len(members.ids))
    step = max(1, BLOCK_VALUES // 4 * members.row_count // (len(members.ids) * table.class_count))
    for start in range(0, members.row_count, step):
        rows = slice(start, start + step)
        entries = slice(members.offsets[start], members.offsets[min(start + step, members.row_count)])
        gaps = table.probabilities.take(members.ids[entries], axis=0)
        gaps -= points[rows].repeat(members.lengths[rows], axis=0)
        if table.class_count <= _FEW_CLASSES:
            distances[entries] = reduce(np.add, np.square(gaps, out=gaps).T)
        else:
            np.einsum("ek,ek->e", gaps, gaps, out=distances[entries])
    return distances

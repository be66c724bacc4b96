"""Orders each row's members by their distance from the reference point, and keeps the nearest (equation 6)."""

import math
from dataclasses import dataclass

import numpy as np
from numpy.typing import NDArray

from batchcredal.decide.distances import locate
from batchcredal.decide.grid import Floats, Indices, exact, to_ticks
from batchcredal.decide.members import Members
from batchcredal.decide.ragged import ranks


@dataclass(frozen=True)
class Ranking:
    """Each row's members, nearest first. One ranking serves every discard."""

    members: Members
    nearer: NDArray[np.int32]  # [entries], how many of the row's members are strictly nearer
    reference: Floats  # [rows, classes]

    def keep(self, count: int) -> Members:
        """Return each row's nearest `count` members, and all that tie with the last of them."""
        return self.members.where(self.nearer < count)

    def of_rows(self, rows: Indices) -> Ranking:
        chosen, entries = self.members.of_rows(rows)
        return Ranking(chosen, self.nearer[entries], self.reference[rows])


def kept_count(member_count: int, discard: float) -> int:
    return max(1, member_count - math.floor(exact(discard) * member_count))


def rank_members(members: Members, distance: str) -> Ranking:
    order, nearer = ranks(members.offsets, to_ticks(members.squared_distances), members.counts)
    by_mean = members.reordered(order)
    if distance == "sqeuclidean":
        return Ranking(by_mean, nearer, members.mean)
    reference, distances = locate(members, distance)
    # Among equally distant members, those nearer the mean come first.
    keys = distances[order].astype(np.int64) * members.member_count + nearer
    order, nearer = ranks(members.offsets, keys, by_mean.counts)
    return Ranking(by_mean.reordered(order), nearer, reference)

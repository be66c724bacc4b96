"""Array steps on rows of unequal length, which numpy lacks. Each is one small compiled loop.

Row r has the entries `offsets[r]:offsets[r + 1]`. An entry's id is a row of a `table`, and its count says how many
members it stands for. Indices are unsigned in the inner loops, which spares numba's test for a negative one.
"""

from typing import Any

import numpy as np
from numpy.typing import NDArray

from batchcredal.decide.grid import Floats, Indices
from batchcredal.loops.calling import compiled

Integers = NDArray[np.int32]

_LANES = 16  # The processor compares this many values in one or two instructions.
_RIVALS_AT_ONCE = 8


def means_and_distances(
    offsets: Indices, ids: Integers, counts: Integers, table: Floats, corner_class: Integers
) -> tuple[Floats, Floats]:
    """Return each row's weighted mean, and each entry's squared Euclidean distance from that.

    `corner_class` gives, for each row of `table`, the one column that holds 1 if the rest hold 0, and otherwise -1.
    """
    means, distances = np.zeros((len(offsets) - 1, table.shape[1])), np.empty(len(ids))
    shares = counts / counts[: offsets[1]].sum()
    _means_and_distances(offsets, ids, shares, table, corner_class, means, distances)
    return means, distances


@compiled
def _means_and_distances(
    offsets: Any, ids: Any, shares: Any, table: Any, corner_class: Any, means: Any, distances: Any
) -> None:
    """Both sums are in one loop so that a row's distributions are fetched from memory once."""
    for row in range(len(means)):
        mean = means[row]
        for entry in _entries(offsets, row):
            own, corner, share = table[np.uint32(ids[entry])], corner_class[np.uint32(ids[entry])], shares[entry]
            if corner >= 0:
                mean[corner] += share
            else:
                for column in range(len(mean)):
                    mean[column] += own[column] * share
        squared_norm = 0.0
        for value in mean:
            squared_norm += value * value
        for entry in _entries(offsets, row):
            own, corner = table[np.uint32(ids[entry])], corner_class[np.uint32(ids[entry])]
            if corner >= 0:
                distances[entry] = 1 - 2 * mean[corner] + squared_norm
            else:
                total = 0.0
                for column in range(len(mean)):
                    total += (own[column] - mean[column]) * (own[column] - mean[column])
                distances[entry] = total


def ranks(offsets: Indices, values: NDArray[np.signedinteger], counts: Integers) -> tuple[Indices, Integers]:
    """Return the stable order that sorts each row by its `values`, and a total for each entry in that order.

    The total adds up the counts of the row's entries that have a lower value. A row's counts must sum to below 2^16.
    """
    order, lower = np.empty(len(values), dtype=np.intp), np.empty(len(values), dtype=np.int32)
    room = int(np.diff(offsets).max()) + _LANES
    weights, below, ties = np.zeros((3, room), np.uint32)
    _ranks(offsets, values, counts, np.zeros(room, values.dtype), weights, below, ties, order, lower)
    return order, lower


@compiled
def _ranks(
    offsets: Any, values: Any, counts: Any, own: Any, weights: Any, below: Any, ties: Any, order: Any, lower: Any
) -> None:
    """Compare every pair of a row's entries. That has no branch to mispredict, so it is quicker than sorting.

    `own`, `weights`, `below` and `ties` hold one row, padded to whole vectors. A weight has an entry's count above bit
    16 and a 1 below it. So the sum of the lower entries' weights gives both their total and the entry's place.
    """
    for row in range(len(offsets) - 1):
        first, length = np.uint64(offsets[row]), np.uint64(offsets[row + 1] - offsets[row])
        padded = np.uint64((offsets[row + 1] - offsets[row] + _LANES - 1) // _LANES * _LANES)
        for slot in range(padded):
            weights[slot] = below[slot] = ties[slot] = 0
        for slot in range(length):
            own[slot] = values[first + slot]
            weights[slot] = counts[first + slot] << 16 | 1
        for rivals in range(np.uint64(0), length, np.uint64(_RIVALS_AT_ONCE)):
            for slot in range(padded):
                total = below[slot]
                for rival in range(np.uint64(_RIVALS_AT_ONCE)):
                    total = np.uint32(total + weights[rivals + rival] * (own[rivals + rival] < own[slot]))
                below[slot] = total
        for slot in range(length):
            place = np.uint64(below[slot] & 0xFFFF)
            order[first + place + ties[place]] = first + slot
            lower[first + place + ties[place]] = below[slot] >> 16
            ties[place] += 1


def extremes(offsets: Indices, ids: Integers, table: Floats) -> tuple[Floats, Floats]:
    """Return each column's least and greatest value over each row's entries. No row may be empty."""
    least = table.take(ids.take(offsets[:-1]), axis=0)
    greatest = least.copy()
    _extremes(offsets, ids, table, least, greatest)
    return least, greatest


@compiled
def _extremes(offsets: Any, ids: Any, table: Any, least: Any, greatest: Any) -> None:
    for row in range(len(least)):
        for entry in _entries(offsets, row):
            own = table[np.uint32(ids[entry])]
            for column in range(len(own)):
                least[row, column] = min(least[row, column], own[column])
                greatest[row, column] = max(greatest[row, column], own[column])


def _entries(offsets: Any, row: int) -> range:
    return range(np.uint64(offsets[row]), np.uint64(offsets[row + 1]))

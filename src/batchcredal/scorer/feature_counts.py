"""Counting a sample of rows into bins for each feature, so that they can be compared with the calibration rows."""

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np
from numpy.typing import NDArray

from batchcredal.decide.grid import Indices
from batchcredal.hashing import short_hash
from batchcredal.model.features import BoundRows
from batchcredal.model.graph import Matrix
from batchcredal.model.manifest import Feature

Counts = NDArray[np.int64]  # [slots, bins]. A *slot* is one number of the model's input.
NO_COUNTS: Counts = np.zeros((1, 1), dtype=np.int64)  # Adding any counts to it gives those counts.

VALUE_BINS = 32  # The two bins after these count NULLs, and categories that the model has not seen.
NULL_BIN = VALUE_BINS
UNSEEN_BIN = VALUE_BINS + 1
MOST_SLOTS = 16  # how many elements of a list column are watched, evenly spaced

# Every one of a table's first rows is sampled: up to this many, and fewer if they would have more values than this.
_MOST_FIRST_ROWS = 2**13
_LEAST_FIRST_ROWS = 2**8
_MOST_FIRST_VALUES = 2**21
# 2^64 divided by the golden ratio. Its multiples are spread evenly, and follow no period that a table could have.
_GOLDEN = np.uint64(0x9E3779B97F4A7C15)


@dataclass(frozen=True)
class Sample:
    """Some rows' values in the watched slots, [rows, slots], and how many rows of the table each stands for."""

    values: Matrix
    weights: Indices


class FeatureSampler:
    """Picks rows by their position in the table, so that the sample does not depend on chunks, threads or retries.

    A table's length is not always known in advance. So all of its first rows are picked, and from there the share that
    is picked halves, and the weight doubles, each time that the position doubles.
    """

    def __init__(self, features: Sequence[Feature]) -> None:
        self.features = list[Feature]()  # the feature of each watched slot
        self.elements = list[int]()  # the slot's position within its feature
        self._slots = []
        start = 0
        for feature in features:
            for element in np.linspace(0, feature.size - 1, min(feature.size, MOST_SLOTS)).round().astype(int):
                self.features.append(feature)
                self.elements.append(int(element))
                self._slots.append(start + element)
            start += feature.size
        first_rows = min(_MOST_FIRST_ROWS, max(_LEAST_FIRST_ROWS, _MOST_FIRST_VALUES // len(self._slots)))
        self._first_bits = first_rows.bit_length() - 1

    def sample(self, bound: BoundRows, first_row: int) -> Sample:
        positions = bound.accepted + first_row
        halvings = np.maximum(np.frexp(positions)[1] - self._first_bits, 0).astype(np.uint64)
        picked = np.flatnonzero(positions.astype(np.uint64) * _GOLDEN <= ~np.uint64(0) >> halvings)
        return Sample(bound.matrix.T[np.ix_(self._slots, picked)].T, 1 << halvings[picked].astype(np.intp))

    def effective_rows(self, weight: int) -> int:
        """Return the size of a plain random sample that is no more precise than one with this total weight."""
        return min(weight, 2**self._first_bits)


class FeatureBins:
    """The bins of each watched slot, which are chosen from the calibration rows, and those rows' own counts.

    A number's bins lie between its `edges`, each of which belongs to the bin below it. A categorical feature has a bin
    for each of its `commonest` categories, and one more for all the others that the model knows.
    """

    def __init__(self, sampler: FeatureSampler, calibration: Sequence[Sample]) -> None:
        self.sampler = sampler
        self.edges: dict[int, NDArray[np.floating]] = {}
        self.commonest: dict[int, Indices] = {}
        self._bin_of_code: dict[int, Indices] = {}
        whole = Sample(
            np.concatenate([own.values for own in calibration]), np.concatenate([own.weights for own in calibration])
        )
        for slot, feature in enumerate(sampler.features):
            values = whole.values[:, slot]
            if feature.type == "category":
                count = len(feature.categories)
                rows = np.bincount(values.clip(max=count).astype(np.intp), whole.weights, minlength=count)[:count]
                self.commonest[slot] = np.argsort(-rows, kind="stable")[: VALUE_BINS - 1]
                self._bin_of_code[slot] = np.array([VALUE_BINS - 1] * count + [NULL_BIN, UNSEEN_BIN])
                self._bin_of_code[slot][self.commonest[slot]] = np.arange(len(self.commonest[slot]))
            elif len(known := np.sort(values[~np.isnan(values)]).astype(np.float32)):
                quantiles = known[np.linspace(0, len(known) - 1, VALUE_BINS - 2).astype(np.intp)]
                # The first edge parts the values that are lower than any calibration row's.
                self.edges[slot] = np.unique([np.nextafter(known[0], -np.inf), *quantiles])
            else:
                self.edges[slot] = np.empty(0, dtype=np.float32)
        self.calibration_counts = self.count(whole)

    @property
    def checksum(self) -> str:
        """Identifies the bins. They can change with the order of the calibration rows, if those are many."""
        return short_hash([own.tolist() for own in [*self.edges.values(), *self.commonest.values()]])

    def count(self, sample: Sample) -> Counts:
        counts = np.zeros((len(self.sampler.features), UNSEEN_BIN + 1), dtype=np.int64)
        for slot, values in enumerate(sample.values.T):
            if slot in self.edges:
                # Rounding to float32 makes a value the same in a FLOAT and in a DOUBLE column.
                bins = np.searchsorted(self.edges[slot], values.astype(np.float32))
                bins[np.isnan(values)] = NULL_BIN
            else:
                # Hashed categories have codes beyond the one for an unknown category, and count as that.
                bins = self._bin_of_code[slot].take(values.astype(np.intp), mode="clip")
            counts[slot] = np.bincount(bins, sample.weights, minlength=UNSEEN_BIN + 1)
        return counts

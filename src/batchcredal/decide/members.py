"""The members' distributions for each row, stored so that members that agree are held once, with a count."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from functools import cached_property

import numpy as np
from numpy.typing import NDArray

from batchcredal.decide.grid import Floats, Indices, Mask, Ticks, to_ticks
from batchcredal.decide.ragged import means_and_distances

Ids = NDArray[np.integer]  # rows of a `Distributions`, in as narrow a type as holds them

# Dense work is done on this many numbers at a time, which keeps it in the processor's cache.
BLOCK_VALUES = 2**18


class Distributions:
    """A table of every distribution that a member can give, such as a forest's distinct leaves."""

    def __init__(self, probabilities: Floats) -> None:
        self.probabilities = np.ascontiguousarray(probabilities)  # [distributions, classes]

    @property
    def class_count(self) -> int:
        return int(self.probabilities.shape[1])

    @cached_property
    def ticks(self) -> Ticks:
        return to_ticks(self.probabilities)

    @cached_property
    def corner_class(self) -> NDArray[np.int32]:
        """The class of which each distribution is certain, as a pure leaf is, or -1 if it is no such corner."""
        classes = np.full(len(self.probabilities), -1, dtype=np.int32)
        rows, certain = np.divmod(np.flatnonzero(self.probabilities == 1), self.class_count)
        is_corner = np.count_nonzero(self.probabilities[rows], axis=1) == 1
        classes[rows[is_corner]] = certain[is_corner]
        return classes


@dataclass(frozen=True)
class Members:
    """The members of some rows, laid out like a sparse matrix in CSR form.

    An *entry* is one distinct distribution of a row, with the number of members that gave it. Row r has the entries
    `offsets[r]:offsets[r + 1]`.
    """

    distributions: Distributions
    offsets: Indices  # [rows + 1]
    ids: NDArray[np.int32]  # [entries], rows of `distributions`
    counts: NDArray[np.int32]  # [entries]

    @classmethod
    def from_ids(cls, distributions: Distributions, ids: Ids) -> Members:
        """Group the members by `ids`, [rows, members], which says which of the distributions each one gave."""
        ordered = ids.astype(np.int32, order="C")  # narrower types sort slowly
        ordered.sort(axis=1)
        return cls._from_runs(distributions, ordered.ravel(), ordered.ravel(), ids.shape[1])

    @classmethod
    def from_probabilities(cls, probabilities: Floats) -> Members:
        """Group the members by their probabilities, [rows, members, classes].

        Equal distributions are brought together by sorting on a random projection, so the members' order is lost.
        """
        row_count, member_count, class_count = probabilities.shape
        table = probabilities.reshape(-1, class_count)
        fingerprints = np.vecdot(probabilities, np.random.default_rng(0).random(class_count))
        order = (fingerprints.argsort(axis=1) + member_count * np.arange(row_count)[:, None]).ravel()
        return cls._from_runs(Distributions(table), fingerprints.take(order), order.astype(np.int32), member_count)

    @classmethod
    def _from_runs(
        cls, distributions: Distributions, keys: NDArray[np.number], ids: NDArray[np.int32], member_count: int
    ) -> Members:
        """Make one entry of each run of equal keys within a row.

        `keys` and `ids` are flat, with `member_count` values for each row. Members that agree must be adjacent.
        """
        is_first = np.empty(len(keys) + 1, dtype=bool)
        np.not_equal(keys[1:], keys[:-1], out=is_first[1:-1])
        is_first[::member_count] = True
        starts = np.flatnonzero(is_first)
        offsets = np.searchsorted(starts, np.arange(0, len(is_first), member_count))
        return cls(distributions, offsets, ids.take(starts[:-1]), np.diff(starts).astype(np.int32))

    @property
    def row_count(self) -> int:
        return len(self.offsets) - 1

    @cached_property
    def member_count(self) -> int:
        """The number of members in the first row. Until some are discarded, every row has that many."""
        return int(self.counts[: self.offsets[1]].sum())

    @cached_property
    def lengths(self) -> Indices:
        """The number of entries in each row."""
        return np.diff(self.offsets)

    @cached_property
    def rows(self) -> Indices:
        """The row of each entry."""
        return np.repeat(np.arange(self.row_count), self.lengths)

    @property
    def mean(self) -> Floats:
        """The mean of each row's members, [rows, classes]."""
        return self._spread[0]

    @property
    def squared_distances(self) -> Floats:
        """Each entry's squared Euclidean distance from its row's mean (equation 13)."""
        return self._spread[1]

    @cached_property
    def _spread(self) -> tuple[Floats, Floats]:
        table = self.distributions
        return means_and_distances(self.offsets, self.ids, self.counts, table.probabilities, table.corner_class)

    def reordered(self, order: Indices) -> Members:
        """Return the same members with their entries in `order`, which must keep each within its row."""
        return Members(self.distributions, self.offsets, self.ids.take(order), self.counts.take(order))

    @classmethod
    def joined(cls, parts: Sequence[Members]) -> Members:
        """Put together the rows of several, which must share their distributions."""
        offsets = np.concatenate([[0], np.cumsum(np.concatenate([part.lengths for part in parts]))])
        ids = np.concatenate([part.ids for part in parts])
        return cls(parts[0].distributions, offsets, ids, np.concatenate([part.counts for part in parts]))

    def of_rows(self, rows: NDArray[np.integer]) -> tuple[Members, Indices]:
        """Return the members of some rows, which may repeat, and where their entries are among these."""
        lengths = self.lengths.take(rows)
        offsets = np.concatenate([[0], np.cumsum(lengths)])
        entries = np.arange(offsets[-1]) + np.repeat(self.offsets.take(rows) - offsets[:-1], lengths)
        return Members(self.distributions, offsets, self.ids.take(entries), self.counts.take(entries)), entries

    def where(self, keep: Mask) -> Members:
        """Return only the entries for which `keep`, [entries], is true."""
        entries = np.flatnonzero(keep)
        offsets = np.searchsorted(entries, self.offsets)
        return Members(self.distributions, offsets, self.ids.take(entries), self.counts.take(entries))

    def merged_on_grid(self) -> Members:
        """Merge the entries of a row that round to the same ticks into the first of them, adding their counts."""
        salts = np.random.default_rng(0).integers(2**62, size=self.distributions.class_count + 1)
        # This hashes each entry's row and ticks. The integers overflow on purpose.
        keys = self.distributions.ticks.take(self.ids, axis=0) @ salts[1:] + self.rows * salts[0]
        # Few keys repeat, if any, and a plain sort finds those several times as fast as `unique` would.
        ordered = np.sort(keys)
        twins = np.flatnonzero(np.isin(keys, ordered[1:][ordered[1:] == ordered[:-1]]))
        if not len(twins):
            return self
        _, first, groups = np.unique(keys[twins], return_index=True, return_inverse=True)
        counts = self.counts.copy()
        counts[twins] = np.bincount(first[groups], counts[twins], minlength=len(twins))
        return Members(self.distributions, self.offsets, self.ids, counts).where(counts > 0)

    def blocks(self, chosen: Indices) -> Iterator[tuple[Indices, Indices]]:
        """Yield the `chosen` rows in dense blocks of similar length: the rows, and their entries as [slots, rows].

        A *slot* is the position of an entry within its row. A row with fewer entries than the block has slots is padded
        by repeating its last entry.
        """
        size_classes = np.frexp((self.lengths[chosen] - 1) ** 2)[1]  # Each spans a factor of about 1.4 in length.
        for size_class in np.flatnonzero(np.bincount(size_classes)):
            alike = chosen[size_classes == size_class]
            slots = np.arange(self.lengths[alike].max())[:, None]
            step = max(1, BLOCK_VALUES // (len(slots) * self.distributions.class_count))
            for start in range(0, len(alike), step):
                rows = alike[start : start + step]
                yield rows, self.offsets[rows] + np.minimum(slots, self.lengths[rows] - 1)

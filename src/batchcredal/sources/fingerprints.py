"""Two ways to tell that an input is unchanged: a quick stamp of its files or log, and a fingerprint of its values."""

import re
import time
from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Protocol

import numpy as np
from duckdb.sqltypes import DuckDBPyType
from numpy.typing import NDArray

from batchcredal.errors import TryLaterError
from batchcredal.hashing import short_hash
from batchcredal.storage.paths import AnyPath, FileVersion, for_each, looked_up_again, relative_name, version_of

Hashes = NDArray[np.uint64]

# DuckDB's hash is used directly on these types, and on lists of them. Other types are hashed as the bytes of their
# text.
_HASHED_EXACTLY = re.compile(
    r"U?(TINYINT|SMALLINT|INTEGER|BIGINT)|BOOLEAN|FLOAT|DOUBLE|DECIMAL\(.*\)|DATE|BLOB|TIME[A-Z_ ]*"
)
_SECOND = 10**9  # in nanoseconds, the unit of the files' times


def row_hash(columns: Iterable[tuple[str, DuckDBPyType]]) -> str:
    """Return an SQL expression that hashes each row, given the SQL and the type of each column.

    DuckDB's `hash` is not enough by itself: it gives "a" and "A" the same hash under a collation, and also the lists
    [1] and [0, 1].
    """
    terms = []
    for value, kind in columns:
        element, bracket, _ = str(kind).partition("[")
        if not _HASHED_EXACTLY.fullmatch(element):
            terms.append(f"encode({value}::VARCHAR)")
        else:
            terms += [value, f"len({value})"] if bracket else [value]
    return f"hash(hash({', '.join(terms)}))"


@dataclass
class Fingerprint:
    """A running hash of a table's rows, which does not depend on how they were cut into chunks.

    The order of the rows affects it only if `is_ordered`, which is for tables whose rows are identified by their
    number.
    """

    types: str
    is_ordered: bool
    first_row: int = 0  # for a piece of a table, how many rows come before it
    rows: int = 0
    total: int = 0

    def add(self, hashes: Hashes) -> None:
        if self.is_ordered:
            start = self.first_row + self.rows
            # Each hash is weighted by its row's position. The weights are odd, so that no bit is lost modulo 2^64.
            hashes = hashes * (2 * np.arange(start, start + len(hashes), dtype=np.uint64) + 1)
        self.rows = self.rows + len(hashes)
        self.total = (self.total + int(hashes.sum())) % 2**64

    @classmethod
    def joined(cls, pieces: Sequence[Fingerprint]) -> Fingerprint:
        """Combine the fingerprints of a table's pieces into that of the whole table."""
        rows = sum(piece.rows for piece in pieces)
        total = sum(piece.total for piece in pieces)
        return cls(pieces[0].types, pieces[0].is_ordered, 0, rows, total % 2**64)

    def __str__(self) -> str:
        return short_hash(self.types, self.rows, self.total)


class Stamp(Protocol):
    """Shows that a table is unchanged, without reading its rows."""

    @property
    def value(self) -> str | None:
        """A hash to store, or None if this stamp can prove nothing."""

    def proves(self, earlier: str | None) -> bool:
        """Return whether the table is certain to be as it was when the stamp's value was `earlier`."""

    def check_is_unchanged(self) -> None:
        """Raise TryLaterError if rows that were read since the stamp was taken may be of another version."""


@dataclass(frozen=True)
class LogStamp:
    """A hash of what a table's own log says about a partition, or None for a table without a log."""

    value: str | None

    def proves(self, earlier: str | None) -> bool:
        return self.value is not None and earlier == self.value

    def check_is_unchanged(self) -> None:
        """Nothing to check: such a table is read from one snapshot."""


class FileStamp:
    """A hash of some files' names, sizes, times and ETags, which shows without reading them that they are unchanged.

    The times include the change time (ctime), which a program cannot set back as it can the modification time. `value`
    is None, and proves nothing, if there are no files, or if one is missing or has only just been written.
    """

    def __init__(self, files: Iterable[AnyPath], folder: Path) -> None:
        now = time.time_ns()
        self._facts = {file: _facts(file) for file in files}
        # A second write within one tick of the file system's clock would leave the same times. So the change time,
        # facts[2], must be over 50 ms old, or over 2 s old where the clock seems to count whole seconds.
        is_settled = all(
            facts is not None and now - facts[2] > (_SECOND // 20 if facts[2] % _SECOND else 2 * _SECOND)
            for facts in self._facts.values()
        )
        named = [(relative_name(file, folder), facts) for file, facts in self._facts.items()]
        self.value = short_hash(named) if named and is_settled else None
        # A store of format 2 holds stamps without ETags. Were they ignored, old partitions could be scored again.
        self._without_tags = short_hash([(name, facts and facts[:3]) for name, facts in named])

    def proves(self, earlier: str | None) -> bool:
        return self.value is not None and earlier in (self.value, self._without_tags)

    def check_is_unchanged(self) -> None:
        files = looked_up_again(list(self._facts))
        for file, facts in zip(files, for_each(_facts, files, files[0]) if files else [], strict=True):
            if facts != self._facts[file]:
                raise TryLaterError(f"{file} changed while it was read. Run again once it is written.")


def _facts(file: AnyPath) -> FileVersion | None:
    try:
        return version_of(file)
    except FileNotFoundError:
        return None

"""Two proofs that an input is unchanged: its files' stamp, which is quick, and a fingerprint of its values."""

import re
import time
from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from pathlib import Path

import numpy as np
from duckdb.sqltypes import DuckDBPyType
from numpy.typing import NDArray

from batchcredal.errors import TryLaterError
from batchcredal.hashing import short_hash
from batchcredal.storage.paths import AnyPath, FileVersion, for_each, looked_up_again, relative_name, version_of

Hashes = NDArray[np.uint64]

_HASHED_EXACTLY = re.compile(
    r"U?(TINYINT|SMALLINT|INTEGER|BIGINT)|BOOLEAN|FLOAT|DOUBLE|DECIMAL\(.*\)|DATE|BLOB|TIME[A-Z_ ]*"
)
_SECOND = 10**9


def row_hash(columns: Iterable[tuple[str, DuckDBPyType]]) -> str:
    """SQL for a hash of each row. DuckDB's own would take "a" for "A" under a collation, and [1] for [0, 1]."""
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
    """Of the rows so far, however they were cut into chunks. Their order counts only where it numbers them."""

    types: str
    is_ordered: bool
    first_row: int = 0  # of a piece of the table
    rows: int = 0
    total: int = 0

    def add(self, hashes: Hashes) -> None:
        if self.is_ordered:
            start = self.first_row + self.rows
            hashes = hashes * (2 * np.arange(start, start + len(hashes), dtype=np.uint64) + 1)
        self.rows, self.total = self.rows + len(hashes), (self.total + int(hashes.sum())) % 2**64

    @classmethod
    def joined(cls, pieces: Sequence["Fingerprint"]) -> "Fingerprint":
        rows, total = sum(piece.rows for piece in pieces), sum(piece.total for piece in pieces)
        return cls(pieces[0].types, pieces[0].is_ordered, 0, rows, total % 2**64)

    def __str__(self) -> str:
        return short_hash(self.types, self.rows, self.total)


class FileStamp:
    """Names, sizes, times and ETags. A program can set a file's modification time back, but not its change time."""

    def __init__(self, files: Iterable[AnyPath], folder: Path) -> None:
        now = time.time_ns()
        self._facts = {file: _facts(file) for file in files}
        # Within one tick of the file system's clock, a second write would leave the same times.
        is_settled = all(
            facts is not None and now - facts[2] > (_SECOND // 20 if facts[2] % _SECOND else 2 * _SECOND)
            for facts in self._facts.values()
        )
        named = [(relative_name(file, folder), facts) for file, facts in self._facts.items()]
        self.value = short_hash(named) if named and is_settled else None

    def proves(self, earlier: str | None) -> bool:
        return self.value is not None and self.value == earlier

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

"""The interface that each kind of spooled table implements."""

from collections.abc import Generator, Hashable, Mapping, Sequence
from dataclasses import dataclass, field
from typing import Protocol

import pyarrow as pa

from batchcredal.sources.partition_column import PartitionColumn, Rows


@dataclass(frozen=True)
class Request:
    """What to read of a table. Columns are named as the table spells them."""

    columns: tuple[str, ...]
    exact: frozenset[str]  # the columns that are carried or joined, so that no digit of them may change
    rows: Rows | None  # None for all of them
    most_rows: int | None  # A table may stop after this many. If it does not, the reader stops it.


@dataclass(frozen=True)
class Stream:
    """The rows that a `Request` asked for. The batches all have one schema, and there may be none."""

    batches: Generator[pa.RecordBatch]
    # The SQL types of the columns that come as text, because only their values tell which type can hold them. It is
    # complete once the batches have been read.
    types: Mapping[str, str] = field(default_factory=dict)


class Snapshot(Hashable, Protocol):
    """One version of a table. Its methods raise only errors of ours.

    A database keeps no versions, so there each method sees the table as it is when the method starts.
    """

    @property
    def name(self) -> str:
        """The table's name in messages, which has no credentials."""

    @property
    def version(self) -> str | None:
        """The version as the table's own log names it, or None if there is no log or the log is empty."""

    @property
    def schema(self) -> pa.Schema:
        """Every column of the table."""

    def state_of(self, rows: Rows | None) -> Sequence[object]:
        """Return facts from the log that change whenever these rows do. It is called only if there is a `version`."""

    def values(self, column: PartitionColumn) -> Generator[pa.Array]:
        """Yield every value of a column at least once, from the log if it can. Times may be rounded to its `unit`."""

    def read(self, request: Request) -> Stream:
        """Stream the rows in bounded memory, and in the same order each time where the table allows that."""

"""What every kind of target must do, and the parcels that it is given."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import TYPE_CHECKING, NamedTuple, Protocol

import pyarrow as pa
import pyarrow.parquet as pq

from batchcredal.db.instance import Relation, row_group_rows
from batchcredal.db.sql_text import is_among
from batchcredal.deliver.receipts import Receipt, Receipts
from batchcredal.errors import UsageError

if TYPE_CHECKING:
    from duckdb.sqltypes import DuckDBPyType

_BATCHES_IN_A_GROUP = 64
_READ_BUFFER_BYTES = 2**16  # Without a buffer, pyarrow reads each column of a row group whole.


class Conversion(NamedTuple):
    """How a column of the store gets to a target."""

    value: str  # DuckDB's SQL for the values that are sent
    type: str  # the column's type in the target
    takes_infinite_times: bool = True


class Column(NamedTuple):
    name: str
    type: str
    meaning: str


@dataclass(frozen=True)
class Replacement:
    """The rows in a local Parquet file, which take the place of a table's rows that have one of `ids`."""

    table: str
    meaning: str
    columns: list[Column]
    id_column: str
    ids: list[str]
    file: Path
    row_count: int
    batch_rows: int  # how many of the rows to hand to a library at once

    @property
    def condition(self) -> str:
        """Standard SQL that is true of the rows that are replaced."""
        return is_among(self.id_column, self.ids)


@dataclass(frozen=True)
class Parcel:
    """Some partitions, as they were in one commit of the store, and the receipts that the target gives for them."""

    replacements: list[Replacement]
    receipts: list[Receipt]


class TargetChangedError(Exception):
    """Raised when someone else has written to a target since its receipts were read, so a parcel may be out of date."""


class Target(Protocol):
    """A place to which one job delivers.

    Read its receipts first and the store afterwards. A parcel is then at least as new as anything that the receipts
    stand for, and `accept` refuses it if more has been delivered since.
    """

    name: str  # for messages
    tables: list[str]

    def conversion(self, value: str, kind: DuckDBPyType) -> Conversion:
        """Say how to send the SQL `value`, which has the type `kind`, so that it arrives unchanged."""

    def check(self, carried: Sequence[str]) -> None:
        """Refuse a target that could not take results with these key and kept columns. It writes nothing."""

    def receipts(self) -> Receipts:
        """Read the receipts of the tables that exist, and refuse any that is not this job's. It writes nothing."""

    def column_types(self, table: str) -> dict[str, str]:
        """Return a table's columns with their types, as `conversion` spells them, or none if there is no such table."""

    def read(self, table: str) -> pa.Table | None:
        """Read the whole of a small table, or return None if there is no such table."""

    def accept(self, parcel: Parcel) -> None:
        """Write a parcel, creating tables and adding or widening columns as it needs."""


def write_rows(rows: Relation, file: Path, batch_rows: int) -> None:
    """Write a Parquet file that `streamed` will read. DuckDB holds a whole row group in memory meanwhile."""
    rows.write_parquet(str(file), row_group_size=row_group_rows(_BATCHES_IN_A_GROUP * batch_rows))


def streamed(file: Path, batch_rows: int) -> pa.RecordBatchReader:
    """Read a Parquet file in batches. Python runs between them, so a signal can stop their reader."""

    def batches() -> Iterator[pa.RecordBatch]:
        with pq.ParquetFile(file, pre_buffer=False, buffer_size=_READ_BUFFER_BYTES) as opened:
            yield from opened.iter_batches(batch_rows, use_threads=False)

    return pa.RecordBatchReader.from_batches(pq.read_schema(file), batches())


def check_is_ours(place: str, owner: str | None, job: str) -> None:
    """Refuse a table that this job did not create. `owner` is the job whose mark it bears, if any."""
    if owner != job:
        whose = "was not created by batchcredal" if owner is None else f'belongs to the job "{owner}"'
        raise UsageError(f"{place} {whose}, and will not be touched. Give this job a place of its own in [[deliver]].")


def cannot_widen(place: str, column: str, held: str, wanted: str) -> UsageError:
    return UsageError(
        f'Column "{column}" of {place} is {held}, and the results now have {wanted}, which cannot hold its values '
        "exactly. Cast it in the source, or rename the table. A new table is then delivered, without the partitions "
        "that the store no longer has."
    )

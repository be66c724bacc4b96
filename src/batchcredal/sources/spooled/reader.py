"""The `SourceReader` that copies a partition of a `Snapshot` to local Parquet."""

from collections.abc import Callable, Generator, Iterator, Mapping
from contextlib import closing, contextmanager, suppress
from dataclasses import dataclass, replace
from itertools import chain
from pathlib import Path

import pyarrow as pa

from batchcredal.columns import find_columns
from batchcredal.db.instance import DuckDb
from batchcredal.db.types import with_types
from batchcredal.errors import DataError, UsageError
from batchcredal.hashing import short_hash, unique_name
from batchcredal.job.locations import Labels, Location
from batchcredal.sources.column_uses import EVERY_COLUMN, NO_USES, ColumnUses
from batchcredal.sources.copies import write_copy
from batchcredal.sources.fingerprints import LogStamp
from batchcredal.sources.open_parquet import open_parquet
from batchcredal.sources.parquet import ParquetFiles
from batchcredal.sources.partition_column import PartitionColumn, Rows, Value, distinct_values, listed_partitions
from batchcredal.sources.reader import InputMissingError
from batchcredal.sources.spooled.query_text import uses_partition
from batchcredal.sources.spooled.snapshot import Request, Snapshot
from batchcredal.sources.table import SourceTable, check_have_no_twins

# Takes a location, the job's folder, and the value of $partition. Raises InputMissingError if there is no table yet.
OpenSnapshot = Callable[[Location, Path, str | None], Snapshot]


@dataclass(frozen=True)
class SpoolingReader:
    """Reads a table through a local copy.

    The snapshot and its copies last as long as the `DuckDb` that asked for them, which is one run of one partition. So
    the stamp, the hash and the scores of a run are all of the same rows, and those are fetched once.
    """

    location: Location
    folder: Path
    open_snapshot: OpenSnapshot
    partition_format: str | None

    can_stay_open = True

    def can_split(self, *, is_scratch_shared: bool) -> bool:
        return is_scratch_shared

    @property
    def picks_partition(self) -> bool:
        return self._query_takes_partition or self.location.partition_column is not None

    @property
    def needs_partition(self) -> bool:
        return self._query_takes_partition if isinstance(self.location, Labels) else self.picks_partition

    @property
    def can_list_partitions(self) -> bool:
        has_column = self.location.partition_column is not None and not self._query_takes_partition
        return has_column or self.location.listing is not None

    @contextmanager
    def open(self, db: DuckDb, partition: str | None, uses: ColumnUses = NO_USES) -> Iterator[SourceTable]:
        snapshot = self._snapshot(db, partition)
        if self.location.csv is not None:
            raise UsageError(f"There are CSV settings for {snapshot.name}, which takes none. Remove them.")
        column = self._partition_column(snapshot)
        request = _request(snapshot, uses.at(self.location), self._rows(db, snapshot, partition))
        file, types = db.once((snapshot, request), lambda: _spool(snapshot, request, db.scratch))
        files = ParquetFiles.of_parts([file])
        if column is not None and not files.row_count and not isinstance(self.location, Labels):
            raise column.absence(partition)
        with open_parquet(snapshot.name, files, db) as table:
            yield replace(
                table,
                relation=with_types(table.relation, {name: ("VARCHAR", kind) for name, kind in types.items()}),
                unread=[name for name in snapshot.schema.names if name not in request.columns],
                version=snapshot.version,
                is_cut_short=files.row_count == request.most_rows,
            )

    def partitions(self, db: DuckDb) -> list[str]:
        if (listing := self.location.listing) is not None:
            with replace(self, location=listing).open(db, None, EVERY_COLUMN) as table:
                return listed_partitions(table)
        if not self.can_list_partitions:
            raise UsageError(
                "The source's partitions cannot be listed. Set partition_column, or give a query that uses $partition "
                "a partition_query."
            )
        snapshot = self._snapshot(db, None)
        column = self._partition_column(snapshot)
        assert column is not None
        return column.names(lambda: _values(db, snapshot, column))

    def spelling_of(self, partition: str) -> str:
        return partition

    def stamp(self, db: DuckDb, partition: str | None) -> LogStamp:
        with suppress(InputMissingError, DataError):  # `open` reports these.
            snapshot = self._snapshot(db, partition)
            if snapshot.version is not None:
                rows = self._rows(db, snapshot, partition)
                return LogStamp(short_hash(rows, *snapshot.state_of(rows)))
        return LogStamp(None)

    @property
    def _query_takes_partition(self) -> bool:
        return uses_partition(self.location.query or "")

    def _snapshot(self, db: DuckDb, partition: str | None) -> Snapshot:
        place = self.location
        parameter = partition if self._query_takes_partition else None
        # Sections that name one table share its version. A database has none, and each section may have its own role.
        table = repr(place) if place.database else (place.path, place.iceberg)
        return db.once((self.folder, table, parameter), lambda: self.open_snapshot(place, self.folder, parameter))

    def _partition_column(self, snapshot: Snapshot) -> PartitionColumn | None:
        if self.location.partition_column is None:
            return None
        (name,) = find_columns(
            [self.location.partition_column], snapshot.schema.names, snapshot.name, "partition_column"
        )
        return PartitionColumn(name, snapshot.schema.field(name).type, snapshot.name, self.partition_format)

    def _rows(self, db: DuckDb, snapshot: Snapshot, partition: str | None) -> Rows | None:
        if (column := self._partition_column(snapshot)) is None:
            return None
        if not isinstance(self.location, Labels):
            return column.rows_of(partition)
        return None if partition is None else column.labels_of(partition, lambda: _values(db, snapshot, column))


def _values(db: DuckDb, snapshot: Snapshot, column: PartitionColumn) -> set[Value | None]:
    def collect() -> set[Value | None]:
        with closing(snapshot.values(column)) as arrays:
            return distinct_values(arrays, column.unit)

    return db.once((snapshot, column), collect)


def _request(snapshot: Snapshot, uses: ColumnUses, rows: Rows | None) -> Request:
    """Choose the columns to read. A missing feature is refused here, so that no rows are fetched in vain."""
    names = snapshot.schema.names
    find_columns([feature.name for feature in uses.features], names, snapshot.name, "the model")
    columns = tuple(filter(uses.reads, names))
    if not columns:
        find_columns(uses.names, names, snapshot.name, "this command")
        raise UsageError(f"Every column of {snapshot.name} is excluded. Leave the features in.")
    check_have_no_twins(columns, [names], snapshot.name)
    return Request(columns, frozenset(filter(uses.needs_exactly, columns)), rows, uses.most_rows)


def _spool(snapshot: Snapshot, request: Request, folder: Path) -> tuple[Path, Mapping[str, str]]:
    """Copy the requested rows to a new file. Return it, with the types of the columns that it holds as text."""
    file = folder / f"spool-{unique_name()}.parquet"
    stream = snapshot.read(request)
    with closing(stream.batches) as batches:
        if (first := next(batches, None)) is None:
            write_copy([], pa.schema(map(snapshot.schema.field, request.columns)), file)
        else:
            write_copy(_limited(chain([first], batches), request.most_rows), first.schema, file)
    pa.default_memory_pool().release_unused()  # Arrow would keep hundreds of megabytes that scoring needs next.
    return file, stream.types


def _limited(batches: Iterator[pa.RecordBatch], most_rows: int | None) -> Generator[pa.RecordBatch]:
    for batch in batches:
        yield batch[:most_rows]
        if most_rows is not None and (most_rows := most_rows - batch.num_rows) <= 0:
            return

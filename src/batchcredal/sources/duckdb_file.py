"""Reading a table, a view or a query of a DuckDB file."""

from collections.abc import Iterator
from contextlib import contextmanager, suppress
from dataclasses import dataclass, replace
from functools import cached_property
from pathlib import Path

import duckdb

from batchcredal.db.instance import Connection, DuckDb, Relation, single_select
from batchcredal.db.sql_text import literal, quoted
from batchcredal.db.types import has_any
from batchcredal.errors import UsageError, did_you_mean, listed
from batchcredal.job.locations import Labels, Location
from batchcredal.partition_names import PARTITION_MARK, with_partition
from batchcredal.sources.column_uses import NO_USES, ColumnUses
from batchcredal.sources.fingerprints import LogStamp
from batchcredal.sources.listing import list_partitions
from batchcredal.sources.partition_column import PartitionColumn, condition, distinct_values, listed_partitions
from batchcredal.sources.reader import InputMissingError
from batchcredal.sources.table import SourceTable


@dataclass(frozen=True)
class DuckDbFileReader:
    """The `SourceReader` for a location with a `database`. Relative paths are resolved against `folder`."""

    location: Location
    database: str
    folder: Path
    partition_format: str | None

    can_stay_open = False  # Only one database file is attached at a time, and the store may be in this same file.

    def can_split(self, *, is_scratch_shared: bool) -> bool:
        return False

    @property
    def picks_partition(self) -> bool:
        return PARTITION_MARK in self.database or self._query_takes_partition or self._picks_by_column

    @property
    def needs_partition(self) -> bool:
        return self.picks_partition

    @property
    def can_list_partitions(self) -> bool:
        return self.location.query is None or self.location.listing is not None or self._lists_by_column

    @contextmanager
    def open(self, db: DuckDb, partition: str | None, uses: ColumnUses = NO_USES) -> Iterator[SourceTable]:
        with self._open_whole(db, partition) as table:
            if not self._picks_by_column:
                yield table
                return
            column = self._partition_column(table)
            picked = condition(column.rows_of(partition), quoted(column.name), literal)
            with table.reading():
                if not has_any(table.relation, picked):
                    raise column.absence(partition)
            yield replace(table, relation=table.relation.filter(picked))

    def partitions(self, db: DuckDb) -> list[str]:
        if (listing := self.location.listing) is not None:
            with replace(self, location=listing).open(db, None) as table:
                return listed_partitions(table)
        if not self._lists_by_column:
            return list_partitions(self.database, self.folder)
        with self._open_whole(db, None) as table, table.reading():
            column = self._partition_column(table)
            with table.relation.project(quoted(column.name)).to_arrow_reader() as batches:
                return column.names(lambda: distinct_values((batch[0] for batch in batches), column.unit))

    def spelling_of(self, partition: str) -> str:
        return partition

    def stamp(self, db: DuckDb, partition: str | None) -> LogStamp:
        """Return an empty stamp, which never proves the table unchanged: a view or a query may read any other file."""
        return LogStamp(None)

    @contextmanager
    def _open_whole(self, db: DuckDb, partition: str | None) -> Iterator[SourceTable]:
        """Open the table or the query, before `partition_column` picks from it."""
        location = self.location
        if location.csv is not None:
            raise UsageError(f"{self.database} is a DuckDB file, which takes no CSV settings. Remove them.")
        database = with_partition(self.database, partition)
        if not (self.folder / database).exists():
            raise InputMissingError.of_file(self.folder / database)
        with db.connect(self.folder / database) as connection:
            connection.execute("SET file_search_path = ?", [str(self.folder)])
            try:
                if location.query is not None:
                    name = f"the query on {database}"
                    relation = _query(connection, location.query, partition)
                else:
                    name = f'table "{location.table}" of {database}'
                    relation = _table(connection, str(location.table), database)
            except duckdb.Error as error:
                raise UsageError(f"Cannot run {name}: {error}") from error
            yield SourceTable(name, connection, relation)

    def _partition_column(self, table: SourceTable) -> PartitionColumn:
        (name,) = table.find([str(self.location.partition_column)], "partition_column").values()
        with table.reading():
            kind = table.relation.project(quoted(name)).limit(0).to_arrow_table().schema.types[0]
        return PartitionColumn(name, kind, table.name, self.partition_format)

    @cached_property
    def _query_takes_partition(self) -> bool:
        if self.location.query is not None:
            with duckdb.connect() as parser, suppress(duckdb.Error):  # `open` reports a broken query
                return "partition" in single_select(parser, self.location.query)[1]
        return False

    @property
    def _picks_by_column(self) -> bool:
        """Labels are opened whole, since one scan of them serves every partition. `LabelTable` picks from them."""
        return self.location.partition_column is not None and not isinstance(self.location, Labels)

    @property
    def _lists_by_column(self) -> bool:
        return self._picks_by_column and PARTITION_MARK not in self.database and not self._query_takes_partition


def _query(connection: Connection, query: str, partition: str | None) -> Relation:
    statement, parameters = single_select(connection, query)
    if "partition" not in parameters:
        return connection.sql(statement)
    if partition is None:
        raise UsageError("The query uses $partition. Give one with --partition, or partition= in Python.")
    return connection.sql(statement, params={"partition": partition})


def _table(connection: Connection, name: str, database: str) -> Relation:
    tables = connection.execute(
        "SELECT table_catalog, table_schema, table_name FROM information_schema.tables "
        "WHERE table_catalog = current_database() ORDER BY ALL"
    ).fetchall()
    by_name = {table[2] if table[1] == "main" else ".".join(table[1:]): table for table in tables}
    for known, table in by_name.items():
        if name.casefold() in (known.casefold(), ".".join(table[1:]).casefold()):
            return connection.sql(f"SELECT * FROM {quoted(*table)}")
    advice = did_you_mean(name, by_name) or f" It has {listed(by_name) or 'no tables'}."
    raise UsageError(f'{database} has no table "{name}".{advice}')

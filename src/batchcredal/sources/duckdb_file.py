"""Reading a table, a view or a query of a DuckDB file."""

from collections.abc import Iterator
from contextlib import contextmanager, suppress
from dataclasses import dataclass, replace
from functools import cached_property
from pathlib import Path

import duckdb

from batchcredal.db.instance import Connection, DuckDb, Relation, single_select
from batchcredal.db.sql_text import quoted
from batchcredal.errors import UsageError, did_you_mean, listed
from batchcredal.job.locations import Location, Source
from batchcredal.partition_names import PARTITION_MARK, with_partition
from batchcredal.sources.column_uses import NO_USES, ColumnUses
from batchcredal.sources.fingerprints import FileStamp
from batchcredal.sources.listing import list_partitions
from batchcredal.sources.reader import InputMissingError
from batchcredal.sources.table import SourceTable


@dataclass(frozen=True)
class DuckDbFileReader:
    """The `SourceReader` for a location with a `database`. Relative paths are resolved against `folder`."""

    location: Location
    database: str
    folder: Path

    can_split = False
    can_stay_open = False  # Only one database file is attached at a time, and the store may be in this same file.

    @cached_property
    def picks_partition(self) -> bool:
        if self.location.query is not None and PARTITION_MARK not in self.database:
            with duckdb.connect() as parser, suppress(duckdb.Error):  # `open` reports a broken query
                return "partition" in single_select(parser, self.location.query)[1]
        return PARTITION_MARK in self.database

    @property
    def can_list_partitions(self) -> bool:
        return self.location.query is None or self._partition_query is not None

    @contextmanager
    def open(self, db: DuckDb, partition: str | None, uses: ColumnUses = NO_USES) -> Iterator[SourceTable]:
        location = self.location
        if location.csv is not None:
            raise UsageError(f"{self.database} is a DuckDB file, which takes no CSV settings. Remove them.")
        database = with_partition(self.database, partition)
        if not (self.folder / database).exists():
            raise InputMissingError(self.folder / database)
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

    def partitions(self, db: DuckDb) -> list[str]:
        if self._partition_query is None:
            return list_partitions(self.database, self.folder)
        listing = replace(self, location=Location(database=self.database, query=self._partition_query))
        with listing.open(db, None) as table:
            if len(table.relation.columns) != 1:
                raise UsageError("partition_query under [source] must select one column: the partition.")
            with table.reading():
                found = table.relation.project("COLUMNS(*)::VARCHAR").distinct().fetchall()
        return [partition for (partition,) in found if partition]

    def spelling_of(self, partition: str) -> str:
        return partition

    def stamp(self, partition: str | None) -> FileStamp:
        """Return an empty stamp, which never proves the table unchanged: a view or a query may read any other file."""
        return FileStamp([], self.folder)

    @property
    def _partition_query(self) -> str | None:
        return self.location.partition_query if isinstance(self.location, Source) else None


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

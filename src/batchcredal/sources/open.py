"""Opening users' tables, in Parquet, CSV or DuckDB."""

from collections.abc import Iterator, Sequence
from contextlib import contextmanager, suppress
from dataclasses import replace
from pathlib import Path

import duckdb

from batchcredal.db.errors import first_line, raise_if_storage_failed
from batchcredal.db.instance import Connection, DuckDb, Relation, single_select
from batchcredal.db.sql_text import quoted
from batchcredal.errors import DataError, TryLaterError, UsageError, did_you_mean, listed
from batchcredal.job.settings import Csv, Location
from batchcredal.partition_names import PARTITION_MARK, with_partition
from batchcredal.sources.column_uses import NO_USES, ColumnUses
from batchcredal.sources.csv.file import CsvFile, has_csv_name
from batchcredal.sources.csv.text import CsvText
from batchcredal.sources.csv.to_parquet import parquet_copy
from batchcredal.sources.csv.types import CsvValues
from batchcredal.sources.fingerprints import FileStamp
from batchcredal.sources.listing import list_files
from batchcredal.sources.parquet import ParquetFiles, ParquetScan, Piece
from batchcredal.sources.table import SourceTable
from batchcredal.storage.paths import AnyPath, anchored, path_of


class InputMissingError(TryLaterError):
    def __init__(self, path: AnyPath) -> None:
        super().__init__(f"There is no file at {path}. Check the path, or run again when its data has arrived.")
        self.path = path


@contextmanager
def open_table(
    location: Location, folder: Path, engine: DuckDb, partition: str | None = None, uses: ColumnUses = NO_USES
) -> Iterator[SourceTable]:
    """`uses` has what the caller knows of the columns beyond what `location` says. Only CSV files need it."""
    if location.path is not None:
        name = with_partition(location.path, partition)
        paths = list_files(location.path, folder, partition)
        if not paths:
            raise InputMissingError(path_of(name, folder))
        uses = uses.at(location)
        csv_files = _csv_files(paths, location.csv, name, uses)
        copies = {file.path: parquet_copy(file, engine.copies) for file in csv_files}
        start, _ = anchored(location.path, folder)
        files = ParquetFiles({path: copies.get(path, path) for path in paths}, location.path, start)
        with open_parquet(name, files, engine) as table:
            yield _as_csv(table, csv_files, uses) if csv_files else table
        return

    if location.csv is not None:
        raise UsageError(f"{location.database} is a DuckDB file, which takes no CSV settings. Remove them.")
    database = with_partition(str(location.database), partition)
    if not (folder / database).exists():
        raise InputMissingError(folder / database)
    with engine.connect(folder / database) as connection:
        connection.execute("SET file_search_path = ?", [str(folder)])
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


@contextmanager
def open_parquet(name: str, files: ParquetFiles, engine: DuckDb) -> Iterator[SourceTable]:
    with _scanning(name, files.scan(), engine) as (connection, relation):
        yield SourceTable(name, connection, relation, files)


@contextmanager
def open_piece(piece: Piece, engine: DuckDb) -> Iterator[SourceTable]:
    """Its columns have the types that they have in the whole table, where other files may widen them."""
    with _scanning(piece.table_name, piece.scan, engine) as (connection, relation):
        own = {name.casefold(): str(kind) for name, kind in zip(relation.columns, relation.types, strict=True)}
        columns = (
            f"{quoted(name)}{'' if own[name.casefold()] == kind else f'::{kind}'} AS {quoted(name)}"
            for name, kind in piece.types.items()
            if name.casefold() in own
        )
        yield SourceTable(piece.table_name, connection, relation.project(", ".join(columns)), first_row=piece.first_row)


@contextmanager
def _scanning(name: str, scan: ParquetScan, engine: DuckDb) -> Iterator[tuple[Connection, Relation]]:
    engine.reach(scan.files[0])
    with engine.connect() as connection:
        try:
            relation = scan.relation(connection)
        except duckdb.Error as error:
            raise_if_storage_failed(error)
            raise DataError(f"Cannot read {name}: {first_line(error)}") from error
        yield connection, relation


def stamp_files(location: Location, folder: Path, partition: str | None) -> FileStamp:
    """A DuckDB file gets a stamp that proves nothing: its views and queries may read anything."""
    return FileStamp([] if location.path is None else list_files(location.path, folder, partition), folder)


def picks_partition(location: Location) -> bool:
    if location.query is not None and PARTITION_MARK not in str(location.database):
        with duckdb.connect() as parser, suppress(duckdb.Error):  # opening the table explains a broken query
            return "partition" in single_select(parser, location.query)[1]
    return PARTITION_MARK in str(location.path or location.database)


def is_named_as_csv(location: Location) -> bool:
    """Without opening it. A folder may turn out to hold CSV files too."""
    return location.path is not None and (location.csv is not None or has_csv_name(Path(location.path)))


def _csv_files(paths: Sequence[AnyPath], settings: Csv | None, name: str, uses: ColumnUses) -> list[CsvFile]:
    """All of the files, or none."""
    if settings is None:
        others = [path for path in paths if not has_csv_name(path)]
        if len(others) == len(paths):
            return []
        if others:
            raise DataError(f"{name} holds CSV files, and also {others[0]}. Pick one kind with a glob such as *.csv.")
    return [CsvFile(path, settings or Csv(), uses.names) for path in paths]


def _as_csv(table: SourceTable, files: Sequence[CsvFile], uses: ColumnUses) -> SourceTable:
    with table.reading():
        values = CsvValues(CsvText(files, table.relation), uses)
        return replace(table, relation=values.relation(), csv=values)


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

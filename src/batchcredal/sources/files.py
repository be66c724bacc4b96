"""Reading a `path`: a file, folder or glob of Parquet or CSV files, on the local disk or on S3."""

from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass, replace
from pathlib import Path
from urllib.parse import quote, unquote

from batchcredal.db.instance import DuckDb
from batchcredal.errors import DataError
from batchcredal.job.locations import Csv, Location
from batchcredal.partition_names import PARTITION_MARK, with_partition
from batchcredal.sources.column_uses import NO_USES, ColumnUses
from batchcredal.sources.csv.file import CsvFile, has_csv_name
from batchcredal.sources.csv.text import CsvText
from batchcredal.sources.csv.to_parquet import parquet_copies
from batchcredal.sources.csv.types import CsvValues
from batchcredal.sources.fingerprints import FileStamp
from batchcredal.sources.listing import list_files, list_partitions
from batchcredal.sources.open_parquet import open_parquet
from batchcredal.sources.parquet import ParquetFiles
from batchcredal.sources.reader import InputMissingError
from batchcredal.sources.table import SourceTable
from batchcredal.storage.paths import AnyPath, anchored, path_of


@dataclass(frozen=True)
class FileReader:
    """The `SourceReader` for a location with a `path`. Relative paths are resolved against `folder`."""

    location: Location
    path: str
    folder: Path

    can_stay_open = True
    can_list_partitions = True

    def can_split(self, *, is_scratch_shared: bool) -> bool:
        return not is_named_as_csv(self.location)

    @property
    def picks_partition(self) -> bool:
        return PARTITION_MARK in self.path

    @property
    def needs_partition(self) -> bool:
        return self.picks_partition

    @contextmanager
    def open(self, db: DuckDb, partition: str | None, uses: ColumnUses = NO_USES) -> Iterator[SourceTable]:
        name = with_partition(self.path, partition)
        paths = list_files(self.path, self.folder, partition)
        if not paths:
            raise InputMissingError.of_file(path_of(name, self.folder))
        uses = uses.at(self.location)
        csv_files = _csv_files(paths, self.location.csv, name, uses)
        copies = parquet_copies(csv_files, db, uses)
        start, _ = anchored(self.path, self.folder)
        files = ParquetFiles({path: copies.get(path, path) for path in paths}, self.path, start)
        with open_parquet(name, files, db) as table:
            yield _as_csv(table, csv_files, uses) if csv_files else table

    def partitions(self, db: DuckDb) -> list[str]:
        return list_partitions(self.path, self.folder)

    def spelling_of(self, partition: str) -> str:
        """Return the partition's name as this path's files and folders spell it.

        Writers differ in which characters they percent-encode. One writes a colon as it is, and another as %3A.
        """
        text = unquote(partition)
        has_one_spelling = not self.picks_partition or quote(text, safe="") == partition == text
        if has_one_spelling or list_files(self.path, self.folder, partition):
            return partition
        names = list_partitions(self.path, self.folder)
        return min((name for name in names if unquote(name) == text), default=partition)

    def stamp(self, db: DuckDb, partition: str | None) -> FileStamp:
        return FileStamp(list_files(self.path, self.folder, partition), self.folder)


def is_named_as_csv(location: Location) -> bool:
    """Return whether a location's file name or settings say that it is CSV, without opening it.

    False is not final: a folder may still turn out to hold CSV files.
    """
    return location.path is not None and (location.csv is not None or has_csv_name(Path(location.path)))


def _csv_files(paths: Sequence[AnyPath], settings: Csv | None, name: str, uses: ColumnUses) -> list[CsvFile]:
    """Return every path as a `CsvFile`, or an empty list if the files are Parquet. A mixture is refused."""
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

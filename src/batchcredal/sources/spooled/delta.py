"""One version of a Delta table."""

from collections.abc import Generator, Sequence
from functools import cached_property
from pathlib import Path
from urllib.parse import unquote

import pyarrow as pa
import pyarrow.compute as pc

from batchcredal.db.delta import open_table, translating
from batchcredal.db.sql_text import literal, quoted
from batchcredal.errors import UsageError
from batchcredal.job.locations import Location
from batchcredal.partition_names import PARTITION_MARK
from batchcredal.sources.partition_column import PartitionColumn, Rows, condition
from batchcredal.sources.reader import InputMissingError
from batchcredal.sources.spooled.snapshot import Request, Stream
from batchcredal.storage.paths import path_of

# With several threads, DataFusion interleaves the files in another order each time.
_SCAN_SETTINGS = {"datafusion.execution.target_partitions": "1"}
_FOR_FILES = f"For plain files, put {PARTITION_MARK} in the path in place of partition_column."


class DeltaSnapshot:
    """The latest version of the Delta table at a `path`."""

    def __init__(self, location: Location, job_folder: Path, partition: str | None) -> None:
        folder = path_of(str(location.path), job_folder)
        if (table := open_table(folder)) is None:
            if folder.is_file() or "*" in str(folder) or PARTITION_MARK in str(folder):
                raise UsageError(
                    f"partition_column is for Delta, Iceberg and database tables, and {folder} is none. {_FOR_FILES}"
                )
            # A writer makes the folder and its first files before the log, so a folder without a log may yet get one.
            raise InputMissingError(f"There is no Delta table at {folder}. {_FOR_FILES}", "path")
        self._table = table
        self.name = f"the Delta table {location.path}"
        self.version = str(table.version())
        with translating(f"read {self.name}"):
            self.schema = pa.schema(table.schema().to_arrow())

    def state_of(self, rows: Rows | None) -> Sequence[object]:
        """Describe the files that may hold the rows. A delete may change only a file's deletion vector."""
        with translating(f"read {self.name}"):
            uris = self._table.file_uris(file_pruning_predicate=_predicate(rows))
            files = sorted(fact for name in set(map(_file_name, uris)) for fact in self._file_facts[name])
            return [self._table.metadata().id, self._table.schema().to_json(), files]

    def values(self, column: PartitionColumn) -> Generator[pa.Array]:
        if column.name not in self._table.metadata().partition_columns:
            yield from (batch[0] for batch in self._scan([column.name], None))
            return
        files = self._files
        if files.num_rows and "deletion_vector" in files.column_names:
            deleted = pc.struct_field(files["deletion_vector"], "cardinality")
            files = files.filter(pc.less(deleted, files["num_records"]).fill_null(True))
        if files.num_rows:
            yield pc.struct_field(files["partition"], [column.name]).combine_chunks()

    def read(self, request: Request) -> Stream:
        return Stream(self._scan(request.columns, request.rows))

    def _scan(self, columns: Sequence[str], rows: Rows | None) -> Generator[pa.RecordBatch]:
        """Read through deltalake's own engine, which applies deletion vectors and column mapping, as files do not."""
        schema = pa.schema(map(self.schema.field, columns))
        with translating(f"read {self.name}"):
            scan = self._table.scan(list(columns), _predicate(rows), _SCAN_SETTINGS)
            with pa.RecordBatchReader.from_stream(scan) as batches:
                for batch in batches:
                    yield batch.cast(schema)  # The engine gives text as views, which Parquet's writer may not take.

    @cached_property
    def _files(self) -> pa.Table:
        """The log's add actions, without their statistics."""
        with translating(f"read the log of {self.name}"):
            actions = pa.table(self._table.get_add_actions())
        return actions.select([name for name in actions.column_names if name not in ("min", "max", "null_count")])

    @cached_property
    def _file_facts(self) -> dict[str, list[str]]:
        """What the log says of each file, by the file's name. Two folders may have files of one name."""
        facts: dict[str, list[str]] = {}
        for file in self._files.to_pylist():
            facts.setdefault(_file_name(file["path"]), []).append(repr(file))
        return facts


def _predicate(rows: Rows | None) -> str | None:
    return None if rows is None else condition(rows, quoted(rows.column), literal)


def _file_name(path: str) -> str:
    """Return the last part of a path. The log and deltalake percent-encode it different numbers of times."""
    name = path.rpartition("/")[2]
    while name != unquote(name):
        name = unquote(name)
    return name

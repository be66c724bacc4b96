"""Choosing the reader for a location. A new kind of source is a new `SourceReader` or `Snapshot`, and a line here."""

from importlib.util import find_spec
from pathlib import Path

from batchcredal.errors import UsageError
from batchcredal.job.addresses import Address
from batchcredal.job.locations import Labels, Location
from batchcredal.sources.duckdb_file import DuckDbFileReader
from batchcredal.sources.files import FileReader
from batchcredal.sources.reader import SourceReader
from batchcredal.sources.spooled.delta import DeltaSnapshot
from batchcredal.sources.spooled.postgres import open_database_table
from batchcredal.sources.spooled.reader import SpoolingReader
from batchcredal.sources.spooled.snapshot import Snapshot
from batchcredal.sources.table_folders import is_delta_table


def reader_for(location: Location, job_folder: Path, partition_format: str | None = None) -> SourceReader:
    """Return a location's reader. `partition_format` is that of the job's source, and holds for its other tables too.

    Nothing is opened, but a `path` is looked at, since only its folder tells a Delta table from plain files.
    """
    if location.iceberg is not None:
        return SpoolingReader(location, job_folder, _open_iceberg_table, partition_format)
    if isinstance(location.database, Address):
        return SpoolingReader(location, job_folder, open_database_table, partition_format)
    if location.path is None:
        return DuckDbFileReader(location, str(location.database), job_folder, partition_format)
    # Of all files, only those of labels take a partition_column.
    must_be_delta = location.partition_column is not None and not isinstance(location, Labels)
    if must_be_delta or is_delta_table(location.path, job_folder):
        return SpoolingReader(location, job_folder, DeltaSnapshot, partition_format)
    return FileReader(location, location.path, job_folder)


def _open_iceberg_table(location: Location, job_folder: Path, partition: str | None) -> Snapshot:
    if find_spec("pyiceberg") is None:
        raise UsageError(
            f"{location.iceberg} needs the `iceberg` extra. Install it: pip install 'batchcredal[iceberg]'"
        )
    from batchcredal.sources.spooled.iceberg import IcebergSnapshot

    return IcebergSnapshot(location, job_folder, partition)

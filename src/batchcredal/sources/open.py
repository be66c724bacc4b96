"""Choosing the reader for a location. A new kind of source is a new `SourceReader`, and a line here."""

from pathlib import Path

from batchcredal.job.locations import Location
from batchcredal.sources.duckdb_file import DuckDbFileReader
from batchcredal.sources.files import FileReader
from batchcredal.sources.reader import SourceReader


def reader_for(location: Location, job_folder: Path) -> SourceReader:
    if location.path is not None:
        return FileReader(location, location.path, job_folder)
    return DuckDbFileReader(location, str(location.database), job_folder)

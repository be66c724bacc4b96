"""Several Parquet files as one table, without the silent surprises of reading them together."""

import os
from collections.abc import Collection, Mapping
from contextlib import suppress
from pathlib import Path
from urllib.parse import unquote

import pyarrow as pa
import pyarrow.parquet as pq

from batchcredal.errors import DataError
from batchcredal.warehouse.engine import Connection, Relation, literal_paths
from batchcredal.warehouse.files import PARTITION_MARK
from batchcredal.warehouse.sql_text import quoted

_HIVE_NULLS = ("__HIVE_DEFAULT_PARTITION__", "NULL")


class ParquetFiles:
    """`files` has each of the user's files with the Parquet file that holds its rows: itself, or a copy of it.

    `path` is as the job gives it. `folder` is the job's: the names of folders above it give no columns.
    """

    def __init__(self, files: Mapping[Path, Path], path: str, folder: Path) -> None:
        self._parquet_files = list(files.values())
        self._schemas: dict[Path, pa.Schema] = {}
        self.row_count = 0
        for file, parquet_file in files.items():
            try:
                footer = pq.read_metadata(parquet_file)
            except (OSError, pa.ArrowException) as error:
                raise DataError(
                    f"{file} is not a whole Parquet file: {str(error).rstrip('.')}. "
                    "Write it again, leave it out with a glob such as *.parquet, or name it *.csv if it is CSV."
                ) from error
            self._schemas[file] = footer.schema.to_arrow_schema()
            self.row_count += footer.num_rows
        self._names = {file: {name.casefold() for name in schema.names} for file, schema in self._schemas.items()}
        self._folder_values = {file: _hive_values(Path(os.path.relpath(file, folder)).parent) for file in files}
        self._partition_names = {name for name, value in _hive_values(Path(path)).items() if PARTITION_MARK in value}

    @property
    def spellings(self) -> list[list[str]]:
        """Each file's own column names. DuckDB renames those that differ only in case."""
        return [schema.names for schema in self._schemas.values()]

    def relation(self, connection: Connection) -> Relation:
        """Folders such as day=1 give a column only where the files have none, which DuckDB's own reading overrides."""
        in_files = set[str]().union(*self._names.values())
        names = dict.fromkeys(name for values in self._folder_values.values() for name in values)
        names = dict.fromkeys(name for name in names if name.casefold() not in in_files)
        if names and "file_index" in in_files:
            raise DataError('A column named "file_index" hides which folder a row is from. Rename it.')
        columns = "".join(
            f", ${number}[file_index::BIGINT + 1] AS {quoted(name)}" for number, name in enumerate(names, 3)
        )
        query = f"SELECT *{columns} FROM read_parquet($1, hive_partitioning = false, union_by_name = $2)"
        files = literal_paths(self._parquet_files)
        return connection.sql(query, params=[files, len(files) > 1, *map(self._folder_column, names)])

    def check_all_have(self, names: Collection[str]) -> None:
        """A file that lacks a column would give NULLs for it, which a forest scores."""
        for name in names:
            lacking = [file for file, own in self._names.items() if name.casefold() not in own]
            if len(lacking) == len(self._names):
                lacking = [file for file, values in self._folder_values.items() if name not in values]
            if 0 < len(lacking) < len(self._names):
                raise DataError(f'{lacking[0]} has no column "{name}", which the other files have. Add it there.')

    def check_stay_exact(self, key: Collection[str]) -> None:
        """Integers in one file and floats in another are all read as floats, which rounds large ones."""
        for name in key:
            fields = [(file, field) for file, schema in self._schemas.items() for field in schema]
            types = {file: field.type for file, field in fields if field.name.casefold() == name.casefold()}
            floats = [file for file, kind in types.items() if pa.types.is_floating(kind)]
            if 0 < len(floats) < len(types):
                raise DataError(
                    f'The key "{name}" is a float in {floats[0]}, but not in the other files. Cast it there.'
                )

    def _folder_column(self, name: str) -> list[object]:
        """Integers or dates where all the values are written as such. A partition is text, whatever tonight's is."""
        values = (values.get(name) for values in self._folder_values.values())
        texts = pa.array([None if value in _HIVE_NULLS else value for value in values], pa.string())
        for kind in () if name in self._partition_names else (pa.int64(), pa.date32()):
            with suppress(pa.ArrowInvalid):
                if texts.cast(kind).cast(pa.string()).equals(texts):
                    return list(texts.cast(kind).to_pylist())
        return list(texts.to_pylist())


def _hive_values(folder: Path) -> dict[str, str]:
    pairs = (part.partition("=") for part in folder.parts)
    return {unquote(name): unquote(value) for name, equals, value in pairs if name and equals}

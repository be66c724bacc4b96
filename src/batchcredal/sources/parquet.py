"""Reading several Parquet files as one table, with guards against values that would silently change or go NULL."""

from collections.abc import Collection, Iterator, Mapping, Sequence
from contextlib import suppress
from dataclasses import dataclass
from functools import cached_property
from itertools import accumulate, groupby, pairwise
from pathlib import Path
from typing import NamedTuple
from urllib.parse import unquote

import pyarrow as pa
import pyarrow.parquet as pq

from batchcredal.columns import ByColumn, column_names, in_groups
from batchcredal.db.instance import Connection, Relation, literal_paths
from batchcredal.db.sql_text import quoted
from batchcredal.db.types import has_any
from batchcredal.errors import DataError
from batchcredal.partition_names import PARTITION_MARK
from batchcredal.storage.paths import AnyPath, arrow_source, for_each, relative_name
from batchcredal.storage.urls import raise_if_s3_failed

# In a Hive-style folder name such as day=NULL, these values stand for NULL.
_HIVE_NULLS = ("__HIVE_DEFAULT_PARTITION__", "NULL")
_ROW_IN_FILE = "file_row_number"  # DuckDB's virtual column, which a real column of that name would hide


@dataclass(frozen=True)
class ParquetScan:
    """All that DuckDB needs to read some Parquet files, or a range of the rows of one."""

    files: list[AnyPath]
    groups: list[list[AnyPath]]  # the same files, with those of one schema together
    folder_columns: dict[str, list[object]]  # the columns that folder names give, with a value for each file
    rows: range | None = None  # if set, there is a single file, and only these rows of it are read

    def relation(self, connection: Connection) -> Relation:
        """Return the files' rows as a DuckDB relation.

        A folder such as day=1 gives a column only if the files have none of that name. DuckDB's Hive partitioning is
        turned off, because it would replace the files' own column with the folder's value.
        """
        values: list[object] = [literal_paths(self.files), *self.folder_columns.values()]
        names = enumerate(self.folder_columns, 2)  # parameter $1 is the list of files
        columns = "".join(f", ${number}[file_index::BIGINT + 1] AS {quoted(name)}" for number, name in names)
        options = "hive_partitioning = false"
        if len(self.groups) > 1:
            # Asked to unite all the files by name, DuckDB would hold every footer in memory at once.
            types = _united_types(connection, self.groups)
            values += [
                list(types),
                [{"name": name, "type": kind, "default_value": None} for name, kind in types.items()],
            ]
            options += f", schema = map(${len(values) - 1}, ${len(values)})"
        query = f"SELECT *{columns} FROM read_parquet($1, {options})"
        if self.rows is not None:
            query += f" WHERE {_ROW_IN_FILE} >= {self.rows.start} AND {_ROW_IN_FILE} < {self.rows.stop}"
        return connection.sql(query, params=values)


@dataclass(frozen=True)
class Piece:
    """Some consecutive rows of a table, which another machine can open."""

    table_name: str
    scan: ParquetScan
    types: dict[str, str]
    first_row: int
    row_count: int


class _File(NamedTuple):
    """One file of a table, with what its footer says."""

    path: AnyPath  # the user's file
    parquet_file: AnyPath  # the same file, or the Parquet copy of a CSV file
    schema: pa.Schema
    stored_types: int  # a hash of the Parquet schema, which tells apart types that are the same in Arrow
    group_rows: list[int]  # the number of rows in each row group
    may_hide_nanoseconds: bool  # whether INT96 times may have nanoseconds, which DuckDB would drop


class AlikeFiles(NamedTuple):
    """A group of files that have the same columns and types."""

    example: AnyPath  # the user's file that messages name
    files: list[AnyPath]
    schema: pa.Schema
    may_hide_nanoseconds: bool


class ParquetFiles:
    """The Parquet files of one table, with what their footers and their folders' names say about it.

    `files` maps each of the user's files to the Parquet file that holds its rows: the file itself, or the Parquet copy
    of a CSV file. `path` is as the job gives it, and `folder` is where that path starts. The names of folders above
    `folder` give no columns.
    """

    def __init__(self, files: Mapping[AnyPath, AnyPath], path: str, folder: AnyPath) -> None:
        self._files = for_each(lambda file: _read_footer(file, files[file]), list(files), next(iter(files.values())))
        self._lengths = [sum(file.group_rows) for file in self._files]
        self.row_count = sum(self._lengths)
        self._names = {file.path: column_names(file.schema.names) for file in self._files}
        self._folder_values = {file: _hive_values(Path(relative_name(file, folder)).parent) for file in files}
        self._partition_names = {name for name, value in _hive_values(Path(path)).items() if PARTITION_MARK in value}

    @classmethod
    def of_parts(cls, parts: Sequence[AnyPath]) -> ParquetFiles:
        """Describe Parquet parts that batchcredal wrote itself, all of which are in one folder."""
        return cls(dict(zip(parts, parts, strict=True)), "", parts[0].parent)

    @property
    def spellings(self) -> list[list[str]]:
        """Each file's column names as the file spells them, since DuckDB renames those that differ only in case."""
        return [file.schema.names for file in self._files]

    def scan(self, files: slice = slice(None), rows: range | None = None) -> ParquetScan:
        folder_columns = {name: values[files] for name, values in self._folder_columns.items()}
        groups: dict[int, list[AnyPath]] = {}
        for file in self._files[files]:
            groups.setdefault(file.stored_types, []).append(file.parquet_file)
        paths = [file.parquet_file for file in self._files[files]]
        return ParquetScan(paths, list(groups.values()), folder_columns, rows)

    def split(self, rows: int) -> Iterator[tuple[ParquetScan, range]]:
        """Split the table into scans of about `rows` rows, and yield each with the range of table rows that it reads.

        Small files are grouped with their neighbours, and a large file is cut between its row groups.
        """
        start = 0
        for files, own_rows in self._cuts(rows):
            count = sum(self._lengths[files]) if own_rows is None else len(own_rows)
            yield self.scan(files, own_rows), range(start, start + count)
            start += count

    def check_all_have(self, names: Collection[str]) -> None:
        """Refuse a column that only some of the files have.

        The other files would give NULLs for it, which a forest would score without complaint.
        """
        for name in names:
            lacking = [file for file, own in self._names.items() if name not in own]
            if len(lacking) == len(self._names):
                lacking = [file for file, values in self._folder_values.items() if name not in values]
            if 0 < len(lacking) < len(self._names):
                raise DataError(f'{lacking[0]} has no column "{name}", which the other files have. Add it there.')

    def alike(self) -> list[AlikeFiles]:
        """Group the files that have the same columns and types."""
        groups: dict[tuple[int, bool], AlikeFiles] = {}
        for file in self._files:
            empty = AlikeFiles(file.path, [], file.schema, file.may_hide_nanoseconds)
            groups.setdefault((file.stored_types, file.may_hide_nanoseconds), empty).files.append(file.parquet_file)
        return list(groups.values())

    def _cuts(self, rows: int) -> Iterator[tuple[slice, range | None]]:
        """Yield the files of each piece, and its range of rows within the file, or None if it has whole files."""
        can_cut = not any(_ROW_IN_FILE in names for names in self._names.values())
        # Files of different types stay apart, or a value would be cast twice on its way to the table's type.
        kinds = [(can_cut and sum(file.group_rows) > rows, file.stored_types) for file in self._files]
        for (is_large, _), alike in groupby(range(len(kinds)), kinds.__getitem__):
            if is_large:
                for index in alike:
                    lengths = map(sum, in_groups(self._files[index].group_rows, lambda length: length, rows))
                    for start, stop in pairwise(accumulate(lengths, initial=0)):
                        yield slice(index, index + 1), range(start, stop)
            else:
                for indices in in_groups(alike, self._lengths.__getitem__, rows):
                    yield slice(indices[0], indices[-1] + 1), None

    @cached_property
    def _folder_columns(self) -> dict[str, list[object]]:
        in_files = column_names(name for own in self._names.values() for name in own)
        names = dict.fromkeys(name for values in self._folder_values.values() for name in values)
        columns = {name: self._folder_column(name) for name in names if name not in in_files}
        if columns and "file_index" in in_files:
            raise DataError('A column named "file_index" hides which folder a row is from. Rename it.')
        return columns

    def _folder_column(self, name: str) -> list[object]:
        """Return each file's value of a column that comes from folder names such as day=1.

        The values are integers or dates if all of them are written as such, and text otherwise. The column that holds
        the partition is always text, so that its type does not depend on which partition is read.
        """
        values = (values.get(name) for values in self._folder_values.values())
        texts = pa.array([None if value in _HIVE_NULLS else value for value in values], pa.string())
        for kind in () if name in self._partition_names else (pa.int64(), pa.date32()):
            with suppress(pa.ArrowInvalid):
                if texts.cast(kind).cast(pa.string()).equals(texts):
                    return list(texts.cast(kind).to_pylist())
        return list(texts.to_pylist())


def _united_types(connection: Connection, groups: Sequence[Sequence[AnyPath]]) -> dict[str, str]:
    """Return each column's type across groups of files. Files in which it is empty have no say in that.

    pandas, for one, writes a column without values as floats, whatever it holds in other files.
    """

    def read(files: Sequence[AnyPath], *, by_name: bool = False) -> Relation:
        return connection.read_parquet(literal_paths(files), hive_partitioning=False, union_by_name=by_name)

    def types_of(files: Sequence[AnyPath]) -> ByColumn[str]:
        rows = read(files, by_name=True)
        return ByColumn(zip(rows.columns, map(str, rows.types), strict=True))

    own_types = [types_of(files[:1]) for files in groups]
    united = dict(types_of([files[0] for files in groups]))
    for name in united:
        if len({types[name] for types in own_types if name in types}) > 1:
            holders = (files for files, types in zip(groups, own_types, strict=True) if name in types)
            if filled := [files[0] for files in holders if has_any(read(files), f"{quoted(name)} IS NOT NULL")]:
                united[name] = types_of(filled)[name]
    return united


def _read_footer(file: AnyPath, parquet_file: AnyPath) -> _File:
    try:
        footer = pq.read_metadata(arrow_source(parquet_file))
        schema = footer.schema.to_arrow_schema()
    except (OSError, pa.ArrowException) as error:
        raise_if_s3_failed(error)
        raise DataError(
            f"{file} is not a whole Parquet file: {str(error).rstrip('.')}. "
            "Write it again, leave it out with a glob such as *.parquet, or name it *.csv if it is CSV."
        ) from error
    group_rows = [footer.row_group(group).num_rows for group in range(footer.num_row_groups)]
    stored_types = str(footer.schema).partition("\n")[2]  # the first line has the object's address
    is_from_spark = b"org.apache.spark.version" in (footer.metadata or {})  # Spark's times have no nanoseconds.
    may_hide_nanoseconds = " int96 " in stored_types and not is_from_spark
    return _File(file, parquet_file, schema, hash(stored_types), group_rows, may_hide_nanoseconds)


def _hive_values(folder: Path) -> dict[str, str]:
    pairs = (part.partition("=") for part in folder.parts)
    return {unquote(name): unquote(value) for name, equals, value in pairs if name and equals}

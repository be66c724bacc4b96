"""Reading users' tables, from Parquet, CSV or DuckDB, in Arrow chunks."""

from collections import Counter
from collections.abc import Collection, Generator, Iterator, Mapping, Sequence
from contextlib import contextmanager
from dataclasses import dataclass, replace
from functools import cached_property
from pathlib import Path

import duckdb
import pyarrow as pa
from duckdb.sqltypes import DuckDBPyType

from batchcredal.columns import find_columns
from batchcredal.errors import DataError, TryLaterError, UsageError, did_you_mean, listed
from batchcredal.job.settings import CalibrationRows, Csv, Labels, Location, Source
from batchcredal.warehouse.column_types import stored_type, travels_as_text
from batchcredal.warehouse.csv_copy import parquet_copy
from batchcredal.warehouse.csv_faults import layout_advice
from batchcredal.warehouse.csv_file import CsvFile, has_csv_name
from batchcredal.warehouse.csv_values import CsvValues
from batchcredal.warehouse.engine import Connection, Engine, Relation, first_line
from batchcredal.warehouse.files import PARTITION_MARK, list_files, with_partition
from batchcredal.warehouse.parquet import ParquetFiles
from batchcredal.warehouse.sql_text import quoted


class InputMissingError(TryLaterError):
    def __init__(self, path: Path) -> None:
        super().__init__(f"There is no file at {path}. Check the path, or run again when its data has arrived.")
        self.path = path


@dataclass(frozen=True)
class Chunk:
    first_row: int  # how many rows came before
    features: pa.RecordBatch | pa.Table
    carried: pa.RecordBatch | pa.Table  # columns that pass through unchanged


@dataclass(frozen=True)
class SourceTable:
    name: str  # for messages
    connection: Connection
    relation: Relation
    is_one_partition: bool  # the location itself picks the partition
    files: ParquetFiles | None = None
    csv: CsvValues | None = None

    @property
    def row_count(self) -> int | None:
        return self.files.row_count if self.files else None

    @property
    def fingerprint(self) -> str | None:
        return self.files.fingerprint if self.files else None

    def find(self, wanted: Sequence[str], needed_by: str) -> dict[str, str]:
        """Each wanted column, with the table's spelling of it."""
        try:
            found = find_columns(wanted, self.relation.columns, self.name, needed_by)
        except DataError as error:
            if self.csv and (advice := layout_advice(self.csv.files[0])):
                raise DataError(f"{error}{advice}") from error
            raise
        self._check_have_no_twins(found)
        if self.files:
            self.files.check_all_have(found)
        return dict(zip(wanted, found, strict=True))

    @cached_property
    def types(self) -> dict[str, DuckDBPyType]:
        return dict(zip(self.relation.columns, self.relation.types, strict=True))

    def stored_types(self, columns: Mapping[str, str]) -> dict[str, str]:
        return {name: stored_type(self.types[column], column) for name, column in columns.items()}

    def exportable(self, column: str) -> str:
        """SQL for the column in a type that Arrow and Parquet hold exactly."""
        return quoted(column) + ("::VARCHAR" if travels_as_text(self.types[column]) else "")

    def chunks(
        self, features: Mapping[str, str], carried: Mapping[str, str], rows: int, numeric: Collection[str]
    ) -> Generator[Chunk]:
        """Both mappings are as `find` gives them. `numeric` names the features that the model takes as numbers."""
        first_row = 0
        with self.reading(), self._select(features, carried, numeric).to_arrow_reader(rows) as reader:
            for batch in reader:
                arrays = batch.columns
                yield Chunk(
                    first_row,
                    pa.record_batch(arrays[: len(features)], names=list(features)),
                    pa.record_batch(arrays[len(features) :], names=list(carried)),
                )
                first_row += batch.num_rows
        if self.row_count not in (None, first_row):
            raise DataError(f"{self.name} changed while it was read. Run again once it is written.")

    def content_hash(self, columns: Sequence[str]) -> str:
        """Of these columns' values, whatever the order of the rows."""
        with self.reading():
            totals = self.relation.aggregate(f"count(*), sum(hash({', '.join(map(quoted, columns))}))").fetchall()
        return repr((totals, self.csv.decimal) if self.csv else totals)  # the mark decides what the text means

    def read(self, columns: Sequence[str], most_rows: int | None) -> pa.Table:
        """Into memory."""
        with self.reading():
            values = map(self.csv.typed if self.csv else quoted, columns)
            named = (f"{value} AS {quoted(column)}" for value, column in zip(values, columns, strict=True))
            relation = self.relation.project(", ".join(named))
            return (relation if most_rows is None else relation.limit(most_rows)).to_arrow_table()

    @contextmanager
    def reading(self) -> Iterator[None]:
        try:
            yield
        except duckdb.OutOfMemoryException:
            raise
        except (duckdb.Error, OSError, pa.ArrowException) as error:  # in mid-stream, DuckDB's arrive as the others
            raise DataError(f"Cannot read {self.name}: {first_line(error)} Repair it, and run again.") from error

    def _check_have_no_twins(self, columns: Sequence[str]) -> None:
        """DuckDB cannot tell "A" from "a", and would give one for the other."""
        folded = {column.casefold() for column in columns}
        for names in self.files.spellings if self.files else [self.relation.columns]:
            for name, count in Counter(name.casefold() for name in names).items():
                if count > 1 and name in folded:
                    twins = listed(other for other in names if other.casefold() == name)
                    raise DataError(f"{self.name} has the columns {twins}, which SQL cannot tell apart. Rename one.")

    def _select(self, features: Mapping[str, str], carried: Mapping[str, str], numeric: Collection[str]) -> Relation:
        if self.csv:
            self.csv.check_decimal_mark([column for name, column in features.items() if name in numeric])
            values = [self.csv.feature(column, name in numeric) for name, column in features.items()]
        else:
            values = list(map(quoted, features.values()))
        values += map(self.exportable, carried.values())
        # Numbered, because a feature may be carried too.
        return self.relation.project(", ".join(f'{value} AS "#{number}"' for number, value in enumerate(values)))


@contextmanager
def open_table(location: Location, folder: Path, engine: Engine, partition: str | None = None) -> Iterator[SourceTable]:
    if location.path is not None:
        name = with_partition(location.path, partition)
        paths = list_files(location.path, folder, partition)
        if not paths:
            raise InputMissingError(folder / name)
        csv_files = _csv_files(paths, location.csv, name)
        copies = {file.path: parquet_copy(file, engine.scratch) for file in csv_files}
        files = ParquetFiles({path: copies.get(path, path) for path in paths}, location.path, folder)
        with engine.connect() as connection:
            try:
                relation = files.relation(connection)
            except duckdb.Error as error:
                raise DataError(f"Cannot read {name}: {first_line(error)}") from error
            table = SourceTable(name, connection, relation, PARTITION_MARK in location.path, files)
            yield _as_csv(table, csv_files, location) if csv_files else table
        return

    if location.csv is not None:
        raise UsageError(f"{location.database} is a DuckDB file, which takes no CSV settings. Remove them.")
    database = with_partition(str(location.database), partition)
    if not (folder / database).exists():
        raise InputMissingError(folder / database)
    with engine.connect(folder / database) as connection:
        connection.execute("SET file_search_path = ?", [str(folder)])
        is_one_partition = PARTITION_MARK in str(location.database)
        try:
            if location.query is not None:
                name = f"the query on {database}"
                relation, binds_partition = _query(connection, location.query, partition)
                is_one_partition |= binds_partition
            else:
                name = f'table "{location.table}" of {database}'
                relation = _table(connection, str(location.table), database)
        except duckdb.Error as error:
            raise UsageError(f"Cannot run {name}: {error}") from error
        yield SourceTable(name, connection, relation, is_one_partition)


def _csv_files(paths: Sequence[Path], settings: Csv | None, name: str) -> list[CsvFile]:
    """All of the files, or none."""
    if settings is None:
        others = [path for path in paths if not has_csv_name(path)]
        if len(others) == len(paths):
            return []
        if others:
            raise DataError(f"{name} holds CSV files, and also {others[0]}. Pick one kind with a glob such as *.csv.")
    return [CsvFile.of(path, settings or Csv()) for path in paths]


def _as_csv(table: SourceTable, files: Sequence[CsvFile], location: Location) -> SourceTable:
    values, relation = CsvValues(files, (location.csv or Csv()).decimal, table.relation), table.relation
    with table.reading():
        if isinstance(location, Source):
            relation = values.with_integers(location.key, location.keep)
        elif isinstance(location, Labels):  # any column but the label may be the source's key
            others = [column for column in relation.columns if column.casefold() != location.label.casefold()]
            relation = values.with_integers(others, [])
    if isinstance(location, Labels | CalibrationRows):
        relation = values.with_label_points(relation, location.label)
    return replace(table, relation=relation, csv=values)


def single_select(connection: Connection, query: str) -> tuple[str, set[str]]:
    """The statement without its semicolon, so that it can be a subquery, and the names of its parameters."""
    statements = connection.extract_statements(query)
    # A PIVOT is a SELECT with a step of its own before it.
    if len(statements) != 1 or statements[0].type not in (duckdb.StatementType.SELECT, duckdb.StatementType.MULTI):
        raise UsageError(f"The query must be one SELECT statement, but it is: {query}")
    text = statements[0].query.encode()
    ends = [start for start, _ in duckdb.tokenize(text.decode()) if text[start : start + 1] == b";"]
    return text[: min(ends, default=None)].decode(), statements[0].named_parameters


def _query(connection: Connection, query: str, partition: str | None) -> tuple[Relation, bool]:
    statement, parameters = single_select(connection, query)
    if "partition" not in parameters:
        return connection.sql(statement), False
    if partition is None:
        raise UsageError("The query uses $partition. Give one with --partition.")
    return connection.sql(statement, params={"partition": partition}), True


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

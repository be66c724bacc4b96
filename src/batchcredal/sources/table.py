"""A user's table, once it is open: its columns, and its rows in Arrow chunks."""

from collections import Counter
from collections.abc import Collection, Generator, Mapping, Sequence
from contextlib import AbstractContextManager
from dataclasses import dataclass, field
from functools import cached_property
from types import MappingProxyType

import numpy as np
import pyarrow as pa
from duckdb.sqltypes import DuckDBPyType

from batchcredal.columns import find_columns, joined_batches
from batchcredal.db.errors import first_line, translating
from batchcredal.db.instance import Connection, Relation
from batchcredal.db.sql_text import quoted
from batchcredal.db.types import stored_type, travels_as_text
from batchcredal.errors import DataError, listed
from batchcredal.sources.csv.types import CsvValues
from batchcredal.sources.fingerprints import Fingerprint, Hashes, row_hash
from batchcredal.sources.parquet import ParquetFiles, Piece

_HASHED_AT_ONCE = 2**17  # rows in a batch, when a table is read only for its fingerprint


@dataclass(frozen=True)
class Chunk:
    """Consecutive rows of a table that are read and scored together."""

    first_row: int  # how many rows came before
    features: pa.RecordBatch | pa.Table
    carried: pa.RecordBatch | pa.Table  # columns that pass through unchanged
    # A hash of each row, for the fingerprint. It is empty unless the chunk comes from `Selection.chunks`.
    hashes: Hashes = field(default_factory=lambda: np.empty(0, np.uint64))

    def after(self, rows: int) -> Chunk:
        """Return this chunk without its first `rows` rows."""
        return Chunk(self.first_row + rows, self.features.slice(rows), self.carried.slice(rows), self.hashes[rows:])


@dataclass(frozen=True)
class SourceTable:
    """An open table of the user's, with the DuckDB connection that reads it."""

    name: str  # for messages
    connection: Connection
    relation: Relation
    files: ParquetFiles | None = None
    csv: CsvValues | None = None
    first_row: int = 0  # for a piece of a table, how many rows come before it
    unread: Sequence[str] = ()  # the columns that a copied table has, but that the step did not ask for
    is_cut_short: bool = False  # whether only the first rows were copied, since the step asked for no more
    version: str | None = None  # of a Delta or Iceberg table

    @property
    def row_count(self) -> int | None:
        """The number of rows according to the Parquet footers, or None where there are no footers to ask."""
        return self.files.row_count if self.files and not self.is_cut_short else None

    def check_has(self, rows_read: int) -> None:
        """Raise a DataError if the number of rows that were read is not the number that the footers gave."""
        if self.row_count not in (None, rows_read):
            raise DataError(f"{self.name} changed while it was read. Run again once it is written.")

    def pieces(self, rows: int) -> list[Piece]:
        """Split a Parquet table into consecutive pieces of about `rows` rows each. There is always at least one."""
        assert self.files is not None and self.csv is None
        types = {name: str(kind) for name, kind in self.types.items()}
        return [Piece(self.name, scan, types, span.start, len(span)) for scan, span in self.files.split(rows)]

    def find(self, wanted: Sequence[str], needed_by: str) -> dict[str, str]:
        """Map each wanted column to the table's own spelling of its name.

        A missing or ambiguous column raises a DataError. `needed_by` says in that message what needs the column.
        """
        try:
            found = find_columns(wanted, [*self.relation.columns, *self.unread], self.name, needed_by)
        except DataError as error:
            if self.csv and (advice := self.csv.text.files[0].header_advice()):
                raise DataError(f"{error}{advice}") from error
            raise
        check_have_no_twins(found, self.files.spellings if self.files else [self.relation.columns], self.name)
        if self.files:
            self.files.check_all_have(found)
        return dict(zip(wanted, found, strict=True))

    def holding(self, column: str, value: str) -> str:
        """Return the start of a message that says a column holds a value. For a CSV file it includes the line."""
        return self.csv.text.holding(column, value) if self.csv else f'Column "{column}" of {self.name} holds "{value}"'

    @cached_property
    def types(self) -> dict[str, DuckDBPyType]:
        return dict(zip(self.relation.columns, self.relation.types, strict=True))

    def stored_types(self, columns: Mapping[str, str]) -> dict[str, str]:
        return {name: stored_type(self.types[column], column) for name, column in columns.items()}

    def exportable(self, column: str) -> str:
        """Return SQL that selects the column in a type that Arrow and Parquet hold exactly."""
        return quoted(column) + ("::VARCHAR" if travels_as_text(self.types[column]) else "")

    def select(
        self,
        features: Mapping[str, str],
        carried: Mapping[str, str],
        numeric: Collection[str],
        unhashed: Mapping[str, str] = MappingProxyType({}),
    ) -> Selection:
        """Select the columns that a step reads. The three mappings are as `find` returns them.

        `numeric` names the features that the model takes as numbers. The `unhashed` columns are carried after the
        others, and are no part of the table's fingerprint.
        """
        passing = [*carried.values(), *unhashed.values()]
        with self.reading():
            if self.csv:
                values = [*self.csv.features(features, numeric), *map(self.csv.carried, passing)]
            else:
                values = [*map(quoted, features.values()), *map(self.exportable, passing)]
            # The columns are named by number, because one column may be both a feature and carried.
            relation = self._as_written.project(", ".join(f'{value} AS "#{n}"' for n, value in enumerate(values)))
        types = [(name, str(self.types[column])) for name, column in [*features.items(), *carried.items()]]
        return Selection(self, relation, list(features), [*carried, *unhashed], repr(types), len(types))

    def read(self, columns: Sequence[str], most_rows: int | None, key: Collection[str] = ()) -> pa.Table:
        """Read columns into memory. Those in `key` get the types in which a job would carry them to its results."""
        with self.reading():
            if self.csv:
                values = self.csv.typed(columns, key)
            else:
                values = [self.exportable(column) if column in key else quoted(column) for column in columns]
            named = (f"{value} AS {quoted(column)}" for value, column in zip(values, columns, strict=True))
            relation = self._as_written.project(", ".join(named))
            return (relation if most_rows is None else relation.limit(most_rows)).to_arrow_table()

    def reading(self) -> AbstractContextManager[None]:
        """Return a context manager to wrap around any reading of rows, so that an error names the table."""
        return translating(
            lambda error: DataError(f"Cannot read {self.name}: {first_line(error)} Repair it, and run again.")
        )

    @property
    def _as_written(self) -> Relation:
        """The table before any typing. For CSV files that is their text, and otherwise it is `relation` itself."""
        return self.csv.text.relation if self.csv else self.relation


def check_have_no_twins(columns: Sequence[str], spellings: Sequence[Sequence[str]], table_name: str) -> None:
    """Refuse a column whose name differs from another's only in letter case, in any of the lists in `spellings`.

    DuckDB cannot tell "A" from "a", and would return one column for the other.
    """
    folded = {column.casefold() for column in columns}
    for names in spellings:
        for name, count in Counter(name.casefold() for name in names).items():
            if count > 1 and name in folded:
                twins = listed(other for other in names if other.casefold() == name)
                raise DataError(f"{table_name} has the columns {twins}, which SQL cannot tell apart. Rename one.")


@dataclass(frozen=True)
class Selection:
    """The columns of a table that a step reads."""

    table: SourceTable
    relation: Relation
    features: list[str]
    carried: list[str]
    types: str  # the names and types of the hashed columns, which go into the fingerprint
    hashed_count: int  # how many of the leading columns of `relation` are hashed

    def chunks(self, rows: int) -> Generator[Chunk]:
        first_row = self.table.first_row
        table = self.table
        with table.reading(), self.relation.project(f"*, {self._row_hash}").to_arrow_reader(rows) as reader:
            for batch in joined_batches(reader, rows):  # DuckDB ends a batch with each file, however small
                *arrays, hashes = batch.columns
                yield Chunk(
                    first_row,
                    pa.record_batch(arrays[: len(self.features)], names=self.features),
                    pa.record_batch(arrays[len(self.features) :], names=self.carried),
                    hashes.to_numpy().copy(),  # a view would keep the whole batch alive
                )
                first_row += batch.num_rows
        table.check_has(first_row)

    def fingerprint(self, *, is_ordered: bool) -> Fingerprint:
        """Scan the table only for its fingerprint. Adding up the hashes from `chunks` gives the same result."""
        fingerprint = Fingerprint(self.types, is_ordered, self.table.first_row)
        with self.table.reading(), self.relation.project(self._row_hash).to_arrow_reader(_HASHED_AT_ONCE) as reader:
            for batch in reader:
                fingerprint.add(batch[0].to_numpy())
        return fingerprint

    @property
    def _row_hash(self) -> str:
        columns = zip(map(quoted, self.relation.columns), self.relation.types, strict=True)
        return row_hash(list(columns)[: self.hashed_count])

"""A table, a view or a query of PostgreSQL, read in a read-only transaction."""

from collections.abc import Generator, Iterator, Sequence
from contextlib import closing, contextmanager
from functools import cached_property
from pathlib import Path
from typing import TYPE_CHECKING

import pyarrow as pa

from batchcredal.db.postgres import TEXT_SETTINGS, connect, translating
from batchcredal.db.sql_text import quoted, script
from batchcredal.errors import DataError, TryLaterError, UsageError, did_you_mean, listed
from batchcredal.job.addresses import PROFILE_SCHEME, Address
from batchcredal.job.locations import Location
from batchcredal.sources.partition_column import PartitionColumn, Rows, condition
from batchcredal.sources.spooled.adbc import AdbcTable, name_of, streamed
from batchcredal.sources.spooled.postgres_columns import Digits, PostgresColumn
from batchcredal.sources.spooled.query_text import as_subquery, postgres_literal
from batchcredal.sources.spooled.snapshot import Request, Snapshot, Stream

if TYPE_CHECKING:
    from adbc_driver_manager.dbapi import Cursor

_BATCH_BYTES = 2**22  # a quarter of the driver's default, since several batches are in memory at once
_BEGINNING = (
    "BEGIN ISOLATION LEVEL REPEATABLE READ READ ONLY",
    # Otherwise a scan of a large table starts wherever another one has got to, and no checkpoint would fit its rows.
    "SET LOCAL synchronize_seqscans = off",
    *TEXT_SETTINGS,
)
_NO_PARALLEL_SCAN = "SET LOCAL max_parallel_workers_per_gather = 0"  # Workers interleave their rows by chance.


def open_database_table(location: Location, job_folder: Path, partition: str | None) -> Snapshot:
    """Return the table of a URI or a connection profile. Only a connection tells which database a profile is for."""
    address = location.database
    assert isinstance(address, Address)
    if address.startswith(PROFILE_SCHEME):
        with connect(address) as connection, translating(f"ask {address} for its kind"):
            if connection.adbc_get_info().get("vendor_name") != "PostgreSQL":
                return AdbcTable(address, location, partition)
    return PostgresTable(address, location, partition)


class PostgresTable:
    """Each method has a connection of its own, so no transaction stays open while rows are scored."""

    version = None

    def __init__(self, address: Address, location: Location, partition: str | None) -> None:
        self.name = name_of(location)
        self._address = address
        self._table = location.table
        self._from: str | None = None  # SQL for the table, once its name has been looked up
        if location.query is not None:
            self._from = f"{as_subquery(location.query, partition and postgres_literal(partition))[0]} AS source_rows"

    @cached_property
    def schema(self) -> pa.Schema:
        return pa.schema((field.name, PostgresColumn(field, is_exact=False).kind) for field in self._described)

    def state_of(self, rows: Rows | None) -> Sequence[object]:
        raise NotImplementedError("A database has no log.")

    def values(self, column: PartitionColumn) -> Generator[pa.Array]:
        value = self._compared(column.name)
        if column.holds_times:
            in_utc = f"{value} AT TIME ZONE 'UTC'" if getattr(column.kind, "tz", None) else f"{value}::timestamp"
            # Python cannot hold infinity, or a year outside these.
            is_usual = f"{value} BETWEEN '0002-01-01' AND '9998-12-31'"
            value = f"CASE WHEN {is_usual} THEN date_trunc('{column.unit}', {in_utc}) END"
        with (
            self._transaction() as cursor,
            closing(streamed(cursor, f"SELECT DISTINCT {value} FROM {self._from}")) as batches,
        ):
            yield from (batch[0] for batch in batches)

    def read(self, request: Request) -> Stream:
        types: dict[str, str] = {}
        return Stream(self._read(request, types), types)

    def _read(self, request: Request, types: dict[str, str]) -> Generator[pa.RecordBatch]:
        """Stream the result of one statement, and keep `types` up to date with the digits that have been seen."""
        with self._transaction() as cursor:
            # This locks the table against changes to its columns, so they stay as they are described here.
            described = self._describe(cursor)
            if not described.equals(self._described, check_metadata=True):
                raise TryLaterError(f"The columns of {self.name} changed while it was read. Run again.")
            columns = [PostgresColumn(described.field(name), name in request.exact) for name in request.columns]
            faults = [(column, fault) for column in columns for fault in column.faults]
            digits = [Digits(column, self.name) for column in columns if column.comes_as_digits]
            schema = pa.schema((column.name, column.kind) for column in columns)
            if self._table is not None:
                cursor.execute(_NO_PARALLEL_SCAN)
            with closing(streamed(cursor, self._statement(columns, request))) as batches:
                for batch in batches:
                    if faults and (found := batch.columns[-1].drop_null()):
                        column, fault = faults[found[0].as_py()]
                        raise DataError(
                            f'Column "{column.name}" of {self.name} holds {fault.what}, which cannot be read exactly. '
                            f"{fault.remedy}"
                        )
                    rows = pa.record_batch(batch.columns[: len(columns)], schema=schema)
                    for own in digits:
                        own.see(rows[own.column.name])
                        types[own.column.name] = own.sql_type
                    yield rows

    def _statement(self, columns: Sequence[PostgresColumn], request: Request) -> str:
        """Return the SELECT. If any column can have a fault, a last one holds the number of the row's first fault.

        A faulty value is itself left out, since the driver may fail on it with a message that names no column.
        """
        values = [
            f"CASE WHEN {test} THEN NULL ELSE {column.value} END"
            if (test := " OR ".join(fault.test for fault in column.faults))
            else column.value
            for column in columns
        ]
        if tests := [fault.test for column in columns for fault in column.faults]:
            values.append(f"CASE {' '.join(f'WHEN {test} THEN {number}' for number, test in enumerate(tests))} END")
        statement = f"SELECT {', '.join(values)} FROM {self._from}"
        if (rows := request.rows) is not None:
            statement += f" WHERE {condition(rows, self._compared(rows.column), postgres_literal)}"
        return statement if request.most_rows is None else f"{statement} LIMIT {request.most_rows}"

    def _compared(self, name: str) -> str:
        """Return SQL for a partition column. Most types stay as they are, so an index or a partition can serve."""
        return PostgresColumn(self._described.field(name), is_exact=False).value

    @cached_property
    def _described(self) -> pa.Schema:
        with self._transaction() as cursor:
            return self._describe(cursor)

    def _describe(self, cursor: Cursor) -> pa.Schema:
        """Return the columns as the driver sees them.

        A role that may read only some columns of a table sees those alone.
        """
        if self._from is None:
            self._from = self._looked_up(cursor, str(self._table))
        (empty,) = streamed(cursor, f"SELECT * FROM {self._from} LIMIT 0")
        return empty.schema

    def _looked_up(self, cursor: Cursor, name: str) -> str:
        """Return SQL for the readable columns of a table. Letter case is ignored where that is unambiguous."""
        tables = pa.Table.from_batches(streamed(cursor, script("postgres/source_tables.sql"))).to_pylist()
        by_name = {f"{table['schema']}.{table['name']}": table for table in tables}
        by_name |= {table["name"]: table for table in tables if table["is_on_path"]}
        alike = [name] if name in by_name else [known for known in by_name if known.casefold() == name.casefold()]
        if len(alike) > 1:
            raise UsageError(f'{self._address} has several tables that could be "{name}": {listed(alike)}. Name one.')
        if not alike:
            advice = did_you_mean(name, by_name) or " Check its name, its schema and the database."
            raise UsageError(f'{self._address} has no table "{name}".{advice}')
        table = by_name[alike[0]]
        whole = quoted(table["schema"], table["name"])
        query = script("postgres/readable_columns.sql", table=str(table["oid"]))
        columns = pa.Table.from_batches(streamed(cursor, query))["name"].to_pylist()
        # Without any readable column, the server's own error says which permission is missing.
        return f"(SELECT {', '.join(map(quoted, columns)) or '*'} FROM {whole}) AS source_rows"

    @contextmanager
    def _transaction(self) -> Iterator[Cursor]:
        with connect(self._address) as connection, translating(f"read {self.name}"), connection.cursor() as cursor:
            for statement in _BEGINNING:
                cursor.execute(statement)
            cursor.adbc_statement.set_options(**{"adbc.postgresql.batch_size_hint_bytes": str(_BATCH_BYTES)})
            yield cursor

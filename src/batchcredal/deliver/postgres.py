"""The target that is a schema of PostgreSQL. A parcel and its receipts are written in one transaction."""

from collections.abc import Iterator, Sequence
from contextlib import contextmanager, suppress
from typing import TYPE_CHECKING

import pyarrow as pa

from batchcredal.db.postgres import TEXT_SETTINGS, execute, reason_of, translating
from batchcredal.db.sql_text import literal, quoted
from batchcredal.deliver import postgres_types
from batchcredal.deliver.postgres_schema import FoundTable, PostgresSchema
from batchcredal.deliver.receipts import (
    RECEIPTS_MEANING,
    RECEIPTS_TABLE,
    Receipt,
    Receipts,
    by_subject,
    receipts_as_table,
    receipts_in,
)
from batchcredal.deliver.target import Column, Parcel, Replacement, TargetChangedError, streamed
from batchcredal.errors import DataError, TryLaterError, UsageError
from batchcredal.hashing import short_hash

if TYPE_CHECKING:
    from adbc_driver_manager.dbapi import Connection

_STAGING_TABLE = "_batchcredal_incoming"
_RECEIPT_TYPES = {pa.string(): "text", pa.int32(): "integer", pa.timestamp("us"): "timestamp without time zone"}
_RECEIPT_COLUMNS = [Column(field.name, _RECEIPT_TYPES[field.type], "") for field in receipts_as_table([]).schema]
_LONGEST_TIMEOUT = 2**31 - 1  # in milliseconds


class PostgresTarget:
    """Every setting and lock lasts for one transaction only, as a pooler of connections requires."""

    conversion = staticmethod(postgres_types.conversion)

    def __init__(
        self, name: str, connection: Connection, schema: str, tables: list[str], job: str, lock_wait: float
    ) -> None:
        self.name = name
        self.tables = tables
        if (vendor := connection.adbc_get_info().get("vendor_name")) != "PostgreSQL":
            raise UsageError(f"Cannot deliver to {name}, which is in {vendor}. Name a PostgreSQL database.")
        self._cursor = connection.cursor()
        self._schema = PostgresSchema(self._cursor, schema, job, name)
        self._lock_timeout = max(1, round(min(lock_wait * 1000, _LONGEST_TIMEOUT)))  # 0 would mean no limit.
        self._held: Receipts = {}
        self._found: dict[str, FoundTable] = {}  # the tables as they were when the receipts were last read

    def check(self, carried: Sequence[str]) -> None:
        with self._transaction("read"):
            self._schema.check_permissions([*self.tables, RECEIPTS_TABLE], carried)

    def receipts(self) -> Receipts:
        with self._transaction("read"):
            self._held = self._read_receipts()
        return self._held

    def column_types(self, table: str) -> dict[str, str]:
        return self._found[table].types if table in self._found else {}

    def read(self, table: str) -> pa.Table | None:
        with self._transaction("read"):
            return self._read(table) if self._schema.own_tables([table]) else None

    def accept(self, parcel: Parcel) -> None:
        # Changing a table's columns locks its readers out, so that is committed by itself, before the slow part.
        with self._transaction("write"):
            self._shape(parcel.replacements)
        with self._transaction("write"):
            if self._read_receipts() != self._held:
                raise TargetChangedError
            for replacement in parcel.replacements:
                try:
                    self._replace(replacement)
                except self._cursor.connection.DataError as error:
                    refused = f'PostgreSQL refused a value for "{replacement.table}": {reason_of(error)}.'
                    raise DataError(f"{refused} Mend it in the source.") from None
            self._give(parcel.receipts)

    @contextmanager
    def _transaction(self, task: str) -> Iterator[None]:
        """Run a block in a transaction. To "write", it first waits for any other delivery to the schema.

        An error must leave the block. PostgreSQL answers a COMMIT after a failed statement with a silent rollback.
        """
        with translating(f"{task} {self.name}", "`batchcredal check` tries the permissions."):
            try:
                # At a stricter level, a transaction that had waited for the lock would not see what it had waited for.
                self._execute(f"BEGIN ISOLATION LEVEL READ COMMITTED{' READ ONLY' if task == 'read' else ''}")
                for statement in TEXT_SETTINGS:
                    self._execute(statement)
                self._execute("SET LOCAL TimeZone = 'UTC'")  # A column of times that loses its zone is in UTC.
                self._execute(f"SET LOCAL lock_timeout = {self._lock_timeout}")
                if task == "write":
                    key = int(short_hash("batchcredal", self._schema.name), 16) // 2  # The key is a signed bigint.
                    self._execute(f"SELECT pg_advisory_xact_lock({key})::text")
                yield
                self._execute("COMMIT")
            except BaseException:
                with suppress(self._cursor.connection.Error):
                    self._execute("ROLLBACK")
                raise

    def _read(self, table: str) -> pa.Table:
        return self._cursor.execute(f"SELECT * FROM {self._schema.qualified(table)}").fetch_arrow_table()

    def _read_receipts(self) -> Receipts:
        self._found = self._schema.own_tables([*self.tables, RECEIPTS_TABLE])
        receipts = receipts_in(self._read(RECEIPTS_TABLE)) if RECEIPTS_TABLE in self._found else []
        return by_subject(receipt for receipt in receipts if receipt.table_name in self._found)

    def _shape(self, replacements: Sequence[Replacement]) -> None:
        found = self._schema.own_tables([*self.tables, RECEIPTS_TABLE])
        if RECEIPTS_TABLE not in found:
            self._schema.create(RECEIPTS_TABLE, RECEIPTS_MEANING, _RECEIPT_COLUMNS, "partition_id")
        for own in replacements:
            if own.table in found:
                self._schema.reshape(own.table, found[own.table].types, own.columns)
            else:  # If it was dropped, its receipts no longer hold.
                self._schema.create(own.table, own.meaning, own.columns, own.id_column)
                self._delete(RECEIPTS_TABLE, f"table_name = {literal(own.table)}")

    def _replace(self, own: Replacement) -> None:
        """Replace rows with DELETE and COPY. Unlike TRUNCATE, those let readers go on with the earlier rows."""
        self._delete(own.table, own.condition)
        if not own.row_count:
            return
        # The driver never compares types: it would store an integer's bits in a column of doubles. The DELETE's lock
        # keeps the columns as they are from here on.
        types = self._schema.own_tables([own.table])[own.table].types
        if any(types.get(column.name) != column.type for column in own.columns):
            raise TargetChangedError
        rows = streamed(own.file, own.batch_rows)
        if all(postgres_types.is_sent_in_binary(column.type) for column in own.columns):
            written = self._cursor.adbc_ingest(own.table, rows, "append", db_schema_name=self._schema.name)
        else:
            written = self._insert_with_casts(own.table, rows, own.columns)
        if written != own.row_count:
            raise TryLaterError(f'"{own.table}" in {self.name} took {written:,} of {own.row_count:,} rows. Run again.')

    def _insert_with_casts(self, table: str, rows: pa.Table | pa.RecordBatchReader, columns: Sequence[Column]) -> int:
        """Insert rows by way of a temporary table, so that PostgreSQL parses those values that are sent as text."""
        written = self._cursor.adbc_ingest(_STAGING_TABLE, rows, temporary=True)
        names = ", ".join(quoted(column.name) for column in columns)
        values = ", ".join(f"{quoted(column.name)}::{column.type}" for column in columns)
        into = self._schema.qualified(table)
        self._execute(f"INSERT INTO {into} ({names}) SELECT {values} FROM pg_temp.{_STAGING_TABLE}")
        self._execute(f"DROP TABLE pg_temp.{_STAGING_TABLE}")
        return written

    def _give(self, receipts: Sequence[Receipt]) -> None:
        subjects = ", ".join(f"({literal(table)}, {literal(name)})" for table, name in by_subject(receipts))
        self._delete(RECEIPTS_TABLE, f"(table_name, partition_id) IN (VALUES {subjects})")
        self._insert_with_casts(RECEIPTS_TABLE, receipts_as_table(receipts), _RECEIPT_COLUMNS)

    def _delete(self, table: str, condition: str) -> None:
        self._execute(f"DELETE FROM {self._schema.qualified(table)} WHERE {condition}")

    def _execute(self, statement: str) -> None:
        execute(self._cursor, statement)

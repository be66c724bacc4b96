"""Streaming a statement's result through ADBC, and the tables of drivers other than PostgreSQL's."""

import re
from collections.abc import Generator, Iterator, Sequence
from concurrent.futures import ThreadPoolExecutor
from contextlib import closing, contextmanager, suppress
from functools import cached_property
from typing import TYPE_CHECKING

import pyarrow as pa

from batchcredal.db.postgres import connect, translating
from batchcredal.errors import UsageError
from batchcredal.job.addresses import Address
from batchcredal.job.locations import Location
from batchcredal.sources.partition_column import Between, PartitionColumn, Rows
from batchcredal.sources.spooled.query_text import as_subquery
from batchcredal.sources.spooled.snapshot import Request, Stream

if TYPE_CHECKING:
    from adbc_driver_manager.dbapi import Cursor

_PLAIN_NAME = re.compile(r"[^\W\d]\w*(\.[^\W\d]\w*)*")


def name_of(location: Location) -> str:
    return f'table "{location.table}" of {location.database}' if location.table else f"the query on {location.database}"


def streamed(cursor: Cursor, query: str, parameters: Sequence[object] = ()) -> Generator[pa.RecordBatch]:
    """Yield a query's rows, or one empty batch if it has none. Closing the generator cancels the query.

    Another thread waits for the server, since this one could not heed a signal meanwhile. It also fetches the next
    batch while the caller works on this one.
    """

    def fetched() -> Generator[pa.RecordBatch]:
        cursor.execute(query, parameters or None)
        with cursor.fetch_record_batch() as reader:
            yield next(reader, None) or pa.record_batch(
                [pa.nulls(0, kind) for kind in reader.schema.types], reader.schema
            )
            yield from reader

    with closing(fetched()) as batches, ThreadPoolExecutor(1) as background:
        try:
            fetching = background.submit(next, batches, None)
            while (batch := fetching.result()) is not None:
                fetching = background.submit(next, batches, None)
                yield batch
        except BaseException:
            with suppress(cursor.connection.Error):  # Not every driver can cancel.
                cursor.connection.adbc_cancel()
            raise


class AdbcTable:
    """A table or query of a database whose dialect we do not know.

    Dialects quote names in different ways, and one that took a quoted name for a text would give wrong rows without an
    error. So only plain names are written into SQL, every column is fetched, and each value is a `?` parameter.
    """

    version = None

    def __init__(self, address: Address, location: Location, partition: str | None) -> None:
        self.name = name_of(location)
        self._address = address
        if location.query is None:
            self._from = self._plain(str(location.table))
            self._parameters: list[object] = []
        else:
            subquery, count = as_subquery(location.query, partition and "?")
            self._from = f"{subquery} source_rows"
            self._parameters = [partition] * count

    @cached_property
    def schema(self) -> pa.Schema:
        with closing(self._select("*", " WHERE 1 = 0")) as batches:
            return next(batches).schema

    def state_of(self, rows: Rows | None) -> Sequence[object]:
        raise NotImplementedError("A database has no log.")

    def values(self, column: PartitionColumn) -> Generator[pa.Array]:
        with closing(self._select(f"DISTINCT {self._plain(column.name)}")) as batches:
            yield from (batch[0] for batch in batches)

    def read(self, request: Request) -> Stream:
        return Stream(self._read(request))

    def _read(self, request: Request) -> Generator[pa.RecordBatch]:
        rows = request.rows
        if rows is None:
            selected = self._select("*")
        elif isinstance(rows, Between):
            column = self._plain(rows.column)
            selected = self._select("*", f" WHERE {column} >= ? AND {column} < ?", [rows.start, rows.end])
        else:
            marks = ", ".join("?" * len(rows.values)) or "NULL"
            selected = self._select("*", f" WHERE {self._plain(rows.column)} IN ({marks})", rows.values)
        with closing(selected):
            yield from (batch.select(request.columns) for batch in selected)

    def _select(self, columns: str, where: str = "", values: Sequence[object] = ()) -> Generator[pa.RecordBatch]:
        with self._cursor() as cursor:
            yield from streamed(cursor, f"SELECT {columns} FROM {self._from}{where}", [*self._parameters, *values])

    @contextmanager
    def _cursor(self) -> Iterator[Cursor]:
        with connect(self._address) as connection, translating(f"read {self.name}"), connection.cursor() as cursor:
            with suppress(connection.Error):  # Not every driver has this option.
                connection.adbc_connection.set_options(**{"adbc.connection.readonly": "true"})
            yield cursor

    def _plain(self, name: str) -> str:
        if not _PLAIN_NAME.fullmatch(name):
            raise UsageError(f'"{name}" would need quotes in {self._address}. Select or rename it in a query.')
        return name

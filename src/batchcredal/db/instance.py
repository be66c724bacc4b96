"""Starts DuckDB offline and within a memory limit, and opens its files, waiting for any that are locked."""

import glob
import itertools
import logging
import tempfile
import time
from collections.abc import Callable, Hashable, Iterable, Iterator
from contextlib import closing, contextmanager, suppress
from pathlib import Path
from typing import Any
from weakref import WeakSet

import duckdb

from batchcredal.db.errors import first_line, is_disk_full, raise_if_storage_failed
from batchcredal.db.sql_text import quoted
from batchcredal.errors import TryLaterError, UsageError
from batchcredal.job.settings import Runtime
from batchcredal.machine import default_duckdb_bytes
from batchcredal.storage.paths import AnyPath
from batchcredal.storage.s3.path import S3Path

log = logging.getLogger(__name__)

Connection = duckdb.DuckDBPyConnection
Relation = duckdb.DuckDBPyRelation

# DuckDB imports staged parts in parallel only if each part fills whole row groups, so ours are shorter than its
# default.
ROW_GROUP_ROWS = 2**15
_VECTOR_ROWS = 2048  # DuckDB's vector size, of which a row group's size must be a multiple
_LOCK_POLL_SECONDS = 0.2

_open_connections: WeakSet[Connection] = WeakSet()


class DuckDb:
    """One DuckDB instance, to which files are attached only while they are in use."""

    def __init__(self, runtime: Runtime, spill: str) -> None:
        self.scratch = Path(spill)  # `start_duckdb` removes this folder when the instance closes
        self.lock_wait = runtime.lock_wait
        self.threads = runtime.threads
        # A caller may lend its own connection. Files that are attached there are then read through it.
        self.lender: Connection | None = None
        self._kept: dict[Hashable, Any] = {}
        self._instance = duckdb.connect(
            config={
                "threads": runtime.threads,
                "memory_limit": runtime.memory_limit or f"{default_duckdb_bytes(runtime.threads)}B",
                "temp_directory": spill,
                "autoinstall_known_extensions": False,
                "autoload_known_extensions": False,
                "python_enable_replacements": False,
                "enable_external_file_cache": False,  # every file is read once
                "storage_compatibility_version": "v1.4.0",
            }
        )
        # Prefetching would hold whole row groups in memory.
        self._instance.execute("SET GLOBAL disable_parquet_prefetching = true")

    def reach(self, path: AnyPath) -> None:
        """Prepares DuckDB to read from `path`, by registering our S3 file system if the path is on S3."""
        if isinstance(path, S3Path) and path.bucket and not self._instance.filesystem_is_registered("s3"):
            from batchcredal.db.s3_filesystem import S3Reader

            self._instance.register_filesystem(S3Reader())
            # Without prefetching, each Parquet page would cost two requests.
            self._instance.execute("SET GLOBAL disable_parquet_prefetching = false")

    def once[Kept](self, key: Hashable, make: Callable[[], Kept]) -> Kept:
        """Returns what `make` gave when this instance was first asked for `key`, such as the snapshot of a table."""
        if key not in self._kept:
            self._kept[key] = make()
        kept: Kept = self._kept[key]
        return kept

    def close(self) -> None:
        self._instance.close()

    @contextmanager
    def connect(
        self, file: Path | None = None, *, write: bool = False, group_rows: int = ROW_GROUP_ROWS
    ) -> Iterator[Connection]:
        """Opens a connection to a DuckDB file, or to no file if `file` is None.

        Leaving the block rolls back whatever was not committed.
        """
        if file is not None and not write and (database := self._lent(file)):
            assert self.lender is not None
            with self.lender.cursor() as connection:
                connection.execute(f"USE {quoted(database, 'main')}")
                yield connection
            return
        with self._using(None if file is None else self._attach(file, write, group_rows)) as connection:
            yield connection

    @contextmanager
    def connect_in_memory(self, database: str) -> Iterator[Connection]:
        """Opens a connection to a new in-memory database, which is discarded when the block ends."""
        self._instance.execute(f"ATTACH ':memory:' AS {quoted(database)}")
        with self._using(database) as connection:
            yield connection

    @contextmanager
    def _using(self, database: str | None) -> Iterator[Connection]:
        """Opens a connection that uses an attached database, translates its errors, and detaches the database after."""
        try:
            with self._instance.cursor() as connection:
                _open_connections.add(connection)
                connection.execute("SET enable_progress_bar = false")
                if database is not None:
                    connection.execute(f"USE {quoted(database, 'main')}")
                yield connection
        except duckdb.OutOfMemoryException as error:
            raise UsageError(
                f"DuckDB ran out of memory: {first_line(error)} Raise memory_limit under [runtime]."
            ) from error
        except duckdb.Error as error:
            raise_if_storage_failed(error)
            raise
        finally:
            if database is not None:
                self._detach(database)

    def _lent(self, file: Path) -> str | None:
        """Returns the name under which the lent connection has `file` attached, or None if it does not have it."""
        if self.lender is None:
            return None
        with self.lender.cursor() as connection:
            attached = connection.execute("SELECT database_name, path FROM duckdb_databases()").fetchall()
        return next((name for name, path in attached if path and Path(path).resolve() == file.resolve()), None)

    def _attach(self, file: Path, write: bool, group_rows: int) -> str:
        """Attaches a file, waiting up to `lock_wait` seconds for its lock, and returns the database's name.

        The database keeps the name that DuckDB derives from the file, because the file's own views may refer to it by
        that name. The exception is "memory", which DuckDB's default database already has.
        """
        alias = "AS memory_db" if file.name.split(".")[0].lower() == "memory" else ""
        mode = f"ROW_GROUP_SIZE {row_group_rows(group_rows)}" if write else "READ_ONLY"
        deadline = time.monotonic() + self.lock_wait
        for tries in itertools.count():
            try:
                self._instance.execute(f"ATTACH ? {alias} (TYPE duckdb, {mode})", [str(file)])
                break
            except duckdb.ResourceInUseException as error:
                raise TryLaterError(f"{file} is open in this process. Close that connection first.") from error
            except duckdb.Error as error:
                if is_disk_full(error):
                    raise TryLaterError(f"Cannot write {file}: {first_line(error)} Check its disk.") from error
                if "Could not set lock" not in str(error):
                    raise UsageError(f"Cannot open {file} as a DuckDB file: {first_line(error)}") from error
                if time.monotonic() >= deadline:
                    holder = str(error).split('": ', 1)[-1].split(" See also")[0]
                    raise TryLaterError(f"{file} is locked. {holder} Close it there, and run again.") from error
                if tries == 0:
                    log.info("%s is locked. Waiting up to %g seconds.", file, self.lock_wait)
                time.sleep(_LOCK_POLL_SECONDS)
        return str(one_value(self._instance, "SELECT database_name FROM duckdb_databases() WHERE path IS NOT NULL"))

    def _detach(self, database: str) -> None:
        try:
            self._instance.execute(f"DETACH {quoted(database)}")
        except duckdb.Error as error:  # what was committed is safe in the write-ahead log
            log.warning("DuckDB could not tidy its file on closing it: %s", first_line(error))


@contextmanager
def start_duckdb(runtime: Runtime, scratch: Path | None = None) -> Iterator[DuckDb]:
    """Starts a DuckDB instance that lasts until the block ends.

    DuckDB spills to a temporary folder under `scratch`, or else under the system's temporary folder.
    """
    with (
        tempfile.TemporaryDirectory(dir=scratch, prefix="batchcredal-spill-") as spill,
        closing(DuckDb(runtime, spill)) as db,
    ):
        yield db


def row_group_rows(most: int) -> int:
    """Chooses the size of a row group, given that at most `most` rows fit in memory at once.

    DuckDB holds a whole row group in memory while it writes it, so wide rows need short groups.
    """
    return min(ROW_GROUP_ROWS, max(1, most // _VECTOR_ROWS) * _VECTOR_ROWS)


def one_value(connection: Connection, query: str, *values: object) -> Any:
    return connection.execute(query, values).fetchall()[0][0]


def records(connection: Connection, query: str, /, *values: object, **named: object) -> list[dict[str, Any]]:
    rows = connection.execute(query, named or values).fetchall()
    names = [column[0] for column in connection.description]
    return [dict(zip(names, row, strict=True)) for row in rows]


def literal_paths(files: Iterable[AnyPath]) -> list[str]:
    """Escapes the wildcards in paths, because DuckDB treats every path as a glob pattern."""
    return [glob.escape(str(file)) for file in files]


def interrupt_queries() -> None:
    """Interrupts the running query of every connection that we have opened. Any thread may call it."""
    for connection in list(_open_connections):
        with suppress(duckdb.ConnectionException):  # it has just been closed
            connection.interrupt()


def single_select(connection: Connection, query: str) -> tuple[str, set[str]]:
    """Checks that a query is one SELECT statement, and returns its text and the names of its parameters.

    The text has no closing semicolon, so that it can be used as a subquery.
    """
    statements = connection.extract_statements(query)
    # DuckDB reports a PIVOT as MULTI, because it runs a preparing step before the SELECT.
    if len(statements) != 1 or statements[0].type not in (duckdb.StatementType.SELECT, duckdb.StatementType.MULTI):
        raise UsageError(f"The query must be one SELECT statement, but it is: {query}")
    text = statements[0].query.encode()
    ends = [start for start, _ in duckdb.tokenize(text.decode()) if text[start : start + 1] == b";"]
    return text[: min(ends, default=None)].decode(), statements[0].named_parameters

"""Connects to PostgreSQL through ADBC, or to the database of a connection profile, and translates their errors.

A setting of the type `DatabaseText` gives the `Address`. No error from here quotes a password.
"""

import os
import re
from collections.abc import Iterator
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager, suppress
from importlib.util import find_spec
from typing import TYPE_CHECKING, Any

import pyarrow as pa

from batchcredal.errors import BatchcredalError, TryLaterError, UsageError
from batchcredal.job.addresses import PROFILE_SCHEME, Address

if TYPE_CHECKING:
    from adbc_driver_manager.dbapi import Connection, Cursor

# libpq's options, for a URI that lacks them. By default it waits for ever to connect, and for hours on a dead link.
_DEFAULT_OPTIONS = {
    "connect_timeout": "20",
    "keepalives_idle": "60",
    "keepalives_interval": "10",
    "keepalives_count": "6",
    "fallback_application_name": "batchcredal",
}
# For the start of each transaction. Without these, the settings of the role or the server would decide how a quote or
# an interval is parsed, and how a value is spelt as text. A connection profile may not have asked for Arrow's UTF-8.
TEXT_SETTINGS = (
    "SET LOCAL standard_conforming_strings = on",
    "SET LOCAL IntervalStyle = postgres",
    "SET LOCAL DateStyle = ISO",
    "SET LOCAL client_encoding = UTF8",
)
# The SQLSTATEs that a later attempt may not meet: a lost connection, a deadlock, a lack of resources, a shutdown or
# a timeout, a fault of the server's disk, a lock that is held, and a transaction that idled for too long.
_PASSING_STATES = ("08", "40", "53", "57", "58", "55P03", "25P03")
# An error in mid-stream has no SQLSTATE, so its words must tell.
_PASSING_WORDS = re.compile(
    r"no connection to the server|server closed the connection|terminating connection|canceling statement"
    r"|could not (send|receive) data|connection (not open|lost)|SSL SYSCALL|SSL connection has been closed"
    r"|lost synchronization|out of memory|No space left|deadlock detected|snapshot too old"
)
# The message of a failed connection may quote any piece of a malformed URI, such as one in a profile, which we never
# see. So only these phrases of it are passed on.
_REFUSALS = re.compile(
    r"password authentication failed|authentication failed|no password supplied|no pg_hba\.conf entry"
    r"|pg_hba\.conf rejects connection|not permitted to log in|permission denied for database"
    r"|(database|role|root certificate file) \".*\" does not exist|server does not support SSL"
    r"|certificate verify failed|does not match host name|invalid URI query parameter|invalid \w+ value"
    r"|invalid percent-encoded token|unrecognized configuration parameter|definition of service \".*\" not found"
    r"|Profile not found|Profile file does not exist|Could not open profile|Could not load"
)
_OUTAGES = re.compile(
    r"Connection refused|No such file or directory|timeout expired|timed out|could not translate host name"
    r"|Network is unreachable|No route to host|the database system is [a-z ]+|too many (clients|connections)"
    r"|connection slots are reserved|server closed the connection|not currently accepting connections"
)


@contextmanager
def connect(address: Address) -> Iterator[Connection]:
    """Open a connection on which each statement commits by itself, unless a transaction is begun.

    Closing it rolls back any open transaction. Use `translating` for the errors of its statements.
    """
    connection = _opened(address)
    try:
        yield connection
    finally:
        with suppress(connection.Error):  # A lost connection must not hide the error that reported it.
            connection.close()


@contextmanager
def translating(task: str, remedy: str = "") -> Iterator[None]:
    """Turn the error of a statement into TryLaterError if it may pass, and otherwise into UsageError.

    `task` completes "Cannot ...", as in f"read {table} of {address}". `remedy` ends the message of a UsageError.
    """
    try:
        yield
    except Exception as error:
        # In mid-stream, the driver's errors arrive as OSError or as one of Arrow's.
        is_streamed = isinstance(error, OSError | pa.ArrowException) and "[libpq]" in str(error)
        if not (is_streamed or hasattr(error, "sqlstate")):
            raise
        raise _statement_failure(error, task, remedy) from None


def execute(cursor: Cursor, statement: str) -> list[tuple[Any, ...]]:
    """Run a statement that may take long, and return its few rows, if it has any. A signal cancels it.

    Another thread waits for the server, since this one could not heed a signal meanwhile.
    """

    def run() -> list[tuple[Any, ...]]:
        cursor.execute(statement)
        return cursor.fetchall() if cursor.description else []

    with ThreadPoolExecutor(1) as background:
        running = background.submit(run)
        try:
            return running.result()
        finally:
            if not running.done():
                with suppress(cursor.connection.Error):
                    cursor.connection.adbc_cancel()


def _opened(address: Address) -> Connection:
    is_profile = address.startswith(PROFILE_SCHEME)
    if find_spec("adbc_driver_manager" if is_profile else "adbc_driver_postgresql") is None:
        raise UsageError(f"{address} needs the `postgres` extra. Install it: pip install 'batchcredal[postgres]'")
    from adbc_driver_manager import dbapi

    try:
        if is_profile:
            return dbapi.connect(profile=address.removeprefix(PROFILE_SCHEME), autocommit=True)
        from adbc_driver_postgresql import dbapi as postgres_dbapi

        connection: Connection = postgres_dbapi.connect(_with_defaults(address.secret()), autocommit=True)
        return connection
    except dbapi.Error as error:
        failure = _connection_failure(address, str(error))
    raise failure  # It is raised out here, so that it does not keep the driver's error as its context.


def _with_defaults(uri: str) -> str:
    """Add our options to a URI. Of two with one name libpq takes the later, so the defaults go first."""
    credentials, at, rest = uri.rpartition("@")
    place, _, given = rest.partition("?")
    defaults = dict(_DEFAULT_OPTIONS)
    if "PGCONNECT_TIMEOUT" in os.environ:
        del defaults["connect_timeout"]
    # Arrow's text is UTF-8, whatever the database's own encoding is.
    options = [*map("=".join, defaults.items()), *filter(None, given.split("&")), "client_encoding=UTF8"]
    return f"{credentials}{at}{place}?{'&'.join(options)}"


def _connection_failure(address: Address, message: str) -> BatchcredalError:
    if refusal := _REFUSALS.search(message):
        reason = re.sub(r' ".*"', "", refusal.group())
        return UsageError(f"Cannot connect to {address}: {reason}. Check the address and the credentials.")
    outage = _OUTAGES.search(message)
    if outage or "connection to server" in message:
        reason = outage.group() if outage else "the server did not accept the connection"
        return TryLaterError(f"Cannot connect to {address}: {reason}. Check that the server is up, and run again.")
    return UsageError(
        f"Cannot connect to {address}. The driver's message is not shown, since it may quote a password. Check the "
        "address and its options with the database's own client."
    )


def reason_of(error: Exception) -> str:
    """Return why a statement failed, without the statement itself or the details, which may quote a whole row."""
    primary = dict(getattr(error, "details", [])).get(b"PG_DIAG_MESSAGE_PRIMARY", b"").decode(errors="replace")
    return (primary or re.sub(r"^.*?(ERROR|FATAL): +", "", str(error).strip().split("\n")[0])).rstrip(".")


def _statement_failure(error: Exception, task: str, remedy: str) -> BatchcredalError:
    state = getattr(error, "sqlstate", None)
    if state.startswith(_PASSING_STATES) if state else _PASSING_WORDS.search(str(error)):
        return TryLaterError(f"Cannot {task}: {reason_of(error)}. Check the server, and run again.")
    return UsageError(f"Cannot {task}: {reason_of(error)}. {remedy}".strip())

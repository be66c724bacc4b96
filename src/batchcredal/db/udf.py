"""Registers a Python function as an SQL function on a user's own DuckDB connection."""

from collections.abc import Callable, Sequence
from contextlib import suppress
from typing import Any

import duckdb
import pyarrow as pa
from duckdb.func import FunctionNullHandling, PythonUDFType

from batchcredal.db.instance import Connection
from batchcredal.db.sql_text import quoted
from batchcredal.errors import UsageError


def check_connection(connection: object) -> None:
    if not isinstance(connection, Connection):
        raise UsageError(f"Give a connection from duckdb.connect(), in place of a {type(connection).__name__}.")


def register_row_function(
    connection: Connection, name: str, columns: Sequence[str], work: Callable[[pa.Table], pa.Table], result: pa.Schema
) -> None:
    """Defines the SQL function `name(row)`, which calls `work` on batches of rows and returns a struct.

    Only `columns` are read from the row, by name. The struct has the fields of `result`. The function is temporary, so
    nothing is stored in the user's database.
    """

    def call(rows: Any) -> pa.ChunkedArray:
        return work(pa.table(rows.flatten(), names=list(columns))).to_struct_array()

    private = f"_batchcredal_{name}"
    types = connection.from_arrow(result.empty_table()).types
    with suppress(duckdb.InvalidInputException):  # it was not registered before
        connection.remove_function(private)
    struct = duckdb.struct_type(dict(zip(result.names, types, strict=True)))
    connection.create_function(
        private, call, None, struct, type=PythonUDFType.ARROW, null_handling=FunctionNullHandling.SPECIAL
    )
    fields = ", ".join(f'"#{number}" := (_row).{quoted(column)}' for number, column in enumerate(columns))
    connection.execute(
        f"CREATE OR REPLACE TEMPORARY MACRO {quoted(name)}(_row) AS {quoted(private)}(struct_pack({fields}))"
    )

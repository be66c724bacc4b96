"""Users' own queries on the results, which may read but never write."""

import re
from collections.abc import Iterator
from contextlib import contextmanager
from itertools import pairwise

import duckdb
import pyarrow as pa
from duckdb.sqltypes import VARCHAR

from batchcredal.db.errors import message_of
from batchcredal.db.instance import Connection, Relation, single_select
from batchcredal.db.sql_text import literal, quoted
from batchcredal.db.value_formats import ValueFormat
from batchcredal.errors import UsageError
from batchcredal.storage.urls import raise_if_s3_failed
from batchcredal.store.base import Store

_BATCH_ROWS = 8192

# These functions run SQL that they are given as text, which no check of the query itself could see.
_RUNS_OTHER_SQL = re.compile(r"""["']?(query|json_execute_serialized_sql|\w*_external_resource\w*)\b""", re.IGNORECASE)


@contextmanager
def query_results(
    store: Store, query: str, value_format: ValueFormat
) -> Iterator[tuple[list[str], pa.RecordBatchReader]]:
    """Runs a user's query, and yields its column names and a reader of its rows in batches.

    Both the names and the values are formatted with `value_format`.
    """
    with store.reading(for_analysis=True) as opened:
        try:
            answer = _read_only(opened.connection, query)
            columns = zip(map(quoted, answer.columns), answer.types, strict=True)
            rows = answer.project(", ".join(f"{value_format(name, kind)} AS {name}" for name, kind in columns))
            names = ", ".join(value_format(literal(name), VARCHAR) for name in answer.columns)
            header = list(opened.connection.execute(f"SELECT {names}").fetchall()[0])
            with rows.to_arrow_reader(_BATCH_ROWS) as reader:
                yield header, reader
        except BrokenPipeError:
            raise
        except (duckdb.Error, OSError, OverflowError, pa.ArrowException) as error:
            raise_if_s3_failed(error)
            raise UsageError(f"The query failed. {message_of(error)}") from error


def _read_only(connection: Connection, query: str) -> Relation:
    """Returns a user's query as a relation that cannot write any file.

    Even on a read-only database, a SELECT can write in three ways: by running other SQL, by changing a setting, or
    through a nested COPY. Each is blocked here.
    """
    statement, _ = single_select(connection, query)
    _check_runs_no_other_sql(statement)
    # Functions such as enable_logging write to whichever file they put in a setting.
    connection.execute("SET lock_configuration = true")
    # DuckDB allows a COPY inside WITH, but not in a subquery. The line break ends a trailing comment.
    return connection.sql(f"FROM ({statement}\n)")


def _check_runs_no_other_sql(statement: str) -> None:
    text = statement.encode()  # the tokenizer counts bytes
    starts = [start for start, kind in duckdb.tokenize(statement) if kind != duckdb.token_type.comment]
    for start, next_start in pairwise(starts):
        if text[next_start : next_start + 1] == b"(" and (name := _RUNS_OTHER_SQL.match(text[start:].decode())):
            raise UsageError(f"The query calls {name[1]}, which runs other SQL. Write that SQL in the query itself.")

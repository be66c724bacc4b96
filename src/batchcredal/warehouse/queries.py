"""Users' own queries on the results."""

from collections.abc import Iterator
from contextlib import contextmanager

import duckdb
import pyarrow as pa

from batchcredal.errors import UsageError
from batchcredal.storage.urls import raise_if_s3_failed
from batchcredal.warehouse.engine import message_of
from batchcredal.warehouse.sources import single_select
from batchcredal.warehouse.store import Store

_BATCH_ROWS = 8192


@contextmanager
def query_results(store: Store, query: str, *, as_text: bool) -> Iterator[pa.RecordBatchReader]:
    """The answer in batches. `as_text` gives every value as DuckDB prints it."""
    with store.reading(for_analysis=True) as opened:
        try:
            relation = opened.connection.sql(single_select(opened.connection, query)[0])
            relation = relation.project("COLUMNS(*)::VARCHAR" if as_text else "COLUMNS(*)")  # no two names alike
            with relation.to_arrow_reader(_BATCH_ROWS) as reader:
                yield reader
        except BrokenPipeError:
            raise
        except (duckdb.Error, OSError, OverflowError, pa.ArrowException) as error:
            raise_if_s3_failed(error)
            raise UsageError(f"The query failed. {message_of(error)}") from error

"""Writing the temporary Parquet copy of a table that DuckDB cannot read where it is."""

from collections.abc import Iterable
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import pyarrow as pa
import pyarrow.parquet as pq

from batchcredal.columns import in_groups

_ROW_GROUP_BYTES = 2**24  # how much is collected in memory before it is written


def write_copy(batches: Iterable[pa.RecordBatch], schema: pa.Schema, file: Path) -> None:
    """Write a stream of batches in bounded memory. The file is read only a few times, so it is not compressed."""
    with (
        pq.ParquetWriter(file, schema, compression="none", use_dictionary=False, write_statistics=False) as writer,
        ThreadPoolExecutor(1) as background,  # it writes one row group while the next is read
    ):
        writing = background.submit(lambda: None)
        for group in in_groups(batches, pa.RecordBatch.get_total_buffer_size, _ROW_GROUP_BYTES):
            writing.result()
            writing = background.submit(writer.write_table, pa.Table.from_batches(group))
        writing.result()

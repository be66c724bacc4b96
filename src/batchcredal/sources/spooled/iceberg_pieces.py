"""Reading one data file of an Iceberg table in bounded memory.

pyiceberg decodes a whole file before it yields a row, which takes over 1 GB for a file of the usual 512 MB. So a large
file is handed to it a piece at a time, each as a small Parquet file in memory. pyiceberg still matches the columns to
the table's schema, fills in those that the file lacks, and applies the filter.
"""

from collections.abc import Collection, Iterator
from dataclasses import dataclass
from typing import Any, Self, cast

import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq
from numpy.typing import NDArray
from pyiceberg.io import FileIO
from pyiceberg.io import pyarrow as iceberg_arrow
from pyiceberg.manifest import FileFormat
from pyiceberg.table import FileScanTask

from batchcredal.columns import in_groups

PIECE_BYTES = 2**24
_BATCH_ROWS = 2**13
_READ_BYTES = 2**20  # how much of each column is fetched at once
# A file's size in memory is guessed in two ways, since text compresses a little and repeated numbers a great deal.
_USUAL_COMPRESSION = 4
_USUAL_VALUE_BYTES = 8


def pieces_of(task: FileScanTask, io: FileIO, field_ids: Collection[int]) -> Iterator[tuple[FileScanTask, FileIO]]:
    """Yield tasks that together read the rows of `task`, each with the files to read it from.

    `field_ids` are those of the table's columns that are selected or filtered on.
    """
    data = task.file
    size = max(data.file_size_in_bytes * _USUAL_COMPRESSION, data.record_count * len(field_ids) * _USUAL_VALUE_BYTES)
    if data.file_format != FileFormat.PARQUET or size <= PIECE_BYTES:
        yield task, io
        return
    for batches in in_groups(_live_rows(task, io, field_ids), pa.RecordBatch.get_total_buffer_size, PIECE_BYTES):
        piece = pa.BufferOutputStream()
        rows = pa.Table.from_batches(batches)
        pq.write_table(rows, piece, compression="none", use_dictionary=False, write_statistics=False)
        yield FileScanTask(data), cast(FileIO, _InMemory(piece.getvalue()))


def _live_rows(task: FileScanTask, io: FileIO, field_ids: Collection[int]) -> Iterator[pa.RecordBatch]:
    """Stream a file's own columns, without the rows that the table has deleted."""
    deleted = _deleted_positions(task, io)
    with io.new_input(task.file.file_path).open() as stream:
        file = pq.ParquetFile(stream, buffer_size=_READ_BYTES, pre_buffer=False)
        ids = {field.name: (field.metadata or {}).get(b"PARQUET:field_id") for field in file.schema_arrow}
        # A file that was imported has no ids, and pyiceberg then goes by names. A piece needs a column to have rows.
        columns = [name for name, own in ids.items() if own is None or int(own) in field_ids] or list(ids)[:1]
        start = 0
        for batch in file.iter_batches(_BATCH_ROWS, columns=columns, use_threads=False):
            first, last = np.searchsorted(deleted, [start, start + batch.num_rows])
            is_live = np.ones(batch.num_rows, bool)
            is_live[deleted[first:last] - start] = False
            start += batch.num_rows
            yield batch if first == last else batch.filter(is_live)


def _deleted_positions(task: FileScanTask, io: FileIO) -> NDArray[np.int64]:
    """Return the sorted positions of a file's deleted rows. pyiceberg has no public function that reads them."""
    found = (iceberg_arrow._read_deletes(io, file).get(task.file.file_path) for file in task.delete_files)
    positions = [own.to_numpy().astype(np.int64) for own in found if own is not None]
    return np.sort(np.concatenate([np.empty(0, np.int64), *positions]))


@dataclass(frozen=True)
class _InMemory:
    """As much of a FileIO, and of its input file, as a scan uses. Every path leads to the same bytes."""

    content: pa.Buffer

    def new_input(self, location: str) -> Self:
        return self

    def open(self) -> Any:
        return pa.BufferReader(self.content)

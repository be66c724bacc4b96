"""Copying a CSV file to Parquet as text, a block at a time."""

import logging
from collections.abc import Iterator
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass
from functools import reduce
from itertools import islice
from pathlib import Path

import pyarrow as pa
import pyarrow.compute as pc
import pyarrow.csv as arrow_csv
import pyarrow.parquet as pq

from batchcredal.columns import is_filled
from batchcredal.errors import DataError
from batchcredal.storage.places import afresh, arrow_source
from batchcredal.storage.urls import raise_if_s3_failed
from batchcredal.storage.writes import flush
from batchcredal.warehouse.csv_faults import advising, check_header, check_no_footer, check_rows, unnamed_places
from batchcredal.warehouse.csv_file import CsvFile
from batchcredal.warehouse.engine import first_line
from batchcredal.warehouse.fingerprints import short_hash

log = logging.getLogger(__name__)

_ROW_GROUP_BYTES = 2**24


@dataclass
class _EmptyRows:
    delimiter: str
    count: int = 0

    def judge(self, row: arrow_csv.InvalidRow) -> str:
        """What Arrow is to do with a row of the wrong length."""
        if row.text.replace(self.delimiter, "").strip():
            return "error"
        self.count += 1
        return "skip"


def parquet_copy(file: CsvFile, folder: Path) -> Path:
    """Made once, though a run opens its labels and its calibration rows twice."""
    version = _version(file)
    copy = folder / f"{version}.parquet"
    if not copy.exists():
        unfinished = copy.with_suffix(".part")
        with advising(file):
            check_header(file)
            _write(file, unfinished)
        if _version(file) != version:
            raise DataError(f"{file.path} changed while it was read. Run again once it is written.")
        flush(unfinished)  # a retry after a power cut would trust it
        unfinished.rename(copy)
    return copy


def _version(file: CsvFile) -> str:
    status = afresh(file.path).stat()
    return short_hash(file, status.st_size, status.st_mtime_ns, status.st_ctime_ns)


def _write(file: CsvFile, copy: Path) -> None:
    named = [place for place, name in enumerate(file.header.fields) if name]
    schema = pa.schema([(file.header.fields[place], pa.string()) for place in named])
    with (
        pq.ParquetWriter(copy, schema, compression="none", use_dictionary=False, write_statistics=False) as writer,
        ThreadPoolExecutor(1) as background,  # it writes one row group while the next is parsed
    ):
        group, size, writing = list[pa.RecordBatch](), 0, background.submit(lambda: None)
        for block in _checked_blocks(file):
            group.append(pa.record_batch(block.select(named).columns, schema=schema))
            size += group[-1].get_total_buffer_size()
            if size >= _ROW_GROUP_BYTES:
                writing.result()
                group, size, writing = [], 0, background.submit(writer.write_table, pa.Table.from_batches(group))
        writing.result()
        if group:
            writer.write_table(pa.Table.from_batches(group))


def _checked_blocks(file: CsvFile) -> Iterator[pa.RecordBatch]:
    """Without the rows that hold nothing."""
    empty_rows, rows_are_checked = _EmptyRows(file.delimiter), False
    last_rows: list[list[str | None]] = []
    for block in _blocks(file, empty_rows):
        holds_a_value = is_filled(block[0])
        if holds_a_value.false_count:
            holds_a_value = reduce(pc.or_, map(is_filled, block.columns))
        empty_rows.count += holds_a_value.false_count
        rows = block.filter(holds_a_value) if holds_a_value.false_count else block
        if not rows_are_checked and _may_hide_a_fault(rows, file):
            check_rows(file)
            rows_are_checked = True
        last_rows = [*last_rows, *(list(row.values()) for row in rows[-2:].to_pylist())][-2:]
        yield _unpadded(rows) if file.is_padded else rows
    check_no_footer(file, last_rows)
    if empty_rows.count:
        log.warning("Lines of %s that hold no value, and are not rows: %s.", file.path, f"{empty_rows.count:,}")


def _blocks(file: CsvFile, empty_rows: _EmptyRows) -> Iterator[pa.RecordBatch]:
    if not list(islice(file.rows(), 1, 2)):  # Arrow refuses a header with nothing below it
        return
    places = [str(place) for place in range(len(file.header.fields))]
    reading = arrow_csv.ReadOptions(
        column_names=places, skip_rows=file.header.last_line, encoding=file.encoding, use_threads=False
    )
    parsing = arrow_csv.ParseOptions(
        delimiter=file.delimiter,
        newlines_in_values=True,
        ignore_empty_lines=False,
        invalid_row_handler=empty_rows.judge,
    )
    converting = arrow_csv.ConvertOptions(
        column_types=dict.fromkeys(places, pa.string()), null_values=[""], strings_can_be_null=True
    )
    try:
        stream = pa.input_stream(arrow_source(file.path), compression="gzip" if file.is_compressed else None)
        with arrow_csv.open_csv(stream, reading, parsing, converting) as reader:
            yield from reader
    except (pa.ArrowInvalid, OSError, UnicodeError) as error:
        raise_if_s3_failed(error)
        check_rows(file)  # Arrow counts rows, not lines, and blames an open quote on what follows it
        raise DataError(f"Cannot read {file.path}: {first_line(error)} Repair it, and run again.") from error


def _unpadded(rows: pa.RecordBatch) -> pa.RecordBatch:
    columns = [pc.if_else(is_filled(column), pc.utf8_trim(column, " "), None) for column in rows.columns]
    return pa.record_batch(columns, schema=rows.schema)


def _may_hide_a_fault(rows: pa.RecordBatch, file: CsvFile) -> bool:
    """Whether the slow check is due. Arrow lets an open quote take in the rows below it, line breaks and all."""
    names = file.header.fields
    texts = (column.buffers()[2].to_pybytes() for column in rows.columns)
    is_name = (pc.equal(pc.utf8_trim_whitespace(rows[place]), name) for place, name in enumerate(names) if name)
    return (
        any(b"\n" in text or b"\r" in text or b"\0" in text for text in texts)
        or any(is_filled(rows[place]).true_count for place in unnamed_places(names))
        or (file.is_padded and any(pc.match_substring_regex(column, '^ +"').true_count for column in rows.columns))
        or all(matches.true_count for matches in is_name)
    )

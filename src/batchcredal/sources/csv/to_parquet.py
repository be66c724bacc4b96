"""Copying CSV files to Parquet, a block at a time, and refusing rows that do not fit their header.

There are three ways, and each is tried only if the one before fails. Arrow's reader first parses the model's numbers as
it goes, which spares every later step their text. If they are not all plain, it copies every column as text. Last comes
the strict reader, `CsvFile.rows`, which either reads the file correctly or says where it is wrong.
"""

import logging
from collections.abc import Iterator, Sequence
from contextlib import suppress
from functools import reduce
from itertools import islice
from pathlib import Path

import pyarrow as pa
import pyarrow.compute as pc

from batchcredal.columns import in_groups, is_filled
from batchcredal.db.instance import DuckDb
from batchcredal.errors import DataError, TryLaterError
from batchcredal.hashing import short_hash
from batchcredal.sources.column_uses import ColumnUses
from batchcredal.sources.copies import write_copy
from batchcredal.sources.csv.file import CsvFile, Row, setting
from batchcredal.sources.csv.quick_reading import (
    NO_NUMBERS,
    NumberColumns,
    QuickReadingError,
    quick_blocks,
    unnamed_places,
)
from batchcredal.storage.paths import AnyPath, afresh, version_of

log = logging.getLogger(__name__)

_STRICT_BLOCK_CHARACTERS = 2**19  # few, because Python's strings take many bytes for each character


def parquet_copies(files: Sequence[CsvFile], db: DuckDb, uses: ColumnUses) -> dict[AnyPath, Path]:
    """Return each file's Parquet copy, which lasts as long as `db`. All have their numbers parsed, or none has."""
    if numbers := NumberColumns.of(uses, files):
        with suppress(QuickReadingError):
            return {file.path: _copy(file, db, numbers) for file in files}
    return {file.path: _copy(file, db, NO_NUMBERS) for file in files}


def _copy(file: CsvFile, db: DuckDb, numbers: NumberColumns) -> Path:
    """Return a file's copy, and write it unless an earlier call did so for the same version."""
    version = _version(file)
    copy = db.scratch / f"{short_hash(version, numbers)}.parquet"

    def written() -> Path:
        _check_is_a_header(file)
        names = _field_names(file)
        try:
            _write(file, quick_blocks(file, names, numbers, db.threads), numbers, copy)
        except QuickReadingError:
            copy.unlink()
            if numbers != NO_NUMBERS:
                raise
            _write(file, _strict_blocks(file, names), numbers, copy)
        if _version(file) != version:
            raise TryLaterError(f"{file.path} changed while it was read. Run again once it is written.")
        return copy

    return db.once(copy, written)


def _version(file: CsvFile) -> str:
    """Return a hash that changes when the file is written, or is read with other settings or needed names."""
    return short_hash(file, *version_of(afresh(file.path)))


def _check_is_a_header(file: CsvFile) -> None:
    """Refuse a file whose supposed header is really a row of numbers.

    This matters where none of the needed names confirms the header, as in a sample for `export`. Numbers in rising
    order are accepted, since columns may be named 0, 1, 2, or after years.
    """
    try:
        numbers = [float(name.replace(",", ".")) for name in file.header.fields if name]
    except ValueError:
        return
    if not file.layout.names_found and numbers != sorted(set(numbers)):
        raise DataError(f"{file.path} has no header: {file.shown(file.header)} holds only numbers. Add one above it.")


def _field_names(file: CsvFile) -> list[str]:
    """Return the name of each field of a row, or "" for a field without one.

    Some programs put a delimiter at the end of each row but not of the header, or the reverse. So if the first row and
    the header differ only by empty fields at the end, the names are padded or cut to fit that row.
    """
    names, first = file.header.fields, next(file.body(), file.header).fields
    if any(map(str.strip, [*names[len(first) :], *first[len(names) :]])):
        return names
    return names[: len(first)] + [""] * (len(first) - len(names))


def _write(file: CsvFile, blocks: Iterator[pa.RecordBatch], numbers: NumberColumns, copy: Path) -> None:
    """Write the blocks to Parquet, without blank rows, unnamed columns or padding."""
    named = [place for place, name in enumerate(file.header.fields) if name]
    schema = pa.schema([(name, numbers.type_of(name)) for name in file.header.fields if name])
    blank_rows = 0

    def cleaned(block: pa.RecordBatch) -> pa.RecordBatch:
        nonlocal blank_rows
        rows = _without_blank_rows(block) if block.num_columns > 1 else block
        blank_rows += block.num_rows - rows.num_rows
        columns = [_unpadded(rows[place]) if file.layout.is_padded else rows[place] for place in named]
        return pa.record_batch(columns, schema=schema)

    write_copy(map(cleaned, blocks), schema, copy)
    if file.layout.place:
        log.info("The header of %s is line %s. The lines above it are not rows.", file.path, file.header.line)
    if blank_rows:
        log.warning("Lines of %s that hold no value, and are not rows: %s.", file.path, f"{blank_rows:,}")


def _without_blank_rows(block: pa.RecordBatch) -> pa.RecordBatch:
    if not _has_value(block[0]).false_count:  # usually the first column alone shows that no row is blank
        return block
    return block.filter(reduce(pc.or_, map(_has_value, block.columns)))


def _has_value(column: pa.Array) -> pa.Array:
    return is_filled(column) if column.type == pa.string() else column.is_valid()


def _unpadded(column: pa.Array) -> pa.Array:
    return pc.if_else(is_filled(column), pc.utf8_trim(column, " "), None)


def _strict_blocks(file: CsvFile, names: list[str]) -> Iterator[pa.RecordBatch]:
    """Read the rows with the strict reader, into blocks like those of `quick_blocks`."""

    def block_of(rows: list[list[str]]) -> pa.RecordBatch:
        columns = [pa.array([field or None for field in column], pa.string()) for column in zip(*rows, strict=True)]
        return pa.record_batch(columns, names=names)

    groups = in_groups(_strict_rows(file, names), lambda row: len(row) + sum(map(len, row)), _STRICT_BLOCK_CHARACTERS)
    return map(block_of, groups)


def _strict_rows(file: CsvFile, names: list[str]) -> Iterator[list[str]]:
    """Yield the fields of each row below the header. Blank lines are yielded too, for `_write` to count and drop.

    A file of one column is the exception. Its blank lines are skipped here, but a line of "" is a missing value.
    """
    unnamed = unnamed_places(names)
    for row in islice(file.rows(), 1, None):
        if not row.is_blank:
            yield _checked_fields(file, row, names, unnamed)
        elif len(names) > 1 or row.fields == [""]:
            yield [""] * len(names)


def _checked_fields(file: CsvFile, row: Row, names: list[str], unnamed: list[int]) -> list[str]:
    """Return a row's fields, or raise a DataError if they do not fit the header or merely repeat it."""
    if len(row.fields) != len(names):
        model = "header" if names == file.header.fields else "first row"
        fault = f"has {len(row.fields)} fields in {file.shown(row)}, but {len(names)} in its {model}."
        if len(row.fields) < len(names):
            fault += " Add the missing fields, or remove the line if it is a footer or a note."
        else:
            fault += " Remove the extra fields, or put quotes around a value that holds the delimiter."
            if file.layout.delimiter == ",":
                fault += f" Decimal commas need quotes too, and {setting('decimal', ',')}."
    elif filled := [place for place in unnamed if row.fields[place].strip()]:
        fault = f"has no name in its header for field {filled[0] + 1} of {file.shown(row)}. Name it, or remove it."
    elif all(field.strip() == name for field, name in zip(row.fields, names, strict=True)):
        fault = f"repeats its header in line {row.line:,}. Remove that line."
    else:
        return row.fields
    raise DataError(f"{file.path} {fault}{file.header_advice()}")

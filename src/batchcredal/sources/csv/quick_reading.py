"""Reading a CSV file with Arrow, which is quick. But it silently misreads some faulty files, and names no line."""

from collections.abc import Iterator, Sequence
from typing import NamedTuple

import pyarrow as pa
import pyarrow.compute as pc
import pyarrow.csv as arrow_csv

from batchcredal.columns import is_filled
from batchcredal.sources.column_uses import ColumnUses
from batchcredal.sources.csv.file import CsvFile
from batchcredal.storage.paths import arrow_source
from batchcredal.storage.urls import raise_if_s3_failed
from batchcredal.threads import map_in_order

# A larger number, or a NaN, may get its row rejected, and the reject must quote it as the file has it.
_LARGEST_PLAIN_TOTAL = 1e30
_BLOCK_BYTES = 2**22


class QuickReadingError(Exception):
    """Arrow refused the file, may have misread it, or found more than plain numbers where it was to parse them."""


class NumberColumns(NamedTuple):
    """The case-folded names of the columns that must hold only plain numbers, if any column is to be parsed."""

    parsed: tuple[str, ...]
    # These stay text, as keys and categories must. But a format in one of them would change how all numbers are read.
    checked: tuple[str, ...]

    @classmethod
    def of(cls, uses: ColumnUses, files: Sequence[CsvFile]) -> NumberColumns | None:
        """Return the columns for a table, or None if its settings or its padding leave no number plain."""
        if any(file.settings.null_values or file.settings.decimal != "." or file.layout.is_padded for file in files):
            return None
        parsed = {name.casefold() for name in uses.numbers if not uses.needs_exactly(name)}
        coded = (feature.name for feature in uses.features if feature.has_numbers_as_categories)
        checked = {name.casefold() for name in [*uses.numbers, *coded]} - parsed
        return cls(tuple(sorted(parsed)), tuple(sorted(checked))) if parsed else None

    def type_of(self, name: str) -> pa.DataType:
        return pa.float64() if name.casefold() in self.parsed else pa.string()

    def are_plain(self, rows: pa.RecordBatch, names: list[str]) -> bool:
        """Return whether a block's numbers are plain. Arrow raises its own error for text that is no number."""
        own = (rows[place] for place, name in enumerate(names) if name.casefold() in self.parsed + self.checked)
        return all(abs(pc.sum(column.cast(pa.float64()), min_count=0).as_py()) < _LARGEST_PLAIN_TOTAL for column in own)


NO_NUMBERS = NumberColumns((), ())


def unnamed_places(names: list[str]) -> list[int]:
    """Return the positions of the fields that must be empty, because they have no name.

    The first field is exempt, since pandas and R write their row labels there.
    """
    return [place for place, name in enumerate(names) if place and not name]


def quick_blocks(file: CsvFile, names: list[str], numbers: NumberColumns, threads: int) -> Iterator[pa.RecordBatch]:
    """Read the rows on several threads, and raise `QuickReadingError` if Arrow fails or cannot be trusted."""
    if len(names) == 1:  # Arrow cannot tell a blank line from a missing value, which is written as ""
        raise QuickReadingError
    types = {str(place): numbers.type_of(name) for place, name in enumerate(names)}
    parsing = arrow_csv.ParseOptions(delimiter=file.layout.delimiter, ignore_empty_lines=False)
    converting = arrow_csv.ConvertOptions(column_types=types, null_values=[""], strings_can_be_null=True)

    def parsed(numbered: tuple[int, bytes]) -> pa.Table:
        position, lines = numbered
        above = 0 if position else file.header.last_line
        reading = arrow_csv.ReadOptions(
            use_threads=False, block_size=len(lines) + 1, skip_rows=above, column_names=list(types)
        )
        rows = arrow_csv.read_csv(pa.py_buffer(lines), reading, parsing, converting)
        for block in rows.to_batches():
            if _may_be_misread(block, names, file.layout.is_padded) or not numbers.are_plain(block, names):
                raise QuickReadingError
        return rows

    try:
        for rows in map_in_order(parsed, enumerate(_whole_lines(file)), threads):
            yield from rows.to_batches()
    except (pa.ArrowInvalid, OSError, UnicodeError) as error:
        raise_if_s3_failed(error)
        raise QuickReadingError from error


def _whole_lines(file: CsvFile) -> Iterator[bytes]:
    """Yield the file in UTF-8, cut at the ends of lines. Arrow's own reader of streams would use only one thread.

    A cut inside quotes leaves a line break in a value, which `_may_be_misread` notices.
    """
    stream = pa.input_stream(arrow_source(file.path), compression="gzip" if file.is_compressed else None)
    with pa.transcoding_input_stream(stream, file.settings.encoding, "utf-8") as text:
        rest = b""
        while block := text.read(_BLOCK_BYTES):
            # A carriage return in the last place may be the first half of a line's end.
            end = block.rfind(b"\n") + 1 or block.rfind(b"\r", 0, -1) + 1
            if end:
                yield rest + memoryview(block)[:end]
            elif rest and len(block) == _BLOCK_BYTES:  # The strict reader has the limit on the length of a field.
                raise QuickReadingError
            rest = block[end:] if end else rest + block
        if rest:
            yield rest


def _may_be_misread(rows: pa.RecordBatch, names: list[str], is_padded: bool) -> bool:
    """Return whether a block from Arrow shows a sign of something that only the strict reader can judge.

    - A line break in a value may come from an unclosed quote, which Arrow lets swallow the rows below it.
    - A NUL suggests another encoding.
    - In a padded file, Arrow does not recognise a quote that follows a space.
    - A value in a field without a name, or a repeat of the header, must be refused with its line.
    """
    texts = (column.buffers()[2].to_pybytes() for column in rows.columns if column.type == pa.string())
    return (
        any(b"\n" in text or b"\r" in text or b"\0" in text or (is_padded and b' "' in text) for text in texts)
        or any(is_filled(rows[place]).true_count for place in unnamed_places(names))
        or all(_may_hold(rows[place], name) for place, name in enumerate(names) if name)
    )


def _may_hold(column: pa.Array, name: str) -> bool:
    """Return whether some value of a column may be its own name, as in a repeated header."""
    if column.type == pa.string():
        return bool(pc.equal(pc.utf8_trim_whitespace(column), name).true_count)
    try:
        return bool(pc.equal(column, float(name)).true_count)
    except ValueError:
        return False

"""Reading one CSV file with Python's csv module, which finds its header and knows the line number of every row."""

import csv
import gzip
import io
import re
import zlib
from collections.abc import Iterator
from dataclasses import dataclass
from functools import cached_property
from itertools import islice
from typing import NamedTuple

from batchcredal.errors import DataError, UsageError, listed
from batchcredal.job.locations import Csv
from batchcredal.sources.csv.header import HeaderLine, find_header
from batchcredal.storage.paths import AnyPath, open_stream

_NOT_TEXT = re.compile("[\0\udc80-\udcff]")  # NUL, or a byte that did not decode, as "surrogateescape" gives it
_SEARCHED_LINES = 100  # the header must be within this many lines
_LONGEST_FIELD = 2**24  # characters. Without a limit, one open quote would take a whole file into memory.
_SHOWN_CHARACTERS = 80  # how much of a row a message quotes


def has_csv_name(file: AnyPath) -> bool:
    return file.name.lower().removesuffix(".gz").endswith((".csv", ".tsv"))


def setting(name: str, value: str | int) -> str:
    """Spell a CSV setting for a message, both as a job file gives it and as the command line does."""
    shown = listed([value]).replace("\t", r"\t")
    in_job = f"[{shown}]" if name == "null_values" else shown
    return f"csv.{name} = {in_job} (--{name.replace('_', '-')} {shown})"


class Row(NamedTuple):
    """The fields of one row, and the lines of the file that it takes up."""

    line: int  # from 1
    last_line: int  # later than `line` if a quoted field holds line breaks
    fields: list[str]

    @property
    def is_blank(self) -> bool:
        return not any(map(str.strip, self.fields))


@dataclass(frozen=True)
class CsvFile:
    """A CSV file with its settings. Creating one checks the settings, but reads nothing."""

    path: AnyPath
    settings: Csv
    needed: tuple[str, ...]  # the case-folded names of the columns in use, by which the header is recognised

    def __post_init__(self) -> None:
        delimiter, encoding = self.settings.delimiter, self.settings.encoding
        if delimiter and (not delimiter.isascii() or delimiter in '"\r\n\0'):
            raise UsageError(f'The delimiter {delimiter!r} cannot part fields. Use one such as ",", ";" or "\\t".')
        try:
            io.TextIOWrapper(io.BytesIO(), encoding)
        except LookupError:
            raise UsageError(
                f'"{encoding}" is no known encoding. Use one such as "utf-8", "cp1252" or "utf-16".'
            ) from None
        csv.field_size_limit(max(csv.field_size_limit(), _LONGEST_FIELD))

    @property
    def is_compressed(self) -> bool:
        return self.path.name.lower().endswith(".gz")

    @cached_property
    def layout(self) -> HeaderLine:
        """The position of the header, with the delimiter and the padding that it shows.

        Titles and notes above the header are skipped. A line there that looks like a row is refused, since skipping it
        could lose data.
        """
        skipped = self.settings.skip_rows
        longest = _LONGEST_FIELD // _SEARCHED_LINES  # even an unclosed quote then makes no field over the limit
        lines = [line[:longest] for line in islice(self._lines(), skipped, skipped + _SEARCHED_LINES)]
        found = find_header(lines, self.needed, self.settings.delimiter)
        if found is None:
            below = f" below the {skipped:,} lines that skip_rows leaves out" if skipped else ""
            raise DataError(f"{self.path} is empty{below}. It needs a header that names its columns.")
        *above, names = (next(csv.reader([line], delimiter=found.delimiter)) for line in lines[: found.place + 1])
        for line, fields in enumerate(above, skipped + 1):
            if len(fields) >= len(names) > 1 and 2 * sum(bool(field.strip()) for field in fields) > len(names):
                raise DataError(
                    f"{self.path} names the needed columns in line {skipped + found.place + 1:,}, but line {line:,} "
                    f"above it is as wide as a row. Check the names, and put the header first. If the lines above it "
                    f"are no rows, set {setting('skip_rows', skipped + found.place)}."
                )
        return found

    @cached_property
    def header(self) -> Row:
        """The header's row, without the spaces around its names."""
        row = next(self.rows())
        return row._replace(fields=[name.strip() for name in row.fields])

    def header_advice(self) -> str:
        """Return advice to append to an error that a wrongly chosen header could cause. It starts with a space.

        It is "" if the header has several of the needed names, since it is then hardly in doubt.
        """
        if self.layout.names_found > 1:
            return ""
        return (
            f" Its header was taken to be {self.shown(self.header)}. Add a header if the file has none. If the "
            "header is further down, or has another delimiter, set csv.skip_rows (--skip-rows) or csv.delimiter "
            "(--delimiter)."
        )

    def rows(self) -> Iterator[Row]:
        """Yield the header and every row below it.

        This is slower than Arrow's reader, but it refuses an unclosed quote, and knows each row's line.
        """
        layout = self.layout
        above = self.settings.skip_rows + layout.place
        lines, line = islice(self._lines(), above, None), above + 1
        reader = csv.reader(lines, delimiter=layout.delimiter, skipinitialspace=layout.is_padded, strict=True)
        try:
            for fields in reader:
                yield Row(line, above + reader.line_num, fields)
                line = above + reader.line_num + 1
        except csv.Error as error:
            if "field limit" in str(error):
                fault = (
                    f"a field of over {_LONGEST_FIELD:,} characters in line {line:,}. Shorten it, or close its quote."
                )
            else:
                fault = (
                    f"a quote in line {line:,} that is not closed where its field ends ({error}). "
                    "Close it, and write a quote within a field twice."
                )
            if line == above + 1:
                fault += " If the header has an unusual delimiter, set csv.delimiter (--delimiter)."
            raise DataError(f"{self.path} has {fault}") from error

    def body(self) -> Iterator[Row]:
        """Yield the rows below the header, except the blank ones."""
        return (row for row in islice(self.rows(), 1, None) if not row.is_blank)

    def line_of(self, column: str, value: str) -> int | None:
        """Return the first line in which a column holds a value, or None if there is none."""
        places = [place for place, name in enumerate(self.header.fields) if name.casefold() == column.casefold()]
        lines = (row.line for row in self.body() for place in places if row.fields[place].strip() == value.strip())
        return next(lines, None)

    def shown(self, row: Row) -> str:
        """Describe a row for a message, by its line and the start of its text."""
        text = self.layout.delimiter.join(row.fields)
        return f"line {row.line:,} ({text[:_SHOWN_CHARACTERS]!r}{'...' if len(text) > _SHOWN_CHARACTERS else ''})"

    def _lines(self) -> Iterator[str]:
        """Yield the file's lines, decompressed and decoded, and without a byte order mark."""
        try:
            with open_stream(self.path) as stream:
                content = gzip.GzipFile(fileobj=stream) if self.is_compressed else stream
                text = io.TextIOWrapper(content, self.settings.encoding, "surrogateescape", newline="")
                for number, line in enumerate(text, 1):
                    if found := _NOT_TEXT.search(line):
                        raise self._wrong_encoding(f"line {number:,} has the byte {ord(found[0]) & 0xFF:#04x}")
                    yield line.removeprefix("\ufeff") if number == 1 else line
        except UnicodeError as error:
            raise self._wrong_encoding(str(error)) from error
        except (gzip.BadGzipFile, EOFError, zlib.error) as error:
            raise DataError(f"{self.path} is not a whole gzip file: {error}. Write it again.") from error

    def _wrong_encoding(self, seen: str) -> DataError:
        return DataError(
            f"{self.path} is not {self.settings.encoding} text: {seen}. Save it as CSV in UTF-8, or name its "
            f'encoding, such as {setting("encoding", "cp1252")} or "utf-16".'
        )

"""One CSV file line by line, which gives its header and the line of any row."""

import csv
import gzip
import io
import re
import zlib
from collections.abc import Iterator
from dataclasses import dataclass, replace
from functools import cached_property
from itertools import islice
from typing import Self

from batchcredal.errors import DataError, UsageError, listed
from batchcredal.job.settings import Csv
from batchcredal.storage.places import Place, open_stream

_NOT_TEXT = re.compile("[\0\udc80-\udcff]")  # the range is how bytes that do not decode arrive


def has_csv_name(file: Place) -> bool:
    return file.name.lower().removesuffix(".gz").endswith((".csv", ".tsv"))


def setting(name: str, value: str | int) -> str:
    """As a job file writes it, and as the command line does."""
    shown = listed([value]).replace("\t", r"\t")
    return f"csv.{name} = {shown} (--{name.replace('_', '-')} {shown})"


class QuoteError(DataError):
    """It may come of a wrong delimiter or a title, unlike an error in decoding."""


@dataclass(frozen=True)
class Row:
    line: int  # from 1
    last_line: int  # a quoted field may hold line breaks
    fields: list[str]


@dataclass(frozen=True)
class CsvFile:
    path: Place
    delimiter: str
    encoding: str
    skip_rows: int

    @classmethod
    def of(cls, path: Place, settings: Csv) -> Self:
        delimiter = settings.delimiter or ("\t" if path.name.lower().removesuffix(".gz").endswith(".tsv") else ",")
        if not delimiter.isascii() or delimiter in '"\r\n\0':
            raise UsageError(f'The delimiter {delimiter!r} cannot part fields. Use one such as ",", ";" or "\\t".')
        try:
            io.TextIOWrapper(io.BytesIO(), settings.encoding)
        except LookupError:
            raise UsageError(
                f'"{settings.encoding}" is no known encoding. Use one such as "utf-8", "cp1252" or "utf-16".'
            ) from None
        return cls(path, delimiter, settings.encoding, settings.skip_rows)

    @property
    def is_compressed(self) -> bool:
        return self.path.name.lower().endswith(".gz")

    @cached_property
    def header(self) -> Row:
        for row in self.rows():
            return replace(row, fields=[name.strip() for name in row.fields])
        below = f" below the {self.skip_rows:,} lines that skip_rows leaves out" if self.skip_rows else ""
        raise DataError(f"{self.path} is empty{below}. It needs a header that names its columns.")

    @cached_property
    def is_padded(self) -> bool:
        """Whether a space follows most delimiters of the header, which makes such spaces layout and not data."""
        names = [name for name in next(self.rows()).fields[1:] if name]
        return 2 * sum(name.startswith(" ") for name in names) > len(names)  # writers put none before a quote

    def rows(self) -> Iterator[Row]:
        """Those that hold anything, from the header on. Too slow for reading a table, but exact about lines."""
        reader = csv.reader(islice(self._lines(), self.skip_rows, None), delimiter=self.delimiter, strict=True)
        line = self.skip_rows + 1
        try:
            for fields in reader:
                last_line = self.skip_rows + reader.line_num
                if any(field.strip() for field in fields):
                    yield Row(line, last_line, fields)
                line = last_line + 1
        except csv.Error as error:
            raise QuoteError(
                f"{self.path} has a quote in line {line:,} that is not closed where its field ends ({error}). "
                "Close it, and write a quote within a field twice."
            ) from error

    def line_of(self, column: str, value: str) -> int | None:
        places = [place for place, name in enumerate(self.header.fields) if name.casefold() == column.casefold()]
        lines = (row.line for row in self.rows() for place in places if row.fields[place].strip() == value.strip())
        return next(lines, None)

    def _lines(self) -> Iterator[str]:
        try:
            with open_stream(self.path) as stream:
                content = gzip.GzipFile(fileobj=stream) if self.is_compressed else stream
                text = io.TextIOWrapper(content, self.encoding, "surrogateescape", newline="")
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
            f"{self.path} is not {self.encoding} text: {seen}. Save it as CSV in UTF-8, or name its encoding, "
            f'such as {setting("encoding", "cp1252")} or "utf-16".'
        )

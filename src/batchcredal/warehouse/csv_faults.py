"""Naming what is wrong with a CSV file. What is guessed here goes into messages, and never into a result."""

import re
from collections import Counter, deque
from collections.abc import Iterator, Sequence
from contextlib import contextmanager, suppress
from dataclasses import replace
from itertools import islice

from batchcredal.errors import DataError
from batchcredal.warehouse.csv_file import CsvFile, QuoteError, Row, setting

_USUAL_DELIMITERS = ",;\t|"
_ROWS_FOR_ADVICE = 50
_TOTAL = re.compile(r"(grand |sub)?totals?:?|sum:?", re.IGNORECASE)


@contextmanager
def advising(file: CsvFile) -> Iterator[None]:
    """A quote looks misplaced to a reader that has the wrong delimiter."""
    try:
        yield
    except QuoteError as error:
        raise DataError(f"{error}{layout_advice(file)}") from error


def check_header(file: CsvFile) -> None:
    """With the wrong delimiter, a file reads well as one column."""
    if len(file.header.fields) == 1 and (advice := layout_advice(file)):
        raise DataError(f"{file.path} has only one column in its header, {_shown(file, file.header)}.{advice}")


def check_rows(file: CsvFile) -> None:
    """Refuses the first row that does not fit the header."""
    names, rows = file.header.fields, islice(file.rows(), 1, None)
    unnamed = unnamed_places(names)
    for row in rows:
        if file.is_padded and any(re.match(' +"', field) for field in row.fields):
            fault = f"has a space before an opening quote in {_shown(file, row)}."
            remedy = " Remove the spaces after its delimiters."
        elif len(row.fields) != len(names):
            fault = f"has {len(row.fields)} fields in {_shown(file, row)}, but {len(names)} in its header."
            remedy = " Add the missing fields, or remove the line if it is a footer or a note."
            if len(row.fields) > len(names):
                remedy = " Remove the extra fields, or put quotes around a value that holds the delimiter."
                if file.delimiter == ",":
                    remedy += f" Decimal commas need quotes too, and {setting('decimal', ',')}."
        elif filled := [place for place in unnamed if row.fields[place].strip()]:
            fault = f"has no name in its header for field {filled[0] + 1} of {_shown(file, row)}."
            remedy = " Name that column, or remove it."
        elif [field.strip() for field in row.fields] == names:
            fault, remedy = f"repeats its header in line {row.line:,}.", " Remove that line."
        else:
            continue
        raise DataError(f"{file.path} {fault}{layout_advice(file) or remedy}")


def check_no_footer(file: CsvFile, last_rows: Sequence[Sequence[str | None]]) -> None:
    """A spreadsheet pads a footer to the width of a row, so it would be scored as one."""
    if len(last_rows) < 2:
        return
    above, (first, *others) = (last_rows[-2][0] or "").strip(), [(field or "").strip() for field in last_rows[-1]]
    is_total = _TOTAL.fullmatch(first) and not _TOTAL.fullmatch(above)
    is_unlike_above = (" " in first and " " not in above) or (_has_letters(first) and not _has_letters(above))
    if others and (is_total or (is_unlike_above and not any(others))):
        (row,) = deque(file.rows(), maxlen=1)
        raise DataError(
            f"{file.path} seems to end with a footer, in {_shown(file, row)}. "
            "Remove that line, or move it up if it is a row."
        )


def unnamed_places(names: Sequence[str]) -> list[int]:
    """Without the first, where pandas and R write their row labels."""
    return [place for place, name in enumerate(names) if place and not name]


def layout_advice(file: CsvFile) -> str:
    """A sentence with the settings that fit the top of the file better, with a leading space, or nothing."""
    headers = {
        delimiter: header
        for delimiter in file.delimiter + _USUAL_DELIMITERS
        if (header := _likely_header(replace(file, delimiter=delimiter, skip_rows=0)))
    }
    if not headers:
        return ""
    delimiter = max(headers, key=lambda delimiter: len(headers[delimiter].fields))
    line, changes = headers[delimiter].line, []
    if delimiter != file.delimiter:
        changes.append(setting("delimiter", delimiter))
    if line != next((row.line for row in _top_rows(replace(file, delimiter=delimiter))), None):
        changes.append(setting("skip_rows", line - 1))
    return f" If its header is line {line}, set {' and '.join(changes)}." if changes else ""


def _likely_header(file: CsvFile) -> Row | None:
    """The first row of the usual width that could name the columns."""
    rows = _top_rows(file)
    widths = Counter(len(row.fields) for row in reversed(rows))
    width = max(widths, key=widths.__getitem__, default=0)
    full = [row for row in rows if len(row.fields) == width > 1]
    filled = [sum(bool(field.strip()) for field in row.fields) for row in full]
    header = next((row for row, count in zip(full, filled, strict=True) if 2 * count > max(filled)), None)
    # Rows that are all too long have a header all the same, which is not one of them.
    if header and 2 * sum(map(_has_letters, header.fields)) > sum(map(bool, header.fields)):
        return header
    return None


def _top_rows(file: CsvFile) -> list[Row]:
    rows: list[Row] = []
    with suppress(DataError):  # the rows above the fault stay
        rows.extend(islice(file.rows(), _ROWS_FOR_ADVICE))
    return rows


def _has_letters(text: str) -> bool:
    return any(map(str.isalpha, text))


def _shown(file: CsvFile, row: Row) -> str:
    text = file.delimiter.join(row.fields)
    return f"line {row.line:,} ({text[:80]!r}{'...' if len(text) > 80 else ''})"

"""The text of CSV files as a relation, with the SQL that reads numbers and missing values from it."""

from collections.abc import Collection, Sequence
from dataclasses import dataclass
from functools import cached_property

from batchcredal.columns import column_names
from batchcredal.db.instance import Relation
from batchcredal.db.sql_text import literal, quoted
from batchcredal.db.types import has_any
from batchcredal.job.settings import Csv
from batchcredal.sources.csv.display_formats import DisplayFormats
from batchcredal.sources.csv.file import CsvFile

MISSING_MARKS = r"na|n/a|nan|null|\\n|\?"
NUMBERS = {mark: rf"[+-]?((\d+[{mark}]?\d*|[{mark}]\d+)(e[+-]?\d+)?|inf|infinity|nan)" for mark in ".,"}
FORMATTED_NUMBER = r"[-+(\x{2212}]?[$€£]?\pZ?-?\d+([\pZ,.\x27\x{2019}]\d{3})*([.,]\d+)?\pZ?[%$€£)-]?"
_THOUSANDS = r"[+-]?[1-9]\d{0,2},\d{3}"


@dataclass(frozen=True)
class CsvText:
    """Methods that take a column and return text return SQL on `relation`."""

    files: Sequence[CsvFile]
    relation: Relation

    @property
    def settings(self) -> Csv:
        return self.files[0].settings

    @cached_property
    def columns(self) -> list[str]:
        """Those of the files. Any other comes from the names of folders, and has its type already."""
        names = column_names(name for file in self.files for name in file.header.fields)
        return [column for column in self.relation.columns if column in names]

    def exact(self, column: str) -> str:
        """The text as it is written, or NULL for one of the job's `null_values`."""
        if not self.settings.null_values:
            return quoted(column)
        marks = ", ".join(literal(mark.strip()) for mark in self.settings.null_values)
        return f"if(trim({quoted(column)}) IN ({marks}), NULL, {quoted(column)})"

    def among_numbers(self, column: str) -> str:
        """The text without its padding, or NULL for what means a missing value in a column of numbers."""
        value = self.exact(column)
        marks = MISSING_MARKS if self.settings.null_values is None else ""
        # Text that starts with a minus, a point or a digit sorts between "-" and ":", and is spared the pattern.
        return (
            f"CASE WHEN {value} >= '-' AND {value} < ':' THEN rtrim({value}) "
            f"WHEN NOT {matches(f'trim({value})', f'({marks})?')} THEN trim({value}) END"
        )

    def number(self, column: str, mark: str, formats: DisplayFormats) -> str:
        """As `among_numbers`, without display formats, and with a point in place of the decimal mark."""
        value = formats.removed(column, self.among_numbers(column), mark)
        if mark == ".":
            return value
        # 1.234 may be a thousand or one. The note keeps it from parsing, and tells whoever reads it why.
        has_point = f"contains({value}, '.') AND {matches(value, NUMBERS['.'] + '|' + FORMATTED_NUMBER)}"
        return (
            f"CASE WHEN {matches(value, NUMBERS[','])} THEN replace({value}, ',', '.') "
            f"WHEN {has_point} THEN {value} || ' (the decimal mark is a comma)' ELSE {value} END"
        )

    def decimal_mark(self, columns: Collection[str], formats: DisplayFormats) -> str | None:
        """A comma if the job says so, or if no number has a point and one such as 1,5 can be read no other way.

        None if numbers have commas, but each of them may also part thousands.
        """

        def has_number_with(mark: str, unless: str = "") -> bool:
            tests = (
                f"(contains({quoted(column)}, '{mark}') AND {matches(value, NUMBERS[mark])} "
                f"AND NOT {matches(value, unless)})"
                for column in columns
                for value in [f"trim({self.exact(column)})"]
            )
            return has_any(self.relation, " OR ".join(tests))

        if self.settings.decimal == "." and formats.decimal_mark is not None:
            return formats.decimal_mark
        if self.settings.decimal == "," or not columns or has_number_with(".") or not has_number_with(","):
            return self.settings.decimal
        return "," if has_number_with(",", unless=_THOUSANDS) else None

    def count(self, *conditions: str) -> tuple[int, ...]:
        return self.relation.aggregate(", ".join(f"count(*) FILTER ({test})" for test in conditions)).fetchall()[0]

    def first(self, column: str, condition: str) -> str | None:
        rows = self.relation.filter(condition).project(quoted(column)).limit(1).fetchall()
        return str(rows[0][0]) if rows else None

    def holding(self, column: str, value: str) -> str:
        """The start of a message about a value, with its line."""
        places = (f"line {line:,} of {file.path}" for file in self.files if (line := file.line_of(column, value)))
        return f'Column "{column}" holds "{value}" in {next(places, self.files[0].path)}'


def matches(value: str, pattern: str) -> str:
    return f"regexp_full_match({value}, '{pattern}', 'i')"


def plain(value: str) -> str:
    """SQL for text without padding, and with each accent joined to its letter, which macOS keeps apart."""
    return f"nfc_normalize(trim({value}))"

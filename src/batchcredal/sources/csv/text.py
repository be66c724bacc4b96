"""The text of CSV files as a relation, with the SQL that reads numbers and missing values from it."""

from collections.abc import Collection, Sequence
from dataclasses import dataclass
from functools import cached_property

from batchcredal.columns import column_names
from batchcredal.db.instance import Relation
from batchcredal.db.sql_text import literal, quoted
from batchcredal.db.types import has_any
from batchcredal.job.locations import Csv
from batchcredal.sources.csv.display_formats import DisplayFormats
from batchcredal.sources.csv.file import CsvFile

# These patterns are for `matches`, which ignores letter case.
# The usual ways to write a missing value in a column of numbers.
MISSING_MARKS = r"na|n/a|nan|null|\\n|\?"
# For each decimal mark, a plain number that is written with it.
NUMBERS = {mark: rf"[+-]?((\d+[{mark}]?\d*|[{mark}]\d+)(e[+-]?\d+)?|inf|infinity|nan)" for mark in ".,"}
# Text that a person would take for a number, such as $1,284.02 or 20%, whether or not it can be read as one.
FORMATTED_NUMBER = r"[-+(\x{2212}]?[$€£]?\pZ?-?\d+([\pZ,.\x27\x{2019}]\d{3})*([.,]\d+)?\pZ?[%$€£)-]?"
# A number such as 1,234, whose comma may be a decimal mark or may separate thousands.
_THOUSANDS = r"[+-]?[1-9]\d{0,2},\d{3}"


@dataclass(frozen=True)
class CsvText:
    """A table's CSV files, and a relation that holds their values as text.

    `exact`, `among_numbers` and `number` return SQL expressions on that relation. Each cleans a column's text further
    than the one before.
    """

    files: Sequence[CsvFile]
    relation: Relation

    @property
    def settings(self) -> Csv:
        return self.files[0].settings

    @cached_property
    def columns(self) -> list[str]:
        """The files' columns of text. Any other was parsed as it was copied, or comes from folder names like day=1."""
        names = column_names(name for file in self.files for name in file.header.fields)
        types = zip(self.relation.columns, self.relation.types, strict=True)
        return [column for column, kind in types if column in names and kind.id == "varchar"]

    def exact(self, column: str) -> str:
        """Return SQL for the text as it is written, or NULL if it is one of the job's `null_values`."""
        if not self.settings.null_values:
            return quoted(column)
        marks = ", ".join(literal(mark.strip()) for mark in self.settings.null_values)
        return f"if(trim({quoted(column)}) IN ({marks}), NULL, {quoted(column)})"

    def among_numbers(self, column: str) -> str:
        """Return SQL for the text as a column of numbers means it: trimmed, and NULL if it is blank or missing.

        The usual marks, such as NA, count as missing unless the job lists its own `null_values`.
        """
        value = self.exact(column)
        marks = MISSING_MARKS if self.settings.null_values is None else ""
        # Most values start with a minus, a point or a digit. They sort between "-" and ":", which is quicker to test
        # than the pattern. Trimming decodes every character, so it is skipped where there can be no space to trim.
        starts_as_number = f"{value} >= '-' AND {value} < ':'"
        is_trimmed = f"NOT suffix({value}, ' ') AND strlen({value}) = length({value})"
        return (
            f"CASE WHEN {starts_as_number} AND {is_trimmed} THEN {value} WHEN {starts_as_number} THEN rtrim({value}) "
            f"WHEN NOT {matches(f'trim({value})', f'({marks})?')} THEN trim({value}) END"
        )

    def number(self, column: str, mark: str, formats: DisplayFormats) -> str:
        """Return SQL for text that parses as a number, with no display format and a point for the decimal `mark`.

        Text that is not a number is kept, so that a later step can reject it and quote it.
        """
        value = formats.removed(column, self.among_numbers(column), mark)
        if mark == ".":
            return value
        # Where the mark is a comma, the point in 1.234 may or may not separate thousands. The note that is appended
        # keeps such a value from parsing, and tells the user why.
        has_point = f"contains({value}, '.') AND {matches(value, NUMBERS['.'] + '|' + FORMATTED_NUMBER)}"
        return (
            f"CASE WHEN {matches(value, NUMBERS[','])} THEN replace({value}, ',', '.') "
            f"WHEN {has_point} THEN {value} || ' (the decimal mark is a comma)' ELSE {value} END"
        )

    def decimal_mark(self, columns: Collection[str], formats: DisplayFormats) -> str | None:
        """Return the decimal mark of the numbers in some columns, or None if it is ambiguous.

        It is a comma if the job says so. Otherwise a mark that the display formats prove is used. Failing that, it is a
        point, unless some numbers have a comma and none has a point. Then one number such as 1,5 proves a comma, and
        the mark is ambiguous if all are like 1,234, whose comma may separate thousands.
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
        """Count the rows that meet each SQL condition, in one scan."""
        return self.relation.aggregate(", ".join(f"count(*) FILTER ({test})" for test in conditions)).fetchall()[0]

    def first(self, column: str, condition: str) -> str | None:
        """Return the column's text in the first row that meets an SQL condition, or None if no row does."""
        rows = self.relation.filter(condition).project(quoted(column)).limit(1).fetchall()
        return str(rows[0][0]) if rows else None

    def holding(self, column: str, value: str) -> str:
        """Return the start of a message that says a column holds a value, and in which file and line."""
        places = (f"line {line:,} of {file.path}" for file in self.files if (line := file.line_of(column, value)))
        return f'Column "{column}" holds "{value}" in {next(places, self.files[0].path)}'


def matches(value: str, pattern: str) -> str:
    """Return SQL for whether all of a value matches a pattern, in any letter case."""
    return f"regexp_full_match({value}, '{pattern}', 'i')"


def plain(value: str) -> str:
    """Return SQL for trimmed text with each accent joined to its letter. macOS writes the two apart."""
    return f"nfc_normalize(trim({value}))"

"""What the text in CSV files stands for, judged on every value and never on a sample."""

import logging
from collections.abc import Collection, Sequence
from dataclasses import dataclass

from batchcredal.errors import DataError
from batchcredal.warehouse.csv_file import CsvFile, setting
from batchcredal.warehouse.engine import Relation
from batchcredal.warehouse.sql_text import quoted

log = logging.getLogger(__name__)

_NUMBERS = {mark: rf"[+-]?((\d+[{mark}]?\d*|[{mark}]\d+)(e[+-]?\d+)?|inf|infinity|nan)" for mark in ".,"}
_FORMATTED_NUMBER = r"[-+(\x{2212}]?[$€£]?\pZ?-?\d+([\pZ,.\x27\x{2019}]\d{3})*([.,]\d+)?\pZ?[%$€£)-]?"
_MISSING_MARK = r"n/?a|n\.a\.|<na>|null|none|nil|missing|\\n|#.+|[-?.\x{2013}\x{2014}]+"
# Above this share of numbers, a column's words are taken for mistakes and not for categories.
_MOSTLY = 0.9


@dataclass(frozen=True)
class CsvValues:
    files: Sequence[CsvFile]
    decimal: str
    text: Relation

    def holds(self, column: str) -> bool:
        """Otherwise it comes from the names of folders, and has its type already."""
        return any(name.casefold() == column.casefold() for file in self.files for name in file.header.fields)

    def with_integers(self, key: Collection[str], kept: Collection[str]) -> Relation:
        """These columns are BIGINT where that loses nothing. A kept column with no value has no type yet."""
        may_be_empty = {name.casefold() for name in kept}
        wanted = may_be_empty | {name.casefold() for name in key}
        columns = {column: quoted(column) for column in self.text.columns}
        for column, value in columns.items():
            if column.casefold() in wanted and self.holds(column):
                values, integers = self._count(
                    f"{value} IS NOT NULL", f"TRY_CAST({value} AS BIGINT)::TEXT = trim({value})"
                )
                if values == integers:
                    is_untyped = not values and column.casefold() in may_be_empty
                    columns[column] = "NULL" if is_untyped else f"{value}::BIGINT"
        return self.text.project(", ".join(f"{value} AS {quoted(column)}" for column, value in columns.items()))

    def with_label_points(self, rows: Relation, label: str) -> Relation:
        """1,0 names the class 1 where the decimal mark is a comma."""
        columns = [column for column in rows.columns if column.casefold() == label.casefold() and self.holds(column)]
        if self.decimal == "." or not columns:
            return rows
        value = quoted(columns[0])
        return rows.project(rf"* REPLACE (regexp_replace({value}, '^(-?\d+),(0+)$', '\1.\2') AS {value})")

    def feature(self, column: str, is_numeric: bool) -> str:
        """SQL for the text that the model gets, in which the decimal mark is a point."""
        if not self.holds(column):
            return quoted(column)
        if not is_numeric:
            return f"{quoted(column)}::TEXT"
        value = _trimmed(column)
        if self.decimal == ".":
            return value
        # 1.234 may be a thousand or one. The note keeps it from parsing, and tells whoever reads it why.
        return (
            f"CASE WHEN {_matches(value, _NUMBERS[','])} THEN replace({value}, ',', '.') "
            f"WHEN contains({value}, '.') THEN {value} || ' (the decimal mark is a comma)' ELSE {value} END"
        )

    def check_decimal_mark(self, numeric: Collection[str]) -> None:
        """Commas and never a point mean a wrong setting, and not some bad rows."""
        columns = [column for column in numeric if self.holds(column)]
        if self.decimal == "," or not columns:
            return
        has_point = " OR ".join(f"contains({quoted(column)}, '.')" for column in columns)
        if self.text.filter(has_point).limit(1).fetchall():
            return
        for column in columns:
            has_comma = f"contains({quoted(column)}, ',') AND {_matches(_trimmed(column), _NUMBERS[','])}"
            if (value := self._first(column, has_comma)) is not None:
                raise DataError(f"{self._holding(column, value)}, which is no number. {self._remedy(value)}")

    def typed(self, column: str) -> str:
        """SQL for the column as numbers or booleans if every value is one, or else as text."""
        if not self.holds(column):
            return quoted(column)
        value = _trimmed(column)
        is_number = _matches(value, _NUMBERS[self.decimal])
        values, numbers, integers, booleans = self._count(
            f"{value} IS NOT NULL",
            is_number,
            f"{_matches(value, '[+-]?[0-9]+')} AND TRY_CAST({value} AS BIGINT) IS NOT NULL",
            _matches(value, "true|false"),
        )
        if values and values == booleans:
            return f"{value}::BOOLEAN"
        if values and values == integers:
            return quoted(column) if self._are_codes(value) else f"{value}::BIGINT"
        if values == numbers:
            return f"replace({value}, ',', '.')::DOUBLE"
        self._check_is_meant_as_text(column, is_number, values, numbers)
        return quoted(column)

    def _are_codes(self, digits: str) -> bool:
        """Padded with zeros to one width, as postcodes are."""
        test = f"min(length({digits})) = max(length({digits})) AND bool_or({_matches(digits, '0[0-9]+')})"
        return bool(self.text.aggregate(test).fetchall()[0][0])

    def _check_is_meant_as_text(self, column: str, is_number: str, values: int, numbers: int) -> None:
        """Text becomes categories, which is no way to learn from numbers with a stray "NA" among them."""
        value = _trimmed(column)
        is_like_number = _matches(value, "|".join([*_NUMBERS.values(), _FORMATTED_NUMBER]))
        like_numbers, marks = self._count(is_like_number, _matches(value, _MISSING_MARK))
        if not like_numbers:
            return
        stray = str(self._first(column, f"NOT {is_number}"))
        if like_numbers >= _MOSTLY * (values - marks):
            raise DataError(
                f"{self._holding(column, stray)}, which is no number, though the column seems to hold numbers. "
                f"{self._remedy(stray)} A feature can be left out with --exclude."
            )
        share = f"{numbers:,} of its {values:,} values"
        log.warning("%s, so it is read as text, though %s are numbers.", self._holding(column, stray), share)

    def _remedy(self, value: str) -> str:
        other = "," if self.decimal == "." else "."
        if other in value and any(map(str.isdigit, value)):
            return (
                f'If "{other}" is the decimal mark, set {setting("decimal", other)}. If it parts thousands, remove it.'
            )
        return "Write a plain number, or leave the field empty if the value is missing."

    def _holding(self, column: str, value: str) -> str:
        places = (f"line {line:,} of {file.path}" for file in self.files if (line := file.line_of(column, value)))
        return f'Column "{column}" holds "{value}" in {next(places, self.files[0].path)}'

    def _count(self, *conditions: str) -> tuple[int, ...]:
        return self.text.aggregate(", ".join(f"count(*) FILTER ({test})" for test in conditions)).fetchall()[0]

    def _first(self, column: str, condition: str) -> str | None:
        rows = self.text.filter(condition).project(quoted(column)).limit(1).fetchall()
        return str(rows[0][0]) if rows else None


def _trimmed(column: str) -> str:
    return f"nullif(trim({quoted(column)}::TEXT), '')"


def _matches(value: str, pattern: str) -> str:
    return f"regexp_full_match({value}, '{pattern}', 'i')"

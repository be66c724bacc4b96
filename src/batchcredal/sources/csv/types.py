"""Giving types to the text of CSV files, according to how each column is used: as a feature, a key, a label and so on.

A column's type is decided from all of its values, so that an odd one late in the file cannot be lost.
"""

import logging
from collections import deque
from collections.abc import Collection, Mapping, Sequence

from batchcredal.columns import ByColumn, plain_text
from batchcredal.db.instance import Relation
from batchcredal.db.sql_text import literal, quoted
from batchcredal.errors import DataError
from batchcredal.model.manifest import ClassValue
from batchcredal.sources.column_uses import ColumnUses
from batchcredal.sources.csv.display_formats import DisplayFormats
from batchcredal.sources.csv.file import setting
from batchcredal.sources.csv.text import FORMATTED_NUMBER, MISSING_MARKS, NUMBERS, CsvText, matches, plain

log = logging.getLogger(__name__)

_ANY_NUMBER = "|".join(NUMBERS.values())
# These are not read as missing. They are only left out when judging whether a column is mostly numbers.
_OTHER_MISSING_MARKS = r"n\.a\.|<na>|none|nil|missing|#.+|[-?.\x{2013}\x{2014}]+"
# Above this share of numbers, a column's words are taken for mistakes and not for categories.
_MOSTLY = 0.9
_POINT_ZERO = r"\.0+"  # the end of a whole number that was saved as a float, such as 12.0
# R writes 100000 as 1e+05, exactly. A spreadsheet's 1.23457E+11 has a capital E, and has lost digits.
_AS_R_WRITES_IT = r"[1-9](\.\d+)?e\+(0[5-9]|1[0-4])"


class CsvValues:
    """Writes the SQL expressions that convert the columns of `text.relation`, each according to its use.

    A column that is both a feature and a key is converted separately for each of the two. Creating an instance scans
    the columns that are carried, to choose their types.
    """

    def __init__(self, text: CsvText, uses: ColumnUses) -> None:
        self.text, self._uses = text, uses
        if uses.are_rows_scored:
            self._check_has_no_totals()
        # If a column has several of these uses, the last one decides.
        readers = [
            (uses.kept, self._kept),
            ([uses.latest_by], self._ordering),
            (uses.joined, self._joined),
            (uses.key, self._key),
            ([uses.label], self._with_zero_decimals_pointed),
        ]
        reader_of = ByColumn((name, reader) for names, reader in readers for name in names if name)
        self._carried = {column: reader_of.get(column, text.exact)(column) for column in text.columns}

    def carried(self, column: str) -> str:
        """Return SQL for a column that passes through as a key, a kept column or a label."""
        return self._carried.get(column, quoted(column))

    def relation(self) -> Relation:
        """Return the whole table, with each column as `carried` gives it."""
        columns = self.text.relation.columns
        return self.text.relation.project(", ".join(f"{self.carried(name)} AS {quoted(name)}" for name in columns))

    def features(self, features: Mapping[str, str], numeric: Collection[str]) -> list[str]:
        """Return SQL for the text that the model gets for each feature. Numbers get a point as their decimal mark.

        `features` maps each feature's name to its column, and `numeric` names those that the model takes as numbers.
        Features whose categories are numbers are read as numbers too.
        """
        text, known = self.text, {feature.name: feature.categories for feature in self._uses.features}
        numeric = {*numeric, *(feature.name for feature in self._uses.features if feature.has_numbers_as_categories)}
        columns = [column for name, column in features.items() if name in numeric and column in text.columns]
        hashed = {feature.name for feature in self._uses.features if feature.is_hashed}
        formats = DisplayFormats(text.relation, columns)
        mark = text.decimal_mark(columns, formats)
        for column in columns if mark is None else []:
            if value := text.first(column, f"contains({text.exact(column)}, ',')"):
                raise DataError(f"{text.holding(column, value)}, which is ambiguous. {_remedy_for_number(value, '.')}")

        def feature(name: str, column: str) -> str:
            if column not in text.columns:
                return quoted(column)
            if name in numeric:
                return text.number(column, mark or ".", formats)
            return self._category(column, known.get(name, []), name in hashed)

        return [feature(name, column) for name, column in features.items()]

    def typed(self, columns: Sequence[str], key: Collection[str]) -> list[str]:
        """Return SQL for each column where no model says what it holds, as in `train` and `export`.

        A column becomes numbers or booleans if every value is one, and otherwise stays text. The `key` columns get the
        types that a job would give them.
        """
        own = [column for column in columns if column in self.text.columns and column not in key]
        formats = DisplayFormats(self.text.relation, own)
        mark = self.text.decimal_mark(own, formats) or "."
        return [self._typed(column, mark, formats) if column in own else self.carried(column) for column in columns]

    def _category(self, column: str, known: Sequence[ClassValue], is_hashed: bool) -> str:
        """Return SQL that reads text as a known category if the two differ only in padding or in Unicode form.

        Usually it is enough to make the text plain. But the model may know a category that is not plain itself, such as
        " red". An exact match with it is kept, and "red" is read as it too, unless "red" is a category of its own.
        """
        value = self.text.exact(column)
        texts = [category for category in known if isinstance(category, str)]
        odd = [category for category in texts if plain_text(category) != category]
        if not odd:
            return plain(value) if texts else value
        alone = [literal(category) for category in odd if plain_text(category) not in texts]
        others = "".join(f"WHEN {plain(value)} = {plain(category)} THEN {category} " for category in alone)
        # A model that hashes its categories knows more of them than are listed, and those are likely padded too.
        unknown = value if is_hashed else plain(value)
        return f"CASE WHEN {value} IN ({', '.join(map(literal, odd))}) THEN {value} {others}ELSE {unknown} END"

    def _key(self, column: str) -> str:
        """Return SQL for a key: BIGINT if every value is a whole number, and otherwise text.

        12.0 becomes 12 in either case, so that a key's spelling does not depend on the other keys of that night.
        """
        value = self.text.among_numbers(column)
        integers = self._integers(value, column) or self._integers(_whole_number(value, self._zero_decimals), column)
        return integers or _whole_number(self.text.exact(column), self._zero_decimals)

    def _joined(self, column: str) -> str:
        """Return SQL for a column that is compared with values from elsewhere. Text such as 1.0 keeps its zeros."""
        return self._integers(self.text.among_numbers(column), column) or self._with_zero_decimals_pointed(column)

    def _kept(self, column: str) -> str:
        """Return SQL for a kept column: BIGINT where that loses nothing, and otherwise the text as it is written.

        Marks such as NA become NULL only if the column's other values are numbers.
        """
        exact, value = self.text.exact(column), self.text.among_numbers(column)
        if self.text.first(column, f"{exact} IS NOT NULL") is None:
            return "NULL"  # a column without values has no type yet
        if integers := self._integers(value, column):
            return integers
        has_words = self.text.first(column, f"NOT {matches(value, _ANY_NUMBER)}") is not None
        if has_words or self.text.first(column, f"{value} IS NOT NULL") is None:
            return exact
        return f"if({value} IS NULL, NULL, {exact})"

    def _integers(self, value: str, column: str) -> str | None:
        """Return SQL that casts `value` to BIGINT, or None if that would change how a value is written, as with 007.

        It is also None for a column that holds nothing but marks such as NA, which may be text: North America.
        """
        text = self.text
        if text.first(column, f"TRY_CAST({value} AS BIGINT)::TEXT IS DISTINCT FROM {value}") is not None:
            return None
        has_integers = text.first(column, f"{value} IS NOT NULL") is not None
        is_empty = not has_integers and text.first(column, f"{text.exact(column)} IS NOT NULL") is None
        return f"({value})::BIGINT" if has_integers or is_empty else None

    def _ordering(self, column: str) -> str:
        """Return SQL for the `latest_by` column, in which numbers are written plainly so that they can be sorted."""
        formats = DisplayFormats(self.text.relation, [column])
        return self.text.number(column, self.text.decimal_mark([column], formats) or ".", formats)

    def _with_zero_decimals_pointed(self, column: str) -> str:
        """Return SQL for the text with 1,0 rewritten as 1.0, which can then match the class or the key 1."""
        value = self.text.exact(column)
        has_zero_decimals = matches(value, rf"-?\d+({self._zero_decimals})")
        return f"if(contains({value}, ',') AND {has_zero_decimals}, replace({value}, ',', '.'), {value})"

    @property
    def _zero_decimals(self) -> str:
        """A pattern for the end of a whole number that was saved as a float, such as the .0 of 12.0.

        After a mark that may separate thousands, it takes at most two zeros, since 1,000 or 1.000 may be a thousand.
        """
        if self.text.settings.decimal == ",":
            return r",0+|\.00?"
        return r"\.0+" if all(file.layout.delimiter == "," for file in self.text.files) else r"\.0+|,00?"

    def _check_has_no_totals(self) -> None:
        """Refuse a file that ends with a line of totals, which would otherwise be scored as a row.

        Such a line is as wide as a row. So it is recognised only if it has the one word in a first column of numbers.
        """
        column = self.text.relation.columns[0]
        if column not in self.text.columns or any(
            feature.name.casefold() == column.casefold() for feature in self._uses.features
        ):
            return  # the model knows which values it takes
        value = self.text.among_numbers(column)
        is_word = f"TRY_CAST({quoted(column)} AS DOUBLE) IS NULL AND NOT {matches(value, _ANY_NUMBER)}"
        words = self.text.relation.filter(is_word).project(value).limit(2).fetchall()
        if len(words) != 1 or (" " not in (word := words[0][0]) and any(map(str.isdigit, word))):
            return
        for file in self.text.files if self.text.count(matches(value, _ANY_NUMBER))[0] > 1 else []:
            for row in deque(file.body(), maxlen=1):
                if word in map(str.strip, row.fields[:2]):  # the first field may be a row label
                    raise DataError(
                        f'{file.path} ends with {file.shown(row)}, though "{column}" holds numbers in every other '
                        "row. Remove that line if it is a footer, or move it up if it is a row."
                    )

    def _typed(self, column: str, mark: str, formats: DisplayFormats) -> str:
        """Return SQL for one column of `typed`, as the first of BOOLEAN, BIGINT, DOUBLE and text that fits it."""
        text = self.text
        value = text.among_numbers(column)
        if column.casefold() != (self._uses.label_to_learn or "").casefold():  # "$1" and "(2)" may be classes
            value = formats.removed(column, value, mark)
        is_number = matches(value, NUMBERS[mark])
        values, numbers, integers, booleans = text.count(
            f"{value} IS NOT NULL",
            is_number,
            f"{matches(value, '[+-]?[0-9]+')} AND TRY_CAST({value} AS BIGINT) IS NOT NULL",
            matches(value, "true|false"),
        )
        if values and values == booleans:
            return f"({value})::BOOLEAN"
        if values and values == integers:
            return self._text(column) if self._are_codes(value) else f"({value})::BIGINT"
        if values == numbers:
            return f"replace({value}, ',', '.')::DOUBLE"
        self._check_is_meant_as_text(column, value, mark, values, numbers)
        return self._text(column)

    def _text(self, column: str) -> str:
        """Return SQL for a column that stays text. For `train` it is made plain, and a label such as NA is refused.

        A sample for `export` stays as it is written, since its model has already learned its categories.
        """
        value, label = self.text.exact(column), self._uses.label_to_learn
        if label is None:
            return value
        is_in_doubt = column.casefold() == label.casefold() and self.text.settings.null_values is None
        if is_in_doubt and (mark := self.text.first(column, matches(plain(value), MISSING_MARKS))):
            raise DataError(
                f"{self.text.holding(column, mark)}, which may be a class or a missing label. If it is missing, set "
                f"{setting('null_values', mark.strip())}. If it is a class, set {setting('null_values', '')}."
            )
        return plain(value)

    def _are_codes(self, digits: str) -> bool:
        """Return whether integers are padded with zeros to one width, as postcodes are, and so are really text."""
        test = f"min(length({digits})) = max(length({digits})) AND bool_or({matches(digits, '0[0-9]+')})"
        return bool(self.text.relation.aggregate(test).fetchall()[0][0])

    def _check_is_meant_as_text(self, column: str, value: str, mark: str, values: int, numbers: int) -> None:
        """Refuse a column of numbers with a few stray words, and warn of any other mixture of the two.

        As text, the column would be learned as categories, with every distinct number as one of them.
        """
        text = self.text
        like_numbers, marks = text.count(
            matches(value, f"{_ANY_NUMBER}|{FORMATTED_NUMBER}"),
            matches(value, f"{MISSING_MARKS}|{_OTHER_MISSING_MARKS}"),
        )
        if not like_numbers:
            return
        stray = str(text.first(column, f"NOT {matches(value, NUMBERS[mark])}"))
        if like_numbers >= _MOSTLY * (values - marks):
            raise DataError(
                f"{text.holding(column, stray)}, which is no number, though the column seems to hold numbers. "
                f"{_remedy_for_number(stray, mark)} A feature can be left out with --exclude."
            )
        share = f"{numbers:,} of its {values:,} values"
        log.warning("%s, so it is read as text, though %s are numbers.", text.holding(column, stray), share)


def with_whole_number_keys(rows: Relation, key: Collection[str]) -> Relation:
    """Return the same rows, with "12" in place of "12.0" in those key columns that are text."""
    types = ByColumn(zip(rows.columns, rows.types, strict=True))
    texts = [quoted(name) for name in key if name in types and types[name].id == "varchar"]
    changes = [f"{_whole_number(text, _POINT_ZERO)} AS {text}" for text in texts]
    return rows.project(f"* REPLACE ({', '.join(changes)})") if changes else rows


def _whole_number(value: str, zero_decimals: str) -> str:
    """Return SQL that rewrites 12.0 as 12, and R's 1e+05 as 100000. Any other text stays as it is.

    The zeros are cut from the text, because a cast to a float would round a long key.
    """
    plain_digits = rf"regexp_replace({value}, '^ *(0|-?[1-9]\d*)({zero_decimals})? *$', '\1')"
    is_from_r = f"regexp_full_match({value}, '{_AS_R_WRITES_IT}') AND TRY_CAST({value} AS DOUBLE) % 1 = 0"
    return f"if({is_from_r}, TRY_CAST(TRY_CAST({value} AS DOUBLE) AS BIGINT)::TEXT, {plain_digits})"


def _remedy_for_number(value: str, mark: str) -> str:
    other = "," if mark == "." else "."
    if other in value and any(map(str.isdigit, value)):
        return f'If "{other}" parts thousands, remove it. If it is the decimal mark, set {setting("decimal", other)}.'
    return (
        "Write a plain number. If the value is missing, leave it empty or list it in csv.null_values (--null-values)."
    )

"""Reading numbers that a spreadsheet saved as it displayed them, such as $1,284.02, 1 284,02, (12.50) or 12.50-."""

import re
from collections.abc import Collection

from batchcredal.db.instance import Relation
from batchcredal.db.sql_text import literal, quoted

# A spreadsheet formats a whole column at once, so its first rows reveal the format. Looking at every row would slow
# down the many files that have no formats.
_SURVEYED_ROWS = 10_000

# Python and DuckDB both run these patterns, so they use only the syntax that the two have in common.
_CURRENCY = re.compile("[$€£¥]")
_SPACE = "[ \N{NO-BREAK SPACE}\N{NARROW NO-BREAK SPACE}]"
_SEPARATOR = f"{_SPACE}|['\N{RIGHT SINGLE QUOTATION MARK}]"  # separators of thousands that are never a decimal mark
_MINUS = "[-\N{MINUS SIGN}]"
_OTHER_MARK = {".": ",", ",": "."}


class DisplayFormats:
    """The number formats that appear in the first rows of some columns of text.

    `decimal_mark` is "." or "," if a number with a separator of thousands proves it, as 1.284,02 does. It is None if no
    number proves a mark, or if both marks are proved.
    """

    def __init__(self, rows: Relation, columns: Collection[str]) -> None:
        is_plain = r"regexp_full_match({}, '-?\d*\.?\d*')"
        odd = [f"if({is_plain.format(name)}, NULL, trim({name})) AS {name}" for name in map(quoted, columns)]
        # Arrow finds the distinct ones. DuckDB would set aside some megabytes for each column, however few the rows.
        surveyed = rows.limit(_SURVEYED_ROWS).project(", ".join(odd)).to_arrow_table().columns if columns else []
        # For each column, its distinct values that are not plain numbers.
        self._examples: dict[str, list[str]] = {
            name: own.drop_null().unique().to_pylist() for name, own in zip(columns, surveyed, strict=True)
        }
        self._text = "\n".join(value for own in self._examples.values() for value in own)
        proven = [mark for mark, other in _OTHER_MARK.items() if self._has_number(f"[{other}]|{_SEPARATOR}", mark)]
        self.decimal_mark = proven[0] if len(proven) == 1 else None

    def removed(self, column: str, value: str, mark: str) -> str:
        """Return SQL that rewrites a formatted number as a plain one, so that ($1,284.02) becomes -1284.02.

        `value` is SQL for the column's trimmed text, and `mark` is the decimal mark, which is kept. Any other text
        stays as it is. If the column's first rows have no formatted number, `value` itself is returned.
        """
        examples = self._examples.get(column, [])
        currencies = {sign for example in examples for sign in _CURRENCY.findall(example)}
        # Only a number with both marks, such as 1,284.02, proves that the other mark separates thousands.
        other = f"[{_OTHER_MARK[mark]}]"
        separator = f"{_SEPARATOR}|{other}" if self._has_number(other, mark) else _SEPARATOR
        amount = digits = rf"(\d+|[1-9]\d{{0,2}}(({separator})\d{{3}})+)([{mark}]\d+)?"
        forms = []
        if len(currencies) == 1:  # amounts in two currencies are not in one unit, so they stay unread
            currency = f"[{currencies.pop()}]"
            amount = f"({digits}|{currency}{_SPACE}?{digits}|{digits}{_SPACE}?{currency})"
            forms = [rf"{currency}{_SPACE}*({_MINUS}{digits}|\({digits}\))"]
        formatted = "|".join([f"{_MINUS}?{amount}", f"{amount}-", rf"\({amount}\)", *forms])
        plain = rf"-?\d+([{mark}]\d+)?"
        if not any(re.fullmatch(formatted, text) and not re.fullmatch(plain, text) for text in examples):
            return value
        sign = f"if(regexp_matches({value}, {literal(f'{_MINUS}|[(]')}), '-', '')"
        number = f"{sign} || regexp_replace({value}, '[^0-9{mark}]', '', 'g')"
        return f"if(regexp_full_match({value}, {literal(formatted)}), {number}, {value})"

    def _has_number(self, separator: str, mark: str) -> bool:
        """Return whether some number in the first rows has both this separator of thousands and this decimal mark."""
        return re.search(rf"\d({separator})\d{{3}}[{mark}]\d", self._text) is not None

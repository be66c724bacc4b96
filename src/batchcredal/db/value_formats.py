"""Formats for printing a query's values. Each takes the SQL for a value, and returns the SQL for what is shown."""

import re
from collections.abc import Callable

from duckdb.sqltypes import DuckDBPyType

from batchcredal.db.sql_text import literal

ValueFormat = Callable[[str, DuckDBPyType], str]

_NEVER_TEXT = re.compile(r"u?(tiny|small|big|huge)int|u?integer|bignum|float|double|decimal|boolean|date|time.*")
# The four hexadecimal escapes are the full-width forms of - = + and @, which also start a formula in East Asian
# spreadsheets.
_STARTS_A_FORMULA = r"^[\t\r\n]|^[\s\pZ]*[-=+@\x{FF0D}\x{FF1D}\x{FF0B}\x{FF20}]"
_LOOKS_LIKE_A_NUMBER = r" *\.?\d[\d.,:/-]*([eE][-+]?\d+|%)? *"
# Text that means the same after a spreadsheet has parsed it: a plain number within the spreadsheet's 15 digits of
# precision, or a date that begins with its year.
_SURVIVES_AS_A_NUMBER = r"0|[1-9]\d{0,14}|(0|[1-9]\d{0,6})\.\d{0,7}[1-9]|(19|20)\d\d-\d\d(-\d\d)?"


def as_it_is(value: str, kind: DuckDBPyType) -> str:
    return value


def as_text(value: str, kind: DuckDBPyType) -> str:
    """Formats a value as the text that DuckDB prints for it."""
    return f"{value}::VARCHAR"


def for_a_spreadsheet(value: str, kind: DuckDBPyType) -> str:
    """Formats a value as text that is safe to open in a spreadsheet.

    Text gets a leading apostrophe if a spreadsheet would run it as a formula, or alter it by reading it as a number.
    """
    text = as_text(value, kind)
    if _NEVER_TEXT.fullmatch(kind.id):
        return text
    would_run = f"regexp_matches({text}, {literal(_STARTS_A_FORMULA)})"
    would_change = (
        f"regexp_full_match({text}, {literal(_LOOKS_LIKE_A_NUMBER)}) "
        f"AND NOT regexp_full_match({text}, {literal(_SURVIVES_AS_A_NUMBER)})"
    )
    apostrophe = literal("'")
    return f"if({would_run} OR ({would_change}), {apostrophe} || {text}, {text})"

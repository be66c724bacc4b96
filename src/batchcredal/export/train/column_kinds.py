"""Guessing from a column's name and values whether it holds ids or times."""

import re

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from batchcredal.columns import is_filled, is_text, whole
from batchcredal.decide.grid import Indices

_ID_WORDS = {"id", "uuid", "guid", "key", "customerid", "userid", "accountid", "patientid"}
_ENTITY_WORDS = {"account", "client", "customer", "device", "household", "member", "patient", "subject", "user"}
_NUMBER_WORDS = {"code", "name", "no", "nr", "num", "number", "ref"}
_TIME_WORDS = {"date", "time", "timestamp", "year", "quarter", "month", "week", "day", "hour", "period", "snapshot"}

_YEAR = r"(19|20)\d\d"
_MONTH = r"(0?[1-9]|1[0-2])"
_CLOCK = r"\d\d?:\d\d.*"
# Such as 2024-03, 2024/3/1 and 2024-03-01T09:30, then 1.3.2024 and 03/01/2024, and last 2024-W09 and 2024Q1.
_DATE = (
    rf"^({_YEAR}[-/]{_MONTH}([-/]\d\d?([ T]{_CLOCK})?)?|\d\d?[-/.]\d\d?[-/.]{_YEAR}( {_CLOCK})?|{_YEAR}-?[QW]\d\d?)$"
)
# Such as 202403 and 20240301.
_DATE_AS_DIGITS = rf"^{_YEAR}(0[1-9]|1[0-2])([0-3]\d)?$"


def is_named_as_id(name: str) -> bool:
    """Return whether a name is like `id`, `orderId`, `patient` or `account_no`."""
    words = _words(name)
    if words[-1] in _NUMBER_WORDS and len(words) > 1:
        return words[-2] in _ENTITY_WORDS
    return words[-1] in _ID_WORDS or words[0] == "id" or (len(words) == 1 and words[0] in _ENTITY_WORDS)


def holds_dates(column: pa.ChunkedArray) -> bool:
    """Return whether a column has a type of date or time, or is text that spells nothing but dates."""
    return bool(pa.types.is_temporal(column.type)) or (is_text(column.type) and _all_match(column, _DATE))


def looks_like_a_time(name: str, column: pa.ChunkedArray) -> bool:
    """Return whether a column of a key seems to say when its row was recorded."""
    if holds_dates(column) or _TIME_WORDS.intersection(_words(name)):
        return True
    return (is_text(column.type) or pa.types.is_integer(column.type)) and _all_match(column, _DATE_AS_DIGITS)


def value_numbers(column: pa.ChunkedArray) -> Indices:
    """Number a column's distinct values from 0. Each missing value gets a number of its own, as it equals no other."""
    if is_text(column.type):
        column = pc.if_else(is_filled(column), column.cast(pa.string()), None)
    column = pc.if_else(column.is_null(nan_is_null=True), None, column)
    encoded = pc.dictionary_encode(whole(column))
    numbers = np.array(encoded.indices.fill_null(-1), dtype=np.intp)
    numbers[numbers < 0] = numbers.max() + 1 + np.arange(column.null_count)
    return numbers


def _words(name: str) -> list[str]:
    """Split a name in snake case or camel case into lower-case words. There is always at least one."""
    return [word.lower() for word in re.findall(r"[A-Z]+(?![a-z])|[A-Z]?[a-z]+", name)] or [""]


def _all_match(column: pa.ChunkedArray, pattern: str) -> bool:
    texts = column.cast(pa.string())
    return bool(pc.all(pc.match_substring_regex(texts.filter(is_filled(texts)).unique(), pattern)).as_py())

"""`partition_column` and `partition_query`: which rows a partition's name picks, and which names a table has."""

import logging
import re
from collections.abc import Callable, Collection, Iterable
from dataclasses import dataclass
from datetime import UTC, date, datetime, time, timedelta
from functools import lru_cache
from typing import Literal, NamedTuple
from urllib.parse import unquote

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from batchcredal.columns import is_text
from batchcredal.errors import UsageError
from batchcredal.partition_names import Span, possible_span
from batchcredal.sources.reader import InputMissingError
from batchcredal.sources.table import SourceTable

log = logging.getLogger(__name__)

MOST_PARTITIONS = 20_000  # over two years of hours. A column with more values is more likely a key.

Value = str | int | date  # A datetime is a date too.
TimeUnit = Literal["second", "minute", "hour", "day"]

_UNITS: dict[str, TimeUnit] = {"%[fS]": "second", "%M": "minute", "%[HI]": "hour"}
_INTEGER = re.compile(r"0|-?[1-9][0-9]{0,19}")
_LOOSE_INTEGER = re.compile(r"\s*\+?0*([0-9]+)(\.0*)?\s*")  # such as 007 or 7.0


class Between(NamedTuple):
    """The rows whose date or time is from `start` up to, but not including, `end`."""

    column: str
    start: date
    end: date


class OneOf(NamedTuple):
    """The rows that have one of some texts or integers."""

    column: str
    values: tuple[Value, ...]


Rows = Between | OneOf


def condition(rows: Rows, column: str, literal: Callable[[str], str]) -> str:
    """Return SQL that picks the rows, given the SQL for their column, and the engine's way to quote a text."""

    def sql(value: Value) -> str:
        return str(value) if isinstance(value, int) else literal(str(value))

    if isinstance(rows, Between):
        return f"{column} >= {sql(rows.start)} AND {column} < {sql(rows.end)}"
    return f"{column} IN ({', '.join(map(sql, rows.values))})" if rows.values else "false"


@dataclass(frozen=True)
class PartitionColumn:
    """The column of a table that says to which partition a row belongs."""

    name: str  # as the table spells it
    kind: pa.DataType
    table_name: str
    partition_format: str | None

    @property
    def holds_times(self) -> bool:
        return bool(pa.types.is_date(self.kind) or pa.types.is_timestamp(self.kind))

    @property
    def holds_names(self) -> bool:
        return bool(is_text(self.kind) or pa.types.is_integer(self.kind))

    @property
    def unit(self) -> TimeUnit:
        """The unit to which a time can be rounded down, in UTC, without leaving its partition."""
        return next((unit for codes, unit in _UNITS.items() if re.search(codes, self.partition_format or "")), "day")

    def rows_of(self, partition: str | None) -> Rows:
        """Return the rows of a partition: those whose time falls in it, or whose value is exactly its name."""
        self._check_kind()
        if partition is None:
            raise UsageError(
                f'partition_column = "{self.name}" needs a partition. Give one with --partition, or partition= in '
                "Python."
            )
        if self.holds_times:
            if span := possible_span(partition, self.partition_format):
                return self._between(span)
            remedy = "Name one such as 2027-01-31, or set partition_format."
            raise UsageError(f'{self._where} holds times, and the partition "{partition}" is none. {remedy}')
        if is_text(self.kind):
            return OneOf(self.name, (partition,))
        if not _INTEGER.fullmatch(partition):
            raise UsageError(f'{self._where} holds integers, and the partition "{partition}" is none. Name one.')
        limits = np.iinfo(str(self.kind))
        return OneOf(self.name, (int(partition),) if limits.min <= int(partition) <= limits.max else ())

    def labels_of(self, partition: str, values: Callable[[], Collection[Value | None]]) -> Rows | None:
        """Return rows that include every label of a partition, or None if only the whole table is sure to.

        `LabelTable` makes the exact choice afterwards. It accepts several spellings of one partition, and reports a
        value that is no date, so a value is left out here only if it plainly names another partition.
        """
        span = possible_span(partition, self.partition_format)
        if self.holds_times:
            return None if span is None else self._between(span)
        if not self.holds_names or len(known := values()) > MOST_PARTITIONS:
            return None
        spellings = {_loosely(partition), _loosely(unquote(partition))}
        picked = []
        for value in (value for value in known if value is not None and value != ""):
            spans = _spans(str(value), self.partition_format)
            if span is not None and not spans:
                return None
            overlaps = span is not None and any(own.start < span.end and span.start < own.end for own in spans)
            if overlaps or _loosely(str(value)) in spellings:
                picked.append(value)
        return OneOf(self.name, tuple(sorted(picked, key=str)))

    def names(self, values: Callable[[], Collection[Value | None]]) -> list[str]:
        """Return the partitions that the column's values belong to."""
        self._check_kind()
        if len(known := values()) > MOST_PARTITIONS:
            raise UsageError(f"{self._where} has over {MOST_PARTITIONS:,} values. Make a coarser one partition_column.")
        names = set(map(self._name_of, known))
        if None in names:
            log.warning("%s is empty or unusable in some rows. They belong to no partition.", self._where)
        return [name for name in names if name is not None]

    def absence(self, partition: str | None) -> InputMissingError:
        return InputMissingError(f'{self._where} has no row of the partition "{partition}".', "partition")

    def _name_of(self, value: Value | None) -> str | None:
        if not isinstance(value, date):
            return str(value) if value not in (None, "") and str(value).isprintable() else None
        name = as_time(value).replace(tzinfo=UTC).strftime(self.partition_format or "%Y-%m-%d")
        return name if possible_span(name, self.partition_format) else None

    def _between(self, span: Span) -> Between:
        if pa.types.is_date(self.kind):  # A date counts as its midnight, so each end is rounded up to one.
            return Between(self.name, *((end - timedelta.resolution).date() + timedelta(days=1) for end in span))
        return Between(self.name, *(end.replace(tzinfo=UTC) if self.kind.tz else end for end in span))

    def _check_kind(self) -> None:
        if not (self.holds_times or self.holds_names):
            raise UsageError(
                f"{self._where} has the type {self.kind}, but partition_column takes dates, times, integers or text."
            )

    @property
    def _where(self) -> str:
        return f'Column "{self.name}" of {self.table_name}'


def as_time(moment: date) -> datetime:
    """Return a date's midnight, or a time that is in UTC without its zone."""
    return moment.replace(tzinfo=None) if isinstance(moment, datetime) else datetime.combine(moment, time())


def distinct_values(arrays: Iterable[pa.Array | pa.ChunkedArray], unit: TimeUnit) -> set[Value | None]:
    """Collect a column's values, with times in UTC and rounded down. It stops once there are too many."""
    found = set[Value | None]()
    for array in arrays:
        if pa.types.is_timestamp(array.type):
            array = pc.floor_temporal(array.cast(pa.timestamp(array.type.unit)), unit=unit)
        found.update(pc.unique(array).to_pylist())
        if len(found) > MOST_PARTITIONS:
            break
    return found


def listed_partitions(listing: SourceTable) -> list[str]:
    """Return the partitions in the result of a `partition_query`."""
    if len(listing.relation.columns) != 1:
        raise UsageError("partition_query under [source] must select one column: the partition.")
    with listing.reading():
        found = listing.relation.project("COLUMNS(*)::VARCHAR").distinct().fetchall()
    return [partition for (partition,) in found if partition]


def _loosely(text: str) -> str:
    return match[1] if (match := _LOOSE_INTEGER.fullmatch(text)) else text


@lru_cache(MOST_PARTITIONS)  # `evaluate` asks about every value once for each partition.
def _spans(text: str, partition_format: str | None) -> list[Span]:
    """Return the periods that a value may stand for: by the job's format, and as it would be read without one."""
    return [span for own in (partition_format, None) if (span := possible_span(text, own))]

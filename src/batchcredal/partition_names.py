"""Partition names: putting one into a path, and reading the period of time that it stands for, if any."""

import re
from collections.abc import Collection
from datetime import UTC, datetime, timedelta
from typing import NamedTuple
from urllib.parse import unquote

from batchcredal.errors import UsageError

_YEAR = r"(?P<year>(?:19|20)\d\d)"
_HOUR_OR_TIME = r"(?:[-_T ]?(?P<hour>\d\d)|[T ](?P<time>\d\d?:.+))?"
_DASHED_DAY = re.compile(rf"{_YEAR}[-_](?P<month>\d\d?)[-_](?P<day>\d\d|\d(?!\d)){_HOUR_OR_TIME}")
_DASHED_MONTH = re.compile(rf"{_YEAR}[-_](?P<month>\d\d?)")
_BARE_DAY = re.compile(rf"{_YEAR}(?P<month>\d\d)(?P<day>\d\d){_HOUR_OR_TIME}")
_BARE_MONTH = re.compile(rf"{_YEAR}(?P<month>\d\d)")
_TWO_NUMBERS = re.compile(r"\d+[-_]\d+")

# How long a partition lasts, by the finest unit that its format names. Months and years vary, and are not here.
_LENGTHS = {
    "%[fS]": timedelta(seconds=1),
    "%M": timedelta(minutes=1),
    "%[HI]": timedelta(hours=1),
    "%[djuw]": timedelta(days=1),
    "%[VWU]": timedelta(weeks=1),
}


class Span(NamedTuple):
    """The period of time that a partition covers, in UTC. It includes `start` and excludes `end`."""

    start: datetime
    end: datetime

    @property
    def is_month(self) -> bool:
        return self.start.day == 1 and self.end == _next_month(self.start)


def certain_spans(partition_ids: Collection[str], partition_format: str | None) -> dict[str, Span]:
    """Return the period of each of a job's partitions, leaving out those for which it would be a guess.

    `prune` deletes by these times, and a shop's number such as 200105 can look like one. So a name that could be a
    mere number is judged together with the job's other names.
    """
    names = [name for name in partition_ids if name]
    are_all_bare_days = all(_is_bare_day(name) for name in names)
    are_all_times = all(possible_span(name, partition_format) for name in names)
    spans = {}
    for name in names:
        is_in_doubt = (name.isdigit() and not are_all_bare_days) or (_TWO_NUMBERS.fullmatch(name) and not are_all_times)
        span = _formatted_span(name, partition_format) if is_in_doubt else possible_span(name, partition_format)
        if span is not None:
            spans[name] = span
    return spans


def oldest_first(partition_ids: Collection[str], partition_format: str | None) -> list[str]:
    """Sort partitions by their start. Those whose names are not certain to be times come last, alphabetically."""
    spans = certain_spans(partition_ids, partition_format)
    return sorted(partition_ids, key=lambda name: (spans[name].start if name in spans else datetime.max, name))


def possible_span(partition_id: str, partition_format: str | None) -> Span | None:
    """Return the period that a name stands for if it is read as a time, or None if it cannot be.

    Unlike `certain_spans`, this accepts a name that might be a mere number, which is good enough for comparing the
    partition with a column of times.
    """
    return _formatted_span(partition_id, partition_format) or _spelled_span(partition_id)


def _is_bare_day(name: str) -> bool:
    return name.isdigit() and len(name) == len("YYYYMMDD") and _spelled_span(name) is not None


def _spelled_span(name: str) -> Span | None:
    """Parse a name as a month, a day or an hour, with or without dashes, or as an ISO time.

    An ISO time is an instant, and gets a span of one microsecond. A name in none of these forms gives None.
    """
    name = unquote(name)  # Spark and Hive write the colons of a time as %3A
    matches = (pattern.fullmatch(name) for pattern in (_DASHED_DAY, _DASHED_MONTH, _BARE_DAY, _BARE_MONTH))
    if (match := next(filter(None, matches), None)) is None:
        return None
    parts = match.groupdict()
    try:
        start = datetime(int(parts["year"]), int(parts["month"]), int(parts.get("day", 1)), int(parts.get("hour") or 0))
        if time := parts.get("time"):
            padded = time if time[2] == ":" else f"0{time}"
            start = _in_utc(datetime.fromisoformat(f"{start.date()}T{padded}"))
            return Span(start, start + timedelta(microseconds=1))
    except ValueError:
        return None
    if "day" not in parts:
        return Span(start, _next_month(start))
    return Span(start, start + (timedelta(hours=1) if parts["hour"] else timedelta(days=1)))


def _formatted_span(name: str, partition_format: str | None) -> Span | None:
    """Parse a name with the job's `partition_format`. Return None if there is no format or the name does not fit."""
    if partition_format is None:
        return None
    length = next((length for units, length in _LENGTHS.items() if re.search(units, partition_format)), None)
    text = unquote(name)
    if length == timedelta(weeks=1):  # strptime reads a week only together with one of its days, here the first
        text += " 7" if "%U" in partition_format else " 1"
        partition_format += " %u"
    try:
        time = datetime.strptime(text, partition_format)
        # strptime also takes numbers without their leading zeros, but 2027111 could be January or November.
        if text.isdigit() and time.strftime(partition_format) != text:
            return None
        start = _in_utc(time)
        if length is not None:
            return Span(start, start + length)
        is_month = re.search("%[mbB]", partition_format)
        return Span(start, _next_month(start) if is_month else start.replace(year=start.year + 1))
    except ValueError, OverflowError:
        return None


def _in_utc(time: datetime) -> datetime:
    return time.astimezone(UTC).replace(tzinfo=None) if time.tzinfo else time


def _next_month(first_day: datetime) -> datetime:
    return (first_day + timedelta(days=31)).replace(day=1)


PARTITION_MARK = "{partition}"


def check_partition(partition: object) -> None:
    if partition is not None and not (isinstance(partition, str) and partition and partition.isprintable()):
        raise UsageError(f'The partition is {partition!r}, but must be text such as "2027-01-31", or None.')


def with_partition(path: str, partition: str | None) -> str:
    if PARTITION_MARK not in path:
        return path
    if partition is None:
        raise UsageError(f'The path "{path}" needs a partition. Give one with --partition, or partition= in Python.')
    if partition in (".", "..") or "/" in partition or "\\" in partition:
        raise UsageError(f'The partition "{partition}" would lead out of "{path}". Use a name with no slash.')
    return path.replace(PARTITION_MARK, partition)

"""The time that a partition's name spells, if it spells one."""

import re
from datetime import UTC, datetime, timedelta
from typing import NamedTuple

_DATE = re.compile(r"((?:19|20)\d\d)(?P<dash>[-_]?)(\d\d)(?:(?P=dash)(\d\d)(?:[-_T ]?(\d\d))?)?")


class Span(NamedTuple):
    """In UTC. The end is not part of it."""

    start: datetime
    end: datetime


def partition_span(partition_id: str) -> Span | None:
    """A month, a day or an hour, with dashes or without, or an ISO time, which is an instant."""
    try:
        if not (match := _DATE.fullmatch(partition_id)):
            if not _DATE.match(partition_id) or ":" not in partition_id:
                return None
            time = datetime.fromisoformat(partition_id)
            start = time.astimezone(UTC).replace(tzinfo=None) if time.tzinfo else time
            return Span(start, start + timedelta(microseconds=1))
        year, _, month, day, hour = match.groups()
        start = datetime(int(year), int(month), int(day or 1), int(hour or 0))
    except ValueError:
        return None
    if day is None:
        return Span(start, (start + timedelta(days=31)).replace(day=1))
    return Span(start, start + (timedelta(days=1) if hour is None else timedelta(hours=1)))

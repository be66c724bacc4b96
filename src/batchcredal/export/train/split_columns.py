"""Working out from a table's columns which rows belong together, and which are the latest."""

import logging
import re

import numpy as np
import pandas as pd
import pyarrow as pa

from batchcredal.columns import is_numeric, is_text
from batchcredal.decide.grid import Indices
from batchcredal.errors import DataError, listed
from batchcredal.export.train.column_kinds import is_named_as_id, looks_like_a_time, value_numbers
from batchcredal.export.train.labelled_rows import LabelledRows
from batchcredal.export.train.splitting import Splitter

log = logging.getLogger(__name__)

# With fewer values than this, such as a few regions, a column is not taken for an entity unless the user names it.
LEAST_ENTITIES = 20


def splitter_for(rows: LabelledRows) -> Splitter:
    """Return a splitter by the group and the time that the user named. The group defaults to the key's entity."""
    group = rows.group or _entity_of_key(rows)
    groups = np.zeros(len(rows.positions), dtype=np.intp) if group else np.arange(len(rows.positions))
    for name in group:
        if pa.types.is_nested(rows.table[name].type):
            raise DataError(f'Column "{name}" has the type {rows.table[name].type}. Give --group a plain column.')
        numbers = value_numbers(rows.table[name])
        _, groups = np.unique(groups * (numbers.max() + 1) + numbers, return_inverse=True)
    times = None if rows.time is None else _time_ranks(rows.table[rows.time], rows.time)
    return Splitter(rows.positions, group, groups, rows.time, times)


def _entity_of_key(rows: LabelledRows) -> list[str]:
    """Return the column of a key that names the entity, such as a customer with a row for each month, or else []."""
    if len(rows.key) < 2:
        return []
    plain = [name for name in rows.key if name != rows.time and not pa.types.is_nested(rows.table[name].type)]
    numbers = {name: value_numbers(rows.table[name]) for name in plain if not looks_like_a_time(name, rows.table[name])}
    counts = {name: int(own.max()) + 1 for name, own in numbers.items()}
    entities = [name for name, count in counts.items() if LEAST_ENTITIES <= count < len(rows.positions)]
    if not entities:
        if rows.time is None and len(rows.positions) not in counts.values():
            log.warning(
                "No column of the key %s looks like an entity with %d values or more, so the rows are split at random. "
                "If related rows are alike, the results will look too good. Give --group COL or --time COL.",
                listed(rows.key),
                LEAST_ENTITIES,
            )
        return []
    finest = max(entities, key=lambda name: (is_named_as_id(name), counts[name]))
    # Where each account belongs to one customer, a split by account would still put a customer on both sides.
    owners = [
        name for name in entities if len(np.unique(numbers[finest] * counts[name] + numbers[name])) == counts[finest]
    ]
    return [min(owners, key=counts.__getitem__)]


def _time_ranks(column: pa.ChunkedArray, name: str) -> Indices:
    """Return each row's rank among the column's distinct times, from 0 for the earliest."""
    if not (pa.types.is_temporal(column.type) or is_numeric(column.type) or is_text(column.type)):
        raise DataError(f'Column "{name}" has the type {column.type}, but --time needs dates, times or numbers.')
    if missing := int(column.is_null(nan_is_null=True).to_numpy().sum()):
        raise DataError(f'Column "{name}" is empty in {missing:,} labelled rows, but --time needs every row\'s time.')
    if not is_text(column.type):
        return np.unique(column.to_numpy(), return_inverse=True)[1]
    positions, texts = pd.factorize(column.cast(pa.string()).to_pandas().str.strip())
    return np.asarray(pd.factorize(_sortable(pd.Series(texts), name), sort=True)[0][positions])


def _sortable(texts: pd.Series[str], name: str) -> pd.Series[pd.Timestamp] | pd.Series[float]:
    """Convert text to values that sort by time. As text, month 10 would come before month 9."""
    if (numbers := pd.to_numeric(texts, errors="coerce")).notna().all():
        return numbers
    if (times := pd.to_datetime(texts, format="ISO8601", utc=True, errors="coerce")).notna().all():
        return times
    # A week or a quarter, such as 2024-W09 or 2024Q1, becomes the number 202409 or 202401.
    periods = texts.str.extract(r"^(\d{4})-?[QW](\d\d?)$", flags=re.IGNORECASE).astype(float)
    if periods[0].notna().all():
        return periods[0] * 100 + periods[1]
    raise DataError(
        f'Column "{name}" holds "{texts[times.isna()].iloc[0]}", but --time needs numbers, or times with the year '
        "first, such as 2027-01-31. Convert it."
    )

"""Selecting a partition's labels, telling whether they have changed, and copying them for the join."""

import logging
from collections import defaultdict
from collections.abc import Collection, Mapping, Sequence
from datetime import datetime, timedelta
from typing import NamedTuple
from urllib.parse import unquote

import pyarrow as pa
from duckdb.sqltypes import DuckDBPyType

from batchcredal.db.instance import Connection, Relation
from batchcredal.db.sql_text import quoted
from batchcredal.db.types import converted, has_a_zone
from batchcredal.errors import DataError, UsageError, listed
from batchcredal.hashing import short_hash, unique_name
from batchcredal.job.locations import Labels, Source
from batchcredal.partition_names import possible_span
from batchcredal.sources.exact_columns import check_are_read_exactly
from batchcredal.sources.fingerprints import row_hash
from batchcredal.sources.table import SourceTable

log = logging.getLogger(__name__)

# The columns of `LabelTable._partition_table` that each hold one way to write a partition's name.
_SPELLINGS = ("id", "decoded", "undashed", "dashed")
_YEAR_FIRST = r"^(19|20)\d\d[-_/]?\d"  # matches text that starts like a date with its year first


def check_labels_are_placed(labels: Labels, picks_partition: bool, partition_id: str) -> None:
    """Refuse a partitioned job whose `[labels]` section does not say which partition a label belongs to."""
    if partition_id and not (picks_partition or labels.timeless or labels.partition_column):
        raise UsageError(
            "A key comes back in every partition, so [labels] must say to which one a label belongs. "
            "Put {partition} in its path, or set partition_column, or set timeless = true."
        )


class Survey(NamedTuple):
    """What one scan found in a table of labels, or in a piece of one."""

    totals: dict[str, list[int]]  # for each partition with labels: their number, and the sum of their hashes
    spellings: dict[bool, str]  # examples from the partition column: under True a date, and under False another value


class LabelTable:
    """An open table of labels. Creating one raises a DataError if the table lacks a column that the join needs."""

    def __init__(self, table: SourceTable, labels: Labels, source: Source) -> None:
        self.table = table
        self.settings = labels
        self._partition_format = source.partition_format
        self._key = table.find(source.key, "the join of [labels]")
        check_are_read_exactly(table, self._key.values())
        others = [name for name in (labels.label, labels.partition_column, labels.latest_by) if name is not None]
        self._columns = table.find(list(dict.fromkeys(others)), "[labels]")

    def survey(self, partition_ids: Sequence[str]) -> Survey:
        """Count and hash the labels of each of the given partitions."""
        table = self.table
        columns = [*self._key.values(), *self._columns.values()]
        totals = f"count(*), sum({row_hash((quoted('_labels', column), table.types[column]) for column in columns)})"
        found = {}
        spellings = {}
        with table.reading():
            table.connection.register("_all_labels", table.relation)
            if named := [name for name in partition_ids if name and self.settings.partition_column]:
                own_name = self._columns[str(self.settings.partition_column)]
                spellings = self._spellings(own_name, named)
                column = quoted(own_name)
                table.connection.register("_partitions", self._partition_table(named))
                query = (
                    "SELECT _partitions.id, sum(_rows), sum(_total) FROM "
                    f"(SELECT {column}, {totals} FROM _all_labels AS _labels GROUP BY 1) "
                    f"AS _labels({column}, _rows, _total) "
                    f"JOIN _partitions ON {self._is_in(named, '_partitions')} GROUP BY 1"
                )
                found = {name: rest for name, *rest in table.connection.execute(query).fetchall()}
            if len(named) < len(partition_ids):
                whole = list(table.connection.execute(f"SELECT {totals} FROM _all_labels AS _labels").fetchall()[0])
                found |= {name: whole for name in partition_ids if name not in named and whole[0]}
        return Survey(found, spellings)

    def fingerprints(self, pieces: Sequence[Survey]) -> dict[str, str]:
        """Combine surveys into a fingerprint of each partition's labels. Partitions without labels are left out."""
        self._check_spells_dates(
            dict(sorted((pair for piece in pieces for pair in piece.spellings.items()), reverse=True))
        )
        totals = defaultdict(list)
        for name, own in (pair for piece in pieces for pair in piece.totals.items()):
            totals[name].append(own)
        return {name: short_hash(list(map(sum, zip(*own, strict=True)))) for name, own in totals.items()}

    def set_aside(self, partition_id: str, key: Mapping[str, str]) -> CopiedLabels:
        with self.table.reading():
            return set_aside(self.table.connection, self.picked(partition_id, key), key)

    def picked(self, partition_id: str, key: Mapping[str, str]) -> Relation:
        """Return a relation of one partition's labels. Call this, and read its result, inside `table.reading()`.

        Its columns are the key, cast to the types in `key`, then `_label`, and `_latest` if the job sets `latest_by`.
        """
        table = self.table
        relation = self.table.relation.set_alias("_labels")
        if partition_id and self.settings.partition_column:
            table.connection.execute("SET VARIABLE partition = ?", self._partition_table([partition_id]).to_pylist())
            relation = relation.filter(self._is_in([partition_id], "getvariable('partition')"))
        columns = [quoted(column) for column in self._key.values()]
        values = [f"{column} AS {quoted(name)}" for column, name in zip(columns, key, strict=True)]
        values.append(f"{table.exportable(self._columns[self.settings.label])} AS _label")
        if self.settings.latest_by is not None:
            values.append(f"{self._in_order(relation, self._columns[self.settings.latest_by])} AS _latest")
        return _with_key_types(relation.project(", ".join(values)), key)

    def _is_in(self, partition_ids: Sequence[str], partition: str) -> str:
        """Return SQL for whether a label belongs to `partition`, which is SQL for a row of `_partition_table`."""
        name = self._columns[str(self.settings.partition_column)]
        column = quoted("_labels", name)
        kind = self.table.types[name]
        time = f"timezone('UTC', {column})" if has_a_zone(str(kind)) else column
        is_spelled = "false"
        if not _holds_times(kind):
            text = f"replace({column}::VARCHAR, '_', '-')"
            in_utc = f"timezone('UTC', TRY_CAST({text} AS TIMESTAMPTZ))"
            time = f"if({_has_offset(text)}, {in_utc}, TRY_CAST({text} AS TIMESTAMP))"
            spellings = (f"TRY_CAST(({partition}).{field} AS {kind})" for field in _SPELLINGS)
            known = ", ".join(spellings)
            is_spelled = f"{column} IN ({known})"
            if kind.id == "varchar":  # a number that was saved as a float, such as 17.0
                is_spelled += rf" OR regexp_extract({column}, '^(\d+)\.0+$', 1) IN ({known})"
        elif others := [own for own in partition_ids if possible_span(own, self._partition_format) is None]:
            log.warning('Column "%s" of the labels holds times, so it names no partition %s.', name, listed(others))
        return f"({is_spelled} OR ({time} >= ({partition}).start_time AND {time} < ({partition}).end_time))"

    def _spellings(self, column: str, partition_ids: Sequence[str]) -> dict[bool, str]:
        """Find one value of the partition column that looks like a date, and one that does not, as `Survey.spellings`.

        This applies only if the column holds text or numbers, and the partitions are dates that begin with their year.
        """
        are_dates = self._partition_format is None and all(possible_span(name, None) for name in partition_ids)
        if not are_dates or _holds_times(self.table.types[column]):
            return {}
        value = f"{quoted(column)}::VARCHAR"
        # A partition of bare digits may be no date at all, and then the labels' other numbers are none either.
        harmless = r"\d*" if any(name.isdigit() for name in partition_ids) else ""
        query = (
            f"SELECT regexp_matches({value}, ?), min({value}) FROM _all_labels "
            f"WHERE NOT regexp_full_match({value}, ?) GROUP BY 1"
        )
        return dict(self.table.connection.execute(query, [_YEAR_FIRST, harmless]).fetchall())

    def _partition_table(self, partition_ids: Sequence[str]) -> pa.Table:
        """Return a row for each partition, with the ways to write its name and the period of time that it covers.

        2027-1-31, 2027-01-31 and 20270131 are one partition, and so are all the times of that day. A folder spells
        "São Paulo" as S%C3%A3o%20Paulo.
        """
        rows = []
        for name in partition_ids:
            span = possible_span(name, self._partition_format)
            dashed = name
            if span is not None and span.end - span.start == timedelta(days=1):
                dashed = f"{span.start:%Y-%m-%d}"
            elif span is not None and span.is_month:
                dashed = f"{span.start:%Y-%m}"
            undashed = name if span is None else dashed.replace("-", "")
            rows.append([name, unquote(name), undashed, dashed, *(span or [datetime.min] * 2)])
        return pa.table(list(zip(*rows, strict=True)), names=[*_SPELLINGS, "start_time", "end_time"])

    def _check_spells_dates(self, examples: Mapping[bool, str]) -> None:
        """Warn if some values of the partition column are not year-first dates, and raise a DataError if none is.

        Labels under 01/02/2027 would never join, and would be mistaken for labels that have not arrived yet.
        """
        if False in examples:
            column = self._columns[str(self.settings.partition_column)]
            message = (
                f"{self.table.holding(column, examples[False])}, which is no date such as "
                "2027-01-31, so those labels join no night. Write it so, or convert it in a query."
            )
            if True not in examples:
                raise DataError(message)
            log.warning("%s", message)

    def _in_order(self, rows: Relation, column: str) -> str:
        """Return SQL for a value by which the `latest_by` column sorts correctly.

        Text is read as a number or a time, since as text 9 would come after 10. Text that is neither is refused.
        """
        value = quoted(column)
        if self.table.types[column].id != "varchar":
            return value
        ordered = f"coalesce(TRY_CAST({value} AS DECIMAL(38, 9)), epoch_us(TRY_CAST({value} AS TIMESTAMPTZ)))"
        for (text,) in rows.filter(f"{value} IS NOT NULL AND {ordered} IS NULL").project(value).limit(1).fetchall():
            raise DataError(
                f"{self.table.holding(column, text)}, but latest_by needs a number or a time such "
                "as 2027-01-31 09:30. Correct it, or convert it in a query."
            )
        return ordered


class CopiedLabels(NamedTuple):
    """A partition's labels, copied into a table of DuckDB's own, which spills to disk if it must.

    A relation would need the labels' file to stay open, but that file may have to be closed so that the store can be
    opened.
    """

    table: str  # SQL for its name


def set_aside(connection: Connection, picked: Relation, key: Collection[str]) -> CopiedLabels:
    """Copy the labels from `LabelTable.picked`. If the job sets `latest_by`, keep only the latest for each key."""
    query = "FROM _picked"
    if "_latest" in picked.columns:
        window = f"PARTITION BY {', '.join(map(quoted, key))} ORDER BY _latest DESC NULLS LAST"
        query = f"SELECT * EXCLUDE (_latest) FROM _picked QUALIFY rank() OVER ({window}) = 1"
    labels = CopiedLabels(quoted("memory", "main", f"_labels_{unique_name()}"))
    connection.register("_picked", picked)
    connection.execute(f"CREATE TABLE {labels.table} AS FROM ({query}) WHERE _label IS NOT NULL")
    return labels


def _has_offset(text: str) -> str:
    """Return SQL for whether the text of a time ends in Z or in an offset from UTC, which a cast may ignore."""
    return rf"regexp_matches({text}, '\d:\d\d[:.\d]* ?(Z|[-+]\d\d(:?\d\d)?)$')"


def _holds_times(kind: DuckDBPyType) -> bool:
    return kind.id == "date" or kind.id.startswith("timestamp")


def _with_key_types(labels: Relation, key: Mapping[str, str]) -> Relation:
    """Cast the key columns of the labels to the types that they have in the source.

    A value that the source's type cannot hold exactly becomes NULL, and so joins no row.
    """
    columns = []
    for (name, kind), own_kind in zip(key.items(), labels.types, strict=False):
        value = quoted(name)
        cast = converted(value, str(own_kind), kind)
        is_exact = f"TRY_CAST({cast} AS {own_kind}) = {value}"
        if kind == "TIMESTAMP_NS" and has_a_zone(str(own_kind)):
            is_exact = "true"  # such a key is stored in UTC, and casting it back would go by the session's zone
        elif kind.endswith(("INT", "INTEGER")):  # 007 and 7.0 are the number 7
            is_exact += f" OR TRY_CAST({value} AS DECIMAL(38, 18)) = TRY_CAST({cast} AS DECIMAL(38, 18))"
        elif own_kind.id == "varchar" and (kind in ("BOOLEAN", "UUID") or kind.startswith(("TIMESTAMP", "DATE"))):
            # Each writer spells these in its own way. A time must only keep its digits and its zone in the cast.
            finest = "TIMESTAMPTZ_NS" if has_a_zone(kind) else "TIMESTAMP_NS"
            is_same_time = f"{cast} = TRY_CAST({value} AS {finest}) AND {_has_offset(value)} = {has_a_zone(kind)}"
            is_exact = "true" if kind in ("BOOLEAN", "UUID") else f"{is_exact} OR ({is_same_time})"
        elif kind == "VARCHAR" and own_kind.id not in ("varchar", "enum"):
            log.warning(
                'The key "%s" is text in the source, but %s in the labels. Only rows that spell it the same way get '
                "their label: 007 does not join 7.",
                name,
                own_kind,
            )
        columns.append(f"if({is_exact}, {cast}, NULL) AS {value}")
    return labels.project(", ".join([*columns, *labels.columns[len(key) :]]))

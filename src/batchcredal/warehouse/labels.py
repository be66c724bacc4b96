"""The labels of a partition: picking them out, telling whether they changed, and setting them aside for the join."""

import logging
from collections.abc import Mapping, Sequence

from batchcredal.errors import DataError, UsageError
from batchcredal.job.settings import Labels
from batchcredal.warehouse.engine import Relation
from batchcredal.warehouse.fingerprints import row_hash, short_hash
from batchcredal.warehouse.source_table import SourceTable
from batchcredal.warehouse.sql_text import quoted

log = logging.getLogger(__name__)


def check_labels_are_placed(labels: Labels, picks_partition: bool, partition_id: str) -> None:
    if partition_id and not (picks_partition or labels.timeless or labels.partition_column):
        raise UsageError(
            "A key comes back in every partition, so [labels] must say to which one a label belongs. "
            "Put {partition} in its path, or set partition_column, or set timeless = true."
        )


class LabelTable:
    """Refuses a table that lacks a column of the join."""

    def __init__(self, table: SourceTable, labels: Labels, key: Sequence[str]) -> None:
        self._table, self._labels = table, labels
        self._key = table.find(key, "the join of [labels]")
        others = [name for name in (labels.label, labels.partition_column, labels.latest_by) if name is not None]
        self._columns = table.find(list(dict.fromkeys(others)), "[labels]")

    def fingerprints(self, partition_ids: Sequence[str]) -> dict[str, str]:
        """Of each partition's labels, from one scan. Those with none are left out."""
        table, columns = self._table, [*self._key.values(), *self._columns.values()]
        totals = f"count(*), sum({row_hash((quoted('_labels', column), table.types[column]) for column in columns)})"
        found = {}
        with table.reading():
            table.connection.register("_all_labels", table.relation)
            if named := [name for name in partition_ids if name and self._labels.partition_column]:
                query = (
                    f"SELECT _partitions.id, {totals} FROM _all_labels AS _labels "
                    f"JOIN unnest(?) AS _partitions(id) ON {self._is_in('_partitions.id')} GROUP BY 1"
                )
                found = {name: rest for name, *rest in table.connection.execute(query, [named]).fetchall()}
            if len(named) < len(partition_ids):
                whole = list(table.connection.execute(f"SELECT {totals} FROM _all_labels AS _labels").fetchall()[0])
                found |= {name: whole for name in partition_ids if name not in named and whole[0]}
        return {name: short_hash(own_totals) for name, own_totals in found.items()}

    def set_aside(self, partition_id: str, key: Mapping[str, str]) -> None:
        """As `memory.main._labels`, with the key in the given types, and `_label`. It spills to disk if it must."""
        table, relation = self._table, self._table.relation.set_alias("_labels")
        if partition_id and self._labels.partition_column:
            table.connection.execute("SET VARIABLE partition = ?", [partition_id])
            relation = relation.filter(self._is_in("getvariable('partition')"))
        columns = [quoted(column) for column in self._key.values()]
        values = [f"{column} AS {quoted(name)}" for column, name in zip(columns, key, strict=True)]
        values.append(f"{table.exportable(self._columns[self._labels.label])} AS _label")
        query = "FROM _picked"
        with table.reading():
            if self._labels.latest_by is not None:
                values.append(f"{self._in_order(relation, self._columns[self._labels.latest_by])} AS _latest")
                window = f"PARTITION BY {', '.join(map(quoted, key))} ORDER BY _latest DESC NULLS LAST"
                query = f"SELECT * EXCLUDE (_latest) FROM _picked QUALIFY rank() OVER ({window}) = 1"
            table.connection.register("_picked", _with_key_types(relation.project(", ".join(values)), key))
            table.connection.execute(
                f"CREATE OR REPLACE TABLE memory.main._labels AS FROM ({query}) WHERE _label IS NOT NULL"
            )

    def _is_in(self, partition: str) -> str:
        column = self._columns[str(self._labels.partition_column)]
        return f"{quoted('_labels', column)} = TRY_CAST({partition} AS {self._table.types[column]})"

    def _in_order(self, rows: Relation, column: str) -> str:
        """SQL for a value that sorts as the column is meant. As text, 9 would come after 10."""
        value = quoted(column)
        if self._table.types[column].id != "varchar":
            return value
        ordered = f"coalesce(TRY_CAST({value} AS DECIMAL(38, 9)), epoch_us(TRY_CAST({value} AS TIMESTAMPTZ)))"
        for (text,) in rows.filter(f"{value} IS NOT NULL AND {ordered} IS NULL").project(value).limit(1).fetchall():
            raise DataError(
                f'Column "{column}" of {self._table.name} holds "{text}", but latest_by needs a number or a time such '
                "as 2027-01-31 09:30. Correct it, or convert it in a query."
            )
        return ordered


def _with_key_types(labels: Relation, key: Mapping[str, str]) -> Relation:
    """A label's key that the source's type cannot hold exactly becomes NULL, and joins no row."""
    columns = []
    for (name, kind), own_kind in zip(key.items(), labels.types, strict=False):
        value = quoted(name)
        cast = f"TRY_CAST({value} AS {kind})"
        is_exact = f"TRY_CAST({cast} AS {own_kind}) = {value}"
        if kind.endswith(("INT", "INTEGER")):  # 007 and 7.0 are the number 7
            is_exact += f" OR TRY_CAST({value} AS DECIMAL(38, 18)) = TRY_CAST({cast} AS DECIMAL(38, 18))"
        elif kind == "VARCHAR" and own_kind.id not in ("varchar", "enum"):
            log.warning(
                'The key "%s" is text in the source, but %s in the labels. Only rows that spell it the same way get '
                "their label: 007 does not join 7.",
                name,
                own_kind,
            )
        columns.append(f"if({is_exact}, {cast}, NULL) AS {value}")
    return labels.project(", ".join([*columns, *labels.columns[len(key) :]]))

"""Counting the outcomes of staged rows, out of core, against whatever labels there are."""

import logging
from collections.abc import Mapping, Sequence

import pyarrow as pa

from batchcredal.decide.grid import Floats
from batchcredal.errors import UsageError
from batchcredal.job.settings import Labels
from batchcredal.model.classes import Classes
from batchcredal.warehouse.engine import Connection, Relation
from batchcredal.warehouse.sources import SourceTable
from batchcredal.warehouse.sql_text import quoted, scored_columns, script
from batchcredal.warehouse.staging import Stage

log = logging.getLogger(__name__)


def bind_labels(table: SourceTable, labels: Labels, key: Sequence[str], partition: str | None) -> Relation:
    """This partition's labels, with the key's columns and `_label`."""
    key_columns = table.find(key, "the join of [labels]")
    (label,) = table.find([labels.label], "[labels]").values()
    relation = table.relation.filter(f"{quoted(label)} IS NOT NULL")
    if labels.partition_column is not None:
        (column,) = table.find([labels.partition_column], "[labels]").values()
        if partition is not None:
            table.connection.execute("SET VARIABLE partition = ?", [partition])
            relation = relation.filter(
                f"{quoted(column)} = TRY_CAST(getvariable('partition') AS {table.types[column]})"
            )
    elif partition is not None and not (table.is_one_partition or labels.timeless):
        raise UsageError(
            "A key comes back in every partition, so [labels] must say to which one a label belongs. "
            "Put {partition} in its path, or set partition_column, or set timeless = true."
        )
    columns = [f"{quoted(column)} AS {quoted(name)}" for name, column in key_columns.items()]
    return relation.project(", ".join([*columns, f"{table.exportable(label)} AS _label"]))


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
    return labels.project(", ".join([*columns, "_label"]))


class Tallier:
    """Counts one run's staged rows. `credits` is [true, predicted], or None under 0/1 costs."""

    def __init__(self, stage: Stage, classes: Classes, credits: Floats | None, has_conformal: bool) -> None:
        self._stage, self._classes, self._credits, self._has_conformal = stage, classes, credits, has_conformal

    def with_labels(self, table: SourceTable, bound: Relation, key: Mapping[str, str]) -> pa.Table:
        """`bound` is from `bind_labels`, and `key` has the key's types."""
        connection = table.connection
        with table.reading():
            connection.register("_labels", _with_key_types(bound, key))
            labels = connection.sql("SELECT DISTINCT _label FROM _labels").to_arrow_table()
            positions = pa.array(map(self._classes.position, labels["_label"].to_pylist()), pa.int64())
            known = {"_label": labels["_label"], "_position": positions, "_class": self._classes.array.take(positions)}
            connection.register("_known_labels", pa.table(known))
            connection.execute(script("checks/truth.sql", key_columns=scored_columns(key)))
            keys_match = " AND ".join(
                f"{quoted('_scored', name)}::{kind} = {quoted('_truth', name)}" for name, kind in key.items()
            )
            return self._count(connection, keys_match, self._credits)

    def without_labels(self, connection: Connection) -> pa.Table:
        nothing = "NULL::BIGINT AS _position, NULL AS _class, false AS _is_unusable"
        connection.execute(f"CREATE TEMPORARY VIEW _truth AS SELECT {nothing}")
        return self._count(connection, "false", None)

    def _count(self, connection: Connection, keys_match: str, credits: Floats | None) -> pa.Table:
        self._stage.attach(connection)
        if credits is None:
            connection.execute("CREATE TEMPORARY MACRO _credit(_set, _true_class) AS list_contains(_set, _true_class)")
        else:
            true, predicted = (self._classes.array.take(positions) for positions in credits.nonzero())
            earnings = {"_true": true, "_predicted": predicted, "_earned": credits[credits.nonzero()]}
            connection.register("_credits", pa.table(earnings))
            connection.execute(script("checks/credit_by_costs.sql"))
        conformal_set = "_scored.conformal_set" if self._has_conformal else "NULL"
        query = script("checks/tally.sql", keys_match=keys_match, conformal_set=conformal_set)
        return connection.sql(query).to_arrow_table()

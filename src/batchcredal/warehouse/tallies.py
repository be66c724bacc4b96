"""Counting the outcomes of staged rows, out of core, against whatever labels there are."""

from collections.abc import Callable, Sequence

import pyarrow as pa

from batchcredal.errors import UsageError
from batchcredal.job.settings import Labels
from batchcredal.warehouse.engine import Connection
from batchcredal.warehouse.sources import SourceTable
from batchcredal.warehouse.sql_text import quoted, scored_columns, script
from batchcredal.warehouse.staging import Stage


def select_labels(table: SourceTable, labels: Labels, key: Sequence[str], partition: str | None) -> None:
    """Show this partition's labels as the temporary view `_labels`."""
    key_columns = table.find(key, "the join of [labels]")
    (label,) = table.find([labels.label], "[labels]").values()
    relation = table.relation.filter(f"{quoted(label)} IS NOT NULL")
    if partition is not None and labels.partition_column is not None:
        (column,) = table.find([labels.partition_column], "[labels]").values()
        table.connection.execute("SET VARIABLE partition = ?", [partition])
        relation = relation.filter(f"{quoted(column)}::VARCHAR = getvariable('partition')")
    elif partition is not None and not (table.is_one_partition or labels.timeless):
        raise UsageError(
            "A key comes back in every partition, so [labels] must say to which one a label belongs. "
            "Put {partition} in its path, or set partition_column, or set timeless = true."
        )
    columns = [f"{quoted(column)} AS {quoted(name)}" for name, column in key_columns.items()]
    table.connection.register("_labels", relation.project(", ".join([*columns, f"{quoted(label)}::VARCHAR AS _label"])))


def tally_with_labels(
    table: SourceTable,
    stage: Stage,
    key: Sequence[str],
    classes: pa.Array,
    position_of: Callable[[object], int | None],
    has_conformal: bool,
) -> pa.Table:
    """After `select_labels`."""
    connection = table.connection
    with table.reading():
        labels = [label for (label,) in connection.execute("SELECT DISTINCT _label FROM _labels").fetchall()]
        positions = pa.array([position_of(label) for label in labels], pa.int64())
        known = {
            "_label": pa.array(labels, pa.string()),
            "_position": positions,
            "_class": classes.take(positions),
        }
        connection.register("_known_labels", pa.table(known))
        connection.execute(script("checks/truth.sql", key_columns=scored_columns(key)))
        keys_match = " AND ".join(f"{quoted('_scored', name)} = {quoted('_truth', name)}" for name in key)
        return _tally(connection, stage, keys_match, has_conformal)


def tally_without_labels(connection: Connection, stage: Stage, has_conformal: bool) -> pa.Table:
    connection.execute(
        "CREATE TEMPORARY VIEW _truth AS SELECT NULL::BIGINT AS _position, NULL AS _class, false AS _is_unusable"
    )
    return _tally(connection, stage, "false", has_conformal)


def _tally(connection: Connection, stage: Stage, keys_match: str, has_conformal: bool) -> pa.Table:
    stage.attach(connection)
    conformal_set = "_scored.conformal_set" if has_conformal else "NULL"
    return connection.sql(
        script("checks/tally.sql", keys_match=keys_match, conformal_set=conformal_set)
    ).to_arrow_table()

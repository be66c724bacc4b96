"""Copies the rows that a target lacks from the store to local Parquet files, in the target's types.

The store is closed again before the target is written, so that a slow target never keeps a DuckDB file locked.
"""

from collections.abc import Sequence
from pathlib import Path

import pyarrow as pa
import pyarrow.parquet as pq

from batchcredal.columns import column_names
from batchcredal.db.instance import Relation
from batchcredal.db.sql_text import is_among, quoted, script
from batchcredal.db.types import common_type, has_any, has_infinite_time, is_changed_by, replaced_in, type_named
from batchcredal.deliver.receipts import Due, Receipts, by_subject
from batchcredal.deliver.target import Column, Conversion, Parcel, Replacement, Target, write_rows
from batchcredal.errors import DataError
from batchcredal.store.base import OpenStore
from batchcredal.store.schema.public_tables import public_tables

# The tables whose rows belong to a model or a calibration. The rows of all others belong to a partition.
_ID_COLUMNS = {"classes": "model_id"} | dict.fromkeys(["calibration", "automation", "tuning"], "calibration_id")
# These change when another partition arrives, so a target has them only in `partitions` and `runs`.
_MOVING_COLUMNS = {"is_latest", "partition_time"}
# A row has a few lists with a value for each class, so a batch is measured in rows times classes. deltalake queues many
# batches, so small ones bound its memory. ADBC encodes a whole batch before it sends any, so with small ones the server
# works meanwhile.
_CLASS_VALUES_IN_A_BATCH = 2**12


class Packer:
    """Packs some partitions for one target. `held_partitions` is that target's own table `partitions`."""

    def __init__(self, store: OpenStore, target: Target, held: Receipts, held_partitions: pa.Table | None) -> None:
        self._store = store
        self._connection = store.connection
        self._target = target
        self._held = held
        self._held_partitions = held_partitions
        # A target that has no times without a zone gets them as UTC, whatever this machine's zone is.
        self._connection.execute("SET TimeZone = 'UTC'")

    def pack(self, batch: Sequence[Due], folder: Path) -> Parcel:
        receipts = [receipt for due in batch for receipt in due.receipts]
        models = {due.state.model_id for due in batch if due.state.model_id}
        classes = max((len(self._store.ledger.classes(model_id)) for model_id in models), default=1)
        batch_rows = max(1, _CLASS_VALUES_IN_A_BATCH // classes)
        replacements = []
        for table in self._target.tables:
            if own := [due for due in batch if any(receipt.table_name == table for receipt in due.receipts)]:
                rows, ids = self._rows(table, own)
                replacements.append(self._copy(table, rows, ids, folder / f"{table}.parquet", batch_rows))
        return Parcel(replacements, receipts)

    def _rows(self, table: str, batch: Sequence[Due]) -> tuple[Relation, list[str]]:
        """Return a table's rows for these partitions, and the ids of the target's rows that they replace."""
        partition_ids = [due.state.partition_id for due in batch]
        standing = [due.state for due in batch if not due.state.is_withdrawn]
        if table in _ID_COLUMNS:
            column = _ID_COLUMNS[table]
            ids = {getattr(state, column) for state in standing} - {None}
            rows = self._connection.sql(f"FROM {table} WHERE {is_among(column, sorted(ids))}")
            return rows, sorted(ids | (set() if table == "classes" else self._unused_calibrations(table, batch)))
        if table == "partitions":
            return self._partitions(partition_ids)
        if table == "runs":
            condition = f"status <> 'running' AND {is_among('partition_id', partition_ids)}"
        else:  # The ids are in the query's text, so no other run's files are read.
            condition = is_among("run_id", [state.run_id for state in standing if state.run_id])
        moving = _MOVING_COLUMNS.intersection(column.name for column in public_tables()[table].columns)
        left_out = f"EXCLUDE ({', '.join(moving)})" if moving and table != "runs" else ""
        return self._connection.sql(f"SELECT * {left_out} FROM {table} WHERE {condition}"), partition_ids

    def _unused_calibrations(self, table: str, batch: Sequence[Due]) -> set[str]:
        """Return the calibrations in a table of the target that none of its partitions will use after this batch."""

        def used_by(receipts: Receipts) -> set[str]:
            return {own.calibration_id for own in receipts.values() if own.table_name == table and own.calibration_id}

        return used_by(self._held) - used_by({**self._held, **by_subject(own for due in batch for own in due.receipts)})

    def _partitions(self, delivered: list[str]) -> tuple[Relation, list[str]]:
        """Return the target's whole table `partitions`, since a new partition changes which is the latest."""
        own = self._connection.sql("FROM partitions LIMIT 0")
        held = own.to_arrow_table() if self._held_partitions is None else self._held_partitions
        self._connection.register("_held", held)
        types = zip(own.columns, own.types, strict=True)
        query = script(
            "queries/delivered_partitions.sql",
            is_delivered=is_among("partition_id", delivered),
            held_columns=", ".join(f"{name}::{kind} AS {name}" for name, kind in types if name in held.column_names),
        )
        return self._connection.sql(query), sorted({*delivered, *held["partition_id"].to_pylist()})

    def _copy(self, table: str, rows: Relation, ids: list[str], file: Path, batch_rows: int) -> Replacement:
        described = public_tables()[table]
        assert self._store.schema.layout is not None
        meanings = described.meanings(self._store.schema.layout)
        carried = described.carried(self._store.schema.layout).values()
        # A store keeps a column's first spelling, but a new store may have met it in another letter case.
        held_types = self._target.column_types(table)
        spellings = column_names(held_types)
        values = []
        columns = []
        for name, kind in zip(rows.columns, rows.types, strict=True):
            value = quoted(name)
            if name in ("value", "message") and name not in carried:
                # These quote faulty input, which may hold the one character that PostgreSQL cannot store.
                value = f"replace({value}, chr(0), '\N{REPLACEMENT CHARACTER}')"
            conversion = self._target.conversion(value, kind)
            self._check_arrives(rows, name, conversion)
            spelling = spellings.get(name, name)
            if (held := held_types.get(spelling, conversion.type)) != conversion.type:
                conversion = self._without_narrowing(rows, name, held) or conversion
            values.append(f"{conversion.value} AS {quoted(spelling)}")
            columns.append(Column(spelling, conversion.type, meanings[name]))
        write_rows(rows.project(", ".join(values)), file, batch_rows)
        id_column = _ID_COLUMNS.get(table, "partition_id")
        row_count = pq.read_metadata(file).num_rows
        return Replacement(table, described.description, columns, id_column, ids, file, row_count, batch_rows)

    def _without_narrowing(self, rows: Relation, name: str, held: str) -> Conversion | None:
        """Return how to send a column in a type that also suits the target's type `held`, if there is one.

        A target outlives the rows that made its column wide, since a store may be pruned or started anew.
        """
        held_kind = type_named(held)
        # DuckDB reads some of PostgreSQL's names in another way, such as `numeric` without a size.
        if held_kind is None or self._target.conversion("NULL", held_kind).type != held:
            return None
        if not has_any(rows, f"{quoted(name)} IS NOT NULL"):
            return self._target.conversion("NULL", held_kind)
        common = common_type(str(held_kind), str(rows.types[rows.columns.index(name)]))
        if common is None or is_changed_by(rows, name, common) or (kind := type_named(common)) is None:
            return None
        return self._target.conversion(f"{quoted(name)}::{common}", kind)

    def _check_arrives(self, rows: Relation, name: str, conversion: Conversion) -> None:
        """Refuse a column with times that would not be the same in the target."""
        kind = rows.types[rows.columns.index(name)]
        in_microseconds = replaced_in(kind, {"timestamp_ns": "TIMESTAMP"})
        if in_microseconds != str(kind) and is_changed_by(rows, name, in_microseconds):
            raise DataError(
                f'Column "{name}" has times that use nanoseconds, which {self._target.name} would round. '
                "Cast it to text or to a whole number in the source."
            )
        test = None if conversion.takes_infinite_times else has_infinite_time(quoted(name), kind)
        if test is not None and has_any(rows, test):
            raise DataError(
                f'Column "{name}" has an infinite date or time, which {self._target.name} cannot hold. '
                "Replace it, or cast it to text, in the source."
            )

"""Reads and writes a store's small tables: attempts, models, calibrations and evaluations. Times are in UTC."""

import json
from collections.abc import Mapping, Sequence
from dataclasses import asdict
from datetime import datetime
from typing import Any, Literal

import pyarrow as pa

from batchcredal.db.instance import Connection, one_value, records
from batchcredal.db.sql_text import quoted, script
from batchcredal.hashing import short_hash
from batchcredal.partition_names import certain_spans
from batchcredal.store.alert_ledger import AlertLedger
from batchcredal.store.records import (
    Attempt,
    EvaluatedWith,
    Evaluation,
    FeatureDrift,
    PartitionState,
    PromiseCount,
    StoredCalibration,
    utc_now,
)

CALIBRATION_TABLES = ("calibration_history", "tuning_history", "_baselines", "automation_history", "_p_values")
_JSON_COLUMNS = ("settings", "versions", "input_features")


class Ledger:
    def __init__(self, connection: Connection, partition_format: str | None) -> None:
        self._connection = connection
        self._partition_format = partition_format
        self.alerts = AlertLedger(connection)

    def latest_finished(self, partition_id: str | None = None) -> dict[str, Attempt]:
        """Returns the latest finished run of one partition or of each, by partition and oldest partition first.

        That run is the partition's current run, unless it has been pruned.
        """
        return {
            run.partition_id: run
            for run in self._attempts(
                "status = 'finished' AND partition_id = coalesce(?, partition_id) "
                "QUALIFY run_id = max(run_id) OVER (PARTITION BY partition_id) ORDER BY partition_time, run_id",
                partition_id,
            )
        }

    def current(self) -> list[Attempt]:
        """Returns the current run of each partition, oldest partition first."""
        return [run for run in self.latest_finished().values() if run.pruned_at is None]

    def newest_labelled(self) -> Attempt | None:
        """Returns the current run of the latest partition that has any labels."""
        labelled = "run_id IN (SELECT run_id FROM evaluations WHERE rows_labelled + rows_unknown > 0)"
        return next(iter(self._attempts(f"{labelled} ORDER BY partition_time DESC, run_id DESC LIMIT 1")), None)

    def finished(self) -> list[Attempt]:
        return self._attempts("status = 'finished' ORDER BY run_id")

    def unfinished(self) -> list[Attempt]:
        """Returns each partition's last attempt, if it is still running or ended without results.

        Skipped attempts are left out, and so are partitions that `prune` has given up since.
        """
        last = "run_id = max(run_id) OVER (PARTITION BY partition_id)"
        is_open = "status NOT IN ('finished', 'skipped') AND pruned_at IS NULL"
        return self._attempts(f"true QUALIFY {last} AND {is_open} ORDER BY run_id")

    def partition_states(self) -> list[PartitionState]:
        """Returns the state of each partition in which an attempt has ended, oldest partition first."""
        return [PartitionState(**row) for row in records(self._connection, script("queries/partition_states.sql"))]

    def store_id(self) -> str:
        """Returns what tells this store from any other: a hash of its first attempt, which is never removed."""
        query = "SELECT epoch_us(started_at), process FROM _runs ORDER BY run_id LIMIT 1"
        return short_hash(self._connection.execute(query).fetchall())

    def running(self) -> list[Attempt]:
        return self._attempts("status = 'running' ORDER BY run_id")

    def add(self, attempt: Attempt) -> int:
        """Records a new attempt, and returns the `run_id` that it was given."""
        run_id = int(one_value(self._connection, "SELECT coalesce(max(run_id), 0) + 1 FROM _runs"))
        self._insert("_runs", _as_row(attempt) | {"run_id": run_id})
        self.correct_partition_times()
        return run_id

    def corrected_partition_times(self) -> dict[int, datetime]:
        """Returns the right `partition_time`, by run id, of each attempt whose stored one is wrong.

        It is the time that the partition's name stands for, or else the attempt's start. A new partition or a new
        `partition_format` can change whether the other partitions' names are read as times.
        """
        query = "SELECT run_id, partition_id, started_at, partition_time FROM _runs"
        attempts = self._connection.execute(query).fetchall()
        spans = certain_spans({name for _, name, _, _ in attempts}, self._partition_format)
        corrected = {}
        for run_id, name, started_at, stored_time in attempts:
            time = spans[name].start if name in spans else started_at
            if time != stored_time:
                corrected[run_id] = time
        return corrected

    def first_times(self, partition_id: str) -> dict[str, datetime]:
        """Returns a time for each published partition and for this one, which no later run of them will change.

        It is the time that the name stands for, or else the start of the partition's first finished run, or else now.
        """
        query = "SELECT partition_id, min(started_at) FILTER (status = 'finished') FROM _runs GROUP BY ALL"
        started = {partition_id: None} | dict(self._connection.execute(query).fetchall())
        spans = certain_spans(started, self._partition_format)
        return {name: spans[name].start if name in spans else first or utc_now() for name, first in started.items()}

    def correct_partition_times(self) -> None:
        if corrected := self.corrected_partition_times():
            self._connection.execute(
                "UPDATE _runs SET partition_time = _time FROM (SELECT unnest(?) AS _id, unnest(?) AS _time) "
                "WHERE run_id = _id",
                [list(corrected), list(corrected.values())],
            )

    def end(self, attempt: Attempt) -> bool:
        """Records how an attempt ended. Returns False, and changes nothing, if it is no longer recorded as running."""
        row = _as_row(attempt)
        del row["partition_time"]  # the ledger maintains this column, and the attempt's copy may be stale
        changes = ", ".join(f"{quoted(name)} = ${name}" for name in row)
        query = f"UPDATE _runs SET {changes} WHERE run_id = $run_id AND status = 'running'"
        return bool(self._connection.execute(query, row).fetchall()[0][0])

    def restamp(self, run_id: int, stamp: str) -> None:
        self._connection.execute("UPDATE _runs SET input_stamp = ? WHERE run_id = ?", [stamp, run_id])

    def mark(self, column: Literal["vertices_pruned_at", "pruned_at", "withdrawn_at"], run_ids: Sequence[int]) -> None:
        """Sets one of the times that `prune` records to now, for those of these runs that do not have it yet."""
        query = f"UPDATE _runs SET {column} = coalesce({column}, ?) WHERE list_contains(?::INTEGER[], run_id)"
        self._connection.execute(query, [utc_now(), run_ids])

    def recent_volumes(self, run_id: int, count: int) -> list[int]:
        """Returns the number of rows read by each of up to `count` runs before this one, for the volume alert."""
        found = self._connection.execute(script("queries/recent_volumes.sql"), {"run_id": run_id, "count": count})
        return [rows for (rows,) in found.fetchall()]

    def classes(self, model_id: str) -> list[Any]:
        query = "SELECT list(class ORDER BY position) FROM classes WHERE model_id = ?"
        return list(one_value(self._connection, query, model_id))

    def calibration(self, calibration_id: str | None) -> StoredCalibration | None:
        query = "SELECT * EXCLUDE (calibration_id) FROM {} WHERE calibration_id = ? ORDER BY {}"
        orders = {"calibration_history": "group_name NULLS FIRST, position"}
        queries = (query.format(table, orders.get(table, "1")) for table in CALIBRATION_TABLES)
        found = (self._connection.sql(own, params=[calibration_id]) for own in queries)
        calibration = StoredCalibration(*(rows.to_arrow_table() for rows in found))
        return calibration if calibration.thresholds.num_rows else None

    def add_calibration(self, calibration_id: str, calibration: StoredCalibration) -> None:
        for table, rows in zip(CALIBRATION_TABLES, calibration, strict=True):
            self.add_once(table, rows, "calibration_id", calibration_id)

    def add_once(self, table: str, rows: pa.Table, id_column: str, value: str) -> None:
        """Adds `rows` to a table with `value` in their `id_column`, unless the table already has rows with that id."""
        table = quoted(table)
        id_column = quoted(id_column)
        if not self._connection.execute(f"SELECT 1 FROM {table} WHERE {id_column} = ? LIMIT 1", [value]).fetchall():
            self._connection.register("_incoming", rows)
            self._connection.execute(f"INSERT INTO {table} BY NAME SELECT ? AS {id_column}, * FROM _incoming", [value])

    def evaluated_with(self) -> dict[int, EvaluatedWith]:
        query = "SELECT run_id, settings_id, labels_fingerprint, labels_stamp FROM _evaluations"
        return {run_id: EvaluatedWith(*rest) for run_id, *rest in self._connection.execute(query).fetchall()}

    def has_seen_training_rows(self) -> bool:
        return bool(one_value(self._connection, "SELECT bool_or(looks_trained_on) FROM evaluations"))

    def set_evaluation(self, run: Attempt, evaluation: Evaluation, inputs: EvaluatedWith) -> None:
        self._connection.execute("DELETE FROM _evaluations WHERE run_id = ?", [run.run_id])
        where = {"run_id": run.run_id, "partition_id": run.partition_id, "evaluated_at": utc_now()}
        self._insert("_evaluations", where | asdict(evaluation) | inputs._asdict())

    def set_rows_of_run(self, table: str, run_id: int, rows: Sequence[PromiseCount | FeatureDrift]) -> None:
        self._connection.execute(f"DELETE FROM {table} WHERE run_id = ?", [run_id])
        if rows:
            self._connection.register("_incoming", pa.Table.from_pylist(list(map(vars, rows))))
            self._connection.execute(f"INSERT INTO {table} BY NAME SELECT ? AS run_id, * FROM _incoming", [run_id])

    def feature_drift(self, run_id: int) -> list[FeatureDrift]:
        query = "SELECT * EXCLUDE (run_id) FROM _feature_drift WHERE run_id = ?"
        return [FeatureDrift(**row) for row in records(self._connection, query, run_id)]

    def _attempts(self, condition: str, *values: object) -> list[Attempt]:
        rows = records(self._connection, f"FROM _runs WHERE {condition}", *values)
        return [Attempt(**row | {name: json.loads(row[name] or "null") for name in _JSON_COLUMNS}) for row in rows]

    def _insert(self, table: str, row: Mapping[str, object]) -> None:
        values = ", ".join(f"${name} AS {quoted(name)}" for name in row)
        self._connection.execute(f"INSERT INTO {quoted(table)} BY NAME SELECT {values}", row)


def _as_row(attempt: Attempt) -> dict[str, Any]:
    return vars(attempt) | {name: json.dumps(getattr(attempt, name)) for name in _JSON_COLUMNS}


# How many earlier runs the volume alert compares a run with. A week of them lets a quiet Sunday be compared with the
# Sunday before.
RECENT_RUNS = 7

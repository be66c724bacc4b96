"""The DuckDB file of results. It is locked against readers only while a run is being written."""

import json
from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from dataclasses import asdict, dataclass
from datetime import UTC, datetime
from pathlib import Path
from typing import Any, Literal

import duckdb
import pyarrow as pa

from batchcredal.errors import TryLaterError, UsageError
from batchcredal.warehouse.engine import ROW_GROUP_ROWS, Connection, Engine, first_line, one_value
from batchcredal.warehouse.layout import Layout
from batchcredal.warehouse.schema import ResultsSchema
from batchcredal.warehouse.sql_text import quoted
from batchcredal.warehouse.staging import Stage


@dataclass
class Attempt:
    """A row of `runs`, filled in as the run goes on. Times are in UTC."""

    partition_id: str
    model_id: str
    started_at: datetime
    settings: dict[str, Any]
    versions: dict[str, str]
    status: Literal["finished", "refused"] = "refused"
    message: str | None = None
    calibration_id: str | None = None
    discard: float | None = None
    input_fingerprint: str | None = None
    rows_read: int | None = None
    rows_scored: int | None = None
    rows_rejected: int | None = None


@dataclass(frozen=True)
class Publication:
    attempt: Attempt
    layout: Layout
    stage: Stage
    classes: pa.Table
    distributions: pa.Table | None
    thresholds: pa.Table | None
    tuning: pa.Table | None
    coverage: pa.Table
    chunk_rows: int  # as many of its rows as fit in memory at once


class Store:
    def __init__(self, file: Path, schema: str, job: str, engine: Engine) -> None:
        self.file, self._schema, self._job, self._engine = file, schema, job, engine
        self.name = f'Schema "{schema}" of {file.name}'

    def layout(self) -> Layout | None:
        """None until the first run is published."""
        if not self.file.exists():
            return None
        with self._open() as (_, schema):
            return schema.layout

    def find_calibration(self, calibration_id: str) -> tuple[pa.Table, pa.Table] | None:
        """The thresholds and the tuning curve, if a run has stored them."""
        if not self.file.exists():
            return None
        with self._open() as (connection, schema):
            if schema.layout is None:
                return None
            query = "SELECT * EXCLUDE (calibration_id) FROM {} WHERE calibration_id = ? ORDER BY 1"
            thresholds, tuning = (
                connection.sql(query.format(table), params=[calibration_id]).to_arrow_table()
                for table in ("calibration_history", "tuning_history")
            )
        return (thresholds, tuning) if thresholds.num_rows else None

    @contextmanager
    def reading(self) -> Iterator[Connection]:
        """A read-only connection, on which the job's tables need no schema."""
        if self.file.exists():
            with self._open() as (connection, schema):
                if schema.layout is not None:
                    yield connection
                    return
        raise UsageError(f"{self.name} has no results yet. Make them with `batchcredal run`.")

    def publish(self, run: Publication) -> int:
        """All of the run, or nothing. Returns its `run_id`."""
        attempt = run.attempt
        with self._transaction(run.chunk_rows) as (connection, schema):
            run.stage.attach(connection)
            schema.prepare(run.layout)
            run_id = _next_run_id(connection)
            inserted = one_value(connection, "INSERT INTO _scored BY NAME SELECT ? AS run_id, * FROM _staged", run_id)
            if inserted != attempt.rows_scored:
                raise TryLaterError(f"Staged files vanished from {run.stage.folder} during the run. Run again.")
            _insert_once(connection, "classes", run.classes, model_id=attempt.model_id)
            if attempt.rows_rejected:
                run.stage.attach(connection, rejects=True)
                connection.execute("INSERT INTO _rejects BY NAME SELECT ? AS run_id, * FROM _rejected", [run_id])
            if run.distributions is not None:
                _insert_once(connection, "_distributions", run.distributions, model_id=attempt.model_id)
            if attempt.calibration_id is not None:
                _insert_once(connection, "calibration_history", run.thresholds, calibration_id=attempt.calibration_id)
                _insert_once(connection, "tuning_history", run.tuning, calibration_id=attempt.calibration_id)
            _insert_once(connection, "coverage_history", run.coverage, run_id=run_id, partition_id=attempt.partition_id)
            _record(connection, run_id, attempt)
        return run_id

    def record_refusal(self, attempt: Attempt) -> None:
        """Only where results exist: a first attempt must not bind the schema to a key that proved wrong."""
        if self.layout() is not None:
            with self._transaction() as (connection, _):
                _record(connection, _next_run_id(connection), attempt)

    @contextmanager
    def _open(
        self, *, write: bool = False, group_rows: int = ROW_GROUP_ROWS
    ) -> Iterator[tuple[Connection, ResultsSchema]]:
        with self._engine.connect(self.file, write=write, group_rows=group_rows) as connection:
            yield connection, ResultsSchema(connection, self._schema, self._job, self.name)

    @contextmanager
    def _transaction(self, chunk_rows: int = ROW_GROUP_ROWS) -> Iterator[tuple[Connection, ResultsSchema]]:
        with self._open(write=True, group_rows=chunk_rows) as (connection, schema):
            try:
                connection.begin()
                yield connection, schema
                connection.commit()
            except (duckdb.IOException, duckdb.TransactionException, duckdb.FatalException) as error:
                raise TryLaterError(f"Cannot write {self.file}: {first_line(error)} Check its disk.") from error


def _next_run_id(connection: Connection) -> int:
    return int(one_value(connection, "SELECT coalesce(max(run_id), 0) + 1 FROM _runs"))


def _record(connection: Connection, run_id: int, attempt: Attempt) -> None:
    fields = {name: json.dumps(value) if isinstance(value, dict) else value for name, value in asdict(attempt).items()}
    fields |= {"run_id": run_id, "finished_at": utc_now()}
    connection.execute(f"INSERT INTO _runs BY NAME SELECT {_bound(fields)}", fields)


def _insert_once(connection: Connection, table: str, rows: pa.Table, **identity: object) -> None:
    """Add rows under an identity, unless the table already has rows under it."""
    matches = " AND ".join(f"{quoted(name)} = ${name}" for name in identity)
    if not connection.execute(f"SELECT 1 FROM {quoted(table)} WHERE {matches} LIMIT 1", identity).fetchall():
        connection.register("_incoming", rows)
        connection.execute(f"INSERT INTO {quoted(table)} BY NAME SELECT {_bound(identity)}, * FROM _incoming", identity)


def _bound(values: Mapping[str, object]) -> str:
    return ", ".join(f"${name} AS {quoted(name)}" for name in values)


def utc_now() -> datetime:
    """Without a zone, which some DuckDB clients need an extra package to read."""
    return datetime.now(UTC).replace(tzinfo=None)

"""What both stores do. They share the ledger and the views, and differ in where the rows lie and how they commit."""

from abc import ABC, abstractmethod
from collections.abc import Collection, Iterable, Iterator, Sequence
from contextlib import AbstractContextManager, contextmanager
from dataclasses import dataclass
from functools import partial
from pathlib import Path
from typing import Protocol

import duckdb
import pyarrow as pa

from batchcredal.db.errors import first_line
from batchcredal.db.instance import ROW_GROUP_ROWS, Connection, DuckDb, Relation
from batchcredal.db.sql_text import quoted
from batchcredal.errors import TryLaterError, UsageError, did_you_mean
from batchcredal.job.settings import Job
from batchcredal.storage.paths import AnyPath
from batchcredal.storage.store_names import RowTable
from batchcredal.store.ledger import Ledger
from batchcredal.store.outbox import Notice, Outbox, read_notices
from batchcredal.store.part_formats import PartFormat
from batchcredal.store.records import Alert, Attempt, EvaluatedWith, Evaluation, StoredCalibration, utc_now
from batchcredal.store.schema.layout import Layout
from batchcredal.store.schema.results_schema import ResultsSchema
from batchcredal.store.staging import Parts


class Rows(Protocol):
    """The tables that grow with every run."""

    def add(self, table: RowTable, run: Attempt, parts: Parts, layout: Layout | None = None) -> None: ...

    def remove(self, table: RowTable, run_ids: Sequence[int]) -> None: ...

    def forget_missing(self, run_ids: Sequence[int]) -> None:
        """Whatever someone has removed of these runs."""

    def show(self) -> None:
        """Let the views see them."""


@dataclass(frozen=True)
class Diagnosis:
    coverage: Path  # a staged part
    overall: dict[str, float | None]  # each method's coverage
    evaluation: Evaluation
    inputs: EvaluatedWith
    alerts: list[Alert]


@dataclass(frozen=True)
class Publication:
    attempt: Attempt
    layout: Layout
    parts: Parts
    classes: pa.Table
    distributions: pa.Table | None  # what packed vertices refer to
    calibration: StoredCalibration | None
    diagnosis: Diagnosis
    chunk_rows: int  # as many of its rows as fit in memory at once


@dataclass(frozen=True)
class OpenStore:
    """On its connection, the job's tables need no schema."""

    connection: Connection
    schema: ResultsSchema
    rows: Rows
    ledger: Ledger
    outbox: Outbox

    @property
    def is_up_to_date(self) -> bool:
        return self.schema.is_up_to_date and not self.ledger.corrected_partition_times()

    def rows_of(self, view: str, run: Attempt) -> Relation:
        return self.connection.sql(f"FROM {quoted(view)} WHERE run_id = ?", params=[run.run_id])

    def set_diagnosis(self, run: Attempt, diagnosis: Diagnosis) -> None:
        self.rows.remove("coverage", [run.run_id])
        self.rows.add("coverage", run, Parts({"coverage": [diagnosis.coverage]}))
        self.ledger.set_evaluation(run, diagnosis.evaluation, diagnosis.inputs)
        now = utc_now()
        if self.ledger.set_alerts(run, diagnosis.alerts, now):
            self.outbox.post(run.run_id, now)


class Store(ABC):
    name: str  # for messages
    outbox: Outbox
    part_format: PartFormat

    def __init__(self, path: AnyPath, job: Job, db: DuckDb) -> None:
        self.path, self._job, self._db = path, job, db

    @abstractmethod
    def _exists(self) -> bool: ...

    @abstractmethod
    def _read(self) -> AbstractContextManager[OpenStore]: ...

    @abstractmethod
    def _transact(self, chunk_rows: int) -> AbstractContextManager[OpenStore]:
        """Commits on leaving."""

    @abstractmethod
    def tidy(self) -> None:
        """Finish what a commit leaves for later, or what a kill cut short. It changes no table."""

    def missing_file(self) -> UsageError | None:
        """The error that a file which someone has removed would give."""
        return None

    def layout(self) -> Layout | None:
        """None until the first run is published."""
        if not self._exists():
            return None
        with self._read() as store:
            return store.schema.layout if store.schema.is_bound else None

    @contextmanager
    def ledger(self) -> Iterator[Ledger | None]:
        """To read. None before the first attempt. A store from an older release is migrated first."""
        if self._exists():
            with self._read() as store:
                if store.schema.layout is None or store.is_up_to_date:
                    yield store.ledger if store.schema.layout else None
                    return
            with self.writing():
                pass
            with self.ledger() as ledger:
                yield ledger
        else:
            yield None

    def unreported(self) -> list[Notice]:
        """The alerts that no command has yet reported, of every partition."""
        if not (notes := self.outbox.notes()):
            return []
        with self.ledger() as ledger:
            return read_notices(notes, ledger) if ledger else []

    def current_runs(self, partitions: Sequence[str] = ()) -> list[Attempt]:
        """Of these partitions, or of all from the oldest to the latest. Refuses a store with none."""
        with self.ledger() as ledger:
            current = {run.partition_id: run for run in ledger.current()} if ledger else {}
        if not current:
            raise self.no_results()
        self.check_has(partitions, current)
        return [current[name] for name in dict.fromkeys(partitions or current)]

    @contextmanager
    def reading(self, *, for_analysis: bool = False) -> Iterator[OpenStore]:
        """As the store stands, even if it is from an older release."""
        if self._exists():
            with self._read() as store:
                if store.schema.layout is not None:
                    store.schema.finish_views(store.rows.show) if for_analysis else store.rows.show()
                    yield store
                    return
        raise self.no_results()

    @contextmanager
    def writing(self, guess: Layout | None = None, chunk_rows: int = ROW_GROUP_ROWS) -> Iterator[OpenStore]:
        """All of the changes, or none. A new store starts with the layout `guess`."""
        try:
            with self._transact(chunk_rows) as store:
                store.schema.migrate(guess)
                store.schema.make_views()
                store.ledger.correct_partition_times()
                yield store
        except (duckdb.IOException, duckdb.TransactionException, duckdb.FatalException) as error:
            raise TryLaterError(f"Cannot write {self.path}: {first_line(error)} Check its disk.") from error

    def publish(self, run: Publication) -> None:
        attempt, parts = run.attempt, run.parts
        if parts.row_count("predictions") != attempt.rows_scored:
            raise TryLaterError(f"Files that were staged for {self.path} vanished during the run. Run again.")
        parts = self._brought_near(parts, attempt)
        with self.writing(run.layout, run.chunk_rows) as store:
            if run.layout != store.schema.layout:
                store.rows.show()
                store.schema.adopt(run.layout, partial(_staged_column, store.connection, parts, run.layout))
                store.schema.make_views()
            for table in parts.files:
                store.rows.add(table, attempt, parts, run.layout)
            ledger = store.ledger
            ledger.add_once("classes", run.classes, "model_id", attempt.model_id)
            if run.distributions is not None:
                ledger.add_once("_distributions", run.distributions, "model_id", attempt.model_id)
            if run.calibration is not None:
                ledger.add_calibration(str(attempt.calibration_id), run.calibration)
            store.set_diagnosis(attempt, run.diagnosis)
            attempt.status, attempt.finished_at = "finished", utc_now()
            if not ledger.end(attempt):
                raise TryLaterError(f"{self.name} no longer shows run {attempt.run_id} as running. Run again.")

    def _open(self, connection: Connection, schema: ResultsSchema, rows: Rows) -> OpenStore:
        ledger = Ledger(connection, self._job.source.partition_format)
        return OpenStore(connection, schema, rows, ledger, self.outbox)

    def _brought_near(self, parts: Parts, attempt: Attempt) -> Parts:
        """Whatever is slow, and can be done before the store is locked."""
        return parts

    def wait_for_locks_at_most(self, seconds: float) -> None:
        self._db.lock_wait = min(self._db.lock_wait, seconds)

    def check_has(self, partitions: Iterable[str], known: Collection[str]) -> None:
        """Refuses a partition that a user has named, unless it is among the `known` ones."""
        for name in partitions:
            if name not in known:
                raise UsageError(f'{self.name} has no partition "{name}".{did_you_mean(name, known)}')

    def no_results(self) -> UsageError:
        return UsageError(f"{self.name} has no results yet. Make them with `batchcredal run`.")


@contextmanager
def _staged_column(connection: Connection, parts: Parts, layout: Layout, column: str) -> Iterator[Relation | None]:
    rows = parts.rows(connection, "predictions")
    yield parts.keys(connection, [column]) if rows is not None and column in layout.key else rows

"""The interface and the shared logic of the two stores.

The stores have the same ledger and views. They differ in where they keep their rows and in how they commit.
"""

from abc import ABC, abstractmethod
from collections.abc import Collection, Iterable, Iterator, Sequence
from contextlib import AbstractContextManager, contextmanager
from dataclasses import dataclass, replace
from functools import partial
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
from batchcredal.store.alert_ledger import Review
from batchcredal.store.ledger import Ledger
from batchcredal.store.outbox import Notice, Outbox, read_notices
from batchcredal.store.part_formats import PartFormat
from batchcredal.store.records import (
    Alert,
    Attempt,
    EvaluatedWith,
    Evaluation,
    FeatureDrift,
    PromiseCount,
    StoredCalibration,
    utc_now,
)
from batchcredal.store.schema.layout import Layout
from batchcredal.store.schema.results_schema import ResultsSchema
from batchcredal.store.staging import Parts


class Rows(Protocol):
    """The tables that grow with every run, such as the predictions. Each store keeps them in its own way."""

    def add(self, table: RowTable, run: Attempt, parts: Parts, layout: Layout | None = None) -> None: ...

    def remove(self, table: RowTable, run_ids: Sequence[int]) -> None: ...

    def forget_missing(self, run_ids: Sequence[int]) -> None:
        """Drops the store's record of any files of these runs that someone has deleted."""

    def show(self) -> None:
        """Makes the store's views read these rows."""


@dataclass(frozen=True)
class Diagnosis:
    """What evaluating a run produced: its coverage, its counts of labels and its alerts."""

    parts: Parts  # the run's staged rows of `coverage`, and any of `coverage_by_class` and `adapt_history`
    overall: dict[str, float | None]  # each method's coverage
    rows_automated: int
    evaluation: Evaluation
    inputs: EvaluatedWith
    promise_counts: list[PromiseCount]
    alerts: list[Alert]  # all but those about promises, which depend on other partitions too


@dataclass(frozen=True)
class Publication:
    """Everything that `Store.publish` commits for one run."""

    attempt: Attempt
    layout: Layout
    parts: Parts
    classes: pa.Table
    distributions: pa.Table | None  # the leaves' distributions, to which packed vertices refer by id
    calibration: StoredCalibration | None
    feature_drift: list[FeatureDrift]
    diagnosis: Diagnosis
    review: Review
    chunk_rows: int  # how many of the run's rows fit in memory at once


@dataclass(frozen=True)
class OpenStore:
    """A store that is open for reading or writing. Queries on `connection` can name the job's tables unqualified."""

    connection: Connection
    schema: ResultsSchema
    rows: Rows
    ledger: Ledger
    outbox: Outbox
    webhook_outbox: Outbox | None  # None for a job without a webhook

    @property
    def is_up_to_date(self) -> bool:
        return self.schema.is_up_to_date and not self.ledger.corrected_partition_times()

    def rows_of(self, view: str, run: Attempt) -> Relation:
        return self.connection.sql(f"FROM {quoted(view)} WHERE run_id = ?", params=[run.run_id])

    def adapt_rows(self, run_ids: Sequence[int]) -> pa.Table:
        """Returns these runs' rows of `adapt_history`. The ids are in the query's text, so no other file is read."""
        return self.connection.sql(
            f"FROM adapt_history WHERE run_id IN ({', '.join(map(str, run_ids))})"
        ).to_arrow_table()

    def set_diagnoses(self, diagnoses: Sequence[tuple[Attempt, Diagnosis]], review: Review) -> None:
        """Stores the diagnoses of current runs, and brings up to date every alert that depends on them."""
        for table in ("coverage", "coverage_by_class", "adapt_history"):
            self.rows.remove(table, [run.run_id for run, _ in diagnoses])
        for run, diagnosis in diagnoses:
            for staged in diagnosis.parts.files:
                self.rows.add(staged, run, diagnosis.parts)
            self.ledger.set_evaluation(run, diagnosis.evaluation, diagnosis.inputs)
            self.ledger.set_rows_of_run("_promise_counts", run.run_id, diagnosis.promise_counts)
        fresh = {run.run_id: diagnosis.alerts for run, diagnosis in diagnoses}
        stored = {night.run_id: night for night in self.ledger.alerts.nights(fresh, review.reach)}
        nights = [replace(night, alerts=fresh.get(run_id, night.alerts)) for run_id, night in stored.items()]
        now = utc_now()
        for run_id, alerts in review.alerts(nights, fresh).items():
            if self.ledger.alerts.replace(stored[run_id], alerts, now):
                for outbox in filter(None, (self.outbox, self.webhook_outbox)):
                    outbox.post(run_id, now)


class Store(ABC):
    """A job's results, in a DuckDB file or in a directory of Parquet files."""

    name: str  # for messages
    outbox: Outbox
    part_format: PartFormat

    def __init__(self, path: AnyPath, job: Job, db: DuckDb) -> None:
        self.path = path
        self._job = job
        self._db = db

    @property
    def webhook_outbox(self) -> Outbox:
        return self.outbox.for_webhook()

    @abstractmethod
    def _exists(self) -> bool: ...

    @abstractmethod
    def _read(self) -> AbstractContextManager[OpenStore]: ...

    @abstractmethod
    def _transact(self, chunk_rows: int) -> AbstractContextManager[OpenStore]:
        """Opens the store in a transaction, which commits when the block ends without an error."""

    @abstractmethod
    def tidy(self) -> None:
        """Finishes the housekeeping that a commit left for later, or that a kill cut short. No table changes."""

    def missing_file(self) -> UsageError | None:
        """Returns the error to raise if someone has deleted a file of the store, and otherwise None."""
        return None

    def layout(self) -> Layout | None:
        """Returns the store's layout, or None until the first run is published."""
        if not self._exists():
            return None
        with self._read() as store:
            return store.schema.layout if store.schema.is_bound else None

    @contextmanager
    def ledger(self) -> Iterator[Ledger | None]:
        """Opens the ledger for reading, or yields None if no attempt has been recorded yet.

        A store from an older release is migrated first.
        """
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

    def unreported(self, outbox: Outbox | None = None) -> list[Notice]:
        """Returns the alerts, of every partition, that no command has reported yet, or that another outbox holds."""
        if not (notes := (outbox or self.outbox).notes()):
            return []
        with self.ledger() as ledger:
            return read_notices(notes, ledger) if ledger else []

    def current_runs(self, partitions: Sequence[str] = ()) -> list[Attempt]:
        """Returns the current run of each of `partitions`, or else of all partitions from the oldest to the latest.

        Raises UsageError if the store has no current run, or lacks one of the partitions.
        """
        with self.ledger() as ledger:
            current = {run.partition_id: run for run in ledger.current()} if ledger else {}
        if not current:
            raise self.no_results()
        self.check_has(partitions, current)
        return [current[name] for name in dict.fromkeys(partitions or current)]

    @contextmanager
    def reading(self, *, for_analysis: bool = False) -> Iterator[OpenStore]:
        """Opens the store for reading as it stands, without migrating one from an older release.

        `for_analysis` makes sure that the analysis views and macros exist too.
        """
        if self._exists():
            with self._read() as store:
                if store.schema.layout is not None:
                    store.schema.finish_views(store.rows.show) if for_analysis else store.rows.show()
                    yield store
                    return
        raise self.no_results()

    @contextmanager
    def writing(self, guess: Layout | None = None, chunk_rows: int = ROW_GROUP_ROWS) -> Iterator[OpenStore]:
        """Opens the store in a transaction, which commits all of the block's changes or none.

        The store is migrated first. If it does not exist yet, it is created with the layout `guess`.
        """
        try:
            with self._transact(chunk_rows) as store:
                store.schema.migrate(guess)
                store.schema.make_views()
                store.ledger.correct_partition_times()
                yield store
        except (duckdb.IOException, duckdb.TransactionException, duckdb.FatalException) as error:
            raise TryLaterError(f"Cannot write {self.path}: {first_line(error)} Check its disk.") from error

    def publish(self, run: Publication) -> None:
        """Commits a run's rows, calibration and evaluation in one transaction, and marks its attempt as finished."""
        attempt = run.attempt
        parts = run.parts
        if parts.row_count("predictions", "voters") != attempt.rows_scored:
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
            ledger.set_rows_of_run("_feature_drift", attempt.run_id, run.feature_drift)
            attempt.status = "finished"
            attempt.finished_at = utc_now()
            if not ledger.end(attempt):
                raise TryLaterError(f"{self.name} no longer shows run {attempt.run_id} as running. Run again.")
            store.set_diagnoses([(attempt, run.diagnosis)], run.review)

    def _open(self, connection: Connection, schema: ResultsSchema, rows: Rows) -> OpenStore:
        ledger = Ledger(connection, self._job.source.partition_format)
        webhook_outbox = self.webhook_outbox if self._job.notify.webhook else None
        return OpenStore(connection, schema, rows, ledger, self.outbox, webhook_outbox)

    def _brought_near(self, parts: Parts, attempt: Attempt) -> Parts:
        """Lets a store do slow work on the parts, such as uploading them, before it is locked for the commit."""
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
    """Yields the staged rows that have `column`: the predictions, and for a key column the rejects too."""
    rows = parts.rows(connection, "predictions")
    yield parts.keys(connection, [column]) if rows is not None and column in layout.key else rows

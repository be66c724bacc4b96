"""Opening a job for a workflow, which then hands each step the parts that it needs."""

import os
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from functools import cached_property

from batchcredal.db.instance import DuckDb, start_duckdb
from batchcredal.errors import explained
from batchcredal.job.settings import Job
from batchcredal.partition_names import check_partition
from batchcredal.scorer.scoring import ChunkScorer
from batchcredal.scorer.thresholds import History
from batchcredal.steps.adapting import read_history, stored_calibration
from batchcredal.steps.bind_source import JobSource
from batchcredal.steps.calibration import job_scorer
from batchcredal.steps.calibration_rows import CalibrationCopy, read_calibration_rows
from batchcredal.steps.executor import Executor
from batchcredal.steps.job_file import JobFile
from batchcredal.steps.label_changes import JobLabels
from batchcredal.store.base import Store
from batchcredal.store.open import job_store, work_area
from batchcredal.store.records import StoredCalibration
from batchcredal.store.workspace import Workspace


@dataclass(frozen=True)
class JobContext:
    """A job with a running DuckDB. Each of its parts is made when it is first asked for."""

    file: JobFile
    db: DuckDb
    partition: str | None = None

    @property
    def job(self) -> Job:
        return self.file.job

    @cached_property
    def store(self) -> Store:
        return job_store(self.job, self.file.folder, self.db)

    @cached_property
    def source(self) -> JobSource:
        return JobSource(self.job.source, self.file.source_reader, self.file.model, self.db, self.partition)

    @cached_property
    def calibration_rows(self) -> CalibrationCopy | None:
        return read_calibration_rows(self.job, self.file.folder, self.file.model, self.db, self.partition)

    @property
    def calibration_id(self) -> str | None:
        return None if self.calibration_rows is None else self.calibration_rows.calibration_id

    def labels(self, executor: Executor) -> JobLabels:
        return JobLabels(self.job, self.file.folder, self.db, executor)

    def scorer(self) -> ChunkScorer:
        """The job's scorer, with the thresholds that a run of this partition would use.

        The store is opened only if they adapt.
        """
        known: StoredCalibration | History | None = None
        if self.job.conformal.adapt and self.partition:
            calibration_id = self.calibration_id  # It is read first, since its rows may be in the store's own file.
            with self.store.ledger() as ledger:
                known = stored_calibration(ledger, calibration_id, self.partition) if ledger else None
        return job_scorer(self.job, self.file.model, self.calibration_rows, known or self.history())

    def history(self) -> History | None:
        """What the thresholds adapt to, if they do. Without a partition, that is all the labels so far."""
        if not self.job.conformal.adapt:
            return None
        return read_history(self.store, self.job, self.file.model, self.partition or "")


@contextmanager
def open_job(job: JobFile | str | os.PathLike[str], partition: str | None = None) -> Iterator[JobContext]:
    """Open a job for reading, with its temporary files in the system's temporary folder."""
    check_partition(partition)
    file = job if isinstance(job, JobFile) else JobFile(job)
    with start_duckdb(file.job.runtime) as db:
        yield JobContext(file, db, partition)


@contextmanager
def claim_job(file: JobFile, partition_id: str | None) -> Iterator[tuple[JobContext, Workspace]]:
    """Open a job for writing, after taking the lock that keeps other writers out.

    The lock is that of one partition or, if `partition_id` is None, that for upkeep of the store, such as pruning.
    """
    work = work_area(file.job, file.folder, partition_id or "")
    workspace = work.for_upkeep() if partition_id is None else work.of(partition_id)
    try:
        with workspace.claimed(file.job.runtime.lock_wait), start_duckdb(file.job.runtime, workspace.scratch) as db:
            work.sweep()
            yield JobContext(file, db, partition_id or None), workspace
    except OSError as error:
        raise explained(error) from error

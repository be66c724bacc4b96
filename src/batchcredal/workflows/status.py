"""`status`: how fresh the results are, and what went wrong lately."""

import os
from dataclasses import dataclass, field
from datetime import datetime, timedelta

from batchcredal.steps.context import open_job
from batchcredal.storage.paths import AnyPath
from batchcredal.store.open import work_area
from batchcredal.store.records import Alert, Attempt, utc_now


@dataclass(frozen=True)
class AttemptSummary:
    run_id: int
    partition_id: str
    status: str
    message: str | None
    process: str | None
    started_at: datetime
    finished_at: datetime | None
    rows_scored: int | None
    rows_rejected: int | None


@dataclass
class Status:
    job: str
    output: AnyPath
    partitions: int = 0
    newest: AttemptSummary | None = None  # the current run of the newest partition
    age_seconds: float | None = None
    is_stale: bool = False
    alerts: list[Alert] = field(default_factory=list)  # of the newest partition
    partitions_with_alerts: list[str] = field(default_factory=list)
    running: list[AttemptSummary] = field(default_factory=list)
    failing: list[AttemptSummary] = field(default_factory=list)  # a partition's last attempt, where it did not finish


def job_status(path: str | os.PathLike[str], max_age: timedelta | None) -> Status:
    """Return a job's status, which is stale if its results are older than `max_age`.

    The age is that of the newest partition's run, so a backfill does not make a stalled job look fresh.
    """
    with open_job(path) as context, context.store.ledger() as ledger:
        if error := context.store.missing_file():
            raise error
        status = Status(context.job.name, context.store.path)
        work = work_area(context.job, context.file.folder)
        current = ledger.current() if ledger else []
        if ledger and current:
            newest = current[-1]
            assert newest.finished_at is not None
            status.partitions = len(current)
            status.newest = _summary(newest)
            status.age_seconds = (utc_now() - newest.finished_at).total_seconds()
            status.alerts = ledger.alerts.standing(newest.run_id)
            status.partitions_with_alerts = ledger.alerts.partitions()
        for attempt in ledger.unfinished() if ledger else []:
            if ending := work.ending_if_dead(attempt):
                attempt.status, attempt.message = ending
            (status.running if attempt.status == "running" else status.failing).append(_summary(attempt))
    if max_age is not None:
        status.is_stale = status.age_seconds is None or status.age_seconds > max_age.total_seconds()
    return status


def _summary(attempt: Attempt) -> AttemptSummary:
    return AttemptSummary(**{name: getattr(attempt, name) for name in AttemptSummary.__annotations__})

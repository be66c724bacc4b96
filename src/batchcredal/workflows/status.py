"""`status`: how fresh the results are, and what went wrong lately."""

import os
from dataclasses import dataclass, field
from datetime import datetime, timedelta

from batchcredal.deliver.catching_up import TargetStatus, target_status
from batchcredal.steps.context import JobContext, open_job
from batchcredal.storage.paths import AnyPath
from batchcredal.store.base import Store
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
    rows_automated: int | None


@dataclass(frozen=True)
class Coverage:
    """The coverage of the newest partition that has labels, by method. What is unknown there is left out."""

    partition_id: str
    partition_time: datetime
    overall: dict[str, float]
    by_class: dict[str, dict[str, float]]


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
    coverage: Coverage | None = None
    targets: list[TargetStatus] = field(default_factory=list)


def job_status(path: str | os.PathLike[str], max_age: timedelta | None) -> Status:
    """Return a job's status, which is stale if its results are older than `max_age`.

    The age is that of the newest partition's run, so a backfill does not make a stalled job look fresh. The results
    that a target holds must be as fresh as the store's.
    """
    with open_job(path) as context:
        status = _store_status(context)
        status.coverage = _coverage(context.store) if status.newest else None
        for settings in context.job.deliver:
            status.targets.append(target_status(settings, context.job, context.file.folder, context.db, context.store))
    if max_age is not None:
        published = [
            status.newest.finished_at if status.newest else None,
            *(own.newest_published_at for own in status.targets),
        ]
        status.is_stale = any(time is None or utc_now() - time > max_age for time in published)
    return status


def _store_status(context: JobContext) -> Status:
    with context.store.ledger() as ledger:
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
    return status


def _coverage(store: Store) -> Coverage | None:
    with store.ledger() as ledger:
        run = ledger.newest_labelled() if ledger else None
    if run is None:
        return None
    coverage = Coverage(run.partition_id, run.partition_time, {}, {})
    with store.reading() as opened:
        rows = opened.rows_of("coverage", run).filter("slice_column IS NULL AND coverage IS NOT NULL")
        for method, name, share in rows.project("method, class::VARCHAR, coverage").order("ALL").fetchall():
            if name is None:
                coverage.overall[method] = share
            else:
                coverage.by_class.setdefault(method, {})[name] = share
    return coverage


def _summary(attempt: Attempt) -> AttemptSummary:
    return AttemptSummary(**{name: getattr(attempt, name) for name in AttemptSummary.__annotations__})

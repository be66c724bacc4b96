"""`run_job`: unless nothing has changed, calibrate if need be, score, check, and publish."""

import os
import time
from contextlib import closing
from dataclasses import dataclass
from importlib.metadata import version
from pathlib import Path

from batchcredal.errors import DataError, UsageError, stop_requested
from batchcredal.partition_names import check_partition
from batchcredal.sources.open import stamp_files
from batchcredal.steps.calibration import identify_calibration
from batchcredal.steps.context import JobContext, JobFile
from batchcredal.steps.record_attempt import recording_failure, skip
from batchcredal.steps.score_stream import Progress
from batchcredal.steps.unreported_alerts import UnreportedAlerts
from batchcredal.steps.up_to_date import When, is_up_to_date, recipe_id
from batchcredal.storage.locks import this_process
from batchcredal.storage.paths import AnyPath, path_of
from batchcredal.store.records import Alert, Attempt
from batchcredal.store.schema.layout import check_names
from batchcredal.store.workspace import Workspace
from batchcredal.workflows.evaluate import evaluate_runs
from batchcredal.workflows.prepare import prepare

_VERSIONS = {name: version(name) for name in ("batchcredal", "duckdb", "numpy", "onnxruntime", "pyarrow")}


@dataclass(frozen=True)
class RunResult:
    """The partition's current run. Where `skipped`, it is an earlier one. `alerts` were not reported before."""

    run_id: int
    partition_id: str
    model_id: str
    calibration_id: str | None
    rows_scored: int
    rows_rejected: int
    discard: float
    database: Path | None
    directory: AnyPath | None
    schema: str
    seconds: float
    skipped: bool
    alerts: list[Alert]


def run_job(
    path: str | os.PathLike[str], partition: str | None = None, *, force: bool = False, progress: Progress | None = None
) -> RunResult:
    """Run a job file. The results appear all at once, or an error is raised and earlier results stay.

    `force` scores even if nothing has changed. `progress` is called after each chunk with the rows scored so far,
    and the total or None.
    """
    unreported = UnreportedAlerts()
    with closing(JobFile(path).choose_engine()) as file:
        result = run_partition(file, partition, "always" if force else "changed", progress, unreported)
    unreported.mark_reported(result.partition_id)
    return result


def run_partition(
    file: JobFile, partition: str | None, when: When, progress: Progress | None, unreported: UnreportedAlerts
) -> RunResult:
    started, job = time.perf_counter(), file.job
    check_partition(partition)
    check_names(job.source.key, job.source.kept, job.source.segments)
    attempt = Attempt(partition or "", file.model.model_id, job.recorded(), _VERSIONS, this_process())
    with file.claimed(attempt.partition_id) as (context, workspace):
        with recording_failure(context, workspace, attempt):
            run = _run(context, workspace, attempt, when, progress)
        workspace.drop_checkpoint()
        unreported.collect(context.store)
    assert run.rows_scored is not None and run.discard is not None
    return RunResult(
        run_id=run.run_id,
        partition_id=run.partition_id,
        model_id=run.model_id,
        calibration_id=run.calibration_id,
        rows_scored=run.rows_scored,
        rows_rejected=run.rows_rejected or 0,
        discard=run.discard,
        database=None if job.output.directory else file.folder / job.output.database,
        directory=path_of(job.output.directory, file.folder) if job.output.directory else None,
        schema=job.output.schema_name,
        seconds=time.perf_counter() - started,
        skipped=run is not attempt,
        alerts=unreported.by_partition.get(run.partition_id, []),
    )


def _run(context: JobContext, workspace: Workspace, attempt: Attempt, when: When, progress: Progress | None) -> Attempt:
    """One DuckDB file is open at a time, since the store may be the source's own."""
    stamp = stamp_files(context.job.source, context.folder, context.partition)
    attempt.calibration_id = identify_calibration(context)
    attempt.recipe_id = recipe_id(context, attempt)
    with context.store.ledger() as ledger:
        earlier = ledger and ledger.latest_finished(attempt.partition_id).get(attempt.partition_id)
        unfinished, stored = (ledger.unfinished(), ledger.calibration(attempt.calibration_id)) if ledger else ([], None)
    if earlier and is_up_to_date(context, earlier, attempt, stamp, when):
        skip(context, workspace, attempt, unfinished)
        evaluate_runs(context, [] if earlier.pruned_at else [earlier])
        return earlier
    try:
        publication = prepare(context, workspace, attempt, stored, progress)
    except (DataError, UsageError):  # a file that is being replaced may look damaged, or be gone
        if not stop_requested.is_set():
            stamp.check_is_unchanged()
        raise
    stamp.check_is_unchanged()
    attempt.input_stamp = stamp.value
    context.store.publish(publication)
    return attempt

"""`run_job`: unless nothing has changed, calibrate if need be, score, check, and publish."""

import logging
import os
import time
from contextlib import closing
from dataclasses import dataclass
from importlib.metadata import version
from pathlib import Path

import numpy as np
import pyarrow as pa

from batchcredal.errors import DataError, UsageError, stop_requested
from batchcredal.executors.choose import choose_executor
from batchcredal.monitoring.feature_drift import feature_drift
from batchcredal.monitoring.standing_alerts import AlertReview
from batchcredal.partition_names import check_partition
from batchcredal.scorer.inference import default_chunk_rows
from batchcredal.steps.adapting import adapted_id, earlier_runs, stored_calibration
from batchcredal.steps.calibration import calibrating_for_run
from batchcredal.steps.context import JobContext, claim_job
from batchcredal.steps.diagnose import Diagnoser, RunFacts
from batchcredal.steps.executor import Executor, Progress, ScoringPlan
from batchcredal.steps.handing_on import delivering, notifying
from batchcredal.steps.job_file import JobFile
from batchcredal.steps.record_attempt import begin, recording_failure, skip
from batchcredal.steps.run_rows import StagedRows
from batchcredal.steps.unreported_alerts import UnreportedAlerts
from batchcredal.steps.up_to_date import When, is_up_to_date, recipe_id
from batchcredal.storage.locks import this_process
from batchcredal.storage.paths import AnyPath, path_of
from batchcredal.store.base import Publication
from batchcredal.store.records import Alert, Attempt, StoredCalibration
from batchcredal.store.schema.layout import check_names
from batchcredal.store.workspace import Workspace
from batchcredal.workflows.evaluate import evaluate_runs

log = logging.getLogger(__name__)

_VERSIONS = {name: version(name) for name in ("batchcredal", "duckdb", "numpy", "onnxruntime", "pyarrow")}


@dataclass(frozen=True)
class RunResult:
    """What `run_job` returns: the partition's current run.

    Attributes
    ----------
    run_id, partition_id, model_id, calibration_id
        As in the table `runs`.
    rows_scored, rows_rejected : int
        The rows that went to `predictions`, and to `rejects`.
    rows_automated : int
        The scored rows whose `automate` is true.
    discard : float
        The share of members left out of the credal sets, as the job gives it or as it was tuned.
    database, directory : path or None
        Where the results are. One of the two is None.
    schema : str
        The schema that holds the job's tables.
    seconds : float
        How long the call took.
    skipped : bool
        Whether nothing had changed, in which case this describes an earlier run.
    alerts : list
        The partition's alerts that were not reported before. An alert raises no error.

    Examples
    --------
    >>> import batchcredal
    >>> result = batchcredal.run_job("churn/job.toml")
    >>> result.rows_scored, result.database.name
    (697, 'scores.duckdb')
    """

    run_id: int
    partition_id: str
    model_id: str
    calibration_id: str | None
    rows_scored: int
    rows_rejected: int
    rows_automated: int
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
    """Score one partition of a job's source, and publish the results.

    The results appear all at once, and then go to the job's targets. If an error is raised, earlier results stay as
    they were, unless it says that the new ones are published but not delivered.

    Parameters
    ----------
    path : str or path
        The job file.
    partition : str, optional
        What `{partition}` or `$partition` stands for in the job. Without either, it names tonight's snapshot.
    force : bool
        Score even if nothing has changed since the partition's current run.
    progress : callable, optional
        Called after each chunk with the rows scored so far, and with their total, or None where that is unknown.

    Returns
    -------
    RunResult

    Raises
    ------
    UsageError
        If the call, the job file or the model is wrong.
    DataError
        If the source, the calibration rows or the labels are refused.
    TryLaterError
        If the source has not arrived, a lock is held, the disk is full, or S3 or a target does not answer.

    Examples
    --------
    >>> import batchcredal
    >>> batchcredal.run_job("churn/job.toml", force=True).skipped
    False
    >>> batchcredal.run_job("churn/job.toml").skipped
    True
    """
    unreported = UnreportedAlerts()
    with (
        notifying(path, "run", [partition] if partition else []) as file,
        delivering(file),
        closing(choose_executor(file)) as executor,
    ):
        result = run_partition(file, executor, partition, "always" if force else "changed", progress, unreported)
    unreported.mark_reported(result.partition_id)
    return result


def run_partition(
    file: JobFile,
    executor: Executor,
    partition: str | None,
    when: When,
    progress: Progress | None,
    unreported: UnreportedAlerts,
) -> RunResult:
    started = time.perf_counter()
    job = file.job
    check_partition(partition)
    if job.conformal.adapt and not partition:
        raise UsageError("adapt = true follows the labels of earlier partitions. Name this one with --partition.")
    check_names(job.source.key, job.source.kept, job.source.segments)
    attempt = Attempt(partition or "", file.model.model_id, job.recorded(), _VERSIONS, this_process())
    with claim_job(file, attempt.partition_id) as (context, workspace):
        with recording_failure(context.store, workspace, attempt, context.source.guessed_layout()):
            run = _run(context, executor, workspace, attempt, when, progress)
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
        rows_automated=run.rows_automated or 0,
        discard=run.discard,
        database=None if job.output.directory else file.folder / job.output.database,
        directory=path_of(job.output.directory, file.folder) if job.output.directory else None,
        schema=job.output.schema_name,
        seconds=time.perf_counter() - started,
        skipped=run is not attempt,
        alerts=unreported.by_partition.get(run.partition_id, []),
    )


def _run(
    context: JobContext,
    executor: Executor,
    workspace: Workspace,
    attempt: Attempt,
    when: When,
    progress: Progress | None,
) -> Attempt:
    """Returns the partition's current run: `attempt`, or an earlier one that is still up to date.

    Only one DuckDB file is open at a time, since the store may be in the source's own.
    """
    store = context.store
    stamp = context.source.stamp()
    attempt.calibration_id = context.calibration_id
    attempt.recipe_id = recipe_id(context.job, attempt)
    with store.ledger() as ledger:
        earlier = ledger and ledger.latest_finished(attempt.partition_id).get(attempt.partition_id)
        unfinished = ledger.unfinished() if ledger else []
        stored = stored_calibration(ledger, attempt.calibration_id, attempt.partition_id) if ledger else None
    if earlier and is_up_to_date(context.source, store, executor, earlier, attempt, stamp, when):
        skip(store, workspace, attempt, unfinished)
        evaluate_runs(context, executor, [] if earlier.pruned_at else [earlier])
        return earlier
    try:
        publication = _score_and_diagnose(context, executor, workspace, attempt, stored, progress)
    except DataError, UsageError:  # a file that is being replaced may look damaged, or be gone
        if not stop_requested.is_set():
            stamp.check_is_unchanged()
        raise
    stamp.check_is_unchanged()
    attempt.input_stamp = stamp.value
    store.publish(publication)
    return attempt


def _take_in_earlier_labels(context: JobContext, executor: Executor, attempt: Attempt) -> None:
    """Evaluates the earlier partitions, so that thresholds follow late labels even if `evaluate` is never called."""
    with context.store.ledger() as ledger:
        earlier = earlier_runs(ledger, context.job, context.file.model, attempt.partition_id) if ledger else []
    try:
        evaluate_runs(context, executor, [run for run in earlier if run.pruned_at is None])
    except DataError as error:  # Faulty labels of an earlier night must not hold up this one.
        if stop_requested.is_set():
            raise
        log.warning("The thresholds do not follow some earlier labels. %s", error)


def _score_and_diagnose(
    context: JobContext,
    executor: Executor,
    workspace: Workspace,
    attempt: Attempt,
    stored: StoredCalibration | None,
    progress: Progress | None,
) -> Publication:
    """The work of a run, from the record of its attempt to everything that it will publish."""
    job = context.job
    model = context.file.model
    store = context.store
    labels = context.labels(executor)
    if job.labels is not None and not labels.have_arrived(context.partition):
        log.info("There are no labels yet. Once they arrive, `batchcredal evaluate` measures coverage.")
    if job.conformal.adapt and stored is None:
        _take_in_earlier_labels(context, executor, attempt)
    known = stored or context.history()
    with context.source.held_open():
        with context.source.open() as source:
            executor.check_can_read(source.table, "source")
            executor.expect(model, source.table.row_count)
        attempt.input_version = source.table.version
        calibration_rows = context.calibration_rows
        with calibrating_for_run(job, model, calibration_rows, known, context.db) as calibrated:
            volumes, stored_layout = begin(store, workspace, attempt, source.layout)
            if stored_layout is not None:
                context.source.check_fits(store, stored_layout, source.layout)
            scorer, calibration = calibrated()
        if job.conformal.adapt and calibration is not None:
            attempt.calibration_id = adapted_id(str(attempt.calibration_id), attempt.partition_id, calibration)
        attempt.discard = scorer.discard
        profile = None if calibration_rows is None else calibration_rows.profile(model, source.layout.key)
        with context.source.open() as source:
            plan = ScoringPlan(attempt, scorer, source, profile, store, workspace, progress)
            scored, parts = executor.score(context.db, plan)
    attempt.rows_read = scored.rows_read
    attempt.rows_rejected = scored.rows_rejected
    attempt.rows_scored = scored.rows_read - scored.rows_rejected
    attempt.rows_resumed = scored.rows_resumed
    attempt.input_fingerprint = scored.fingerprint
    attempt.input_features = source.columns.features
    attempt.trees = scored.trees
    attempt.versions = {**attempt.versions, **scored.versions}
    if job.source.key and not scored.key_is_unique:
        executor.check_key(context.db, parts, source.table.name)

    # The columns of [members] are answers and not features, and their drift is watched as such.
    drift = feature_drift(profile.bins, scored.feature_counts) if profile and job.members is None else []
    facts = RunFacts(attempt, source.layout.key, model.classes, calibration, volumes, drift)
    diagnoser = Diagnoser(job, context.db, executor, labels, store.part_format)
    diagnosis = diagnoser.diagnose(facts, StagedRows(context.db, parts))
    attempt.rows_automated = diagnosis.rows_automated
    return Publication(
        attempt=attempt,
        layout=source.layout,
        parts=parts,
        classes=pa.table({"position": np.arange(1, len(model.classes) + 1), "class": model.classes.array}),
        distributions=store.part_format.distributions(model),
        calibration=calibration,
        feature_drift=drift,
        diagnosis=diagnosis,
        review=AlertReview(job.alerts),
        chunk_rows=default_chunk_rows(model),
    )

"""`run_job`: unless nothing has changed, calibrate if need be, score, check, and publish."""

import logging
import os
import time
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from functools import partial
from importlib.metadata import version
from pathlib import Path
from typing import Literal

import numpy as np
import pyarrow as pa

from batchcredal.errors import DataError, TryLaterError, UsageError
from batchcredal.scorer.inference import default_chunk_rows
from batchcredal.scorer.results import distribution_columns
from batchcredal.stopping import stop_requested
from batchcredal.warehouse.engine import Connection, Relation
from batchcredal.warehouse.fingerprints import FileStamp, short_hash
from batchcredal.warehouse.keys import check_key
from batchcredal.warehouse.layout import check_names
from batchcredal.warehouse.ledger import Alert, Attempt, StoredCalibration
from batchcredal.warehouse.locks import this_process
from batchcredal.warehouse.sources import stamp_files
from batchcredal.warehouse.staging import Stage
from batchcredal.warehouse.store import Publication
from batchcredal.warehouse.workspace import Workspace
from batchcredal.workflows.attempts import begin, recording_failure, skip
from batchcredal.workflows.baseline import calibration_baseline, calibration_signatures
from batchcredal.workflows.calibrate import identify_calibration, job_scorer
from batchcredal.workflows.context import JobContext, JobFile
from batchcredal.workflows.diagnose import RunFacts, diagnose
from batchcredal.workflows.evaluate import evaluate_runs
from batchcredal.workflows.labels import labels_have_arrived
from batchcredal.workflows.parts import PartWriter
from batchcredal.workflows.score import Progress, score_source
from batchcredal.workflows.source import model_features, open_source

log = logging.getLogger(__name__)

# A partition is scored when anything has changed, only when its input has, or whatever the case.
When = Literal["changed", "input_changed", "always"]

_VERSIONS = {name: version(name) for name in ("batchcredal", "duckdb", "numpy", "onnxruntime", "pyarrow")}


@dataclass(frozen=True)
class RunResult:
    """The partition's current run. Where `skipped`, it is an earlier one. `alerts` are those that fired just now."""

    run_id: int
    partition_id: str
    model_id: str
    calibration_id: str | None
    rows_scored: int
    rows_rejected: int
    discard: float
    database: Path | None
    directory: Path | None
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
    return run_partition(JobFile(path), partition, "always" if force else "changed", progress)


def run_partition(file: JobFile, partition: str | None, when: When, progress: Progress | None) -> RunResult:
    started, job = time.perf_counter(), file.job
    check_partition(partition)
    check_names(job.source.key, job.source.kept, job.source.segments)
    attempt = Attempt(partition or "", file.model.model_id, job.recorded(), _VERSIONS, this_process())
    with file.claimed(attempt.partition_id) as (context, workspace):
        with recording_failure(context, workspace, attempt):
            run, alerts = _run(context, workspace, attempt, when, progress)
        workspace.drop_checkpoint()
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
        directory=file.folder / job.output.directory if job.output.directory else None,
        schema=job.output.schema_name,
        seconds=time.perf_counter() - started,
        skipped=run is not attempt,
        alerts=alerts,
    )


def check_partition(partition: object) -> None:
    if partition is not None and not (isinstance(partition, str) and partition and partition.isprintable()):
        raise UsageError(f'The partition is {partition!r}, but must be text such as "2027-01-31", or None.')


def _run(
    context: JobContext, workspace: Workspace, attempt: Attempt, when: When, progress: Progress | None
) -> tuple[Attempt, list[Alert]]:
    """One DuckDB file is open at a time, since the store may be the source's own."""
    stamp = stamp_files(context.job.source, context.folder, context.partition)
    attempt.calibration_id = identify_calibration(context)
    attempt.recipe_id = _recipe_id(context, attempt)
    with context.store.ledger() as ledger:
        earlier = ledger and ledger.latest_finished(attempt.partition_id).get(attempt.partition_id)
        unfinished, stored = (ledger.unfinished(), ledger.calibration(attempt.calibration_id)) if ledger else ([], None)
    if earlier and _still_stands(context, earlier, attempt, stamp, when):
        skip(context, workspace, attempt, unfinished)
        evaluated = evaluate_runs(context, [] if earlier.pruned_at else [earlier])
        return earlier, [alert for partition in evaluated for alert in partition.alerts]
    publication = _prepare(context, workspace, attempt, stored, progress)
    if changed := stamp.changed_file():
        raise TryLaterError(f"{changed} changed while it was read. Run again once it is written.")
    attempt.input_stamp = stamp.value
    context.store.publish(publication)
    return attempt, publication.diagnosis.alerts


def _recipe_id(context: JobContext, attempt: Attempt) -> str:
    """Of everything but the input that decides which rows are published."""
    job = context.job
    source = job.source.model_dump(exclude={"keep", "segments", "partition_query"}), sorted(job.source.kept)
    settings = (source, job.credal, job.conformal, job.checks, job.output.vertices)
    return short_hash(attempt.model_id, attempt.calibration_id, settings, _VERSIONS["batchcredal"])


def _still_stands(context: JobContext, earlier: Attempt, attempt: Attempt, stamp: FileStamp, when: When) -> bool:
    if when == "always" or (when == "changed" and (earlier.recipe_id != attempt.recipe_id or earlier.pruned_at)):
        return False
    if stamp.proves(earlier.input_stamp):
        return True
    try:
        with open_source(context, as_read_by=earlier) as source:
            is_as_long = source.table.row_count in (None, earlier.rows_read)
            if not is_as_long or source.fingerprint() != earlier.input_fingerprint:
                return False
    except DataError:  # it has lost a column, or worse, which scoring it will report
        if stop_requested.is_set():
            raise
        return False
    if when == "input_changed" and stamp.value is not None:  # or a touched partition would be read every night
        with context.store.writing() as store:
            store.ledger.restamp(earlier.run_id, stamp.value)
    return True


def _prepare(
    context: JobContext,
    workspace: Workspace,
    attempt: Attempt,
    calibration: StoredCalibration | None,
    progress: Progress | None,
) -> Publication:
    """Everything but the write."""
    job, model, store = context.job, context.model, context.store
    if job.labels is not None and not labels_have_arrived(context):
        log.info("There are no labels yet. Once they arrive, `batchcredal evaluate` measures coverage.")
    with open_source(context) as source:
        layout = source.layout
        model.expect(source.table.row_count)
    volumes = begin(context, workspace, attempt, layout)

    scorer, signatures = job_scorer(context, calibration), None
    attempt.discard = scorer.discard
    if job.calibration is not None and scorer.calibration is not None:
        signatures = calibration_signatures(context, job.calibration, layout.key)
        calibration = calibration or StoredCalibration(
            scorer.calibration.thresholds,
            scorer.calibration.tuning,
            calibration_baseline(context, job.calibration, scorer),
        )
    stage = Stage(workspace.parts, is_final=store.holds_parts)
    with open_source(context) as source:
        writer = PartWriter(scorer, source, stage, attempt.partition_id, job.output.vertices, signatures)
        scored = score_source(context, writer, str(attempt.recipe_id), progress)
    attempt.rows_read, attempt.rows_rejected = scored.rows_read, scored.rows_rejected
    attempt.rows_scored, attempt.rows_resumed = scored.rows_read - scored.rows_rejected, scored.rows_resumed
    attempt.input_fingerprint, attempt.input_features = scored.fingerprint, model_features(context)
    attempt.trees = None if model.ensemble.trees is None else model.ensemble.trees.in_use
    if job.source.key and not scored.key_is_unique:
        with context.engine.connect() as connection:
            check_key(connection, stage.keys(connection, job.source.key), job.source.key, source.table.name)

    facts = RunFacts(attempt, source.layout.key, model.classes, calibration, volumes)
    leaves = None if stage.is_final else model.ensemble.distributions
    return Publication(
        attempt=attempt,
        layout=source.layout,
        stage=stage,
        classes=pa.table({"position": np.arange(1, len(model.classes) + 1), "class": model.classes.array}),
        distributions=leaves and distribution_columns(leaves.ticks),
        calibration=calibration,
        diagnosis=diagnose(context, facts, partial(_staged_rows, context, stage), stage),
        chunk_rows=default_chunk_rows(model),
    )


@contextmanager
def _staged_rows(context: JobContext, stage: Stage) -> Iterator[tuple[Connection, Relation | None, Relation | None]]:
    with context.engine.connect() as connection:
        yield connection, stage.rows(connection, "predictions"), stage.rows(connection, "calibration_rows")

"""`run_job`: calibrate if need be, score, check, and publish."""

import logging
import os
import time
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from importlib.metadata import version
from pathlib import Path

import numpy as np
import pyarrow as pa

from batchcredal.errors import DataError, TryLaterError, UsageError
from batchcredal.job.loading import load_job
from batchcredal.scorer.inference import default_chunk_rows
from batchcredal.scorer.results import distribution_columns
from batchcredal.warehouse.engine import start_engine
from batchcredal.warehouse.keys import check_key
from batchcredal.warehouse.layout import check_names
from batchcredal.warehouse.sources import open_table
from batchcredal.warehouse.staging import Stage, staging_beside
from batchcredal.warehouse.store import Attempt, Publication, utc_now
from batchcredal.workflows.calibrate import job_scorer
from batchcredal.workflows.context import JobContext
from batchcredal.workflows.evaluate import labels_have_arrived, measure_coverage
from batchcredal.workflows.score import BoundSource, Progress, score_source

log = logging.getLogger(__name__)

_RECORDED_VERSIONS = ("batchcredal", "duckdb", "numpy", "onnxruntime", "pyarrow")


@dataclass(frozen=True)
class RunResult:
    """What a finished run published."""

    run_id: int
    partition_id: str
    model_id: str
    calibration_id: str | None
    rows_scored: int
    rows_rejected: int
    discard: float
    database: Path
    schema: str
    seconds: float


def run_job(
    path: str | os.PathLike[str], partition: str | None = None, *, progress: Progress | None = None
) -> RunResult:
    """Run a job file. The results appear all at once, or an error is raised and earlier results stay.

    `progress` is called after each chunk with the rows scored so far, and the total or None.
    """
    started = time.perf_counter()
    if partition is not None and not (isinstance(partition, str) and partition):
        raise UsageError(f'The partition is {partition!r}, but must be text such as "2027-01-31", or None.')
    job, folder = load_job(path)
    check_names(job.source.key, job.source.keep)
    with staging_beside(folder / job.output.database) as stage, start_engine(job.runtime, stage.folder) as engine:
        context = JobContext(job, folder, engine, partition)
        attempt = Attempt(
            partition_id=partition or "",
            started_at=utc_now(),
            model_id=context.model.model_id,
            settings=job.model_dump(mode="json", by_alias=True, exclude_none=True),
            versions={package: version(package) for package in _RECORDED_VERSIONS},
        )
        with _recording_refusal(context, attempt):
            publication = _prepare(context, attempt, stage, progress)
            run_id = context.store.publish(publication)
    assert attempt.rows_scored is not None and attempt.discard is not None
    return RunResult(
        run_id=run_id,
        partition_id=attempt.partition_id,
        model_id=attempt.model_id,
        calibration_id=attempt.calibration_id,
        rows_scored=attempt.rows_scored,
        rows_rejected=attempt.rows_rejected or 0,
        discard=attempt.discard,
        database=context.store.file,
        schema=context.job.output.schema_name,
        seconds=time.perf_counter() - started,
    )


def _prepare(context: JobContext, attempt: Attempt, stage: Stage, progress: Progress | None) -> Publication:
    """Everything but the write. One file is open at a time, since the store may be the source's own."""
    job, model = context.job, context.model
    stored_layout = context.store.layout()
    with_labels = labels_have_arrived(context)
    scorer, attempt.calibration_id = job_scorer(context, reuse_stored=True)
    attempt.discard = scorer.discard
    with open_table(job.source, context.folder, context.engine, context.partition) as table:
        attempt.input_fingerprint = table.fingerprint
        source = BoundSource.bind(context, table)
        if stored_layout is not None:
            stored_layout.extended_to(source.layout, context.store.name)
        count = score_source(context, source, scorer, stage, progress)
        attempt.rows_read, attempt.rows_rejected = count.read, count.rejected
    if job.source.key:
        with context.engine.connect() as connection:
            check_key(connection, stage.keys(connection, job.source.key), job.source.key, table.name)
    coverage = measure_coverage(context, stage, source.layout.key, scorer.method.credits, with_labels)
    attempt.status, attempt.rows_scored = "finished", count.read - count.rejected
    leaves = model.ensemble.distributions
    return Publication(
        chunk_rows=default_chunk_rows(model),
        attempt=attempt,
        layout=source.layout,
        stage=stage,
        classes=pa.table({"position": np.arange(1, len(model.classes) + 1), "class": model.classes.array}),
        distributions=leaves and distribution_columns(leaves.ticks),
        thresholds=scorer.calibration and scorer.calibration.thresholds,
        tuning=scorer.calibration and scorer.calibration.tuning,
        coverage=coverage,
    )


@contextmanager
def _recording_refusal(context: JobContext, attempt: Attempt) -> Iterator[None]:
    try:
        yield
    except DataError as refusal:
        attempt.status, attempt.message, attempt.rows_scored = "refused", str(refusal), None
        try:
            context.store.record_refusal(attempt)
        except TryLaterError as error:  # the refusal matters more
            log.warning("The refusal is not recorded in runs. %s", error)
        raise

"""The work of a run: from the record of its attempt to everything that it will publish."""

import logging
from collections.abc import Iterator
from contextlib import contextmanager
from functools import partial

import numpy as np
import pyarrow as pa

from batchcredal.db.instance import Connection, Relation
from batchcredal.scorer.inference import default_chunk_rows
from batchcredal.scorer.output_columns import distribution_columns
from batchcredal.sources.keys import check_key
from batchcredal.steps.baseline import calibration_baseline, calibration_signatures
from batchcredal.steps.bind_source import open_source
from batchcredal.steps.calibration import job_scorer
from batchcredal.steps.context import JobContext
from batchcredal.steps.diagnose import RunFacts, RunRows, diagnose
from batchcredal.steps.label_changes import labels_have_arrived
from batchcredal.steps.record_attempt import begin
from batchcredal.steps.score_stream import Progress, score_source
from batchcredal.steps.write_parts import PartWriter
from batchcredal.store.base import Publication
from batchcredal.store.records import Attempt, StoredCalibration
from batchcredal.store.staging import Parts, Stage
from batchcredal.store.workspace import Workspace

log = logging.getLogger(__name__)


def prepare(
    context: JobContext,
    workspace: Workspace,
    attempt: Attempt,
    calibration: StoredCalibration | None,
    progress: Progress | None,
) -> Publication:
    job, model, store = context.job, context.model, context.store
    if job.labels is not None and not labels_have_arrived(context):
        log.info("There are no labels yet. Once they arrive, `batchcredal evaluate` measures coverage.")
    with open_source(context) as source:
        layout = source.layout
        if not context.is_spread(source.table, "source"):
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
    with open_source(context) as source:
        if context.is_spread(source.table, "source"):
            from batchcredal.executors.spark.score import score_on_spark

            attempt.versions = attempt.versions | {"spark": context.file.spark.session.version}
            scored, parts = score_on_spark(context, scorer, source, signatures, attempt, workspace, progress)
        else:
            stage = Stage(workspace.parts, is_final=store.holds_parts)
            writer = PartWriter(scorer, source, stage, attempt.partition_id, job.output.vertices, signatures)
            scored, parts = score_source(context, writer, stage, str(attempt.recipe_id), progress), stage.parts()
    attempt.rows_read, attempt.rows_rejected = scored.rows_read, scored.rows_rejected
    attempt.rows_scored, attempt.rows_resumed = scored.rows_read - scored.rows_rejected, scored.rows_resumed
    attempt.input_fingerprint, attempt.input_features = scored.fingerprint, context.features
    attempt.trees = scored.trees
    if job.source.key and not scored.key_is_unique:
        _check_key(context, parts, source.table.name)

    facts = RunFacts(attempt, source.layout.key, model.classes, calibration, volumes)
    diagnostics = Stage(context.engine.scratch / "coverage", is_final=store.holds_parts)
    leaves = None if store.holds_parts else model.ensemble.distributions
    return Publication(
        attempt=attempt,
        layout=source.layout,
        parts=parts,
        classes=pa.table({"position": np.arange(1, len(model.classes) + 1), "class": model.classes.array}),
        distributions=leaves and distribution_columns(leaves.ticks),
        calibration=calibration,
        diagnosis=diagnose(context, facts, RunRows(partial(_staged_rows, context, parts), lambda: parts), diagnostics),
        chunk_rows=default_chunk_rows(model),
    )


def _check_key(context: JobContext, parts: Parts, where: str) -> None:
    if context.file.is_on_spark:
        from batchcredal.executors.spark.key_check import check_key_on_spark

        check_key_on_spark(context, parts, where)
    else:
        with context.engine.connect() as connection:
            check_key(connection, parts.keys(connection, context.job.source.key), context.job.source.key, where)


@contextmanager
def _staged_rows(context: JobContext, parts: Parts) -> Iterator[tuple[Connection, Relation | None, Relation | None]]:
    with context.engine.connect() as connection:
        yield connection, parts.rows(connection, "predictions"), parts.rows(connection, "calibration_rows")

"""A job's calibration: the stored one if nothing that it depends on has changed, or else a new one."""

import logging
from collections.abc import Iterator
from contextlib import closing, contextmanager
from importlib.metadata import version

from batchcredal.errors import UsageError
from batchcredal.job.settings import CalibrationRows
from batchcredal.model.manifest import checksum
from batchcredal.scorer.calibration import Calibration, Calibrator
from batchcredal.scorer.scoring import ChunkScorer
from batchcredal.warehouse.sources import InputMissingError, SourceTable, open_table
from batchcredal.workflows.context import JobContext
from batchcredal.workflows.parallel import chunk_rows, map_in_order

log = logging.getLogger(__name__)


def job_scorer(context: JobContext, *, reuse_stored: bool) -> tuple[ChunkScorer, str | None]:
    """The scorer, and its `calibration_id`."""
    job, calibration, calibration_id = context.job, None, None
    if job.calibration is not None:
        calibration_id = _identify(context, job.calibration)
        stored = context.store.find_calibration(calibration_id) if reuse_stored else None
        calibration = Calibration(*stored) if stored else _calibrate(context, job.calibration)
        calibration.warn_of_shortfalls()
    return ChunkScorer(context.model, job.credal, job.conformal, calibration), calibration_id


def _identify(context: JobContext, rows: CalibrationRows) -> str:
    job, model_id = context.job, context.model.manifest.model_id
    with _open(context, rows) as table:
        columns = [
            *context.find_features(table).values(),
            *table.find([rows.label], "[calibration]").values(),
        ]
        inputs = (model_id, job.credal, job.conformal, table.content_hash(columns), version("batchcredal"))
    return checksum(repr(inputs).encode())[:16]


def _calibrate(context: JobContext, rows: CalibrationRows) -> Calibration:
    job, model = context.job, context.model
    with _open(context, rows) as table:
        log.info("Calibrating on %s.", table.name)
        calibrator = Calibrator(model, job.credal, job.conformal, table.name, rows.label)
        label, size = (
            table.find([rows.label], "[calibration]"),
            chunk_rows(model, job.runtime, table.row_count),
        )
        with closing(table.chunks(context.find_features(table), label, size)) as chunks:
            return calibrator.conclude(
                map_in_order(
                    lambda chunk: calibrator.observe(chunk.features, chunk.carried[0], chunk.first_row),
                    chunks,
                    job.runtime.threads,
                )
            )


@contextmanager
def _open(context: JobContext, rows: CalibrationRows) -> Iterator[SourceTable]:
    try:
        with open_table(rows, context.folder, context.engine, context.partition) as table:
            yield table
    except InputMissingError as error:  # unlike the source, these rows are part of the job's set-up
        raise UsageError(f"There is no file at {error.path}. Correct the path under [calibration].") from error

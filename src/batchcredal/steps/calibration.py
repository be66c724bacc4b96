"""A job's calibration: the stored one if nothing that it depends on has changed, or else a new one."""

import logging
from collections.abc import Generator, Iterable, Iterator
from contextlib import closing, contextmanager
from importlib.metadata import version

from batchcredal.errors import UsageError
from batchcredal.hashing import short_hash
from batchcredal.job.settings import CalibrationRows
from batchcredal.model.directory import ONE_MEMBER
from batchcredal.scorer.calibration import Calibration, Calibrator
from batchcredal.scorer.scoring import ChunkScorer
from batchcredal.sources.column_uses import ColumnUses
from batchcredal.sources.open import InputMissingError, open_table
from batchcredal.sources.table import Chunk, Selection, SourceTable
from batchcredal.steps.context import JobContext
from batchcredal.steps.threads import chunk_rows, map_in_order
from batchcredal.store.records import StoredCalibration

log = logging.getLogger(__name__)


def job_scorer(context: JobContext, stored: StoredCalibration | None = None) -> ChunkScorer:
    job, calibration = context.job, None
    if context.model.member_count == 1:
        log.warning(ONE_MEMBER)
    if job.calibration is not None:
        calibration = Calibration(stored.thresholds, stored.tuning) if stored else _calibrate(context, job.calibration)
        calibration.warn_of_shortfalls(job.credal, job.conformal)
    return ChunkScorer(context.model, job.credal, job.conformal, calibration)


def identify_calibration(context: JobContext) -> str | None:
    """The `calibration_id`, from everything that a calibration depends on."""
    job, model_id = context.job, context.model.model_id
    if job.calibration is None:
        return None
    with open_calibration_rows(context, job.calibration) as table:
        rows = str(_labelled(context, table, job.calibration.label).fingerprint(is_ordered=False))
    return short_hash(model_id, job.credal, job.conformal, rows, version("batchcredal"))


def _calibrate(context: JobContext, rows: CalibrationRows) -> Calibration:
    job, model = context.job, context.model
    with open_calibration_rows(context, rows) as table:
        log.info("Calibrating on %s.", table.name)
        calibrator = Calibrator(model, job.credal, job.conformal, table.name, rows.label, job.checks.max_rejected)
        with closing(labelled_chunks(context, table, rows.label)) as chunks:
            return calibrate_on(calibrator, chunks, job.runtime.threads)


def calibrate_on(calibrator: Calibrator, chunks: Iterable[Chunk], threads: int) -> Calibration:
    observed = map_in_order(lambda chunk: calibrator.observe(chunk.features, chunk.carried[0]), chunks, threads)
    with closing(observed):
        return calibrator.conclude(observed)


def labelled_chunks(context: JobContext, table: SourceTable, label: str) -> Generator[Chunk]:
    """Each carries the label as its one column."""
    size = chunk_rows(context.model, context.job.runtime, table.row_count)
    return _labelled(context, table, label).chunks(size)


def _labelled(context: JobContext, table: SourceTable, label: str) -> Selection:
    return table.select(context.find_features(table), table.find([label], "[calibration]"), context.numeric_features)


@contextmanager
def open_calibration_rows(context: JobContext, rows: CalibrationRows) -> Iterator[SourceTable]:
    uses = ColumnUses(features=context.model.features, key=context.job.source.key)
    try:
        with open_table(rows, context.folder, context.engine, context.partition, uses) as table:
            yield table
    except InputMissingError as error:  # unlike the source, these rows are part of the job's set-up
        raise UsageError(f"There is no file at {error.path}. Correct the path under [calibration].") from error

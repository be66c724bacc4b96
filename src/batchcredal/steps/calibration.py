"""A job's calibration: the stored one if nothing that it depends on has changed, or else a new one."""

import logging
from collections.abc import Callable, Iterable, Iterator
from contextlib import closing
from pathlib import Path
from tempfile import SpooledTemporaryFile

import numpy as np

from batchcredal.db.instance import DuckDb
from batchcredal.decide.grid import Indices
from batchcredal.job.settings import Job
from batchcredal.model.directory import ONE_MEMBER, Model
from batchcredal.model.features import REJECT_SCHEMA
from batchcredal.monitoring.coverage import SliceCounts, baseline_counts, baseline_table
from batchcredal.monitoring.outcome_counts import class_names
from batchcredal.scorer.calibration import Calibration
from batchcredal.scorer.calibrator import Calibrator, Observed, Reviewed
from batchcredal.scorer.decisions import Decisions
from batchcredal.scorer.inference import Inference
from batchcredal.scorer.scoring import ChunkScorer
from batchcredal.scorer.shortfalls import log_unautomated_classes, warn_of_shortfalls
from batchcredal.sources.table import Chunk
from batchcredal.steps.calibration_rows import CalibrationCopy
from batchcredal.steps.threads import map_in_order
from batchcredal.store.records import StoredCalibration

log = logging.getLogger(__name__)

# Is given the decisions for a block of calibration rows, and their labels. Several threads may call it at once.
OnBlock = Callable[[Decisions, Indices], None]

_ANSWER_BYTES_IN_MEMORY = 2**25  # Beyond this, the answers that wait for the second pass go to a file.


def calibrate_on(
    calibrator: Calibrator,
    chunks: Iterable[Chunk],
    threads: int,
    scratch: Path | None = None,
    on_block: OnBlock = lambda block, labels: None,
) -> ChunkScorer:
    """Return a scorer that is calibrated on chunks that carry the label first.

    The members' answers are saved between the two passes, in `scratch` if they are many, so the model runs only once.
    """
    labels_by_chunk: list[Indices] = []

    def saved(observed: Iterable[Observed]) -> Iterator[Observed]:
        for own in observed:
            np.save(answers, own.inference.answers)
            labels_by_chunk.append(own.labels)
            yield own

    def review(chunk: tuple[np.ndarray, Indices]) -> list[Reviewed]:
        own_answers, labels = chunk
        inference = Inference(draft.model, np.arange(len(labels)), own_answers, REJECT_SCHEMA.empty_table())
        reviewed = []
        for block in draft.decide(inference):
            on_block(block, labels[block.rows])
            reviewed.append(Reviewed.of(block, labels[block.rows]))
        return reviewed

    with SpooledTemporaryFile(_ANSWER_BYTES_IN_MEMORY, dir=str(scratch) if scratch else None) as answers:
        first_pass = map_in_order(lambda chunk: calibrator.observe(chunk.features, chunk.carried[0]), chunks, threads)
        with closing(first_pass):
            draft = calibrator.draft(saved(first_pass))
        answers.seek(0)
        second_pass = map_in_order(review, ((np.load(answers), labels) for labels in labels_by_chunk), threads)
        with closing(second_pass):
            return calibrator.conclude(draft, [block for blocks in second_pass for block in blocks])


def job_scorer(
    job: Job,
    model: Model,
    rows: CalibrationCopy | None,
    stored: StoredCalibration | None = None,
    on_block: OnBlock = lambda block, labels: None,
) -> ChunkScorer:
    """A scorer with the `stored` calibration, or else with one that is fitted to `rows`."""
    if model.member_count == 1:
        log.warning(ONE_MEMBER)
    if job.calibration is None or rows is None:
        return ChunkScorer(model, job.credal, job.conformal, None)
    if stored is not None:
        calibration = Calibration(stored.thresholds, stored.tuning, stored.automation)
        scorer = ChunkScorer(model, job.credal, job.conformal, calibration)
    else:
        log.info("Calibrating on %s.", rows.name)
        label = job.calibration.label
        calibrator = Calibrator(
            model, job.credal, job.conformal, job.automation, rows.name, label, job.checks.max_rejected
        )
        scorer = calibrate_on(calibrator, rows.chunks(), job.runtime.threads, rows.file.parent, on_block)
    assert scorer.calibration is not None
    warn_of_shortfalls(scorer.calibration, job.credal, job.conformal)
    return scorer


def calibrate_for_run(
    job: Job, model: Model, rows: CalibrationCopy | None, stored: StoredCalibration | None, db: DuckDb
) -> tuple[ChunkScorer, StoredCalibration | None]:
    """Return a run's scorer, and its calibration as a store holds it, with the baseline for measuring drift."""
    counts: list[SliceCounts] = []
    scorer = job_scorer(job, model, rows, stored, lambda block, labels: counts.append(baseline_counts(block, labels)))
    if stored is not None or (fitted := scorer.calibration) is None:
        return scorer, stored
    log_unautomated_classes(fitted)
    with db.connect() as connection:
        baseline = baseline_table(sum(counts, SliceCounts()), class_names(connection, model.classes))
    return scorer, StoredCalibration(fitted.thresholds, fitted.tuning, baseline, fitted.automation)

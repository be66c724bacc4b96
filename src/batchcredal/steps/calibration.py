"""A job's calibration: the stored one if nothing that it depends on has changed, or else a new one."""

import logging
import threading
from collections.abc import Callable, Iterable, Iterator
from concurrent.futures import CancelledError, ThreadPoolExecutor
from contextlib import closing, contextmanager
from dataclasses import replace
from pathlib import Path
from tempfile import SpooledTemporaryFile

import numpy as np

from batchcredal.db.instance import DuckDb
from batchcredal.decide.grid import Indices
from batchcredal.job.settings import Job
from batchcredal.machine import return_free_memory
from batchcredal.model.directory import ONE_MEMBER, Model
from batchcredal.monitoring.coverage import SliceCounts, baseline_counts, baseline_table
from batchcredal.monitoring.outcome_counts import class_names
from batchcredal.scorer.calibration import Calibration
from batchcredal.scorer.calibrator import Calibrator, Observed, Reviewed
from batchcredal.scorer.decisions import Decisions
from batchcredal.scorer.inference import Inference
from batchcredal.scorer.scoring import ChunkScorer
from batchcredal.scorer.shortfalls import log_unautomated_classes, warn_of_shortfalls
from batchcredal.scorer.thresholds import History
from batchcredal.sources.table import Chunk
from batchcredal.steps.calibration_rows import CalibrationCopy
from batchcredal.store.records import StoredCalibration
from batchcredal.threads import map_in_order

log = logging.getLogger(__name__)

# Is given the decisions for a block of calibration rows, and their labels. Several threads may call it at once.
OnBlock = Callable[[Decisions, Indices], None]

_ANSWER_BYTES_IN_MEMORY = 2**25  # Beyond this, the answers that wait for the second pass go to a file.
_CHUNKS_BETWEEN_TRIMS = 4  # The calibration rows of most jobs are fewer chunks, and are spared the time.


def calibrate_on(
    calibrator: Calibrator,
    chunks: Iterable[Chunk],
    threads: int,
    scratch: Path | None = None,
    on_block: OnBlock = lambda block, labels: None,
    abandoned: threading.Event | None = None,
) -> ChunkScorer:
    """Return a scorer that is calibrated on chunks that carry the label first, and then any groups.

    The members' answers are saved between the two passes, in `scratch` if they are many, so the model runs only once.
    Once `abandoned` is set, the next chunk raises CancelledError.
    """
    waiting: list[tuple[Inference, Indices]] = []

    def while_wanted[Item](items: Iterable[Item]) -> Iterator[Item]:
        for number, item in enumerate(items, 1):
            if abandoned is not None and abandoned.is_set():
                raise CancelledError
            if number % _CHUNKS_BETWEEN_TRIMS == 0:
                return_free_memory()
            yield item

    def saved(observed: Iterable[Observed]) -> Iterator[Observed]:
        for own in observed:
            np.save(answers, own.inference.answers)
            # From here on, the rows are numbered as if none had been rejected.
            waiting.append(
                (replace(own.inference, accepted=np.arange(len(own.labels)), answers=np.empty(0)), own.labels)
            )
            yield own

    def review(chunk: tuple[Inference, Indices]) -> list[Reviewed]:
        inference, labels = chunk
        reviewed = []
        for block in draft.scorer.decide(inference):
            on_block(block, labels[block.rows])
            reviewed.append(calibrator.review(draft, block, labels[block.rows]))
        return reviewed

    with SpooledTemporaryFile(_ANSWER_BYTES_IN_MEMORY, dir=str(scratch) if scratch else None) as answers:
        first_pass = map_in_order(
            lambda chunk: calibrator.observe(chunk.features, chunk.carried), while_wanted(chunks), threads
        )
        with closing(first_pass):
            draft = calibrator.draft(saved(first_pass))
        answers.seek(0)
        restored = ((replace(inference, answers=np.load(answers)), labels) for inference, labels in waiting)
        with closing(map_in_order(review, while_wanted(restored), threads)) as second_pass:
            return calibrator.conclude(draft, [block for blocks in second_pass for block in blocks])


def job_scorer(
    job: Job,
    model: Model,
    rows: CalibrationCopy | None,
    known: StoredCalibration | History | None = None,
    on_block: OnBlock = lambda block, labels: None,
    abandoned: threading.Event | None = None,
) -> ChunkScorer:
    """Return a scorer with a stored calibration, or else with one that is fitted to `rows` and to any history."""
    if model.member_count == 1:
        log.warning(ONE_MEMBER)
    if job.calibration is None or rows is None:
        return ChunkScorer(model, job.credal, job.conformal, None)
    if isinstance(known, StoredCalibration):
        calibration = Calibration(known.thresholds, known.tuning, known.automation, known.p_values)
        scorer = ChunkScorer(model, job.credal, job.conformal, calibration)
    else:
        log.info("Calibrating on %s.", rows.name)
        label = job.calibration.label
        calibrator = Calibrator(
            model, job.credal, job.conformal, job.automation, rows.name, label, job.checks.max_rejected, known
        )
        scorer = calibrate_on(calibrator, rows.chunks(), job.runtime.threads, rows.file.parent, on_block, abandoned)
    assert scorer.calibration is not None
    warn_of_shortfalls(scorer.calibration, job.credal, job.conformal)
    return scorer


@contextmanager
def calibrating_for_run(
    job: Job, model: Model, rows: CalibrationCopy | None, known: StoredCalibration | History | None, db: DuckDb
) -> Iterator[Callable[[], tuple[ChunkScorer, StoredCalibration | None]]]:
    """Calibrate in the background, while the caller opens the store, which keeps only one core busy.

    The function that this yields waits for the run's scorer, and for its calibration as a store holds it.
    """
    counts: list[SliceCounts] = []
    abandoned = threading.Event()
    with ThreadPoolExecutor(1, thread_name_prefix="batchcredal") as background:
        try:
            scorer = background.submit(
                job_scorer, job, model, rows, known, lambda *block: counts.append(baseline_counts(*block)), abandoned
            )
            yield lambda: _with_stored_form(scorer.result(), known, counts, db)
        finally:
            abandoned.set()


def _with_stored_form(
    scorer: ChunkScorer, known: StoredCalibration | History | None, counts: list[SliceCounts], db: DuckDb
) -> tuple[ChunkScorer, StoredCalibration | None]:
    """`counts` are those of the calibration rows, which become the baseline for measuring drift."""
    if isinstance(known, StoredCalibration):
        return scorer, known
    if (fitted := scorer.calibration) is None:
        return scorer, None
    log_unautomated_classes(fitted)
    with db.connect() as connection:
        baseline = baseline_table(sum(counts, SliceCounts()), class_names(connection, scorer.model.classes))
    return scorer, StoredCalibration(fitted.thresholds, fitted.tuning, baseline, fitted.automation, fitted.p_values)

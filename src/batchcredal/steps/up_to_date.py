"""Whether a partition's current run still stands. Where that cannot be shown, it does not."""

from typing import Literal

from batchcredal.errors import DataError, stop_requested
from batchcredal.hashing import short_hash
from batchcredal.job.settings import Job
from batchcredal.sources.fingerprints import FileStamp, Fingerprint
from batchcredal.steps.bind_source import JobSource
from batchcredal.steps.executor import Executor
from batchcredal.store.base import Store
from batchcredal.store.records import Attempt

# A partition is scored when anything has changed, only when its input has, or whatever the case.
When = Literal["changed", "input_changed", "always"]


def recipe_id(job: Job, attempt: Attempt) -> str:
    """A hash of everything but the input that decides which rows are published."""
    rows_read = job.source.model_dump(exclude={"keep", "segments", "partition_query", "partition_format"})
    source = rows_read, sorted(job.source.kept)
    settings = (source, job.credal, job.conformal, job.checks, job.output.vertices)
    return short_hash(attempt.model_id, attempt.calibration_id, settings, attempt.versions["batchcredal"])


def is_up_to_date(
    source: JobSource,
    store: Store,
    executor: Executor,
    earlier: Attempt,
    attempt: Attempt,
    stamp: FileStamp,
    when: When,
) -> bool:
    """Whether the `earlier` run makes `attempt` needless. The source is read only where its stamp proves nothing."""
    if when == "always" or (when == "changed" and (earlier.recipe_id != attempt.recipe_id or earlier.pruned_at)):
        return False
    if stamp.proves(earlier.input_stamp):
        return True
    try:
        with source.open(as_read_by=earlier) as bound:
            if bound.table.row_count not in (None, earlier.rows_read):
                return False
            executor.check_can_read(bound.table, "source")
            pieces = executor.map_pieces(bound.table, bound.columns.fingerprint)
            if str(Fingerprint.joined(pieces)) != earlier.input_fingerprint:
                return False
    except DataError:  # it has lost a column, or worse, which scoring it will report
        if stop_requested.is_set():
            raise
        return False
    if when == "input_changed" and stamp.value is not None:  # or a touched partition would be read every night
        with store.writing() as opened:
            opened.ledger.restamp(earlier.run_id, stamp.value)
    return True

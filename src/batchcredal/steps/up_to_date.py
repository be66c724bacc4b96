"""Deciding whether a partition's current run is up to date. If that cannot be proved, the partition is scored again."""

from typing import Literal

from batchcredal.errors import DataError, stop_requested
from batchcredal.hashing import short_hash
from batchcredal.job.settings import Job
from batchcredal.sources.fingerprints import Fingerprint, Stamp
from batchcredal.steps.bind_source import JobSource
from batchcredal.steps.executor import Executor
from batchcredal.store.base import Store
from batchcredal.store.records import Attempt

# When a partition is scored again: if its input or its recipe has changed, only if its input has, or always.
When = Literal["changed", "input_changed", "always"]


def recipe_id(job: Job, attempt: Attempt) -> str:
    """A hash of everything but the input that decides which rows are published."""
    # The newer settings count only where they are set, so that a job without them keeps the recipe that it had.
    unset = {name for name in ("iceberg", "partition_column") if getattr(job.source, name) is None}
    rows_read = job.source.model_dump(exclude={"keep", "segments", "partition_query", "partition_format", *unset})
    source = rows_read, sorted(job.source.kept)
    settings = (source, job.credal, job.conformal, job.automation, job.checks, job.output.vertices)
    return short_hash(attempt.model_id, attempt.calibration_id, settings, attempt.versions["batchcredal"])


def is_up_to_date(
    source: JobSource, store: Store, executor: Executor, earlier: Attempt, attempt: Attempt, stamp: Stamp, when: When
) -> bool:
    """Whether the `earlier` run makes `attempt` needless.

    The source's rows are read and hashed only if its stamp does not prove that they are unchanged.
    """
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
    except DataError:  # the source may have lost a column, for example, and scoring it will report the fault
        if stop_requested.is_set():
            raise
        return False
    # Save the new stamp, or a partition whose files were only touched would be read again every night.
    if when == "input_changed" and stamp.value is not None:
        with store.writing() as opened:
            opened.ledger.restamp(earlier.run_id, stamp.value)
    return True

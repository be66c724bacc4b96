"""Recording attempts in `runs`: when one begins, when it fails, and when a later one finds that it died."""

import logging
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from dataclasses import replace

from batchcredal.deliver.news import crash_text
from batchcredal.errors import BatchcredalError, DataError, explained, stop_requested
from batchcredal.store.base import OpenStore, Store
from batchcredal.store.ledger import RECENT_RUNS
from batchcredal.store.records import Attempt, Ending, utc_now
from batchcredal.store.schema.layout import Layout
from batchcredal.store.workspace import Workspace

log = logging.getLogger(__name__)

# The seconds that a failed or stopped attempt waits for the store's lock. It should exit promptly, and the next attempt
# can record how it ended.
_ENDING_LOCK_WAIT = 1


def begin(store: Store, workspace: Workspace, attempt: Attempt, layout: Layout) -> tuple[list[int], Layout | None]:
    """Record an attempt as running, and set its `run_id`.

    Return the row counts of the recent runs before it, and the store's layout, or None if there were no earlier runs.
    """
    with store.writing(layout) as opened:
        _mark_dead(opened, workspace)
        run_id = opened.ledger.add(attempt)
        volumes = opened.ledger.recent_volumes(run_id, RECENT_RUNS)
        stored = opened.schema.layout if opened.schema.is_bound else None
    # The id is set only after the commit, since the number from a failed commit may go to another attempt.
    attempt.run_id = run_id
    workspace.forget_ending()
    return volumes, stored


def skip(store: Store, workspace: Workspace, attempt: Attempt, unfinished: Sequence[Attempt]) -> None:
    """Finish an attempt that found its partition up to date.

    The store is written only to mark attempts whose process has died, or to show that the partition is no longer
    failing.
    """
    follows_failure = any(other.partition_id == attempt.partition_id for other in unfinished)
    if follows_failure or any(workspace.area.ending_if_dead(other, workspace) for other in unfinished):
        with store.writing() as opened:
            _mark_dead(opened, workspace)
            if follows_failure:
                opened.ledger.add(replace(attempt, status="skipped", finished_at=utc_now()))
    workspace.forget_ending()


@contextmanager
def recording_failure(store: Store, workspace: Workspace, attempt: Attempt, guess: Layout) -> Iterator[None]:
    """Record in the store any failure of the enclosed work. If there is no store yet, it gets the layout `guess`.

    Before `begin` is called, only a refusal of the data is recorded, so a scheduler that retries until its input
    arrives adds no attempts.
    """
    try:
        yield
    except BaseException as error:
        ending = _ending(error)
        if attempt.run_id or ending.status == "refused":
            attempt.status, attempt.message = ending
            attempt.rows_scored, attempt.finished_at = None, utc_now()
            _record_end(store, workspace, attempt, ending, guess)
        raise


def _record_end(store: Store, workspace: Workspace, attempt: Attempt, ending: Ending, guess: Layout) -> None:
    """Record how an attempt failed. If the store cannot be written, leave a note for the next attempt to record."""
    run_id = attempt.run_id
    store.wait_for_locks_at_most(_ENDING_LOCK_WAIT)
    workspace.free_space()
    try:
        with store.writing(guess) as opened:
            if run_id:
                opened.ledger.end(attempt)
            else:
                _mark_dead(opened, workspace)
                opened.ledger.add(attempt)
    except (BatchcredalError, OSError) as error:  # this must not hide the error that ended the attempt
        if run_id:
            workspace.note_ending(run_id, ending)
        else:
            log.warning("The refusal is not recorded in runs. %s", error)


def _ending(error: BaseException) -> Ending:
    if stop_requested.is_set() or isinstance(error, KeyboardInterrupt | SystemExit):
        return Ending("stopped", "Stopped by a signal.")
    if isinstance(error, DataError):
        return Ending("refused", str(error))
    error = explained(error) if isinstance(error, OSError) else error
    return Ending("failed", str(error) if isinstance(error, BatchcredalError) else repr(error))


def _mark_dead(store: OpenStore, own: Workspace) -> None:
    """Record the end of each attempt that the ledger shows as running, but whose process is gone."""
    for attempt in store.ledger.running():
        if ending := own.area.ending_if_dead(attempt, own):
            attempt.status, attempt.message = ending
            log.warning("Run %d (%s) never finished. %s", attempt.run_id, attempt.process, attempt.message)
            store.ledger.end(attempt)
            if ending.status == "crashed" and store.webhook_outbox is not None:  # It could not tell of its own end.
                store.webhook_outbox.post_failure(crash_text(attempt))

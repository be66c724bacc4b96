"""Recording every attempt: before its work, at its end, and after its death."""

import logging
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from dataclasses import replace

from batchcredal.errors import BatchcredalError, DataError, explained, stop_requested
from batchcredal.steps.bind_source import check_store_takes, guessed_layout
from batchcredal.steps.context import JobContext
from batchcredal.store.ledger import RECENT_RUNS, Ledger
from batchcredal.store.records import Attempt, Ending, utc_now
from batchcredal.store.schema.layout import Layout
from batchcredal.store.workspace import Workspace

log = logging.getLogger(__name__)

# A run that has failed or was stopped should not linger. The next one can record its end.
_ENDING_LOCK_WAIT = 1


def begin(context: JobContext, workspace: Workspace, attempt: Attempt, layout: Layout) -> list[int]:
    """Refuses a layout that the store cannot take. Returns the sizes of the runs before this one."""
    with context.store.writing(layout) as store:
        _mark_dead(store.ledger, workspace)
        run_id = store.ledger.add(attempt)
        volumes = store.ledger.recent_volumes(run_id, RECENT_RUNS)
        stored = store.schema.layout if store.schema.is_bound else None
    attempt.run_id = run_id  # only now: after a failed commit, it may go to another attempt
    workspace.forget_ending()
    if stored is not None:
        check_store_takes(context, stored, layout)
    return volumes


def skip(context: JobContext, workspace: Workspace, attempt: Attempt, unfinished: Sequence[Attempt]) -> None:
    """A run with nothing to do writes only to mark the dead, or to show that its partition is no longer failing."""
    follows_failure = any(other.partition_id == attempt.partition_id for other in unfinished)
    if follows_failure or any(other.status == "running" and _is_dead(other, workspace) for other in unfinished):
        with context.store.writing() as store:
            _mark_dead(store.ledger, workspace)
            if follows_failure:
                store.ledger.add(replace(attempt, status="skipped", finished_at=utc_now()))
    workspace.forget_ending()


@contextmanager
def recording_failure(context: JobContext, workspace: Workspace, attempt: Attempt) -> Iterator[None]:
    """Before `begin`, only refused data is an attempt: a scheduler that waits for its input is not."""
    try:
        yield
    except BaseException as error:
        ending = _ending(error)
        if attempt.run_id or ending.status == "refused":
            attempt.status, attempt.message = ending
            attempt.rows_scored, attempt.finished_at = None, utc_now()
            _record_end(context, workspace, attempt, ending)
        raise


def _record_end(context: JobContext, workspace: Workspace, attempt: Attempt, ending: Ending) -> None:
    run_id, context.engine.lock_wait = attempt.run_id, min(context.engine.lock_wait, _ENDING_LOCK_WAIT)
    workspace.free_space()
    try:
        with context.store.writing(guessed_layout(context)) as store:
            if run_id:
                store.ledger.end(attempt)
            else:
                _mark_dead(store.ledger, workspace)
                store.ledger.add(attempt)
    except (BatchcredalError, OSError) as error:  # the first error matters more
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


def _is_dead(attempt: Attempt, own: Workspace) -> bool:
    """A live attempt holds its partition's lock. The caller holds that of `own`."""
    theirs = own.area.of(attempt.partition_id)
    return theirs.folder == own.folder or not theirs.lock.is_held()


def _mark_dead(ledger: Ledger, own: Workspace) -> None:
    for attempt in ledger.running():
        if _is_dead(attempt, own):
            attempt.status, attempt.message = own.area.of(attempt.partition_id).ending_of(attempt.run_id)
            log.warning("Run %d (%s) never finished. %s", attempt.run_id, attempt.process, attempt.message)
            ledger.end(attempt)

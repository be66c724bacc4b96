"""What follows a command that writes the store: delivering to the targets, and telling the webhook."""

import logging
import os
import time
from collections.abc import Iterator, Sequence
from contextlib import contextmanager

from batchcredal.db.instance import start_duckdb
from batchcredal.deliver import webhook
from batchcredal.deliver.catching_up import CatchUp, open_target, target_name
from batchcredal.deliver.news import alert_messages, failure_text
from batchcredal.errors import (
    BatchcredalError,
    TryLaterError,
    UndeliveredError,
    explained,
    listed,
    stop_requested,
    undelivered,
)
from batchcredal.job.addresses import Address
from batchcredal.job.loading import load_webhook
from batchcredal.steps.context import open_job
from batchcredal.steps.job_file import JobFile
from batchcredal.store.open import job_store, work_area

log = logging.getLogger(__name__)


@contextmanager
def notifying(path: str | os.PathLike[str], command: str, partitions: Sequence[str] = ()) -> Iterator[JobFile]:
    """Open a job for a command. Afterwards, tell its webhook of all that it has not heard, and of any failure."""
    file = failure = None
    try:
        file = JobFile(path)
        yield file
    except BaseException as error:
        failure = failure_text(f"`{command}`" + (f" of {listed(partitions)}" if partitions else ""), error)
        raise
    finally:
        try:
            if file is not None:
                _notify(file, failure)
            elif address := load_webhook(path):
                webhook.post(address, [f"The job in {path}: {failure}"])
        except (BatchcredalError, OSError) as error:  # A webhook never fails a run, or hides why it failed.
            log.warning("The webhook has not been told everything. %s", error)


@contextmanager
def delivering(file: JobFile) -> Iterator[None]:
    """Bring the job's targets up to date after a block.

    That is done even if the block fails, since it may have published some partitions, and has its attempt in `runs`.
    """
    try:
        yield
    except BatchcredalError, OSError:
        try:
            if not stop_requested.is_set():
                _deliver(file)
        except UndeliveredError as error:
            for name, failure in error.failures.items():
                log.warning("Delivery to %s failed too. %s", name, failure)
        except BatchcredalError, OSError:  # The store itself cannot be read, which the block's error says.
            pass
        raise
    _deliver(file)


def _deliver(file: JobFile) -> None:
    """Deliver to each target in turn, so that one which is down does not hold up the others."""
    job = file.job
    if not job.deliver:
        return
    with open_job(file) as context:
        if context.store.layout() is None:
            return
    workspace = work_area(job, file.folder).for_delivery()
    failures: dict[str, BatchcredalError] = {}
    for settings in job.deliver:
        name = target_name(settings, job, file.folder)
        started = time.perf_counter()
        try:
            with (
                workspace.claimed(job.runtime.lock_wait),
                start_duckdb(job.runtime, workspace.scratch) as db,
                open_target(settings, job, file.folder, db) as target,
            ):
                delivered = CatchUp(target, job_store(job, file.folder, db), db.scratch).run()
        except (BatchcredalError, OSError) as error:
            if stop_requested.is_set():
                raise
            failures[name] = explained(error) if isinstance(error, OSError) else error
            continue
        if delivered:
            what = "the results" if delivered == [""] else listed(delivered)
            log.info("Delivered %s to %s in %.1f s.", what, name, time.perf_counter() - started)
    if failures:
        raise undelivered(failures)


def _notify(file: JobFile, failure: str | None) -> None:
    """Post `failure`, and then what the store's outbox holds. Whatever cannot be posted is kept in the outbox."""
    address = file.job.notify.webhook
    if not isinstance(address, Address):
        return
    heading = f'The job "{file.job.name}":'
    if failure is not None:
        try:
            webhook.post(address, [f"{heading} {failure}"])  # This needs no store, which may be what has failed.
        except TryLaterError:
            work_area(file.job, file.folder)  # It refuses a place that is not the job's own.
            with open_job(file) as context:
                context.store.webhook_outbox.post_failure(failure)
            raise
    if stop_requested.is_set():
        return
    with open_job(file) as context:
        for note in context.store.webhook_outbox.failures():
            webhook.post(address, [f"{heading} {note.text}"])
            note.mark_reported()
        for notice in context.store.unreported(context.store.webhook_outbox):
            for lines in alert_messages(file.job.name, notice):
                webhook.post(address, lines)
            notice.mark_reported()

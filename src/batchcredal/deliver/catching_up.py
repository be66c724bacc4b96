"""Brings one target up to date with a store, a parcel at a time, and says how far behind a target is."""

import logging
import tempfile
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass, field
from datetime import datetime
from itertools import accumulate
from pathlib import Path

from batchcredal.db.instance import DuckDb
from batchcredal.db.postgres import connect
from batchcredal.deliver.delta import DeltaTarget
from batchcredal.deliver.packing import Packer
from batchcredal.deliver.postgres import PostgresTarget
from batchcredal.deliver.receipts import Backlog, Due, Receipts, backlog_of
from batchcredal.deliver.target import Target, TargetChangedError
from batchcredal.errors import BatchcredalError, DataError, TryLaterError, UsageError, explained, listed, stop_requested
from batchcredal.job.addresses import Address
from batchcredal.job.destinations import Deliver
from batchcredal.job.settings import Job
from batchcredal.storage.paths import path_of
from batchcredal.store.base import Store

log = logging.getLogger(__name__)

# A parcel holds whole partitions, and more than one only up to this many rows. That bounds the local disk that a long
# backlog needs, and the work that a kill loses.
_PARCEL_ROWS = 10**6
# Another writer, such as a compaction of a Delta table, may get in first this often before we give way.
_MOST_CONFLICTS = 5


@dataclass(frozen=True)
class TargetStatus:
    target: str
    error: str | None = None  # why the target could not be read, in which case nothing more is known
    behind: list[str] = field(default_factory=list)  # the partitions that it lacks or that have changed, oldest first
    overtaken: list[str] = field(default_factory=list)  # those of which it holds a later run than the store
    delivered_at: datetime | None = None
    # Of the run that it holds for the newest partition that it has, in whichever of its tables is furthest behind.
    newest_published_at: datetime | None = None


def target_name(settings: Deliver, job: Job, folder: Path) -> str:
    if settings.delta is not None:
        return str(path_of(settings.delta, folder))
    return f'schema "{settings.schema_name or job.name}" of {settings.database}'


@contextmanager
def open_target(settings: Deliver, job: Job, folder: Path, db: DuckDb) -> Iterator[Target]:
    name = target_name(settings, job, folder)
    try:
        if isinstance(settings.database, Address):
            with connect(settings.database) as connection:
                schema = settings.schema_name or job.name
                yield PostgresTarget(name, connection, schema, settings.delivered, job.name, job.runtime.lock_wait)
        else:
            place = path_of(str(settings.delta), folder)
            if place == path_of(job.output.path, folder):
                raise UsageError(f"{place} is both the [output] and a [[deliver]] target. Give each its own folder.")
            yield DeltaTarget(place, settings.delivered, job.name, db)
    except OSError as error:
        raise explained(error) from error


def target_status(settings: Deliver, job: Job, folder: Path, db: DuckDb, store: Store) -> TargetStatus:
    """Compare a target with the store, without writing to it. A target that cannot be read is no error."""
    try:
        with open_target(settings, job, folder, db) as target:
            held = target.receipts()
    except BatchcredalError as error:
        return TargetStatus(target_name(settings, job, folder), str(error))
    backlog = _backlog(store, target, held)
    with store.ledger() as ledger:
        current = [run.partition_id for run in ledger.current()] if ledger else []
    published = [_newest_published_at(held, table, current) for table in target.tables]
    return TargetStatus(
        target=target.name,
        behind=[due.state.partition_id for due in backlog.due],
        overtaken=backlog.overtaken,
        delivered_at=max((receipt.delivered_at for receipt in held.values()), default=None),
        newest_published_at=min(filter(None, published)) if all(published) else None,
    )


def _newest_published_at(held: Receipts, table: str, partition_ids: Sequence[str]) -> datetime | None:
    """Return when the run was published that a table holds for the newest of these partitions that it has."""
    receipts = (held.get((table, partition_id)) for partition_id in reversed(partition_ids))
    # A failed attempt has a receipt without a time.
    return next((own.published_at for own in receipts if own and own.published_at), None)


class CatchUp:
    """One delivery of all that a target lacks, oldest partition first. `scratch` is a folder for its parcels."""

    def __init__(self, target: Target, store: Store, scratch: Path) -> None:
        self._target = target
        self._store = store
        self._scratch = scratch
        self._delivered = list[str]()
        self._refusals: dict[str, DataError] = {}
        self._batch = list[str]()  # the partitions of the latest parcel
        self._is_one_at_a_time = False
        self._conflicts = 0

    def run(self) -> list[str]:
        """Deliver, and return the partitions that were delivered.

        A partition with values that the target cannot hold does not hold up the others. Its error is raised at the end.
        """
        name = self._target.name
        while True:
            held = self._target.receipts()
            backlog = _backlog(self._store, self._target, held)
            if self._left_of(backlog):
                self._try_parcel(held)
            if not self._left_of(backlog):
                break
        if backlog.overtaken:
            message = "%s keeps its rows of %s, which are later than this store's. To replace them, run with --force."
            log.warning(message, name, listed(backlog.overtaken))
        if self._refusals:
            raise DataError(f"{name} cannot take {listed(self._refusals)}. {next(iter(self._refusals.values()))}")
        return self._delivered

    def _left_of(self, backlog: Backlog) -> list[Due]:
        settled = {*self._delivered, *self._refusals}
        return [due for due in backlog.due if due.state.partition_id not in settled]

    def _try_parcel(self, held: Receipts) -> None:
        self._batch = []
        try:
            self._send_parcel(held)
            self._delivered += self._batch
        except TargetChangedError:
            self._conflicts += 1
            if self._conflicts == _MOST_CONFLICTS:
                raise TryLaterError(f"Another process keeps writing to {self._target.name}. Run again.") from None
        except DataError as error:
            if stop_requested.is_set() or not self._batch:
                raise
            if len(self._batch) == 1:
                self._refusals[self._batch[0]] = error
            self._is_one_at_a_time = True  # which shows the partitions at fault

    def _send_parcel(self, held: Receipts) -> None:
        target = self._target
        held_partitions = target.read("partitions") if "partitions" in target.tables else None
        with tempfile.TemporaryDirectory(dir=self._scratch) as folder:
            with self._store.reading(for_analysis=True) as store:
                # The backlog is found again, so that the receipts and the rows come from the same commit.
                left = self._left_of(backlog_of(store.ledger, target.tables, held))
                batch = left[: 1 if self._is_one_at_a_time else _partitions_in_a_parcel(left)]
                self._batch = [due.state.partition_id for due in batch]
                parcel = Packer(store, target, held, held_partitions).pack(batch, Path(folder))
            if batch:
                target.accept(parcel)


def _backlog(store: Store, target: Target, held: Receipts) -> Backlog:
    with store.ledger() as ledger:
        return backlog_of(ledger, target.tables, held) if ledger else Backlog()


def _partitions_in_a_parcel(backlog: Sequence[Due]) -> int:
    totals = accumulate(due.state.rows_read for due in backlog)
    return max(1, sum(total <= _PARCEL_ROWS for total in totals))

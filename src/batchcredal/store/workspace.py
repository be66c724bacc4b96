"""The locks and temporary files of a job's partitions.

For a local store they are on the store's own disk, because the system's temporary folder is often small.
"""

import json
import shutil
import time
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from dataclasses import dataclass
from pathlib import Path

from batchcredal.hashing import short_hash
from batchcredal.storage.locks import Lock
from batchcredal.storage.s3.leases import Lease
from batchcredal.storage.s3.path import S3Path
from batchcredal.store.records import Attempt, Ending
from batchcredal.store.staging import CHECKPOINT_FILE

_CHECKPOINT_LIFE = 7 * 24 * 3600  # a week in seconds, after which an unused checkpoint is removed
_CRASHED = Ending("crashed", "The process ended without a word: it was killed, or its disk or machine failed.")


@dataclass(frozen=True)
class WorkArea:
    """The local folder that holds a job's workspaces and locks.

    Other machines may share a store on S3, so for such a store each lock is also a lease in the S3 folder `leases`.
    """

    folder: Path
    leases: S3Path | None = None
    lease_seconds: float = 0

    def lock(self, file: Path, what: str = "") -> Lock:
        return (
            Lock(file, what) if self.leases is None else Lease(file, what, self.leases / file.name, self.lease_seconds)
        )

    def of(self, partition_id: str) -> Workspace:
        return Workspace(self, short_hash(partition_id), f'Partition "{partition_id}"' if partition_id else "The job")

    def for_upkeep(self) -> Workspace:
        """Returns the workspace for evaluating and pruning, which belong to no single partition."""
        return Workspace(self, short_hash(None), "Evaluating and pruning")

    def for_delivery(self) -> Workspace:
        return Workspace(self, short_hash(None, "delivery"), "Delivery")

    def ending_if_dead(self, attempt: Attempt, own: Workspace | None = None) -> Ending | None:
        """Returns how an attempt ended if the store shows it as running but its process is gone, and otherwise None.

        A live attempt holds its partition's lock. `own` is a workspace whose lock the caller holds, so no other attempt
        can be alive in it.
        """
        theirs = self.of(attempt.partition_id)
        is_own = own is not None and own.folder == theirs.folder
        is_dead = attempt.status == "running" and (is_own or not theirs.lock.is_held())
        return theirs.ending_of(attempt.run_id) if is_dead else None

    def sweep(self) -> None:
        for folder in self.folder.glob("?" * len(short_hash())):
            Workspace(self, folder.name).sweep()


class Workspace:
    """One partition's lock, and its folders for staged parts and for scratch files."""

    def __init__(self, area: WorkArea, name: str, what: str = "") -> None:
        self.area = area
        self.folder = area.folder / name
        self.lock = area.lock(self.folder.with_suffix(".lock"), what)
        self._note = self.folder.with_suffix(".ending")
        self.parts = self.folder / "parts"
        self.scratch = self.folder / "scratch"

    @contextmanager
    def claimed(self, lock_wait: float) -> Iterator[None]:
        """Holds the workspace's lock and prepares its folders. Afterwards, removes what no retry can use."""
        self.folder.parent.mkdir(parents=True, exist_ok=True)
        with self.lock.held(lock_wait):
            shutil.rmtree(self.scratch, ignore_errors=True)
            self.scratch.mkdir(parents=True, exist_ok=True)
            try:
                yield
            finally:
                self._tidy()

    def drop_checkpoint(self) -> None:
        (self.parts / CHECKPOINT_FILE).unlink(missing_ok=True)

    def free_space(self) -> None:
        """Removes the staged parts if there is no checkpoint, since no retry can use them.

        A full disk may then have room to record why the run failed.
        """
        if not (self.parts / CHECKPOINT_FILE).exists():
            shutil.rmtree(self.parts, ignore_errors=True)

    def note_ending(self, run_id: int, ending: Ending) -> None:
        """Saves how an attempt ended in a file, for the next run to record, when the store cannot be written."""
        with suppress(OSError):
            self._note.write_text(json.dumps([run_id, *ending]), encoding="utf-8")

    def ending_of(self, run_id: int) -> Ending:
        """Returns how a dead attempt ended: as `note_ending` saved it, or else as a crash."""
        with suppress(OSError, ValueError):
            noted_id, *ending = json.loads(self._note.read_bytes())
            if noted_id == run_id:
                return Ending(*ending)
        return _CRASHED

    def forget_ending(self) -> None:
        self._note.unlink(missing_ok=True)

    def sweep(self) -> None:
        """Removes what a killed run left behind, unless it has a recent checkpoint that a retry can use."""
        with self.lock.held_if_free() as is_free:
            if is_free:
                self._tidy()
                self.folder.with_suffix(".holder").unlink(missing_ok=True)

    def _tidy(self) -> None:
        checkpoint = self.parts / CHECKPOINT_FILE
        is_wanted = checkpoint.exists() and time.time() - checkpoint.stat().st_mtime < _CHECKPOINT_LIFE
        shutil.rmtree(self.scratch if is_wanted else self.folder, ignore_errors=True)

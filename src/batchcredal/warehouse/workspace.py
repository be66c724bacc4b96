"""A partition's lock and temporary files. They are on the store's own disk, since the system's is often small."""

import json
import shutil
import time
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from pathlib import Path

from batchcredal.warehouse.fingerprints import short_hash
from batchcredal.warehouse.ledger import Ending
from batchcredal.warehouse.locks import Lock
from batchcredal.warehouse.staging import CHECKPOINT_FILE

_CHECKPOINT_LIFE = 7 * 24 * 3600
_CRASHED = Ending("crashed", "The process ended without a word: it was killed, or its disk or machine failed.")


class Workspace:
    def __init__(self, folder: Path, what: str = "") -> None:
        self.lock = Lock(folder.with_suffix(".lock"), what)
        self.folder, self._note = folder, folder.with_suffix(".ending")
        self.parts, self.copies, self.scratch = folder / "parts", folder / "copies", folder / "scratch"

    @classmethod
    def of(cls, work: Path, partition_id: str) -> "Workspace":
        return cls(work / short_hash(partition_id), f'Partition "{partition_id}"' if partition_id else "The job")

    @classmethod
    def for_upkeep(cls, work: Path) -> "Workspace":
        return cls(work / short_hash(None), "Evaluating and pruning")

    @contextmanager
    def claimed(self, lock_wait: float) -> Iterator[None]:
        self.folder.parent.mkdir(parents=True, exist_ok=True)
        with self.lock.held(lock_wait):
            shutil.rmtree(self.scratch, ignore_errors=True)
            for folder in (self.copies, self.scratch):
                folder.mkdir(parents=True, exist_ok=True)
            try:
                yield
            finally:
                self._tidy()

    def drop_checkpoint(self) -> None:
        (self.parts / CHECKPOINT_FILE).unlink(missing_ok=True)

    def free_space(self) -> None:
        """Of parts that no retry can use. A full disk may then have room to record why the run failed."""
        if not (self.parts / CHECKPOINT_FILE).exists():
            shutil.rmtree(self.parts, ignore_errors=True)

    def note_ending(self, run_id: int, ending: Ending) -> None:
        """For the next run to record, where the store is locked."""
        with suppress(OSError):
            self._note.write_text(json.dumps([run_id, *ending]), encoding="utf-8")

    def ending_of(self, run_id: int) -> Ending:
        """Of an attempt that no longer runs, and that the store still shows as running."""
        with suppress(OSError, ValueError):
            noted_id, *ending = json.loads(self._note.read_bytes())
            if noted_id == run_id:
                return Ending(*ending)
        return _CRASHED

    def forget_ending(self) -> None:
        self._note.unlink(missing_ok=True)

    def sweep(self) -> None:
        """Remove what a killed run left, but for a recent checkpoint, which its retry will want."""
        with self.lock.held_if_free() as is_free:
            if is_free:
                self._tidy()
                self.folder.with_suffix(".holder").unlink(missing_ok=True)

    def _tidy(self) -> None:
        checkpoint = self.parts / CHECKPOINT_FILE
        is_wanted = checkpoint.exists() and time.time() - checkpoint.stat().st_mtime < _CHECKPOINT_LIFE
        shutil.rmtree(self.scratch if is_wanted else self.folder, ignore_errors=True)


def sweep_workspaces(work: Path) -> None:
    for folder in work.glob("?" * len(short_hash())):
        Workspace(folder).sweep()

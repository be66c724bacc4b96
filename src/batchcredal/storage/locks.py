"""Locks that the operating system releases when their holder dies."""

import logging
import os
import socket
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from pathlib import Path

from filelock import FileLock, Timeout

from batchcredal.errors import TryLaterError

log = logging.getLogger(__name__)


def this_process() -> str:
    return f"PID {os.getpid()} on {socket.gethostname()}"


class Lock:
    """An exclusive lock between processes, held on a local file. `what` names the locked thing in messages.

    The empty lock file is never removed, since two processes could then lock two different files of the same name.
    """

    def __init__(self, file: Path, what: str = "") -> None:
        self._file = file
        self._holder_file = file.with_suffix(".holder")
        self._what = what

    @contextmanager
    def held(self, wait: float) -> Iterator[None]:
        """Hold the lock during the block. Raise TryLaterError if it is not free within `wait` seconds."""
        lock = FileLock(self._file)
        if not _acquired(lock, 0):
            self._announce_wait(self._holder(), wait)
            if not _acquired(lock, wait):
                raise self._refusal(self._holder())
        try:
            self._holder_file.write_text(this_process(), encoding="utf-8")
            yield
        finally:
            self._holder_file.unlink(missing_ok=True)
            lock.release()

    @contextmanager
    def held_if_free(self) -> Iterator[bool]:
        """Hold the lock during the block if it is free now, and yield whether it was."""
        lock = FileLock(self._file)
        try:
            yield _acquired(lock, 0)
        finally:
            lock.release()

    def is_held(self) -> bool:
        if not self._file.exists():
            return False
        with self.held_if_free() as is_free:
            return not is_free

    def _announce_wait(self, holder: str, wait: float) -> None:
        log.info("%s is locked by %s. Waiting up to %g seconds.", self._what, holder, wait)

    def _refusal(self, holder: str) -> TryLaterError:
        return TryLaterError(f"{self._what} is locked by {holder}. Run again when it has finished.")

    def _holder(self) -> str:
        with suppress(OSError):
            if holder := self._holder_file.read_text(encoding="utf-8"):
                return f"batchcredal, {holder}"
        return "another batchcredal"


def _acquired(lock: FileLock, wait: float) -> bool:
    try:
        lock.acquire(wait)
    except Timeout:
        return False
    return True

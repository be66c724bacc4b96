"""Leases: locks on S3 that expire unless their holder keeps renewing them.

They only keep two machines from doing the same work. A commit is safe without them.
"""

import logging
import socket
import threading
import time
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from pathlib import Path

import pydantic

from batchcredal.errors import BatchcredalError
from batchcredal.hashing import unique_name
from batchcredal.storage.locks import Lock, this_process
from batchcredal.storage.s3.path import S3Path

log = logging.getLogger(__name__)

_RENEWALS_IN_A_LEASE = 6  # so that a few renewals can fail before the lease expires
_POLL_SECONDS = 0.5


class _Claim(pydantic.BaseModel):
    """The content of a lease's object on S3."""

    holder: str = ""  # empty once the lease is released
    local_lock: str = ""  # identifies the holder's local lock file and its machine
    seconds: float = 0  # how long the claim stands after it is written
    nonce: str = pydantic.Field(default_factory=unique_name)  # so that each write has an ETag of its own


class Lease(Lock):
    """A lock that is held as an object at `path` on S3, and expires `seconds` after its last renewal.

    The holder also takes the local lock on `file`. So if it dies, another process on the same machine can take over at
    once, without waiting for the lease to expire.
    """

    def __init__(self, file: Path, what: str, path: S3Path, seconds: float) -> None:
        super().__init__(file, what)
        self._path = path
        self._seconds = seconds
        self._name_file = file.with_suffix(".name")

    @contextmanager
    def held(self, wait: float) -> Iterator[None]:
        deadline = time.monotonic() + wait
        with super().held(wait):
            if not self._name_file.exists():
                self._name_file.write_text(unique_name(), encoding="utf-8")
            tags = [self._take(deadline, wait)]
            released = threading.Event()
            renewing = threading.Thread(target=self._renew, args=[tags, released], daemon=True)
            renewing.start()
            try:
                yield
            finally:
                released.set()
                renewing.join()
                with suppress(BatchcredalError):  # a lease that cannot be released expires by itself
                    self._write(_Claim(), tags[-1])

    def is_held(self) -> bool:
        claim, _ = self._standing()
        return claim is not None and (claim.local_lock != self._local_lock() or super().is_held())

    def _take(self, deadline: float, wait: float) -> str:
        """Poll until the lease can be claimed, and return the ETag of our claim. The local lock must be held."""
        is_announced = False
        while True:
            claim, tag = self._standing()
            if claim is None or claim.local_lock == self._local_lock():
                if (own_tag := self._write(self._claim(), tag)) is not None:
                    return own_tag
            elif not is_announced:
                self._announce_wait(f"batchcredal, {claim.holder}", wait)
                is_announced = True
            if time.monotonic() >= deadline:
                raise self._refusal(f"batchcredal, {claim.holder}" if claim else "another batchcredal")
            time.sleep(_POLL_SECONDS)

    def _renew(self, tags: list[str], released: threading.Event) -> None:
        """Renew the claim until `released` is set or the lease is lost. `tags` passes the latest ETag back."""
        while not released.wait(self._seconds / _RENEWALS_IN_A_LEASE):
            with suppress(BatchcredalError):  # S3 may answer again before the lease expires
                claim, tag = self._standing(even_if_lapsed=True)
                is_own = claim is not None and claim.local_lock == self._local_lock()
                if not is_own or (renewed := self._write(self._claim(), tag)) is None:
                    log.warning(
                        "%s is no longer locked: this process was silent for longer than lock_lease.", self._what
                    )
                    return
                tags[:] = [renewed]

    def _standing(self, *, even_if_lapsed: bool = False) -> tuple[_Claim | None, str | None]:
        """Return the claim that is in force, if any, and the ETag of the lease's object, if there is one."""
        if (stored := self._path.bucket.get(self._path.key)) is None:
            return None, None
        with suppress(pydantic.ValidationError):
            claim = _Claim.model_validate_json(stored.content)
            if claim.holder and (even_if_lapsed or stored.age <= claim.seconds):
                return claim, stored.tag
        return None, stored.tag

    def _claim(self) -> _Claim:
        return _Claim(holder=this_process(), local_lock=self._local_lock(), seconds=self._seconds)

    def _local_lock(self) -> str:
        """Return a name for the local lock that no other machine's has, or "" if it has never been held."""
        with suppress(FileNotFoundError):
            return f"{self._name_file.read_text(encoding='utf-8')} on {socket.gethostname()}"
        return ""

    def _write(self, claim: _Claim, over: str | None) -> str | None:
        return self._path.bucket.put(self._path.key, claim.model_dump_json().encode(), over=over)

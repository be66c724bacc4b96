"""Locks on S3, which lapse when their holder falls silent. They only save work: a commit is safe without them."""

import logging
import socket
import threading
import time
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from pathlib import Path

import pydantic

from batchcredal.errors import BatchcredalError
from batchcredal.storage.atomic import unique_name
from batchcredal.storage.locks import Lock, this_process
from batchcredal.storage.s3.path import S3Path

log = logging.getLogger(__name__)

_RENEWALS_IN_A_LEASE = 6
_POLL_SECONDS = 0.5


class _Claim(pydantic.BaseModel):
    holder: str = ""  # nobody, once it is released
    local_lock: str = ""
    seconds: float = 0
    nonce: str = pydantic.Field(default_factory=unique_name)  # so that each write has a tag of its own


class Lease(Lock):
    """Its holder has a local lock too, so that on the same machine a death is known at once."""

    def __init__(self, file: Path, what: str, place: S3Path, seconds: float) -> None:
        super().__init__(file, what)
        self._place, self._seconds, self._name_file = place, seconds, file.with_suffix(".name")

    @contextmanager
    def held(self, wait: float) -> Iterator[None]:
        deadline = time.monotonic() + wait
        with super().held(wait):
            if not self._name_file.exists():
                self._name_file.write_text(unique_name(), encoding="utf-8")
            tags, released = [self._take(deadline, wait)], threading.Event()
            renewing = threading.Thread(target=self._renew, args=[tags, released], daemon=True)
            renewing.start()
            try:
                yield
            finally:
                released.set()
                renewing.join()
                with suppress(BatchcredalError):  # it will lapse
                    self._write(_Claim(), tags[-1])

    def is_held(self) -> bool:
        claim, _ = self._standing()
        return claim is not None and (claim.local_lock != self._local_lock() or super().is_held())

    def _take(self, deadline: float, wait: float) -> str:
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
        while not released.wait(self._seconds / _RENEWALS_IN_A_LEASE):
            with suppress(BatchcredalError):  # S3 may be back in time
                claim, tag = self._standing(even_if_lapsed=True)
                is_own = claim is not None and claim.local_lock == self._local_lock()
                if not is_own or (renewed := self._write(self._claim(), tag)) is None:
                    log.warning(
                        "%s is no longer locked: this process was silent for longer than lock_lease.", self._what
                    )
                    return
                tags[:] = [renewed]

    def _standing(self, *, even_if_lapsed: bool = False) -> tuple[_Claim | None, str | None]:
        """The claim that stands, and the tag of whatever is there."""
        if (stored := self._place.bucket.get(self._place.key)) is None:
            return None, None
        with suppress(pydantic.ValidationError):
            claim = _Claim.model_validate_json(stored.content)
            if claim.holder and (even_if_lapsed or stored.age <= claim.seconds):
                return claim, stored.tag
        return None, stored.tag

    def _claim(self) -> _Claim:
        return _Claim(holder=this_process(), local_lock=self._local_lock(), seconds=self._seconds)

    def _local_lock(self) -> str:
        with suppress(FileNotFoundError):
            return f"{self._name_file.read_text(encoding='utf-8')} on {socket.gethostname()}"
        return ""

    def _write(self, claim: _Claim, over: str | None) -> str | None:
        return self._place.bucket.put(self._place.key, claim.model_dump_json().encode(), over=over)

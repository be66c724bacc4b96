"""An object of S3 as a file that can seek, for pyarrow, DuckDB and Python's own readers."""

import io
import os
from typing import TYPE_CHECKING, Any

if TYPE_CHECKING:
    from batchcredal.storage.s3.bucket import Bucket, Entry


class S3File(io.RawIOBase):
    """A seekable, read-only file over an S3 object, in which each read is one request.

    A read gives the object as it was when it was opened, or raises TryLaterError if it has changed.
    """

    def __init__(self, bucket: Bucket, entry: Entry) -> None:
        self.size = entry.size
        self._bucket = bucket
        self._entry = entry
        self._position = 0

    def readable(self) -> bool:
        return True

    def seekable(self) -> bool:
        return True

    def seek(self, offset: int, whence: int = os.SEEK_SET) -> int:
        self._position = offset + {os.SEEK_SET: 0, os.SEEK_CUR: self._position, os.SEEK_END: self.size}[whence]
        return self._position

    def read_at(self, start: int, count: int) -> bytes:
        """Read up to `count` bytes from `start`. The position does not move, so threads may call it at once."""
        span = range(start, min(start + count, self.size))
        return self._bucket.read(self._entry, span) if span else b""

    def readinto(self, buffer: Any) -> int:
        content = self._take(len(buffer))
        buffer[: len(content)] = content
        return len(content)

    def readall(self) -> bytes:
        """Read the rest in one request. The inherited method would send one for every few kilobytes."""
        return self._take(self.size)

    def _take(self, count: int) -> bytes:
        content = self.read_at(self._position, count)
        self._position += len(content)
        return content

"""Lets DuckDB read S3 through our own client, so that it downloads no extension and is handed no credentials."""

import re
from datetime import UTC, datetime
from threading import get_ident
from typing import Any

from fsspec import AbstractFileSystem

from batchcredal.storage.s3.file import S3File
from batchcredal.storage.s3.path import S3Path


class _SharedFile:
    """An S3 file with a separate read position for each thread.

    DuckDB's threads seek and read on one file at the same time. With a shared position, one could get another's bytes.
    """

    def __init__(self, file: S3File) -> None:
        self._file = file
        self._positions: dict[int, int] = {}

    def seek(self, position: int) -> None:
        self._positions[get_ident()] = position

    def tell(self) -> int:
        return self._positions.get(get_ident(), 0)

    def read(self, count: int) -> bytes:
        content = self._file.read_at(self.tell(), count)
        self.seek(self.tell() + len(content))
        return content

    def close(self) -> None:
        self._file.close()


class S3Reader(AbstractFileSystem):  # type: ignore[misc]
    """The read-only fsspec file system that DuckDB uses for `s3://` paths."""

    protocol = "s3"
    cachable = False

    def __init__(self) -> None:
        super().__init__()
        self._sizes: dict[str, int] = {}

    def glob(self, path: str, **options: Any) -> list[str]:
        """Returns the one file that `path` names, by undoing the escapes of `literal_paths`.

        S3 is not asked whether the file exists: a view can have thousands of files, and that would take minutes.
        """
        return [re.sub(r"\[([*?[])\]", r"\1", path)]

    def open(self, path: str, mode: str = "rb", **options: Any) -> _SharedFile:
        file = S3Path(self._strip_protocol(path)).open("rb")
        self._sizes[path] = file.size
        return _SharedFile(file)

    def size(self, path: str) -> int:
        """Returns the size in bytes of a file that DuckDB has already opened."""
        return self._sizes[path]

    def modified(self, path: str) -> datetime:
        """Returns a fixed time. DuckDB needs it only for its file cache, which we turn off."""
        return datetime.fromtimestamp(0, UTC)

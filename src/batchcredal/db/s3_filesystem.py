"""How DuckDB reads S3: through our own client, so that it downloads no extension and is handed no credentials."""

import re
from datetime import UTC, datetime
from threading import get_ident
from typing import Any

from fsspec import AbstractFileSystem

from batchcredal.storage.s3.file import S3File
from batchcredal.storage.s3.path import S3Path


class _SharedFile:
    """DuckDB's threads seek and read on one file at once. With one position, each could get another's bytes."""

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
    protocol, cachable = "s3", False

    def __init__(self) -> None:
        super().__init__()
        self._sizes: dict[str, int] = {}

    def glob(self, path: str, **options: Any) -> list[str]:
        """Every path names one file. A view has thousands, and asking after each would take minutes."""
        return [re.sub(r"\[([*?[])\]", r"\1", path)]

    def open(self, path: str, mode: str = "rb", **options: Any) -> _SharedFile:
        file = S3Path(self._strip_protocol(path)).open("rb")
        self._sizes[path] = file.size
        return _SharedFile(file)

    def size(self, path: str) -> int:
        """Of a file that DuckDB has opened."""
        return self._sizes[path]

    def modified(self, path: str) -> datetime:
        """DuckDB asks for the sake of a cache that is turned off."""
        return datetime.fromtimestamp(0, UTC)

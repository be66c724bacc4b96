"""How DuckDB reads S3: through pyarrow, so that it downloads no extension and is handed no credentials."""

import re
from datetime import UTC, datetime
from typing import Any

from fsspec import AbstractFileSystem

from batchcredal.storage.s3_path import S3Path


class S3Reader(AbstractFileSystem):  # type: ignore[misc]
    protocol = "s3"

    def glob(self, path: str, **options: Any) -> list[str]:
        """Every path names one file. A view has thousands, and asking after each would take minutes."""
        return [re.sub(r"\[([*?[])\]", r"\1", path)]

    def _open(self, path: str, mode: str = "rb", **options: Any) -> Any:
        return self._place(path).open("rb")

    def info(self, path: str, **options: Any) -> dict[str, Any]:
        return {"name": path, "type": "file", "size": self._place(path).stat().st_size}

    def modified(self, path: str) -> datetime:
        """DuckDB asks for the sake of a cache that is turned off."""
        return datetime.fromtimestamp(0, UTC)

    def _place(self, path: str) -> S3Path:
        return S3Path(self._strip_protocol(path))

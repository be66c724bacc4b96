"""Finding out whether a path could be written, without writing anything."""

import os
from pathlib import Path

from batchcredal.errors import UsageError
from batchcredal.hashing import unique_name
from batchcredal.storage.paths import AnyPath


def check_is_writable(path: AnyPath, section: str) -> None:
    """Refuse a file or a folder that could not be written or made. `section` is where the job file names it."""
    if not isinstance(path, Path):
        # S3 checks the permission first and the condition after it, and no object has this ETag. So this is refused
        # either way, and the kind of refusal tells.
        key = (path / unique_name()).key
        if path.bucket.put(key, b"", over=f'"{"0" * 32}"') is not None:
            path.bucket.delete([key])  # Some servers ignore the condition for a key that has no object.
        return
    nearest = next(candidate for candidate in (path, *path.parents) if candidate.exists())
    if not os.access(nearest, os.W_OK) or (nearest != path and not nearest.is_dir()):
        raise UsageError(f"The results cannot be written to {nearest}. Check {section}, and the permissions.")

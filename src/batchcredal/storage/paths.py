"""Functions that work alike on a local path and on a path of S3, so that code that reads files is written once."""

import io
import os
from collections.abc import Callable, Sequence
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path
from typing import Any, BinaryIO

from batchcredal.errors import UsageError
from batchcredal.storage.lent_streams import lend
from batchcredal.storage.s3.path import ObjectStatus, S3Path
from batchcredal.storage.urls import S3_SCHEME, check_url

AnyPath = Path | S3Path
FileVersion = tuple[int, int, int] | tuple[int, int, int, str]


_REQUESTS_AT_ONCE = 16
_READ_AHEAD = 2**22  # bytes that a stream fetches from S3 in one request


def path_of(path: str | os.PathLike[str], folder: Path = Path()) -> AnyPath:
    """Convert a user's path or s3:// URL to a path object. A relative path starts from `folder`."""
    start, rest = anchored(os.fspath(path), folder)
    return start / rest


def anchored(path: str, folder: Path) -> tuple[AnyPath, str]:
    """Split a path or a glob into where it starts, which is `folder` or an S3 bucket, and the rest of it."""
    try:
        check_url(path)
    except UsageError as error:
        raise UsageError(f"The call {error}") from None
    if not path.startswith(S3_SCHEME):
        return folder, path
    bucket, _, key = path.removeprefix(S3_SCHEME).partition("/")
    return S3Path(bucket), key.lstrip("/")


def relative_name(path: AnyPath, folder: AnyPath) -> str:
    """Return the name of a path relative to a folder, which stays the same when a local folder is moved.

    An S3 path is named by its whole URL if the folder is local.
    """
    if isinstance(path, Path) and isinstance(folder, Path):
        return os.path.relpath(path, folder)
    return "/".join(path.parts[len(folder.parts) :]) if isinstance(folder, S3Path) else str(path)


def afresh(file: AnyPath) -> AnyPath:
    """Return the same path without what an S3 listing said about it, so that its status is asked for again."""
    return file.parent / file.name


def looked_up_again(files: Sequence[AnyPath]) -> list[AnyPath]:
    """Return the same files as they are now. Those that came from an S3 listing are taken from a new listing.

    Servers describe an object differently in a listing and in the reply to a HEAD, such as with and without
    milliseconds. So only two descriptions of the same sort can be compared.
    """
    listed = {file for file in files if isinstance(file, S3Path) and file.is_listed}
    folders = list({file.parent for file in listed})
    listings = for_each(S3Path.iterdir, folders, folders[0]) if folders else []
    found: dict[AnyPath, AnyPath] = {
        file: file for listing in listings for file in listing if file in listed and file.is_file()
    }
    return [found.get(file) or afresh(file) for file in files]


def version_of(file: AnyPath) -> FileVersion:
    """Return values that change whenever a file is written: its size and times, and on S3 its ETag."""
    status = file.stat()
    version = (status.st_size, status.st_mtime_ns, status.st_ctime_ns)
    return (*version, status.tag) if isinstance(status, ObjectStatus) else version


def open_stream(file: AnyPath) -> BinaryIO:
    """Open a file as a buffered binary stream, to be read from start to end."""
    return file.open("rb") if isinstance(file, Path) else io.BufferedReader(file.open("rb"), _READ_AHEAD)


def arrow_source(file: AnyPath) -> Any:
    """Return what to give pyarrow's readers for a file: a stream for S3, and otherwise the path.

    They read a local file more quickly themselves than through Python.
    """
    return file if isinstance(file, Path) else lend(open_stream(file))


def for_each[Item, Result](work: Callable[[Item], Result], items: Sequence[Item], near: AnyPath) -> list[Result]:
    """Apply `work` to each item, and return the results in order.

    If `near`, a path where the work is done, is on S3, many calls run at once, since each waits for a round trip.
    """
    if isinstance(near, Path) or len(items) < 2:
        return list(map(work, items))
    with ThreadPoolExecutor(_REQUESTS_AT_ONCE) as pool:
        return list(pool.map(work, items))

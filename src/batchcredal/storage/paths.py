"""A file's place is a local path or a key of S3, and reading either is written once."""

import io
import os
from collections.abc import Callable, Sequence
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path
from typing import Any, BinaryIO, TypeVar

from batchcredal.errors import UsageError
from batchcredal.storage.lent_streams import lend
from batchcredal.storage.s3.path import ObjectStatus, S3Path
from batchcredal.storage.urls import S3_SCHEME, check_url

AnyPath = Path | S3Path
FileVersion = tuple[int, int, int] | tuple[int, int, int, str]

Item = TypeVar("Item")
Result = TypeVar("Result")

_REQUESTS_AT_ONCE = 16
_READ_AHEAD = 2**22  # bytes that a stream fetches from S3 in one request


def path_of(path: str | os.PathLike[str], folder: Path = Path()) -> AnyPath:
    """`folder` is where a relative path starts."""
    start, rest = anchored(os.fspath(path), folder)
    return start / rest


def anchored(path: str, folder: Path) -> tuple[AnyPath, str]:
    """Where a path or a glob starts, and the rest of it."""
    try:
        check_url(path)
    except UsageError as error:
        raise UsageError(f"The call {error}") from None
    if not path.startswith(S3_SCHEME):
        return folder, path
    bucket, _, key = path.removeprefix(S3_SCHEME).partition("/")
    return S3Path(bucket), key.lstrip("/")


def relative_name(place: AnyPath, folder: AnyPath) -> str:
    """The same wherever a local folder is moved."""
    if isinstance(place, Path) and isinstance(folder, Path):
        return os.path.relpath(place, folder)
    return "/".join(place.parts[len(folder.parts) :]) if isinstance(folder, S3Path) else str(place)


def afresh(file: AnyPath) -> AnyPath:
    """Free of what a listing said about it."""
    return file.parent / file.name


def looked_up_again(files: Sequence[AnyPath]) -> list[AnyPath]:
    """The same files as they are now, with those that came from a listing of S3 taken from a new one.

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
    """What changes whenever a file is written: its size and times, and on S3 its ETag."""
    status = file.stat()
    version = (status.st_size, status.st_mtime_ns, status.st_ctime_ns)
    return (*version, status.tag) if isinstance(status, ObjectStatus) else version


def open_stream(file: AnyPath) -> BinaryIO:
    """For reading from start to end."""
    return file.open("rb") if isinstance(file, Path) else io.BufferedReader(file.open("rb"), _READ_AHEAD)


def arrow_source(file: AnyPath) -> Any:
    """What pyarrow's readers take. They read a local file themselves, which is quicker than through Python."""
    return file if isinstance(file, Path) else lend(open_stream(file))


def for_each(work: Callable[[Item], Result], items: Sequence[Item], near: AnyPath) -> list[Result]:
    """Many at once on S3, where each waits for a round trip."""
    if isinstance(near, Path) or len(items) < 2:
        return list(map(work, items))
    with ThreadPoolExecutor(_REQUESTS_AT_ONCE) as pool:
        return list(pool.map(work, items))

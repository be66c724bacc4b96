"""The reading methods of `pathlib.Path`, for keys of S3. A folder is a prefix that some key has."""

import errno
import os
from fnmatch import fnmatchcase
from functools import cache
from importlib.util import find_spec
from pathlib import PurePosixPath
from typing import TYPE_CHECKING, Any, Literal, NamedTuple

from batchcredal.errors import DataError, UsageError
from batchcredal.storage.s3.file import S3File
from batchcredal.storage.urls import S3_SCHEME

if TYPE_CHECKING:
    from batchcredal.storage.s3.bucket import Bucket, Entry

_FOLDER_MARK = "_$folder$"  # ends the name of the empty object with which Hadoop marks a folder


class ObjectStatus(NamedTuple):
    """The fields of `os.stat_result` that an S3 object has, and its ETag."""

    st_size: int
    st_mtime: float
    st_mtime_ns: int
    st_ctime_ns: int  # equal to st_mtime_ns, since nobody can set an object's time
    tag: str  # the ETag, which tells apart two writes within one second


class S3Path:
    """The path of an object or a folder on S3.

    A path that came from a listing remembers its entry there, and takes its status from that without another request.
    """

    def __init__(self, path: str | PurePosixPath, listed: Entry | None = None) -> None:
        self._path = PurePosixPath(path)  # the bucket, and then the key
        self._listed = listed

    def __truediv__(self, other: str | os.PathLike[str]) -> S3Path:
        return S3Path(self._path / other)

    def __str__(self) -> str:
        return f"{S3_SCHEME}{self._path}"

    def __repr__(self) -> str:
        return f"S3Path({str(self._path)!r})"

    def __eq__(self, other: object) -> bool:
        return isinstance(other, S3Path) and self._path == other._path

    def __hash__(self) -> int:
        return hash(self._path)

    def __reduce__(self) -> tuple[Any, ...]:
        return S3Path, (str(self._path),)

    @property
    def bucket(self) -> Bucket:
        if not _has_extra():
            raise UsageError(f"{self} needs the `s3` extra. Install it.")
        from batchcredal.storage.s3.bucket import open_bucket

        return open_bucket(self.parts[0])

    @property
    def key(self) -> str:
        return "/".join(self.parts[1:])

    @property
    def parts(self) -> tuple[str, ...]:
        return self._path.parts

    @property
    def name(self) -> str:
        return self._path.name

    @property
    def parent(self) -> S3Path:
        return S3Path(self._path.parent) if self.key else self

    @property
    def parents(self) -> list[S3Path]:
        return [S3Path(parent) for parent in self._path.parents[:-1]]

    @property
    def is_listed(self) -> bool:
        return self._listed is not None

    def resolve(self) -> S3Path:
        return self

    def exists(self) -> bool:
        return self._object() is not None or self._is_prefix()

    def is_file(self) -> bool:
        """Return whether this is an object, other than an empty one with which some writers mark a folder."""
        entry = self._object()
        return entry is not None and (entry.size > 0 or not self._is_prefix())

    def is_dir(self) -> bool:
        entry = self._object()
        return (entry is None or entry.size == 0) and self._is_prefix()

    def stat(self) -> ObjectStatus:
        if (entry := self._object()) is None:
            raise self._not_found()
        nanoseconds = round(entry.modified * 1000) * 10**6  # no server tells more than milliseconds
        return ObjectStatus(entry.size, entry.modified, nanoseconds, nanoseconds, entry.tag)

    def iterdir(self, *, recursive: bool = False) -> list[S3Path]:
        from batchcredal.storage.s3.bucket import Entry

        found: dict[str, Entry] = {}
        for entry in self.bucket.entries(self._prefix, recursive=recursive):
            *folders, name = entry.key.removeprefix(self._prefix).split("/")
            if "" in folders or {".", ".."} & {*folders, name}:
                raise DataError(
                    f'Some keys under {self} have "//", "/./" or "/../" in them, and are no path. Rename them.'
                )
            key = self._prefix
            for folder in folders:
                key += f"{folder}/"
                found[key] = Entry(key)
            if name and not name.endswith(_FOLDER_MARK):
                found[entry.key] = entry
        return [S3Path(f"{self.parts[0]}/{key}", found[key]) for key in sorted(found)]

    def glob(self, pattern: str) -> list[S3Path]:
        """Return the paths under this one that match a pattern. Only folders that a wildcard needs are listed."""
        first, _, rest = pattern.partition("/")
        if first == "**":
            return [path for path in self.iterdir(recursive=True) if _matches(path.parts[len(self.parts) :], pattern)]
        if not set(first) & set("*?["):
            return (self / first).glob(rest) if rest else [path for path in [self / first] if path.exists()]
        matches = [child for child in self.iterdir() if fnmatchcase(child.name, first)]
        return [found for child in matches if child.is_dir() for found in child.glob(rest)] if rest else matches

    def open(self, mode: Literal["rb"]) -> S3File:
        """Open the object as a seekable file, in which each read is one request."""
        if (entry := self.bucket.find(self.key)) is None:
            raise self._not_found()
        return S3File(self.bucket, entry)

    def read_bytes(self) -> bytes:
        if (stored := self.bucket.get(self.key)) is None:
            raise self._not_found()
        return stored.content

    @property
    def _prefix(self) -> str:
        """What the keys in this folder start with."""
        return f"{self.key}/" if self.key else ""

    def _object(self) -> Entry | None:
        if self._listed is not None:
            return None if self._listed.is_folder else self._listed
        return self.bucket.find(self.key) if self.key else None

    def _is_prefix(self) -> bool:
        is_listed_folder = self._listed is not None and self._listed.is_folder
        return not self.key or is_listed_folder or self.bucket.has_any(self._prefix)

    def _not_found(self) -> FileNotFoundError:
        return FileNotFoundError(errno.ENOENT, os.strerror(errno.ENOENT), str(self))


@cache
def _has_extra() -> bool:
    return all(map(find_spec, ("boto3", "fsspec")))


def _matches(parts: tuple[str, ...], pattern: str) -> bool:
    """Return whether the parts of a path match a glob, in which ** stands for any number of parts."""
    if not parts or not pattern:
        return not parts and pattern in ("", "**")
    first, _, rest = pattern.partition("/")
    if first == "**":
        return _matches(parts, rest) or _matches(parts[1:], pattern)
    return fnmatchcase(parts[0], first) and _matches(parts[1:], rest)

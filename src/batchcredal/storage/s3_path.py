"""As much of `pathlib.Path` as reading needs, for a key of S3. A folder is a prefix that some key has."""

import errno
import os
from collections.abc import Iterator
from contextlib import contextmanager
from fnmatch import fnmatchcase
from functools import cache
from importlib.util import find_spec
from pathlib import PurePosixPath
from typing import TYPE_CHECKING, Any, Literal, NamedTuple

from batchcredal.errors import DataError, UsageError
from batchcredal.storage.urls import S3_SCHEME, raise_if_s3_failed

if TYPE_CHECKING:
    from batchcredal.storage.bucket import Bucket

_FOLDER_MARK = "_$folder$"  # as Hadoop writes one


class ObjectStatus(NamedTuple):
    st_size: int
    st_mtime: float
    st_mtime_ns: int
    st_ctime_ns: int  # the same, since nobody can set an object's time


class S3Path:
    """One that comes from a listing answers from that listing, and asks nothing more."""

    def __init__(self, path: str | PurePosixPath, listed: Any = None) -> None:
        self._path, self._listed = PurePosixPath(path), listed  # the bucket, and then the key

    def __truediv__(self, other: str | os.PathLike[str]) -> "S3Path":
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
    def bucket(self) -> "Bucket":
        if not _has_extra():
            raise UsageError(f"{self} needs the `s3` extra. Install it.")
        from batchcredal.storage.bucket import open_bucket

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
    def parent(self) -> "S3Path":
        return S3Path(self._path.parent) if self.key else self

    @property
    def parents(self) -> list["S3Path"]:
        return [S3Path(parent) for parent in self._path.parents[:-1]]

    def resolve(self) -> "S3Path":
        return self

    def exists(self) -> bool:
        return not self.key or self._kind() != "NotFound"

    def is_file(self) -> bool:
        return bool(self.key) and self._kind() == "File"

    def is_dir(self) -> bool:
        return not self.key or self._kind() == "Directory"

    def stat(self) -> ObjectStatus:
        if not (info := self._info()).is_file:
            raise self._not_found()
        return ObjectStatus(info.size, info.mtime_ns / 1e9, info.mtime_ns, info.mtime_ns)

    def iterdir(self, *, recursive: bool = False) -> list["S3Path"]:
        from pyarrow.fs import FileSelector

        with self._explaining():
            found = self.bucket.files.get_file_info(FileSelector(str(self._path), True, recursive))
        for info in found:
            if {"", ".", ".."} & set(info.path.split("/")) or S3Path(info.path) == self:
                raise DataError(
                    f'Some keys under {self} have "//", "/./" or "/../" in them, and are no path. Rename them.'
                )
        return [S3Path(info.path, info) for info in found if not info.path.endswith(_FOLDER_MARK)]

    def glob(self, pattern: str) -> list["S3Path"]:
        """Only the folders that hold a wildcard's matches are listed."""
        first, _, rest = pattern.partition("/")
        if first == "**":
            return [
                place for place in self.iterdir(recursive=True) if _matches(place.parts[len(self.parts) :], pattern)
            ]
        if not set(first) & set("*?["):
            return (self / first).glob(rest) if rest else [place for place in [self / first] if place.exists()]
        matches = [child for child in self.iterdir() if fnmatchcase(child.name, first)]
        return [found for child in matches if child.is_dir() for found in child.glob(rest)] if rest else matches

    def open(self, mode: Literal["rb"]) -> Any:
        """It can seek, and each read is a request."""
        with self._explaining():
            return self.bucket.files.open_input_file(str(self._path))

    def read_bytes(self) -> bytes:
        with self._explaining(), self.open("rb") as file:
            return bytes(file.read())

    def _kind(self) -> str:
        """Some writers mark a folder with an empty object of its name."""
        info = self._info()
        return "Directory" if info.is_file and not info.size and self.iterdir() else str(info.type.name)

    def _info(self) -> Any:
        with self._explaining():
            return self._listed or self.bucket.files.get_file_info(str(self._path))

    def _not_found(self) -> FileNotFoundError:
        return FileNotFoundError(errno.ENOENT, os.strerror(errno.ENOENT), str(self))

    @contextmanager
    def _explaining(self) -> Iterator[None]:
        try:
            yield
        except FileNotFoundError:
            raise self._not_found() from None
        except OSError as error:
            raise_if_s3_failed(error)
            raise


@cache
def _has_extra() -> bool:
    return all(map(find_spec, ("boto3", "fsspec")))


def _matches(parts: tuple[str, ...], pattern: str) -> bool:
    if not parts or not pattern:
        return not parts and pattern in ("", "**")
    first, _, rest = pattern.partition("/")
    if first == "**":
        return _matches(parts, rest) or _matches(parts[1:], pattern)
    return fnmatchcase(parts[0], first) and _matches(parts[1:], rest)

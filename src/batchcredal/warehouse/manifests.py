"""The numbered manifests of a directory store. A file is in the store once a manifest names it, and not before."""

import os
import time
from collections.abc import Iterator, Mapping
from contextlib import contextmanager, suppress
from itertools import pairwise
from pathlib import Path

import pydantic

from batchcredal.choices import RowTable
from batchcredal.errors import TryLaterError, UsageError
from batchcredal.warehouse.disk import flush, unique_name
from batchcredal.warehouse.layout import Layout
from batchcredal.warehouse.schema import check_format

PRIVATE_FOLDER = "_batchcredal"

_RelativePath = pydantic.Field(pattern=r"^\w+(/[\w=%~-][\w=%~.-]*)+$")  # never leads out of the store


class RunFiles(pydantic.BaseModel):
    """One run's rows of one table: `{prefix}0.parquet`, `{prefix}1.parquet`, and so on."""

    table: RowTable
    run_id: int
    partition_id: str
    prefix: str = _RelativePath
    count: int
    carried: dict[str, str]  # the types that the run's key and kept columns had

    @property
    def paths(self) -> list[str]:
        return [f"{self.prefix}{number}.parquet" for number in range(self.count)]


class Snapshot(pydantic.BaseModel):
    """A small table, whole."""

    path: str = _RelativePath
    checksum: str


class _Format(pydantic.BaseModel):
    format_version: int


class Manifest(_Format):
    number: int
    job: str
    layout: Layout
    ledger: dict[str, Snapshot]  # from which the store is restored
    small_tables: dict[str, Snapshot]  # for loaders, and made again if they are lost
    rows: list[RunFiles]

    @property
    def snapshot_paths(self) -> list[str]:
        return [snapshot.path for snapshots in (self.ledger, self.small_tables) for snapshot in snapshots.values()]

    def paths_beyond(self, other: "Manifest | None") -> list[str]:
        """The files that this one names, and the other does not."""
        named = {*(files.prefix for files in other.rows), *other.snapshot_paths} if other else set()
        paths = [path for files in self.rows if files.prefix not in named for path in files.paths]
        return paths + [path for path in self.snapshot_paths if path not in named]


class Manifests:
    """Readers need no lock. Hold the store's to commit or to remove files."""

    def __init__(self, root: Path) -> None:
        self._root, self._folder = root, root / PRIVATE_FOLDER / "manifests"

    def numbers(self) -> list[int]:
        return sorted(int(file.stem) for file in self._folder.glob("[0-9]" * 12 + ".json"))

    def latest(self) -> Manifest | None:
        numbers = self.numbers()
        return self._read(self._file(numbers[-1])) if numbers else None

    @contextmanager
    def committing(self, manifest: Manifest, new_files: Mapping[str, Path]) -> Iterator[None]:
        """The files are in place inside, and committed on leaving.

        The draft comes first, so that the files of a commit that was cut short can be found and removed.
        """
        self._folder.mkdir(parents=True, exist_ok=True)
        draft = self._folder / f"{unique_name()}.draft"
        try:
            draft.write_text(manifest.model_dump_json(), encoding="utf-8")
            for path, file in new_files.items():
                (self._root / path).parent.mkdir(parents=True, exist_ok=True)
                os.link(file, self._root / path)  # the staged part stays, as a checkpoint
            folders = {self._root / folder for path in new_files for folder in Path(path).parents}
            flush(draft, *new_files.values(), *folders)
            yield
            try:
                os.link(draft, self._file(manifest.number))  # unlike a rename, it never replaces
            except FileExistsError as error:
                raise TryLaterError(f"Another process has just committed to {self._root}. Run again.") from error
        except BaseException:
            self.remove_drafts()
            raise
        flush(self._folder)
        draft.unlink()

    def remove_drafts(self) -> None:
        for draft in self._folder.glob("*.draft"):
            with suppress(pydantic.ValidationError):  # it was torn, so no file had been placed
                self._remove(Manifest.model_validate_json(draft.read_bytes()).paths_beyond(self.latest()))
            draft.unlink()

    def expired(self, grace: float) -> list[int]:
        """Those whose successors are at least `grace` seconds old."""
        numbers, expired = self.numbers(), []
        for number, successor in pairwise(numbers):
            if time.time() - self._file(successor).stat().st_mtime < grace:
                break
            expired.append(number)
        return expired

    def remove_expired(self, grace: float) -> None:
        """A file that leaves the manifests never comes back."""
        if expired := self.expired(grace):
            survivor = self._read(self._file(self.numbers()[len(expired)]))
            for number in expired:
                self._remove(self._read(self._file(number)).paths_beyond(survivor))
                self._file(number).unlink()

    def _remove(self, paths: list[str]) -> None:
        for path in paths:
            (self._root / path).unlink(missing_ok=True)
        for folder in sorted({folder for path in paths for folder in Path(path).parents[:-2]}, reverse=True):
            with suppress(OSError):  # it is not empty
                (self._root / folder).rmdir()

    def _file(self, number: int) -> Path:
        return self._folder / f"{number:012}.json"

    def _read(self, file: Path) -> Manifest:
        text = file.read_bytes()
        try:
            check_format(_Format.model_validate_json(text).format_version, str(self._root))
            return Manifest.model_validate_json(text)
        except pydantic.ValidationError as error:
            raise UsageError(f"{file} is damaged: {error.errors()[0]['msg']}. Restore it from a backup.") from error

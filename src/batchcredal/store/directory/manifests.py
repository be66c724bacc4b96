"""The numbered manifests of a directory store, each of which lists the files of one commit.

A file is part of the store only once a manifest names it.
"""

import logging
import re
import time
from collections.abc import Collection, Iterable, Iterator, Mapping
from contextlib import contextmanager, suppress
from itertools import pairwise, takewhile
from pathlib import Path
from typing import Annotated

import pydantic

from batchcredal.errors import BatchcredalError, TryLaterError, UsageError
from batchcredal.hashing import unique_name
from batchcredal.storage.atomic import create_file, place_files, remove_files, replace_text
from batchcredal.storage.paths import AnyPath, relative_name
from batchcredal.storage.store_names import PRIVATE_FOLDER, RowTable
from batchcredal.store.run_folder import numbered
from batchcredal.store.schema.layout import Layout
from batchcredal.store.schema.results_schema import check_format

log = logging.getLogger(__name__)

# No part of the path may start with a dot, so a manifest cannot name a file outside the store.
_RelativePath = pydantic.Field(pattern=r"^\w+(/[\w=%~-][\w=%~.-]*)+$")


class RunFiles(pydantic.BaseModel):
    """The files that hold one run's rows of one table: `{prefix}0.parquet`, `{prefix}1.parquet`, and so on."""

    table: RowTable
    run_id: int
    partition_id: str
    prefix: str = _RelativePath
    count: int
    carried: dict[str, str]  # the types that the run's key and kept columns had
    format_version: int = 2  # the store format in which the files were written. Format 2 did not record it.

    @property
    def paths(self) -> list[str]:
        return [numbered(self.prefix, number) for number in range(self.count)]


class Snapshot(pydantic.BaseModel):
    """A Parquet file that holds the whole of a small table, with a checksum of the table's rows."""

    path: str = _RelativePath
    checksum: str


class _Format(pydantic.BaseModel):
    """The field of a manifest that is read first, so that a newer format is not reported as damage."""

    format_version: int


class Commit(_Format):
    """The content of one numbered manifest file: everything that is in the store after that commit."""

    number: int
    job: str
    layout: Layout
    ledger: dict[str, Snapshot]  # the internal tables, from which each transaction restores the ledger
    small_tables: dict[str, Snapshot]  # public tables for other warehouses to load, rewritten if lost
    rows: list[RunFiles]

    @property
    def snapshot_paths(self) -> list[str]:
        return [snapshot.path for snapshots in (self.ledger, self.small_tables) for snapshot in snapshots.values()]

    @property
    def prefixes(self) -> set[str]:
        """The path prefix of each run's files, and the whole path of each snapshot."""
        return {*(files.prefix for files in self.rows), *self.snapshot_paths}

    def paths_beyond(self, other: Commit | None) -> list[str]:
        """Returns the paths of the files that this commit names and `other` does not."""
        named = other.prefixes if other else set()
        paths = [path for files in self.rows if files.prefix not in named for path in files.paths]
        return paths + [path for path in self.snapshot_paths if path not in named]


class _Draft(pydantic.BaseModel):
    """A record of files that are about to be added to the store, so that they can be removed if never committed.

    The files may still be committed until manifest `number` exists and the attempt `run_id`, if there is one, has
    ended. Only these two facts decide it, and never the state of a lock. `is_ended` marks a draft whose attempt ended
    without committing the files, and which is kept a while to catch files that arrive late.
    """

    number: int
    run_id: int | None = None
    is_ended: bool = False
    prefixes: list[Annotated[str, _RelativePath]]


class Commits:
    """The folder of a directory store's manifests and drafts.

    Reading needs no lock. A writer should hold the store's lock, which saves it from losing the race for the next
    number, and keeps other writers from seeing a half-written draft.
    """

    def __init__(self, root: AnyPath) -> None:
        self._root = root
        self._folder = root / PRIVATE_FOLDER / "manifests"
        # The steps of tidying tend to fail for the same reason, so only the first failure is logged.
        self._has_warned = False

    def numbers(self) -> list[int]:
        return list(self._listed())

    def latest(self) -> Commit | None:
        numbers = self.numbers()
        return self._read(numbers[-1]) if numbers else None

    def reserve(self, run_id: int, prefixes: list[str]) -> None:
        """Records that a running attempt will write files with these prefixes into the store, ahead of its commit."""
        self._write_draft(_Draft(number=self.numbers()[-1], run_id=run_id, prefixes=prefixes))

    @contextmanager
    def committing(self, manifest: Commit, new_files: Mapping[str, Path], scratch: Path) -> Iterator[None]:
        """Puts new files into the store, runs the block, and then commits by creating the manifest's file.

        `new_files` maps paths in the store to local files. They are removed from the store again if the block raises.
        The manifest is created only if its number is free, so of two concurrent commits only one succeeds.
        """
        prefixes = sorted({re.sub(r"(?<=-)\d+\.parquet$", "", path) for path in new_files})
        draft = self._write_draft(_Draft(number=manifest.number, prefixes=prefixes))
        content = scratch / "manifest.json"
        try:
            content.write_text(manifest.model_dump_json(), encoding="utf-8")
            place_files(self._root, new_files)
            yield
        except BaseException:
            with suppress(BatchcredalError):  # the first error matters more, and the draft remains
                remove_files(self._root, list(new_files))
                remove_files(self._folder, [draft])
            raise
        is_created = create_file(self._folder / _name(manifest.number), content)
        # Creating the file is not proof enough. A writer that was paused during several other commits could take a
        # number whose manifest has since expired and been removed.
        if not is_created or self.numbers()[-1] != manifest.number:
            raise TryLaterError(f"Another process has just committed to {self._root}. Run again.")
        with self._tidying():
            remove_files(self._folder, [draft])

    def settle_drafts(self, manifest: Commit, running: Collection[int] | None, grace: float) -> None:
        """Removes the drafts whose files can no longer be committed, and those of the files that no manifest names.

        `running` has the ids of the attempts that are running as of `manifest`. None means that they are not known, so
        every attempt's draft is kept. A failed attempt's files are looked for again for `grace` seconds.
        """
        with self._tidying():
            drafts: list[AnyPath] = [*self._folder.glob("*.draft")]
            for file in drafts:
                self._settle(file, manifest, running, grace)

    def remove_expired(self, grace: float) -> None:
        """Removes each manifest that was superseded at least `grace` seconds ago, and the files that expire with it.

        A file that one manifest drops is never named by a later one, so it is enough to compare with the oldest
        manifest that stays.
        """
        with self._tidying():
            listed = self._listed()
            now = time.time()
            aged = list(takewhile(lambda pair: now - listed[pair[1]].stat().st_mtime >= grace, pairwise(listed)))
            if aged:
                survivor = self._read(aged[-1][1])
                for number, _ in aged:
                    remove_files(self._root, self._read(number).paths_beyond(survivor))
                    remove_files(self._folder, [_name(number)])

    @contextmanager
    def _tidying(self) -> Iterator[None]:
        """Logs a warning instead of raising, if the block fails to remove unused files.

        Tidying comes after the commit, so its failure must not fail the run. A draft or a manifest is removed only
        after the files that it names, so a later commit finds them again.
        """
        try:
            yield
        except (BatchcredalError, OSError) as error:
            if not self._has_warned:
                log.warning("Unused files stay in %s until a later run can remove them. %s", self._root, error)
            self._has_warned = True

    def _settle(self, file: AnyPath, manifest: Commit, running: Collection[int] | None, grace: float) -> None:
        # A half-written draft can simply be removed, because its files are written only after it is complete.
        with suppress(pydantic.ValidationError, FileNotFoundError):
            draft = _Draft.model_validate_json(file.read_bytes())
            may_be_running = draft.run_id is not None and (running is None or draft.run_id in running)
            if draft.number > manifest.number or may_be_running:
                return
            remove_files(self._root, self._unnamed(draft, manifest))
            if draft.is_ended and time.time() - file.stat().st_mtime < grace:
                return
            if draft.run_id is not None and manifest.prefixes.isdisjoint(draft.prefixes):
                # Tasks of a run that failed may still be writing, so their files are looked for again.
                self._write_draft(_Draft(number=draft.number, prefixes=draft.prefixes, is_ended=True))
        remove_files(self._folder, [file.name])

    def _unnamed(self, draft: _Draft, manifest: Commit) -> list[str]:
        """Returns the existing files of a draft that no manifest from the draft's number onwards names."""
        found = [
            relative_name(file, self._root)
            for prefix in set(draft.prefixes) - manifest.prefixes
            for file in self._root.glob(f"{prefix}*")
        ]
        since = [number for number in self.numbers() if number >= draft.number] if found else []
        named = tuple(prefix for number in since for prefix in self._read(number).prefixes.intersection(draft.prefixes))
        return [path for path in found if not path.startswith(named)]

    def _write_draft(self, draft: _Draft) -> str:
        file = self._folder / f"{unique_name()}{'.ended' * draft.is_ended}.draft"
        if isinstance(file, Path):
            file.parent.mkdir(parents=True, exist_ok=True)
        replace_text(file, draft.model_dump_json(), f"{unique_name()}.draft")
        return file.name

    def _listed(self) -> dict[int, AnyPath]:
        # A manifest's name is its number, padded to 12 digits by `_name`.
        files: Iterable[AnyPath] = self._folder.glob("[0-9]" * 12 + ".json")
        return dict(sorted((int(file.name.removesuffix(".json")), file) for file in files))

    def _read(self, number: int) -> Commit:
        text = (file := self._folder / _name(number)).read_bytes()
        try:
            check_format(_Format.model_validate_json(text).format_version, str(self._root))
            return Commit.model_validate_json(text)
        except pydantic.ValidationError as error:
            raise UsageError(f"{file} is damaged: {error.errors()[0]['msg']}. Restore it from a backup.") from error


def _name(number: int) -> str:
    return f"{number:012}.json"

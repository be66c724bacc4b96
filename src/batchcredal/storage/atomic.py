"""Atomic writes, which leave a file whole or unchanged even after a kill or a power cut."""

import os
import stat
from collections.abc import Iterator, Mapping, Sequence
from contextlib import contextmanager, suppress
from pathlib import Path

from batchcredal.storage.paths import AnyPath, for_each
from batchcredal.storage.s3.path import S3Path


def flush(*paths: Path) -> None:
    """Force files, and the entries of folders, onto the disk. Windows cannot open a folder, so it skips those."""
    for path in paths:
        if os.name == "posix" or path.is_file():
            descriptor = os.open(path, os.O_RDONLY if os.name == "posix" else os.O_RDWR)
            try:
                os.fsync(descriptor)
            finally:
                os.close(descriptor)


@contextmanager
def written_aside(file: Path, draft: Path | None = None) -> Iterator[Path]:
    """Yield the path of a draft to write. When the block ends, flush the draft and rename it to `file`.

    So `file` is never seen half written, even after a kill or a power cut. If the block raises, the draft is removed
    and `file` stays as it was. A draft that a killed process left behind is removed first.

    The draft is `<file>.part` by default. Another must be on the same file system as `file`, and writers that share no
    lock each need their own.
    """
    draft = draft or file.with_name(f"{file.name}.part")
    draft.unlink(missing_ok=True)
    try:
        yield draft
        flush(draft)
        draft.replace(file)
    finally:
        draft.unlink(missing_ok=True)


def replace_text(file: AnyPath, text: str, draft_name: str | None = None) -> None:
    """Write a text file atomically, over any that is there. Writers that share no lock each need a `draft_name`."""
    if isinstance(file, S3Path):
        file.bucket.replace(file.key, text.encode())
        return
    with written_aside(file, file.with_name(draft_name) if draft_name else None) as draft:
        draft.write_text(text, encoding="utf-8")


def replace_with_read_only(target: AnyPath, file: Path) -> None:
    """Replace `target` atomically with the local `file`, which may be gone afterwards.

    A local target becomes read-only, and must be on the same file system as `file`.
    """
    if isinstance(target, S3Path):
        target.bucket.replace(target.key, file)
        return
    # Windows neither flushes nor replaces a file that is read-only, so the order of these steps matters.
    flush(file)
    writable = file.stat().st_mode
    file.chmod(writable & ~(stat.S_IWUSR | stat.S_IWGRP | stat.S_IWOTH))
    try:
        file.replace(target)
    except PermissionError:
        target.chmod(writable)
        file.replace(target)
    flush(target.parent)


def create_file(target: AnyPath, file: Path) -> bool:
    """Create `target` from the local `file` unless it exists, and return whether it was created.

    Of two concurrent writers, only one succeeds. `file` must be small, and on the same file system as a local target.
    """
    if isinstance(target, S3Path):
        return target.bucket.put(target.key, file.read_bytes(), over=None) is not None
    flush(file)
    try:
        os.link(file, target)  # unlike a rename, it never replaces
    except FileExistsError:
        return False
    flush(target.parent)
    return True


def place_files(root: AnyPath, files: Mapping[str, Path]) -> None:
    """Link or upload local files to their paths under `root`, which are the keys of `files`.

    Such a path never stands for two different contents, so it is no error if a file is there already.
    """
    if isinstance(root, S3Path):
        for_each(lambda path: root.bucket.add((root / path).key, files[path]), list(files), root)
        return
    flush(*files.values())
    for path, file in files.items():
        (root / path).parent.mkdir(parents=True, exist_ok=True)
        with suppress(FileExistsError):
            os.link(file, root / path)  # unlike a rename, this keeps the staged file for a resumed run
    flush(*{root / folder for path in files for folder in Path(path).parents})


def remove_files(root: AnyPath, paths: Sequence[str]) -> None:
    """Remove files under `root`, and the folders that this empties, except those directly under `root`."""
    if isinstance(root, S3Path):
        root.bucket.delete([(root / path).key for path in paths])
        return
    for path in paths:
        (root / path).unlink(missing_ok=True)
    for folder in sorted({folder for path in paths for folder in Path(path).parents[:-2]}, reverse=True):
        with suppress(OSError):  # it is not empty
            (root / folder).rmdir()

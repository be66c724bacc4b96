"""Which files a path means."""

import glob
from fnmatch import fnmatch
from pathlib import Path

from batchcredal.errors import DataError, UsageError

PARTITION_MARK = "{partition}"


def with_partition(path: str, partition: str | None) -> str:
    if PARTITION_MARK not in path:
        return path
    if partition is None:
        raise UsageError(f'The path "{path}" needs a partition. Give one with --partition.')
    if partition in (".", "..") or "/" in partition or "\\" in partition:
        raise UsageError(f'The partition "{partition}" would lead out of "{path}". Use a name with no slash.')
    return path.replace(PARTITION_MARK, partition)


def list_files(path: str, folder: Path, partition: str | None) -> list[Path]:
    """The files of a path, which is a file, a folder or a glob."""
    if "://" in path:
        raise UsageError(f'"{path}" is a URL. Give a path on this machine.')
    named = Path(with_partition(path, partition))
    if (folder / named).is_file():
        return [folder / named]
    matches = [named]
    if not (folder / named).is_dir():
        pattern = with_partition(path, partition and glob.escape(partition))
        matches = [Path(match) for match in glob.glob(pattern, root_dir=folder, recursive=True)]  # noqa: PTH207
    asked_for = [part for part in named.parts if is_hidden(part)]
    visible = [
        folder / match
        for match in matches
        if all(any(fnmatch(part, asked) for asked in asked_for) for part in match.parts if is_hidden(part))
    ]
    files = sorted({file for match in visible for file in _files_at(match)})
    for parent in {parent for file in files for parent in file.parents}:
        if (parent / "_delta_log").is_dir():
            raise DataError(f"{parent} is a Delta table, whose files include deleted rows. Export it to plain Parquet.")
    return files


def would_include(path: str, file: Path) -> bool:
    """Whether a path, relative to the working folder, would take in a file that is yet to be written."""
    pattern, target = Path(path).resolve(), file.resolve()
    if "**" in path:
        return fnmatch(str(target), str(pattern).replace("**/", "*"))
    return any(place == pattern or place.match(str(pattern)) for place in (target, *target.parents))


def _files_at(place: Path) -> list[Path]:
    if not place.is_dir():
        return [place]
    return [file for child in place.iterdir() if not is_hidden(child.name) for file in _files_at(child)]


def is_hidden(name: str) -> bool:
    """Writers keep markers and unfinished files under such names."""
    return name.startswith(("_", ".")) and "=" not in name

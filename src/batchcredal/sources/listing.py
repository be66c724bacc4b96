"""Listing the files and the partitions that a path refers to."""

import glob
import os
import re
from fnmatch import fnmatch
from pathlib import Path

from batchcredal.errors import UsageError
from batchcredal.partition_names import PARTITION_MARK, with_partition
from batchcredal.sources.table_folders import check_are_plain_files
from batchcredal.storage.paths import AnyPath, anchored, relative_name
from batchcredal.storage.s3.path import S3Path


def list_files(path: str, job_folder: Path, partition: str | None) -> list[AnyPath]:
    """Return the files that a path refers to, sorted. The path is a file, a folder or a glob.

    Hidden files and folders are left out, unless the path itself asks for them.
    """
    with_partition(path, partition)  # Called only to validate, so that an error quotes the whole path.
    folder, path = anchored(path, job_folder)
    named = Path(with_partition(path, partition))
    if (folder / named).is_file():
        check_are_plain_files([folder / named])
        return [folder / named]
    found = {named: folder / named}
    if not (folder / named).is_dir():
        found = matches(with_partition(path, partition and glob.escape(partition)), folder)
    asked_for = [part for part in named.parts if is_hidden(part)]
    visible = [
        full_path
        for match, full_path in found.items()
        if all(
            any(part == asked or fnmatch(part, asked) for asked in asked_for) for part in match.parts if is_hidden(part)
        )
    ]
    files = sorted({file for match in visible for file in _files_at(match)}, key=lambda file: file.parts)
    check_are_plain_files(files)
    return files


def matches(pattern: str, folder: AnyPath) -> dict[Path, AnyPath]:
    """Return the paths that a glob matches in `folder`, each under its name as the glob spells it."""
    if isinstance(folder, S3Path):
        return {Path(relative_name(match, folder)): match for match in folder.glob(Path(pattern).as_posix())}
    return {Path(name): folder / name for name in glob.glob(pattern, root_dir=folder, recursive=True)}  # noqa: PTH207


def would_include(path: AnyPath, file: AnyPath) -> bool:
    """Return whether a path or a glob would include `file`, which need not exist yet."""
    pattern, target = (Path(os.sep, str(given.resolve())) for given in (path, file))
    if "**" in str(path):
        return fnmatch(str(target), str(pattern).replace("**/", "*"))
    return any(candidate == pattern or candidate.match(str(pattern)) for candidate in (target, *target.parents))


def _files_at(path: AnyPath) -> list[AnyPath]:
    if not path.is_dir():
        return [path]
    return [file for child in path.iterdir() if not is_hidden(child.name) for file in _files_at(child)]


def is_hidden(name: str) -> bool:
    """Return whether a name starts with _ or a dot. Writers give such names to markers and unfinished files."""
    return name.startswith(("_", "."))


def list_partitions(path: str, job_folder: Path) -> list[str]:
    """Return the partitions for which a path has at least one file."""
    if PARTITION_MARK not in path:
        raise UsageError(
            f"The source's partitions cannot be listed. Put {PARTITION_MARK} in its path, or give a query that uses "
            "$partition a partition_query."
        )
    return [partition for partition in _candidates(path, job_folder) if list_files(path, job_folder, partition)]


def _candidates(path: str, job_folder: Path) -> set[str]:
    """Return the possible partitions, from the names that match the path's first component with {partition} in it."""
    folder, path = anchored(path, job_folder)
    parts = Path(path).parts
    depth = next(number for number, part in enumerate(parts) if PARTITION_MARK in part)
    before, after = parts[depth].split(PARTITION_MARK, 1)
    # In "{partition}-*.parquet" a date's own dashes belong to it, so the partition is matched greedily.
    name = re.compile(f"{_as_regex(before)}(?P<partition>.+){_as_regex(after)}")
    pattern = str(Path(*parts[: depth + 1])).replace(PARTITION_MARK, "*")
    names = {match.name for match in matches(pattern, folder)}
    visible = (found for found in names if is_hidden(before) or not is_hidden(found))
    return {match["partition"] for found in visible if (match := name.fullmatch(found))}


def _as_regex(pattern: str) -> str:
    """Translate part of a glob into a regular expression. {partition} must repeat the group of that name."""
    wildcards = {"*": ".*?", "?": ".", PARTITION_MARK: "(?P=partition)"}
    pieces = re.split(rf"(\*|\?|\[[^]]+\]|{re.escape(PARTITION_MARK)})", pattern)
    return "".join(wildcards.get(piece, ".") if number % 2 else re.escape(piece) for number, piece in enumerate(pieces))

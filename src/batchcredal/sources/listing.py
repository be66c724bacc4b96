"""Which files a path means."""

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
    """The files of a path, which is a file, a folder or a glob."""
    with_partition(path, partition)  # its errors name the whole path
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
        place
        for match, place in found.items()
        if all(
            any(part == asked or fnmatch(part, asked) for asked in asked_for) for part in match.parts if is_hidden(part)
        )
    ]
    files = sorted({file for match in visible for file in _files_at(match)}, key=lambda file: file.parts)
    check_are_plain_files(files)
    return files


def matches(pattern: str, folder: AnyPath) -> dict[Path, AnyPath]:
    """Of a glob, by their names as the glob spells them."""
    if isinstance(folder, S3Path):
        return {Path(relative_name(place, folder)): place for place in folder.glob(Path(pattern).as_posix())}
    return {Path(name): folder / name for name in glob.glob(pattern, root_dir=folder, recursive=True)}  # noqa: PTH207


def would_include(path: AnyPath, file: AnyPath) -> bool:
    """Whether a path or a glob would take in a file that is yet to be written."""
    pattern, target = (Path(os.sep, str(place.resolve())) for place in (path, file))
    if "**" in str(path):
        return fnmatch(str(target), str(pattern).replace("**/", "*"))
    return any(place == pattern or place.match(str(pattern)) for place in (target, *target.parents))


def _files_at(place: AnyPath) -> list[AnyPath]:
    if not place.is_dir():
        return [place]
    return [file for child in place.iterdir() if not is_hidden(child.name) for file in _files_at(child)]


def is_hidden(name: str) -> bool:
    """Writers keep markers and unfinished files under such names."""
    return name.startswith(("_", "."))


def list_partitions(path: str, job_folder: Path) -> list[str]:
    """The partitions for which a path has any file."""
    if PARTITION_MARK not in path:
        raise UsageError(
            f"The source's partitions cannot be listed. Put {PARTITION_MARK} in its path, or give a query that uses "
            "$partition a partition_query."
        )
    return [partition for partition in _candidates(path, job_folder) if list_files(path, job_folder, partition)]


def _candidates(path: str, job_folder: Path) -> set[str]:
    """From the names that match the first part of the path that has the mark."""
    folder, path = anchored(path, job_folder)
    parts = Path(path).parts
    depth = next(number for number, part in enumerate(parts) if PARTITION_MARK in part)
    before, after = parts[depth].split(PARTITION_MARK, 1)
    # In "{partition}-*.parquet" a date's own dashes belong to it, so the partition takes all that it can.
    name = re.compile(f"{_as_regex(before)}(?P<partition>.+){_as_regex(after)}")
    pattern = str(Path(*parts[: depth + 1])).replace(PARTITION_MARK, "*")
    names = {match.name for match in matches(pattern, folder)}
    visible = (found for found in names if is_hidden(before) or not is_hidden(found))
    return {match["partition"] for found in visible if (match := name.fullmatch(found))}


def _as_regex(pattern: str) -> str:
    wildcards = {"*": ".*?", "?": ".", PARTITION_MARK: "(?P=partition)"}
    pieces = re.split(rf"(\*|\?|\[[^]]+\]|{re.escape(PARTITION_MARK)})", pattern)
    return "".join(wildcards.get(piece, ".") if number % 2 else re.escape(piece) for number, piece in enumerate(pieces))

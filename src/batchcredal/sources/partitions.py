"""Which partitions a source has."""

import re
from pathlib import Path
from urllib.parse import quote, unquote

from batchcredal.db.instance import DuckDb
from batchcredal.errors import TryLaterError, UsageError
from batchcredal.job.settings import Location, Source
from batchcredal.partition_names import PARTITION_MARK, oldest_first
from batchcredal.sources.listing import is_hidden, list_files, matches
from batchcredal.sources.open import open_table
from batchcredal.storage.paths import anchored


def hides_partitions(source: Source) -> bool:
    """A query's partitions are known only to a `partition_query`."""
    return source.query is not None and source.partition_query is None


def find_partitions(source: Source, folder: Path, engine: DuckDb) -> list[str]:
    """Oldest first. There is at least one."""
    if found := oldest_first(_partitions(source, folder, engine), source.partition_format):
        return found
    raise TryLaterError(f'"{source.path or source.database}" has no partition yet. Check the path, or wait for one.')


def spelled_as_in(location: Location, folder: Path, partition: str | None) -> str | None:
    """A partition as this location's folders spell it. Each writer escapes other characters, such as : as %3A."""
    if partition is None or PARTITION_MARK not in (location.path or ""):
        return partition
    path, text = str(location.path), unquote(partition)
    if quote(text, safe="") == partition == text or list_files(path, folder, partition):
        return partition
    return min((name for name in _candidates(path, folder) if unquote(name) == text), default=partition)


def _partitions(source: Source, folder: Path, engine: DuckDb) -> list[str]:
    if source.partition_query is not None:
        with open_table(Location(database=source.database, query=source.partition_query), folder, engine) as table:
            if len(table.relation.columns) != 1:
                raise UsageError("partition_query under [source] must select one column: the partition.")
            with table.reading():
                found = table.relation.project("COLUMNS(*)::VARCHAR").distinct().fetchall()
        return [partition for (partition,) in found if partition]
    path = str(source.path or source.database)
    if PARTITION_MARK not in path:
        raise UsageError(
            f"The source's partitions cannot be listed. Put {PARTITION_MARK} in its path, or give a query that uses "
            "$partition a partition_query."
        )
    return [partition for partition in _candidates(path, folder) if list_files(path, folder, partition)]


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

"""Finding columns by name, in any table that a user hands us."""

import re
import unicodedata
from collections.abc import Callable, Collection, Iterable, Iterator, Mapping, Sequence
from typing import Any

import pyarrow as pa
import pyarrow.compute as pc

from batchcredal.errors import DataError, UsageError, did_you_mean, listed


class ByColumn[Value](Mapping[str, Value]):
    """A mapping from column names that ignores their letter case, as SQL does."""

    def __init__(self, values: Mapping[str, Value] | Iterable[tuple[str, Value]]) -> None:
        self._entries = {name.casefold(): (name, value) for name, value in dict(values).items()}

    def __getitem__(self, name: str) -> Value:
        return self._entries[name.casefold()][1]

    def __iter__(self) -> Iterator[str]:
        return (name for name, _ in self._entries.values())

    def __len__(self) -> int:
        return len(self._entries)


def column_names(names: Iterable[str]) -> ByColumn[str]:
    """Return a mapping that finds the given names in any letter case, and gives their original spelling."""
    return ByColumn((name, name) for name in names)


def is_numeric(kind: pa.DataType) -> bool:
    tests = (pa.types.is_floating, pa.types.is_integer, pa.types.is_boolean, pa.types.is_decimal, pa.types.is_null)
    return any(test(_decoded(kind)) for test in tests)


def is_text(kind: pa.DataType) -> bool:
    return _decoded(kind) in (pa.string(), pa.large_string(), pa.string_view())


def is_list(kind: pa.DataType) -> bool:
    return any(test(kind) for test in (pa.types.is_list, pa.types.is_large_list, pa.types.is_fixed_size_list))


def innermost(kind: pa.DataType) -> tuple[pa.DataType, int]:
    """Return the type inside any nested lists, and how many lists deep it lies."""
    depth = 0
    while is_list(kind):
        kind = kind.value_type
        depth += 1
    return kind, depth


def is_filled(texts: pa.Array | pa.ChunkedArray) -> pa.Array | pa.ChunkedArray:
    """Return a mask of the values that are neither NULL nor blank."""
    return pc.not_equal(pc.utf8_trim_whitespace(texts.cast(pa.string())), "").fill_null(False)


def plain_text(text: str) -> str:
    """Return text without the white space around it, and with each accent joined to its letter (Unicode's NFC)."""
    return unicodedata.normalize("NFC", text.strip())


def _decoded(kind: pa.DataType) -> pa.DataType:
    return kind.value_type if pa.types.is_dictionary(kind) else kind


def whole(column: pa.Array | pa.ChunkedArray) -> pa.Array:
    """Return a column as one contiguous array. It is copied only if it has several chunks."""
    if not isinstance(column, pa.ChunkedArray):
        return column
    return column.chunk(0) if column.num_chunks == 1 else column.combine_chunks()


def in_groups[Value](items: Iterable[Value], size_of: Callable[[Value], int], least: int) -> Iterator[list[Value]]:
    """Yield consecutive items in groups whose sizes add up to at least `least`. The last group may be smaller."""
    group = []
    size = 0
    for item in items:
        group.append(item)
        size += size_of(item)
        if size >= least:
            yield group
            group = []
            size = 0
    if group:
        yield group


def joined_batches(batches: Iterable[pa.RecordBatch], most_rows: int) -> Iterator[pa.RecordBatch]:
    """Join short batches into longer ones, of up to `most_rows` rows.

    Each batch becomes a chunk, and each chunk has fixed costs and makes a file of its own.
    """
    waiting: list[pa.RecordBatch] = []
    waiting_rows = 0
    for batch in batches:
        if waiting and waiting_rows + batch.num_rows > most_rows:
            yield _drained(waiting)
            waiting_rows = 0
        waiting.append(batch)
        waiting_rows += batch.num_rows
        if waiting_rows >= most_rows:
            yield _drained(waiting)
            waiting_rows = 0
    if waiting:
        yield _drained(waiting)


def _drained(batches: list[pa.RecordBatch]) -> pa.RecordBatch:
    """Return the batches joined into one, and empty the list."""
    joined = batches[0] if len(batches) == 1 else pa.concat_batches(batches)
    batches.clear()
    return joined


def is_pandas_index(name: str) -> bool:
    """Return whether a column has the name that pandas gives to an unnamed index when it writes a frame."""
    return re.fullmatch(r"__index_level_\d+__", name) is not None


def as_arrow(table: Any, needed: Sequence[str] = ()) -> pa.Table:
    """Convert an Arrow, polars or pandas table to Arrow. If `needed` names columns, others may be left out."""
    if not hasattr(table, "__arrow_c_stream__"):
        raise UsageError(f"Expected an Arrow, polars or pandas table, but got {type(table).__name__}.")
    if hasattr(table, "loc"):  # pandas converts by copying, and fails on a column of mixed objects
        wanted = {name.casefold() for name in needed}
        names = [str(name).casefold() for name in table.columns]
        if wanted and wanted <= set(names):
            table = table.loc[:, [name in wanted for name in names]]
    try:
        converted = pa.table(table)
    except (pa.ArrowException, OverflowError, TypeError, ValueError) as error:
        raise DataError(
            f"The table cannot be read as Arrow ({error}). Give each column one type, as with astype(str)."
        ) from error
    return converted.drop_columns(list(filter(is_pandas_index, converted.column_names)))


def check_are_not_results(carried: Iterable[str], result_names: Collection[str]) -> None:
    """Refuse a key or kept column that has the name of a result, in any letter case, since SQL ignores case."""
    if taken := [name for name in carried if name.casefold() in result_names]:
        raise UsageError(
            f"The results have a column {listed(taken)} of their own, so no key or kept column can have that name. "
            "Rename it in the source, or in a query."
        )


def find_columns(wanted: Sequence[str], present: Sequence[str], where: str, needed_by: str) -> list[str]:
    """Return the table's own spelling of each wanted column. Letter case is ignored where that is unambiguous."""
    by_folded_name: dict[str, list[str]] = {}
    for name in present:
        by_folded_name.setdefault(name.casefold(), []).append(name)
    found = []
    missing = []
    for name in wanted:
        alike = by_folded_name.get(name.casefold(), [])
        matches = [other for other in alike if other == name] or [o for o in alike if o not in wanted]
        if len(matches) > 1:
            raise DataError(f'{where} has several columns that could be "{name}": {listed(matches)}. Keep one.')
        found += matches
        missing += [] if matches else [name]
    if missing:
        spare = [name for name in present if name not in found]
        advice = did_you_mean(missing[0], spare) or f" Its columns are {listed(present)}."
        raise DataError(f"{where} has no column {listed(missing)}, which {needed_by} needs.{advice}")
    return found

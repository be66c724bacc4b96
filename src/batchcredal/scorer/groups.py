"""Naming each row's group, such as `sex=Female, race=White`, from the columns of `[conformal] groups`."""

import json
import re
from collections.abc import Sequence

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from batchcredal.columns import find_columns, plain_text, whole
from batchcredal.errors import DataError, UsageError, listed

MOST_GROUPS = 1000
MOST_CELLS = 10_000  # groups times classes


def group_names(groups: Sequence[str], rows: pa.RecordBatch | pa.Table, where: str) -> pa.DictionaryArray:
    """Return the name of each row's group. A value has the same name whatever type its table gives it."""
    codes = np.zeros(rows.num_rows, dtype=np.int64)
    names: list[tuple[str, ...]] = [()]
    for group, own_name in zip(groups, find_columns(groups, rows.schema.names, where, "groups"), strict=True):
        column = whole(rows.column(own_name))
        if pa.types.is_nested(column.type):
            raise DataError(f'Column "{own_name}" of {where} has the type {column.type}, which cannot form groups.')
        plain = column.dictionary_decode() if pa.types.is_dictionary(column.type) else column
        encoded = pc.dictionary_encode(plain, null_encoding="encode")
        values = [f"{group}={_spelled(value)}" for value in encoded.dictionary.to_pylist()]
        seen, codes = np.unique(codes * len(values) + encoded.indices.fill_null(0).to_numpy(), return_inverse=True)
        names = [(*names[code // len(values)], values[code % len(values)]) for code in seen.tolist()]
    # Two values can have one name, such as 1 and 1.0 in text.
    distinct = pc.dictionary_encode(pa.array([", ".join(own) for own in names], pa.string()))
    return distinct.take(codes)


def check_group_count(count: int, class_count: int, groups: Sequence[str], where: str) -> None:
    if count > (most := min(MOST_GROUPS, MOST_CELLS // class_count)):
        raise UsageError(
            f"The values of {listed(groups)} form more than {most:,} groups in {where}, which is the limit for "
            f"{class_count:,} classes. Under [conformal], name fewer groups, or coarser ones such as bands of age."
        )


def _spelled(value: object) -> str:
    if isinstance(value, float) and not value.is_integer():
        value = np.float32(value)  # so that 0.1 is the same in a FLOAT and in a DOUBLE column
    text = plain_text(str(value)).removesuffix(" 00:00:00")
    if value is None or value != value or not text:
        return "NULL"
    if text.casefold() in ("true", "false"):
        return text.casefold()
    if re.fullmatch(r"-?\d+\.\d+", text):
        text = text.rstrip("0").rstrip(".")
    # Quotes keep a value from being taken for a missing one, or for the start of the next column.
    return json.dumps(text, ensure_ascii=False) if text == "NULL" or re.search(r'[,"]', text) else text

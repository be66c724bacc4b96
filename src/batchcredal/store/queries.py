"""The queries behind `explain` and `report`."""

import re
from collections.abc import Mapping, Sequence
from typing import Any

from batchcredal.db.instance import Connection, records
from batchcredal.db.sql_text import quoted, sql_file
from batchcredal.errors import UsageError, listed
from batchcredal.scorer.output_columns import RESULT_NAMES


def parse_key(given: Sequence[str], key: Sequence[str]) -> dict[str, str]:
    """Maps each key column to its value in the `--key` options.

    The options are either all `NAME=VALUE`, or all bare values in the order of the key's columns.
    """
    names = {name.casefold(): name for name in key}
    pairs = (text.partition("=") for text in given)
    named = {names[name.casefold()]: value for name, sign, value in pairs if sign and name.casefold() in names}
    if len(given) != len(key) or 0 < len(named) < len(key):
        raise UsageError(
            f"The key is {listed(key)}. Give one --key for each column, all as NAME=VALUE or all in order."
        )
    return {name: named[name] for name in key} if named else dict(zip(key, given, strict=True))


def rows_with_key(
    connection: Connection, view: str, run_id: int, key: Mapping[str, str], values: Mapping[str, str]
) -> list[dict[str, Any]]:
    """Returns a run's rows in `view` that have the given key, without their key and kept columns.

    `key` maps each key column to its SQL type, and `values` maps it to the wanted value as text.
    """
    # An integer key matches only text that is a whole number, because a cast would round 7.4 to the key 7.
    if any(
        kind.endswith(("INT", "INTEGER")) and not re.fullmatch(r"[-+]?\d+(\.0+)?", values[n]) for n, kind in key.items()
    ):
        return []
    matches = " AND ".join(f"{quoted(name)} = TRY_CAST(? AS {kind})" for name, kind in key.items())
    query = f"SELECT {_COLUMNS[view]} FROM {view} WHERE run_id = ? AND {matches} ORDER BY 1"
    return records(connection, query, run_id, *(values[name] for name in key))


_COLUMNS = {
    "predictions": ", ".join(RESULT_NAMES),
    "vertices": "vertex, members, probabilities",
    "rejects": "column_name, value, reason",
}


def report_rows(connection: Connection, query: str, /, **values: object) -> list[dict[str, Any]]:
    """Runs a query from sql/report/ and returns its rows. The connection must have the analysis views."""
    return records(connection, sql_file(f"report/{query}.sql"), **values)

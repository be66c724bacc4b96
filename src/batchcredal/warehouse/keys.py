"""Checking that a key identifies each row, out of core."""

from collections.abc import Sequence

from batchcredal.errors import DataError, listed
from batchcredal.warehouse.engine import Connection, Relation
from batchcredal.warehouse.sql_text import scored_columns, script


def check_key(connection: Connection, rows: Relation, key: Sequence[str], where: str) -> None:
    connection.register("_keyed", rows)
    has_null = " OR ".join(f"{scored_columns([name])} IS NULL" for name in key)
    query = script("checks/bad_key.sql", key_columns=scored_columns(key), has_null=has_null)
    for is_null, count, value in connection.execute(query).fetchall():
        if is_null:
            raise DataError(f"The key {listed(key)} is NULL in some rows of {where}. Give every row a key.")
        raise DataError(
            f"The key {listed(key)} is not unique in {where}: {count:,} rows have the value {value}. "
            "Remove the repeats, or add a column to the key."
        )

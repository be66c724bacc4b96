"""Checking that a key identifies each row, out of core."""

from collections.abc import Sequence
from itertools import pairwise

import numpy as np
import pyarrow as pa

from batchcredal.db.instance import Connection, Relation
from batchcredal.db.sql_text import scored_columns, script
from batchcredal.errors import DataError, listed


class RisingKey:
    """Tracks whether the first column of a key is an integer that strictly increases through the chunks of a source.

    Such a key is unique, so `check_key` can be skipped. That holds only if every row was seen, which is what
    `is_from_the_start` says.
    """

    def __init__(self, is_from_the_start: bool) -> None:
        self.has_risen = is_from_the_start
        self._ends = list[int]()  # the first and the last value seen, or empty before any

    @classmethod
    def joined(cls, pieces: Sequence[RisingKey]) -> RisingKey:
        """Combine the results for the pieces of a table, which must be given in the table's order."""
        ranges = [piece._ends for piece in pieces if piece._ends]
        return cls(all(piece.has_risen for piece in pieces) and all(a[-1] < b[0] for a, b in pairwise(ranges)))

    def see(self, column: pa.Array) -> None:
        self.has_risen &= pa.types.is_integer(column.type) and not column.null_count
        if self.has_risen and len(column):
            values = column.to_numpy()
            self.has_risen = bool((not self._ends or values[0] > self._ends[-1]) and np.all(values[1:] > values[:-1]))
            self._ends = [self._ends[0] if self._ends else int(values[0]), int(values[-1])]


def check_key(connection: Connection, rows: Relation, key: Sequence[str], where: str) -> None:
    """Raise a DataError if the key is NULL in a row or is repeated. `where` names the table in the message."""
    connection.register("_keyed", rows)
    has_null = " OR ".join(f"{scored_columns([name])} IS NULL" for name in key)
    query = script("queries/bad_key.sql", key_columns=scored_columns(key), has_null=has_null)
    # Given a table's statistics, DuckDB makes a hash table for all of its keys, whatever the memory limit.
    connection.execute("SET disabled_optimizers = 'statistics_propagation'")
    faults = connection.execute(query).fetchall()
    connection.execute("RESET disabled_optimizers")
    for is_null, count, value in faults:
        if is_null:
            raise DataError(f"The key {listed(key)} is NULL in some rows of {where}. Give every row a key.")
        raise DataError(
            f"The key {listed(key)} is not unique in {where}: {count:,} rows have the value {value}. "
            "Remove the repeats, or add a column to the key."
        )

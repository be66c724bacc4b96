"""Splitting rows into buckets by a hash of their key, so that each task can join or group its own buckets."""

from collections import defaultdict
from collections.abc import Iterable, Iterator, Sequence

import numpy as np
import pyarrow as pa

from batchcredal.db.instance import Connection, Relation
from batchcredal.db.sql_text import quoted

_DEALT_AT_ONCE = 2**19  # the rows that `deal` reads and splits at a time
_INSERTED_AT_ONCE = 2**17  # the rows of a table that `gather` collects before it inserts them


def deal(connection: Connection, rows: Relation, key: Sequence[str], buckets: int) -> Iterator[tuple[int, pa.Table]]:
    """Split rows into buckets by `key`, a list of SQL expressions, and yield each group with its bucket's number.

    Rows whose keys have equal values and equal types get the same bucket, on any machine.
    """
    connection.execute("SET arrow_lossless_conversion = true")
    with rows.project(f"(hash({', '.join(key)}) % {buckets})::INTEGER, *").to_arrow_reader(_DEALT_AT_ONCE) as reader:
        for batch in reader:
            # NumPy's stable sort takes linear time on small integer types.
            own = batch[0].to_numpy().astype(np.min_scalar_type(buckets))
            order = own.argsort(kind="stable")
            table = pa.table(batch.columns[1:], names=rows.columns)
            for positions in np.split(order, np.flatnonzero(np.diff(own[order])) + 1):
                yield int(own[positions[0]]), table.take(positions)


def gather(connection: Connection, dealt: Iterable[tuple[str, pa.Table]]) -> dict[str, Relation]:
    """Load groups of rows into DuckDB tables, which can spill to disk, and return the tables by name.

    A name for which no rows arrived has no table.
    """
    waiting = defaultdict[str, list[pa.Table]](list)
    tables = dict[str, Relation]()
    counts = defaultdict[str, int](int)

    def insert(name: str) -> None:
        connection.register("_dealt", pa.concat_tables(waiting.pop(name), promote_options="permissive"))
        table = quoted(f"_gathered_{name}")
        counts[name] = 0
        connection.execute(
            f"INSERT INTO {table} FROM _dealt" if name in tables else f"CREATE TABLE {table} AS FROM _dealt"
        )
        tables[name] = connection.sql(f"FROM {table}")

    for name, rows in dealt:
        waiting[name].append(rows)
        counts[name] += rows.num_rows
        if counts[name] >= _INSERTED_AT_ONCE:
            insert(name)
    for name in list(waiting):
        insert(name)
    return tables

"""Dealing rows into buckets by a key, so that machines can join or group them, each its own buckets."""

from collections import defaultdict
from collections.abc import Iterable, Iterator, Sequence

import numpy as np
import pyarrow as pa

from batchcredal.db.instance import Connection, Relation
from batchcredal.db.sql_text import quoted

_DEALT_AT_ONCE = 2**19
_INSERTED_AT_ONCE = 2**17


def deal(connection: Connection, rows: Relation, key: Sequence[str], buckets: int) -> Iterator[tuple[int, pa.Table]]:
    """`key` is SQL. Rows with equal values of equal types get the same bucket, on any machine."""
    connection.execute("SET arrow_lossless_conversion = true")
    with rows.project(f"(hash({', '.join(key)}) % {buckets})::INTEGER, *").to_arrow_reader(_DEALT_AT_ONCE) as reader:
        for batch in reader:
            own = batch[0].to_numpy().astype(np.min_scalar_type(buckets))  # which sorts in linear time
            order, table = own.argsort(kind="stable"), pa.table(batch.columns[1:], names=rows.columns)
            for places in np.split(order, np.flatnonzero(np.diff(own[order])) + 1):
                yield int(own[places[0]]), table.take(places)


def gather(connection: Connection, dealt: Iterable[tuple[str, pa.Table]]) -> dict[str, Relation]:
    """The tables of which any rows came, by name. They spill to disk if they must."""
    waiting, tables = defaultdict[str, list[pa.Table]](list), dict[str, Relation]()
    counts = defaultdict[str, int](int)

    def insert(name: str) -> None:
        connection.register("_dealt", pa.concat_tables(waiting.pop(name), promote_options="permissive"))
        table, counts[name] = quoted(f"_gathered_{name}"), 0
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

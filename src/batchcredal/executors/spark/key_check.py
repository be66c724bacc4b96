"""Checking on Spark that a run's key is unique. The keys are shuffled, so that equal ones meet in one task."""

from collections.abc import Iterator
from functools import partial

import pyarrow as pa

from batchcredal.db.instance import DuckDb
from batchcredal.db.sql_text import quoted
from batchcredal.executors.spark.flow import Flow
from batchcredal.executors.spark.shuffle import deal, gather
from batchcredal.executors.spark.tasks import Cluster, buckets_for, pieces_of_parts, task_duckdb
from batchcredal.job.settings import Runtime
from batchcredal.sources.keys import check_key
from batchcredal.sources.open_parquet import open_piece
from batchcredal.sources.parquet import Piece
from batchcredal.store.staging import Parts


def check_key_on_spark(cluster: Cluster, db: DuckDb, parts: Parts, where: str) -> None:
    runtime = cluster.job.runtime
    key = cluster.job.source.key
    pieces = [*pieces_of_parts(cluster, db, parts, "predictions"), *pieces_of_parts(cluster, db, parts, "rejects")]
    dealt = Flow.over(cluster.session, pieces).then(partial(_deal, runtime, key, buckets_for(len(pieces))))
    dealt.regrouped(len(pieces)).then(partial(_check, runtime, key, where)).collect()


def _deal(runtime: Runtime, key: list[str], buckets: int, pieces: Iterator[Piece]) -> Iterator[tuple[int, pa.Table]]:
    columns = list(map(quoted, key))
    for piece in pieces:
        with task_duckdb(runtime) as db, open_piece(piece, db) as table, table.reading():
            yield from deal(table.connection, table.relation.project(", ".join(columns)), columns, buckets)


def _check(runtime: Runtime, key: list[str], where: str, dealt: Iterator[pa.Table]) -> list[tuple[int, None]]:
    with task_duckdb(runtime) as db, db.connect() as connection:
        for keys in gather(connection, (("keys", rows) for rows in dealt)).values():
            check_key(connection, keys, key, where)
    return []

"""The key check on Spark: equal keys meet in one task."""

from collections.abc import Iterator
from functools import partial

import pyarrow as pa

from batchcredal.db.sql_text import quoted
from batchcredal.executors.spark.flow import Flow
from batchcredal.executors.spark.shuffle import deal, gather
from batchcredal.executors.spark.tasks import buckets_for, pieces_of_parts, task_engine
from batchcredal.job.settings import Runtime
from batchcredal.sources.keys import check_key
from batchcredal.sources.open import open_piece
from batchcredal.sources.parquet import Piece
from batchcredal.steps.context import JobContext
from batchcredal.store.staging import Parts


def check_key_on_spark(context: JobContext, parts: Parts, where: str) -> None:
    runtime, key = context.job.runtime, context.job.source.key
    pieces = [*pieces_of_parts(context, parts, "predictions"), *pieces_of_parts(context, parts, "rejects")]
    dealt = Flow.over(context.file.spark.session, pieces).then(partial(_deal, runtime, key, buckets_for(len(pieces))))
    dealt.regrouped(len(pieces)).then(partial(_check, runtime, key, where)).collect()


def _deal(runtime: Runtime, key: list[str], buckets: int, pieces: Iterator[Piece]) -> Iterator[tuple[int, pa.Table]]:
    columns = list(map(quoted, key))
    for piece in pieces:
        with task_engine(runtime) as engine, open_piece(piece, engine) as table, table.reading():
            yield from deal(table.connection, table.relation.project(", ".join(columns)), columns, buckets)


def _check(runtime: Runtime, key: list[str], where: str, dealt: Iterator[pa.Table]) -> list[tuple[int, None]]:
    with task_engine(runtime) as engine, engine.connect() as connection:
        for keys in gather(connection, (("keys", rows) for rows in dealt)).values():
            check_key(connection, keys, key, where)
    return []

"""Counting a run's outcomes on Spark, for its coverage table.

One shuffle, by key, brings each row and its labels to the same task. A second, by slice, brings each slice's counts
together to be summed.
"""

from collections.abc import Iterator, Mapping
from dataclasses import dataclass, replace
from functools import partial

import pyarrow as pa

from batchcredal.db.instance import Connection, DuckDb
from batchcredal.db.sql_text import quoted
from batchcredal.executors.spark.flow import Flow
from batchcredal.executors.spark.shuffle import deal, gather
from batchcredal.executors.spark.tasks import Cluster, buckets_for, pieces_of, pieces_of_parts, task_duckdb
from batchcredal.job.settings import Job
from batchcredal.monitoring.label_table import LabelTable, set_aside
from batchcredal.monitoring.outcome_counts import SLICE_COLUMNS, OutcomeCounter, Tally
from batchcredal.sources.open_parquet import open_piece
from batchcredal.sources.parquet import Piece
from batchcredal.sources.table import SourceTable
from batchcredal.store.staging import Parts

Dealt = tuple[str, pa.Table]  # some rows, with the name of their table


@dataclass(frozen=True)
class _Plan:
    job: Job
    counter: OutcomeCounter
    key: Mapping[str, str]
    partition_id: str
    buckets: int


def tally_on_spark(
    cluster: Cluster,
    db: DuckDb,
    counter: OutcomeCounter,
    parts: Parts,
    labels: SourceTable | None,
    partition_id: str,
    key: Mapping[str, str],
) -> Tally:
    session = cluster.session
    pieces = [("predictions", piece) for piece in pieces_of_parts(cluster, db, parts, "predictions")]
    tasks = len(pieces)
    plan = _Plan(cluster.job, replace(counter, of_pieces=True), key, partition_id, buckets_for(tasks))
    if labels is None:
        counted = Flow.over(session, pieces).then(partial(_count_pieces, plan))
    else:
        pieces += [("calibration_rows", piece) for piece in pieces_of_parts(cluster, db, parts, "calibration_rows")]
        pieces += [("labels", piece) for piece in pieces_of(cluster, labels)]
        counted = Flow.over(session, pieces).then(partial(_deal, plan)).regrouped(tasks).then(partial(_join, plan))
    summed = counted.regrouped(min(tasks, session.sparkContext.defaultParallelism)).then(partial(_sum, plan))
    with db.connect() as connection:
        return counter.summed(connection, summed.collect())


def _count_pieces(plan: _Plan, pieces: Iterator[tuple[str, Piece]]) -> Iterator[tuple[int, Tally]]:
    for _, piece in pieces:
        with task_duckdb(plan.job.runtime) as db, open_piece(piece, db) as table, table.reading():
            yield from _by_slice(plan, table.connection, plan.counter.without_labels(table.connection, table.relation))


def _deal(plan: _Plan, pieces: Iterator[tuple[str, Piece]]) -> Iterator[tuple[int, Dealt]]:
    key = [f"{quoted(name)}::{kind}" for name, kind in plan.key.items()]
    for name, piece in pieces:
        with task_duckdb(plan.job.runtime) as db, open_piece(piece, db) as table, table.reading():
            if name == "labels":
                assert plan.job.labels is not None
                rows = LabelTable(table, plan.job.labels, plan.job.source).picked(plan.partition_id, plan.key)
            else:
                rows = plan.counter.needed(table.relation, plan.key)
            yield from ((bucket, (name, own)) for bucket, own in deal(table.connection, rows, key, plan.buckets))


def _join(plan: _Plan, dealt: Iterator[Dealt]) -> Iterator[tuple[int, Tally]]:
    with task_duckdb(plan.job.runtime) as db, db.connect() as connection:
        tables = gather(connection, dealt)
        if (rows := tables.get("predictions")) is None:
            return
        if "labels" in tables:
            copied = set_aside(connection, tables["labels"], plan.key)
            tally = plan.counter.with_labels(connection, rows, copied, plan.key, tables.get("calibration_rows"))
        else:
            tally = plan.counter.without_labels(connection, rows, others_have_some=True)
        yield from _by_slice(plan, connection, tally)


def _by_slice(plan: _Plan, connection: Connection, tally: Tally) -> Iterator[tuple[int, Tally]]:
    """Split a tally into buckets by slice.

    A segment's most common values can be picked only once all the counts for each value are in one task.
    """
    for bucket, counts in deal(connection, connection.from_arrow(tally.counts), SLICE_COLUMNS, plan.buckets):
        yield bucket, replace(tally, counts=counts)
        tally = replace(tally, sample=None)  # The sample must reach the driver only once.


def _sum(plan: _Plan, tallies: Iterator[Tally]) -> Iterator[tuple[int, Tally]]:
    with task_duckdb(plan.job.runtime) as db, db.connect() as connection:
        if own := list(tallies):
            yield 0, plan.counter.summed(connection, own)

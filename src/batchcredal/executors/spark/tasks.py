"""What the Spark tasks of every step share: each gets a piece of a table, and a DuckDB sized to its cores."""

import math
import os
from collections.abc import Callable, Iterator
from contextlib import AbstractContextManager
from functools import partial
from pathlib import Path
from typing import NamedTuple

from pyspark import TaskContext
from pyspark.sql import SparkSession

from batchcredal.db.instance import DuckDb, start_duckdb
from batchcredal.executors.spark.flow import Flow
from batchcredal.job.settings import Job, Runtime
from batchcredal.sources.open_parquet import open_parquet, open_piece
from batchcredal.sources.parquet import ParquetFiles, Piece
from batchcredal.sources.table import SourceTable
from batchcredal.storage.store_names import RowTable
from batchcredal.store.staging import Parts

# A piece should be long enough to be worth a task's start-up, and short enough to be cheap to retry.
_LEAST_ROWS, _MOST_ROWS = 2**17, 2**22
_TASKS_FOR_A_CORE = 4


class Cluster(NamedTuple):
    """A Spark session, and the job that runs on it."""

    session: SparkSession
    job: Job


def pieces_of(
    cluster: Cluster, table: SourceTable, *, tasks_for_a_core: int = _TASKS_FOR_A_CORE, most_rows: int = _MOST_ROWS
) -> list[Piece]:
    """Split a table into pieces, one for each task."""
    tasks = tasks_for_a_core * cluster.session.sparkContext.defaultParallelism
    row_count = table.row_count or 1
    # The number of tasks stays a multiple of the number of cores, so that no core runs a last task alone.
    tasks *= math.ceil(row_count / (tasks * most_rows))
    return table.pieces(
        max(min(cluster.job.runtime.chunk_rows or _LEAST_ROWS, most_rows), math.ceil(row_count / tasks))
    )


def pieces_of_parts(cluster: Cluster, db: DuckDb, parts: Parts, name: RowTable) -> list[Piece]:
    """Split one of a run's result tables into pieces.

    Only a few of its columns are read, so these pieces are longer than those of a source.
    """
    if not (files := parts.files.get(name)):
        return []
    with open_parquet(str(files[0].parent), ParquetFiles.of_parts(files), db) as table:
        return pieces_of(cluster, table, tasks_for_a_core=1)


def buckets_for(tasks: int) -> int:
    """Return the number of buckets for a shuffle among `tasks` tasks.

    Spark assigns buckets to tasks by a hash of its own, which spreads them evenly only if there are many.
    """
    return max(128, 4 * tasks)


def for_task(runtime: Runtime) -> Runtime:
    """Return the runtime settings for the current Spark task, with one thread for each of its cores."""
    context = TaskContext.get()
    assert context is not None
    return runtime.model_copy(update={"threads": max(1, int(context.cpus()))})


def task_duckdb(runtime: Runtime) -> AbstractContextManager[DuckDb]:
    """Start a task's DuckDB. It spills into Spark's local folder, which Spark clears even if the task dies."""
    folders = os.environ.get("SPARK_LOCAL_DIRS", "").split(",")
    return start_duckdb(for_task(runtime), Path(folders[0]) if folders[0] else None)


def over_pieces[Result](cluster: Cluster, table: SourceTable, work: Callable[[SourceTable], Result]) -> list[Result]:
    flow = Flow.over(cluster.session, pieces_of(cluster, table))
    return flow.then(partial(_work_on, work, cluster.job.runtime)).collect()


def _work_on[Result](
    work: Callable[[SourceTable], Result], runtime: Runtime, pieces: Iterator[Piece]
) -> Iterator[tuple[int, Result]]:
    for piece in pieces:
        with task_duckdb(runtime) as db, open_piece(piece, db) as table:
            yield 0, work(table)

"""What the tasks of every step share: a piece of a table each, and an engine sized to their cores."""

import math
import os
from collections.abc import Callable, Iterator
from contextlib import AbstractContextManager
from functools import partial
from pathlib import Path
from typing import TypeVar

from pyspark import TaskContext

from batchcredal.db.instance import DuckDb, start_duckdb
from batchcredal.executors.spark.flow import Flow
from batchcredal.job.settings import Runtime
from batchcredal.sources.open import open_parquet, open_piece
from batchcredal.sources.parquet import ParquetFiles, Piece
from batchcredal.sources.table import SourceTable
from batchcredal.steps.context import JobContext
from batchcredal.storage.store_names import RowTable
from batchcredal.store.staging import Parts

Result = TypeVar("Result")

# A piece is worth a task's start-up, and is cheap to do again.
_LEAST_ROWS, _MOST_ROWS = 2**17, 2**22
_TASKS_FOR_A_CORE = 4


def pieces_of(
    context: JobContext, table: SourceTable, *, tasks_for_a_core: int = _TASKS_FOR_A_CORE, most_rows: int = _MOST_ROWS
) -> list[Piece]:
    tasks = tasks_for_a_core * context.file.spark.session.sparkContext.defaultParallelism
    row_count = table.row_count or 1
    tasks *= math.ceil(row_count / (tasks * most_rows))  # so that no core is left with a last one alone
    return table.pieces(
        max(min(context.job.runtime.chunk_rows or _LEAST_ROWS, most_rows), math.ceil(row_count / tasks))
    )


def pieces_of_parts(context: JobContext, parts: Parts, name: RowTable) -> list[Piece]:
    """Only a few of their columns are read, so these pieces are longer."""
    if not (files := parts.files.get(name)):
        return []
    with open_parquet(str(files[0].parent), ParquetFiles.of_parts(files), context.engine) as table:
        return pieces_of(context, table, tasks_for_a_core=1)


def buckets_for(tasks: int) -> int:
    """Spark deals buckets to tasks by a hash of its own, which is even only over many."""
    return max(128, 4 * tasks)


def for_task(runtime: Runtime) -> Runtime:
    context = TaskContext.get()
    assert context is not None
    return runtime.model_copy(update={"threads": max(1, int(context.cpus()))})


def task_engine(runtime: Runtime) -> AbstractContextManager[DuckDb]:
    """It spills where Spark does, and Spark clears up after a task that dies."""
    folders = os.environ.get("SPARK_LOCAL_DIRS", "").split(",")
    return start_duckdb(for_task(runtime), Path(folders[0]) if folders[0] else None)


def over_pieces(context: JobContext, table: SourceTable, work: Callable[[SourceTable], Result]) -> list[Result]:
    flow = Flow.over(context.file.spark.session, pieces_of(context, table))
    return flow.then(partial(_work_on, work, context.job.runtime)).collect()


def _work_on(
    work: Callable[[SourceTable], Result], runtime: Runtime, pieces: Iterator[Piece]
) -> Iterator[tuple[int, Result]]:
    for piece in pieces:
        with task_engine(runtime) as engine, open_piece(piece, engine) as table:
            yield 0, work(table)

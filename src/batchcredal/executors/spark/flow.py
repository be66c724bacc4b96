"""Pipelines of Python functions that run as Spark tasks, through `mapInArrow`. Spark schedules and retries the tasks.

The values that pass between the functions are pickled. Rows travel inside those values, so that Spark never converts
their types.
"""

import json
import logging
import pickle
import re
from collections.abc import Callable, Iterable, Iterator, Sequence
from concurrent.futures import ThreadPoolExecutor, wait
from dataclasses import dataclass, replace
from functools import partial
from typing import Any

import pyarrow as pa
from py4j.protocol import Py4JError
from pyspark import Accumulator, AccumulatorParam, Broadcast, inheritable_thread_target
from pyspark.errors import PySparkException
from pyspark.sql import DataFrame, SparkSession
from pyspark.sql.types import StructType

from batchcredal import errors
from batchcredal.columns import in_groups
from batchcredal.executors.spark.session import java_cause, without_pandas_warning
from batchcredal.hashing import unique_name
from batchcredal.storage.urls import without_secrets

log = logging.getLogger("batchcredal")

# A step takes one task's values and yields (bucket, value) pairs. The bucket matters only if the flow is regrouped.
Step = Callable[[Iterator[Any]], Iterable[tuple[int, Any]]]

_SCHEMA = pa.schema({"bucket": pa.int64(), "value": pa.binary()})
_BATCH_BYTES = 2**22  # a task hands its pickled values to Spark once they reach this size
_POLL_SECONDS = 0.2  # how often the driver looks at a running Spark job
# This finds one of our errors, as `_run_task` encodes it, in the text of Spark's exception.
_REFUSAL = re.compile(r'batchcredal (\w+Error) (".*")')


def map_in_arrow(frame: DataFrame, work: Callable[[Any], Any], schema: StructType | str) -> DataFrame:
    with without_pandas_warning():
        return frame.mapInArrow(work, schema)


class _Union(AccumulatorParam[set[Any]]):
    """An accumulator of sets, so that what a retried task reports again is counted once."""

    def zero(self, value: set[Any]) -> set[Any]:
        return set()

    def addInPlace(self, first: set[Any], second: set[Any]) -> set[Any]:
        return first | second


@dataclass(frozen=True)
class Flow:
    """A lazy pipeline of steps over a list of items. Nothing runs until `collect` is called."""

    _frame: DataFrame
    _items: Broadcast[Sequence[Any]]
    _notes: Accumulator[set[Any]]  # the tasks' warnings, and the numbers of the items that are done
    _has_steps: bool = False

    @classmethod
    def over(cls, session: SparkSession, items: Sequence[Any]) -> Flow:
        """Start a flow that has one task for each item."""
        context = session.sparkContext
        numbers = session.range(len(items), numPartitions=len(items))
        return cls(numbers, context.broadcast(items), context.accumulator(set(), _Union()))

    def then(self, step: Step) -> Flow:
        task = partial(_run_task, step, None if self._has_steps else self._items, self._notes)
        return replace(self, _frame=map_in_arrow(self._frame, task, "bucket long, value binary"), _has_steps=True)

    def regrouped(self, tasks: int) -> Flow:
        """Shuffle the values among `tasks` tasks, so that all the values of a bucket reach the same task."""
        return replace(self, _frame=self._frame.repartition(tasks, "bucket"))

    def collect(self, on_done: Callable[[set[int]], None] = lambda numbers: None) -> list[Any]:
        """Run the flow and return its values, in the order of the tasks. A retried task's values appear only once.

        While the flow runs, `on_done` is called regularly with the indexes of the items that are done.
        """
        session = self._frame.sparkSession
        tag = f"batchcredal-{unique_name()}"

        def collected() -> list[Any]:
            session.sparkContext.addJobTag(tag)
            return [pickle.loads(row.value) for row in self._frame.collect()]

        with ThreadPoolExecutor(1) as pool:
            result = pool.submit(inheritable_thread_target(session)(collected))
            try:
                while not wait([result], _POLL_SECONDS).done:
                    on_done({note for note in self._notes.value if isinstance(note, int)})
                return list(result.result())
            except (Py4JError, PySparkException) as error:
                raise _explained(error) from None
            finally:
                while not result.done():  # the job may not have been submitted yet
                    session.sparkContext.cancelJobsWithTag(tag)
                    wait([result], _POLL_SECONDS)
                for warning in sorted(note for note in self._notes.value if isinstance(note, str)):
                    log.warning("%s", warning)


class _Noting(logging.Handler):
    """A log handler that sends a task's warnings to the driver, through the accumulator."""

    def __init__(self, notes: Accumulator[set[Any]]) -> None:
        super().__init__(logging.WARNING)
        self._notes = notes

    def emit(self, record: logging.LogRecord) -> None:
        self._notes.add({record.getMessage()})


def _run_task(
    step: Step, items: Broadcast[Sequence[Any]] | None, notes: Accumulator[set[Any]], batches: Iterable[pa.RecordBatch]
) -> Iterator[pa.RecordBatch]:
    """Run one step inside a task. A first step takes its values from `items`, and a later one from `batches`."""
    if items is None:
        numbers = []
        values = (pickle.loads(value.as_buffer()) for batch in batches for value in batch["value"])
    else:
        numbers = [number for batch in batches for number in batch["id"].to_pylist()]
        values = (items.value[number] for number in numbers)
    log.addHandler(handler := _Noting(notes))
    try:
        yield from _batched(step(values))
        notes.add(set(numbers))
    except (errors.BatchcredalError, OSError) as error:
        explained = errors.explained(error) if isinstance(error, OSError) else error
        kind = next(kind for kind in type(explained).__mro__ if kind.__module__ == errors.__name__)
        # Only an error's text reaches the driver, so the text names the class, and `_explained` rebuilds the error.
        raise RuntimeError(f"batchcredal {kind.__name__} {json.dumps(str(explained))}") from None
    finally:
        log.removeHandler(handler)


def _batched(results: Iterable[tuple[int, Any]]) -> Iterator[pa.RecordBatch]:
    rows: Iterator[dict[str, Any]] = ({"bucket": bucket, "value": pickle.dumps(value)} for bucket, value in results)
    for group in in_groups(rows, lambda row: len(row["value"]), _BATCH_BYTES):
        yield pa.RecordBatch.from_pylist(group, _SCHEMA)


def _explained(error: Exception) -> Exception:
    """Translate a failed Spark job's exception into the error that the user should see."""
    text = without_secrets(str(error))
    if refusal := _REFUSAL.search(text):
        return getattr(errors, refusal[1])(json.loads(refusal[2]))  # type: ignore[no-any-return]
    if missing := re.search(
        r"No module named '\w+'|Cannot run program [^\n]*|Python in worker has different version[^\n]*", text
    ):
        return errors.UsageError(
            f"Spark's executors cannot run batchcredal: {missing[0].rstrip('.')}. "
            "Give them the driver's Python and packages, and set PYSPARK_PYTHON."
        )
    if "Traceback (most recent call last)" in text and "crashed" not in text:
        return RuntimeError(text)
    cause = java_cause(text).split("\n")[0]
    return errors.TryLaterError(f"Spark gave up: {cause[:500].rstrip('.')}. See its logs, and run again.")

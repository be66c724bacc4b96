"""Running the steps that go through every row as Spark's tasks."""

from collections.abc import Callable, Mapping
from contextlib import ExitStack, suppress
from functools import cached_property

from pyspark import Broadcast

from batchcredal.db.instance import DuckDb
from batchcredal.errors import UsageError
from batchcredal.executors.spark.key_check import check_key_on_spark
from batchcredal.executors.spark.outcome_counts import tally_on_spark
from batchcredal.executors.spark.score import score_on_spark
from batchcredal.executors.spark.session import not_parquet, spark_session
from batchcredal.executors.spark.tasks import Cluster, over_pieces
from batchcredal.model.directory import Model, ModelFiles
from batchcredal.monitoring.outcome_counts import OutcomeCounter
from batchcredal.sources.table import SourceTable
from batchcredal.steps.executor import Counted, OpenLabels, RunRows, Scored, ScoringPlan
from batchcredal.steps.job_file import JobFile
from batchcredal.store.staging import Parts


class SparkExecutor:
    """The `Executor` for a Spark cluster. Its session is found or started when a step first needs it."""

    def __init__(self, file: JobFile) -> None:
        self._file = file
        self._session_scope = ExitStack()
        self._model_files: Broadcast[ModelFiles | None] | None = None  # sent once, however many partitions are scored

    def check_can_read(self, table: SourceTable, section: str) -> None:
        if table.csv is not None:  # a folder's name does not tell which kind of files it holds
            raise UsageError(f"On Spark, {not_parquet(section)}, and {table.name} is CSV.")

    def expect(self, model: Model, row_count: int | None) -> None:
        """Nothing to do: each task tells its own copy of the model how many rows to expect."""

    def map_pieces[Result](self, table: SourceTable, work: Callable[[SourceTable], Result]) -> list[Result]:
        return over_pieces(self._cluster, table, work)

    def score(self, db: DuckDb, plan: ScoringPlan) -> tuple[Scored, Parts]:
        if self._model_files is None:
            self._model_files = self._cluster.session.sparkContext.broadcast(self._file.read_model_again())
        return score_on_spark(self._cluster, db, plan, self._model_files)

    def check_key(self, db: DuckDb, parts: Parts, where: str) -> None:
        check_key_on_spark(self._cluster, db, parts, where)

    def count_outcomes(
        self,
        db: DuckDb,
        counter: OutcomeCounter,
        rows: RunRows,
        labels: OpenLabels,
        partition_id: str,
        key: Mapping[str, str],
    ) -> Counted:
        with labels as (table, inputs):
            if "predictions" not in (parts := rows.parts()).files:
                return Counted(None, 0, inputs)
            label_rows = None if table is None else table.table
            tally = tally_on_spark(self._cluster, db, counter, parts, label_rows, partition_id, key)
        return Counted(tally, parts.row_count("calibration_rows"), inputs)

    def close(self) -> None:
        # If the session has died, this clean-up fails too, and must not hide the first error.
        with self._session_scope, suppress(Exception):
            if self._model_files is not None:
                self._model_files.unpersist()

    @cached_property
    def _cluster(self) -> Cluster:
        job = self._file.job
        return Cluster(self._session_scope.enter_context(spark_session(job.runtime.spark_master, job.name)), job)

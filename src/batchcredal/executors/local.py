"""Running every step in this process, on its threads."""

from collections.abc import Callable, Mapping
from dataclasses import dataclass

from batchcredal.db.instance import DuckDb
from batchcredal.job.settings import Job
from batchcredal.model.directory import Model
from batchcredal.monitoring.outcome_counts import OutcomeCounter
from batchcredal.sources.keys import check_key
from batchcredal.sources.table import SourceTable
from batchcredal.steps.executor import Counted, OpenLabels, RunRows, Scored, ScoringPlan
from batchcredal.steps.score_stream import score_source
from batchcredal.steps.write_parts import PartWriter
from batchcredal.store.staging import Parts, Stage
from batchcredal.vocabulary import GROUP_COLUMN


@dataclass(frozen=True)
class LocalExecutor:
    """The `Executor` for one machine, on which a table is one piece."""

    job: Job

    def check_can_read(self, table: SourceTable, section: str) -> None:
        """Nothing to check: this executor reads any table that can be opened."""

    def expect(self, model: Model, row_count: int | None) -> None:
        model.expect(row_count)

    def map_pieces[Result](self, table: SourceTable, work: Callable[[SourceTable], Result]) -> list[Result]:
        return [work(table)]

    def score(self, db: DuckDb, plan: ScoringPlan) -> tuple[Scored, Parts]:
        stage = Stage(plan.workspace.parts, plan.store.part_format)
        partition_id = plan.attempt.partition_id
        writer = PartWriter(
            plan.scorer, plan.source, stage, partition_id, self.job.output.vertices, plan.calibration_rows
        )
        # Thresholds that adapt can differ between two attempts of one recipe, if labels arrived between them.
        return score_source(
            self.job, writer, stage, f"{plan.attempt.recipe_id} {plan.attempt.calibration_id}", plan.progress
        ), stage.parts()

    def check_key(self, db: DuckDb, parts: Parts, where: str) -> None:
        with db.connect() as connection:
            check_key(connection, parts.keys(connection, self.job.source.key), self.job.source.key, where)

    def count_outcomes(
        self,
        db: DuckDb,
        counter: OutcomeCounter,
        rows: RunRows,
        labels: OpenLabels,
        partition_id: str,
        key: Mapping[str, str],
    ) -> Counted:
        # The labels are copied and closed first, because they and the rows may each lie in a DuckDB file.
        with labels as (table, inputs):
            copied = None if table is None else table.set_aside(partition_id, key)
        with rows.open() as (connection, predictions, calibration_rows):
            if predictions is None:
                return Counted(None, 0, inputs)
            if copied is None:
                results = rows.results(connection) if set(counter.segments) <= {GROUP_COLUMN} else None
                tally = counter.without_labels(connection, predictions if results is None else results)
            else:
                tally = counter.with_labels(connection, predictions, copied, key, calibration_rows)
            return Counted(tally, 0 if calibration_rows is None else calibration_rows.shape[0], inputs)

    def close(self) -> None:
        """Nothing to do: each step ends its own threads."""

"""The `Executor` protocol: the seam between a job's steps and where they run, on this machine or on Spark."""

from collections.abc import Callable, Mapping
from contextlib import AbstractContextManager
from dataclasses import dataclass, field
from typing import NamedTuple, Protocol

from batchcredal.db.instance import Connection, DuckDb, Relation
from batchcredal.model.directory import Model
from batchcredal.monitoring.label_table import LabelTable
from batchcredal.monitoring.outcome_counts import OutcomeCounter, Tally
from batchcredal.scorer.feature_counts import Counts
from batchcredal.scorer.scoring import ChunkScorer
from batchcredal.sources.table import SourceTable
from batchcredal.steps.bind_source import BoundSource
from batchcredal.steps.calibration_rows import CalibrationProfile
from batchcredal.store.base import Store
from batchcredal.store.records import Attempt, EvaluatedWith
from batchcredal.store.staging import Parts
from batchcredal.store.workspace import Workspace

Progress = Callable[[int, int | None], None]  # takes the rows scored so far, and their total where that is known
# A context manager that opens a partition's labels. The table is None if there are no labels.
OpenLabels = AbstractContextManager[tuple[LabelTable | None, EvaluatedWith]]


@dataclass(frozen=True)
class ScoringPlan:
    """All that scoring one partition needs."""

    attempt: Attempt
    scorer: ChunkScorer
    source: BoundSource
    calibration_rows: CalibrationProfile | None
    store: Store
    workspace: Workspace
    progress: Progress | None


@dataclass(frozen=True)
class Scored:
    """What scoring found out about the source."""

    rows_read: int
    rows_rejected: int
    rows_resumed: int
    fingerprint: str
    feature_counts: Counts
    key_is_unique: bool  # True if scoring proved it; False means that the key still has to be checked
    trees: str | None  # the engine that ran the model's trees
    versions: Mapping[str, str] = field(default_factory=dict)  # of the executor's own libraries


class RunRows(Protocol):
    """A run's scored rows, whether they are still staged or already published."""

    def open(self) -> AbstractContextManager[tuple[Connection, Relation | None, Relation | None]]:
        """Yield a connection, the run's predictions and its calibration rows. Either may be None if it has no rows."""

    def results(self, connection: Connection) -> Relation | None:
        """The results without the key and kept columns, with each vote once. None if there is no such shortcut."""

    def parts(self) -> Parts:
        """Return the run's rows as files, which other machines can read."""


class Counted(NamedTuple):
    """The result of joining a run's rows with their labels and counting the outcomes."""

    tally: Tally | None  # None for a run without rows
    rows_in_calibration: int
    inputs: EvaluatedWith


class Executor(Protocol):
    """Runs the steps that go through every row. In each method, `db` is the DuckDB of this process."""

    def check_can_read(self, table: SourceTable, section: str) -> None:
        """Refuses a table that this executor cannot read. `section` names it in the job file."""

    def expect(self, model: Model, row_count: int | None) -> None:
        """Tell this process's model how many rows it will score, if the scoring happens in this process."""

    def map_pieces[Result](self, table: SourceTable, work: Callable[[SourceTable], Result]) -> list[Result]:
        """Call `work` on each piece of a table, and return the results in the order of the pieces."""

    def score(self, db: DuckDb, plan: ScoringPlan) -> tuple[Scored, Parts]: ...

    def check_key(self, db: DuckDb, parts: Parts, where: str) -> None:
        """Refuses a run whose key is not unique. `where` names the source."""

    def count_outcomes(
        self,
        db: DuckDb,
        counter: OutcomeCounter,
        rows: RunRows,
        labels: OpenLabels,
        partition_id: str,
        key: Mapping[str, str],
    ) -> Counted:
        """Join a run's rows with their labels, and count the outcomes. `key` maps the key's columns to SQL types."""

    def close(self) -> None: ...

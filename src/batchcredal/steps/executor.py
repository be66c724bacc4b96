"""The seam between a job's steps and where they run: on this machine, or on Spark."""

from collections.abc import Callable, Mapping
from contextlib import AbstractContextManager
from dataclasses import dataclass, field
from typing import NamedTuple, Protocol, TypeVar

from batchcredal.db.instance import Connection, DuckDb, Relation
from batchcredal.model.directory import Model
from batchcredal.monitoring.label_table import LabelTable
from batchcredal.monitoring.outcome_counts import OutcomeCounter, Tally
from batchcredal.scorer.calibration_overlap import CalibrationSignatures
from batchcredal.scorer.scoring import ChunkScorer
from batchcredal.sources.table import SourceTable
from batchcredal.steps.bind_source import BoundSource
from batchcredal.store.base import Store
from batchcredal.store.records import Attempt, EvaluatedWith
from batchcredal.store.staging import Parts
from batchcredal.store.workspace import Workspace

Result = TypeVar("Result")

Progress = Callable[[int, int | None], None]  # takes the rows scored so far, and their total where that is known
OpenLabels = AbstractContextManager[tuple[LabelTable | None, EvaluatedWith]]  # with None where there are no labels


@dataclass(frozen=True)
class ScoringPlan:
    """All that scoring one partition needs."""

    attempt: Attempt
    scorer: ChunkScorer
    source: BoundSource
    calibration_rows: CalibrationSignatures | None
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
    key_is_unique: bool  # as far as is known without a check
    trees: str | None  # the engine that ran the model's trees
    versions: Mapping[str, str] = field(default_factory=dict)  # of the executor's own libraries


class RunRows(Protocol):
    """A run's scored rows, whether they are still staged or already published."""

    def open(self) -> AbstractContextManager[tuple[Connection, Relation | None, Relation | None]]:
        """A connection, with the run's predictions and its calibration rows, each None where it has none."""

    def parts(self) -> Parts:
        """The same rows as files, which other machines can read."""


class Counted(NamedTuple):
    tally: Tally | None  # None for a run without rows
    rows_in_calibration: int
    inputs: EvaluatedWith


class Executor(Protocol):
    """Runs the steps that go through every row. In each method, `db` is the DuckDB of this process."""

    def check_can_read(self, table: SourceTable, section: str) -> None:
        """Refuses a table that this executor cannot read. `section` names it in the job file."""

    def expect(self, model: Model, row_count: int | None) -> None:
        """Tells the model of this process how many rows it will score, if it is the one to score them."""

    def map_pieces(self, table: SourceTable, work: Callable[[SourceTable], Result]) -> list[Result]:
        """What `work` gives for each piece of a table, in order."""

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
        """Joins a run's rows with their labels. `key` has the key's types."""

    def close(self) -> None: ...

"""The two kinds of `RunRows`: those of a run that is yet to be published, and those of one that has been."""

from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass

from batchcredal.db.instance import Connection, DuckDb, Relation
from batchcredal.store.base import Store
from batchcredal.store.directory.store import as_directory
from batchcredal.store.records import Attempt
from batchcredal.store.staging import Parts


@dataclass(frozen=True)
class StagedRows:
    db: DuckDb
    staged: Parts

    @contextmanager
    def open(self) -> Iterator[tuple[Connection, Relation | None, Relation | None]]:
        with self.db.connect() as connection:
            yield (
                connection,
                self.staged.rows(connection, "predictions"),
                self.staged.rows(connection, "calibration_rows"),
            )

    def parts(self) -> Parts:
        return self.staged


@dataclass(frozen=True)
class PublishedRows:
    store: Store
    run: Attempt

    @contextmanager
    def open(self) -> Iterator[tuple[Connection, Relation, Relation]]:
        with self.store.reading() as opened:
            predictions = opened.rows_of("prediction_history", self.run)
            yield opened.connection, predictions, opened.rows_of("calibration_rows", self.run)

    def parts(self) -> Parts:
        return as_directory(self.store).parts_of(self.run)

"""The two kinds of `RunRows`: those of a run that is yet to be published, and those of one that has been."""

from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass

from batchcredal.db.instance import Connection, DuckDb, Relation
from batchcredal.job.locations import Source
from batchcredal.sources.csv.types import with_whole_number_keys
from batchcredal.sources.files import is_named_as_csv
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

    def results(self, connection: Connection) -> Relation | None:
        return self.staged.results(connection)

    def parts(self) -> Parts:
        return self.staged


@dataclass(frozen=True)
class PublishedRows:
    store: Store
    run: Attempt

    @contextmanager
    def open(self) -> Iterator[tuple[Connection, Relation, Relation]]:
        with self.store.reading() as opened:
            rows = [opened.rows_of(view, self.run) for view in ("prediction_history", "calibration_rows")]
            source = Source(**self.run.settings["source"])
            if is_named_as_csv(source):  # a store of format 2 may hold the key 12 as the text "12.0"
                rows = [with_whole_number_keys(own, source.key) for own in rows]
            yield opened.connection, rows[0], rows[1]

    def results(self, connection: Connection) -> None:
        return None

    def parts(self) -> Parts:
        return as_directory(self.store).parts_of(self.run)

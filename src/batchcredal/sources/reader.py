"""The interface that every kind of source implements, so that the rest of the product can read its table."""

from contextlib import AbstractContextManager
from typing import Protocol

from batchcredal.db.instance import DuckDb
from batchcredal.errors import TryLaterError
from batchcredal.sources.column_uses import NO_USES, ColumnUses
from batchcredal.sources.fingerprints import Stamp
from batchcredal.sources.table import SourceTable
from batchcredal.storage.paths import AnyPath


class InputMissingError(TryLaterError):
    """`absence` is a sentence that says what is not there, and `setting` is the part of the job that may be wrong."""

    def __init__(self, absence: str, setting: str) -> None:
        super().__init__(f"{absence} Check the {setting}, or run again when its data has arrived.")
        self.absence = absence
        self.setting = setting

    @classmethod
    def of_file(cls, path: AnyPath) -> InputMissingError:
        return cls(f"There is no file at {path}.", "path")


class SourceReader(Protocol):
    """Reads the table of one `[source]`, `[calibration]` or `[labels]` section. Creating a reader opens nothing."""

    def can_split(self, *, is_scratch_shared: bool) -> bool:
        """Whether other machines can each read a piece of the table, as far as is known without opening it.

        `is_scratch_shared` says whether they can read the files that this machine writes to `DuckDb.scratch`.
        """

    @property
    def can_stay_open(self) -> bool:
        """Whether the store can be written while this table is open."""

    @property
    def picks_partition(self) -> bool:
        """Whether the partition decides which rows are read."""

    @property
    def needs_partition(self) -> bool:
        """Whether the table cannot be opened without one. Labels with a `partition_column` can also be read whole."""

    @property
    def can_list_partitions(self) -> bool:
        """Whether the location says how to find its partitions, if it has any."""

    def open(
        self, db: DuckDb, partition: str | None, uses: ColumnUses = NO_USES
    ) -> AbstractContextManager[SourceTable]:
        """Open the partition's table, or raise InputMissingError if it has not arrived.

        A table without types of its own, such as a CSV file, takes them from `uses`. A table that has to be copied
        has only the columns that `uses` names.
        """

    def partitions(self, db: DuckDb) -> list[str]:
        """Return the partitions that have arrived, in any order."""

    def spelling_of(self, partition: str) -> str:
        """Return the name that a partition of the job's source has in this location."""

    def stamp(self, db: DuckDb, partition: str | None) -> Stamp:
        """Return a stamp that changes whenever the table does, and is quicker to take than reading the table."""

"""Keeping count of the rows that cannot be scored, and refusing a table with too many."""

import logging
from collections.abc import Sequence

import pyarrow as pa

from batchcredal.decide.grid import exact
from batchcredal.errors import DataError

log = logging.getLogger(__name__)


def describe_first(rejects: pa.Table, rows_before: int | None = 0) -> str:
    """Return a sentence that says why the first of a chunk's rejected rows was rejected.

    `rows_before` counts the rows before the chunk. If it is None, the sentence gives no row number.
    """
    first = rejects.sort_by("row").slice(0, 1).to_pylist()[0]
    subject = "The result" if first["column_name"] is None else f'Column "{first["column_name"]}"'
    value = "NULL" if first["value"] is None else f'"{first["value"]}"'
    where = "" if rows_before is None else f" in row {rows_before + first['row'] + 1:,}"
    return f"{subject} is {value}{where} ({first['reason']})."


class RejectCount:
    """Counts a table's rejected rows, and raises a DataError if their share is above `max_rejected`.

    `row_count` is the table's length, if that is known. It lets the error come before the whole table has been read.
    """

    def __init__(self, max_rejected: float, where: str, row_count: int | None = None, first_row: int = 0) -> None:
        self.read = self.rejected = 0
        self.example = ""
        self._most = max_rejected
        self._where = where
        self._row_count = row_count
        self._first_row = first_row  # for a piece of a table, how many rows come before it

    @classmethod
    def joined(cls, pieces: Sequence[RejectCount]) -> RejectCount:
        """Add up the counts of a table's pieces. Give them in order, so that the example is the first rejected row."""
        whole = cls(pieces[0]._most, pieces[0]._where, pieces[0]._row_count)
        whole.read = sum(piece.read for piece in pieces)
        whole.rejected = sum(piece.rejected for piece in pieces)
        whole.example = next((piece.example for piece in pieces if piece.rejected), "")
        return whole

    def add(self, rows: int, rejects: pa.Table) -> None:
        """Count a chunk of `rows` rows and its rejects. Add chunks in order, or the example's row number is wrong."""
        if rejects.num_rows and not self.rejected:
            self.example = describe_first(rejects, self._first_row + self.read)
        self.read += rows
        self.rejected += rejects.num_rows
        if self._row_count is not None or self._most == 0:
            self._check(self._row_count or self.read)

    def finish(self) -> None:
        """Make the final check once every row is counted, and warn if any were rejected."""
        self._check(self.read)
        if self.rejected == self.read > 0:
            raise DataError(f"The model can score no row of {self._where}. {self.example}")
        if self.rejected:
            log.warning("%s rows of %s were rejected. %s", f"{self.rejected:,}", self._where, self.example)

    def _check(self, row_count: int) -> None:
        if self.rejected > exact(self._most) * row_count:
            rows = (
                f"{self.read:,} rows from row {self._first_row + 1:,}"
                if self._first_row
                else f"first {self.read:,} rows"
            )
            raise DataError(
                f"The model cannot score {self.rejected:,} of the {rows} of {self._where}, and "
                f"max_rejected is {self._most:g}. {self.example} Correct the rows, or raise max_rejected under "
                "[checks] to set them aside."
            )

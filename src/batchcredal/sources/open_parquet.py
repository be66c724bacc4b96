"""Opening Parquet files as a table: all of them, or the piece that one of Spark's tasks reads."""

from collections.abc import Iterator
from contextlib import contextmanager

from batchcredal.columns import ByColumn
from batchcredal.db.errors import first_line, translating
from batchcredal.db.instance import Connection, DuckDb, Relation
from batchcredal.db.sql_text import quoted
from batchcredal.errors import DataError
from batchcredal.sources.parquet import ParquetFiles, ParquetScan, Piece
from batchcredal.sources.table import SourceTable


@contextmanager
def open_parquet(name: str, files: ParquetFiles, db: DuckDb) -> Iterator[SourceTable]:
    with _scanning(name, files.scan(), db) as (connection, relation):
        yield SourceTable(name, connection, relation, files)


@contextmanager
def open_piece(piece: Piece, db: DuckDb) -> Iterator[SourceTable]:
    """Open one piece of a table, with each column cast to the type that it has in the whole table.

    That type may be wider than the piece's own, because of the table's other files.
    """
    with _scanning(piece.table_name, piece.scan, db) as (connection, relation):
        own = ByColumn(zip(relation.columns, map(str, relation.types), strict=True))
        columns = (
            f"{quoted(name)}{'' if own[name] == kind else f'::{kind}'} AS {quoted(name)}"
            for name, kind in piece.types.items()
            if name in own
        )
        yield SourceTable(piece.table_name, connection, relation.project(", ".join(columns)), first_row=piece.first_row)


@contextmanager
def _scanning(name: str, scan: ParquetScan, db: DuckDb) -> Iterator[tuple[Connection, Relation]]:
    db.reach(scan.files[0])
    with db.connect() as connection:
        with translating(lambda error: DataError(f"Cannot read {name}: {first_line(error)}")):
            relation = scan.relation(connection)
        yield connection, relation

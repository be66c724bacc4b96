"""A job's tables in a PostgreSQL schema: which are its own, what the role may do, and creating and widening them."""

import re
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import TYPE_CHECKING, Any

from batchcredal.db.postgres import execute
from batchcredal.db.sql_text import literal, quoted, script
from batchcredal.deliver.postgres_types import cast
from batchcredal.deliver.target import Column, cannot_widen, check_is_ours
from batchcredal.errors import UsageError, listed

if TYPE_CHECKING:
    from adbc_driver_manager.dbapi import Cursor

_LONGEST_NAME = 63  # in bytes. PostgreSQL cuts a longer one short without an error.
_SYSTEM_COLUMNS = ("tableoid", "xmin", "cmin", "xmax", "cmax", "ctid")
# The end of a table's comment marks it as a job's own. Unlike a list of names, the mark goes when the table is dropped,
# and unlike an OID, it survives pg_dump.
_MARK = ' Delivered by batchcredal for the job "{}".'
_MARKED = re.compile(re.escape(_MARK).replace(r"\{\}", "(.*)") + r"\Z", re.DOTALL)


@dataclass(frozen=True)
class FoundTable:
    types: dict[str, str]
    may_write: bool
    may_alter: bool


class PostgresSchema:
    """Runs its statements on `cursor`, within whatever transaction the caller has begun."""

    def __init__(self, cursor: Cursor, name: str, job: str, where: str) -> None:
        _check_length(name, "schema")
        if name.startswith("pg_"):
            raise UsageError(f'PostgreSQL keeps names such as "{name}" for schemas of its own. Set another schema.')
        self._cursor = cursor
        self.name = name
        self._job = job
        self._where = where

    def qualified(self, table: str) -> str:
        return quoted(self.name, table)

    def own_tables(self, names: Sequence[str]) -> dict[str, FoundTable]:
        """Return those of these tables that exist, and refuse any that this job did not create."""
        query = script("postgres/tables.sql", schema=literal(self.name), names=", ".join(map(literal, names)))
        found = {}
        for name, comment, columns, types, may_write, may_alter in self._execute(query):
            marked = _MARKED.search(comment or "")
            check_is_ours(self._place(name), marked[1] if marked else None, self._job)
            found[name] = FoundTable(dict(zip(columns, types, strict=True)), may_write, may_alter)
        return found

    def check_permissions(self, names: Sequence[str], carried: Sequence[str]) -> None:
        """Refuse a role that could not deliver these tables, and name all that it lacks."""
        check_column_names(carried)
        found = self.own_tables(names)
        query = script("postgres/permissions.sql", schema=literal(self.name))
        ((is_read_only, may_stage, may_create_schema, may_use, may_create),) = self._execute(query)
        if is_read_only:
            raise UsageError(f"Cannot write {self._where}: it is read-only. Name the primary server, or another role.")
        lacking = [] if may_stage else ["TEMPORARY on the database"]
        if may_use is None:
            lacking += [] if may_create_schema else ["CREATE on the database, since the schema does not exist"]
        else:
            lacking += [] if may_use else ["USAGE on the schema"]
            lacking += [] if may_create or len(found) == len(names) else ["CREATE on the schema"]
        if closed := [name for name, table in found.items() if not table.may_write]:
            lacking.append(f"SELECT, INSERT and DELETE on {listed(closed)}")
        if (predictions := found.get("predictions")) and not predictions.may_alter:
            added = {name.casefold() for name in carried} - {name.casefold() for name in predictions.types}
            lacking += [f'ownership of "predictions", to add {listed(sorted(added))}'] if added else []
        if lacking:
            raise UsageError(f"To deliver to {self._where}, the role needs {'; '.join(lacking)}. Grant that.")

    def create(self, table: str, meaning: str, columns: Sequence[Column], indexed: str) -> None:
        """Create a table with an index on the column `indexed`, and first the schema if there is none."""
        check_column_names([column.name for column in columns])
        # IF NOT EXISTS would need the right to create a schema even where it exists.
        if not self._execute(f"SELECT 1 FROM pg_namespace WHERE nspname = {literal(self.name)}"):
            self._execute(f"CREATE SCHEMA {quoted(self.name)}")
        definitions = ", ".join(f"{quoted(column.name)} {column.type}" for column in columns)
        self._execute(f"CREATE TABLE {self.qualified(table)} ({definitions})")
        self._execute(f"CREATE INDEX ON {self.qualified(table)} ({indexed})")
        self._execute(f"COMMENT ON TABLE {self.qualified(table)} IS {literal(meaning + _MARK.format(self._job))}")
        for column in columns:
            self._comment(table, column)

    def reshape(self, table: str, types: Mapping[str, str], columns: Sequence[Column]) -> None:
        """Add to a table the columns that it lacks, and change the types that differ. `types` are its present ones."""
        for column in columns:
            if column.name not in types:
                check_column_names([column.name])
                self._execute(f"ALTER TABLE {self.qualified(table)} ADD {quoted(column.name)} {column.type}")
                self._comment(table, column)
            elif types[column.name] != column.type:
                self._retype(table, column, types[column.name])

    def _retype(self, table: str, column: Column, held: str) -> None:
        """Change a column's type if every value survives that. The table may hold rows that the store no longer has."""
        name = quoted(column.name)
        converted = cast(name, held, column.type)
        changed = f"SELECT 1 FROM {self.qualified(table)} WHERE {cast(converted, column.type, held)} <> {name} LIMIT 1"
        try:
            is_exact = not self._execute(changed)
        except self._cursor.connection.DataError:
            is_exact = False
        if not is_exact:
            raise cannot_widen(self._place(table), column.name, held, column.type)
        self._execute(f"ALTER TABLE {self.qualified(table)} ALTER {name} TYPE {column.type} USING {converted}")

    def _comment(self, table: str, column: Column) -> None:
        if column.meaning:
            name = quoted(self.name, table, column.name)
            self._execute(f"COMMENT ON COLUMN {name} IS {literal(column.meaning)}")

    def _place(self, table: str) -> str:
        return f'Table "{table}" in {self._where}'

    def _execute(self, statement: str) -> list[tuple[Any, ...]]:
        return execute(self._cursor, statement)


def check_column_names(names: Sequence[str]) -> None:
    for name in names:
        _check_length(name, "column")
        if name in _SYSTEM_COLUMNS:
            raise UsageError(f'PostgreSQL keeps the name "{name}" for a column of its own. Rename it in the source.')


def _check_length(name: str, what: str) -> None:
    if len(name.encode()) > _LONGEST_NAME:
        raise UsageError(
            f'The {what} "{name}" has a name of over {_LONGEST_NAME} bytes, which PostgreSQL would cut. Shorten it.'
        )

"""A job's schema in a DuckDB database: who owns it, its format, and bringing it up to date."""

import logging
from collections.abc import Callable
from contextlib import AbstractContextManager, nullcontext

import duckdb

from batchcredal.db.instance import Connection, Relation, one_value, records
from batchcredal.db.sql_text import migration_paths, quoted, script
from batchcredal.db.types import converted, converted_items
from batchcredal.errors import UsageError, listed
from batchcredal.store.schema.ddl import analysis_views, migrations, names_made_by, result_views, views_checksum
from batchcredal.store.schema.layout import RESERVED_NAMES, Layout, present_name, results_added_after
from batchcredal.store.schema.public_tables import comments, macros, public_tables
from batchcredal.store.schema.widening import OpenColumn, history_of, widened

log = logging.getLogger(__name__)

FORMAT_VERSION = max(migration_paths())

_TABLES_WITH_KEPT = ("_scored", "_votes")
_KEYED_TABLES = (*_TABLES_WITH_KEPT, "_rejects", "_calibration_rows")


def check_format(format_version: int, where: str) -> None:
    if format_version > FORMAT_VERSION:
        raise UsageError(
            f"{where} has format {format_version}, and this batchcredal knows up to {FORMAT_VERSION}. "
            "Upgrade batchcredal."
        )
    if format_version not in migration_paths():
        raise UsageError(f"{where} has format {format_version}, which no release wrote. Give another [output].")


def check_owner(owner: str, job: str, where: str) -> None:
    if owner != job:
        raise UsageError(
            f'{where} belongs to the job "{owner}", and this is "{job}". '
            "Give this job a place of its own under [output]."
        )


class ResultsSchema:
    """Creates, checks and migrates the schema that holds one job's results.

    The constructor refuses a schema that belongs to another job, has a newer format, or has a user's own tables under
    our names. Call the methods that change the schema inside a transaction. `where` names the store in messages.
    """

    def __init__(self, connection: Connection, name: str, job: str, where: str) -> None:
        self._connection = connection
        self._name = name
        self._job = job
        self._where = where
        self._qualified_name = quoted(one_value(connection, "SELECT current_database()"), name)
        self._found = self._objects()
        self._own: set[str] = set()
        self._views_checksum: str | None = None
        self._are_finished = True
        self.format_version = 0
        self.layout: Layout | None = None
        if "_batchcredal" in self._found:
            connection.execute(f"USE {self._qualified_name}")
            self._read_marker()
        else:
            blank = Layout({}, {}, "")
            self._check_are_free("".join([*migrations(blank).values(), result_views(blank), analysis_views(blank)]))

    @property
    def is_bound(self) -> bool:
        """Whether a run has finished, which settles the layout. Until then, the layout is only a guess."""
        query = "SELECT count(*) FROM _runs WHERE status = 'finished'"
        return self.layout is not None and bool(one_value(self._connection, query))

    @property
    def is_up_to_date(self) -> bool:
        if self.layout is None or self.format_version < FORMAT_VERSION:
            return False
        is_whole = not self._are_finished or public_tables().keys() <= self._found.keys()
        return is_whole and self._views_checksum == views_checksum(self.layout)

    def migrate(self, guess: Layout | None = None, up_to: int = FORMAT_VERSION) -> None:
        """Applies the migrations that the schema lacks, up to the format `up_to`.

        A schema that does not exist yet is created with the layout `guess`.
        """
        execute = self._connection.execute
        layout = self.layout or guess
        assert layout is not None
        if self.format_version == up_to:
            return
        execute(f"CREATE SCHEMA IF NOT EXISTS {self._qualified_name}")
        execute(f"USE {self._qualified_name}")
        if self.layout is not None:
            self._vacate_names_of_new_results()
        for version, migration in migrations(layout).items():
            if self.format_version < version <= up_to:
                self._claim(migration)
                execute(migration)
        if self.layout is None:
            marker = "INSERT INTO _batchcredal (format_version, job, key_columns) VALUES (?, ?, ?)"
            execute(marker, [up_to, self._job, list(layout.key)])
            self.layout = Layout(layout.key, {}, layout.class_type)
            self._reshape(layout)
        else:
            execute("UPDATE _batchcredal SET format_version = ?", [up_to])
        self.format_version = up_to

    def adopt(self, run: Layout, staged: OpenColumn) -> None:
        """Adds and widens columns, so that the schema can hold a run with the layout `run`."""
        stored = self.layout
        assert stored is not None
        if not self.is_bound:
            self._start_over(run)
            return

        def history(column: str) -> AbstractContextManager[Relation]:
            return nullcontext(history_of(self._connection, stored, column))

        self._reshape(widened(stored, history, run, staged, self._where))

    def make_views(self) -> None:
        """Creates the views of the results, unless they are already as this release would create them.

        Call `finish_views` afterwards, before the commit.
        """
        assert self.layout is not None
        if not self.is_up_to_date:
            self._claim(result_views(self.layout) + analysis_views(self.layout))
            self._connection.execute(result_views(self.layout))
            self._views_checksum = views_checksum(self.layout)
            self._are_finished = False

    def finish_views(self, show_rows: Callable[[], None] = lambda: None) -> None:
        """Adds the analysis views, the macros and the comments, which users need but the job itself does not.

        `show_rows` points the views of the rows at the store's files. It is called after the analysis views are
        created, because creating those is slow once they read many files.
        """
        if self._are_finished or self.layout is None:
            show_rows()
            return
        execute = self._connection.execute
        for name in self._own.intersection(macros()):
            execute(f"DROP MACRO IF EXISTS {self._qualified_name}.{name}")
        try:
            execute(analysis_views(self.layout))
        # A clash with a user's macro is found from the error, because listing the macros first would take longer than
        # all the rest of this method.
        except duckdb.CatalogException as error:
            if taken := [name for name in macros() if f'"{name}" already exists' in str(error)]:
                raise self._taken(taken) from error
            raise
        show_rows()
        execute("".join(comments(self.layout, self._objects())))
        self._own.update(macros())
        execute("UPDATE _batchcredal SET views_checksum = ?, own_names = ?", [self._views_checksum, sorted(self._own)])
        self._are_finished = True

    def _vacate_names_of_new_results(self) -> None:
        """Renames any key or kept column whose name a result column of a later format has taken."""
        assert self.layout is not None
        names = {name: present_name(name, self.format_version) for name in self.layout.carried}
        for old, new in names.items():
            if old != new:
                log.warning('Your column "%s" is now "%s" in the results, since a result has its name.', old, new)
                for table in self._own.intersection(_KEYED_TABLES if old in self.layout.key else _TABLES_WITH_KEPT):
                    self._connection.execute(f"ALTER TABLE {table} RENAME COLUMN {quoted(old)} TO {quoted(new)}")
        key, kept = ({names[name]: kind for name, kind in own.items()} for own in (self.layout.key, self.layout.kept))
        self._connection.execute("UPDATE _batchcredal SET key_columns = ?", [list(key)])
        self.layout = Layout(key, kept, self.layout.class_type)

    def _reshape(self, wanted: Layout) -> None:
        assert self.layout is not None
        execute = self._connection.execute
        stored = self.layout.carried
        for name, kind in wanted.carried.items():
            if name not in stored:
                for table in self._own.intersection(_TABLES_WITH_KEPT):
                    execute(f"ALTER TABLE {table} ADD COLUMN {quoted(name)} {kind}{'[]' * (table == '_votes')}")
            elif kind != stored[name]:
                log.warning('Column "%s" of the results changes from %s to %s.', name, stored[name], kind)
                for table in _KEYED_TABLES if name in wanted.key else _TABLES_WITH_KEPT:
                    convert, suffix = (converted_items, "[]") if table == "_votes" else (converted, "")
                    value = convert(quoted(name), stored[name], kind)
                    execute(f"ALTER TABLE {table} ALTER COLUMN {quoted(name)} TYPE {kind}{suffix} USING {value}")
        self.layout = wanted

    def _start_over(self, layout: Layout) -> None:
        """Recreates the schema with another layout. No run has finished yet, so only the attempts need to be kept."""
        attempts = self._connection.sql("FROM _runs").to_arrow_table()
        for name, kind in self._objects().items():
            if name in self._own:
                self._connection.execute(f"DROP {kind} {quoted(name)}")
        self.format_version = 0
        self.layout = None
        self._views_checksum = None
        self.migrate(layout)
        self._connection.register("_attempts", attempts)
        self._connection.execute("INSERT INTO _runs FROM _attempts")
        self.make_views()

    def _read_marker(self) -> None:
        """Reads the format, owner and layout of an existing schema, starting from its marker table `_batchcredal`."""
        (marker,) = records(self._connection, "FROM _batchcredal")
        self.format_version = marker["format_version"]
        check_format(self.format_version, self._where)
        check_owner(marker["job"], self._job, self._where)
        self._own = set(marker["own_names"])
        self._views_checksum = marker["views_checksum"]
        scored = self._connection.sql("FROM _scored")
        key = marker["key_columns"]
        types = dict(zip(scored.columns, map(str, scored.types), strict=True))
        ours = RESERVED_NAMES.difference(results_added_after(self.format_version))
        kept = {name: kind for name, kind in types.items() if name not in key and name not in ours}
        self.layout = Layout({name: types[name] for name in key}, kept, types["prediction"])

    def _objects(self) -> dict[str, str]:
        """Maps the lower-case name of each table and view in the schema to "TABLE" or "VIEW"."""
        return dict(self._connection.execute(script("queries/objects.sql"), {"schema": self._name}).fetchall())

    def _claim(self, statements: str) -> None:
        """Records the tables and views that `statements` create as ours, and refuses any name that a user has taken."""
        self._check_are_free(statements)
        self._own |= names_made_by(statements)

    def _check_are_free(self, statements: str) -> None:
        if taken := sorted(names_made_by(statements).intersection(self._found) - self._own):
            raise self._taken(taken)

    def _taken(self, names: list[str]) -> UsageError:
        return UsageError(
            f"{self._where} already has {listed(names)}, which batchcredal did not create and will not touch. "
            "Rename it, or give this job a schema of its own under [output]."
        )

"""A job's schema in a DuckDB file: who owns it, its format, and bringing it up to date."""

import logging
import re

from batchcredal.errors import DataError, UsageError, listed
from batchcredal.warehouse.column_types import is_integer_beside_float
from batchcredal.warehouse.engine import Connection, one_value
from batchcredal.warehouse.layout import RESULT_COLUMNS, Layout
from batchcredal.warehouse.sql_text import migration_paths, quoted, scored_columns, script

log = logging.getLogger(__name__)

_VIEWS = "views/results.sql"
_IN_THIS_SCHEMA = "table_catalog = current_database() AND lower(table_schema) = lower(?)"


class ResultsSchema:
    """Refuses to exist over another job's tables, a user's own, or a newer format."""

    def __init__(self, connection: Connection, name: str, job: str, where: str) -> None:
        self._connection, self._job, self._where = connection, job, where
        self._qualified_name = quoted(one_value(connection, "SELECT current_database()"), name)
        query = f"SELECT lower(table_name) FROM information_schema.tables WHERE {_IN_THIS_SCHEMA}"
        self._tables = {table for (table,) in connection.execute(query, [name]).fetchall()}
        self.format_version = 0
        self.layout: Layout | None = None
        if "_batchcredal" in self._tables:
            connection.execute(f"USE {self._qualified_name}")
            self._read_marker()
        self._check_names_are_free()

    def prepare(self, run: Layout) -> None:
        """Migrate, make room for a run's columns, and remake the views.

        Call it inside a transaction, with the run's rows as `_staged`.
        """
        execute = self._connection.execute
        execute(f"CREATE SCHEMA IF NOT EXISTS {self._qualified_name}")
        execute(f"USE {self._qualified_name}")
        stored = self.layout or Layout(run.key, {}, run.class_type)
        wanted = stored.extended_to(run, self._where)
        key_definitions = ", ".join(f"{quoted(name)} {kind}" for name, kind in stored.key.items())
        for path in migration_paths()[self.format_version :]:
            execute(script(path, key_definitions=key_definitions, class_type=stored.class_type))
        execute("DELETE FROM _batchcredal")
        execute("INSERT INTO _batchcredal VALUES (?, ?, ?)", [len(migration_paths()), self._job, list(wanted.key)])
        self._check_nothing_is_rounded("_scored", stored, wanted)
        self._check_nothing_is_rounded("_staged", run, wanted)
        for name, kind in wanted.carried.items():
            if name not in stored.carried:
                execute(f"ALTER TABLE _scored ADD COLUMN {quoted(name)} {kind}")
            elif kind != stored.carried[name]:
                log.warning('Column "%s" of the results widens from %s to %s.', name, stored.carried[name], kind)
                for table in ["_scored", "_rejects"] if name in wanted.key else ["_scored"]:
                    execute(f"ALTER TABLE {table} ALTER COLUMN {quoted(name)} TYPE {kind}")
        execute(script(_VIEWS, key_columns=scored_columns(wanted.key), carried_columns=scored_columns(wanted.carried)))

    def _check_nothing_is_rounded(self, table: str, own: Layout, wanted: Layout) -> None:
        wanted_types = {name.casefold(): kind for name, kind in wanted.kept.items()}
        for name, kind in own.kept.items():
            if is_integer_beside_float(kind, wanted_types[name.casefold()]):
                query = f"SELECT max(abs({quoted(name)}::DOUBLE)) >= 2 ** 53 FROM {table}"
                if one_value(self._connection, query):
                    raise DataError(
                        f'Column "{name}" is an integer on some nights and a float on others, and its integers are '
                        "too large for a float to hold. Cast it in the source, or in a query."
                    )

    def _read_marker(self) -> None:
        self.format_version = one_value(self._connection, "SELECT format_version FROM _batchcredal")
        if self.format_version > len(migration_paths()):
            raise UsageError(
                f"{self._where} has format {self.format_version}, and this batchcredal knows up to "
                f"{len(migration_paths())}. Upgrade batchcredal."
            )
        ((owner, key),) = self._connection.execute("SELECT job, key_columns FROM _batchcredal").fetchall()
        if owner != self._job:
            raise UsageError(
                f'{self._where} belongs to the job "{owner}", and this is "{self._job}". '
                "Give this job a schema of its own under [output]."
            )
        scored = self._connection.sql("SELECT * FROM _scored")
        types = dict(zip(scored.columns, map(str, scored.types), strict=True))
        kept = {name: kind for name, kind in types.items() if name not in key and name not in RESULT_COLUMNS}
        self.layout = Layout({name: types[name] for name in key}, kept, types["prediction"])

    def _check_names_are_free(self) -> None:
        if self.layout is not None:
            return
        blanks = dict.fromkeys(["key_definitions", "class_type", "key_columns", "carried_columns"], "")
        scripts = "".join(script(path, **blanks) for path in [*migration_paths(), _VIEWS])
        taken = sorted(self._tables.intersection(re.findall(r"CREATE (?:TABLE|OR REPLACE VIEW) (\w+)", scripts)))
        if taken:
            raise UsageError(
                f"{self._where} already has {listed(taken)}, which batchcredal did not create and will not touch. "
                "Give this job a schema of its own under [output]."
            )

"""Builds the SQL statements that create a job's tables and views, for a given layout."""

import re

from batchcredal.db.sql_text import migration_paths, quoted, scored_columns, script, sql_file
from batchcredal.hashing import short_hash
from batchcredal.scorer.output_columns import RESULT_COLUMNS
from batchcredal.store.schema.layout import Layout
from batchcredal.store.schema.public_tables import public_tables

_VIEW_PATHS = ("views/runs.sql", "views/database.sql", "views/current.sql")
_ANALYSIS_PATH = "views/analysis.sql"
_RESULTS = ", ".join(f"{column.unpacked_by or column.name} AS {column.name}" for column in RESULT_COLUMNS)


def migrations(layout: Layout) -> dict[int, str]:
    """Maps each format version to the statements that bring a store to that version."""
    key_definitions = ", ".join(f"{quoted(name)} {kind}" for name, kind in layout.key.items())
    parts = {"key_definitions": key_definitions, "class_type": layout.class_type}
    return {version: script(path, **parts) for version, path in migration_paths().items()}


def result_views(layout: Layout) -> str:
    columns = {"key_columns": scored_columns(layout.key), "carried_columns": scored_columns(layout.carried)}
    columns["unnested_columns"] = ", ".join(f"unnest({name}) AS {name}" for name in map(quoted, layout.carried))
    return "".join(script(path, result_columns=_RESULTS, **columns) for path in _VIEW_PATHS)


def analysis_views(layout: Layout) -> str:
    def carried(view: str) -> str:
        names = public_tables()[view].carried(layout)
        return ", ".join(f"{scored_columns([own])} AS {quoted(shown)}" for own, shown in names.items())

    columns = {view: carried(view) for view in ("class_probabilities", "review_queue", "audit_sample", "changes")}
    key_texts = ", ".join(_as_text(scored_columns([name]), kind) for name, kind in layout.key.items())
    return script(_ANALYSIS_PATH, class_type=layout.class_type, key_texts=key_texts, **columns)


def _as_text(column: str, kind: str) -> str:
    """Returns SQL for a column as text that is the same for every reader, whatever their time zone."""
    return f"epoch_us({column})::VARCHAR" if kind == "TIMESTAMP WITH TIME ZONE" else f"{column}::VARCHAR"


def views_checksum(layout: Layout) -> str:
    """Returns a hash of everything that the views and their comments are built from, to detect outdated views."""
    files = map(sql_file, [*_VIEW_PATHS, _ANALYSIS_PATH, "tables.toml"])
    descriptions = [column.description for column in RESULT_COLUMNS]
    return short_hash(layout.carried, layout.class_type, _RESULTS, descriptions, *files)


def names_made_by(statements: str) -> set[str]:
    """Returns the names of the tables and views that these SQL statements create."""
    return set(re.findall(r"^CREATE (?:TABLE|OR REPLACE VIEW) (\w+)", statements, re.MULTILINE))

"""The public tables and macros, as sql/tables.toml describes them, and their COMMENTs."""

import tomllib
from collections.abc import Iterator
from dataclasses import dataclass, replace
from functools import cache
from typing import Any

from batchcredal.db.sql_text import literal, quoted, sql_file
from batchcredal.scorer.output_columns import RESULT_COLUMNS, RESULT_NAMES
from batchcredal.store.schema.layout import ROW_NUMBER, Layout


@dataclass(frozen=True)
class Column:
    name: str
    type: str  # CLASS stands for the type of the classes
    description: str


@dataclass(frozen=True)
class Table:
    description: str
    has_key: bool
    has_kept_columns: bool
    renames_clashes: bool  # a key or kept column with the name of one of `columns` gets a prefix
    columns: list[Column]

    def carried(self, layout: Layout) -> dict[str, str]:
        """Maps each key or kept column that this table shows to the name that it has in this table."""
        names = [*(layout.key if self.has_key else ()), *(layout.kept if self.has_kept_columns else ())]
        ours = {column.name for column in self.columns} if self.renames_clashes else set()
        taken = {name.casefold() for name in names}
        shown = {}
        for name in names:
            shown[name] = name
            while name.casefold() in ours and shown[name].casefold() in taken:
                shown[name] = f"source_{shown[name]}"
        return shown

    def meanings(self, layout: Layout) -> dict[str, str]:
        """Maps each of this table's columns to its description."""
        carried = {shown: _carried_meaning(own, layout) for own, shown in self.carried(layout).items()}
        return carried | {column.name: column.description for column in self.columns}


@cache
def _described() -> dict[str, Any]:
    return tomllib.loads(sql_file("tables.toml"))


def macros() -> dict[str, str]:
    return dict(_described()["macros"])


@cache
def public_tables() -> dict[str, Table]:
    described = _described()
    known = described["columns"] | {column.name: (column.sql_type, column.description) for column in RESULT_COLUMNS}
    tables = {}
    for name, own in described["tables"].items():
        like = described["tables"].get(own.get("like"), {})
        entry = like | own
        columns = [
            Column(column, kind, entry.get("meanings", {}).get(column, meaning))
            for column in entry["columns"] + (RESULT_NAMES if entry.get("has_results") else [])
            for kind, meaning in [known[column]]
        ]
        carries = [word in entry.get("carries", "") for word in ("key", "kept", "renamed")]
        tables[name] = Table(own["about"], carries[0], carries[1], carries[2], columns)
        if history := own.get("history"):
            tables[history] = replace(tables[name], description=f"Like {name}, with the rows of superseded runs too.")
    return tables


def comments(layout: Layout, kinds: dict[str, str]) -> Iterator[str]:
    """Yields the COMMENT statements for the public tables, their columns and the macros.

    `kinds` maps each table's name to "TABLE" or "VIEW".
    """
    for name, table in public_tables().items():
        yield f"COMMENT ON {kinds[name]} {name} IS {literal(table.description)};"
        for column, meaning in table.meanings(layout).items():
            yield f"COMMENT ON COLUMN {quoted(name, column)} IS {literal(meaning)};"
    for name, description in macros().items():
        yield f"COMMENT ON MACRO {name} IS {literal(description)};"


def _carried_meaning(name: str, layout: Layout) -> str:
    if list(layout.key) == [name] == [ROW_NUMBER]:
        return "The row's place in the source, from 1."
    return "The job's key, from the source." if name in layout.key else "Carried from the source."

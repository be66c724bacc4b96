"""The rows of a directory store: each run's Parquet files, and the views that read them."""

import glob
import os
import shlex
from collections import defaultdict
from collections.abc import Sequence
from functools import partial
from pathlib import Path
from typing import cast

from batchcredal.columns import ByColumn, column_names
from batchcredal.db.errors import first_line, translating
from batchcredal.db.instance import Connection
from batchcredal.db.sql_text import literal, quoted, script
from batchcredal.db.types import converted
from batchcredal.errors import UsageError, listed
from batchcredal.storage.paths import AnyPath, for_each
from batchcredal.storage.store_names import RowTable
from batchcredal.store.directory.manifests import RunFiles
from batchcredal.store.records import Attempt
from batchcredal.store.run_folder import RunFolder, numbered
from batchcredal.store.schema.layout import Layout, present_name, results_added_after
from batchcredal.store.schema.results_schema import FORMAT_VERSION, ResultsSchema
from batchcredal.store.staging import Parts

# The view that shows each table's files. A view with "history" in its name shows superseded runs too.
_VIEWS: dict[RowTable, str] = {
    "predictions": "prediction_history",
    "vertices": "vertices",
    "rejects": "reject_history",
    "calibration_rows": "calibration_rows",
    "coverage": "coverage_history",
    "coverage_by_class": "coverage_by_class",
    "adapt_history": "adapt_history",
}
# The columns that the files of `coverage` lack in format 2, whose labels were not weighted.
_UNWEIGHTED = dict.fromkeys(["weight", "effective_rows"], "nullif(labelled, 0)")


def check_none_is_missing(root: AnyPath, runs: Sequence[RunFiles]) -> None:
    for files, is_missing in zip(runs, for_each(partial(_is_missing, root), runs, root), strict=True):
        if is_missing:
            raise UsageError(
                f"Files of run {files.run_id} are gone from {root / files.table}, but the manifest names them. Restore "
                "them, or run `batchcredal prune JOB`. If that run is still current, give it up by adding "
                f"`--partition {shlex.quote(files.partition_id)}`."
            )


def _is_missing(root: AnyPath, files: RunFiles) -> bool:
    """Returns whether a run's files are gone. Checking only the first is enough to notice a removed folder."""
    first = numbered(files.prefix, 0)
    if isinstance(root, Path):
        # A year of runs means thousands of these checks, and building a Path for each is slow.
        return not os.path.exists(f"{root}/{first}")  # noqa: PTH110
    return not (root / first).is_file()


def _damaged(folder: AnyPath, error: Exception) -> UsageError:
    return UsageError(
        f"A file in {folder} is damaged: {first_line(error)} Restore it, or delete its folder "
        "and run `batchcredal prune JOB`."
    )


class FileRows:
    """The `Rows` of a directory store: a list of each run's files, which is edited for the next manifest."""

    def __init__(self, connection: Connection, schema: ResultsSchema, root: AnyPath, runs: Sequence[RunFiles]) -> None:
        self._connection = connection
        self._schema = schema
        self._root = root
        self.runs = list(runs)
        self.new_files: dict[str, Path] = {}

    def add(self, table: RowTable, run: Attempt, parts: Parts, layout: Layout | None = None) -> None:
        files = RunFiles(
            table=table,
            run_id=run.run_id,
            partition_id=run.partition_id,
            prefix=(parts.placed_in or RunFolder(self._root, run.partition_id, run.run_id)).prefix(table),
            count=len(parts.files[table]),
            carried={} if layout is None else layout.carried if table == "predictions" else layout.key,
            format_version=FORMAT_VERSION,
        )
        self.runs.append(files)
        if parts.placed_in is None:
            self.new_files |= zip(files.paths, cast(list[Path], parts.files[table]), strict=True)

    def remove(self, table: RowTable, run_ids: Sequence[int]) -> None:
        unwanted = set(run_ids)
        self.runs = [files for files in self.runs if files.table != table or files.run_id not in unwanted]

    def forget_missing(self, run_ids: Sequence[int]) -> None:
        given_up = set(run_ids)
        self.runs = [files for files in self.runs if not (files.run_id in given_up and _is_missing(self._root, files))]

    def current(self, table: RowTable) -> list[RunFiles]:
        run_ids = {run_id for (run_id,) in self._connection.execute("SELECT run_id FROM _current").fetchall()}
        return [files for files in self.runs if files.table == table and files.run_id in run_ids]

    def show(self) -> None:
        """Replaces the views that were written for a DuckDB store with views of the Parquet files.

        The new views have the same columns and types.
        """
        check_none_is_missing(self._root, self.runs)
        for table, view in _VIEWS.items():
            shown = [files for files in self.runs if files.table == table] if "history" in view else self.current(table)
            groups = defaultdict(list)
            for files in shown:
                groups[bool(files.partition_id), files.format_version, *files.carried.items()].append(files)
            shape = self._connection.sql(f"FROM {view}")
            columns = dict(zip(shape.columns, map(str, shape.types), strict=True))
            nothing = ", ".join(f"NULL::{kind} AS {quoted(name)}" for name, kind in columns.items())
            selects = [self._select(group, columns) for group in groups.values()] or [f"SELECT {nothing} WHERE false"]
            with translating(partial(_damaged, self._root / table)):
                self._connection.execute(f"CREATE OR REPLACE VIEW {view} AS {' UNION ALL '.join(selects)}")

    def check_root(self) -> None:
        """Refuses a store under a folder named like `run_id=1`, which readers would take for one of our columns."""
        if folders := [part for part in self._root.parts if "=" in part]:
            views = (self._connection.sql(f"FROM {view}") for view in _VIEWS.values())
            names = column_names(name for view in views for name in [*view.columns, "partition_key"])
            if hiding := [part for part in folders if part.split("=")[0] in names]:
                raise UsageError(
                    f"Readers would take the folder {listed(hiding)} above the results for a column of theirs. "
                    "Give another directory under [output]."
                )

    def _select(self, group: list[RunFiles], columns: dict[str, str]) -> str:
        """Returns a SELECT over the files of runs that have the same columns, cast to the types in `columns`.

        The run and the partition are read from the folder names, so that a filter on either opens no other file.
        """
        assert self._schema.layout is not None
        format_version = group[0].format_version
        own_names = ByColumn({present_name(name, format_version): name for name in group[0].carried})
        kept = self._schema.layout.kept if group[0].table == "predictions" else {}
        values = {name: "NULL" for name in kept if name not in own_names} | results_added_after(format_version)
        values |= _UNWEIGHTED if (group[0].table, format_version) == ("coverage", 2) else {}
        for name, kind in columns.items():
            if name in own_names:
                values[name] = converted(quoted("_files", own_names[name]), group[0].carried[own_names[name]], kind)
        values["partition_id"] = "partition_key" if group[0].partition_id else "''"
        return script(
            "views/files.sql",
            columns=", ".join(
                f"CAST({values.get(name, quoted('_files', name))} AS {kind}) AS {quoted(name)}"
                for name, kind in columns.items()
            ),
            root=literal(glob.escape(str(self._root))),
            prefixes=literal(" ".join(files.prefix for files in group)),
            counts=literal(" ".join(str(files.count) for files in group)),
            partition_type="'partition_key': 'VARCHAR', " if group[0].partition_id else "",
        )

"""Finds a layout that holds both a store's rows and a new run's, when the types of their columns differ."""

from collections.abc import Callable
from contextlib import AbstractContextManager
from dataclasses import dataclass

import duckdb

from batchcredal.columns import column_names
from batchcredal.db.instance import Connection, Relation
from batchcredal.db.sql_text import quoted
from batchcredal.db.types import common_type, has_any, has_value_unlike, is_changed_by, is_integer_beside_float
from batchcredal.errors import DataError
from batchcredal.store.schema.layout import Layout

# A function that opens the rows that have the named column, or yields None if there are no rows. It is called only when
# the column's types differ.
OpenColumn = Callable[[str], AbstractContextManager[Relation | None]]

# From these sizes on, a float no longer tells one whole number from the next.
_FIRST_INEXACT = {"FLOAT": 2**24, "DOUBLE": 2**53}


@dataclass(frozen=True)
class _Values:
    """The values of one column, either in the store or in the new run."""

    name: str
    kind: str
    open_column: OpenColumn

    def hold_nothing_unlike(self, other: str) -> bool:
        """Returns whether the column has no data in the parts where its type differs from `other`.

        Its type then says nothing: programs give an arbitrary type to a column that is empty, and to the items of lists
        that are all empty.
        """
        unlike = has_value_unlike(quoted(self.name), duckdb.sqltype(self.kind), duckdb.sqltype(other))
        return not self._any(lambda rows: has_any(rows, unlike))

    def fit(self, other: str) -> bool:
        """Returns whether every value stays the same when it is converted to the type `other`.

        Between integers and floats, values must also be small enough for a float to tell whole numbers apart.
        """
        if self.kind == other:
            return True
        if is_integer_beside_float(self.kind, other):
            too_large = f"abs({quoted(self.name)}::DOUBLE) >= {_FIRST_INEXACT.get(self.kind, _FIRST_INEXACT['DOUBLE'])}"
            if self._any(lambda rows: has_any(rows, too_large)):
                return False
        return not self._any(lambda rows: is_changed_by(rows, self.name, other))

    def _any(self, test: Callable[[Relation], bool]) -> bool:
        with self.open_column(self.name) as rows:
            column = quoted(self.name)
            return rows is not None and test(rows.project(f"{column}::{self.kind} AS {column}"))


def widened(stored: Layout, stored_rows: OpenColumn, run: Layout, run_rows: OpenColumn, store: str) -> Layout:
    """Returns a layout that holds both the stored rows and the run's exactly, and refuses the run if there is none.

    `store` names the store in messages.
    """
    stored.check_takes(run, store)
    types = stored.carried
    stored_names = column_names(types)
    for name, kind in run.carried.items():
        stored_name = stored_names.get(name, name)
        if types.setdefault(stored_name, kind) != kind:
            earlier = _Values(stored_name, types[stored_name], stored_rows)
            tonight = _Values(name, kind, run_rows)
            types[stored_name] = _type_for_both(earlier, tonight, run, store)
    return Layout({name: types.pop(name) for name in stored.key}, types, stored.class_type)


def history_of(connection: Connection, layout: Layout, column: str) -> Relation:
    """Returns a stored column's values from every run that was not pruned. Call `Rows.show` first."""
    views = ["prediction_history", "reject_history"] if column in layout.key else ["prediction_history"]
    return connection.sql(" UNION ALL ".join(f"SELECT {quoted(column)} FROM {view}" for view in views))


def _type_for_both(earlier: _Values, tonight: _Values, run: Layout, store: str) -> str:
    """Chooses one type for a column's stored values and its new ones, or raises DataError if none holds both."""
    if tonight.hold_nothing_unlike(earlier.kind):
        return earlier.kind
    if earlier.hold_nothing_unlike(tonight.kind):
        return tonight.kind
    seen = f'Column "{tonight.name}" is {tonight.kind} in the source, but {earlier.kind} in {store}'
    common = common_type(earlier.kind, tonight.kind)
    if run.is_from_csv and {earlier.kind, tonight.kind} == {"BIGINT", "VARCHAR"}:
        return "VARCHAR"
    if tonight.name in run.key and is_integer_beside_float(earlier.kind, tonight.kind):
        # A key takes the integer type, because 12.0 and 12 identify the same row.
        common = tonight.kind if earlier.kind in _FIRST_INEXACT else earlier.kind
    if common is None:
        raise DataError(f"{seen}. Cast it in the source, or in a query.")
    if not (earlier.fit(common) and tonight.fit(common)):
        raise DataError(
            f"{seen}, and some of its values are too large or too fine for {common} to hold exactly. "
            "Cast it in the source, or in a query."
        )
    return common

"""Counting the outcomes of scored rows, out of core, against whatever labels there are."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass

import pyarrow as pa

from batchcredal.decide.grid import Floats
from batchcredal.model.classes import Classes
from batchcredal.warehouse.engine import Connection, Relation
from batchcredal.warehouse.sql_text import quoted, scored_columns, script

MOST_SEGMENT_VALUES = 1000
_EXAMPLES = 10


@dataclass(frozen=True)
class Tallier:
    """`credits` is [true, predicted], or None under 0/1 costs."""

    connection: Connection
    classes: Classes
    credits: Floats | None
    has_conformal: bool
    segments: Sequence[str] = ()

    def without_labels(self, rows: Relation) -> pa.Table:
        nothing = "NULL::BIGINT AS _position, NULL AS _class, NULL::VARCHAR AS _fault"
        self.connection.execute(f"CREATE OR REPLACE TEMPORARY VIEW _truth AS SELECT {nothing}")
        return self._count(rows, "false", None)

    def with_labels(self, rows: Relation, key: Mapping[str, str], calibration_rows: Relation | None) -> pa.Table:
        """Against the labels that `LabelTable` has set aside. `key` has the key's types."""
        connection, in_calibration = self.connection, "false"
        labels = connection.sql("SELECT DISTINCT _label FROM memory.main._labels").to_arrow_table()["_label"]
        positions = pa.array(map(self.classes.position, labels.to_pylist()), pa.int64())
        known = {"_label": labels, "_position": positions, "_class": self.classes.array.take(positions)}
        connection.register("_known_labels", pa.table(known))
        if calibration_rows is not None:
            connection.register("_calibrated", calibration_rows)
            in_calibration = f"EXISTS (FROM _calibrated AS _scored WHERE {_keys_match(key)})"
        connection.execute(script("checks/truth.sql", key_columns=scored_columns(key), in_calibration=in_calibration))
        return self._count(rows, _keys_match(key), self.credits)

    def class_names(self) -> list[str]:
        """As the slices spell them."""
        self.connection.register("_classes", pa.table({"class": self.classes.array}))
        return [name for (name,) in self.connection.execute("SELECT class::VARCHAR FROM _classes").fetchall()]

    def conflicting_keys(self, key: Mapping[str, str]) -> list[str]:
        """A few, once `with_labels` has run."""
        values = ", ".join(quoted("_truth", name) for name in key)
        return self._examples(f"concat_ws(', ', {values})", "_truth", "_fault = 'conflicting'", key)

    def unknown_labels(self, key: Mapping[str, str]) -> list[str]:
        labels = "memory.main._labels AS _truth"
        is_unknown = "_label IN (SELECT _label FROM _known_labels WHERE _position IS NULL)"
        return self._examples("_label::VARCHAR", labels, is_unknown, key)

    def _examples(self, value: str, table: str, condition: str, key: Mapping[str, str]) -> list[str]:
        query = (
            f"SELECT DISTINCT {value} FROM {table} SEMI JOIN _tallied AS _scored ON {_keys_match(key)} "
            f"WHERE {condition} ORDER BY 1 LIMIT {_EXAMPLES}"
        )
        return [example for (example,) in self.connection.execute(query).fetchall()]

    def _count(self, rows: Relation, keys_match: str, credits: Floats | None) -> pa.Table:
        self.connection.register("_tallied", rows)
        if credits is None:
            macro = "_credit(_set, _true_class) AS list_contains(_set, _true_class)"
            self.connection.execute(f"CREATE OR REPLACE TEMPORARY MACRO {macro}")
        else:
            true, predicted = (self.classes.array.take(positions) for positions in credits.nonzero())
            earnings = {"_true": true, "_predicted": predicted, "_earned": credits[credits.nonzero()]}
            self.connection.register("_credits", pa.table(earnings))
            self.connection.execute(script("checks/credit_by_costs.sql"))
        # A kept column with only NULLs is not stored.
        present = {name.casefold() for name in rows.columns}
        values = [quoted("_scored", name) if name.casefold() in present else "NULL" for name in self.segments]
        query = script(
            "checks/tally.sql",
            keys_match=keys_match,
            conformal_set="_scored.conformal_set" if self.has_conformal else "NULL",
            conformal_was_empty="_scored.conformal_was_empty" if self.has_conformal else "NULL",
            segment_columns="".join(f"{value} AS _segment_{number}, " for number, value in enumerate(values)),
            segment_values=", ".join(f"_segment_{number}::VARCHAR" for number in range(len(values))),
        )
        parameters = {"segments": list(self.segments), "most_values": MOST_SEGMENT_VALUES}
        return self.connection.sql(query, params=parameters).to_arrow_table()


def _keys_match(key: Mapping[str, str]) -> str:
    return " AND ".join(f"{quoted('_scored', name)}::{kind} = {quoted('_truth', name)}" for name, kind in key.items())

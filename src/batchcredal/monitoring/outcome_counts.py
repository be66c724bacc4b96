"""Counting the outcomes of scored rows, out of core, against whatever labels there are."""

from collections.abc import Collection, Mapping, Sequence
from dataclasses import dataclass

import pyarrow as pa

from batchcredal.columns import ByColumn, column_names
from batchcredal.db.instance import Connection, Relation
from batchcredal.db.sql_text import quoted, scored_columns, script
from batchcredal.decide.grid import Floats
from batchcredal.model.classes import Classes
from batchcredal.monitoring.label_table import CopiedLabels
from batchcredal.scorer.output_columns import RESULT_COLUMNS
from batchcredal.sources.csv.text import MISSING_MARKS
from batchcredal.store.schema.layout import VOTER_COUNT

# Only this many values of a segment column get a slice of their own: those with the most rows.
MOST_SEGMENT_VALUES = 1000
SLICE_COLUMNS = ["method", "slice_column", "slice_value"]

# The results that a tally reads. Lists of probabilities are most of a row's bytes, and Spark need not shuffle them.
_TALLIED_COLUMNS = [column.name for column in RESULT_COLUMNS if column.sql_type != "FLOAT[]"]
_SAMPLED_COLUMNS = {"probabilities": "FLOAT[]", "conformal_group": "VARCHAR", "conformal_scores": "FLOAT[]"}
_MOST_SAMPLE_ROWS = 20_000
_MOST_SAMPLE_VALUES = 2**20
_EXAMPLES = 10  # how many conflicting keys, and how many unknown labels, a tally keeps to show the user


@dataclass(frozen=True)
class Tally:
    """The counts of outcomes in each slice, with a few examples of the labels that could not be used."""

    counts: pa.Table
    conflicting_keys: Sequence[str] = ()  # keys that have two different labels
    unknown_labels: Sequence[str] = ()  # labels that are not among the model's classes
    sample: pa.Table | None = None  # as sql/queries/labelled_sample.sql gives it, if the counter was asked for one


@dataclass(frozen=True)
class OutcomeCounter:
    """Counts the outcomes of scored rows in DuckDB, by method and slice.

    `credits` is a [true, predicted] matrix, or None under 0/1 costs. Set `of_pieces` when the rows are only a piece of
    a run. Every slice is then kept, since only `summed` can tell which are the largest.
    """

    classes: Classes
    credits: Floats | None
    has_conformal: bool
    has_automation: bool  # false too for a run of store format 2, whose files lack the column
    segments: Sequence[str] = ()
    of_pieces: bool = False
    sample_salt: str | None = None  # If given, labelled rows are sampled by a hash of this text and their key.

    @property
    def sample_rows(self) -> int:
        """How many labelled rows of each part the sample keeps."""
        return min(_MOST_SAMPLE_ROWS, _MOST_SAMPLE_VALUES // len(self.classes))

    def needed(self, rows: Relation, key: Collection[str]) -> Relation:
        """Narrow the scored rows to the columns that a tally reads."""
        wanted = column_names(
            [*key, *self.segments, *_TALLIED_COLUMNS, *(_SAMPLED_COLUMNS if self.sample_salt else [])]
        )
        return rows.project(", ".join(quoted(name) for name in rows.columns if name in wanted))

    def without_labels(self, connection: Connection, rows: Relation, *, others_have_some: bool = False) -> Tally:
        """Count rows that have no labels. `others_have_some` says that other pieces of the same run may."""
        nothing = "NULL::BIGINT AS _position, NULL AS _class, NULL::VARCHAR AS _fault"
        connection.execute(f"CREATE OR REPLACE TEMPORARY VIEW _truth AS SELECT {nothing}")
        return Tally(self._count(connection, rows, "false" if others_have_some else None, None))

    def with_labels(
        self,
        connection: Connection,
        rows: Relation,
        copied: CopiedLabels,
        key: Mapping[str, str],
        calibration_rows: Relation | None,
    ) -> Tally:
        """Count the rows against their labels, and then drop the labels' copy. `key` maps key columns to SQL types."""
        self.join_labels(connection, copied, key, calibration_rows)
        counts = self._count(connection, rows, keys_match(key), self.credits)
        faults = counts["label_fault"].unique().to_pylist()
        tally = Tally(
            counts,
            _conflicting_keys(connection, key) if "conflicting" in faults else [],
            _unknown_labels(connection, copied, key) if "unknown" in faults else [],
            self._sample(connection, rows, key) if self.sample_salt else None,
        )
        connection.execute(f"DROP TABLE {copied.table}")
        return tally

    def join_labels(
        self, connection: Connection, copied: CopiedLabels, key: Mapping[str, str], calibration_rows: Relation | None
    ) -> None:
        """Create the view `_truth`, which has each key's true class."""
        labels = connection.sql(f"SELECT DISTINCT _label FROM {copied.table}").to_arrow_table()["_label"]
        positions = pa.array(map(self.classes.position, labels.to_pylist()), pa.int64())
        known = {"_label": labels, "_position": positions, "_class": self.classes.array.take(positions)}
        connection.register("_known_labels", pa.table(known))
        # A label such as NA is a missing one, unless the model has a class of that name.
        connection.execute(
            f"DELETE FROM {copied.table} WHERE _label IN (SELECT _label FROM _known_labels "
            "WHERE _position IS NULL AND regexp_full_match(trim(_label::VARCHAR), ?, 'i'))",
            [f"({MISSING_MARKS})?"],
        )
        in_calibration = "false"
        if calibration_rows is not None:
            connection.register("_calibrated", calibration_rows)
            in_calibration = f"EXISTS (FROM _calibrated AS _scored WHERE {keys_match(key)})"
        parts = {"labels": copied.table, "key_columns": scored_columns(key), "in_calibration": in_calibration}
        connection.execute(script("queries/truth.sql", **parts))

    def row_parts(self) -> dict[str, str]:
        """Return SQL for the results that a run may lack, and for the `part` by which a row's label is weighted."""
        automate = "_scored.automate" if self.has_automation else "false"
        main_set = "_scored.conformal_set" if self.has_conformal else "_scored.credal_set"
        was_empty = "_scored.conformal_was_empty" if self.has_conformal else "NULL"
        is_answer = f"len({main_set}) = 1 AND {was_empty} IS NOT TRUE"
        return {
            "automate": automate,
            "main_set": main_set,
            "conformal_set": main_set if self.has_conformal else "NULL",
            "conformal_was_empty": was_empty,
            # The parts are the automated rows, the other single answers, and the rest.
            "part": f"CASE WHEN {automate} THEN 0 WHEN {is_answer} THEN 1 ELSE 2 END",
        }

    def summed(self, connection: Connection, tallies: Sequence[Tally]) -> Tally:
        """Add up several tallies, and keep only the largest slices of each segment.

        Slices are ranked by size, so the tallies together must hold all the rows of any slice that appears in them.
        """
        connection.register("_tallies", pa.concat_tables([tally.counts for tally in tallies]))
        sample = None
        if samples := [tally.sample for tally in tallies if tally.sample is not None]:
            connection.register("_samples", pa.concat_tables(samples))
            lowest = "FROM _samples QUALIFY row_number() OVER (PARTITION BY part ORDER BY hashed) <= ?"
            sample = connection.sql(lowest, params=[self.sample_rows]).to_arrow_table()
        return Tally(
            self._largest_slices(connection, "FROM _tallies"),
            sorted({key for tally in tallies for key in tally.conflicting_keys})[:_EXAMPLES],
            sorted({label for tally in tallies for label in tally.unknown_labels})[:_EXAMPLES],
            sample,
        )

    def _sample(self, connection: Connection, rows: Relation, key: Mapping[str, str]) -> pa.Table:
        # A DuckDB store's staged rows leave out the columns that are NULL throughout.
        columns = [
            f"{quoted('_scored', name) if name in rows.columns else 'NULL'}::{kind} AS {name}"
            for name, kind in _SAMPLED_COLUMNS.items()
        ]
        query = script(
            "queries/labelled_sample.sql",
            keys_match=keys_match(key),
            key_columns=", ".join(quoted("_truth", name) for name in key),
            sampled_columns=", ".join(columns),
            **self.row_parts(),
        )
        return connection.sql(query, params={"salt": self.sample_salt, "most": self.sample_rows}).to_arrow_table()

    def _count(self, connection: Connection, rows: Relation, joined_on: str | None, credits: Floats | None) -> pa.Table:
        connection.register("_tallied", rows)
        if credits is None:
            macro = "_credit(_set, _true_class) AS list_contains(_set, _true_class)"
            connection.execute(f"CREATE OR REPLACE TEMPORARY MACRO {macro}")
        else:
            true, predicted = (self.classes.array.take(positions) for positions in credits.nonzero())
            earnings = {"_true": true, "_predicted": predicted, "_earned": credits[credits.nonzero()]}
            connection.register("_credits", pa.table(earnings))
            connection.execute(script("queries/credit_by_costs.sql"))
        types = ByColumn(zip(rows.columns, (kind.id for kind in rows.types), strict=True))
        values = [_segment(name, types.get(name)) for name in self.segments]
        query = script(
            "queries/tally.sql",
            keys_match=joined_on or "false",
            row_count=f"sum({VOTER_COUNT})" if VOTER_COUNT in rows.columns else "count(*)",
            # Without labels there is nothing to weight, and the tally is far smaller without the predictions.
            weighted_prediction="_by_slice.prediction::VARCHAR" if joined_on else "NULL::VARCHAR",
            **self.row_parts(),
            segment_columns="".join(f"{value} AS _segment_{number}, " for number, value in enumerate(values)),
            segment_values=", ".join(f"_segment_{number}::VARCHAR" for number in range(len(values))),
        )
        if self.of_pieces:
            return connection.sql(query, params={"segments": list(self.segments)}).to_arrow_table()
        return self._largest_slices(connection, query)

    def _largest_slices(self, connection: Connection, tallies: str) -> pa.Table:
        parameters = {"segments": list(self.segments), "most_values": MOST_SEGMENT_VALUES}
        return connection.sql(script("queries/largest_slices.sql", tallies=tallies), params=parameters).to_arrow_table()


def class_names(connection: Connection, classes: Classes) -> list[str]:
    """Return the classes as DuckDB casts them to text, which is how `slice_value` spells them."""
    connection.register("_classes", pa.table({"class": classes.array}))
    return [name for (name,) in connection.execute("SELECT class::VARCHAR FROM _classes").fetchall()]


def _segment(name: str, kind: str | None) -> str:
    """Return SQL for a segment column's value, given its DuckDB type, or None if the column is not stored.

    A kept column that holds only NULLs is not stored. Floats have -0.0 turned into 0.0, because the two form one group,
    which needs one spelling.
    """
    value = "NULL" if kind is None else quoted("_scored", name)
    return f"if({value} = 0, abs({value}), {value})" if kind in ("float", "double") else value


def _conflicting_keys(connection: Connection, key: Mapping[str, str]) -> list[str]:
    values = ", ".join(quoted("_truth", name) for name in key)
    return _examples(connection, f"concat_ws(', ', {values})", "_truth", "_fault = 'conflicting'", key)


def _unknown_labels(connection: Connection, copied: CopiedLabels, key: Mapping[str, str]) -> list[str]:
    is_unknown = "_label IN (SELECT _label FROM _known_labels WHERE _position IS NULL)"
    return _examples(connection, "_label::VARCHAR", f"{copied.table} AS _truth", is_unknown, key)


def _examples(connection: Connection, value: str, table: str, condition: str, key: Mapping[str, str]) -> list[str]:
    query = (
        f"SELECT DISTINCT {value} FROM {table} SEMI JOIN _tallied AS _scored ON {keys_match(key)} "
        f"WHERE {condition} ORDER BY 1 LIMIT {_EXAMPLES}"
    )
    return [example for (example,) in connection.execute(query).fetchall()]


def keys_match(key: Mapping[str, str]) -> str:
    return " AND ".join(f"{quoted('_scored', name)}::{kind} = {quoted('_truth', name)}" for name, kind in key.items())

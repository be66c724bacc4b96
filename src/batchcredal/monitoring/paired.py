"""Measuring two jobs on the same labelled rows, with an interval for each difference."""

import math
from collections.abc import Callable, Mapping
from dataclasses import dataclass, replace

import polars as pl

from batchcredal.db.instance import Connection, Relation
from batchcredal.db.sql_text import quoted, script
from batchcredal.decide.metrics import Z_95
from batchcredal.monitoring.label_table import CopiedLabels
from batchcredal.monitoring.label_weights import PartWeights
from batchcredal.monitoring.outcome_counts import OutcomeCounter, keys_match

SIDES = ("champion", "challenger")

# Takes a function from the name of an outcome to one side's column for it. Returns the value whose mean is the measure,
# and whether a row counts towards it.
Measure = Callable[[Callable[[str], pl.Expr]], tuple[pl.Expr, pl.Expr]]

_LEAST_GROUP_ROWS = 30  # A class with fewer labelled rows in a group is not compared there.
_EVERY_ROW = pl.col("rows") >= 0
_MEASURES: dict[str, Measure] = {
    "coverage": lambda own: (own("covered"), _EVERY_ROW),
    "mean_size": lambda own: (own("size"), _EVERY_ROW),
    "automated": lambda own: (own("automate"), _EVERY_ROW),
    "automated_error": lambda own: (own("wrong"), own("automate")),
    "accuracy": lambda own: (~own("wrong"), _EVERY_ROW),
}


@dataclass(frozen=True)
class Difference:
    """One measure of both jobs. `low` and `high` are the 95% interval of the challenger's minus the champion's."""

    measure: str
    class_name: str | None
    champion: float | None
    challenger: float | None
    difference: float | None = None
    low: float | None = None
    high: float | None = None
    group_name: str | None = None


def pair_outcomes(
    connection: Connection,
    sides: Mapping[str, tuple[OutcomeCounter, Relation, Relation | None]],
    labels: CopiedLabels,
    key: Mapping[str, str],
) -> pl.DataFrame:
    """Count one partition's rows by their outcomes on both sides, given each side's rows and calibration rows."""
    key_columns = ", ".join(f"{quoted('_scored', name)}::{kind}" for name, kind in key.items())
    for side, (counter, rows, calibration_rows) in sides.items():
        counter.join_labels(connection, labels, key, calibration_rows)
        connection.register("_tallied", rows)
        parts = {"table": f"_{side}", "key_columns": key_columns, "keys_match": keys_match(key)}
        connection.execute(script("queries/row_outcomes.sql", **parts, **counter.row_parts()))
    connection.execute(f"DROP TABLE {labels.table}")
    return pl.DataFrame(connection.sql(script("queries/paired_outcomes.sql")).to_arrow_table())


class Paired:
    """The counts from `pair_outcomes`. Labels are weighted as the champion's own would be."""

    def __init__(self, counts: pl.DataFrame) -> None:
        self._counts = counts
        counts = counts.with_columns(prediction="champion_prediction")
        weights = PartWeights(counts)
        self.are_labels_fair = weights.are_enough
        self._labelled = (
            weights.added_to(counts).drop_nulls("class").with_columns(weight=pl.col("_weight").cast(pl.Float64))
        )
        self.rows = int(counts["rows"].sum())
        self.rows_labelled = int(self._labelled["rows"].sum())

    def overall(self) -> list[Difference]:
        """Return each measure over all the rows and, if a job has groups, the coverage of the weakest."""
        found = [_difference(self._labelled, name, None, measure) for name, measure in _MEASURES.items()]
        if groups := self.by_group():
            weakest = min(groups, key=lambda own: min(own.champion or 0, own.challenger or 0))
            found.append(replace(weakest, measure="weakest_group"))
        return found

    def by_group(self) -> list[Difference]:
        """Return the coverage of each true class in each of the challenger's groups, or else of the champion's."""
        known = self._labelled.drop_nulls("group_name").filter(pl.col("class") != "")
        enough = known.filter(pl.col("rows").sum().over("group_name", "class") >= _LEAST_GROUP_ROWS)
        return [
            replace(_difference(own, "coverage", str(name), _MEASURES["coverage"]), group_name=str(group))
            for (group, name), own in sorted(enough.partition_by("group_name", "class", as_dict=True).items())
        ]

    def by_class(self) -> list[Difference]:
        """Return the coverage of each true class, and the error of the rows that were automated as each class."""
        found = []
        for (name,), own in sorted(
            self._labelled.filter(pl.col("class") != "").partition_by("class", as_dict=True).items()
        ):
            found.append(_difference(own, "coverage", str(name), _MEASURES["coverage"]))
        automated = self._labelled.filter(pl.any_horizontal(f"{side}_automate" for side in SIDES))
        for name in sorted(
            {name for side in SIDES for name in automated.filter(f"{side}_automate")[f"{side}_prediction"]}
        ):
            found.append(_difference(automated, "automated_error", name, _error_as(name)))
        return found

    def changes(self) -> dict[str, int]:
        """Count the rows, with a label or not, whose answers differ in each way."""
        was, now = (pl.col(f"{side}_automate") for side in SIDES)
        has_moved = pl.col("champion_prediction") != pl.col("challenger_prediction")
        ways = {
            "prediction": has_moved,
            "set": pl.col("set_changed"),
            "newly_automated": now & ~was,
            "no_longer_automated": was & ~now,
            "automated_as_another_class": was & now & has_moved,
        }
        return {name: int(self._counts.filter(way)["rows"].sum()) for name, way in ways.items()}


def _error_as(name: str) -> Measure:
    return lambda own: (own("wrong"), own("automate") & (own("prediction") == name))


def _difference(counts: pl.DataFrame, name: str, class_name: str | None, measure: Measure) -> Difference:
    """Compare two weighted means. The variance sums each row's influence on their difference, which pairs the rows."""
    means: list[float | None] = []
    influences = []
    for side in SIDES:
        value, among = measure(lambda outcome: pl.col(f"{side}_{outcome}"))  # noqa: B023
        weight = pl.col("weight") * among
        total, summed = counts.select(
            total=(pl.col("rows") * weight).sum(), summed=(pl.col("rows") * weight * value).sum()
        ).row(0)
        means.append(summed / total if total else None)
        influences.append(weight * (value.cast(pl.Float64) - (means[-1] or 0)) / (total or 1))
    champion, challenger = means
    if champion is None or challenger is None:
        return Difference(name, class_name, champion, challenger)
    margin = Z_95 * math.sqrt(counts.select((pl.col("rows") * (influences[1] - influences[0]) ** 2).sum()).item())
    gap = challenger - champion
    return Difference(name, class_name, champion, challenger, gap, gap - margin, gap + margin)

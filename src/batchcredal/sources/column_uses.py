"""How a step uses each column of a table.

A CSV file has no types, so these uses decide how its text is read. Of a table that has to be copied, they decide which
columns are fetched.
"""

from collections.abc import Sequence
from dataclasses import dataclass, replace

from batchcredal.columns import column_names
from batchcredal.job.locations import CalibrationRows, Labels, Location
from batchcredal.model.manifest import Feature


@dataclass(frozen=True)
class ColumnUses:
    """The columns that a step reads, grouped by the role that they play in it."""

    features: Sequence[Feature] = ()
    numbers: Sequence[str] = ()  # the features that a CSV file's copy may hold as numbers, and not as text
    key: Sequence[str] = ()
    # These are compared with values that do not come from CSV, where it matters that the text "1.0" is not "1".
    joined: Sequence[str] = ()
    kept: Sequence[str] = ()
    label: str | None = None  # the label column of rows that a model is calibrated or evaluated on
    label_to_learn: str | None = None  # the label column of rows that a model is trained on
    latest_by: str | None = None
    others: Sequence[str] = ()  # These must exist, but are not read unless they have another role too.
    optional: Sequence[str] = ()  # These are read if the table has them.
    reads_the_rest: bool = False  # whether every column that is not named here is read, as a possible feature
    most_rows: int | None = None  # set if the step reads only the first rows
    are_rows_scored: bool = True  # False for a table of labels, where a row that matches no key does no harm

    def at(self, location: Location) -> ColumnUses:
        """Return these uses, together with those that a `[labels]` or `[calibration]` section adds."""
        if isinstance(location, Labels):
            joined = [*self.joined, *filter(None, [location.partition_column])]
            return replace(
                self, joined=joined, label=location.label, latest_by=location.latest_by, are_rows_scored=False
            )
        return replace(self, label=location.label) if isinstance(location, CalibrationRows) else self

    @property
    def names(self) -> tuple[str, ...]:
        """The names of all the columns that are used, case-folded and sorted."""
        names = [feature.name for feature in self.features]
        names += [*self.key, *self.joined, *self.kept, *self.others]
        names += filter(None, [self.label, self.label_to_learn, self.latest_by])
        return tuple(sorted({name.casefold() for name in names}))

    def needs_exactly(self, column: str) -> bool:
        """Return whether a column is carried, joined or matched with classes, so that no digit of it may change."""
        labels = filter(None, [self.label, self.label_to_learn, self.latest_by])
        return column in column_names([*self.key, *self.joined, *self.kept, *labels])

    def reads(self, column: str) -> bool:
        is_named = column in column_names([*(feature.name for feature in self.features), *self.optional])
        is_of_the_rest = self.reads_the_rest and column not in column_names(self.others)
        return is_named or is_of_the_rest or self.needs_exactly(column)


NO_USES = ColumnUses()
EVERY_COLUMN = ColumnUses(reads_the_rest=True)

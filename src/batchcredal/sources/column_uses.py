"""What a step does with the columns of a table. A CSV file has no types, so it is read by these uses."""

from collections.abc import Sequence
from dataclasses import dataclass, replace

from batchcredal.job.settings import CalibrationRows, Labels, Location
from batchcredal.model.manifest import Feature


@dataclass(frozen=True)
class ColumnUses:
    features: Sequence[Feature] = ()
    key: Sequence[str] = ()
    joined: Sequence[str] = ()  # compared with values from outside CSV, where the text "1.0" is not "1"
    kept: Sequence[str] = ()
    label: str | None = None  # of rows that a model is measured on
    label_to_learn: str | None = None
    latest_by: str | None = None
    others: Sequence[str] = ()
    are_rows_scored: bool = True  # in labels, a row that belongs to no key does no harm

    def at(self, location: Location) -> "ColumnUses":
        """The same uses, with those that a `[labels]` or `[calibration]` section adds."""
        if isinstance(location, Labels):
            joined = [*self.joined, *filter(None, [location.partition_column])]
            return replace(
                self, joined=joined, label=location.label, latest_by=location.latest_by, are_rows_scored=False
            )
        return replace(self, label=location.label) if isinstance(location, CalibrationRows) else self

    @property
    def names(self) -> tuple[str, ...]:
        """Of every column that is used, in folded case."""
        names = [feature.name for feature in self.features]
        names += [*self.key, *self.joined, *self.kept, *self.others]
        names += filter(None, [self.label, self.label_to_learn, self.latest_by])
        return tuple(sorted({name.casefold() for name in names}))


NO_USES = ColumnUses()

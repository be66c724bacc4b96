"""The parts of a store's shape that come from the job: its key, kept columns and type of class."""

from collections.abc import Collection, Sequence
from dataclasses import dataclass, field

from batchcredal.columns import check_are_not_results
from batchcredal.errors import UsageError, listed
from batchcredal.scorer.output_columns import RESULT_COLUMNS, RESULT_NAMES
from batchcredal.vocabulary import OWN_SLICES

ROW_NUMBER = "row_number"
VOTE = "_batchcredal_vote"  # the id of a row's vote among a run's staged parts
VOTER_COUNT = "_batchcredal_rows"  # how many rows have a staged vote
CLASS_TYPES = {"boolean": "BOOLEAN", "integer": "BIGINT", "float": "DOUBLE", "string": "VARCHAR"}

# No kept column can have one of these names: the public columns beside it, and those that hold the packed results.
RESERVED_NAMES = {"run_id", "partition_id", "partition_key", "model_id", *RESULT_NAMES}
RESERVED_NAMES |= {
    "_reference",
    "_bounds",
    "_bounded",
    "_lower",
    "_upper",
    "_vertices",
    "_vertex_values",
    "_search",
    VOTE,
    VOTER_COUNT,
}
# A key column must also avoid the columns of `vertices`, of `rejects` and of the join with the labels.
_NOT_FOR_KEYS = RESERVED_NAMES | {"vertex", "members", "column_name", "value", "reason"}
_NOT_FOR_KEYS |= {"_label", "_class", "_position", "_fault", "_in_calibration", "_latest"}

_ELSEWHERE = "Write to another schema, database or directory under [output]."


def check_names(key: Sequence[str], keep: Sequence[str] = (), segments: Sequence[str] = ()) -> None:
    """Refuses a key, kept or segment column whose name would clash with a column of the results."""
    check_are_not_results(key, _NOT_FOR_KEYS)
    check_are_not_results(keep, RESERVED_NAMES if key else RESERVED_NAMES | {ROW_NUMBER})
    check_are_not_results(segments, OWN_SLICES)


def results_added_after(format_version: int) -> dict[str, str]:
    """Maps each result column that a store format lacks to SQL for its value in that format's rows."""
    return {column.name: column.earlier_value for column in RESULT_COLUMNS if column.since_format > format_version}


def present_name(name: str, format_version: int) -> str:
    """Returns the name of an earlier format's key or kept column, with a prefix if a result has since taken it."""
    return f"source_{name}" if name.casefold() in results_added_after(format_version) else name


@dataclass(frozen=True)
class Layout:
    """The key columns, the kept columns and the type of the classes. `key` and `kept` map names to SQL types."""

    key: dict[str, str]
    kept: dict[str, str]
    class_type: str
    # A CSV column is read as integers only if all of its values are integers, so it may be text in another run.
    is_from_csv: bool = field(default=False, compare=False)

    @property
    def carried(self) -> dict[str, str]:
        """The columns that are carried from the source into the results: the key, and then the kept columns."""
        return self.key | self.kept

    def check_key_is(self, key: Collection[str], store: str) -> None:
        key = key or [ROW_NUMBER]
        if {name.casefold() for name in key} != {name.casefold() for name in self.key}:
            raise UsageError(f"{store} has the key {listed(self.key)}, but the job has {listed(key)}. {_ELSEWHERE}")

    def check_takes(self, run: Layout, store: str) -> None:
        """Refuses a run with another key or another type of class."""
        self.check_key_is(run.key, store)
        if run.class_type != self.class_type:
            raise UsageError(
                f"{store} holds classes of type {self.class_type}, but the model's are {run.class_type}. {_ELSEWHERE}"
            )

"""The parts of a store's shape that come from the job: its key, kept columns and type of class."""

from collections.abc import Collection, Sequence
from dataclasses import dataclass, field

from batchcredal.columns import check_are_not_results
from batchcredal.errors import UsageError, listed

ROW_NUMBER = "row_number"
CLASS_TYPES = {"boolean": "BOOLEAN", "integer": "BIGINT", "float": "DOUBLE", "string": "VARCHAR"}

RESULT_COLUMNS = {"run_id", "partition_id", "model_id", "prediction", "credal_set", "conformal_set", "reference"}
RESULT_COLUMNS |= {
    "partition_key",
    "conformal_was_empty",
    "probabilities",
    "lower_probabilities",
    "upper_probabilities",
}
RESULT_COLUMNS |= {"_reference", "_bounds", "_bounded", "_lower", "_upper", "_vertices", "_vertex_values"}
# A key also stands beside the columns of `vertices`, of `rejects` and of the label join.
_NOT_FOR_KEYS = RESULT_COLUMNS | {
    "vertex",
    "members",
    "column_name",
    "value",
    "reason",
    "_label",
    "_class",
    "_position",
    "_fault",
    "_in_calibration",
    "_latest",
}

_ELSEWHERE = "Write to another schema, database or directory under [output]."


def check_names(key: Sequence[str], keep: Sequence[str] = (), segments: Sequence[str] = ()) -> None:
    check_are_not_results(key, _NOT_FOR_KEYS)
    check_are_not_results(keep, RESULT_COLUMNS if key else RESULT_COLUMNS | {ROW_NUMBER})
    check_are_not_results(segments, {"set_size"})


@dataclass(frozen=True)
class Layout:
    """Columns map to their SQL types."""

    key: dict[str, str]
    kept: dict[str, str]
    class_type: str
    is_from_csv: bool = field(default=False, compare=False)  # then a column is an integer only when all its values are

    @property
    def carried(self) -> dict[str, str]:
        return self.key | self.kept

    def check_key_is(self, key: Collection[str], store: str) -> None:
        key = key or [ROW_NUMBER]
        if {name.casefold() for name in key} != {name.casefold() for name in self.key}:
            raise UsageError(f"{store} has the key {listed(self.key)}, but the job has {listed(key)}. {_ELSEWHERE}")

    def check_takes(self, run: "Layout", store: str) -> None:
        """Refuses a run with another key or another type of class."""
        self.check_key_is(run.key, store)
        if run.class_type != self.class_type:
            raise UsageError(
                f"{store} holds classes of type {self.class_type}, but the model's are {run.class_type}. {_ELSEWHERE}"
            )

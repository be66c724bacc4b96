"""The parts of a store's shape that come from the job: its key, kept columns and type of class."""

from collections.abc import Collection, Sequence
from dataclasses import dataclass, field

from batchcredal.errors import DataError, UsageError, listed
from batchcredal.warehouse.column_types import common_type, is_integer_beside_float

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
    not_for_kept = RESULT_COLUMNS if key else RESULT_COLUMNS | {ROW_NUMBER}
    taken = [name for name in key if name.casefold() in _NOT_FOR_KEYS]
    taken += [name for name in keep if name.casefold() in not_for_kept]
    taken += [name for name in segments if name.casefold() == "set_size"]
    if taken:
        raise UsageError(
            f"The results have a column {listed(taken)} of their own, so no key or kept column can have that name. "
            "Rename it in the source, or in a query."
        )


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

    def extended_to(self, run: "Layout", store: str) -> "Layout":
        """The layout that holds both this store's rows and a run's."""
        self.check_key_is(run.key, store)
        if run.class_type != self.class_type:
            raise UsageError(
                f"{store} holds classes of type {self.class_type}, but the model's are {run.class_type}. {_ELSEWHERE}"
            )
        types = self.carried
        stored_names = {name.casefold(): name for name in types}
        for name, incoming in run.carried.items():
            stored_name = stored_names.get(name.casefold(), name)
            common = common_type(types.get(stored_name, incoming), incoming)
            if common is None and name in run.kept and is_integer_beside_float(types[stored_name], incoming):
                common = "DOUBLE"  # the store checks that no value is rounded
            if run.is_from_csv and {types.get(stored_name), incoming} == {"BIGINT", "VARCHAR"}:
                common = "VARCHAR"
            if common is None:
                raise DataError(
                    f'Column "{name}" is {incoming} in the source, but {types[stored_name]} in {store}. '
                    "Cast it in the source, or in a query."
                )
            types[stored_name] = common
        return Layout({name: types.pop(name) for name in self.key}, types, self.class_type)

"""A stand-in for a model, where the members' probabilities are already in the table."""

from collections.abc import Sequence

from batchcredal.errors import UsageError
from batchcredal.model.classes import Classes
from batchcredal.model.directory import Model
from batchcredal.model.ensemble import GivenProbabilities
from batchcredal.model.manifest import ClassValue, Feature, check_size, checksum


def model_of_columns(columns: Sequence[str | Sequence[str]], values: Sequence[ClassValue], per_column: int) -> Model:
    """Build the model that the [members] section of a job describes. `values` are its classes.

    Each item of `columns` names a list column that holds `per_column` members, or lists one member's columns, one for
    each class. With two classes, a member may instead be one column of numbers, for the second.
    """
    classes = Classes(values)
    features = []
    is_binary = len(classes) == 2 and per_column == 1
    for entry in columns:
        if is_binary and not isinstance(entry, str) and len(entry) == 1:
            entry = entry[0]
        if isinstance(entry, str):
            features.append(
                Feature(
                    name=entry,
                    type="array",
                    nullable=False,
                    size=per_column * len(classes),
                    shape=[per_column, len(classes)] if per_column > 1 else [],
                    takes_second_class=is_binary,
                )
            )
        elif per_column > 1:
            raise UsageError("per_column under [members] is for list columns. Take it out.")
        elif len(entry) == len(classes):
            features += [Feature(name=name, type="number", nullable=False) for name in entry]
        else:
            raise UsageError(
                f"A member under [members] has {len(entry)} columns. Give one for each of {len(classes)} classes."
            )
    if len({feature.name.casefold() for feature in features}) < len(features):
        raise UsageError("[members] names a column more than once. Name each once.")
    member_count = sum(feature.size for feature in features) // len(classes)
    check_size(member_count, len(classes))
    model_id = checksum(repr((features, values)).encode())[:16]
    return Model(model_id, features, classes, member_count, GivenProbabilities(len(classes)))

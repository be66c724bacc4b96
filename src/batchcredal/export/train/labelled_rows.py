"""Reading a table to train on."""

import logging
import unicodedata
from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from batchcredal.columns import find_columns, is_filled, is_numeric, is_text
from batchcredal.decide.grid import Indices
from batchcredal.errors import DataError, UsageError, listed
from batchcredal.job.settings import Location
from batchcredal.model.features import Binder
from batchcredal.model.graph import Matrix
from batchcredal.model.manifest import ClassValue, Feature
from batchcredal.scorer.rejects import describe_first
from batchcredal.sources.load import read_table
from batchcredal.store.schema.layout import ROW_NUMBER

log = logging.getLogger(__name__)

_MOST_CLASSES = 2000
_MOST_CATEGORIES = 1000


@dataclass(frozen=True)
class LabelledRows:
    """The rows of a table that have a label, in the forms that training and calibration need."""

    location: Location
    key: list[str]
    keys: pa.Table  # the key columns, or the rows' numbers if there is no key
    features: pa.Table
    matrix: Matrix  # with each category as its position, and NaN where missing
    categories: dict[str, list[ClassValue]]
    label: str
    classes: list[ClassValue]
    positions: Indices  # each row's label, as its position in `classes`
    left_out: list[str]  # the columns that are neither numbers nor categories


def read_labelled_rows(data: Location, label: str, key: Sequence[str], exclude: Sequence[str]) -> LabelledRows:
    """Read the rows that have a label.

    Every column of numbers or categories is a feature, except for the label, the key and the excluded columns.
    """
    where = str(data.path or data.database)
    if label.casefold() in [name.casefold() for name in [*key, *exclude]]:
        raise UsageError(f'"{label}" is the label, so it cannot be a key or be excluded.')
    key = list({name.casefold(): name for name in key}.values())
    table = read_table(data, exclude, key, label=label)
    keys = table.select(range(len(key))) if key else pa.table({ROW_NUMBER: np.arange(table.num_rows) + 1})
    table = table.select(range(len(key), table.num_columns))
    (label,) = find_columns([label], table.column_names, where, "--label")
    categories = {name: found for name in table.column_names if name != label and (found := _categories(table[name]))}
    names = [f.name for f in table.schema if f.name != label and (is_numeric(f.type) or f.name in categories)]
    if not names:
        raise DataError(f"{where} has no column of numbers or categories to learn from. Check --key and --exclude.")
    features = [
        Feature(
            name=name,
            type="category" if name in categories else "number",
            nullable=True,
            categories=categories.get(name, []),
        )
        for name in names
    ]
    bound = Binder(features, np.float32).bind(table, where)
    if bound.rejects.num_rows:
        raise DataError(f"Cannot train on {where}. {describe_first(bound.rejects)} Correct it, or make it NULL.")
    matrix = bound.matrix
    for slot, name in enumerate(names):
        if name in categories:
            matrix[matrix[:, slot] == len(categories[name]), slot] = np.nan
    is_labelled = pc.invert(table[label].is_null(nan_is_null=True))
    if is_text(table[label].type):
        is_labelled = is_filled(table[label])
    labelled = table.filter(is_labelled)
    if labelled.num_rows < table.num_rows:
        log.info("%s rows have no label, and are not trained on.", f"{table.num_rows - labelled.num_rows:,}")
    classes, positions = _classes(labelled[label], f'Column "{label}" of {where}')
    left_out = [name for name in table.column_names if name != label and name not in names]
    return LabelledRows(
        data,
        key,
        keys.filter(is_labelled),
        labelled.select(names),
        matrix[is_labelled.to_numpy()],
        categories,
        label,
        classes,
        positions,
        left_out,
    )


def _categories(column: pa.ChunkedArray) -> list[ClassValue]:
    """Return the sorted categories of a text column, or [] if the column is not categorical.

    Text that hardly repeats, such as names, is not categorical, since a model could only memorise it. A column needs an
    average of four rows for each distinct value.
    """
    if not is_text(column.type):
        return []
    values = column.cast(pa.string()).filter(is_filled(column)).unique()
    return sorted(values.to_pylist()) if len(values) <= min(_MOST_CATEGORIES, len(column) / 4) else []


def _classes(labels: pa.ChunkedArray, where: str) -> tuple[list[ClassValue], Indices]:
    """Return the sorted classes, and each label's position among them. Refuse a column that cannot be a label."""
    if pa.types.is_dictionary(labels.type):
        labels = labels.cast(labels.type.value_type)
    if pa.types.is_decimal(labels.type):
        labels = labels.cast(pa.float64())
    if not (is_numeric(labels.type) or pa.types.is_string(labels.type)):
        raise DataError(f"{where} has the type {labels.type}. A label must be text, a whole number or a boolean.")
    classes = labels.unique().sort()
    values = classes.to_pylist()
    is_continuous = any(not isinstance(value, str) and not (value % 1 == 0 and abs(value) < 2**63) for value in values)
    if is_continuous or not 2 <= len(values) <= _MOST_CLASSES:
        raise DataError(
            f"{where} has {len(values):,} distinct values ({listed(values, 4)}). A label needs from 2 to "
            f"{_MOST_CLASSES:,} classes, as text, whole numbers or booleans. Check --label."
        )
    positions = pc.index_in(labels, classes).to_numpy().astype(np.intp)
    _check_no_class_is_a_typo(values, np.bincount(positions).tolist(), where)
    return values, positions


def _check_no_class_is_a_typo(classes: Sequence[ClassValue], counts: Sequence[int], where: str) -> None:
    """Refuse a class that only one row has, if it is spelled almost like another class.

    Classes such as "a" and "A" may both be meant, so if several rows have each spelling there is only a warning.
    """
    commonest: dict[str, ClassValue] = {}
    for count, name in sorted(zip(counts, classes, strict=True), reverse=True):
        usual = commonest.setdefault(unicodedata.normalize("NFKC", str(name)).casefold().strip(" ."), name)
        if usual != name and count == 1:
            raise DataError(f'{where} holds "{name}" in one row, and "{usual}" in others. Spell them alike.')
        if usual != name:
            log.warning('%s holds both "%s" and "%s", which become two classes.', where, name, usual)

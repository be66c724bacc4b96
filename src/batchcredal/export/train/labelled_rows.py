"""Reading a table to train on."""

import logging
import unicodedata
from collections.abc import Sequence
from dataclasses import dataclass
from itertools import chain, count

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from batchcredal.columns import column_names, find_columns, is_filled, is_numeric, is_text
from batchcredal.decide.grid import Indices
from batchcredal.errors import DataError, UsageError, listed
from batchcredal.export.train.column_kinds import holds_dates, is_named_as_id
from batchcredal.job.locations import Location
from batchcredal.model.features import Binder
from batchcredal.model.graph import Matrix
from batchcredal.model.manifest import ClassValue, Feature
from batchcredal.scorer.rejects import describe_first
from batchcredal.sources.load import read_table
from batchcredal.store.schema.layout import ROW_NUMBER

log = logging.getLogger(__name__)

_MOST_CLASSES = 2000
_MOST_CATEGORIES = 1000
# Text that repeats less than this on average, such as names, is no category, since a model could only memorise it.
_LEAST_ROWS_A_CATEGORY = 4


@dataclass(frozen=True)
class Roles:
    """The columns that the command line names. None of them is a feature."""

    label: str
    key: Sequence[str] = ()
    exclude: Sequence[str] = ()
    group: Sequence[str] = ()
    time: str | None = None


@dataclass(frozen=True)
class LabelledRows:
    """The rows of a table that have a label. Columns are named as the table spells them."""

    location: Location
    table: pa.Table  # every column that was read, and the key if it had to be made
    key: list[str]
    is_key_made: bool  # whether the key is a column of row numbers, since the user named none
    group: list[str]
    time: str | None
    features: list[Feature]
    matrix: Matrix  # with each category as its position, and NaN where missing
    label: str
    classes: list[ClassValue]
    positions: Indices  # each row's label, as its position in `classes`
    left_out: list[str]  # the columns that are neither numbers nor categories
    dates: list[str]  # those of `left_out` that hold dates or times

    @property
    def feature_names(self) -> list[str]:
        return [feature.name for feature in self.features]


def read_labelled_rows(data: Location, roles: Roles) -> LabelledRows:
    """Read the rows that have a label. Every column of numbers or categories that has no other role is a feature."""
    where = data.place
    time = [] if roles.time is None else [roles.time]
    if roles.label in column_names([*roles.key, *roles.exclude, *roles.group, *time]):
        raise UsageError(f'"{roles.label}" is the label, so it cannot be a key, a group or a time, or be excluded.')
    # An excluded id is read all the same, because it may show that the rows need to be split by group.
    kept = dict.fromkeys(filter(is_named_as_id, roles.exclude), "--exclude")
    kept |= dict.fromkeys(roles.group, "--group") | dict.fromkeys(time, "--time")
    key = list(column_names(roles.key))
    table = read_table(data, roles.exclude, key, label=roles.label, kept=kept)
    (label,) = find_columns([roles.label], table.column_names, where, "--label")
    spelling = column_names(table.column_names)
    others = [name for name in table.column_names if name not in column_names([label, *key, *kept])]
    features = [feature for name in others if (feature := _as_feature(name, table[name]))]
    if not features:
        raise DataError(f"{where} has no column of numbers or categories to learn from. Check --key and --exclude.")
    matrix = _matrix(table, features, where)
    if not key:
        names = chain([ROW_NUMBER], (f"{ROW_NUMBER}_{number}" for number in count(2)))
        made_key = next(name for name in names if name not in spelling)
        table = table.add_column(0, made_key, pa.array(np.arange(table.num_rows) + 1))
    labels = table[label]
    is_labelled = is_filled(labels) if is_text(labels.type) else pc.invert(labels.is_null(nan_is_null=True))
    if unlabelled := table.num_rows - pc.sum(is_labelled, min_count=0).as_py():
        log.info("%s rows have no label, and are not trained on.", f"{unlabelled:,}")
        table = table.filter(is_labelled)
        matrix = matrix[is_labelled.to_numpy()]
    classes, positions = _classes(table[label], f'Column "{label}" of {where}')
    left_out = [name for name in others if name not in {feature.name for feature in features}]
    return LabelledRows(
        location=data,
        table=table,
        key=[spelling[name] for name in key] or [made_key],
        is_key_made=not key,
        group=[spelling[name] for name in column_names(roles.group)],
        time=None if roles.time is None else spelling[roles.time],
        features=features,
        matrix=matrix,
        label=label,
        classes=classes,
        positions=positions,
        left_out=left_out,
        dates=[name for name in left_out if holds_dates(table[name])],
    )


def _as_feature(name: str, column: pa.ChunkedArray) -> Feature | None:
    """Return the feature that a column makes, or None if it holds neither numbers nor categories."""
    if is_numeric(column.type):
        return Feature(name=name, type="number", nullable=True)
    # Dates that are written as text may repeat as categories do, but the rows to score will have none of them.
    if not is_text(column.type) or holds_dates(column):
        return None
    filled = column.cast(pa.string()).filter(is_filled(column))
    values = filled.unique()
    if not 0 < len(values) <= min(_MOST_CATEGORIES, len(filled) / _LEAST_ROWS_A_CATEGORY):
        return None
    return Feature(name=name, type="category", nullable=True, categories=sorted(values.to_pylist()))


def _matrix(table: pa.Table, features: Sequence[Feature], where: str) -> Matrix:
    bound = Binder(features, np.float32).bind(table, where)
    if bound.rejects.num_rows:
        raise DataError(f"Cannot train on {where}. {describe_first(bound.rejects)} Correct it, or make it NULL.")
    for values, feature in zip(bound.matrix.T, features, strict=True):
        if feature.categories:
            values[values == len(feature.categories)] = np.nan
    return bound.matrix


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
    for rows, name in sorted(zip(counts, classes, strict=True), reverse=True):
        usual = commonest.setdefault(unicodedata.normalize("NFKC", str(name)).casefold().strip(" ."), name)
        if usual != name and rows == 1:
            raise DataError(f'{where} holds "{name}" in one row, and "{usual}" in others. Spell them alike.')
        if usual != name:
            log.warning('%s holds both "%s" and "%s", which become two classes.', where, name, usual)

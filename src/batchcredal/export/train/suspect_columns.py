"""Warnings about columns that would make a model look better on the held-out rows than it is."""

import logging

import numpy as np
import pyarrow as pa

from batchcredal.export.train.column_kinds import is_named_as_id, value_numbers
from batchcredal.export.train.comparison import Validation
from batchcredal.export.train.labelled_rows import LabelledRows
from batchcredal.export.train.split_columns import LEAST_ENTITIES
from batchcredal.export.train.splitting import Splitter

log = logging.getLogger(__name__)

# In fewer rows than this, the signs that are looked for here come about by chance.
_LEAST_ROWS = 50
# A column names a repeated entity if at least this share of the rows have a value that another row has too.
_LEAST_REPEATED = 0.1
# Whole numbers that never repeat are a serial number if their range is at most this many times their count.
_MOST_SPREAD = 10
# A feature gives the label away if it alone predicts this share of each class's rows, on average over the classes.
_GIVEAWAY = 0.98


def warn_of_ids(rows: LabelledRows, splitter: Splitter) -> None:
    """Warn of features that look like ids, and of entities whose rows the split does not keep together."""
    features = set(rows.feature_names)
    for name, column in zip(rows.table.column_names, rows.table.columns, strict=True):
        if name in (*rows.key, *rows.group, rows.time, rows.label) or pa.types.is_nested(column.type):
            continue
        if not splitter.group_columns and is_named_as_id(name) and (entities := _repeated_entities(column)):
            log.warning(
                '"%s" looks like an id, and its %s values repeat, so the same one is trained on and held out. '
                "The results will look better than they are for new ones. To keep its rows together, give --group %s.",
                name,
                f"{entities:,}",
                name,
            )
        elif name in features and _is_an_id(name, column):
            log.warning('The feature "%s" looks like an id. If it is one, give it to --key or --exclude.', name)


def warn_of_giveaways(rows: LabelledRows, validation: Validation | None) -> None:
    """Warn of each feature that predicts the label almost perfectly by itself."""
    if validation is None or len(validation.measuring) < _LEAST_ROWS:
        return
    labels = rows.positions[validation.measuring]
    counts = np.bincount(labels)
    for name, values in zip(rows.feature_names, rows.matrix.T, strict=True):
        # A row is given the label of the fitting row that has the same value, or else the next one. NaN sorts last.
        in_order = validation.fitting[np.argsort(values[validation.fitting], kind="stable")]
        nearest = np.searchsorted(values[in_order], values[validation.measuring]).clip(max=len(in_order) - 1)
        hits = np.bincount(labels, weights=rows.positions[in_order[nearest]] == labels)
        recalls = hits[counts > 0] / counts[counts > 0]
        if len(recalls) > 1 and recalls.mean() >= _GIVEAWAY:
            log.warning(
                'The feature "%s" alone gives the label away. If it is not known until the label is, --exclude it.',
                name,
            )


def _repeated_entities(column: pa.ChunkedArray) -> int:
    """Return the column's number of values if they are many and they repeat, or else 0."""
    numbers = value_numbers(column)
    value_count = len(column.drop_null().unique())
    is_repeated = (np.bincount(numbers)[numbers] > 1).mean() >= _LEAST_REPEATED
    return value_count if is_repeated and value_count >= LEAST_ENTITIES else 0


def _is_an_id(name: str, column: pa.ChunkedArray) -> bool:
    values = column.drop_null().unique()
    if is_named_as_id(name):
        return len(values) >= LEAST_ENTITIES
    if not pa.types.is_integer(column.type) or not _LEAST_ROWS <= len(values) == len(column):
        return False
    numbers = values.to_numpy()
    return int(numbers.max()) - int(numbers.min()) <= _MOST_SPREAD * len(numbers)

"""Telling from an XGBoost model's splits that it was fitted on a sparse matrix.

XGBoost takes an entry that a sparse matrix lacks as missing, not as 0, and does not record which kind it was given.
But a model that never saw a 0 has to split a one-hot column into "present" and "missing", where a model that was
fitted on dense rows splits it between 0 and 1.
"""

import logging
from collections.abc import Sequence
from typing import Any

import numpy as np
import pandas as pd
from scipy import sparse

from batchcredal.decide.grid import Floats
from batchcredal.errors import UsageError
from batchcredal.export.graphs.boosters.xgboost import read_xgboost
from batchcredal.export.graphs.trees import Tree
from batchcredal.export.readers.feeds import Feed, as_dense, as_matrix
from batchcredal.export.readers.libraries import is_from
from batchcredal.export.readers.unpacking import Member

log = logging.getLogger(__name__)

# A dense column with informative NaNs leaves the same trace as a sparse one, if the sample happens to hold no NaN.
# That is no longer a likely explanation for this many columns.
_CONVINCING_COLUMNS = 4


def shows_sparse_fitting(member: Member, sample: Any) -> bool:
    """Whether an XGBoost model in this member was fitted on a sparse matrix, though the sample reaches it dense."""
    done: dict[Feed, Any] = {}
    for reader in member.readers():
        if not is_from("xgboost", reader.estimator) or sparse.issparse(rows := reader.feed(sample, done)):
            continue
        if isinstance(rows, pd.DataFrame) and any(isinstance(kind, pd.CategoricalDtype) for kind in rows.dtypes):
            continue
        numbers = np.array(as_dense(as_matrix(rows)), dtype=np.float64)
        numbers[numbers == reader.estimator.missing] = np.nan
        if _splits_as_sparse(read_xgboost(reader.estimator).trees, numbers):
            log.warning(
                "The XGBoost model's splits show that it was fitted on a sparse matrix, so the export takes 0 for "
                "a missing value, as the model did. sparse=False or --dense overrules this."
            )
            return True
    return False


def _splits_as_sparse(trees: Sequence[Tree], rows: Floats) -> bool:
    """Whether the trees' splits show that they never saw a 0. Raises UsageError if there are signs, but too few.

    `rows` are dense rows of the sample, as the trees get them.
    """
    features = np.concatenate([tree.feature[~tree.is_leaf] for tree in trees])
    thresholds = np.concatenate([tree.threshold[~tree.is_leaf] for tree in trees])
    missing_left = np.concatenate([tree.missing_left[~tree.is_leaf] for tree in trees])
    signs = []
    for feature in np.unique(features):
        values = rows[:, feature].astype(np.float32)
        present = values[values != 0]
        if not 0 < len(present) < len(values) or np.isnan(present).any():
            continue
        low, high = present.min(), present.max()
        own = thresholds[features == feature]
        goes_left = missing_left[features == feature]
        next_below = present[present < 0].max() if low < 0 else 0
        next_above = present[present > 0].min(initial=np.inf)
        parts_zero = ((own >= next_below) & (own < next_above)).any()
        if parts_zero and low == high == 1:
            return False
        parts_only_missing = np.where(goes_left, own < min(low, 0), own >= max(high, 0)).any()
        looks_sparse = low == high or 2 * len(present) < len(values)
        if parts_only_missing and looks_sparse and not parts_zero:
            signs.append(feature)
    if not signs:
        return False
    if len(signs) >= _CONVINCING_COLUMNS or any(_is_one_hot(rows, feature) for feature in signs):
        return True
    raise UsageError(
        f"The XGBoost model splits its column {signs[0]} (counted from 0) only into present and missing values, and "
        "the sample has zeros there but no missing value. If it was fitted on a sparse matrix, those zeros are missing "
        "to it. Say whether it was: sparse=True or sparse=False, or on the command line --sparse or --dense."
    )


def _is_one_hot(rows: Floats, feature: int) -> bool:
    """Whether a column looks one-hot encoded: it is a flag, and some other flag is never set in the same row."""
    highest = rows.max(axis=0)
    is_flag = ((rows == 0) | (rows == highest)).all(axis=0) & (highest > 0)
    is_set_with_it = rows[rows[:, feature] != 0].any(axis=0)
    return bool(is_flag[feature] and (is_flag & ~is_set_with_it).any())

"""Bagged boosters: a few gradient-boosted models, each fitted on its own sample of the rows."""

from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass
from typing import Literal, Self

import numpy as np
from sklearn.ensemble import HistGradientBoostingClassifier
from threadpoolctl import threadpool_limits

from batchcredal.decide.grid import Indices
from batchcredal.errors import UsageError
from batchcredal.export.train.candidates import Progress
from batchcredal.export.train.splitting import stratified_sample
from batchcredal.machine import default_threads
from batchcredal.model.graph import Matrix

_MEMBERS = 5
# The share of rows that each member learns from, which is the share of distinct rows in a bootstrap sample.
_SHARE = 0.632
# A member holds its rows as float64, so its sample is limited to this many values, or 160 MB.
_MOST_VALUES = 20 * 10**6
# From more rows than this, scikit-learn would bin a subsample, in which a sparse column could turn out empty.
_MOST_ROWS = 190_000
# A member stops adding trees once they no longer help on up to this many of the rows that it did not draw.
_STOPPING_ROWS = 20_000

# The settings of the two sizes of tree. Small trees, whose splits each see a part of the features, do better where a
# class has only a few hundred rows. Without a penalty, a leaf of a rare class takes a huge step, and boosting diverges.
_TREES = {
    "small": {"max_leaf_nodes": 6, "max_features": 0.3, "l2_regularization": 5.0},
    "large": {"max_leaf_nodes": 31, "l2_regularization": 1.0},
}

# Beyond two classes, each member has up to 100 trees for every class. Above the first limit they take too much memory.
# The other two keep the default from trying boosters where they take many times as long as a forest.
_MOST_CLASSES = 30
_MOST_QUICK_CLASSES = 5
_MOST_QUICK_FEATURES_TIMES_CLASSES = 500


@dataclass(frozen=True)
class BoosterOptions:
    """The `Candidate` for bagged boosters, each of which is a member."""

    trees: Literal["small", "large"]
    seed: int

    @property
    def name(self) -> str:
        return f"{_MEMBERS} boosters of {self.trees} trees"

    def bounded(self, matrix: Matrix, positions: Indices, class_count: int) -> Self:
        if class_count > _MOST_CLASSES:
            raise UsageError(
                f"Boosters need trees for every class, so they take at most {_MOST_CLASSES} classes, and the label has "
                f"{class_count:,}. Give --members forest."
            )
        return self

    def fit(self, matrix: Matrix, positions: Indices, progress: Progress) -> list[HistGradientBoostingClassifier]:
        members = []
        # Each member has one thread, so that its sums do not depend on the number of cores.
        with ThreadPoolExecutor(default_threads()) as pool:
            for member in pool.map(lambda number: self._fit_member(matrix, positions, number), range(_MEMBERS)):
                members.append(member)
                progress(len(members), _MEMBERS)
        return members

    def _fit_member(self, matrix: Matrix, positions: Indices, number: int) -> HistGradientBoostingClassifier:
        rng = np.random.default_rng([self.seed, number])
        rows = np.arange(len(matrix))
        wanted = min(_SHARE * len(rows), _MOST_ROWS, _MOST_VALUES / matrix.shape[1])
        drawn = stratified_sample(positions, rows, wanted, 1, rng)
        sample = matrix[drawn]
        sample[:, np.isnan(sample).all(axis=0)] = (
            0  # scikit-learn fails on an empty column, and ignores a constant one.
        )
        others = rng.permutation(np.setdiff1d(rows, drawn))[: min(_STOPPING_ROWS, len(drawn))]
        stopping = {"X_val": matrix[others], "y_val": positions[others]} if len(others) else {}
        booster = HistGradientBoostingClassifier(
            **_TREES[self.trees], early_stopping=bool(stopping), random_state=int(rng.integers(2**32))
        )
        with threadpool_limits(1, user_api="openmp"):
            return booster.fit(sample, positions[drawn], **stopping)


def are_quick(class_count: int, feature_count: int) -> bool:
    """Return whether boosters are quick enough to be tried by default."""
    return class_count <= _MOST_QUICK_CLASSES and class_count * feature_count <= _MOST_QUICK_FEATURES_TIMES_CLASSES

"""Bagged boosters: a few gradient-boosted models, each fitted on its own sample of the rows."""

from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass
from typing import Self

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
# A member stops adding trees once they no longer help on up to this many of the rows that it did not draw.
_STOPPING_ROWS = 20_000
# Without a penalty, a leaf with few rows of a rare class takes a huge step, and the boosting diverges.
_L2_PENALTY = 1.0

# Beyond two classes, each member has up to 100 trees for every class. Above the first limit they take too much memory.
# The other two keep the default from trying boosters where they take many times as long as a forest.
_MOST_CLASSES = 30
_MOST_QUICK_CLASSES = 10
_MOST_QUICK_FEATURES_TIMES_CLASSES = 500


@dataclass(frozen=True)
class BoosterOptions:
    """The `Candidate` for bagged boosters, each of which is a member."""

    seed: int = 0

    @property
    def name(self) -> str:
        return f"{_MEMBERS} bagged boosters"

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
        drawn = stratified_sample(positions, rows, min(_SHARE * len(rows), _MOST_VALUES / matrix.shape[1]), 1, rng)
        others = rng.permutation(np.setdiff1d(rows, drawn))[: min(_STOPPING_ROWS, len(drawn))]
        stopping = {"X_val": matrix[others], "y_val": positions[others]} if len(others) else {}
        booster = HistGradientBoostingClassifier(
            l2_regularization=_L2_PENALTY, early_stopping=bool(stopping), random_state=int(rng.integers(2**32))
        )
        with threadpool_limits(1, user_api="openmp"):
            return booster.fit(matrix[drawn], positions[drawn], **stopping)


def are_quick(class_count: int, feature_count: int) -> bool:
    """Return whether boosters are quick enough to be tried by default."""
    return class_count <= _MOST_QUICK_CLASSES and class_count * feature_count <= _MOST_QUICK_FEATURES_TIMES_CLASSES

"""Random forests whose size is bounded before they are fitted."""

from dataclasses import dataclass, replace
from typing import Self

from sklearn.ensemble import RandomForestClassifier

from batchcredal.decide.grid import Indices
from batchcredal.errors import UsageError
from batchcredal.export.train.candidates import Progress
from batchcredal.machine import default_threads
from batchcredal.model.graph import Matrix

DEFAULT_TREES = 100

# The memory that a job may spend on a forest, and what it spends on each leaf and on each class's probability in a
# leaf. They are set so that a job stays under 1 GB, and training under 3 GB. docs/train.md has the measurements.
_FOREST_BYTES = 360 * 10**6
_BYTES_A_LEAF = 430
_BYTES_A_PROBABILITY = 35
# Trees that are grown in full have leaves of one class each, which share their probabilities. This many times as many
# of those fit.
_ROOM_FOR_PURE_LEAVES = 2
# A tree with fewer leaves than this for each class could not tell the classes apart.
_LEAST_LEAVES_A_CLASS = 2
# A tree whose leaves are limited gains little from more rows than this for each leaf, and they make it slow to fit.
_MOST_ROWS_A_LEAF = 25
# Trees are fitted in about this many batches, with progress reported after each.
_BATCHES = 10


@dataclass(frozen=True)
class ForestOptions:
    """The `Candidate` for a random forest, whose trees are the members."""

    trees: int = DEFAULT_TREES
    min_samples_leaf: int = 1
    seed: int = 0
    most_leaves: int | None = None  # in each tree
    most_rows: int | None = None  # that each tree draws

    @property
    def name(self) -> str:
        limit = "" if self.most_leaves is None else f", at most {self.most_leaves:,} leaves a tree"
        return f"{self.trees} trees, leaf size {self.min_samples_leaf}{limit}"

    def forest(self) -> RandomForestClassifier:
        return RandomForestClassifier(
            self.trees,
            min_samples_leaf=self.min_samples_leaf,
            max_leaf_nodes=self.most_leaves,
            max_samples=self.most_rows,
            random_state=self.seed,
            n_jobs=default_threads(),
        )

    def bounded(self, matrix: Matrix, positions: Indices, class_count: int) -> Self:
        """Limit the trees' leaves if a trial tree shows that the forest would otherwise be too large."""
        room = _room_for_leaves(class_count) // self.trees
        room_in_full = room * (_ROOM_FOR_PURE_LEAVES if self.min_samples_leaf == 1 else 1)
        if len(matrix) // self.min_samples_leaf <= room_in_full:
            return self
        if self.trees > most_trees(class_count):
            raise UsageError(
                f"{self.trees:,} trees that can tell {class_count:,} classes apart would take too much memory. "
                f"Give --trees {most_trees(class_count)} or fewer, or merge some classes."
            )
        (trial,) = replace(self, trees=1, most_leaves=room_in_full).forest().fit(matrix, positions).estimators_
        if trial.get_n_leaves() < room_in_full:
            return self
        most_rows = _MOST_ROWS_A_LEAF * room
        return replace(self, most_leaves=room, most_rows=most_rows if most_rows < len(matrix) else None)

    def fit(self, matrix: Matrix, positions: Indices, progress: Progress) -> list[RandomForestClassifier]:
        # A warm start gives the same trees as a single fit would.
        forest = self.forest().set_params(warm_start=True)
        step = forest.n_jobs * max(1, self.trees // (_BATCHES * forest.n_jobs))
        for trees in [*range(step, self.trees, step), self.trees]:
            forest.set_params(n_estimators=trees).fit(matrix, positions)
            progress(trees, self.trees)
        # Threads would add up the trees' probabilities in an order that varies, and so would their last digits.
        return [forest.set_params(n_jobs=1)]


def most_trees(class_count: int) -> int:
    """Return the most trees that fit in memory with enough leaves for this many classes."""
    return max(1, _room_for_leaves(class_count) // (_LEAST_LEAVES_A_CLASS * class_count))


def _room_for_leaves(class_count: int) -> int:
    return _FOREST_BYTES // (_BYTES_A_LEAF + _BYTES_A_PROBABILITY * class_count)

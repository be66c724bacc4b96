"""What `train` needs from each kind of model that it can fit."""

from collections.abc import Callable, Sequence
from typing import Any, Protocol, Self

from batchcredal.decide.grid import Indices
from batchcredal.model.graph import Matrix

Progress = Callable[[int, int], None]  # takes the number of members that are fitted so far, and their total


class Candidate(Protocol):
    """The settings of a model. `matrix` holds the rows' features, and `positions` their classes."""

    @property
    def name(self) -> str:
        """How the model is called in what `train` prints."""

    def bounded(self, matrix: Matrix, positions: Indices, class_count: int) -> Self:
        """Return settings that fit in memory for these rows, or raise a UsageError if there are none."""

    def fit(self, matrix: Matrix, positions: Indices, progress: Progress) -> Sequence[Any]:
        """Return fitted scikit-learn classifiers, the mean of whose probabilities is the model's."""

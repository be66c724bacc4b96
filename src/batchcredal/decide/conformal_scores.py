"""The conformal scores, which say how plausible each class is for a row."""

from dataclasses import dataclass
from typing import ClassVar, Protocol

import numpy as np

from batchcredal.decide.grid import TICKS_IN_ONE, Floats, Ticks


class Score(Protocol):
    """A score lies from 0 to 1, and is higher for a more probable class of the same row."""

    # Whether it needs a random number for each row. If so, a row's scores are stored beside its probabilities.
    is_randomised: ClassVar[bool]

    def of(self, probabilities: Ticks, noise: Floats | None) -> Ticks:
        """Return the scores, [rows, classes]. `noise` is uniform from 0 to 1, with one value for each row."""


class LabelScore:
    """LABEL, by Sadinle, Lei and Wasserman: a class's score is its probability. It gives the smallest sets."""

    is_randomised: ClassVar[bool] = False

    def of(self, probabilities: Ticks, noise: Floats | None) -> Ticks:
        return probabilities


@dataclass(frozen=True)
class AdaptiveScore:
    """APS, by Romano, Sesia and Candès, or with a `penalty` RAPS, by Angelopoulos, Bates, Malik and Jordan.

    Their score is the probability of the more probable classes, plus a random share of the class's own. RAPS adds the
    penalty for each place by which the class's rank is beyond `free_ranks`. Ours is one minus that, scaled to lie from
    0 to 1. Classes of equal probability share the best of their ranks, so that the order of the classes plays no part.
    """

    penalty: float = 0
    free_ranks: int = 1
    is_randomised: ClassVar[bool] = True

    def of(self, probabilities: Ticks, noise: Floats | None) -> Ticks:
        assert noise is not None
        class_count = probabilities.shape[1]
        order = np.argsort(-probabilities, axis=1)
        descending = np.take_along_axis(probabilities, order, axis=1)
        is_first_of_equals = np.diff(descending, axis=1, prepend=-1) != 0
        places = np.maximum.accumulate(np.where(is_first_of_equals, np.arange(class_count), 0), axis=1)
        # Summing from the least probable class gives a class with probability 0 exactly 0, whatever the rounding.
        from_here_down = np.take_along_axis(np.cumsum(descending[:, ::-1], axis=1)[:, ::-1], places, axis=1)
        free = min(self.free_ranks, class_count)
        spared = self.penalty * TICKS_IN_ONE * (class_count - np.maximum(places + 1, free))
        scaled = (from_here_down - noise[:, None] * descending + spared) / (1 + self.penalty * (class_count - free))
        scores = np.empty_like(probabilities)
        np.put_along_axis(scores, order, np.minimum(scaled + 0.5, TICKS_IN_ONE).astype(np.int32), axis=1)
        return scores

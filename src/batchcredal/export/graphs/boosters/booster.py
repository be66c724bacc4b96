"""A boosted model from any library, and its nodes in a graph."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from batchcredal.export.graphs.trees import Tree, tree_sum
from batchcredal.export.nodes.interpolation import NEARNESS
from batchcredal.export.nodes.tensor import Accuracy, Tensor, joined


class Margin(NamedTuple):
    """A constant plus the sum of some trees, added in the constant's type. Each has the same number of outputs."""

    start: NDArray[np.floating]
    trees: list[Tree]


@dataclass(frozen=True)
class Booster:
    """A model of two classes has one margin, or raw score, and any other has one for each class."""

    margins: list[Margin]
    link: Callable[[Tensor], Tensor]  # from the margins to the probabilities
    # From the classifier's columns, and an example of what the library is given, to the columns that the trees read.
    # These start with the classifier's own, and may go on with others.
    prepared: Callable[[Tensor, Any], Tensor] = lambda x, example: x
    accuracy: Accuracy = Accuracy.CLOSE
    thresholds_are_values: bool = False  # of the training rows, in float64, so that other rows lie exactly on them
    sets_zero_apart: bool = False  # It has thresholds a hair above and below 0.
    # Takes a column's index and a category, and says whether a booster that stores only hashes has that one's.
    has_hash_of: Callable[[int, object], bool] | None = None

    @property
    def trees(self) -> list[Tree]:
        return [tree for margin in self.margins for tree in margin.trees]

    def scores(self, x: Tensor, accuracies: Sequence[Accuracy], example: Any) -> Tensor:
        """Add the nodes for the margins. `accuracies` are those of the columns of `x`."""
        graph = x.graph
        is_inexact = np.array(accuracies) > Accuracy.EXACT
        if self.sets_zero_apart and is_inexact.any():
            # A scaler makes exactly 0 of the least training value, but not of one that differs in its last bit.
            x = x.node("Where", x.node("Less", abs(x), NEARNESS * is_inexact), 0, x)
        features = graph.cast(self.prepared(x, example).name, self.trees[0].threshold.dtype)
        is_nudged = self.thresholds_are_values and is_inexact.any()
        nudges = self._largest_thresholds(len(accuracies)) * NEARNESS * is_inexact if is_nudged else None
        sums = []
        for start, trees in self.margins:
            if nudges is not None:
                trees = [replace(tree, threshold=tree.threshold + nudges[tree.feature]) for tree in trees]
            sums.append(Tensor(graph, graph.cast(tree_sum(graph, start, trees, features), np.float64), self.accuracy))
        return joined(sums)

    def _largest_thresholds(self, width: int) -> NDArray[np.float64]:
        largest = np.zeros(width)
        for tree in self.trees:
            # A threshold beyond any float32 only parts the missing values from all others.
            is_real = ~tree.is_leaf & (np.abs(tree.threshold) < np.finfo(np.float32).max)
            np.maximum.at(largest, tree.feature[is_real], np.abs(tree.threshold[is_real]))
        return largest


def sigmoid(x: Tensor) -> Tensor:
    """onnxruntime's Sigmoid rounds a tiny result to 0, and one-versus-rest divides by a sum of such results."""
    return 1 / (1 + x.node("Exp", -x))


def both_classes(second: Tensor) -> Tensor:
    return joined([1 - second, second])


def from_margins(margins: Tensor, count: int) -> Tensor:
    """Turn `count` margins into probabilities in the usual way: by a sigmoid if there is one, or else by softmax."""
    return both_classes(sigmoid(margins)) if count == 1 else margins.node("Softmax", margins)


def with_whole_categories(x: Any, width: int, trees: Sequence[Tree], rounded: Callable[[Any], Any]) -> Any:
    """Round the columns that the trees split as categories, since the library takes 2.5 for the category 2."""
    features = [int(tree.feature[node]) for tree in trees for node in tree.categories]
    return np.where(np.isin(np.arange(width), features), rounded(x), x) if features else x

"""Writes one member as an ONNX graph that gives its probabilities.

The graph computes in float64, as scikit-learn does: float32 would lose the signal in features such as timestamps.
"""

from collections import defaultdict
from collections.abc import Callable, Iterable, Mapping, Sequence
from dataclasses import replace
from functools import cache, reduce
from operator import add
from typing import Any

import numpy as np
from sklearn.calibration import CalibratedClassifierCV
from sklearn.discriminant_analysis import LinearDiscriminantAnalysis
from sklearn.ensemble import AdaBoostClassifier
from sklearn.linear_model import LogisticRegression
from sklearn.linear_model._base import LinearClassifierMixin
from sklearn.multiclass import OneVsOneClassifier, OneVsRestClassifier
from sklearn.neural_network import MLPClassifier
from sklearn.tree import DecisionTreeClassifier

from batchcredal.export.graphs.boosters.booster import Booster, both_classes, from_margins
from batchcredal.export.graphs.boosters.catboost import check_spellings
from batchcredal.export.graphs.boosters.reading import has_a_sigmoid_for_each_class, read_booster
from batchcredal.export.graphs.calibrators import calibrated_probabilities, calibrated_scores
from batchcredal.export.graphs.preprocessing import Preprocessing
from batchcredal.export.graphs.trees import Tree, tree_sum
from batchcredal.export.nodes.builder import GraphBuilder
from batchcredal.export.nodes.stock import by_stock_converter
from batchcredal.export.nodes.tensor import Accuracy, Tensor, joined
from batchcredal.export.readers.columns import Column
from batchcredal.export.readers.unpacking import Fold, Member, check_gives_probabilities, weights_of
from batchcredal.export.refusals import cannot_export
from batchcredal.model.ensemble import FEATURES_INPUT, PROBABILITIES_OUTPUT

_ACTIVATIONS = {"identity": "Identity", "logistic": "Sigmoid", "relu": "Relu", "tanh": "Tanh"}

Indices = Mapping[Column, int]  # the place of each column in a graph's input


class Boosters:
    """Reads each boosted model once, since its trees are needed both for its graph and for the probes."""

    def __init__(self) -> None:
        self._read: dict[int, Booster | None] = {}

    def of(self, member: Member) -> Booster | None:
        key = id(member.estimator)
        if key not in self._read:
            self._read[key] = booster = read_booster(member.estimator)
            if booster and booster.has_hash_of:
                check_spellings(member.columns, booster.has_hash_of)
        return self._read[key]

    def trees(self, member: Member, indices: Indices) -> list[Tree]:
        """Return all the trees that read a member's columns, renumbered to read the graph's input.

        A split on a column that a booster derives for itself gets the number after the input's last.
        """
        found = []
        for reader in member.readers():
            booster = self.of(reader)
            is_tree = isinstance(reader.estimator, DecisionTreeClassifier)
            places = np.array([*(indices[column] for column in reader.columns), len(indices)])
            for tree in booster.trees if booster else [Tree.from_sklearn(reader.estimator)] if is_tree else []:
                found.append(replace(tree, feature=places.take(tree.feature, mode="clip")))
        return found


def check_suits_trees(accuracies: Iterable[Accuracy]) -> None:
    if Accuracy.ROUGH in accuracies:
        raise cannot_export(
            "trees whose input is computed in float32, since a last bit would send rows down other branches",
            "fit the steps before them on float64 columns",
        )


def needs_scaling(member: Member) -> bool:
    """Whether a member's own probabilities may not sum to 1. The export scales them so that they do."""
    return any(has_a_sigmoid_for_each_class(reader.estimator) for reader in member.readers())


def classifier_graph(
    member: Member, indices: Indices, positions: Sequence[int], class_count: int, boosters: Boosters
) -> bytes:
    """Return a graph that gives [rows, 1, classes]. `positions` are those of the member's classes among them all."""
    graph = GraphBuilder()
    writer = _Writer(Tensor(graph, FEATURES_INPUT), indices, lambda column: column.accuracy, boosters)
    probabilities = writer.probabilities(member)
    if needs_scaling(member):
        probabilities = probabilities / probabilities.reduced("ReduceSum")
    shape = [1, class_count]
    graph.reshape(probabilities.placed(positions, class_count).name, [-1, *shape], PROBABILITIES_OUTPUT)
    return graph.serialize(np.float64, len(indices), {PROBABILITIES_OUTPUT: (np.float64, ["rows", *shape])})


class _Writer:
    """Adds the nodes for the methods of classifiers whose columns are all in one tensor."""

    def __init__(
        self, columns: Tensor, indices: Indices, accuracy_of: Callable[[Column], Accuracy], boosters: Boosters
    ) -> None:
        self._accuracy_of = accuracy_of
        self._columns = columns
        self._indices = indices
        self._boosters = boosters
        self._graph = columns.graph
        self._in_float32 = cache(lambda: self._graph.cast(columns.name, np.float32))  # One cast serves all the trees.

    def probabilities(self, member: Member) -> Tensor:
        """Add the nodes for `predict_proba`, [rows, the member's classes]."""
        estimator = member.estimator
        check_gives_probabilities(estimator)
        if booster := self._boosters.of(member):
            return booster.link(self.scores(member))
        if isinstance(estimator, DecisionTreeClassifier):
            return self._tree_total([member], lambda part, values: values)
        if isinstance(estimator, MLPClassifier):
            margins = self._network(member, estimator.coefs_, estimator.intercepts_, estimator.activation)
            return from_margins(margins, estimator.n_outputs_)
        if isinstance(estimator, LogisticRegression | LinearDiscriminantAnalysis):
            return from_margins(self.scores(member), len(estimator.coef_))
        if not member.parts:
            return self._stock(member, len(member.classes), zipmap=False)
        return self._of_parts(member)

    def scores(self, member: Member) -> Tensor:
        """Add the nodes for `decision_function`, which has one column if there are two classes."""
        estimator = member.estimator
        class_count = len(member.classes)
        if booster := self._boosters.of(member):
            accuracies = list(map(self._accuracy_of, member.columns))
            check_suits_trees(accuracies)
            return booster.scores(self._input(member), accuracies, member.feed.example)
        if isinstance(estimator, LinearClassifierMixin):
            weights = np.atleast_2d(estimator.coef_).T
            return self._network(
                member, [weights], [np.broadcast_to(estimator.intercept_, weights.shape[1])], "identity"
            )
        if member.final:
            return self._after_parts(member).scores(member.final)
        if isinstance(estimator, OneVsRestClassifier):
            return joined([self.scores(part) for part in member.parts])
        if isinstance(estimator, AdaBoostClassifier):
            # SAMME gives the chosen class 1, and each other class -1 / (classes - 1).
            scores = (class_count * self._votes(member) - 1) / (class_count - 1)
            return scores.columns([1]) - scores.columns([0]) if class_count == 2 else scores
        if member.parts:
            return reduce(add, map(self.scores, member.parts)) / len(member.parts)
        # One-versus-one has only scores, so its converter has no option to ask for them.
        options = {} if isinstance(estimator, OneVsOneClassifier) else {"raw_scores": True}
        scores = self._stock(member, class_count, zipmap=False, **options)
        return scores.columns([1]) if class_count == 2 else scores

    def _of_parts(self, member: Member) -> Tensor:
        estimator = member.estimator
        parts = member.parts
        class_count = len(member.classes)
        if member.final:
            return self._after_parts(member).probabilities(member.final)
        if isinstance(estimator, Fold):
            (inner,) = parts
            if not hasattr(estimator.estimator, "predict_proba"):
                return calibrated_scores(estimator, self.scores(inner))
            return calibrated_probabilities(estimator, self.probabilities(inner), inner)
        if isinstance(estimator, CalibratedClassifierCV):
            return reduce(add, map(self.probabilities, parts)) / len(parts)
        if isinstance(estimator, OneVsRestClassifier):
            each = joined([self.probabilities(part).columns([1]) for part in parts])
            return both_classes(each) if len(parts) == 1 else each / each.reduced("ReduceSum")
        if isinstance(estimator, AdaBoostClassifier):
            # These are SAMME's margins, up to a constant that softmax ignores.
            margins = self._votes(member) * (class_count / max(1, class_count - 1) ** 2)
            return margins.node("Softmax", margins)
        # The parts of what remains were fitted on the classes' positions, and may not have seen them all.
        weights = weights_of(member)
        if all(isinstance(part.estimator, DecisionTreeClassifier) for part in parts) and set(weights) == {1}:
            places = np.eye(class_count)
            return self._tree_total(parts, lambda part, values: values @ places[list(map(int, part.classes))]) / len(
                parts
            )
        placed = (self.probabilities(part).placed(list(map(int, part.classes)), class_count) for part in parts)
        return reduce(add, (own * weight for own, weight in zip(placed, weights, strict=True))) / sum(weights)

    def _votes(self, member: Member) -> Any:
        """Add the nodes for each class's share of AdaBoost's weighted votes."""
        one_hot = np.eye(len(member.classes))
        weights = weights_of(member)
        votes = []
        for part, weight in zip(member.parts, weights, strict=True):
            own = self.probabilities(part)
            chosen = self._graph.add("ArgMax", own.name, axis=1, keepdims=0)
            votes.append(replace(own, name=self._graph.add("Gather", self._graph.constant(one_hot * weight), chosen)))
        return reduce(add, votes) / sum(weights)

    def _tree_total(self, parts: Sequence[Member], widened: Callable[[Member, Any], Any]) -> Tensor:
        """Add up decision trees in order, as a forest does. `widened` puts a tree's probabilities in their places."""
        trees = []
        for part in parts:
            check_suits_trees(map(self._accuracy_of, part.columns))
            (tree,) = self._boosters.trees(part, self._indices)
            trees.append(replace(tree, value=widened(part, tree.value)))
        total = tree_sum(self._graph, np.zeros(trees[0].value.shape[1]), trees, self._in_float32())
        return Tensor(self._graph, total)

    def _network(self, member: Member, weights: Sequence[Any], biases: Sequence[Any], activation: str) -> Tensor:
        """Add the nodes for a multi-layer perceptron's margins. A linear model is one with a single layer."""
        values = self._input(member)
        for layer, parameters in enumerate(zip(weights, biases, strict=True)):
            values = values.node(_ACTIVATIONS[activation], values) if layer else values
            values = values.node("Gemm", values, *parameters)
        is_float32 = weights[0].dtype == np.float32 and member.feed.has_narrow_floats
        return values.at_best(Accuracy.ROUGH) if is_float32 else values

    def _after_parts(self, stack: Member) -> _Writer:
        """Return a writer for the last classifier of a stack."""
        assert stack.final is not None
        outputs = []
        for part, method in zip(stack.parts, stack.estimator.stack_method_, strict=True):
            if method == "predict":
                raise cannot_export('a stack whose stack_method is "predict"', "stack probabilities or scores")
            output = self.probabilities(part) if method == "predict_proba" else self.scores(part)
            outputs.append(output.columns([1]) if method == "predict_proba" and len(stack.classes) == 2 else output)
        given = joined([*outputs, self._input(stack)] if stack.estimator.passthrough else outputs)
        readers = list(stack.final.readers())
        steps = Preprocessing.of(readers, defaultdict(lambda: "an input of the stack's final_estimator"))
        if steps.code_values:
            raise cannot_export("a stack whose final_estimator encodes categories", "encode them before the stack")
        widths = stack.estimator._n_feature_outs
        by_source = [output.accuracy for output, width in zip(outputs, widths, strict=True) for _ in range(width)]
        by_source += map(self._accuracy_of, stack.columns)

        def accuracy_of(column: Column) -> Accuracy:
            return max(column.accuracy, given.accuracy if column.computation else by_source[column.source])

        return _Writer(steps.computed(given.columns(steps.sources)), steps.indices, accuracy_of, self._boosters)

    def _stock(self, member: Member, output_width: int, **options: Any) -> Tensor:
        output = by_stock_converter(member.estimator, self._input(member), len(member.columns), output_width, **options)
        # A classifier that learned float32 parameters computes in float32, whatever the graph does.
        learned = (value for name, value in vars(member.estimator).items() if name.endswith("_"))
        is_float32 = any(isinstance(value, np.ndarray) and value.dtype == np.float32 for value in learned)
        return output.at_best(Accuracy.ROUGH) if is_float32 and member.feed.has_narrow_floats else output

    def _input(self, member: Member) -> Tensor:
        wanted = [self._indices[column] for column in member.columns]
        name = self._graph.columns(self._columns.name, wanted, len(self._indices))
        return Tensor(self._graph, name, max(map(self._accuracy_of, member.columns)))

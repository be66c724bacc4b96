"""An ensemble of trees as one graph that says which distribution each tree gives."""

from collections.abc import Sequence

import numpy as np

from batchcredal.decide.grid import Floats, Indices, to_ticks
from batchcredal.errors import ModelError
from batchcredal.export.graphs.builder import GraphBuilder
from batchcredal.export.graphs.trees import Tree, leaf_numbers, tree_node
from batchcredal.model.ensemble import ANSWERS_OUTPUT, DISTRIBUTIONS_OUTPUT, FEATURES_INPUT

# Trees are bound by branch misses, so rows that reach the same leaves of the first trees go through the rest together.
_SORTING_TREES = 3
# A tree's answer is a float32, which holds integers exactly up to here.
_MOST_LEAVES = 2**24


def forest_graph(trees: Sequence[Tree], width: int) -> bytes:
    """Each tree's values are distributions over all the classes."""
    leaf_counts = [int(tree.is_leaf.sum()) for tree in trees]
    if sum(leaf_counts) > _MOST_LEAVES:
        raise ModelError(
            f"The trees have {sum(leaf_counts):,} leaves, and the limit is {_MOST_LEAVES:,}. "
            "Train fewer of them, or with a larger min_samples_leaf."
        )
    distributions, leaf_answers = _distinct_leaves(trees)
    graph = GraphBuilder()
    graph.constant(distributions, name=DISTRIBUTIONS_OUTPUT)

    sorting_leaves = [leaf_numbers(graph, tree, FEATURES_INPUT) for tree in trees[:_SORTING_TREES]]
    key = sorting_leaves[0]
    for count, leaves in zip(leaf_counts[1:], sorting_leaves[1:], strict=False):
        key = graph.add("Add", graph.add("Mul", key, graph.constant(count)), leaves)
    order = _argsort(graph, key)
    sorted_features = graph.add("Gather", FEATURES_INPUT, order, axis=0)

    narrow = np.min_scalar_type(len(distributions) - 1)  # as int32, a chunk's answers would take 50 MB
    by_member = []
    for number, (tree, answers) in enumerate(zip(trees, leaf_answers, strict=True)):
        if number < _SORTING_TREES:
            leaves = graph.add("Gather", sorting_leaves[number], order)
            by_member.append(graph.add("Gather", graph.constant(answers[:, None].astype(narrow)), leaves))
        else:
            by_member.append(graph.cast(tree_node(graph, tree, sorted_features, answers), narrow))
    stacked = graph.reshape(graph.add("Concat", *by_member, axis=0), [len(trees), -1])
    graph.add("Gather", graph.add("Transpose", stacked), _inverse(graph, order), axis=0, output=ANSWERS_OUTPUT)
    return graph.serialize(
        np.float32,
        width,
        {ANSWERS_OUTPUT: (narrow, ["rows", len(trees)]), DISTRIBUTIONS_OUTPUT: (np.float64, distributions.shape)},
    )


def _argsort(graph: GraphBuilder, keys: str) -> str:
    order = graph.add("TopK", keys, graph.add("Shape", keys), largest=0) + "_order"
    graph.nodes[-1].output.append(order)
    return order


def _inverse(graph: GraphBuilder, order: str) -> str:
    places = graph.add("Range", graph.constant(0), graph.add("Size", order), graph.constant(1))
    return graph.add("ScatterElements", order, order, places)


def _distinct_leaves(trees: Sequence[Tree]) -> tuple[Floats, list[Indices]]:
    """The leaves' distinct distributions, in descending order, and each tree's leaves as rows of that table."""
    tables, places = zip(*(_distinct(tree.leaf_values) for tree in trees), strict=True)
    distributions, merged = _distinct(np.concatenate(tables))
    starts = np.cumsum([0, *map(len, tables)])
    return distributions, [merged[start + place] for start, place in zip(starts, places, strict=False)]


def _distinct(distributions: Floats) -> tuple[Floats, Indices]:
    # Rows compare as bytes, which is quick. Big-endian and inverted, they sort with the first class's corner first.
    keys = np.ascontiguousarray((~to_ticks(distributions)).astype(">i4")).view(f"V{4 * distributions.shape[1]}")
    _, first, places = np.unique(keys.ravel(), return_index=True, return_inverse=True)
    return distributions[first], places

"""Write an ensemble of trees as one ONNX graph that says which distribution each tree gives to each row."""

from collections.abc import Sequence

import numpy as np

from batchcredal.decide.grid import Floats, Indices, to_ticks
from batchcredal.errors import ModelError
from batchcredal.export.graphs.trees import Tree, leaf_numbers, tree_node
from batchcredal.export.nodes.builder import GraphBuilder
from batchcredal.model.ensemble import ANSWERS_OUTPUT, DISTRIBUTIONS_OUTPUT, FEATURES_INPUT

# A tree's speed is limited by mispredicted branches. So the rows are sorted by the leaves that they reach in this many
# first trees, and similar rows then go through the other trees one after another.
_SORTING_TREES = 3
# A tree's answer is a float32, which holds integers exactly up to here.
_MOST_LEAVES = 2**24


def forest_graph(trees: Sequence[Tree], width: int) -> bytes:
    """Return the graph of a forest whose leaves each hold a distribution over all the classes.

    The graph has two outputs: a table of the distinct distributions, and the answers, [rows, trees], which are indices
    into that table.
    """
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

    # The answers have the smallest type that holds them. As int32, those of one chunk would take 50 MB.
    narrow = np.min_scalar_type(len(distributions) - 1)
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
    """Add a node that gives the indices that sort `keys`. They are the second output of TopK."""
    order = graph.add("TopK", keys, graph.add("Shape", keys), largest=0) + "_order"
    graph.nodes[-1].output.append(order)
    return order


def _inverse(graph: GraphBuilder, order: str) -> str:
    """Add the nodes that give the inverse of the permutation `order`."""
    indices = graph.add("Range", graph.constant(0), graph.add("Size", order), graph.constant(1))
    return graph.add("ScatterElements", order, order, indices)


def _distinct_leaves(trees: Sequence[Tree]) -> tuple[Floats, list[Indices]]:
    """Return the leaves' distinct distributions, in descending order, and for each tree its leaves' indices there."""
    tables, indices = zip(*(_distinct(tree.leaf_values) for tree in trees), strict=True)
    distributions, merged = _distinct(np.concatenate(tables))
    starts = np.cumsum([0, *map(len, tables)])
    return distributions, [merged[start + own] for start, own in zip(starts, indices, strict=False)]


def _distinct(distributions: Floats) -> tuple[Floats, Indices]:
    """Return the distinct distributions, in descending order, and the index among them of each one given."""
    # Each row is compared as one string of bytes, which is quick. With the bits inverted and in big-endian order, the
    # distribution that gives most to the first class sorts first.
    keys = np.ascontiguousarray((~to_ticks(distributions)).astype(">i4")).view(f"V{4 * distributions.shape[1]}")
    _, first, indices = np.unique(keys.ravel(), return_index=True, return_inverse=True)
    return distributions[first], indices

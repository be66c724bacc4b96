"""Counting a graph's operators, against the `onnx` package's own parser."""

from collections import Counter

import numpy as np
import onnx
import polars as pl
from onnx import helper

import batchcredal
from batchcredal.export.nodes.builder import GraphBuilder
from batchcredal.model.directory import load_model
from batchcredal.model.operators import count_operators


def test_the_counts_of_an_exported_forest_are_those_that_onnx_reads(template):
    content = (template.folder / "model/model.onnx").read_bytes()
    counts = count_operators(content)
    assert counts == Counter(node.op_type for node in onnx.load_model_from_string(content).graph.node)
    assert counts["TreeEnsemble"] == len(template.forest.estimators_)


def test_nodes_in_subgraphs_and_functions_are_counted():
    def graph(*nodes):
        return helper.make_graph(nodes, "graph", [], [])

    tree = helper.make_node("TreeEnsemble", ["x"], ["y"])
    choice = helper.make_node("If", ["c"], ["y"], then_branch=graph(tree, tree), else_branch=graph(tree), weight=0.5)
    function = helper.make_function("own", "Twice", ["x"], ["y"], [helper.make_node("Add", ["x", "x"], ["y"])], [])
    model = helper.make_model(graph(choice), functions=[function], model_version=2**40)
    assert count_operators(model.SerializeToString()) == {"If": 1, "TreeEnsemble": 3, "Add": 1}


def test_a_network_whose_names_mention_trees_has_no_tree_engine(tmp_path):
    graph = GraphBuilder()
    output = graph.add("Softmax", "features")
    graph.nodes[0].name = "distilled from the nodes_splits of a TreeEnsemble"
    (tmp_path / "own.onnx").write_bytes(graph.serialize(np.float32, 2, {output: (np.float32, ["rows", 2])}))
    rows = pl.DataFrame({"a": [0.0, 1.0], "b": [2.0, 0.5]})
    batchcredal.export_onnx([tmp_path / "own.onnx"], rows, tmp_path / "model", classes=["no", "yes"])
    assert b"nodes_splits" in (tmp_path / "model/model.onnx").read_bytes()
    assert load_model(tmp_path / "model").tree_engine is None

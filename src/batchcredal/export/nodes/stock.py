"""Converts an estimator with skl2onnx, and makes the result a part of one of our graphs."""

import warnings
from typing import Any

import numpy as np
from onnx import compose

from batchcredal.export.nodes.builder import OPSET, GraphBuilder
from batchcredal.export.nodes.tensor import Accuracy, Tensor
from batchcredal.export.refusals import cannot_export, summary_of
from batchcredal.model.ensemble import FEATURES_INPUT
from batchcredal.model.graph import Graph


def by_stock_converter(estimator: Any, x: Tensor, width: int, output_width: int, **options: Any) -> Tensor:
    """Add the nodes for an estimator's last output, in float64 if skl2onnx can and otherwise in float32.

    The parity check decides later whether the result is faithful. `options` are skl2onnx's.
    """
    # It is slow to import, and most models do not need it. Its own imports warn of things that no user can change.
    with warnings.catch_warnings(action="ignore"):
        import skl2onnx

    failure = ""
    for kind, accuracy in ((np.float64, Accuracy.CLOSE), (np.float32, Accuracy.ROUGH)):
        try:
            model = skl2onnx.to_onnx(
                estimator,
                np.zeros((1, width), dtype=kind),
                options={id(estimator): options} if options else None,
                target_opset={"": OPSET, "ai.onnx.ml": 3},
            )
            if any(node.op_type.startswith("TreeEnsemble") for node in model.graph.node):
                raise ValueError("its trees would go wrong on thresholds and missing values")
            trial = GraphBuilder()
            result = _inlined(trial, model, FEATURES_INPUT, kind, output_width)
            content = trial.serialize(np.float64, width, {result: (np.float64, ["rows", output_width])})
            Graph(content).run(result, np.zeros((2, width)))
        except Exception as error:  # Its errors share no narrower base.
            failure = "" if "MissingShapeCalculator" in type(error).__name__ else f" ({summary_of(error)})"
        else:
            return Tensor(x.graph, _inlined(x.graph, model, x.name, kind, output_width), max(x.accuracy, accuracy))
    raise cannot_export(f"a {type(estimator).__name__}, which skl2onnx cannot convert{failure}")


def _inlined(graph: GraphBuilder, model: Any, values: str, kind: type, output_width: int) -> str:
    theirs = compose.add_prefix(model, f"stock_{len(graph.nodes)}/").graph
    graph.cast(values, kind, output=theirs.input[0].name)
    graph.nodes += theirs.node
    graph.constants += theirs.initializer
    return graph.reshape(graph.cast(theirs.output[-1].name, np.float64), [-1, output_width])

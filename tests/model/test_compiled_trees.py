"""The compiled walk, against onnxruntime on the same file."""

import numpy as np
import onnx
import polars as pl
import pytest
from lightgbm import LGBMClassifier
from projects import FEATURES
from sklearn.ensemble import (
    AdaBoostClassifier,
    BaggingClassifier,
    ExtraTreesClassifier,
    GradientBoostingClassifier,
    HistGradientBoostingClassifier,
    RandomForestClassifier,
    VotingClassifier,
)
from sklearn.impute import SimpleImputer
from sklearn.linear_model import LogisticRegression
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import StandardScaler
from sklearn.tree import DecisionTreeClassifier
from xgboost import XGBClassifier

import batchcredal
from batchcredal.export.graphs.trees import Tree, tree_node
from batchcredal.export.nodes.builder import GraphBuilder
from batchcredal.model import trees
from batchcredal.model.directory import load_model
from batchcredal.model.ensemble import OnnxEnsemble
from batchcredal.model.tree_tables import read_forest

FORESTS = {
    "default": RandomForestClassifier(12, random_state=0),
    "large leaves": RandomForestClassifier(12, min_samples_leaf=5, random_state=0),
    "extra trees": ExtraTreesClassifier(12, random_state=0),
    "one leaf": RandomForestClassifier(4, min_samples_leaf=1000, random_state=0),
    "two trees": RandomForestClassifier(2, max_depth=1, random_state=0),
    "some columns": BaggingClassifier(DecisionTreeClassifier(), 9, max_features=0.5, random_state=0),
    "preprocessed": make_pipeline(SimpleImputer(), StandardScaler(), RandomForestClassifier(9, random_state=0)),
}
MEMBERS_WITH_TREES = {
    "xgboost": BaggingClassifier(XGBClassifier(n_estimators=20, n_jobs=1), 2, max_features=0.7, random_state=0),
    "lightgbm": BaggingClassifier(LGBMClassifier(n_estimators=5, n_jobs=1, verbose=-1), 2, random_state=0),
    "histograms": HistGradientBoostingClassifier(max_iter=5),
    "mixed": make_pipeline(
        SimpleImputer(),
        VotingClassifier(
            [
                ("linear", LogisticRegression()),
                ("gradient", GradientBoostingClassifier(n_estimators=4)),
                ("ada", AdaBoostClassifier(n_estimators=4)),
                ("bag", BaggingClassifier(n_estimators=3, max_features=0.5, random_state=0)),
            ],
            voting="soft",
        ),
    ),
}
MODELS = FORESTS | MEMBERS_WITH_TREES


@pytest.mark.slow
@pytest.mark.parametrize("forest", MODELS.values(), ids=MODELS)
def test_the_leaves_equal_onnxruntimes_with_nulls_and_values_on_thresholds(template, tmp_path, forest):
    forest.fit(template.holdout[FEATURES].to_numpy(), template.holdout["outcome"].to_numpy())
    features = batchcredal.export_model(forest, template.holdout[FEATURES], tmp_path).features
    nodes = (node for file in tmp_path.glob("*.onnx") for node in onnx.load(file).graph.node)
    attributes = (item for node in nodes for item in node.attribute)
    on = np.concatenate([onnx.numpy_helper.to_array(item.t) for item in attributes if item.name == "nodes_splits"])
    on = on[np.isfinite(on)]
    values = np.concatenate([on, np.nextafter(on, np.inf), np.nextafter(on, -np.inf), [np.nan] * len(on), [0, -0.0]])
    rows = np.random.default_rng(0).choice(values, (70_000, len(features)))  # more than one block
    compiled, plain = (load_model(tmp_path, engine).ensemble for engine in ("compiled", "onnxruntime"))
    for count in (1, len(rows)):
        np.testing.assert_array_equal(compiled.run(rows[:count]).answers, plain.run(rows[:count]).answers)
    assert (compiled.trees.in_use, plain.trees.in_use) == ("compiled", "onnxruntime")


@pytest.mark.parametrize(("mode", "engine"), [(0, "compiled"), (1, "onnxruntime")], ids=["at most", "less than"])
def test_trees_of_a_users_own_onnx_file_are_walked_only_if_their_splits_are_known(tmp_path, mode, engine):
    stump = Tree(*map(np.array, [[1, -1, -1], [2, -1, -1], [0] * 3, np.float32([1] * 3), [False] * 3, [[0]] * 3]))
    graph = GraphBuilder()
    second = tree_node(graph, stump, "features", np.array([0.25, 1]))
    next(item for item in graph.nodes[0].attribute if item.name == "nodes_modes").t.raw_data = bytes([mode])
    both = graph.add("Concat", graph.add("Sub", graph.constant(np.float32(1)), second), second, axis=1)
    (tmp_path / "own.onnx").write_bytes(graph.serialize(np.float32, 1, {both: (np.float32, ["rows", 2])}))
    rows = pl.DataFrame({"x": [0.0, 1.0, 2.0]})
    batchcredal.export_onnx([tmp_path / "own.onnx"], rows, tmp_path / "model", classes=["no", "yes"])
    ensemble = load_model(tmp_path / "model", "compiled").ensemble
    assert ensemble.run(rows.to_numpy()).answers[:, 0, 1].tolist() == [0.25, 1 if mode else 0.25, 1]
    assert ensemble.trees.in_use == engine


@pytest.mark.slow
def test_more_distinct_leaves_than_16_bits_hold(tmp_path):
    rng = np.random.default_rng(0)
    rows = rng.random((30_000, 3))
    forest = ExtraTreesClassifier(32, min_samples_leaf=4, random_state=0)
    forest.fit(rows, rng.integers(3, size=len(rows)), sample_weight=rng.random(len(rows)))
    batchcredal.export_model(forest, pl.DataFrame(rows[:50]), tmp_path)
    compiled, plain = (
        load_model(tmp_path, engine).ensemble.run(rows[:999]).answers for engine in ("compiled", "onnxruntime")
    )
    assert compiled.max() >= 2**16 and np.array_equal(compiled, plain)


@pytest.mark.slow
def test_a_job_records_its_engine_and_stores_the_same_with_either(project, monkeypatch):
    stored = []
    for engine in ("onnxruntime", "compiled", "auto"):
        project.run(force=True, runtime={"trees": engine})
        stored.append(project.contents())
    monkeypatch.setattr(trees, "_SAVED_A_ROW_AND_TREE", 1)
    project.run(force=True)
    assert stored == [project.contents()] * 3
    assert project.sql("SELECT trees FROM runs ORDER BY run_id") == [("onnxruntime",), ("compiled",)] * 2


def test_an_answer_from_onnxruntime_that_names_no_distribution_is_refused(template):
    model = onnx.load(next(template.folder.glob("model/*.onnx")))
    (table,) = (own for own in model.graph.initializer if len(own.dims) == 2 and own.data_type == own.DOUBLE)
    table.CopyFrom(onnx.numpy_helper.from_array(onnx.numpy_helper.to_array(table)[:1], table.name))
    with pytest.raises(batchcredal.ModelError, match="not among its distributions"):
        OnnxEnsemble(None, [model.SerializeToString()]).run(template.holdout[FEATURES].to_numpy())


@pytest.mark.parametrize(
    ("attribute", "value"),
    [("nodes_featureids", 6), ("nodes_featureids", -1), ("nodes_truenodeids", 0), ("nodes_falsenodeids", 10**6)],
)
def test_an_index_that_leads_astray_is_refused(template, attribute, value):
    model = onnx.load(next(template.folder.glob("model/*.onnx")))
    tree = [node for node in model.graph.node if node.op_type == "TreeEnsemble"][5]
    next(item for item in tree.attribute if item.name == attribute).ints[0] = value
    with pytest.raises(batchcredal.ModelError, match="out of range"):
        read_forest(model.SerializeToString(), len(FEATURES), 2**31)

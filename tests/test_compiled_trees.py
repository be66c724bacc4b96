"""The `fast` extra's walk, against onnxruntime on the same file."""

import numpy as np
import onnx
import polars as pl
import pytest
from projects import FEATURES, command
from sklearn.ensemble import BaggingClassifier, ExtraTreesClassifier, RandomForestClassifier
from sklearn.impute import SimpleImputer
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import StandardScaler
from sklearn.tree import DecisionTreeClassifier

import batchcredal
from batchcredal.model import trees
from batchcredal.model.directory import load_model
from batchcredal.model.tree_tables import read_trees

FORESTS = {
    "default": RandomForestClassifier(12, random_state=0),
    "large leaves": RandomForestClassifier(12, min_samples_leaf=5, random_state=0),
    "extra trees": ExtraTreesClassifier(12, random_state=0),
    "one leaf": RandomForestClassifier(4, min_samples_leaf=1000, random_state=0),
    "two trees": RandomForestClassifier(2, max_depth=1, random_state=0),
    "some columns": BaggingClassifier(DecisionTreeClassifier(), 9, max_features=0.5, random_state=0),
    "preprocessed": make_pipeline(SimpleImputer(), StandardScaler(), RandomForestClassifier(9, random_state=0)),
}


@pytest.mark.parametrize("forest", FORESTS.values(), ids=FORESTS)
def test_the_leaves_equal_onnxruntimes_with_nulls_and_values_on_thresholds(template, tmp_path, forest):
    forest.fit(template.holdout[FEATURES].to_numpy(), template.holdout["outcome"].to_numpy())
    batchcredal.export_model(forest, template.holdout[FEATURES], tmp_path)
    graph = max(tmp_path.glob("*.onnx"), key=lambda file: file.stat().st_size).read_bytes()
    attributes = (item for node in onnx.load_from_string(graph).graph.node for item in node.attribute)
    on = np.concatenate([onnx.numpy_helper.to_array(item.t) for item in attributes if item.name == "nodes_splits"])
    on = on[np.isfinite(on)]
    values = np.concatenate([on, np.nextafter(on, np.inf), np.nextafter(on, -np.inf), [np.nan] * len(on), [0, -0.0]])
    rows = np.random.default_rng(0).choice(values, (70_000, len(FEATURES)))  # more than one block
    compiled, plain = (load_model(tmp_path, engine).ensemble for engine in ("compiled", "onnxruntime"))
    for count in (1, len(rows)):
        np.testing.assert_array_equal(compiled.answers(rows[:count]), plain.answers(rows[:count]))
    assert (compiled.trees.in_use, plain.trees.in_use) == ("compiled", "onnxruntime")


def test_more_distinct_leaves_than_16_bits_hold(tmp_path):
    rng = np.random.default_rng(0)
    rows = rng.random((30_000, 3))
    forest = ExtraTreesClassifier(32, min_samples_leaf=4, random_state=0)
    forest.fit(rows, rng.integers(3, size=len(rows)), sample_weight=rng.random(len(rows)))
    batchcredal.export_model(forest, pl.DataFrame(rows[:50]), tmp_path)
    compiled, plain = (
        load_model(tmp_path, engine).ensemble.answers(rows[:999]) for engine in ("compiled", "onnxruntime")
    )
    assert compiled.max() >= 2**16 and np.array_equal(compiled, plain)


def test_a_job_records_its_engine_and_stores_the_same_with_either(project, monkeypatch):
    stored = []
    for engine in ("onnxruntime", "compiled", "auto"):
        project.run(force=True, runtime={"trees": engine})
        stored.append(project.contents())
    monkeypatch.setattr(trees, "_SAVED_A_ROW_AND_TREE", 1)
    project.run(force=True)
    assert stored == [project.contents()] * 3
    assert project.sql("SELECT trees FROM runs ORDER BY run_id") == [("onnxruntime",), ("compiled",)] * 2


def test_a_plain_install_uses_onnxruntime_and_says_what_compiled_needs(project, monkeypatch):
    monkeypatch.setattr(trees, "find_spec", lambda name: None)
    monkeypatch.setattr(trees, "_SAVED_A_ROW_AND_TREE", 1)
    project.run()
    assert project.sql("SELECT trees FROM runs") == [("onnxruntime",)]
    result = command("run", project.job(runtime={"trees": "compiled"}))
    assert (result.exit_code, "`fast` extra" in result.stderr) == (2, True)


@pytest.mark.parametrize(
    ("attribute", "value"),
    [("nodes_featureids", 6), ("nodes_featureids", -1), ("nodes_truenodeids", 0), ("nodes_falsenodeids", 10**6)],
)
def test_an_index_that_leads_astray_is_refused(template, attribute, value):
    model = onnx.load(next(template.folder.glob("model/*.onnx")))
    tree = [node for node in model.graph.node if node.op_type == "TreeEnsemble"][5]
    next(item for item in tree.attribute if item.name == attribute).ints[0] = value
    with pytest.raises(batchcredal.ModelError, match="out of range"):
        read_trees(model.SerializeToString(), len(FEATURES), 2**31)

import json
import subprocess
import sys
from dataclasses import replace

import joblib
import numpy as np
import onnx
import pandas as pd
import polars as pl
import pyarrow as pa
import pytest
from projects import FEATURES, command, customers
from sklearn.ensemble import ExtraTreesClassifier, RandomForestClassifier

import batchcredal
from batchcredal.export import estimators
from batchcredal.export.graphs import trees
from batchcredal.model import graph as graph_module
from batchcredal.model.directory import load_model


def member_probabilities(directory, rows):
    """With stock onnxruntime, as the docs show."""
    session = graph_module.onnxruntime.InferenceSession(directory / "model.onnx")
    answers, distributions = session.run(["answers", "distributions"], {"features": np.float32(rows)})
    return distributions[answers]


def table_of(rows):
    return pl.DataFrame(np.asarray(rows, dtype=float), orient="row")


@pytest.mark.parametrize("kind", [RandomForestClassifier, ExtraTreesClassifier])
@pytest.mark.parametrize("class_count", [1, 2, 4])
@pytest.mark.parametrize(
    "options",
    [{}, {"min_samples_leaf": 5}, {"class_weight": "balanced_subsample", "max_depth": 5}, {"n_estimators": 1}],
    ids=str,
)
def test_every_member_answers_as_in_scikit_learn(tmp_path, kind, class_count, options):
    table = customers(700)
    rows, labels = table[FEATURES].to_numpy(), table["outcome"].rank("dense").to_numpy() % class_count
    forest = kind(**{"n_estimators": 7, "random_state": 0} | options).fit(rows[:400], labels[:400])
    batchcredal.export_model(forest, table[FEATURES][:50], tmp_path)
    expected = np.stack([tree.predict_proba(rows[400:]) for tree in forest.estimators_], axis=1)
    np.testing.assert_allclose(member_probabilities(tmp_path, rows[400:]), expected, rtol=0, atol=1e-7)
    onnx.checker.check_model(tmp_path / "model.onnx", full_check=True)


def test_a_missing_value_follows_its_own_branch(tmp_path):
    rows = [[0], [1], [np.nan], [10], [11]]
    forest = RandomForestClassifier(1, bootstrap=False).fit(rows, [0, 0, 0, 1, 1])
    batchcredal.export_model(forest, table_of(rows), tmp_path)
    assert member_probabilities(tmp_path, [[np.nan]]).tolist() == [[[1, 0]]]


def test_a_threshold_between_two_float32_values_is_rounded_down(tmp_path):
    low = np.float32(1000) + np.spacing(np.float32(1000))
    rows = [[low], [np.nextafter(low, np.float32(2000))]]
    forest = RandomForestClassifier(1, bootstrap=False).fit(rows, [0, 1])
    assert np.float32(forest.estimators_[0].tree_.threshold[0]) == rows[1][0]
    batchcredal.export_model(forest, table_of(rows), tmp_path)
    assert member_probabilities(tmp_path, rows).tolist() == [[[1, 0]], [[0, 1]]]


@pytest.mark.slow
def test_more_distinct_leaves_than_two_bytes_hold(tmp_path):
    rng = np.random.default_rng(0)
    rows = rng.random((9000, 2))
    forest = ExtraTreesClassifier(60, min_samples_leaf=4, max_features=2, random_state=0)
    forest.fit(rows, rng.integers(4, size=9000), sample_weight=rng.random(9000))
    batchcredal.export_model(forest, table_of(rows[:10]), tmp_path)
    assert len(load_model(tmp_path).ensemble.distributions.probabilities) > 2**16
    np.testing.assert_allclose(member_probabilities(tmp_path, rows).mean(axis=1), forest.predict_proba(rows), atol=1e-7)


@pytest.mark.parametrize("fault", ["nearest thresholds", "no missing directions"])
def test_the_probes_catch_a_faulty_conversion_that_the_sample_misses(tmp_path, monkeypatch, fault):
    rng = np.random.default_rng(0)
    rows = rng.normal(size=(300, 3))
    forest = RandomForestClassifier(5, random_state=0).fit(rows, rng.integers(2, size=300))
    if fault == "nearest thresholds":
        monkeypatch.setattr(trees, "rounded_down", np.float32)
    else:
        convert = estimators.forest_graph
        monkeypatch.setattr(
            estimators,
            "forest_graph",
            lambda own, width: convert([replace(tree, missing_left=tree.is_leaf) for tree in own], width),
        )
    with pytest.raises(batchcredal.ModelError, match=r"Member \d, .* gives .* of the probes"):
        batchcredal.export_model(forest, table_of(rng.normal(size=(20, 3))), tmp_path / "model")
    assert not (tmp_path / "model").exists()


def test_a_subclass_that_predicts_otherwise_is_refused(tmp_path):
    class Reversed(RandomForestClassifier):
        def predict_proba(self, rows):
            return super().predict_proba(rows)[:, ::-1]

    with pytest.raises(batchcredal.ModelError, match="The members' mean"):
        batchcredal.export_model(Reversed(3, bootstrap=False).fit([[0], [1]], [0, 1]), table_of([[0]]), tmp_path)


def test_stored_probes_hold_no_users_row_even_where_rows_are_few(tmp_path):
    rows = [[0.0], [1.0], [2.0], [3.0], [4.0]]
    forest = RandomForestClassifier(30, random_state=0).fit(rows, [0, 1, 0, 1, 0])
    manifest = batchcredal.export_model(forest, table_of(rows), tmp_path)
    assert not [probe for probe in manifest.probes if probe.features in rows]


def test_stored_probes_do_not_give_away_a_sample_of_one_row(tmp_path):
    rows = np.random.default_rng(0).normal(50_000, 9_000, (100, 2))
    forest = RandomForestClassifier(3, random_state=0).fit(rows, rows[:, 0] > 50_000)
    first, second = (
        batchcredal.export_model(forest, table_of([row]), tmp_path) for row in ([51_131, 48_811], [60_007, 41_250])
    )
    assert first.probes == second.probes


def test_a_forest_that_takes_no_missing_values_refuses_them(tmp_path):
    forest = RandomForestClassifier(3, monotonic_cst=[1], random_state=0).fit([[0], [1], [2], [3]], [0, 0, 1, 1])
    features = batchcredal.export_model(forest, pa.table({"x": [0]}), tmp_path).features
    scorer, missing = batchcredal.Scorer.from_model(tmp_path, discard=0), pa.table({"x": [1, None]})
    if features[0].nullable:  # newer releases of scikit-learn take them here too
        assert scorer.score(missing)["probabilities"][1].as_py() == pytest.approx(forest.predict_proba([[np.nan]])[0])
    else:
        with pytest.raises(batchcredal.DataError, match='"x" is NULL in row 2'):
            scorer.score(missing)


@pytest.mark.parametrize("convert", [lambda table: table, pl.DataFrame.to_arrow, pl.DataFrame.to_pandas])
def test_named_features_are_found_in_any_kind_of_sample(tmp_path, convert):
    table = customers(100)
    forest = RandomForestClassifier(3).fit(pd.DataFrame(table[FEATURES].to_dict()), table["outcome"].to_list())
    manifest = batchcredal.export_model(forest, convert(table[table.columns[::-1]]), tmp_path)
    assert [feature.name for feature in manifest.features] == FEATURES


@pytest.mark.parametrize(
    ("estimator", "message"),
    [
        ("a forest", 'no model at "a forest"'),
        ({}, "Cannot export a dict"),
        ([], "list of members is empty"),
        (RandomForestClassifier(), "is not fitted"),
        (RandomForestClassifier(2).fit([[0], [1]], [[0, 1], [1, 0]]), "predicts several outputs"),
        (RandomForestClassifier(2).fit([[0, 0], [1, 1]], [0, 1]), "2 unnamed features"),
    ],
)
def test_what_cannot_be_exported_is_named(tmp_path, estimator, message):
    with pytest.raises(batchcredal.UsageError, match=message):
        batchcredal.export_model(estimator, table_of([[0]]), tmp_path)


def test_the_command_gives_the_model_that_the_function_gave(project):
    joblib.dump(project.forest, project.folder / "forest.joblib")
    excluded = ["--exclude", "customer_id", "--exclude", "region", "--exclude", "outcome"]
    sample, again = project.folder / "holdout.parquet", project.folder / "again"
    result = command("export", project.folder / "forest.joblib", "--sample", sample, *excluded, "-o", again, "--json")
    assert json.loads(result.stdout)["features"] == FEATURES
    assert (again / "manifest.json").read_bytes() == (project.folder / "model/manifest.json").read_bytes()


def test_a_file_that_is_no_pickle_is_refused(project):
    sample = project.folder / "holdout.parquet"
    result = command("export", sample, "--sample", sample, "-o", project.folder / "again")
    assert (result.exit_code, "not a model: give a joblib" in result.stderr) == (2, True)


def test_an_export_never_replaces_somebody_elses_file(template, tmp_path):
    (tmp_path / "model.onnx").write_text("mine")
    with pytest.raises(batchcredal.UsageError, match="not from an earlier export"):
        batchcredal.export_model(template.forest, template.holdout[FEATURES], tmp_path)
    assert (tmp_path / "model.onnx").read_text() == "mine"


def test_loading_replays_the_probes(project, monkeypatch):
    run = graph_module.Graph.run
    monkeypatch.setattr(graph_module.Graph, "run", lambda graph, output, rows: run(graph, output, np.nan_to_num(rows)))
    with pytest.raises(batchcredal.ModelError, match="no longer gives the answers"):
        project.run()


@pytest.mark.slow
def test_scoring_loads_no_training_library_and_turns_telemetry_off(project):
    script = (
        "import os, sys, batchcredal; os.environ.pop('ORT_DISABLE_TELEMETRY', None); batchcredal.run_job(sys.argv[1]);"
        "print({'sklearn', 'joblib', 'onnx'} & set(sys.modules), os.environ['ORT_DISABLE_TELEMETRY'])"
    )
    assert subprocess.check_output([sys.executable, "-c", script, project.job()], text=True) == "set() 1\n"

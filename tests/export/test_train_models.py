"""How `train` chooses a model, and bounds its size."""

import json
from pathlib import Path

import numpy as np
import polars as pl
import pytest
from projects import answer, command, customers
from sklearn.ensemble import RandomForestClassifier

from batchcredal.export.train import boosters, forests
from batchcredal.export.train.forests import ForestOptions


@pytest.fixture(autouse=True)
def _in_an_empty_folder(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)


def train(table, *options):
    table.write_parquet("rows.parquet")
    return command("train", "rows.parquet", "--label", "outcome", "--force", "-o", "out", *options)


def manifest():
    return json.loads(Path("out/model/manifest.json").read_text())


def noisy_rows(count, classes):
    rng = np.random.default_rng(0)
    return rng.normal(size=(count, 3)).astype(np.float32), np.arange(count) % classes


@pytest.mark.slow
def test_with_one_percent_positives_most_rows_get_one_answer():
    rng = np.random.default_rng(0)
    is_rare = np.arange(30_000) % 100 == 0
    values = rng.normal(size=(len(is_rare), 6))
    values[is_rare, 0] += 2.5
    table = pl.DataFrame(values).with_columns(outcome=is_rare)

    def one_answer():
        assert command("run", "out/job.toml").exit_code == 0
        return answer("sql", "out/job.toml", "SELECT avg((len(conformal_set) = 1)::INT) AS a FROM predictions")[0]["a"]

    comparison = json.loads(train(table, "--json").stdout)["comparison"]
    assert (len(comparison), sum(model["chosen"] for model in comparison)) == (5, 1)
    assert one_answer() >= 0.8
    train(table, "--min-samples-leaf", 1)
    assert one_answer() < 0.5


@pytest.mark.slow
def test_the_choice_and_the_model_depend_on_the_seed_and_the_training_rows_alone(monkeypatch):
    table = customers(400)
    first = train(table, "--key", "customer_id").stdout
    model_rows = [line.split()[-3:] for line in first.splitlines() if line.endswith("yes")]
    sizes = [line.removesuffix("yes").split()[-2] for line in first.splitlines() if line.startswith(("100 ", "5 "))]
    assert (len(sizes), [row[0] for row in model_rows]) == (5, [min(sizes)])
    graphs = manifest()["checksums"]
    held_out = pl.concat(map(pl.read_parquet, ["out/calibration.parquet", "out/test_rows.parquet"]))["customer_id"]
    is_held_out = pl.col("customer_id").is_in(held_out.to_list())
    changed = table.with_columns(
        pl.when(is_held_out).then(0.0).otherwise(name).alias(name) for name in ("age", "spend")
    )
    for module in (boosters, forests):
        monkeypatch.setattr(module, "default_threads", lambda: 1)
    assert (train(changed, "--key", "customer_id").stdout, manifest()["checksums"]) == (first, graphs)


def test_a_forest_that_fits_is_the_one_that_was_asked_for():
    matrix, positions = noisy_rows(300, 2)
    (fitted,) = ForestOptions(25, 3, 7).bounded(matrix, positions, 2).fit(matrix, positions, lambda *_: None)
    expected = RandomForestClassifier(25, min_samples_leaf=3, random_state=7).fit(matrix, positions)
    assert np.array_equal(fitted.predict_proba(matrix), expected.predict_proba(matrix))


def test_leaves_are_limited_only_where_a_trial_tree_has_too_many():
    matrix, positions = noisy_rows(2000, 2)
    options = ForestOptions(trees=10_000)
    assert options.bounded(matrix, (matrix[:, 0] > 0).astype(int), 2) == options
    limited = options.bounded(matrix, positions, 2).forest().set_params(n_estimators=3).fit(matrix, positions)
    assert 10_000 * max(tree.get_n_leaves() for tree in limited.estimators_) < 10**6


@pytest.mark.parametrize(
    ("classes", "options", "remedy"),
    [
        (1000, ["--trees", 100], "Give --trees 5 or"),
        (2000, [], "Give --trees 1 or"),
        (40, ["--members", "boosted"], "--members forest"),
    ],
)
def test_a_model_that_would_be_too_large_is_refused_before_it_is_fitted(classes, options, remedy):
    matrix, positions = noisy_rows(10 * classes, classes)
    result = train(pl.DataFrame(matrix).with_columns(outcome=positions), *options)
    assert (result.exit_code, remedy in result.stderr, Path("out").exists()) == (2, True, False)


@pytest.mark.slow
def test_a_thousand_classes_get_fewer_trees():
    matrix, positions = noisy_rows(5000, 1000)
    assert train(pl.DataFrame(matrix).with_columns(outcome=positions)).exit_code == 0
    assert (manifest()["members"], len(manifest()["classes"])) == (5, 1000)
    assert 'trees = "onnxruntime"' in Path("out/job.toml").read_text()


@pytest.mark.slow
@pytest.mark.parametrize("members", ["auto", "boosted"])
def test_a_tiny_table_with_a_class_of_one_row_and_an_empty_column_is_trained_on(members):
    table = customers(24).with_columns(pl.col("outcome").shift(1, fill_value="moves"), empty=pl.lit(None, pl.Float64))
    assert train(table, "--members", members).exit_code == 0
    assert command("run", "out/job.toml").exit_code == 0

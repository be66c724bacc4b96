"""Checks on real tables, which are not part of the project."""

import os
from pathlib import Path

import lakes
import numpy as np
import polars as pl
import pytest
import skl2onnx
from jobs_of_models import assert_members_are, run_on
from production_models import CASES, CATEGORIES, MODELS, NUMBERS, probabilities_of
from projects import Project, assert_matches_reference
from sklearn.compose import make_column_transformer
from sklearn.ensemble import RandomForestClassifier
from sklearn.neural_network import MLPClassifier
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import OneHotEncoder

import batchcredal

pytestmark = [
    pytest.mark.slow,
    pytest.mark.skipif(
        "BATCHCREDAL_DATA" not in os.environ,
        reason="set BATCHCREDAL_DATA to a folder of the tables in docs/benchmarks.md",
    ),
]


def shuffled(name):
    table = pl.read_parquet(Path(os.environ["BATCHCREDAL_DATA"], f"{name}.parquet"))
    return table.sample(fraction=1, shuffle=True, seed=0).rename({"label": "outcome"})


@pytest.mark.parametrize("min_samples_leaf", [1, 5])
@pytest.mark.parametrize(("name", "training_rows"), [("letter", 10_000), ("covertype", 20_000), ("waveform", 2_000)])
def test_stored_sets_and_vertices_equal_the_reference(tmp_path, name, training_rows, min_samples_leaf):
    table = shuffled(name)[: training_rows + 3_000]
    forest = RandomForestClassifier(min_samples_leaf=min_samples_leaf, random_state=0, n_jobs=-1)
    features = table.drop("outcome").columns
    project = Project.create(tmp_path, table.with_row_index("customer_id"), features, (training_rows, 1_000), forest)
    assert_matches_reference(project, project.run().discard)
    assert_matches_reference(project, project.run(credal={"discard": 0.1}).discard)


@pytest.mark.parametrize("name", ["adult", "penguins"])
def test_strings_and_nulls_give_equal_results_from_every_kind_of_table(tmp_path, monkeypatch, warehouse, name):
    table = shuffled(name).drop("split", strict=False)
    training, holdout, source = table[: len(table) // 2], table[len(table) // 2 :: 2], table[len(table) // 2 + 1 :: 2]
    texts = table.drop("outcome").select(pl.selectors.string()).columns
    encode = make_column_transformer(
        (OneHotEncoder(handle_unknown="ignore", sparse_output=False), texts), remainder="passthrough"
    )
    pipeline = make_pipeline(encode, RandomForestClassifier(30, random_state=0))
    pipeline.fit(training.drop("outcome").to_pandas(), training["outcome"])
    batchcredal.export_model(pipeline, holdout, tmp_path / "model")
    holdout.write_parquet(tmp_path / "holdout.parquet")
    holdout.write_csv(tmp_path / "holdout.csv")
    project = run_on(tmp_path, source, calibration={"path": "holdout.parquet", "label": "outcome"})
    rows = pipeline[0].transform(source.drop("outcome").to_pandas())
    assert_members_are(project, np.stack([tree.predict_proba(rows) for tree in pipeline[1].estimators_], axis=1))

    project.source.write_csv(tmp_path / "customers.csv")
    project.execute(
        "CREATE TABLE customers AS FROM 'customers.parquet'; CREATE TABLE holdout AS FROM 'holdout.parquet'",
        "wh.duckdb",
    )
    tables = {"customers": project.source, "holdout": holdout}
    in_lakes = [
        {name: lake.write(name, rows) for name, rows in tables.items()}.get
        for lake in (lakes.Delta(tmp_path), lakes.Iceberg(tmp_path, monkeypatch), lakes.Postgres(warehouse))
    ]
    results = []
    for place in [
        lambda t: {"path": f"{t}.parquet"},
        lambda t: {"path": f"{t}.csv"},
        lambda t: {"path": None, "database": "wh.duckdb", "table": t},
        *in_lakes,
    ]:
        assert not project.run(source=place("customers"), calibration=place("holdout"), force=True).skipped
        results.append(project.predictions())
    assert [result.equals(results[0]) for result in results] == [True] * 6


@pytest.mark.filterwarnings("ignore::sklearn.exceptions.ConvergenceWarning")
def test_usps_runs_as_one_array_column_through_five_networks(tmp_path):
    table = shuffled("usps")
    pixels = table.drop("outcome", "split").to_numpy().astype(np.float32)
    networks = [
        MLPClassifier(32, max_iter=20, random_state=seed).fit(pixels[:5000], table["outcome"][:5000])
        for seed in range(5)
    ]
    files = [tmp_path / f"{number}.onnx" for number in range(5)]
    for network, file in zip(networks, files, strict=True):
        file.write_bytes(skl2onnx.to_onnx(network, pixels[:1], target_opset=17).SerializeToString())
    images = pl.DataFrame({"pixels": pixels[5000:], "outcome": table["outcome"][5000:]})
    batchcredal.export_onnx(files, images, tmp_path / "model", features=["pixels"])
    project = run_on(tmp_path, images, calibration={"path": "customers.parquet", "label": "outcome"})
    assert_members_are(project, np.stack([network.predict_proba(pixels[5000:]) for network in networks], axis=1))


@pytest.mark.filterwarnings("ignore")
@pytest.mark.parametrize(("name", "class_count"), CASES)
def test_production_models_match_their_originals_on_adult_through_a_job(tmp_path, name, class_count):
    table = shuffled("adult")[:14_000]
    labels = (table["outcome"] == ">50K").cast(pl.Int64).to_numpy()
    labels = labels if class_count == 2 else np.where(table["relationship"] == "Not-in-family", 2, labels)
    make, typed = MODELS[name]
    frame = typed(table[[*NUMBERS, *CATEGORIES]].to_pandas())
    estimator = make().fit(frame[:4000], labels[:4000])
    batchcredal.export_model(estimator, frame[:1000], tmp_path / "model")
    rows = pl.from_pandas(frame).with_columns(outcome=labels)
    rows[4000:6000].write_parquet(tmp_path / "holdout.parquet")
    calibration = {"path": "holdout.parquet", "label": "outcome"}
    for engine in ("onnxruntime", "compiled"):
        project = run_on(tmp_path, rows[6000:], calibration=calibration, runtime={"trees": engine}, force=True)
        stored = project.predictions()["probabilities"].to_list()
        np.testing.assert_allclose(stored, probabilities_of(estimator, frame[6000:]), rtol=0, atol=1e-5)

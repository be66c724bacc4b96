"""Models in the files and folders that their own libraries save."""

import pickle

import catboost
import lightgbm
import numpy as np
import pandas as pd
import production_models as models
import pytest
import xgboost
from production_models import CATEGORIES, census
from projects import command

import batchcredal

pytestmark = [pytest.mark.slow, pytest.mark.filterwarnings("ignore")]

NAMES = ["low", "middle", "high"]


@pytest.fixture(scope="module")
def frame():
    """XGBoost cannot store a category beyond ASCII, and a sample in a file cannot make up for that."""
    frame, _ = census(900)
    frame = frame.assign(occupation=frame["occupation"].str.replace("é", "e")).fillna(
        {"workclass": "?", "occupation": "?"}
    )
    return models.with_categories(frame).rename(columns={"hours_per_week": "hours per week"})


def labels_of(class_count):
    return pd.qcut(census(900)[1], class_count, labels=False)


def export_by_command(folder, saved, frame, *options):
    frame[:60].to_parquet(folder / "sample.parquet")
    return command("export", saved, "--sample", folder / "sample.parquet", "-o", folder / "model", *options)


def assert_scores(directory, frame, expected):
    expected = np.column_stack([1 - expected, expected]) if expected.ndim == 1 else expected
    scored = batchcredal.Scorer.from_model(directory, discard=0).score(frame)
    np.testing.assert_allclose(scored["probabilities"].to_pylist(), expected, rtol=0, atol=1e-5)


def raw_lightgbm(frame, labels):
    settings = {"objective": "multiclass", "num_class": 3} if labels.max() > 1 else {"objective": "binary"}
    booster = lightgbm.train(settings | {"verbose": -1, "min_data_per_group": 5}, lightgbm.Dataset(frame, labels), 5)
    return booster, booster.predict(frame)


def raw_xgboost(frame, labels):
    settings = {"objective": "multi:softprob", "num_class": 3} if labels.max() > 1 else {"objective": "binary:logistic"}
    rows = xgboost.DMatrix(frame, labels, enable_categorical=True)
    booster = xgboost.train(settings, rows, 4)
    return booster, booster.predict(rows)


def raw_catboost(frame, labels):
    settings = {"loss_function": "MultiClass" if labels.max() > 1 else "Logloss", "allow_writing_files": False}
    booster = catboost.train(catboost.Pool(frame, labels, CATEGORIES), settings, iterations=9, verbose=0)
    return booster, booster.predict(frame, prediction_type="Probability")


@pytest.mark.parametrize("class_count", [2, 3])
@pytest.mark.parametrize(
    ("fit", "names"), [(raw_lightgbm, ["m.txt"]), (raw_xgboost, ["m.json", "m.ubj"]), (raw_catboost, ["m.cbm"])]
)
def test_a_raw_booster_and_its_files_with_classes_named(tmp_path, frame, fit, names, class_count):
    booster, expected = fit(frame, labels_of(class_count))
    assert batchcredal.export_model(booster, frame[:60], tmp_path / "raw").classes == list(range(class_count))
    assert_scores(tmp_path / "raw", frame, expected)
    for name in names:
        booster.save_model(str(tmp_path / name))
        saved = (tmp_path / name).rename(tmp_path / "no suffix")
        assert export_by_command(tmp_path, saved, frame, "--classes", ",".join(NAMES[:class_count])).exit_code == 0
        assert batchcredal.Scorer.from_model(tmp_path / "model", discard=0).classes == NAMES[:class_count]
        assert_scores(tmp_path / "model", frame, expected)


def test_an_xgboost_classifiers_file_stops_at_its_best_iteration(tmp_path, frame):
    labels = labels_of(2)
    classifier = models.xgboost(n_estimators=40, learning_rate=1, early_stopping_rounds=3)
    classifier.fit(frame[:600], labels[:600], eval_set=[(frame[600:], labels[600:])], verbose=False)
    classifier.save_model(tmp_path / "model.json")
    # The file's own categories count, and not the sample's, which are fewer and in another order.
    sample = frame[:30].astype(dict.fromkeys(CATEGORIES, str)).astype(dict.fromkeys(CATEGORIES, "category"))
    batchcredal.export_model(tmp_path / "model.json", sample, tmp_path / "model")
    assert_scores(tmp_path / "model", frame, classifier.predict_proba(frame))


@pytest.mark.parametrize("flavour", ["sklearn", "lightgbm", "xgboost", "catboost"])
def test_an_mlflow_folder(tmp_path, frame, monkeypatch, flavour):
    monkeypatch.setenv("MLFLOW_DISABLE_TELEMETRY", "true")
    makers = {"sklearn": models.histograms, "catboost": models.catboost_with_categories}
    classifier = makers.get(flavour, getattr(models, flavour, None))().fit(frame, labels_of(3))
    options = {"serialization_format": "cloudpickle"} if flavour == "sklearn" else {}
    if flavour == "lightgbm":
        options = {
            "skops_trusted_types": [
                "collections.OrderedDict",
                "lightgbm.basic.Booster",
                "lightgbm.sklearn.LGBMClassifier",
            ]
        }
    pytest.importorskip(f"mlflow.{flavour}").save_model(classifier, tmp_path / "saved", pip_requirements=[], **options)
    assert export_by_command(tmp_path, tmp_path / "saved", frame).exit_code == 0
    assert_scores(tmp_path / "model", frame, classifier.predict_proba(frame))


def test_a_lightgbm_file_with_windows_line_ends_and_a_byte_order_mark(tmp_path, frame):
    booster, expected = raw_lightgbm(frame, labels_of(2))
    (tmp_path / "model.txt").write_text(booster.model_to_string(), encoding="utf-8-sig", newline="\r\n")
    assert export_by_command(tmp_path, tmp_path / "model.txt", frame).exit_code == 0
    assert_scores(tmp_path / "model", frame, expected)


@pytest.mark.parametrize(
    ("fit", "name"), [(raw_lightgbm, "m.txt"), (raw_xgboost, "m.json"), (raw_xgboost, "m.ubj"), (raw_catboost, "m.cbm")]
)
def test_a_file_that_is_cut_short_is_refused(tmp_path, frame, fit, name):
    fit(frame, labels_of(2))[0].save_model(str(file := tmp_path / name))
    whole = file.read_bytes()
    for share in (0, 0.01, 0.3, 0.6, 0.9, 0.99):
        file.write_bytes(whole[: int(share * len(whole))])
        with pytest.raises(batchcredal.ModelError, match=r"damaged.*\[members\]"):
            batchcredal.export_model(file, frame, tmp_path / "model")


@pytest.mark.parametrize(
    ("content", "message"),
    [
        (b"cour_features\nCleaner\n.", 'needs the module "our_features"'),
        (b"c__main__\nCleaner\n.", "names code that is not here.*Cleaner"),
        (pickle.dumps({"model": 1}), "Cannot export a dict"),
    ],
)
def test_a_pickle_that_cannot_be_used_says_why(tmp_path, frame, content, message):
    (tmp_path / "model.pkl").write_bytes(content)
    with pytest.raises(batchcredal.ModelError, match=rf"{message}.*\[members\]"):
        batchcredal.export_model(tmp_path / "model.pkl", frame, tmp_path / "model")


def test_classes_never_rename_those_that_a_model_names_itself(tmp_path, frame):
    classifier = models.lightgbm().fit(frame, np.array(["no", "yes"])[labels_of(2)])
    with pytest.raises(batchcredal.UsageError, match="names them itself"):
        batchcredal.export_model(classifier, frame, tmp_path, classes=["yes", "no"])
    with pytest.raises(batchcredal.UsageError, match="Give 2 names"):
        batchcredal.export_model(raw_lightgbm(frame, labels_of(2))[0], frame, tmp_path, classes=NAMES)


def test_a_regression_booster_is_refused(tmp_path, frame):
    booster = lightgbm.train({"verbose": -1}, lightgbm.Dataset(frame, labels_of(2)), 2)
    with pytest.raises(batchcredal.ModelError, match='objective "regression"'):
        batchcredal.export_model(booster, frame, tmp_path)

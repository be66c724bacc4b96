"""The models that teams have in production give their own probabilities, on rows that the export never saw."""

import json
import re
from pathlib import Path

import joblib
import numpy as np
import pandas as pd
import polars as pl
import production_models as models
import pyarrow as pa
import pytest
import xgboost
from jobs_of_models import run_on
from production_models import CASES, MODELS, NUMBERS, census, probabilities_of
from sklearn.feature_extraction.text import TfidfVectorizer
from sklearn.frozen import FrozenEstimator
from sklearn.linear_model import LogisticRegression
from sklearn.model_selection import FixedThresholdClassifier
from sklearn.multiclass import OneVsOneClassifier, OneVsRestClassifier
from sklearn.naive_bayes import GaussianNB
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import FunctionTransformer, KBinsDiscretizer, StandardScaler
from sklearn.svm import LinearSVC

import batchcredal
from batchcredal.model.directory import load_model
from batchcredal.scorer.inference import infer

pytestmark = pytest.mark.filterwarnings("ignore")


@pytest.mark.slow
@pytest.mark.parametrize(("name", "class_count"), CASES)
def test_each_model_agrees_in_both_engines(tmp_path, name, class_count):
    make, typed = MODELS[name]
    frame, score = census(2000)
    frame = typed(frame)
    estimator = make().fit(frame[:600], pd.qcut(score, class_count, labels=False)[:600])
    batchcredal.export_model(estimator, frame[:100], tmp_path)
    for engine in ("onnxruntime", "compiled"):
        model = load_model(tmp_path, engine)
        inference = infer(model, pa.table(frame), "the table")
        mean = np.concatenate([block.members.mean for block in inference.blocks()])
        np.testing.assert_allclose(mean, probabilities_of(estimator, frame), rtol=0, atol=1e-5)
        assert model.tree_engine in (engine, None)


@pytest.mark.slow
@pytest.mark.parametrize(
    ("name", "class_count", "member_count"),
    [("CatBoost behind an imputer", 3, 1), ("isotonic XGBoost", 2, 2), ("TF-IDF", 3, 1), ("weighted vote", 2, 1)],
)
def test_a_job_gives_them_from_parquet_and_from_csv(tmp_path, name, class_count, member_count):
    make, typed = MODELS[name]
    frame, score = census(700)
    frame = typed(frame)
    labels = pd.qcut(score, class_count, labels=False)
    estimator = make().fit(frame[:400], labels[:400])
    assert batchcredal.export_model(estimator, frame[:30], tmp_path / "model").members == member_count
    table = pl.from_pandas(frame).with_columns(outcome=labels)
    table[400:].write_parquet(tmp_path / "holdout.parquet")
    project = run_on(tmp_path, table, calibration={"path": "holdout.parquet", "label": "outcome"})
    stored = project.predictions()["probabilities"].to_list()
    np.testing.assert_allclose(stored, probabilities_of(estimator, frame), rtol=0, atol=1e-5)
    project.source.write_csv(tmp_path / "customers.csv")
    project.run(source={"path": "customers.csv"}, calibration=None, credal={"discard": 0})
    assert project.predictions()["probabilities"].to_list() == stored


def probabilities(estimator, sample, rows, **settings):
    scorer = batchcredal.Scorer.from_model(estimator, sample=sample, discard=0, **settings)
    return scorer.score(rows)["probabilities"].to_pylist()


@pytest.mark.slow
@pytest.mark.parametrize("name", ["LightGBM with categories", "histograms with categories", "CatBoost with categories"])
def test_unseen_categories_are_what_the_original_makes_of_them_whatever_the_samples_container(name):
    make, typed = MODELS[name]
    frame, score = census(600)
    estimator = make().fit(typed(frame), score > np.median(score))
    later = frame.assign(occupation=frame["occupation"].where(frame.index % 3 > 0, "Astronaut"))
    for sample in (frame[:40], pl.from_pandas(typed(frame)[:40]), pa.table(typed(frame)[:40])):
        found = probabilities(estimator, sample, typed(later))
        np.testing.assert_allclose(found, estimator.predict_proba(typed(later)), rtol=0, atol=1e-5)


def test_xgboost_rejects_an_unseen_category_which_it_might_take_for_a_neighbour():
    frame = pd.DataFrame({"kind": pd.Categorical(list("aceg") * 20)})
    estimator = models.xgboost().fit(frame, [0, 1, 0, 1] * 20)
    scorer = batchcredal.Scorer.from_model(estimator, sample=frame, discard=0)
    rejects = scorer.rejects(pl.DataFrame({"kind": ["a", "b", None, "z"]}))
    assert rejects.select(["value", "reason"]).to_pydict() == {"value": ["b", "z"], "reason": ["unknown category"] * 2}


def test_xgboost_without_stored_categories_needs_their_pandas_type():
    frame = pd.DataFrame({"kind": pd.Categorical(list("aceg") * 20, list("geca"))})
    estimator = models.xgboost().fit(frame, [0, 1, 1, 1] * 20)
    stored = json.loads(estimator.get_booster().save_raw("json"))
    stored["learner"]["gradient_booster"]["model"].pop("cats", None)
    earlier = xgboost.Booster(model_file=bytearray(json.dumps(stored).encode()))
    np.testing.assert_allclose(probabilities(earlier, frame, frame), estimator.predict_proba(frame), atol=1e-5)
    with pytest.raises(batchcredal.UsageError, match="does not store its categories"):
        probabilities(earlier, frame.astype(str), frame)


@pytest.mark.parametrize("make", [models.lightgbm, models.xgboost, models.histograms])
def test_categories_that_are_numbers_or_ordered(make):
    rng = np.random.default_rng(0)
    plan, size = rng.choice(np.int32([30, 10, 20]), 300), rng.choice(["small", "medium", "large"], 300)
    frame = pd.DataFrame(
        {"size": pd.Categorical(size, ["small", "medium", "large"], ordered=True), "plan": pd.Categorical(plan)}
    )
    estimator = make().fit(frame, (plan == 20) ^ (size == "medium"))
    plain = pl.DataFrame({"plan": plan.astype(float), "size": size})
    np.testing.assert_allclose(probabilities(estimator, plain, plain), estimator.predict_proba(frame), atol=1e-5)


@pytest.mark.slow
@pytest.mark.parametrize("plans", [[10, 20, 30], [1, 2, 3]])
@pytest.mark.parametrize(("is_ordered", "named"), [(False, ["shop"]), (True, "auto"), (False, "auto")])
def test_lightgbms_categories_are_found_among_other_integers(plans, is_ordered, named):
    rng = np.random.default_rng(0)
    plain = pd.DataFrame({"shop": rng.integers(3, size=300), "plan": rng.choice(plans, 300)})
    frame = plain.assign(plan=pd.Categorical(plain["plan"], ordered=is_ordered))
    labels = (plain["plan"] == plans[1]) | (plain["shop"] == 1)
    estimator = models.lightgbm().fit(frame, labels, categorical_feature=named)
    np.testing.assert_allclose(probabilities(estimator, plain, plain), estimator.predict_proba(frame), atol=1e-5)


@pytest.mark.slow
@pytest.mark.parametrize(("kind", "spelled"), [(float, str), (bool, str), (int, "{:05}".format)])
def test_catboost_fitted_on_the_text_of_numbers_refuses_a_sample_of_the_numbers(kind, spelled):
    numbers = pd.DataFrame({"shop": np.arange(300) % 10}).astype(kind)
    frame = numbers.map(spelled)
    estimator = models.catboost(cat_features=("shop",)).fit(frame, np.arange(300) % 10 % 3 == 0)
    np.testing.assert_allclose(probabilities(estimator, frame[:2], frame), estimator.predict_proba(frame), atol=1e-5)
    with pytest.raises(batchcredal.ModelError, match=r"knows the category .* as text.*\[members\]"):
        probabilities(estimator, numbers, frame)


@pytest.mark.slow
def test_catboosts_columns_may_be_named_by_years():
    frame = pd.DataFrame(np.random.default_rng(0).random((200, 2)), columns=["2025", "2026"])
    estimator = models.catboost().fit(frame, frame["2025"] > 0.5)
    found = probabilities(estimator, frame[["2026", "2025"]], frame)
    np.testing.assert_allclose(found, estimator.predict_proba(frame), atol=1e-5)


@pytest.mark.slow
@pytest.mark.parametrize(
    "steps",
    [
        [FunctionTransformer(lambda x: np.log1p(x.copy().fillna(35).values) - 9 * x.isna().to_numpy())],
        [KBinsDiscretizer(strategy="uniform"), FunctionTransformer(lambda x: x.toarray())],
    ],
)
def test_a_function_may_fill_a_frame_or_change_its_container(steps):
    frame, score = census(400)
    frame = frame[NUMBERS] if len(steps) == 1 else frame[["age", "fnlwgt"]]
    estimator = make_pipeline(*steps, models.xgboost()).fit(frame, score > 5)
    np.testing.assert_allclose(probabilities(estimator, frame[:40], frame), estimator.predict_proba(frame), atol=1e-5)


@pytest.mark.slow
def test_one_versus_rest_is_right_where_every_class_is_unlikely():
    labels = np.arange(90) % 3
    frame = pd.DataFrame(np.eye(3)[labels], columns=["a", "b", "c"])
    estimator = OneVsRestClassifier(LogisticRegression()).fit(frame, labels)
    for part in estimator.estimators_:
        part.coef_ += 1  # Now all three margins fall together as the features do.
    later = pd.concat([frame[:3] - shift for shift in (5, 10, 12, 50)])
    np.testing.assert_allclose(probabilities(estimator, frame, later), estimator.predict_proba(later), atol=1e-5)


@pytest.mark.slow
@pytest.mark.parametrize("class_count", [2, 3])
def test_one_versus_one_under_a_calibrator(class_count):
    frame, score = census(200)
    estimator = models.encoded(StandardScaler(), then=models.calibrated(OneVsOneClassifier(LinearSVC()), "sigmoid"))
    estimator.fit(frame, pd.qcut(score, class_count, labels=False))
    np.testing.assert_allclose(probabilities(estimator, frame[:40], frame), estimator.predict_proba(frame), atol=1e-5)


def calibrated_bayes(method, shifts, kind=float):
    """Naive Bayes is all but certain far from its two means. It is calibrated on rows at the given shifts from them."""
    rng = np.random.default_rng(0)
    labels = np.arange(400) % 2
    bayes = GaussianNB().fit(pd.DataFrame({"x": rng.normal(4 * labels - 2)}, dtype=kind), labels)
    frame = pd.DataFrame({"x": np.linspace(*shifts, 400)}, dtype=kind)
    outcomes = rng.random(400) < np.linspace(0, 1, 400)
    return models.calibrated(FrozenEstimator(bayes), method).fit(frame, outcomes.astype(int)), frame


@pytest.mark.slow
def test_isotonic_steps_among_tiny_probabilities():
    estimator, frame = calibrated_bayes("isotonic", (-9, 0))
    found = probabilities(estimator, frame[:20], frame)
    np.testing.assert_allclose(found, estimator.predict_proba(frame), rtol=0, atol=1e-5)


@pytest.mark.slow
@pytest.mark.parametrize(
    ("method", "shifts", "kind"),
    [
        (method, *rows)
        for method in ("isotonic", "temperature", "sigmoid")
        for rows in [((0, 9), float), ((-1, 1), "float32")]
    ],
)
def test_a_calibrator_that_would_magnify_rounding_is_refused(method, shifts, kind):
    estimator, frame = calibrated_bayes(method, shifts, kind)
    with pytest.raises(batchcredal.ModelError, match=rf"{method}.*the last (bits|digits).*\[members\]"):
        probabilities(estimator, frame[:20], frame)


def test_a_saved_calibrator_from_before_scikit_learn_changed_its_formulas_is_refused(tmp_path, monkeypatch):
    estimator, frame = calibrated_bayes("isotonic", (-1, 1), float)
    for release in ("1.9.1", "1.10.99"):
        with monkeypatch.context() as patch:
            patch.setattr("sklearn.base.__version__", release)
            joblib.dump(estimator, tmp_path / release)
    with pytest.raises(batchcredal.ModelError, match=r"scikit-learn 1\.9\.1.*fit it again"):
        batchcredal.export_model(tmp_path / "1.9.1", frame, tmp_path / "model")
    with pytest.warns(UserWarning, match="1.10.99"):
        batchcredal.export_model(tmp_path / "1.10.99", frame, tmp_path / "model")


def test_catboost_knows_integers_that_the_sample_lacks_in_any_type():
    frame = pd.DataFrame({"shop": np.arange(600) % 30 * 1000})
    estimator = models.catboost(cat_features=("shop",)).fit(frame, frame["shop"] % 7 > 3)
    for kind in (pl.Int32, pl.Float64, pl.String, pl.Decimal(9, 2)):
        found = probabilities(estimator, frame[:2], pl.from_pandas(frame).cast(kind))
        np.testing.assert_allclose(found, estimator.predict_proba(frame), atol=1e-5)


@pytest.mark.slow
def test_padded_categories_in_a_csv_file_are_hashed_as_they_are(tmp_path):
    frame = pd.DataFrame({"shop": [f" shop {number % 30}" for number in range(600)]})
    estimator = models.catboost(cat_features=("shop",)).fit(frame, np.arange(600) % 30 % 7 > 3)
    batchcredal.export_model(estimator, frame[:2], tmp_path / "model")
    frame.rename_axis("customer_id").to_csv(tmp_path / "customers.csv")
    project = run_on(tmp_path, pl.from_pandas(frame), source={"path": "customers.csv"})
    np.testing.assert_allclose(
        project.predictions()["probabilities"].to_list(), estimator.predict_proba(frame), atol=1e-5
    )


@pytest.mark.parametrize("class_count", [2, 3])
def test_xgboosts_float32_probabilities_are_matched_to_the_last_bit_in_nearly_every_row(tmp_path, class_count):
    frame, score = census(2000)
    estimator = models.xgboost(n_estimators=30).fit(frame[NUMBERS], pd.qcut(score, class_count, labels=False))
    batchcredal.export_model(estimator, frame[:50], tmp_path)
    answers = infer(load_model(tmp_path, "onnxruntime"), pa.table(frame), "the table").answers[:, 0]
    assert (answers == estimator.predict_proba(frame[NUMBERS])).all(axis=1).mean() > 0.98


@pytest.mark.parametrize(("make", "rejected"), [(models.forest, [2]), (models.linear, [2, 3])])
def test_a_row_for_which_a_step_has_no_result_is_rejected_unless_the_classifier_takes_nan(make, rejected):
    frame = pd.DataFrame({"spend": np.arange(1.0, 41)})
    estimator = make_pipeline(FunctionTransformer(np.log), make()).fit(frame, frame["spend"] > 9)
    later = pd.DataFrame({"spend": [3.0, 0.0, -1.0]})
    scorer = batchcredal.Scorer.from_model(estimator, sample=pd.concat([later, frame]), discard=0, max_rejected=0.9)
    fault = {"column_name": None, "value": 'no finite number from "spend" in the step "functiontransformer"'}
    assert scorer.rejects(later).to_pylist() == [
        {"row_number": row, **fault, "reason": "undefined"} for row in rejected
    ]
    kept = later.drop(index=[row - 1 for row in rejected])
    found = scorer.score(later)["probabilities"].drop_null().to_pylist()
    np.testing.assert_allclose(found, estimator.predict_proba(kept), atol=1e-5)


@pytest.mark.parametrize(
    "estimator",
    [make_pipeline(FunctionTransformer(np.log1p), models.xgboost()), models.calibrated(models.linear(), "isotonic")],
)
def test_what_would_magnify_the_last_bits_of_float32_is_refused(tmp_path, estimator):
    frame, score = census(200)
    rows = frame[["age", "fnlwgt"]].astype("float32")
    with pytest.raises(batchcredal.ModelError, match="float64 columns"):
        batchcredal.export_model(estimator.fit(rows, score > 5), rows, tmp_path)


def test_a_pipeline_of_text_alone_and_none_of_the_samples_texts_in_the_manifest(tmp_path):
    texts = pd.Series(
        ["Größe: klein", "too BIG, too big", "naïve café", "big café", "", "klein 小さい"] * 5, name="note"
    )
    members = [make_pipeline(TfidfVectorizer(), models.linear()).fit(texts[own::2], [0, 1, 1] * 5) for own in (0, 1)]
    manifest = batchcredal.export_model(members, texts, tmp_path)
    assert "too BIG" not in manifest.model_dump_json()
    later = ["cafe\u0301 BIG", "GRÖSSE größe", " ", "小さい"]
    scorer = batchcredal.Scorer.from_model(tmp_path, discard=0, max_rejected=0.5)
    found = scorer.score(pl.DataFrame({"note": [*later, None]}))["probabilities"].to_pylist()
    assert found[-1] is None
    np.testing.assert_allclose(found[:-1], np.mean([one.predict_proba(later) for one in members], axis=0), atol=1e-5)


def test_a_threshold_that_is_left_behind_is_named_with_the_cost_that_keeps_it(caplog):
    frame, score = census(300)
    estimator = FixedThresholdClassifier(models.lightgbm(), threshold=0.2).fit(frame[NUMBERS], (score > 6).astype(int))
    scorer = batchcredal.Scorer.from_model(estimator, sample=frame, discard=0, costs={"1": {"0": (1 - 0.2) / 0.2}})
    assert "threshold, 0.2, is not exported" in caplog.text and "(1 - t) / t" in caplog.text
    assert scorer.score(frame)["prediction"].to_pylist() == estimator.predict(frame[NUMBERS]).tolist()


@pytest.mark.parametrize("option", ["text_features", "embedding_features"])
@pytest.mark.slow
def test_catboosts_text_and_embeddings_are_refused_by_name(tmp_path, option):
    values = (
        ["red and blue", "green or blue"] * 30
        if option == "text_features"
        else list(np.random.default_rng(0).random((60, 3)))
    )
    frame = pd.DataFrame({"about": values, "x": range(60)})
    estimator = models.catboost(iterations=2, **{option: ["about"]}).fit(frame, [0, 1] * 30)
    with pytest.raises(batchcredal.ModelError, match=rf"{option}.*\[members\]"):
        batchcredal.export_model(estimator, frame, tmp_path)


@pytest.mark.slow
@pytest.mark.parametrize("name", ["LightGBM with categories", "CatBoost with categories"])
def test_the_docs_recipe_turns_one_booster_into_members_that_disagree(tmp_path, monkeypatch, name):
    docs = (Path(__file__).parents[2] / "docs/models.md").read_text()
    recipe = re.search(r"### From one boosted model.*?```python\n(.*?)```", docs, re.DOTALL).group(1)
    make, typed = MODELS[name]
    frame, score = census(600)
    monkeypatch.chdir(tmp_path)
    exec(recipe, {"batchcredal": batchcredal, "booster": make(), "rows": typed(frame)[:400], "labels": score[:400] > 5})
    sets = pl.DataFrame(batchcredal.Scorer.from_model("models/churn", discard=0).score(typed(frame)[400:]))[
        "credal_set"
    ]
    assert set(sets.list.len()) == {1, 2}

"""Random pipelines in random containers: each agrees on rows that the export never saw, or is refused.

`PIPELINES=2000 pytest tests/export/test_random_pipelines.py` draws more of them.
"""

import os

import numpy as np
import pandas as pd
import polars as pl
import production_models as models
import pyarrow as pa
import pytest
from production_models import CATEGORIES, NUMBERS, census, probabilities_of
from sklearn import ensemble, preprocessing
from sklearn.compose import make_column_transformer
from sklearn.decomposition import PCA, TruncatedSVD
from sklearn.feature_extraction.text import TfidfVectorizer
from sklearn.impute import SimpleImputer
from sklearn.multiclass import OneVsRestClassifier
from sklearn.neural_network import MLPClassifier
from sklearn.pipeline import make_pipeline

import batchcredal

pytestmark = [pytest.mark.slow, pytest.mark.filterwarnings("ignore")]

STEPS = [
    preprocessing.StandardScaler,
    preprocessing.MinMaxScaler,
    preprocessing.RobustScaler,
    preprocessing.Normalizer,
    preprocessing.PowerTransformer,
    lambda: preprocessing.Binarizer(threshold=0.3),
    lambda: preprocessing.PolynomialFeatures(include_bias=False),
    lambda: preprocessing.QuantileTransformer(n_quantiles=40),
    lambda: preprocessing.QuantileTransformer(n_quantiles=40, output_distribution="normal"),
    lambda: preprocessing.KBinsDiscretizer(encode="ordinal"),
    lambda: preprocessing.KBinsDiscretizer(3, encode="onehot-dense", strategy="uniform"),
    lambda: preprocessing.FunctionTransformer(lambda x: np.log1p(abs(x))),
    lambda: preprocessing.FunctionTransformer(np.arcsinh),
    lambda: preprocessing.FunctionTransformer(lambda x: np.maximum(x, 0.5) / 7),
    lambda: PCA(3),
    lambda: TruncatedSVD(3, random_state=0),
]
ENCODERS = [
    lambda: preprocessing.OneHotEncoder(handle_unknown="ignore", max_categories=5),
    lambda: preprocessing.OneHotEncoder(handle_unknown="ignore", max_categories=5, sparse_output=False),
    lambda: preprocessing.OrdinalEncoder(
        handle_unknown="use_encoded_value", unknown_value=-1, encoded_missing_value=-2
    ),
    lambda: preprocessing.TargetEncoder(cv=2),
]
BOOSTERS = [
    models.lightgbm,
    models.xgboost,
    models.histograms,
    lambda: models.lightgbm(zero_as_missing=True),
    lambda: models.lightgbm(boosting_type="rf", subsample=0.7, subsample_freq=1),
    lambda: models.xgboost(booster="dart", rate_drop=0.3),
]
CLASSIFIERS = [
    *BOOSTERS,
    models.catboost,
    models.forest,
    models.linear,
    lambda: ensemble.GradientBoostingClassifier(n_estimators=4, random_state=0),
    lambda: make_pipeline(preprocessing.MaxAbsScaler(), MLPClassifier([5], max_iter=5, random_state=0)),
]
# Each takes a function that draws another classifier.
WRAPPERS = [
    *[lambda draw: draw()] * 3,
    lambda draw: models.calibrated(draw(), "sigmoid"),
    lambda draw: models.calibrated(draw(), "isotonic"),
    lambda draw: models.calibrated(draw(), "temperature"),
    lambda draw: OneVsRestClassifier(draw()),
    lambda draw: ensemble.VotingClassifier([("a", draw()), ("b", draw())], voting="soft", weights=[2, 1]),
    lambda draw: ensemble.StackingClassifier([("a", draw()), ("b", draw())], cv=2),
    lambda draw: ensemble.StackingClassifier([("a", draw()), ("b", draw())], models.histograms(), cv=2),
]
CONTAINERS = [
    *[lambda frame: frame] * 2,
    lambda frame: frame.astype(dict.fromkeys(NUMBERS, "float32")),
    lambda frame: frame.convert_dtypes(convert_string=False),
    pl.from_pandas,
    lambda frame: pl.from_pandas(frame).cast(dict.fromkeys(NUMBERS, pl.Float32)),
    lambda frame: pl.from_pandas(frame).to_arrow(),
]


def drawn(rng):
    """Return an estimator, and a function that puts a frame in its container."""

    def pick(choices):
        return choices[rng.integers(len(choices))]

    def steps():
        numbers = make_pipeline(SimpleImputer(strategy="median"), *(pick(STEPS)() for _ in range(rng.integers(3))))
        text = models.words(TfidfVectorizer()) if rng.random() < 0.2 else []
        encoded = [name for name in CATEGORIES if not text or name != "occupation"]
        return make_column_transformer((numbers, NUMBERS), (pick(ENCODERS)(), encoded), *text)

    wrap, contain = pick(WRAPPERS), pick(CONTAINERS)
    match rng.integers(7):
        case 0:
            return wrap(lambda: pick(BOOSTERS)()), lambda frame: contain(models.with_categories(frame))
        case 1:
            return wrap(lambda: models.catboost_with_categories(iterations=8)), lambda frame: contain(
                models.filled(frame)
            )
        case 2:
            return wrap(lambda: make_pipeline(steps(), pick(CLASSIFIERS)())), contain
    return make_pipeline(steps(), wrap(lambda: pick(CLASSIFIERS)())), contain


def outcome(seed):
    rng = np.random.default_rng(seed)
    estimator, contain = drawn(rng)
    frame, score = census(1500, seed)
    rows = contain(frame)
    has_dictionaries = not isinstance(rows, pd.DataFrame) and pa.types.is_dictionary(pa.table(rows)["sex"].type)
    parts = str(estimator.get_params()) + type(estimator).__name__
    if has_dictionaries and "LGBM" in parts:
        return "not fitted"  # LightGBM would end the process.
    try:
        estimator.fit(rows[:400], pd.qcut(score, rng.integers(2, 5), labels=False)[:400])
        expected = probabilities_of(estimator, rows)
    except Exception:
        return "not fitted"
    try:
        scorer = batchcredal.Scorer.from_model(estimator, sample=rows[:80], discard=0, max_rejected=0.5)
    except batchcredal.UsageError as error:
        assert "[members]" in str(error) or "pyarrow hands to scikit-learn" in str(error)
        return f"refused: {error}"
    # XGBoost means to refuse a category that it has not seen, but may take it for another.
    rejects = scorer.rejects(rows)
    assert set(rejects["reason"].to_pylist()) <= ({"unknown category"} if "XGB" in parts else set())
    expected = np.delete(expected, rejects["row_number"].to_numpy() - 1, axis=0)
    scored = scorer.score(rows)["probabilities"].drop_null().to_pylist()
    np.testing.assert_allclose(scored, expected, rtol=0, atol=1e-5, err_msg=f"seed {seed}: {estimator}")
    return "agrees"


def test_each_agrees_on_rows_beyond_the_sample_or_is_refused():
    outcomes = [outcome(seed) for seed in range(int(os.environ.get("PIPELINES", 40)))]
    assert outcomes.count("agrees") > 0.6 * len(outcomes)

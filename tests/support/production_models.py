"""Models as teams really build them, for a table with the columns of the census data set "adult"."""

import numpy as np
import pandas as pd
from catboost import CatBoostClassifier
from lightgbm import LGBMClassifier
from sklearn import ensemble, preprocessing
from sklearn.calibration import CalibratedClassifierCV
from sklearn.compose import make_column_transformer
from sklearn.decomposition import PCA, TruncatedSVD
from sklearn.feature_extraction.text import CountVectorizer, TfidfVectorizer
from sklearn.impute import SimpleImputer
from sklearn.linear_model import LogisticRegression
from sklearn.model_selection import FixedThresholdClassifier, TunedThresholdClassifierCV
from sklearn.multiclass import OneVsRestClassifier
from sklearn.naive_bayes import GaussianNB
from sklearn.pipeline import make_pipeline, make_union
from sklearn.preprocessing import FunctionTransformer
from sklearn.svm import SVC, LinearSVC
from xgboost import XGBClassifier

NUMBERS = ["age", "fnlwgt", "capital_gain", "hours_per_week"]
CATEGORIES = ["workclass", "occupation", "native_country", "sex"]


def census(rows, seed=0):
    """Made-up people, and a score that each one's class can be cut from. Some countries are very rare."""
    rng = np.random.default_rng(seed)
    work, job = rng.integers(6, size=rows), rng.integers(12, size=rows)
    country = rng.zipf(1.6, rows).clip(max=60)
    jobs = [f"{field}-{role}" for field in ("Farm", "Tech", "Café") for role in ("support", "repair", "of sales", "x")]
    frame = pd.DataFrame(
        {
            "age": rng.integers(17, 70, rows),
            "fnlwgt": rng.lognormal(12, 0.5, rows),
            "capital_gain": rng.choice([0, 594, 7688, 99999], rows, p=[0.7, 0.1, 0.1, 0.1]),
            "hours_per_week": np.where(rng.random(rows) < 0.1, np.nan, rng.choice([20, 35, 40, 40, 40, 60], rows)),
            "workclass": pd.Series([f"sector {number}" for number in work]).where(rng.random(rows) > 0.1),
            "occupation": pd.Series(np.array(jobs)[job]).where(rng.random(rows) > 0.1),
            "native_country": [f"country {number}" for number in country],
            "sex": rng.choice(["Female", "Male"], rows),
        }
    )
    score = frame.age / 20 + (work + job) % 2 + job % 3 + country % 4 / 2 + (frame.capital_gain > 0)
    return frame, (score + frame.hours_per_week.isna() + rng.normal(0, 0.5, rows)).to_numpy()


def with_categories(frame):
    """The categories are not in the order of their names, so that a reader who sorts them is found out."""
    return frame.assign(**{name: pd.Categorical(frame[name], frame[name].dropna().unique()) for name in CATEGORIES})


def filled(frame):
    return frame.fillna(dict.fromkeys(CATEGORIES, ""))


def numbers(frame):
    return frame[NUMBERS]


def lightgbm(**options):
    return LGBMClassifier(
        **{"n_estimators": 8, "min_data_per_group": 5, "cat_smooth": 1, "n_jobs": 1} | options, verbose=-1
    )


def xgboost(**options):
    return XGBClassifier(**{"n_estimators": 8, "max_depth": 4, "n_jobs": 1, "enable_categorical": True} | options)


def catboost(**options):
    usual = {"iterations": 12, "depth": 4, "thread_count": 1, "verbose": 0, "allow_writing_files": False}
    return CatBoostClassifier(**usual | options)


def catboost_with_categories(**options):
    """With few iterations CatBoost would make no combinations unless it is asked to."""
    return catboost(**{"cat_features": tuple(CATEGORIES), "max_ctr_complexity": 3, "iterations": 30} | options)


def histograms(**options):
    return ensemble.HistGradientBoostingClassifier(max_iter=8, random_state=0, **options)


def forest():
    return ensemble.RandomForestClassifier(7, min_samples_leaf=2, random_state=0)


def linear():
    return make_pipeline(preprocessing.MaxAbsScaler(), LogisticRegression(max_iter=30))


def encoded(*steps, then=None, text=()):
    """A pipeline whose numbers are filled and go through `steps`, and whose categories are one-hot."""
    one_hot = preprocessing.OneHotEncoder(handle_unknown="ignore", sparse_output=False, max_categories=6)
    columns = make_column_transformer((make_pipeline(SimpleImputer(), *steps), NUMBERS), (one_hot, CATEGORIES), *text)
    return make_pipeline(columns, forest() if then is None else then)


def calibrated(estimator, method, **options):
    return CalibratedClassifierCV(estimator, method=method, cv=2, **options)


def stack(final=None, **options):
    parts = [("forest", encoded()), ("linear", encoded(then=linear())), ("off", "drop"), ("boosted", xgboost())]
    return ensemble.StackingClassifier(parts, final, cv=2, **options)


def words(vectoriser):
    fill = SimpleImputer(strategy="constant", fill_value="not known")
    return [(make_pipeline(fill, FunctionTransformer(np.ravel), vectoriser), ["occupation"])]


def text_and_numbers(vectoriser, then):
    return make_pipeline(make_column_transformer(*words(vectoriser), (SimpleImputer(), NUMBERS)), then)


def same(frame):
    return frame


def ordinal(then):
    encoder = preprocessing.OrdinalEncoder(handle_unknown="use_encoded_value", unknown_value=-1)
    return make_pipeline(make_column_transformer((encoder, CATEGORIES), remainder="passthrough"), then)


def catboost_behind_an_imputer():
    fill = make_column_transformer(
        (SimpleImputer(strategy="constant"), CATEGORIES), remainder="passthrough", verbose_feature_names_out=False
    )
    return make_pipeline(fill.set_output(transform="pandas"), catboost_with_categories())


# Each name has a function that makes the estimator, and one that gives the frame the types that it takes.
MODELS = {
    "LightGBM with categories": (lightgbm, with_categories),
    "LightGBM with coded categories": (lambda: ordinal(lightgbm(cat_column="0,1,2")), same),
    "LightGBM ova": (lambda: lightgbm(objective="ova", sigmoid=1.5, num_class=3), with_categories),
    "LightGBM sigmoid": (lambda: lightgbm(sigmoid=0.6), numbers),
    "LightGBM zero_as_missing": (lambda: lightgbm(zero_as_missing=True), with_categories),
    "LightGBM rf": (lambda: lightgbm(boosting_type="rf", subsample=0.7, subsample_freq=1), with_categories),
    "XGBoost with categories": (xgboost, with_categories),
    "XGBoost dart": (lambda: xgboost(booster="dart", rate_drop=0.4), with_categories),
    "histograms with categories": (histograms, with_categories),
    "histograms with coded categories": (lambda: ordinal(histograms(categorical_features=[0, 1])), same),
    "CatBoost": (catboost, numbers),
    "CatBoost, missing as greatest": (lambda: catboost_with_categories(nan_mode="Max"), filled),
    "CatBoost with categories": (catboost_with_categories, filled),
    "CatBoost behind an imputer": (catboost_behind_an_imputer, same),
    "CatBoost, other statistics": (
        lambda: catboost_with_categories(
            simple_ctr=("Buckets", "BinarizedTargetMeanValue", "Counter:Prior=0.5"), one_hot_max_size=8
        ),
        filled,
    ),
    "CatBoost, not symmetric": (lambda: catboost_with_categories(grow_policy="Lossguide", iterations=8), filled),
    "sigmoid forest": (lambda: calibrated(encoded(), "sigmoid"), same),
    "isotonic forest": (lambda: encoded(then=calibrated(forest(), "isotonic")), same),
    "temperature forest": (lambda: calibrated(encoded(), "temperature"), same),
    "isotonic XGBoost": (lambda: calibrated(xgboost(), "isotonic"), with_categories),
    "isotonic LightGBM": (lambda: calibrated(lightgbm(), "isotonic", ensemble=False), with_categories),
    "temperature histograms": (lambda: calibrated(histograms(), "temperature"), with_categories),
    "sigmoid CatBoost": (lambda: calibrated(catboost_with_categories(iterations=8), "sigmoid"), filled),
    "isotonic AdaBoost": (
        lambda: calibrated(encoded(then=ensemble.AdaBoostClassifier(n_estimators=6)), "isotonic"),
        same,
    ),
    "isotonic linear": (lambda: calibrated(encoded(then=linear()), "isotonic"), same),
    "sigmoid LinearSVC": (
        lambda: encoded(preprocessing.StandardScaler(), then=calibrated(LinearSVC(), "sigmoid")),
        same,
    ),
    "sigmoid SVC": (lambda: encoded(preprocessing.MinMaxScaler(), then=calibrated(SVC(), "sigmoid")), same),
    "stack": (stack, with_categories),
    "stack under trees": (lambda: stack(make_pipeline(preprocessing.StandardScaler(), histograms())), with_categories),
    "stack with passthrough": (
        lambda: encoded(
            then=ensemble.StackingClassifier(
                [("bayes", GaussianNB()), ("margins", LinearSVC()), ("boosted", lightgbm())],
                forest(),
                cv=2,
                passthrough=True,
            )
        ),
        same,
    ),
    "one-vs-rest": (lambda: OneVsRestClassifier(lightgbm()), with_categories),
    "one-vs-rest forests": (lambda: encoded(then=OneVsRestClassifier(forest())), same),
    "tuned threshold": (lambda: TunedThresholdClassifierCV(lightgbm(), cv=2), with_categories),
    "fixed threshold": (lambda: encoded(then=FixedThresholdClassifier(forest(), threshold=0.2)), same),
    "weighted vote": (
        lambda: ensemble.VotingClassifier([("a", encoded()), ("b", lightgbm())], voting="soft", weights=[1, 3]),
        with_categories,
    ),
    "log1p": (lambda: encoded(FunctionTransformer(np.log1p), then=histograms(max_bins=16)), same),
    "own function": (
        lambda: encoded(FunctionTransformer(lambda x: np.log(np.clip(x, 1, 9e4) / 3)), then=xgboost()),
        same,
    ),
    "PCA": (lambda: encoded(preprocessing.StandardScaler(), PCA(3, whiten=True)), same),
    "TruncatedSVD": (lambda: encoded(TruncatedSVD(3), then=lightgbm()), same),
    "bins": (lambda: encoded(FunctionTransformer(np.log1p), preprocessing.KBinsDiscretizer(), then=linear()), same),
    "ordinal bins": (lambda: encoded(preprocessing.KBinsDiscretizer(7, encode="ordinal", strategy="uniform")), same),
    "polynomial": (lambda: encoded(preprocessing.StandardScaler(), preprocessing.PolynomialFeatures(3)), same),
    "Yeo-Johnson": (
        lambda: encoded(preprocessing.StandardScaler(), preprocessing.PowerTransformer(), then=xgboost()),
        same,
    ),
    "Box-Cox": (
        lambda: encoded(FunctionTransformer(lambda x: x + 1), preprocessing.PowerTransformer("box-cox"), then=linear()),
        same,
    ),
    "quantiles": (lambda: encoded(preprocessing.QuantileTransformer(n_quantiles=50), then=xgboost()), same),
    "normal quantiles": (
        lambda: make_pipeline(
            preprocessing.QuantileTransformer(output_distribution="normal"),
            preprocessing.QuantileTransformer(),
            histograms(),
        ),
        numbers,
    ),
    "Normalizer": (
        lambda: encoded(make_union(*map(preprocessing.Normalizer, ["l1", "l2", "max"])), then=linear()),
        same,
    ),
    "TF-IDF": (lambda: text_and_numbers(TfidfVectorizer(ngram_range=(1, 2), stop_words="english"), linear()), same),
    "TF-IDF of characters": (
        lambda: text_and_numbers(
            make_pipeline(
                TfidfVectorizer(analyzer="char_wb", sublinear_tf=True, strip_accents="ascii"), TruncatedSVD(4)
            ),
            forest(),
        ),
        same,
    ),
    "word counts": (
        lambda: make_pipeline(
            make_column_transformer((CountVectorizer(binary=True), "occupation"), sparse_threshold=1), xgboost()
        ),
        filled,
    ),
}
ONLY_FOR_CLASSES = {"LightGBM ova": 3, "LightGBM sigmoid": 2, "tuned threshold": 2, "fixed threshold": 2}
CASES = [(name, count) for name in MODELS for count in (2, 3) if ONLY_FOR_CLASSES.get(name, count) == count]


def probabilities_of(estimator, frame):
    """LightGBM's one-versus-all probabilities do not sum to 1, and a job's do."""
    probabilities = estimator.predict_proba(frame)
    return probabilities / probabilities.sum(axis=1, keepdims=True)

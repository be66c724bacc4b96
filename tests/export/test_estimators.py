"""Estimators and preprocessing, member by member and through the whole job."""

import numpy as np
import pandas as pd
import polars as pl
import pytest
from jobs_of_models import assert_members_are, run_on
from lightgbm import LGBMClassifier
from projects import FEATURES, customers
from sklearn import ensemble, preprocessing
from sklearn.base import clone
from sklearn.compose import make_column_transformer
from sklearn.decomposition import PCA, KernelPCA
from sklearn.discriminant_analysis import LinearDiscriminantAnalysis
from sklearn.feature_selection import SelectKBest
from sklearn.frozen import FrozenEstimator
from sklearn.impute import SimpleImputer
from sklearn.linear_model import LinearRegression, LogisticRegression, RidgeClassifier
from sklearn.model_selection import GridSearchCV
from sklearn.naive_bayes import GaussianNB
from sklearn.neural_network import MLPClassifier
from sklearn.pipeline import Pipeline, make_pipeline
from sklearn.semi_supervised import LabelSpreading
from sklearn.tree import DecisionTreeClassifier
from xgboost import XGBClassifier

import batchcredal
from batchcredal.model.directory import load_model

pytestmark = pytest.mark.filterwarnings("ignore::UserWarning")

NUMBERS, CATEGORIES = FEATURES[:5], ["region", "plan", "is_new"]


def mixed_table(rows=500):
    """Its last rows have categories that the first lack."""
    row, is_late = pl.int_range(rows), pl.int_range(rows) >= rows - 10
    return customers(rows).with_columns(
        region=pl.when(is_late)
        .then(pl.lit("None"))
        .when(row % 11 > 0)
        .then(pl.col("region") + pl.col("outcome").str.head(1)),
        plan=pl.when(is_late).then(99).otherwise(row % 4 * 10),
        is_new=pl.col("age").fill_null(0) > 0,
    )


def frame_of(table):
    return table[[*NUMBERS, *CATEGORIES]].to_pandas()


def columns(numbers, categories, **options):
    return make_column_transformer((numbers, NUMBERS), (categories, CATEGORIES), **options)


def one_hot(**options):
    return preprocessing.OneHotEncoder(**{"handle_unknown": "ignore"} | options)


ORDINAL = preprocessing.OrdinalEncoder(handle_unknown="use_encoded_value", unknown_value=-1, encoded_missing_value=-2)
FILL_TEXT = SimpleImputer(strategy="most_frequent", add_indicator=True)
PREPROCESSING = {
    "standard, one-hot": columns(
        make_pipeline(SimpleImputer(add_indicator=True), preprocessing.StandardScaler()), one_hot()
    ),
    "sparse": columns(SimpleImputer(strategy="constant", fill_value=0), one_hot(drop="first"), sparse_threshold=1),
    "robust, infrequent": columns(
        make_pipeline(preprocessing.RobustScaler(), SimpleImputer(strategy="median")),
        make_pipeline(FILL_TEXT, one_hot(handle_unknown="infrequent_if_exist", max_categories=4, sparse_output=False)),
    ),
    "ordinal, clipped, selected": make_pipeline(
        columns(SimpleImputer(), ORDINAL), preprocessing.MinMaxScaler(clip=True), SelectKBest(k=6)
    ),
    "target, weighted": columns(
        make_pipeline(SimpleImputer(), preprocessing.MaxAbsScaler()), preprocessing.TargetEncoder()
    ).set_params(transformer_weights={"pipeline": 3}),
}


def mlp(activation="relu"):
    return MLPClassifier((8, 6), activation=activation, max_iter=15, learning_rate_init=0.02, random_state=0)


BOOSTED = {
    "xgboost": XGBClassifier(n_estimators=6, max_depth=3, n_jobs=1),
    "lightgbm": LGBMClassifier(n_estimators=6, num_leaves=6, verbose=-1, n_jobs=1),
    "histogram": ensemble.HistGradientBoostingClassifier(max_iter=5),
}
ENSEMBLES = {
    "forest": ensemble.RandomForestClassifier(6, random_state=0),
    "bagged trees": ensemble.BaggingClassifier(
        n_estimators=6, max_features=0.6, bootstrap_features=True, random_state=0
    ),
    "bagged linear": ensemble.BaggingClassifier(LogisticRegression(), 4, max_features=0.7, random_state=0),
    "voting": ensemble.VotingClassifier(
        [
            *[(name, mlp(name)) for name in ("relu", "tanh", "logistic")],
            ("boosted", ensemble.GradientBoostingClassifier(n_estimators=4, random_state=0)),
            ("forest", ensemble.ExtraTreesClassifier(4, random_state=0)),
            ("dropped", "drop"),
            *[(name, BOOSTED[name]) for name in ("xgboost", "lightgbm")],
        ],
        voting="soft",
        weights=[2, 2, 2, 2, 2, 9, 2, 2],
    ),
}


def members_of(estimator, rows):
    """By scikit-learn's own attributes."""
    if isinstance(estimator, Pipeline):
        return members_of(estimator[-1], estimator[:-1].transform(rows))
    subsets = getattr(estimator, "estimators_features_", None)
    members = np.zeros((rows.shape[0], len(estimator.estimators_), len(estimator.classes_)))
    for number, member in enumerate(estimator.estimators_):
        members[:, number, member.classes_.astype(int)] = member.predict_proba(
            rows[:, subsets[number]] if subsets else rows
        )
    return members


def export_and_run(folder, estimator, table, **changes):
    batchcredal.export_model(estimator, table[:100], folder / "model")
    return run_on(folder, table, **changes)


@pytest.mark.slow
@pytest.mark.parametrize("class_count", [2, 4])
@pytest.mark.parametrize("steps", PREPROCESSING)
@pytest.mark.parametrize("kind", ENSEMBLES)
def test_the_matrix_of_ensembles_and_preprocessing(tmp_path, kind, steps, class_count):
    table = mixed_table()
    labels = table["outcome"].rank("dense").to_numpy().astype(int) % class_count * 10
    pipeline = clone(make_pipeline(PREPROCESSING[steps], ENSEMBLES[kind])).fit(frame_of(table[:380]), labels[:380])
    project = export_and_run(tmp_path, pipeline, table[380:])
    assert_members_are(project, members_of(pipeline, frame_of(table[380:])))
    assert project.sql("SELECT list(class ORDER BY position) FROM classes") == [([0, 10, 20, 30][:class_count],)]
    assert (load_model(tmp_path / "model").ensemble.distributions is not None) == (kind in ("forest", "bagged trees"))


@pytest.mark.slow
@pytest.mark.parametrize("class_count", [2, 4])
def test_a_list_of_boosted_models_with_missing_values_and_their_own_columns(tmp_path, class_count):
    table = customers(500)
    frame, labels = table[FEATURES[:5]].to_pandas(), table["outcome"].rank("dense").to_numpy() % class_count
    early = XGBClassifier(n_estimators=40, learning_rate=1, early_stopping_rounds=2, n_jobs=1)
    early.fit(frame[:300], labels[:300], eval_set=[(frame[300:], labels[300:])], verbose=False)
    members = [early, *(clone(member).fit(frame[:300], labels[:300]) for member in BOOSTED.values())]
    members.append(XGBClassifier(n_estimators=3, missing=0.5, n_jobs=1).fit(frame.fillna(0.5), labels))
    members.append(clone(BOOSTED["lightgbm"]).fit(frame.fillna(0), labels))  # it then reads NaN as 0
    members.append(DecisionTreeClassifier(max_depth=3).fit(frame[["spend", "age"]], labels))
    expected = [member.predict_proba(frame[300:]) for member in members[:-1]]
    expected.append(members[-1].predict_proba(frame[300:][["spend", "age"]]))
    assert_members_are(export_and_run(tmp_path, members, table[300:]), np.stack(expected, axis=1))


@pytest.mark.slow
def test_a_list_of_pipelines_with_different_classes_and_a_search(tmp_path):
    table = mixed_table()
    frame, labels = frame_of(table), table["outcome"].to_numpy()
    search = GridSearchCV(
        make_pipeline(PREPROCESSING["standard, one-hot"], GaussianNB(var_smoothing=0.01)),
        {"gaussiannb__priors": [None]},
        cv=2,
    )
    partial = clone(make_pipeline(PREPROCESSING["ordinal, clipped, selected"], mlp())).fit(
        frame[labels != "pauses"], labels[labels != "pauses"]
    )
    expected = [
        search.fit(frame[:400], labels[:400]).predict_proba(frame),
        np.insert(partial.predict_proba(frame), 1, 0, axis=1),
    ]
    assert_members_are(export_and_run(tmp_path, [search, partial], table), np.stack(expected, axis=1))


def test_a_bagged_member_that_never_saw_a_class_gives_it_zero(tmp_path):
    table = customers(300).fill_null(0)[[*FEATURES, "outcome"]]
    rows = table[FEATURES].to_numpy()
    bagging = ensemble.BaggingClassifier(
        make_pipeline(preprocessing.StandardScaler(), DecisionTreeClassifier()), 8, max_samples=5, random_state=0
    )
    bagging.fit(rows, table["outcome"].to_numpy())
    assert min(len(member.classes_) for member in bagging.estimators_) < 4
    assert_members_are(export_and_run(tmp_path, bagging, table[FEATURES]), members_of(bagging, rows))


def test_a_single_boosted_model_is_one_member_and_the_user_is_told(project, caplog):
    booster = clone(BOOSTED["lightgbm"]).fit(project.source[FEATURES].to_numpy(), project.source["outcome"])
    assert batchcredal.export_model(booster, project.holdout[FEATURES], project.folder / "model").members == 1
    project.run()
    assert caplog.text.count("its credal set is a point") == 2
    assert project.sql("SELECT max(len(credal_set)), max(len(conformal_set)) > 1 FROM predictions") == [(1, True)]


def test_scaling_one_decimal_data_moves_no_row_across_a_threshold(tmp_path):
    rng = np.random.default_rng(0)
    rows = rng.integers(200, size=(3000, 3)) / 10
    pipeline = make_pipeline(preprocessing.StandardScaler(), ensemble.RandomForestClassifier(10, random_state=0))
    pipeline.fit(rows[:150], rng.integers(3, size=150))
    assert_members_are(export_and_run(tmp_path, pipeline, pl.DataFrame(rows)), members_of(pipeline, rows))


@pytest.mark.slow
@pytest.mark.parametrize("other_type", [pl.Float32, pl.Int16, pl.Int64])
@pytest.mark.parametrize("scaler", ["StandardScaler", "RobustScaler", "MinMaxScaler", "MaxAbsScaler"])
def test_float32_columns_are_computed_as_float32_in_whatever_type_they_later_arrive(tmp_path, scaler, other_type):
    table = customers(500).select(
        pl.col(NUMBERS[1:]).fill_null(-999.9), count=pl.col("customer_id") % 7, plan=pl.col("customer_id") % 3 / 10
    )
    narrow = table.cast(pl.Float32).cast({"count": other_type})
    numbers = make_pipeline(SimpleImputer(missing_values=-999.9), getattr(preprocessing, scaler)())
    steps = make_column_transformer((one_hot(sparse_output=False), ["plan"]), remainder=numbers)
    frame, labels = narrow.to_pandas(), customers(500)["outcome"].rank("dense") - 1
    pipeline = make_pipeline(steps, clone(BOOSTED["xgboost"])).fit(frame, labels)
    batchcredal.export_model(pipeline, frame[:20], tmp_path / "model")
    assert_members_are(run_on(tmp_path, table), pipeline.predict_proba(frame)[:, None])


def test_a_sparse_matrix_is_scaled_as_scikit_learn_scales_one(tmp_path):
    table = mixed_table()
    steps = [PREPROCESSING["sparse"], preprocessing.StandardScaler(with_mean=False), BOOSTED["xgboost"]]
    pipeline = clone(make_pipeline(*steps)).fit(frame_of(table), table["outcome"] == "stays")
    assert_members_are(export_and_run(tmp_path, pipeline, table), pipeline.predict_proba(frame_of(table))[:, None])


@pytest.mark.slow
@pytest.mark.parametrize("class_count", [2, 4])
def test_ensembles_as_members_and_other_wrappings(tmp_path, class_count):
    table = customers(600).fill_null(0)
    frame, labels = table[NUMBERS].to_pandas(), table["outcome"].rank("dense").to_numpy() % class_count * 10
    search = {"scale": ["passthrough"]}
    members = [
        clone(ENSEMBLES["bagged trees"]),
        ensemble.VotingClassifier(
            [("a", LinearDiscriminantAnalysis()), ("b", ENSEMBLES["forest"])], voting="soft", weights=[1, 3]
        ),
        ensemble.AdaBoostClassifier(n_estimators=8, random_state=0),
        make_pipeline(FrozenEstimator(preprocessing.StandardScaler().fit(frame)), LogisticRegression()),
        GridSearchCV(Pipeline([("scale", None), ("fit", BOOSTED["lightgbm"])]), search, cv=2),
    ]
    expected = [member.fit(frame[:300], labels[:300]).predict_proba(frame) for member in members]
    assert_members_are(export_and_run(tmp_path, members, table), np.stack(expected, axis=1))


def test_timestamps_keep_their_signal(tmp_path):
    seconds = 1.7e9 + np.arange(60.0)[:, None]
    pipeline = make_pipeline(preprocessing.StandardScaler(), LogisticRegression()).fit(
        seconds, seconds[:, 0] > 1.7e9 + 30
    )
    project = export_and_run(tmp_path, pipeline, pl.DataFrame(seconds).cast(pl.Int64))
    assert_members_are(project, pipeline.predict_proba(seconds)[:, None])


@pytest.mark.parametrize("missing", [None, np.nan])
def test_a_null_string_is_what_the_encoder_saw_and_never_the_text_none(tmp_path, missing):
    frame = pd.DataFrame({"x": pd.Series([missing, "None", "nan"], dtype=object)})
    pipeline = make_pipeline(preprocessing.OneHotEncoder(), DecisionTreeClassifier()).fit(
        frame, ["missing", "None", "nan"]
    )
    project = export_and_run(tmp_path, pipeline, pl.DataFrame({"x": [None, "None", "nan"]}).cast(pl.Categorical))
    assert project.predictions()["prediction"].to_list() == ["missing", "None", "nan"]


def test_probabilities_of_a_binary_forest_stay_within_0_and_1(tmp_path):
    table = customers(400)
    forest = ensemble.RandomForestClassifier(30, min_samples_leaf=3).fit(
        table[FEATURES].to_pandas(), table["outcome"] == "stays"
    )
    bounds = "SELECT min(list_min(probabilities)), max(list_max(probabilities)) FROM vertices"
    assert export_and_run(tmp_path, forest, table).sql(bounds) == [(0, 1)]


def test_each_member_that_is_not_a_tree_has_a_file_and_a_new_export_leaves_none_behind(tmp_path):
    rows = pl.DataFrame({"x": [0.0, 1.0]})
    members = [LogisticRegression(alpha=alpha).fit(rows.to_numpy(), [0, 1]) for alpha in (1, 2, 3)]
    for count in (3, 2):
        batchcredal.export_model(members[:count], rows, tmp_path)
    assert sorted(file.name for file in tmp_path.glob("*.onnx")) == ["members-1.onnx", "members-2.onnx"]


def test_an_estimator_fitted_on_an_array_can_take_one_list_column(tmp_path):
    rows = customers(100)[FEATURES].to_numpy()
    forest = ensemble.RandomForestClassifier(3).fit(rows, np.arange(100) % 3)
    assert_members_are(export_and_run(tmp_path, forest, pl.DataFrame({"embedding": rows})), members_of(forest, rows))


def behind(function):
    return make_pipeline(preprocessing.FunctionTransformer(function), GaussianNB())


VOTERS = [("a", LogisticRegression()), ("b", GaussianNB())]


@pytest.mark.parametrize(
    ("estimator", "message"),
    [
        (ensemble.VotingClassifier(VOTERS), "soft voting"),
        (RidgeClassifier(), "RidgeClassifier that gives no probabilities"),
        (LinearRegression(), "LinearRegression, which has no classes"),
        (LabelSpreading(), "LabelSpreading, which skl2onnx cannot convert"),
        (Pipeline([("shrink", KernelPCA(2)), ("fit", LogisticRegression())]), 'the step "shrink", a KernelPCA'),
        (behind(lambda rows: rows - rows.mean()), "functiontransformer.*use of .mean is not supported"),
        (behind(lambda rows: np.floor(np.log1p(abs(rows)))), "floor of an inexact value"),
        (behind(np.arctan), "numpy's arctan is not supported"),
        (make_pipeline(PCA(2), preprocessing.OrdinalEncoder(), GaussianNB()), "encodes values that an earlier step"),
        (
            make_pipeline(
                make_column_transformer((one_hot(sparse_output=False), ["age"]), ("passthrough", ["age"])), GaussianNB()
            ),
            "both as a category and as a number",
        ),
        (LGBMClassifier(n_estimators=3, linear_tree=True, verbose=-1), "linear_tree"),
        (XGBClassifier(n_estimators=2, booster="gblinear"), "gblinear"),
        (XGBClassifier(n_estimators=2, multi_strategy="multi_output_tree"), "multi_output_tree"),
        (ensemble.StackingClassifier(VOTERS, stack_method="predict", cv=2), "stack_method"),
    ],
)
def test_what_cannot_be_converted_is_refused_in_one_sentence_that_gives_the_way_round(tmp_path, estimator, message):
    table = customers(300).fill_null(0).with_columns(pl.col("age").abs().round())
    estimator.fit(table[FEATURES[:4]].to_pandas(), table["outcome"].rank("dense") - 1)
    with pytest.raises(batchcredal.ModelError, match=rf"^Cannot export [^.]*{message}[^.]*under \[members\][^.]*\.$"):
        batchcredal.export_model(estimator, table, tmp_path / "model")
    assert not (tmp_path / "model").exists()


@pytest.mark.slow
def test_a_model_beyond_the_limits_is_refused_before_it_is_converted(tmp_path):
    member = LogisticRegression().fit([[0], [1]], [0, 1])
    with pytest.raises(batchcredal.ModelError, match="10,001 members"):
        batchcredal.export_model([member] * 10_001, pl.DataFrame({"x": [0]}), tmp_path)

"""An export answers as the estimator does on the user's own container, on the sample and on rows beyond it."""

import joblib
import numpy as np
import pandas as pd
import polars as pl
import pyarrow as pa
import pytest
from lightgbm import LGBMClassifier
from projects import command
from scipy import sparse
from sklearn.compose import make_column_transformer
from sklearn.ensemble import BaggingClassifier, HistGradientBoostingClassifier, RandomForestClassifier
from sklearn.impute import SimpleImputer
from sklearn.linear_model import LogisticRegression
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import MaxAbsScaler, MinMaxScaler, OneHotEncoder, StandardScaler
from xgboost import XGBClassifier

import batchcredal
from batchcredal.export.readers.feeds import Feed

pytestmark = pytest.mark.filterwarnings("ignore::UserWarning")

ROWS, SAMPLE = 400, 200
NULLABLE = {
    pa.float32(): pd.Float32Dtype(),
    pa.int16(): pd.Int16Dtype(),
    pa.int64(): pd.Int64Dtype(),
    pa.bool_(): pd.BooleanDtype(),
    pa.large_string(): pd.StringDtype(),
}
TABLES = {
    "polars": lambda table: table,
    "arrow": pl.DataFrame.to_arrow,
    "pandas": lambda table: table.to_pandas().where(pd.notna, np.nan),  # pandas 2 would hold None in text
    "nullable pandas": lambda table: table.to_arrow().to_pandas(types_mapper=NULLABLE.get),
    "pyarrow-backed pandas": lambda table: table.to_pandas(use_pyarrow_extension_array=True),
}
SPARSE = [sparse.csr_matrix, sparse.csc_matrix, sparse.coo_matrix, sparse.csr_array, sparse.csc_array, sparse.coo_array]


def xgboost(**options):
    return XGBClassifier(n_estimators=6, n_jobs=1, **options)


def lightgbm():
    return LGBMClassifier(n_estimators=4, min_child_samples=3, verbose=-1, n_jobs=1)


def passthrough():
    return make_column_transformer(("passthrough", ["at", "count"]))


def labels_of(matrix):
    """They depend on every column, with some noise."""
    matrix = np.nan_to_num(np.asarray(matrix, dtype=float))
    signs = (-1) ** np.arange(matrix.shape[1])
    signal = (matrix - matrix.mean(axis=0)) / matrix.std(axis=0) @ signs
    return (signal + np.random.default_rng(1).normal(0, 0.3, len(matrix)) > 0).astype(int)


def narrow_numbers():
    """Few distinct values, so that many rows lie exactly on a booster's thresholds."""
    rng = np.random.default_rng(0)
    table = pl.DataFrame({name: rng.integers(30, size=ROWS) / 7 for name in "abc"}).cast(pl.Float32)
    return table, labels_of(table)


def epoch_seconds():
    rng = np.random.default_rng(0)
    table = pl.DataFrame({"at": 1_700_000_000 + rng.integers(900, size=ROWS), "count": rng.integers(9, size=ROWS)})
    return table, labels_of(table)


def one_hot_rows():
    rng = np.random.default_rng(0)
    matrix = np.column_stack([np.eye(5)[rng.integers(5, size=ROWS)], rng.poisson(1, ROWS)])
    return matrix, labels_of(matrix)


def with_nulls(table, *names, start=0):
    row = pl.int_range(pl.len())
    return table.with_columns(
        pl.when((row < start) | (row % 7 != number)).then(name).alias(name) for number, name in enumerate(names)
    )


def named(matrix):
    return pl.DataFrame(matrix, schema=[f"x{place}" for place in range(matrix.shape[1])], orient="row")


def assert_scores(directory, table, expected):
    scored = batchcredal.Scorer.from_model(directory, discard=0).score(table)
    np.testing.assert_allclose(scored["probabilities"].to_pylist(), expected, rtol=0, atol=1e-5)


def assert_exports(directory, estimator, table, labels, contain):
    """The estimator is fitted on the sample, and judged on twice as many rows."""
    estimator.fit(contain(table[:SAMPLE]), labels[:SAMPLE])
    batchcredal.export_model(estimator, contain(table[:SAMPLE]), directory)
    assert_scores(directory, table, estimator.predict_proba(contain(table)))


@pytest.mark.slow
@pytest.mark.parametrize("container", TABLES)
@pytest.mark.parametrize("output", ["default", "pandas", "polars"])
def test_float32_is_scaled_in_the_precision_that_its_container_gets(tmp_path, container, output):
    table, labels = narrow_numbers()
    steps = make_column_transformer((SimpleImputer(), ["a"]), (StandardScaler(), ["b"]), (MinMaxScaler(), ["c"]))
    steps.set_params(transformer_weights={"standardscaler": 0.3})
    pipeline = make_pipeline(steps, StandardScaler(), xgboost()).set_output(transform=output)
    assert_exports(tmp_path, pipeline, with_nulls(table, "a", "b"), labels, TABLES[container])


@pytest.mark.parametrize("container", TABLES)
def test_small_integers_and_booleans_beside_float32(tmp_path, container):
    table, labels = narrow_numbers()
    table = table.with_columns((pl.col("b") * 7).cast(pl.Int16), pl.col("c") > 2)
    assert_exports(tmp_path, make_pipeline(StandardScaler(), xgboost()), table, labels, TABLES[container])


def test_float16_is_scaled_in_float16(tmp_path):
    table, labels = narrow_numbers()
    table = named(table.to_numpy().astype(np.float16).astype(float))
    pipeline = make_pipeline(StandardScaler(), xgboost())
    assert_exports(tmp_path, pipeline, table, labels, lambda rows: rows.to_numpy().astype(np.float16))


def test_the_sample_itself_is_compared_so_a_misread_precision_is_refused(tmp_path, monkeypatch):
    table, labels = narrow_numbers()
    pipeline = make_pipeline(StandardScaler(), xgboost()).fit(table, labels)
    monkeypatch.setattr(Feed, "precision", np.dtype(np.float32))
    with pytest.raises(batchcredal.ModelError, match="on a row of the sample"):
        batchcredal.export_model(pipeline, table, tmp_path)


@pytest.mark.parametrize("container", TABLES)
def test_the_probes_come_in_the_samples_container_and_types(tmp_path, container):
    seen = []

    class Watching(LogisticRegression):
        def predict_proba(self, rows):
            seen.append(rows)
            return super().predict_proba(rows)

    table, labels = narrow_numbers()
    sample = TABLES[container](table[:50].with_columns(pl.col("b").cast(pl.Int64), pl.col("c") > 2))
    batchcredal.export_model(Watching().fit(sample, labels[:50]), sample, tmp_path)
    assert {type(rows) for rows in seen} == {type(sample)}
    probes = [rows for rows in seen if len(rows) > 100]
    assert any(pa.table(rows).schema.types == pa.table(sample).schema.types for rows in probes)


@pytest.mark.parametrize("container", ["polars", "arrow", "pandas", "nullable pandas"])
def test_lightgbm_on_a_table_of_epoch_seconds(tmp_path, container):
    if "pandas" not in container:
        pytest.importorskip("lightgbm", "4.7")  # earlier releases cannot be fitted on these
    assert_exports(tmp_path, lightgbm(), *epoch_seconds(), TABLES[container])


@pytest.mark.parametrize("container", ["polars", "pandas", "nullable pandas", "pyarrow-backed pandas"])
def test_lightgbm_on_epoch_seconds_that_a_passthrough_makes_an_array_of(tmp_path, container):
    assert_exports(tmp_path, make_pipeline(passthrough(), lightgbm()), *epoch_seconds(), TABLES[container])


def test_one_null_makes_floats_of_all_of_a_polars_columns_integers(tmp_path):
    table, labels = epoch_seconds()
    pipeline = make_pipeline(passthrough(), lightgbm())
    assert_exports(tmp_path, pipeline, with_nulls(table, "count", start=190), labels, TABLES["polars"])


@pytest.mark.parametrize("sample", [np.asarray, named], ids=["array", "table"])
def test_lightgbm_on_an_int64_array_alone_and_inside_another_member(tmp_path, sample):
    table, labels = epoch_seconds()
    matrix = table.to_numpy()
    members = [lightgbm(), BaggingClassifier(lightgbm(), 2, random_state=0), HistGradientBoostingClassifier(max_iter=3)]
    expected = [member.fit(matrix, labels).predict_proba(matrix) for member in members]
    batchcredal.export_model(members, sample(matrix[:SAMPLE]), tmp_path)
    assert_scores(tmp_path, named(matrix), np.mean(expected, axis=0))


def plans(kind=pl.String, start=0):
    table, labels = narrow_numbers()
    plan = pl.col("c").floor().cast(pl.Int8).cast(pl.String).cast(kind)
    return with_nulls(table.select("a", plan=plan), "plan", start=start), labels


def filled_one_hot(*fill):
    encoder = make_pipeline(*fill, OneHotEncoder(handle_unknown="ignore", sparse_output=False))
    return make_pipeline(make_column_transformer((encoder, ["plan"]), remainder=StandardScaler()), LogisticRegression())


@pytest.mark.slow
@pytest.mark.parametrize("start", [0, SAMPLE], ids=["fitted with nulls", "fitted without"])
@pytest.mark.parametrize(
    ("container", "kind"),
    [
        ("polars", pl.String),
        ("polars", pl.Categorical),
        ("polars", pl.Enum(list("01234"))),
        ("arrow", pl.String),
        ("pandas", pl.String),
        ("pandas", pl.Categorical),
    ],
    ids=str,
)
def test_a_null_in_text_is_filled_only_where_the_imputer_fills_it(tmp_path, caplog, container, kind, start):
    pipeline = filled_one_hot(SimpleImputer(strategy="most_frequent" if start else "constant"))
    assert_exports(tmp_path, pipeline, *plans(kind, start), TABLES[container])
    assert ("does not fill" in caplog.text) == (start > 0 and container != "pandas")


@pytest.mark.parametrize("container", TABLES)
def test_an_imputer_of_pd_na_fills_every_kind_of_null(tmp_path, container):
    pipeline = filled_one_hot(SimpleImputer(missing_values=pd.NA, strategy="most_frequent", add_indicator=True))
    assert_exports(tmp_path, pipeline, *plans(), TABLES[container])


@pytest.mark.parametrize("container", ["polars", "arrow", "nullable pandas"])
def test_integers_with_nulls_behind_a_constant_imputer(tmp_path, container):
    table, labels = narrow_numbers()
    table = with_nulls(table.with_columns((pl.col("b") * 7).cast(pl.Int64)), "b")
    steps = make_column_transformer((SimpleImputer(strategy="constant"), ["b"]), remainder=StandardScaler())
    assert_exports(tmp_path, make_pipeline(steps, xgboost()), table, labels, TABLES[container])


def test_a_null_boolean_that_an_imputer_lets_through_stays_missing(tmp_path):
    table, labels = narrow_numbers()
    table = with_nulls(table.select(pl.col("a").cast(pl.Int16), pl.col("c") > 2), "c")
    labels[table["c"].is_null().to_numpy()] = 1
    pipeline = make_pipeline(SimpleImputer(strategy="most_frequent"), StandardScaler(), xgboost())
    assert_exports(tmp_path, pipeline, table, labels, TABLES["polars"])


@pytest.mark.parametrize("container", ["polars", "arrow"])
@pytest.mark.parametrize("kind", [pl.String, pl.Categorical])
def test_an_encoder_that_saw_nan_in_text_was_fitted_on_pandas_whatever_the_sample(tmp_path, caplog, container, kind):
    table, labels = plans(kind)
    pipeline = filled_one_hot().fit(frame := TABLES["pandas"](table), labels)
    batchcredal.export_model(pipeline, TABLES[container](table), tmp_path)
    assert_scores(tmp_path, table, pipeline.predict_proba(frame))
    assert 'would not recognise a NULL in "plan"' in caplog.text


def test_nulls_in_an_arrow_dictionary_which_pyarrow_misreads_are_refused(tmp_path):
    table, labels = plans(pl.Categorical)
    pipeline = filled_one_hot().fit(table.to_arrow(), labels)
    if None in pipeline[0].transformers_[0][1][-1].categories_[0]:
        pytest.skip("This release of pyarrow keeps the NULLs.")
    with pytest.raises(batchcredal.UsageError, match='dictionary column "plan" has NULLs'):
        batchcredal.export_model(pipeline, table.to_arrow(), tmp_path)


def test_a_sample_with_numbers_as_text_and_other_letter_case_still_serves(tmp_path):
    table, labels = epoch_seconds()
    forest = RandomForestClassifier(3, random_state=0).fit(table, labels)
    batchcredal.export_model(forest, table.cast(pl.String).rename(str.upper), tmp_path)
    assert_scores(tmp_path, table, forest.predict_proba(table))


def test_rows_that_a_job_rejects_or_takes_for_null_are_left_out_of_the_comparison(tmp_path):
    table, labels = plans()
    pipeline = filled_one_hot().fit(table, labels)
    odd = pl.DataFrame({"a": [None, 1], "plan": ["1", " "]}, schema=table.schema)
    batchcredal.export_model(pipeline, pl.concat([odd, table]), tmp_path)
    assert_scores(tmp_path, table, pipeline.predict_proba(table))


@pytest.mark.parametrize("steps", [[], [MaxAbsScaler()]], ids=["bare", "scaled"])
@pytest.mark.parametrize(
    "classifier", [xgboost(), RandomForestClassifier(3, random_state=0)], ids=["xgboost", "forest"]
)
def test_sparse_pandas_columns(tmp_path, steps, classifier):
    matrix, labels = one_hot_rows()
    pipeline = make_pipeline(*steps, classifier)
    table = named(matrix)
    assert_exports(tmp_path, pipeline, table, labels, lambda rows: rows.to_pandas().astype(pd.SparseDtype(float, 0)))


@pytest.mark.parametrize("kind", SPARSE)
def test_a_scipy_sparse_sample(tmp_path, kind):
    matrix, labels = one_hot_rows()
    members = [xgboost(), lightgbm(), make_pipeline(StandardScaler(with_mean=False), xgboost()), LogisticRegression()]
    expected = [member.fit(kind(matrix), labels).predict_proba(kind(matrix)) for member in members]
    batchcredal.export_model(members, kind(matrix[:SAMPLE]), tmp_path)
    assert_scores(tmp_path, named(matrix), np.mean(expected, axis=0))


@pytest.mark.parametrize("kind", [np.asarray, sparse.csr_matrix])
def test_the_columns_of_a_matrix_take_the_given_names_or_become_one_list(tmp_path, kind):
    matrix, labels = one_hot_rows()
    booster = xgboost().fit(kind(matrix), labels)
    for features, table in [
        (list("uvwxyz"), pl.DataFrame(matrix, list("uvwxyz"))),
        (["all"], pl.DataFrame({"all": matrix})),
    ]:
        batchcredal.export_model(booster, kind(matrix), tmp_path, features=features)
        assert_scores(tmp_path, table, booster.predict_proba(kind(matrix)))
    with pytest.raises(batchcredal.UsageError, match="6 columns, but there are 2 different names"):
        batchcredal.export_model(booster, kind(matrix), tmp_path, features=["u", "v"])


def test_a_zero_that_an_imputer_stores_is_not_missing_to_xgboost(tmp_path):
    matrix, labels = one_hot_rows()
    matrix[::5, -1] = np.nan
    labels[::5] = 1
    pipeline = make_pipeline(SimpleImputer(strategy="constant"), MaxAbsScaler(), xgboost())
    assert_exports(tmp_path, pipeline, named(matrix), labels, lambda rows: sparse.csr_matrix(rows.to_numpy()))


def test_stored_zeros_that_xgboost_tells_from_absent_entries_are_refused(tmp_path):
    matrix, labels = one_hot_rows()
    stored = sparse.csr_matrix(matrix)
    stored.data[::3] = 0
    with pytest.raises(batchcredal.ModelError, match="eliminate_zeros"):
        batchcredal.export_model(xgboost().fit(stored, labels), stored, tmp_path)


@pytest.mark.parametrize("method", ["hist", "exact", "approx"])
@pytest.mark.parametrize("fitted_on", [np.asarray, sparse.csr_matrix])
@pytest.mark.parametrize("steps", [[], [StandardScaler(with_mean=False)]], ids=["bare", "scaled"])
def test_the_splits_show_whether_xgboost_was_fitted_on_a_sparse_matrix(tmp_path, method, fitted_on, steps):
    matrix, labels = one_hot_rows()
    pipeline = make_pipeline(*steps, xgboost(tree_method=method)).fit(fitted_on(matrix), labels)
    batchcredal.export_model(pipeline, named(matrix[:SAMPLE]), tmp_path)
    assert_scores(tmp_path, named(matrix), pipeline.predict_proba(fitted_on(matrix)))


def test_missing_flags_in_dense_rows_are_not_taken_for_sparse_fitting(tmp_path):
    flags = np.random.default_rng(0).choice([0, 1, np.nan], (ROWS, 2))
    booster = xgboost().fit(flags, np.isnan(flags).any(axis=1))
    batchcredal.export_model(booster, flags, tmp_path)
    assert_scores(tmp_path, named(flags), booster.predict_proba(flags))
    # Without its NaNs, the sample could as well be that of a sparse matrix.
    complete = flags[~np.isnan(flags).any(axis=1)]
    with pytest.raises(batchcredal.UsageError, match="sparse=True or sparse=False"):
        batchcredal.export_model(booster, complete, tmp_path)
    batchcredal.export_model(booster, complete, tmp_path, sparse=False)
    assert_scores(tmp_path, named(flags), booster.predict_proba(flags))


def test_the_option_overrules_the_sample_and_spares_members_that_take_no_sparse_matrix(tmp_path):
    matrix, labels = one_hot_rows()
    booster = xgboost().fit(sparse.csr_matrix(matrix), labels)
    dense_only = HistGradientBoostingClassifier(max_iter=3).fit(matrix, labels)
    batchcredal.export_model([booster, dense_only], matrix, tmp_path, sparse=True)
    expected = (booster.predict_proba(sparse.csr_matrix(matrix)) + dense_only.predict_proba(matrix)) / 2
    assert_scores(tmp_path, named(matrix), expected)
    batchcredal.export_model(booster, sparse.csr_matrix(matrix), tmp_path, sparse=False)
    assert_scores(tmp_path, named(matrix), booster.predict_proba(matrix))


def export_by_command(folder, estimator, table, *options):
    joblib.dump(estimator, folder / "model.joblib")
    table.write_parquet(folder / "sample.parquet")
    return command(
        "export", folder / "model.joblib", "--sample", folder / "sample.parquet", "-o", folder / "model", *options
    )


@pytest.mark.parametrize(
    ("options", "kind"), [([], sparse.csr_matrix), (["--sparse"], sparse.csr_matrix), (["--dense"], np.asarray)]
)
def test_the_command_finds_sparse_fitting_or_is_told(tmp_path, options, kind):
    matrix, labels = one_hot_rows()
    booster = xgboost().fit(sparse.csr_matrix(matrix), labels)
    assert export_by_command(tmp_path, booster, named(matrix), *options).exit_code == 0
    assert_scores(tmp_path / "model", named(matrix), booster.predict_proba(kind(matrix)))


@pytest.mark.parametrize("container", ["pandas", "polars", "arrow"])
def test_the_command_asks_for_the_container_where_it_changes_the_answers(tmp_path, container):
    table, labels = narrow_numbers()
    pipeline = make_pipeline(StandardScaler(), xgboost()).fit(TABLES[container](table), labels)
    unsure = export_by_command(tmp_path, pipeline, table)
    assert (unsure.exit_code, "--container" in unsure.stderr, (tmp_path / "model").exists()) == (2, True, False)
    assert export_by_command(tmp_path, pipeline, table, "--container", container).exit_code == 0
    assert_scores(tmp_path / "model", table, pipeline.predict_proba(TABLES[container](table)))


def test_the_command_needs_no_container_for_a_model_that_was_fitted_on_polars_nulls(tmp_path):
    table, labels = plans()
    pipeline = filled_one_hot(SimpleImputer(strategy="constant")).fit(table, labels)
    assert export_by_command(tmp_path, pipeline, table).exit_code == 0
    assert_scores(tmp_path / "model", table, pipeline.predict_proba(table))


def test_integers_in_the_sample_serve_an_imputer_that_takes_only_floats(tmp_path):
    table, labels = epoch_seconds()
    floats = table.cast(pl.Float64).to_pandas()
    pipeline = make_pipeline(SimpleImputer(strategy="constant"), lightgbm()).fit(floats, labels)
    batchcredal.export_model(pipeline, table, tmp_path / "by function")
    assert export_by_command(tmp_path, pipeline, table).exit_code == 0
    for name in ("by function", "model"):
        assert_scores(tmp_path / name, table, pipeline.predict_proba(floats))

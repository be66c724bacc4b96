import polars as pl
import pytest
from polars.testing import assert_frame_equal
from projects import CLASSES, FEATURES

import batchcredal


@pytest.mark.slow
@pytest.mark.parametrize("convert", [lambda table: table, pl.DataFrame.to_arrow, pl.DataFrame.to_pandas])
def test_any_kind_of_table_gets_the_jobs_answers_with_no_database(project, convert):
    scorer = batchcredal.Scorer.from_job(project.job(runtime={"chunk_rows": 77}))
    results = scorer.score(convert(project.source), keep=["customer_id"])
    assert not (project.folder / "scores.duckdb").exists()
    assert (scorer.discard, scorer.classes) == (project.run().discard, CLASSES)
    assert_frame_equal(pl.DataFrame(results), project.predictions().drop("partition_id", "model_id"), check_exact=True)


@pytest.mark.slow
@pytest.mark.parametrize("include_reference", [True, False])
def test_vertices_equal_the_jobs(project, include_reference):
    credal = {"discard": 0.3, "include_reference": include_reference}
    project.run(source={"key": None}, credal=credal, runtime={"chunk_rows": 77})
    vertices = batchcredal.Scorer.from_job(project.folder / "job.toml").vertices(project.source)
    stored = project.table("SELECT * EXCLUDE (run_id, partition_id) FROM vertices ORDER BY row_number, vertex")
    assert_frame_equal(pl.DataFrame(vertices), stored, check_exact=True)


@pytest.mark.parametrize("label_type", [pl.String, pl.Categorical])
def test_a_scorer_needs_no_job_file(project, label_type):
    holdout = project.holdout.cast({"outcome": label_type})
    scorer = batchcredal.Scorer.from_model(project.folder / "model", holdout, "outcome", coverage=0.8, tune="u80")
    from_job = batchcredal.Scorer.from_job(project.job(conformal={"coverage": 0.8}, credal={"tune": "u80"}))
    assert scorer.score(project.source).equals(from_job.score(project.source))


def test_no_rows_and_no_calibration_keep_the_schema(project):
    scorer = batchcredal.Scorer.from_model(project.folder / "model", discard=0.4)
    assert scorer.score(project.source[:0]).schema == scorer.score(project.source).schema
    assert scorer.score(project.source)["conformal_set"].null_count == 300


@pytest.mark.parametrize(
    ("settings", "message"),
    [({}, "needs calibration rows"), ({"discrad": 0.4}, 'Did you mean "discard"'), ({"label": "outcome"}, "Give both")],
)
def test_mistakes_are_named(project, settings, message):
    with pytest.raises(batchcredal.UsageError, match=message):
        batchcredal.Scorer.from_model(project.folder / "model", **settings)


def test_an_array_is_not_a_table(project):
    with pytest.raises(batchcredal.UsageError, match="but got ndarray"):
        batchcredal.Scorer.from_model(project.folder / "model", discard=0).score(project.source.to_numpy())


def test_a_column_that_the_model_does_not_use_cannot_get_in_the_way(project):
    frame = project.source[:2].to_pandas().assign(notes=[1, "x"])
    assert batchcredal.Scorer.from_model(project.folder / "model", discard=0).score(frame).num_rows == 2


def test_a_fitted_estimator_gives_its_exports_answers_and_shows_the_jobs_thresholds(project):
    holdout = project.holdout[[*FEATURES, "outcome"]]
    scorer = batchcredal.Scorer.from_model(project.forest, holdout, "outcome")
    project.run()
    assert_frame_equal(pl.DataFrame(scorer.score(project.source)), project.predictions()[:, 3:], check_exact=True)
    stored = project.table("SELECT class, threshold, rows FROM calibration ORDER BY position")
    assert_frame_equal(pl.DataFrame(scorer.thresholds)[stored.columns], stored, check_dtypes=False)
    with pytest.raises(batchcredal.UsageError, match="Give calibration and label, or else sample"):
        batchcredal.Scorer.from_model(project.forest, discard=0)


@pytest.mark.slow
def test_a_scorer_measures_itself_as_the_job_does_and_not_on_its_calibration_rows(project):
    rows = pl.concat([project.source, project.holdout[:7]])
    rows = rows.with_columns(outcome=pl.when(pl.col("customer_id") % 9 > 0).then("outcome"))
    project.write_source(rows)
    labels = {"path": "customers.parquet", "label": "outcome"}
    project.run(labels=labels, conformal={"groups": ["region"]}, credal={"costs": {CLASSES[0]: {CLASSES[1]: 3}}})
    measured = pl.DataFrame(batchcredal.Scorer.from_job(project.folder / "job.toml").evaluate(rows, "outcome"))
    stored = project.table("FROM coverage")[measured.columns]
    assert_frame_equal(measured, stored, check_dtypes=False, check_row_order=False)
    assert project.sql("SELECT rows_in_calibration FROM evaluations") == [(7,)]

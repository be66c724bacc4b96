import numpy as np
import pandas as pd
import polars as pl
import pytest
from jobs_of_models import run_on
from projects import command
from sklearn.compose import make_column_transformer
from sklearn.linear_model import LogisticRegression
from sklearn.neural_network import MLPClassifier
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import OneHotEncoder, OrdinalEncoder

import batchcredal

pytestmark = pytest.mark.both_stores

REJECTS = "SELECT customer_id, column_name, value, reason FROM rejects ORDER BY 1"
ROWS = pl.DataFrame(
    [
        (" 1.5 ", "a", 1),
        (None, "a", 1),
        ("inf", "a", 1),
        ("abc", "z", 1),
        ("2", "A", 1),
        ("2", None, 1),
        ("2", "b", 3),
        ("-1e3", "b", 2),
    ],
    schema=["amount", "kind", "grade"],
    orient="row",
)
EXPECTED = [
    (1, "amount", None, "missing value"),
    (2, "amount", "inf", "infinite or too large"),
    (3, "amount", "abc", "not a number"),
    (4, "kind", "A", "unknown category"),
    (5, "kind", None, "missing value"),
    (6, "grade", "3", "unknown category"),
]


@pytest.fixture(
    params=[LogisticRegression(), MLPClassifier(3, solver="lbfgs", random_state=0)], ids=["linear", "network"]
)
def pipeline(request, tmp_path):
    frame = pd.DataFrame({"amount": [0.0, 1, 2, 3], "kind": list("abab"), "grade": [1, 1, 2, 2]})
    steps = make_column_transformer((OneHotEncoder(), ["kind"]), (OrdinalEncoder(), ["grade"]), remainder="passthrough")
    fitted = make_pipeline(steps, request.param).fit(frame, ["no", "yes", "yes", "no"])
    batchcredal.export_model(fitted, frame, tmp_path / "model")
    return fitted


@pytest.mark.slow
@pytest.mark.parametrize("chunk_rows", [1, 3, 100])
def test_each_bad_row_is_set_aside_alone_with_its_reason(tmp_path, pipeline, chunk_rows):
    project = run_on(tmp_path, ROWS, checks={"max_rejected": 0.75}, runtime={"chunk_rows": chunk_rows})
    assert project.sql(REJECTS) == EXPECTED
    assert project.sql("SELECT rows_read, rows_scored, rows_rejected FROM runs") == [(8, 2, 6)]
    good = pd.DataFrame({"amount": [1.5, -1000], "kind": ["a", "b"], "grade": [1, 2]})
    assert project.predictions()["customer_id"].to_list() == [0, 7]
    np.testing.assert_allclose(
        project.predictions()["probabilities"].to_list(), pipeline.predict_proba(good), atol=1e-6
    )


@pytest.mark.slow
def test_one_row_more_than_allowed_refuses_the_run_and_a_clean_one_clears_the_rejects(tmp_path, pipeline):
    project = run_on(tmp_path, ROWS, checks={"max_rejected": 0.75})
    result = command("run", project.job(calibration=None, credal={"discard": 0}, checks={"max_rejected": 0.74}))
    assert (result.exit_code, 'Column "amount" is NULL in row 2 (missing value)' in result.stderr) == (3, True)
    assert project.sql(REJECTS) == EXPECTED
    run_on(tmp_path, ROWS[:1])
    assert project.sql("SELECT (SELECT count(*) FROM rejects), (SELECT count(*) FROM reject_history)") == [(0, 6)]
    with pytest.raises(batchcredal.DataError, match="can score no row"):
        run_on(tmp_path, ROWS[1:3], checks={"max_rejected": 1})


def test_a_rejected_row_still_counts_towards_the_key(tmp_path, pipeline):
    with pytest.raises(batchcredal.DataError, match="not unique"):
        run_on(tmp_path, ROWS[:2], source={"key": ["grade"]}, checks={"max_rejected": 1})


def test_rejected_calibration_rows_take_their_labels_with_them(tmp_path, pipeline):
    rows = ROWS.with_columns(outcome=pl.Series(["no", *["yes"] * 6, "no"]))
    project = run_on(
        tmp_path, rows, calibration={"path": "customers.parquet", "label": "outcome"}, checks={"max_rejected": 1}
    )
    assert project.sql("SELECT class, rows FROM calibration ORDER BY 1") == [("no", 2), ("yes", 0)]


def test_the_scorer_refuses_bad_rows_or_gives_them_nulls(tmp_path, pipeline):
    strict = batchcredal.Scorer.from_model(tmp_path / "model", discard=0)
    with pytest.raises(batchcredal.DataError, match="in row 2"):
        strict.score(ROWS)
    assert pl.DataFrame(strict.rejects(ROWS)).rows() == [(row + 1, *rest) for row, *rest in EXPECTED]
    lenient = batchcredal.Scorer.from_model(tmp_path / "model", discard=0, max_rejected=1)
    first, last = strict.score(ROWS[[0, 7]])["probabilities"].to_pylist()
    assert lenient.score(ROWS)["probabilities"].to_pylist() == [first, *[None] * 6, last]
    assert set(lenient.vertices(ROWS)["row_number"].to_pylist()) == {1, 8}


def test_lists_of_the_wrong_shape_and_results_that_are_no_distribution(tmp_path):
    half = [0.5, 0.5]
    lists = [
        [half, half],
        None,
        [half],
        [[1.0], [0.0, 0.5, 0.5]],
        [half, [None, 1.0]],
        [half, [0.7, 0.7]],
        [[-1.0, 2.0], half],
        [half, [0.0, 1.0]],
    ]
    members = {"columns": ["p"], "per_column": 2, "classes": ["a", "b"]}
    project = run_on(tmp_path, pl.DataFrame({"p": lists}), model=None, members=members, checks={"max_rejected": 1})
    reasons = ["missing value", *["not 2 x 2 numbers"] * 2, "missing value", *["not a distribution"] * 2]
    assert [row[3] for row in project.sql(REJECTS)] == reasons
    assert project.sql(REJECTS)[4][1:3] == (None, "member 2: [0.7, 0.7]")
    assert project.sql("SELECT customer_id, probabilities FROM predictions") == [(0, half), (7, [0.25, 0.75])]

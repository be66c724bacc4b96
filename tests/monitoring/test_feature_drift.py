"""`feature_drift`, against figures from the whole columns."""

import numpy as np
import polars as pl
import pytest
from projects import Project
from scipy.stats import ks_2samp
from sklearn.compose import make_column_transformer
from sklearn.ensemble import RandomForestClassifier
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import OneHotEncoder

import batchcredal

DRIFT = "SELECT * EXCLUDE (run_id, partition_id) FROM feature_drift ORDER BY feature"


def draw(rows, seed):
    rng = np.random.default_rng(seed)
    amount = rng.lognormal(size=rows)
    return pl.DataFrame(
        {
            "customer_id": np.arange(rows) + 10**6 * seed,
            "amount": amount,
            "gain": np.where(rng.random(rows) < 0.9, 0, rng.integers(1, 9000, rows)),
            'the "plan"': rng.choice(["basic", "plus", "pro"], rows, p=[0.6, 0.3, 0.1]),
            "outcome": amount + rng.normal(size=rows) > 1,
        }
    )


@pytest.fixture(scope="module")
def template(tmp_path_factory):
    folder, features, training, holdout = (
        tmp_path_factory.mktemp("mixed"),
        ["amount", "gain", 'the "plan"'],
        draw(500, 1),
        draw(3000, 2),
    )
    encode = make_column_transformer((OneHotEncoder(handle_unknown="ignore"), features[2:]), remainder="passthrough")
    model = make_pipeline(encode, RandomForestClassifier(5, min_samples_leaf=20, random_state=0))
    batchcredal.export_model(model.fit(training[features], training["outcome"]), holdout[features], folder / "model")
    holdout.write_parquet(folder / "holdout.parquet")
    return Project(folder, model, features, holdout, draw(3000, 3))


def alerts_for(project, rows, **settings):
    project.write_source(rows)
    return {(own.column_name, own.method): own.message for own in project.run(**settings).alerts if own.column_name}


@pytest.mark.both_stores
def test_the_figures_are_those_of_the_columns(project):
    position = pl.int_range(pl.len())
    plan = pl.when(position < 300).then(pl.lit("gold")).when(position < 900).then(pl.lit("pro")).otherwise('the "plan"')
    rows = project.source.with_columns(pl.when(position % 5 > 0).then(pl.col("amount") * 1.5), plan.alias('the "plan"'))
    found = alerts_for(project, rows)
    amount, gain, plans = project.table(DRIFT).to_dicts()
    assert (amount["null_share"], amount["calibration_null_share"], amount["unseen_share"]) == (0.2, 0, None)
    assert amount["distance"] == pytest.approx(
        ks_2samp(rows["amount"].drop_nulls(), project.holdout["amount"]).statistic, abs=0.015
    )
    shares = [
        np.array([(own == name).mean() for name in ("basic", "plus", "pro")])
        for own in (rows[300:, 3], project.holdout[:, 3])
    ]
    assert [plans["unseen_share"], plans["distance"]] == pytest.approx([0.1, np.abs(shares[0] - shares[1]).sum() / 2])
    assert gain["distance"] < 0.03
    assert set(found) == {
        ("amount", "nulls"),
        ("amount", "distribution"),
        ('the "plan"', "unseen"),
        ('the "plan"', "distribution"),
    }
    assert (
        f'{shares[0][2]:.1%} of the values are "pro", against {shares[1][2]:.1%}' in found['the "plan"', "distribution"]
    )


@pytest.mark.slow
def test_a_mostly_zero_column_that_becomes_all_zero_alerts_unless_it_is_ignored(project):
    rows = project.source.with_columns(gain=0)
    (message,) = alerts_for(project, rows).values()
    assert message.startswith('In the column "gain", 0.0% of the values are above 0, against 10.')
    assert alerts_for(project, rows[1:], alerts={"ignore_features": ["Gain"]}) == {}
    assert alerts_for(project, rows[2:], alerts={"drift": False}) == {}


@pytest.mark.slow
def test_the_sample_stands_for_a_long_sorted_table_whatever_its_chunks_and_retries(project):
    rows = draw(100_000, 4).sort("amount").with_columns(pl.when(pl.int_range(pl.len()) < 90_000).then("gain"))
    assert set(alerts_for(project, rows)) == {("gain", "nulls")}
    whole = project.table(DRIFT)
    assert (whole["null_share"][1], whole["distance"].max()) == (
        pytest.approx(0.1, abs=0.003),
        pytest.approx(0, abs=0.03),
    )

    def stop(done, _total):
        if done > 40_000:
            raise KeyboardInterrupt

    runtime = {"chunk_rows": 7001, "checkpoint_every": 0}
    with pytest.raises(KeyboardInterrupt):
        project.run(force=True, progress=stop, runtime=runtime)
    project.run(force=True, runtime=runtime)
    assert project.sql("SELECT rows_resumed > 0 FROM runs WHERE is_current") == [(True,)]
    assert project.table(DRIFT).equals(whole)


@pytest.mark.slow
def test_a_list_column_is_described_by_the_element_that_moved(tmp_path):
    rng = np.random.default_rng(0)
    values = rng.normal(size=(3000, 3))
    forest = RandomForestClassifier(3, max_depth=2, random_state=0).fit(values[:500], values[:500, 0] > 0)
    batchcredal.export_model(forest, values[:500], tmp_path / "model", features="vector")
    values[2000:, 2] += 1
    table = pl.DataFrame({"customer_id": np.arange(3000), "vector": values, "outcome": values[:, 0] > 0})
    table[500:2000].write_parquet(tmp_path / "holdout.parquet")
    (message,) = alerts_for(Project(tmp_path, forest, [], None, None), table[2000:]).values()
    assert 'In the column "vector"' in message and " in element 3, against" in message

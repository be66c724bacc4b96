"""Rows that have the same vote are decided and stored once, and nobody can tell from the public tables."""

import duckdb
import numpy as np
import polars as pl
import pytest
from polars.testing import assert_frame_equal
from projects import FEATURES, LABELS, Project, answer, assert_matches_reference, command, customers
from sklearn.ensemble import RandomForestClassifier

import batchcredal
from batchcredal.model.directory import load_model
from batchcredal.scorer import votes
from batchcredal.scorer.inference import infer


@pytest.fixture(scope="module")
def template(tmp_path_factory):
    """So few trees have few votes."""
    forest = RandomForestClassifier(5, random_state=0)
    return Project.create(tmp_path_factory.mktemp("template"), customers(1400), FEATURES, (400, 300), forest)


@pytest.fixture
def sharing(monkeypatch):
    """Chunks of 300 rows then share their votes, and a last one of 100 does not."""
    monkeypatch.setattr(votes, "_TRIAL_ROWS", 200)
    return {"runtime": {"chunk_rows": 300}}


def test_two_rows_share_a_vote_exactly_if_their_members_answers_are_the_same_in_any_order(template, sharing):
    inference = infer(load_model(template.folder / "model"), template.source.to_arrow(), "the table")
    found = votes.shared_votes(inference)
    in_order = np.sort(inference.answers, axis=1)
    np.testing.assert_array_equal(np.sort(found.inference.answers, axis=1)[found.of_row], in_order)
    rows_a_vote = np.unique(in_order, axis=0, return_counts=True)[1]
    assert len(found.inference.accepted) == np.ceil(rows_a_vote / votes._MOST_ROWS_A_VOTE).sum() < 100


@pytest.mark.slow
@pytest.mark.both_stores
@pytest.mark.parametrize(
    "settings",
    [
        {},
        {"conformal": {"groups": ["region"]}, "credal": {"distance": "l1"}, "output": {"vertices": "imprecise"}},
        {"labels": LABELS, "source": {"segments": ["region"], "keep": ["age"]}},
        {"conformal": {"score": "aps"}, "source": {"key": None}},
    ],
    ids=["default", "groups", "labels and segments", "randomised"],
)
def test_every_table_is_the_same_as_when_each_row_is_decided_alone(project, sharing, monkeypatch, settings, store):
    is_faulty = pl.col("customer_id") % 50 == 0
    project.write_source(project.source.with_columns(age=pl.when(is_faulty).then(np.inf).otherwise("age")))
    settings = settings | sharing | {"checks": {"max_rejected": 0.1}}
    project.run(**settings)
    shared = project.contents()
    if store == "database":
        stored = project.sql("SELECT (SELECT count(*) FROM _results) - count(*), count(*) FROM _scored")
        assert stored == [(0, 686) if "aps" in str(settings) else (588, 98)]
    monkeypatch.setattr(votes, "_MOST_DISTINCT", 0)
    project.run(force=True, **settings)
    assert project.contents() == shared


@pytest.mark.slow
def test_shared_votes_equal_the_reference_and_the_scorers(project, sharing):
    assert_matches_reference(project, project.run(**sharing).discard)
    scored = pl.DataFrame(batchcredal.Scorer.from_job(project.folder / "job.toml").score(project.source))
    assert_frame_equal(scored, project.predictions()[scored.columns], check_exact=True)


@pytest.mark.slow
def test_a_repeated_key_is_found_between_a_chunk_that_shares_votes_and_one_that_does_not(project, sharing):
    project.write_source(pl.concat([project.source[:699], project.source[:1]]))
    with pytest.raises(batchcredal.DataError, match="not unique"):
        project.run(**sharing)


@pytest.mark.slow
def test_votes_follow_their_rows_through_new_columns_late_labels_and_pruning(project, sharing):
    project.write_source(project.source.cast({"customer_id": pl.Int32}))
    project.run("2020-01-01", **sharing)
    project.write_source(project.source.cast({"customer_id": pl.Int64}))
    project.run("2999-01-02", source={"keep": ["region"]}, **sharing)
    counts = "SELECT count(*), count(region), count(prediction) FROM predictions GROUP BY partition_id ORDER BY 2"
    assert project.sql(counts) == [(700, 0, 700), (700, 700, 700)]
    job = project.job(source={"keep": ["region"]}, labels=LABELS | {"timeless": True})
    assert [night.rows_labelled for night in batchcredal.evaluate_job(job)] == [700, 700]
    key = project.source["customer_id"][0]
    assert answer("explain", job, "--key", key)["prediction"] == project.predictions()["prediction"][0]
    assert command("prune", job, "--vertices-older-than", "1d").exit_code == 0
    assert project.sql("SELECT DISTINCT partition_id FROM vertices") == [("2999-01-02",)]
    assert command("prune", job, "--partition", "2020-01-01").exit_code == 0
    assert project.sql("SELECT DISTINCT run_id FROM _votes") == [(2,)]


@pytest.mark.slow
def test_keys_and_kept_columns_of_every_kind_come_back_from_their_votes_unchanged(project, sharing):
    kept = {
        "amount": "(customer_id / 7)::DECIMAL(20, 4)",
        "seen": "make_timestamp_ns(customer_id)",
        "tags": "if(customer_id % 3 = 0, NULL, [region, NULL])",
        "detail": "{'a': customer_id, 'b': [1]}",
        "wait": "to_days(customer_id::INTEGER)",
        "plan": "'a'::ENUM('a', 'b')",
    }
    columns = ", ".join(f"{value} AS {name}" for name, value in kept.items())
    create = f"CREATE TABLE t AS SELECT *, md5(customer_id::TEXT)::UUID AS id, {columns} FROM 'customers.parquet'"
    project.execute(create, "source.duckdb")
    project.run(
        source={"path": None, "database": "source.duckdb", "table": "t", "key": ["id"], "keep": list(kept)}, **sharing
    )
    texts = ", ".join(f"{name}::TEXT" for name in ["id", *kept])
    with duckdb.connect(project.folder / "source.duckdb", read_only=True) as source:
        assert (
            project.sql(f"SELECT {texts} FROM predictions ORDER BY 1")
            == source.sql(f"SELECT {texts} FROM t ORDER BY 1").fetchall()
        )
    assert project.sql("SELECT sum(len(id)) FROM _votes") == [(600,)]

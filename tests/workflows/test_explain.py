import re

import numpy as np
import polars as pl
import pytest
from projects import CLASSES, answer, command

from batchcredal.workflows.explain import explain_row

COSTS = {"leaves": {"stays": 4}}


@pytest.mark.slow
@pytest.mark.parametrize("costs", [{}, COSTS], ids=["0/1", "costs"])
@pytest.mark.parametrize("rule", ["maximality", "e_admissibility", "interval_dominance"])
def test_every_reason_is_true_of_the_vertices_that_are_shown(project, rule, costs):
    project.run(credal={"rule": rule, "discard": 0.3, "costs": costs})
    loss = 1 - np.eye(4)
    loss[0, 2] = 4 if costs else 1
    torn = project.sql("SELECT customer_id FROM predictions ORDER BY len(credal_set) BETWEEN 2 AND 3 DESC, 1 LIMIT 12")
    verdicts = set()
    for (key,) in torn:
        found = explain_row(project.folder / "job.toml", [str(key)], None)
        expected_costs = (np.array([vertex["probabilities"] for vertex in found.vertices]) @ loss).round(6)
        assert sum(vertex["members"] for vertex in found.vertices) >= 14
        for own, cost in zip(found.classes, expected_costs.T, strict=True):
            reason, rival = own.credal_reason, own.credal_reason.split()[0]
            assert own.in_credal_set == (rival not in CLASSES and not reason.startswith("no mixture"))
            if vertex := re.search(r"better at vertex (\d+)", reason):
                assert cost[int(vertex[1])] == expected_costs[int(vertex[1])].min()
            elif "at its worst" in reason and rival in CLASSES:
                assert expected_costs[:, CLASSES.index(rival)].max() <= cost.min()
            elif rival in CLASSES:
                assert (expected_costs[:, CLASSES.index(rival)] <= cost).all()
            assert own.in_conformal_set == ("below" not in own.conformal_reason)
            assert ("reaches its threshold of" in own.conformal_reason) == (own.probability >= own.threshold)
            verdicts.add(own.in_credal_set)
    assert verdicts == {True, False}


@pytest.mark.both_stores
def test_a_row_is_explained_from_the_latest_partition_unless_another_is_named(project):
    job = project.job(source={"key": ["region", "customer_id"]}, checks={"max_rejected": 0.5})
    command("run", job, "--partition", "2027-01-01")
    project.write_source(project.source.with_columns(project.source["age"].clone().scatter(0, float("inf"))))
    command("run", job, "--partition", "2027-01-02")
    key = ["--key", "CUSTOMER_ID=801", "--key", "region=west"]
    assert 'was rejected. Column "age" is inf' in command("explain", job, *key).stdout
    found = answer("explain", job, "--key", "west", "--key", "801", "--partition", "2027-01-01")
    stored = "SELECT prediction, credal_set, conformal_set FROM predictions WHERE customer_id = 801"
    assert [(found["prediction"], found["credal_set"], found["conformal_set"])] == project.sql(stored)
    text = command("explain", job, *key, "--partition", "2027-01-01").stdout
    assert f"{found['prediction']} is in: no class is better at vertex 0" in text and "coarse" in text


@pytest.mark.parametrize(
    ("keys", "message"),
    [(["7"], "No row has"), (["801.4"], "No row has"), (["x' OR 1=1"], "No row"), (["1", "2"], "one --key")],
)
def test_a_key_that_names_no_row_is_an_error(project, keys, message):
    project.run()
    result = command("explain", project.job(), *(f"--key={key}" for key in keys))
    assert (result.exit_code, message in result.stderr) == (2, True)


def test_what_is_not_stored_is_said_to_be_missing(project):
    settings = {
        "source": {"key": None},
        "calibration": None,
        "credal": {"discard": 0.2},
        "output": {"vertices": "none"},
    }
    project.run(**settings)
    text = command("explain", project.job(**settings), "--key", "1").stdout
    assert "row_number = 1" in text and "were not stored" in text and "no calibration" in text


def test_an_empty_set_and_a_class_without_a_threshold_are_explained(project):
    project.run(conformal={"coverage": 0.4})
    ((key,),) = project.sql("SELECT min(customer_id) FROM predictions WHERE conformal_was_empty")
    assert "and this is the most probable" in command("explain", project.job(), "--key", key).stdout
    project.holdout.filter(pl.col("outcome") != "pauses").write_parquet(project.folder / "holdout.parquet")
    project.run()
    assert "pauses is in: it is in every set, since it has 0" in command("explain", project.job(), "--key", key).stdout

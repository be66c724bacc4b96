"""`automate` from the job file to the tables, the commands and the other interfaces."""

import hashlib

import duckdb
import numpy as np
import polars as pl
import pytest
import reference
from projects import CLASSES, LABELS, Project, answer, command
from scipy.stats import binomtest
from sklearn.ensemble import RandomForestClassifier

import batchcredal

# The usual project is small and noisy, so only a generous limit automates anything.
LOOSE = {"max_error": 0.35, "class_max_error": {"stays": 0.45}, "confidence": 0.8}


def literal_automation(project, empty):
    """Each class's threshold, and whether each row of the source is automated, from the literal reference."""
    calibration = project.members(project.holdout)
    labels = project.positions(project.holdout["outcome"])
    means = [reference.mean(members) for members in calibration]
    thresholds = starting = reference.label_thresholds(means, labels, 0.8, True)
    if empty == "accretive":
        thresholds = reference.accretive_thresholds(means, starting)

    def candidate(members):
        mean, prediction = reference.mean(members), reference.Credal(members, 0.5).prediction
        is_one = reference.is_candidate(mean, thresholds, starting, prediction)
        return prediction if is_one else None, reference.on_grid(mean[prediction])

    found = [(*candidate(members), label) for members, label in zip(calibration, labels, strict=True)]
    cutoffs = []
    for position, name in enumerate(CLASSES):
        own = [(value, label != position) for predicted, value, label in found if predicted == position]
        limit = LOOSE["class_max_error"].get(name, LOOSE["max_error"])
        cutoffs.append(reference.automation_threshold(*zip(*own, strict=True), limit, LOOSE["confidence"]))
    scored = map(candidate, project.members(project.source))
    return cutoffs, [k is not None and cutoffs[k] is not None and value >= cutoffs[k] for k, value in scored]


@pytest.mark.both_stores
@pytest.mark.parametrize("empty", ["top", pytest.param("accretive", marks=pytest.mark.slow)])
def test_rows_are_automated_as_the_literal_reference_says(project, empty):
    settings = {"automation": LOOSE, "credal": {"discard": 0.5}, "conformal": {"coverage": 0.8, "empty": empty}}
    result = project.run(runtime={"chunk_rows": 70}, **settings)
    cutoffs, expected = literal_automation(project, empty)
    stored = project.table("FROM automation ORDER BY position")
    assert [None if value is None else round(value * 1e7) for value in stored["threshold"]] == cutoffs
    assert stored["max_error"].to_list() == [0.35, 0.35, 0.45, 0.35]
    assert project.predictions()["automate"].to_list() == expected
    assert 0 < sum(expected) == result.rows_automated == project.sql("SELECT rows_automated FROM partitions")[0][0]
    project.run("again", **settings)  # This run reads its calibration from the store.
    assert project.predictions().filter(partition_id="again")["automate"].to_list() == expected


def test_every_interface_automates_the_same_rows_and_never_a_rejected_one(project):
    rows = project.source.with_columns(pl.col("age").fill_null(float("inf")))
    project.write_source(rows)
    project.run(automation=LOOSE, checks={"max_rejected": 0.2})
    automated = project.predictions().filter("automate")["customer_id"]
    expected = rows["customer_id"].is_in(automated.implode()).to_list()
    by_settings = batchcredal.Scorer.from_model(
        project.folder / "model", project.holdout, "outcome", max_rejected=0.2, **LOOSE
    )
    for scorer in (batchcredal.Scorer.from_job(project.folder / "job.toml"), by_settings):
        results = scorer.score(rows)
        assert (results["automate"].to_pylist(), results["prediction"].null_count > 0) == (expected, True)
    assert (
        by_settings.automation["rows"].to_pylist()
        == project.table("FROM automation ORDER BY position")["rows"].to_list()
    )
    with duckdb.connect() as connection:
        batchcredal.register_scorer(connection, project.folder / "job.toml")
        assert connection.sql("SELECT list(score(rows).automate ORDER BY customer_id) FROM rows").fetchall() == [
            (expected,)
        ]


def test_nothing_is_automated_without_calibration_or_with_a_limit_of_zero(project):
    project.run("a", calibration=None, credal={"discard": 0.5})
    project.run("b", automation={"max_error": 0})
    assert project.sql("SELECT DISTINCT automate FROM predictions") == [(False,)]
    assert project.sql("SELECT DISTINCT reason FROM automation") == [("turned off",)]
    assert project.sql("SELECT count(*) FROM review_queue") == [(2 * len(project.source),)]
    with pytest.raises(batchcredal.UsageError, match=r"Add a \[calibration\] section"):
        project.run(calibration=None, credal={"discard": 0.5}, automation=LOOSE)
    with pytest.raises(batchcredal.UsageError, match=r'class_max_error names "stay".*Did you mean "stays"'):
        project.run(automation={"class_max_error": {"stay": 0.1}})


@pytest.mark.slow
@pytest.mark.both_stores
def test_a_class_that_is_wrong_too_often_alerts_and_turns_the_verdict_red(project):
    job = project.job(labels=LABELS, automation=LOOSE, alerts={"coverage": False}, conformal={"coverage": 0.7})
    assert command("run", job).exit_code == 0
    automated = project.predictions().filter("automate").join(project.source["customer_id", "outcome"], "customer_id")
    for row in project.table("FROM automation_outcomes WHERE rows > 0").to_dicts():
        wrong = automated.filter(prediction=row["class"])["outcome"] != row["class"]
        interval = binomtest(wrong.sum(), len(wrong)).proportion_ci(method="wilson")
        assert (row["rows"], row["labelled"], row["errors"]) == (len(wrong), len(wrong), wrong.sum())
        assert [row["error"], row["error_low"], row["error_high"]] == pytest.approx([wrong.mean(), *interval])

    mistaken = project.source.with_columns(pl.col("outcome").replace("stays", "leaves"))
    mistaken.write_parquet(project.folder / "outcomes.parquet")
    result = command("evaluate", job)
    assert (
        result.exit_code,
        'automated as "stays" are wrong, where the job promises at most 45.0%' in result.stderr,
    ) == (4, True)
    assert project.sql("SELECT kind, class, observed, expected FROM alerts") == [("automation", "stays", 1, 0.45)]
    verdict = answer("report", job)["verdict"]
    assert (verdict["tone"], verdict["headline"]) == ("bad", "Automated rows are wrong more often than promised")
    assert (
        command("evaluate", project.job(labels=LABELS, alerts={"coverage": False, "automation": False})).exit_code == 0
    )
    assert project.sql("FROM alerts") == []


@pytest.mark.both_stores
def test_the_audit_sample_is_picked_by_a_hash_of_the_partition_and_the_key(project):
    for day in "ab":
        project.run(day, automation=LOOSE | {"audit": 0.3})
    automated = project.sql("SELECT partition_id, customer_id FROM predictions WHERE automate ORDER BY ALL")
    expected = [
        row
        for row in automated
        if int(hashlib.md5(b"%b|%d" % (row[0].encode(), row[1])).hexdigest()[:8], 16) < 0.3 * 2**32
    ]
    assert project.sql("SELECT partition_id, customer_id FROM audit_sample ORDER BY ALL") == expected != []
    assert project.run("a", automation=LOOSE | {"audit": 1}).rows_automated == len(automated) // 2
    assert project.sql("SELECT count(*) FROM audit_sample WHERE partition_id = 'a'") == [(len(automated) // 2,)]


def test_the_audit_sample_does_not_depend_on_the_readers_time_zone(project):
    times = pl.from_epoch(pl.col("customer_id") * 3600).dt.replace_time_zone("UTC")
    project.write_source(project.source.with_columns(customer_id=times))
    project.run(automation=LOOSE | {"audit": 0.5})
    query = "SET TimeZone = '{}'; SELECT epoch(customer_id) FROM audit_sample ORDER BY 1"
    assert project.sql(query.format("UTC")) == project.sql(query.format("Asia/Tokyo")) != []


@pytest.mark.slow
@pytest.mark.parametrize(
    ("classes", "names"),
    [(CLASSES, [" leaves", "stays"]), ([1, 2, 3, 4], ["1.0", "3"]), ([1.0, 2.0, 3.0, 4.0], ["1", "3"])],
)
def test_the_queue_has_every_other_row_by_its_expected_cost(project, classes, names):
    relabelled = project.holdout.with_columns(pl.col("outcome").replace_strict(CLASSES, classes))
    relabelled.write_parquet(project.folder / "holdout.parquet")
    project.replace_model(relabelled["outcome"])
    given = {names[0]: {names[1]: 7.5, names[0]: 0.25}, names[1]: {names[0]: 0.0}}
    project.run("costly", automation={"max_error": 0.35}, credal={"costs": given})
    project.run("plain", automation={"max_error": 0.35})
    costs = {"plain": 1 - np.eye(4), "costly": 1 - np.eye(4)}
    costs["costly"][[0, 0, 2], [2, 0, 0]] = 7.5, 0.25, 0
    expected = {
        (row["partition_id"], row["customer_id"]): row["probabilities"]
        @ costs[row["partition_id"]][:, classes.index(row["prediction"])]
        for row in project.predictions().filter(automate=False).to_dicts()
    }
    queue = project.sql("SELECT (partition_id, customer_id), expected_cost FROM review_queue")
    assert dict(queue) == pytest.approx(expected, abs=1e-5)
    assert [cost for _, cost in queue] == sorted((cost for _, cost in queue), reverse=True)
    assert 0 < len(queue) < 2 * len(project.source)


def test_explain_names_the_condition_that_decides_a_row(project):
    project.run(automation=LOOSE | {"class_max_error": {"stays": 0.01}}, conformal={"coverage": 0.7})
    single = "len(conformal_set) = 1 AND NOT conformal_was_empty"
    cases = {
        "automate": "which reaches",
        "len(conformal_set) = 2": "its conformal set has 2 classes",
        "conformal_was_empty": "no class reached its conformal threshold",
        f"{single} AND conformal_set <> [prediction]": "its conformal set is not its prediction",
        f"{single} AND conformal_set = ['stays'] AND prediction = 'stays'": "stays is never automated: too",
    }
    for condition, words in cases.items():
        ((key,),) = project.sql(f"SELECT min(customer_id) FROM predictions WHERE {condition}")
        found = answer("explain", project.folder / "job.toml", "--key", key)
        assert (found["automate"], words in found["automation_reason"]) == (condition == "automate", True)
    assert "Automate:       no, since stays" in command("explain", project.folder / "job.toml", "--key", key).stdout


def test_calibrate_shows_what_each_error_rate_would_automate(project):
    found = answer("calibrate", project.job(automation={"confidence": 0.5}), "--no-compare")
    assert {row["max_error"] for row in found["automation_by_error"]} == {0.01, 0.02, 0.05, 0.1, 0.2}
    project.write_source(project.holdout)
    project.run(automation={"max_error": 0.2, "confidence": 0.5})
    shares = project.table("FROM automation_outcomes ORDER BY class")["share"].to_list()
    assert [row["share"] for row in found["automation_by_error"] if row["max_error"] == 0.2] == shares != [0] * 4
    printed = command("calibrate", project.job(), "--no-compare").stdout
    assert '"leaves" is never automated: too' in printed and "(all)" in printed


def rare_fraud(folder, signal, forest):
    rng = np.random.default_rng(0)
    is_fraud = rng.random(9000) < 0.03
    table = pl.DataFrame(rng.normal(size=(9000, 2)) + signal * is_fraud[:, None], schema=["x", "y"])
    table = table.with_columns(customer_id=np.arange(9000), outcome=np.where(is_fraud, "fraud", "ok"))
    return Project.create(folder, table, ["x", "y"], (3000, 3000), forest)


@pytest.mark.slow
@pytest.mark.parametrize(
    ("signal", "leaf", "coverage", "words"),
    [
        (1, 1, 0.9, 'with a threshold of 0: "fraud". The model gives'),
        (0, 500, 0.97, "The model hardly tells these classes from the rest"),
        (1, 500, 0.999, 'for want of calibration rows: "fraud" (has'),
    ],
)
def test_a_class_in_nearly_every_set_is_told_with_its_cause(tmp_path, signal, leaf, coverage, words):
    project = rare_fraud(tmp_path, signal, RandomForestClassifier(10, min_samples_leaf=leaf, random_state=0))
    job = project.job(conformal={"coverage": coverage})
    assert words in command("run", job).stderr
    assert project.sql("SELECT avg(list_contains(conformal_set, 'fraud')::INT) > 0.85 FROM predictions") == [(True,)]
    assert any(words in finding["text"] for finding in answer("report", job)["verdict"]["findings"])


def test_a_rare_class_is_neither_automated_wrongly_nor_waved_through(tmp_path):
    project = rare_fraud(tmp_path, 1.5, RandomForestClassifier(30, min_samples_leaf=20, random_state=0))
    result = command("run", project.job(credal={"costs": {"fraud": {"ok": 50}}}))
    assert 'Never automated: "fraud" (too' in result.stderr and "every conformal set" not in result.stderr
    rows = project.predictions().join(project.source["customer_id", "outcome"], "customer_id")
    assert (rows.filter(pl.col("conformal_set") == ["fraud"])["outcome"] == "ok").mean() > 0.5
    assert set(rows.filter("automate")["prediction"]) == {"ok"}
    assert rows.filter(outcome="fraud")["automate"].mean() < 0.15 < 0.6 < rows["automate"].mean()

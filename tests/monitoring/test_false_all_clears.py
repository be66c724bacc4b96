"""Nights on which all is not well. Each must show in the alerts, the exit code and the report's verdict."""

import drifting
import numpy as np
import polars as pl
import pytest
from projects import NIGHTS, Project, answer, command
from reports import NIGHTLY_LABELS, write_report
from sklearn.ensemble import RandomForestClassifier

import batchcredal

KINDS = ["common", "usual", "rare"]
ALERTS = "SELECT partition_id, kind, class, continues FROM alerts ORDER BY ALL"


def draw(rows, seed):
    rng = np.random.default_rng(seed)
    kinds = rng.choice(3, rows, p=[0.55, 0.4, 0.05])
    return pl.DataFrame(
        {
            "customer_id": np.arange(rows) + 10**6 * seed,
            "x": rng.normal(2.2 * (kinds == 1)),
            "y": rng.normal(3.0 * (kinds == 2)),
            "noise": rng.normal(size=rows),
            "region": rng.choice(["north", "south"], rows),
            "outcome": np.array(KINDS)[kinds],
        }
    )


@pytest.fixture(scope="module")
def template(tmp_path_factory):
    forest = RandomForestClassifier(15, min_samples_leaf=3, max_features=None, random_state=0)
    return Project.create(tmp_path_factory.mktemp("three"), draw(8000, 0), ["x", "y", "noise"], (2000, 6000), forest)


def night(project, number, rows, labels=None, **changes):
    """Runs one night with the given labels, if any, and returns the command's result."""
    day = drifting.day(number)
    project.write_night(day, rows.drop("outcome"))
    if labels is not None:
        project.write_night(day, labels["customer_id", "outcome"], "outcomes")
    job = project.job(**{"source": NIGHTS, "labels": NIGHTLY_LABELS, "credal": {"discard": 0.5}} | changes)
    return command("run", job, "--partition", day)


def verdict(project):
    found = answer("report", project.folder / "job.toml")["verdict"]
    return found["tone"], found["headline"], " ".join(finding["text"] for finding in found["findings"])


def relabelled(rows, name, among):
    return rows.with_columns(outcome=pl.when(among).then(pl.lit(name)).otherwise("outcome"))


@pytest.mark.slow
def test_a_good_night_is_green(project):
    rows = draw(3000, 1)
    assert night(project, 1, rows, rows).exit_code == 0
    assert verdict(project)[0] == "good"


@pytest.mark.slow
@pytest.mark.both_stores
def test_a_class_that_falls_short_by_a_few_rows_a_night_alerts_once_by_name_and_recovers(project):
    def run(number, strays):
        rows = draw(80, number)
        labels = relabelled(rows, "rare", pl.int_range(pl.len()) < strays)
        return night(project, number, rows, labels, automation={"max_error": 0.2})

    results = [run(number, 3) for number in range(1, 9)]
    (alerted,) = [result for result in results if result.exit_code]
    assert (alerted.exit_code, 'of the class "rare" in ' in alerted.stderr) == (4, True)
    first, *later = project.sql(ALERTS)
    assert first[1:] == ("coverage", "rare", None) and {own[1:] for own in later} == {("coverage", "rare", first[0])}
    assert verdict(project)[:2] == ("bad", 'The promise is not being kept for "rare"')
    assert [run(number, 0).exit_code for number in range(9, 17)] == [0] * 8
    assert verdict(project)[0] != "bad"


@pytest.mark.slow
def test_a_standing_shortfall_that_no_single_night_shows_alerts_once(project):
    exits = []
    for number in range(1, 15):
        rows = draw(100, number)
        swapped = pl.col("outcome").replace({"common": "usual", "usual": "common"})
        labels = rows.with_columns(outcome=pl.when(pl.int_range(pl.len()) < 9).then(swapped).otherwise("outcome"))
        settings = {"conformal": {"per_class": False}, "automation": {"max_error": 0}}
        exits.append(night(project, number, rows, labels, **settings).exit_code)
    assert (exits[0], sorted(exits)) == (0, [0] * 13 + [4])
    assert project.sql("SELECT partitions > 1 FROM alerts WHERE continues IS NULL") == [(True,)]
    assert verdict(project)[:2] == ("bad", "The promise is not being kept")


@pytest.mark.slow
def test_corrected_labels_of_earlier_nights_withdraw_the_alerts_that_pooled_them(project):
    nights = [draw(80, number) for number in range(1, 7)]
    for number, rows in enumerate(nights, 1):
        labels = relabelled(rows, "rare", pl.int_range(pl.len()) < 3)
        night(project, number, rows, labels, automation={"max_error": 0.2})
    assert project.sql(ALERTS)[-1][:3] == ("2027-01-06", "coverage", "rare")
    for number, rows in enumerate(nights[:-1], 1):
        project.write_night(f"2027-01-0{number}", rows["customer_id", "outcome"], "outcomes")
    assert len(batchcredal.evaluate_job(project.folder / "job.toml")) == 5
    assert project.sql(ALERTS) == []


@pytest.mark.slow
@pytest.mark.both_stores
def test_labels_of_an_unknown_class_are_misses_and_alert(project):
    rows = draw(1000, 1)
    labels = relabelled(rows, "brand new", pl.int_range(pl.len()) < 90)
    result = night(project, 1, rows, labels)
    assert (
        result.exit_code,
        '90 of 1,000 labels name no class of the model, and count as misses: "brand new"' in result.stderr,
    ) == (4, True)
    held = (
        project.predictions()
        .join(labels, "customer_id")
        .select(pl.col("conformal_set").list.contains(pl.col("outcome")))
    )
    overall = (
        "SELECT labelled, coverage FROM coverage WHERE method = 'conformal' AND class IS NULL AND slice_column IS NULL"
    )
    assert project.sql(overall) == [(1000, pytest.approx(held.to_series().mean()))]
    tone, _, text = verdict(project)
    assert (tone, '"brand new"' in text) == ("bad", True)


@pytest.mark.slow
def test_a_misspelt_file_of_labels_is_told_as_such(project):
    rows = draw(300, 1)
    assert night(project, 1, rows, rows.with_columns(pl.col("outcome").str.to_uppercase())).exit_code == 4
    tone, headline, text = verdict(project)
    assert (tone, headline.startswith("Most labels name no class of the model"), '"RARE"' in text) == (
        "bad",
        True,
        True,
    )


@pytest.mark.slow
@pytest.mark.both_stores
def test_labels_of_reviewed_rows_leave_coverage_unknown_until_the_audit_sample_has_some(project):
    rows = draw(20_000, 1)
    night(project, 1, rows, automation={"audit": 0.1})
    job = project.folder / "job.toml"
    overall = "FROM coverage WHERE method = 'conformal' AND slice_column IS NULL ORDER BY class NULLS FIRST"

    def label(view):
        project.write_night("2027-01-01", rows.join(project.table(view), "customer_id", how="semi"), "outcomes")
        return command("evaluate", job)

    result = label("FROM review_queue")
    assert (result.exit_code, "is unknown" in result.stderr, "audit_sample" in result.stderr) == (0, True, True)
    assert project.table(overall)["coverage"].to_list() == [None] * 4
    assert verdict(project)[:2] == ("watch", "Coverage is unknown")
    assert "audit_sample" in write_report(project).read_text(encoding="utf-8")

    assert label("SELECT customer_id FROM review_queue UNION SELECT customer_id FROM audit_sample").exit_code == 0
    scored = project.predictions().join(rows, "customer_id")
    scored = scored.with_columns(held=pl.col("conformal_set").list.contains(pl.col("outcome")))
    seen = scored.join(project.table("FROM audit_sample"), "customer_id", how="semi").vstack(
        scored.filter(automate=False)
    )
    seen = seen.with_columns(
        weight=pl.when("automate").then(scored["automate"].sum() / pl.col("automate").sum()).otherwise(1)
    )
    for row in project.table(overall).to_dicts():
        among = pl.lit(True) if row["class"] is None else pl.col("outcome") == row["class"]
        own = seen.filter(among)
        assert row["coverage"] == pytest.approx(np.average(own["held"], weights=own["weight"]), abs=1e-5)
        assert row["coverage_low"] < scored.filter(among)["held"].mean() < row["coverage_high"]
        assert row["effective_rows"] < row["labelled"] == len(own)
    assert verdict(project)[0] == "good"


@pytest.mark.slow
@pytest.mark.both_stores
def test_a_feature_that_the_model_hardly_uses_is_named_when_it_becomes_null(project):
    empty = pl.lit(None, pl.Float64)
    result = night(project, 1, draw(500, 1).with_columns(noise=empty))
    message = 'In the column "noise", 100.0% of the rows are NULL, against 0.0% in calibration.'
    assert (result.exit_code, message in result.stderr) == (4, True)
    assert project.sql("SELECT kind, method, column_name FROM alerts") == [("feature_drift", "nulls", "noise")]
    tone, _, text = verdict(project)
    assert (tone, f"2027-01-01: {message}" in text) == ("watch", True)


@pytest.mark.slow
def test_a_change_is_reported_when_it_begins_when_it_worsens_and_when_it_comes_back(project):
    def exit_code(number, share):
        rows = draw(1000, number).with_columns(pl.when(pl.int_range(pl.len()) >= 1000 * share).then("noise"))
        return night(project, number, rows).exit_code

    assert [exit_code(number, share) for number, share in enumerate([0.1, 0, 0.1, 0.12, 0.6, 0.6], 1)] == [
        4,
        0,
        4,
        0,
        4,
        0,
    ]
    assert [own[3] for own in project.sql(ALERTS)] == [None, None, "2027-01-03", None, "2027-01-05"]


@pytest.mark.slow
def test_an_alerted_night_keeps_the_verdict_amber_until_its_labels_come(project):
    good, odd, later = (draw(3000, seed) for seed in (1, 2, 3))
    night(project, 1, good, good)
    assert night(project, 2, odd.with_columns(pl.col("noise") + 0.5)).exit_code == 4
    night(project, 3, later, later)
    tone, headline, text = verdict(project)
    assert (
        tone,
        headline.endswith("an alerted partition still awaits labels"),
        '2027-01-02: In the column "noise"' in text,
    ) == ("watch", True, True)
    project.write_night("2027-01-02", odd["customer_id", "outcome"], "outcomes")
    assert command("evaluate", project.folder / "job.toml").exit_code == 0
    assert verdict(project)[0] == "good"


@pytest.mark.slow
def test_training_rows_are_told_in_the_verdict_and_do_not_hide_a_change(project):
    history = draw(8000, 0)
    assert night(project, 1, history, history).exit_code == 0
    tone, headline, text = verdict(project)
    assert (tone, "training rows" in headline, "trained on" in text) == ("watch", True, True)
    result = night(project, 2, history.vstack(draw(6000, 1).filter(outcome="rare")))
    assert (result.exit_code, 'are predicted to be "rare"' in result.stderr) == (4, True)


@pytest.mark.slow
def test_training_rows_without_any_calibration_row_are_known_by_their_lack_of_errors(tmp_path):
    rows = draw(3000, 0)
    project = Project.create(tmp_path, rows, ["x", "y"], (1000, 2000), RandomForestClassifier(15, random_state=0))
    assert night(project, 1, rows[:1000], rows[:1000]).exit_code == 0
    assert project.sql("SELECT looks_trained_on, rows_in_calibration FROM evaluations") == [(True, 0)]
    assert verdict(project)[:2] == (
        "watch",
        "The promise cannot be checked on these rows, and the source seems to hold training rows",
    )


@pytest.mark.slow
def test_many_rejected_rows_show_in_the_verdict(project):
    rows = draw(3000, 1).with_columns(noise=pl.when(pl.int_range(pl.len()) < 1200).then(np.inf).otherwise("noise"))
    assert (night(project, 1, rows, rows, checks={"max_rejected": 0.5}).exit_code, project.sql(ALERTS)) == (0, [])
    tone, headline, _ = verdict(project)
    assert (tone, headline.endswith("but 40.0% of the latest rows were rejected")) == ("watch", True)


@pytest.mark.slow
@pytest.mark.parametrize("family", ["automation", "coverage", "drift", "volume"])
def test_a_family_of_checks_that_is_off_shows_in_the_verdict(project, family):
    rows = draw(3000, 1)
    assert (night(project, 1, rows, rows, alerts={family: False}).exit_code, project.sql(ALERTS)) == (0, [])
    tone, headline, _ = verdict(project)
    assert (tone, headline.endswith(f"{family} alerts are turned off")) == ("neutral", True)


@pytest.mark.slow
def test_the_first_screen_keeps_the_latest_night_apart_and_segments_name_their_own_nights(project):
    first = draw(2000, 1)
    night(project, 1, first, first)
    second = draw(2000, 2).with_columns(
        region=pl.when(pl.int_range(pl.len()) < 2).then(pl.lit("tiny")).otherwise("region")
    )
    labels = relabelled(
        second, "rare", (pl.col("region") == "tiny") | (pl.col("region") == "south") & (pl.col("noise") > 1)
    )
    night(project, 2, second, labels, source=NIGHTS | {"segments": ["region"]})
    night(project, 3, draw(2000, 3))
    found = answer("report", project.folder / "job.toml")["labelled"]
    assert found["segment_partitions"] == {"region": ["2027-01-02"]}
    assert [(own["name"], own["is_short"]) for own in found["segments"]["region"]] == [
        ("south", True),
        ("tiny", False),
        ("north", False),
    ]
    judged = project.predictions().join(labels.filter(region="south", outcome="rare"), "customer_id")
    worst = found["segments"]["region"][0]["classes"][0]
    assert (worst["name"], worst["coverage"]["share"]) == (
        "rare",
        pytest.approx(judged["conformal_set"].list.contains("rare").mean()),
    )
    tiles = write_report(project).read_text(encoding="utf-8").partition('class="tiles"')[2].partition("</dl>")[0]
    assert tiles.count("awaits labels") == 2


@pytest.mark.slow
def test_labels_for_one_automated_class_do_not_stand_in_for_the_others(project):
    rows = draw(8000, 1)
    night(project, 1, rows, automation={"max_error": 0.2, "audit": 0.1})
    scored = project.predictions().join(rows, "customer_id")
    scored = scored.with_columns(held=pl.col("conformal_set").list.contains(pl.col("outcome")))
    query = (
        "SELECT coverage FROM coverage WHERE method = 'conformal' AND slice_column IS NULL ORDER BY class NULLS FIRST"
    )

    def coverage_with(is_labelled):
        project.write_night("2027-01-01", scored.filter(is_labelled)["customer_id", "outcome"], "outcomes")
        assert command("evaluate", project.folder / "job.toml").exit_code == 0
        return [own for (own,) in project.sql(query)]

    looked_into = ~pl.col("automate") | (pl.col("prediction") != "common")
    assert (coverage_with(looked_into), verdict(project)[0]) == ([None] * 4, "watch")
    audited = pl.col("customer_id").is_in(project.table("FROM audit_sample")["customer_id"].implode())
    assert coverage_with(looked_into | audited)[0] == pytest.approx(scored["held"].mean(), abs=0.02)
    # These rows are a small share of all, but most of their class.
    overall, common, rare, _ = coverage_with(~pl.col("automate") | (pl.col("prediction") != "rare"))
    assert (overall, common, rare) == (pytest.approx(0.9, abs=0.03), pytest.approx(0.9, abs=0.03), None)
    assert verdict(project)[:2] == (
        "neutral",
        'Coverage is in line with the promise, but it cannot be checked for "rare"',
    )


def swapped(rows, share):
    other = pl.col("outcome").replace({"common": "usual", "usual": "common"})
    return rows.with_columns(
        outcome=pl.when(pl.int_range(pl.len()) < share * pl.len()).then(other).otherwise("outcome")
    )


@pytest.mark.slow
@pytest.mark.both_stores
def test_more_labels_that_make_a_standing_shortfall_far_worse_are_reported(project):
    first, second = draw(2000, 1), draw(4000, 2)
    assert night(project, 1, first, swapped(first, 0.12)).exit_code == 4
    assert night(project, 2, second, swapped(second[:2000], 0.12)).exit_code == 0
    labels = pl.concat([swapped(second[:2000], 0.12), swapped(second[2000:], 1)])
    project.write_night("2027-01-02", labels["customer_id", "outcome"], "outcomes")
    assert [command("evaluate", project.folder / "job.toml").exit_code for _ in range(2)] == [4, 0]


@pytest.mark.slow
def test_a_broken_promise_is_not_forgotten_when_the_job_changes_or_its_labels_stop(project):
    rows = draw(2000, 1)
    night(project, 1, rows, swapped(rows, 0.3))
    night(project, 2, draw(2000, 2), conformal={"window": 20})
    assert verdict(project)[0] == "bad"
    night(project, 2, draw(2000, 2), automation={"class_max_error": {"rare": 0}})
    assert verdict(project)[:2] == (
        "watch",
        "The job has changed since the last labels, and those showed a broken promise",
    )
    for number in range(2, 10):
        rows = draw(500, number)
        night(project, number, rows)
        queue = project.table("FROM review_queue WHERE is_latest")
        project.write_night(f"2027-01-0{number}", rows.join(queue, "customer_id", how="semi"), "outcomes")
    command("evaluate", project.folder / "job.toml")
    assert verdict(project)[:2] == ("bad", "Automated rows are wrong more often than promised")


@pytest.mark.slow
def test_neither_a_few_labels_nor_an_empty_night_ends_an_alert(project):
    good, odd = draw(3000, 1), draw(3000, 2).with_columns(pl.col("noise") + 0.5)
    quiet = {"checks": {"allow_empty": True}, "alerts": {"volume_ratio": 10**9}}
    night(project, 1, good, good, **quiet)
    assert night(project, 2, odd, odd[:12], **quiet).exit_code == 4
    night(project, 3, odd[:0], **quiet)
    assert night(project, 4, odd, odd[:12], **quiet).exit_code == 0
    night(project, 5, good, good, **quiet)
    assert verdict(project)[1].endswith("an alerted partition still awaits labels")

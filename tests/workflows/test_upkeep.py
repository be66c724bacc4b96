"""`check`, `status` and `prune`."""

from datetime import timedelta

import polars as pl
import pytest
from projects import LABELS, NIGHTS, answer, command

from batchcredal.store.records import utc_now
from batchcredal.workflows import status

pytestmark = pytest.mark.both_stores


def everything(project):
    return {file: file.is_file() and file.read_bytes() for file in project.folder.rglob("*")} | project.stored_files()


def days_ago(days):
    return (utc_now() - timedelta(days)).date().isoformat()


@pytest.mark.all_stores
def test_check_scores_a_sample_of_the_last_partition_and_writes_nothing(project):
    project.write_night("a", project.source[:5]), project.write_night("b", project.source)
    job = project.job(source=NIGHTS, labels=LABELS | {"timeless": True})
    before = everything(project)
    checked = answer("check", job, "--rows", "120")
    assert "The job is ready to run." in command("check", job).stdout
    assert everything(project) == before
    assert (checked["partition_id"], checked["source_rows"], checked["labels_have_arrived"]) == ("b", 300, True)
    assert checked["calibration_id"] == answer("run", job, "--partition", "b")["calibration_id"]
    sizes = project.sql(
        "SELECT avg(len(credal_set)), avg(len(conformal_set)) FROM predictions WHERE customer_id <= 920"
    )
    assert list(checked["sample"].values()) == pytest.approx([120, 0, *sizes[0]])


@pytest.mark.slow
@pytest.mark.parametrize(
    ("changes", "code"),
    [
        ({"source": {"key": ["region"]}}, 2),
        ({"source": {"path": "twice.parquet"}}, 3),
        ({"source": {"path": "infinite.parquet"}}, 3),
        ({"source": {"segments": ["county"]}}, 3),
        ({"source": {"path": "later/{partition}.parquet"}}, 75),
        ({"labels": LABELS | {"label": "truth"}}, 3),
        ({"name": "fraud"}, 2),
    ],
)
def test_check_fails_as_the_run_would(project, changes, code):
    project.run()
    pl.concat([project.source] * 2).write_parquet(project.folder / "twice.parquet")
    project.source.with_columns(age=float("inf")).write_parquet(project.folder / "infinite.parquet")
    job = project.job(**changes)
    assert command("check", job).exit_code == code
    assert command("run", job, *["--partition=a"] * (code == 75)).exit_code == code


def test_status_is_stale_without_results_and_a_backfill_does_not_freshen_it(project, monkeypatch):
    job = project.job()
    assert (command("status", job).exit_code, command("status", job, "--max-age", "1d").exit_code) == (0, 4)
    project.run("2027-01-31"), project.run("2026-12-01")
    assert command("status", job, "--max-age", "1h").exit_code == 0
    ((backfilled,),) = project.sql("SELECT started_at FROM runs WHERE run_id = 2")
    monkeypatch.setattr(status, "utc_now", lambda: backfilled + timedelta(hours=1))
    assert command("status", job, "--max-age", "1h").exit_code == 4
    found = answer("status", job)
    assert (found["partitions"], found["newest"]["partition_id"]) == (2, "2027-01-31")
    assert command("status", job, "--max-age", "soon").exit_code == 2


def test_status_names_a_partition_until_it_is_mended(project):
    project.write_source(project.source.drop("age"))
    command("run", project.job(), "--partition", "a")
    assert (
        'Refused:     run 1 of partition a. customers.parquet has no column "age"'
        in command("status", project.job()).stdout
    )
    project.write_source(project.source)
    project.run("a")
    assert answer("status", project.job())["failing"] == []


@pytest.mark.slow
@pytest.mark.all_stores
def test_prune_removes_superseded_runs_then_old_vertices_then_old_partitions(project):
    job, days = project.job(), [days_ago(400), days_ago(40), days_ago(1)]
    for day in [*days, days[2]]:
        project.run(day, force=True)
    before, options = project.contents(), ["--vertices-older-than", "30d", "--older-than", "365d"]
    files = everything(project)
    plan = answer("prune", job, *options, "--dry-run")["removals"]
    assert everything(project) == files
    assert [(step["run_id"], step["removes"], step["reason"]) for step in plan] == [
        (1, "rows", "old"),
        (2, "vertices", "old"),
        (3, "rows", "superseded"),
    ]
    assert answer("prune", job)["removals"] == plan[2:]
    assert (project.contents(), project.sql("SELECT count(*) FROM prediction_history")) == (before, [(900,)])
    assert answer("prune", job, *options)["removals"] == plan[:2]
    after = project.contents()
    assert after["predictions"] == [row for row in before["predictions"] if days[0] not in row]
    assert after["vertices"] == [row for row in before["vertices"] if days[2] in row]
    assert project.sql("SELECT list(is_current ORDER BY run_id) FROM runs") == [([False, True, False, True],)]
    assert project.sql("SELECT count(DISTINCT run_id) FROM coverage_history") == [(4,)]
    assert command("prune", job, *options).stdout == "There is nothing to prune.\n"


@pytest.mark.slow
def test_prune_keeps_the_newest_partition_unless_it_is_named(project):
    project.run("2020-01-01"), project.run("2020-01-01", force=True), project.run("2020-01-02")
    command("prune", project.job(), "--older-than", "0d", "--vertices-older-than", "0d")
    assert (
        project.sql(
            "SELECT DISTINCT partition_id FROM prediction_history UNION ALL SELECT DISTINCT partition_id FROM vertices"
        )
        == [("2020-01-02",)] * 2
    )
    assert command("prune", project.job(), "--partition", "2020-01-03").exit_code == 2
    command("prune", project.job(), "--partition", "2020-01-02")
    assert not any(project.contents().values())
    project.run("2020-01-02")
    assert project.sql("SELECT count(DISTINCT customer_id), bool_and(len(probabilities) = 4) FROM vertices") == [
        (300, True)
    ]


@pytest.mark.slow
def test_a_failure_leaves_status_once_the_old_input_is_back_or_the_partition_is_given_up(project):
    project.run("a")
    project.write_source(pl.concat([project.source] * 2))
    assert command("run", project.job(), "--partition=a", "--partition=junk").exit_code == 3
    project.write_source(project.source)
    assert project.run("a").skipped and project.run("a").skipped
    assert [run["partition_id"] for run in answer("status", project.job())["failing"]] == ["junk"]
    command("prune", project.job(), "--partition", "junk")
    assert answer("status", project.job())["failing"] == []
    assert project.sql("SELECT list(status ORDER BY run_id) FROM runs") == [
        (["finished", "refused", "refused", "skipped"],)
    ]


@pytest.mark.slow
def test_a_withdrawn_night_does_not_excuse_another_like_it(project):
    project.run("2027-01-01")
    project.write_source(project.source[:20])
    project.run("2027-01-02")
    command("prune", project.job(), "--partition", "2027-01-02")
    assert [alert.kind for alert in project.run("2027-01-03").alerts] == ["volume"]

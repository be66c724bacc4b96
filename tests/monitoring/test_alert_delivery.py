"""Each alert reaches the scheduler as exit code 4 at least once, and later retries exit 0."""

import subprocess
import sys
from pathlib import Path

import polars as pl
import pytest
from projects import LABELS, NIGHTS, command

import batchcredal
from batchcredal.store.ledger import Ledger

UNCALIBRATED = {"calibration": None, "credal": {"discard": 0.2}}

# The process ends as a kill would end it, once the results are committed.
DIES_AFTER_ITS_COMMIT = """
import os, sys
from batchcredal.cli.main import main
from batchcredal.store.base import Store
Store.unreported = lambda store: os._exit(137) if store.outbox.notes() else []
main()
"""


def with_a_short_night(project):
    """The job, once it has scored a full night. The next night is so short that it raises an alert."""
    project.write_night("2027-01-01", project.source)
    project.run("2027-01-01", source=NIGHTS, **UNCALIBRATED)
    project.write_night("2027-01-02", project.source[:30])
    return project.job(source=NIGHTS, **UNCALIBRATED)


def with_wrong_labels(project):
    project.run()
    project.source.with_columns(outcome=pl.col("outcome").shuffle(0)).write_parquet(project.folder / LABELS["path"])
    return project.job(labels=LABELS)


def die_after_the_commit(*arguments):
    assert subprocess.run([sys.executable, "-c", DIES_AFTER_ITS_COMMIT, *arguments]).returncode == 137


@pytest.mark.slow
@pytest.mark.all_stores
def test_the_retry_of_a_run_that_died_after_its_commit_exits_4(project):
    job = with_a_short_night(project)
    die_after_the_commit("run", job, "--pending")
    retry = command("run", job, "--pending")
    assert (retry.exit_code, "Alert in partition 2027-01-02: The source has 30 rows" in retry.stderr) == (4, True)
    assert command("run", job, "--pending").exit_code == 0
    assert project.sql("SELECT count(*) FROM alert_history") == [(1,)]


@pytest.mark.slow
def test_python_gets_the_alerts_of_a_run_that_died(project):
    job = with_a_short_night(project)
    die_after_the_commit("run", job, "--partition", "2027-01-02")
    kinds = [[alert.kind for alert in batchcredal.run_job(job, f"2027-01-0{day}").alerts] for day in (1, 2, 2)]
    assert kinds == [[], ["volume"], []]


@pytest.mark.slow
def test_python_gets_the_alerts_of_an_evaluation_that_died(project):
    job = with_wrong_labels(project)
    die_after_the_commit("evaluate", job)
    (evaluated,) = batchcredal.evaluate_job(job)
    assert (evaluated.rows_labelled, {alert.kind for alert in evaluated.alerts}) == (300, {"coverage"})
    assert batchcredal.evaluate_job(job) == []


@pytest.mark.slow
@pytest.mark.skipif(not Path("/dev/full").exists(), reason="needs a device that is always full")
def test_a_run_that_cannot_print_still_exits_4(project):
    job = with_a_short_night(project)
    with Path("/dev/full").open("w") as full:
        run = subprocess.run([sys.executable, "-m", "batchcredal", "run", job, "--pending"], stdout=full, stderr=full)
    assert (run.returncode, command("run", job, "--pending").exit_code) == (4, 0)


@pytest.mark.slow
def test_a_partition_that_is_always_refused_hides_no_alert(project):
    job = with_a_short_night(project)
    project.write_night("2027-01-03", project.source.drop("age"))
    first, second = (command("run", job, "--pending") for _ in range(2))
    assert (first.exit_code, second.exit_code) == (4, 3)
    assert "The source has 30 rows" in first.stderr and '"2027-01-03"' in first.stderr


@pytest.mark.slow
def test_refused_labels_of_one_partition_hide_no_alert_of_another(project):
    job = project.job(labels=LABELS | {"path": "outcomes/day={partition}/*.parquet"})
    command("run", job, "--partition=a", "--partition=b")
    project.write_night("a", project.source.with_columns(outcome=pl.col("outcome").shuffle(0)), "outcomes")
    project.write_night("b", project.source.drop("outcome"), "outcomes")
    assert [command("evaluate", job).exit_code for _ in range(2)] == [4, 3]


@pytest.mark.slow
def test_one_named_partition_that_is_refused_never_passes_for_published(project, monkeypatch):
    job = with_a_short_night(project)
    with monkeypatch.context() as patch:
        patch.setattr("batchcredal.store.outbox.Notice.mark_reported", lambda notice: None)
        command("run", job, "--pending")
    project.write_night("2027-01-03", project.source.drop("age"))
    assert [command("run", job, f"--partition=2027-01-0{day}").exit_code for day in (3, 1, 1)] == [3, 4, 0]


@pytest.mark.slow
def test_an_alert_that_was_mended_before_anyone_heard_of_it_says_so(project):
    job = with_a_short_night(project)
    die_after_the_commit("run", job, "--pending")
    project.write_night("2027-01-02", project.source)
    retry = command("run", job, "--pending")
    assert (retry.exit_code, "no longer stands" in retry.stderr) == (4, True)


@pytest.mark.slow
@pytest.mark.both_stores
def test_an_alert_whose_commit_failed_is_not_reported(project, monkeypatch):
    job = with_a_short_night(project)
    with monkeypatch.context() as patch:
        patch.setattr(Ledger, "end", lambda ledger, attempt: False)
        assert command("run", job, "--pending").exit_code == 75
    project.write_night("2027-01-02", project.source)
    assert command("run", job, "--pending").exit_code == 0


@pytest.mark.slow
def test_a_run_whose_output_is_closed_still_exits_4(project):
    script = '"$0" -m batchcredal run "$1" --pending >&-'
    assert subprocess.run(["sh", "-c", script, sys.executable, with_a_short_night(project)]).returncode == 4

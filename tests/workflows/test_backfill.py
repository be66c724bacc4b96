import json
import os
import subprocess
import sys
import time

import pytest
from projects import NIGHTS, command
from sklearn.ensemble import RandomForestClassifier

import batchcredal
from batchcredal.job.locations import Source
from batchcredal.sources.open import reader_for

pytestmark = pytest.mark.both_stores

RANGE = ["--from", "2027-01-30", "--to", "2027-02-02"]


def scored(job, *options):
    """The exit code, and the partitions that were scored."""
    result = command("run", job, *options, "--json")
    runs = map(json.loads, result.stdout.splitlines())
    return result.exit_code, [run["partition_id"] for run in runs if not run["skipped"]]


@pytest.mark.slow
def test_a_range_commits_what_it_can_and_a_retry_does_the_rest(project):
    job = project.job(source=NIGHTS)
    project.write_night("2027-01-30", project.source)
    project.write_night("2027-01-31", project.source.drop("age"))
    project.write_night("2027-02-02", project.source)
    assert scored(job, *RANGE) == (3, ["2027-01-30", "2027-02-02"])
    project.write_night("2027-01-31", project.source)
    assert scored(job, *RANGE) == (75, ["2027-01-31"])
    project.write_night("2027-02-01", project.source)
    assert scored(job, *RANGE) == (0, ["2027-02-01"])
    assert project.sql("SELECT count(DISTINCT partition_id), count(*) FROM prediction_history") == [(4, 1200)]


def test_a_range_without_dashes_gives_partitions_without(project):
    for day in ("20270228", "20270301"):
        project.write_night(day, project.source)
    assert scored(project.job(source=NIGHTS), "--from", "20270228", "--to", "20270301") == (0, ["20270228", "20270301"])
    assert project.sql("SELECT max(partition_time)::DATE::TEXT FROM runs") == [("2027-03-01",)]


@pytest.mark.slow
def test_pending_scores_new_and_changed_input_but_leaves_old_partitions_their_model(project):
    job = project.job(source=NIGHTS, alerts={"drift": False})
    for day in "abc":
        project.write_night(day, project.source)
    (project.folder / "features/day=d").mkdir()
    assert scored(job, "--pending") == (0, ["a", "b", "c"])
    project.replace_model(project.holdout["outcome"])
    project.write_night("a", project.source)
    project.write_night("b", project.source[1:])
    project.write_night("d", project.source)
    time.sleep(0.1)
    assert scored(job, "--pending") == (0, ["b", "d"])
    assert command("run", job, "--pending").stdout == "No partition is new or has changed.\n"
    assert scored(job, "--partition", "a") == (0, ["a"])


@pytest.mark.slow
def test_pending_does_not_bring_back_what_was_pruned(project):
    job = project.job(source=NIGHTS)
    for day in ("2020-01-01", "2020-01-02"):
        project.write_night(day, project.source)
    command("run", job, "--pending"), command("prune", job, "--older-than", "30d")
    assert scored(job, "--pending") == (0, [])
    assert scored(job, "--partition", "2020-01-01") == (0, ["2020-01-01"])


@pytest.mark.slow
def test_pending_lists_a_querys_partitions_with_another(project):
    nights = "CREATE TABLE t AS FROM 'customers.parquet', (VALUES (DATE '2027-01-30'), (DATE '2027-01-31')) n(day)"
    project.execute(nights, "wh.duckdb")
    source = {"path": None, "database": "wh.duckdb", "query": "FROM t WHERE day = $partition"}
    assert "partition_query" in command("run", project.job(source=source), "--pending").stderr
    job = project.job(source=source | {"partition_query": "SELECT day FROM t"})
    assert scored(job, "--pending") == (0, ["2027-01-30", "2027-01-31"])
    project.execute("UPDATE t SET age = 1 WHERE day = '2027-01-30' AND customer_id = 801", "wh.duckdb")
    assert scored(job, "--pending") == (0, ["2027-01-30"])


@pytest.mark.parametrize(
    ("options", "message"),
    [
        (RANGE, "every partition would get the same rows"),
        (["--pending"], "every partition would get the same rows"),
        (RANGE[:2], "never comes from the clock"),
        (["--from", "yesterday", "--to", "2027-01-01"], "take dates"),
        (["--from", "2027-01-02", "--to", "2027-01-01"], "days after"),
    ],
)
def test_a_call_that_cannot_be_meant_is_refused(template, options, message):
    result = command("run", template.job(), *options)
    assert (result.exit_code, message in result.stderr) == (2, True)


@pytest.mark.parametrize(
    ("path", "file"),
    [
        ("x/{partition}.parquet", "x/2027-01-31.parquet"),
        ("x/{partition}-*.parquet", "x/2027-01-31-0.parquet"),
        ("x/*_{partition}.csv", "x/eu_2027-01-31.csv"),
        ("**/day={partition}", "a/b/day=2027-01-31/c.parquet"),
        ("{partition}/rows_{partition}.parquet", "2027-01-31/rows_2027-01-31.parquet"),
    ],
)
def test_partitions_are_found_in_paths(tmp_path, path, file):
    for name in (file, file.replace("2027", "_2027") if "/{" in path else "other.txt"):
        (tmp_path / name).parent.mkdir(parents=True, exist_ok=True)
        (tmp_path / name).touch()
    assert reader_for(Source(path=path), tmp_path).partitions(None) == ["2027-01-31"]


@pytest.mark.slow
def test_pending_judges_old_input_by_the_columns_that_its_run_read(project):
    project.execute("CREATE TABLE t AS FROM 'customers.parquet', (VALUES ('a'), ('b'), ('c')) n(day)", "wh.duckdb")
    source = {"path": None, "database": "wh.duckdb", "query": "FROM t WHERE day = $partition"}
    source["partition_query"] = "SELECT day FROM t"
    command("run", project.job(source=source), "--pending"), command("prune", project.job(), "--partition", "a")
    forest = RandomForestClassifier(5).fit(project.source[["age"]].to_numpy(), project.source["outcome"].to_numpy())
    batchcredal.export_model(forest, project.source[["age"]], project.folder / "model")
    project.execute("UPDATE t SET spend = 1 WHERE day = 'c' AND customer_id = 801", "wh.duckdb")
    job = project.job(source=source | {"segments": ["region"]}, alerts={"drift": False})
    assert scored(job, "--pending") == (0, ["c"])


@pytest.mark.slow
def test_an_alert_outweighs_a_late_partition_since_it_fires_only_once(project):
    project.write_night("2027-01-30", project.source), project.write_night("2027-01-31", project.source[:20])
    assert [scored(project.job(source=NIGHTS), *RANGE)[0] for _ in range(2)] == [4, 75]


def test_pending_on_a_source_with_no_partition_is_no_success(project):
    assert scored(project.job(source=NIGHTS), "--pending") == (75, [])


@pytest.mark.slow
def test_a_closed_pipe_does_not_pass_for_success(project):
    for day in "abc":
        project.write_night(day, project.source)
    call = [sys.executable, "-m", "batchcredal", "run", project.job(source=NIGHTS), "--pending"]
    buffered = os.environ | {"PYTHONUNBUFFERED": ""}
    with subprocess.Popen(call, stdout=subprocess.PIPE, stderr=subprocess.STDOUT, env=buffered) as run:
        run.stdout.close()
    assert (run.returncode, project.sql("SELECT status FROM runs")) == (130, [("finished",)])

"""The report's figures, its verdict, and the file that it writes."""

import errno
import subprocess
import sys
from collections import Counter
from itertools import combinations

import duckdb
import polars as pl
import pytest
from projects import LABELS, answer, command
from reports import run_night, write_report
from scipy.stats import binomtest

from batchcredal import DataError
from batchcredal.report import page, tables, wording

DAYS = [f"2027-01-{day:02}" for day in range(1, 10)]


def report(project, *options):
    return answer("report", project.folder / "job.toml", *options)


def headline(project, *options):
    verdict = report(project, *options)["verdict"]
    return verdict["tone"], verdict["headline"]


def assert_share(found, hits):
    interval = binomtest(hits.sum(), len(hits)).proportion_ci(method="wilson")
    assert (found["hits"], found["rows"]) == (hits.sum(), len(hits))
    assert [found["share"], found["low"], found["high"]] == pytest.approx([hits.mean(), *interval])


def pairs_in(sets):
    return Counter(pair for classes in sets for pair in combinations(classes, 2))


def pairs_of(found):
    return {(pair["class"], pair["other_class"]): pair["rows"] for pair in found["confusions"]}


@pytest.mark.slow
@pytest.mark.both_stores
def test_the_figures_are_those_counted_from_the_rows(project):
    job = {"conformal": {"class_coverage": {"leaves": 0.8}}, "credal": {"discard": 0.3}}
    for day, start, labels in zip(DAYS, (0, 50, 100), ("true", "true", None), strict=False):
        run_night(project, day, project.source[start:], labels, **job)
    found, rows = report(project), project.predictions().join(project.source["customer_id", "outcome"], "customer_id")
    newest, labelled = rows.filter(partition_id=DAYS[2]), rows.filter(pl.col("partition_id") < DAYS[2])

    assert found["labelled"]["partitions"] == DAYS[:2]
    for method in ("credal", "conformal"):
        sets, measured = pl.col(f"{method}_set"), found["labelled"]["methods"][method]
        judged = labelled.with_columns(held=sets.list.contains(pl.col("outcome")), size=sets.list.len())
        imprecise = judged.filter(pl.col("size") > 1)
        assert_share(measured["coverage"], judged["held"])
        assert_share(measured["single_right"], judged.filter(size=1)["held"])
        assert_share(measured["imprecise_coverage"], imprecise["held"])
        assert_share(measured["imprecise_accuracy"], imprecise["prediction"] == imprecise["outcome"])
        assert found["set_sizes"][method]["rows"] == Counter(str(len(own)) for own in newest[f"{method}_set"])
    for column, groups in [
        ("outcome", found["labelled"]["classes"]),
        ("region", found["labelled"]["segments"]["region"]),
        ("partition_id", [own | {"name": own["partition_id"]} for own in found["partitions"][:2]]),
    ]:
        assert {group["name"] for group in groups} == set(judged[column])
        for group in groups:
            assert_share(group["coverage"], judged.filter(pl.col(column) == group["name"])["held"])
    targets = {method: own["target"] for method, own in found["labelled"]["methods"].items()}
    mixed_target = pytest.approx(0.9 - 0.1 * (labelled["outcome"] == "leaves").mean())
    assert targets == {"conformal": mixed_target, "credal": None, "point": None}
    assert [group["target"] for group in found["labelled"]["classes"]] == [0.8, 0.9, 0.9, 0.9]
    is_answer = (newest["conformal_set"].list.len() == 1) & ~newest["conformal_was_empty"]
    assert found["partitions"][2]["single_share"] == pytest.approx(is_answer.mean())
    errors = labelled.filter(pl.col("prediction") != pl.col("outcome"))
    assert pairs_of(found) == pairs_in(map(sorted, errors["prediction", "outcome"].rows()))
    assert "550 labelled rows, from 2 partitions, 2027-01-01 to 2027-01-02" in found["verdict"]["summary"]
    assert "awaited for 1 later partition." in found["verdict"]["summary"]
    assert found["verdict"]["headline"] in write_report(project).read_text(encoding="utf-8")


@pytest.mark.slow
def test_a_set_that_was_filled_from_empty_is_no_single_answer(project):
    project.run(conformal={"coverage": 0.5})
    rows = project.predictions()
    (found,) = report(project)["partitions"]
    assert found["empty_share"] == pytest.approx(rows["conformal_was_empty"].mean()) != 0
    assert found["single_share"] == pytest.approx((rows["conformal_set"].list.len() == 1).mean() - found["empty_share"])


@pytest.mark.slow
def test_the_verdict_follows_the_alerts_and_pools_only_a_week(project):
    for day in DAYS:
        run_night(project, day, project.source, "wrong" if day == DAYS[1] else "true")
    assert headline(project, "--partition", DAYS[1]) == ("bad", "The promise is not being kept")
    assert headline(project, "--partition", DAYS[7])[1].startswith("The promise was missed recently")
    first, last = report(project, "--partition", DAYS[0]), report(project)
    assert (first["verdict"]["tone"], first["alerts"], first["is_latest"]) == ("good", [], False)
    assert (last["verdict"]["tone"], last["labelled"]["partitions"]) == ("good", DAYS[2:])
    assert {alert["partition_id"] for alert in last["alerts"]} == {DAYS[1]}


@pytest.mark.slow
@pytest.mark.parametrize(
    ("alerts", "words"), [({"min_effect": 3}, "too many for that to be chance"), ({"coverage": False}, "turned off")]
)
def test_a_shortfall_without_an_alert_is_neither_a_failure_nor_a_success(project, alerts, words):
    run_night(project, DAYS[0], project.source, "wrong", alerts=alerts)
    verdict = report(project)["verdict"]
    assert verdict["tone"] == "watch"
    assert verdict["headline"].startswith("Coverage is below its target")
    assert words in str(verdict["findings"])


@pytest.mark.slow
def test_a_handful_of_labels_proves_nothing(project):
    project.source["customer_id", "outcome"][:5].write_parquet(project.folder / "outcomes.parquet")
    project.run(labels=LABELS)
    assert headline(project) == ("neutral", "There are too few labels to check the promise")
    assert "Only 1.7% of those rows have a label" in report(project)["verdict"]["summary"]


@pytest.mark.slow
def test_labels_of_another_model_are_not_pooled(project):
    run_night(project, DAYS[0], project.source)
    project.replace_model(project.holdout["outcome"].str.to_uppercase())
    project.holdout.with_columns(pl.col("outcome").str.to_uppercase()).write_parquet(project.folder / "holdout.parquet")
    rows = project.source.with_columns(pl.col("outcome").str.to_uppercase())
    run_night(project, DAYS[1], rows, None, alerts={"drift": False})
    assert headline(project) == (
        "neutral",
        "The job has changed since the last labels, and drift alerts are turned off",
    )
    assert "before the job changed" in write_report(project).read_text(encoding="utf-8")
    run_night(project, DAYS[2], rows)
    labelled = report(project)["labelled"]
    assert (labelled["partitions"], labelled["classes"][0]["name"]) == ([DAYS[2]], "LEAVES")


@pytest.mark.slow
def test_only_what_the_job_promises_has_a_target(project):
    project.run(labels=LABELS, credal={"tune": "coverage"}, conformal={"per_class": False, "coverage": 0.8})
    labelled = report(project)["labelled"]
    assert [labelled["methods"][method]["target"] for method in ("conformal", "credal", "point")] == [0.8, 0.8, None]
    assert {group["target"] for group in labelled["classes"]} == {None}
    project.run(labels=LABELS, calibration=None, credal={"discard": 0.5})
    assert headline(project) == ("neutral", "This job makes no promise of coverage")
    assert "Target" not in write_report(project).read_text(encoding="utf-8")


@pytest.mark.slow
def test_a_promise_kept_by_huge_sets_is_not_good_news(project):
    project.run(labels=LABELS, conformal={"coverage": 0.999})
    assert headline(project) == ("watch", "The promise is being kept, but few rows get a single answer")


@pytest.mark.slow
@pytest.mark.both_stores
def test_an_empty_partition_has_a_page(project):
    run_night(project, DAYS[0], project.source[:0], None, checks={"allow_empty": True})
    assert "No rows were scored in partition 2027-01-01" in write_report(project).read_text(encoding="utf-8")
    assert headline(project)[0] == "watch"


@pytest.mark.slow
def test_a_failed_attempt_is_told_without_its_paths(project):
    run_night(project, DAYS[0], project.source, None)
    assert headline(project) == ("neutral", "There are no labels yet to check the promise")
    with pytest.raises(DataError):
        run_night(project, DAYS[1], project.source.with_columns(age=float("inf")), None)
    assert "features/day=" in project.sql("SELECT message FROM runs WHERE status = 'refused'")[0][0]
    text = write_report(project).read_text(encoding="utf-8")
    assert "The last attempt at partition <time>2027-01-02</time> refused its data" in text
    assert not [path for path in (project.folder.name, ".parquet", ".duckdb") if path in text + str(report(project))]
    assert headline(project)[0] == "watch"
    assert report(project, "--partition", DAYS[0])["failures"] == []


@pytest.mark.slow
def test_counting_pairs_leaves_out_the_largest_sets_when_it_must_and_says_so(project, monkeypatch):
    project.run(credal={"discard": 0})
    monkeypatch.setattr(tables, "_PAIRS_TO_COUNT", 1)
    sets = project.predictions()["conformal_set"]
    assert pairs_of(report(project)) == pairs_in(own for own in sets if len(own) == 2) != pairs_in(sets)
    assert "counting sets of up to 2 classes" in write_report(project).read_text(encoding="utf-8")


def test_a_wrong_call_is_refused_and_destroys_nothing(project):
    job = project.job()
    assert "no results yet" in command("report", job, "--json").stderr
    project.run("monday")
    (project.folder / "folder.html").mkdir()
    before = project.results.read_bytes()
    for options, message in [
        (["-o", project.results], "ends in .html"),
        (["-o", project.folder / "folder.html"], "is a folder"),
        (["-o", project.folder / "absent/report.html"], "There is no folder"),
        (["--partition", "munday", "--json"], 'Did you mean "monday"'),
    ]:
        result = command("report", job, *options)
        assert (result.exit_code, message in result.stderr) == (2, True)
    assert project.results.read_bytes() == before


def test_a_failed_write_leaves_the_earlier_page(project, monkeypatch):
    def full_disk(_path):
        raise OSError(errno.ENOSPC, "No space left on device")

    project.run()
    (earlier := project.folder / "report.html").write_text("earlier")
    monkeypatch.setattr("batchcredal.storage.atomic.flush", full_disk)
    assert command("report", project.job(), "-o", earlier).exit_code == 75
    assert (earlier.read_text(), list(project.folder.glob("*.draft"))) == ("earlier", [])


def test_the_store_is_free_while_the_page_is_drawn(project, monkeypatch):
    def write_to_the_store(_report):
        script = "import sys, duckdb; duckdb.connect(sys.argv[1])"
        return str(subprocess.run([sys.executable, "-c", script, project.results], capture_output=True).returncode)

    project.run()
    with duckdb.connect(project.results, read_only=True):
        assert write_to_the_store(None) == "1"
    monkeypatch.setattr(page, "render_page", write_to_the_store)
    assert write_report(project).read_text() == "0"


@pytest.mark.slow
def test_neither_scoring_nor_json_loads_the_chart_library_or_writes_a_page(project):
    script = (
        "import sys; from batchcredal.cli.main import cli\n"
        "for name in ('run', 'report'): cli([name, sys.argv[1], '--json'], standalone_mode=False)\n"
        "print({'matplotlib', 'jinja2'} & set(sys.modules))"
    )
    printed = subprocess.check_output([sys.executable, "-c", script, project.job()], text=True, cwd=project.folder)
    assert "headline" in printed
    assert (printed.splitlines()[-1], list(project.folder.glob("*.html"))) == ("set()", [])


def test_rounding_does_not_claim_all_or_none():
    assert list(map(wording.percent, [0, 0.0001, 0.5, 0.9999, 1])) == ["0%", "<0.1%", "50.0%", ">99.9%", "100%"]
    assert list(map(wording.target, [0.9, 0.975, 0.9995])) == ["90%", "97.5%", "99.95%"]

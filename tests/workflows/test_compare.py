"""`compare`, and the `--set` that it shares with every command."""

import numpy as np
import polars as pl
import pytest
from drifting import day, deliver, draw, drifting_project, settings
from projects import LABELS, answer, command

import batchcredal
from batchcredal.cli.main import cli


@pytest.mark.slow
def test_the_figures_are_those_of_the_two_jobs_on_the_same_rows_and_nothing_is_written(project):
    project.write_source(pl.concat([project.source, project.holdout[:20]]))
    pl.concat([project.source, project.holdout]).write_parquet(project.folder / "outcomes.parquet")
    job = project.job(labels=LABELS, automation={"max_error": 0.35})
    files = set(project.folder.rglob("*"))
    found = answer("compare", job, "--set", "conformal.coverage=0.7")
    assert set(project.folder.rglob("*")) == files
    sides = []
    for coverage in (0.9, 0.7):
        scorer = batchcredal.Scorer.from_model(
            project.folder / "model", project.holdout, "outcome", coverage=coverage, max_error=0.35
        )
        sides.append(pl.DataFrame(scorer.score(project.source, keep=["outcome"])))
    measures = {own["measure"]: own for own in found["measures"]}
    sets = pl.col("conformal_set").list
    for name, value in {
        "coverage": sets.contains(pl.col("outcome")),
        "mean_size": sets.len(),
        "automated": pl.col("automate"),
    }.items():
        before, after = (side.select(value.cast(float)).to_numpy().ravel() for side in sides)
        gap, margin = np.mean(after - before), 1.96 * np.std(after - before) / np.sqrt(300)
        assert [measures[name][own] for own in ("champion", "challenger", "low", "high")] == pytest.approx(
            [before.mean(), after.mean(), gap - margin, gap + margin], abs=1e-5
        )
    automated = sides[1].filter("automate")
    assert measures["automated_error"]["challenger"] == pytest.approx(
        (automated["prediction"] != automated["outcome"]).mean()
    )
    assert (found["rows"], found["changes"]["set"], found["changes"]["newly_automated"]) == (
        300,
        (sides[0]["conformal_set"] != sides[1]["conformal_set"]).sum(),
        (sides[1]["automate"] & ~sides[0]["automate"]).sum(),
    )
    assert (found["winner"], found["verdict"].startswith("It is a trade-off: the challenger gives smaller sets")) == (
        None,
        True,
    )


@pytest.mark.slow
def test_a_worse_model_in_another_folder_loses_and_the_same_one_ties(project, template, tmp_path_factory):
    other = template.copy_to(tmp_path_factory.mktemp("challenger"))
    job = project.job(labels=LABELS)
    assert command("compare", job, other.job()).stdout.endswith("These rows show no clear difference.\n")
    other.replace_model(other.holdout["outcome"].shuffle(0))
    (other.folder / "customers.parquet").unlink()
    found = answer("compare", job, other.job())
    assert (found["winner"], "the challenger gives larger sets" in found["verdict"]) == ("champion", True)


@pytest.mark.slow
def test_adapting_is_replayed_over_the_latest_partitions_with_labels(tmp_path):
    project = drifting_project(tmp_path)
    for number in range(1, 7):
        deliver(project, number, draw(1000, number, scrambled=0.3), labelled=number < 6)
    found = answer("compare", project.job(**settings()), "--set", "conformal.adapt=true", "--last", 4)
    assert found["partitions"] == [day(number) for number in range(2, 6)]
    coverage = found["measures"][0]
    assert coverage["champion"] < 0.82 < 0.86 < coverage["challenger"]


@pytest.mark.slow
def test_promising_less_wins_nothing_and_groups_get_credit_for_the_weakest(tmp_path):
    def uneven(seed, scrambled):
        weak = draw(3000, seed, scrambled).with_columns(region=pl.lit("south"))
        return pl.concat([weak, draw(3000, seed + 1).with_columns(region=pl.lit("north"))])

    project = drifting_project(tmp_path)
    uneven(10, 0.3).write_parquet(tmp_path / "holdout.parquet")
    deliver(project, 1, uneven(1, 0.6))
    job = project.job(**settings())
    lax = answer("compare", job, "--set", "conformal.coverage=0.5", "--set", "automation.max_error=0.5")
    assert (lax["winner"], lax["broken_promises"]["challenger"], "do not promise the same" in lax["verdict"]) == (
        None,
        [],
        True,
    )
    grouped = answer("compare", job, "--set", "conformal.groups=region")
    weakest = grouped["measures"][-1]
    assert (weakest["group_name"], weakest["low"] > 0, len(grouped["groups"])) == ("region=south", True, 4)
    assert "covers the weakest group better" in grouped["verdict"]


@pytest.mark.slow
def test_a_comparison_that_cannot_be_made_says_why(project):
    assert "Give a second job, or --set" in command("compare", project.job(labels=LABELS)).stderr
    job = project.job(automation={"max_error": 0.35})
    assert "has no [labels] section" in command("compare", job, "--set", "credal.discard=0").stderr
    batchcredal.run_job(job)
    project.source.join(project.table("FROM review_queue"), "customer_id", how="semi").write_parquet(
        project.folder / "few.parquet"
    )
    given = ["--set", "labels.path=few.parquet", "--set", "labels.label=outcome", "--set", "credal.discard=0"]
    assert answer("compare", job, *given)["verdict"].startswith("No verdict: a whole kind of row has no labels")


def test_every_command_that_takes_a_job_takes_set():
    with_job = [own for own in cli.commands.values() if "job" in [parameter.name for parameter in own.params]]
    assert len(with_job) > 9 and all(["--set"] in [parameter.opts for parameter in own.params] for own in with_job)


def test_set_takes_toml_or_plain_text_and_leaves_the_file_alone(project):
    job = project.job()
    before = job.read_text()
    given = [
        "output.database=2027-01-31",
        "conformal.groups=region",
        "conformal.class_coverage={ stays = 0.5 }",
        'credal.costs."leaves".stays=3',
        "name=a = b",
    ]
    assert command("run", job, *(word for own in given for word in ("--set", own))).exit_code == 0
    ((recorded,),) = project.sql(
        "SELECT settings ->> ['$.name', '$.conformal.class_coverage.stays', '$.credal.costs.leaves.stays', "
        "'$.source.keep[0]'] FROM runs",
        "2027-01-31",
    )
    assert (recorded, job.read_text()) == (["a = b", "0.5", "3.0", "region"], before)
    assert answer("status", job, "--set", given[0], "--set", given[-1])["partitions"] == 1


@pytest.mark.parametrize(
    ("given", "words"),
    [
        ("coverage", "takes SECTION.KEY=VALUE"),
        ("conformal.coverag=0.5", 'Did you mean "coverage"'),
        ("name.x=1", "is a setting and not a section"),
        ("conformal.coverage=high", "with --set"),
    ],
)
def test_a_wrong_override_is_refused(project, given, words):
    result = command("check", project.job(), "--set", given)
    assert (result.exit_code, words in result.stderr) == (2, True)

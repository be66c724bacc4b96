"""What every kind of target can rely on."""

import re
import shutil
import zipfile
from pathlib import Path
from typing import get_args

import polars as pl
import pytest
import s3_proxy
import s3_server
import tomli_w
from projects import LABELS, NIGHTS, answer, command
from targets import USUAL_TABLES, DeltaFolder, PostgresSchema

import batchcredal
from batchcredal.deliver import catching_up
from batchcredal.job.destinations import DeliveredTable

pytestmark = pytest.mark.slow

DOCS = Path(__file__).parents[2] / "docs"
EVERY_TABLE = list(get_args(DeliveredTable))
FEW = ["calibration", "predictions", "partitions", "runs"]
QUIET = {"drift": False, "volume": False, "coverage": False, "automation": False}


def few(*targets):
    return [target.settings | {"tables": FEW} for target in targets]


@pytest.mark.parametrize(("store", "target"), [("database", "schema"), ("directory", "lake")], indirect=["target"])
def test_a_target_follows_runs_labels_new_columns_and_new_classes(project, target):
    source = project.source.drop("outcome").with_columns(pl.col("age").replace(0.0, float("inf")), day=pl.lit("a"))
    project.write_source(source[:60])
    job = {
        "deliver": [target.settings | {"tables": EVERY_TABLE}],
        "labels": LABELS | {"path": "late.parquet", "timeless": True},
        "checks": {"max_rejected": 0.5},
        "automation": {"max_error": 0.4, "audit": 0.5},
    }
    project.run("2027-01-01", **job)
    version = target.version()
    assert project.run("2027-01-01", **job).skipped
    assert target.version() == version

    project.replace_model(project.holdout["outcome"].replace("stays", "it's \\new"))
    project.holdout.with_columns(pl.col("outcome").replace("stays", "it's \\new")).write_parquet(
        project.folder / "holdout.parquet"
    )
    project.run("it's 2 \\ 100%", **job, source={"keep": ["region"]})
    shutil.copy(project.folder / "outcomes.parquet", project.folder / "late.parquet")
    assert len(batchcredal.evaluate_job(project.folder / "job.toml")) == 2
    target.assert_mirrors(project, EVERY_TABLE)
    assert target.meaning("predictions", "region") == "Carried from the source."
    assert all(target.rows(table) for table in ("rejects", "alerts", "audit_sample", "confusions"))
    assert any("it's \\new" in row["conformal_set"] for row in target.rows("predictions"))


def test_a_target_that_is_down_exits_75_holds_up_no_other_and_the_retry_only_delivers(project, postgres, schema, lake):
    for day in ("2020-01-01", "2020-01-02"):
        project.write_night(day, project.source[:40])
    project.run("2020-01-01", source=NIGHTS, alerts=QUIET)
    project.write_night("2020-01-02", project.source.with_columns(age=None))  # It raises an alert.
    job = project.job(source=NIGHTS, deliver=few(schema, lake))
    postgres.stop()
    try:
        failed = command("run", job, "--pending")
        assert (failed.exit_code, "published, but not delivered" in failed.stderr) == (75, True)
        assert "Alert in partition 2020-01-02" in failed.stderr
        lake.assert_mirrors(project, FEW)
        assert "Cannot connect" in answer("status", job)["targets"][0]["error"]
        assert command("status", job, "--max-age", "1h").exit_code == 4
        assert "stay until" in command("prune", job, "--older-than", "1d").stderr
    finally:
        postgres.start()
    assert [own["behind"] for own in answer("status", job)["targets"]] == [["2020-01-01", "2020-01-02"], []]
    assert 'is 2 partitions behind: "2020-01-01", "2020-01-02".' in command("status", job).stdout
    assert command("run", job, "--pending").exit_code == 4
    assert project.sql("SELECT run_id FROM runs") == [(1,), (2,)]
    schema.assert_mirrors(project, FEW)
    assert command("status", job, "--max-age", "1h").exit_code == 0


def test_prune_leaves_targets_alone_but_for_a_partition_that_is_named(project, schema, lake, monkeypatch):
    days = ["2020-01-01", "2020-01-02", "2020-01-03"]
    for coverage, day in enumerate(days, 6):
        project.run(day, conformal={"coverage": coverage / 10})
    monkeypatch.setattr(catching_up, "_PARCEL_ROWS", 600)
    job = project.job(deliver=few(schema, lake))
    project.write_source(project.source.drop("age"))
    assert command("run", job, "--partition", "2020-01-04").exit_code == 3  # A run that fails delivers too.
    before = schema.contents(FEW)
    for target in (schema, lake):
        target.assert_mirrors(project, FEW)
    assert len(answer("prune", job, "--older-than", "1d")["removals"]) == 2
    assert [own["behind"] for own in answer("status", job)["targets"]] == [[], []]
    assert schema.contents(FEW) == lake.contents(FEW) == before

    assert command("prune", job, "--partition", days[0], "--partition", days[2]).exit_code == 0
    for target in (schema, lake):
        assert target.counts() == {(days[1], 2): 300}
        (left,) = target.rows("partitions")
        assert (left["partition_id"], left["is_latest"], left["earlier_partition_id"]) == (days[1], True, None)
        assert [run["run_id"] for run in target.rows("runs") if run["is_current"]] == [2]
        assert {row["target_coverage"] for row in target.rows("calibration")} == {0.7}


def test_a_new_store_counts_from_1_again_and_an_old_one_never_undoes_it(project, schema, lake):
    deliver = few(schema, lake)
    for day in "ab":
        project.run(day, deliver=deliver)
    project.write_source(project.source[:50])
    project.run("a", deliver=deliver, output={"database": "new.duckdb"})
    project.write_source(project.source)
    stale = command("run", project.job(deliver=deliver), "--partition", "b")
    assert (stale.exit_code, stale.stderr.count('keeps its rows of "a"')) == (0, 2)
    for target in (schema, lake):
        assert target.counts() == {("a", 1): 50, ("b", 2): 300}
        assert target.counts("runs") == {("a", 1): 1, ("b", 2): 1}


def test_only_a_jobs_own_tables_are_touched_and_one_that_was_dropped_comes_back(project, target):
    project.run(deliver=few(target))
    assert target.counts() == {("", 1): 300}
    target.drop("predictions")
    target.create_foreign("predictions")
    before = target.version()
    for name in ("check", "run"):
        refused = command(name, project.job(deliver=few(target)))
        assert (refused.exit_code, "was not created by batchcredal" in refused.stderr) == (2, True)
    with pytest.raises(batchcredal.UsageError, match='belongs to the job "churn"'):
        project.run(name="other", output={"schema": "other"}, deliver=[target.settings | {"tables": ["coverage"]}])
    assert (target.rows("predictions"), target.version()) == ([{"mine": 1}], before)
    target.drop("predictions")
    assert project.run(deliver=few(target)).skipped
    target.assert_mirrors(project, FEW)


def test_a_delivery_that_was_overtaken_does_not_bring_back_older_rows(project, target, monkeypatch):
    """The lock on delivery is passed by, as it is by a machine whose lease has lapsed."""
    job = project.job(deliver=few(target))
    batchcredal.run_job(job)
    pack = catching_up.Packer.pack
    monkeypatch.setattr("batchcredal.store.workspace.WorkArea.for_delivery", lambda area: area.of(f"{len(packed)}"))
    packed = []

    def pack_and_be_overtaken(*arguments):
        packed.append(parcel := pack(*arguments))
        if len(packed) == 1:
            batchcredal.run_job(job, force=True)
        return parcel

    monkeypatch.setattr(catching_up.Packer, "pack", pack_and_be_overtaken)
    job = project.job(deliver=few(target), output={"directory": "scores"})  # A reader of this holds up no run.
    batchcredal.run_job(job)
    assert [parcel.receipts[0].run_id for parcel in packed] == [1, 2]
    assert target.counts() == {("", 2): 300}


@pytest.mark.parametrize(("store", "target"), [("database", "lake"), ("directory", "schema")], indirect=["target"])
def test_a_store_of_format_2_is_delivered_whole(project, target, store):
    shutil.rmtree(project.folder / "model")
    with zipfile.ZipFile(Path(__file__).parents[1] / "fixtures/format-2.zip") as archive:
        archive.extractall(project.folder)
    job = project.folder / f"{store}.toml"
    job.write_text(f"{job.read_text()}\n[[deliver]]\n{tomli_w.dumps(target.settings)}")
    assert command("evaluate", job).exit_code in (0, 4)
    target.assert_mirrors(project)
    assert len(target.counts()) == 2


def test_delta_tables_on_s3_are_checked_without_a_write_and_a_refused_commit_is_made_later(project, s3, monkeypatch):
    lake = DeltaFolder(f"{project.url}/lake")
    job = project.job(deliver=[lake.settings | {"tables": ["predictions", "runs"]}])
    with s3_proxy.in_front_of(s3_server.client().meta.endpoint_url) as proxy:
        monkeypatch.setenv("AWS_ENDPOINT_URL", proxy.endpoint)
        assert answer("check", job)["targets"] == [lake.folder]
        assert not s3_server.keys(project.url)
        batchcredal.run_job(job)

        def deny_commits_to_runs(request):
            is_denied = re.match("PUT .*/runs/_delta_log/", str(request))
            return s3_proxy.error(403, "AccessDenied") if is_denied else proxy.forward(request)

        proxy.answer = deny_commits_to_runs
        for refused in (command("check", job), command("run", job, "--force")):
            assert (refused.exit_code, "S3 refused" in refused.stderr) == (2, True)
        assert (lake.counts(), lake.counts("runs")) == ({("", 2): 300}, {("", 1): 1})
        written = lake.table("predictions").version()
        proxy.answer = proxy.forward
        assert batchcredal.run_job(job).skipped
        assert lake.table("predictions").version() == written
        lake.assert_mirrors(project, ["predictions", "runs"])


def test_the_job_files_and_the_grants_in_the_docs_work(project, postgres, schema, monkeypatch):
    pages = {name: (DOCS / f"{name}.md").read_text() for name in ("delivery", "postgresql", "delta")}
    schema.sql("CREATE ROLE scorer LOGIN; CREATE ROLE analyst LOGIN")
    schema.sql(re.search(r"```sql\n(CREATE SCHEMA.*?)```", pages["postgresql"], re.DOTALL)[1])
    monkeypatch.setenv("WAREHOUSE", schema.uri.replace("postgres@", "scorer@"))
    monkeypatch.setenv("LAKE", str(project.folder))
    for page in pages.values():
        (job,) = [text for text in re.findall(r"```toml\n(.*?)```", page, re.DOTALL) if "[[deliver]]" in text]
        (project.folder / "job.toml").write_text(job)
        assert command("run", project.folder / "job.toml").exit_code == 0
    PostgresSchema(schema.uri.replace("postgres@", "analyst@")).assert_mirrors(project)
    DeltaFolder(project.folder / "churn").assert_mirrors(project)
    listed = re.search(r"\| by default \|(.*)\n\|[^|]*\|(.*?), which", pages["delivery"]).groups()
    assert [set(re.findall(r"`(\w+)`", names)) for names in listed] == [
        set(USUAL_TABLES),
        set(EVERY_TABLE) - set(USUAL_TABLES),
    ]


def test_a_target_that_has_lost_a_table_is_not_fresh(project, lake):
    job = project.job(deliver=[lake.settings | {"tables": ["predictions", "runs"]}])
    batchcredal.run_job(job)
    lake.drop("predictions")
    stale = command("status", job, "--max-age", "1h")
    assert (stale.exit_code, "is behind the store" in stale.stdout) == (4, True)


def test_check_refuses_a_place_that_no_run_could_deliver_to(project, warehouse):
    for target, message in [({"delta": "./scores/"}, "is both"), ({"database": warehouse, "schema": "pg_a"}, "keeps")]:
        refused = command("check", project.job(output={"directory": "scores"}, deliver=[target]))
        assert (refused.exit_code, message in refused.stderr) == (2, True)

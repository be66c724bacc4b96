"""What is particular to a Parquet directory: its files, its manifests and its catalog."""

import json
import shutil

import duckdb
import polars as pl
import pyarrow.parquet as pq
import pytest
from polars.testing import assert_frame_equal
from projects import LABELS, answer, command, reader_in_another_process

import batchcredal
from batchcredal.storage.store_names import FILE_TABLES
from batchcredal.store.directory.manifests import Commits
from batchcredal.store.directory.store import DirectoryStore

NO_GRACE = {"reader_grace": 0}


@pytest.fixture
def store():
    return "directory"


def parquet_files(project):
    return set(project.folder.glob("scores/**/*.parquet"))


@pytest.mark.slow
def test_both_stores_have_the_same_tables_with_the_same_rows(project, template, tmp_path_factory):
    both = [project, template.copy_to(tmp_path_factory.mktemp("database"))]
    for each in both:
        each.write_source(
            pl.concat([each.source, each.holdout[:9]]).with_columns(pl.col("age").replace(0.0, float("inf")))
        )
        each.run("a", labels=LABELS | {"timeless": True}, checks={"max_rejected": 0.2})
        each.run("b", source={"segments": ["region"]}, checks={"max_rejected": 0.2}, output={"vertices": "imprecise"})
    columns = "SELECT table_name, column_name, data_type FROM information_schema.columns ORDER BY 1, ordinal_position"
    assert both[0].sql(columns) == both[1].sql(columns)
    directory, database = (each.contents() for each in both)
    assert [table for table, rows in directory.items() if not rows] == ["alerts"]
    assert directory == database


@pytest.mark.slow
def test_the_listed_files_hold_exactly_the_current_rows_for_any_reader(project):
    labels = LABELS | {"timeless": True}
    project.run("a"), project.run("b")
    project.write_source(project.source[:200])
    project.run("a", labels=labels, runtime={"chunk_rows": 64})
    batchcredal.evaluate_job(project.job(labels=labels))
    listed = answer("files", project.job(), "--table", "all")
    assert {file["table"] for file in listed} == set(FILE_TABLES) - {"rejects", "calibration_rows", "adapt_history"}
    for table in {file["table"] for file in listed}:
        parts = [pl.DataFrame(pq.ParquetFile(file["path"]).read()) for file in listed if file["table"] == table]
        loaded, stored = pl.concat(parts), project.table(f"FROM {table}")
        assert set(stored.columns) - set(loaded.columns) <= {"run_id"}
        assert_frame_equal(loaded, stored[loaded.columns], check_row_order=False, check_dtypes=False)
    paths = command("files", project.job(), "--partition", "a").stdout.splitlines()
    assert pq.read_table(paths).group_by("run_id").aggregate([([], "count_all")]).to_pylist() == [
        {"run_id": 3, "count_all": 200}
    ]


@pytest.mark.slow
def test_an_open_reader_blocks_nothing_and_keeps_its_rows_through_a_prune(project):
    project.run()
    with duckdb.connect(project.results, read_only=True) as reader, reader_in_another_process(project.results):
        project.write_source(project.source[:10])
        project.run(runtime={"lock_wait": 0})
        assert command("prune", project.job()).exit_code == 0
        assert reader.execute("SELECT count(prediction) FROM predictions").fetchall() == [(300,)]
    assert project.sql("SELECT count(*) FROM prediction_history") == [(10,)]
    assert list(project.folder.glob("scores/predictions/run_id=1/*"))
    command("prune", project.job(runtime=NO_GRACE))
    assert [folder.name for folder in project.folder.glob("scores/predictions/*")] == ["run_id=2"]
    assert parquet_files(project) == {
        project.folder / "scores" / path for path in Commits(project.folder / "scores").latest().paths_beyond(None)
    }


@pytest.mark.slow
def test_files_that_no_manifest_names_are_neither_read_nor_touched(project):
    project.run()
    stray = project.folder / "scores/predictions/run_id=1/mine.parquet"
    shutil.copy(next(stray.parent.iterdir()), stray)
    assert project.sql("SELECT count(*) FROM predictions") == [(300,)]
    project.run(force=True)
    command("prune", project.job(runtime=NO_GRACE))
    assert list(stray.parent.iterdir()) == [stray]


def test_a_manifest_is_never_replaced(project):
    project.run()
    manifests = Commits(project.folder / "scores")
    latest = manifests.latest()
    rival = manifests.committing(latest.model_copy(update={"rows": []}), {}, project.folder)
    with pytest.raises(batchcredal.TryLaterError, match="Another process"), rival:
        pass
    assert manifests.latest() == latest


@pytest.mark.slow
def test_a_retry_swaps_in_the_catalog_that_a_commit_did_not_get_to(project, monkeypatch):
    project.run()
    project.write_source(project.source[:10])
    with monkeypatch.context() as patch:
        patch.setattr(DirectoryStore, "_swap_catalog", lambda *_: None)
        project.run()
    assert project.sql("SELECT count(*) FROM predictions") == [(300,)]
    assert project.run().skipped
    assert project.sql("SELECT count(*) FROM predictions") == [(10,)]


@pytest.mark.slow
def test_a_moved_directory_is_read_with_a_variable_until_its_next_run(project):
    project.run()
    moved = (project.folder / "scores").rename(project.folder / "moved")
    with duckdb.connect(moved / "catalog.duckdb", read_only=True) as reader:
        reader.execute("SET VARIABLE batchcredal_directory = ?", [str(moved)])
        assert reader.execute("SELECT count(prediction) FROM predictions").fetchall() == [(300,)]
    assert project.run(output={"directory": "moved"}).skipped
    assert project.sql("SELECT count(prediction) FROM predictions", "moved/catalog.duckdb") == [(300,)]


@pytest.mark.slow
def test_a_partition_that_was_removed_by_hand_is_named_and_can_be_given_up(project):
    project.run("a"), project.run("b")
    for folder in [*project.folder.glob("scores/*/partition_key=a"), project.folder / "scores/classes"]:
        shutil.rmtree(folder)
    for call in (["run", "--partition=a"], ["run", "--partition=c"], ["check"], ["status"], ["prune"]):
        result = command(call[0], project.job(), *call[1:])
        assert (result.exit_code, "--partition a" in result.stderr) == (2, True)
    assert command("prune", project.job(), "--partition", "a").exit_code == 0
    assert len(pl.read_parquet(command("files", project.job(), "--table", "classes").stdout.strip())) == 4
    assert not project.run("a").skipped


@pytest.mark.slow
def test_a_damaged_file_of_rows_is_named(project):
    project.run()
    next(project.folder.glob("scores/predictions/*/*")).write_text("junk")
    for call in (["sql", project.job(), "FROM runs"], ["run", project.job(), "--force"]):
        result = command(*call)
        assert (result.exit_code, "predictions is damaged" in result.stderr) == (2, True)


def test_a_newer_format_is_refused_and_a_damaged_manifest_named(project):
    project.run()
    file = max(project.folder.glob("scores/_batchcredal/manifests/*"))
    manifest = json.loads(file.read_text())
    outside = manifest | {"rows": [manifest["rows"][0] | {"prefix": "predictions/../../x"}]}
    for text, message in [('{"format_version": 99}', "format 99"), ("{", "damaged"), (json.dumps(outside), "damaged")]:
        file.write_text(text)
        with pytest.raises(batchcredal.UsageError, match=message):
            project.run()


@pytest.mark.parametrize(
    ("changes", "message"),
    [
        ({"output": {"directory": "mine"}}, 'already has "predictions"'),
        ({"output": {"directory": "holdout.parquet"}}, "is a file"),
        ({"output": {"database": "scores.duckdb"}}, "Keep one"),
        ({"output": {"directory": "region=eu/scores"}, "source": {"keep": ["region"]}}, "for a column"),
        ({"source": {"path": "**/*.parquet"}}, "would become part of"),
        ({"output": {"directory": "why?/scores"}}, "cannot write under"),
        ({"source": {"path": "."}}, "would become part of"),
    ],
)
def test_a_directory_that_cannot_work_is_refused(project, changes, message):
    (project.folder / "mine/predictions").mkdir(parents=True)
    with pytest.raises(batchcredal.UsageError, match=message):
        project.run(**changes)

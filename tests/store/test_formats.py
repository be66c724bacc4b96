"""Models and stores of every format open whole. tests/fixtures/write.py makes the archive of a new format."""

import shutil
import zipfile
from pathlib import Path

import duckdb
import polars as pl
import pytest
from polars.testing import assert_frame_equal
from projects import answer, command

import batchcredal
from batchcredal.store.schema.results_schema import FORMAT_VERSION

FIXTURES = Path(__file__).parents[1] / "fixtures"
JOBS = [
    (archive.stem, name)
    for archive in sorted(FIXTURES.glob("*.zip"))
    for name in zipfile.ZipFile(archive).namelist()
    if name.endswith(".toml")
]
ADDED_BY_A_RUN = ("classes", "calibration", "automation", "tuning")


def test_the_current_format_has_its_archive():
    assert {(f"format-{FORMAT_VERSION}", f"{store}.toml") for store in ("database", "directory")} <= set(JOBS)


@pytest.mark.slow
@pytest.mark.parametrize(("archive", "name"), JOBS)
def test_a_store_keeps_every_row_through_a_new_run_with_its_old_model(tmp_path, archive, name):
    shutil.unpack_archive(FIXTURES / f"{archive}.zip", tmp_path)
    job = tmp_path / name
    shown = {file.stem: pl.read_parquet(file) for file in tmp_path.glob(f"shown/{job.stem}/*")}
    assert answer("sql", job, "SELECT count(*) AS n FROM predictions") == [{"n": len(shown["predictions"])}]
    assert answer("status", job)["partitions"] == 2

    run_id = batchcredal.run_job(job, "new").run_id
    results = tmp_path / ("scores.duckdb" if job.stem == "database" else "scores/catalog.duckdb")
    with duckdb.connect(results, read_only=True) as connection:
        for table, before in shown.items():
            now = connection.sql(f"FROM {table}").pl()
            earlier = (
                now.join(before, on=before.columns[0], how="semi")
                if table in ADDED_BY_A_RUN
                else now.filter(pl.col("run_id") != run_id)
            )
            assert_frame_equal(earlier[before.columns], before, check_row_order=False)
        answers = "SELECT * EXCLUDE (run_id, partition_id) FROM predictions WHERE partition_id = ? ORDER BY ALL"
        assert connection.execute(answers, ["new"]).fetchall() == connection.execute(answers, ["2027-01-02"]).fetchall()
    assert [command(step, job).exit_code for step in ("evaluate", "prune")] == [0, 0]


@pytest.mark.slow
@pytest.mark.parametrize("store", ["database", "directory"])
def test_the_runs_of_format_2_automate_nothing_and_can_still_be_explained_and_reported(tmp_path, store):
    shutil.unpack_archive(FIXTURES / "format-2.zip", tmp_path)
    job = tmp_path / f"{store}.toml"
    assert [command(step, job, "--json").exit_code for step in ("evaluate", "report")] == [0, 0]
    counts = "SELECT count(*) AS n, bool_or(automate) AS automate, count(automate) AS known FROM predictions"
    ((rows,),) = [row.values() for row in answer("sql", job, "SELECT count(*) FROM review_queue")]
    assert answer("sql", job, counts) == [{"n": rows, "automate": False, "known": rows}]
    assert "a release without automation" in answer("explain", job, "--key", 241)["automation_reason"]


@pytest.mark.slow
@pytest.mark.parametrize(
    "name", [f"{store}-{role}.toml" for store in ("database", "directory") for role in ("key", "keep")]
)
def test_a_users_column_whose_name_a_result_has_since_taken_is_kept_under_a_prefix(tmp_path, name):
    # The release of format 2 wrote these stores, with a key or kept column named "Automate".
    shutil.unpack_archive(FIXTURES / "taken-names/format-2.zip", tmp_path)
    job = tmp_path / name
    assert "Rename" in command("run", job, "--partition", "new").stderr
    source = pl.read_parquet(tmp_path / "customers.parquet").rename({"Automate": "source_Automate"})
    source.write_parquet(tmp_path / "customers.parquet")
    job.write_text(job.read_text().replace('"Automate"', '"source_Automate"'))
    batchcredal.run_job(job, "new")
    query = (
        "SELECT list_sort(list(source_Automate)) AS mine, bool_or(automate) AS ours FROM predictions GROUP BY run_id"
    )
    assert answer("sql", job, query) == [{"mine": sorted(source["source_Automate"]), "ours": False}] * 2


def test_the_migrations_make_the_tables_that_the_archive_of_the_current_format_has(project, tmp_path_factory):
    archived = tmp_path_factory.mktemp("archived")
    shutil.unpack_archive(FIXTURES / f"format-{FORMAT_VERSION}.zip", archived)
    project.run(source={"keep": ["region"]})
    columns = (
        "SELECT table_name, column_name, data_type, is_nullable FROM duckdb_columns() SEMI JOIN duckdb_tables() "
        "USING (table_oid) ORDER BY table_name, column_index"
    )
    assert project.sql(columns) == project.sql(columns, archived / "scores.duckdb")


def test_a_format_that_was_never_released_is_refused(project):
    project.run()
    project.execute("UPDATE _batchcredal SET format_version = 1", "scores.duckdb")
    with pytest.raises(batchcredal.UsageError, match="has format 1, which no release wrote"):
        project.run("new")

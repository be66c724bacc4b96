"""What ships beside the code: the wheel, the schemas, the example jobs, the benchmarks and the docs."""

import os
import re
import runpy
import shlex
import shutil
import subprocess
import sys
import sysconfig
import tomllib
import zipfile
from pathlib import Path

import lower_bounds
import pytest
from projects import command

from batchcredal.cli.main import cli
from batchcredal.job.settings import Job

ROOT = Path(__file__).parents[1]


@pytest.mark.slow
def test_the_wheel_holds_every_file_and_runs_the_demo_away_from_the_checkout(tmp_path):
    source = tmp_path / "source"
    shutil.copytree(ROOT, source, ignore=shutil.ignore_patterns(".*", "*.egg-info", "build", "__pycache__"))
    subprocess.run(
        [sys.executable, "-m", "build", "--no-isolation", "-o", tmp_path, source], check=True, capture_output=True
    )
    with zipfile.ZipFile(next(tmp_path.glob("*.whl"))) as wheel:
        wheel.extractall(tmp_path / "installed")
        shipped = set(wheel.namelist())
    modules = {path.relative_to(ROOT / "src").as_posix() for path in ROOT.glob("src/**/*.py")}
    data = [*ROOT.glob("sql/**/*.sql"), ROOT / "sql/tables.toml", *ROOT.glob("schemas/*.json")]
    assert modules | {f"batchcredal/{path.relative_to(ROOT).as_posix()}" for path in data} <= shipped
    # -S keeps the editable install of the checkout out of sight.
    paths = os.pathsep.join([str(tmp_path / "installed"), sysconfig.get_path("purelib")])
    demo = [sys.executable, "-S", "-m", "batchcredal", "demo"]
    assert "Try next" in subprocess.check_output(demo, cwd=tmp_path, env=os.environ | {"PYTHONPATH": paths}, text=True)


def test_make_oldest_pins_each_dependency_and_extra_at_its_lower_bound():
    project = tomllib.loads((ROOT / "pyproject.toml").read_text())["project"]
    project["dependencies"].append("first>=1.2")
    project["optional-dependencies"]["new"] = ["second>=3; python_version >= '3.11'"]
    assert {"first==1.2", "second==3; python_version >= '3.11'"} < set(lower_bounds.pins(project))
    project["dependencies"].append("unbounded")
    with pytest.raises(SystemExit, match="no lower bound for unbounded"):
        lower_bounds.pins(project)


def test_the_schemas_are_up_to_date():
    for name, text in runpy.run_path(str(ROOT / "schemas/generate.py"))["schema_texts"]().items():
        assert (ROOT / "schemas" / name).read_text() == text, "Run `make schemas`."


@pytest.mark.slow
@pytest.mark.parametrize("example", sorted(ROOT.glob("jobs/*.toml")), ids=lambda path: path.name)
def test_the_example_jobs_run(project, example):
    tables = [f"CREATE TABLE {name} AS FROM '{name}.parquet'" for name in ("customers", "holdout", "outcomes")]
    project.execute(";".join(tables), "warehouse.duckdb")
    (night := project.folder / "features/day=2027-01-31").mkdir(parents=True)
    shutil.copy(project.folder / "customers.parquet", night)
    job = shutil.copy(example, project.folder)
    partition = ["--partition", "2027-01-31"] if "{partition}" in example.read_text() else []
    assert command("run", job, *partition).exit_code == 0
    assert command("sql", job, "SELECT count(*) AS n FROM predictions", "--csv").stdout == "n\n300\n"


@pytest.mark.slow
@pytest.mark.skipif(sys.platform != "linux", reason="the benchmarks read peak memory from /proc")
def test_the_benchmark_runs():
    call = [sys.executable, ROOT / "benchmarks/versus_mapie.py", "--rows", "2000", "--repeats", "1", "--memory"]
    call += ["--peer", "scikit-learn"]
    assert re.search(r"\| waveform \| [\d,]+ \| \d+\.\d\d ", subprocess.check_output(call, text=True))


@pytest.mark.slow
def test_the_readmes_query_prints_what_the_readme_shows(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    call, shown = re.search(
        r"\$ batchcredal (sql .*?\")\n(.*?)```", (ROOT / "README.md").read_text(), re.DOTALL
    ).groups()
    command("demo")
    assert command(*shlex.split(call)).stdout == shown


def test_the_docs_name_every_command_option_setting_and_column(project):
    commands, job_file, tables = ((ROOT / f"docs/{name}.md").read_text() for name in ("commands", "job-file", "tables"))
    for name, subcommand in cli.commands.items():
        assert f"batchcredal {name}" in commands
        assert not [
            option.opts
            for option in subcommand.params
            if option.opts[0].startswith("-") and option.opts[0] not in commands
        ]
    schema = Job.model_json_schema()
    names = {name for section in (schema, *schema["$defs"].values()) for name in section.get("properties", ())}
    assert {"delimiter", "coverage", "model"} <= names
    assert not [name for name in names if not re.search(rf"`\[?{name}\]?`", job_file)]
    tables += (ROOT / "docs/analysis.md").read_text()
    project.run()
    public = (
        "SELECT table_name, column_name FROM information_schema.columns WHERE table_name NOT LIKE '\\_%' ESCAPE '\\'"
    )
    names = {name for pair in project.sql(public) for name in pair} - {"customer_id"}
    assert not [name for name in names if f"`{name}`" not in tables]

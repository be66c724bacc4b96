"""The files of jobs/schedulers, run with a project's folder in place of /srv/churn."""

import configparser
import os
import shutil
import subprocess
import sys
from itertools import product
from pathlib import Path

import pytest
from airflow_stand_in import Airflow

JOBS = Path(__file__).parents[2] / "jobs"


@pytest.fixture
def store():
    return "directory"


@pytest.fixture
def installed(project):
    for file in [*JOBS.glob("schedulers/*.*"), JOBS / "schedulers/crontab", JOBS / "partitioned.toml"]:
        copy = Path(shutil.copy(file, project.folder))
        copy.write_text(file.read_text().replace("/srv/churn", str(project.folder)))
    (project.folder / ".venv").symlink_to(sys.prefix)
    project.write_night("2027-01-31", project.source)
    project.write_night("2027-01-31", project.source, "outcomes")
    return project


@pytest.mark.slow
def test_the_crontab_is_silent_until_something_is_wrong(installed):
    _, path, night, morning = (installed.folder / "crontab").read_text().splitlines()

    def mail(line):
        call = ["/bin/sh", "-c", line.split(maxsplit=5)[5]]
        return subprocess.run(
            call, env=dict([path.split("=")]), stdout=subprocess.PIPE, stderr=subprocess.STDOUT
        ).stdout

    assert b"Alert" in mail(morning)
    assert mail(night) + mail(morning) == b""
    assert installed.sql("SELECT rows_labelled FROM evaluations") == [(300,)]
    installed.write_night("2027-02-01", installed.source.drop("age"))
    assert b'no column "age"' in mail(night)


@pytest.mark.slow
def test_the_service_passes_on_a_refusal_and_does_not_retry_it(installed):
    unit = configparser.ConfigParser()
    unit.read(installed.folder / "churn.service")
    service = unit["Service"]
    installed.write_night("2027-02-01", installed.source.drop("age"))
    environment = os.environ | dict([service["Environment"].split("=")])
    code = subprocess.run(service["ExecStart"].split(), cwd=service["WorkingDirectory"], env=environment).returncode
    assert (code, str(code) in service["RestartPreventExitStatus"].split()) == (3, True)
    assert installed.sql("SELECT DISTINCT partition_id FROM predictions") == [("2027-01-31",)]


@pytest.fixture
def scripted(tmp_path):
    """A `batchcredal` that logs its call, then runs the shell code in the variable named for its subcommand."""
    program = tmp_path / ".venv/bin/batchcredal"
    program.parent.mkdir(parents=True)
    program.write_text(f"""#!/bin/sh\necho "$*" >> '{tmp_path}/calls'\neval "$(printenv "$1")"\n""")
    program.chmod(0o755)
    return tmp_path


def nightly(scripted, **steps):
    environment = {"PATH": f"{scripted}/.venv/bin:{os.defpath}", **steps}
    return subprocess.run([JOBS / "schedulers/nightly.sh", "job.toml"], env=environment).returncode


def nightly_with_codes(scripted, run, evaluate, prune):
    return nightly(scripted, run=f"exit {run}", evaluate=f"exit {evaluate}", prune=f"exit {prune}")


@pytest.mark.slow
def test_no_steps_code_hides_an_alert_from_the_nightly_script(scripted):
    nights = [codes for codes in product([0, 1, 2, 3, 4, 75, 130, 137], repeat=3) if 4 in codes[:2]]
    assert [codes for codes in nights if nightly_with_codes(scripted, *codes) != 4] == []
    assert len((scripted / "calls").read_text().splitlines()) == 3 * len(nights)


def test_stopping_the_nightly_script_does_not_hide_an_alert(scripted):
    assert nightly(scripted, run="exit 4", evaluate="kill -s TERM $PPID; exit 130") == 4
    assert "prune" not in (scripted / "calls").read_text()


@pytest.mark.parametrize(
    ("codes", "expected"), [((0, 0, 0), 0), ((75, 0, 0), 75), ((75, 3, 0), 3), ((3, 75, 2), 3), ((0, 0, 2), 2)]
)
def test_without_an_alert_the_nightly_script_passes_on_the_first_failure_but_75_last(scripted, codes, expected):
    assert nightly_with_codes(scripted, *codes) == expected


def airflow_for(folder, monkeypatch, exceptions_module="airflow.sdk.exceptions"):
    file = folder / "airflow_dag.py"
    file.write_text((JOBS / "schedulers/airflow_dag.py").read_text().replace("/srv/churn", str(folder)))
    return Airflow(file, monkeypatch, exceptions_module)


SUCCESS = {"score": "success", "evaluate": "success", "succeed": "success"}


@pytest.mark.parametrize("exceptions_module", ["airflow.exceptions", "airflow.sdk.exceptions"], ids=["3.0", "3.2"])
@pytest.mark.parametrize(
    ("context", "options"), [({"ds": "2027-01-31"}, "--partition 2027-01-31"), ({}, "--pending")], ids=["dated", "not"]
)
def test_the_dag_scores_the_logical_date_or_else_what_is_pending(
    scripted, monkeypatch, exceptions_module, context, options
):
    assert airflow_for(scripted, monkeypatch, exceptions_module).run(**context) == SUCCESS
    job = scripted / "partitioned.toml"
    assert (scripted / "calls").read_text().splitlines() == [f"run {job} {options}", f"evaluate {job}"]


@pytest.mark.parametrize(("subcommand", "task"), [("run", "score"), ("evaluate", "evaluate")])
@pytest.mark.parametrize(("code", "tries"), [(1, 1), (2, 1), (3, 1), (4, 1), (75, 7), (130, 7), (137, 7)])
def test_either_task_fails_the_night_and_is_retried_only_if_that_can_help(
    scripted, monkeypatch, subcommand, task, code, tries
):
    monkeypatch.setenv(subcommand, f"exit {code}")
    states = airflow_for(scripted, monkeypatch).run(ds="2027-01-31")
    assert states == SUCCESS | {task: "failed", "succeed": "upstream_failed"}
    assert [call.split()[0] for call in (scripted / "calls").read_text().splitlines()].count(subcommand) == tries


@pytest.mark.slow
def test_the_dag_publishes_real_partitions_with_and_without_a_logical_date(installed, monkeypatch):
    airflow = airflow_for(installed.folder, monkeypatch)
    partitions = "SELECT DISTINCT partition_id FROM predictions ORDER BY ALL"
    installed.write_night("2027-02-01", installed.source[:20])  # so few rows raise an alert
    assert airflow.run(ds="2027-01-31") == SUCCESS
    assert installed.sql(partitions) == [("2027-01-31",)]
    assert airflow.run() == SUCCESS | {"score": "failed", "succeed": "upstream_failed"}
    assert installed.sql(partitions) == [("2027-01-31",), ("2027-02-01",)]

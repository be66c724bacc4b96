"""The files of jobs/schedulers, run with a project's folder in place of /srv/churn."""

import configparser
import os
import runpy
import shutil
import subprocess
import sys
from pathlib import Path
from unittest.mock import MagicMock

import pytest

JOBS = Path(__file__).parents[1] / "jobs"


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


def test_the_service_passes_on_a_refusal_and_does_not_retry_it(installed):
    unit = configparser.ConfigParser()
    unit.read(installed.folder / "churn.service")
    service = unit["Service"]
    installed.write_night("2027-02-01", installed.source.drop("age"))
    environment = os.environ | dict([service["Environment"].split("=")])
    code = subprocess.run(service["ExecStart"].split(), cwd=service["WorkingDirectory"], env=environment).returncode
    assert (code, str(code) in service["RestartPreventExitStatus"].split()) == (3, True)
    assert installed.sql("SELECT DISTINCT partition_id FROM predictions") == [("2027-01-31",)]


def test_the_airflow_task_retries_only_what_a_retry_can_mend(installed, monkeypatch):
    """Airflow's decorators are stood in for, since it needs an environment of its own."""
    monkeypatch.setitem(sys.modules, "airflow.sdk", MagicMock())
    monkeypatch.setitem(sys.modules, "airflow.sdk.exceptions", MagicMock(AirflowFailException=LookupError))
    call = runpy.run_path(str(installed.folder / "airflow_dag.py"))["batchcredal"]
    call("run", "--partition", "2027-01-31")
    with pytest.raises(subprocess.CalledProcessError):
        call("run", "--partition", "2027-02-01")
    installed.write_night("2027-02-01", installed.source[:20])
    with pytest.raises(LookupError, match="exited 4"):
        call("run", "--partition", "2027-02-01")

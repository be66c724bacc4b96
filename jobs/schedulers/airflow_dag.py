"""Airflow 3: score the partition of the logical date, then take in late labels.

A run that is triggered by hand or by an asset may have no logical date. It scores every partition that is new or has
changed, since the clock cannot tell which one is meant.
"""

import subprocess
from datetime import UTC, datetime, timedelta

from airflow.sdk import dag, task

try:
    from airflow.sdk.exceptions import AirflowFailException
except ImportError:  # Airflow 3.0 and 3.1 have it only here, where later releases deprecate it.
    from airflow.exceptions import AirflowFailException

COMMAND = "/srv/churn/.venv/bin/batchcredal"
JOB = "/srv/churn/partitioned.toml"


def batchcredal(command: str, *options: str) -> None:
    finished = subprocess.run([COMMAND, command, JOB, *options])
    # No retry mends a bug (1), a wrong job (2) or refused data (3). An alert (4) is reported only once, so a retry
    # would exit 0 and turn the task green.
    if finished.returncode in (1, 2, 3, 4):
        raise AirflowFailException(f"batchcredal {command} exited {finished.returncode}. See its runbook.")
    finished.check_returncode()


@dag(
    schedule="15 2 * * *",
    start_date=datetime(2027, 1, 1, tzinfo=UTC),
    default_args={"retries": 6, "retry_delay": timedelta(minutes=10)},
)
def churn() -> None:
    @task
    def score(ds: str | None = None) -> None:
        """Airflow passes the logical date as `ds`, in the form 2027-01-31, if the run has one."""
        if ds is None:
            batchcredal("run", "--pending")
        else:
            batchcredal("run", "--partition", ds)

    @task(trigger_rule="all_done")  # earlier nights' labels come in even when tonight's run fails
    def evaluate() -> None:
        batchcredal("evaluate")

    @task
    def succeed() -> None:
        """The last task gives the night its state, so this one needs both."""

    scored, evaluated = score(), evaluate()
    scored >> evaluated
    [scored, evaluated] >> succeed()


churn()

"""Airflow 3: score the partition of the logical date, then take in late labels."""

import subprocess
from datetime import UTC, datetime, timedelta

from airflow.sdk import dag, task
from airflow.sdk.exceptions import AirflowFailException

COMMAND = "/srv/churn/.venv/bin/batchcredal"
JOB = "/srv/churn/partitioned.toml"


def batchcredal(command: str, *options: str) -> None:
    finished = subprocess.run([COMMAND, command, JOB, *options])
    # No retry mends these. After an alert it would find nothing to do, and turn the task green.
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
        batchcredal("run", "--partition", str(ds))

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

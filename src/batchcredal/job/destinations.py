"""The settings that say where results and news go once they are published: [[deliver]] and [notify]."""

from typing import Annotated, Literal, Self, get_args

from pydantic import Field, model_validator

from batchcredal.job.addresses import Address, DatabaseText, WebhookText
from batchcredal.job.section import PathText, Section, Text
from batchcredal.partition_names import PARTITION_MARK
from batchcredal.storage.urls import check_url

# They are written in this order. `runs` is last, so a reader of Delta tables who sees a run there finds all its rows.
DeliveredTable = Literal[
    "classes",
    "calibration",
    "automation",
    "tuning",
    "predictions",
    "vertices",
    "class_probabilities",
    "review_queue",
    "audit_sample",
    "confusions",
    "rejects",
    "calibration_rows",
    "feature_drift",
    "coverage",
    "coverage_by_class",
    "automation_outcomes",
    "set_sizes",
    "adapt_history",
    "evaluations",
    "alerts",
    "partitions",
    "runs",
]
# Each of these can have as many rows as `predictions`, or many times more.
_ONLY_ON_REQUEST = ("vertices", "class_probabilities", "review_queue")


class Deliver(Section):
    """A target, which is kept up to date with the results: `database` with its `schema`, or `delta`."""

    database: DatabaseText | None = None
    """A PostgreSQL database, as a postgresql:// URI or as profile://NAME."""
    schema_name: Text | None = Field(None, alias="schema")
    """The schema of `database` for this job's tables. By default, the job's name."""
    delta: PathText | None = None
    """A folder, here or at s3://, that gets a Delta table for each of the tables."""
    tables: Annotated[list[DeliveredTable], Field(min_length=1)] | None = None
    """The tables to deliver, such as ["predictions", "runs"]. docs/delivery.md lists them, and the usual ones."""

    @property
    def delivered(self) -> list[str]:
        """The tables to deliver, in the order in which they are written."""
        known = get_args(DeliveredTable)
        return [name for name in known if (name in self.tables if self.tables else name not in _ONLY_ON_REQUEST)]

    @model_validator(mode="after")
    def _names_one_target(self) -> Self:
        if (self.database is None) == (self.delta is None):
            raise ValueError('needs either "database", for PostgreSQL, or "delta". Give each target a section.')
        if self.database is not None and not isinstance(self.database, Address):
            raise ValueError('needs a postgresql:// URI or profile://NAME in "database". A DuckDB file is an [output].')
        if self.delta is not None:
            check_url(self.delta)
            if self.schema_name is not None:
                raise ValueError('has "schema", which only goes with "database". Take it out.')
            if PARTITION_MARK in self.delta:
                raise ValueError('has {partition} in "delta", but one table holds every partition. Take it out.')
        return self


class Notify(Section):
    """Who is told of alerts and failures."""

    webhook: WebhookText = ""
    """A URL to which each new alert and each failure is posted, as JSON that Slack accepts. If empty, none is."""

"""The settings of a job. schemas/job.schema.json is generated from them."""

import os
from typing import Annotated, Literal, Self

from pydantic import AfterValidator, BaseModel, BeforeValidator, ConfigDict, Field, model_validator

from batchcredal.choices import DISTANCES, Rule, checked_distance
from batchcredal.errors import listed

Text = Annotated[str, Field(min_length=1)]
PathText = Annotated[Text, AfterValidator(os.path.expanduser)]
Coverage = Annotated[float, Field(gt=0, le=0.999999)]
ColumnNames = Annotated[list[Text], BeforeValidator(lambda names: [names] if isinstance(names, str) else names)]


class Section(BaseModel):
    model_config = ConfigDict(extra="forbid", frozen=True, strict=True, use_attribute_docstrings=True)


class Csv(Section):
    """How a CSV file is written."""

    delimiter: Annotated[str, Field(min_length=1, max_length=1)] | None = None
    """The one character between fields. By default a comma, or a tab in a .tsv file."""
    decimal: Literal[".", ","] = "."
    """The decimal mark."""
    encoding: Text = "utf-8"
    """The text's encoding, such as "cp1252" or "utf-16"."""
    skip_rows: Annotated[int, Field(ge=0)] = 0
    """The lines above the header."""


class Location(Section):
    """Where a table is: `path`, or `database` with `table` or `query`."""

    path: PathText | None = None
    """A Parquet or CSV file, glob or folder. `{partition}` stands for the partition."""
    database: PathText | None = None
    """A DuckDB file."""
    table: Text | None = None
    """A table or view of `database`, as `name` or `schema.name`."""
    query: Text | None = None
    """One SELECT on `database`. `$partition` is bound to the partition."""
    csv: Csv | None = None
    """How the files of `path` are written, where they are CSV."""

    @model_validator(mode="after")
    def _names_one_table(self) -> Self:
        given = [name for name in ("path", "database", "table", "query") if getattr(self, name) is not None]
        if given not in (["path"], ["database", "table"], ["database", "query"]):
            seen = f"It has {listed(given)}" if given else "It has none of them"
            raise ValueError(f'needs "path" alone, or "database" with one of "table" and "query". {seen}.')
        return self


class Source(Location):
    """The rows to score."""

    key: ColumnNames = []
    """The columns that identify a row: unique and never NULL. Without them, rows are numbered."""
    keep: ColumnNames = []
    """Columns to carry into the results."""

    @model_validator(mode="after")
    def _names_each_column_once(self) -> Self:
        names = [name.casefold() for name in self.key + self.keep]
        repeated = sorted({name for name in names if names.count(name) > 1})
        if repeated:
            raise ValueError(f'names {listed(repeated)} more than once in "key" and "keep". Name it once.')
        return self


class CalibrationRows(Location):
    """Labelled rows that the model was not trained on."""

    label: Text
    """The column that holds the true class."""


class Labels(Location):
    """True classes of the scored rows, joined by key."""

    label: Text
    """The column that holds the true class."""
    partition_column: Text | None = None
    """The column that says to which partition a label belongs."""
    timeless: bool = False
    """Whether a key's label holds in every partition."""


class Credal(Section):
    """How credal sets are made."""

    discard: Literal["auto"] | Annotated[float, Field(ge=0, le=1)] = "auto"
    """The share of members to leave out: "auto", or a number from 0 to 1."""
    tune: Literal["u65", "u80", "coverage"] = "u65"
    """What `discard = "auto"` aims at: a utility, or the `coverage` of [conformal]."""
    distance: Annotated[str, AfterValidator(checked_distance), Field(examples=list(DISTANCES))] = "sqeuclidean"
    """How far a member is from the reference point."""
    rule: Rule = "maximality"
    """How a set of distributions becomes a set of classes."""
    include_reference: bool = True
    """Whether the reference point is a vertex, which keeps the prediction in its set."""
    costs: dict[str, dict[str, Annotated[float, Field(ge=0, allow_inf_nan=False)]]] = {}
    """For a true class, the cost of each prediction, 0 or more: `fraud = { ok = 10 }`. The others are 0/1."""


class Conformal(Section):
    """How conformal sets are made."""

    coverage: Coverage = 0.9
    """The share of sets that must hold the true class: above 0 and below 1."""
    per_class: bool = True
    """Whether that must hold for each class, and not only overall."""
    class_coverage: dict[str, Coverage] = {}
    """The coverage of named classes, above 0 and below 1, where it differs: `{ fraud = 0.99 }`."""
    empty: Literal["top", "keep", "accretive"] = "top"
    """What becomes of an empty set."""

    @model_validator(mode="after")
    def _classes_are_apart(self) -> Self:
        if self.class_coverage and not self.per_class:
            raise ValueError('has "class_coverage", which needs per_class = true.')
        return self


class Output(Section):
    """Where the results go."""

    database: PathText = "scores.duckdb"
    """A DuckDB file, which may be the source's own."""
    schema_name: Text = Field("main", alias="schema")
    """The schema for this job's tables. It belongs to the first job that writes it."""
    vertices: Literal["all", "imprecise", "none"] = "all"
    """The rows whose vertices are stored."""

    @model_validator(mode="after")
    def _is_one_ordinary_place(self) -> Self:
        if "{partition}" in self.database:
            raise ValueError('has {partition} in "database", but one file holds every partition. Take it out.')
        if self.schema_name.casefold() in ("information_schema", "pg_catalog"):
            raise ValueError(f'names the schema "{self.schema_name}", which is DuckDB\'s own. Name another.')
        return self


def _available_cores() -> int:
    return len(os.sched_getaffinity(0)) if hasattr(os, "sched_getaffinity") else os.cpu_count() or 1


class Checks(Section):
    """When a run is refused."""

    max_rejected: Annotated[float, Field(ge=0, le=1)] = 0
    """The share of rows that may go to `rejects`."""


class MemberColumns(Section):
    """In place of a model: the members' probabilities, already in the source and the calibration rows."""

    columns: Annotated[list[Text | list[Text]], Field(min_length=1)]
    """For each member, a list column, or a list of one column for each class."""
    classes: Annotated[list[bool | int | float | str], Field(min_length=1)]
    """The classes, in the order of the probabilities."""
    per_column: Annotated[int, Field(ge=1)] = 1
    """How many members each list column holds, as a list of lists."""


class Runtime(Section):
    """How the work is done. Nothing here changes a result."""

    threads: Annotated[int, Field(ge=1, le=1024, default_factory=_available_cores)]
    """The chunks scored at once. By default, one for each core."""
    chunk_rows: Annotated[int, Field(ge=1, le=2**22)] | None = None
    """The rows in a chunk. By default, as many as suit the model."""
    memory_limit: Annotated[str, Field(pattern=r"^[1-9][0-9]{0,5}(\.[0-9]+)? ?([MGT]i?B|[mgt]b)$")] | None = None
    """What DuckDB may use before it spills to disk, such as "2GB"."""
    lock_wait: Annotated[float, Field(ge=0)] = 30
    """Seconds to wait for another process to let go of a DuckDB file."""


class Job(Section):
    """A batchcredal job. Paths are relative to the job file."""

    name: Text
    """The job's name, which marks the output schema as its own."""
    model: PathText | None = None
    """A model directory, written by `export` or `train`."""
    members: MemberColumns | None = None
    source: Source
    calibration: CalibrationRows | None = None
    labels: Labels | None = None
    credal: Credal = Credal()
    conformal: Conformal = Conformal()
    output: Output = Output()
    checks: Checks = Checks()
    runtime: Runtime = Field(default_factory=lambda: Runtime.model_validate({}))

    @model_validator(mode="after")
    def _sections_agree(self) -> Self:
        if (self.model is None) == (self.members is None):
            raise ValueError('needs either "model", a model directory, or a [members] section.')
        if self.calibration is None and self.credal.discard == "auto":
            raise ValueError("needs a [calibration] section, or else a number for discard under [credal].")
        if self.labels is not None and not self.source.key:
            raise ValueError("has [labels], which are joined by key. Set key under [source].")
        return self

"""The settings of a job. Those that say where a table is are in locations.py."""

from typing import Annotated, Any, Literal, Self

from pydantic import AfterValidator, Field, model_validator

from batchcredal.job.destinations import Deliver, Notify
from batchcredal.job.locations import CalibrationRows, Labels, Source
from batchcredal.job.section import ColumnNames, PathText, Section, Text
from batchcredal.machine import default_threads
from batchcredal.storage.urls import S3_SCHEME, check_url, has_credentials, may_hold_secret
from batchcredal.vocabulary import DISTANCES, Rule, TreeEngine, checked_distance

Coverage = Annotated[float, Field(gt=0, le=0.999999)]
ErrorRate = Annotated[float, Field(ge=0, lt=1)]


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
    score: Literal["label", "aps", "raps"] = "label"
    """How a class's plausibility is measured. "label" gives the smallest sets."""
    raps_penalty: Annotated[float, Field(ge=0, le=1)] = 0.01
    """What "raps" adds for each place by which a class's rank is beyond `raps_free_ranks`."""
    raps_free_ranks: Annotated[int, Field(ge=1)] = 1
    """How many of a row's most probable classes have no penalty under "raps"."""
    groups: ColumnNames = []
    """Columns within each combination of whose values the promise must hold. They are carried into the results."""
    adapt: bool = False
    """Whether each partition's thresholds follow the labels of earlier ones."""
    window: Annotated[int, Field(ge=1, le=90)] = 14
    """How many earlier partitions with labels the thresholds are fitted to, where they adapt."""

    @model_validator(mode="after")
    def _settings_agree(self) -> Self:
        if self.class_coverage and not self.per_class:
            raise ValueError('has "class_coverage", which needs per_class = true.')
        if self.empty == "accretive" and (self.score != "label" or self.groups or self.adapt):
            raise ValueError(
                'has empty = "accretive", which does not go with groups, adapt or another score. Use "top".'
            )
        if len({name.casefold() for name in self.groups}) < len(self.groups):
            raise ValueError('names a column more than once in "groups". Name it once.')
        return self


class Automation(Section):
    """Which rows may be acted on without review."""

    max_error: ErrorRate = 0.05
    """The most that may be wrong of the rows automated as each class: from 0, which automates none, to below 1."""
    confidence: Annotated[float, Field(ge=0.5, le=0.999999)] = 0.95
    """The chance that the calibration rows give a class a threshold that keeps this promise."""
    class_max_error: dict[str, ErrorRate] = {}
    """The `max_error` of named classes, from 0 to below 1, where it differs: `{ fraud = 0.2 }`."""
    audit: Annotated[float, Field(ge=0, le=1)] = 0.02
    """The share of automated rows that `audit_sample` lists, for people to label."""


class Output(Section):
    """Where the results go."""

    database: PathText = "scores.duckdb"
    """A DuckDB file, which may be the source's own."""
    directory: PathText | None = None
    """In place of `database`: a folder of Parquet files, here or at s3://."""
    schema_name: Text = Field("main", alias="schema")
    """The schema for this job's tables. It belongs to the first job that writes it."""
    vertices: Literal["all", "imprecise", "none"] = "all"
    """The rows whose vertices are stored."""

    @property
    def path(self) -> str:
        """The path or URL of the store, as the job file gives it."""
        return self.directory or self.database

    @model_validator(mode="after")
    def _names_one_usable_store(self) -> Self:
        if may_hold_secret(self.database) and not self.database.startswith(S3_SCHEME):
            raise ValueError(
                'has a URL or a connection string in "database". Give a file. A server goes in [[deliver]].'
            )
        check_url(self.path, takes_s3=self.directory is not None)
        if self.directory is not None and "database" in self.model_fields_set:
            raise ValueError('has both "database" and "directory". Keep one.')
        if "{partition}" in self.path:
            raise ValueError(f'has {{partition}} in "{self.path}", but one store holds every partition. Take it out.')
        if self.schema_name.casefold() in ("information_schema", "pg_catalog"):
            raise ValueError(f'names the schema "{self.schema_name}", which is DuckDB\'s own. Name another.')
        return self


class Checks(Section):
    """When a run is refused."""

    max_rejected: Annotated[float, Field(ge=0, le=1)] = 0
    """The share of rows that may go to `rejects`."""
    allow_empty: bool = False
    """Whether a source with no rows is published, which empties its partition."""


class Alerts(Section):
    """What raises an alert."""

    coverage: bool = True
    """Whether to compare coverage with what the job promises."""
    automation: bool = True
    """Whether to compare the error among automated rows with what the job promises."""
    drift: bool = True
    """Whether to compare the features, set sizes, empty sets and class shares with the calibration rows'."""
    ignore_features: ColumnNames = []
    """Features that are expected to move, such as the month, and so raise no alert."""
    volume: bool = True
    """Whether to compare the number of rows with recent runs'."""
    min_effect: Annotated[float, Field(ge=0, le=3)] = 0.1
    """The least change of a share that matters, as Cohen's h: 0.1 is from 50% to 55%, or from 90% to 87%."""
    volume_ratio: Annotated[float, Field(gt=1, allow_inf_nan=False)] = 2
    """The factor by which the number of rows must differ from every recent run's."""


class MemberColumns(Section):
    """In place of a model: the members' probabilities, already in the source and the calibration rows."""

    columns: Annotated[list[Text | list[Text]], Field(min_length=1)]
    """For each member, a list column, or a list of one column for each class. With two, the second's is enough."""
    classes: Annotated[list[bool | int | float | str], Field(min_length=1)]
    """The classes, in the order of the probabilities."""
    per_column: Annotated[int, Field(ge=1)] = 1
    """How many members each list column holds, as a list of lists."""


class Runtime(Section):
    """How the work is done. Nothing here changes a result."""

    threads: Annotated[int, Field(ge=1, le=1024, default_factory=default_threads)]
    """The chunks scored at once. By default, one for each core that the process may use, within its memory."""
    chunk_rows: Annotated[int, Field(ge=1, le=2**22)] | None = None
    """The rows in a chunk. By default, as many as suit the model."""
    memory_limit: Annotated[str, Field(pattern=r"^[1-9][0-9]{0,5}(\.[0-9]+)? ?([MGT]i?B|[mgt]b)$")] | None = None
    """What DuckDB may use before it spills to disk, such as "2GB"."""
    trees: TreeEngine = "auto"
    """What runs trees. "auto" takes the compiled walk if the table repays its start-up."""
    lock_wait: Annotated[float, Field(ge=0)] = 30
    """Seconds to wait for another process to let go of a DuckDB file, or of the partition."""
    lock_lease: Annotated[float, Field(ge=1, le=86400)] = 60
    """Seconds after which a lock on S3 passes to another machine, once its holder has fallen silent."""
    checkpoint_every: Annotated[float, Field(ge=0)] = 10
    """Seconds between checkpoints."""
    reader_grace: Annotated[float, Field(ge=0)] = 3600
    """Seconds for which the files of a `directory` outlive their last manifest, for readers that are still open."""
    spark_master: Text | None = None
    """Score on this Spark cluster, such as "yarn" or "spark://host:7077"."""

    @model_validator(mode="after")
    def _holds_no_secret(self) -> Self:
        if has_credentials(self.spark_master or ""):
            raise ValueError("has credentials in spark_master. Give those in Spark's own configuration.")
        return self


class Job(Section):
    """A batchcredal job. Paths are relative to the job file."""

    name: Text
    """The job's name, which marks the output schema as its own."""
    model: PathText | None = None
    """A model directory, written by `export` or `train`, here or at s3://."""
    members: MemberColumns | None = None
    source: Source
    calibration: CalibrationRows | None = None
    labels: Labels | None = None
    credal: Credal = Credal()
    conformal: Conformal = Conformal()
    automation: Automation = Automation()
    output: Output = Output()
    deliver: list[Deliver] = []
    """The targets, each in a section of its own, whose heading has double brackets: [[deliver]]."""
    notify: Notify = Notify()
    checks: Checks = Checks()
    alerts: Alerts = Alerts()
    runtime: Runtime = Field(default_factory=lambda: Runtime.model_validate({}))

    def recorded(self) -> dict[str, Any]:
        """Return the settings as the `runs` table records them, with the defaults filled in."""
        unused: dict[str, Any] = {"notify": True, "deliver": True}  # Neither has any bearing on a run.
        unused |= {"output": {"database"}} if self.output.directory else {}
        return self.model_dump(mode="json", by_alias=True, exclude_none=True, exclude=unused)

    @model_validator(mode="after")
    def _sections_agree(self) -> Self:
        check_url(self.model or "")
        if (self.model is None) == (self.members is None):
            raise ValueError('needs either "model", a model directory, or a [members] section.')
        places = [(target.database, target.schema_name or self.name, target.delta) for target in self.deliver]
        if len(set(places)) < len(places):
            raise ValueError("has the same target in two [[deliver]] sections. List all its tables in one.")
        if self.calibration is None and self.credal.discard == "auto":
            raise ValueError("needs a [calibration] section, or else a number for discard under [credal].")
        if self.calibration is None and "automation" in self.model_fields_set:
            raise ValueError("has [automation], which is fitted to labelled rows. Add a [calibration] section.")
        if self.labels is not None and not self.source.key:
            raise ValueError("has [labels], which are joined by key. Set key under [source].")
        if self.calibration is None and (self.conformal.groups or self.conformal.adapt):
            raise ValueError("has groups or adapt under [conformal], which need a [calibration] section.")
        if self.conformal.adapt and self.labels is None:
            raise ValueError("has adapt = true, which follows late labels. Add a [labels] section.")
        if self.calibration and self.calibration.label.casefold() in map(str.casefold, self.conformal.groups):
            raise ValueError("has the label among its groups. For a promise to each class, set per_class = true.")
        carried = {name.casefold() for name in self.source.key + self.source.kept}
        if others := [name for name in self.conformal.groups if name.casefold() not in carried]:
            source = self.source.model_copy(update={"keep": self.source.keep + others})
            return self.model_copy(update={"source": source})
        return self

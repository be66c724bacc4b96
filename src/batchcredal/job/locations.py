"""The settings that say where a table is: [source], [calibration] and [labels]."""

import re
from typing import Annotated, Literal, Self

from pydantic import AfterValidator, Field, model_validator

from batchcredal.errors import listed
from batchcredal.job.addresses import Address, DatabaseText
from batchcredal.job.section import ColumnNames, PathText, Section, Text
from batchcredal.storage.urls import check_url


class Csv(Section):
    """How a CSV file is written."""

    delimiter: Annotated[str, Field(min_length=1, max_length=1)] | None = None
    """The one character between fields. A comma, a semicolon, a tab or "|" is recognised without it."""
    decimal: Literal[".", ","] = "."
    """The decimal mark. A comma is recognised without it, where no number has a point and one is like 1,5."""
    encoding: Text = "utf-8"
    """The text's encoding, such as "cp1252" or "utf-16"."""
    skip_rows: Annotated[int, Field(ge=0)] = 0
    """The lines above the header."""
    null_values: list[str] | None = None
    """The texts that mean a missing value in every column, in place of the usual marks in columns of numbers."""


def _checked_iceberg_name(name: str) -> str:
    if not re.fullmatch(r"[\w-]+(\.[^./:@]+){2,}", name):
        raise ValueError('Give catalog.namespace.table, such as "prod.ml.features".')
    return name


class Location(Section):
    """Where a table is: `path`, `iceberg`, or `database` with `table` or `query`."""

    path: PathText | None = None
    """A Parquet or CSV file, glob or folder, or a Delta table, here or at s3://. `{partition}` is the partition."""
    database: DatabaseText | None = None
    """A DuckDB file, a postgresql:// URI, or profile://NAME for the connection profile of any ADBC driver."""
    table: Text | None = None
    """A table or view of `database`, as `name` or `schema.name`."""
    query: Text | None = None
    """One SELECT on `database`. `$partition` is bound to the partition."""
    iceberg: Annotated[str, AfterValidator(_checked_iceberg_name)] | None = None
    """An Iceberg table, as `catalog.namespace.table`. The catalog is one of pyiceberg's own configuration."""
    partition_column: Text | None = None
    """The column that picks the partition of a Delta, Iceberg or database table."""
    csv: Csv | None = None
    """How the files of `path` are written, where they are CSV."""

    @property
    def place(self) -> str:
        """The path, the database or the Iceberg table, without any credentials."""
        return str(self.path or self.database or self.iceberg)

    @property
    def is_at_a_path(self) -> bool:
        """Whether `place` is a path, and not a name on a server or in a catalog."""
        return self.iceberg is None and not isinstance(self.database, Address)

    @property
    def listing(self) -> Location | None:
        """The query that lists this table's partitions, if it has one."""
        return None

    @model_validator(mode="after")
    def _names_one_table(self) -> Self:
        given = [name for name in ("path", "iceberg", "database", "table", "query") if getattr(self, name) is not None]
        if given not in (["path"], ["iceberg"], ["database", "table"], ["database", "query"]):
            seen = f"It has {listed(given)}" if given else "It has none of them"
            raise ValueError(f'needs "path" or "iceberg" alone, or "database" with one of "table" and "query". {seen}.')
        if self.is_at_a_path:
            check_url(self.place, takes_s3=self.path is not None)
        return self


def _checked_time_format(time_format: str) -> str:
    """Check that a strptime format names a year, repeats no code, and uses %G and %V only together."""
    codes = re.findall("%(.?)", time_format.replace("%%", ""))
    is_readable = len(set(codes)) == len(codes) and set(codes) <= set("YyGmbBdjVWUuwaAHIpMSfz")
    if not (is_readable and set(codes) & set("YyG")) or ("V" in codes) != ("G" in codes):
        raise ValueError('Name the year, and each unit once, as in "%Y%m", "%d.%m.%Y" or the ISO week "%G-W%V".')
    return time_format


class Source(Location):
    """The rows to score."""

    key: ColumnNames = []
    """The columns that identify a row: unique and never NULL. Without them, rows are numbered."""
    keep: ColumnNames = []
    """Columns to carry into the results."""
    segments: ColumnNames = []
    """Columns by whose values `coverage` is also given. They are carried into the results."""
    partition_query: Text | None = None
    """A SELECT on `database` that lists the partitions of `query` or `partition_column`, for `run --pending`."""
    partition_format: Annotated[str, AfterValidator(_checked_time_format)] | None = None
    """How a partition's name spells its time, in the codes of Python's strptime, such as "%Y%m" or "%d.%m.%Y"."""

    @property
    def listing(self) -> Location | None:
        return None if self.partition_query is None else Location(database=self.database, query=self.partition_query)

    @property
    def kept(self) -> list[str]:
        """The columns to carry into the results beside the key: `keep`, and then any other `segments`."""
        carried = {name.casefold() for name in self.key + self.keep}
        return self.keep + list({n.casefold(): n for n in self.segments if n.casefold() not in carried}.values())

    @model_validator(mode="after")
    def _names_each_column_once(self) -> Self:
        names = [name.casefold() for name in self.key + self.keep]
        repeated = sorted({name for name in names if names.count(name) > 1})
        if repeated:
            raise ValueError(f'names {listed(repeated)} more than once in "key" and "keep". Name it once.')
        if self.partition_query is not None and not (self.query or (self.table and self.partition_column)):
            raise ValueError(
                'has "partition_query", which lists the partitions of a "query", or of a "table" with a '
                '"partition_column". Take it out.'
            )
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
    latest_by: Text | None = None
    """A column of times or numbers. Of a key's labels, the one with the greatest value is taken."""

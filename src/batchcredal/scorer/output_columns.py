"""The result columns of `predictions`, each declared once, and the `vertices` table.

A column's Arrow type, its position in the views, its COMMENT, its entry in schemas/tables.json and the reservation of
its name all follow from `RESULT_COLUMNS`. A new column needs an entry there, and a migration that adds it to `_scored`
and `_votes`.
"""

from collections.abc import Callable
from dataclasses import dataclass

import numpy as np
import pyarrow as pa

from batchcredal.decide.members import Members
from batchcredal.scorer.arrow_lists import class_lists, probability_lists
from batchcredal.scorer.decisions import Decisions


@dataclass(frozen=True)
class ResultColumn:
    name: str
    sql_type: str  # CLASS stands for the SQL type of the model's classes.
    description: str
    # Makes the column for a block of rows, given the model's classes. It returns None for a column of NULLs.
    build: Callable[[Decisions, pa.Array], pa.Array | None]
    # Where a DuckDB store does not hold the column as it is: SQL that derives it in sql/views/database.sql.
    unpacked_by: str | None = None
    # The store format that added the column, and SQL for its value in the rows of earlier formats.
    since_format: int = 2
    earlier_value: str = "NULL"

    def arrow_type(self, classes: pa.Array) -> pa.DataType:
        element = {"CLASS": classes.type, "BOOLEAN": pa.bool_(), "FLOAT": pa.float32(), "VARCHAR": pa.string()}[
            self.sql_type.rstrip("[]")
        ]
        return pa.list_(element) if self.sql_type.endswith("[]") else element


_COARSE = "With pure leaves it is coarse, mostly 0 or 1."
# A DuckDB store holds bounds only for the classes listed in `_bounded`. This SQL expands them to every class, given the
# stored column and the value for the other classes.
_BOUND = "list_transform(reference, lambda _value, _position: coalesce({}[list_position(_bounded, _position)], {}))"

RESULT_COLUMNS = (
    ResultColumn(
        "prediction",
        "CLASS",
        "The class with the least expected cost at the reference point.",
        lambda block, classes: classes.take(block.credal.prediction),
    ),
    ResultColumn(
        "credal_set",
        "CLASS[]",
        "The classes that the kept members cannot rule out.",
        lambda block, classes: class_lists(block.credal.sets, classes),
    ),
    ResultColumn(
        "conformal_set",
        "CLASS[]",
        "The classes that reach their threshold. It has a promised coverage. NULL without calibration.",
        lambda block, classes: None if block.conformal is None else class_lists(block.conformal, classes),
    ),
    ResultColumn(
        "conformal_was_empty",
        "BOOLEAN",
        "Whether no class reached its uncompleted threshold: the first sign of drift.",
        lambda block, _: None if block.conformal_was_empty is None else pa.array(block.conformal_was_empty),
    ),
    ResultColumn(
        "probabilities",
        "FLOAT[]",
        "The members' mean, in class order.",
        lambda block, _: probability_lists(block.probabilities),
    ),
    ResultColumn(
        "reference",
        "FLOAT[]",
        "The reference point: the distribution nearest to all the members, in class order.",
        lambda block, _: probability_lists(block.credal.reference),
        unpacked_by="reference",
    ),
    ResultColumn(
        "lower_probabilities",
        "FLOAT[]",
        f"Each class's least probability over the vertices. {_COARSE}",
        lambda block, _: probability_lists(block.credal.lower),
        unpacked_by=_BOUND.format("_lower", "0::FLOAT"),
    ),
    ResultColumn(
        "upper_probabilities",
        "FLOAT[]",
        f"Each class's greatest probability over the vertices. {_COARSE}",
        lambda block, _: probability_lists(block.credal.upper),
        unpacked_by=_BOUND.format("_upper", "_value"),
    ),
    ResultColumn(
        "automate",
        "BOOLEAN",
        "Whether to act on prediction without review. Such rows have a promised error rate for each class. Never NULL.",
        lambda block, _: pa.array(block.automate),
        since_format=3,
        earlier_value="false",
    ),
    ResultColumn(
        "conformal_group",
        "VARCHAR",
        "The row's group, whose thresholds it got. NULL for a job without groups.",
        lambda block, _: None if block.groups is None else block.groups.dictionary_decode(),
        since_format=3,
    ),
    ResultColumn(
        "conformal_scores",
        "FLOAT[]",
        "What the thresholds were compared with, in class order. NULL where that is the probabilities.",
        lambda block, _: None if block.scores is None else probability_lists(block.scores),
        since_format=3,
    ),
)
RESULT_NAMES = [column.name for column in RESULT_COLUMNS]

VERTEX_SCHEMA = pa.schema(
    {"row_number": pa.int64(), "vertex": pa.int32(), "members": pa.int32(), "probabilities": pa.list_(pa.float32())}
)


def prediction_schema(classes: pa.Array) -> pa.Schema:
    return pa.schema({column.name: column.arrow_type(classes) for column in RESULT_COLUMNS})


def prediction_columns(block: Decisions, classes: pa.Array) -> pa.Table:
    """Build every result column for a block of rows."""
    built = {}
    for column in RESULT_COLUMNS:
        values = column.build(block, classes)
        built[column.name] = pa.nulls(len(block.rows), column.arrow_type(classes)) if values is None else values
    return pa.table(built)


def vertex_columns(block: Decisions, kept: Members, first_row: int, *, include_reference: bool) -> pa.Table:
    """Build a block's rows of the `vertices` table from its `kept` members.

    `first_row` counts the rows before the block's chunk. Each row's vertices are numbered from 1. With
    `include_reference`, its reference point is added as vertex 0, with no members.
    """
    rows = kept.rows
    counts = kept.counts
    points = kept.distributions.ticks.take(kept.ids, axis=0)
    numbers = np.arange(len(rows)) - kept.offsets[rows] + 1
    if include_reference:
        starts = np.flatnonzero(numbers == 1)
        points = np.insert(points, starts, block.credal.reference[rows[starts]], axis=0)
        rows = np.insert(rows, starts, rows[starts])
        numbers = np.insert(numbers, starts, 0)
        counts = np.insert(counts, starts, 0)
    row_numbers = first_row + block.rows[rows] + 1
    return pa.table([row_numbers, numbers, counts, probability_lists(points)], schema=VERTEX_SCHEMA)

"""The kinds of container that a sample comes in, and how to put other rows in the same kind, with the same types."""

from abc import ABC, abstractmethod
from collections.abc import Mapping, Sequence
from contextlib import suppress
from dataclasses import dataclass
from typing import Any

import numpy as np
import pandas as pd
import polars as pl
import pyarrow as pa
from scipy import sparse

from batchcredal.columns import as_arrow, find_columns, innermost, is_list, is_text
from batchcredal.decide.grid import Floats, Indices
from batchcredal.errors import DataError, UsageError
from batchcredal.export.readers.columns import NAN, Sampled, null_object, plain_values
from batchcredal.export.readers.feeds import as_dense, as_matrix
from batchcredal.export.readers.steps import MOST_COLUMNS

# The export uses at most this many of the sample's first rows.
SAMPLE_ROWS = 20_000
# A matrix is compared in dense form, so a wide one gives fewer rows. This many values take 128 MB.
_MOST_MATRIX_VALUES = 2**24


@dataclass(frozen=True)
class MadeUp:
    """Rows that are to be put in a container. A column is identified by its index in `names`."""

    names: Sequence[str]
    numbers: Floats  # [rows, names], with NaN for NULL
    objects: Mapping[int, list[Any]]  # the columns that hold other values in place of those numbers
    fits: Sequence[bool]  # whether a column's values can have the type that it has in the sample

    def column(self, index: int) -> Any:
        return self.objects[index] if index in self.objects else self.numbers[:, index]


class Container(ABC):
    """A sample in the kind of table or matrix that the user gave. `table` has its first rows as a job reads them."""

    description: str
    # False where the estimator is never shown the sample itself, but only rows that are rebuilt from its values.
    is_as_given = True

    def __init__(self, table: pa.Table) -> None:
        if not table.num_rows:
            raise DataError("The sample has no rows. Give some rows like those that the model will score.")
        self.table = table.slice(0, SAMPLE_ROWS)
        for index, field in enumerate(table.schema):
            if field.type == pa.string_view():  # pyarrow cannot take rows from these
                self.table = self.table.set_column(index, field.name, self.table[index].cast(pa.large_string()))
        self._spellings: dict[str, str | None] = {name: name for name in table.column_names}

    def spelling(self, name: str) -> str | None:
        """The sample's name for a column of the estimator's, or None if it has no such column."""
        if name not in self._spellings:
            try:
                self._spellings[name] = find_columns([name], self.table.column_names, "the sample", "the model")[0]
            except DataError:  # reported when the sample is bound, if the model needs the column
                self._spellings[name] = None
        return self._spellings[name]

    def column(self, name: str) -> Any:
        own = self.spelling(name)
        return pa.chunked_array([], pa.null()) if own is None else self.table[own]

    def number_type(self, name: str) -> np.dtype[Any]:
        """The numpy type that has the same values as the column, or else float64."""
        kind = innermost(self.column(name).type)[0]
        is_plain = pa.types.is_floating(kind) or pa.types.is_integer(kind) or pa.types.is_boolean(kind)
        return np.dtype(kind.to_pandas_dtype() if is_plain else np.float64)

    def sampled(self, name: str) -> Sampled:
        column = self.column(name)
        values = [] if pa.types.is_nested(column.type) else dict.fromkeys(column.to_pylist())
        is_categorical = is_text(column.type) or pa.types.is_dictionary(column.type)
        return Sampled(tuple(value for value in values if not pd.isna(value)), is_categorical)

    def null_objects(self, name: str) -> list[Any]:
        """What a NULL in this column of text or objects may be when scikit-learn gets it, the likeliest first."""
        return [None]

    @abstractmethod
    def made_up(self, rows: MadeUp) -> Any:
        """Put made-up rows in this kind of container, with the sample's column types where the values fit them."""

    def given(self, positions: Indices, names: Sequence[str]) -> Any:
        """Return the sample's own rows at these positions, with their values and types unchanged."""
        raise NotImplementedError("Only a container that `is_as_given` has rows of its own.")

    @abstractmethod
    def select(self, rows: Any, names: Sequence[str], is_named: bool) -> Any:
        """Select one estimator's columns from rows in this kind of container.

        `is_named` says whether the estimator was fitted on a frame with names, or on an array.
        """


class ArrowContainer(Container):
    description = "an Arrow table"

    def __init__(self, table: pa.Table) -> None:
        """Decode the dictionary columns, since pyarrow gives numpy the last category for a NULL in one."""
        table = table.slice(0, SAMPLE_ROWS)
        self.dictionaries_with_nulls = []
        for index, field in enumerate(table.schema):
            if pa.types.is_dictionary(field.type):
                self.dictionaries_with_nulls += [field.name] if table[index].null_count else []
                kind = pa.large_string() if is_text(field.type) else field.type.value_type
                decoded = table[index].cast(pa.dictionary(field.type.index_type, kind)).cast(kind)
                table = table.set_column(index, field.name, decoded)
        super().__init__(table)

    def made_up(self, rows: MadeUp) -> Any:
        return pa.table({name: self._array(rows, index) for index, name in enumerate(rows.names)})

    def given(self, positions: Indices, names: Sequence[str]) -> Any:
        absent = pa.array(np.zeros(len(positions)))
        return pa.table({name: self.column(name).take(positions) if self.spelling(name) else absent for name in names})

    def select(self, rows: Any, names: Sequence[str], is_named: bool) -> Any:
        return rows.select(names) if is_named else np.array(rows.select(names))

    def _array(self, rows: MadeUp, index: int) -> pa.Array:
        values = pa.array(rows.column(index), from_pandas=True)
        if rows.fits[index]:
            with suppress(pa.ArrowException):
                return values.cast(self.column(rows.names[index]).type)
        return values


class PolarsContainer(Container):
    description = "a polars frame"

    def __init__(self, frame: pl.DataFrame) -> None:
        self._frame = frame.head(SAMPLE_ROWS)
        super().__init__(as_arrow(self._frame))

    def made_up(self, rows: MadeUp) -> Any:
        columns = []
        for index, name in enumerate(rows.names):
            values = pl.Series(name, pa.array(rows.column(index), from_pandas=True))
            if rows.fits[index] and (own := self.spelling(name)):
                with suppress(pl.exceptions.PolarsError):  # an Enum cannot hold a category that it lacks
                    values = values.cast(self._frame[own].dtype)
            columns.append(values)
        return pl.DataFrame(columns)

    def given(self, positions: Indices, names: Sequence[str]) -> Any:
        absent = np.zeros(len(positions))
        return pl.DataFrame(
            {name: self._frame[own][positions] if (own := self.spelling(name)) else absent for name in names}
        )

    def select(self, rows: Any, names: Sequence[str], is_named: bool) -> Any:
        return rows[names] if is_named else rows[names].to_numpy(writable=True)


class PandasContainer(Container):
    description = "a pandas frame"

    def __init__(self, frame: pd.DataFrame, needed: Sequence[str]) -> None:
        frame = frame.head(SAMPLE_ROWS)
        self._has_names = all(isinstance(name, str) for name in frame.columns)
        # Arrow has no sparse columns.
        dense = frame.copy(deep=False)
        for index, kind in enumerate(frame.dtypes):
            if isinstance(kind, pd.SparseDtype):
                own_type = kind.subtype if kind.kind == "f" else None  # numpy would widen float32 to suit the fill
                dense.isetitem(index, np.asarray(frame.iloc[:, index], dtype=own_type))
        super().__init__(as_arrow(dense, needed))
        levels = {
            str(name): frame.index.get_level_values(name).to_series()
            for name in frame.index.names
            if isinstance(name, str)
        }
        self._columns = levels | {str(name): column for name, column in frame.items()}

    def sampled(self, name: str) -> Sampled:
        if (own := self.spelling(name)) and isinstance(kind := self._columns[own].dtype, pd.CategoricalDtype):
            return Sampled(tuple(plain_values(list(kind.categories))), is_categorical=True, is_declared=True)
        return super().sampled(name)

    def null_objects(self, name: str) -> list[Any]:
        column = self._columns[self.spelling(name) or name]
        if column.dtype != object:
            return [pd.NA if getattr(column.dtype, "na_value", None) is pd.NA else NAN]
        return _nulls_among(column.to_numpy())

    def made_up(self, rows: MadeUp) -> Any:
        return pd.DataFrame({name: self._series(rows, index) for index, name in enumerate(rows.names)})

    def given(self, positions: Indices, names: Sequence[str]) -> Any:
        absent = np.zeros(len(positions))
        return pd.DataFrame(
            {
                name: self._columns[own].iloc[positions].reset_index(drop=True)
                if (own := self.spelling(name))
                else absent
                for name in names
            }
        )

    def select(self, rows: Any, names: Sequence[str], is_named: bool) -> Any:
        if is_named:
            return rows[names]
        # scikit-learn keeps no names from a frame whose columns are numbered, so it may have been fitted on this one.
        return as_matrix(rows[names]).copy() if self._has_names else rows[names].set_axis(range(len(names)), axis=1)

    def _series(self, rows: MadeUp, index: int) -> Any:
        values = pd.Series(rows.column(index), dtype=object if index in rows.objects else np.float64)
        if not (own := self.spelling(rows.names[index])):
            return values
        kind = self._columns[own].dtype
        holds_no_nan = isinstance(kind, np.dtype | pd.SparseDtype) and kind.kind in "iub"
        if not rows.fits[index] or (holds_no_nan and values.isna().any()):
            return values.astype(pd.SparseDtype(float, 0)) if isinstance(kind, pd.SparseDtype) else values
        if kind == np.dtype(object):  # such as booleans with None among them
            return values.astype(object).where(
                values.notna() | is_text(self.table[own].type), self.null_objects(own)[0]
            )
        if isinstance(kind, pd.CategoricalDtype):
            return values.infer_objects().astype("category")  # with its own categories, which may be new ones
        with suppress(TypeError, ValueError, pa.ArrowException):
            return values.astype(kind)
        return values


class StandIn(Container):
    """A pandas frame with numpy's types, for a sample that cannot be what the estimator was fitted on."""

    description = "a pandas frame"
    is_as_given = False

    def __init__(self, table: pa.Table, keeps_integers: bool) -> None:
        super().__init__(table)
        self._keeps_integers = keeps_integers

    def number_type(self, name: str) -> np.dtype[Any]:
        kind = super().number_type(name)
        is_kept = kind.kind == "f" or (self._keeps_integers and not self.column(name).null_count)
        return kind if is_kept else np.dtype(np.float64)

    def null_objects(self, name: str) -> list[Any]:
        return [NAN, None]

    def made_up(self, rows: MadeUp) -> Any:
        columns = {}
        for index, name in enumerate(rows.names):
            if index in rows.objects:
                columns[name] = pd.Series(rows.objects[index], dtype=object)
            else:
                columns[name] = pd.Series(
                    rows.numbers[:, index].astype(self.number_type(name) if rows.fits[index] else float)
                )
        return pd.DataFrame(columns)

    def select(self, rows: Any, names: Sequence[str], is_named: bool) -> Any:
        return rows[names] if is_named else rows[names].to_numpy(copy=True)


class MatrixContainer(Container):
    """A numpy array, or a scipy matrix or array in any sparse format."""

    description = "a matrix"

    def __init__(self, matrix: Any, names: Sequence[str] | None) -> None:
        if matrix.ndim != 2:
            raise UsageError(f"The sample has the shape {matrix.shape}. Give a matrix of rows by features.")
        width = matrix.shape[1]
        self._kind: Any = type(matrix) if sparse.issparse(matrix) else None
        row_count = min(SAMPLE_ROWS, max(1, _MOST_MATRIX_VALUES // max(1, width)))
        self._matrix = (matrix.tocsr() if self._kind else np.asarray(matrix))[:row_count]
        table = _table_of(as_dense(self._matrix), [f"x{index}" for index in range(width)] if names is None else names)
        super().__init__(table)
        self._indices = {name: index for index, name in enumerate(table.column_names)}

    def column(self, name: str) -> Any:
        return self.table[0] if is_one_array(self.table) else super().column(name)

    def null_objects(self, name: str) -> list[Any]:
        return _nulls_among(self._matrix[:, self._indices.get(name, 0)])

    def made_up(self, rows: MadeUp) -> Any:
        matrix = _matrix_of(rows, self._matrix.dtype)
        if matrix.dtype == object:
            for index in set(np.flatnonzero(pd.isna(matrix).any(axis=0)).tolist()) - set(rows.objects):
                matrix[pd.isna(matrix[:, index]), index] = self.null_objects(rows.names[index])[0]
        return self._kind(matrix) if self._kind else matrix

    def given(self, positions: Indices, names: Sequence[str]) -> Any:
        rows = self._matrix[positions]
        if not is_one_array(self.table):
            rows = rows[:, [self._indices[self.spelling(name) or name] for name in names]]
        return self._kind(rows) if self._kind else rows

    def select(self, rows: Any, names: Sequence[str], is_named: bool) -> Any:
        return rows.copy()  # since a step may work in place


class ListContainer(Container):
    """A table of one list column, which stands for the array that the estimator was fitted on."""

    description = "a matrix"
    is_as_given = False

    def column(self, name: str) -> Any:
        return self.table[0]

    def made_up(self, rows: MadeUp) -> Any:
        return _matrix_of(rows, self.number_type(rows.names[0]))

    def select(self, rows: Any, names: Sequence[str], is_named: bool) -> Any:
        return rows.copy()


def container_of(sample: Any, needed: Sequence[str], names: Sequence[str] | None) -> Container:
    """Wrap a sample in the `Container` for its type.

    `needed` are the columns that the estimators know by name, if they all do. `names` are for a matrix's columns.
    """
    if isinstance(sample, np.ndarray) or sparse.issparse(sample):
        return MatrixContainer(sample, names or list(dict.fromkeys(needed)) or None)
    if names is not None:
        raise UsageError(
            "`features` names the columns of a numpy or scipy matrix. A table names its own: leave it out."
        )
    container: Container
    if isinstance(sample, pd.Series | pl.Series):  # such as the texts that a vectoriser takes
        sample = sample.to_frame()
    if isinstance(sample, pd.DataFrame):
        container = PandasContainer(sample, needed)
    elif isinstance(sample, pl.DataFrame):
        container = PolarsContainer(sample)
    else:
        container = ArrowContainer(as_arrow(sample))
    return ListContainer(container.table) if is_one_array(container.table) and not needed else container


def is_one_array(sample: pa.Table) -> bool:
    """Whether the table's only column is a list column, which then holds all the features."""
    return sample.num_columns == 1 and is_list(sample.schema[0].type)


def _nulls_among(objects: Any) -> list[Any]:
    """Return a list of the first NULL object in the array, or of both NaN and None if it holds no NULL."""
    return [null_object(value) for value in objects[pd.isna(objects)][:1]] or [NAN, None]


def _matrix_of(rows: MadeUp, kind: np.dtype[Any]) -> Any:
    """Put the rows in a numpy matrix, of the sample's type `kind` if that can hold the values."""
    is_numeric = kind.kind in "fiub"
    matrix = rows.numbers.astype(np.float64 if is_numeric else object)
    for index, values in rows.objects.items():
        matrix[:, index] = values
    can_hold = kind.kind == "f" or (is_numeric and all(rows.fits) and not np.isnan(matrix).any())
    return matrix.astype(kind) if can_hold else matrix


def _table_of(matrix: Any, names: Sequence[str]) -> pa.Table:
    """Convert a matrix to a table with these column names. A single name for several columns makes one list column."""
    width = matrix.shape[1]
    if len(set(names)) != len(names) or len(names) not in (1, width):
        raise UsageError(
            f"The sample has {width:,} columns, but there are {len(set(names)):,} different names for them. "
            "In `features`, give a name for each, or one name for a list column that holds them all."
        )
    if len(names) > MOST_COLUMNS:
        raise UsageError(
            f"The sample has {width:,} columns, and at most {MOST_COLUMNS:,} can have a name each. "
            "In `features`, give one name for a list column that holds them all."
        )
    try:
        if len(names) < width:
            return pa.table({names[0]: pa.FixedSizeListArray.from_arrays(matrix.ravel(), width)})
        return pa.table([pa.array(column, from_pandas=True) for column in matrix.T], names=list(names))
    except pa.ArrowException as error:
        raise DataError(f"The sample cannot be read as a table: {error}") from error

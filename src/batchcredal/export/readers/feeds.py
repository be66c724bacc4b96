"""Following rows through the source libraries' own steps.

What a step computes depends on the container that it is given. scikit-learn scales numpy's float32 in float32, but
polars' Float32 in float64, and such rules change between releases. So they are not written down here: a few example
rows go through the real steps, and the export copies what is seen to happen to them.
"""

from collections.abc import Callable
from dataclasses import dataclass
from functools import cached_property
from typing import Any

import numpy as np
import pandas as pd
import pyarrow as pa
from scipy import sparse

from batchcredal.columns import as_arrow


@dataclass(frozen=True, eq=False)
class Feed:
    """A chain of the library's own calls, which leads from the raw rows to some step's input or output."""

    step: Callable[[Any], Any]
    before: Feed | None = None
    raw_example: Any = None  # only the first feed of a chain has one

    def __call__(self, rows: Any, done: dict[Feed, Any]) -> Any:
        """Run the rows through the chain. `done` caches each feed's result, so that a shared step runs once."""
        if self not in done:
            done[self] = self.step(self.before(rows, done) if self.before else rows)
        return done[self]

    def then(self, step: Callable[[Any], Any]) -> Feed:
        return Feed(step, self)

    @cached_property
    def example(self) -> Any:
        """The example rows at this point, or None while an estimator is read only for its structure."""
        given = self.before.example if self.before else self.raw_example
        return None if given is None else self.step(given)

    @property
    def is_sparse(self) -> bool:
        return bool(sparse.issparse(self.example))

    @cached_property
    def precision(self) -> np.dtype[Any]:
        """The type of float that the example is held in. Anything that is not a float counts as float64."""
        kind = as_dense(self.example).dtype
        return np.dtype(kind if kind.kind == "f" else np.float64)

    @property
    def has_narrow_floats(self) -> bool:
        """Whether any of the example's columns is held in less than float64. In a frame, each has its own type."""
        if not hasattr(self.example, "columns"):
            return self.precision != np.float64
        kinds = (field.type for field in as_arrow(self.example).schema)
        return any(kind in (pa.float16(), pa.float32()) for kind in kinds)


def as_dense(rows: Any) -> Any:
    return rows.toarray() if hasattr(rows, "toarray") else np.asarray(rows)


def is_sparse_frame(rows: Any) -> bool:
    """scikit-learn turns a pandas frame into a sparse matrix if all of its columns are sparse."""
    return isinstance(rows, pd.DataFrame) and all(isinstance(kind, pd.SparseDtype) for kind in rows.dtypes)


def as_matrix(rows: Any) -> Any:
    """The rows as a forest or a bagging ensemble hands them to its members."""
    if is_sparse_frame(rows):
        rows = rows.sparse.to_coo()
    if hasattr(rows, "tocsr"):
        return rows.tocsr()
    if isinstance(rows, pd.DataFrame) and not all(isinstance(kind, np.dtype) for kind in rows.dtypes):
        are_numbers = all(map(pd.api.types.is_numeric_dtype, rows.dtypes))
        return rows.to_numpy(np.float64 if are_numbers else object, na_value=np.nan)
    return np.asarray(rows)
